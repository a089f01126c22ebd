/* The host's part of a network: its steps and its head. It knows no device. */
#ifndef LOOM_HOST_H
#define LOOM_HOST_H

#include "heads.h"
#include "steps.h"

#define LOOM_DONE UINT32_MAX

/* A place in a space other than the file. */
typedef struct {
    uint32_t space, offset_bytes;
} loom_place;

typedef struct {
    loom_reader reader;
    loom_spaces spaces;
    /* The head needs only the first steps. The rest finish the outputs. */
    uint32_t step_count, head_steps;
    loom_step *steps;
    void *scratch;
    uint32_t input_count, output_count;
    convloom_tensor *inputs, *outputs;
    loom_place *input_places, *output_places, pixels;
    uint32_t takes_images;
    loom_preprocess preprocess;
    loom_head head;
} loom_host;

/* A frame on its way through the steps. */
typedef struct {
    uint8_t **memory;
    uint32_t entry, next;
    uint32_t outside; /* The segment or layer that must run now, or LOOM_DONE. */
} loom_frame;

/* Reads the first records of a file, whose reader has been started. */
void loom_read_host(loom_host *host, uint32_t max_results);

void loom_read_place(loom_host *host, uint64_t bytes, uint32_t alignment_bytes, loom_place *place);

/* Gives a frame its memory, but for the segments' regions. */
void loom_allocate_frame(loom_host *host, loom_frame *frame);

static inline uint8_t *loom_address(const loom_frame *frame, loom_place place) {
    return frame->memory[place.space] + place.offset_bytes;
}

/* Runs steps up to `stop`, or until one is OUTSIDE. */
const char *loom_advance(const loom_host *host, loom_frame *frame, uint32_t stop);

#endif
