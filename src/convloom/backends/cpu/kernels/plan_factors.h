// Works out the `factors` and `entries` with which requantize_x86.h runs an integer epilogue.
// A layer gets none if one of its channels could come out differently so. The compiler's do not.

// No channel's sums, with their bias, exceed this. A dense layer's weights may not be known yet.
static int64_t sum_bound(const struct step *s, int64_t channel, int64_t bias) {
  const int64_t taps = (int64_t)s->kernel_rows * s->kernel_columns;
  const int32_t *const weights = (const int32_t *)(const void *)s->weights + channel;
  int64_t bound = most(bias, -bias);
  if (s->kernel == DENSE) return bound + taps * (s->channels / s->groups) * 16512;
  if (s->mode != MAC) return bound + taps * 16512;
  for (int64_t tap = 0; tap < taps; tap++)
    bound += 128 * most(weights[tap * s->channels], -(int64_t)weights[tap * s->channels]);
  return bound;
}

static int fill_factors(struct step *s, int64_t channel, union factor *factors, int64_t lane,
                        int64_t wide) {
  const int64_t outputs = s->outputs, edge = 1 << 24, unit = s->output_type == INT8 ? 256 : 1;
  const int function = s->before.function, residual_unit = s->residual_type == INT8 ? 256 : 1;
  int64_t c[COEFFICIENTS];
  for (int row = 0; row < COEFFICIENTS; row++) c[row] = s->coefficients[row * outputs + channel];
  if ((uint64_t)c[SHIFT_LEFT] > 12 || (uint64_t)c[SHIFT_RIGHT] > 31) return 0;
  const int64_t bound = (least(sum_bound(s, channel, c[BIAS]), INT32_MAX) >> c[SHIFT_RIGHT]) + 1;
  const double factor = (double)c[MULTIPLIER] * (1 << c[SHIFT_LEFT]) / 32768;
  // The left shift and both saturations move behind the product. With a multiplier of at least a
  // half, a saturated sum is beyond 2**23, and a residual of under 2**22 cannot bring that back.
  if (c[MULTIPLIER] && c[MULTIPLIER] < 1 << 14 && bound << c[SHIFT_LEFT] >= edge) return 0;
  if (most(c[MULTIPLIER], 32768) * (double)(bound << c[SHIFT_LEFT]) >= 32768.0 * edge)
    s->may_saturate = 1;
  if (c[RESIDUAL_MULTIPLIER] >= 1 << 21 || bound * factor / unit >= 1 << 30) return 0;
  if (function == CLIP && s->residual_first) c[LOW] = clip(c[ZERO_POINT], c[LOW], c[HIGH]);
  const int64_t low = (c[LOW] + 32768) / unit - 32768 / unit;
  const int64_t high = (c[HIGH] + 32768) / unit - 32768 / unit;
  const int64_t divisor = (int64_t)1 << c[SHIFT_RIGHT];
  s->clamps |= low > -128 || high < 127;
  factors += lane;
  factors[WHOLE_BIAS * wide].whole = (int32_t)c[BIAS];
  // The right shift only clears bits, and the factors do the rest.
  factors[WHOLE_MASK * wide].whole = (int32_t)-divisor;
  factors[FACTOR * wide].real = (float)(factor / divisor);
  factors[LEAST * wide].real = (float)most(-512 * c[MULTIPLIER], -edge);
  factors[MOST * wide].real = (float)(least(c[MULTIPLIER] * (edge - 1) / 32768, edge - 1) -
                                      (function == SCALED_TABLE ? 1 << 19 : 0));
  factors[GAIN * wide].real = (float)((function == TABLE ? 1 : (double)c[SLOPE] / 32768) / unit);
  factors[CLAMP_GAIN * wide].real = (float)(factor / divisor / unit);
  factors[OFFSET * wide].real = (float)c[ZERO_POINT] / unit;
  if (unit == 1) factors[WHOLE_LOW * wide].whole = (int32_t)low;
  if (unit == 1) factors[WHOLE_HIGH * wide].whole = (int32_t)high;
  factors[WHOLE_RESIDUAL * wide].whole = (int32_t)(c[RESIDUAL_ZERO_POINT] / residual_unit);
  factors[RESIDUAL_FACTOR * wide].real = (float)c[RESIDUAL_MULTIPLIER] * residual_unit / 32768;
  for (int row = WHOLE_LOW; unit > 1 && row <= WHOLE_HIGH; row++) {
    signed char *const bytes = (signed char *)(factors - lane + row * wide);
    const int64_t at = lane % (wide / 2) / 4 * 16 + lane / (wide / 2) * 4 + lane % 4;  // As packed.
    bytes[at] = bytes[at + 8] = (signed char)(row == WHOLE_LOW ? low : high);
  }
  return 1;
}

// An entry is what `look_up` multiplies: a step, and above it a knot, in each of 8 lanes. A scaled
// table has a quarter of the step, the knot negated, and an entry for what lies beyond each end.
static int fill_entries(const struct step *s, uint32_t *entries) {
  for (int index = 0; index < TABLE_ENTRIES + 2; index++) {
    uint32_t entry = index == TABLE_ENTRIES + 1 ? 0x80000000u : 0;
    if (index && index <= TABLE_ENTRIES) entry = (uint32_t)s->table[index - 1];
    if (s->before.function == SCALED_TABLE && index <= TABLE_ENTRIES) {
      if (entry >> 16 == 0x8000) return 0;
      entry = (0 - (entry & 0xffff0000u)) | (uint16_t)((int16_t)entry / 4);
    }
    for (int lane = 0; lane < 8; lane++) *entries++ = entry;
  }
  return 1;
}

// Whether a scaled table is what `parabola_at` makes of a bend that reaches over so many knots.
static int is_parabola(const struct step *s, int64_t knots, int64_t factor) {
  uint32_t entry = 0;
  for (int64_t index = TABLE_ENTRIES, after = 0; index >= 0; index--) {
    const int64_t at = index - TABLE_ENTRIES / 2, near = most(at, -at);
    const int64_t bend = -((near * most(knots - near, 0) * -factor + 16383) / 32768);
    const int64_t knot = least(256 * most(at, 0) + 4 * bend, 32764);
    entry = (uint32_t)knot << 16 | (uint16_t)(after - knot), after = knot;
    if (index < TABLE_ENTRIES && entry != (uint32_t)s->table[index]) return 0;
  }
  return 1;
}

static int plan_factors(struct planner *p, struct step *s) {
  const int function = s->before.function,
            has_table = function == TABLE || function == SCALED_TABLE;
  const int64_t groups = s->kernel == DENSE ? s->groups : 1, each = s->outputs / groups;
  const int64_t wide = 2 * p->traits->lanes, records = ceil_div(each, wide);
  union factor *const factors = p->zeros(p->context, 4 * FACTORS * wide * records * groups);
  uint32_t *const entries = has_table ? p->zeros(p->context, 32 * (TABLE_ENTRIES + 2)) : NULL;
  int is_exact = 1;
  if (!factors || (has_table && !entries)) return 0;
  for (int64_t channel = 0; channel < s->outputs; channel++)
    is_exact &= fill_factors(
        s, channel, factors + (channel / each * records + channel % each / wide) * FACTORS * wide,
        channel % each % wide, wide);
  if (has_table) {
    is_exact &= fill_entries(s, entries);
    s->entries = entries;
  }
  for (int knots = 48; function == SCALED_TABLE && knots <= 96; knots *= 2) {
    const int factor = -((32 << 15) + knots / 2) / knots;
    if (is_parabola(s, knots, factor)) s->parabola_knots = knots, s->parabola_factor = factor;
  }
  s->group_outputs = (int32_t)each;
  s->factors = is_exact ? factors : NULL;
  return 1;
}
