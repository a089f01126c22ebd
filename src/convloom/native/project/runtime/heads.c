#include "heads.h"

#include <math.h>
#include <string.h>

void loom_read_head(loom_reader *reader, const loom_spaces *spaces, uint32_t max_results,
                    loom_head *head) {
    const uint32_t *const sizes = head->values.sizes;
    size_t longest = 0;
    head->kind = loom_below(reader, LOOM_HEADS);
    head->max_results = max_results;
    if (head->kind == LOOM_RAW) return;
    head->labels = loom_list(reader, sizeof *head->labels, &head->class_count);
    for (uint32_t at = 0; at < head->class_count; ++at) {
        head->labels[at] = loom_text(reader);
        if (strlen(head->labels[at]) > longest) longest = strlen(head->labels[at]);
    }
    head->meaning = loom_below(reader, LOOM_MEANINGS);
    head->threshold = loom_real(reader);
    head->nms = loom_real(reader);
    head->top = loom_word(reader);
    if (!loom_require(reader, head->class_count > 0)) return;
    if (head->kind == LOOM_DETECT) {
        loom_read_detector(reader, spaces, head);
        return;
    }
    loom_read_view(reader, spaces, &head->values);
    /* Four cells are blended, and each may have a background before its channels. */
    head->scratch = loom_allocate(reader, (uint64_t)sizes[LOOM_COLUMNS] + 1, 4 * sizeof(double));
    if (head->kind == LOOM_SEGMENT) {
        const uint32_t channels = head->meaning == LOOM_SCORES ? head->class_count : 1;
        loom_require(reader, head->meaning >= LOOM_SCORES && sizes[LOOM_COLUMNS] == channels &&
                                 (head->meaning <= LOOM_INDICES || head->class_count == 2));
        head->best = loom_allocate(reader, (uint64_t)sizes[0] * sizes[1], sizeof *head->best);
    } else if (head->kind == LOOM_TEXT) {
        head->text = loom_allocate(reader, (uint64_t)sizes[LOOM_COLUMNS] * longest + 1, 1);
    } else {
        loom_require(reader, sizes[LOOM_COLUMNS] == head->class_count);
        head->max_results = UINT32_MAX;
        head->heap = loom_allocate(reader, head->class_count, sizeof *head->heap);
        head->found = loom_allocate(reader, head->class_count, sizeof *head->found);
    }
}

const char *loom_check_limits(const loom_head *head, const convloom_limits *limits) {
    if (!limits) return NULL;
    if (!(limits->threshold <= 1)) return "the threshold is a fraction from 0 to 1";
    if (!(limits->nms <= 1)) return "nms is a fraction from 0 to 1";
    if (head->kind == LOOM_DETECT && limits->top > head->max_results) {
        return "top is above the max_results that the network was opened with";
    }
    return NULL;
}

static const char *classify(loom_head *head, loom_memory memory, convloom_limits limits) {
    const uint32_t count = head->class_count;
    double *const values = head->scratch, peak, total = 0;
    loom_load(&head->values, memory, loom_whole_row(&head->values, 0, 0), values);
    for (uint32_t at = 0; at < count; ++at) {
        if (!isfinite(values[at])) return LOOM_NOT_FINITE;
        head->heap[at].score = values[at];
        head->heap[at].row = at;
    }
    loom_make_heap(head->heap, count);
    peak = head->heap[0].score;
    for (uint32_t at = 0; at < count && head->meaning == LOOM_LOGITS; ++at) {
        total += exp(values[at] - peak);
    }
    for (uint32_t at = 0; at < count && at < limits.top; ++at) {
        const loom_candidate *next = loom_pop(head->heap, count - at);
        convloom_found *found = head->found + head->count;
        found->index = (int32_t)next->row;
        found->label = head->labels[next->row];
        found->score = next->score;
        if (head->meaning == LOOM_LOG_PROBABILITIES) {
            found->score = exp(next->score < 0 ? next->score : 0);
        } else if (head->meaning == LOOM_LOGITS) {
            /* A softmax over a lone logit would always give 1. */
            found->score =
                count > 1 ? exp(next->score - peak) / total : 1 / (1 + exp(-next->score));
        }
        head->count += found->score > limits.threshold;
    }
    return NULL;
}

/* CTC: repeats are merged, and the blank's label is empty. */
static const char *read_text(loom_head *head, loom_memory memory) {
    const loom_run steps = loom_whole_row(&head->values, 0, 0);
    const double *const best = head->scratch;
    char *end = head->text;
    loom_load(&head->values, memory, steps, head->scratch);
    *end = '\0';
    for (uint32_t at = 0; at < steps.count; ++at) {
        if (!(best[at] >= 0 && best[at] < head->class_count)) return LOOM_NOT_FINITE;
        if (at && best[at] == best[at - 1]) continue;
        end += strlen(strcpy(end, head->labels[(uint32_t)best[at]]));
    }
    return NULL;
}

const char *loom_decode(loom_head *head, loom_memory memory, const loom_placement *placement,
                        const convloom_limits *given, convloom_results *results) {
    convloom_limits limits = CONVLOOM_DEFAULT_LIMITS;
    const char *wrong = NULL;
    if (given) limits = *given;
    if (limits.threshold < 0) limits.threshold = head->threshold;
    if (limits.nms < 0) limits.nms = head->nms;
    if (!limits.top) limits.top = head->top < head->max_results ? head->top : head->max_results;
    head->placement = *placement;
    head->count = 0;
    if (head->kind == LOOM_CLASSIFY) wrong = classify(head, memory, limits);
    if (head->kind == LOOM_DETECT) wrong = loom_detect(head, memory, limits);
    if (head->kind == LOOM_SEGMENT) wrong = loom_choose_classes(head, memory, limits.threshold);
    if (head->kind == LOOM_TEXT) wrong = read_text(head, memory);
    memset(results, 0, sizeof *results);
    if (wrong) return wrong;
    results->kind = (convloom_kind)head->kind;
    results->count = head->count;
    results->found = head->found;
    results->text = head->text;
    results->has_masks = head->detector.extra == LOOM_MASK;
    if (head->detector.extra == LOOM_KEYPOINTS || head->detector.extra == LOOM_BLENDED) {
        results->keypoint_count = head->detector.finder.extra_count / 3;
    }
    results->height = (uint32_t)placement->image[0];
    results->width = (uint32_t)placement->image[1];
    return NULL;
}
