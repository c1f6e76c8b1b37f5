-- The tests' measure of a function's error against its f64 counterpart.

-- The error in ULP, taken at the smaller of the two values, so that less than
-- 1 means exact where `want` is an f32. It is infinite for a wrong sign, and
-- for any miss of 0, 1, -1, NaN or an overflow.
def ulps (got: f32) (want: f64) : f64 =
  let (g, w) = (f64.abs (f64.f32 got), f64.abs want)
  let smaller = if g < w then g else w
  let binade = f64.to_bits (if smaller < 0x1.0p-126 then 0x1.0p-126 else smaller) >> 52
  let error = f64.abs ((if g > 0x1.0p128 then 0x1.0p128 else g) - w) * f64.from_bits ((2069 - binade) << 52)
  in if f64.isnan want || f32.isnan got then (if f64.isnan want == f32.isnan got then 0 else f64.inf)
     else if f32.to_bits got >> 31 != u32.u64 (f64.to_bits want >> 63) then f64.inf
     else if w == 0 || w == 1 || w >= 0x1.0p128 then (if got == f32.f64 want then 0 else f64.inf)
     else error

-- The worse of `worst` and these arguments' worst, each as (error, x, y).
def measure [n] f reference (xs: [n]f32) (ys: [n]f32) (worst: (f64, f32, f32)) =
  -- A loop of its own, so that the code under test is the vectorized code.
  let got = opaque (map2 f xs ys)
  in loop worst for i < n do
       let error = ulps got[i] (reference (f64.f32 xs[i]) (f64.f32 ys[i]))
       in if error > worst.0 then (error, xs[i], ys[i]) else worst

-- A scattered exponent, often whole, that puts x^y between underflow and overflow.
def exponent (x: f32) : f32 =
  let hash = f32.to_bits x * 0x9e3779b1
  let y = (f32.u32 hash * (290 * 0x1.0p-32) - 155) / (eggja_log (f32.abs x) * 1.442695)
  in if hash & 0x10000 == 0 then f32.round y else y

-- [error, x, y] at the worst of all pairs of `specials`, and of every `stride`th bit pattern.
def sweep f reference (stride: i64) (specials: []f32) : [3]f64 =
  let (xs, ys) = unzip (flatten (map (\x -> map (\y -> (x, y)) specials) specials))
  let (error, x, y) =
    loop worst = measure f reference xs ys (0, 0, 0) for block < (1 << 20) / stride + 1 do
      let xs = opaque (tabulate 4096 (\i -> f32.from_bits (u32.i64 ((block * 4096 + i) * stride))))
      in measure f reference xs (map exponent xs) worst
  in [error, f64.f32 x, f64.f32 y]
