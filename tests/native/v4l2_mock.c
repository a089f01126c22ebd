/* Makes a file into a V4L2 camera of 70x46, with a gap after each row. The file holds a buffer in
 * each 8 kB, and the second frame that it gives is a broken one. Link with --wrap=ioctl. */
#include <errno.h>
#include <linux/videodev2.h>

#define BUFFERS 3
#define STRIDE 160
#define ROWS 46

int __wrap_ioctl(int file, unsigned long request, void *argument) {
    static unsigned queued, next, given, streaming;
    struct v4l2_buffer *buffer = (struct v4l2_buffer *)argument;
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    errno = EINVAL;
    switch (request) {
    case VIDIOC_S_FMT:
        format->width = 70, format->height = ROWS, format->bytesperline = STRIDE;
        return 0;
    case VIDIOC_REQBUFS: ((struct v4l2_requestbuffers *)argument)->count = BUFFERS; return 0;
    case VIDIOC_QUERYBUF: buffer->length = STRIDE * ROWS, buffer->m.offset = 8192 * buffer->index; return 0;
    case VIDIOC_QBUF: return (queued ^= 1u << buffer->index) >> buffer->index & 1 ? 0 : -1;
    case VIDIOC_STREAMON: streaming = 1; return 0;
    case VIDIOC_DQBUF:
        if (!streaming || !(queued >> next & 1) || buffer->memory != V4L2_MEMORY_MMAP) return -1;
        buffer->index = next, buffer->bytesused = STRIDE * ROWS;
        buffer->flags = given++ == 1 ? V4L2_BUF_FLAG_ERROR : 0;
        queued ^= 1u << next, next = (next + 1) % BUFFERS;
        return 0;
    default: return -1;
    }
}
