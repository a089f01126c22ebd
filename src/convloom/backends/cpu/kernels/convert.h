// Between floats and a program's integers.

INLINE floats within(floats x, float limit) {
  return min_floats(max_floats(x, splat(-limit)), splat(limit - 1));
}

INLINE floats magnitude(floats x) { return (floats)((ints)x & INT32_MAX); }

// In double precision, as the reference is.
OUT_OF_LINE floats round_exactly(const struct step *s, floats x, int channel, float limit) {
  const double rounder = 0x1.8p52;  // Adding it leaves a whole number.
  const doubles steps =
      __builtin_convertvector(x, doubles) / s->scales[channel] + s->zero_points[channel];
  x = __builtin_convertvector(steps + rounder - rounder, floats);
  if (any(~(within(x, limit) == x))) __atomic_store_n(s->has_clipped, 1, __ATOMIC_RELAXED);
  return blend_float(x == x, within(x, limit), splat(0));
}

// The `own` channels from `first` on, which share a word. Floats decide a rounding, unless it is
// close. The input's pixels lie `input_row` values apart, and its channels `input_column`.
INLINE void quantize_word(const struct step *s, int first, const int own, int64_t start,
                          int64_t end, const int type) {
  const int size = size_of(type);
  const int64_t pixel_bytes = (int64_t)s->channels * size, step = s->input_row,
                plane = s->input_column;
  const float limit = type == INT8 ? 128 : 32768, rounder = 0x1.8p23f;
  const float *const input = (const float *)s->input + first * plane;
  char *output = s->output + start * pixel_bytes + first * size;
  float factors[4], offsets[4], certain[4];
  UNROLLED (int c = 0; c < own; c++) {
    factors[c] = 1 / s->scales[first + c], offsets[c] = s->zero_points[first + c];
    certain[c] = isnormal(factors[c]) ? 0.5f - (limit + fabsf(offsets[c])) * 0x1p-21f : -1;
  }
  for (int64_t pixel = start; pixel < end; pixel += LANES, output += LANES * pixel_bytes) {
    const int count = min_int(LANES, end - pixel);
    uints words = {0};
    UNROLLED (int c = 0; c < own; c++) {
      const float *const from = input + c * plane + pixel * step;
      floats x = splat(*from);
      if (__builtin_expect(step == 1 && count == LANES, 1)) x = *(const floats *)from;
      else
        for (int lane = 1; lane < count; lane++) x[lane] = from[lane * step];
      const floats steps = x * factors[c] + offsets[c];
      floats shifted = within(steps, limit) + rounder;  // Its low bits are the result.
      if (__builtin_expect(any(~(magnitude(steps - (shifted - rounder)) < certain[c])), 0))
        shifted = round_exactly(s, x, first + c, limit) + rounder;
      words |= ((uints)shifted & ((1 << 8 * size) - 1)) << 8 * size * c;
    }
    // A word may run into the next pixel, if that is written later.
    if (count == LANES && (own * size == 4 || (!first && pixel + LANES + 2 < end))) {
      UNROLLED (int lane = 0; lane < LANES; lane++) {
        const uint32_t word = words[lane];
        memcpy(output + lane * pixel_bytes, &word, 4);
      }
    } else {
      const uints all = words;
      for (int lane = 0; lane < count; lane++)
        memcpy(output + lane * pixel_bytes, (const char *)&all + 4 * lane, own * size);
    }
  }
}

static void quantize(const struct step *s, int first, int last) {
  const int type = s->output_type, most = 4 / size_of(type);
  for (int c = 0; c < s->channels; c += most) {
    const int own = min_int(most, s->channels - c);
#define CASE(TYPE, OWN) \
  if (type == TYPE && own == OWN) quantize_word(s, c, OWN, first, last, TYPE);
    CASE(INT8, 1)
    CASE(INT8, 2)
    CASE(INT8, 3)
    CASE(INT8, 4)
    CASE(INT16, 1)
    CASE(INT16, 2)
#undef CASE
  }
}

static void dequantize(const struct step *s, int64_t first, int last) {
  const int channels = s->channels, type = s->input_type;
  for (int64_t pixel = first; pixel < last; pixel++)
    for (int64_t c = 0, at = pixel * channels; c < channels; c += LANES, at += LANES) {
      const doubles steps =
          __builtin_convertvector(load(type, s->input + at * size_of(type)), doubles) -
          *(const doubles *)(s->zero_points + c);
      const floats x = __builtin_convertvector(steps * *(const doubles *)(s->scales + c), floats);
      store(FLOAT32, s->output + 4 * at, (ints)x, channels - c);
    }
}
