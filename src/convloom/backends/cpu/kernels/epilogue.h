// Epilogues: activate or requantize a tile of sums, add the residual, and store the results.

// Where a tile goes: `rows` pixels that follow each other, and `count` channels of each. Its sums
// lie `pitch` vectors from row to row.
struct tile {
  int64_t pixel;
  int rows, channel, count, pitch;
};

#include "activation.h"
#include "requantize.h"

INLINE void activate_tile(const struct step *s, const floats *sums, struct tile at,
                          const int before, const int after) {
  // Copies, which no store can change.
  const struct activation first = s->before, second = s->after;
  const int64_t row_bytes = 4 * (int64_t)s->outputs;
  const char *const residual = s->residual;
  char *const output = s->output;
  for (; at.count > 0; at.count -= LANES, at.channel += LANES, sums++) {
    int64_t offset = at.pixel * row_bytes + 4 * at.channel;
    for (int row = 0; row < at.rows; row++, offset += row_bytes) {
      floats x = activate(&first, before, sums[row * at.pitch], at.channel);
      if (residual) x += *(const floats *)(residual + offset);
      store(FLOAT32, output + offset, (ints)activate(&second, after, x, at.channel), at.count);
    }
  }
}

// The common cases get loops of their own.
OUT_OF_LINE void epilogue(const struct step *s, const floats *sums, struct tile at) {
  if (s->output_type != FLOAT32) return requantize(s, sums, at);
#define CASE(BEFORE, AFTER)                                       \
  if (s->before.function == BEFORE && s->after.function == AFTER) \
    return activate_tile(s, sums, at, BEFORE, AFTER);
  CASE(IDENTITY, IDENTITY)
  CASE(CLIP, IDENTITY)
  CASE(LEAKY, IDENTITY)
  CASE(SILU, IDENTITY)
  CASE(SIGMOID, IDENTITY)
  CASE(HARD_SWISH, IDENTITY)
  CASE(IDENTITY, CLIP)
#undef CASE
  activate_tile(s, sums, at, ANY, ANY);
}
