#include "steps.h"

#include <math.h>
#include <string.h>

#include "ranking.h"

#define RUN_VALUES 256u
/* A product works on this many columns of its result at once. */
#define PANEL 16u
#define CANDIDATE_DOUBLES (sizeof(loom_candidate) / sizeof(double))

static int has_sizes(const loom_view *view, uint32_t batches, uint32_t rows, uint32_t columns) {
    return view->sizes[0] == batches && view->sizes[1] == rows && view->sizes[2] == columns;
}

static int is_valid(const loom_step *step) {
    const loom_view *first = &step->first, *second = &step->second;
    const uint32_t batches = step->result.sizes[0], rows = step->result.sizes[1];
    const uint32_t columns = step->result.sizes[2], terms = first->sizes[LOOM_COLUMNS];
    const int same_rows = has_sizes(first, batches, rows, terms);
    switch (step->kernel) {
    case LOOM_COPY:
        return same_rows && terms == columns && first->type == step->result.type &&
               first->type != LOOM_SPLIT16;
    case LOOM_REDUCE: return same_rows && columns == 1;
    case LOOM_PRODUCT: return same_rows && has_sizes(second, batches, columns, terms);
    case LOOM_RANK: return same_rows && columns <= terms;
    case LOOM_LOOKUP: return same_rows && has_sizes(second, batches, rows, columns);
    case LOOM_SCATTER: return same_rows && has_sizes(second, batches, rows, terms);
    case LOOM_SUPPRESS:
        return rows == 1 && has_sizes(first, batches, second->sizes[LOOM_COLUMNS], 4) &&
               has_sizes(second, batches, 1, first->sizes[LOOM_ROWS]);
    default: return 1;
    }
}

uint64_t loom_read_step(loom_reader *reader, const loom_spaces *spaces, loom_step *step) {
    uint64_t longest;
    step->kernel = loom_below(reader, LOOM_KERNELS);
    step->entry = loom_below(reader, LOOM_ENTRIES);
    step->index = loom_word(reader);
    if (step->kernel == LOOM_OUTSIDE) return 0;
    loom_read_view(reader, spaces, &step->result);
    loom_require(reader, step->result.space != LOOM_FILE);
    if (step->kernel == LOOM_MAP) {
        loom_read_formula(reader, spaces, step->result.sizes, &step->formula);
        return (uint64_t)step->formula.register_count * RUN_VALUES;
    }
    loom_read_view(reader, spaces, &step->first);
    if (step->kernel == LOOM_PRODUCT || step->kernel >= LOOM_LOOKUP) {
        loom_read_view(reader, spaces, &step->second);
    }
    if (step->kernel == LOOM_SUPPRESS) {
        step->settings = loom_array_of(reader, sizeof(double), LOOM_SETTINGS);
    }
    loom_require(reader, is_valid(step));
    if (step->kernel == LOOM_COPY) return 0;
    if (step->kernel == LOOM_REDUCE) return 2 * RUN_VALUES;
    longest = step->first.sizes[LOOM_COLUMNS];
    if (step->kernel == LOOM_PRODUCT) return (PANEL + 1) * longest;
    if (step->second.sizes[LOOM_COLUMNS] > longest) longest = step->second.sizes[LOOM_COLUMNS];
    return (1 + CANDIDATE_DOUBLES) * longest + 5 * (uint64_t)step->result.sizes[LOOM_COLUMNS];
}

static void map(const loom_step *step, loom_memory memory, loom_run run, double *registers) {
    const loom_formula *formula = &step->formula;
    const double *result =
        registers + formula->instructions[formula->length - 1].result * RUN_VALUES;
    for (const uint32_t columns = run.count; run.first < columns; run.first += run.count) {
        run.count = columns - run.first < RUN_VALUES ? columns - run.first : RUN_VALUES;
        loom_evaluate(formula, 0, formula->length, memory, run, registers, RUN_VALUES);
        loom_store(&step->result, memory, run, result);
    }
}

/* Many rows are folded side by side, since each is usually short. */
static void reduce(const loom_step *step, loom_memory memory, double *totals) {
    const loom_view terms = loom_transposed(&step->first), result = loom_transposed(&step->result);
    const uint32_t rows = result.sizes[LOOM_COLUMNS];
    double *const x = totals + RUN_VALUES;
    for (loom_run run = {0, 0, 0, 0, NULL}; run.batch < result.sizes[LOOM_BATCHES]; ++run.batch) {
        for (run.first = 0; run.first < rows; run.first += run.count) {
            run.count = rows - run.first < RUN_VALUES ? rows - run.first : RUN_VALUES;
            loom_load(&terms, memory, run, totals);
            for (loom_run next = run; ++next.row < terms.sizes[LOOM_ROWS];) {
                loom_load(&terms, memory, next, x);
#define FOLD(value) \
    for (size_t at = 0; at < run.count; ++at) totals[at] = (value)
                if (step->index == LOOM_ADD) FOLD(totals[at] + x[at]);
                else if (step->index == LOOM_MULTIPLY) FOLD(totals[at] * x[at]);
                else if (step->index == LOOM_MAXIMUM)
                    FOLD((x[at] > totals[at]) | (x[at] != x[at]) ? x[at] : totals[at]);
                else FOLD((x[at] < totals[at]) | (x[at] != x[at]) ? x[at] : totals[at]);
            }
            loom_store(&result, memory, run, totals);
        }
    }
}

static void product(const loom_step *step, loom_memory memory, uint32_t batch, double *line) {
    const uint32_t terms = step->first.sizes[LOOM_COLUMNS];
    const uint32_t columns = step->result.sizes[LOOM_COLUMNS];
    double *const panel = line + terms;
    const loom_view second = loom_transposed(&step->second);
    loom_run run = {batch, 0, 0, 0, NULL};
    for (; run.first < columns; run.first += run.count) {
        run.count = columns - run.first < PANEL ? columns - run.first : PANEL;
        for (run.row = 0; run.row < terms; ++run.row) {
            loom_load(&second, memory, run, panel + (size_t)run.row * PANEL);
        }
        for (run.row = 0; run.row < step->result.sizes[LOOM_ROWS]; ++run.row) {
            double sums[PANEL] = {0};
            loom_load(&step->first, memory, loom_whole_row(&step->first, batch, run.row), line);
            for (size_t k = 0; k < terms; ++k) {
                for (size_t lane = 0; lane < PANEL; ++lane) {
                    sums[lane] += line[k] * panel[k * PANEL + lane];
                }
            }
            loom_store(&step->result, memory, run, sums);
        }
    }
}

/* As in NumPy, NaN comes last in an order, and first in an arg max. */
static void rank(const loom_step *step, loom_memory memory, loom_run run, double *values) {
    const loom_run all = loom_whole_row(&step->first, run.batch, run.row);
    loom_candidate *const heap = (loom_candidate *)(void *)(values + all.count);
    loom_load(&step->first, memory, all, values);
    if (run.count == 1) {
        uint32_t best = 0;
        for (uint32_t at = 1; at < all.count && values[best] == values[best]; ++at) {
            if (!(values[at] <= values[best])) best = at;
        }
        values[0] = best;
    } else {
        for (uint32_t at = 0; at < all.count; ++at) {
            heap[at].score = values[at] == values[at] ? values[at] : -HUGE_VAL;
            heap[at].row = at;
        }
        loom_make_heap(heap, all.count);
        for (uint32_t at = 0; at < run.count; ++at)
            values[at] = loom_pop(heap, all.count - at)->row;
    }
    loom_store(&step->result, memory, run, values);
}

/* LOOKUP and SCATTER. A negative position counts from the end. */
static const char *move_at(const loom_step *step, loom_memory memory, loom_run run,
                           double *places) {
    const int scatters = step->kernel == LOOM_SCATTER;
    const double length = (scatters ? &step->result : &step->first)->sizes[LOOM_COLUMNS];
    const loom_run all = loom_whole_row(&step->second, run.batch, run.row);
    loom_run chosen;
    loom_load(&step->second, memory, all, places);
    run.count = 1;
    for (chosen = run; run.first < all.count; ++run.first) {
        const double place = places[run.first];
        double value, before = 0;
        if (!(place >= -length && place < length)) {
            return "the model has computed a position outside an axis";
        }
        chosen.first = (uint32_t)(place <= -1 ? length + trunc(place) : fabs(place));
        loom_load(&step->first, memory, scatters ? run : chosen, &value);
        if (scatters && step->index) {
            loom_load(&step->result, memory, chosen, &before);
            value += before;
        }
        loom_store(&step->result, memory, scatters ? chosen : run, &value);
    }
    return NULL;
}

static void suppress(const loom_step *step, loom_memory memory, loom_run run, double *scores) {
    const double *const settings = step->settings, least = settings[LOOM_LEAST];
    const loom_run all = loom_whole_row(&step->second, run.batch, 0);
    double *const rows = scores + all.count, *const boxes = rows + run.count;
    loom_candidate *const heap = (loom_candidate *)(void *)(boxes + 4 * (size_t)run.count);
    float overlap = (float)settings[LOOM_OVERLAP];
    const float eta = (float)settings[LOOM_ETA];
    const int keeps_all = overlap >= 1 && eta >= 1;
    size_t count = 0, kept = 0;
    loom_load(&step->second, memory, all, scores);
    for (uint32_t at = 0; at < all.count; ++at) {
        if (scores[at] > least || (settings[LOOM_AT_LEAST] != 0 && scores[at] == least)) {
            heap[count].score = scores[at];
            heap[count++].row = at;
        }
    }
    loom_make_heap(heap, count);
    for (uint32_t tried = 0; count && kept < run.count && tried < settings[LOOM_TOP_K]; ++tried) {
        const uint32_t row = loom_pop(heap, count--)->row;
        double *const box = boxes + 4 * kept;
        size_t at = keeps_all ? kept : 0;
        loom_load(&step->first, memory, loom_whole_row(&step->first, run.batch, row), box);
        while (at < kept && !(loom_iou(boxes + 4 * at, box, settings[LOOM_BORDER]) > overlap)) ++at;
        if (at < kept) continue;
        rows[kept++] = row;
        if (eta < 1 && overlap > 0.5f) overlap *= eta;
    }
    while (kept < run.count) rows[kept++] = -1;
    loom_store(&step->result, memory, run, rows);
}

const char *loom_run_step(const loom_step *step, loom_memory memory, void *scratch) {
    if (step->kernel == LOOM_COPY) {
        loom_copy(&step->result, &step->first, memory);
        return NULL;
    }
    if (step->kernel == LOOM_REDUCE) {
        reduce(step, memory, scratch);
        return NULL;
    }
    for (uint32_t batch = 0; batch < step->result.sizes[LOOM_BATCHES]; ++batch) {
        if (step->kernel == LOOM_PRODUCT) {
            product(step, memory, batch, scratch);
            continue;
        }
        for (uint32_t row = 0; row < step->result.sizes[LOOM_ROWS]; ++row) {
            const loom_run run = loom_whole_row(&step->result, batch, row);
            const char *wrong = NULL;
            switch (step->kernel) {
            case LOOM_MAP: map(step, memory, run, scratch); break;
            case LOOM_RANK: rank(step, memory, run, scratch); break;
            case LOOM_SUPPRESS: suppress(step, memory, run, scratch); break;
            default: wrong = move_at(step, memory, run, scratch);
            }
            if (wrong) return wrong;
        }
    }
    return NULL;
}
