// A program's float layers, which work in double precision and round once, as the reference does.

// exp(x) to about 1 ULP, for x within 700 of 0.
INLINE void exponentiate(doubles *values) {
  const doubles x = *values;
  typedef uint64_t longs VECTOR(uint64_t);
  const double rounder = 0x1.8p52 + 1023;
  const doubles twos = x * 1.4426950408889634 + rounder, whole = twos - rounder;
  const doubles r = x - whole * 0x1.62e42feep-1 - whole * 0x1.a39ef35793c76p-33;
  const doubles r2 = r * r, r4 = r2 * r2;
  // Taylor's series, in short chains.
  const doubles low = (1 / 2.0 + r * (1 / 6.0)) + r2 * (1 / 24.0 + r * (1 / 120.0));
  const doubles middle = (1 / 720.0 + r * (1 / 5040.0)) + r2 * (1 / 40320.0 + r * (1 / 362880.0));
  const doubles high =
      (1 / 3628800.0 + r * (1 / 39916800.0)) + r2 * (1 / 479001600.0 + r * (1 / 6227020800.0));
  *values = (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * (doubles)((longs)twos << 52);
}

// A row is `width` values.
static void exact_sigmoid(const struct step *s, int64_t first, int64_t last) {
  for (int64_t at = first * s->width; at < last * s->width; at += LANES) {
    const floats x = within(*(const floats *)(s->input + 4 * at), 700);
    doubles power = __builtin_convertvector(-x, doubles);
    exponentiate(&power);
    store(FLOAT32, s->output + 4 * at, (ints) __builtin_convertvector(1 / (1 + power), floats),
          last * s->width - at);
  }
}

// As `softmax` of elementwise.h, for up to EXACT_TERMS `channels`.
static void exact_softmax(const struct step *s, int64_t first, int64_t last) {
  const int64_t terms = s->channels, width = s->width;
  double powers[EXACT_TERMS + LANES] = {0};
  for (int64_t row = first; row < last; row++)
    for (int64_t set = row * terms * width; set < (row * terms + 1) * width; set++) {
      const float *const input = (const float *)s->input + set;
      float most = input[0];
      double total = 0;
      for (int64_t at = 1; at < terms; at++)
        most = input[at * width] > most ? input[at * width] : most;
      for (int64_t at = 0; at < terms; at++) {
        const double x = (double)input[at * width] - most;
        powers[at] = x < -700 ? -700 : x;
      }
      for (int64_t at = 0; at < terms; at += LANES) exponentiate((doubles *)(powers + at));
      for (int64_t at = 0; at < terms; at++) total += powers[at];
      for (int64_t at = 0; at < terms; at += LANES) *(doubles *)(powers + at) /= total;
      for (int64_t at = 0; at < terms; at++) ((float *)s->output)[set + at * width] = powers[at];
    }
}

// Each row's `channels` values times `scales`, summed, plus the scale that follows them.
static void exact_sum(const struct step *s, int64_t first, int64_t last) {
  const int64_t terms = s->channels;
  for (int64_t row = first; row < last; row++) {
    double total = 0;
    for (int64_t at = 0; at < terms; at++)
      total += ((const float *)s->input)[row * terms + at] * s->scales[at];
    ((float *)s->output)[row] = total + s->scales[terms];
  }
}
