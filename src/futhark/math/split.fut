-- (k, m) such that x = 2^k m and sqrt 0.5 <= m < sqrt 2. Where log x is not
-- finite, k is log x, and m is still in that range.
#[inline]
def eggja_split (x: f32) : (f32, f32) =
  let tiny = x < 0x1.0p-126
  let i = f32.to_bits (x * (if tiny then 0x1.0p23 else 1)) - 0x3f3504f3
  let offset = eggja_select (x < f32.inf) (if tiny then -23 else 0) x
  let offset = eggja_select (x == 0) (-f32.inf) offset
  let offset = eggja_select (x < 0) f32.nan offset
  in (f32.i32 (i32.u32 i >> 23) + offset, f32.from_bits ((i & 0x7fffff) + 0x3f3504f3))
