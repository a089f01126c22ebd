// How x86's integer epilogues take in a batch of sums and store its results.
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

// `x`, with `other` in the place of its negative lanes.
INLINE ints where_negative(ints x, ints other) {
#if LANES == 16
  return blend(x < 0, other, x);
#else
  return (ints)_mm256_blendv_ps((floats)x, (floats)other, (floats)x);
#endif
}

// Two vectors saturate to one of 16-bit numbers, where they take turns every four. This gives one
// of the two back, with `upper` in each lane's upper half.
INLINE ints unpack(ints both, const int which, int16_t upper) {
  return which ? ON_INTS(unpackhi_epi16, both, splat_short(upper))
               : ON_INTS(unpacklo_epi16, both, splat_short(upper));
}

// What a layer has for `count` channels that lie side by side.
struct columns {
  const floats (*factors)[2];
  const char *residual;
  char *output;
  int64_t residual_step, output_step;
  int rows, count, shifts, clamps;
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
  if (__builtin_expect(c->clamps, 0)) {
    all = ON_INTS(min_epi8, ON_INTS(max_epi8, all, c->factors[WHOLE_LOW][0]),
                  c->factors[WHOLE_HIGH][0]);
    PIN(all);
  }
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

// Sums with their bias, and without the bits that the right shift drops.
INLINE void bias_batch(const struct columns *c, const floats *sums, int64_t pitch, floats *values) {
  const int count = BATCH;
  ints x[BATCH];
  EACH(x[i], (ints)sums[i / 2 * pitch + i % 2] + (ints)OWN(WHOLE_BIAS))
  if (__builtin_expect(c->shifts, 0)) EACH(x[i], x[i] & (ints)OWN(WHOLE_MASK))
  EACH(values[i], to_floats(x[i]))
}

// Copies the factors to where no store can change them, and sees which steps can be left out.
INLINE void take_factors(struct columns *c, floats (*copies)[2]) {
  UNROLLED (int i = 0; i < 2 * FACTORS; i++) copies[i / 2][i % 2] = c->factors[i / 2][i % 2];
  c->factors = copies;
  c->shifts = any((((ints)copies[WHOLE_MASK][0] & (ints)copies[WHOLE_MASK][1]) & 1) == 0);
}

#define ADDEND (residual_of(c, i, residual_type) * OWN(RESIDUAL_FACTOR))

INLINE void next_batch(struct columns *c, const int joining) {
  c->rows -= 2, c->output += 2 * c->output_step;
  if (joining) c->residual += 2 * c->residual_step;
}
