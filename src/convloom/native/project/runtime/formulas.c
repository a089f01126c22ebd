#include "formulas.h"

#include <math.h>
#include <string.h>

static int is_valid(const loom_formula *formula, loom_instruction each) {
    const uint32_t registers = formula->register_count, constants = formula->constant_count;
    const int b_is_register = each.b < registers && each.b != each.result;
    if (each.result >= registers || each.function >= LOOM_FUNCTIONS) return 0;
    if (each.function == LOOM_LOAD) return each.a < formula->view_count;
    if (each.function == LOOM_CONSTANT) return each.a < constants;
    if (each.a >= registers || each.a == each.result) return 0;
    if (each.function == LOOM_ENTRY) return each.c && (uint64_t)each.b + each.c <= constants;
    if (each.function < LOOM_ADD) return 1;
    if (each.function < LOOM_WHERE) return each.c ? each.b < constants : b_is_register;
    return b_is_register && each.c < registers && each.c != each.result;
}

void loom_read_formula(loom_reader *reader, const loom_spaces *spaces, const uint32_t sizes[3],
                       loom_formula *formula) {
    formula->views = loom_list(reader, sizeof *formula->views, &formula->view_count);
    for (uint32_t at = 0; at < formula->view_count; ++at) {
        loom_read_view(reader, spaces, &formula->views[at]);
        loom_require(reader, !memcmp(formula->views[at].sizes, sizes, 3 * sizeof *sizes));
    }
    formula->constants = loom_array(reader, sizeof(double), &formula->constant_count);
    formula->instructions = loom_array(reader, sizeof(loom_instruction), &formula->length);
    formula->register_count = loom_below(reader, (uint64_t)formula->length + 1);
    loom_require(reader, formula->length > 0);
    for (uint32_t at = 0; at < formula->length; ++at) {
        loom_require(reader, is_valid(formula, formula->instructions[at]));
    }
}

/* The sign is that of `y`. */
static double floored_remainder(double x, double y) {
    const double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* As rint, which most processors have to call. No double above 2^52 has a fraction. */
static inline double nearest(double x) {
    const double whole = fabs(x) < 0x1p52 ? copysign(0x1p52, x) : 0, sum = x + whole;
    return copysign(sum - whole, x);
}

#define UNARY(NAME, value)                      \
    case LOOM_##NAME:                           \
        for (size_t at = 0; at < count; ++at) { \
            const double x = a[at];             \
            result[at] = (value);               \
        }                                       \
        break

#define BINARY(NAME, value)                                \
    case LOOM_##NAME:                                      \
        if (each->c) {                                     \
            const double y = constants[each->b];           \
            for (size_t at = 0; at < count; ++at) {        \
                const double x = a[at];                    \
                result[at] = (value);                      \
            }                                              \
        } else {                                           \
            const double *b = registers + each->b * width; \
            for (size_t at = 0; at < count; ++at) {        \
                const double x = a[at], y = b[at];         \
                result[at] = (value);                      \
            }                                              \
        }                                                  \
        break

void loom_evaluate(const loom_formula *formula, uint32_t start, uint32_t stop, loom_memory memory,
                   loom_run run, double *registers, size_t width) {
    const double *const constants = formula->constants;
    const loom_instruction *each = formula->instructions + start;
    const size_t count = run.count;
    for (; each < formula->instructions + stop; ++each) {
        double *restrict const result = registers + each->result * width;
        const double *const a = registers + (each->function < LOOM_ENTRY ? 0 : each->a * width);
        switch (each->function) {
        case LOOM_LOAD: loom_load(&formula->views[each->a], memory, run, result); break;
        case LOOM_CONSTANT:
            for (size_t at = 0; at < count; ++at) result[at] = constants[each->a];
            break;
            UNARY(ENTRY,
                  constants[each->b + (x > 0 ? x < each->c ? (uint32_t)x : each->c - 1 : 0)]);
            UNARY(SINGLE, (float)x);
            UNARY(ABSOLUTE, fabs(x));
            UNARY(NEGATIVE, -x);
            UNARY(RECIPROCAL, 1 / x);
            UNARY(SQRT, sqrt(x));
            UNARY(FLOOR, floor(x));
            UNARY(CEIL, ceil(x));
            UNARY(TRUNC, trunc(x));
            UNARY(RINT, nearest(x));
            UNARY(EXP, exp(x));
            UNARY(EXPM1, expm1(x));
            UNARY(LOG, log(x));
            UNARY(LOG1P, log1p(x));
            UNARY(TANH, tanh(x));
            UNARY(ERF, erf(x));
            UNARY(SIN, sin(x));
            UNARY(COS, cos(x));
            BINARY(ADD, x + y);
            BINARY(SUBTRACT, x - y);
            BINARY(MULTIPLY, x * y);
            BINARY(DIVIDE, x / y);
            BINARY(POWER, pow(x, y));
            BINARY(MAXIMUM, x > y || x != x ? x : y);
            BINARY(MINIMUM, x < y || x != x ? x : y);
            BINARY(FMOD, fmod(x, y));
            BINARY(REMAINDER, floored_remainder(x, y));
            BINARY(ARCTAN2, atan2(x, y));
            BINARY(COPYSIGN, copysign(x, y));
            BINARY(EQUAL, x == y ? 1.0 : 0.0);
            BINARY(NOT_EQUAL, x != y ? 1.0 : 0.0);
            BINARY(LESS, x < y ? 1.0 : 0.0);
            BINARY(LESS_EQUAL, x <= y ? 1.0 : 0.0);
            BINARY(GREATER, x > y ? 1.0 : 0.0);
            BINARY(GREATER_EQUAL, x >= y ? 1.0 : 0.0);
        default: {
            const double *yes = registers + each->b * width, *no = registers + each->c * width;
            for (size_t at = 0; at < count; ++at) {
                const double x = yes[at], y = no[at];
                result[at] = a[at] != 0 ? x : y;
            }
        }
        }
    }
}
