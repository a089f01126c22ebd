// Convolutions and matrix products.
//
// The unit is a 32-bit word: one float, or the bytes that `dot` takes at once. Weights come in
// panels of up to TILE_VECTORS vectors of outputs, with a row for each word under the window.

#define AHEAD_BYTES 4096

// Prefetches the next panel a little at a time, while this one is in use.
struct prefetch {
  const char *address;
  int64_t step_bytes;
};

// A task's pixels, from `first` on, ready to be multiplied. `lists` is null unless zeros are
// skipped.
struct block {
  int first, tiles, rows, short_tiles;
  const char *pixels[MOST_BLOCK + TILE_ROWS];
  const uint16_t *lists;
  struct outliers outliers;
};

// A panel on its way through a block. Its tile has the sums that await their epilogue.
struct panel {
  const struct block *block;
  int64_t group_bytes;
  const floats *weights;
  struct prefetch prefetch;
  struct finish finish;
  int finishes;
  const uint16_t *list;
  struct tile at;
  const struct outlier *next_outlier;
  floats sums[MOST_TILE_ROWS][TILE_VECTORS] __attribute__((aligned(64)));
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

// A tile's sums. One of the two is used: casts between them would make GCC keep both in the loop.
struct sums {
  floats reals[TILE_ROWS * TILE_VECTORS];
  ints totals[TILE_ROWS][TILE_VECTORS];
};

// Adds the products of each pixel's word at `at`, and a row of the weights.
INLINE void add_word(struct sums *sums, const char *const *pixels, int64_t at,
                     const floats *weights, const int form, const int rows, const int vectors) {
  floats w[TILE_VECTORS];
  UNROLLED (int v = 0; v < vectors; v++) w[v] = weights[v];
  UNROLLED (int row = 0; row < rows; row++) {
    const char *word = pixels[row] + at;
    const floats x = form == REALS ? splat(*(const float *)word) : (floats)splat_word(word);
    UNROLLED (int v = 0; v < vectors; v++) {
      floats *const sum = sums->reals + row * TILE_VECTORS + v;
      ints *const total = &sums->totals[row][v];
      if (form == REALS) *sum = accumulate(*sum, x, w[v]);
      else if (form == DOTS) *total = dot(*total, (ints)x, (ints)w[v]);
      else if (form == UNSIGNED_BYTES) *total = byte_dot(*total, (ints)x, (ints)w[v]);
      else *total = byte_dot(*total, (ints)w[v], (ints)x);
    }
  }
}

INLINE void add_spans(struct sums *sums, const char *const *pixels, const struct span *span,
                      const struct span *last, int64_t span_bytes, int64_t group_bytes,
                      const floats *weights, struct prefetch *prefetch, const int form,
                      const int rows, const int vectors) {
  // A lone pixel has too few sums to hide the latency of a float's addition.
  const int is_split = form == REALS && rows == 1;
  struct sums other;
  UNROLLED (int v = 0; v < vectors; v++) other.reals[v] = splat(0);
  do {
    if (form == DOTS && __builtin_expect(span->opens_pass, 0)) {
      UNROLLED (int row = 0; row < rows; row++)
        UNROLLED (int v = 0; v < vectors; v++)
          sums->totals[row][v] = (sums->totals[row][v] >> 8) + ((const ints *)weights)[v];
      weights += vectors;
    }
    int64_t at = group_bytes + span->offset_bytes;
    const int64_t end = at + span_bytes;
    if (span_bytes & 4)
      add_word(sums, pixels, at, weights, form, rows, vectors), weights += vectors, at += 4;
    for (; at < end; weights += 2 * vectors, prefetch->address += prefetch->step_bytes, at += 8) {
      // A lone pixel waits for its weights, and asks for all of them a little ahead.
      UNROLLED (int byte = 0; byte < 2 * vectors * LANES * 4; byte += 64)
        if (rows == 1) __builtin_prefetch((const char *)weights + AHEAD_BYTES + byte, 0, 2);
      if (rows > 1) __builtin_prefetch(prefetch->address, 0, 2);
      if (rows > 1 && LANES == 16)
        __builtin_prefetch(prefetch->address + prefetch->step_bytes / 2, 0, 2);
      add_word(sums, pixels, at, weights, form, rows, vectors);
      add_word(is_split ? &other : sums, pixels, at + 4, weights + vectors, form, rows, vectors);
    }
  } while (++span < last);
  UNROLLED (int v = 0; v < vectors; v++)
    if (is_split) sums->reals[v] += other.reals[v];
}

INLINE void add_channel(struct sums *sums, const char *const *pixels, int64_t channel,
                        const floats *weights, const int rows, const int vectors) {
  weights += channel * vectors;
  OPAQUE(weights);
  add_word(sums, pixels, 4 * channel, weights, REALS, rows, vectors);
}

// Like add_spans, for a list of zeros.h.
INLINE void add_listed(struct sums *sums, const char *const *pixels, const uint16_t *list,
                       const floats *weights, struct prefetch *prefetch, const int rows,
                       const int vectors) {
  const uint16_t *const end = list + 1 + *list;
  if (*list & 1) add_channel(sums, pixels, *++list, weights, rows, vectors);
  for (list++; list < end; list += 2, prefetch->address += prefetch->step_bytes) {
    __builtin_prefetch(prefetch->address, 0, 2);
    add_channel(sums, pixels, list[0], weights, rows, vectors);
    add_channel(sums, pixels, list[1], weights, rows, vectors);
  }
}

// So many tiles, of which the first `own` rows are wanted. Their sums join the panel's, unless the
// tiles are finished at once.
INLINE void dense_tiles(const struct step *s, struct panel *p, int tiles, int own, const int form,
                        const int skips, const int rows, const int vectors) {
  const uint16_t *list = p->list;
  const int64_t pitch = list_pitch(s);
  const int64_t first = p->at.pixel + p->at.rows, span_bytes = 4 * (int64_t)s->span_words;
  const struct span *const spans = s->spans, *const last = spans + s->span_count;
  const struct finish finish = p->finish;
  const int finishes = form == REALS && p->finishes && own == rows;
  const int32_t *starts = p->block->outliers.starts + (first - p->block->first);
  const char *const *next = p->block->pixels + (first - p->block->first);
  floats(*results)[TILE_VECTORS] = p->sums + p->at.rows;
  int64_t offset = first * finish.row_bytes + 4 * p->at.channel;
  struct prefetch prefetch = p->prefetch;
  if (finishes) p->at.pixel += tiles * own;
  else p->at.rows += tiles * own;
  for (; tiles;
       tiles--, next += own, starts += own, results += own, offset += own * finish.row_bytes) {
    const floats *weights = p->weights;
    const char *pixels[TILE_ROWS];
    struct sums sums;
    OPAQUE(offset);
    UNROLLED (int row = 0; row < rows; row++) {
      pixels[row] = next[row];
      UNROLLED (int byte = 0; byte < vectors * LANES * 4; byte += 64)
        if (form == REALS)
          __builtin_prefetch(finish.output + offset + row * finish.row_bytes + byte, 1);
      UNROLLED (int v = 0; v < vectors; v++)
        if (form == REALS) sums.reals[row * TILE_VECTORS + v] = weights[v];
        else if (form == SIGNED_BYTES)
          sums.totals[row][v] = splat_word((const char *)(starts + row));
        else sums.totals[row][v] = ((const ints *)weights)[v];
    }
    weights += vectors;
    if (skips) add_listed(&sums, pixels, list, weights, &prefetch, rows, vectors), list += pitch;
    else
      add_spans(&sums, pixels, spans, last, span_bytes, p->group_bytes, weights, &prefetch, form,
                rows, vectors);
    if (finishes) {
      finish_in_registers(&finish, sums.reals, offset, rows, vectors, TILE_VECTORS);
      continue;
    }
    UNROLLED (int row = 0; row < rows; row++)
      UNROLLED (int v = 0; v < vectors; v++)
        if (form == REALS) results[row][v] = sums.reals[row * TILE_VECTORS + v];
        else ((ints *)results[row])[v] = sums.totals[row][v];
  }
  p->prefetch.address = prefetch.address, p->list = list;
}

// Each tile shape is specialised, so that its sums stay in registers. Fewer rows round up.
#define SHAPE(FORM, ROWS, VECTORS)                                   \
  if (VECTORS <= TILE_VECTORS && rows <= ROWS && vectors == VECTORS) \
    return dense_tiles(s, p, tiles, rows, FORM, skips, ROWS, VECTORS);
#define SHAPES(NAME, FORM, SKIPS)                                                     \
  OUT_OF_LINE void NAME(const struct step *s, struct panel *p, int tiles, int rows) { \
    const int vectors = ceil_div(p->at.count, LANES), skips = SKIPS;                  \
    SHAPE(FORM, 1, TILE_VECTORS)                                                      \
    SHAPE(FORM, TILE_ROWS - 1, TILE_VECTORS)                                          \
    SHAPE(FORM, TILE_ROWS, 4)                                                         \
    SHAPE(FORM, TILE_ROWS, 3)                                                         \
    SHAPE(FORM, TILE_ROWS, 2)                                                         \
    SHAPE(FORM, TILE_ROWS, 1)                                                         \
  }
SHAPES(listed_tiles, REALS, 1)
SHAPES(real_tiles, REALS, 0)
SHAPES(dot_tiles, DOTS, 0)
SHAPES(unsigned_tiles, UNSIGNED_BYTES, 0)
SHAPES(signed_tiles, SIGNED_BYTES, 0)
#undef SHAPES
#undef SHAPE

INLINE void flush(const struct step *s, struct panel *p) {
#if HAS_BYTE_FORMS
  const int first = p->at.pixel - p->block->first;
  p->next_outlier = mend(s, p->next_outlier, p->block->outliers.end, p->weights,
                         ceil_div(p->at.count, LANES), first, first + p->at.rows, p->sums);
#endif
  epilogue(s, p->sums[0], p->at);
  p->at.pixel += p->at.rows, p->at.rows = 0;
}

OUT_OF_LINE void multiply(const struct step *s, struct panel *p, int tiles, int rows) {
  for (int some; tiles; tiles -= some) {
    if (p->at.rows + TILE_ROWS > MOST_TILE_ROWS) flush(s, p);
    p->finishes = p->finish.function != ANY && !p->at.rows && p->at.count % LANES == 0;
    // Whole tiles that are finished at once need no room for their sums.
    some = p->finishes && s->form == REALS && rows == TILE_ROWS
               ? tiles
               : min_int(tiles, (MOST_TILE_ROWS - p->at.rows) / TILE_ROWS);
    if (p->list) listed_tiles(s, p, some, rows);
    else if (s->form == REALS) real_tiles(s, p, some, rows);
    else if (s->form == DOTS || !HAS_BYTE_FORMS) dot_tiles(s, p, some, rows);
    else if (s->form == UNSIGNED_BYTES) unsigned_tiles(s, p, some, rows);
    else signed_tiles(s, p, some, rows);
  }
}

// The tiles are as equal as can be: the last few have a row less.
static void prepare_block(const struct step *s, int first, int count, char *scratch,
                          struct block *b) {
  b->first = first, b->tiles = ceil_div(count, TILE_ROWS), b->rows = ceil_div(count, b->tiles);
  b->short_tiles = b->tiles * b->rows - count;
  prepare(s, first, count, scratch, b->pixels);
  for (int at = count; at < count + TILE_ROWS; at++) b->pixels[at] = b->pixels[0];
  b->outliers.first = b->outliers.end = NULL;
#if HAS_BYTE_FORMS
  if (s->form > DOTS) find_outliers(s, b->pixels, count, scratch, &b->outliers);
#endif
  uint16_t *const lists = (uint16_t *)(scratch + s->pitch_bytes);
  const int skips = s->skips_zeros && count > 1 &&
                    find_zeros(s, b->pixels, b->tiles, b->rows, b->short_tiles, lists);
  b->lists = skips ? lists : NULL;
}

// One of `parts` shares of the panels.
static void multiply_block(const struct step *s, const struct block *b, int part, int parts) {
  const int wide = TILE_VECTORS * LANES, each = s->outputs / s->groups,
            panels = ceil_div(each, wide);
  const int64_t all = (int64_t)s->groups * panels;
  const int64_t group_bytes = (int64_t)(s->channels / s->groups) * prepared_bytes(s->form);
  const int first = all * part / parts, last = all * (part + 1) / parts;
  const int ahead_bytes = min_int(
      2 * sizeof(floats), ceil_div((b->lists ? 3 : 2) * TILE_VECTORS * sizeof(floats), b->tiles));
  struct panel p;
  p.finish = finish_of(s), p.block = b;
  for (int index = first, group = first / panels, panel = first % panels; index < last;
       index++, panel++) {
    if (panel == panels) group++, panel = 0;
    p.at = (struct tile){b->first, 0, group * each + panel * wide,
                         min_int(wide, each - panel * wide), TILE_VECTORS};
    const int vectors = ceil_div(p.at.count, LANES);
    p.next_outlier = b->outliers.first, p.list = b->lists;
    p.group_bytes = group * group_bytes;
    p.weights = (const floats *)s->weights +
                ((int64_t)group * ceil_div(each, LANES) + panel * TILE_VECTORS) * s->panel_rows;
    p.prefetch = (struct prefetch){(const char *)(p.weights + (int64_t)vectors * s->panel_rows),
                                   ahead_bytes};
    multiply(s, &p, b->tiles - b->short_tiles, b->rows);
    if (b->short_tiles) multiply(s, &p, b->short_tiles, b->rows - 1);
    if (p.at.rows) flush(s, &p);
  }
}

// The block of the thread's last task, which is -1 for none, may serve again.
static void dense(const struct step *s, int task, int last_task, char *scratch, struct block *b) {
  const int first = task / s->parts * s->block;
  if (last_task < 0 || b->first != first)
    prepare_block(s, first, min_int(s->block, s->output_height * s->output_width - first), scratch,
                  b);
  multiply_block(s, b, task % s->parts, s->parts);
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
