// Plans a dense or grouped convolution: picks the kernel, packs the weights, and cuts the work into
// tasks. It is plain C99, and plans for any build of the kernels.
#include <string.h>

#include "step.h"

// A task's inputs and results, which stay in the second-level cache as the panels go by.
#define BLOCK_BYTES (128 << 10)
#define WINOGRAD_BYTES (600 << 10)
// In multiply-adds of a vector: transforming one vector of weights, and one of a tile's values.
#define WEIGHT_COST 120
#define TILE_COST 300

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
  if (blocks > threads) blocks = ceil_div(blocks, threads) * threads;
  block = ceil_div(ceil_div(items, blocks), multiple) * multiple;
  blocks = ceil_div(items, block);
  if (threads > 1 && blocks < 4 * threads)
    parts = least(panels, threads / gcd(blocks, threads) * ceil_div(wanted, blocks));
  s->block = (int32_t)block, s->parts = (int32_t)parts, s->tasks = (int32_t)(blocks * parts);
}

static int64_t winograd_tiles(const struct step *s) {
  return ceil_div(s->output_height, 4) * ceil_div(s->output_width, 4);
}

static int64_t winograd_block(const struct step *s) {
  return clip(WINOGRAD_BYTES / (36 * 4 * (int64_t)s->channels), 16, 60);
}

static int winograd_is_faster(const struct traits *t, const struct step *s) {
  const int64_t tiles = winograd_tiles(s), inputs = s->channels;
  const int64_t vectors =
      ceil_div(s->outputs, t->lanes * t->winograd_vectors) * t->winograd_vectors;
  if (s->input_type != FLOAT32 || s->groups > 1 || s->kernel_rows != 3 || s->kernel_columns != 3 ||
      s->stride_down + s->stride_across + s->dilation_down + s->dilation_across != 4)
    return 0;
  return inputs * vectors * (36 * tiles + WEIGHT_COST * ceil_div(tiles, winograd_block(s))) +
             TILE_COST * tiles * (ceil_div(inputs, t->lanes) + vectors) <
         9 * inputs * s->output_height * s->output_width * ceil_div(s->outputs, t->lanes);
}

static int plan_winograd(struct planner *p, struct step *s) {
  const int64_t lanes = p->traits->lanes, vectors = p->traits->winograd_vectors;
  const int64_t depth = p->traits->winograd_depth, inputs = s->channels, wide = vectors * lanes;
  const int64_t panels = ceil_div(s->outputs, wide), chunks = ceil_div(inputs, depth);
  const float *weight = (const float *)(const void *)s->weights;
  float *packed = p->zeros(p->context, 4 * panels * inputs * 9 * wide);
  char *bias = p->zeros(p->context, 4 * (s->outputs + wide));
  if (!packed || !bias) return 0;
  for (int64_t output = 0; output < s->outputs; output++)
    for (int64_t input = 0; input < inputs; input++) {
      float *to =
          packed + ((output / wide * inputs + input) * vectors + output % wide / lanes) * 9 * lanes;
      for (int tap = 0; tap < 9; tap++) to[tap * lanes + output % lanes] = *weight++;
    }
  s->kernel = WINOGRAD;
  s->weights = (const char *)packed;
  s->second = memcpy(bias, s->second, 4 * (size_t)s->outputs);
  cut_tasks(s, winograd_tiles(s), winograd_block(s), 2, panels, p->threads, 1);
  // As winograd.h lays them out: weights, products, and inputs, each with a spare line.
  p->scratch_bytes =
      most(p->scratch_bytes,
           36 * (4 * (depth * wide + s->block * (wide + depth * chunks)) + 64 * (2 + chunks)));
  return 1;
}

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

// One output's column of a panel: for each pass its first row, and then a row for each word.
static void pack_output(const struct step *s, int64_t output, const struct product *products,
                        int count, int per_word, uint32_t offset, uint32_t *word, int64_t pitch) {
  const int64_t inputs = s->channels / s->groups,
                taps = (int64_t)s->kernel_rows * s->kernel_columns;
  const int bits = 32 / per_word;
  uint32_t *first_row = word;
  for (const struct product *each = products; each < products + count; each++) {
    if (each->opens_pass) first_row = word, word += pitch;
    if (per_word == 1) memcpy(first_row, s->second + 4 * output, 4);
    for (int64_t tap = 0; tap < taps; tap++)
      for (int64_t input = 0; input < inputs; input += per_word, word += pitch) {
        const int64_t index = (output * inputs + input) * taps + tap;
        if (per_word == 1) memcpy(word, s->weights + 4 * index, 4);
        for (int k = 0; per_word > 1 && k < per_word && input + k < inputs; k++) {
          const uint32_t weight = (uint32_t)weight_byte(s, index + k * taps, each->byte);
          *word |= (weight & ((1u << bits) - 1)) << k * bits;
          *first_row -= offset * weight;
        }
      }
  }
}

static int plan_dense(struct planner *p, struct step *steps) {
  const struct step layer = *steps;
  const struct traits *t = p->traits;
  const int per_word = layer.input_type == FLOAT32 ? 1 : t->products;
  const int64_t words = ceil_div(layer.channels / layer.groups, per_word);
  const int64_t height =
      most(layer.top + layer.height, (layer.output_height - 1) * layer.stride_down +
                                         (layer.kernel_rows - 1) * layer.dilation_down + 1);
  const int64_t width =
      most(layer.left + layer.width, (layer.output_width - 1) * layer.stride_across +
                                         (layer.kernel_columns - 1) * layer.dilation_across + 1);
  const int64_t pixel_bytes = 4 * words * layer.groups, plane_bytes = height * width * pixel_bytes;
  // Without gaps, a kernel row's words are one span.
  const int joined = layer.groups == 1 && layer.dilation_across == 1 ? layer.kernel_columns : 1;
  const int64_t each = layer.outputs / layer.groups, wide = t->tile_vectors * t->lanes;
  const int64_t padded_outputs = ceil_div(each, t->lanes) * t->lanes;
  const int pads = per_word > 1 || height > layer.height || width > layer.width;
  struct product products[4];
  const int count = list_products(&layer, products);
  struct step *s = steps + pads;
  struct span *span;
  uint32_t *packed;

  *s = layer;
  s->width = (int32_t)width, s->channels = (int32_t)(words * layer.groups);
  s->span_count = count * layer.kernel_rows * (layer.kernel_columns / joined);
  s->span_words = (int32_t)(joined * words);
  s->panel_rows = s->span_count * s->span_words + count - (count == 4);
  s->spans = span = p->zeros(p->context, s->span_count * (int64_t)sizeof *span);
  packed = p->zeros(p->context, 4 * padded_outputs * layer.groups * s->panel_rows);
  if (!span || !packed) return 0;
  s->weights = (const char *)packed;
  for (int product = 0; product < count; product++)
    for (int64_t row = 0; row < layer.kernel_rows; row++)
      for (int64_t column = 0; column < layer.kernel_columns; column += joined, span++) {
        const int64_t pixel = row * layer.dilation_down * width + column * layer.dilation_across;
        span->offset_bytes = (int32_t)(products[product].plane * plane_bytes + pixel * pixel_bytes);
        span->opens_pass = products[product].opens_pass && !row && !column;
      }
  for (int64_t output = 0; output < layer.outputs; output++) {
    const int64_t lane = output % each % wide, first = output % each - lane;
    pack_output(&layer, output, products, count, per_word, (uint32_t)t->input_offset,
                packed + (output / each * padded_outputs + first) * s->panel_rows + lane,
                least(wide, padded_outputs - first));
  }
  cut_tasks(s, (int64_t)layer.output_height * layer.output_width,
            clip(BLOCK_BYTES / (pixel_bytes + (int64_t)layer.outputs * size_of(layer.output_type)),
                 48, MOST_BLOCK),
            t->tile_rows, layer.groups * ceil_div(each, wide), p->threads, 4);
  if (!pads) return 1;
  steps->kernel = PREPARE;
  steps->output_height = (int32_t)height, steps->output_width = s->width,
  steps->outputs = s->channels;
  steps->block = (int32_t)ceil_div(TASK_VALUES, width * layer.channels);
  steps->tasks = (int32_t)ceil_div(height, steps->block);
  p->padded_bytes = most(p->padded_bytes, plane_bytes * (1 + (layer.input_type == INT16)));
  return 2;
}

int convloom_plan(struct planner *p, struct step *steps) {
  return winograd_is_faster(p->traits, steps) ? plan_winograd(p, steps) : plan_dense(p, steps);
}
