-- Within 0.7 ULP on every f32.
-- The sign is set aside, as the reduction would lose that of -0.
#[inline]
def eggja_sin (x: f32) : f32 =
  f32.from_bits (f32.to_bits (eggja_sine (f32.abs x) 0) ^ (f32.to_bits x & 0x80000000))
