// Pools, and depthwise convolutions of any window. Each vector lane is one channel.

// TILE_ROWS neighbouring pixels of one vector of channels. Weights are [tap][channel], a lane
// each, and for floats a row of biases follows them.
INLINE void window_strip(const struct step *s, int y, int x, int channel,
                         floats (*sums)[TILE_VECTORS], int v, const int mode, const int type) {
  const int64_t pixel_bytes = s->channels * size_of(type), weight_step = 4 * (int64_t)s->channels;
  const char *pad_value = s->pad_value + channel * size_of(type),
             *weights = s->weights + 4 * channel;
  const int across = s->stride_across;
  ints low[TILE_ROWS], middle[TILE_ROWS] = {{0}}, high[TILE_ROWS] = {{0}};
  UNROLLED (int p = 0; p < TILE_ROWS; p++)
    low[p] = mode == MAXIMUM ? load(type, pad_value) : (ints){0};
  for (int i = 0; i < s->kernel_rows; i++) {
    unsigned row = y * s->stride_down - s->top + i * s->dilation_down;
    unsigned width = row < (unsigned)s->height ? s->width : 0;
    const char *input = input_row(s, width ? row : 0, pixel_bytes) + channel * size_of(type);
    for (int j = 0; j < s->kernel_columns; j++, weights += weight_step) {
      ints w = mode == MAC || mode == MAC_WIDE ? *(const ints *)weights : (ints){0};
      unsigned column = x * across - s->left + j * s->dilation_across;
      UNROLLED (int p = 0; p < TILE_ROWS; p++, column += across) {
        ints value = load(type, column < width ? input + column * pixel_bytes : pad_value);
        floats real = (floats)value, sum = (floats)low[p];
        if (mode == MEAN) low[p] = (ints)(sum + real);
        else if (mode == MAXIMUM && type == FLOAT32)
          low[p] = blend(real != real, value, (ints)max_floats(sum, real));
        else if (mode == MAXIMUM) low[p] = max_ints(low[p], value);
        else if (type == FLOAT32) low[p] = (ints)(sum + real * (floats)w);
        else if (mode == MAC) low[p] += value * w;
        else {
          ints x_low = value, x_high = {0};
          if (type == INT16) x_low = (value & 255) - 128, x_high = value >> 8;
          ints w_high = (w + 128) >> 8, w_low = w - (w_high << 8);
          low[p] += x_low * w_low;
          middle[p] += x_low * w_high + x_high * w_low;
          high[p] += x_high * w_high;
        }
      }
    }
    // Summed by rows, a large map loses far less to rounding.
    UNROLLED (int p = 0; p < TILE_ROWS; p++)
      if (mode == MEAN) high[p] = (ints)((floats)high[p] + (floats)low[p]), low[p] = (ints){0};
  }
  UNROLLED (int p = 0; p < TILE_ROWS; p++) {
    ints sum = mode == MEAN ? high[p] : low[p];
    if (mode == MAC_WIDE) sum = (sum >> 8) + middle[p];
    if (mode == MAC_WIDE && type == INT16 && s->weight_type == INT16) sum = (sum >> 8) + high[p];
    sums[p][v] = (floats)sum;
    if (mode == MAC && type == FLOAT32) sums[p][v] += *(const floats *)weights;
    if (mode == MEAN)
      sums[p][v] /= ((const float *)s->second)[(int64_t)y * s->output_width + x + p];
  }
}

INLINE void window_row(const struct step *s, int y, const int mode, const int type) {
  for (int x = s->first_column; x < s->last_column; x += TILE_ROWS)
    for (int channel = 0; channel < s->channels; channel += TILE_VECTORS * LANES) {
      struct tile at = {(int64_t)y * s->output_width + x, min_int(TILE_ROWS, s->last_column - x),
                        channel, min_int(TILE_VECTORS * LANES, s->channels - channel),
                        TILE_VECTORS};
      floats sums[TILE_ROWS + BATCH][TILE_VECTORS] __attribute__((aligned(64)));
      for (int v = 0; v * LANES < at.count; v++) {
        window_strip(s, y, x, channel + v * LANES, sums, v, mode, type);
        for (int p = 0; mode == MAXIMUM && p < at.rows; p++)
          store(type,
                s->output + ((at.pixel + p) * s->channels + channel + v * LANES) * size_of(type),
                (ints)sums[p][v], at.count - v * LANES);
      }
      if (mode != MAXIMUM) epilogue(s, sums[0], at);
    }
}

// A 1x1 window of integers, with 8-bit weights.
INLINE void pointwise(const struct step *s, int first, int last, const int type) {
  const int64_t pixel_bytes = (int64_t)s->channels * size_of(type);
  const int width = s->width, count = (last - first) * width;
  floats sums[MOST_TILE_ROWS][2] __attribute__((aligned(64)));
#ifdef X86
  if (shared_product(s, input_row(s, first, pixel_bytes), (int64_t)first * width, count)) return;
#endif
  for (int done = 0, rows; done < count; done += rows) {
    rows = min_int(MOST_TILE_ROWS, count - done);
    for (int channel = 0; channel < s->channels; channel += 2 * LANES) {
      const char *input =
          input_row(s, first, pixel_bytes) + done * pixel_bytes + channel * size_of(type);
      const int next = channel + LANES < s->channels ? LANES : 0;
      const ints w[] = {*(const ints *)(s->weights + 4 * channel),
                        *(const ints *)(s->weights + 4 * (channel + next))};
      for (int row = 0; row < rows; row++, input += pixel_bytes)
        UNROLLED (int v = 0; v < 2; v++) {
          const ints x = load(type, input + v * LANES * size_of(type));
          sums[row][v] = (floats)(type == INT8 ? x * w[v] : (x - 128) * w[v] >> 8);
        }
      epilogue(s, sums[0],
               (struct tile){(int64_t)first * width + done, rows, channel,
                             min_int(2 * LANES, s->channels - channel), 2});
    }
  }
}

// A WINDOW step takes one row.
static void window_rows(const struct step *s, int first, int last) {
  if (s->kernel == POINTWISE)
    return s->input_type == INT8 ? pointwise(s, first, last, INT8)
                                 : pointwise(s, first, last, INT16);
#ifdef X86
  if (s->kernel == SLIDING) return sliding(s, first, last);
#endif
  if (depthwise(s, first)) return;
#define CASE(MODE, TYPE) \
  if (s->mode == MODE && s->input_type == TYPE) window_row(s, first, MODE, TYPE);
  CASE(MAC, FLOAT32)
  CASE(MAC, INT8)
  CASE(MAC_WIDE, INT8)
  CASE(MAC_WIDE, INT16)
  CASE(MEAN, FLOAT32)
  CASE(MAXIMUM, FLOAT32)
  CASE(MAXIMUM, INT8)
  CASE(MAXIMUM, INT16)
#undef CASE
}
