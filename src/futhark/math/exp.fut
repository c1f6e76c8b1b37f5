-- exp x = 2^n exp r, with r = x - n ln 2 and a polynomial of degree 5.
-- Within 2.3 ULP on every f32.
#[inline]
def eggja_exp (x: f32) : f32 =
  -- NaN passes both clamps. At the lower one `scale` is 0, so a large
  -- negative argument meets no slow subnormal.
  let x = if x < -105.3 then -105.3 else x
  let x = if x > 89 then 89 else x
  -- Adding 1.5 * 2^23 + 254 leaves n + 254 in the low bits.
  let t = f32.fma x 1.442695 12583166
  let n = t - 12583166
  let r = f32.fma n 2.1219444e-4 (f32.fma n (-0.693359375) x)
  let p = f32.fma r (f32.fma r (f32.fma r (f32.fma r (f32.fma r 0.008289484 0.041898157) 0.1666765) 0.49999148) 0.9999997) 1
  -- 2^n may not be a normal number, but `last` and `scale` = 2^n / `last` are.
  let last = if i32.u32 (f32.to_bits x) < 0 then 0x33000000u32 else 0x40000000
  let scale = f32.from_bits ((f32.to_bits t << 23) - last)
  in (p * scale) * f32.from_bits last
