-- erf x = x p / (|x p| + q^2), with polynomials p and q in |x|. This form
-- cannot leave [-1, 1], and reaches both ends. Within 4.6 ULP on every f32.
#[inline]
def eggja_erf (x: f32) : f32 =
  let x = if x < -4 then -4 else x
  let x = if x > 4 then 4 else x
  let a = f32.abs x
  let n = x * f32.fma a (f32.fma a 0.20438802 (-0.5930111)) 1.1283791
  let q = f32.fma a (f32.fma a (f32.fma a (f32.fma a (-2.9027466e-5) 3.5517776e-4) (-0.0013576334)) 0.0011369009) 0.001324278
  let q = f32.fma a (f32.fma a (f32.fma a (f32.fma a q (-0.014696986)) 0.21182568) (-0.82696253)) 1
  in n / f32.fma q q (f32.abs n)
