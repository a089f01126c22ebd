// Squeeze-excite's product of int8, as requantize_x86.h would make it, with no sums in between.

INLINE void quick_product(struct columns columns, const char *input, const ints *weights) {
  const int count = BATCH, residual_type = INT8;
  const struct columns *const c = &columns;
  floats factors[FACTORS][2], shares[2], values[BATCH];
  ints x[BATCH], w[2];
  take_factors(&columns, factors);
  UNROLLED (int i = 0; i < 2; i++) {
    shares[i] = rounded_down(ADDEND) * (1.0f / 256 / 32768);
    w[i] = weights[i * LANES < c->count ? i : 0] & 0xffff;
  }
  for (; c->rows > 0; next_batch(&columns, ALONE), input += 2 * c->output_step) {
    const char *const rows[] = {input, input + (c->rows > 1 ? c->output_step : 0)};
    EACH(values[i], (floats)ON_INTS(madd_epi16, load(INT8, rows[i / 2] + i % 2 * LANES), w[i % 2]))
    bias_batch(c, values, 2, values);
    EACH(values[i], rounded_down(values[i] * OWN(FACTOR)))
    EACH(x[i], floor_of(fused(values[i], shares[i % 2], OWN(OFFSET))))
    store_batch(c, x, INT8);
  }
}

// So many pixels of a POINTWISE step. Returns 0, and does nothing, unless it is such a product,
// and cannot saturate.
OUT_OF_LINE int shared_product(const struct step *s, const char *input, int64_t pixel, int rows) {
  if (s->before.function != PRODUCT || !s->factors || s->may_saturate || !s->shares_residual ||
      s->input_type != INT8 || s->output_type != INT8 || s->residual_type != INT8)
    return 0;
  struct columns c = {s->factors, .output_step = s->channels, .rows = rows, .clamps = s->clamps};
  for (int at = 0; at < s->channels; at += 2 * LANES, c.factors += FACTORS) {
    c.count = min_int(s->channels - at, 2 * LANES);
    c.residual = s->residual + at, c.output = s->output + pixel * s->channels + at;
    quick_product(c, input + at, (const ints *)s->weights + at / LANES);
  }
  return 1;
}
