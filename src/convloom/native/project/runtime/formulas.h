/* Formulas: straight-line arithmetic in double precision, on a run of values at a time. */
#ifndef LOOM_FORMULAS_H
#define LOOM_FORMULAS_H

#include "views.h"

/* `a`, `b` and `c` are registers, but: LOAD's `a` is a view, and CONSTANT's a constant. ENTRY has
 * `c` constants from `b` on as its table. A function of two values has the constant `b` as its
 * second if `c` is set. */
typedef struct {
    uint32_t function, result, a, b, c;
} loom_instruction;

typedef struct {
    uint32_t view_count, constant_count, register_count, length;
    loom_view *views; /* They all have the same sizes. */
    const double *constants;
    const loom_instruction *instructions;
} loom_formula;

void loom_read_formula(loom_reader *reader, const loom_spaces *spaces, const uint32_t sizes[3],
                       loom_formula *formula);

/* Runs the instructions from `start` to `stop`. Each register has room for `width` values. */
void loom_evaluate(const loom_formula *formula, uint32_t start, uint32_t stop, loom_memory memory,
                   loom_run run, double *registers, size_t width);

#endif
