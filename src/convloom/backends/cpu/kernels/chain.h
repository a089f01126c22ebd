// Layers that take turns row by row, so that the maps between them stay in the cache.
//
// The `parts` steps after a CHAIN step are its layers, and have no tasks of their own. Each but the
// first reads a ring of `ring_rows` rows in the scratch memory. A task is `block` rows of the last.

struct chain {
  struct step layers[LONGEST_CHAIN];
  int next_rows[LONGEST_CHAIN], count;
  char *scratch;
  struct block *block;
};

// Makes those of a layer's rows from `first` to `last` that it has not made yet.
static void make_rows(struct chain *c, int index, int first, int last) {
  struct step *const s = c->layers + index;
  const int64_t row_bytes = (int64_t)s->output_width * s->outputs * size_of(s->output_type);
  const int width = s->output_width;
  last = min_int(last, s->output_height - 1);
  for (int y = first > c->next_rows[index] ? first : c->next_rows[index]; y <= last; y++) {
    const int top = y * s->stride_down - s->top;
    if (index) make_rows(c, index - 1, top, top + s->ring_rows - 1);
    // Where the map would start, for this row to fall into its place in the ring.
    if (index + 1 < c->count)
      s->output =
          (char *)((uintptr_t)s[1].input - (uintptr_t)((y - y % s[1].ring_rows) * row_bytes));
    if (s->kernel != DENSE) window_rows(s, y, y + 1);
    for (int x = 0, left = s->kernel == DENSE ? ceil_div(width, s->block) : 0; left; left--) {
      const int count = ceil_div(width - x, left);
      prepare_block(s, y * width + x, count, c->scratch, c->block);
      multiply_block(s, c->block, 0, 1);
      x += count;
    }
    c->next_rows[index] = y + 1;
  }
}

// If it `continues` the thread's last task, the rings still have the rows that both need.
static void chain(const struct step *s, int first, int last, int continues, char *scratch,
                  struct block *block) {
  struct chain c;
  c.count = s->parts;
  for (int index = 0; index < c.count; index++) {
    struct step *const layer = memcpy(c.layers + index, s + 1 + index, sizeof *s);
    c.next_rows[index] = 0;
    if (!index) continue;
    layer->input = scratch;
    scratch += layer->ring_bytes;
  }
  c.scratch = scratch, c.block = block;
  for (int index = c.count - 1, next = first; continues && index && next > 0; index--) {
    const struct step *const layer = c.layers + index;
    next = min_int((next - 1) * layer->stride_down - layer->top + layer->ring_rows, layer->height);
    c.next_rows[index - 1] = next > 0 ? next : 0;
  }
  make_rows(&c, c.count - 1, first, last - 1);
}
