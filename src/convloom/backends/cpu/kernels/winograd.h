// Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
//
// Weights are transformed as they are used. Kept transformed, they would take four times the
// memory, and a small map would wait for them. So their transform is the cheap one: its fractions
// have moved to the input's.

#define WINOGRAD_VECTORS 2
#define WINOGRAD_ROWS (REGISTERS == 32 ? 12 : 6)
#define WINOGRAD_DEPTH 64
// Each of the 36 products has a matrix of its own. A spare line after each spreads them over the
// cache's sets.
#define SPARE_VECTORS (64 / (int)sizeof(floats))
#define WEIGHT_STRIDE (WINOGRAD_DEPTH * WINOGRAD_VECTORS + SPARE_VECTORS)

INLINE void transform_weights(floats a, floats b, floats c, floats *out, int64_t step) {
  floats near = a + c, far = a + 4 * c;
  out[0] = a;
  out[step] = near + b;
  out[2 * step] = near - b;
  out[3 * step] = far + 2 * b;
  out[4 * step] = far - 2 * b;
  out[5 * step] = c;
}

INLINE void transform_input(const floats *d, floats *out, int64_t step) {
  floats even = (4 * d[2] - d[4]) * (1.0f / 6), odd = 4 * d[1] - d[3];
  floats far_even = (d[4] - d[2]) * (1.0f / 24), far_odd = d[3] - d[1];
  out[0] = d[0] - 1.25f * d[2] + 0.25f * d[4];
  out[step] = even + odd * (1.0f / 6);
  out[2 * step] = even - odd * (1.0f / 6);
  out[3 * step] = far_even + far_odd * (1.0f / 12);
  out[4 * step] = far_even - far_odd * (1.0f / 12);
  out[5 * step] = 4 * d[1] - 5 * d[3] + d[5];
}

INLINE void transform_output(const floats *m, int64_t from, floats bias, floats *out, int step) {
  floats sum = m[from] + m[2 * from] + bias, difference = m[from] - m[2 * from] + bias;
  floats far_sum = m[3 * from] + m[4 * from], far_difference = m[3 * from] - m[4 * from];
  out[0] = m[0] + sum + far_sum;
  out[step] = difference + 2 * far_difference;
  out[2 * step] = sum + 4 * far_sum;
  out[3 * step] = difference + 8 * far_difference + m[5 * from];
}

INLINE void winograd_tile(const float *inputs, const floats *weights, int depth, int first,
                          struct prefetch prefetch, floats *results, const int rows) {
  floats sums[WINOGRAD_ROWS][WINOGRAD_VECTORS];
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++) sums[row][v] = splat(0);
  for (int k = 0; k < depth;
       k++, weights += WINOGRAD_VECTORS, prefetch.address += prefetch.step_bytes) {
    __builtin_prefetch(prefetch.address, 0, 2);
    __builtin_prefetch(inputs + rows * WINOGRAD_DEPTH + k * rows);
    UNROLLED (int row = 0; row < rows; row++)
      UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++)
        sums[row][v] =
            multiply_add(splat(inputs[row * WINOGRAD_DEPTH + k]), weights[v], sums[row][v]);
  }
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++, results++)
      if (first) *results = sums[row][v];
      else *results += sums[row][v];
}

// `rows` is even.
OUT_OF_LINE void winograd_multiply(const float *inputs, const floats *weights, int depth, int first,
                                   struct prefetch prefetch, floats *results, int rows) {
#define SHAPE(ROWS)                          \
  if (ROWS <= WINOGRAD_ROWS && rows == ROWS) \
    winograd_tile(inputs, weights, depth, first, prefetch, results, ROWS);
  SHAPE(2)
  SHAPE(4)
  SHAPE(6)
  SHAPE(8)
  SHAPE(10)
  SHAPE(12)
#undef SHAPE
}

// A tile's inputs go to [channel / DEPTH][product][tile][channel % DEPTH].
static void winograd_gather(const struct step *s, int tile, floats *to, int64_t stride) {
  const int across = ceil_div(s->output_width, 4), channels = s->channels;
  const float *cells[6][6];
  for (int i = 0; i < 6; i++)
    for (int j = 0; j < 6; j++) {
      unsigned y = tile / across * 4 - s->top + i, x = tile % across * 4 - s->left + j;
      int inside = y < (unsigned)s->height && x < (unsigned)s->width;
      cells[i][j] = (const float *)(inside ? s->input + ((int64_t)y * s->width + x) * channels * 4
                                           : s->pad_value);
    }
  for (int c = 0; c < channels; c += LANES) {
    floats half[6][6], *out = to + c / WINOGRAD_DEPTH * 36 * stride + c % WINOGRAD_DEPTH / LANES;
    UNROLLED (int i = 0; i < 6; i++) {
      floats row[6];
      UNROLLED (int j = 0; j < 6; j++) row[j] = *(const floats *)(cells[i][j] + c);
      transform_input(row, &half[0][i], 6);
    }
    UNROLLED (int j = 0; j < 6; j++) transform_input(half[j], out + j * stride, 6 * stride);
  }
}

static void winograd_scatter(const struct step *s, int tile, int channel, const floats *products,
                             int64_t stride) {
  const int across = ceil_div(s->output_width, 4), y = tile / across * 4, x = tile % across * 4;
  floats sums[4][4][TILE_VECTORS] __attribute__((aligned(64)));
  for (int v = 0; v < WINOGRAD_VECTORS; v++) {
    floats half[4][6], bias = *(const floats *)(s->second + 4 * (channel + v * LANES));
    UNROLLED (int j = 0; j < 6; j++)
      transform_output(products + j * stride + v, 6 * stride, splat(-0.0f), &half[0][j], 6);
    UNROLLED (int i = 0; i < 4; i++)
      transform_output(half[i], 1, bias, &sums[i][0][v], TILE_VECTORS);
  }
  for (int i = 0; i < min_int(4, s->output_height - y); i++)
    epilogue(s, sums[i][0],
             (struct tile){(int64_t)(y + i) * s->output_width + x, min_int(4, s->output_width - x),
                           channel, min_int(WINOGRAD_VECTORS * LANES, s->outputs - channel),
                           TILE_VECTORS});
}

// Weights are [panel][channel][vector][3][3]. `block` is even.
static void winograd(const struct step *s, int task, floats *scratch) {
  const int wide = WINOGRAD_VECTORS * LANES, panels = ceil_div(s->outputs, wide);
  const int part = task % s->parts, first = task / s->parts * s->block;
  const int count =
      min_int(s->block, ceil_div(s->output_height, 4) * ceil_div(s->output_width, 4) - first);
  const int pairs = ceil_div(count, 2), calls = ceil_div(2 * pairs, WINOGRAD_ROWS),
            tile_vectors = WINOGRAD_DEPTH / LANES;
  const int64_t input_stride = 2 * pairs * tile_vectors + SPARE_VECTORS;
  const int64_t product_stride = 2 * pairs * WINOGRAD_VECTORS + SPARE_VECTORS;
  floats *weights = scratch, *products = weights + 36 * WEIGHT_STRIDE,
         *inputs = products + 36 * product_stride;
  for (int tile = 0; tile < count; tile++)
    winograd_gather(s, first + tile, inputs + tile * tile_vectors, input_stride);

  for (int panel = panels * part / s->parts; panel < panels * (part + 1) / s->parts; panel++) {
    const floats *g =
        (const floats *)s->weights + (int64_t)panel * s->channels * WINOGRAD_VECTORS * 9;
    for (int c = 0; c < s->channels; c += WINOGRAD_DEPTH) {
      int depth = min_int(WINOGRAD_DEPTH, s->channels - c);
      for (int k = 0; k < depth * WINOGRAD_VECTORS; k++, g += 9) {
        floats half[6][3];
        UNROLLED (int j = 0; j < 3; j++)
          transform_weights(g[j], g[3 + j], g[6 + j], &half[0][j], 3);
        UNROLLED (int i = 0; i < 6; i++)
          transform_weights(half[i][0], half[i][1], half[i][2], weights + 6 * i * WEIGHT_STRIDE + k,
                            WEIGHT_STRIDE);
      }
      struct prefetch prefetch = {(const char *)g,
                                  ceil_div(9 * WINOGRAD_VECTORS * sizeof(floats), 36 * calls)};
      for (int product = 0; product < 36; product++) {
        const floats *from = inputs + (c / WINOGRAD_DEPTH * 36 + product) * input_stride;
        for (int call = 0, tile = 0, rows; call < calls; call++, tile += rows) {
          rows = (pairs - tile / 2) / (calls - call) * 2;
          winograd_multiply((const float *)(from + tile * tile_vectors),
                            weights + product * WEIGHT_STRIDE, depth, c == 0, prefetch,
                            products + product * product_stride + tile * WINOGRAD_VECTORS, rows);
          prefetch.address += prefetch.step_bytes * depth;
        }
      }
    }
    for (int tile = 0; tile < count; tile++)
      winograd_scatter(s, first + tile, panel * wide, products + tile * WINOGRAD_VECTORS,
                       product_stride);
  }
}
