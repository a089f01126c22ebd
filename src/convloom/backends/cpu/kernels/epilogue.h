// Epilogues: activate or requantize a tile of sums, add the residual, and store the results.

// Where a tile goes: `rows` pixels that follow each other, and `count` channels of each. Its sums
// lie `pitch` vectors from row to row, with room for a whole number of batches of rows.
struct tile {
  int64_t pixel;
  int rows, channel, count, pitch;
};
#define MOST_TILE_ROWS (LANES == 16 ? 36 : 60)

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
    int row = 0;
    for (; (before == SILU || before == SIGMOID) && row + BATCH <= at.rows; row += BATCH) {
      floats x[BATCH];
      logistics(before, sums + row * at.pitch, at.pitch, x, BATCH);
      UNROLLED (int i = 0; i < BATCH; i++, offset += row_bytes) {
        if (residual) x[i] += *(const floats *)(residual + offset);
        store(FLOAT32, output + offset, (ints)x[i], at.count);
      }
    }
    for (; row < at.rows; row++, offset += row_bytes) {
      floats x = activate(&first, before, sums[row * at.pitch], at.channel);
      if (residual) x += *(const floats *)(residual + offset);
      store(FLOAT32, output + offset, (ints)activate(&second, after, x, at.channel), at.count);
    }
  }
}

// The common cases get loops of their own.
OUT_OF_LINE void activate_floats(const struct step *s, const floats *sums, struct tile at) {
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

INLINE void epilogue(const struct step *s, const floats *sums, struct tile at) {
  if (s->output_type == FLOAT32) activate_floats(s, sums, at);
  else requantize(s, sums, at.pixel, at.rows, at.channel, at.count, at.pitch);
}

// An epilogue that is short enough to run on a kernel's registers: a residual and a CLIP, or a
// HARD_SWISH. Any other has the function ANY.
struct finish {
  int function;
  float low, high;
  // Copies of the step's, which no store can change.
  int64_t row_bytes;
  const char *residual;
  char *output;
};

INLINE struct finish finish_of(const struct step *s) {
  const int is_first = s->before.function != IDENTITY;
  const struct activation *const a = is_first ? &s->before : &s->after;
  struct finish finish = {ANY, a->low, a->high, 4 * (int64_t)s->outputs, s->residual, s->output};
  if (s->output_type != FLOAT32 || (is_first && (s->residual || s->after.function != IDENTITY)))
    return finish;
  if (a->function <= CLIP || (a->function == HARD_SWISH && !s->residual))
    finish.function = a->function;
  return finish;
}

// Stores whole vectors, from `offset` bytes into the output on.
INLINE void finish_in_registers(const struct finish *finish, const floats *sums, int64_t offset,
                                const int rows, const int vectors, const int pitch) {
  const int64_t row_bytes = finish->row_bytes;
  const floats low = splat(finish->low), high = splat(finish->high);
  const char *const residual = finish->residual;
  char *const output = finish->output;
#define STORE(result)                                            \
  UNROLLED (int row = 0; row < rows; row++, offset += row_bytes) \
    UNROLLED (int v = 0; v < vectors; v++) {                     \
      OPAQUE(offset);                                            \
      const floats x = sums[row * pitch + v];                    \
      ((floats *)(output + offset))[v] = result;                 \
    }
  if (finish->function == HARD_SWISH) {
    STORE(hard_swish(x))
  } else if (finish->function == IDENTITY && residual) {
    STORE(x + ((const floats *)(residual + offset))[v])
  } else if (finish->function == IDENTITY) {
    STORE(x)
  } else if (residual) {
    STORE(min_floats(max_floats(x + ((const floats *)(residual + offset))[v], low), high))
  } else {
    STORE(min_floats(max_floats(x, low), high))
  }
#undef STORE
}
