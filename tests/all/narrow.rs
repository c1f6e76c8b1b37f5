//! Narrow types: integer tiles, weights that are stored narrow, and rounding on request.

use std::fs;
use std::path::Path;
use std::process::Command;

use eggja::import::{draw_inputs, text};
use eggja::rules::FloatTier;
use eggja::run::{PlanEngine, Toolchain};
use eggja::session::{LibraryOptions, write_c_library};
use eggja::{
    DType, Dump, Emitter, Options, Program, Saturated, Scalar, Session, Tensor, WeightType, mismatch, optimize,
};

use crate::native;

/// Products of small integers. In `extreme`, each pair of products is too large for 16 bits.
const INTEGERS: &str = "
    (input a u8 [13 64]) (input s i8 [7 36]) (input z u8 []) (input image u8 [1 8 9 7]) (input other i8 [64 19])
    (weight w i8 [64 37] (uniform 1 -128 127)) (weight low i8 [64 16] (uniform 2 -128 -126))
    (weight unsigned u8 [36 24] (uniform 3 0 255)) (weight zeros u8 [24] (uniform 4 0 255))
    (weight sevens i8 [64 24] (uniform 7 -64 65))
    (weight odd i8 [7 40] (uniform 5 -128 127)) (weight filters i8 [20 8 3 3] (uniform 6 -128 127))
    (let wide (cast i32 a))
    (output plain (matmul wide (cast i32 w)))
    (output extreme (matmul (cast i32 (or a 254)) (cast i32 low)))
    (output corrected (matmul (sub wide (cast i32 z)) (cast i32 w)))
    (output small (matmul (sub wide (cast i32 z)) (cast i32 sevens)))
    (output row (matmul (slice 0 3 1 wide) (cast i32 w)))
    (output signed (matmul (cast i32 s) (sub (cast i32 unsigned) (cast i32 zeros))))
    (output uneven (matmul (slice 1 0 7 wide) (cast i32 odd)))
    (output both (matmul wide (cast i32 other)))
    (output convolved (conv (sub (cast i32 image) 130) (cast i32 filters) :pads [[1 1] [1 1]]))";

/// Products with weights that a tile widens: for one row, for a few, and for enough to be worth a wide copy.
const WIDENED: &str = "
    (input x f32 [200 64]) (input rows i64 [3])
    (weight half f16 [64 37] (normal 1)) (weight brain bf16 [64 70] (normal 2))
    (weight bytes i8 [64 21] (uniform 3 -128 127)) (weight columns f32 [21] (uniform 4 1 2))
    (weight signed i8 [70 2 32] (uniform 5 -8 8)) (weight unsigned u8 [70 2 32] (uniform 6 0 16))
    (weight scales f32 [70 2 1] (normal 7)) (weight zeros u8 [70 2 1] (uniform 8 0 16))
    (let one (slice 0 0 1 x)) (let few (slice 0 1 7 x))
    (let centred (reshape [70 64] (mul (cast f32 signed) scales)))
    (let shifted (reshape [70 64] (mul (sub (cast f32 unsigned) (cast f32 zeros)) scales)))
    (output a (matmul few (cast f32 half)))
    (output b (matmul one (cast f32 brain)))
    (output c (matmul few (mul (cast f32 bytes) columns)))
    (output d (contract \"mk,nk->mn\" one centred))
    (output e (contract \"mk,nk->mn\" few shifted))
    (output f (contract \"mk,nk->mn\" x centred))
    (output g (gather 0 (cast f32 signed) rows))";

/// A statically quantized layer.
const LAYER: &str = "
    (input q u8 [1 32 14 14]) (weight w i8 [48 32 3 3] (uniform 1 -127 127)) (weight t f32 [48 1 1 1] (uniform 2 0.01 0.02))
    (let x (mul (sub (cast f32 q) 131) 0.02))
    (output y (conv x (mul (cast f32 w) t) :pads [[1 1] [1 1]] :strides [2 2]))";

fn parse(source: &str) -> Program {
    text::parse(source, "narrow.eggja", &Default::default()).unwrap()
}

/// Drawn inputs, whose bytes take every value.
fn inputs(program: &Program) -> Vec<Tensor> {
    let mut random = fastrand::Rng::with_seed(1);
    let spread = |drawn: Tensor| match drawn.dtype() {
        dtype @ (DType::U8 | DType::I8) => {
            Tensor::from_fn(drawn.ty().clone(), |_| Scalar::from_bits(dtype, random.u64(..))).unwrap()
        }
        _ => drawn,
    };
    draw_inputs(program, 0).unwrap().into_iter().map(spread).collect()
}

/// Options for the native engine, under which few of the dequantized weights here are small enough to fold.
fn native_options() -> Options {
    let mut options = Options::default();
    (options.emitter, options.threads, options.fold_limit) = (Emitter::Native, Some(2), 1 << 14);
    options
}

fn stored(program: &Program, options: &Options) -> Vec<(DType, usize)> {
    optimize(program, options).unwrap().weights().iter().map(|weight| (weight.dtype(), weight.bytes().len())).collect()
}

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn narrow_tiles_are_right_at_each_width() {
    let program = parse(&format!("{INTEGERS} {WIDENED}"));
    let inputs = inputs(&program);
    let wanted = program.run(&inputs).unwrap();
    for (compiler, vector_bytes) in [("clang", 32), ("gcc", 32), ("clang", 16)] {
        let mut options = native::options();
        (options.c_compiler, options.optimizer) = (Some(compiler.into()), native_options());
        options.optimizer.vector_bytes = Some(vector_bytes);
        let got = native::run(&Session::from_program(&program, &options).unwrap(), &inputs).unwrap();
        assert_eq!(mismatch(&got, &wanted), None, "{compiler}, {vector_bytes} bytes");
    }
}

#[test]
fn a_saved_plan_with_narrow_weights_runs_on_the_plan_engine_and_through_futhark() {
    // Futhark takes seconds to compile a product, so this has one output for each kind of storage.
    let is_kept = |line: &&str| {
        let name = line.trim_start().strip_prefix("(output ").and_then(|rest| rest.split(' ').next());
        name.is_none_or(|name| ["plain", "small", "b", "e", "g"].contains(&name))
    };
    let source = String::from_iter(INTEGERS.lines().chain(WIDENED.lines()).filter(is_kept));
    let (program, folder) = (parse(&source), tempfile::tempdir().unwrap());
    let (inputs, optimized) = (inputs(&program), optimize(&program, &native_options()).unwrap());
    optimized.write_to(&folder).unwrap();
    let (saved, wanted) = (PlanEngine::open(&folder).unwrap(), program.run(&inputs).unwrap());
    assert_eq!(mismatch(&saved.run(&inputs).unwrap(), &wanted), None);
    let toolchain = Toolchain::find().unwrap().cache_in(native::options().cache.unwrap());
    let futhark = toolchain.build(optimized.futhark(), optimized.plan().target().backend).unwrap();
    assert_eq!(mismatch(&futhark.run(saved.weights(), &inputs).unwrap(), &wanted), None);
}

/// Builds `source` as a library for `processor`, checks that it uses `instruction`, and runs it by `script`.
fn replay(source: &str, compiler: &str, processor: &str, instruction: &str, script: &str) {
    let (program, folder, mut library) = (parse(source), tempfile::tempdir().unwrap(), LibraryOptions::default());
    (library.c_compiler, library.processor) = (Some(compiler.into()), processor.into());
    library.cache = native::options().cache;
    write_c_library(&program, &native_options(), &library, &folder).unwrap();
    let objdump = compiler.strip_suffix("gcc").unwrap_or_default();
    assert!(shell(folder.path(), &format!("{objdump}objdump -d libmodel.so")).contains(instruction), "{processor}");
    fs::write(folder.path().join("replay.c"), include_str!("native/replay.c")).unwrap();
    let inputs = inputs(&program);
    for (number, input) in inputs.iter().enumerate() {
        fs::write(folder.path().join(format!("{number}.in")), input.bytes()).unwrap();
    }
    shell(folder.path(), script);
    let wanted = program.run(&inputs).unwrap();
    let read = |(number, answer): (usize, &Tensor)| {
        Tensor::from_bytes(answer.ty().clone(), fs::read(folder.path().join(format!("{number}.out"))).unwrap()).unwrap()
    };
    assert_eq!(mismatch(&Vec::from_iter(wanted.iter().enumerate().map(read)), &wanted), None, "{processor}");
}

/// The library has the instruction. Its source is then built for any processor, which takes the portable form.
#[cfg(target_arch = "x86_64")]
#[test]
fn plans_for_vnni_use_it_and_are_right_without_it() {
    let script = "clang -O1 -Wno-psabi replay.c model.c -o replay -pthread -lm; ./replay";
    for processor in ["cascadelake", "alderlake"] {
        replay(INTEGERS, "clang", processor, "vpdpbusd", script);
    }
}

#[test]
fn narrow_tiles_are_right_on_arm() {
    let script = "aarch64-linux-gnu-gcc replay.c -o replay -pthread -L. -lmodel -Wl,-rpath,'$ORIGIN'
        qemu-aarch64 -L /usr/aarch64-linux-gnu ./replay";
    replay(&format!("{INTEGERS} {WIDENED}"), "aarch64-linux-gnu-gcc", "armv8.2-a+dotprod", "sdot", script);
}

#[test]
fn a_quantized_layer_becomes_dot_products_unless_the_tier_is_exact() {
    let (program, mut options) = (parse(LAYER), native_options());
    options.fold_limit = Options::default().fold_limit;
    let loops = |options: &Options| Saturated::new(&program, options).unwrap().dump(Dump::Loops, options).unwrap();
    assert!(loops(&options).contains("dot product"));
    let optimized = optimize(&program, &options).unwrap();
    let (engine, inputs) = (PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()), inputs(&program));
    assert_eq!(mismatch(&engine.unwrap().run(&inputs).unwrap(), &program.run(&inputs).unwrap()), None);
    options.float_tier = FloatTier::Exact;
    assert!(!loops(&options).contains("dot product"));
}

#[test]
fn winograds_form_of_an_integer_convolution_is_exact() {
    let program = parse(
        "(input q u8 [1 64 27 28]) (weight w i8 [64 64 3 3] (uniform 1 -128 127))
         (output y (conv (cast i32 q) (cast i32 w) :pads [[1 1] [1 1]]))",
    );
    let (mut options, inputs) = (native::options(), inputs(&program));
    (options.optimizer.vector_bytes, options.optimizer.float_tier) = (Some(16), FloatTier::Exact);
    let got = native::run(&Session::from_program(&program, &options).unwrap(), &inputs).unwrap();
    assert_eq!(got, program.run(&inputs).unwrap());
}

#[test]
fn a_weight_is_stored_as_narrow_as_its_values_allow() {
    let cases = [
        ("f16", "(normal 1)", (DType::F16, 2 << 14)),
        ("bf16", "(normal 1)", (DType::BF16, 2 << 14)),
        ("i16", "(uniform 1 -100 100)", (DType::I8, 1 << 14)),
        ("i16", "(uniform 1 -8 8)", (DType::I32, 1 << 13)),
        ("f32", "(normal 1)", (DType::F32, 4 << 14)),
    ];
    for (dtype, values, wanted) in cases {
        let source =
            format!("(input x f32 [2 256]) (weight w {dtype} [256 64] {values}) (output y (matmul x (cast f32 w)))");
        for emitter in [Emitter::Futhark, Emitter::Native] {
            let mut options = Options::default();
            (options.emitter, options.float_tier) = (emitter, FloatTier::Exact);
            assert_eq!(stored(&parse(&source), &options), [wanted], "{dtype} {values}");
        }
    }
}

#[test]
fn without_its_rule_a_weight_keeps_its_type() {
    let mut b = eggja::Builder::new();
    let x = b.input("x", DType::F32, &[2, 256]).unwrap();
    let w = b
        .weight(Tensor::from_f32(&[256, 64], &Vec::from_iter((0..1 << 14).map(|at| (at % 200) as f32 / 8.0))).unwrap());
    let y = b.matmul(x, w.unwrap()).unwrap();
    b.output("y", y).unwrap();
    let (program, mut options) = (b.finish().unwrap(), Options::default());
    assert_eq!(stored(&program, &options), [(DType::BF16, 2 << 14)]);
    options.rules.disable("narrow-weight").unwrap();
    assert_eq!(stored(&program, &options), [(DType::F32, 4 << 14)]);
}

const DENSE: &str = "(input x f32 [1 512]) (weight w f32 [512 256] (normal 1)) (weight b f32 [256] (normal 2))
    (output y (add (matmul x w) b))";

#[test]
fn rounded_weights_take_their_bits_and_make_the_error_of_those_bits() {
    let (program, mut options) = (parse(DENSE), native_options());
    options.fold_limit = Options::default().fold_limit;
    let inputs = inputs(&program);
    let exact = program.run(&inputs).unwrap()[0].to_f64();
    let cases = [
        (WeightType::F16, 16.0, 2e-4),
        (WeightType::BF16, 16.0, 2e-3),
        (WeightType::Int8, 8.0, 8e-3),
        (WeightType::Int4, 4.5, 9e-2),
    ];
    for (to, bits, error) in cases {
        options.weights = Some(to);
        let optimized = optimize(&program, &options).unwrap();
        let bytes: usize = optimized.weights().iter().map(|weight| weight.bytes().len()).sum();
        assert!((0.0..0.2).contains(&(bytes as f64 * 8.0 / (512.0 * 256.0) - bits)), "{to}: {bytes}");
        let got =
            PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap().run(&inputs).unwrap();
        assert_eq!(mismatch(&got, &program.round_weights(to).unwrap().run(&inputs).unwrap()), None, "{to}");
        let squares: f64 = got[0].to_f64().iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum();
        let relative = (squares / exact.iter().map(|x| x * x).sum::<f64>()).sqrt();
        assert!((error / 2.0..error * 2.0).contains(&relative), "{to}: {relative}");
    }
}

#[test]
fn rounding_reaches_weights_in_loops_and_refuses_one_that_it_would_ruin() {
    let looped = |first: f64| {
        parse(&format!(
            "(input x f32 [2]) (weight w f32 [2 2] [{first} 2 3 4])
             (let (y) (loop ((v x)) :count 3 (if (lt (reduce sum [0] v) 9) (matmul v w) v))) (output y)"
        ))
    };
    let (rounded, x) =
        (looped(1.001).round_weights(WeightType::BF16).unwrap(), [Tensor::from_f32(&[2], &[1.0, 0.0]).unwrap()]);
    assert_eq!(rounded.run(&x).unwrap(), looped(1.0).run(&x).unwrap());
    let huge = parse("(input x f32 [2]) (weight big f32 [2 2] [1 2 1e5 inf]) (output y (matmul x big))");
    let refusal = |to| huge.round_weights(to).unwrap_err().to_string();
    assert_eq!(refusal(WeightType::F16), "weight `big`: it holds 100000.0, which is too large for f16");
    assert_eq!(refusal(WeightType::Int8), "weight `big`: it holds inf, which no scaled integer stands for");
}

#[test]
fn the_command_reports_what_rounding_does_to_each_output() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("dense.eggja"), DENSE).unwrap();
    let said = shell(
        folder.path(),
        &format!("{} run dense.eggja --weights int8 --engine plan --verify", env!("CARGO_BIN_EXE_eggja")),
    );
    assert!(said.contains("rounding the weights to int8 changes") && said.contains("y: by 0."), "{said}");
}
