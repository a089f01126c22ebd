/* Finds a detector's candidates: each box and class whose score is above a threshold.
 *
 * The exporter turns the network's decoding into a formula for each group of rows, such as the
 * cells of one scale. Gates compare the last layers' own integers with limits first, so that the
 * formula runs only for the few rows that may pass. */
#ifndef LOOM_CANDIDATES_H
#define LOOM_CANDIDATES_H

#include "formulas.h"
#include "ranking.h"

/* `lanes` int8 or float32 values that lie side by side in each row. A value below its limit shows
 * that its score cannot pass or, for an objectness, that none of the row's can. */
typedef struct {
    loom_view values; /* The first lane. */
    uint32_t lanes, scanned, score_count;
    const uint32_t *scores; /* For each lane, or none for an objectness. */
    const void *limits;     /* LOOM_GATE_STEPS x lanes */
} loom_gate;

typedef struct {
    uint32_t row_count, gate_count;
    const uint32_t *rows; /* Each one's number among all the detector's. */
    loom_formula formula;
    /* Where the formula's parts end: what they share, each score, the shape, and the extras. */
    const uint32_t *ends;
    /* The registers that then hold each score, each column of the shape, and each extra. */
    const uint32_t *results;
    loom_gate *gates;
    uint8_t *ungated; /* For each score. */
} loom_group;

typedef struct {
    uint32_t row_count, score_count, shape_count, extra_count, best_class_only;
    const uint32_t *classes; /* For each score. */
    uint32_t group_count, float_count;
    loom_group *groups;
    loom_view *floats; /* Float tensors that the formulas read, in which NaN is an error. */

    loom_candidate *candidates;
    size_t count;
    double *shapes;    /* For each row that has a candidate, */
    uint32_t *origins; /* and that row's group and its place there. */
    double *registers;
    uint8_t *marks, *wanted;
} loom_finder;

void loom_read_finder(loom_reader *reader, const loom_spaces *spaces, uint32_t class_count,
                      loom_finder *finder);

/* Returns whether all was finite. */
int loom_find(loom_finder *finder, loom_memory memory, double threshold, uint32_t class_count);

/* What a candidate's row has besides: key points, corners or a mask's coefficients. */
void loom_find_extras(loom_finder *finder, loom_memory memory, uint32_t row, double *extras);

#endif
