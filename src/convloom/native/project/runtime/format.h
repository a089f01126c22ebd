/* The codes in a .network file. The exporter reads them from here. */
#ifndef LOOM_FORMAT_H
#define LOOM_FORMAT_H

/* A file is a header, records of 32-bit words, and the arrays that those point to by offset and
 * length. All is little-endian. The checksum is zlib's CRC-32 of what follows it. */
#define LOOM_MAGIC "convloom network"
#define LOOM_VERSION 1
/* The header: the magic, the version, the checksum, the file's bytes, and the records' words. */
#define LOOM_HEADER_BYTES 32
/* A vector load may read this far past an array or a space. */
#define LOOM_SPARE_BYTES 64
/* A gate has a limit for each threshold (step / LOOM_GATE_STEPS) squared. */
#define LOOM_GATE_STEPS 256

/* Where values lie. Each segment has two more spaces: its input and its output region. */
enum loom_space { LOOM_FILE, LOOM_ARENA, LOOM_REGIONS };

/* PIXEL is an int8 plus 128. SPLIT16 is the accelerator's int16: a high byte, and some bytes
 * further on the low one less 128. */
enum loom_type {
    LOOM_FLOAT32, LOOM_FLOAT64, LOOM_INT8, LOOM_UINT8, LOOM_PIXEL, LOOM_INT16, LOOM_SPLIT16,
    LOOM_TYPES
};

/* OUTSIDE stands for a segment or a layer, which whoever runs the steps must run. */
enum loom_kernel {
    LOOM_COPY, LOOM_MAP, LOOM_REDUCE, LOOM_PRODUCT, LOOM_RANK, LOOM_LOOKUP, LOOM_SCATTER,
    LOOM_SUPPRESS, LOOM_OUTSIDE, LOOM_KERNELS
};

/* Which frames a step runs in. */
enum loom_entry { LOOM_ALWAYS, LOOM_FROM_IMAGE, LOOM_FROM_TENSORS, LOOM_ENTRIES };

/* A formula's functions, by NumPy's names. SINGLE rounds to float32. ENTRY reads a table. */
enum loom_function {
    LOOM_LOAD, LOOM_CONSTANT,
    LOOM_ENTRY, LOOM_SINGLE, LOOM_ABSOLUTE, LOOM_NEGATIVE, LOOM_RECIPROCAL, LOOM_SQRT, LOOM_FLOOR,
    LOOM_CEIL, LOOM_TRUNC, LOOM_RINT, LOOM_EXP, LOOM_EXPM1, LOOM_LOG, LOOM_LOG1P, LOOM_TANH,
    LOOM_ERF, LOOM_SIN, LOOM_COS,
    LOOM_ADD, LOOM_SUBTRACT, LOOM_MULTIPLY, LOOM_DIVIDE, LOOM_POWER, LOOM_MAXIMUM, LOOM_MINIMUM,
    LOOM_FMOD, LOOM_REMAINDER, LOOM_ARCTAN2, LOOM_COPYSIGN, LOOM_EQUAL, LOOM_NOT_EQUAL, LOOM_LESS,
    LOOM_LESS_EQUAL, LOOM_GREATER, LOOM_GREATER_EQUAL,
    LOOM_WHERE, LOOM_FUNCTIONS
};

/* The settings of a SUPPRESS step. */
enum loom_suppression {
    LOOM_OVERLAP, LOOM_LEAST, LOOM_AT_LEAST, LOOM_TOP_K, LOOM_ETA, LOOM_BORDER, LOOM_SETTINGS
};

enum loom_resize { LOOM_STRETCH, LOOM_CROP, LOOM_LETTERBOX, LOOM_LINE, LOOM_RESIZES };
enum loom_interpolation { LOOM_BILINEAR, LOOM_BICUBIC, LOOM_ANTIALIASED, LOOM_INTERPOLATIONS };
enum loom_colours { LOOM_RGB, LOOM_BGR, LOOM_GREY, LOOM_ORDERS };

/* In the order of convloom_kind. */
enum loom_head { LOOM_RAW, LOOM_CLASSIFY, LOOM_DETECT, LOOM_SEGMENT, LOOM_TEXT, LOOM_HEADS };

/* What a classifier's row or a map of classes holds. */
enum loom_values {
    LOOM_LOGITS, LOOM_PROBABILITIES, LOOM_LOG_PROBABILITIES,
    LOOM_SCORES, LOOM_INDICES, LOOM_LOGIT, LOOM_PROBABILITY, LOOM_MEANINGS
};

enum loom_overlap { LOOM_IOU, LOOM_DISTANCE_IOU, LOOM_PROBABILISTIC_IOU, LOOM_OVERLAPS };

/* What a box carries. BLENDED are MediaPipe's points, averaged over overlapping candidates. */
enum loom_extra { LOOM_PLAIN, LOOM_KEYPOINTS, LOOM_CORNERS, LOOM_MASK, LOOM_BLENDED, LOOM_EXTRAS };

/* The columns of a candidate's shape. A class of -1 is its score's. The last five are the centre,
 * the size and the angle of a rotated box. */
enum loom_shape { LOOM_LEFT, LOOM_TOP, LOOM_RIGHT, LOOM_BOTTOM, LOOM_CLASS, LOOM_ROTATED };

/* The numbers that describe a step of the cpu kernels, as fields of their `struct step`. */
#define LOOM_LAYER_FIELDS(F)                                                                       \
    F(kernel) F(mode) F(tasks) F(input_type) F(output_type) F(residual_type) F(weight_type)        \
    F(height) F(width) F(channels) F(groups) F(output_height) F(output_width) F(outputs)           \
    F(kernel_rows) F(kernel_columns) F(stride_down) F(stride_across) F(dilation_down)              \
    F(dilation_across) F(top) F(left) F(first_row) F(first_column) F(last_column) F(residual_first)

#endif
