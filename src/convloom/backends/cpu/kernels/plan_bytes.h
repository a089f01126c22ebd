// Chooses how a dense layer multiplies, and works out what saturation.h needs.

// Activations crowd around their zero point, which is the pad value. A byte form must keep them
// away from its limits. An image's pixels fill their range, and so suit neither.
static int form_of(const struct traits *t, const struct step *s) {
  const int64_t channels = s->channels, window = channels * s->kernel_rows * s->kernel_columns;
  int64_t total = 0;
  if (s->input_type == FLOAT32) return REALS;
  if (!t->is_x86 || t->products == 4 || s->input_type != INT8 || s->weight_type != INT8 ||
      s->groups > 1 || s->is_packed_later || channels < 16 || window > 1 << 15)
    return DOTS;
  for (int64_t channel = 0; channel < channels; channel++)
    total += ((const int8_t *)s->pad_value)[channel];
  if (total <= -48 * channels) return UNSIGNED_BYTES;
  return most(total, -total) <= 24 * channels ? SIGNED_BYTES : DOTS;
}

// The most that two unsigned inputs may add up to, for these weights not to saturate.
static int64_t pair_limit(int64_t first, int64_t second) {
  const int64_t a = most(first, -first), b = most(second, -second);
  if (first * second <= 0) return 510;
  return least(510, 255 + (32767 - 255 * most(a, b)) / least(a, b));
}

static int plan_pairs(struct planner *p, struct step *s, int64_t joined) {
  const int64_t inputs = s->channels, taps = (int64_t)s->kernel_rows * s->kernel_columns;
  const int64_t values = joined * inputs, span_bytes = 64 * ceil_div(values, 32);
  const int8_t *const weights = (const int8_t *)s->weights;
  char *const pairs = p->zeros(p->context, s->span_count * span_bytes);
  if (!(s->pairs = pairs)) return 0;
  for (int64_t output = 0; output < (s->form == UNSIGNED_BYTES ? s->outputs : 1); output++)
    for (int64_t span = 0; span < s->span_count; span++) {
      const int8_t *const own = weights + output * inputs * taps + span * joined;
      int64_t at = 0, before = 0;
      for (int64_t tap = 0; tap < joined; tap++)
        for (int64_t input = 0; input < inputs; input++, at++) {
          char *const record = pairs + span * span_bytes + at / 32 * 64;
          int16_t *const limit = (int16_t *)(void *)(record + 32) + at % 32 / 2;
          const int64_t weight = own[input * taps + tap];
          if (!output) record[at % 32] = 1, *limit = s->form == UNSIGNED_BYTES ? 510 : 128;
          if (at % 2 && most(before + weight, -before - weight) > 128)
            *limit = (int16_t)least(*limit, pair_limit(before, weight));
          before = weight;
        }
    }
  return 1;
}
