#include "segments.h"

#include <stdio.h>
#include <string.h>

static size_t pages(uint32_t bytes) {
    return ((size_t)bytes + CONVLOOM_ALIGNMENT_BYTES - 1) / CONVLOOM_ALIGNMENT_BYTES *
           CONVLOOM_ALIGNMENT_BYTES;
}

static void read_words(loom_reader *reader, uint32_t *words, size_t count) {
    while (count--) *words++ = loom_word(reader);
}

/* The accelerator checks its own instructions, and stays within the regions. */
static void read_segment(loom_reader *reader, const uint32_t *spaces, convloom_segment *segment) {
    uint32_t *const bytes = segment->region_bytes, count;
    convloom_layer *layers;
    segment->image = loom_array(reader, 1, &bytes[CONVLOOM_REGION_PROGRAM]);
    bytes[CONVLOOM_REGION_SCRATCH] = loom_below(reader, INT32_MAX);
    bytes[CONVLOOM_REGION_INPUT] = spaces[0];
    bytes[CONVLOOM_REGION_OUTPUT] = spaces[1];
    read_words(reader, segment->offsets, CONVLOOM_UNITS);
    read_words(reader, segment->counts, CONVLOOM_UNITS);
    segment->layers = layers = loom_list(reader, sizeof *layers, &count);
    segment->layer_count = count;
    loom_require(reader, count && bytes[CONVLOOM_REGION_PROGRAM]);
    for (uint32_t at = 0; at < count; ++at) {
        layers[at].name = loom_text(reader);
        read_words(reader, layers[at].ends, CONVLOOM_UNITS);
    }
}

void loom_read_segments(loom_host *host, loom_segments *segments) {
    loom_reader *const reader = &host->reader;
    convloom_program *const program = &segments->program;
    uint32_t count;
    uint64_t bytes = 0;
    convloom_segment *const listed = loom_list(reader, sizeof *listed, &count);
    if (!loom_require(reader, host->spaces.count == LOOM_REGIONS + 2 * (uint64_t)count) || !count)
        return;
    program->board = loom_text(reader);
    if ((program->isa_version = loom_word(reader)) != CONVLOOM_ISA_VERSION && !reader->wrong) {
        reader->wrong =
            "the network is for another version of the instruction set: export it again";
    }
    read_words(reader, program->parameters, CONVLOOM_PARAMETERS);
    for (uint32_t at = 0; at < count; ++at) {
        const uint32_t *sizes = listed[at].region_bytes;
        read_segment(reader, host->spaces.bytes + LOOM_REGIONS + 2 * at, listed + at);
        for (size_t region = 0; region < CONVLOOM_REGIONS; ++region) {
            const int is_doubled =
                region == CONVLOOM_REGION_INPUT || region == CONVLOOM_REGION_OUTPUT;
            bytes += (uint64_t)pages(sizes[region]) * (is_doubled ? LOOM_SLOTS : 1);
        }
    }
    segments->jobs = loom_allocate(reader, count, LOOM_SLOTS * sizeof *segments->jobs);
    if (!loom_require(reader, bytes <= SIZE_MAX)) return;
    segments->memory_bytes = (size_t)bytes;
    program->segments = listed;
    program->segment_count = count;
}

static const char *explain(convloom_result result) {
    switch (result) {
    case CONVLOOM_OK: return NULL;
    case CONVLOOM_NO_ACCELERATOR:
        return "the device is no convloom accelerator: load its bitstream";
    case CONVLOOM_BAD_MEMORY:
        return "the memory must start at a multiple of 4096, and end within the accelerator's "
               "addresses";
    case CONVLOOM_BUSY:
        return "the accelerator is at a frame of another network: collect that first";
    default:
        return "the accelerator does not stop, since its bursts get no answer: load its bitstream "
               "again";
    }
}

const char *loom_load_segments(loom_segments *segments, const convloom_device *device, void *memory,
                               uint64_t address, size_t bytes, loom_frame *frames[LOOM_SLOTS]) {
    const convloom_program *const program = &segments->program;
    const char *differs;
    size_t offset = 0;
    convloom_result result = convloom_open(device, program, &differs);
    if (result == CONVLOOM_MISMATCH) {
        snprintf(segments->message, sizeof segments->message,
                 "the network was compiled for %.80s, but this accelerator's %s differs: load that "
                 "board's bitstream, or compile for this one",
                 program->board, differs);
        return segments->message;
    }
    if (result != CONVLOOM_OK) return explain(result);
    if (bytes < segments->memory_bytes) {
        snprintf(segments->message, sizeof segments->message,
                 "the network needs %lu kB of contiguous memory, and has %lu kB",
                 (unsigned long)(segments->memory_bytes / 1024), (unsigned long)(bytes / 1024));
        return segments->message;
    }
    segments->device = segments->uncached = *device;
    segments->uncached.flush = segments->uncached.invalidate = NULL;
    for (size_t index = 0; index < program->segment_count; ++index) {
        /* It is loaded with regions that are twice as long, and each frame takes a half. */
        convloom_segment doubled = program->segments[index];
        const size_t input = pages(doubled.region_bytes[CONVLOOM_REGION_INPUT]);
        const size_t output = pages(doubled.region_bytes[CONVLOOM_REGION_OUTPUT]);
        convloom_job job;
        doubled.region_bytes[CONVLOOM_REGION_INPUT] = (uint32_t)(LOOM_SLOTS * input);
        doubled.region_bytes[CONVLOOM_REGION_OUTPUT] = (uint32_t)(LOOM_SLOTS * output);
        result = convloom_load(&job, device, &doubled, memory ? (uint8_t *)memory + offset : NULL,
                               address + offset, bytes - offset);
        if (result != CONVLOOM_OK) return explain(result);
        offset += convloom_memory_bytes(&doubled);
        job.segment = program->segments + index;
        job.device = &segments->uncached;
        for (size_t slot = 0; slot < LOOM_SLOTS; ++slot) {
            segments->jobs[slot * program->segment_count + index] = job;
            frames[slot]->memory[LOOM_REGIONS + 2 * index] = job.regions[CONVLOOM_REGION_INPUT];
            frames[slot]->memory[LOOM_REGIONS + 2 * index + 1] =
                job.regions[CONVLOOM_REGION_OUTPUT];
            job.regions[CONVLOOM_REGION_INPUT] += input;
            job.addresses[CONVLOOM_REGION_INPUT] += input;
            job.regions[CONVLOOM_REGION_OUTPUT] += output;
            job.addresses[CONVLOOM_REGION_OUTPUT] += output;
        }
    }
    return NULL;
}

void loom_hand_over(const loom_segments *segments, const convloom_job *job) {
    const convloom_device *const device = &segments->device;
    if (!device->flush) return;
    device->flush(device->context, job->regions[CONVLOOM_REGION_INPUT],
                  pages(job->segment->region_bytes[CONVLOOM_REGION_INPUT]));
}

const char *loom_start(convloom_job *job) { return explain(convloom_start(job)); }

const char *loom_wait(loom_segments *segments, convloom_job *job) {
    static const char *const faults[] = {
        [CONVLOOM_FAULT_NONE] = "the frame failed",
        [CONVLOOM_FAULT_BUS_ERROR] = "the memory answered with a bus error",
        [CONVLOOM_FAULT_ILLEGAL_INSTRUCTION] = "the accelerator met an illegal instruction",
        [CONVLOOM_FAULT_OUT_OF_BOUNDS] =
            "the accelerator refused an access outside the program's buffers",
        [CONVLOOM_FAULT_WATCHDOG] = "the watchdog ended a frame that made no progress",
        [CONVLOOM_FAULT_ABORTED] = "the frame was aborted",
    };
    const convloom_result result = convloom_wait(job, 0);
    if (result != CONVLOOM_FAILED) return explain(result);
    snprintf(segments->message, sizeof segments->message, "%s, in layer '%.120s' at address %#lx",
             faults[job->fault < sizeof faults / sizeof *faults ? job->fault : 0], job->fault_layer,
             (unsigned long)job->fault_address);
    return segments->message;
}

void loom_take_back(const loom_segments *segments, const convloom_job *job) {
    const convloom_device *const device = &segments->device;
    if (!device->invalidate) return;
    device->invalidate(device->context, job->regions[CONVLOOM_REGION_OUTPUT],
                       pages(job->segment->region_bytes[CONVLOOM_REGION_OUTPUT]));
}
