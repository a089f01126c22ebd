// Finds where winograd.h pays, and plans for it.

#define WINOGRAD_BYTES (600 << 10)
// In multiply-adds of a vector: transforming one vector of weights, and one of a tile's values.
#define WEIGHT_COST 120
#define TILE_COST 300

static int64_t winograd_tiles(const struct step *s) {
  return ceil_div(s->output_height, 4) * ceil_div(s->output_width, 4);
}

// A pixel's 32-bit words.
static int64_t winograd_words(const struct step *s) {
  return s->input_type == FLOAT32 ? s->channels : 2 * ceil_div(s->channels, 4);
}

static int64_t winograd_block(const struct step *s) {
  return clip(WINOGRAD_BYTES / (36 * 4 * winograd_words(s)), 16, 60);
}

// Whether a layer of integers has a kernel, and no sum of over 26 bits.
static int winograd_is_exact(const struct traits *t, const struct step *s) {
  const int8_t *weight = (const int8_t *)s->weights;
  if (!t->is_x86 || t->products != 2 || s->input_type != INT8 || s->weight_type != INT8) return 0;
  for (int64_t output = 0; output < s->outputs; output++) {
    int64_t total = 0;
    for (int64_t at = 0; at < 9 * (int64_t)s->channels; at++, weight++)
      total += most(*weight, -*weight);
    if (128 * total >= 1 << 25) return 0;
  }
  return 1;
}

static int winograd_is_faster(const struct traits *t, const struct step *s) {
  const int64_t tiles = winograd_tiles(s), words = winograd_words(s);
  const int64_t vectors =
      ceil_div(s->outputs, t->lanes * t->winograd_vectors) * t->winograd_vectors;
  // A byte form takes about three quarters of the time of words.
  const double direct = (s->input_type == FLOAT32 ? 9.0 : 7.0) * words * s->output_height *
                        s->output_width * ceil_div(s->outputs, t->lanes);
  if (s->groups > 1 || s->kernel_rows != 3 || s->kernel_columns != 3 ||
      s->stride_down + s->stride_across + s->dilation_down + s->dilation_across != 4)
    return 0;
  return words * vectors * (36 * tiles + WEIGHT_COST * ceil_div(tiles, winograd_block(s))) +
                 TILE_COST * tiles * (ceil_div(words, t->lanes) + vectors) <
             direct &&
         (s->input_type == FLOAT32 || winograd_is_exact(t, s));
}

static int plan_winograd(struct planner *p, struct step *s) {
  const int64_t lanes = p->traits->lanes, vectors = p->traits->winograd_vectors;
  const int64_t depth = p->traits->winograd_depth, words = winograd_words(s),
                wide = vectors * lanes;
  const int64_t panels = ceil_div(s->outputs, wide), chunks = ceil_div(words, depth);
  const int64_t size = size_of(s->weight_type), per_word = size == 1 ? 2 : 1,
                word_bytes = size * per_word;
  const char *weight = s->weights;
  char *packed = p->zeros(p->context, word_bytes * panels * words * 9 * wide);
  char *bias = size == 1 ? NULL : p->zeros(p->context, 4 * (s->outputs + wide));
  if (!packed || (size > 1 && !bias)) return 0;
  for (int64_t output = 0; output < s->outputs; output++)
    for (int64_t input = 0; input < s->channels; input++) {
      const int64_t vector =
          (output / wide * words + input / per_word) * vectors + output % wide / lanes;
      char *to = packed + (vector * 9 * lanes + output % lanes) * word_bytes + input % per_word;
      for (int tap = 0; tap < 9; tap++, to += lanes * word_bytes, weight += size)
        if (size == 1) *to = *weight;
        else memcpy(to, weight, 4);
    }
  s->kernel = WINOGRAD, s->form = size == 1 ? DOTS : REALS;
  s->weights = packed;
  if (bias) s->second = memcpy(bias, s->second, 4 * (size_t)s->outputs);
  cut_tasks(s, winograd_tiles(s), winograd_block(s), 2, panels, p->threads, 1);
  // As winograd.h lays them out: weights, products, and inputs, each with a spare line.
  p->scratch_bytes =
      most(p->scratch_bytes,
           36 * (4 * (depth * wide + s->block * (wide + depth * chunks)) + 64 * (2 + chunks)));
  return 1;
}
