/* YUYV as RGB, bit for bit as OpenCV's cvtColor gives it. */
#ifndef LOOM_COLOURS_H
#define LOOM_COLOURS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

/* BT.601's factors, with 20 fraction bits. */
#define LOOM_LUMA 1220542
#define LOOM_V_TO_RED 1673527
#define LOOM_V_TO_GREEN (-852492)
#define LOOM_U_TO_GREEN (-409993)
#define LOOM_U_TO_BLUE 2116026

/* `value` with that many fraction bits, as a byte. */
static inline uint8_t loom_byte(int32_t value, int bits) {
    return (uint8_t)(value < 0 ? 0 : value >> bits > 255 ? 255 : value >> bits);
}

static inline void loom_yuyv_pixel(const uint8_t *row, size_t x, uint8_t *rgb) {
    const int32_t y = row[2 * x], u = row[x / 2 * 4 + 1] - 128, v = row[x / 2 * 4 + 3] - 128;
    const int32_t luma = (y > 16 ? y - 16 : 0) * LOOM_LUMA + (1 << 19);
    rgb[0] = loom_byte(luma + v * LOOM_V_TO_RED, 20);
    rgb[1] = loom_byte(luma + v * LOOM_V_TO_GREEN + u * LOOM_U_TO_GREEN, 20);
    rgb[2] = loom_byte(luma + u * LOOM_U_TO_BLUE, 20);
}

#ifdef __ARM_NEON
#define LOOM_INLINE static inline __attribute__((always_inline))

typedef struct {
    int32x4_t low, high;
} loom_sums;

LOOM_INLINE loom_sums loom_widen(int16x8_t values) {
    const loom_sums wide = {vmovl_s16(vget_low_s16(values)), vmovl_s16(vget_high_s16(values))};
    return wide;
}

/* Adds the luma to a channel's chroma, and rounds. The sums' high halves have 4 fraction bits. */
LOOM_INLINE uint8x8_t loom_channel(loom_sums y, int32x4_t low, int32x4_t high) {
    const int32x2_t factor = {LOOM_LUMA, LOOM_LUMA};
    const int16x8x2_t halves =
        vuzpq_s16(vreinterpretq_s16_s32(vmlaq_lane_s32(low, y.low, factor, 0)),
                  vreinterpretq_s16_s32(vmlaq_lane_s32(high, y.high, factor, 0)));
    return vqrshrun_n_s16(halves.val[1], 4);
}

/* Eight pixels. */
LOOM_INLINE uint8x8x3_t loom_yuv_pixels(uint8x8_t y_bytes, uint8x8_t u_bytes, uint8x8_t v_bytes) {
    const int32x2_t of_v = {LOOM_V_TO_RED, LOOM_V_TO_GREEN},
                    of_u = {LOOM_U_TO_GREEN, LOOM_U_TO_BLUE};
    const uint8x8_t middle = vdup_n_u8(128);
    const loom_sums y =
        loom_widen(vreinterpretq_s16_u16(vmovl_u8(vqsub_u8(y_bytes, vdup_n_u8(16)))));
    const loom_sums u = loom_widen(vreinterpretq_s16_u16(vsubl_u8(u_bytes, middle)));
    const loom_sums v = loom_widen(vreinterpretq_s16_u16(vsubl_u8(v_bytes, middle)));
    uint8x8x3_t rgb;
    rgb.val[0] = loom_channel(y, vmulq_lane_s32(v.low, of_v, 0), vmulq_lane_s32(v.high, of_v, 0));
    rgb.val[1] = loom_channel(y, vmlaq_lane_s32(vmulq_lane_s32(v.low, of_v, 1), u.low, of_u, 0),
                              vmlaq_lane_s32(vmulq_lane_s32(v.high, of_v, 1), u.high, of_u, 0));
    rgb.val[2] = loom_channel(y, vmulq_lane_s32(u.low, of_u, 1), vmulq_lane_s32(u.high, of_u, 1));
    return rgb;
}
#endif

#endif
