// The common depthwise convolutions, with each input loaded once for all the taps of its row.

// The pixels of a strip, which divides the sides of ImageNet's maps, and the vectors of a tile.
#define STRIP 7
#define STRIP_VECTORS 8
// So many strips share an epilogue.
#define TILE_STRIPS 4
#define STRIP_COLUMNS(side, stride) ((STRIP - 1) * (stride) + (side))

INLINE floats add_product(const int type, floats sum, floats x, floats w) {
  return type == INT8 ? (floats)((ints)sum + (ints)x * (ints)w) : accumulate(sum, x, w);
}

// One vector of channels. `cells` plus `offset` are the pixels under the strip, or the pad value.
INLINE void depthwise_strip(const char *const *cells, int64_t offset, const char *weights,
                            int64_t weight_step, floats *sums, int first, int last, const int type,
                            const int side, const int stride) {
  const int columns = STRIP_COLUMNS(side, stride);
  floats w[5];
  OPAQUE(cells);
  OPAQUE(weights);
  OPAQUE(offset);
  UNROLLED (int p = 0; p < STRIP; p++)
    sums[p] =
        type == FLOAT32 ? *(const floats *)(weights + side * side * weight_step) : (floats){0};
  cells += first * columns, weights += first * side * weight_step;
  _Pragma("GCC unroll 3") for (int i = first; i < last; i++, cells += columns) {
    UNROLLED (int j = 0; j < side; j++, weights += weight_step) w[j] = *(const floats *)weights;
    UNROLLED (int column = 0; column < columns; column++) {
      const floats x = (floats)load(type, cells[column] + offset);
      UNROLLED (int j = 0; j < side; j++) {
        const int p = (column - j) / stride;
        if (column >= j && (column - j) % stride == 0 && p < STRIP)
          sums[p] = add_product(type, sums[p], x, w[j]);
      }
    }
  }
}

// Finds the cells of a strip, and returns whether none is padding.
INLINE int find_cells(const struct step *s, int y, int x, const char **cells, const int type,
                      const int side, const int stride) {
  const int columns = STRIP_COLUMNS(side, stride), top = y * stride - s->top,
            left = x * stride - s->left;
  const int64_t pixel_bytes = (int64_t)s->channels * size_of(type);
  for (int i = 0; i < side; i++) {
    const unsigned row = top + i, width = row < (unsigned)s->height ? s->width : 0;
    const char *const input = input_row(s, width ? row : 0, pixel_bytes);
    for (unsigned j = 0; j < (unsigned)columns; j++)
      *cells++ = left + j < width ? input + (left + j) * pixel_bytes : s->pad_value;
  }
  return top >= 0 && top + side <= s->height && left >= 0 && left + columns <= s->width;
}

INLINE void depthwise_row(const struct step *s, int y, const int type, const int side,
                          const int stride) {
  const int64_t channels = s->channels, strip_bytes = STRIP * stride * channels * size_of(type);
  const struct finish finish = finish_of(s);
  const char *cells[5 * STRIP_COLUMNS(5, 2)];
  floats results[TILE_STRIPS * STRIP * STRIP_VECTORS] __attribute__((aligned(64)));
  const char *const weights = s->weights;
  // The kernel's rows to use. Much of a large window over a small map is padding, which adds zero.
  const int trims = type == FLOAT32 && side == 5 && s->skips_zeros, top = y * stride - s->top;
  const int first = trims && top < 0 ? -top : 0,
            last = trims ? min_int(side, s->height - top) : side;
  // With no sums to keep, all channels are taken in one go, which reads the map in its order.
  const int finishes = type == FLOAT32 && finish.function != ANY && channels % LANES == 0;
  const int wide = finishes && (s->last_column - s->first_column) % STRIP == 0
                       ? channels
                       : STRIP_VECTORS * LANES;
  for (int channel = 0; channel < channels; channel += wide) {
    struct tile at = {(int64_t)y * s->output_width + s->first_column, 0, channel,
                      min_int(wide, channels - channel), STRIP_VECTORS};
    int64_t moved_bytes = 0;
    for (int x = s->first_column, inside = 0; x < s->last_column; x += STRIP) {
      // Within the map, a strip's cells are the last one's, further on.
      if (inside && x * stride - s->left + STRIP_COLUMNS(side, stride) <= s->width)
        moved_bytes += strip_bytes;
      else inside = find_cells(s, y, x, cells, type, side, stride), moved_bytes = 0;
      const int own = min_int(STRIP, s->last_column - x);
      const int is_finished = finishes && own == STRIP;
      floats *result = results + at.rows * STRIP_VECTORS;
      for (int64_t c = channel; c < channel + at.count; c += LANES, result++) {
        floats sums[STRIP];
        depthwise_strip(cells, moved_bytes + c * size_of(type), weights + 4 * c, 4 * channels, sums,
                        first, last, type, side, stride);
        if (is_finished) {
          finish_in_registers(&finish, sums, 4 * (at.pixel * channels + c), STRIP, 1, 1);
          continue;
        }
        UNROLLED (int p = 0; p < STRIP; p++) result[p * STRIP_VECTORS] = sums[p];
      }
      at.rows += own;
      if (!is_finished && at.rows < TILE_STRIPS * STRIP && x + STRIP < s->last_column) continue;
      if (!is_finished) epilogue(s, results, at);
      at.pixel += at.rows, at.rows = 0;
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
  CASE(TYPE, 3, 1)  \
  CASE(TYPE, 3, 2)  \
  CASE(TYPE, 5, 1)  \
  CASE(TYPE, 5, 2)
  CASE(FLOAT32, 1, 1)
  CASES(FLOAT32)
  if (!IS_X86) {
    CASES(INT8)
  }
#undef CASES
#undef CASE
  return 0;
}
