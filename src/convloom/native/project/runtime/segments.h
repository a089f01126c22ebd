/* A network's segments on the accelerator, with input and output regions for two frames. */
#ifndef LOOM_SEGMENTS_H
#define LOOM_SEGMENTS_H

#include "../convloom.h"
#include "host.h"

#define LOOM_SLOTS 2

typedef struct {
    convloom_program program;
    size_t memory_bytes;
    convloom_job *jobs; /* Slots x segments. */
    /* The driver gets the device without its cache maintenance. That is done here instead, while
     * the accelerator works on the other frame. */
    convloom_device device, uncached;
    char message[256];
} loom_segments;

void loom_read_segments(loom_host *host, loom_segments *segments);

/* Gives each frame its regions. */
const char *loom_load_segments(loom_segments *segments, const convloom_device *device, void *memory,
                               uint64_t address, size_t bytes, loom_frame *frames[LOOM_SLOTS]);

/* These four take a segment through a frame, in this order. */
void loom_hand_over(const loom_segments *segments, const convloom_job *job);
const char *loom_start(convloom_job *job);
const char *loom_wait(loom_segments *segments, convloom_job *job);
void loom_take_back(const loom_segments *segments, const convloom_job *job);

#endif
