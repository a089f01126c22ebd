// The activation functions of floats.
#include <math.h>

// exp(x) for x from -87 to 88, to about 2 ULP.
INLINE floats exponential(floats x) {
  const float rounder = 12582912.0f;  // Adding 1.5 * 2**23 leaves a whole number in the low bits.
  floats shifted = x * 1.44269504f + rounder, twos = shifted - rounder;
  floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  // Fitted to the least relative error within half of ln 2.
  floats series = 0.166676357f + r * (0.0418979488f + r * 0.0082903197f);
  series = 1 + r * (0.999999702f + r * (0.499991506f + r * series));
  return series * (floats)(((uints)shifted + 127) << 23);
}

// exp(x) for x <= 0.
INLINE floats decay(floats x) { return exponential(max_floats(x, splat(-87))); }

// numerator / (1 + exp(-x))
INLINE floats logistic(floats numerator, floats x) {
  return numerator / (1 + exponential(-min_floats(max_floats(x, splat(-88)), splat(87))));
}

INLINE floats unit_clip(floats x) { return min_floats(max_floats(x, splat(0)), splat(1)); }

OUT_OF_LINE floats rare_activation(const struct activation *a, floats x, int channel) {
  floats small = decay((floats)((uints)x | 1u << 31));
  ints negative = x < 0;
  switch (a->function) {
    case SIGMOID: return logistic(splat(1), x);
    case SILU: return logistic(x, x);
    case HARD_SWISH: return x * unit_clip(x * (1.0f / 6) + 0.5f);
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
  if (function == SIGMOID) return logistic(splat(1), x);
  if (function == SILU) return logistic(x, x);
  if (function == HARD_SWISH) return x * unit_clip(x * (1.0f / 6) + 0.5f);
  return rare_activation(a, x, channel);
}
