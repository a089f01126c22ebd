// Convolutions and matrix products, read straight from a padded map.
//
// The unit is a 32-bit word: one float, or the bytes that `dot` takes at once. Weights come in
// panels of up to TILE_VECTORS vectors of outputs, with a row for each word under the window.

// So many tiles share an epilogue, and what it takes to start one.
#define EPILOGUE_TILES 4

// Prefetches the next panel a little at a time, while this one is in use.
struct prefetch {
  const char *address;
  int64_t step_bytes;
};

INLINE void dense_tile(const struct step *s, const char *const *pixels, int64_t group_bytes,
                       const floats *weights, struct prefetch prefetch,
                       floats (*results)[TILE_VECTORS], const int integer, const int rows,
                       const int vectors) {
  floats sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
  for (const struct span *span = s->spans; span < s->spans + s->span_count; span++) {
    if (span->opens_pass) {
      UNROLLED (int row = 0; row < rows; row++)
        UNROLLED (int v = 0; v < vectors; v++)
          sums[row][v] =
              integer ? (floats)(((ints)sums[row][v] >> 8) + (ints)weights[v]) : weights[v];
      weights += vectors;
    }
    int64_t at = group_bytes + span->offset_bytes, end = at + 4 * (int64_t)s->span_words;
    do {
      floats w[TILE_VECTORS];
      UNROLLED (int v = 0; v < vectors; v++) w[v] = weights[v];
      __builtin_prefetch(prefetch.address, 0, 2);
      UNROLLED (int row = 0; row < rows; row++) {
        const char *word = pixels[row] + at;
        floats x =
            integer ? (floats)splat_int(*(const int32_t *)word) : splat(*(const float *)word);
        UNROLLED (int v = 0; v < vectors; v++)
          if (integer) sums[row][v] = (floats)dot((ints)sums[row][v], (ints)x, (ints)w[v]);
          else sums[row][v] = multiply_add(x, w[v], sums[row][v]);
      }
      weights += vectors, prefetch.address += prefetch.step_bytes, at += 4;
    } while (at < end);
  }
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < vectors; v++) results[row][v] = sums[row][v];
}

// Each tile shape is specialised, so that its sums stay in registers. Fewer rows round up.
OUT_OF_LINE void multiply(const struct step *s, const char *const *pixels, int64_t group_bytes,
                          const floats *weights, struct prefetch prefetch,
                          floats (*results)[TILE_VECTORS], int rows, int vectors) {
#define SHAPE(ROWS, VECTORS)                                                               \
  if (VECTORS <= TILE_VECTORS && rows <= ROWS && vectors == VECTORS) {                     \
    if (s->input_type == FLOAT32)                                                          \
      dense_tile(s, pixels, group_bytes, weights, prefetch, results, 0, ROWS, VECTORS);    \
    else dense_tile(s, pixels, group_bytes, weights, prefetch, results, 1, ROWS, VECTORS); \
    return;                                                                                \
  }
  SHAPE(1, TILE_VECTORS)
  SHAPE(TILE_ROWS - 1, TILE_VECTORS)
  SHAPE(TILE_ROWS, 4)
  SHAPE(TILE_ROWS, 3)
  SHAPE(TILE_ROWS, 2)
  SHAPE(TILE_ROWS, 1)
#undef SHAPE
}

static void dense(const struct step *s, int task) {
  const int wide = TILE_VECTORS * LANES, each = s->outputs / s->groups,
            panels = ceil_div(each, wide);
  const int part = task % s->parts, first = task / s->parts * s->block;
  const int count = min_int(s->block, s->output_height * s->output_width - first);
  // The tiles are as equal as can be: the first few have a row less.
  const int tiles = ceil_div(count, TILE_ROWS), rows = ceil_div(count, tiles);
  const int short_tiles = tiles * rows - count;
  const int64_t pixel_bytes = 4 * (int64_t)s->channels, all = (int64_t)s->groups * panels;
  const int64_t result_bytes = (int64_t)s->outputs * size_of(s->output_type);
  const char *pixels[MOST_BLOCK + TILE_ROWS];
  for (int at = 0, y = first / s->output_width, x = first % s->output_width; at < count; at++) {
    pixels[at] =
        s->input + ((int64_t)y * s->stride_down * s->width + x * s->stride_across) * pixel_bytes;
    if (++x == s->output_width) x = 0, y++;
  }
  for (int at = count; at < count + TILE_ROWS; at++) pixels[at] = pixels[0];

  for (int index = all * part / s->parts; index < all * (part + 1) / s->parts; index++) {
    const int group = index / panels, panel = index % panels;
    struct tile at = {first, 0, group * each + panel * wide, min_int(wide, each - panel * wide),
                      TILE_VECTORS};
    const int vectors = ceil_div(at.count, LANES), bytes = at.count * size_of(s->output_type);
    const floats *weights =
        (const floats *)s->weights +
        ((int64_t)group * ceil_div(each, LANES) + panel * TILE_VECTORS) * s->panel_rows;
    struct prefetch prefetch = {(const char *)(weights + (int64_t)vectors * s->panel_rows),
                                min_int(64, ceil_div(vectors * sizeof(floats), tiles))};
    const char *result = s->output + first * result_bytes + at.channel * size_of(s->output_type);
    floats sums[EPILOGUE_TILES * TILE_ROWS][TILE_VECTORS] __attribute__((aligned(64)));
    for (int tile = 0; tile < tiles; tile++) {
      const int own = rows - (tile < short_tiles);
      for (int row = 0; row < own; row++, result += result_bytes)
        for (int byte = 0; byte < bytes; byte += 64) __builtin_prefetch(result + byte, 1);
      multiply(s, pixels + (at.pixel - first) + at.rows, group * (pixel_bytes / s->groups), weights,
               prefetch, sums + at.rows, own, vectors);
      prefetch.address += prefetch.step_bytes * s->panel_rows;
      at.rows += own;
      if ((tile + 1) % EPILOGUE_TILES && tile + 1 < tiles) continue;
      epilogue(s, sums[0], at);
      at.pixel += at.rows, at.rows = 0;
    }
  }
}
