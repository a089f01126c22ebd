/* The bilinear resize, bit for bit as OpenCV's. It reads only the pixels that it blends. */
#include "colours.h"
#include "resize.h"

/* OpenCV's weights have 11 fraction bits. */
#define ONE 2048

typedef struct {
    int32_t near, far, near_weight, far_weight;
} tap;

/* Eight columns, for NEON. Each reads eight bytes of a row. */
typedef struct {
    uint32_t offsets_bytes[8];
    int16_t weights[8]; /* The far one, times -16: a whole one then fits. */
    uint8_t odd[8];     /* All ones where the near pixel is the second of a YUYV pair. */
} group;

/* Room for that, or for the sums of two rows' three channels. */
#define GROUP_BYTES (2 * 3 * 8 * sizeof(uint16_t))

uint64_t loom_bilinear_bytes(uint32_t columns) {
    return (uint64_t)columns * sizeof(tap) + (uint64_t)columns / 8 * GROUP_BYTES;
}

/* To the nearest, and a tie to the even one, without a call. */
static int32_t weight(float share) {
    const float shifted = share * ONE + 12582912.0f;
    return (int32_t)shifted - 12582912;
}

static tap find_tap(const loom_window *window, int axis, double step, uint32_t at) {
    const int32_t last = (int32_t)window->placement->image[axis] - 1;
    const float position = (float)(((double)window->first[axis] + at + 0.5) * step - 0.5);
    const int32_t before = position < 0 ? -1 : (int32_t)position;
    const float distance = axis && (before < 0 || before >= last) ? 0 : position - (float)before;
    tap found;
    found.near = before < 0 ? 0 : before < last ? before : last;
    found.far = before < last ? before + 1 : last;
    found.near_weight = weight(1 - distance);
    found.far_weight = weight(distance);
    return found;
}

/* OpenCV drops these bits to stay within 16-bit vector lanes. */
static inline int32_t blend(int32_t near, int32_t far, const tap *across, int32_t down) {
    return ((near * across->near_weight + far * across->far_weight) >> 4) * down >> 16;
}

static inline void blend_pixel(const uint8_t *const corners[4], const tap *across, const tap *down,
                               int swaps, uint8_t *restrict pixel) {
    for (int channel = 0; channel < 3; ++channel) {
        const int32_t sum =
            blend(corners[0][channel], corners[1][channel], across, down->near_weight) +
            blend(corners[2][channel], corners[3][channel], across, down->far_weight);
        pixel[swaps ? 2 - channel : channel] = (uint8_t)((sum + 2) >> 2);
    }
}

static void blend_row(const loom_window *window, const uint8_t *top, const uint8_t *bottom,
                      const tap *across, const tap *end, tap down, uint8_t *pixel) {
    const int swaps = window->swaps, yuyv = window->image->format == CONVLOOM_YUYV;
    for (; across < end && !yuyv; ++across, pixel += 3) {
        const size_t near = 3 * (size_t)across->near, far = 3 * (size_t)across->far;
        const uint8_t *const corners[] = {top + near, top + far, bottom + near, bottom + far};
        blend_pixel(corners, across, &down, swaps, pixel);
    }
    for (; across < end; ++across, pixel += 3) {
        uint8_t rgb[4][3];
        const uint8_t *const corners[] = {rgb[0], rgb[1], rgb[2], rgb[3]};
        loom_yuyv_pixel(top, (size_t)across->near, rgb[0]);
        loom_yuyv_pixel(top, (size_t)across->far, rgb[1]);
        loom_yuyv_pixel(bottom, (size_t)across->near, rgb[2]);
        loom_yuyv_pixel(bottom, (size_t)across->far, rgb[3]);
        blend_pixel(corners, across, &down, swaps, pixel);
    }
}

#ifdef __ARM_NEON
/* Returns how many groups there are before a load would pass the row's end. */
static uint32_t make_groups(const loom_window *window, const tap *taps, group *groups) {
    const int yuyv = window->image->format == CONVLOOM_YUYV;
    const uint32_t row_bytes = window->image->width * (yuyv ? 2 : 3);
    uint32_t at;
    for (at = 0; at < window->count[1] / 8 * 8; ++at) {
        const uint32_t near = (uint32_t)taps[at].near, offset = yuyv ? near / 2 * 4 : 3 * near;
        if (offset + 8 > row_bytes || taps[at].near_weight + taps[at].far_weight != ONE) break;
        groups[at / 8].offsets_bytes[at % 8] = offset;
        groups[at / 8].weights[at % 8] = (int16_t)(-16 * taps[at].far_weight);
        groups[at / 8].odd[at % 8] = near % 2 ? 255 : 0;
    }
    return at / 8;
}

/* Plane i gets byte i of each column: the top row's in its low half, the bottom's in its high. */
LOOM_INLINE void gather(const uint8_t *top, const uint8_t *bottom, const uint32_t *offsets,
                        uint8x16_t planes[8]) {
#define COLUMN(i) vcombine_u8(vld1_u8(top + offsets[i]), vld1_u8(bottom + offsets[i]))
#define SHORTS(a, b, i) vtrnq_u16(vreinterpretq_u16_u8(a.val[i]), vreinterpretq_u16_u8(b.val[i]))
#define WORDS(a, b, i, plane)                                                            \
    words = vtrnq_u32(vreinterpretq_u32_u16(a.val[i]), vreinterpretq_u32_u16(b.val[i])); \
    planes[plane] = vreinterpretq_u8_u32(words.val[0]);                                  \
    planes[plane + 4] = vreinterpretq_u8_u32(words.val[1])
    const uint8x16x2_t a = vtrnq_u8(COLUMN(0), COLUMN(1)), b = vtrnq_u8(COLUMN(2), COLUMN(3));
    const uint8x16x2_t c = vtrnq_u8(COLUMN(4), COLUMN(5)), d = vtrnq_u8(COLUMN(6), COLUMN(7));
    const uint16x8x2_t even = SHORTS(a, b, 0), odd = SHORTS(a, b, 1);
    const uint16x8x2_t later_even = SHORTS(c, d, 0), later_odd = SHORTS(c, d, 1);
    uint32x4x2_t words;
    WORDS(even, later_even, 0, 0);
    WORDS(odd, later_odd, 0, 1);
    WORDS(even, later_even, 1, 2);
    WORDS(odd, later_odd, 1, 3);
}

/* Twice what `blend` gives, and perhaps one more. */
LOOM_INLINE int16x8_t blend_lanes(uint8x8_t near, uint8x8_t far, int16x8_t across, int16x8_t down) {
    const int16x8_t first = vreinterpretq_s16_u16(vshll_n_u8(near, 7));
    const int16x8_t fall = vsubq_s16(first, vreinterpretq_s16_u16(vshll_n_u8(far, 7)));
    return vqdmulhq_s16(vaddq_s16(first, vqdmulhq_s16(fall, across)), down);
}

LOOM_INLINE uint8x8_t join(int16x8_t top, int16x8_t bottom) {
    return vqrshrun_n_s16(vsraq_n_s16(vshrq_n_s16(top, 1), bottom, 1), 2);
}

LOOM_INLINE void blend_groups(const uint8_t *top, const uint8_t *bottom, const group *each,
                              const group *end, tap down, uint8_t *pixels, int yuyv, int swaps) {
    const int16x8_t above = vdupq_n_s16((int16_t)down.near_weight);
    const int16x8_t below = vdupq_n_s16((int16_t)down.far_weight);
    for (; each < end; ++each, pixels += 24) {
        const int16x8_t across = vld1q_s16(each->weights);
        uint8x16_t p[8];
        uint8x8x3_t result;
        gather(top, bottom, each->offsets_bytes, p);
        if (yuyv) {
            const uint8x16_t odd = vcombine_u8(vld1_u8(each->odd), vld1_u8(each->odd));
            const uint8x16_t y = vbslq_u8(odd, p[2], p[0]), far_y = vbslq_u8(odd, p[4], p[2]);
            const uint8x16_t far_u = vbslq_u8(odd, p[5], p[1]), far_v = vbslq_u8(odd, p[7], p[3]);
#define CONVERT(half, y, u, v) loom_yuv_pixels(half(y), half(u), half(v))
            const uint8x8x3_t a = CONVERT(vget_low_u8, y, p[1], p[3]);
            const uint8x8x3_t b = CONVERT(vget_low_u8, far_y, far_u, far_v);
            const uint8x8x3_t c = CONVERT(vget_high_u8, y, p[1], p[3]);
            const uint8x8x3_t d = CONVERT(vget_high_u8, far_y, far_u, far_v);
#define CHANNEL(i)                                       \
    join(blend_lanes(a.val[i], b.val[i], across, above), \
         blend_lanes(c.val[i], d.val[i], across, below))
            result.val[swaps ? 2 : 0] = CHANNEL(0);
            result.val[1] = CHANNEL(1);
            result.val[swaps ? 0 : 2] = CHANNEL(2);
#undef CHANNEL
        } else {
#define CHANNEL(i)                                                             \
    join(blend_lanes(vget_low_u8(p[i]), vget_low_u8(p[i + 3]), across, above), \
         blend_lanes(vget_high_u8(p[i]), vget_high_u8(p[i + 3]), across, below))
            result.val[swaps ? 2 : 0] = CHANNEL(0);
            result.val[1] = CHANNEL(1);
            result.val[swaps ? 0 : 2] = CHANNEL(2);
        }
        vst3_u8(pixels, result);
    }
}

/* A camera's rows often shrink to a half or a quarter. Each pixel is then the mean of two, which
 * lie at even steps, so no gathering is needed. Returns that step, or 0. */
static int32_t even_step(const loom_window *window, const tap *taps) {
    const int32_t step = taps->near % 2 ? 4 : 2;
    for (uint32_t at = 0; at < window->count[1]; ++at) {
        const tap each = taps[at];
        if (each.near != taps->near + step * (int32_t)at || each.near_weight != ONE / 2 ||
            each.far_weight != ONE / 2)
            return 0;
    }
    return window->image->format == CONVLOOM_YUYV ? step : 0;
}

/* For each resized pixel and channel, the sum of its two neighbours in a YUYV row. They are a pair,
 * or at a step of 4 the second pixel of one pair and the first of the next. */
LOOM_INLINE void sum_row(const uint8_t *row, uint16_t *sums, size_t count, int32_t step,
                         int swaps) {
    const uint8x8_t is_near = vreinterpret_u8_u16(vdup_n_u16(255));
    for (const uint16_t *const end = sums + count; sums < end && step == 4; sums += 12, row += 32) {
        const uint8x8x4_t bytes = vld4_u8(row);
        const uint8x8x3_t both = loom_yuv_pixels(vbsl_u8(is_near, bytes.val[2], bytes.val[0]),
                                                 bytes.val[1], bytes.val[3]);
        uint16x4x3_t pixels;
        pixels.val[swaps ? 2 : 0] = vpaddl_u8(both.val[0]);
        pixels.val[1] = vpaddl_u8(both.val[1]);
        pixels.val[swaps ? 0 : 2] = vpaddl_u8(both.val[2]);
        vst3_u16(sums, pixels);
    }
    for (const uint16_t *const end = sums + count; step == 2 && sums < end; sums += 24, row += 32) {
        const uint8x8x4_t bytes = vld4_u8(row);
        const uint8x8x3_t near = loom_yuv_pixels(bytes.val[0], bytes.val[1], bytes.val[3]);
        const uint8x8x3_t far = loom_yuv_pixels(bytes.val[2], bytes.val[1], bytes.val[3]);
        uint16x8x3_t pixels;
        pixels.val[swaps ? 2 : 0] = vaddl_u8(near.val[0], far.val[0]);
        pixels.val[1] = vaddl_u8(near.val[1], far.val[1]);
        pixels.val[swaps ? 0 : 2] = vaddl_u8(near.val[2], far.val[2]);
        vst3q_u16(sums, pixels);
    }
}

static __attribute__((noinline)) void sum_pairs(const uint8_t *row, uint16_t *sums, size_t count,
                                                int32_t step, int swaps) {
    if (swaps) sum_row(row, sums, count, step, 1);
    else sum_row(row, sums, count, step, 0);
}

/* `bottom` follows `top`, and there are 16 sums in each, or a multiple. */
static void blend_sums(const uint16_t *top, const uint16_t *bottom, tap down, uint8_t *bytes) {
    const int16x4_t weights = {(int16_t)down.near_weight, (int16_t)down.far_weight};
#define SHARE(sums, lane) \
    vqdmulhq_lane_s16(vreinterpretq_s16_u16(vshlq_n_u16(sums, 5)), weights, lane)
#define BLENDED(i) vqrshrun_n_s16(vaddq_s16(SHARE(above.val[i], 0), SHARE(below.val[i], 1)), 2)
    for (const uint16_t *const end = bottom; top < end; top += 16, bottom += 16, bytes += 16) {
        const uint16x8x2_t above = vld2q_u16(top), below = vld2q_u16(bottom);
        const uint8x8x2_t result = {{BLENDED(0), BLENDED(1)}};
        vst2_u8(bytes, result);
    }
}
#endif

void loom_bilinear(const loom_window *window, void *scratch) {
    const loom_placement *placement = window->placement;
    const uint8_t *const source = window->image->pixels;
    tap *const taps = scratch, *const end = taps + window->count[1];
    double steps[2];
    size_t grouped = 0;
    for (int axis = 0; axis < 2; ++axis) {
        steps[axis] = 1 / ((double)placement->resized[axis] / (double)placement->image[axis]);
    }
    for (uint32_t x = 0; x < window->count[1]; ++x) taps[x] = find_tap(window, 1, steps[1], x);
#ifdef __ARM_NEON
    group *const groups = (group *)(void *)end;
    uint16_t *const sums = (uint16_t *)(void *)end;
    const int32_t step = even_step(window, taps);
    grouped = step ? window->count[1] / 16 * 2 : make_groups(window, taps, groups);
#endif
    for (uint32_t y = 0; y < window->count[0]; ++y) {
        const tap down = find_tap(window, 0, steps[0], y);
        const uint8_t *top = source + (size_t)down.near * window->image->stride_bytes;
        const uint8_t *bottom = source + (size_t)down.far * window->image->stride_bytes;
        uint8_t *const row = window->pixels + y * window->stride_bytes;
#ifdef __ARM_NEON
#define CASE(yuyv, swapped)                                                           \
    if ((window->image->format == CONVLOOM_YUYV) == yuyv && window->swaps == swapped) \
    blend_groups(top, bottom, groups, groups + grouped, down, row, yuyv, swapped)
        if (step) {
            const size_t start = (size_t)taps->near / 2 * 4, count = 24 * grouped;
            sum_pairs(top + start, sums, count, step, window->swaps);
            sum_pairs(bottom + start, sums + count, count, step, window->swaps);
            blend_sums(sums, sums + count, down, row);
        } else {
            CASE(0, 0);
            CASE(0, 1);
            CASE(1, 0);
            CASE(1, 1);
        }
#endif
        blend_row(window, top, bottom, taps + 8 * grouped, end, down, row + 24 * grouped);
    }
}
