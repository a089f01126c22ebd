/* Takes candidates in order, best first, and measures how boxes overlap. */
#ifndef LOOM_RANKING_H
#define LOOM_RANKING_H

#include <stddef.h>
#include <stdint.h>

/* Of equal scores the earlier row is the better, and then the lower class. No score is NaN. */
typedef struct {
    double score;
    uint32_t row, index;
} loom_candidate;

/* A binary heap: few candidates are wanted, and the C library's qsort may allocate. */
void loom_make_heap(loom_candidate *heap, size_t count);

/* Moves the best to the end, where it is no longer part of the heap, and returns it. */
const loom_candidate *loom_pop(loom_candidate *heap, size_t count);

/* A `border` of 1 counts a box's last row and column too. Two empty boxes give NaN. */
double loom_iou(const double *first, const double *second, double border);

/* Darknet's DIoU, which measures in fractions of an image of this size. */
double loom_distance_iou(const double *first, const double *second, double beta, double width,
                         double height);

/* ProbIoU, for boxes of centre, size and angle. */
double loom_probabilistic_iou(const double *first, const double *second);

#endif
