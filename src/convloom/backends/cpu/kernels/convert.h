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

// The first value fills the lanes beyond `count`.
INLINE floats strided(const float *from, int64_t step, int count) {
  floats x = splat(*from);
  for (int lane = 1; lane < count; lane++) x[lane] = from[lane * step];
  return x;
}

// Words that lie 3 bytes apart may spoil the 4 bytes after them.
INLINE void store_words(char *to, uints words, int64_t step_bytes) {
#ifdef X86
  if (step_bytes == 3) {
    const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    UNROLLED (int at = 0; at < LANES; at += 4) {
      __m128i four;
      memcpy(&four, (const char *)&words + 4 * at, sizeof four);
      _mm_storeu_si128((void *)(to + 3 * at), _mm_shuffle_epi8(four, order));
    }
    return;
  }
#endif
  UNROLLED (int lane = 0; lane < LANES; lane++) {
    const uint32_t word = words[lane];
    memcpy(to + lane * step_bytes, &word, 4);
  }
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
    floats x[4], shifted[4];  // The low bits of these are the results.
    ints is_certain = splat_int(-1);
    uints words = {0};
    if (__builtin_expect(step == 1 && count == LANES, 1)) {
      UNROLLED (int c = 0; c < own; c++) x[c] = *(const floats *)(input + c * plane + pixel);
    } else {
      UNROLLED (int c = 0; c < own; c++)
        x[c] = strided(input + c * plane + pixel * step, step, count);
    }
    UNROLLED (int c = 0; c < own; c++) {
      const floats steps = x[c] * factors[c] + offsets[c];
      shifted[c] = within(steps, limit) + rounder;
      is_certain &= magnitude(steps - (shifted[c] - rounder)) < certain[c];
    }
    if (__builtin_expect(any(~is_certain), 0))
      UNROLLED (int c = 0; c < own; c++)
        shifted[c] = round_exactly(s, x[c], first + c, limit) + rounder;
    UNROLLED (int c = 0; c < own; c++)
      words |= ((uints)shifted[c] & ((1 << 8 * size) - 1)) << 8 * size * c;
    // A word may run into the next pixel, if that is written later.
    if (count == LANES && (own * size == 4 || (!first && pixel + LANES + 2 < end))) {
      store_words(output, words, pixel_bytes);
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
