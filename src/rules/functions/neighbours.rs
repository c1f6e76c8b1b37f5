//! Questions about the values around a tensor in the e-graph.

use egg::Id;

use super::Functions;
use crate::rules::analysis::{Graph, nodes_with};
use crate::rules::attr::Sort::{Number, Tensor};
use crate::rules::lang::{Head, Node};

/// How many operations `same-origin` looks back through.
const ORIGIN_STEPS: usize = 8;

pub(super) fn define(all: &mut Functions) {
    all.guard("earlier", &[Tensor, Tensor], |a| Some(a.class(0)? < a.class(1)?));
    all.guard("same-origin", &[Tensor, Tensor], |a| Some(origin(a.graph, a.class(0)?) == origin(a.graph, a.class(1)?)));
    all.function("operand-elements", &[Tensor], Number, |a| {
        let elements = |&operand: &Id| a.graph[operand].data.shape().iter().product::<usize>();
        nodes_with(a.graph, a.class(0)?, Head::Contract)
            .map(|node| node.operands().iter().map(elements).sum::<usize>())
            .min()
    });
}

/// The value that a chain of views, pads and contractions with weights starts from.
fn origin(graph: &Graph, mut class: Id) -> Id {
    for _ in 0..ORIGIN_STEPS {
        let source = |node: &Node| {
            let mut varying = node.operands().iter().copied().filter(|&operand| !graph[operand].data.is_static);
            let only = varying.next().filter(|_| varying.next().is_none())?;
            let linear = matches!(node.head()?, Head::View | Head::Pad | Head::Contract);
            (linear && graph[only].data.context.generation == 0).then_some(only)
        };
        let Some(next) = graph[class].nodes.iter().find_map(source) else { break };
        class = next;
    }
    class
}
