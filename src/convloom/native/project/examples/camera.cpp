// Prints the boxes in each frame of a V4L2 camera: camera NET.network /dev/video0 [FRAMES]
#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cerrno>
#include <convloom.hpp>
#include <cstdio>
#include <cstdlib>
#include <system_error>

// A camera's YUYV frames, in the driver's own buffers. The process's end releases it.
class Camera {
  public:
    Camera(const char *path, uint32_t width, uint32_t height) : file_(open(path, O_RDWR)) {
        if (file_ < 0) throw std::system_error(errno, std::generic_category(), path);
        format_.type = V4L2_BUF_TYPE_VIDEO_CAPTURE;
        format_.fmt.pix.width = width;
        format_.fmt.pix.height = height;
        format_.fmt.pix.pixelformat = V4L2_PIX_FMT_YUYV;
        format_.fmt.pix.field = V4L2_FIELD_NONE;
        call(VIDIOC_S_FMT, &format_, "setting the format"); // The driver picks its nearest size.
        if (format_.fmt.pix.pixelformat != V4L2_PIX_FMT_YUYV)
            throw convloom::Error("the camera has no YUYV");
        v4l2_requestbuffers request = {};
        request.count = 4;
        request.type = format_.type;
        request.memory = V4L2_MEMORY_MMAP;
        call(VIDIOC_REQBUFS, &request, "asking for buffers");
        for (uint32_t index = 0; index < request.count; ++index) {
            v4l2_buffer each = buffer(index);
            call(VIDIOC_QUERYBUF, &each, "finding a buffer");
            starts_.push_back(
                mmap(nullptr, each.length, PROT_READ, MAP_SHARED, file_, each.m.offset));
            if (starts_.back() == MAP_FAILED)
                throw std::system_error(errno, std::generic_category(), "mmap");
            call(VIDIOC_QBUF, &each, "queueing a buffer");
        }
        call(VIDIOC_STREAMON, &format_.type, "starting the stream");
    }

    // The network reads the frame in place, so the buffer goes straight back to the camera.
    void submit_to(convloom::Network &network) {
        const v4l2_pix_format &frame = format_.fmt.pix;
        for (bool whole = false; !whole;) {
            v4l2_buffer filled = buffer(0);
            call(VIDIOC_DQBUF, &filled, "waiting for a frame");
            whole = !(filled.flags & V4L2_BUF_FLAG_ERROR) &&
                    filled.bytesused >= frame.bytesperline * frame.height;
            if (whole)
                network.submit({starts_.at(filled.index), frame.width, frame.height, CONVLOOM_YUYV,
                                frame.bytesperline});
            call(VIDIOC_QBUF, &filled, "queueing a buffer");
        }
    }

  private:
    v4l2_buffer buffer(uint32_t index) const {
        v4l2_buffer made = {};
        made.index = index;
        made.type = format_.type;
        made.memory = V4L2_MEMORY_MMAP;
        return made;
    }

    void call(unsigned long request, void *argument, const char *what) const {
        while (ioctl(file_, request, argument) < 0) {
            if (errno != EINTR) throw std::system_error(errno, std::generic_category(), what);
        }
    }

    int file_;
    v4l2_format format_ = {};
    std::vector<void *> starts_;
};

int main(int count, char **words) try {
    const long frames = count == 4 ? std::atol(words[3]) : -1;
    if (count != 3 && frames < 1)
        throw convloom::Error("usage: camera NET.network /dev/video0 [FRAMES]");
    convloom::Network network(words[1]);
    Camera camera(words[2], 1280, 720);
    camera.submit_to(network);
    for (long frame = 0; frame != frames; ++frame) {
        // The next frame is resized while the accelerator runs this one.
        if (frame + 1 != frames) camera.submit_to(network);
        for (const convloom::Box &box : network.collect().boxes) {
            std::printf("%ld: %s %.2f %.0f %.0f %.0f %.0f\n", frame, box.label.c_str(), box.score,
                        box.xyxy[0], box.xyxy[1], box.xyxy[2], box.xyxy[3]);
        }
        std::fflush(stdout);
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
}
