// Vector types and primitives: all that differs between instruction sets.
#include <string.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
#define LANES 16
#define REGISTERS 32
#define X86(name) _mm512_##name
typedef __m512i native;
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define REGISTERS 16
#define X86(name) _mm256_##name
typedef __m256i native;
#elif defined(CONVLOOM_NEON)
#include <arm_neon.h>
#define LANES 4
#ifdef __aarch64__
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#else
#define LANES 4
#define REGISTERS 16
#endif

#ifdef X86
#define IS_X86 1
#else
#define IS_X86 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))
#ifdef __SANITIZE_ADDRESS__  // Unrolled, that build would take minutes.
#define UNROLLED for
#else
#define UNROLLED _Pragma("GCC unroll 32") for
#endif
#define VECTOR(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(1), may_alias))
typedef float floats VECTOR(float);
typedef double doubles VECTOR(double);
typedef int32_t ints VECTOR(int32_t);
typedef uint32_t uints VECTOR(uint32_t);
typedef int16_t shorts VECTOR(int16_t);
typedef int8_t bytes VECTOR(int8_t);
// Twice as many as there are lanes.
typedef int16_t words VECTOR(int32_t);

// A tile of sums takes three quarters of the registers, or a half where a product needs several.
#if defined(CONVLOOM_NEON) && REGISTERS == 16
#define TILE_ROWS 4
#else
#define TILE_ROWS 6
#endif
#define TILE_VECTORS (REGISTERS / 8)

INLINE int min_int(int a, int b) { return a < b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE ints splat_int(int32_t value) { return value - (ints){0}; }
INLINE floats to_floats(ints x) { return __builtin_convertvector(x, floats); }

#if defined(CONVLOOM_NEON)
// On 32-bit ARM, GCC gives NEON only the floats of intrinsics, since it flushes subnormal numbers.
INLINE floats splat(float value) { return vdupq_n_f32(value); }
INLINE ints blend(ints mask, ints yes, ints no) { return vbslq_s32((uints)mask, yes, no); }
#else
INLINE floats splat(float value) { return value - (floats){0}; }
INLINE ints blend(ints mask, ints yes, ints no) { return (mask & yes) | (~mask & no); }
#endif

INLINE floats blend_float(ints mask, floats yes, floats no) {
  return (floats)blend(mask, (ints)yes, (ints)no);
}

INLINE floats multiply_add(floats a, floats b, floats addend) {
#if defined(CONVLOOM_NEON) && REGISTERS == 16
  return vmlaq_f32(addend, a, b);
#else
  return a * b + addend;
#endif
}

// The same for a sum that stays in its register, which GCC would otherwise move about.
INLINE floats accumulate(floats sum, floats a, floats b) {
#ifdef X86
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return multiply_add(a, b, sum);
#endif
}

// Keeps the compiler from working out ahead, and then spilling, all that follows from a value.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

// A NaN in `x` is passed on.
#if defined(X86)
INLINE floats max_floats(floats x, floats bound) { return X86(max_ps)(bound, x); }
INLINE floats min_floats(floats x, floats bound) { return X86(min_ps)(bound, x); }
INLINE ints max_ints(ints a, ints b) { return (ints)X86(max_epi32)((native)a, (native)b); }
INLINE ints min_ints(ints a, ints b) { return (ints)X86(min_epi32)((native)a, (native)b); }
#elif defined(CONVLOOM_NEON)
INLINE floats max_floats(floats x, floats bound) { return vmaxq_f32(x, bound); }
INLINE floats min_floats(floats x, floats bound) { return vminq_f32(x, bound); }
INLINE ints max_ints(ints a, ints b) { return vmaxq_s32(a, b); }
INLINE ints min_ints(ints a, ints b) { return vminq_s32(a, b); }
#else
INLINE floats max_floats(floats x, floats bound) { return blend_float(x < bound, bound, x); }
INLINE floats min_floats(floats x, floats bound) { return blend_float(x > bound, bound, x); }
INLINE ints max_ints(ints a, ints b) { return blend(a > b, a, b); }
INLINE ints min_ints(ints a, ints b) { return blend(a < b, a, b); }
#endif

// A long calculation takes each step on a batch of `count` vectors, since the processor would wait
// for one alone. The empty statement keeps the compiler to that order.
#define BATCH 4
#ifdef X86
#define PIN(value) __asm__ volatile("" : "+v"(value))
#else
#define PIN(value) (void)0
#endif
#define EACH(value, expression)          \
  UNROLLED (int i = 0; i < count; i++) { \
    value = expression;                  \
    PIN(value);                          \
  }

#include "dot.h"

INLINE int size_of(int type) { return type == FLOAT32 ? 4 : type == INT16 ? 2 : 1; }

// Integers are widened to a lane. Floats keep their bits.
INLINE ints load(int type, const char *from) {
  if (type == FLOAT32) return *(const ints *)from;
#if LANES == 16
  if (type == INT16) return (ints)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)from));
  return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
#elif LANES == 8
  if (type == INT16) return (ints)_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)from));
  return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
#elif defined(CONVLOOM_NEON)
  if (type == INT16) return vmovl_s16(vreinterpret_s16_s8(vld1_s8((const int8_t *)from)));
  return vmovl_s16(vget_low_s16(vmovl_s8(vld1_s8((const int8_t *)from))));
#else
  if (type == INT16) return __builtin_convertvector(*(const shorts *)from, ints);
  return __builtin_convertvector(*(const bytes *)from, ints);
#endif
}

#ifdef X86
// Bytes, widened to 16 bits.
INLINE ints load_words(const char *from) {
#if LANES == 16
  return (ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
#else
  return (ints)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
#endif
}

// The lanes that `places` name, modulo their number.
INLINE ints permute(ints x, ints places) {
#if LANES == 16
  return (ints)_mm512_permutexvar_epi32((native)places, (native)x);
#else
  return (ints)_mm256_permutevar8x32_epi32((native)x, (native)places);
#endif
}
#endif

INLINE ints lane_numbers(void) {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return *(const ints *)numbers;
}

// Whether a comparison holds in any lane.
INLINE int any(ints mask) {
#if LANES == 16
  return _mm512_test_epi32_mask((native)mask, (native)mask) != 0;
#elif LANES == 8
  return _mm256_movemask_epi8((native)mask) != 0;
#else
  return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

#if LANES == 16
// Stores the low bits of the first `count` lanes, or of all if there are fewer.
INLINE void store(int type, char *to, ints value, int count) {
  __mmask16 mask = count < LANES ? (1u << count) - 1 : 0xffff;
  if (type == FLOAT32) _mm512_mask_storeu_epi32(to, mask, (native)value);
  else if (type == INT16) _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16((native)value));
  else _mm_mask_storeu_epi8(to, mask, _mm512_cvtepi32_epi8((native)value));
}
#else
INLINE void store(int type, char *to, ints value, int count) {
  if (__builtin_expect(count < LANES, 0)) {
    // No call, around which the caller's registers would have to be saved.
    const union {
      ints all;
      int32_t each[LANES];
    } lanes = {value};
    UNROLLED (int lane = 0; lane < LANES - 1; lane++) {
      const int16_t half = lanes.each[lane];
      if (lane >= count) break;
      if (type == INT8) to[lane] = half;
      else if (type == INT16) memcpy(to + 2 * lane, &half, 2);
      else memcpy(to + 4 * lane, lanes.each + lane, 4);
    }
  } else if (type == FLOAT32) {
    *(ints *)to = value;
  } else if (type == INT16) {
    *(shorts *)to = __builtin_convertvector(value, shorts);
  } else {
#if LANES == 8
    const native first = _mm256_shuffle_epi8((native)value, (native)splat_int(0x0c080400));
    const __m128i last = _mm256_extracti128_si256(first, 1);
    _mm_storel_epi64((void *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(first), last));
#else
    *(bytes *)to = __builtin_convertvector(__builtin_convertvector(value, shorts), bytes);
#endif
  }
}
#endif
