// Large average pools, whose windows lie within the map, and the tasks of a WINDOW step.

// The vectors of channels that are summed side by side.
#define POOL_VECTORS 4

// Those channels of a row's pixels. Integers have one weight for all taps.
INLINE void pool_channels(const struct step *s, int y, int channel, const int type) {
  const int64_t pixel_bytes = (int64_t)s->channels * size_of(type),
                row_bytes = s->width * pixel_bytes;
  // Summed line by line, a large map loses far less to rounding. The longer side makes the lines.
  const int is_tall = s->kernel_rows > s->kernel_columns;
  const int lines = is_tall ? s->kernel_columns : s->kernel_rows,
            terms = is_tall ? s->kernel_rows : s->kernel_columns;
  const int64_t line_step = is_tall ? pixel_bytes : row_bytes,
                term_step = is_tall ? row_bytes : pixel_bytes;
  struct tile at = {(int64_t)y * s->output_width + s->first_column, 0, channel,
                    min_int(POOL_VECTORS * LANES, s->channels - channel), POOL_VECTORS};
  floats results[MOST_TILE_ROWS][POOL_VECTORS] __attribute__((aligned(64)));
  int64_t own[POOL_VECTORS];
  UNROLLED (int v = 0; v < POOL_VECTORS; v++) own[v] = channel + (v * LANES < at.count) * v * LANES;
  for (int x = s->first_column; x < s->last_column; x++) {
    const char *const corner = s->input + (y * s->stride_down - s->top) * row_bytes +
                               (x * s->stride_across - s->left) * pixel_bytes;
    floats totals[POOL_VECTORS] = {{0}};
    for (int line = 0; line < lines; line++) {
      const char *input = corner + line * line_step;
      floats sums[POOL_VECTORS] = {{0}};
      for (int term = 0; term < terms; term++, input += term_step)
        UNROLLED (int v = 0; v < POOL_VECTORS; v++) {
          const ints value = load(type, input + own[v] * size_of(type));
          if (type == FLOAT32) sums[v] += (floats)value;
          else totals[v] = (floats)((ints)totals[v] + value);
        }
      UNROLLED (int v = 0; v < POOL_VECTORS; v++)
        if (type == FLOAT32) totals[v] += sums[v];
    }
    UNROLLED (int v = 0; v < POOL_VECTORS; v++) {
      floats *const result = &results[at.rows][v];
      if (type == FLOAT32) {
        *result = totals[v] / ((const float *)s->second)[at.pixel + at.rows];
        continue;
      }
      const ints w = *(const ints *)(s->weights + 4 * own[v]);
      const ints sum = (ints)totals[v] - (type == INT16 ? 128 * lines * terms : 0);
      *result = (floats)(type == INT8 ? sum * w : (sum >> 8) * w + ((sum & 255) * w >> 8));
    }
    if (++at.rows < MOST_TILE_ROWS && x + 1 < s->last_column) continue;
    epilogue(s, results[0], at);
    at.pixel += at.rows, at.rows = 0;
  }
}

// Whether a row is one such pixel, or sums of whole columns, with which a large pool starts.
static int is_large_pool(const struct step *s, int y) {
  const int top = y * s->stride_down - s->top, left = s->first_column * s->stride_across - s->left;
  const int right = (s->last_column - 1) * s->stride_across - s->left + s->kernel_columns;
  const int sums_fit =
      s->input_type == INT8 || (int64_t)s->kernel_rows * s->kernel_columns < 1 << 15;
  return (s->input_type == FLOAT32 ? s->mode == MEAN : s->is_uniform && sums_fit) &&
         (s->last_column == s->first_column + 1 ||
          (s->kernel_columns == 1 && s->kernel_rows > 5)) &&
         s->dilation_down == 1 && s->dilation_across == 1 && top >= 0 && left >= 0 &&
         top + s->kernel_rows <= s->height && right <= s->width;
}

// A task is a row. A large pool's channels are shared among `parts` tasks. Otherwise the first has
// all.
static void window(const struct step *s, int task) {
  const int parts = s->parts ? s->parts : 1, part = task % parts, y = s->first_row + task / parts;
  const int64_t all = ceil_div(s->channels, POOL_VECTORS * LANES);
  if (!is_large_pool(s, y)) return part ? (void)0 : window_rows(s, y, y + 1);
  for (int at = all * part / parts; at < all * (part + 1) / parts; at++)
    if (s->input_type == FLOAT32) pool_channels(s, y, at * POOL_VECTORS * LANES, FLOAT32);
    else if (s->input_type == INT8) pool_channels(s, y, at * POOL_VECTORS * LANES, INT8);
    else pool_channels(s, y, at * POOL_VECTORS * LANES, INT16);
}
