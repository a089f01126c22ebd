// sums IMAGE NET...: for each network, sums of what convloom.hpp gives for a part of a cv::Mat.
#include <convloom.hpp>
#include <cstdio>
#include <numeric>

#include "tools/ppm.h"

template <typename Values> double sum(const Values &values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
}

int main(int count, char **words) {
    convloom_image read;
    if (ppm_read(words[1], &read)) return 1;
    // The file holds BGR, so that the part is what OpenCV would have.
    const cv::Mat part = cv::Mat(read.height, read.width, CV_8UC3, const_cast<void *>(read.pixels))(cv::Rect(3, 2, 70, 45));
    for (int at = 2; at < count; ++at) {
        convloom::Network opened(words[at], {}), network = std::move(opened);
        try {
            network.predict(cv::Mat(4, 4, CV_32FC3));
            return 1;
        } catch (const convloom::Error &) {
        }
        network.submit(part);
        const convloom::Results results = network.collect({0.3, -1, 4});
        double total = sum(results.classes) + results.text.size();
        for (const auto &label : results.labels) total += label.score * label.index + label.label.size();
        for (const auto &output : results.outputs) total += sum(output.values) + sum(output.shape);
        for (const auto &box : results.boxes) {
            total += box.score * box.index + box.label.size() + sum(box.xyxy) + sum(box.mask);
            for (const auto &point : box.keypoints) total += sum(point);
            for (const auto &corner : box.corners) total += sum(corner);
            if (!box.mask.empty() && size_t(box.rect().area()) != box.mask.size()) return 1;
        }
        std::printf("%.9f\n", total);
    }
}
