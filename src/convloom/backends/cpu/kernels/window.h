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

static void window_of_row(const struct step *s, int y) {
  if (depthwise(s, y)) return;
#define CASE(MODE, TYPE) \
  if (s->mode == MODE && s->input_type == TYPE) window_row(s, y, MODE, TYPE);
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

// The vectors of channels that a lone pixel sums side by side.
#define LONE_VECTORS 4

// Those channels of one pixel whose window lies within the map, as a global pool's does.
INLINE void lone_pixel(const struct step *s, int y, int x, int channel, const int mode,
                       const int type) {
  const int channels = s->channels, columns = s->kernel_columns;
  const int64_t pixel_bytes = (int64_t)channels * size_of(type),
                pixel = (int64_t)y * s->output_width + x;
  const int64_t corner =
      (int64_t)(y * s->stride_down - s->top) * s->width + x * s->stride_across - s->left;
  const struct tile at = {pixel, 1, channel, min_int(LONE_VECTORS * LANES, channels - channel), 0};
  const char *weights = s->weights;
  floats totals[LONE_VECTORS] = {{0}};
  int64_t own[LONE_VECTORS];
  UNROLLED (int v = 0; v < LONE_VECTORS; v++) own[v] = channel + (v * LANES < at.count) * v * LANES;
  for (int i = 0; i < s->kernel_rows; i++) {
    const char *input = s->input + (corner + (int64_t)i * s->width) * pixel_bytes;
    floats sums[LONE_VECTORS] = {{0}};  // By rows, a large map loses far less to rounding.
    for (int j = 0; j < columns; j++, input += pixel_bytes) {
      UNROLLED (int v = 0; v < LONE_VECTORS; v++) {
        const ints value = load(type, input + own[v] * size_of(type));
        if (mode == MEAN) sums[v] += (floats)value;
        else totals[v] = (floats)((ints)totals[v] + value * *(const ints *)(weights + 4 * own[v]));
      }
      if (mode == MAC) weights += 4 * (int64_t)channels;
    }
    UNROLLED (int v = 0; v < LONE_VECTORS; v++)
      if (mode == MEAN) totals[v] += sums[v];
  }
  floats results[LONE_VECTORS];
  UNROLLED (int v = 0; v < LONE_VECTORS; v++)
    if (mode == MEAN) results[v] = totals[v] / ((const float *)s->second)[pixel];
    else results[v] = totals[v];
  epilogue(s, results, at);
}

// Whether a row is one such pixel, or sums of whole columns, with which a large pool starts.
static int is_lone(const struct step *s, int y) {
  const int top = y * s->stride_down - s->top, left = s->first_column * s->stride_across - s->left;
  const int right = (s->last_column - 1) * s->stride_across - s->left + s->kernel_columns;
  return (s->last_column == s->first_column + 1 ||
          (s->kernel_columns == 1 && s->kernel_rows > 5)) &&
         s->dilation_down == 1 && s->dilation_across == 1 && top >= 0 && left >= 0 &&
         top + s->kernel_rows <= s->height && right <= s->width;
}

// A task is a row. Lone pixels may be shared among `parts` tasks, and otherwise the first has all.
static void window(const struct step *s, int task) {
  const int parts = s->parts ? s->parts : 1, part = task % parts, y = s->first_row + task / parts;
  const int is_mean = s->mode == MEAN && s->input_type == FLOAT32;
  if ((is_mean || (s->mode == MAC && s->input_type == INT8)) && is_lone(s, y)) {
    const int64_t each = ceil_div(s->channels, LONE_VECTORS * LANES),
                  all = each * (s->last_column - s->first_column);
    for (int at = all * part / parts; at < all * (part + 1) / parts; at++) {
      const int x = s->first_column + at / (int)each,
                channel = at % (int)each * LONE_VECTORS * LANES;
      if (is_mean) lone_pixel(s, y, x, channel, MEAN, FLOAT32);
      else lone_pixel(s, y, x, channel, MAC, INT8);
    }
    return;
  }
  if (!part) window_of_row(s, y);
}
