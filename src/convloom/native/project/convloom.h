/* A driver for the convloom accelerator, in C99. It needs no operating system and no heap. */
#ifndef CONVLOOM_H
#define CONVLOOM_H

#include <stddef.h>
#include <stdint.h>

#include "convloom_registers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the platform supplies. `idle` may be null, and so may the two others for uncached memory. */
typedef struct convloom_device {
    void *context;
    uint32_t (*read)(void *context, uint32_t offset_bytes);
    void (*write)(void *context, uint32_t offset_bytes, uint32_t value);
    void (*flush)(void *context, void *data, size_t bytes);
    void (*invalidate)(void *context, void *data, size_t bytes);
    void (*idle)(void *context); /* Called between polls: sleep, or wait for the interrupt. */
} convloom_device;

/* A feature map in the input or output region. real = scale[channel] * (integer - zero[channel]) */
typedef struct {
    const char *name;
    uint32_t offset_bytes, channels, height, width, bits, word_bytes;
    int pixels; /* If set, it lies as a camera gives it: [row][column][channel], integer + 128. */
    const double *scale, *zero;
} convloom_port;

typedef struct {
    const char *name;
    uint32_t ends[CONVLOOM_UNITS]; /* The instructions that each unit has run after it. */
} convloom_layer;

/* A part of the network that runs from one start command. */
typedef struct {
    const uint8_t *image; /* Instructions and weights. Null if the header was told to omit them. */
    uint32_t region_bytes[CONVLOOM_REGIONS];
    uint32_t offsets[CONVLOOM_UNITS], counts[CONVLOOM_UNITS];
    size_t input_count, output_count, layer_count;
    const convloom_port *inputs, *outputs;
    const convloom_layer *layers;
} convloom_segment;

/* A fully connected layer that runs on the host, such as a classifier. */
typedef struct {
    const char *name;
    size_t inputs, outputs;
    const float *weights, *bias;
} convloom_linear;

typedef struct {
    const char *board;
    uint32_t isa_version, parameters[CONVLOOM_PARAMETERS];
    size_t segment_count, linear_count;
    const convloom_segment *segments;
    const convloom_linear *linears;
} convloom_program;

/* A segment in memory. The fields after `addresses` describe its last frame. */
typedef struct {
    const convloom_device *device;
    const convloom_segment *segment;
    uint8_t *regions[CONVLOOM_REGIONS];
    uint64_t addresses[CONVLOOM_REGIONS];
    uint32_t cycles;
    uint32_t fault;         /* A CONVLOOM_FAULT_ value. If it is not NONE: */
    uint32_t fault_unit;    /* the unit that was at fault, or furthest behind, */
    uint32_t fault_address; /* its instruction's offset in the image, */
    const char *fault_layer; /* and that instruction's layer. */
} convloom_job;

typedef enum {
    CONVLOOM_OK,
    CONVLOOM_NO_ACCELERATOR, /* The identity register is wrong: load the bitstream. */
    CONVLOOM_MISMATCH,       /* The program was compiled for other hardware. */
    CONVLOOM_BAD_MEMORY,     /* Too small, not aligned, or beyond the accelerator's addresses. */
    CONVLOOM_BUSY,           /* An earlier frame has not been waited for. */
    CONVLOOM_FAILED,         /* See the job's `fault`. The next frame may be started. */
    CONVLOOM_STUCK           /* Its bursts get no answer: load the bitstream again. */
} convloom_result;

/* Checks the hardware, and stops any frame that is running. After CONVLOOM_MISMATCH, `*differs`
 * names the first parameter that does. `differs` may be null. */
convloom_result convloom_open(const convloom_device *device, const convloom_program *program,
                              const char **differs);

/* The contiguous memory that a segment needs. */
size_t convloom_memory_bytes(const convloom_segment *segment);

/* Lays a segment out in `memory`, whose physical `address` is a multiple of
 * CONVLOOM_ALIGNMENT_BYTES. A segment without an image must find its .bin at the start. */
convloom_result convloom_load(convloom_job *job, const convloom_device *device,
                              const convloom_segment *segment, void *memory, uint64_t address,
                              size_t bytes);

/* Where an input lies, for copying an image's bytes to a port of `pixels`. */
uint8_t *convloom_input(const convloom_job *job, size_t input);

/* Rounds real values, [channel][row][column], into an input. They must not be NaN. */
void convloom_set_input(const convloom_job *job, size_t input, const float *values);

/* Starts a frame, and returns at once. */
convloom_result convloom_start(convloom_job *job);

/* Waits for the frame that was started. After `polls` polls it is aborted; 0 sets no limit, and
 * leaves a hang to the hardware's watchdog. */
convloom_result convloom_wait(convloom_job *job, uint32_t polls);

/* The real values of an output, [channel][row][column]. */
void convloom_get_output(const convloom_job *job, size_t output, float *values);

/* outputs = weights * inputs + bias */
void convloom_apply_linear(const convloom_linear *layer, const float *inputs, float *outputs);

#ifdef __cplusplus
}
#endif

#endif
