/* What library.py calls. Python runs the steps that are OUTSIDE itself. */
#include <stdlib.h>

#include "project/runtime/host.h"

const int64_t convloom_sources_digest = SOURCES_DIGEST;

typedef struct {
    loom_host host;
    loom_frame frame;
} binding;

void binding_close(binding *self) {
    loom_free_all(&self->host.reader);
    free(self);
}

/* Returns null for want of memory. */
binding *binding_open(const void *data, size_t bytes, uint32_t max_results, const char **wrong) {
    binding *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    loom_start_reading(&self->host.reader, data, bytes);
    loom_read_host(&self->host, max_results);
    loom_allocate_frame(&self->host, &self->frame);
    *wrong = self->host.reader.wrong;
    return self;
}

uint8_t **binding_memory(binding *self) { return self->frame.memory; }

void binding_start(binding *self, uint32_t entry) {
    self->frame.entry = entry;
    self->frame.next = 0;
}

const char *binding_advance(binding *self, uint32_t stop, uint32_t *outside) {
    const char *wrong = loom_advance(&self->host, &self->frame, stop);
    *outside = self->frame.outside;
    return wrong;
}

const char *binding_decode(binding *self, const loom_placement *placement,
                           const convloom_limits *limits, convloom_results *results) {
    return loom_decode(&self->host.head, self->frame.memory, placement, limits, results);
}

void binding_mask(binding *self, uint32_t box, uint8_t *mask, size_t stride_bytes) {
    loom_draw_mask(&self->host.head, self->frame.memory, box, mask, stride_bytes);
}

void binding_classes(binding *self, int32_t *classes) {
    loom_draw_classes(&self->host.head, self->frame.memory, classes);
}
