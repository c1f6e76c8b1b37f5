//! Guards and functions for narrow types: what a weight fits in, and the parts of an integer contraction.

use egg::Id;
use rustc_hash::FxHashMap;

use super::Functions;
use crate::ir::{BinaryOp, IndexMap, Layout, Op, Padding, Scalar, Strided, Values, row_major};
use crate::rules::analysis::Graph;
use crate::rules::attr::Attr;
use crate::rules::attr::Sort::{self, List, Map, Number, Tensor};
use crate::rules::value::{Args, Val};

/// How many operations beneath a static value are followed to the weights that it is made from.
const DEPTH: usize = 24;

/// Rules move the scales of other tensors onto a dequantized weight, so it may have a few.
const SCALINGS: usize = 3;

pub(super) fn define(all: &mut Functions) {
    let product = [Sort::Contraction, Tensor, Tensor];
    all.function("narrowest", &[Tensor], Sort::Layout, |a| {
        let (ty, values) = (a.ty(0)?, values(a.graph, a.class(0)?, DEPTH, &mut FxHashMap::default()));
        let mut layout = Layout::new((0..ty.rank()).collect(), None);
        layout.encoding.storage = Some(values.narrowest(ty.dtype)?);
        Some(layout)
    });
    all.guard("dequantized", &[Tensor], |a| Some(is_dequantized(a.graph, a.class(0)?, SCALINGS)));
    all.function("zeros-for", &[Sort::Padding, Tensor], Sort::Padding, |a| {
        let Val::Attr(Attr::Padding(padding)) = &a.values[0] else { return None };
        let zeros = Padding { edges: padding.edges.clone(), fill: Scalar::from_int(a.ty(1)?.dtype, 0) };
        (padding.fill.bits() == 0).then_some(zeros)
    });
    all.function("byte-offset", &[Tensor], Number, |a| {
        let ((least, most), range) = (a.graph.analysis.dot_bytes?.int_range(), a.facts(0)?.range);
        let offset = (least as f64 - range.least).max(0.0).min(most as f64 - range.greatest);
        (range.least + offset >= least as f64).then_some(offset as i64)
    });
    let summed = |own: &[usize], rank: usize| Vec::from_iter((0..own.len()).filter(|&axis| own[axis] >= rank));
    all.function("left-summed", &[Sort::Contraction], List, move |a| {
        a.contraction(0).map(|spec| summed(&spec.left, spec.rank))
    });
    all.function("right-summed", &[Sort::Contraction], List, move |a| {
        a.contraction(0).map(|spec| summed(&spec.right, spec.rank))
    });
    all.function("sums-to-result", &product, Map, sums_to_result);
}

/// Whether the class is a cast of integers, beneath at most `depth` products and views.
fn is_dequantized(graph: &Graph, class: Id, depth: usize) -> bool {
    graph[class].nodes.iter().any(|node| match node.op(|child| &graph[child].data.ty) {
        Some(Op::Cast(_)) => graph[node.operands()[0]].data.ty.tensor().is_some_and(|ty| ty.dtype.is_int()),
        Some(Op::Binary(BinaryOp::Mul) | Op::View(_)) if depth > 0 => {
            node.operands().iter().any(|&operand| is_dequantized(graph, operand, depth - 1))
        }
        _ => false,
    })
}

/// What is known of the values of a static class. `known` has the classes that were met before.
fn values(graph: &Graph, class: Id, depth: usize, known: &mut FxHashMap<Id, Values>) -> Values {
    let (class, facts) = (graph.find(class), &graph[class].data);
    let Some(dtype) = facts.ty.tensor().map(|ty| ty.dtype) else { return Values::default() };
    if let Some(&values) = known.get(&class) {
        return values;
    }
    let mut found = facts.constant.map_or(Values::of_type(dtype), Values::of_scalar);
    if depth == 0 || !facts.is_static || facts.constant.is_some() {
        return found;
    }
    // A cycle back to the class learns only this much.
    known.insert(class, found);
    for node in &graph[class].nodes {
        let args = Vec::from_iter(node.operands().iter().map(|&arg| values(graph, arg, depth - 1, known)));
        found = found.and(match node.op(|child| &graph[child].data.ty) {
            Some(Op::Weight(number, _)) => graph.analysis.weights.get(number).copied().unwrap_or_default(),
            Some(op) => Values::after(&op, dtype, &args),
            // A buffer, or a load of one.
            None => args[0],
        });
    }
    known.insert(class, found);
    found
}

/// The map that shows the right operand, summed over the axes that the contraction sums, in the result's shape.
fn sums_to_result(args: &Args<'_>) -> Option<IndexMap> {
    let spec = args.contraction(0)?;
    let mut shape = spec.extents(args.shape(1)?, args.shape(2)?).ok()?;
    shape.truncate(spec.rank);
    let kept = Vec::from_iter(spec.right.iter().copied().filter(|&label| label < spec.rank));
    let source = Vec::from_iter(kept.iter().map(|&label| shape[label]));
    let mut strides = vec![0; spec.rank];
    for (label, stride) in kept.into_iter().zip(row_major(&source)) {
        strides[label] = stride;
    }
    IndexMap::strided(&source, Strided { shape, strides, offset: 0 }).ok()
}
