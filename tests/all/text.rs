//! The `.eggja` text format: what forms mean, how errors read, and that printing loses nothing.

use std::fmt::Write;
use std::fs;

use eggja::import::{LoadOptions, text, write_npy};
use eggja::{ErrorKind, Program, Tensor};

fn parse(source: &str) -> eggja::Result<Program> {
    text::parse(source, "p.eggja", &LoadOptions::default())
}

/// The value of `expression` as text, which must survive printing and reading back.
fn value(expression: &str) -> String {
    let source = format!("(weight m f32 [2 3] [[1 2 3] [4 5 6]]) (weight i i32 [2] [2 -3]) (output y {expression})");
    let program = parse(&source).unwrap_or_else(|error| panic!("{error}"));
    let result = program.run(&[]).unwrap();
    assert_eq!(parse(&program.to_string()).unwrap().run(&[]).unwrap(), result, "{program}");
    format!("{:?}", result[0]).replace(".0,", ",").replace(".0]", "]")
}

#[test]
fn operators_mean_what_the_manual_says() {
    for (expression, expected) in [
        ("(literal u8 [2] 255)", "u8[2] [255, 255]"),
        ("(pin (iota 3))", "i64[3] [0, 1, 2]"),
        ("(select (gt i 0) i 7)", "i32[2] [2, 7]"),
        ("(concat 0 (ge i 2) (ne i 2))", "bool[4] [true, false, false, true]"),
        ("(cast u8 i)", "u8[2] [2, 253]"),
        ("(view [2] [-2] 5 m)", "f32[2] [6, 4]"),
        ("(reshape [6] (transpose [-1 0] m))", "f32[6] [1, 4, 2, 5, 3, 6]"),
        ("(broadcast [2 2] i)", "i32[2, 2] [2, -3, 2, -3]"),
        ("(slice -1 2 2 m :step -2)", "f32[2, 2] [3, 1, 6, 4]"),
        ("(pad [[1 0]] i :fill 9)", "i32[3] [9, 2, -3]"),
        ("(gather 1 m i)", "f32[2, 2] [3, 1, 6, 4]"),
        ("(update 0 i 1 10 :combine sum)", "i32[2] [2, 7]"),
        ("(reduce prod [1] m :keep true)", "f32[2, 1] [6, 120]"),
        ("(mean [1 0] m)", "f32[] [3.5]"),
        ("(argreduce min 1 (max m 2) :last true)", "i64[2] [1, 0]"),
        ("(scan sum 0 i)", "i32[2] [2, -1]"),
        ("(contract \"ik,jk->ij\" m m)", "f32[2, 2] [14, 32, 32, 77]"),
        ("(einsum \"ij->j\" m)", "f32[3] [5, 7, 9]"),
        ("(matmul (relu (cast f32 i)) m)", "f32[3] [2, 4, 6]"),
        ("(softmax (mul m 0) :axis 0)", "f32[2, 3] [0.5, 0.5, 0.5, 0.5, 0.5, 0.5]"),
        ("(log-softmax (reshape [2 1] (cast f32 i)))", "f32[2, 1] [0, 0]"),
        ("(layer-norm m :axes [0] :epsilon 0)", "f32[2, 3] [-1, -1, -1, 1, 1, 1]"),
        ("(rms-norm (reshape [2 1] (cast f32 i)) :epsilon 0)", "f32[2, 1] [1, -1]"),
        ("(add (sigmoid 0.0) (add (silu 100.0) (add (gelu 10.0) (gelu-tanh 20.0))))", "f32[] [130.5]"),
        ("(conv (reshape [1 1 6] m) (literal f32 [1 1 2] 1) :strides [3] :pads [[1 0]])", "f32[1, 1, 2] [1, 7]"),
        ("(max-pool [4] (reshape [1 1 6] m) :strides [4] :ceil true)", "f32[1, 1, 2] [4, 6]"),
        ("(avg-pool [2 2] (reshape [1 1 2 3] m) :dilations [1 2])", "f32[1, 1, 1, 1] [3.5]"),
    ] {
        assert_eq!(value(expression), expected, "{expression}");
    }
}

#[test]
fn bare_numbers_are_typed_by_their_neighbours() {
    for (expression, expected) in [
        ("(sub 1 i)", "i32[2] [-1, 4]"),
        ("(mul (cast f64 i) 0.1)", "f64[2] [0.2, -0.30000000000000004]"),
        ("(mul (cast f16 i) (div 1 (sqrt 16)))", "f16[2] [0.5, -0.75]"),
        ("(iota (floor (div 7 2)))", "i64[3] [0, 1, 2]"),
        ("(cast u64 18446744073709551615)", "u64[] [18446744073709551615]"),
        ("(div 1 (mul (cast f32 i) -0))", "f32[2] [-inf, inf]"),
        ("(select true 1 2.5)", "f32[] [1]"),
        ("3", "i64[] [3]"),
        ("7.038531e-26", "f32[] [7.038531e-26]"),
    ] {
        assert_eq!(value(expression), expected, "{expression}");
    }
}

#[test]
fn control_flow_passes_values_and_scopes_its_names() {
    for (expression, expected) in [
        ("(if (lt 1 2) 0 i)", "i32[2] [0, 0]"),
        ("(if false (neg i) (do (let i (mul i i)) i))", "i32[2] [4, 9]"),
        ("(add (do (let i 1) i) i)", "i32[2] [3, -2]"),
        ("(loop ((total 0)) :count 5 :counter k (add total k))", "i64[] [10]"),
        ("(do (let (a b) (loop ((a 0) (b 1)) :count 10 b (add a b))) a)", "i64[] [55]"),
        ("(do (let (n go) (loop ((n 1) (go true)) :while go (let m (mul n 3)) m (lt m 50))) n)", "i64[] [81]"),
        ("(loop ((x i)) :count 3 :counter k (if (eq k 1) (loop ((y x)) :count 2 (add y y)) x))", "i32[2] [8, -12]"),
    ] {
        assert_eq!(value(expression), expected, "{expression}");
    }
}

#[test]
fn mistakes_are_named_with_their_place() {
    for (form, column, cause) in [
        ("(let y (sofmax x))", 9, "did you mean `softmax`?"),
        ("(let y (add x))", 8, "`add` takes 2 arguments, not 1"),
        ("(let y (neg xx))", 13, "did you mean `x`?"),
        ("(let y (softmax x :axes 0))", 19, "write `(softmax x :axis AXIS)`"),
        ("(let y (reduce sum [2] x))", 21, "rank 2 has no axis 2"),
        ("(let y (matmul x x))", 8, "f32[2, 3]"),
        ("(let y (mul (cast i32 x) 0.5))", 8, "0.5 is not a value of i32"),
        ("(let y (add (cast f16 x) 1e9))", 8, "too large for f16"),
        ("(let y (if true (exp nothing) x))", 22, "`nothing` is not defined"),
        ("(let y (loop ((a x)) :count 2 (cast f64 a)))", 8, "differ in type"),
        ("(let (y z) x)", 6, "the values are 1"),
        ("(weight y f32 [2 2] [[1 2] [3]])", 28, "needs a list of 2"),
        ("(weight y f32 [2] (file \"../w.npy\"))", 25, "inside the program's folder"),
        ("(input y f32 (2\t3))", 14, "square brackets, not `(2 3)`"),
        ("(input y float [2])", 10, "an element type"),
        ("(input y f32 [a b])", 14, "`--dim a=N --dim b=N`"),
        ("(imput y f32 [2])", 1, "did you mean `input`?"),
    ] {
        let error = parse(&format!("(input x f32 [2 3])\n{form}\n(output z (neg y))")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("p.eggja:2:{column}: ")) && error.contains(cause), "{error}");
        assert_eq!(error.matches("p.eggja").count(), 1, "one mistake is one error: {error}");
    }
    let error = parse("(let a b)\n(let c (add 1))\n(output d e)").unwrap_err().to_string();
    assert_eq!(error.matches("p.eggja").count(), 3, "{error}");
    assert_eq!(parse("; nothing").unwrap_err().to_string(), "p.eggja: the program has no outputs");
    assert_eq!(parse("(input x f32 [4294967296 4294967296])").unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_dimension_comes_from_the_options_then_the_inputs_then_its_default() {
    let source = "(dim n 2) (input x f32 [n (add n 1)]) (output x)";
    let shape = |options: &LoadOptions| text::parse(source, "p", options).map(|p| p.inputs()[0].ty.shape.clone());
    let mut options = LoadOptions::default();
    assert_eq!(shape(&options).unwrap(), [2, 3]);
    options.inputs.insert("x", Tensor::from_f32(&[1, 2], &[0.0; 2]).unwrap());
    assert_eq!(shape(&options).unwrap(), [1, 2]);
    options.dims.insert("n".into(), 5);
    assert!(shape(&options).unwrap_err().to_string().contains("`x` is f32[1, 2], but f32[5, 6] was expected"));
    options.inputs = Default::default();
    assert_eq!(shape(&options).unwrap(), [5, 6]);
    options.dims.insert("m".into(), 5);
    assert!(shape(&options).unwrap_err().to_string().contains("`--dim m` names no dimension"));
}

#[test]
fn weights_come_from_files_and_seeds() {
    let folder = tempfile::tempdir().unwrap();
    let stored = Tensor::from_f32(&[2], &[1.5, -2.0]).unwrap();
    write_npy(folder.path().join("w.npy"), &stored).unwrap();
    let load = |declaration: &str| {
        let source = format!("(weight w {declaration}) (output w)");
        text::parse(&source, folder.path().join("p.eggja"), &LoadOptions::default())?.run(&[])
    };
    assert_eq!(load("f32 [2] (file \"w.npy\")").unwrap(), [stored]);
    assert!(load("f64 [2] (file \"w.npy\")").unwrap_err().to_string().contains("holds f32[2], but f64[2]"));
    // The first output of SplitMix64 from the seed 0.
    assert_eq!(load("u64 [] (uniform 0 0 (pow 2 64))").unwrap()[0].bytes(), 0xe220_a839_7b1d_cdaf_u64.to_le_bytes());
    let drawn = load("f64 [4000] (normal 1 :mean 3 :std 2)").unwrap()[0].to_f64();
    let moment = |power| drawn.iter().map(|x| (x - 3.0).powi(power)).sum::<f64>() / 4000.0;
    assert!(moment(1).abs() < 0.15 && (moment(2) - 4.0).abs() < 0.4);
}

#[test]
fn any_name_and_any_input_survives_printing() {
    let source = r#"(input "a b" f32 [2] :donate true :default [nan -0.0]) (input "1" i64 [] :fixed 3)
        (weight größe f16 [300] (normal 1)) (let x (neg "a b")) (let x (exp x)) (let x%1 (abs x))
        (output "x\n" x%1) (output "" größe) (output x "1")"#;
    let program = parse(source).unwrap();
    let again = parse(&program.to_string()).unwrap();
    assert_eq!(again.inputs(), program.inputs());
    assert!(again.outputs().eq(program.outputs()));
    assert_eq!(again.to_string(), program.to_string());
    let inputs = [Tensor::from_f32(&[2], &[1.0, 2.0]).unwrap(), Tensor::from_i64(&[], &[3]).unwrap()];
    assert_eq!(again.run(&inputs).unwrap(), program.run(&inputs).unwrap());
}

#[test]
fn printing_keeps_sharing_and_depth_needs_no_stack() {
    let mut source = String::from("(input x f32 [2])");
    (0..20_000).for_each(|_| write!(source, "(let x (add x x))").unwrap());
    let printed = parse(&(source + "(output x)")).unwrap().to_string();
    assert_eq!(printed.lines().count(), 20_002);
    assert_eq!(parse(&printed).unwrap().to_string(), printed);

    let nested = |depth| format!("(input x f32 []) (output y {}x{})", "(neg ".repeat(depth), ")".repeat(depth));
    assert!(parse(&nested(eggja::limits::MAX_TEXT_NESTING - 1)).is_ok());
    assert_eq!(parse(&nested(eggja::limits::MAX_TEXT_NESTING)).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn the_examples_read_the_same_however_they_are_saved() {
    let files = fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|extension| extension == "eggja")));
    assert!(!files.is_empty());
    for source in files.iter().map(|path| fs::read_to_string(path).unwrap()) {
        let resaved = format!("\u{feff}\r\n{}", source.trim_end().replace('\n', "\r\n\r\n").replace(' ', "\t"));
        assert_eq!(parse(&resaved).unwrap(), parse(&source).unwrap());
    }
}
