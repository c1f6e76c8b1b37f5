//! ONNX models with ranged dimensions, against imports of the same model at each size.

use eggja::import::{LoadOptions, draw_inputs, load_onnx};
use eggja::run::PlanEngine;
use eggja::{Options, mismatch, optimize};

use crate::native::refused;
use crate::onnx::model::{FLOAT, Proto, graph, node, stored_ints, value};

/// A model of the inputs `x` and `p`, with a few lists of integers at hand.
fn model(x: &str, p: &str, nodes: impl IntoIterator<Item = Proto>) -> Proto {
    let lists: [(&str, &[i64]); 7] = [
        ("zero", &[0]),
        ("one", &[1]),
        ("two", &[2]),
        ("minus", &[-1]),
        ("end", &[i64::MAX]),
        ("start", &[i64::MIN]),
        ("heads", &[2, 4]),
    ];
    let graph = graph([value("x", FLOAT, x), value("p", FLOAT, p)], nodes, &["y"]);
    lists.iter().fold(graph, |graph, (name, list)| graph.storing(stored_ints(name, list))).at_opset(23)
}

fn ranges() -> LoadOptions {
    let mut options = LoadOptions::default();
    options.ranges.extend([("n".into(), 1..=9), ("m".into(), 0..=6)]);
    options
}

#[track_caller]
fn agrees(model: &Proto) {
    let program = model.load(&ranges());
    let optimized = optimize(&program, &Options::default()).unwrap();
    let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
    for (n, m) in [(1, 0), (9, 6), (4, 3), (1, 5)] {
        let mut options = LoadOptions::default();
        options.dims.extend([("n".into(), n), ("m".into(), m)]);
        let fixed = model.load(&options);
        let inputs = draw_inputs(&fixed, 0).unwrap();
        assert_eq!(mismatch(&engine.run(&inputs).unwrap(), &fixed.run(&inputs).unwrap()), None, "n {n}, m {m}");
    }
}

#[test]
fn shape_arithmetic_is_followed() {
    let start = ["s = Shape(x)", "rows = Gather(s, zero)", "c = Concat(p, x)", "t = Shape(c)", "all = Gather(t, zero)"];
    for rest in [
        &["to = Concat(rows, heads)", "y = Reshape(x, to)"][..],
        &["to = Concat(minus, heads)", "y = Reshape(c, to)"],
        &["from = Neg(rows)", "y = Slice(c, from, end)"],
        &["from = Sub(all, rows)", "y = Slice(c, from, all)"],
        &["y = Slice(c, minus, start, zero, minus)"],
        &["y = Slice(c, one, end, zero, two)"],
        &["y = Gather(c, minus)"],
        &["from = Sub(all, rows)", "y = Range(from, all, one)"],
        &["half = Div(all, two)", "y = Range(zero, half, two)"],
        &[
            "to = Concat(all, minus)",
            "ones = ConstantOfShape(s)",
            "is = Equal(to, minus)",
            "w = Where(is, one, to)",
            "r = Slice(ones, zero, one)",
            "y = Expand(r, w)",
        ],
        &["times = Concat(rows, one)", "y = Tile(c, times)"],
        &["f = Transpose(c)", "to = Reshape(f, minus)", "y = Softmax(to)"],
        &["g = Transpose(c)", "q = MatMul(x, g)", "u = Trilu(q)", "y = ReduceMean(u)"],
        &["count = Size(c)", "y = CastLike(count, x)"],
    ] {
        let nodes = start
            .iter()
            .chain(rest)
            .map(|text| if text.contains("Concat") { node(text).with_int("axis", 0) } else { node(text) });
        agrees(&model("n 8", "m 8", nodes));
    }
}

#[test]
fn operators_that_read_shapes_need_no_ranged_form() {
    agrees(&model("2 2 n 4", "2 2 m 4", [node("y = Attention(x, x, x, , p, p)").with_int("is_causal", 1)]));
    agrees(&model("n 8", "m 8", [node("y = Gemm(x, p)").with_int("transB", 1)]));
    agrees(&model("m 2 n", "3 2 1", [node("c = Conv(x, p)"), node("y = GlobalAveragePool(c)")]));
    agrees(&model("m n 8", "8", [node("y = LayerNormalization(x, p)").with_int("axis", 1)]));
}

#[test]
fn two_names_for_one_length_are_joined() {
    let program = model("n", "m", [node("y = Add(x, p)")]).load(&ranges());
    let call = |x: &[f32], p: &[f32]| program.run(&[x, p].map(crate::onnx::model::floats));
    assert_eq!(call(&[1.0, 2.0], &[3.0, 4.0]).unwrap()[0].to_f64(), [4.0, 6.0]);
    refused(call(&[1.0, 2.0], &[3.0]), "has length");
}

#[test]
fn a_node_that_needs_a_length_when_optimizing_is_named() {
    for (nodes, cause) in [
        (vec![node("y = Squeeze(x)").named("culprit")], "depends on a ranged dimension"),
        (vec![node("y = Pad(x, pads)").with_text("mode", "wrap").named("culprit")], ""),
        (vec![node("s = Shape(x)"), node("y, i = TopK(x, s)").named("culprit")], "depends on a ranged dimension"),
    ] {
        let model = graph([value("x", FLOAT, "n"), value("p", FLOAT, "m")], nodes, &["y"])
            .storing(stored_ints("pads", &[1, 1]));
        let error = refused(load_onnx(model.at_opset(23).0, &ranges()), "culprit");
        assert!(error.to_string().contains(cause), "{error}");
    }
}
