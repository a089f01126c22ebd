// The same integers from x86's floats, which multiply far faster, for a layer that has `factors`.
//
// It needs the rounding mode that run.c sets: downwards. A fused multiply-add that is rounded so
// has the exact one's floor, if that is within 2**24. A result beyond that is clamped anyway.
#include "batch_x86.h"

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

// Where a batch falls in the table: its entries, the way from each knot to the next, and how far it
// is beyond the end.
struct places {
  ints indices[2], fractions[2], excess[BATCH];
} __attribute__((aligned(64)));

INLINE void find_places(const struct columns *c, const floats *sums, int64_t pitch,
                        struct places *places, const int function, const int joining,
                        const int residual_type) {
  const int count = BATCH, bits = function == TABLE ? 8 : 6;
  floats values[BATCH];
  ints x[BATCH];
  bias_batch(c, sums, pitch, values);
  // A scaled table's argument counts from the table's end.
  if (function == TABLE) EACH(values[i], values[i] * OWN(FACTOR))
  else EACH(values[i], fused(values[i], OWN(FACTOR), splat(-(1 << 19))))
  EACH(x[i], floor_of(min_floats(values[i], OWN(MOST))))
  UNROLLED (int i = 0; i < BATCH; i++) {
    if (joining == BEFORE) x[i] = max_ints(x[i], splat_int(-(1 << 24))) + floor_of(ADDEND);
    if (function != TABLE) places->excess[i] = x[i], x[i] >>= 6;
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
INLINE words parabola_at(const struct step *s, words knots) {
  const native near = X86(abs_epi16)((native)knots),
               far = X86(subs_epu16)(X86(set1_epi16)(s->parabola_knots), near);
  return (words)X86(mulhrs_epi16)(X86(mullo_epi16)(near, far), X86(set1_epi16)(s->parabola_factor));
}

// Leaves the value at each knot, less the table's end and in 64s, and what the way beyond it adds.
INLINE void find_parabolas(const struct step *s, struct places *places) {
  UNROLLED (int i = 0; i < 2; i++) {
    const words place = (words)places->indices[i], knots = place >> 6;
    const words before = parabola_at(s, knots + 128), after = parabola_at(s, knots + 129);
    // The last knot is 4 short of the ReLU, to fit 16 bits.
    const words step = after - before + (knots == -1);
    places->fractions[i] = (ints)(step * (place & 63) & -16);
    places->indices[i] = (ints)((words)ON_INTS(max_epi16, place, splat_short(-8192)) + before);
  }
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
  floats factors[FACTORS][2];
  take_factors(&columns, factors);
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
      EACH(x[i], i % 2 ? ON_INTS(unpackhi_epi16, own->indices[i / 2], own->fractions[i / 2])
                       : ON_INTS(unpacklo_epi16, own->indices[i / 2], own->fractions[i / 2]))
      EACH(x[i], ON_INTS(madd_epi16, x[i], splat_int(1 << 16 | 64)))
      EACH(values[i], to_floats(where_negative(own->excess[i], x[i])))
      UNROLLED (int i = 0; i < BATCH; i++) offsets[i] += gains[i] * (1 << 19);
    } else if (has_table) {
      EACH(x[i], look_up(table, own->indices + i / 2, i % 2))
      EACH(x[i], ON_INTS(madd_epi16, x[i],
                         unpack(own->fractions[i / 2], i % 2, function == TABLE ? 256 : -16)))
      if (function == TABLE) EACH(values[i], to_floats(x[i] >> 8))
      else EACH(values[i], to_floats((x[i] & -16) + max_ints(own->excess[i], (ints){0})))
    } else {
      bias_batch(c, sums, pitch, values);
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
                      .rows = at.rows, .clamps = s->clamps};
  c.output_step = outputs * size_of(output_type);
  c.output = s->output + at.pixel * c.output_step + at.channel * size_of(output_type);
  c.residual_step = s->shares_residual ? 0 : outputs * size_of(residual_type);
  if (joining)
    c.residual = s->residual + at.pixel * c.residual_step + at.channel * size_of(residual_type);
  for (; at.count > 0; at.count -= wide, sums += 2, c.factors += FACTORS) {
    c.count = min_int(at.count, wide);
    UNROLLED (int byte = 0; byte < WHOLE_RESIDUAL * (int)sizeof *c.factors; byte += 64)
      __builtin_prefetch((const char *)(c.factors + FACTORS) + byte);
    quick_columns(s, c, sums, at.pitch, function, joining, output_type, residual_type);
    c.output += wide * size_of(output_type);
    if (joining) c.residual += wide * size_of(residual_type);
  }
}
