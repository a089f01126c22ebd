// The activation functions of floats.
#include <math.h>

// exp(-x) as `twos` times `above` over `below`, for x from -88 to 87. It is good to 7e-7 near 0,
// and to 2e-6 at the ends. `x` becomes `above`.
INLINE void exponentials(floats *x, floats *below, floats *twos, const int count) {
  // Adding it leaves a whole number in the low bits, with the bias of a float's exponent.
  const float rounder = 0x1.8p23f + 127;
  EACH(twos[i], x[i] * -1.44269504f + rounder)
#if defined(X86) || defined(__aarch64__)
  EACH(x[i], x[i] * -1.44269504f + (rounder - twos[i]))
#else  // With no fused multiply-add, that product would be rounded first.
  EACH(below[i], rounder - twos[i])
  EACH(x[i], (below[i] * -0.693359375f + x[i] + below[i] * 2.1219444e-4f) * -1.44269504f)
#endif
  EACH(twos[i], (floats)((uints)twos[i] << 23))
  // The ratio is 2**x, fitted to the least relative error within a half of 0.
  EACH(below[i], (x[i] - 8.6778393f) * x[i] + 25.039106f)
  EACH(x[i], (x[i] + 8.6778393f) * x[i] + 25.039106f)
}

// exp(x) for x <= 0.
INLINE floats decay(floats x) {
  floats above = min_floats(-x, splat(87)), below, twos;
  exponentials(&above, &below, &twos, 1);
  return above / below * twos;
}

// SIGMOID or SILU.
INLINE void logistics(const int function, const floats *x, int64_t pitch, floats *results,
                      const int count) {
  floats above[BATCH], below[BATCH], twos[BATCH];
  EACH(above[i], min_floats(max_floats(x[i * pitch], splat(-88)), splat(87)))
  exponentials(above, below, twos, count);
  EACH(above[i], below[i] / (above[i] * twos[i] + below[i]))
  UNROLLED (int i = 0; i < count; i++)
    results[i] = (function == SILU ? x[i * pitch] : splat(1)) * above[i];
}

INLINE floats unit_clip(floats x) { return min_floats(max_floats(x, splat(0)), splat(1)); }
INLINE floats hard_swish(floats x) { return x * unit_clip(x * (1.0f / 6) + 0.5f); }

OUT_OF_LINE floats rare_activation(const struct activation *a, floats x, int channel) {
  floats small = decay((floats)((uints)x | 1u << 31));
  ints negative = x < 0;
  switch (a->function) {
    case SIGMOID: return logistics(SIGMOID, &x, 0, &x, 1), x;
    case SILU: return logistics(SILU, &x, 0, &x, 1), x;
    case HARD_SWISH: return hard_swish(x);
    case HARD_SIGMOID: return unit_clip(x * *(const floats *)(a->slopes + channel) + a->offset);
    case MISH: {
      floats above = blend_float(negative, small * (small + 2), 1 + 2 * small);
      return x * above / (above + 2 * blend_float(negative, splat(1), small * small));
    }
  }
  for (int lane = 0; lane < LANES; lane++) {
    float v = x[lane];
    switch (a->function) {
      case TANH: v = tanhf(v); break;
      case SOFTPLUS: v = (v < 0 ? 0 : v) + log1pf(small[lane]); break;
      case ELU: v = v < 0 ? a->slopes[channel + lane] * expm1f(v) : v; break;
      case GELU: v *= (1 + erff(v * 0.70710678f)) / 2; break;
      case GELU_TANH: v *= (1 + tanhf(0.79788456f * (v + 0.044715f * v * v * v))) / 2; break;
    }
    x[lane] = v;
  }
  return x;
}

// Quick where `function` is a constant. With ANY, it is the activation's own.
#define ANY (-1)
INLINE floats activate(const struct activation *a, const int function, floats x, int channel) {
  const int own = function == ANY ? a->function : function;
  if (own == IDENTITY) return x;
  if (own == CLIP) return min_floats(max_floats(x, splat(a->low)), splat(a->high));
  if (own == LEAKY) {
    const floats slope = *(const floats *)(a->slopes + channel);
    return multiply_add(min_floats(x, splat(0)), slope, max_floats(x, splat(0)));
  }
  if (function == SIGMOID || function == SILU) return logistics(function, &x, 0, &x, 1), x;
  if (function == HARD_SWISH) return hard_swish(x);
  return rare_activation(a, x, channel);
}
