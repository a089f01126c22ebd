/* The bicubic and the antialiased resize, bit for bit as Pillow's. They filter as they shrink. */
#include <math.h>
#include <string.h>

#include "colours.h"
#include "resize.h"

#define FRACTION_BITS 22
#define HALF (1 << (FRACTION_BITS - 1))
/* A column's weights are padded with zeros to a multiple of this. */
#define LANES 8
/* An image that is this many times as high as it is wide loses its rows first. */
#define TALL 100
/* Of a larger resized image only the window is made, which rounds its positions. */
#define LARGEST_WHOLE_PIXELS (1 << 24)

/* The source pixels of one resized pixel, along one axis. */
typedef struct {
    double centre, total;
    int32_t first, count;
} span;

typedef struct {
    int cubic;
    double narrowing;
    span *spans;
} axis_filter;

uint64_t loom_filter_bytes(uint32_t rows, uint32_t columns, uint32_t width) {
    const uint64_t weights = 5 * (uint64_t)width + (6 + LANES) * (uint64_t)columns;
    const uint64_t sums = 3 * ((uint64_t)rows * columns + width);
    const uint64_t lines = 3 * ((uint64_t)width + LANES + columns);
    return ((uint64_t)rows + columns) * sizeof(span) + (weights + sums) * sizeof(int32_t) + lines;
}

static double kernel(const axis_filter *filter, const span *each, int32_t source) {
    const double x = fabs((source - each->centre + 0.5) * filter->narrowing);
    if (!filter->cubic) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static int32_t weight(const axis_filter *filter, const span *each, int32_t source) {
    const double share = kernel(filter, each, source) / (each->total != 0 ? each->total : 1);
    return (int32_t)((share < 0 ? -0.5 : 0.5) + share * (1 << FRACTION_BITS));
}

static void find_spans(const loom_window *window, int axis, int whole, axis_filter *filter) {
    const double length = (double)window->placement->image[axis];
    const double resized = (double)window->placement->resized[axis];
    double first = (double)window->first[axis], start = 0, scale = length / resized, support;
    if (!whole) {
        const float low = (float)(first * length / resized);
        const float reach = (float)((first + window->count[axis]) * length / resized) - low;
        start = low;
        scale = (double)reach / window->count[axis];
        first = 0;
    }
    support = (filter->cubic ? 2 : 1) * (scale < 1 ? 1 : scale);
    filter->narrowing = 1 / (scale < 1 ? 1 : scale);
    for (uint32_t at = 0; at < window->count[axis]; ++at) {
        span *each = filter->spans + at;
        double low, high;
        each->centre = start + (first + at + 0.5) * scale;
        low = each->centre - support + 0.5;
        high = each->centre + support + 0.5;
        each->first = low > 0 ? (int32_t)(low < length ? low : length) : 0;
        each->count = (int32_t)(high < length ? high : length) - each->first;
        each->total = 0;
        for (int32_t k = 0; k < each->count; ++k)
            each->total += kernel(filter, each, each->first + k);
    }
}

/* A row of the image with three bytes a pixel, and with room after it for a vector's load. */
static void read_line(const convloom_image *image, int32_t y, uint8_t *line) {
    const uint8_t *row = (const uint8_t *)image->pixels + (size_t)y * image->stride_bytes;
    size_t x = 0;
    if (image->format != CONVLOOM_YUYV) {
        memcpy(line, row, 3 * (size_t)image->width);
        return;
    }
#ifdef __ARM_NEON
    for (; x + 8 <= image->width; x += 8) {
        const uint8x8x2_t bytes = vld2_u8(row + 2 * x);
        const uint8x8x2_t chroma = vtrn_u8(bytes.val[1], bytes.val[1]);
        vst3_u8(line + 3 * x, loom_yuv_pixels(bytes.val[0], chroma.val[0], chroma.val[1]));
    }
#endif
    for (; x < image->width; ++x) loom_yuyv_pixel(row, x, line + 3 * x);
}

static void filter_line(const loom_window *window, const span *spans, const int32_t *weights,
                        const uint8_t *line, uint8_t *result) {
    for (const span *each = spans; each < spans + window->count[1]; ++each, result += 3) {
        const uint8_t *pixel = line + 3 * (size_t)each->first;
        int32_t red = HALF, green = HALF, blue = HALF;
#ifdef __ARM_NEON
        int32x4_t reds = vdupq_n_s32(0), greens = reds, blues = reds;
        for (int32_t k = 0; k < each->count; k += LANES, pixel += 3 * LANES, weights += LANES) {
            const uint8x8x3_t bytes = vld3_u8(pixel);
            const int32x4_t low = vld1q_s32(weights), high = vld1q_s32(weights + 4);
            loom_sums wide;
#define ADD(sums, i)                                                  \
    wide = loom_widen(vreinterpretq_s16_u16(vmovl_u8(bytes.val[i]))); \
    sums = vmlaq_s32(vmlaq_s32(sums, wide.low, low), wide.high, high)
            ADD(reds, 0);
            ADD(greens, 1);
            ADD(blues, 2);
        }
#define HALVES(sums) vadd_s32(vget_low_s32(sums), vget_high_s32(sums))
        const int32x2_t both = vpadd_s32(HALVES(reds), HALVES(greens)), last = HALVES(blues);
        red += vget_lane_s32(both, 0);
        green += vget_lane_s32(both, 1);
        blue += vget_lane_s32(vpadd_s32(last, last), 0);
#else
        for (int32_t k = 0; k < each->count; ++k, pixel += 3) {
            red += pixel[0] * weights[k];
            green += pixel[1] * weights[k];
            blue += pixel[2] * weights[k];
        }
        weights += (each->count + LANES - 1) / LANES * LANES;
#endif
        result[0] = loom_byte(window->swaps ? blue : red, FRACTION_BITS);
        result[1] = loom_byte(green, FRACTION_BITS);
        result[2] = loom_byte(window->swaps ? red : blue, FRACTION_BITS);
    }
}

static void add_line(int32_t *restrict sums, const uint8_t *restrict line, size_t count,
                     int32_t share) {
    for (size_t at = 0; at < count; ++at) sums[at] += line[at] * share;
}

static void round_line(const int32_t *restrict sums, uint8_t *restrict line, size_t count) {
    for (size_t at = 0; at < count; ++at) line[at] = loom_byte(sums[at] + HALF, FRACTION_BITS);
}

void loom_filter(const loom_window *window, uint32_t interpolation, void *scratch) {
    const convloom_image *image = window->image;
    const int64_t *resized = window->placement->resized;
    const int whole = (double)resized[0] * (double)resized[1] <= LARGEST_WHOLE_PIXELS;
    const int64_t fewer_rows = image->height - (whole ? resized[0] : window->count[0]);
    const int64_t fewer_columns = image->width - (whole ? resized[1] : window->count[1]);
    /* Each pass rounds, so their order counts. */
    const int rows_first =
        fewer_rows > 0 && (fewer_rows > 2 * fewer_columns || image->height > TALL * image->width);
    const size_t rows = window->count[0], values = 3 * (size_t)window->count[1];
    const size_t line_values = 3 * (size_t)image->width;
    axis_filter down = {interpolation == LOOM_BICUBIC, 0, scratch}, across = down;
    int32_t *weights, *sums;
    uint8_t *line, *filtered;
    across.spans += rows;
    find_spans(window, 0, whole, &down);
    find_spans(window, 1, whole, &across);
    sums = weights = (int32_t *)(void *)(across.spans + window->count[1]);
    for (const span *each = across.spans; each < across.spans + window->count[1]; ++each) {
        for (int32_t k = 0; k < each->count || k % LANES; ++k) {
            *sums++ = k < each->count ? weight(&across, each, each->first + k) : 0;
        }
    }
    line = (uint8_t *)(sums + (rows_first ? line_values : rows * values));
    filtered = line + line_values + 3 * LANES;
    if (rows_first) {
        for (size_t row = 0; row < rows; ++row) {
            const span *each = down.spans + row;
            memset(sums, 0, line_values * sizeof *sums);
            for (int32_t y = each->first; y < each->first + each->count; ++y) {
                read_line(image, y, line);
                add_line(sums, line, line_values, weight(&down, each, y));
            }
            round_line(sums, line, line_values);
            filter_line(window, across.spans, weights, line,
                        window->pixels + row * window->stride_bytes);
        }
        return;
    }
    /* Each row of the image is filtered once, and added to all the rows that it has a share in. */
    memset(sums, 0, rows * values * sizeof *sums);
    for (size_t done = 0, y = (size_t)down.spans[0].first; done < rows; ++y) {
        if (y < image->height) {
            read_line(image, (int32_t)y, line);
            filter_line(window, across.spans, weights, line, filtered);
        }
        for (size_t row = done; row < rows && (size_t)down.spans[row].first <= y; ++row) {
            const span *each = down.spans + row;
            const size_t end = (size_t)(each->first + each->count);
            if (y < end)
                add_line(sums + row * values, filtered, values, weight(&down, each, (int32_t)y));
            if (y + 1 >= end && row == done) {
                round_line(sums + row * values, window->pixels + done++ * window->stride_bytes,
                           values);
            }
        }
    }
}
