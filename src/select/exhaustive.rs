//! Every kernel of a tiny region: each class of a cone by each of its ways, or loaded.

use super::Context;
use super::cut::{Cut, Operand, Outline};
use super::enumerate::Demand;
use super::ways::{Changes, Way};
use crate::ir::Op;
use crate::saturate::{ClassId, StoredId};

/// The choices that are made for each kernel allowed, since some lead to a cycle and give none.
const STEPS_FOR_A_KERNEL: usize = 16;

/// A cut, and the classes that it uses and has no way for yet.
#[derive(Clone)]
struct Partial {
    cut: Cut,
    ways: Changes,
    open: Vec<ClassId>,
}

/// Every kernel with one result that a plan of the region can have, unless there are more than its limit.
pub(super) fn every_kernel(context: Context<'_>) -> Option<Vec<Outline>> {
    let (region, space) = (context.region, &context.region.space);
    let (most, mut outlines, mut demand) = (region.limits.exhaustive_kernels, Vec::new(), Demand::default());
    let mut steps = most * STEPS_FOR_A_KERNEL;
    demand.add(region.outputs.iter().copied());
    while let Some(result) = demand.todo.pop() {
        let cut = Cut { results: vec![result], ..Cut::default() };
        let mut todo = vec![Partial { cut, ways: Changes::default(), open: vec![space.buffers[result.0].value] }];
        while let Some(mut partial) = todo.pop() {
            steps = steps.checked_sub(1)?;
            if partial.cut.inside.len() > region.limits.fused_operations {
                return None;
            }
            if let Some(class) = partial.open.pop() {
                todo.extend(choices(context, result, class).into_iter().map(|way| partial.with(context, class, way)));
                continue;
            }
            let (graph, first) = (context.graph(&region.written, Some(&partial.ways)), outlines.len());
            for outline in graph.layouts(&partial.cut).filter_map(|layouts| graph.outline(&partial.cut, layouts)) {
                if outlines[first..].iter().all(|other: &Outline| other.operands != outline.operands) {
                    demand.add(outline.operands.iter().filter_map(Operand::stored));
                    outlines.push(outline);
                }
            }
            if outlines.len() > most {
                return None;
            }
        }
    }
    Some(outlines)
}

/// How a kernel for `result` can get `class`. To load it from a buffer of its own is `Way::Load(class)`.
fn choices(context: Context<'_>, result: StoredId, class: ClassId) -> Vec<Way> {
    let (space, buffer) = (&context.region.space, &context.region.space.buffers[result.0]);
    let op = |way: &Way| way.recipe(space, class).map(|recipe| &recipe.op);
    let mut ways = context.region.ways[class.0].to_vec();
    let is_given = ways.iter().all(|way| *way == Way::Folded || op(way).is_some_and(Op::is_leaf));
    ways.retain(|way| match (way, op(way)) {
        (Way::Load(_), _) => false,
        (_, Some(Op::Update { .. })) => class == buffer.value,
        _ => true,
    });
    if !is_given {
        ways.push(Way::Load(class));
    }
    ways
}

impl Partial {
    fn with(&self, context: Context<'_>, class: ClassId, way: Way) -> Self {
        let mut next = self.clone();
        next.ways.insert(class, way);
        match (way, way.recipe(&context.region.space, class)) {
            (Way::Load(_), _) => next.cut.frontier.push(class),
            (_, Some(recipe)) if !recipe.op.is_leaf() => {
                next.cut.inside.insert(class);
                for &arg in &recipe.args {
                    if !next.ways.contains_key(&arg) && !next.open.contains(&arg) {
                        next.open.push(arg);
                    }
                }
            }
            _ => {}
        }
        next
    }
}
