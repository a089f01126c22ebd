/* Reads PPM and PGM images, for convloom-run and the examples. */
#ifndef PPM_H
#define PPM_H

#include "convloom_network.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns null, or what is wrong. The image is RGB. */
const char *ppm_read(const char *path, convloom_image *image);
/* The same, and whether the file cannot be read again. */
const char *ppm_read_any(const char *path, convloom_image *image, int *is_pipe);
void ppm_free(convloom_image *image);

#ifdef __cplusplus
}
#endif

#endif
