// Gives a DENSE task its inputs. Floats that need no padding are read where they are. Otherwise
// each kernel row's pixels are copied to a row of the scratch memory. There an integer map is
// planes of bytes, low then high, in the form that `dot` takes.

INLINE const char *input_row(const struct step *s, int y, int64_t pixel_bytes) {
  return s->input + (int64_t)(s->ring_rows ? y % s->ring_rows : y) * s->width * pixel_bytes;
}

INLINE int prepared_bytes(int form) { return form == REALS ? 4 : form == DOTS ? 4 / PRODUCTS : 1; }

// `count` values that lie side by side. It may write up to 64 bytes more.
INLINE char *prepare_run(const char *input, char *output, int64_t plane_bytes, int64_t count,
                         const int from, const int form) {
  const int to = PRODUCTS == 4 ? INT8 : INT16, size = prepared_bytes(form);
  typedef int8_t narrow __attribute__((vector_size(LANES * PRODUCTS), aligned(1), may_alias));
  if (from == FLOAT32) memcpy(output, input, 4 * count);
  for (int64_t at = 0; form > DOTS && at < count; at += sizeof(ints))
    *(uints *)(output + at) =
        *(const uints *)(input + at) ^ (form == SIGNED_BYTES ? 0 : 0x80808080);
  for (int64_t at = 0; from == INT8 && form == DOTS && at < count; at += LANES * PRODUCTS) {
    const narrow values = *(const narrow *)(input + at);
#if PRODUCTS == 4
    *(narrow *)(output + at) = values ^ (int8_t)INPUT_OFFSET;
#elif LANES == 8
    *(ints *)(output + 2 * at) = (ints)_mm256_cvtepi8_epi16((__m128i)values);
#else
    typedef int16_t wide __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
    *(wide *)(output + 2 * at) = __builtin_convertvector(values, wide);
#endif
  }
  for (int64_t at = 0; from == INT16 && at < count; at += LANES) {
    const ints value = load(INT16, input + 2 * at);
    store(to, output + at * size, (value & 255) - 128 + INPUT_OFFSET, LANES);
    store(to, output + plane_bytes + at * size, (value >> 8) + INPUT_OFFSET, LANES);
  }
  return output + count * size;
}

// `columns` pixels of the padded map's row `y`, from `x` on.
INLINE void prepare_row(const struct step *s, int y, int x, int columns, char *output,
                        const int from, const int form) {
  const int64_t channels = s->channels, plane_bytes = (int64_t)s->kernel_rows * s->pitch_bytes;
  const int64_t pixel_bytes = channels * size_of(from);
  const int width = (unsigned)y < (unsigned)s->height ? s->width : 0;
  for (const int end = x + columns; x < end;) {
    const int inside = (unsigned)x < (unsigned)width, run = inside ? min_int(end, width) - x : 1;
    const char *const input =
        inside ? input_row(s, y, pixel_bytes) + x * pixel_bytes : s->pad_value;
    output = prepare_run(input, output, plane_bytes, run * channels, from, form);
    x += run;
  }
}

// Finds where the windows of `count` pixels start. What follows a window's last value in its word
// meets weights of zero.
OUT_OF_LINE void prepare(const struct step *s, int first, int count, char *scratch,
                         const char **pixels) {
  const int64_t pixel_bytes = (int64_t)s->channels * prepared_bytes(s->form);
  const int64_t step_bytes = s->stride_across * pixel_bytes;
  for (int y = first / s->output_width, x = first % s->output_width; count; y++, x = 0) {
    const int run = min_int(count, s->output_width - x);
    const int top = y * s->stride_down - s->top, left = x * s->stride_across - s->left;
    const int columns =
        (run - 1) * s->stride_across + (s->kernel_columns - 1) * s->dilation_across + 1;
    const char *start =
        s->pitch_bytes ? scratch : input_row(s, top, pixel_bytes) + left * pixel_bytes;
    for (int at = 0; at < run; at++, start += step_bytes) *pixels++ = start;
    for (int i = 0; s->pitch_bytes && i < s->kernel_rows; i++) {
      char *const output = scratch + (int64_t)i * s->pitch_bytes;
      const int row = top + i * s->dilation_down;
#define CASE(TYPE, FORM)                                                            \
  if (s->input_type == TYPE && s->form == FORM && (FORM <= DOTS || HAS_BYTE_FORMS)) \
    prepare_row(s, row, left, columns, output, TYPE, FORM);
      CASE(FLOAT32, REALS)
      CASE(INT8, DOTS)
      CASE(INT16, DOTS)
      CASE(INT8, UNSIGNED_BYTES)
      CASE(INT8, SIGNED_BYTES)
#undef CASE
    }
    if (s->pitch_bytes) scratch += columns * pixel_bytes;
    count -= run;
  }
}
