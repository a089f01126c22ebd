/* Results for each of the image's pixels: a map of classes, and a box's mask. */
#include <math.h>

#include "heads.h"

/* The image is drawn in strips this wide, so that no memory depends on its size. */
#define STRIP 64

/* A place between two cells of a map. */
typedef struct {
    uint32_t before, after;
    double share;
} place;

static place between(double position, uint32_t cells) {
    place found;
    position = position > 0 ? position < cells - 1 ? position : cells - 1 : 0;
    found.before = (uint32_t)position;
    found.after = found.before + (found.before + 1 < cells);
    found.share = position - found.before;
    return found;
}

static double mix(double before, double after, double share) {
    return before * (1 - share) + after * share;
}

/* A cell's score for each class. A lone channel is the foreground's, against `level`. */
static void load_scores(const loom_head *head, loom_memory memory, uint32_t y, uint32_t x,
                        double *scores) {
    scores[0] = head->level;
    loom_load(&head->values, memory, loom_whole_row(&head->values, y, x),
              scores + (head->meaning >= LOOM_LOGIT));
}

const char *loom_choose_classes(loom_head *head, loom_memory memory, double threshold) {
    const uint32_t count = head->meaning == LOOM_INDICES ? 1 : head->class_count;
    const double *const scores = head->scratch, last = head->class_count - 1;
    int32_t *best = head->best;
    if (head->placement.offset[0] < 0 || head->placement.offset[1] < 0) {
        return "a crop hides the image's edges from the model, and every pixel needs a class: "
               "give --resize stretch or --resize letterbox";
    }
    if (head->meaning == LOOM_LOGIT)
        threshold = log(fmax(threshold, 1e-30) / fmax(1 - threshold, 1e-30));
    head->level = (float)threshold;
    for (uint32_t y = 0; y < head->values.sizes[0]; ++y) {
        for (uint32_t x = 0; x < head->values.sizes[1]; ++x, ++best) {
            load_scores(head, memory, y, x, head->scratch);
            *best = 0;
            for (uint32_t at = 0; at < count; ++at) {
                if (!isfinite(scores[at])) return LOOM_NOT_FINITE;
                if (scores[at] > scores[*best]) *best = (int32_t)at;
            }
            if (head->meaning == LOOM_INDICES) *best = (int32_t)fmin(fmax(scores[0], 0), last);
        }
    }
    return NULL;
}

/* The outermost pixels are not blended with a letterbox's bars. */
static place place_in_classes(const loom_head *head, int axis, int64_t pixel) {
    const loom_placement *at = &head->placement;
    const uint32_t cells = head->values.sizes[axis];
    const double length = (double)at->resized[axis];
    const double centre = ((double)pixel + 0.5) * length / (double)at->image[axis];
    const double inside = (double)at->offset[axis] + fmin(fmax(centre, 0.5), length - 0.5);
    return between(inside * (cells / (double)at->input[axis]) - 0.5, cells);
}

/* A class that is best at four cells is best between them, so only borders are interpolated. */
static int32_t class_at(const loom_head *head, loom_memory memory, place y, place x) {
    const size_t columns = head->values.sizes[1], count = head->class_count;
    const int32_t *above = head->best + y.before * columns, *below = head->best + y.after * columns;
    int32_t best = above[x.before];
    double *const cells = head->scratch, most = -HUGE_VAL;
    if (head->meaning == LOOM_INDICES) {
        return (y.share < 0.5 ? above : below)[x.share < 0.5 ? x.before : x.after];
    }
    if (above[x.after] == best && below[x.before] == best && below[x.after] == best) return best;
    load_scores(head, memory, y.before, x.before, cells);
    load_scores(head, memory, y.before, x.after, cells + count);
    load_scores(head, memory, y.after, x.before, cells + 2 * count);
    load_scores(head, memory, y.after, x.after, cells + 3 * count);
    for (size_t at = 0; at < count; ++at) {
        const double score =
            mix(mix(cells[at], cells[count + at], x.share),
                mix(cells[2 * count + at], cells[3 * count + at], x.share), y.share);
        if (score > most) {
            most = score;
            best = (int32_t)at;
        }
    }
    return best;
}

void loom_draw_classes(const loom_head *head, loom_memory memory, int32_t *classes) {
    const int64_t height = head->placement.image[0], width = head->placement.image[1];
    for (int64_t left = 0; left < width; left += STRIP) {
        const int count = width - left < STRIP ? (int)(width - left) : STRIP;
        place columns[STRIP];
        for (int x = 0; x < count; ++x) columns[x] = place_in_classes(head, 1, left + x);
        for (int64_t y = 0; y < height; ++y) {
            const place row = place_in_classes(head, 0, y);
            int32_t *const line = classes + (size_t)(y * width + left);
            for (int x = 0; x < count; ++x) line[x] = class_at(head, memory, row, columns[x]);
        }
    }
}

static place place_in_prototypes(const loom_head *head, int axis, int32_t pixel) {
    const loom_placement *at = &head->placement;
    const uint32_t cells = head->values.sizes[axis];
    const double inside = (pixel + 0.5) * (double)at->resized[axis] / (double)at->image[axis];
    return between((inside + (double)at->offset[axis]) * cells / (double)at->input[axis] - 0.5,
                   cells);
}

/* The mask is where the weighted sum of the prototypes, enlarged bilinearly, is above zero. */
void loom_draw_mask(const loom_head *head, loom_memory memory, uint32_t box, uint8_t *mask,
                    size_t stride_bytes) {
    const loom_detector *const detector = &head->detector;
    const size_t count = detector->finder.extra_count, pitch = head->values.sizes[1];
    const int32_t *const window = head->found[box].window;
    double *const weights = head->scratch, *const values = weights + count,
                  *const sums = values + count;
    const uint32_t first = place_in_prototypes(head, 1, window[0]).before;
    const uint32_t last = place_in_prototypes(head, 1, window[2] - 1).after;
    const uint32_t bottom = place_in_prototypes(head, 0, window[3] - 1).after;
    double bias = 0;
    for (size_t at = 0; at < count; ++at) {
        weights[at] = detector->extras[box * count + at] * detector->scales[at];
        bias -= weights[at] * detector->zero_points[at];
    }
    for (uint32_t y = place_in_prototypes(head, 0, window[1]).before; y <= bottom; ++y) {
        for (uint32_t x = first; x <= last; ++x) {
            double sum = 0;
            loom_load(&head->values, memory, loom_whole_row(&head->values, y, x), values);
            for (size_t at = 0; at < count; ++at) sum += weights[at] * values[at];
            sums[y * pitch + x] = sum + bias;
        }
    }
    for (int32_t left = window[0]; left < window[2]; left += STRIP) {
        const int width = window[2] - left < STRIP ? window[2] - left : STRIP;
        place columns[STRIP];
        for (int x = 0; x < width; ++x) columns[x] = place_in_prototypes(head, 1, left + x);
        for (int32_t y = window[1]; y < window[3]; ++y) {
            const place row = place_in_prototypes(head, 0, y);
            const double *above = sums + row.before * pitch, *below = sums + row.after * pitch;
            uint8_t *const line =
                mask + (size_t)(y - window[1]) * stride_bytes + (left - window[0]);
            for (int x = 0; x < width; ++x) {
                const place at = columns[x];
                line[x] = mix(mix(above[at.before], above[at.after], at.share),
                              mix(below[at.before], below[at.after], at.share), row.share) > 0;
            }
        }
    }
}
