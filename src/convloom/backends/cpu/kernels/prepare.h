// Writes the padded map that a DENSE step reads. An integer map becomes planes of bytes, low then
// high, in the form that `dot` takes, with each group's channels padded to whole words.

// `count` values that lie side by side. It may overwrite `spare` more.
INLINE void prepare_run(const char *input, char *output, int64_t plane_bytes, int64_t count,
                        int64_t spare, const int from) {
  const int to = from == FLOAT32 ? FLOAT32 : PRODUCTS == 4 ? INT8 : INT16;
  const int offset = from == FLOAT32 ? 0 : INPUT_OFFSET;
  typedef int8_t narrow __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
  typedef int16_t wide __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
  int64_t at = 0;
  for (; from == INT8 && at < count && at + 2 * LANES <= count + spare; at += 2 * LANES) {
    const narrow values = *(const narrow *)(input + at);
    if (to == INT8) *(narrow *)(output + at) = values ^ (int8_t)offset;
#if LANES == 8
    else *(wide *)(output + 2 * at) = (wide)_mm256_cvtepi8_epi16((__m128i)values);
#else
    else *(wide *)(output + 2 * at) = __builtin_convertvector(values, wide);
#endif
  }
  for (; at < count; at += LANES) {
    ints value = load(from, input + at * size_of(from));
    const int room = count + spare - at < LANES ? count - at : LANES;
    if (from == INT16) {
      store(to, output + plane_bytes + at * size_of(to), (value >> 8) + offset, room);
      value = (value & 255) - 128;
    }
    store(to, output + at * size_of(to), value + offset, room);
  }
}

// What pads a word meets weights of zero, so it may hold any integer.
INLINE void prepare_row(const struct step *s, int y, const int from) {
  const int per_word = from == FLOAT32 ? 1 : PRODUCTS, groups = s->groups;
  const int each = s->channels / groups, words = s->outputs / groups, left = s->left;
  const int64_t row_words = (int64_t)s->output_width * s->outputs;
  const int64_t plane_bytes = s->output_height * row_words * 4;
  const int64_t pixel_bytes = s->channels * size_of(from);
  const int width = (unsigned)(y - s->top) < (unsigned)s->height ? s->width : 0;
  const char *const row = s->input + (width ? y - s->top : 0) * (width * pixel_bytes);
  const char *const pad_value = s->pad_value;
  char *const output = s->output + y * row_words * 4;
  for (int64_t x = 0, word = 0; word < row_words; x++) {
    const char *input =
        (uint64_t)(x - left) < (uint64_t)width ? row + (x - left) * pixel_bytes : pad_value;
    if (x == left && width && each % per_word == 0) {
      prepare_run(row, output + 4 * word, plane_bytes, (int64_t)width * s->channels, 0, from);
      x += width - 1, word += (int64_t)width * s->outputs;
      continue;
    }
    for (int group = 0; group < groups; group++, input += each * size_of(from), word += words) {
      const int64_t spare = (row_words - word) * per_word - each;
      prepare_run(input, output + 4 * word, plane_bytes, each, spare, from);
    }
  }
}

static void prepare(const struct step *s, int task) {
  for (int y = task * s->block; y < min_int((task + 1) * s->block, s->output_height); y++)
    if (s->input_type == FLOAT32) prepare_row(s, y, FLOAT32);
    else if (s->input_type == INT8) prepare_row(s, y, INT8);
    else prepare_row(s, y, INT16);
}
