// The `f32` functions, on whole vectors and with no call, jump or table. They use the same polynomials as the
// Futhark output, get every special value right, and keep its error bounds.

#define F(x) splat_f32_v(x)
#define SIGN 0x80000000u

INLINE f32_v abs_f32_v(f32_v x) { return (f32_v)((u32_v)x & ~SIGN); }
INLINE f32_v with_sign_of(f32_v size, f32_v x) { return (f32_v)((u32_v)size | ((u32_v)x & SIGN)); }
// NaN passes through.
INLINE f32_v clamped(f32_v x, f32 least, f32 most) { return lesser_f32_v(F(most), greater_f32_v(F(least), x)); }
// One step of Horner's rule.
INLINE f32_v horner(f32_v p, f32_v x, f32 c) { return fma_f32_v(p, x, F(c)); }

#if defined(EGGJA_X86) && LANES == 16
INLINE f32_v round_f32_v(f32_v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
#elif defined(EGGJA_X86)
INLINE f32_v round_f32_v(f32_v x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
#elif defined(EGGJA_NEON)
INLINE f32_v round_f32_v(f32_v x) { return vrndnq_f32(x); }
#else
// Adding 2^23 leaves no fraction, and a number that large has none.
INLINE f32_v round_f32_v(f32_v x) {
  f32_v size = abs_f32_v(x);
  return select_f32_v(size < 0x1p23f, with_sign_of((size + 0x1p23f) - 0x1p23f, x), x);
}
#endif

INLINE f32_v floor_f32_v(f32_v x) {
  f32_v near = round_f32_v(x);
  return select_f32_v(near > x, near - 1, near);
}

INLINE f32_v ceil_f32_v(f32_v x) { return -floor_f32_v(-x); }

// exp x = 2^n exp r, with r = x - n ln 2. At the lower clamp `scale` is 0, so no slow subnormal is met.
INLINE f32_v exp_f32_v(f32_v x) {
  x = clamped(x, -105.3f, 89);
  // Adding 1.5 * 2^23 + 254 leaves n + 254 in the low bits.
  f32_v t = fma_f32_v(x, F(1.442695f), F(12583166)), n = t - 12583166;
  f32_v r = fma_f32_v(n, F(2.1219444e-4f), fma_f32_v(n, F(-0.693359375f), x));
  f32_v p = horner(horner(F(0.008289484f), r, 0.041898157f), r, 0.1666765f);
  p = horner(horner(horner(p, r, 0.49999148f), r, 0.9999997f), r, 1);
  // 2^n may not be a normal number, but `last` and `scale` = 2^n / `last` are.
  f32_v last = select_f32_v((i32_v)x < 0, F(0x1p-25f), F(2));
  f32_v scale = (f32_v)(((u32_v)t << 23) - (u32_v)last);
  return (p * scale) * last;
}

// Gives k, and leaves m in `*m`, such that x = 2^k m and sqrt 0.5 <= m < sqrt 2. Where log x is not finite,
// k is log x.
INLINE f32_v split(f32_v x, f32_v *m) {
  i32_v tiny = x < 0x1p-126f;
  u32_v bits = (u32_v)(x * select_f32_v(tiny, F(0x1p23f), F(1))) - 0x3f3504f3;
  f32_v offset = select_f32_v(x < INFINITY, select_f32_v(tiny, F(-23), F(0)), x);
  offset = select_f32_v(x < 0, F(NAN), select_f32_v(x == 0, F(-INFINITY), offset));
  *m = (f32_v)((bits & 0x7fffff) + 0x3f3504f3);
  return __builtin_convertvector((i32_v)bits >> 23, f32_v) + offset;
}

INLINE f32_v log_f32_v(f32_v x) {
  f32_v m, k = split(x, &m), f = m - 1;
  f32_v p = horner(horner(horner(F(0.087394305f), f, -0.1430936f), f, 0.14916925f), f, -0.16570109f);
  p = horner(horner(horner(horner(p, f, 0.19962151f), f, -0.25001782f), f, 0.33333948f), f, -0.4999999f);
  return fma_f32_v(k, F(0.6931472f), fma_f32_v(f * f, p, f));
}

// A first-order term makes up for what rounding 1 + x loses. It is NaN where the logarithm is infinite.
INLINE f32_v log1p_f32_v(f32_v x) {
  f32_v u = 1 + x;
  return with_sign_of(log_f32_v(u) + lesser_f32_v((x - (u - 1)) / u, F(1)), x);
}

// tanh and erf are n / (|n| + q^2), which cannot leave [-1, 1], and reaches both ends.
INLINE f32_v tanh_f32_v(f32_v x) {
  x = clamped(x, -10, 10);
  f32_v a = abs_f32_v(x);
  f32_v n = x * horner(horner(horner(horner(F(0.003159898f), a, 0.0028964349f), a, 0.13196085f), a, 0.028478375f), a, 1);
  f32_v q = horner(horner(F(-1.540384e-5f), a, 6.361456e-4f), a, -0.011006758f);
  q = horner(horner(horner(q, a, 0.10042682f), a, -0.48576084f), a, 1);
  return n / fma_f32_v(q, q, abs_f32_v(n));
}

INLINE f32_v erf_f32_v(f32_v x) {
  x = clamped(x, -4, 4);
  f32_v a = abs_f32_v(x), n = x * horner(horner(F(0.20438802f), a, -0.5930111f), a, 1.1283791f);
  f32_v q = horner(horner(horner(F(-2.9027466e-5f), a, 3.5517776e-4f), a, -0.0013576334f), a, 0.0011369009f);
  q = horner(horner(horner(horner(horner(q, a, 0.001324278f), a, -0.014696986f), a, 0.21182568f), a, -0.82696253f), a, 1);
  return n / fma_f32_v(q, q, abs_f32_v(n));
}

// t less the nearest whole number. Adding 2^52 leaves no fraction, and a number that large has none.
INLINE f64_v fraction(f64_v t) {
  f64_v shift = (f64_v)(((u64_v)t & 1ull << 63) | (u64_v)splat_f64_v(0x1p52));
  u64_v is_small = (u64_v)((i64_v)(((u64_v)t & ~(1ull << 63)) - (u64_v)splat_f64_v(0x1p52)) >> 63);
  return t - (f64_v)(((u64_v)((t + shift) - shift) & is_small) | ((u64_v)t & ~is_small));
}

// sin (x + 2 pi phase), for a phase of 0 or 1/4. Each piece of 1 / 2 pi but the last has 28 bits, so its
// product is exact, and no argument needs a slower path.
INLINE f32_v sine(f32_v x, f64 phase) {
  f64_v a = __builtin_convertvector(x, f64_v), t = fraction(a * 0.15915494319051504);
  t = fraction(fraction(t + a * -9.861970615143711e-11) + a * 5.69002511952534e-19);
  t = fraction(t + a * 6.317065095398954e-27) + a * -6.441079467132084e-36;
  // Adding 1.5 * 2^51 rounds to half turns, whose parity is the lowest bit.
  f64_v halves = (t + phase) + 0x1.8p51, r = (t - ((halves - 0x1.8p51) - phase)) + a * 2.897178338357036e-44;
  f64_v s = r * r, p = 81.60222428980619 + s * (-76.57478960797876 + s * 39.709106701599566);
  f64_v y = r * (6.283185273690224 + s * (-41.34167740465228 + s * p));
  return __builtin_convertvector((f64_v)((u64_v)y ^ (u64_v)halves << 63), f32_v);
}

// The sign is set aside, as the reduction would lose that of -0.
INLINE f32_v sin_f32_v(f32_v x) { return (f32_v)((u32_v)sine(abs_f32_v(x), 0) ^ ((u32_v)x & SIGN)); }
INLINE f32_v cos_f32_v(f32_v x) { return sine(x, 0.25); }

// 2^(y log2 |x|) computed in f64, with the special cases of C's pow.
INLINE f32_v pow_f32_v(f32_v x, f32_v y) {
  f32_v narrow, k = split(abs_f32_v(x), &narrow);
  f64_v m = __builtin_convertvector(narrow, f64_v), s = (m - 1) / (m + 1), u = s * s;
  f64_v p = 0.5770835879400366 + u * (0.41167251776974456 + u * 0.3407341480607382);
  f64_v z = __builtin_convertvector(k, f64_v) + s * (2.885390081790087 + u * (0.9617966733294847 + u * p));
  z *= __builtin_convertvector(y, f64_v);
  f32_v rough = __builtin_convertvector(z, f32_v);
  z = select_f64_v(rough < -200, splat_f64_v(-200), select_f64_v(rough > 200, splat_f64_v(200), z));
  // Adding 1.5 * 2^52 + 1023 leaves the exponent field of 2^(round z) in the low bits.
  f64_v t = z + 6755399441056767.0, r = z - (t - 6755399441056767.0);
  p = 0.009618437356416381 + r * (0.0013398874437101967 + r * 1.535336225002931e-4);
  p = 1 + r * (0.6931472028551288 + r * (0.24022647913639472 + r * (0.05550332471045529 + r * p)));
  f32_v size = __builtin_convertvector(p * (f64_v)((u64_v)t << 52), f32_v);
  i32_v is_odd = abs_f32_v(y - 2 * round_f32_v(y * 0.5f)) == 1;
  i32_v is_complex = (x < 0) & (x > -INFINITY) & (round_f32_v(y) != y);
  i32_v is_one = (y == 0) | (x == 1) | ((x == -1) & (abs_f32_v(y) == INFINITY));
  return select_f32_v(is_one, F(1), select_f32_v(is_complex, F(NAN), select_f32_v(is_odd, with_sign_of(size, x), size)));
}
