// convloom for C++11: a network that closes itself, results that own their values, and exceptions.
// Where OpenCV's headers are on the include path, it takes a cv::Mat.
#ifndef CONVLOOM_HPP
#define CONVLOOM_HPP

#include <array>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "convloom.h"
#include "convloom_network.h"

#if !defined(CONVLOOM_NO_OPENCV) && defined(__has_include)
#if __has_include(<opencv2/core.hpp>)
#include <opencv2/core.hpp>
#define CONVLOOM_OPENCV
#endif
#endif

namespace convloom {

struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A view of pixels, which it does not own.
struct Image : convloom_image {
    Image(const void *data, uint32_t columns, uint32_t rows, convloom_format order,
          size_t stride = 0)
        : convloom_image{data, columns, rows, stride, order} {}
    Image(const convloom_image &image) : convloom_image(image) {}
#ifdef CONVLOOM_OPENCV
    // Three channels are BGR and two are YUYV, as OpenCV has them.
    Image(const cv::Mat &image)
        : Image(image, image.channels() == 2 ? CONVLOOM_YUYV : CONVLOOM_BGR) {}
    Image(const cv::Mat &image, convloom_format order)
        : convloom_image{image.data, uint32_t(image.cols), uint32_t(image.rows), image.step[0],
                         order} {
        if (!image.empty() &&
            (image.dims != 2 || image.type() != (order == CONVLOOM_YUYV ? CV_8UC2 : CV_8UC3))) {
            throw Error(
                "the image must be CV_8UC3, or CV_8UC2 for YUYV: convert it with cv::cvtColor");
        }
    }
#endif
};

// A negative fraction and a `top` of 0 stand for the head's own.
struct Limits : convloom_limits {
    Limits(double least_score = -1, double overlap = -1, uint32_t most = 0)
        : convloom_limits{least_score, overlap, most} {}
};

struct Label {
    int index;
    std::string label;
    double score;
};

struct Box : Label {
    std::array<double, 4> xyxy;
    std::array<int32_t, 4> window; // The box in whole pixels.
    std::vector<uint8_t> mask;     // 1 or 0 for each pixel of the window, row by row.
    std::vector<std::array<double, 3>> keypoints; // x, y and a score.
    std::vector<std::array<double, 2>> corners;   // Of a rotated box.
#ifdef CONVLOOM_OPENCV
    cv::Rect rect() const {
        return {window[0], window[1], window[2] - window[0], window[3] - window[1]};
    }
#endif
};

struct Tensor {
    std::string name;
    std::vector<uint32_t> shape;
    std::vector<float> values;
};

// What the network's head does not give is empty.
struct Results {
    std::vector<Label> labels;
    std::vector<Box> boxes;
    std::vector<int32_t> classes; // For each of the image's pixels, row by row.
    std::string text;
    std::vector<Tensor> outputs;
    uint64_t cycles;
};

class Network {
  public:
    // A network for a board takes Linux's accelerator at its first frame, unless it is attached.
    explicit Network(const std::string &path, const convloom_options &options = {}) {
        convloom_network *opened;
        if (const char *wrong = convloom_network_open(&opened, path.c_str(), &options)) {
            throw Error(path + ": " + wrong);
        }
        network_.reset(opened);
    }

    // The data must outlive the network.
    static Network from_memory(const void *data, size_t bytes,
                               const convloom_options &options = {}) {
        convloom_network *opened;
        check(convloom_network_open_memory(&opened, data, bytes, &options));
        Network made;
        made.network_.reset(opened);
        return made;
    }

    // The device's context and the memory must outlive the network.
    void attach(const convloom_device &device, void *memory, uint64_t address, size_t bytes) {
        check(convloom_attach(get(), &device, memory, address, bytes));
    }

    Results predict(const Image &image, const Limits &limits = {}) {
        convloom_results results;
        check(convloom_predict(ready(), &image, &limits, &results));
        return copied(results);
    }

    // For a stream: submit the next frame, and then collect the one before it.
    void submit(const Image &image) { check(convloom_submit(ready(), &image)); }

    Results collect(const Limits &limits = {}) {
        convloom_results results;
        check(convloom_collect(get(), &limits, &results));
        return copied(results);
    }

    // The outputs for the network's own inputs, with no resizing and no head.
    std::vector<Tensor> forward(const std::vector<std::vector<float>> &inputs) {
        std::vector<const float *> starts;
        for (size_t at = 0; at < inputs.size() && at < about().input_count; ++at) {
            if (inputs[at].size() == about().inputs[at].count) starts.push_back(inputs[at].data());
        }
        if (inputs.size() != about().input_count || starts.size() != inputs.size()) {
            throw Error("the inputs do not have the number and the sizes of about().inputs");
        }
        check(convloom_forward(ready(), starts.data()));
        return outputs();
    }

    const convloom_about &about() const { return *convloom_network_about(get()); }
    convloom_network *get() const { return network_.get(); }

  private:
    Network() = default;

    static void check(const char *wrong) {
        if (wrong) throw Error(wrong);
    }

    convloom_network *ready() {
        check(convloom_attach_linux(get()));
        return get();
    }

    std::vector<Tensor> outputs() {
        std::vector<Tensor> all;
        for (uint32_t at = 0; at < about().output_count; ++at) {
            convloom_tensor t;
            check(convloom_output(get(), at, &t));
            all.push_back({t.name, {t.shape, t.shape + t.rank}, {t.values, t.values + t.count}});
        }
        return all;
    }

    Box box(const convloom_results &results, uint32_t at) {
        const convloom_found &found = results.found[at];
        Box made;
        static_cast<Label &>(made) = {int(found.index), found.label, found.score};
        for (size_t side = 0; side < 4; ++side) {
            made.xyxy[side] = found.xyxy[side];
            made.window[side] = found.window[side];
            if (found.corners)
                made.corners.push_back({{found.corners[2 * side], found.corners[2 * side + 1]}});
        }
        for (const double *point = found.keypoints; made.keypoints.size() < results.keypoint_count;
             point += 3) {
            made.keypoints.push_back({{point[0], point[1], point[2]}});
        }
        if (results.has_masks) {
            const size_t width = size_t(found.window[2] - found.window[0]);
            made.mask.resize(width * size_t(found.window[3] - found.window[1]));
            check(convloom_mask(get(), at, made.mask.data(), width));
        }
        return made;
    }

    Results copied(const convloom_results &results) {
        Results made;
        made.cycles = results.cycles;
        for (uint32_t at = 0; at < results.count; ++at) {
            const convloom_found &found = results.found[at];
            if (results.kind == CONVLOOM_BOXES) made.boxes.push_back(box(results, at));
            else made.labels.push_back({int(found.index), found.label, found.score});
        }
        if (results.kind == CONVLOOM_CLASSES) {
            made.classes.resize(size_t(results.width) * results.height);
            check(convloom_classes(get(), made.classes.data()));
        }
        if (results.kind == CONVLOOM_TEXT) made.text = results.text;
        if (results.kind == CONVLOOM_OUTPUTS) made.outputs = outputs();
        return made;
    }

    std::unique_ptr<convloom_network, void (*)(convloom_network *)> network_{
        nullptr, convloom_network_close};
};

} // namespace convloom

#endif
