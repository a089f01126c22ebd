/* Views: where the values of a tensor lie, as tables of offsets along three axes.
 *
 * The value (batch, row, column) lies at `offset_bytes` plus one entry of each table. So one
 * kernel serves every rank, layout, broadcast and slice, and a view's bounds are checked once. */
#ifndef LOOM_VIEWS_H
#define LOOM_VIEWS_H

#include "reader.h"

enum { LOOM_BATCHES, LOOM_ROWS, LOOM_COLUMNS };

typedef struct {
    uint32_t space, type, offset_bytes;
    uint32_t low_bytes; /* From a SPLIT16's high byte to its low one. */
    uint32_t sizes[3];
    const uint32_t *tables[3];
    int64_t step_bytes, row_step_bytes; /* To the next column or row, or -1 if that varies. */
    uint64_t end_bytes;
} loom_view;

/* The size of each space. */
typedef struct {
    uint32_t count;
    uint32_t *bytes;
} loom_spaces;

/* The start of each space, for one frame. */
typedef uint8_t *const *loom_memory;

/* Some values of one row: the `listed` columns or, if that is null, those from `first` on. */
typedef struct {
    uint32_t batch, row, first, count;
    const uint32_t *listed;
} loom_run;

void loom_read_view(loom_reader *reader, const loom_spaces *spaces, loom_view *view);

/* Rows become columns. */
loom_view loom_transposed(const loom_view *view);

size_t loom_type_bytes(uint32_t type);

static inline uint8_t *loom_row(const loom_view *view, loom_memory memory, uint32_t batch,
                                uint32_t row) {
    return memory[view->space] + view->offset_bytes + view->tables[LOOM_BATCHES][batch] +
           view->tables[LOOM_ROWS][row];
}

static inline loom_run loom_whole_row(const loom_view *view, uint32_t batch, uint32_t row) {
    const loom_run run = {batch, row, 0, view->sizes[LOOM_COLUMNS], NULL};
    return run;
}

void loom_load(const loom_view *view, loom_memory memory, loom_run run, double *values);

/* Integers saturate, and are cut towards zero. */
void loom_store(const loom_view *view, loom_memory memory, loom_run run, const double *values);

/* The views have the same sizes and the same type, which is not SPLIT16. */
void loom_copy(const loom_view *to, const loom_view *from, loom_memory memory);

#endif
