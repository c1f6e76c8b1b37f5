//! What the planner, the verifier and the engine ask of a kernel, beyond what `kernel` answers itself.

use super::BufferId;
use super::tiles::Region;
use crate::ir::index::{Index, Var};
use crate::kernel::{Array, ArrayId, Instr, InstrId, Kernel, Role, Span, Stage, Work};

/// The coordinates in the target that a stage writes.
pub(crate) fn written_at(kernel: &Kernel, stage: &Stage) -> Vec<Index> {
    match &stage.work {
        Work::Scatter { at, .. } => at.clone(),
        _ => kernel.arrays[stage.target].coordinates(),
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
    let (extents, mut touches) = (kernel.loop_extents(stage), Vec::new());
    if !extents.contains(&0) {
        for (number, instr) in stage.body.iter().enumerate() {
            if let Instr::Load { array, .. } = *instr {
                touches.push((Some(number), array));
            }
        }
    }
    // A fold of nothing still stores its identity.
    let stored = if is_scatter(stage) { &extents[..] } else { &extents[..extents.len() - stage.folded.len()] };
    if !stored.contains(&0) {
        touches.push((None, stage.target));
    }
    touches.retain(|&(_, array)| kernel.item_count() > 0 && kernel.arrays[array].ty.elements() > 0);
    touches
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
