-- log (1 + x), with a first-order term for what rounding 1 + x loses.
-- Within 1.7 ULP on every f32.
#[inline]
def eggja_log1p (x: f32) : f32 =
  let u = 1 + x
  let lost = (x - (u - 1)) / u
  -- `lost` is NaN where the logarithm is infinite.
  let y = eggja_log u + (if lost < 1 then lost else 1)
  -- The sum would turn -0 into 0.
  in f32.from_bits (f32.to_bits y | (f32.to_bits x & 0x80000000))
