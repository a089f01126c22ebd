#include "resize.h"

#include <math.h>
#include <string.h>

static int64_t free_side(const loom_preprocess *steps, int64_t product, int64_t divisor) {
    const int64_t side =
        steps->round_sides ? (int64_t)rint((double)product / (double)divisor) : product / divisor;
    return side > 1 ? side : 1;
}

static void place(const loom_preprocess *steps, int64_t height, int64_t width, loom_placement *at) {
    const int64_t rows = steps->frame[0], columns = steps->frame[1];
    const int centred =
        steps->resize == LOOM_CROP || (steps->resize == LOOM_LETTERBOX && steps->centred);
    at->image[0] = height;
    at->image[1] = width;
    at->resized[0] = rows;
    at->resized[1] = columns;
    if (steps->resize == LOOM_LINE) {
        const int64_t length = (int64_t)ceil((double)rows * ((double)width / (double)height));
        if (length < columns) at->resized[1] = length;
    } else if (steps->resize != LOOM_STRETCH) {
        if ((rows * width > columns * height) == (steps->resize == LOOM_CROP)) {
            at->resized[1] = free_side(steps, width * rows, height);
        } else {
            at->resized[0] = free_side(steps, height * columns, width);
        }
    }
    for (int axis = 0; axis < 2; ++axis) {
        const int64_t spare = steps->size[axis] - at->resized[axis];
        at->input[axis] = steps->size[axis];
        /* Halves round as in the libraries that train each way: torchvision crops, Darknet pads. */
        at->offset[axis] = !centred ? 0 : spare >= 0 ? spare / 2 : (int64_t)rint((double)spare / 2);
    }
}

/* A grey input is made from one in colour. */
static uint64_t canvas_bytes(const loom_preprocess *steps) {
    return steps->colours == LOOM_GREY ? ((uint64_t)3 * steps->size[0] * steps->size[1] + 7) / 8 * 8
                                       : 0;
}

uint64_t loom_resize_bytes(const loom_preprocess *steps, uint32_t width) {
    if (steps->interpolation == LOOM_BILINEAR) {
        return canvas_bytes(steps) + loom_bilinear_bytes(steps->size[1]);
    }
    return canvas_bytes(steps) + loom_filter_bytes(steps->size[0], steps->size[1], width);
}

void loom_resize(const loom_preprocess *steps, const convloom_image *image, void *scratch,
                 uint8_t *pixels, loom_placement *placement) {
    uint8_t *const canvas = steps->colours == LOOM_GREY ? scratch : pixels;
    const size_t row_bytes = 3 * (size_t)steps->size[1];
    size_t corner[2];
    loom_window window;
    place(steps, image->height, image->width, placement);
    for (int axis = 0; axis < 2; ++axis) {
        const int64_t offset = placement->offset[axis], room = placement->input[axis] - offset;
        const int64_t end = placement->resized[axis] < room ? placement->resized[axis] : room;
        corner[axis] = offset > 0 ? (size_t)offset : 0;
        window.first[axis] = offset < 0 ? -offset : 0;
        window.count[axis] = (uint32_t)(end - window.first[axis]);
    }
    for (size_t y = 0; y < steps->size[0]; ++y) {
        const size_t start = 3 * corner[1];
        const size_t end = start + (y - corner[0] < window.count[0] ? 3 * window.count[1] : 0);
        if (start) memset(canvas + y * row_bytes, (int)steps->pad_value, start);
        if (end < row_bytes)
            memset(canvas + y * row_bytes + end, (int)steps->pad_value, row_bytes - end);
    }
    window.image = image;
    window.placement = placement;
    window.swaps = (image->format == CONVLOOM_BGR) != (steps->colours == LOOM_BGR);
    window.pixels = canvas + corner[0] * row_bytes + 3 * corner[1];
    window.stride_bytes = row_bytes;
    scratch = (uint8_t *)scratch + canvas_bytes(steps);
    if (steps->interpolation == LOOM_BILINEAR) loom_bilinear(&window, scratch);
    else loom_filter(&window, steps->interpolation, scratch);
    if (canvas == pixels) return;
    for (const uint8_t *at = canvas; at < canvas + steps->size[0] * row_bytes; at += 3) {
        *pixels++ = (uint8_t)((at[0] * 19595u + at[1] * 38470u + at[2] * 7471u + 32768) >> 16);
    }
}
