// Epilogues: activate or requantize a tile of sums, add the residual, and store the results.
#include <math.h>

// exp(x) for x <= 0, to about 2 ULP.
INLINE floats exponential(floats x) {
  const float rounder = 12582912.0f;  // Adding 1.5 * 2**23 leaves a whole number in the low bits.
  x = max_floats(x, splat(-87));
  floats shifted = x * 1.44269504f + rounder, twos = shifted - rounder;
  floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  floats series = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  return (1 + r * (1 + r * (0.5f + r * series))) * (floats)(((uints)shifted + 127) << 23);
}

INLINE floats unit_clip(floats x) { return min_floats(max_floats(x, splat(0)), splat(1)); }

static floats nonlinear(const struct activation *a, floats x, int channel) {
  floats small = exponential((floats)((uints)x | 1u << 31));
  ints negative = x < 0;
  switch (a->function) {
    case SIGMOID: return blend_float(negative, small, splat(1)) / (1 + small);
    case SILU: return x * blend_float(negative, small, splat(1)) / (1 + small);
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

INLINE floats activate(const struct activation *a, int function, floats x, int channel) {
  if (function == IDENTITY) return x;
  if (function == CLIP) return min_floats(max_floats(x, splat(a->low)), splat(a->high));
  if (function != LEAKY) return nonlinear(a, x, channel);
  return max_floats(x, splat(0)) + min_floats(x, splat(0)) * *(const floats *)(a->slopes + channel);
}

// Where a tile goes: `rows` pixels that follow each other, and `count` channels of each.
struct tile {
  int64_t pixel;
  int rows, channel, count;
};

INLINE void float_epilogue(const struct step *s, floats (*sums)[TILE_VECTORS], struct tile at,
                           int before, int after) {
  int64_t outputs = s->outputs;
  const float *residual = (const float *)s->residual;
  float *output = (float *)s->output;
  for (int row = 0; row < at.rows; row++)
    for (int v = 0; v * LANES < at.count; v++) {
      int channel = at.channel + v * LANES;
      int64_t index = (at.pixel + row) * outputs + channel;
      floats x = activate(&s->before, before, sums[row][v], channel);
      if (residual) x += *(const floats *)(residual + index);
      x = activate(&s->after, after, x, channel);
      store(FLOAT32, (char *)(output + index), (ints)x, at.count - v * LANES);
    }
}

INLINE ints saturate(ints x, int bits) {
  return min_ints(max_ints(x, splat_int(-(1 << (bits - 1)))), splat_int((1 << (bits - 1)) - 1));
}

// a * b >> 15, without a product of more than 32 bits. It needs |b| < 2**16.
INLINE ints scale(ints a, ints b) { return (a >> 15) * b + ((a & 32767) * b >> 15); }

// The same for a `b` of 18 bits.
INLINE ints wide_scale(ints a, ints b) { return a * (b >> 15) + scale(a, b & 32767); }

INLINE ints interpolate(const int32_t *table, ints x) {
  x = saturate(x, 16);
  for (int lane = 0; lane < LANES; lane++) {
    const int32_t *knot = table + 128 + (x[lane] >> 8);
    x[lane] = knot[0] + ((knot[1] - knot[0]) * (x[lane] & 255) >> 8);
  }
  return x;
}

// `OutputStage.apply` of contract/arithmetic.py.
INLINE void integer_epilogue(const struct step *s, floats (*sums)[TILE_VECTORS], struct tile at,
                             int output_type) {
  const int64_t outputs = s->outputs;
  const int function = s->before.function, residual_type = s->residual_type;
  const int early = s->residual && s->residual_first && function != PRODUCT;
  const char *residual = s->residual;
  char *output = s->output;
  for (int v = 0; v * LANES < at.count; v++) {
    int channel = at.channel + v * LANES;
    ints c[COEFFICIENTS];
    UNROLLED (int i = 0; i < COEFFICIENTS; i++)
      c[i] = *(const ints *)(s->coefficients + i * outputs + channel);
    ints limit = splat_int(1 << 24) >> c[SHIFT_LEFT];
    for (int row = 0; row < at.rows; row++) {
      int64_t index = (at.pixel + row) * outputs + channel;
      ints x = ((ints)sums[row][v] + c[BIAS]) >> c[SHIFT_RIGHT], addend = {0};
      x = min_ints(min_ints(max_ints(x, -limit), limit) << c[SHIFT_LEFT], splat_int((1 << 24) - 1));
      x = scale(x, c[MULTIPLIER]);
      if (residual) {
        addend = load(residual_type, residual + index * size_of(residual_type));
        addend = (residual_type == INT8 ? addend << 8 : addend) - c[RESIDUAL_ZERO_POINT];
        addend = scale(c[RESIDUAL_MULTIPLIER], addend);
        if (early) x += addend;
      }
      if (function == TABLE) {
        x = interpolate(s->table, x);
      } else if (function == SCALED_TABLE) {
        x = saturate(x, 25);
        ints argument = x >> 4 & ~3, inside = argument == saturate(argument, 16);
        x = (interpolate(s->table, argument) << 4 & inside) | (max_ints(x, (ints){0}) & ~inside);
        x = wide_scale(x, c[SLOPE]);
      } else if (function == PRODUCT) {
        x = wide_scale(saturate(x, 25), addend);
        addend = (ints){0};
      } else {
        x = saturate(x, 25);
        ints below = min_ints(x, (ints){0});
        if (function != IDENTITY) x -= below;
        if (function == LEAKY) x += wide_scale(below, c[SLOPE]);
      }
      if (!early) x += addend;
      x = min_ints(max_ints(x + c[ZERO_POINT], c[LOW]), c[HIGH]);
      store(output_type, output + index * size_of(output_type), output_type == INT8 ? x >> 8 : x,
            at.count - v * LANES);
    }
  }
}

// The common cases get specialised loops, without a branch in them.
static void epilogue(const struct step *s, floats (*sums)[TILE_VECTORS], struct tile at) {
  int before = s->before.function, after = s->after.function;
  if (s->output_type == INT8) integer_epilogue(s, sums, at, INT8);
  else if (s->output_type == INT16) integer_epilogue(s, sums, at, INT16);
  else if (before == CLIP && after == IDENTITY) float_epilogue(s, sums, at, CLIP, IDENTITY);
  else if (before == LEAKY && after == IDENTITY) float_epilogue(s, sums, at, LEAKY, IDENTITY);
  else if (before == IDENTITY && after == CLIP) float_epilogue(s, sums, at, IDENTITY, CLIP);
  else if (before == IDENTITY && after == IDENTITY) float_epilogue(s, sums, at, IDENTITY, IDENTITY);
  else float_epilogue(s, sums, at, before, after);
}
