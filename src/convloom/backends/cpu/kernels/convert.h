// Between floats and a program's integers.

INLINE floats within(floats x, float limit) {
  return min_floats(max_floats(x, splat(-limit)), splat(limit - 1));
}

// In double precision, as the reference is.
OUT_OF_LINE floats round_exactly(floats x, double scale, double zero_point, float limit) {
  const double rounder = 0x1.8p52;  // Adding it leaves a whole number.
  const doubles steps = __builtin_convertvector(x, doubles) / scale + zero_point;
  x = __builtin_convertvector(steps + rounder - rounder, floats);
  return blend_float(x == x, within(x, limit), splat(0));
}

// The channels from `first` on that share a word. Floats decide a rounding, unless it is close.
// The input's pixels lie `input_row` values apart, and its channels `input_column`.
INLINE void quantize_word(const struct step *s, int first, int64_t start, int64_t end,
                          const int type) {
  const int size = size_of(type), own = min_int(4 / size, s->channels - first);
  const int64_t pixel_bytes = (int64_t)s->channels * size, step = s->input_row;
  const float limit = type == INT8 ? 128 : 32768, rounder = 0x1.8p23f;
  const double *const scales = s->scales + first, *const zero_points = s->zero_points + first;
  float factors[4], offsets[4], certain[4];
  for (int c = 0; c < own; c++) {
    factors[c] = 1 / scales[c], offsets[c] = zero_points[c];
    certain[c] = isnormal(factors[c]) ? 0.5f - (limit + fabsf(offsets[c])) * 0x1p-21f : -1;
  }
  for (int64_t pixel = start; pixel < end; pixel += LANES) {
    const int count = min_int(LANES, end - pixel);
    union {
      uints all;
      uint32_t each[LANES];
    } words = {{0}};
    for (int c = 0; c < own; c++) {
      const float *const input = (const float *)s->input + (int64_t)(first + c) * s->input_column;
      floats x = *(const floats *)(input + pixel * step);
      for (int lane = 1; step > 1 && lane < count; lane++) x[lane] = input[(pixel + lane) * step];
      const floats steps = within(x * factors[c] + offsets[c], limit);
      floats whole = steps + rounder - rounder;
      if (any(~((floats)((ints)(steps - whole) & INT32_MAX) < certain[c])))
        whole = round_exactly(x, scales[c], zero_points[c], limit);
      words.all |= ((uints) __builtin_convertvector(whole, ints) & ((1 << 8 * size) - 1))
                   << 8 * size * c;
    }
    char *const output = s->output + pixel * pixel_bytes + first * size;
    // A word may run into the next pixel, if that is written later.
    if (count == LANES && (own * size == 4 || (!first && pixel + LANES + 2 < end))) {
      UNROLLED (int lane = 0; lane < LANES; lane++)
        memcpy(output + lane * pixel_bytes, words.each + lane, 4);
    } else {
      for (int lane = 0; lane < count; lane++)
        for (int byte = 0; byte < own * size; byte++)
          output[lane * pixel_bytes + byte] = words.each[lane] >> 8 * byte;
    }
  }
}

static void quantize(const struct step *s, int first, int last) {
  for (int c = 0; c < s->channels; c += 4 / size_of(s->output_type))
    if (s->output_type == INT8) quantize_word(s, c, first, last, INT8);
    else quantize_word(s, c, first, last, INT16);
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
