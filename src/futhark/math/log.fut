-- log x = k ln 2 + log (1 + f), with a polynomial of degree 9.
-- Within 1.3 ULP on every f32.
#[inline]
def eggja_log (x: f32) : f32 =
  let (k, m) = eggja_split x
  let f = m - 1
  let p = f32.fma f (f32.fma f (f32.fma f 0.087394305 (-0.1430936)) 0.14916925) (-0.16570109)
  let p = f32.fma f (f32.fma f (f32.fma f (f32.fma f p 0.19962151) (-0.25001782)) 0.33333948) (-0.4999999)
  in f32.fma k 0.6931472 (f32.fma (f * f) p f)
