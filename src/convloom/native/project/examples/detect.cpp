// Prints the boxes in an image: detect-cpp NET.network IMAGE.ppm
// With OpenCV, `network.predict(cv::imread(path))` takes the place of the PPM reader.
#include <convloom.hpp>
#include <cstdio>

#include "../tools/ppm.h"

int main(int count, char **words) try {
    if (count != 3) throw convloom::Error("usage: detect-cpp NET.network IMAGE.ppm");
    convloom::Network network(words[1]);
    convloom_image image;
    if (const char *wrong = ppm_read(words[2], &image)) throw convloom::Error(wrong);
    for (const convloom::Box &box : network.predict(image).boxes) {
        std::printf("%s %.2f %.0f %.0f %.0f %.0f\n", box.label.c_str(), box.score, box.xyxy[0],
                    box.xyxy[1], box.xyxy[2], box.xyxy[3]);
    }
    ppm_free(&image);
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
}
