//! Plain facts about a stage's loop nest, shared by the planner, the verifier and the engine.

use super::BufferId;
use super::tiles::Region;
use crate::ir::index::{Index, Var};
use crate::ir::{DType, row_major};
use crate::kernel::{Array, ArrayId, Instr, InstrId, Kernel, Role, Span, Stage, Work};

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

/// The type of each instruction of a stage; or the first that is ill-typed or names a later one.
pub(crate) fn types(kernel: &Kernel, stage: &Stage) -> Result<Vec<DType>, InstrId> {
    let mut types = Vec::with_capacity(stage.body.len());
    for (number, instr) in stage.body.iter().enumerate() {
        types.push(type_of(kernel, instr, &types).ok_or(number)?);
    }
    Ok(types)
}

fn type_of(kernel: &Kernel, instr: &Instr, earlier: &[DType]) -> Option<DType> {
    let of = |instr: InstrId| earlier.get(instr).copied();
    let both = |a, b| of(a).filter(|&dtype| Some(dtype) == of(b));
    match *instr {
        Instr::Const(value) => Some(value.dtype()),
        Instr::Index(_) => Some(DType::I64),
        Instr::Inside { .. } => Some(DType::Bool),
        Instr::Load { array, .. } => Some(kernel.arrays.get(array)?.ty.dtype),
        Instr::Check { index, .. } => of(index).filter(|&dtype| dtype == DType::I64),
        Instr::Unary(op, a) => op.result(of(a)?),
        Instr::Binary(op, a, b) => op.result(both(a, b)?),
        Instr::Select(condition, a, b) => both(a, b).filter(|_| of(condition) == Some(DType::Bool)),
        Instr::Cast(to, a) => of(a).map(|_| to),
    }
}

/// Where element `at` of an array is in its memory, in elements.
pub(crate) fn position(array: &Array, at: &[Index]) -> Index {
    if array.role != Role::Local {
        return Index::flatten(at, &row_major(&array.ty.shape));
    }
    let inside: Vec<Index> = at.iter().zip(&array.region).map(|(at, span)| at.clone().plus(&span.origin, -1)).collect();
    Index::flatten(&inside, &array.strides)
}

impl super::Launch {
    /// The buffer of each of its kernel's arrays, if it has one for each.
    pub(crate) fn buffers(&self, kernel: &Kernel) -> Option<Vec<BufferId>> {
        let mut locals = self.locals.iter();
        let buffer = |array: &Array| match array.role {
            Role::Read(operand) => self.reads.get(operand).copied(),
            Role::Write(result) => self.writes.get(result).copied(),
            Role::Local => locals.next().copied(),
        };
        kernel.arrays.iter().map(buffer).collect()
    }
}

/// The loads of a stage that ever run, by instruction, and then its store if that does; each with its array.
pub(crate) fn touches(kernel: &Kernel, stage: &Stage) -> Vec<(Option<InstrId>, ArrayId)> {
    let extents = loop_extents(kernel, stage);
    let stored = if is_scatter(stage) { &extents[..] } else { &extents[..extents.len() - stage.folded.len()] };
    let loads = loads(stage).map(|(load, array, _)| (Some(load), array)).filter(|_| !extents.contains(&0));
    let all = loads.chain((!stored.contains(&0)).then_some((None, stage.target)));
    all.filter(|&(_, array)| items(kernel) > 0 && kernel.arrays[array].ty.elements() > 0).collect()
}

/// The elements of a result or a local that are an item's own.
pub(crate) fn region(array: &Array, item: &[i64]) -> Region {
    let clipped = |(span, &extent): (&Span, &usize)| {
        let origin = origin(span, item);
        origin.max(0)..(origin + span.extent as i64).min(extent as i64)
    };
    array.region.iter().zip(&array.ty.shape).map(clipped).collect()
}

/// Where an item's span starts.
pub(crate) fn origin(span: &Span, item: &[i64]) -> i64 {
    span.origin.eval(&|var| if let Var::Item(axis) = var { item[axis as usize] } else { 0 })
}
