//! What compiled code does to the bits of floats.

use std::path::Path;

use eggja::import::{LoadOptions, text};
use eggja::rules::FloatTier;
use eggja::run::Toolchain;
use eggja::{DType, Options, Program, Scalar, Session, Tensor, TensorType};

fn parse(source: &str) -> Program {
    text::parse(source, "floats.eggja", &LoadOptions::default()).unwrap()
}

/// `count` values of `dtype`: special ones, and then bit patterns that are `step` apart.
fn patterns(dtype: DType, count: usize, step: u64) -> Tensor {
    let special = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 1e-45, 65504.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let element = |at: usize| match special.get((at as u64).wrapping_mul(step % 5 + 1) as usize % count) {
        Some(&value) => Scalar::from_f64(dtype, value),
        None => {
            let bits = (at as u64).wrapping_mul(step).to_le_bytes();
            let one = Tensor::from_bytes(TensorType::new(dtype, []).unwrap(), bits[..dtype.size()].to_vec());
            one.unwrap().scalars().next().unwrap()
        }
    };
    Tensor::from_fn(TensorType::new(dtype, [count]).unwrap(), element).unwrap()
}

fn native(program: &Program, inputs: &[Tensor], tier: FloatTier, cc: &str) -> Vec<Tensor> {
    let mut options = crate::native::options();
    (options.optimizer.float_tier, options.c_compiler) = (tier, Some(cc.into()));
    crate::native::run(&Session::from_program(program, &options).unwrap(), inputs).unwrap()
}

#[test]
fn the_exact_tier_gives_the_bits_of_the_reference_engine() {
    let mut source = String::new();
    let mut inputs = Vec::new();
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        source += &"(input a@ @ [65541]) (input b@ @ [65541])
            (output difference@ (sub (mul a@ a@) (mul b@ b@)))
            (output sum@ (add (add (mul a@ b@) (mul b@ b@)) (mul a@ a@)))
            (output root@ (sqrt (add (div a@ b@) a@)))
            (output bounded@ (min (max a@ 0) (max b@ -2)))
            (output whole@ (add (floor a@) (mul (ceil b@) (round a@))))"
            .replace('@', dtype.name());
        inputs.extend([1, 0x9e37_79b9_7f4a_7c15].map(|step| patterns(dtype, 65541, step | 0x0001_0003_0005_0001)));
    }
    let (program, mut options) = (parse(&source), Options::default());
    options.float_tier = FloatTier::Exact;
    let optimized = eggja::optimize(&program, &options).unwrap();
    let toolchain = Toolchain::find().unwrap().cache_in(Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds"));
    let futhark = toolchain.build(optimized.futhark(), optimized.plan().target().backend).unwrap();
    let wanted = program.run(&inputs).unwrap();
    for (engine, outputs) in [
        ("futhark", futhark.run(optimized.weights(), &inputs).unwrap()),
        ("clang", native(&program, &inputs, FloatTier::Exact, "clang")),
        ("gcc", native(&program, &inputs, FloatTier::Exact, "gcc")),
    ] {
        for ((got, wanted), (name, _)) in outputs.iter().zip(&wanted).zip(program.outputs()) {
            let differ = |(a, b): &(Scalar, Scalar)| a != b && !(a.to_f64().is_nan() && b.to_f64().is_nan());
            assert_eq!(got.scalars().zip(wanted.scalars()).find(differ), None, "{name} on {engine}");
        }
    }
}

#[test]
fn the_native_functions_keep_their_error_bounds() {
    // The bounds of the manual, and half a unit for the rounding of the reference engine's answer.
    let bounds = [
        ("exp", 2.3),
        ("log", 1.3),
        ("log1p", 1.7),
        ("sqrt", 0.0),
        ("tanh", 4.5),
        ("erf", 4.6),
        ("sin", 0.7),
        ("cos", 1.1),
    ];
    let outputs: String = bounds.iter().map(|(name, _)| format!("(output of_{name} ({name} x))")).collect();
    let program = parse(&format!("(input x f32 [200003]) (input y f32 [200003]) {outputs} (output of_pow (pow x y))"));
    let exponent =
        |at: usize| if at.is_multiple_of(2) { (at % 61) as f32 - 30.0 } else { (at % 977) as f32 / 97.0 - 5.0 };
    let exponents = Tensor::from_f32(&[200_003], &Vec::from_iter((0..200_003).map(exponent))).unwrap();
    let inputs = [patterns(DType::F32, 200_003, 21_475), exponents];
    let wanted = program.run(&inputs).unwrap();
    for cc in ["clang", "gcc"] {
        let outputs = native(&program, &inputs, FloatTier::Rounding, cc);
        for ((got, wanted), (name, bound)) in outputs.iter().zip(&wanted).zip(bounds.into_iter().chain([("pow", 0.54)]))
        {
            for (at, (got, wanted)) in got.to_f64().into_iter().zip(wanted.to_f64()).enumerate() {
                let units = (got as f32).to_bits().abs_diff((wanted as f32).to_bits());
                let right = if wanted.is_nan() { got.is_nan() } else { f64::from(units) <= bound + 0.5 };
                assert!(right, "{name} under {cc}, at element {at}: {got}, not {wanted}");
            }
        }
    }
}
