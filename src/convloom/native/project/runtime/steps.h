/* The host's operators. The exporter lowers each one to steps of a few kernels. */
#ifndef LOOM_STEPS_H
#define LOOM_STEPS_H

#include "formulas.h"

/* With b for a batch, r for a row, and c and k for columns:
 *
 *   COPY      result[b, r, c] = first[b, r, c]
 *   MAP       result[b, r, c] = the formula there
 *   REDUCE    result[b, r, 0] = the function `index` of first[b, r, k], in the order of k
 *   PRODUCT   result[b, r, c] = the sum of first[b, r, k] * second[b, c, k]
 *   RANK      result[b, r, c] = the k of the c-th greatest first[b, r, k]
 *   LOOKUP    result[b, r, c] = first[b, r, second[b, r, c]]
 *   SCATTER   result[b, r, second[b, r, k]] = first[b, r, k], added to it if `index` is set
 *   SUPPRESS  result[b, 0, c] = the c-th box to survive NMS, or -1. Box k is first[b, k, :], and
 *             its score is second[b, 0, k]
 *   OUTSIDE   the segment or the layer `index` */
typedef struct {
    uint32_t kernel, entry, index;
    loom_view result, first, second;
    loom_formula formula;
    const double *settings;
} loom_step;

/* Returns the doubles of scratch memory that the step needs. */
uint64_t loom_read_step(loom_reader *reader, const loom_spaces *spaces, loom_step *step);

const char *loom_run_step(const loom_step *step, loom_memory memory, void *scratch);

#endif
