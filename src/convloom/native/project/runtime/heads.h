/* Heads: they turn a frame's tensors into labels, boxes, a map of classes or a text. */
#ifndef LOOM_HEADS_H
#define LOOM_HEADS_H

#include "candidates.h"
#include "resize.h"

#define LOOM_NOT_FINITE "an output is not finite: check the weights, --mean and --std"

typedef struct {
    loom_finder finder;
    uint32_t overlap, fast, extra;
    double beta;
    /* A prototype's real value is (value - zero point) * scale, with a pair for each column. */
    const double *scales, *zero_points;
    double *extras; /* For each result, what it carries. */
    uint32_t *kept;
    uint8_t *blended;
} loom_detector;

typedef struct {
    uint32_t kind, class_count, meaning, max_results, top;
    const char **labels;
    double threshold, nms; /* The defaults. */
    /* A classifier's row, each step's best class for a text, or rows x columns x channels of a map
     * of classes or of a detector's prototypes. */
    loom_view values;
    loom_detector detector;

    /* Of the last frame. */
    loom_placement placement;
    convloom_found *found;
    uint32_t count;
    char *text;
    double level; /* The background's score, where a map has only the foreground's. */
    int32_t *best;
    double *scratch;
    loom_candidate *heap;
} loom_head;

void loom_read_head(loom_reader *reader, const loom_spaces *spaces, uint32_t max_results,
                    loom_head *head);

const char *loom_check_limits(const loom_head *head, const convloom_limits *limits);

/* The limits have been checked. */
const char *loom_decode(loom_head *head, loom_memory memory, const loom_placement *placement,
                        const convloom_limits *limits, convloom_results *results);

/* In boxes.c. */
void loom_read_detector(loom_reader *reader, const loom_spaces *spaces, loom_head *head);
const char *loom_detect(loom_head *head, loom_memory memory, convloom_limits limits);

/* In masks.c. */
const char *loom_choose_classes(loom_head *head, loom_memory memory, double threshold);
void loom_draw_classes(const loom_head *head, loom_memory memory, int32_t *classes);
void loom_draw_mask(const loom_head *head, loom_memory memory, uint32_t box, uint8_t *mask,
                    size_t stride_bytes);

#endif
