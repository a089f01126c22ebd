/* A detector's results: its candidates after NMS, in the image's pixels. */
#include <math.h>
#include <string.h>

#include "heads.h"

void loom_read_detector(loom_reader *reader, const loom_spaces *spaces, loom_head *head) {
    loom_detector *const detector = &head->detector;
    const loom_finder *const finder = &detector->finder;
    const uint32_t *const sizes = head->values.sizes;
    uint64_t results, extras;
    detector->overlap = loom_below(reader, LOOM_OVERLAPS);
    detector->fast = loom_word(reader);
    detector->beta = loom_real(reader);
    detector->extra = loom_below(reader, LOOM_EXTRAS);
    loom_read_finder(reader, spaces, head->class_count, &detector->finder);
    extras = finder->extra_count;
    loom_require(reader, finder->shape_count ==
                             LOOM_ROTATED + (detector->overlap == LOOM_PROBABILISTIC_IOU ? 5u : 0));
    if (detector->extra == LOOM_MASK) {
        loom_read_view(reader, spaces, &head->values);
        loom_require(reader, sizes[LOOM_COLUMNS] == extras);
        detector->scales = loom_array_of(reader, sizeof(double), extras);
        detector->zero_points = loom_array_of(reader, sizeof(double), extras);
    } else {
        loom_require(reader, detector->extra == LOOM_CORNERS ? extras == 8 : extras % 3 == 0);
    }
    head->scratch =
        loom_allocate(reader, 2 * extras + (uint64_t)sizes[0] * sizes[1], sizeof(double));
    results = (uint64_t)finder->row_count * finder->score_count;
    if (results > head->max_results) results = head->max_results;
    head->found = loom_allocate(reader, results, sizeof *head->found);
    detector->kept = loom_allocate(reader, results, sizeof *detector->kept);
    detector->extras = loom_allocate(reader, results * extras, sizeof(double));
    if (detector->extra == LOOM_BLENDED)
        detector->blended = loom_allocate(reader, finder->row_count, 1);
}

/* Column 0 is an x and column 1 a y. */
static double to_image(const loom_placement *at, double value, int column) {
    const int axis = !(column % 2);
    return (value - (double)at->offset[axis]) * (double)at->image[axis] / (double)at->resized[axis];
}

static double cut(const loom_placement *at, double value, int column) {
    const double edge = (double)at->image[!(column % 2)];
    return value > 0 ? value < edge ? value : edge : 0;
}

static const double *shape_of(const loom_head *head, uint32_t row) {
    return head->detector.finder.shapes + (size_t)row * head->detector.finder.shape_count;
}

static void place_box(const loom_placement *at, const double *box, double *xyxy) {
    for (int side = 0; side < 4; ++side) xyxy[side] = cut(at, to_image(at, box[side], side), side);
}

static double overlap(const loom_head *head, uint32_t first_row, uint32_t second_row) {
    const double *first = shape_of(head, first_row), *second = shape_of(head, second_row);
    const int64_t *resized = head->placement.resized;
    switch (head->detector.overlap) {
    case LOOM_IOU: return loom_iou(first, second, 0);
    case LOOM_DISTANCE_IOU:
        return loom_distance_iou(first, second, head->detector.beta, (double)resized[1],
                                 (double)resized[0]);
    default: return loom_probabilistic_iou(first + LOOM_ROTATED, second + LOOM_ROTATED);
    }
}

/* `next` has just left the heap, and those that left before it follow it, up to `end`. */
static int is_suppressed(const loom_head *head, const loom_candidate *next,
                         const loom_candidate *end, double limit) {
    if (head->detector.fast) {
        for (const loom_candidate *other = next + 1; other < end; ++other) {
            if (other->index == next->index && overlap(head, other->row, next->row) > limit)
                return 1;
        }
        return 0;
    }
    for (uint32_t at = 0; at < head->count; ++at) {
        if ((uint32_t)head->found[at].index != next->index) continue;
        if (overlap(head, head->detector.kept[at], next->row) > limit) return 1;
    }
    return 0;
}

/* Makes a box and its points the mean, by score, of the candidates that it is first to overlap. */
static void blend(loom_head *head, loom_memory memory, uint32_t box, double limit, double *points) {
    loom_detector *const detector = &head->detector;
    loom_finder *const finder = &detector->finder;
    const uint32_t row = detector->kept[box];
    double corners[4] = {0}, total = 0;
    memset(points, 0, finder->extra_count * sizeof *points);
    for (const loom_candidate *each = finder->candidates; each < finder->candidates + finder->count;
         ++each) {
        if (each->row != row &&
            (detector->blended[each->row] || !(overlap(head, row, each->row) > limit))) {
            continue;
        }
        detector->blended[each->row] = 1;
        loom_find_extras(finder, memory, each->row, head->scratch);
        for (uint32_t at = 0; at < finder->extra_count; ++at)
            points[at] += head->scratch[at] * each->score;
        for (int side = 0; side < 4; ++side)
            corners[side] += shape_of(head, each->row)[side] * each->score;
        total += each->score;
    }
    for (uint32_t at = 0; at < finder->extra_count; ++at) {
        points[at] = at % 3 == 2 ? head->found[box].score
                                 : to_image(&head->placement, points[at] / total, (int)(at % 3));
    }
    for (int side = 0; side < 4; ++side) corners[side] /= total;
    place_box(&head->placement, corners, head->found[box].xyxy);
}

static void attach_extras(loom_head *head, loom_memory memory, uint32_t box, double limit) {
    loom_detector *const detector = &head->detector;
    const loom_placement *const at = &head->placement;
    const uint32_t count = detector->finder.extra_count;
    double *const extras = detector->extras + (size_t)box * count;
    convloom_found *const found = head->found + box;
    if (detector->extra == LOOM_BLENDED) blend(head, memory, box, limit, extras);
    else loom_find_extras(&detector->finder, memory, detector->kept[box], extras);
    for (uint32_t index = 0; index < count && detector->extra == LOOM_KEYPOINTS; ++index) {
        const int column = (int)(index % 3);
        if (column < 2) extras[index] = cut(at, to_image(at, extras[index], column), column);
    }
    /* Cut to the image's edges, a rotated box would no longer be a rectangle. */
    for (int index = 0; index < 8 && detector->extra == LOOM_CORNERS; ++index) {
        double *const low = found->xyxy + index % 2, *const high = low + 2;
        extras[index] = to_image(at, extras[index], index);
        if (index < 2 || extras[index] < *low) *low = extras[index];
        if (index < 2 || extras[index] > *high) *high = extras[index];
    }
    if (detector->extra == LOOM_CORNERS) found->corners = extras;
    else if (detector->extra != LOOM_MASK) found->keypoints = extras;
}

const char *loom_detect(loom_head *head, loom_memory memory, convloom_limits limits) {
    loom_detector *const detector = &head->detector;
    loom_finder *const finder = &detector->finder;
    loom_candidate *const heap = finder->candidates;
    size_t seen = 0;
    if (!loom_find(finder, memory, limits.threshold, head->class_count)) return LOOM_NOT_FINITE;
    /* A box that lies wholly in a letterbox's bar is cut to nothing. Those go to the end. */
    for (size_t at = 0; at < finder->count; ++at) {
        const loom_candidate each = heap[at];
        double xyxy[4];
        place_box(&head->placement, shape_of(head, each.row), xyxy);
        if (xyxy[2] <= xyxy[0] || xyxy[3] <= xyxy[1]) continue;
        heap[at] = heap[seen];
        heap[seen++] = each;
    }
    loom_make_heap(heap, seen);
    for (size_t left = seen; left && head->count < limits.top; --left) {
        const loom_candidate *next = loom_pop(heap, left);
        convloom_found *const found = head->found + head->count;
        if (limits.nms < 1 && is_suppressed(head, next, heap + seen, limits.nms)) continue;
        found->index = (int32_t)next->index;
        found->label = head->labels[next->index];
        found->score = next->score;
        place_box(&head->placement, shape_of(head, next->row), found->xyxy);
        detector->kept[head->count++] = next->row;
    }
    if (detector->blended) memset(detector->blended, 0, finder->row_count);
    for (uint32_t box = 0; box < head->count; ++box) {
        convloom_found *const found = head->found + box;
        if (detector->extra != LOOM_PLAIN) attach_extras(head, memory, box, limits.nms);
        for (int side = 0; side < 4; ++side) {
            found->window[side] = (int32_t)ceil(cut(&head->placement, found->xyxy[side], side));
        }
    }
    return NULL;
}
