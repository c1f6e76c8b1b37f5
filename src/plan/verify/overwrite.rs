//! Checking that a kernel gives the same values when an array that it writes lies over one that it reads.
//!
//! Items run in any order, and so do the points of a stage. So an element must be read either at the
//! very point that writes it, or by an earlier stage of the item that writes it. The planner judges
//! this by the form of the indices; here the prover decides it for every point that runs.

use super::bounds::domain;
use crate::Result;
use crate::ir::index::Index;
use crate::kernel::{ArrayId, Instr, Kernel, Stage, Work};
use crate::plan::nest;

/// Whether every load of `donor` sees its old value, when `target` has the same memory.
pub(super) fn is_safe(kernel: &Kernel, donor: ArrayId, target: ArrayId) -> Result<bool> {
    let mut written = false;
    for stage in &kernel.stages {
        for (_, at) in stage.loads().filter(|&(array, _)| array == donor) {
            let safe = if written {
                false
            } else if stage.target == target {
                reads_where_it_writes(kernel, stage, donor, at)?
            } else {
                reads_own_region(kernel, stage, donor, at, target)?
            };
            if !safe {
                return Ok(false);
            }
        }
        written |= stage.target == target;
    }
    Ok(true)
}

/// The stage that fills `target`, if it would then change nothing and no other stage reads `donor`.
pub(super) fn needless_copy(kernel: &Kernel, donor: ArrayId, target: ArrayId) -> Result<Option<usize>> {
    let Some(number) = kernel.stages.iter().position(|stage| stage.target == target) else { return Ok(None) };
    let stage = &kernel.stages[number];
    let (Work::Map(_), [Instr::Load { array, at }]) = (&stage.work, &stage.body[..]) else { return Ok(None) };
    let reads = kernel.stages.iter().flat_map(Stage::loads).filter(|&(array, _)| array == donor).count();
    let needless = *array == donor && reads == 1 && reads_where_it_writes(kernel, stage, donor, at)?;
    Ok(needless.then_some(number))
}

/// Whether each point of `stage` loads `donor` at the address that it then stores to.
pub(super) fn reads_where_it_writes(kernel: &Kernel, stage: &Stage, donor: ArrayId, at: &[Index]) -> Result<bool> {
    // A register tile may be stored before its sum is complete.
    if matches!(stage.work, Work::Contract { .. }) {
        return Ok(false);
    }
    let store = kernel.arrays[stage.target].address(&nest::written_at(kernel, stage));
    let distance = kernel.arrays[donor].address(at).plus(&store, -1);
    Ok(domain(kernel, stage).escape(&distance, 0..=0)?.is_none())
}

/// Whether the element of `result` that lies over `donor` at `at` is always one that the same item will write.
fn reads_own_region(kernel: &Kernel, stage: &Stage, donor: ArrayId, at: &[Index], result: ArrayId) -> Result<bool> {
    let (donor, result, domain) = (&kernel.arrays[donor], &kernel.arrays[result], domain(kernel, stage));
    let at =
        if donor.ty.shape == result.ty.shape { at.to_vec() } else { donor.address(at).unflatten(&result.ty.shape) };
    for ((index, span), &size) in at.into_iter().zip(&result.region).zip(&result.ty.shape) {
        let offset = index.plus(&span.origin, -1);
        if span.extent < size && domain.escape(&offset, 0..=span.extent as i64 - 1)?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}
