// Elementwise and data-movement kernels. Each sees `height` rows, and a task is `block` of them.

INLINE floats operand(const char *values, int64_t index, int column_step) {
  return column_step ? *(const floats *)(values + 4 * index)
                     : splat(((const float *)values)[index]);
}

INLINE floats combine(int mode, floats a, floats b) {
  switch (mode) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MAXIMUM: return blend_float(b != b, b, max_floats(a, b));
    case MINIMUM: return blend_float(b != b, b, min_floats(a, b));
    default: return a;
  }
}

// The vectors that go to the epilogue at once.
#define RUN_VECTORS 64

INLINE void combine_rows(const struct step *s, int first, int last, const int mode) {
  const int is_plain = s->before.function == IDENTITY, columns = s->outputs;
  const int a_step = s->input_column, b_step = s->second_column;
  for (int64_t row = first; row < last; row++) {
    const char *const a = s->input + 4 * row * s->input_row, *const b = s->second +
                                                                        4 * row * s->second_row;
    char *const output = s->output + 4 * row * columns;
    for (int channel = 0; channel < columns; channel += RUN_VECTORS * LANES) {
      const struct tile at = {row, 1, channel, min_int(RUN_VECTORS * LANES, columns - channel), 0};
      floats results[RUN_VECTORS] __attribute__((aligned(64)));
      for (int64_t v = 0, c = channel; v * LANES < at.count; v++, c += LANES) {
        const floats x =
            combine(mode, operand(a, c * a_step, a_step), operand(b, c * b_step, b_step));
        if (is_plain) store(FLOAT32, output + 4 * c, (ints)x, columns - c);
        else results[v] = x;
      }
      if (!is_plain) epilogue(s, results, at);
    }
  }
}

// Squeeze-excite's product, of whole vectors: all rows share their second operand.
static void scale_rows(const struct step *s, int64_t first, int last) {
  const int64_t vectors = s->outputs / LANES, a_row = s->input_row;
  const floats *const b = (const floats *)s->second;
  const float *a = (const float *)s->input + first * a_row;
  floats *output = (floats *)s->output + first * vectors;
  for (; first < last; first++, a += a_row)
    for (int64_t v = 0; v < vectors; v++) *output++ = ((const floats *)a)[v] * b[v];
}

static void elementwise(const struct step *s, int first, int last) {
  if (s->mode == MUL && s->before.function == IDENTITY && s->input_column && s->second_column &&
      !s->second_row && s->outputs % LANES == 0)
    scale_rows(s, first, last);
  else if (s->mode == MUL) combine_rows(s, first, last, MUL);
  else if (s->mode == ADD) combine_rows(s, first, last, ADD);
  else combine_rows(s, first, last, s->mode);
}

// Each of the rows has `channels` values that lie `width` apart, and `width` such sets side by
// side.
// The mode is DIV, or SUB for logarithms.
static void softmax(const struct step *s, int first, int last) {
  const int64_t terms = s->channels, width = s->width;
  // A lone set is summed in lanes, and several each take a lane.
  const int64_t step = width == 1 ? LANES : width, end = terms * width;
  const ints numbers = lane_numbers();
  for (int64_t row = first; row < last; row++)
    for (int64_t set = 0; set < width; set += LANES) {
      const char *const input = s->input + 4 * (row * end + set);
      char *const output = s->output + 4 * (row * end + set);
#define COUNT (int)(width == 1 ? end - at : width - set)
      floats most = splat(-INFINITY), total = splat(0);
      for (int64_t at = 0; at < end; at += step)
        most =
            blend_float(numbers < COUNT, max_floats(*(const floats *)(input + 4 * at), most), most);
      for (int lane = 1; width == 1 && lane < LANES; lane++) most[0] = fmaxf(most[0], most[lane]);
      if (width == 1) most = splat(most[0]);
      for (int64_t at = 0; at < end; at += step) {
        const floats x = *(const floats *)(input + 4 * at) - most;
        const floats power = blend_float((numbers >= COUNT) | (x < -87), splat(0), decay(x));
        total += power;
        store(FLOAT32, output + 4 * at, (ints)power, COUNT);
      }
      for (int lane = 1; width == 1 && lane < LANES; lane++) total[0] += total[lane];
      if (width == 1) total = splat(total[0]);
      for (int lane = 0; s->mode == SUB && lane < LANES; lane++) total[lane] = logf(total[lane]);
      for (int64_t at = 0; at < end; at += step) {
        floats x = *(const floats *)(output + 4 * at) / total;
        if (s->mode == SUB) x = *(const floats *)(input + 4 * at) - most - total;
        store(FLOAT32, output + 4 * at, (ints)x, COUNT);
      }
#undef COUNT
    }
}

// The high byte of each row's greatest integer.
static void row_maximum(const struct step *s, int first, int last) {
  const int type = s->input_type;
  for (int64_t row = first; row < last; row++) {
    ints most = splat_int(-32768);
    for (int64_t at = 0; at < s->channels; at += LANES) {
      const ints values = load(type, s->input + (row * s->channels + at) * size_of(type));
      most = blend(lane_numbers() < (int)(s->channels - at), max_ints(most, values), most);
    }
    for (int lane = 1; lane < LANES; lane++) most[0] = most[0] < most[lane] ? most[lane] : most[0];
    s->output[row] = most[0] >> 8 * (type == INT16);
  }
}

INLINE void move_runs(const struct step *s, int64_t first, int last, const int run_bytes) {
  const char *const input = s->input, *const pad_value = s->pad_value;
  const int64_t *const sources = s->sources;
  char *const output = s->output;
  for (int64_t run = first; run < last; run++)
    memcpy(output + run * run_bytes, sources[run] < 0 ? pad_value : input + sources[run],
           run_bytes);
}

static void transpose_runs(const struct step *s, int64_t first, int last) {
  const int64_t step = s->input_column, count = s->run_bytes / 4;
  for (int64_t run = first; run < last; run++) {
    const uint32_t *const from = (const uint32_t *)(s->input + s->sources[run]);
    uint32_t *const to = (uint32_t *)(s->output + s->targets[run]);
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < count; at++) to[at] = from[at * step];
  }
}

static void move(const struct step *s, int first, int last) {
  if (s->targets) transpose_runs(s, first, last);
  else if (s->run_bytes == 1) move_runs(s, first, last, 1);
  else if (s->run_bytes == 2) move_runs(s, first, last, 2);
  else if (s->run_bytes == 4) move_runs(s, first, last, 4);
  else if (s->run_bytes == 16) move_runs(s, first, last, 16);
  else if (s->run_bytes == 32) move_runs(s, first, last, 32);
  else if (s->run_bytes == 64) move_runs(s, first, last, 64);
  else move_runs(s, first, last, s->run_bytes);
}

// An image's planes, of `height` floats each, become channels-last.
INLINE void interleave_planes(const struct step *s, int64_t first, int last, const int channels) {
  const int64_t plane = s->height;
  const uint32_t *const input = (const uint32_t *)s->input;
  uint32_t *const output = (uint32_t *)s->output;
#ifdef X86
  // With three channels, each plane's values fall in different lanes of the three vectors.
  for (; channels == 3 && first + LANES <= last; first += LANES) {
    const ints places = lane_numbers(), inverse = splat_int(11);  // Of 3, modulo 8 or 16.
    ints x[3];
    UNROLLED (int c = 0; c < 3; c++)
      x[c] = permute(*(const ints *)(input + c * plane + first), (places - c) * inverse);
    UNROLLED (int v = 0; v < 3; v++) {
      const ints channel = (places + v * LANES) % 3;
      ((ints *)(output + 3 * first))[v] =
          blend(channel == 0, x[0], blend(channel == 1, x[1], x[2]));
    }
  }
#endif
  _Pragma("GCC unroll 4") for (int64_t pixel = first; pixel < last; pixel++)
      UNROLLED (int c = 0; c < channels; c++) output[pixel * channels + c] =
          input[c * plane + pixel];
}

static void interleave(const struct step *s, int first, int last) {
  if (s->channels == 2) interleave_planes(s, first, last, 2);
  else if (s->channels == 3) interleave_planes(s, first, last, 3);
  else interleave_planes(s, first, last, 4);
}
