// Narrow types: 16-bit floats, which are computed as `f32`, and conversions to and from small integers.

#if defined(EGGJA_X86) && LANES == 16
typedef __m512i Whole;
typedef __m256i Half;
#elif defined(EGGJA_X86)
typedef __m256i Whole;
typedef __m128i Half;
#endif

#if defined(EGGJA_X86) && (defined(__F16C__) || LANES == 16)
INLINE f32_v from_f16(u16_v stored) { return EGGJA_X86(cvtph_ps)((Half)stored); }
INLINE u16_v to_f16(f32_v x) { return (u16_v)EGGJA_X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE f32_v as_f16_f32_v(f32_v x) { return from_f16(to_f16(x)); }
#elif defined(EGGJA_NEON)
INLINE f32_v from_f16(u16_v stored) { return vcvt_f32_f16((float16x4_t)stored); }
INLINE u16_v to_f16(f32_v x) { return (u16_v)vcvt_f16_f32(x); }
INLINE f32_v as_f16_f32_v(f32_v x) { return from_f16(to_f16(x)); }
#else
// Rounds to the nearest `f16`, ties to even, by adding a number whose last place is the result's.
INLINE f32_v as_f16_f32_v(f32_v x) {
  f32_v size = abs_f32_v(x);
  f32_v shift = greater_f32_v((f32_v)((u32_v)size & 0x7f800000), F(0x1p-14f)) * 0x1p13f;
  f32_v rounded = select_f32_v(size >= 65520, F(INFINITY), (size + shift) - shift);
  return select_f32_v(x != x, x, with_sign_of(rounded, x));
}

// The value of the bits of an `f16`. A subnormal one is read with a leading 1, which is then taken away.
INLINE f32_v from_f16(u16_v stored) {
  u32_v bits = __builtin_convertvector(stored, u32_v), size = (bits & 0x7fff) << 13;
  f32_v normal = (f32_v)(size + (112 << 23)), small = (f32_v)(size + (113 << 23)) - 0x1p-14f;
  f32_v value = select_f32_v((i32_v)size < 1 << 23, small, normal);
  return with_sign_of(select_f32_v((i32_v)size >= 31 << 23, (f32_v)(size | 0x7f800000), value), (f32_v)(bits << 16));
}

// The bits of `x`, which is an `f16` already.
INLINE u16_v to_f16(f32_v x) {
  f32_v size = abs_f32_v(x);
  u32_v bits = select_u32_v(size < 0x1p-14f, (u32_v)(size + 0x1p-14f) - (113 << 23), (u32_v)size - (112 << 23)) >> 13;
  bits = select_u32_v(x != x, splat_u32_v(0x7e00), select_u32_v(size == INFINITY, splat_u32_v(0x7c00), bits));
  return __builtin_convertvector(bits | ((u32_v)x & SIGN) >> 16, u16_v);
}
#endif

// Conversions between 32-bit lanes and narrower ones. gcc would do them half a vector at a time.
#if defined(EGGJA_X86)
INLINE i32_v from_i16(i16_v x) { return (i32_v)EGGJA_X86(cvtepi16_epi32)((Half)x); }
INLINE i32_v from_u16(u16_v x) { return (i32_v)EGGJA_X86(cvtepu16_epi32)((Half)x); }
#if LANES == 16
#define LOW_BYTES(x) (__m128i)(x)
#else
#define LOW_BYTES(x) _mm_set_epi64x(0, (i64)(x))
#endif
INLINE i32_v from_i8(i8_v x) { return (i32_v)EGGJA_X86(cvtepi8_epi32)(LOW_BYTES(x)); }
INLINE i32_v from_u8(u8_v x) { return (i32_v)EGGJA_X86(cvtepu8_epi32)(LOW_BYTES(x)); }
#else
#define WIDEN(T) \
  INLINE i32_v from_##T(T##_v x) { return __builtin_convertvector(x, i32_v); }
WIDEN(i8) WIDEN(u8) WIDEN(i16) WIDEN(u16)
#endif

// A float truncated and held to the range of an integer type, with 0 for NaN. `greater_f32_v` gives its second
// operand for a NaN.
INLINE i32_v truncated(f32_v x, f32 least, f32 most) {
  f32_v number = least == 0 ? x : (f32_v)((i32_v)x & (x == x));
  return __builtin_convertvector(lesser_f32_v(greater_f32_v(number, F(least)), F(most)), i32_v);
}
INLINE i32_v saturated_u8(f32_v x) { return truncated(x, 0, UINT8_MAX); }
INLINE i32_v saturated_i8(f32_v x) { return truncated(x, INT8_MIN, INT8_MAX); }
INLINE i32_v saturated_u16(f32_v x) { return truncated(x, 0, UINT16_MAX); }
INLINE i32_v saturated_i16(f32_v x) { return truncated(x, INT16_MIN, INT16_MAX); }
// The greatest `i32` is no `f32`. The greatest `f32` below it lacks the low seven bits.
INLINE i32_v saturated_i32(f32_v x) { return truncated(x, -0x1p31f, 0x1.fffffep30f) | ((x >= 0x1p31f) & 127); }

INLINE f32_v from_bf16(u16_v stored) { return (f32_v)((u32_v)from_u16(stored) << 16); }

// Rounds to the nearest `bf16`, ties to even.
INLINE f32_v as_bf16_f32_v(f32_v x) {
  u32_v bits = (u32_v)x;
  return select_f32_v(x != x, F(NAN), (f32_v)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000));
}

// The bits of `x`, which is a `bf16` already.
INLINE u16_v to_bf16(f32_v x) { return __builtin_convertvector((u32_v)x >> 16, u16_v); }

#undef F
#undef SIGN
