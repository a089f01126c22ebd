// The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
//
// Weights are transformed as they are used. Kept transformed, they would take four times the
// memory, and a small map would wait for them. So their transform is the cheap one, with no
// fractions. For floats, those have moved to the input's.
//
// For integers they have moved to the output's, times 24 along each side. Transformed bytes fit 16
// bits, and the sums wrap around. So the result is exact if it has no more than 26 bits.

INLINE void transform_weights(floats a, floats b, floats c, floats *out, int64_t step,
                              const int form) {
#define TRANSFORM(type)                                               \
  {                                                                   \
    const type near = (type)a + (type)c, far = (type)a + 4 * (type)c; \
    out[0] = a;                                                       \
    out[step] = (floats)(near + (type)b);                             \
    out[2 * step] = (floats)(near - (type)b);                         \
    out[3 * step] = (floats)(far + 2 * (type)b);                      \
    out[4 * step] = (floats)(far - 2 * (type)b);                      \
    out[5 * step] = c;                                                \
  }
  if (form == REALS) TRANSFORM(floats)
  else TRANSFORM(words)
#undef TRANSFORM
}

INLINE void transform_integer_input(const floats *values, floats *out, int64_t step) {
  words d[6];
  UNROLLED (int i = 0; i < 6; i++) d[i] = (words)values[i];
  const words even = 4 * d[2] - d[4], odd = 4 * d[1] - d[3];
  const words far_even = d[4] - d[2], far_odd = d[3] - d[1];
  out[0] = (floats)(4 * (d[0] - d[2]) + far_even);
  out[step] = (floats)(even + odd);
  out[2 * step] = (floats)(even - odd);
  out[3 * step] = (floats)(far_even + 2 * far_odd);
  out[4 * step] = (floats)(far_even - 2 * far_odd);
  out[5 * step] = (floats)(d[5] - d[3] - 4 * far_odd);
}

INLINE void transform_input(const floats *d, floats *out, int64_t step, const int form) {
  if (form != REALS) return transform_integer_input(d, out, step);
  floats even = (4 * d[2] - d[4]) * (1.0f / 6), odd = 4 * d[1] - d[3];
  floats far_even = (d[4] - d[2]) * (1.0f / 24), far_odd = d[3] - d[1];
  out[0] = d[0] - 1.25f * d[2] + 0.25f * d[4];
  out[step] = even + odd * (1.0f / 6);
  out[2 * step] = even - odd * (1.0f / 6);
  out[3 * step] = far_even + far_odd * (1.0f / 12);
  out[4 * step] = far_even - far_odd * (1.0f / 12);
  out[5 * step] = 4 * d[1] - 5 * d[3] + d[5];
}

INLINE void transform_integer_output(const floats *values, int64_t from, floats *out, int step) {
  uints m[6];
  UNROLLED (int i = 0; i < 6; i++) m[i] = (uints)values[i * from];
  const uints sum = 4 * (m[1] + m[2]), difference = 4 * (m[1] - m[2]);
  const uints far_sum = m[3] + m[4], far_difference = m[3] - m[4];
  out[0] = (floats)(6 * m[0] + sum + far_sum);
  out[step] = (floats)(difference + 2 * far_difference);
  out[2 * step] = (floats)(sum + 4 * far_sum);
  out[3 * step] = (floats)(difference + 8 * (far_difference + 3 * m[5]));
}

// 576 is 64 times 9, and 9 has an inverse modulo 2**32.
INLINE floats over_576(floats x) { return (floats)((ints)((uints)x * 0x38e38e39u) >> 6); }

INLINE void transform_output(const floats *m, int64_t from, floats bias, floats *out, int step,
                             const int form) {
  if (form != REALS) return transform_integer_output(m, from, out, step);
  floats sum = m[from] + m[2 * from] + bias, difference = m[from] - m[2 * from] + bias;
  floats far_sum = m[3 * from] + m[4 * from], far_difference = m[3 * from] - m[4 * from];
  out[0] = m[0] + sum + far_sum;
  out[step] = difference + 2 * far_difference;
  out[2 * step] = sum + 4 * far_sum;
  out[3 * step] = difference + 8 * far_difference + m[5 * from];
}
