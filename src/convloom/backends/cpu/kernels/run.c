// The library's entry points. It is built once for each instruction set, and has no global state.
#if defined(_WIN32)
// Not from windows.h, whose names clash with those of step.h.
__declspec(dllimport) int __stdcall SwitchToThread(void);
__declspec(dllimport) int __stdcall QueryPerformanceCounter(long long *);
__declspec(dllimport) int __stdcall QueryPerformanceFrequency(long long *);
#define sched_yield SwitchToThread

static double seconds(void) {
  long long count, rate;
  QueryPerformanceCounter(&count), QueryPerformanceFrequency(&rate);
  return (double)count / rate;
}
#else
#include <sched.h>
#include <time.h>

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}
#endif

#include "step.h"
#include "vector.h"
#include "epilogue.h"
#include "prepare.h"
#include "saturation.h"
#include "zeros.h"
#include "dense.h"
#include "winograd.h"
#include "depthwise.h"
#ifdef X86
#include "depthwise_x86.h"
#include "product_x86.h"
#endif
#include "window.h"
#include "pool.h"
#include "chain.h"
#include "elementwise.h"
#include "convert.h"
#include "exact.h"

const struct traits convloom_traits = {LANES,         TILE_ROWS,        TILE_VECTORS,
                                       WINOGRAD_ROWS, WINOGRAD_VECTORS, WINOGRAD_DEPTH,
                                       PRODUCTS,      INPUT_OFFSET,     IS_X86};
const int64_t convloom_sources_digest = SOURCES_DIGEST;

#if defined(__x86_64__)
#include <cpuid.h>

static int has_avx_vnni(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

// Call this in the portable build, which runs anywhere. The names are those of targets.py.
int convloom_supports(const char *target) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
  int avx2 = HAS("avx2") && HAS("fma");
  int avx512 = avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
  if (!strcmp(target, "avx512vnni")) return avx512 && HAS("avx512vnni");
  if (!strcmp(target, "avx512")) return avx512;
  if (!strcmp(target, "avxvnni")) return avx2 && KNOWS_AVX_VNNI && has_avx_vnni();
  if (!strcmp(target, "avx2")) return avx2;
#elif defined(__aarch64__)
  if (!strcmp(target, "neon")) return 1;
#if defined(__ARM_FEATURE_DOTPROD)
  if (!strcmp(target, "dotprod")) return 1;
#elif defined(__linux__)
  if (!strcmp(target, "dotprod")) return getauxval(AT_HWCAP) >> 20 & 1;  // HWCAP_ASIMDDP
#endif
#elif defined(__arm__) && defined(__linux__)
  if (!strcmp(target, "neon32")) return getauxval(AT_HWCAP) >> 12 & 1;  // HWCAP_NEON
#endif
  return !strcmp(target, "portable");
}

// Subnormal numbers, which dead channels are full of, are many times slower on x86.
#if defined(__SSE2__)
#define FLUSH_TO_ZERO 0x8040
#define ROUNDING 0x6000
#define DOWNWARDS 0x2000
#define float_mode __builtin_ia32_stmxcsr
#define set_float_mode __builtin_ia32_ldmxcsr
#else
#define FLUSH_TO_ZERO 0
#define ROUNDING 0
#define DOWNWARDS 0
#define float_mode() 0
#define set_float_mode(mode) (void)(mode)
#endif

// `last_task` is the one that this thread ran before in this step, or -1.
OUT_OF_LINE void run_task(const struct step *s, int task, int last_task, void *scratch,
                          struct block *block) {
  int first = task * s->block, last = min_int(first + s->block, s->height);
  switch (s->kernel) {
    case DENSE: dense(s, task, last_task, scratch, block); break;
    case WINOGRAD: winograd(s, task, scratch); break;
    case WINDOW: window(s, task); break;
    case SLIDING:
    case POINTWISE: window_rows(s, first, min_int(first + s->block, s->output_height)); break;
    case CHAIN: chain(s, first, last, task && task == last_task + 1, scratch, block); break;
    case PACK: pack(s, first, last); break;
    case ELEMENTWISE:
    case EXACT_ELEMENTWISE: elementwise(s, first, last); break;
    case SOFTMAX: softmax(s, first, last); break;
    case ROW_MAXIMUM: row_maximum(s, first, last); break;
    case MOVE: move(s, first, last); break;
    case INTERLEAVE: interleave(s, first, last); break;
    case QUANTIZE: quantize(s, first, last); break;
    case DEQUANTIZE: dequantize(s, first, last); break;
    case EXACT_SIGMOID: exact_sigmoid(s, first, last); break;
    case EXACT_SOFTMAX: exact_softmax(s, first, last); break;
    case EXACT_SUM: exact_sum(s, first, last); break;
  }
}

static void await_tasks(const struct job *job, int count) {
  for (int spins = 0; __atomic_load_n(&job->done, __ATOMIC_ACQUIRE) < count; spins++)
    if (spins > 20000) sched_yield();
}

// Counts one more on from `first`, unless that reaches `end`, and returns the count before. Tasks
// are numbered through the whole job, so a count from an earlier step is no more than `first`.
static int take(int32_t *counter, int first, int end) {
  int seen = __atomic_load_n(counter, __ATOMIC_RELAXED), count;
  while (count = seen < first ? first : seen,
         count < end && !__atomic_compare_exchange_n(counter, &seen, count + 1, 0, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
  return count;
}

// Each thread has a share of every step, and mostly finds its inputs in its own cache. It then
// helps the others, from the ends of their shares. So the job is right with any of its threads,
// whenever they arrive, and each returns once all is done. Each brings its own scratch memory, and
// thread 0 notes the times.
void convloom_run(struct job *job, int thread, void *scratch) {
  const unsigned callers_mode = float_mode();
  const int threads = job->threads, step_count = job->step_count;
  const struct step *const steps = job->steps;
  int32_t *const counters = job->taken;
  struct block block;
  if (!thread) job->seconds[0] = seconds();
  for (int index = 0, start = 0; index < step_count; start += steps[index++].tasks) {
    const struct step *s = steps + index;
    if (s->kernel >= MOVE) set_float_mode(callers_mode);
    else if (s->output_type == FLOAT32) set_float_mode(callers_mode | FLUSH_TO_ZERO);
    else set_float_mode((callers_mode & ~ROUNDING) | DOWNWARDS);  // For requantize_x86.h.
    int done = 0, last_task = -1;
    for (int turn = 0; turn < threads; turn++) {
      const int64_t share = (thread + turn) % threads;
      const int first = start + (s->tasks * share + threads - 1) / threads;
      const int end = start + (s->tasks * (share + 1) + threads - 1) / threads;
      int32_t *const taken = counters + COUNTER_WORDS * share;
      for (int next = first; take(taken, first, end) < end; done++) {
        const int task = (turn ? end - 1 - (take(taken + 1, first, end) - first) : next++) - start;
        run_task(s, task, last_task, scratch, &block);
        last_task = task;
      }
    }
    if (done) __atomic_add_fetch(&job->done, done, __ATOMIC_RELEASE);
    await_tasks(job, start + s->tasks);
    if (!thread) job->seconds[index + 1] = seconds();
  }
  set_float_mode(callers_mode);
}

// Runs a job afresh, as its thread 0. On its return, no follower uses the job any more.
void convloom_lead(struct team *team, struct job *job, void *scratch) {
  for (int thread = 0; thread < job->threads; thread++)
    memset(job->taken + COUNTER_WORDS * thread, 0, 2 * sizeof *job->taken);
  job->done = 0, team->job = job;
  __atomic_add_fetch(&team->offers, 1, __ATOMIC_SEQ_CST);
  convloom_run(job, 0, scratch);
  __atomic_add_fetch(&team->offers, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(&team->working, __ATOMIC_SEQ_CST)) sched_yield();
}

// Joins each job that is offered. Waking a thread takes as long as a small network's first layers,
// so it waits for the next job, though no longer than the last one took. Then it clears its flag.
void convloom_follow(struct team *team, int32_t *flags, int thread, void *scratch) {
  const double longest_wait = 1e-3;
  int32_t last = 0;
  for (double end = seconds() + longest_wait, start; (start = seconds()) < end; sched_yield()) {
    const int32_t offer = __atomic_load_n(&team->offers, __ATOMIC_SEQ_CST);
    if (!(offer & 1) || offer == last) continue;
    __atomic_add_fetch(&team->working, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&team->offers, __ATOMIC_SEQ_CST) == offer)
      convloom_run(team->job, thread, scratch);
    __atomic_sub_fetch(&team->working, 1, __ATOMIC_SEQ_CST);
    last = offer, end = seconds();
    end += end - start < longest_wait ? end - start : longest_wait;
  }
  __atomic_store_n(flags + thread, 0, __ATOMIC_SEQ_CST);
}
