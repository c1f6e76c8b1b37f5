-- Within 1.1 ULP on every f32.
#[inline]
def eggja_cos (x: f32) : f32 = eggja_sine x 0.25
