/* Index arithmetic, which both the kernels and the tables use. */

#ifndef EGGJA_INDEX_H
#define EGGJA_INDEX_H
#include <stdint.h>

typedef int64_t i64;
typedef uint64_t u64;

#define INLINE static inline __attribute__((always_inline, unused))

INLINE i64 clamp(i64 x, i64 least, i64 most) { return x < least ? least : x > most ? most : x; }
INLINE i64 floor_div(i64 x, i64 by) { return (x < 0 ? x - (by - 1) : x) / by; }
INLINE i64 floor_mod(i64 x, i64 by) { return x - floor_div(x, by) * by; }
#endif
