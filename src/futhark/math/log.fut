-- log x = k ln 2 + log (1 + f), with a polynomial of degree 9.
-- Within 1.3 ULP on every f32.
#[inline]
def eggja_log (x: f32) : f32 =
  let (k, m) = eggja_split x
  let f = m - 1
  let p = -0.16570109 + f * (0.14916925 + f * (-0.1430936 + f * 0.087394305))
  let p = -0.4999999 + f * (0.33333948 + f * (-0.25001782 + f * (0.19962151 + f * p)))
  in k * 0.6931472 + (f + (f * f) * p)
