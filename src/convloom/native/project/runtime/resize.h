/* Fits an image to a network's input, with the same pixels as convloom's Python gives. */
#ifndef LOOM_RESIZE_H
#define LOOM_RESIZE_H

#include "../convloom_network.h"
#include "format.h"

#define LOOM_LONGEST_SIDE 1000000u

/* Each pair is rows, then columns. */
typedef struct {
    uint32_t size[2];
    uint32_t
        frame[2]; /* What the resized image covers or fits in: larger than `size` for a crop. */
    uint32_t resize, interpolation, colours, pad_value, round_sides, centred;
} loom_preprocess;

/* Where an image lies in the input. The offset is negative for a crop. */
typedef struct {
    int64_t image[2], input[2], resized[2], offset[2];
} loom_placement;

/* The scratch memory for images up to this wide. */
uint64_t loom_resize_bytes(const loom_preprocess *steps, uint32_t width);

/* The image has pixels, no side above LOOM_LONGEST_SIDE, and a stride other than 0. */
void loom_resize(const loom_preprocess *steps, const convloom_image *image, void *scratch,
                 uint8_t *pixels, loom_placement *placement);

/* The rest is for the interpolations. Each writes the part of the resized image that is seen. */
typedef struct {
    const convloom_image *image;
    const loom_placement *placement;
    int64_t first[2]; /* In the resized image. */
    uint32_t count[2];
    int swaps;       /* Whether red and blue change places. */
    uint8_t *pixels; /* Three bytes each. */
    size_t stride_bytes;
} loom_window;

uint64_t loom_bilinear_bytes(uint32_t columns);
void loom_bilinear(const loom_window *window, void *scratch);

uint64_t loom_filter_bytes(uint32_t rows, uint32_t columns, uint32_t width);
void loom_filter(const loom_window *window, uint32_t interpolation, void *scratch);

#endif
