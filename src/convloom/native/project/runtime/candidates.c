#include "candidates.h"

#include <math.h>
#include <string.h>

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

/* The rows that a formula works on at once. */
#define BATCH 16u

static void read_gate(loom_reader *reader, const loom_spaces *spaces, const loom_finder *finder,
                      loom_group *group, loom_gate *gate) {
    const loom_view *view = &gate->values;
    size_t bytes;
    loom_read_view(reader, spaces, &gate->values);
    gate->lanes = loom_word(reader);
    gate->scanned = loom_word(reader);
    gate->scores = loom_indices(reader, finder->score_count, &gate->score_count);
    bytes = loom_type_bytes(view->type);
    gate->limits = loom_array_of(reader, bytes, (uint64_t)LOOM_GATE_STEPS * gate->lanes);
    if (reader->wrong) return;
    loom_require(reader, view->type == LOOM_INT8 || view->type == LOOM_FLOAT32);
    loom_require(reader, view->sizes[LOOM_COLUMNS] == group->row_count && gate->lanes);
    loom_require(reader, view->end_bytes + (gate->lanes - 1) * bytes <= spaces->bytes[view->space]);
    if (!loom_require(reader, !gate->score_count || gate->score_count == gate->lanes)) return;
    for (uint32_t lane = 0; lane < gate->score_count; ++lane)
        group->ungated[gate->scores[lane]] = 0;
}

static void read_group(loom_reader *reader, const loom_spaces *spaces, const loom_finder *finder,
                       loom_group *group) {
    const uint64_t scores = finder->score_count;
    uint32_t sizes[] = {1, 1, 0}, count;
    group->rows = loom_indices(reader, finder->row_count, &group->row_count);
    sizes[LOOM_COLUMNS] = group->row_count;
    loom_read_formula(reader, spaces, sizes, &group->formula);
    group->ends = loom_indices(reader, (uint64_t)group->formula.length + 1, &count);
    loom_require(reader, count == scores + 3);
    group->results = loom_indices(reader, group->formula.register_count, &count);
    loom_require(reader, count == scores + finder->shape_count + finder->extra_count);
    if ((group->ungated = loom_allocate(reader, scores, 1))) {
        memset(group->ungated, 1, finder->score_count);
    }
    group->gates = loom_list(reader, sizeof *group->gates, &group->gate_count);
    for (uint32_t at = 0; at < group->gate_count; ++at) {
        read_gate(reader, spaces, finder, group, &group->gates[at]);
    }
}

void loom_read_finder(loom_reader *reader, const loom_spaces *spaces, uint32_t class_count,
                      loom_finder *finder) {
    uint64_t rows = 0, registers = 0, capacity;
    finder->row_count = loom_word(reader);
    finder->shape_count = loom_word(reader);
    finder->extra_count = loom_word(reader);
    finder->best_class_only = loom_word(reader);
    finder->classes = loom_indices(reader, class_count, &finder->score_count);
    loom_require(reader, finder->shape_count >= LOOM_ROTATED && finder->score_count);
    finder->floats = loom_list(reader, sizeof *finder->floats, &finder->float_count);
    for (uint32_t at = 0; at < finder->float_count; ++at) {
        loom_read_view(reader, spaces, &finder->floats[at]);
    }
    finder->groups = loom_list(reader, sizeof *finder->groups, &finder->group_count);
    for (uint32_t at = 0; at < finder->group_count; ++at) {
        const loom_group *group = &finder->groups[at];
        read_group(reader, spaces, finder, &finder->groups[at]);
        rows += group->row_count;
        if (group->formula.register_count > registers) registers = group->formula.register_count;
    }
    loom_require(reader, rows && rows == finder->row_count);
    capacity = rows * (finder->best_class_only ? 1 : finder->score_count);
    finder->candidates = loom_allocate(reader, capacity, sizeof *finder->candidates);
    finder->shapes = loom_allocate(reader, rows * finder->shape_count, sizeof(double));
    finder->origins = loom_allocate(reader, rows, 2 * sizeof *finder->origins);
    finder->registers = loom_allocate(reader, registers, BATCH * sizeof(double));
    finder->marks = loom_allocate(reader, rows, 1);
    finder->wanted = loom_allocate(reader, finder->score_count, 1);
}

static inline int lane_passes(const loom_gate *gate, const uint8_t *row, size_t limits,
                              size_t lane) {
    float value;
    if (gate->values.type == LOOM_INT8) {
        return ((const int8_t *)row)[lane] >= ((const int8_t *)gate->limits)[limits + lane];
    }
    memcpy(&value, row + lane * sizeof value, sizeof value);
    return value >= ((const float *)gate->limits)[limits + lane];
}

/* Marks the rows in which any lane passes. */
static void scan(const loom_gate *shared, loom_memory memory, size_t step,
                 uint8_t *restrict marks) {
    const loom_gate gate = *shared;
    const uint8_t *const start = loom_row(&gate.values, memory, 0, 0);
    const uint32_t *const offsets = gate.values.tables[LOOM_COLUMNS];
    const size_t rows = gate.values.sizes[LOOM_COLUMNS], limits = step * gate.lanes;
    size_t first = 0;
#ifdef __ARM_NEON
    for (; gate.values.type == LOOM_INT8 && first + 16 <= gate.lanes; first += 16) {
        const int8x16_t least = vld1q_s8((const int8_t *)gate.limits + limits + first);
        const int8_t *const values = (const int8_t *)start + first;
        size_t row = 0;
        /* Moving a vector to the core's registers stalls a Cortex-A9, so eight rows share a mask.
         */
#define PASSED(i) vcgeq_s8(vld1q_s8(values + offsets[row + i]), least)
#define FOLDED(i) vorr_u8(vget_low_u8(passed[i]), vget_high_u8(passed[i]))
        for (; row + 8 <= rows; row += 8) {
            const uint8x16_t passed[] = {PASSED(0), PASSED(1), PASSED(2), PASSED(3),
                                         PASSED(4), PASSED(5), PASSED(6), PASSED(7)};
            const uint8x8_t low =
                vpmax_u8(vpmax_u8(FOLDED(0), FOLDED(1)), vpmax_u8(FOLDED(2), FOLDED(3)));
            const uint8x8_t high =
                vpmax_u8(vpmax_u8(FOLDED(4), FOLDED(5)), vpmax_u8(FOLDED(6), FOLDED(7)));
            vst1_u8(marks + row, vorr_u8(vld1_u8(marks + row), vpmax_u8(low, high)));
        }
        for (; row < rows; ++row) {
            const uint8x16_t passed[] = {PASSED(0)};
            if (vget_lane_u64(vreinterpret_u64_u8(FOLDED(0)), 0)) marks[row] = 1;
        }
    }
#endif
    if (gate.lanes == 1) {
        for (size_t row = 0; row < rows; ++row) {
            if (lane_passes(&gate, start + offsets[row], limits, 0)) marks[row] = 1;
        }
        return;
    }
    for (size_t row = 0; row < rows && first < gate.lanes; ++row) {
        uint8_t any = 0;
        for (size_t lane = first; lane < gate.lanes; ++lane) {
            any |= (uint8_t)lane_passes(&gate, start + offsets[row], limits, lane);
        }
        marks[row] |= any;
    }
}

/* Chooses the scores that may pass in some of these rows. */
static void choose_scores(loom_finder *finder, const loom_group *group, loom_memory memory,
                          loom_run run, size_t step) {
    uint8_t *restrict const wanted = finder->wanted;
    memcpy(wanted, group->ungated, finder->score_count);
    for (uint32_t index = 0; index < group->gate_count; ++index) {
        const loom_gate gate = group->gates[index];
        const uint8_t *const start = loom_row(&gate.values, memory, 0, 0);
        for (size_t at = 0; at < run.count && gate.score_count; ++at) {
            const uint8_t *row = start + gate.values.tables[LOOM_COLUMNS][run.listed[at]];
            for (size_t lane = 0; lane < gate.lanes; ++lane) {
                if (lane_passes(&gate, row, step * gate.lanes, lane)) wanted[gate.scores[lane]] = 1;
            }
        }
    }
}

static void evaluate(const loom_finder *finder, const loom_group *group, loom_memory memory,
                     loom_run run, uint32_t part) {
    loom_evaluate(&group->formula, part ? group->ends[part - 1] : 0, group->ends[part], memory, run,
                  finder->registers, BATCH);
}

static const double *result(const loom_finder *finder, const loom_group *group, uint32_t index) {
    return finder->registers + (size_t)group->results[index] * BATCH;
}

/* Decodes some rows of a group. Their candidates' `row` is first the place in `run`. */
static int decode(loom_finder *finder, const loom_group *group, loom_memory memory, loom_run run,
                  double threshold, uint32_t class_count) {
    const uint32_t scores = finder->score_count;
    loom_candidate *const first = finder->candidates + finder->count, *end = first;
    loom_candidate *best[BATCH] = {NULL};
    evaluate(finder, group, memory, run, 0);
    for (uint32_t score = 0; score < scores; ++score) {
        const double *values = result(finder, group, score);
        if (!finder->wanted[score]) continue;
        evaluate(finder, group, memory, run, 1 + score);
        for (uint32_t at = 0; at < run.count; ++at) {
            if (!isfinite(values[at])) return 0;
            if (values[at] <= threshold) continue;
            if (!best[at] || !finder->best_class_only) best[at] = end++;
            else if (values[at] <= best[at]->score) continue;
            *best[at] = (loom_candidate){values[at], at, finder->classes[score]};
        }
    }
    if (end > first) evaluate(finder, group, memory, run, 1 + scores);
    for (loom_candidate *each = first; each < end; ++each) {
        const uint32_t at = each->row, row = group->rows[run.listed[at]];
        double *const shape = finder->shapes + (size_t)row * finder->shape_count;
        for (uint32_t column = 0; column < finder->shape_count; ++column) {
            shape[column] = result(finder, group, scores + column)[at];
            if (!isfinite(shape[column])) return 0;
        }
        if (shape[LOOM_CLASS] >= class_count) return 0;
        if (shape[LOOM_CLASS] >= 0) each->index = (uint32_t)shape[LOOM_CLASS];
        each->row = row;
        finder->origins[2 * row] = (uint32_t)(group - finder->groups);
        finder->origins[2 * row + 1] = run.listed[at];
    }
    finder->count += (size_t)(end - first);
    return 1;
}

static int has_nan(const loom_view *view, loom_memory memory) {
    double values[4 * BATCH];
    int found = 0;
    for (uint32_t batch = 0; batch < view->sizes[LOOM_BATCHES]; ++batch) {
        for (uint32_t row = 0; row < view->sizes[LOOM_ROWS]; ++row) {
            loom_run run = loom_whole_row(view, batch, row);
            for (const uint32_t columns = run.count; run.first < columns; run.first += run.count) {
                run.count = columns - run.first < 4 * BATCH ? columns - run.first : 4 * BATCH;
                loom_load(view, memory, run, values);
                for (size_t at = 0; at < run.count; ++at) found |= values[at] != values[at];
            }
        }
    }
    return found;
}

int loom_find(loom_finder *finder, loom_memory memory, double threshold, uint32_t class_count) {
    const double steps = threshold > 0 ? sqrt(threshold) * LOOM_GATE_STEPS : 0;
    const size_t step = steps < LOOM_GATE_STEPS ? (size_t)steps : LOOM_GATE_STEPS - 1;
    finder->count = 0;
    for (uint32_t at = 0; at < finder->float_count; ++at) {
        if (has_nan(&finder->floats[at], memory)) return 0;
    }
    for (const loom_group *group = finder->groups; group < finder->groups + finder->group_count;
         ++group) {
        uint32_t listed[BATCH];
        loom_run run = {0, 0, 0, 0, listed};
        int scanned = 0;
        memset(finder->marks, 0, group->row_count);
        for (const loom_gate *gate = group->gates; gate < group->gates + group->gate_count;
             ++gate) {
            if (gate->scanned) scan(gate, memory, step, finder->marks);
            scanned |= gate->scanned != 0;
        }
        if (!scanned) memset(finder->marks, 1, group->row_count);
        for (uint32_t row = 0; row < group->row_count;) {
            const uint8_t *const marks = finder->marks;
            for (run.count = 0; row < group->row_count && run.count < BATCH; ++row) {
                if (marks[row]) listed[run.count++] = row;
            }
            if (!run.count) break;
            choose_scores(finder, group, memory, run, step);
            if (!decode(finder, group, memory, run, threshold, class_count)) return 0;
        }
    }
    return 1;
}

void loom_find_extras(loom_finder *finder, loom_memory memory, uint32_t row, double *extras) {
    const loom_group *group = finder->groups + finder->origins[2 * row];
    const loom_run run = {0, 0, finder->origins[2 * row + 1], 1, NULL};
    const uint32_t scores = finder->score_count;
    evaluate(finder, group, memory, run, 0);
    evaluate(finder, group, memory, run, 1 + scores);
    evaluate(finder, group, memory, run, 2 + scores);
    for (uint32_t at = 0; at < finder->extra_count; ++at) {
        extras[at] = *result(finder, group, scores + finder->shape_count + at);
    }
}
