#include "host.h"

#include <string.h>

void loom_read_place(loom_host *host, uint64_t bytes, uint32_t alignment_bytes, loom_place *place) {
    loom_reader *const reader = &host->reader;
    place->space = loom_below(reader, host->spaces.count);
    place->offset_bytes = loom_word(reader);
    if (!loom_require(reader, place->space != LOOM_FILE && bytes <= UINT32_MAX)) return;
    loom_require(reader, place->offset_bytes % alignment_bytes == 0 &&
                             place->offset_bytes + bytes <= host->spaces.bytes[place->space]);
}

static convloom_tensor *read_tensors(loom_host *host, uint32_t *count, loom_place **places) {
    loom_reader *const reader = &host->reader;
    convloom_tensor *const tensors = loom_list(reader, sizeof *tensors, count);
    *places = loom_allocate(reader, *count, sizeof **places);
    for (uint32_t at = 0; at < *count && !reader->wrong; ++at) {
        convloom_tensor *const each = tensors + at;
        uint64_t values = 1;
        each->name = loom_text(reader);
        each->shape = loom_array(reader, sizeof *each->shape, &each->rank);
        for (uint32_t axis = 0; axis < each->rank && values <= UINT32_MAX; ++axis) {
            values *= each->shape[axis];
        }
        loom_require(reader, values <= UINT32_MAX);
        loom_read_place(host, values * sizeof(float), sizeof(float), *places + at);
        each->count = (size_t)values;
    }
    return tensors;
}

static void read_preprocess(loom_host *host) {
    loom_reader *const reader = &host->reader;
    const loom_preprocess *steps = loom_array_of(reader, sizeof *steps, 1);
    if (!steps) return;
    host->preprocess = *steps;
    for (int axis = 0; axis < 2; ++axis) {
        loom_require(reader, steps->size[axis] && steps->frame[axis] >= steps->size[axis] &&
                                 steps->size[axis] <= LOOM_LONGEST_SIDE);
    }
    if (!loom_require(reader, steps->resize < LOOM_RESIZES && steps->colours < LOOM_ORDERS &&
                                  steps->interpolation < LOOM_INTERPOLATIONS)) {
        return;
    }
    loom_read_place(
        host, (uint64_t)steps->size[0] * steps->size[1] * (steps->colours == LOOM_GREY ? 1 : 3), 1,
        &host->pixels);
}

void loom_read_host(loom_host *host, uint32_t max_results) {
    loom_reader *const reader = &host->reader;
    loom_spaces *const spaces = &host->spaces;
    uint64_t scratch = 0;
    spaces->bytes = loom_list(reader, sizeof *spaces->bytes, &spaces->count);
    for (uint32_t at = 0; at < spaces->count; ++at)
        spaces->bytes[at] = loom_below(reader, INT32_MAX);
    if (!loom_require(reader, spaces->count >= LOOM_REGIONS)) return;
    spaces->bytes[LOOM_FILE] = (uint32_t)reader->bytes;
    host->inputs = read_tensors(host, &host->input_count, &host->input_places);
    host->outputs = read_tensors(host, &host->output_count, &host->output_places);
    if ((host->takes_images = loom_word(reader))) read_preprocess(host);
    host->steps = loom_list(reader, sizeof *host->steps, &host->step_count);
    for (uint32_t at = 0; at < host->step_count; ++at) {
        const uint64_t needed = loom_read_step(reader, spaces, host->steps + at);
        if (needed > scratch) scratch = needed;
    }
    host->scratch = loom_allocate(reader, scratch, sizeof(double));
    host->head_steps = loom_below(reader, (uint64_t)host->step_count + 1);
    for (uint32_t at = host->head_steps; at < host->step_count; ++at) {
        loom_require(reader, host->steps[at].kernel != LOOM_OUTSIDE);
    }
    loom_read_head(reader, spaces, max_results, &host->head);
}

void loom_allocate_frame(loom_host *host, loom_frame *frame) {
    frame->memory = loom_allocate(&host->reader, host->spaces.count, sizeof *frame->memory);
    if (!frame->memory) return;
    /* No view that is written lies in the file. */
    memcpy(&frame->memory[LOOM_FILE], &host->reader.data, sizeof host->reader.data);
    frame->memory[LOOM_ARENA] = loom_allocate(&host->reader, host->spaces.bytes[LOOM_ARENA], 1);
}

const char *loom_advance(const loom_host *host, loom_frame *frame, uint32_t stop) {
    frame->outside = LOOM_DONE;
    for (; frame->next < stop; ++frame->next) {
        const loom_step *step = host->steps + frame->next;
        const char *wrong;
        if (step->entry != LOOM_ALWAYS && step->entry != frame->entry) continue;
        if (step->kernel == LOOM_OUTSIDE) {
            frame->outside = step->index;
            ++frame->next;
            break;
        }
        if ((wrong = loom_run_step(step, frame->memory, host->scratch))) return wrong;
    }
    return NULL;
}
