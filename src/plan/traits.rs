//! What the planner asks of a kernel: which results may take an operand's memory, and what it moves.

use super::nest::{array_with, is_scatter, written_at};
use crate::ir::index::{Index, Var};
use crate::kernel::{ArrayId, Instr, Kernel, Role, Stage, Target, Work};

/// How many items run at once.
pub(super) fn workers(kernel: &Kernel, target: &Target) -> usize {
    target.threads.min(kernel.item_count()).max(1)
}

/// The memory of one worker's locals.
pub(super) fn local_bytes(kernel: &Kernel) -> usize {
    kernel.local_sizes().sum()
}

/// The first stage that writes the result with this number.
pub(super) fn writer(kernel: &Kernel, result: usize) -> Option<usize> {
    kernel.stages.iter().position(|stage| kernel.arrays[stage.target].role == Role::Write(result))
}

/// An `update` that could be made in its base.
#[derive(Clone, Copy)]
pub(super) struct Update {
    /// The stage that copies the base.
    pub copy: usize,
    pub operand: usize,
    pub result: usize,
    /// Whether another stage reads the base, which rules it out.
    pub read_elsewhere: bool,
}

/// The scatter of `kernel`, if its target starts as a plain copy of an operand.
pub(super) fn update(kernel: &Kernel) -> Option<Update> {
    let target = kernel.stages.iter().find(|stage| is_scatter(stage))?.target;
    let Role::Write(result) = kernel.arrays[target].role else { return None };
    let copy = writer(kernel, result)?;
    let stage = &kernel.stages[copy];
    let ([Instr::Load { array, at }], Work::Map(0)) = (&stage.body[..], &stage.work) else { return None };
    let Role::Read(operand) = kernel.arrays[*array].role else { return None };
    let same_size = kernel.arrays[*array].ty.elements() == kernel.arrays[target].ty.elements();
    let reads = kernel.stages.iter().flat_map(Stage::loads).filter(|(other, _)| other == array).count();
    let plain = same_size && at_written_position(kernel, stage, *array, at);
    plain.then_some(Update { copy, operand, result, read_elsewhere: reads > 1 })
}

/// Whether every element of `operand` has been read for the last time when the same element of
/// `result`, which has as many, is written.
pub(super) fn may_overwrite(kernel: &Kernel, operand: usize, result: usize) -> bool {
    let (Some(donor), Some(writer)) = (array_with(kernel, Role::Read(operand)), writer(kernel, result)) else {
        return false;
    };
    let target = kernel.stages[writer].target;
    kernel.stages.iter().enumerate().all(|(number, stage)| {
        stage.loads().filter(|&(array, _)| array == donor).all(|(_, at)| match number.cmp(&writer) {
            std::cmp::Ordering::Less => within_region(kernel, donor, at, target),
            // A register tile may be stored before its sum is complete.
            std::cmp::Ordering::Equal => {
                !matches!(stage.work, Work::Contract { .. }) && at_written_position(kernel, stage, donor, at)
            }
            std::cmp::Ordering::Greater => false,
        })
    })
}

fn at_written_position(kernel: &Kernel, stage: &Stage, array: ArrayId, at: &[Index]) -> bool {
    kernel.arrays[array].address(at) == kernel.arrays[stage.target].address(&written_at(kernel, stage))
}

/// Whether a load of `array` stays in the memory that the same item's region of `result` would have.
fn within_region(kernel: &Kernel, array: ArrayId, at: &[Index], result: ArrayId) -> bool {
    let result = &kernel.arrays[result];
    let same_shape = kernel.arrays[array].ty.shape == result.ty.shape;
    let at = if same_shape { at.to_vec() } else { kernel.arrays[array].address(at).unflatten(&result.ty.shape) };
    at.into_iter().zip(&result.region).all(|(index, span)| {
        let (least, most) = index.plus(&span.origin, -1).bounds();
        span.origin.as_constant().is_some() || (least >= 0 && most < span.extent as i64)
    })
}

/// The bytes of global arrays that one launch touches, each counted once.
pub(super) fn bytes_moved(kernel: &Kernel, skipped: Option<usize>) -> u64 {
    let mut touched = vec![0usize; kernel.arrays.len()];
    for (_, stage) in kernel.stages.iter().enumerate().filter(|&(number, _)| Some(number) != skipped) {
        let extents = kernel.loop_extents(stage);
        let points = |counts: &dyn Fn(Var) -> bool| {
            let grid = kernel.grid.iter().zip((0..).map(Var::Item));
            let all = grid.chain(extents.iter().zip((0..).map(Var::Loop)));
            all.filter(|&(_, var)| counts(var)).fold(1usize, |product, (&extent, _)| product.saturating_mul(extent))
        };
        touched[stage.target] = touched[stage.target].saturating_add(points(&|_| true));
        for (array, at) in stage.loads() {
            let varies = |var| at.iter().any(|index| index.any_var(&mut |v| v == var || matches!(v, Var::Data(_))));
            touched[array] = touched[array].saturating_add(points(&varies));
        }
    }
    let globals = kernel.arrays.iter().zip(touched).filter(|(array, _)| array.role != Role::Local);
    globals.map(|(array, touched)| (touched.min(array.ty.elements()) * array.ty.dtype.size()) as u64).sum()
}
