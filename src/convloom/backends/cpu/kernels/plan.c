// Plans a convolution or a pool: picks the kernel, packs the weights, and cuts the work into
// tasks. It is plain C99, and plans for any build of the kernels.
#include <string.h>

#include "step.h"

// A task's inputs and results, which stay in the second-level cache as the panels go by.
#define BLOCK_BYTES (128 << 10)
// A task of very wide windows takes fewer pixels, so that its copies need no more than this.
#define SCRATCH_BYTES (8 << 20)

static int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t clip(int64_t x, int64_t low, int64_t high) { return least(most(x, low), high); }
static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }
static int size_of(int type) { return type == FLOAT32 ? 4 : type == INT16 ? 2 : 1; }

// Tasks for all threads: equal blocks of pixels or tiles, times slices of the weight panels.
static void cut_tasks(struct step *s, int64_t items, int64_t block, int multiple, int64_t panels,
                      int threads, int wanted) {
  int64_t blocks = ceil_div(items, block), parts = 1;
  // A thread that has pixels of its own finds them in its cache.
  if (blocks > threads || (wanted > 1 && items >= 24 * threads))
    blocks = ceil_div(blocks, threads) * threads;
  if (wanted > 1 && items < 50 * threads) multiple = 1;
  block = ceil_div(ceil_div(items, blocks), multiple) * multiple;
  blocks = ceil_div(items, block);
  if (threads > 1 && blocks < 4 * threads)
    parts = least(panels, threads / gcd(blocks, threads) * ceil_div(wanted, blocks));
  s->block = (int32_t)block, s->parts = (int32_t)parts, s->tasks = (int32_t)(blocks * parts);
}

#include "plan_bytes.h"
#include "plan_factors.h"
#include "plan_windows.h"
#include "plan_winograd.h"

// A byte plane of the input, times a byte of the weights. The least significant come first, and
// those of equal significance make one pass.
struct product {
  int plane, byte, opens_pass;
};

static int list_products(const struct step *s, struct product *products) {
  const int planes = 1 + (s->input_type == INT16), bytes = 1 + (s->weight_type == INT16);
  int count = 0;
  for (int rank = 0; rank < planes + bytes - 1; rank++)
    for (int byte = 0, first = count; byte < bytes; byte++)
      if (byte <= rank && rank - byte < planes) {
        products[count] = (struct product){rank - byte, byte, count == first};
        count++;
      }
  return count;
}

// An int16 weight is 256 * high + low, and both bytes are signed.
static int32_t weight_byte(const struct step *s, int64_t index, int byte) {
  int32_t weight, high;
  if (s->weight_type == INT8) return ((const int8_t *)s->weights)[index];
  weight = ((const int16_t *)(const void *)s->weights)[index];
  high = (weight + 32768 + 128) / 256 - 128;
  return byte ? high : weight - 256 * high;
}

// One output's column of a panel: for each pass its first row, and then a row for each word. A span
// has `joined` taps.
static void pack_output(const struct step *s, int64_t output, const struct product *products,
                        int count, int joined, int per_word, uint32_t offset, uint32_t *word,
                        int64_t pitch) {
  const int64_t inputs = s->channels / s->groups,
                taps = (int64_t)s->kernel_rows * s->kernel_columns;
  const int bits = 32 / per_word;
  uint32_t *first_row = word;
  for (const struct product *each = products; each < products + count; each++) {
    int filled = 0;
    if (each->opens_pass) first_row = word, word += pitch;
    if (per_word == 1) memcpy(first_row, s->second + 4 * output, 4);
    for (int64_t tap = 0; tap < taps; tap++) {
      for (int64_t input = 0; input < inputs; input++) {
        const int64_t index = (output * inputs + input) * taps + tap;
        if (per_word == 1) {
          memcpy(word, s->weights + 4 * index, 4);
        } else {
          const uint32_t weight = (uint32_t)weight_byte(s, index, each->byte);
          *word |= ((weight + 128 * (s->form == SIGNED_BYTES)) & ((1u << bits) - 1))
                   << filled * bits;
          *first_row -= offset * weight;
        }
        if (++filled == per_word) filled = 0, word += pitch;
      }
      if (filled && (tap + 1) % joined == 0) filled = 0, word += pitch;
    }
  }
}

static int64_t extent(int64_t taps, int64_t dilation) { return (taps - 1) * dilation + 1; }

static int is_padded(const struct step *s) {
  const int64_t bottom = (int64_t)(s->output_height - 1) * s->stride_down;
  const int64_t right = (int64_t)(s->output_width - 1) * s->stride_across;
  return s->top || s->left || bottom + extent(s->kernel_rows, s->dilation_down) > s->height ||
         right + extent(s->kernel_columns, s->dilation_across) > s->width;
}

// A row of the scratch memory for a task of `block` pixels, as prepare.h fills it.
static int64_t pitch_bytes(const struct step *s, int64_t block, int64_t pixel_bytes) {
  const int64_t runs = least(s->output_height, ceil_div(block - 1, s->output_width) + 1);
  const int64_t columns = (block - 1) * s->stride_across + 1 +
                          runs * (extent(s->kernel_columns, s->dilation_across) - 1);
  return (ceil_div(columns * pixel_bytes, 64) + 1) * 64;
}

// Only then may zeros be skipped, since zero times infinity is not zero.
static int has_finite_weights(const struct step *s, int64_t count) {
  const float *const weights = (const float *)(const void *)s->weights;
  for (int64_t at = 0; at < count; at++)
    if (weights[at] - weights[at] != 0) return 0;
  return 1;
}

// With few outputs, looking for zeros would not pay.
static int may_skip_zeros(const struct traits *t, const struct step *s) {
  return s->form == REALS && s->groups == 1 && s->kernel_rows * s->kernel_columns == 1 &&
         s->channels >= 32 && s->channels <= 60000 && s->outputs >= 4 * t->lanes &&
         has_finite_weights(s, (int64_t)s->outputs * s->channels);
}

static int plan_dense(struct planner *p, struct step *s) {
  const struct traits *t = p->traits;
  const int form = s->form = form_of(t, s);
  const int per_word = form == REALS ? 1 : form == DOTS ? t->products : 4;
  const int copies = is_padded(s) || (form == SIGNED_BYTES ? s->kernel_rows > 1 : form != REALS);
  const int64_t pixel_bytes = (int64_t)s->channels * 4 / per_word;
  const int64_t scratch_rows = (int64_t)s->kernel_rows * (1 + (s->input_type == INT16));
  // Without gaps, a kernel row's words are one span.
  const int joined = s->groups == 1 && s->dilation_across == 1 ? s->kernel_columns : 1;
  const int64_t each = s->outputs / s->groups, wide = t->tile_vectors * t->lanes;
  const int64_t padded_outputs = ceil_div(each, t->lanes) * t->lanes;
  // The least takes a map of 7x7 whole, so that its many weights are read once.
  int64_t block = clip(BLOCK_BYTES / (pixel_bytes * (copies ? scratch_rows : 1) +
                                      (int64_t)s->outputs * size_of(s->output_type)),
                       54, MOST_BLOCK);
  struct product products[4];
  const int count = list_products(s, products);
  int64_t row_bytes = s->dilation_down * pixel_bytes * s->width;
  struct span *span;
  uint32_t *packed;

  while (copies && block > 1 && scratch_rows * pitch_bytes(s, block, pixel_bytes) > SCRATCH_BYTES)
    block /= 2;
  cut_tasks(s, (int64_t)s->output_height * s->output_width, block,
            block < t->tile_rows ? 1 : t->tile_rows, s->groups * ceil_div(each, wide), p->threads,
            12);
  if (copies) {
    row_bytes = pitch_bytes(s, s->block, pixel_bytes);
    if (scratch_rows * row_bytes > INT32_MAX) return 0;
    s->pitch_bytes = (int32_t)row_bytes;
  }
  s->span_count = count * s->kernel_rows * (s->kernel_columns / joined);
  s->span_words = (int32_t)ceil_div((int64_t)joined * (s->channels / s->groups), per_word);
  s->panel_rows = s->span_count * s->span_words + count - (count == 4);
  s->spans = span = p->zeros(p->context, s->span_count * (int64_t)sizeof *span);
  packed = p->zeros(p->context, 4 * padded_outputs * s->groups * s->panel_rows);
  if (!span || !packed || (form > DOTS && !plan_pairs(p, s, joined))) return 0;
  // After the copies comes room for each word to be an outlier, or for each tile's list.
  s->skips_zeros = may_skip_zeros(t, s);
  p->scratch_bytes =
      most(p->scratch_bytes,
           scratch_rows * s->pitch_bytes + (form > DOTS) * 12 * (int64_t)s->block * s->panel_rows +
               s->skips_zeros * 2 * ceil_div(s->block, t->tile_rows) * (s->channels + LIST_SPARE));
  for (int product = 0; product < count; product++)
    for (int64_t row = 0; row < s->kernel_rows; row++)
      for (int64_t column = 0; column < s->kernel_columns; column += joined, span++) {
        span->offset_bytes =
            (int32_t)((products[product].plane * s->kernel_rows + row) * row_bytes +
                      column * s->dilation_across * pixel_bytes);
        span->opens_pass = product && products[product].opens_pass && !row && !column;
      }
  for (int64_t output = 0; output < s->outputs; output++) {
    const int64_t lane = output % each % wide, first = output % each - lane;
    pack_output(s, output, products, count, joined, per_word,
                form == UNSIGNED_BYTES ? 128 : (uint32_t)t->input_offset,
                packed + (output / each * padded_outputs + first) * s->panel_rows + lane,
                least(wide, padded_outputs - first));
  }
  s->weights = (const char *)packed;
  return 1;
}

int convloom_plan(struct planner *p, struct step *s) {
  const int requantizes = s->input_type != FLOAT32 && s->mode <= MAC_WIDE;
  if (requantizes && p->traits->is_x86 && !plan_factors(p, s)) return 0;
  if (s->kernel == WINDOW && s->mode == MAC && !requantizes)
    s->skips_zeros =
        has_finite_weights(s, (int64_t)s->kernel_rows * s->kernel_columns * s->channels);
  if (s->kernel != DENSE) return !requantizes || plan_window(p, s);
  return winograd_is_faster(p->traits, s) ? plan_winograd(p, s) : plan_dense(p, s);
}
