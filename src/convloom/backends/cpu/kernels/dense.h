// Convolutions and matrix products.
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

// A panel on its way through a task's pixels. Its tile has the sums that await their epilogue.
struct panel {
  const char *const *pixels;
  int64_t group_bytes;
  const floats *weights;
  struct prefetch prefetch;
  struct finish finish;
  struct tile at;
  floats sums[EPILOGUE_TILES * TILE_ROWS][TILE_VECTORS] __attribute__((aligned(64)));
};

INLINE ints splat_word(const char *from) {
  typedef int32_t word __attribute__((aligned(1), may_alias));
#ifdef X86
  // On AMD's processors the integers' broadcast takes a turn on a vector unit, and this does not.
  ints words;
  __asm__("vbroadcastss %1, %0" : "=v"(words) : "m"(*(const word *)from));
  return words;
#else
  return splat_int(*(const word *)from);
#endif
}

// The first `own` of its `rows` are wanted.
INLINE void dense_tile(const struct step *s, struct panel *p, int own, const int integer,
                       const int rows, const int vectors) {
  const int64_t row_bytes = (int64_t)s->outputs * size_of(s->output_type);
  const int64_t offset =
      (p->at.pixel + p->at.rows) * row_bytes + p->at.channel * size_of(s->output_type);
  const int least_bytes = vectors * LANES * (integer ? 1 : 4);
  const floats *weights = p->weights;
  struct prefetch prefetch = p->prefetch;
  const char *pixels[TILE_ROWS];
  // One of the two is used. Casts between them would make GCC keep both in the loop.
  floats sums[TILE_ROWS * TILE_VECTORS];
  ints totals[TILE_ROWS][TILE_VECTORS];
  UNROLLED (int row = 0; row < rows; row++) {
    pixels[row] = p->pixels[row];
    UNROLLED (int byte = 0; byte < least_bytes; byte += 64)
      __builtin_prefetch(s->output + offset + row * row_bytes + byte, 1);
    UNROLLED (int v = 0; v < vectors; v++)
      if (integer) totals[row][v] = ((const ints *)weights)[v];
      else sums[row * TILE_VECTORS + v] = weights[v];
  }
  weights += vectors;
  const struct span *span = s->spans, *const last = span + s->span_count;
  do {
    if (integer && span->opens_pass) {
      UNROLLED (int row = 0; row < rows; row++)
        UNROLLED (int v = 0; v < vectors; v++)
          totals[row][v] = (totals[row][v] >> 8) + ((const ints *)weights)[v];
      weights += vectors;
    }
    int64_t at = p->group_bytes + span->offset_bytes, end = at + 4 * (int64_t)s->span_words;
    do {
      floats w[TILE_VECTORS];
      UNROLLED (int v = 0; v < vectors; v++) w[v] = weights[v];
      __builtin_prefetch(prefetch.address, 0, 2);
      UNROLLED (int row = 0; row < rows; row++) {
        const char *word = pixels[row] + at;
        const floats x = integer ? (floats)splat_word(word) : splat(*(const float *)word);
        UNROLLED (int v = 0; v < vectors; v++) {
          floats *const sum = sums + row * TILE_VECTORS + v;
          if (integer) totals[row][v] = dot(totals[row][v], (ints)x, (ints)w[v]);
          else *sum = multiply_add(x, w[v], *sum);
        }
      }
      weights += vectors, prefetch.address += prefetch.step_bytes, at += 4;
    } while (at < end);
  } while (++span < last);
  p->prefetch.address = prefetch.address, p->pixels += own;
  if (!integer && own == rows && !p->at.rows && p->at.count == vectors * LANES &&
      p->finish.function != ANY) {
    finish_in_registers(&p->finish, sums, offset, rows, vectors, TILE_VECTORS);
    p->at.pixel += own;
    return;
  }
  floats(*const results)[TILE_VECTORS] = p->sums + p->at.rows;
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < vectors; v++)
      if (integer) ((ints *)results[row])[v] = totals[row][v];
      else results[row][v] = sums[row * TILE_VECTORS + v];
  p->at.rows += own;
}

INLINE void flush(const struct step *s, struct panel *p) {
  epilogue(s, p->sums[0], p->at);
  p->at.pixel += p->at.rows, p->at.rows = 0;
}

// Each tile shape is specialised, so that its sums stay in registers. Fewer rows round up.
OUT_OF_LINE void multiply(const struct step *s, struct panel *p, int tiles, int rows) {
  const int vectors = ceil_div(p->at.count, LANES);
#define TILES(INTEGER, ROWS, VECTORS)                               \
  for (; tiles; tiles--) {                                          \
    dense_tile(s, p, rows, INTEGER, ROWS, VECTORS);                 \
    if (p->at.rows > (EPILOGUE_TILES - 1) * TILE_ROWS) flush(s, p); \
  }
#define SHAPE(ROWS, VECTORS)                                           \
  if (VECTORS <= TILE_VECTORS && rows <= ROWS && vectors == VECTORS) { \
    if (s->input_type == FLOAT32) TILES(0, ROWS, VECTORS)              \
    else TILES(1, ROWS, VECTORS)                                       \
    return;                                                            \
  }
  SHAPE(1, TILE_VECTORS)
  SHAPE(TILE_ROWS - 1, TILE_VECTORS)
  SHAPE(TILE_ROWS, 4)
  SHAPE(TILE_ROWS, 3)
  SHAPE(TILE_ROWS, 2)
  SHAPE(TILE_ROWS, 1)
#undef SHAPE
#undef TILES
}

// One of `parts` shares of the panels, for at most `block` pixels.
static void dense_pixels(const struct step *s, int first, int count, int part, int parts,
                         char *scratch) {
  const int wide = TILE_VECTORS * LANES, each = s->outputs / s->groups,
            panels = ceil_div(each, wide);
  // The tiles are as equal as can be: the last few have a row less.
  const int tiles = ceil_div(count, TILE_ROWS), rows = ceil_div(count, tiles);
  const int short_tiles = tiles * rows - count;
  const int64_t all = (int64_t)s->groups * panels;
  const char *pixels[MOST_BLOCK + TILE_ROWS];
  struct panel p;
  prepare(s, first, count, scratch, pixels);
  for (int at = count; at < count + TILE_ROWS; at++) pixels[at] = pixels[0];
  p.finish = finish_of(s);
  for (int index = all * part / parts; index < all * (part + 1) / parts; index++) {
    const int group = index / panels, panel = index % panels;
    p.at = (struct tile){first, 0, group * each + panel * wide, min_int(wide, each - panel * wide),
                         TILE_VECTORS};
    const int vectors = ceil_div(p.at.count, LANES);
    p.pixels = pixels;
    p.group_bytes = (int64_t)group * (s->channels / s->groups) * prepared_bytes(s->input_type);
    p.weights = (const floats *)s->weights +
                ((int64_t)group * ceil_div(each, LANES) + panel * TILE_VECTORS) * s->panel_rows;
    p.prefetch = (struct prefetch){(const char *)(p.weights + (int64_t)vectors * s->panel_rows),
                                   min_int(64, ceil_div(vectors * sizeof(floats), tiles))};
    multiply(s, &p, tiles - short_tiles, rows);
    if (short_tiles) multiply(s, &p, short_tiles, rows - 1);
    if (p.at.rows) flush(s, &p);
  }
}

static void dense(const struct step *s, int task, char *scratch) {
  const int first = task / s->parts * s->block;
  dense_pixels(s, first, min_int(s->block, s->output_height * s->output_width - first),
               task % s->parts, s->parts, scratch);
}

// Packs int8 weights that are known only at run time, as plan.c does those of a 1x1 convolution.
// The input has `height` outputs of `channels` weights. -128 counts as -127.
static void pack(const struct step *s, int first, int last) {
  const int wide = TILE_VECTORS * LANES, bits = 32 / PRODUCTS, channels = s->channels;
  const int64_t pass_rows = 1 + ceil_div(channels, PRODUCTS);
  for (int64_t output = first; output < last; output++) {
    const int8_t *const weights = (const int8_t *)s->input + output * channels;
    const int64_t start = output / wide * wide;
    const int pitch = min_int(wide, ceil_div(s->height, LANES) * LANES - start);
    uint32_t *const column = (uint32_t *)s->output + start * s->panel_rows + output % wide;
    uint32_t total = 0;
    for (int64_t row = 1, at = 0; row < pass_rows; row++) {
      uint32_t word = 0;
      for (int k = 0; k < PRODUCTS && at < channels; k++, at++) {
        const uint32_t weight = weights[at] + (weights[at] == -128);
        word |= (weight & ((1u << bits) - 1)) << k * bits, total += weight;
      }
      for (int64_t own = row; own < s->panel_rows; own += pass_rows) column[own * pitch] = word;
    }
    for (int64_t own = 0; own < s->panel_rows; own += pass_rows)
      column[own * pitch] = -INPUT_OFFSET * total;
  }
}
