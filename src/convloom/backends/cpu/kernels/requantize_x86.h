// The same integers from x86's floats, which multiply far faster.
//
// It needs the rounding mode that run.c sets: downwards. A fused multiply-add that is rounded so
// has the exact one's floor, if that is within 2**24. A result beyond that is clamped anyway.

INLINE floats factor_of(ints b) { return to_floats(b) * (1.0f / 32768); }
INLINE ints floor_of(floats x) { return (ints)X86(cvtps_epi32)(x); }
INLINE floats clamp(floats x, floats low, floats high) {
  return min_floats(max_floats(x, low), high);
}

INLINE ints pair_products(ints a, ints b) { return (ints)X86(madd_epi16)((native)a, (native)b); }

// The first `rows` of a batch. The values are within the type's range.
INLINE void store_batch(const int type, char *to, int64_t step_bytes, const ints *x, int rows,
                        int count) {
#if LANES == 8
  if (type == INT8 && count >= LANES) {
    const native all = _mm256_packs_epi16(_mm256_packs_epi32((native)x[0], (native)x[1]),
                                          _mm256_packs_epi32((native)x[2], (native)x[3]));
    const __m128i low = _mm256_castsi256_si128(all), high = _mm256_extracti128_si256(all, 1);
    const __m128i pairs[] = {_mm_unpacklo_epi32(low, high), _mm_unpackhi_epi32(low, high)};
    UNROLLED (int i = 0; i < BATCH; i++, to += step_bytes) {
      if (i >= rows) return;
      if (i % 2) _mm_storeh_pi((void *)to, (__m128)pairs[i / 2]);
      else _mm_storel_epi64((void *)to, pairs[i / 2]);
    }
    return;
  }
#endif
  UNROLLED (int i = 0; i < BATCH; i++, to += step_bytes)
    if (i < rows) store(type, to, x[i], count);
}

// With a multiplier of 0 or at least a half, a saturated sum is 0 or beyond 2**23. A residual that
// adds less than 2**22 cannot bring that back. The compiler's layers are nearly all so.
INLINE int is_quick(const struct step *s, struct tile at, const int function, const int joining) {
  ints odd = (uints)(coefficient(s, MULTIPLIER, at.channel) - 1) < 16383;
  if (joining) odd |= coefficient(s, RESIDUAL_MULTIPLIER, at.channel) >= 1 << 21;
  if (joining == BEFORE && (function == LEAKY || function == SCALED_TABLE)) return 0;
  return !any(odd & (lane_numbers() < at.count));
}

OUT_OF_LINE void requantize_any_column(const struct step *s, const floats *sums, struct tile at) {
  requantize_column(s, sums, at, s->before.function, joining_of(s), s->output_type,
                    s->residual_type);
}

INLINE void quick_column(const struct step *s, const floats *sums, struct tile at,
                         const int function, const int joining, const int output_type,
                         const int residual_type) {
  if (__builtin_expect(!is_quick(s, at, function, joining), 0))
    return requantize_any_column(s, sums, at);
  const int64_t output_step = (int64_t)s->outputs * size_of(output_type);
  const int64_t residual_step = s->shares_residual ? 0 : s->outputs * size_of(residual_type);
  const int32_t *const table = s->table;
  const char *residual = s->residual;
  char *output = s->output + at.pixel * output_step + at.channel * size_of(output_type);
  if (joining) residual += at.pixel * residual_step + at.channel * size_of(residual_type);
  ints c[COEFFICIENTS];
  UNROLLED (int i = 0; i < COEFFICIENTS; i++) c[i] = coefficient(s, i, at.channel);
  const int is_clamp = function == IDENTITY || (function == CLIP && joining != AFTER);
  if (is_clamp && function == CLIP) c[LOW] = min_ints(max_ints(c[LOW], c[ZERO_POINT]), c[HIGH]);
  // The left shift and both saturations move behind the product, which keeps their order.
  const floats multiplier = factor_of(c[MULTIPLIER]);
  const floats factor = multiplier * to_floats(splat_int(1) << c[SHIFT_LEFT]);
  const floats least = max_floats(multiplier * -16777216.0f, splat(-16777216.0f));
  const floats most = min_floats(multiplier * 16777215.0f, splat(16777215.0f));
  const floats residual_factor = factor_of(c[RESIDUAL_MULTIPLIER]);
  // From here on, floats count in the output's steps.
  const float unit = output_type == INT8 ? 1.0f / 256 : 1;
  const floats low = to_floats(c[LOW]) * unit, high = to_floats(c[HIGH]) * unit;
  const floats zero_point = to_floats(c[ZERO_POINT]) * unit, slope = factor_of(c[SLOPE]) * unit;
  // The last batch may run past the tile's sums, into room that the kernels leave for it.
#define SHIFTED to_floats(((ints)sums[i * pitch] + c[BIAS]) >> c[SHIFT_RIGHT])
#define ADDEND(row)                                                                                \
  floor_of(                                                                                        \
      residual_factor *to_floats(residual_at(residual + min_int(row, at.rows - 1) * residual_step, \
                                             residual_type, c[RESIDUAL_ZERO_POINT])))
  const int count = BATCH, has_table = function == TABLE || function == SCALED_TABLE;
  const int64_t pitch = at.pitch;
  floats values[BATCH], gains[BATCH], offsets[BATCH], share = {0};
  ints x[BATCH], arguments[MOST_TILE_ROWS], indices[MOST_TILE_ROWS];
  // A table's indices are all stored before the first is read back.
  for (int64_t row = 0; has_table && row < at.rows; row += BATCH, sums += BATCH * pitch) {
    EACH(values[i], SHIFTED * factor)
    EACH(x[i], floor_of(min_floats(values[i], most)))
    UNROLLED (int i = 0; i < BATCH; i++) {
      if (joining == BEFORE) x[i] = max_ints(x[i], splat_int(-(1 << 24))) + ADDEND(row + i);
      if (function == TABLE) x[i] = saturate(x[i], 16), indices[row + i] = (x[i] >> 8) + 128;
      else  // The entry past the table's end is zero, and serves both sides.
        indices[row + i] =
            (ints)X86(min_epu32)((native)((x[i] >> 12) + 128), (native)splat_int(TABLE_ENTRIES));
      arguments[row + i] = x[i];
    }
  }
  if (function == PRODUCT && joining) share = factor_of(ADDEND(0)) * unit;
  for (int64_t row = 0; row < at.rows; row += BATCH, output += BATCH * output_step) {
    const ints *const own = arguments + row;
    UNROLLED (int i = 0; i < BATCH; i++) gains[i] = splat(unit), offsets[i] = zero_point;
    if (has_table) EACH(x[i], gather(table, indices + row + i))
    if (is_clamp) {
      EACH(values[i], SHIFTED)
      UNROLLED (int i = 0; i < BATCH; i++) gains[i] = factor * unit;
    } else if (function == TABLE) {
      EACH(values[i], to_floats(pair_products(x[i], (own[i] & 255) | 256 << 16) >> 8))
    } else if (function == SCALED_TABLE) {
      EACH(x[i], pair_products(x[i], (own[i] & 0xfc0) | 4096 << 16))
      EACH(values[i], to_floats((x[i] >> 8 & -16) | (own[i] & (own[i] > (1 << 19) - 1))))
      UNROLLED (int i = 0; i < BATCH; i++) gains[i] = slope;
    } else {
      EACH(values[i], SHIFTED * factor)
      EACH(values[i], to_floats(floor_of(clamp(values[i], least, most))))
      UNROLLED (int i = 0; i < BATCH; i++)
        if (function != PRODUCT) gains[i] = blend_float(values[i] < 0, slope, gains[i]);
        else if (joining && residual_step) gains[i] = factor_of(ADDEND(row + i)) * unit;
        else gains[i] = share;
    }
    if (!has_table) sums += BATCH * pitch;
    if (joining && function != PRODUCT && (function != TABLE || joining == AFTER))
      EACH(offsets[i], X86(fmadd_ps)(to_floats(ADDEND(row + i)), splat(unit), zero_point))
    EACH(values[i], X86(fmadd_ps)(values[i], gains[i], offsets[i]))
    EACH(x[i], floor_of(clamp(values[i], low, high)))
    store_batch(output_type, output, output_step, x, at.rows - row, at.count);
  }
#undef ADDEND
#undef SHIFTED
}
