/* What an SoC's firmware needs beyond convloom_network.h. */
#ifndef LOOM_NETWORK_H
#define LOOM_NETWORK_H

#include "resize.h"

/* convloom_network_open_memory without the checksum, for data that has just been checked. */
const char *loom_open_intact(convloom_network **network, const void *data, size_t bytes,
                             const convloom_options *options);

/* convloom_predict. With `placed`, the image is what loom_resize has made of another. */
const char *loom_predict(convloom_network *network, const convloom_image *image,
                         const loom_placement *placed, const convloom_limits *limits,
                         convloom_results *results);

#endif
