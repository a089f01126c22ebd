// `dot`: a dot product within each 32-bit lane, added exactly to its sum. A lane holds PRODUCTS
// inputs, each with INPUT_OFFSET added. No weight is -128.

// Whether the compiler and its assembler know AVX-VNNI. If not, that build is never chosen.
#if defined(__clang__) ? __clang_major__ >= 13 : __GNUC__ >= 12
#define KNOWS_AVX_VNNI 1
#else
#define KNOWS_AVX_VNNI 0
#endif

#if defined(__AVX512VNNI__) || (defined(CONVLOOM_AVX_VNNI) && KNOWS_AVX_VNNI)
#define PRODUCTS 4
#define INPUT_OFFSET 128
// GCC copies the sums between registers around the intrinsic.
INLINE ints dot(ints sums, ints inputs, ints weights) {
#if LANES == 16
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#elif defined(CONVLOOM_MOCK_VNNI)  // For tests on a processor that lacks it.
  for (int up = 0; up < 32; up += 8)
    sums += (ints)((uints)inputs << up >> 24) * ((ints)((uints)weights << up) >> 24);
#else
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#endif
  return sums;
}

#elif defined(CONVLOOM_NEON)
#define PRODUCTS 4
#define INPUT_OFFSET 0
INLINE ints dot(ints sums, ints inputs, ints weights) {
#if defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)inputs);
#elif defined(CONVLOOM_DOTPROD)  // Compilers differ in the flag that would allow the intrinsic.
  __asm__(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
          : "+w"(sums)
          : "w"(weights), "w"(inputs));
  return sums;
#else
  // Each lane's first two bytes, and its last two. Two products fit 16 bits.
  const int16x4x2_t x = vuzp_s16(vget_low_s16((int16x8_t)inputs), vget_high_s16((int16x8_t)inputs));
  const int16x4x2_t w =
      vuzp_s16(vget_low_s16((int16x8_t)weights), vget_high_s16((int16x8_t)weights));
  const int16x8_t first = vmull_s8((int8x8_t)x.val[0], (int8x8_t)w.val[0]);
  return vpadalq_s16(sums, vmlal_s8(first, (int8x8_t)x.val[1], (int8x8_t)w.val[1]));
#endif
}

#else
// The bytes are widened beforehand.
#define PRODUCTS 2
#define INPUT_OFFSET 0
INLINE ints dot(ints sums, ints inputs, ints weights) {
#if defined(X86)
  // As one statement, it needs a single register to spare.
  ints products;
  __asm__("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(products)
          : "v"(inputs), "v"(weights));
  return sums;
#else
  typedef int16_t pairs __attribute__((vector_size(sizeof(ints))));
  ints products = (ints)((pairs)inputs * (pairs)weights);  // Of bytes, so each fits its half.
  return sums + (products >> 16) + ((ints)((uints)products << 16) >> 16);
#endif
}
#endif

#if defined(X86) && PRODUCTS == 2
#define HAS_BYTE_FORMS 1
// It saturates: see saturation.h.
INLINE ints byte_dot(ints sums, ints unsigned_bytes, ints signed_bytes) {
  static const int16_t ones[2 * LANES] __attribute__((aligned(64))) = {[0 ... 2 * LANES - 1] = 1};
  ints products;
  __asm__("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(products)
          : "v"(unsigned_bytes), "v"(signed_bytes), "m"(ones));
  return sums;
}
#else
#define HAS_BYTE_FORMS 0
#define byte_dot dot
#endif
