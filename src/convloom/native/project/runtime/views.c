#include "views.h"

#include <string.h>

size_t loom_type_bytes(uint32_t type) {
    return type == LOOM_FLOAT64 ? 8 : type == LOOM_FLOAT32 ? 4 : type == LOOM_INT16 ? 2 : 1;
}

static int64_t step_of(const loom_view *view, int axis) {
    const uint32_t *const table = view->tables[axis];
    const int64_t step = view->sizes[axis] > 1 ? (int64_t)table[1] - table[0] : 0;
    for (uint32_t at = 1; at < view->sizes[axis]; ++at) {
        if ((int64_t)table[at] - table[at - 1] != step) return -1;
    }
    return step;
}

void loom_read_view(loom_reader *reader, const loom_spaces *spaces, loom_view *view) {
    view->space = loom_below(reader, spaces->count);
    view->type = loom_below(reader, LOOM_TYPES);
    view->offset_bytes = loom_word(reader);
    view->low_bytes = loom_word(reader);
    view->end_bytes = (uint64_t)view->offset_bytes + view->low_bytes + loom_type_bytes(view->type);
    for (int axis = 0; axis < 3; ++axis) {
        const uint32_t *table = loom_array(reader, sizeof *table, &view->sizes[axis]);
        uint32_t farthest = 0;
        for (uint32_t at = 0; at < view->sizes[axis]; ++at) {
            if (table[at] > farthest) farthest = table[at];
        }
        view->tables[axis] = table;
        view->end_bytes += farthest;
        loom_require(reader, view->sizes[axis] > 0);
    }
    if (reader->wrong || !loom_require(reader, view->end_bytes <= spaces->bytes[view->space]))
        return;
    view->step_bytes = step_of(view, LOOM_COLUMNS);
    view->row_step_bytes = step_of(view, LOOM_ROWS);
}

loom_view loom_transposed(const loom_view *view) {
    loom_view other = *view;
    for (int axis = LOOM_ROWS; axis <= LOOM_COLUMNS; ++axis) {
        other.sizes[axis] = view->sizes[LOOM_ROWS + LOOM_COLUMNS - axis];
        other.tables[axis] = view->tables[LOOM_ROWS + LOOM_COLUMNS - axis];
    }
    other.step_bytes = view->row_step_bytes;
    other.row_step_bytes = view->step_bytes;
    return other;
}

/* Runs `statement` with `at` pointing to each value of a run. The dense loop is vectorized. */
#define EACH(item_bytes, statement)                               \
    if (run.listed) {                                             \
        for (size_t index = 0; index < count; ++index) {          \
            uint8_t *const at = row + columns[run.listed[index]]; \
            statement;                                            \
        }                                                         \
    } else if (view->step_bytes == (item_bytes)) {                \
        uint8_t *const start = row + columns[run.first];          \
        for (size_t index = 0; index < count; ++index) {          \
            uint8_t *const at = start + index * (item_bytes);     \
            statement;                                            \
        }                                                         \
    } else {                                                      \
        for (size_t index = 0; index < count; ++index) {          \
            uint8_t *const at = row + columns[run.first + index]; \
            statement;                                            \
        }                                                         \
    }                                                             \
    break

#define LOAD(type, more)                                                  \
    EACH((int)sizeof(type), type value; memcpy(&value, at, sizeof value); \
         values[index] = value more)
#define STORE(type, from) \
    EACH((int)sizeof(type), const type value = (type)(from); memcpy(at, &value, sizeof value))

void loom_load(const loom_view *view, loom_memory memory, loom_run run, double *restrict values) {
    uint8_t *const row = loom_row(view, memory, run.batch, run.row);
    const uint32_t *const columns = view->tables[LOOM_COLUMNS], low = view->low_bytes;
    const size_t count = view->step_bytes ? run.count : 1;
    switch (view->type) {
    case LOOM_FLOAT32: LOAD(float, );
    case LOOM_FLOAT64: LOAD(double, );
    case LOOM_INT8: LOAD(int8_t, );
    case LOOM_UINT8: LOAD(uint8_t, );
    case LOOM_PIXEL: LOAD(uint8_t, -128);
    case LOOM_INT16: LOAD(int16_t, );
    default: LOAD(int8_t, *256 + (at[low] ^ 128));
    }
    for (size_t index = count; index < run.count; ++index) values[index] = values[0];
}

/* NaN gives the least. */
static inline int32_t saturated(double value, int32_t least, int32_t most) {
    return (int32_t)(value > least ? (value < most ? value : most) : least);
}

void loom_store(const loom_view *view, loom_memory memory, loom_run run,
                const double *restrict values) {
    uint8_t *const row = loom_row(view, memory, run.batch, run.row);
    const uint32_t *const columns = view->tables[LOOM_COLUMNS], low = view->low_bytes;
    const size_t count = run.count;
    switch (view->type) {
    case LOOM_FLOAT32: STORE(float, values[index]);
    case LOOM_FLOAT64: STORE(double, values[index]);
    case LOOM_INT8: STORE(int8_t, saturated(values[index], -128, 127));
    case LOOM_UINT8: STORE(uint8_t, saturated(values[index], 0, 255));
    case LOOM_PIXEL: STORE(uint8_t, saturated(values[index], -128, 127) + 128);
    case LOOM_INT16: STORE(int16_t, saturated(values[index], -32768, 32767));
    default:
        EACH(1, const int32_t level = saturated(values[index], -32768, 32767) + 32768;
             at[0] = (uint8_t)(level >> 8 ^ 128); at[low] = (uint8_t)(level ^ 128));
    }
}

static inline void copy_row(uint8_t *to, const uint32_t *to_columns, const uint8_t *from,
                            const uint32_t *from_columns, size_t count, size_t item_bytes) {
    for (size_t index = 0; index < count; ++index) {
        uint8_t value[8];
        memcpy(value, from + from_columns[index], item_bytes);
        memcpy(to + to_columns[index], value, item_bytes);
    }
}

void loom_copy(const loom_view *to, const loom_view *from, loom_memory memory) {
    const size_t bytes = loom_type_bytes(to->type), count = to->sizes[LOOM_COLUMNS];
    const uint32_t *places = to->tables[LOOM_COLUMNS], *sources = from->tables[LOOM_COLUMNS];
    const int dense = to->step_bytes == (int64_t)bytes && from->step_bytes == (int64_t)bytes;
    for (uint32_t batch = 0; batch < to->sizes[LOOM_BATCHES]; ++batch) {
        for (uint32_t row = 0; row < to->sizes[LOOM_ROWS]; ++row) {
            uint8_t *target = loom_row(to, memory, batch, row);
            const uint8_t *source = loom_row(from, memory, batch, row);
            if (dense) memmove(target + places[0], source + sources[0], count * bytes);
            else if (bytes == 1) copy_row(target, places, source, sources, count, 1);
            else if (bytes == 2) copy_row(target, places, source, sources, count, 2);
            else if (bytes == 4) copy_row(target, places, source, sources, count, 4);
            else copy_row(target, places, source, sources, count, 8);
        }
    }
}
