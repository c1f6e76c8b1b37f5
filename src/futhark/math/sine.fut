-- sin (a + 2 pi phase), for a phase of 0 or 1/4, computed in f64.
#[inline]
def eggja_sine (a: f32) (phase: f64) : f32 =
  let a = f64.f32 a
  -- t is a / 2 pi less whole turns. Each piece of 1 / 2 pi but the last has 28
  -- bits, so its product is exact, and no argument needs a slower path.
  let fraction (t: f64) = t - f64.round t
  let t = fraction (a * 0.15915494319051504)
  let t = fraction (t + a * -9.861970615143711e-11)
  let t = fraction (t + a * 5.69002511952534e-19)
  let t = fraction (t + a * 6.317065095398954e-27)
  let t = t + a * -6.441079467132084e-36
  -- Adding 1.5 * 2^51 rounds to half turns, whose parity is the lowest bit.
  let halves = (t + phase) + 0x1.8p51
  let r = (t - ((halves - 0x1.8p51) - phase)) + a * 2.897178338357036e-44
  let s = r * r
  let p = f64.fma s (f64.fma s 39.709106701599566 (-76.57478960797876)) 81.60222428980619
  let y = r * (6.283185273690224 + s * (-41.34167740465228 + s * p))
  in f32.f64 (f64.from_bits (f64.to_bits y ^ (f64.to_bits halves << 63)))
