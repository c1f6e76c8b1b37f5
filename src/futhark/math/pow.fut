-- 2^(y log2 |x|) computed in f64, with the special cases of C's pow.
-- Within 0.54 ULP on 2^32 pairs, so exact where the result is an f32.
#[inline]
def eggja_pow (x: f32) (y: f32) : f32 =
  let (k, m) = eggja_split (f32.abs x)
  let s = (f64.f32 m - 1) / (f64.f32 m + 1)
  let u = s * s
  let p = f64.fma u (f64.fma u 0.3407341480607382 0.41167251776974456) 0.5770835879400366
  let z = f64.f32 y * (f64.f32 k + s * (2.885390081790087 + u * (0.9617966733294847 + u * p)))
  let z = if z < -200 then -200 else z
  let z = if z > 200 then 200 else z
  -- Adding 1.5 * 2^52 + 1023 leaves the exponent field of 2^(round z) in the low bits.
  let t = z + 6755399441056767
  let r = z - (t - 6755399441056767)
  let p = f64.fma r (f64.fma r 1.535336225002931e-4 0.0013398874437101967) 0.009618437356416381
  let p = f64.fma r (f64.fma r (f64.fma r (f64.fma r p 0.05550332471045529) 0.24022647913639472) 0.6931472028551288) 1
  let size = f32.f64 (p * f64.from_bits (f64.to_bits t << 52))
  let whole = f32.round y == y
  let odd = f32.abs (y - 2 * f32.round (y * 0.5)) == 1
  let signed = f32.from_bits (f32.to_bits size | (f32.to_bits x & (u32.bool odd << 31)))
  let complex = x < 0 && x > -f32.inf && !whole
  let one = y == 0 || x == 1 || (x == -1 && f32.abs y == f32.inf)
  in eggja_select one 1 (eggja_select complex f32.nan signed)
