/* Reads a .network file, and owns the memory that its network needs. */
#ifndef LOOM_READER_H
#define LOOM_READER_H

#include <stddef.h>
#include <stdint.h>

#include "format.h"

/* Once `wrong` is set, every read gives zero or null. So a record can be read whole, and `wrong`
 * tested before anything in it is used. */
typedef struct {
    const uint8_t *data;
    size_t bytes;
    const uint32_t *next, *end;
    const char *wrong;
    void *blocks;
    int is_intact; /* Whether the data is known to need no checksum. */
} loom_reader;

/* Checks the header and the checksum. The reader must be zeroed, or hold only memory. */
void loom_start_reading(loom_reader *reader, const void *data, size_t bytes);

/* Returns whether all is well so far. */
int loom_require(loom_reader *reader, int condition);

uint32_t loom_word(loom_reader *reader);
uint32_t loom_below(loom_reader *reader, uint64_t limit);
double loom_real(loom_reader *reader);
const char *loom_text(loom_reader *reader);

/* The length of a list whose records follow, and zeroed memory for as many items. */
void *loom_list(loom_reader *reader, size_t item_bytes, uint32_t *count);

const void *loom_array(loom_reader *reader, size_t item_bytes, uint32_t *count);
const void *loom_array_of(loom_reader *reader, size_t item_bytes, uint64_t count);

/* An array of numbers that are all below `limit`. */
const uint32_t *loom_indices(loom_reader *reader, uint64_t limit, uint32_t *count);

/* Zeroed, at a multiple of 64, and with LOOM_SPARE_BYTES after its end. */
void *loom_allocate(loom_reader *reader, uint64_t count, size_t item_bytes);
void loom_free_all(loom_reader *reader);

uint32_t loom_checksum(const uint8_t *data, size_t bytes);

#endif
