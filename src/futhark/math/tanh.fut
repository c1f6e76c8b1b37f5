-- tanh x = x p / (|x p| + q^2), with polynomials p and q in |x|. This form
-- cannot leave [-1, 1], and reaches both ends. Within 4.5 ULP on every f32.
#[inline]
def eggja_tanh (x: f32) : f32 =
  let x = if x < -10 then -10 else x
  let x = if x > 10 then 10 else x
  let a = f32.abs x
  let n = x * f32.fma a (f32.fma a (f32.fma a (f32.fma a 0.003159898 0.0028964349) 0.13196085) 0.028478375) 1
  let q = f32.fma a (f32.fma a (f32.fma a (f32.fma a (f32.fma a (-1.540384e-5) 6.361456e-4) (-0.011006758)) 0.10042682) (-0.48576084)) 1
  in n / f32.fma q q (f32.abs n)
