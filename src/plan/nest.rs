//! Plain facts about a stage's loop nest, shared by the planner, the verifier and the engine.

use crate::ir::index::{Index, Var};
use crate::kernel::{ArrayId, Instr, InstrId, Kernel, Role, Stage, Work};

/// The number of work items.
pub(crate) fn items(kernel: &Kernel) -> usize {
    kernel.grid.iter().fold(1, |product, &extent| product.saturating_mul(extent))
}

/// The extent of each `Var::Loop` of a stage, before clipping at the target's edges.
pub(crate) fn loop_extents(kernel: &Kernel, stage: &Stage) -> Vec<usize> {
    let axes = if is_scatter(stage) { &[][..] } else { &kernel.arrays[stage.target].region };
    axes.iter().map(|span| span.extent).chain(stage.folded.iter().copied()).collect()
}

/// The coordinates in the target that a stage writes.
pub(crate) fn written_at(kernel: &Kernel, stage: &Stage) -> Vec<Index> {
    if let Work::Scatter { at, .. } = &stage.work {
        return at.clone();
    }
    let spans = kernel.arrays[stage.target].region.iter().zip(0..);
    spans.map(|(span, axis)| span.origin.clone().plus(&Index::var(Var::Loop(axis), span.extent), 1)).collect()
}

/// Each load of a stage: its instruction, its array and its coordinates.
pub(crate) fn loads(stage: &Stage) -> impl Iterator<Item = (InstrId, ArrayId, &[Index])> {
    stage.body.iter().enumerate().filter_map(|(number, instr)| match instr {
        Instr::Load { array, at } => Some((number, *array, &at[..])),
        _ => None,
    })
}

/// The instructions whose values an instruction takes, other than through an index.
pub(crate) fn operands(instr: &Instr) -> impl Iterator<Item = InstrId> + use<> {
    let all = match *instr {
        Instr::Const(_) | Instr::Index(_) | Instr::Inside { .. } | Instr::Load { .. } => [None; 3],
        Instr::Check { index: a, .. } | Instr::Unary(_, a) | Instr::Cast(_, a) => [Some(a), None, None],
        Instr::Binary(_, a, b) => [Some(a), Some(b), None],
        Instr::Select(a, b, c) => [Some(a), Some(b), Some(c)],
    };
    all.into_iter().flatten()
}

/// The indices that an instruction computes.
pub(crate) fn indices(instr: &Instr) -> &[Index] {
    match instr {
        Instr::Index(index) | Instr::Inside { index, .. } => std::slice::from_ref(index),
        Instr::Load { at, .. } => at,
        _ => &[],
    }
}

pub(crate) fn is_scatter(stage: &Stage) -> bool {
    matches!(stage.work, Work::Scatter { .. })
}

/// The array that has `role`, which names an operand or a result.
pub(crate) fn array_with(kernel: &Kernel, role: Role) -> Option<ArrayId> {
    kernel.arrays.iter().position(|array| array.role == role)
}

/// The kernel's locals, in order.
pub(crate) fn locals(kernel: &Kernel) -> impl Iterator<Item = ArrayId> {
    (0..kernel.arrays.len()).filter(|&array| kernel.arrays[array].role == Role::Local)
}
