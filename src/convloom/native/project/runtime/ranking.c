#include "ranking.h"

#include <math.h>

static int is_better(const loom_candidate *a, const loom_candidate *b) {
    if (a->score != b->score) return a->score > b->score;
    return a->row != b->row ? a->row < b->row : a->index < b->index;
}

static void sift(loom_candidate *heap, size_t count, size_t at) {
    const loom_candidate sinking = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_better(heap + child + 1, heap + child)) ++child;
        if (!is_better(heap + child, &sinking)) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

void loom_make_heap(loom_candidate *heap, size_t count) {
    for (size_t at = count / 2; at--;) sift(heap, count, at);
}

const loom_candidate *loom_pop(loom_candidate *heap, size_t count) {
    const loom_candidate best = heap[0];
    heap[0] = heap[--count];
    sift(heap, count, 0);
    heap[count] = best;
    return heap + count;
}

static double least(double a, double b) { return a < b ? a : b; }
static double most(double a, double b) { return a > b ? a : b; }

static double area(const double *box, double border) {
    return (box[2] - box[0] + border) * (box[3] - box[1] + border);
}

double loom_iou(const double *first, const double *second, double border) {
    double shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
        const double side =
            least(first[axis + 2], second[axis + 2]) - most(first[axis], second[axis]);
        shared *= side >= 0 ? side + border : 0;
    }
    return shared / (area(first, border) + area(second, border) - shared);
}

double loom_distance_iou(const double *first, const double *second, double beta, double width,
                         double height) {
    double a[4], b[4], distance = 0, diagonal = 0;
    for (int at = 0; at < 4; ++at) {
        a[at] = first[at] / (at % 2 ? height : width);
        b[at] = second[at] / (at % 2 ? height : width);
    }
    for (int axis = 0; axis < 2; ++axis) {
        const double apart = (a[axis] + a[axis + 2] - b[axis] - b[axis + 2]) / 2;
        const double hull = most(a[axis + 2], b[axis + 2]) - least(a[axis], b[axis]);
        distance += apart * apart;
        diagonal += hull * hull;
    }
    return loom_iou(a, b, 0) - pow(distance / most(diagonal, 1e-300), beta);
}

/* Adds half of the terms xx, yy and xy of points that are spread evenly over a box. */
static void add_covariance(const double *box, double terms[3]) {
    const double along = box[2] * box[2] / 12, across = box[3] * box[3] / 12;
    const double mean = (along + across) / 2, half = (along - across) / 2;
    const double turned = half * cos(2 * box[4]);
    terms[0] += (mean + turned) / 2;
    terms[1] += (mean - turned) / 2;
    terms[2] += half * sin(2 * box[4]) / 2;
}

double loom_probabilistic_iou(const double *first, const double *second) {
    const double x = first[0] - second[0], y = first[1] - second[1];
    const double areas = fabs(first[2] * first[3] * (second[2] * second[3]));
    double terms[3] = {0, 0, 0}, determinant, mahalanobis, bhattacharyya;
    add_covariance(first, terms);
    add_covariance(second, terms);
    determinant = terms[0] * terms[1] - terms[2] * terms[2];
    mahalanobis = (terms[1] * (x * x) - 2 * terms[2] * x * y + terms[0] * (y * y)) / determinant;
    bhattacharyya = sqrt(areas / 144 / determinant) * exp(-mahalanobis / 8);
    return 1 - sqrt(1 - (bhattacharyya > 1 ? 1 : bhattacharyya));
}
