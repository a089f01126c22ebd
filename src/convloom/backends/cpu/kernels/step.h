// The interface between Python and the kernels. abi.py reads the enums and structs of this file.
//
// Maps are (rows, columns, channels). Every array has 64 bytes to spare at its end, so a load may
// take a whole vector. The input of INTERLEAVE or QUANTIZE may be a user's, and has none. Stores
// are exact.
#include <stdint.h>

// The size of a task of the cheapest kernels: enough to hide the cost of scheduling it.
#define TASK_VALUES 16384
// The most pixels of a DENSE task.
#define MOST_BLOCK 192
// The most rows of a SLIDING or POINTWISE task.
#define MOST_TASK_ROWS 8
#define LIST_SPARE 24
#define LONGEST_CHAIN 6
// The most values that a program's softmax may have.
#define EXACT_TERMS 1024
// An activation's table has so many entries, and then one of zero.
#define TABLE_ENTRIES 256

enum kernel {
  DENSE,
  WINOGRAD,
  WINDOW,
  SLIDING,
  POINTWISE,
  CHAIN,
  PACK,
  ELEMENTWISE,
  SOFTMAX,
  ROW_MAXIMUM,
  MOVE,
  INTERLEAVE,
  QUANTIZE,
  DEQUANTIZE,
  EXACT_ELEMENTWISE,
  EXACT_SIGMOID,
  EXACT_SOFTMAX,
  EXACT_SUM
};
enum type { FLOAT32, INT8, INT16 };
enum mode { MAC, MAC_WIDE, MEAN, MAXIMUM, MINIMUM, ADD, SUB, MUL, DIV, COPY };
// How a DENSE step multiplies: integers by `dot`, or on x86 as saturation.h describes.
enum form { REALS, DOTS, UNSIGNED_BYTES, SIGNED_BYTES };
enum function {
  IDENTITY,
  CLIP,
  LEAKY,
  SIGMOID,
  SILU,
  HARD_SWISH,
  HARD_SIGMOID,
  MISH,
  TANH,
  SOFTPLUS,
  ELU,
  GELU,
  GELU_TANH,
  TABLE,
  SCALED_TABLE,
  PRODUCT,
  PARABOLA
};
// The rows of an integer epilogue's coefficients. One of the two shifts is zero.
enum coefficient {
  BIAS,
  SHIFT_LEFT,
  SHIFT_RIGHT,
  MULTIPLIER,
  SLOPE,
  RESIDUAL_MULTIPLIER,
  RESIDUAL_ZERO_POINT,
  ZERO_POINT,
  LOW,
  HIGH,
  COEFFICIENTS
};

// `factors` has a record of these rows for each two vectors of a group's outputs. They are floats
// unless they are called whole. An int8 layer's clamps are bytes, which fill a vector.
enum factor_row {
  WHOLE_BIAS,
  WHOLE_MASK,
  FACTOR,
  LEAST,
  MOST,
  GAIN,
  CLAMP_GAIN,
  OFFSET,
  WHOLE_LOW,
  WHOLE_HIGH,
  WHOLE_RESIDUAL,
  RESIDUAL_FACTOR,
  FACTORS
};

union factor {
  float real;
  int32_t whole;
};

struct activation {
  int32_t function;
  float low, high, offset;
  const float *slopes;
};

// Words that lie side by side under a window, such as one kernel row.
struct span {
  int32_t offset_bytes;
  // Shift the sums right by a byte, and add a row of the weights. The first pass needs no mark.
  int32_t opens_pass;
};

struct step {
  int32_t kernel, mode, tasks;
  int32_t input_type, output_type, residual_type, weight_type;
  const char *input, *second, *residual, *weights, *pad_value;
  char *output;

  int32_t height, width, channels, groups;
  int32_t output_height, output_width, outputs;
  int32_t kernel_rows, kernel_columns, stride_down, stride_across, dilation_down, dilation_across;
  int32_t top, left;

  // A task takes `block` pixels, tiles or rows, and one of `parts` shares of the panels.
  int32_t block, parts;
  // A layer within a CHAIN keeps only so many of its input's rows.
  int32_t ring_rows, ring_bytes;
  // DENSE. `pitch_bytes` is the size of a row of the scratch memory, or 0 if that is not used.
  const struct span *spans;
  int32_t span_count, span_words, panel_rows, pitch_bytes;
  // A PACK step gives the weights if `is_packed_later`. `pairs` is for saturation.h.
  int32_t form, is_packed_later, skips_zeros;
  const void *pairs;
  // WINDOW: the part of the output to make, and whether all taps have the same integer weights.
  int32_t first_row, first_column, last_column, is_uniform;
  // ELEMENTWISE: each operand's steps, in values. MOVE: where each run starts, or -1 for
  // `pad_value`.
  int32_t input_row, input_column, second_row, second_column;
  const int64_t *sources;
  int32_t run_bytes;
  // MOVE, for a transposition: where each run goes. Its floats lie `input_column` apart.
  const int64_t *targets;
  // QUANTIZE, DEQUANTIZE: with a vector to spare.
  const double *scales, *zero_points;
  // QUANTIZE sets it to 1 if a value is clipped, or is no number.
  int32_t *has_clipped;

  struct activation before, after;
  const int32_t *coefficients, *table;
  // The same for requantize_x86.h, if it can run the layer. `may_saturate` is about the sums, and
  // `clamps` about a narrower range than int8's.
  const void *factors, *entries;
  int32_t group_outputs, parabola_knots, parabola_factor, may_saturate, clamps;
  // A residual is shared if one pixel of it serves the whole map.
  int32_t residual_first, shares_residual;
};

// A thread has a cache line for two counts: of the tasks taken from its shares, and of those by
// others.
#define COUNTER_WORDS 16

// Steps that run one after another, each shared among the threads that call `convloom_run`.
// `taken` has COUNTER_WORDS for each thread. It and `done` start as zeros. `seconds` gets the time
// of the start, and of each step's end.
struct job {
  const struct step *steps;
  double *seconds;
  int32_t *taken;
  int32_t step_count, threads, done;
};

// Where a leader offers its jobs to threads that follow it. `offers` is odd while there is one.
struct team {
  struct job *job;
  int32_t offers, working;
};

// What the planner must know of a build.
struct traits {
  int32_t lanes, tile_rows, tile_vectors, winograd_rows, winograd_vectors, winograd_depth;
  // How many byte products `dot` sums in a lane: 4 of bytes, or 2 of int16. It may need its inputs
  // made unsigned by an offset.
  int32_t products, input_offset;
  int32_t is_x86;
};

// Gives zeroed memory at a multiple of 64, with 64 bytes to spare, or null.
typedef void *allocator(void *context, int64_t bytes);

struct planner {
  const struct traits *traits;
  allocator *zeros;
  void *context;
  int32_t threads;
  // What each thread needs for all steps so far.
  int64_t scratch_bytes;
};

// Makes a WINDOW or DENSE step ready to run, or returns 0 for want of memory. A DENSE one comes
// with a layer's own sizes, its weights as (outputs, inputs, rows, columns), and a float bias as
// `second`.
int convloom_plan(struct planner *planner, struct step *step);
