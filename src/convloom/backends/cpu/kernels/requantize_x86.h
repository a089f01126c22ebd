// The same integers from x86's floats, which multiply far faster, for a layer that has `factors`.
//
// It needs the rounding mode that run.c sets: downwards. A fused multiply-add that is rounded so
// has the exact one's floor, if that is within 2**24. A result beyond that is clamped anyway.
//
// A batch is two vectors of channels in each of two rows, and may run past the tile's sums.

#define ON_INTS(name, a, b) (ints) X86(name)((native)(a), (native)(b))

INLINE ints floor_of(floats x) { return (ints)X86(cvtps_epi32)(x); }
INLINE floats fused(floats a, floats b, floats addend) { return X86(fmadd_ps)(a, b, addend); }
INLINE ints splat_short(int16_t value) { return (ints)X86(set1_epi16)(value); }

INLINE floats rounded_down(floats x) {
#if LANES == 16
  return _mm512_floor_ps(x);
#else
  return _mm256_floor_ps(x);
#endif
}

// Two vectors saturate to one of 16-bit numbers, where they take turns every four. This gives one
// of the two back, with `upper` in each lane's upper half.
INLINE ints unpack(ints both, const int which, int16_t upper) {
  return which ? ON_INTS(unpackhi_epi16, both, splat_short(upper))
               : ON_INTS(unpacklo_epi16, both, splat_short(upper));
}

// The table's entries for one of two such vectors of indices, which count in 8 bytes.
INLINE ints look_up(const void *table, const ints *indices, const int which) {
#if LANES == 16
  return (ints)_mm512_i32gather_epi32((native)unpack(*indices, which, 0), table, 8);
#else
  // AVX2's own gather is slower on AMD's processors, and on many of Intel's.
  typedef uint64_t four __attribute__((may_alias));
  const volatile four *const each = (const four *)indices + which;  // Not from a register.
  uint64_t rest;
#define ENTRY(lane)                          \
  *(const native *)((const int64_t *)table + \
                    (uint16_t)(rest = lane % 4 ? rest >> 16 : each[lane / 2]))
  native entries = ENTRY(0);
#define TAKE(lane) entries = _mm256_blend_epi32(entries, ENTRY(lane), 1 << lane)
  TAKE(1), TAKE(2), TAKE(3), TAKE(4), TAKE(5), TAKE(6), TAKE(7);
#undef TAKE
#undef ENTRY
  return (ints)entries;
#endif
}

// What a layer has for `count` channels that lie side by side.
struct columns {
  const floats (*factors)[2];
  const char *residual;
  char *output;
  int64_t residual_step, output_step;
  int rows, count;
};

#define OWN(row) c->factors[row][i % 2]

#if LANES == 8
// Fewer than 16 bytes. It makes no call, around which the caller's registers would have to be
// saved.
INLINE void store_some(char *to, __m128i bytes, int count) {
  if (count >= 8) _mm_storel_epi64((void *)to, bytes), bytes = _mm_srli_si128(bytes, 8);
  for (int at = count & 8; at < count; at++, bytes = _mm_srli_si128(bytes, 1))
    to[at] = _mm_cvtsi128_si32(bytes);
}
#endif

// Clamps a batch, and stores what belongs to the tile.
INLINE void store_batch(const struct columns *c, const ints *x, const int type) {
  char *const to = c->output;
  const int has_both = c->rows > 1;
  if (type == INT16) {
    UNROLLED (int i = 0; i < BATCH; i++)
      if ((i < 2 || has_both) && i % 2 * LANES < c->count)
        store(INT16, to + i / 2 * c->output_step + i % 2 * 2 * LANES,
              min_ints(max_ints(x[i], (ints)OWN(WHOLE_LOW)), (ints)OWN(WHOLE_HIGH)),
              c->count - i % 2 * LANES);
    return;
  }
  ints all =
      ON_INTS(packs_epi16, ON_INTS(packs_epi32, x[0], x[1]), ON_INTS(packs_epi32, x[2], x[3]));
  all = ON_INTS(min_epi8, ON_INTS(max_epi8, all, c->factors[WHOLE_LOW][0]),
                c->factors[WHOLE_HIGH][0]);
#if LANES == 16
  const ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const native both = _mm512_permutexvar_epi32((native)order, (native)all);
  const __mmask32 mask = ~0u >> (32 - c->count);
  _mm256_mask_storeu_epi8(to, mask, _mm512_castsi512_si256(both));
  if (has_both)
    _mm256_mask_storeu_epi8(to + c->output_step, mask, _mm512_extracti64x4_epi64(both, 1));
#else
  const __m128i low = _mm256_castsi256_si128((native)all),
                high = _mm256_extracti128_si256((native)all, 1);
  const __m128i first = _mm_unpacklo_epi32(low, high), second = _mm_unpackhi_epi32(low, high);
  if (__builtin_expect(c->count == 2 * LANES, 1)) {
    _mm_storeu_si128((void *)to, first);
    if (__builtin_expect(has_both, 1)) _mm_storeu_si128((void *)(to + c->output_step), second);
  } else {
    store_some(to, first, c->count);
    if (has_both) store_some(to + c->output_step, second, c->count);
  }
#endif
}

// A residual less its zero point. It is read only within the tile's rows.
INLINE floats residual_of(const struct columns *c, int i, const int type) {
  const char *const from = c->residual + (i / 2 && c->rows > 1 ? c->residual_step : 0);
  return to_floats(load(type, from + i % 2 * LANES * size_of(type)) - (ints)OWN(WHOLE_RESIDUAL));
}

#define SUM \
  to_floats(((ints)sums[i / 2 * pitch + i % 2] + (ints)OWN(WHOLE_BIAS)) >> (ints)OWN(WHOLE_SHIFT))
#define ADDEND (residual_of(c, i, residual_type) * OWN(RESIDUAL_FACTOR))

// Where a batch falls in the table: its entries, and the way from each knot to the next.
struct places {
  ints indices[2], fractions[2], excess[BATCH];
} __attribute__((aligned(64)));

INLINE void find_places(const struct columns *c, const floats *sums, int64_t pitch,
                        struct places *places, const int function, const int joining,
                        const int residual_type) {
  const int count = BATCH, bits = function == TABLE ? 8 : 6;
  floats values[BATCH];
  ints x[BATCH];
  EACH(values[i], SUM)
  // A scaled table's argument counts from the table's end.
  if (function != SCALED_TABLE) EACH(values[i], values[i] * OWN(FACTOR))
  else EACH(values[i], fused(values[i], OWN(FACTOR), splat(-(1 << 19))))
  if (function == PARABOLA) EACH(x[i], floor_of(min_floats(values[i], OWN(MOST) + (1 << 19))))
  else EACH(x[i], floor_of(min_floats(values[i], OWN(MOST))))
  UNROLLED (int i = 0; i < BATCH; i++) {
    if (joining == BEFORE) x[i] = max_ints(x[i], splat_int(-(1 << 24))) + floor_of(ADDEND);
    if (function == SCALED_TABLE) places->excess[i] = x[i];
    if (function == PARABOLA)
      places->excess[i] = max_ints(x[i], (ints){0}) & ((x[i] >= 1 << 19) | ~63);
    if (function != TABLE) x[i] >>= 6;
  }
  UNROLLED (int i = 0; i < 2; i++) {
    ints both = ON_INTS(packs_epi32, x[2 * i], x[2 * i + 1]);
    if (function == PARABOLA) {
      places->indices[i] = both;
      continue;
    }
    if (function == SCALED_TABLE)
      both = ON_INTS(min_epi16, ON_INTS(max_epi16, both, splat_short(-(1 << 14) - 1)), (ints){0});
    places->fractions[i] = both & splat_short((1 << bits) - 1);
    const native index = X86(add_epi16)(X86(srai_epi16)((native)both, bits),
                                        X86(set1_epi16)(function == TABLE ? 129 : 257));
    places->indices[i] = (ints)X86(slli_epi16)(index, 2);
  }
}

// A scaled table of hard-swish is a ReLU less a parabola on each side of zero, and working out its
// knots is quicker than looking them up. This is a quarter of that difference at some knots.
INLINE native parabola_at(const struct step *s, native knots) {
  const native near = X86(abs_epi16)(knots),
               far = X86(subs_epu16)(X86(set1_epi16)(s->parabola_knots), near);
  return X86(mulhrs_epi16)(X86(mullo_epi16)(near, far), X86(set1_epi16)(s->parabola_factor));
}

INLINE void find_parabolas(const struct step *s, struct places *places) {
  UNROLLED (int i = 0; i < 2; i++) {
    const native knots = X86(srai_epi16)((native)places->indices[i], 6);
    const native before = parabola_at(s, knots), after = parabola_at(s, (native)((words)knots + 1));
    // The last knot is 4 short of the ReLU, to fit 16 bits.
    const words step = (words)after - (words)before + ((words)knots == 127);
    places->fractions[i] =
        (ints)(4 * (words)before + (step * ((words)places->indices[i] & 63) >> 4));
  }
}

INLINE void next_batch(struct columns *c, const int joining) {
  c->rows -= 2, c->output += 2 * c->output_step;
  if (joining) c->residual += 2 * c->residual_step;
}

INLINE void quick_columns(const struct step *s, struct columns columns, const floats *sums,
                          int64_t pitch, const int function, const int joining,
                          const int output_type, const int residual_type) {
  const int count = BATCH,
            has_table = function == TABLE || function == SCALED_TABLE || function == PARABOLA;
  const int is_clamp = function == IDENTITY || (function == CLIP && joining != AFTER);
  // Results count in the output's steps. Adding `rounder` leaves a whole number.
  const float unit = output_type == INT8 ? 1.0f / 256 : 1, rounder = 0x1.8p23f;
  const void *const table = s->entries;
  struct places places[MOST_TILE_ROWS / 2];
  floats values[BATCH], gains[BATCH], offsets[BATCH], shares[2] = {{0}};
  ints x[BATCH];
  floats factors[FACTORS][2];  // Copies, which no store can change.
  UNROLLED (int i = 0; i < 2 * FACTORS; i++) factors[i / 2][i % 2] = columns.factors[i / 2][i % 2];
  columns.factors = factors;
  struct columns *const c = &columns, ahead = columns;
  for (struct places *own = places; has_table && ahead.rows > 0;
       next_batch(&ahead, joining), sums += 2 * pitch)
    find_places(&ahead, sums, pitch, own++, function, joining, residual_type);
  for (int at = 0; function == PARABOLA && 2 * at < c->rows; at++) find_parabolas(s, places + at);
  UNROLLED (int i = 0; i < 2; i++)
    if (function == PRODUCT && joining) shares[i] = rounded_down(ADDEND) * (unit / 32768);
  for (const struct places *own = places; c->rows > 0;
       next_batch(c, joining), own++, sums += 2 * pitch) {
    UNROLLED (int i = 0; i < BATCH; i++) gains[i] = OWN(GAIN), offsets[i] = OWN(OFFSET);
    if (function == PARABOLA) {
      EACH(x[i], i % 2 ? ON_INTS(unpackhi_epi16, (ints){0}, own->fractions[i / 2])
                       : ON_INTS(unpacklo_epi16, (ints){0}, own->fractions[i / 2]))
      EACH(values[i], to_floats((x[i] >> 12) + own->excess[i]))
    } else if (has_table) {
      EACH(x[i], look_up(table, own->indices + i / 2, i % 2))
      EACH(x[i], ON_INTS(madd_epi16, x[i],
                         unpack(own->fractions[i / 2], i % 2, function == TABLE ? 256 : -16)))
      if (function == TABLE) EACH(values[i], to_floats(x[i] >> 8))
      else EACH(values[i], to_floats((x[i] & -16) + max_ints(own->excess[i], (ints){0})))
    } else {
      EACH(values[i], SUM)
    }
    if (is_clamp) {
      UNROLLED (int i = 0; i < BATCH; i++) gains[i] = OWN(CLAMP_GAIN);
    } else if (!has_table) {
      EACH(values[i], values[i] * OWN(FACTOR))
      EACH(values[i], rounded_down(min_floats(max_floats(values[i], OWN(LEAST)), OWN(MOST))))
      UNROLLED (int i = 0; i < BATCH; i++)
        if (function != PRODUCT) gains[i] = blend_float(values[i] < 0, gains[i], splat(unit));
        else if (joining && c->residual_step) gains[i] = rounded_down(ADDEND) * (unit / 32768);
        else gains[i] = shares[i % 2];
    }
    if (joining && function != PRODUCT && (function != TABLE || joining == AFTER)) {
      EACH(offsets[i],
           fused(residual_of(c, i, residual_type), OWN(RESIDUAL_FACTOR), splat(rounder)))
      EACH(offsets[i], fused(offsets[i], splat(unit), OWN(OFFSET) - rounder * unit))
    }
    EACH(x[i], floor_of(fused(values[i], gains[i], offsets[i])))
    store_batch(c, x, output_type);
  }
}
#undef ADDEND
#undef SUM
#undef OWN

OUT_OF_LINE void requantize_any_tile(const struct step *s, const floats *sums, struct tile at) {
  requantize_columns(s, sums, at, s->before.function, joining_of(s), s->output_type,
                     s->residual_type);
}

INLINE void requantize_tile(const struct step *s, const floats *sums, struct tile at,
                            const int function, const int joining, const int output_type,
                            const int residual_type) {
  const int64_t outputs = s->outputs;
  if (!s->factors || (joining == BEFORE && (function == LEAKY || function == SCALED_TABLE)))
    return requantize_any_tile(s, sums, at);
  const unsigned each = s->group_outputs, channel = at.channel, wide = 2 * LANES;
  const unsigned record = channel < each
                              ? channel / wide
                              : channel / each * ceil_div(each, wide) + channel % each / wide;
  struct columns c = {(const void *)((const floats *)s->factors + (int64_t)record * 2 * FACTORS),
                      .rows = at.rows};
  c.output_step = outputs * size_of(output_type);
  c.output = s->output + at.pixel * c.output_step + at.channel * size_of(output_type);
  c.residual_step = s->shares_residual ? 0 : outputs * size_of(residual_type);
  if (joining)
    c.residual = s->residual + at.pixel * c.residual_step + at.channel * size_of(residual_type);
  for (; at.count > 0; at.count -= wide, sums += 2, c.factors += FACTORS) {
    c.count = min_int(at.count, wide);
    quick_columns(s, c, sums, at.pitch, function, joining, output_type, residual_type);
    c.output += wide * size_of(output_type);
    if (joining) c.residual += wide * size_of(residual_type);
  }
}
