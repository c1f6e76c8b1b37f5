// Dot products of small integers. Each 32-bit lane holds a group of two `i16`s or of four bytes, and `dot_T` adds
// to each lane of `sums` the products of the group of T in `a` with the signed group in `b`. No form saturates.

INLINE i32_v splat_group(const void *from) {
  i32 group;
  memcpy(&group, from, sizeof group);
  return splat_i32_v(group);
}

INLINE i32_v load_groups(const void *from) {
  i32_v groups;
  memcpy(&groups, from, sizeof groups);
  return groups;
}

typedef i16 Pairs __attribute__((vector_size(4 * LANES)));

// Two bytes for each lane, as a group of `i16`s.
#if defined(EGGJA_X86) && (LANES == 8 || defined(__AVX512BW__))
#define EGGJA_X86_WORDS
#define TO_PAIRS(T, bytes) EGGJA_X86(cvtep##T##_epi16)((Half)bytes)
#else
#define TO_PAIRS(T, bytes) __builtin_convertvector(bytes, Pairs)
#endif
#define LOAD_PAIRS(T) \
  INLINE i32_v load_pairs_##T(const T *from) { \
    T bytes __attribute__((vector_size(2 * LANES))); \
    memcpy(&bytes, from, sizeof bytes); \
    return (i32_v)TO_PAIRS(T, bytes); \
  }
LOAD_PAIRS(i8) LOAD_PAIRS(u8)

#if defined(EGGJA_X86) && defined(__AVX512VNNI__) && (LANES == 16 || defined(__AVX512VL__))
#define VNNI(name, sums, a, b) (i32_v) EGGJA_X86(name##_epi32)((Whole)(sums), (Whole)(a), (Whole)(b))
#elif defined(EGGJA_X86) && defined(__AVXVNNI__) && LANES == 8
#define VNNI(name, sums, a, b) (i32_v) _mm256_##name##_avx_epi32((Whole)(sums), (Whole)(a), (Whole)(b))
#elif defined(__SSE2__) && LANES == 4
#include <emmintrin.h>
#endif

INLINE i32_v dot_i16(i32_v sums, i32_v a, i32_v b) {
#if defined(VNNI)
  return VNNI(dpwssd, sums, a, b);
#else
#if defined(EGGJA_X86_WORDS)
  u32_v products = (u32_v)EGGJA_X86(madd_epi16)((Whole)a, (Whole)b);
#elif defined(__SSE2__) && LANES == 4
  u32_v products = (u32_v)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(EGGJA_NEON)
  int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  u32_v products = (u32_v)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
  u32_v products = (u32_v)((a >> 16) * (b >> 16)) + (u32_v)(((i32_v)((u32_v)a << 16) >> 16) * ((i32_v)((u32_v)b << 16) >> 16));
#endif
  return (i32_v)((u32_v)sums + products);
#endif
}

// The first and third byte of each group, and the second and fourth, as signed pairs.
INLINE i32_v even_bytes(i32_v x) { return (i32_v)((Pairs)((u32_v)x << 8 & 0xff00ff00) >> 8); }
INLINE i32_v odd_bytes(i32_v x) { return (i32_v)((Pairs)x >> 8); }

INLINE i32_v dot_u8(i32_v sums, i32_v a, i32_v b) {
#if defined(VNNI)
  return VNNI(dpbusd, sums, a, b);
#else
  return dot_i16(dot_i16(sums, a & 0x00ff00ff, even_bytes(b)), a >> 8 & 0x00ff00ff, odd_bytes(b));
#endif
}

// The same where no byte of `b` is beyond 64 in size, so that two products add up to an `i16`.
INLINE i32_v dot_sevens(i32_v sums, i32_v a, i32_v b) {
#if defined(EGGJA_X86_WORDS) && !defined(VNNI)
  return dot_i16(sums, (i32_v)EGGJA_X86(maddubs_epi16)((Whole)a, (Whole)b), splat_i32_v(0x00010001));
#else
  return dot_u8(sums, a, b);
#endif
}

INLINE i32_v dot_i8(i32_v sums, i32_v a, i32_v b) {
#if defined(EGGJA_NEON) && defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, (int8x16_t)b, (int8x16_t)a);
#else
  return dot_i16(dot_i16(sums, even_bytes(a), even_bytes(b)), odd_bytes(a), odd_bytes(b));
#endif
}
