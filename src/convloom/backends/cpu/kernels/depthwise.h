// The common depthwise convolutions, with each input loaded once for all the taps of its row.

// The pixels of a strip, which divides the sides of ImageNet's maps, and the vectors of a tile.
#define STRIP 7
#define STRIP_VECTORS 16
#define STRIP_COLUMNS(side, stride) ((STRIP - 1) * (stride) + (side))

// x86 multiplies floats faster than 32-bit integers, and 25 products of bytes are exact in them.
#ifdef X86
INLINE floats as_factor(const int type, ints x) { return type == INT8 ? to_floats(x) : (floats)x; }
INLINE floats as_sum(const int type, floats x) { return type == INT8 ? (floats)floor_of(x) : x; }
INLINE floats add_product(const int type, floats sum, floats x, floats w) { return x * w + sum; }
#else
INLINE floats as_factor(const int type, ints x) { return (floats)x; }
INLINE floats as_sum(const int type, floats x) { return x; }
INLINE floats add_product(const int type, floats sum, floats x, floats w) {
  return type == INT8 ? (floats)((ints)sum + (ints)x * (ints)w) : multiply_add(x, w, sum);
}
#endif

// One vector of channels. `cells` are the pixels under the strip, or the pad value.
INLINE void depthwise_strip(const char *const *cells, int channel, const char *weights,
                            int64_t weight_step, floats *results, const int type, const int side,
                            const int stride) {
  const int columns = STRIP_COLUMNS(side, stride);
  const int64_t offset = (int64_t)channel * size_of(type);
  floats sums[STRIP], w[5];
  weights += 4 * (int64_t)channel;
  UNROLLED (int p = 0; p < STRIP; p++)
    sums[p] =
        type == FLOAT32 ? *(const floats *)(weights + side * side * weight_step) : (floats){0};
  for (int i = 0; i < side; i++, cells += columns) {
    UNROLLED (int j = 0; j < side; j++, weights += weight_step)
      w[j] = as_factor(type, *(const ints *)weights);
    UNROLLED (int column = 0; column < columns; column++) {
      const floats x = as_factor(type, load(type, cells[column] + offset));
      UNROLLED (int j = 0; j < side; j++) {
        const int p = (column - j) / stride;
        if (column >= j && (column - j) % stride == 0 && p < STRIP)
          sums[p] = add_product(type, sums[p], x, w[j]);
      }
    }
  }
  UNROLLED (int p = 0; p < STRIP; p++) results[p * STRIP_VECTORS] = as_sum(type, sums[p]);
}

INLINE void depthwise_row(const struct step *s, int y, const int type, const int side,
                          const int stride) {
  const int columns = STRIP_COLUMNS(side, stride), channels = s->channels;
  const int64_t pixel_bytes = (int64_t)channels * size_of(type);
  const char *cells[5 * STRIP_COLUMNS(5, 2)];
  floats sums[STRIP * STRIP_VECTORS] __attribute__((aligned(64)));
  for (int x = s->first_column; x < s->last_column; x += STRIP) {
    for (int i = 0; i < side; i++) {
      const unsigned row = y * stride - s->top + i, first = x * stride - s->left;
      const unsigned width = row < (unsigned)s->height ? s->width : 0;
      const char *const input = s->input + (int64_t)(width ? row : 0) * width * pixel_bytes;
      for (unsigned j = 0; j < (unsigned)columns; j++)
        cells[i * columns + j] =
            first + j < width ? input + (first + j) * pixel_bytes : s->pad_value;
    }
    for (int channel = 0; channel < channels; channel += STRIP_VECTORS * LANES) {
      const struct tile at = {(int64_t)y * s->output_width + x, min_int(STRIP, s->last_column - x),
                              channel, min_int(STRIP_VECTORS * LANES, channels - channel),
                              STRIP_VECTORS};
      for (int v = 0; v * LANES < at.count; v++) {
        depthwise_strip(cells, channel + v * LANES, s->weights, 4 * (int64_t)channels, sums + v,
                        type, side, stride);
      }
      epilogue(s, sums, at);
    }
  }
}

// One row of the output. Returns 0, and does nothing, for another kind of window.
OUT_OF_LINE int depthwise(const struct step *s, int y) {
  if (s->mode != MAC || s->kernel_rows != s->kernel_columns || s->stride_down != s->stride_across ||
      s->dilation_down != 1 || s->dilation_across != 1)
    return 0;
#define CASE(TYPE, SIDE, STRIDE)                                                   \
  if (s->input_type == TYPE && s->kernel_rows == SIDE && s->stride_down == STRIDE) \
    return depthwise_row(s, y, TYPE, SIDE, STRIDE), 1;
#define CASES(TYPE) \
  CASE(TYPE, 1, 1)  \
  CASE(TYPE, 3, 1)  \
  CASE(TYPE, 3, 2)  \
  CASE(TYPE, 5, 1)  \
  CASE(TYPE, 5, 2)
  CASES(FLOAT32)
  CASES(INT8)
#undef CASES
#undef CASE
  return 0;
}
