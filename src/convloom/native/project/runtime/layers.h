/* Convolutions and pools on the cpu kernels, for a network that has no accelerator. */
#ifndef LOOM_LAYERS_H
#define LOOM_LAYERS_H

#include "host.h"

typedef struct loom_layers loom_layers;

/* Packs the weights for this processor. Gives null if there are no layers. */
loom_layers *loom_read_layers(loom_host *host, uint32_t threads, uint32_t *count);

/* Runs the layer that the frame waits for. */
void loom_run_layer(loom_layers *layers, const loom_frame *frame);

void loom_close_layers(loom_layers *layers);

#endif
