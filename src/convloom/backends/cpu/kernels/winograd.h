// 3x3 convolutions by Winograd's F(4x4, 3x3): of floats, and on x86 without VNNI of int8.
//
// As in dense.h, the unit is a 32-bit word: one channel of floats, or two of integers.
#include "winograd_transforms.h"

#define WINOGRAD_VECTORS 2
#define WINOGRAD_ROWS (REGISTERS == 32 ? 12 : 6)
#define WINOGRAD_DEPTH 64
// So many tiles of a row share an epilogue.
#define WINOGRAD_RUN 8
// Each of the 36 products has a matrix of its own. A spare line after each spreads them over the
// cache's sets.
#define SPARE_VECTORS (64 / (int)sizeof(floats))
#define WEIGHT_STRIDE (WINOGRAD_DEPTH * WINOGRAD_VECTORS + SPARE_VECTORS)

// A vector of words, from floats or from half as many bytes.
INLINE floats words_at(const char *from, const int form) {
#if HAS_BYTE_FORMS
  if (form != REALS) return (floats)load_words(from);
#endif
  return *(const floats *)from;
}

INLINE int word_bytes(const int form) { return form == REALS ? 4 : 2; }
INLINE int words_of(const struct step *s, const int form) {
  return form == REALS ? s->channels : ceil_div(s->channels, 2);
}

// `depth` is even for integers.
INLINE void winograd_tile(const float *inputs, const floats *weights, int depth, int first,
                          struct prefetch prefetch, floats *results, const int form,
                          const int rows) {
  floats sums[WINOGRAD_ROWS][WINOGRAD_VECTORS];
  ints totals[WINOGRAD_ROWS][WINOGRAD_VECTORS];
  const int each = form == REALS ? 1 : 2;
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++)
      sums[row][v] = splat(0), totals[row][v] = (ints){0};
  for (int k = 0; k < depth; k += each, prefetch.address += each * prefetch.step_bytes) {
    __builtin_prefetch(prefetch.address, 0, 2);
    __builtin_prefetch(inputs + rows * WINOGRAD_DEPTH + k * rows);
    UNROLLED (int next = 0; next < each; next++, weights += WINOGRAD_VECTORS)
      UNROLLED (int row = 0; row < rows; row++) {
        const float *const word = inputs + row * WINOGRAD_DEPTH + k + next;
        const floats x = form == REALS ? splat(*word) : (floats)splat_word((const char *)word);
        UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++)
          if (form == REALS) sums[row][v] = multiply_add(x, weights[v], sums[row][v]);
          else totals[row][v] = dot(totals[row][v], (ints)x, (ints)weights[v]);
      }
  }
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < WINOGRAD_VECTORS; v++, results++)
      if (first) *results = form == REALS ? sums[row][v] : (floats)totals[row][v];
      else if (form == REALS) *results += sums[row][v];
      else *(ints *)results += totals[row][v];
}

// `rows` is even.
OUT_OF_LINE void winograd_multiply(const float *inputs, const floats *weights, int depth, int first,
                                   struct prefetch prefetch, floats *results, int form, int rows) {
#define SHAPE(ROWS)                                                                   \
  if (ROWS <= WINOGRAD_ROWS && rows == ROWS) {                                        \
    if (form == REALS || !HAS_BYTE_FORMS)                                             \
      winograd_tile(inputs, weights, depth, first, prefetch, results, REALS, ROWS);   \
    else winograd_tile(inputs, weights, depth, first, prefetch, results, DOTS, ROWS); \
  }
  SHAPE(2)
  SHAPE(4)
  SHAPE(6)
  SHAPE(8)
  SHAPE(10)
  SHAPE(12)
#undef SHAPE
}

// A tile's inputs go to [word / DEPTH][product][tile][word % DEPTH].
INLINE void winograd_gather(const struct step *s, int tile, floats *to, int64_t stride,
                            const int form) {
  const int across = ceil_div(s->output_width, 4);
  const int64_t pixel_bytes = (int64_t)s->channels * (form == REALS ? 4 : 1);
  const char *cells[6][6];
  for (int i = 0; i < 6; i++)
    for (int j = 0; j < 6; j++) {
      unsigned y = tile / across * 4 - s->top + i, x = tile % across * 4 - s->left + j;
      int inside = y < (unsigned)s->height && x < (unsigned)s->width;
      cells[i][j] = inside ? s->input + ((int64_t)y * s->width + x) * pixel_bytes : s->pad_value;
    }
  for (int64_t c = 0, count = words_of(s, form); c < count; c += LANES) {
    floats half[6][6], *out = to + c / WINOGRAD_DEPTH * 36 * stride + c % WINOGRAD_DEPTH / LANES;
    UNROLLED (int i = 0; i < 6; i++) {
      floats row[6];
      UNROLLED (int j = 0; j < 6; j++) row[j] = words_at(cells[i][j] + c * word_bytes(form), form);
      transform_input(row, &half[0][i], 6, form);
    }
    UNROLLED (int j = 0; j < 6; j++) transform_input(half[j], out + j * stride, 6 * stride, form);
  }
}

// Finishes tiles that lie side by side.
INLINE void winograd_scatter(const struct step *s, int first, int count, int channel,
                             const floats *products, int64_t stride, const int form) {
  const int across = ceil_div(s->output_width, 4), y = first / across * 4, x = first % across * 4;
  floats sums[4][4 * WINOGRAD_RUN][WINOGRAD_VECTORS] __attribute__((aligned(64)));
  for (int tile = 0; tile < count; tile++)
    for (int v = 0; v < WINOGRAD_VECTORS; v++, products++) {
      floats half[4][6], bias = splat(0);
      if (form == REALS) bias = *(const floats *)(s->second + 4 * (channel + v * LANES));
      UNROLLED (int j = 0; j < 6; j++)
        transform_output(products + j * stride, 6 * stride, splat(-0.0f), &half[0][j], 6, form);
      UNROLLED (int i = 0; i < 4; i++) {
        floats row[4];
        transform_output(half[i], 1, bias, row, 1, form);
        UNROLLED (int j = 0; j < 4; j++)
          sums[i][4 * tile + j][v] = form == REALS ? row[j] : over_576(row[j]);
      }
    }
  for (int i = 0; i < min_int(4, s->output_height - y); i++)
    epilogue(
        s, sums[i][0],
        (struct tile){(int64_t)(y + i) * s->output_width + x,
                      min_int(4 * count, s->output_width - x), channel,
                      min_int(WINOGRAD_VECTORS * LANES, s->outputs - channel), WINOGRAD_VECTORS});
}

// Weights are [panel][word][vector][3][3], with an even number of words for integers. `block` is
// even.
INLINE void winograd_task(const struct step *s, int task, floats *scratch, const int form) {
  const int wide = WINOGRAD_VECTORS * LANES, panels = ceil_div(s->outputs, wide);
  const int part = task % s->parts, first = task / s->parts * s->block;
  const int across = ceil_div(s->output_width, 4), tap_bytes = LANES * word_bytes(form);
  const int count = min_int(s->block, ceil_div(s->output_height, 4) * across - first);
  const int all_words = form == REALS ? s->channels : ceil_div(s->channels, 4) * 2;
  const int pairs = ceil_div(count, 2), calls = ceil_div(2 * pairs, WINOGRAD_ROWS),
            tile_vectors = WINOGRAD_DEPTH / LANES;
  const int64_t input_stride = 2 * pairs * tile_vectors + SPARE_VECTORS;
  const int64_t product_stride = 2 * pairs * WINOGRAD_VECTORS + SPARE_VECTORS;
  floats *weights = scratch, *products = weights + 36 * WEIGHT_STRIDE,
         *inputs = products + 36 * product_stride;
  for (int tile = 0; tile < count; tile++)
    winograd_gather(s, first + tile, inputs + tile * tile_vectors, input_stride, form);

  for (int panel = panels * part / s->parts; panel < panels * (part + 1) / s->parts; panel++) {
    const char *g = s->weights + (int64_t)panel * all_words * WINOGRAD_VECTORS * 9 * tap_bytes;
    for (int c = 0; c < all_words; c += WINOGRAD_DEPTH) {
      int depth = min_int(WINOGRAD_DEPTH, all_words - c);
      for (int k = 0; k < depth * WINOGRAD_VECTORS; k++, g += 9 * tap_bytes) {
        floats half[6][3];
#define TAP(at) words_at(g + (at) * tap_bytes, form)
        UNROLLED (int j = 0; j < 3; j++)
          transform_weights(TAP(j), TAP(3 + j), TAP(6 + j), &half[0][j], 3, form);
#undef TAP
        UNROLLED (int i = 0; i < 6; i++)
          transform_weights(half[i][0], half[i][1], half[i][2], weights + 6 * i * WEIGHT_STRIDE + k,
                            WEIGHT_STRIDE, form);
      }
      struct prefetch prefetch = {g, ceil_div(9 * WINOGRAD_VECTORS * tap_bytes, 36 * calls)};
      for (int product = 0; product < 36; product++) {
        const floats *from = inputs + (c / WINOGRAD_DEPTH * 36 + product) * input_stride;
        for (int call = 0, tile = 0, rows; call < calls; call++, tile += rows) {
          rows = (pairs - tile / 2) / (calls - call) * 2;
          winograd_multiply((const float *)(from + tile * tile_vectors),
                            weights + product * WEIGHT_STRIDE, depth, c == 0, prefetch,
                            products + product * product_stride + tile * WINOGRAD_VECTORS, form,
                            rows);
          prefetch.address += prefetch.step_bytes * depth;
        }
      }
    }
    for (int tile = 0, run; tile < count; tile += run) {
      run = min_int(min_int(WINOGRAD_RUN, count - tile), across - (first + tile) % across);
      winograd_scatter(s, first + tile, run, panel * wide, products + tile * WINOGRAD_VECTORS,
                       product_stride, form);
    }
  }
}

OUT_OF_LINE void winograd(const struct step *s, int task, floats *scratch) {
  if (s->form == REALS || !HAS_BYTE_FORMS) winograd_task(s, task, scratch, REALS);
  else winograd_task(s, task, scratch, DOTS);
}
