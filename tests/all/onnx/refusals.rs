//! Bad files through the command line: exit 1, the file's name and the cause, no panic, no output.

use std::path::Path;
use std::process::Command;

use eggja::Tensor;
use eggja::import::{LoadOptions, load_onnx, write_npy};

use super::model::*;

/// Runs `eggja` in `folder`, where it must refuse with a message that has all the `words`.
fn fails(folder: &Path, arguments: &[&str], words: &[&str]) {
    let done = Command::new(env!("CARGO_BIN_EXE_eggja")).current_dir(folder).args(arguments).output().unwrap();
    let message = String::from_utf8_lossy(&done.stderr);
    assert_eq!(done.status.code(), Some(1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
    assert!(!message.contains("panicked") && done.stdout.is_empty(), "{message}");
    assert_eq!(std::fs::read_dir(folder.join("out")).map_or(0, Iterator::count), 0);
}

fn refused_in(folder: &Path, flags: &[&str], words: &[&str]) {
    let words = [words, &["model.onnx"]].concat();
    fails(folder, &[&["optimize", "model.onnx", "-o", "out"], flags].concat(), &words);
    fails(folder, &[&["run", "model.onnx", "--engine", "reference", "--outputs", "out"], flags].concat(), &words);
}

fn refused(model: impl AsRef<[u8]>, words: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), model).unwrap();
    refused_in(folder.path(), &[], words);
}

/// A graph from `x`, two floats, to `y`.
fn simple(nodes: impl IntoIterator<Item = Proto>) -> Proto {
    graph([value("x", FLOAT, "2")], nodes, &["y"])
}

#[test]
fn files_that_are_no_model() {
    let whole = simple([node("y = Neg(x)")]).at_opset(18).0;
    refused("", &["empty"]);
    refused(&whole[..whole.len() / 2], &["truncated"]);
    refused(&whole[..2], &["truncated", "no graph"]);
    refused(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        &["Git LFS pointer", "git lfs pull"],
    );
    refused(b"PK\x03\x04\0\0\x08\x08\0\0archive/data.pkl", &["PyTorch checkpoint", "torch.onnx.export"]);
    refused(b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", &["PyTorch checkpoint"]);
    refused(b"\x02\0\0\0\0\0\0\0{}", &["safetensors"]);
    refused("\n<!DOCTYPE html><html></html>", &["web page"]);
    refused_in(tempfile::tempdir().unwrap().path(), &[], &["No such file"]);
}

#[test]
fn everything_unsupported_and_unbound_comes_at_once() {
    let body = || graph([], [node("r = NonMaxSuppression(x, h, u)").named("inner")], &["r"]);
    let nodes = [
        node("a = QOrderedGelu(x)").named("first"),
        node("b = QOrderedGelu(a)").named("second"),
        node("c = com.example.Relu(b)").named("custom"),
        node("d = local.F(c)"),
        node("y = If(d)").with_graph("then_branch", body()).with_graph("else_branch", body()),
    ];
    let inputs = [value("x", FLOAT, "batch tokens -1"), value("h", 14, "1"), untyped("u")];
    let model = graph(inputs, nodes, &["y"]).at_opset(18);
    let model = model.with_function("r = local.F(a)", [node("r = ai.onnx.ml.Scaler(a)")]);
    let counted = "QOrderedGelu (2 nodes, such as node `first`): use the model from before it was quantized";
    let operators = [counted, "com.example.Relu", "`custom`", "NonMaxSuppression", "`inner`", "ai.onnx.ml.Scaler"];
    let inputs = ["--dim batch=N", "--dim tokens=N", "--dim x.2=N", "complex", "input `u`", "--inputs"];
    refused(model, &[&operators[..], &inputs].concat());
}

#[test]
fn a_refusal_fits_one_screen() {
    let chain = (0..3000).map(|at| node(&format!("t{} = custom.Op{}(t{at}, w{at})", at + 1, at % 30)));
    let model = graph([value("t0", FLOAT, "2")], chain, &["t3000"]);
    let model = (0..3000).fold(model, |model, at| model.storing(hollow(&format!("w{at}"), FLOAT, &[at + 1])));
    let message = load_onnx(model.at_opset(18).0, &LoadOptions::default()).unwrap_err().to_string();
    assert!(message.lines().count() <= 24 && message.len() < 3000, "{message}");
    for operator in 0..30 {
        assert_eq!(message.matches(&format!("custom.Op{operator} (100")).count(), 1, "{message}");
    }
}

#[test]
fn shapes_that_depend_on_data_and_noise_without_a_seed() {
    for operator in ["NonZero", "Unique"] {
        refused(simple([node(&format!("y = {operator}(x)"))]).at_opset(18), &[operator, "depends on data"]);
    }
    refused(simple([node("y = RandomNormalLike(x)")]).at_opset(18), &["RandomNormalLike", "`seed`"]);
    let body = [value("i", INT64, ""), value("on", BOOL, "")];
    let body = graph(body, [node("s = Gather(x, i)"), node("more = IsNaN(s)")], &["more", "s"]);
    let stops = simple([node("go = Equal(n, n)"), node("y = Loop(n, go)").with_graph("body", body)]);
    refused(stops.storing(stored_ints("n", &[2])).at_opset(18), &["Loop", "the body's condition", "input `x`"]);
}

#[test]
fn attributes_and_operands_that_are_not_understood() {
    let one = |node: Proto, opset| simple([node.named("n")]).storing(stored_ints("i", &[0, 0])).at_opset(opset);
    refused(one(node("y = Relu(x)").with_int("leak", 1), 18), &["node `n`", "`leak`", "not understood"]);
    refused(one(node("y = Add(x, x)").with_int("broadcast", 1), 6), &["`broadcast`"]);
    refused(one(node("y = ReduceSum(x)").with_int("axes", 0), 13), &["`axes`", "opset 13"]);
    refused(one(node("y = Softmax(x)").with_text("axis", "last"), 18), &["`axis`", "Int"]);
    refused(one(node("y = Pad(x, i)").with_text("mode", "mirror"), 18), &["`mirror`", "reflect"]);
    refused(one(node("y = ReduceSum(x)").with_int("keepdims", 2), 18), &["`keepdims`", "0 or 1"]);
    refused(one(node("y = Cast(x)").with_int("to", 27), 21), &["float6"]);
    refused(one(node("y = Neg(x, x)"), 18), &["no input number 1"]);
    refused(one(node("z, y = Neg(x)"), 18), &["output number 1", "`y`"]);
    refused(one(node("y = Neg(x)"), 99), &["opset 99"]);
    let call = one(node("y = local.F(x)").with_int("gain", 1), 18);
    refused(call.with_function("r = local.F(a)", [node("r = Neg(a)")]), &["`gain`", "not understood"]);
}

#[test]
fn malformed_graphs() {
    refused(simple([node("y = Neg(ghost)")]).at_opset(18), &["`ghost`", "never defined"]);
    refused(simple([node("y = Neg(z)"), node("z = Neg(y)")]).at_opset(18), &["cycle"]);
    refused(simple([node("y = Neg(x)"), node("y = Abs(x)")]).at_opset(18), &["`y` is defined twice"]);
    let sum = || simple([node("y = Add(x, w)")]);
    refused(sum().storing(stored_floats("w", &[1.0, 2.0, 3.0])).at_opset(18), &["Add", "do not broadcast"]);
    refused(sum().storing(hollow("w", FLOAT, &[2]).field(9, [0; 5])).at_opset(18), &["`w`", "8 bytes"]);
    refused(sum().storing(hollow("w", FLOAT, &[-2])).at_opset(18), &["`w`", "negative"]);
    let reshape = graph([value("x", FLOAT, "2"), value("to", INT64, "1")], [node("y = Reshape(x, to)")], &["y"]);
    refused(reshape.at_opset(18), &["input `to`", "--inputs"]);
}

#[test]
fn models_beyond_the_limits() {
    let input = |dims: &str| graph([value("x", FLOAT, dims)], [], &["x"]).at_opset(18);
    refused(input(&"1 ".repeat(33)), &["rank 33", "limit"]);
    refused(input("4294967296 4294967296 4"), &["elements", "limit"]);
    let tiled = simple([node("y = Tile(x, n)")]).storing(stored_ints("n", &[i64::MAX]));
    refused(tiled.at_opset(18), &["elements", "limit"]);

    let leaf = || graph([], [node("y = Neg(x)")], &["y"]);
    let branch = |inner| node("y = If(c)").with_graph("then_branch", inner).with_graph("else_branch", leaf());
    let nested = (0..200).fold(leaf(), |inner, _| graph([], [branch(inner)], &["y"]));
    refused(
        graph([value("x", FLOAT, "2"), value("c", BOOL, "")], [branch(nested)], &["y"]).at_opset(18),
        &["nested", "limit"],
    );

    let calling = || simple([node("y = local.F0(x)")]).at_opset(18);
    let doubling = (0..30).fold(calling(), |model, level| {
        let callee = if level == 29 { "Neg".into() } else { format!("local.F{}", level + 1) };
        let calls = [format!("t = {callee}(a)"), format!("r = {callee}(t)")];
        model.with_function(&format!("r = local.F{level}(a)"), calls.iter().map(|call| node(call)))
    });
    refused(doubling, &["operations", "limit"]);
    refused(calling().with_function("r = local.F0(a)", [node("r = local.F0(a)")]), &["`F0` is recursive"]);
}

#[test]
fn external_data_that_is_elsewhere_or_incomplete() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    std::fs::create_dir_all(folder.join("sub")).unwrap();
    std::fs::write(&outside, [0; 8]).unwrap();
    std::fs::write(folder.join("w.bin"), [0; 8]).unwrap();
    std::fs::write(folder.join("lfs.bin"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    let check = |entries: &[(&str, &str)], cause| {
        external_model(entries).save(&folder);
        refused_in(&folder, &[], &[entries[0].1, cause]);
    };
    check(&[("location", "../outside.bin")], "outside the model's folder");
    check(&[("location", outside.to_str().unwrap())], "outside the model's folder");
    check(&[("location", "gone.bin")], "No such file");
    check(&[("location", "sub")], "not a regular file");
    check(&[("location", "lfs.bin")], "Git LFS");
    check(&[("location", "w.bin"), ("offset", "4")], "truncated");
    check(&[("location", "w.bin"), ("offset", "18446744073709551615")], "truncated");
    check(&[("location", "w.bin"), ("length", "4")], "takes 8 bytes");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link.bin")).unwrap();
        check(&[("location", "link.bin")], "outside the model's folder");
    }
}

#[test]
fn inputs_that_do_not_fit() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, inputs) = (folder.path(), folder.path().join("in"));
    std::fs::create_dir(&inputs).unwrap();
    graph([value("x", FLOAT, "n 2"), value("z", FLOAT, "n")], [], &["x"]).at_opset(18).save(folder);
    let put = |name: &str, tensor: Tensor| write_npy(inputs.join(name), &tensor).unwrap();
    let run = |words: &[&str]| {
        fails(folder, &["run", "model.onnx", "--engine", "reference", "--inputs", "in", "--outputs", "out"], words)
    };
    put("x.npy", Tensor::from_i64(&[1, 2], &[1, 2]).unwrap());
    refused_in(folder, &["--inputs", "in"], &["x.npy", "input `x`", "i64[1, 2]", "f32[n=1, 2]"]);
    put("x.npy", floats(&[1.0, 2.0]));
    refused_in(folder, &["--inputs", "in"], &["x.npy", "f32[2]", "f32[n, 2]"]);
    put("x.npy", Tensor::from_f32(&[1, 2], &[1.0, 2.0]).unwrap());
    refused_in(folder, &["--inputs", "in", "--dim", "n=3"], &["x.npy", "f32[1, 2]", "f32[n=3, 2]"]);
    refused_in(folder, &["--dim", "m=3"], &["--dim m", "`n`"]);
    refused_in(folder, &["--dim", "n=3", "--donate", "q"], &["`q`"]);
    run(&["`z`", "f32[1]"]);
    put("zz.npy", floats(&[1.0]));
    run(&["zz.npy", "no input is called `zz`", "`z`"]);
    std::fs::write(inputs.join("z.npy"), npy("'<f4'", false, "1,", &[0; 3])).unwrap();
    run(&["z.npy", "truncated"]);
    std::fs::write(inputs.join("input_0.pb"), "").unwrap();
    run(&["input_0.pb", "empty"]);
}

#[test]
fn causal_attention_with_a_past_needs_a_key_for_each_query() {
    let inputs = [value("q", FLOAT, "1 2 4"), value("k", FLOAT, "1 3 4"), value("p", FLOAT, "1 2 5 2")];
    let attention = node("y = com.microsoft.MultiHeadAttention(q, k, k, , , , p, p)");
    let attention = attention.with_int("num_heads", 2).with_int("unidirectional", 1);
    refused(graph(inputs, [attention], &["y"]).at_opset(18), &["`unidirectional`", "unequal numbers"]);
}
