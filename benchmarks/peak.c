/* Prints the most float multiply-adds that one core does in a second, in billions. */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
/* Enough independent sums to hide the latency, and few enough for 16 registers. */
#define SUMS 12
#define STEPS 1000000

typedef float floats __attribute__((vector_size(4 * LANES)));

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(void) {
    static volatile floats unknown;
    double best = 0;
    for (int trial = 0; trial < 200; trial++) {
        const floats factor = unknown, term = unknown;
        const double start = seconds();
        floats sums[SUMS];
#pragma GCC unroll 12
        for (int at = 0; at < SUMS; at++) sums[at] = unknown;
        for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
            for (int at = 0; at < SUMS; at++) sums[at] = sums[at] * factor + term;
        }
#pragma GCC unroll 12
        for (int at = 0; at < SUMS; at++) unknown = sums[at];
        const double rate = 1e-9 * STEPS * SUMS * LANES / (seconds() - start);
        if (rate > best) best = rate;
    }
    printf("%f\n", best);
}
