-- `if c then a else b`, with both sides computed first. A real `if` around
-- much work may stay a jump, which does not vectorize.
#[inline]
def eggja_select (c: bool) (a: f32) (b: f32) : f32 =
  let mask = 0 - u32.bool c
  in f32.from_bits ((f32.to_bits a & mask) | (f32.to_bits b & !mask))
