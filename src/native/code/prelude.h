// What every kernel starts with: types, loads and stores, and the few operations that have an instruction.
//
// `T_v` is a vector of LANES elements of type T, where LANES fills a register with 32-bit elements. `T_w` has
// half as many, for loops over 64-bit elements. A vector of truth values is a mask: -1 or 0 in each lane.
// Every intrinsic has a portable form beside it.

#include <stdint.h>
#include <string.h>
#include <math.h>

#if defined(__AVX512F__) && LANES == 16
#define EGGJA_X86(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__) && LANES == 8
#define EGGJA_X86(name) _mm256_##name
#elif defined(__aarch64__) && LANES == 4
#define EGGJA_NEON
#include <arm_neon.h>
#endif
#ifdef EGGJA_X86
#include <immintrin.h>
#endif

// A product is fused only where the code says so.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

#define EACH_LANE(count) for (int l = 0; l < (count); l++)

// Lanes of `a` and then `b`, by number. `Integers` is the vector of signed integers of their size.
#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(Integers, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Integers, a, b, ...) __builtin_shuffle(a, b, (Integers){__VA_ARGS__})
#endif

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef float f32;
typedef double f64;

// An index read from data that is out of bounds.
struct eggja_fault {
  int64_t index, extent;
};

INLINE int out_of_bounds(struct eggja_fault *fault, i64 index, i64 extent) {
  fault->index = index;
  fault->extent = extent;
  return 1;
}


// A power that wraps.
INLINE u64 power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

#define EACH_TYPE(DEFINE) \
  DEFINE(i8, i8) DEFINE(i16, i16) DEFINE(i32, i32) DEFINE(i64, i64) DEFINE(u8, i8) DEFINE(u16, i16) \
  DEFINE(u32, i32) DEFINE(u64, i64) DEFINE(f32, i32) DEFINE(f64, i64)

#define VECTOR_TYPES(T, I) \
  typedef T T##_v __attribute__((vector_size(LANES * sizeof(T)))); \
  typedef T T##_w __attribute__((vector_size(LANES / 2 * sizeof(T))));
EACH_TYPE(VECTOR_TYPES)

// The number of each lane, and a mask of the first `n`.
#define LANE_NUMBERS(I, S) \
  INLINE I numbers_##S(void) { \
    I x = {0}; \
    _Pragma("GCC unroll 16") EACH_LANE((int)(sizeof x / sizeof x[0])) x[l] = l; \
    return x; \
  } \
  INLINE I first_##S(i64 n) { return numbers_##S() < (i32)clamp(n, 0, LANES); }
LANE_NUMBERS(i32_v, v)
LANE_NUMBERS(i64_w, w)

// `load_some` and `store_some` touch the first `n` elements, where `n` may be anything. Other lanes load as 0.
#define OPERATIONS(T, V, Integers, Mask, count) \
  INLINE V splat_##V(T x) { return x - (V){0}; } \
  INLINE V load_##V(const T *from) { \
    V x; \
    memcpy(&x, from, sizeof x); \
    return x; \
  } \
  INLINE void store_##V(T *to, V x) { \
    typedef V __attribute__((aligned(1))) Unaligned; \
    *(Unaligned *)to = x; \
  } \
  INLINE V load_some_##V(const T *from, i64 n) { \
    if (n >= (count)) return load_##V(from); \
    V x = {0}; \
    EACH_LANE(n) x[l] = from[l]; \
    return x; \
  } \
  INLINE void store_some_##V(T *to, V x, i64 n) { \
    if (n >= (count)) store_##V(to, x); \
    else EACH_LANE(n) to[l] = x[l]; \
  } \
  INLINE V select_##V(Mask mask, V a, V b) { \
    Integers own = __builtin_convertvector(mask, Integers); \
    return (V)((own & (Integers)a) | (~own & (Integers)b)); \
  }
#define VECTOR_OPERATIONS(T, I) \
  OPERATIONS(T, T##_v, I##_v, i32_v, LANES) OPERATIONS(T, T##_w, I##_w, i64_w, LANES / 2)
EACH_TYPE(VECTOR_OPERATIONS)

// The same for `f32`, which is worth a masked instruction.
#if defined(EGGJA_X86) && LANES == 16
INLINE __mmask16 first_bits(i64 n) { return (__mmask16)((1u << clamp(n, 0, LANES)) - 1); }
INLINE f32_v load_masked(const f32 *from, i64 n) { return _mm512_maskz_loadu_ps(first_bits(n), from); }
INLINE void store_masked(f32 *to, f32_v x, i64 n) { _mm512_mask_storeu_ps(to, first_bits(n), x); }
#elif defined(EGGJA_X86)
INLINE f32_v load_masked(const f32 *from, i64 n) { return _mm256_maskload_ps(from, (__m256i)first_v(n)); }
// AVX2's masked store is slow on AMD's processors, so the lanes are stored four, two and one at a time.
INLINE void store_masked(f32 *to, f32_v x, i64 n) {
  if (n <= 0) return;
  if (n >= LANES) return store_f32_v(to, x);
  __m128 rest = _mm256_castps256_ps128(x);
  if (n & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(x, 1), to += 4;
  if (n & 2) memcpy(to, &rest, 8), rest = _mm_movehl_ps(rest, rest), to += 2;
  if (n & 1) _mm_store_ss(to, rest);
}
#else
#define load_masked load_some_f32_v
#define store_masked store_some_f32_v
#endif

// Runs of four elements that start `apart` elements from each other.
INLINE f32_v load_fours(const f32 *from, i64 apart) {
#if defined(EGGJA_X86) && LANES == 16
  __m512 x = _mm512_insertf32x4(_mm512_castps128_ps512(_mm_loadu_ps(from)), _mm_loadu_ps(from + apart), 1);
  return _mm512_insertf32x4(_mm512_insertf32x4(x, _mm_loadu_ps(from + 2 * apart), 2), _mm_loadu_ps(from + 3 * apart), 3);
#elif defined(EGGJA_X86)
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from)), _mm_loadu_ps(from + apart), 1);
#else
  f32_v x;
  for (int run = 0; run < LANES / 4; run++) memcpy((char *)&x + 16 * run, from + run * apart, 16);
  return x;
#endif
}

// `a * b + c`. A processor that cannot fuse it rounds twice.
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMAF)
INLINE f32 fma_f32(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
#define FMA_BY_LANE(T, V) \
  INLINE V fma_##V(V a, V b, V c) { \
    _Pragma("GCC unroll 16") EACH_LANE((int)(sizeof a / sizeof a[0])) c[l] = fma_##T(a[l], b[l], c[l]); \
    return c; \
  }
#else
INLINE f32 fma_f32(f32 a, f32 b, f32 c) { return a * b + c; }
INLINE f64 fma_f64(f64 a, f64 b, f64 c) { return a * b + c; }
#define FMA_BY_LANE(T, V) \
  INLINE V fma_##V(V a, V b, V c) { return a * b + c; }
#endif
FMA_BY_LANE(f64, f64_v)
FMA_BY_LANE(f32, f32_w)

#if defined(EGGJA_X86)
INLINE f32_v fma_f32_v(f32_v a, f32_v b, f32_v c) { return EGGJA_X86(fmadd_ps)(a, b, c); }
INLINE f64_w fma_f64_w(f64_w a, f64_w b, f64_w c) { return EGGJA_X86(fmadd_pd)(a, b, c); }
INLINE f32_v sqrt_f32_v(f32_v x) { return EGGJA_X86(sqrt_ps)(x); }
// `a > b ? a : b`, and `a < b ? a : b`.
INLINE f32_v greater_f32_v(f32_v a, f32_v b) { return EGGJA_X86(max_ps)(a, b); }
INLINE f32_v lesser_f32_v(f32_v a, f32_v b) { return EGGJA_X86(min_ps)(a, b); }
#else
INLINE f32_v greater_f32_v(f32_v a, f32_v b) { return select_f32_v(a > b, a, b); }
INLINE f32_v lesser_f32_v(f32_v a, f32_v b) { return select_f32_v(a < b, a, b); }
#if defined(EGGJA_NEON)
INLINE f32_v fma_f32_v(f32_v a, f32_v b, f32_v c) { return vfmaq_f32(c, a, b); }
INLINE f64_w fma_f64_w(f64_w a, f64_w b, f64_w c) { return vfmaq_f64(c, a, b); }
INLINE f32_v sqrt_f32_v(f32_v x) { return vsqrtq_f32(x); }
#else
FMA_BY_LANE(f32, f32_v)
FMA_BY_LANE(f64, f64_w)
INLINE f32_v sqrt_f32_v(f32_v x) {
  EACH_LANE(LANES) x[l] = __builtin_sqrtf(x[l]);
  return x;
}
#endif
#endif
