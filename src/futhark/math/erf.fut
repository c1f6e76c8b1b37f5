-- erf x = x p / (|x p| + q^2), with polynomials p and q in |x|. This form
-- cannot leave [-1, 1], and reaches both ends. Within 4.6 ULP on every f32.
#[inline]
def eggja_erf (x: f32) : f32 =
  let x = if x < -4 then -4 else x
  let x = if x > 4 then 4 else x
  let a = f32.abs x
  let n = x * (1.1283791 + a * (-0.5930111 + a * 0.20438802))
  let q = 0.001324278 + a * (0.0011369009 + a * (-0.0013576334 + a * (3.5517776e-4 + a * -2.9027466e-5)))
  let q = 1 + a * (-0.82696253 + a * (0.21182568 + a * (-0.014696986 + a * q)))
  in n / (q * q + f32.abs n)
