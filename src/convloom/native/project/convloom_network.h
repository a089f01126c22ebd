/* Runs a whole network, from a camera's pixels to labelled results. C99.
 *
 * A network is the .network file that `convloom export` writes. Only opening one uses the heap.
 * Every call that can fail returns null, or else a text that says what is wrong. That text lasts
 * until the network's next call. One thread at a time may use a network. */
#ifndef CONVLOOM_NETWORK_H
#define CONVLOOM_NETWORK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct convloom_device;
typedef struct convloom_network convloom_network;

/* A zero stands for the default, and so do null options. */
typedef struct {
    uint32_t max_results; /* The greatest `top` that will be asked for: 1,000. */
    uint32_t max_side;    /* The widest or tallest image, in pixels: 16,384. */
    uint32_t threads;     /* For a network that was exported with --backend cpu: 1. */
} convloom_options;

typedef enum {
    CONVLOOM_RGB,
    CONVLOOM_BGR, /* As OpenCV has it. */
    CONVLOOM_YUYV /* A camera's: BT.601 with limited range, and an even width. */
} convloom_format;

typedef struct {
    const void *pixels;
    uint32_t width, height;
    size_t stride_bytes; /* From one row to the next, or 0 if there is no gap. */
    convloom_format format;
} convloom_image;

/* Which results to keep. Null limits, a negative fraction and a `top` of 0 are the head's own. */
typedef struct {
    double threshold, nms;
    uint32_t top;
} convloom_limits;

#define CONVLOOM_DEFAULT_LIMITS {-1.0, -1.0, 0}

/* A class, and for a detector where it was found. Places are in the image's pixels. */
typedef struct {
    int32_t index;
    const char *label; /* UTF-8. */
    double score;
    double xyxy[4];          /* Left, top, right and bottom. */
    int32_t window[4];       /* The same in whole pixels: all that a mask can cover. */
    const double *keypoints; /* x, y and a score for each point, or null. */
    const double *corners;   /* x and y of a rotated box's four corners, or null. */
} convloom_found;

typedef enum {
    CONVLOOM_OUTPUTS, /* The head `raw`, or none: see convloom_output. */
    CONVLOOM_LABELS,
    CONVLOOM_BOXES,
    CONVLOOM_CLASSES, /* A class for each pixel: see convloom_classes. */
    CONVLOOM_TEXT
} convloom_kind;

/* It lasts, with the frame's masks, classes and outputs, until the next frame is submitted or
 * collected. */
typedef struct {
    convloom_kind kind;
    uint32_t count;
    const convloom_found *found; /* The labels or the boxes, best first. */
    uint32_t keypoint_count;
    int32_t has_masks;
    const char *text;
    uint32_t width, height; /* The image's. */
    uint64_t cycles;        /* The accelerator's, for all segments. */
} convloom_results;

/* Dense float values, with the last axis changing fastest. */
typedef struct {
    const char *name;
    uint32_t rank;
    const uint32_t *shape;
    size_t count;
    const float *values; /* Null in convloom_about. */
} convloom_tensor;

typedef struct {
    const char *board;   /* Null for a network that runs on the processor. */
    size_t memory_bytes; /* What convloom_attach needs. */
    convloom_kind kind;
    uint32_t class_count, input_count, output_count;
    const char *const *labels;
    const convloom_tensor *inputs, *outputs;
} convloom_about;

/* Opening checks all of the data. On failure `*network` is null. */
const char *convloom_network_open(convloom_network **network, const char *path,
                                  const convloom_options *options);

/* The same from memory, which must last until the network is closed. It is copied only if it does
 * not start at a multiple of 8. */
const char *convloom_network_open_memory(convloom_network **network, const void *data, size_t bytes,
                                         const convloom_options *options);

/* Stops a frame that is running, so close a network before its device. It takes null too. */
void convloom_network_close(convloom_network *network);

const convloom_about *convloom_network_about(const convloom_network *network);

/* Gives a network for a board Linux's accelerator, and a part of its reserved memory, until it is
 * closed. The networks of a process share them, and calls from their threads take turns. It does
 * nothing for a network that has a device or needs none. */
const char *convloom_attach_linux(convloom_network *network);

/* The same with a device of yours, and contiguous `memory` whose physical `address` is a multiple
 * of 4096. It stops any frame that the device is running. Networks may share a device if they take
 * turns, each in memory of its own. */
const char *convloom_attach(convloom_network *network, const struct convloom_device *device,
                            void *memory, uint64_t address, size_t bytes);

/* One frame, from start to end. */
const char *convloom_predict(convloom_network *network, const convloom_image *image,
                             const convloom_limits *limits, convloom_results *results);

/* The same in two halves, for a stream. Up to two frames may wait to be collected, the older
 * first. Submit the next frame before you collect the last one: it is then resized while the
 * accelerator runs, and runs while the last one is decoded. `image` is not needed after the call.
 */
const char *convloom_submit(convloom_network *network, const convloom_image *image);
const char *convloom_collect(convloom_network *network, const convloom_limits *limits,
                             convloom_results *results);

/* One frame of a network's own inputs, in their order, with no resizing and no head. */
const char *convloom_forward(convloom_network *network, const float *const *inputs);

/* An output of the last frame, as the model gives it. */
const char *convloom_output(convloom_network *network, uint32_t index, convloom_tensor *output);

/* Writes 1 or 0 for each pixel in the `window` of a box. `mask` is the window's top left pixel.
 * A stride of 0 leaves no gap. */
const char *convloom_mask(convloom_network *network, uint32_t box, uint8_t *mask,
                          size_t stride_bytes);

/* Writes the class of each of the image's pixels, row by row. */
const char *convloom_classes(convloom_network *network, int32_t *classes);

#ifdef __cplusplus
}
#endif

#endif
