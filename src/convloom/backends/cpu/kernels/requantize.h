// `OutputStage.apply` of contract/arithmetic.py, on one vector of channels at a time.

INLINE ints saturate(ints x, int bits) {
  return min_ints(max_ints(x, splat_int(-(1 << (bits - 1)))), splat_int((1 << (bits - 1)) - 1));
}

#ifdef X86
// These need the rounding mode that run.c sets: downwards. A product that is rounded so has the
// exact one's floor, if that is within 2**24.
INLINE floats factor_of(ints b) { return to_floats(b) * (1.0f / 32768); }
INLINE ints floor_of(floats x) { return (ints)X86(cvtps_epi32)(x); }
#endif

// a * b >> 15, for an `a` of 25 bits and a `b` of 18. If `quick`, a result beyond 2**24 may be off.
INLINE ints scale(ints a, ints b, const int quick) {
#if defined(CONVLOOM_NEON)
  return vqdmulhq_s32(a << 2, b << 14);
#elif defined(X86)
  if (quick) return floor_of(to_floats(a) * factor_of(b));
#endif
  return a * (b >> 15) + (a >> 15) * (b & 32767) + ((a & 32767) * (b & 32767) >> 15);
}

// Between the knots `index` and the next. An entry has the step to that one in its upper half.
INLINE ints interpolate(const int32_t *table, ints index, ints fraction) {
  const ints entry = gather(table, index);
#ifdef X86
  return (ints)X86(madd_epi16)((native)entry, (native)(fraction << 16 | 256)) >> 8;
#else
  return ((ints)((uints)entry << 16) >> 16) + ((entry >> 16) * fraction >> 8);
#endif
}

// Where a layer's residual joins its result, if it has one.
enum joining { ALONE, BEFORE, AFTER };

// `quick` needs that nothing brings a value from beyond 2**24 back into the range of 16 bits.
INLINE void requantize_column(const struct step *s, const floats *sums, struct tile at,
                              const int function, const int joining, const int output_type,
                              const int residual_type, const int quick) {
  const int64_t outputs = s->outputs, residual_step = s->shares_residual ? 0 : outputs;
  const int32_t *const table = s->table;
  const char *residual = s->residual;
  char *output = s->output + (at.pixel * outputs + at.channel) * size_of(output_type);
  if (joining) residual += (at.pixel * residual_step + at.channel) * size_of(residual_type);
  ints c[COEFFICIENTS];
  UNROLLED (int i = 0; i < COEFFICIENTS; i++)
    c[i] = *(const ints *)(s->coefficients + i * outputs + at.channel);
  const ints limit = splat_int(1 << 24) >> c[SHIFT_LEFT];
#ifdef X86
  // The shift and both saturations move behind the product, which does not change their order.
  const floats factor = factor_of(c[MULTIPLIER]) * to_floats(splat_int(1) << c[SHIFT_LEFT]);
  const floats least = to_floats(max_ints(c[MULTIPLIER] * -512, splat_int(-(1 << 24))));
  const floats most = min_floats(factor_of(c[MULTIPLIER]) * 16777215.0f, splat(16777215.0f));
#endif
  for (int row = 0; row < at.rows; row++, sums += at.pitch) {
    ints x = ((ints)*sums + c[BIAS]) >> c[SHIFT_RIGHT], addend = {0};
#ifdef X86
    if (quick) x = floor_of(min_floats(max_floats(to_floats(x) * factor, least), most));
    else
#endif
    {
      x = min_ints(min_ints(max_ints(x, -limit), limit) << c[SHIFT_LEFT], splat_int((1 << 24) - 1));
      x = scale(x, c[MULTIPLIER], 0);
    }
    if (joining) {
      addend = load(residual_type, residual + row * residual_step * size_of(residual_type));
      addend = (residual_type == INT8 ? addend << 8 : addend) - c[RESIDUAL_ZERO_POINT];
      addend = scale(c[RESIDUAL_MULTIPLIER], addend, quick);
      if (joining == BEFORE && function != PRODUCT) x += addend;
    }
#ifdef X86
    if (!quick)
#endif
      x = saturate(x, 25);
    if (function == TABLE) {
      x = saturate(x, 16);
      x = interpolate(table, (x >> 8) + 128, x & 255);
    } else if (function == SCALED_TABLE) {
      const uints place = (uints)x + (1 << 19);
      const ints curve = interpolate(table, (ints)(place >> 12 & 255), (ints)(place >> 4 & 252));
      x = scale(blend(place >> 20 == 0, curve << 4, max_ints(x, (ints){0})), c[SLOPE], quick);
    } else if (function == PRODUCT) {
      x = scale(x, addend, quick);
    } else if (function != IDENTITY) {
      const ints below = min_ints(x, (ints){0});
      x = max_ints(x, (ints){0});
      if (function == LEAKY) x += scale(below, c[SLOPE], quick);
    }
    if (joining == AFTER && function != PRODUCT) x += addend;
    x = min_ints(max_ints(x + c[ZERO_POINT], c[LOW]), c[HIGH]);
    store(output_type, output + row * outputs * size_of(output_type),
          output_type == INT8 ? x >> 8 : x, at.count);
  }
}

INLINE void requantize_tile(const struct step *s, const floats *sums, struct tile at,
                            const int function, const int joining, const int output_type,
                            const int residual_type, const int quick) {
  for (; at.count > 0; at.count -= LANES, at.channel += LANES, sums++)
    requantize_column(s, sums, at, function, joining, output_type, residual_type, quick);
}

// The common cases get loops of their own, without a branch in them.
OUT_OF_LINE void requantize(const struct step *s, const floats *sums, struct tile at) {
  const int function = s->before.function;
  const int joining = !s->residual ? ALONE : s->residual_first ? BEFORE : AFTER;
  int is_plain = s->output_type == INT8 && (!joining || s->residual_type == INT8);
  uint32_t multipliers = 0;
  for (int c = at.channel; joining && c < at.channel + at.count; c++)
    multipliers |= s->coefficients[RESIDUAL_MULTIPLIER * (int64_t)s->outputs + c];
  is_plain &= multipliers < 1 << 22;  // The residual then adds less than 2**23.
#define CASE(FUNCTION, JOINING)                                 \
  if (is_plain && function == FUNCTION &&                       \
      (joining == JOINING || (FUNCTION == PRODUCT && joining))) \
    return requantize_tile(s, sums, at, FUNCTION, JOINING, INT8, INT8, 1);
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
  if (!joining) requantize_tile(s, sums, at, function, ALONE, s->output_type, INT8, 1);
  else requantize_tile(s, sums, at, function, joining, s->output_type, s->residual_type, 0);
}
