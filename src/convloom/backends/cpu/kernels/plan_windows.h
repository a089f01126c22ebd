// Picks the quicker kernels that some WINDOW steps of integers have.

// Whether the weights of every tap are the same, as a pool's are.
static int is_uniform(const struct step *s) {
  const size_t row_bytes = 4 * (size_t)s->channels;
  const size_t taps = (size_t)s->kernel_rows * (size_t)s->kernel_columns;
  return s->weight_type == INT8 &&
         !memcmp(s->weights, s->weights + row_bytes, (taps - 1) * row_bytes);
}

// Two vectors, for two taps. A tap before the first is zero.
static int16_t *pack_pair(const struct step *s, int lanes, int64_t first_channel, int first_tap,
                          int second_tap, int16_t *to) {
  const int32_t *const weights = (const int32_t *)(const void *)s->weights;
  for (int lane = 0; lane < 2 * lanes; lane++, to += 2) {
    const int64_t channel = first_channel + lane % lanes / 4 * 8 + lane / lanes * 4 + lane % 4;
    if (channel >= s->channels) continue;
    if (first_tap >= 0) to[0] = (int16_t)weights[first_tap * (int64_t)s->channels + channel];
    to[1] = (int16_t)weights[second_tap * (int64_t)s->channels + channel];
  }
  return to;
}

// As depthwise_x86.h takes them: the weights, and a whole row of the pad value.
static int plan_sliding(struct planner *p, struct step *s) {
  const int side = s->kernel_rows, stride = s->stride_down, lanes = p->traits->lanes;
  const int64_t channels = s->channels, wide = 2 * lanes;
  int16_t *const packed =
      p->zeros(p->context, 2 * (side * side + 1) * ceil_div(channels, wide) * wide);
  char *const padding = p->zeros(p->context, channels * s->width);
  int16_t *to = packed;
  if (!packed || !padding) return 0;
  for (int64_t channel = 0; channel < channels; channel += wide) {
    for (int column = side - stride; column < side; column++)
      for (int tap = 0; tap < (side - 1) * side; tap += 2 * side)
        for (int j = column; j >= 0; j -= stride)
          to = pack_pair(s, lanes, channel, tap + j, tap + side + j, to);
    for (int j = side - 1, tap = (side - 1) * side; j >= 0; j -= 2)
      to = pack_pair(s, lanes, channel, j ? tap + j - 1 : -1, tap + j, to);
  }
  for (int64_t x = 0; x < s->width; x++)
    memcpy(padding + x * channels, s->pad_value, (size_t)channels);
  s->kernel = SLIDING, s->weights = (const char *)packed, s->pad_value = padding;
  return 1;
}

static int plan_window(struct planner *p, struct step *s) {
  const int side = s->kernel_rows, stride = s->stride_down, height = s->output_height;
  s->is_uniform = is_uniform(s);
  if (s->first_row || s->tasks < height || s->first_column || s->last_column < s->output_width ||
      s->kernel_columns != side || s->stride_across != stride || s->weight_type != INT8)
    return 1;
  if (side == 1 && stride == 1 && height == s->height && s->output_width == s->width && !s->top &&
      !s->left)
    s->kernel = POINTWISE;
  else if (!p->traits->is_x86 || s->input_type != INT8 || (side != 3 && side != 5) || stride > 2 ||
           s->dilation_down + s->dilation_across > 2)
    return 1;
  else if (!plan_sliding(p, s)) return 0;
  // Small maps take several rows at once, which share an epilogue.
  cut_tasks(s, height, clip(112 / s->output_width, 1, MOST_TASK_ROWS), 1, 1, 1, 1);
  s->block = (int32_t)least(s->block, ceil_div(height, p->threads));
  s->tasks = (int32_t)ceil_div(height, s->block);
  return 1;
}
