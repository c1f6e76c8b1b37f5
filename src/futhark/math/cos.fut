-- Within 2 ULP.
#[inline]
def eggja_cos (x: f32) : f32 = eggja_sine x 0.25
