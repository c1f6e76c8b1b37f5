//! Building and taking apart paddings, labels and small constant tensors.

use super::Functions;
use crate::ir::limits::MAX_RANK;
use crate::ir::{Contraction, Op, Padding, Scalar};
use crate::rules::analysis::Graph;
use crate::rules::attr::Attr;
use crate::rules::attr::Sort::{self, DType, Fold, List, Number, Tensor};
use crate::rules::build::Made;
use crate::rules::lang::Head;
use crate::rules::value::Val;

/// The most elements of a table. Each becomes a node or two.
const MAX_TABLE: usize = 1024;

pub(super) fn define(all: &mut Functions) {
    all.function("padding", &[List, List, Number, DType], Sort::Padding, |a| {
        let (before, after) = (a.list(0)?, a.list(1)?);
        let edges = before.iter().copied().zip(after.iter().copied()).collect();
        (before.len() == after.len()).then_some(Padding { edges, fill: a.exact_number(2)?.to_scalar(a.dtype(3)?)? })
    });
    let padding = [Sort::Padding];
    all.function("pad-before", &padding, List, |a| Some(Vec::from_iter(a.padding(0)?.edges.iter().map(|pair| pair.0))));
    all.function("pad-after", &padding, List, |a| Some(Vec::from_iter(a.padding(0)?.edges.iter().map(|pair| pair.1))));
    all.function("pad-fill", &padding, Number, |a| Some(a.padding(0)?.fill));

    all.function("labels", &[List; 3], Sort::Contraction, |a| {
        let [left, right, result] = [0, 1, 2].map(|at| a.values[at].items().filter(|items| items.len() <= MAX_RANK));
        Contraction::new(&Vec::from_iter(&left?), &Vec::from_iter(&right?), &Vec::from_iter(&result?)).ok()
    });
    let labels = [Sort::Contraction];
    all.function("left-labels", &labels, List, |a| Some(a.contraction(0)?.left.clone()));
    all.function("right-labels", &labels, List, |a| Some(a.contraction(0)?.right.clone()));
    all.function("result-labels", &labels, List, |a| Some(Vec::from_iter(0..a.contraction(0)?.rank)));

    all.function("fold-operator", &[Fold], Sort::Binary, |a| Some(a.fold(0)?.binary()));
    all.function("fold-identity", &[Fold, DType], Number, |a| Some(a.fold(0)?.identity(a.dtype(1)?)));

    all.function("full", &[Number, DType, List], Tensor, |a| {
        Made::leaf(Op::Literal(a.exact_number(0)?.to_scalar(a.dtype(1)?)?, a.list(2)?.to_vec()))
    });
    all.function("count-to", &[Number], Tensor, |a| Made::leaf(Op::Iota(a.index(0)?)));
    all.function("table", &[DType, List], Tensor, |a| {
        let (dtype, items) = (a.dtype(0)?, a.values[1].items().filter(|items| (1..=MAX_TABLE).contains(&items.len()))?);
        let scalar = |item: &Val| if let Val::Number(number) = item { number.to_scalar(dtype) } else { None };
        table(a.graph, &items.iter().map(scalar).collect::<Option<Vec<_>>>()?)
    });
}

/// `values` as literals joined along one axis.
fn table(graph: &Graph, values: &[Scalar]) -> Option<Val> {
    if values.iter().all(|value| *value == values[0]) {
        return Made::leaf(Op::Literal(values[0], vec![values.len()]));
    }
    let (front, back) = values.split_at(values.len() / 2);
    Made::apply(graph, Head::Concat, [Attr::Axis(0).into(), table(graph, front)?, table(graph, back)?].into()).ok()
}
