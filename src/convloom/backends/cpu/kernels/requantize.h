// `OutputStage.apply` of contract/arithmetic.py, on one vector of channels at a time.

INLINE ints saturate(ints x, int bits) {
  return min_ints(max_ints(x, splat_int(-(1 << (bits - 1)))), splat_int((1 << (bits - 1)) - 1));
}

// a * b >> 15, for an `a` of 25 bits and a `b` of 18.
INLINE ints scale(ints a, ints b) {
#if defined(CONVLOOM_NEON)
  return vqdmulhq_s32(a << 2, b << 14);
#else
  return a * (b >> 15) + (a >> 15) * (b & 32767) + ((a & 32767) * (b & 32767) >> 15);
#endif
}

// Between the knots `index` and the next. An entry has the step to that one in its lower half.
INLINE ints interpolate(const int32_t *table, ints index, ints fraction) {
  ints entry;
  UNROLLED (int lane = 0; lane < LANES; lane++) entry[lane] = table[index[lane]];
  return (entry >> 16) + (((ints)((uints)entry << 16) >> 16) * fraction >> 8);
}

// Where a layer's residual joins its result, if it has one.
enum joining { ALONE, BEFORE, AFTER };

INLINE int joining_of(const struct step *s) {
  return !s->residual ? ALONE : s->residual_first ? BEFORE : AFTER;
}

INLINE ints coefficient(const struct step *s, int64_t row, int channel) {
  return *(const ints *)(s->coefficients + row * s->outputs + channel);
}

INLINE ints residual_at(const char *residual, const int type, ints zero_point) {
  return (load(type, residual) << (type == INT8 ? 8 : 0)) - zero_point;
}

INLINE void requantize_column(const struct step *s, const floats *sums, struct tile at,
                              const int function, const int joining, const int output_type,
                              const int residual_type) {
  const int64_t outputs = s->outputs, residual_step = s->shares_residual ? 0 : outputs;
  const int32_t *const table = s->table;
  const char *residual = s->residual;
  char *output = s->output + (at.pixel * outputs + at.channel) * size_of(output_type);
  if (joining) residual += (at.pixel * residual_step + at.channel) * size_of(residual_type);
  ints c[COEFFICIENTS];
  UNROLLED (int i = 0; i < COEFFICIENTS; i++) c[i] = coefficient(s, i, at.channel);
  const ints limit = splat_int(1 << 24) >> c[SHIFT_LEFT];
  for (int row = 0; row < at.rows; row++, sums += at.pitch) {
    ints x = ((ints)*sums + c[BIAS]) >> c[SHIFT_RIGHT], addend = {0};
    x = min_ints(min_ints(max_ints(x, -limit), limit) << c[SHIFT_LEFT], splat_int((1 << 24) - 1));
    x = scale(x, c[MULTIPLIER]);
    if (joining) {
      addend = residual_at(residual + row * residual_step * size_of(residual_type), residual_type,
                           c[RESIDUAL_ZERO_POINT]);
      addend = scale(c[RESIDUAL_MULTIPLIER], addend);
      if (joining == BEFORE && function != PRODUCT) x += addend;
    }
    x = saturate(x, 25);
    if (function == TABLE) {
      x = saturate(x, 16);
      x = interpolate(table, (x >> 8) + 128, x & 255);
    } else if (function == SCALED_TABLE) {
      const uints place = (uints)x + (1 << 19);
      const ints curve = interpolate(table, (ints)(place >> 12 & 255), (ints)(place >> 4 & 252));
      x = scale(blend(place >> 20 == 0, curve << 4, max_ints(x, (ints){0})), c[SLOPE]);
    } else if (function == PRODUCT) {
      x = scale(x, addend);
    } else if (function != IDENTITY) {
      const ints below = min_ints(x, (ints){0});
      x = max_ints(x, (ints){0});
      if (function == LEAKY) x += scale(below, c[SLOPE]);
    }
    if (joining == AFTER && function != PRODUCT) x += addend;
    x = min_ints(max_ints(x + c[ZERO_POINT], c[LOW]), c[HIGH]);
    store(output_type, output + row * outputs * size_of(output_type),
          output_type == INT8 ? x >> 8 : x, at.count);
  }
}

INLINE void requantize_columns(const struct step *s, const floats *sums, struct tile at,
                               const int function, const int joining, const int output_type,
                               const int residual_type) {
  for (; at.count > 0; at.count -= LANES, at.channel += LANES, sums++)
    requantize_column(s, sums, at, function, joining, output_type, residual_type);
}

#ifdef X86
#include "requantize_x86.h"
#else
#define requantize_tile requantize_columns
#endif

// The common cases get loops of their own, without a branch in them. The tile comes in registers:
// copied through memory, it would stall the processor.
OUT_OF_LINE void requantize(const struct step *s, const floats *sums, int64_t pixel, int rows,
                            int channel, int count, int pitch) {
  const struct tile at = {pixel, rows, channel, count, pitch};
  const int function = s->before.function, joining = joining_of(s);
  const int is_plain = s->output_type == INT8 && (!joining || s->residual_type == INT8);
#ifdef X86
  if (s->parabola_knots && is_plain && !joining)
    return requantize_tile(s, sums, at, PARABOLA, ALONE, INT8, INT8);
#endif
#define CASE(FUNCTION, JOINING)                                 \
  if (is_plain && function == FUNCTION &&                       \
      (joining == JOINING || (FUNCTION == PRODUCT && joining))) \
    return requantize_tile(s, sums, at, FUNCTION, JOINING, INT8, INT8);
  CASE(IDENTITY, ALONE)
  CASE(CLIP, ALONE)
  CASE(LEAKY, ALONE)
  CASE(TABLE, ALONE)
  CASE(SCALED_TABLE, ALONE)
  CASE(IDENTITY, BEFORE)
  CASE(CLIP, BEFORE)
  CASE(IDENTITY, AFTER)
  CASE(LEAKY, AFTER)
  CASE(SCALED_TABLE, AFTER)
  CASE(PRODUCT, BEFORE)
#undef CASE
  requantize_tile(s, sums, at, function, joining, s->output_type, s->residual_type);
}
