/* Reads PPM and PGM images, for convloom-run and the examples. */
#ifndef PPM_H
#define PPM_H

#include "convloom_network.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns null, or what is wrong. The image is RGB. */
const char *ppm_read(const char *path, convloom_image *image);
void ppm_free(convloom_image *image);

#ifdef __cplusplus
}
#endif

#endif
