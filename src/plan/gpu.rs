//! The memory that Futhark takes on a GPU beside the plan's buffers.
//!
//! An item's locals stay on the chip, and take none.

use super::arena::Need;
use super::sharing::Sharing;
use super::timeline::{Run, Time, Timeline};
use super::{BufferId, Home};
use crate::ir::AliasForm;
use crate::kernel::Profile;
use crate::loops::{Destination, lower};

/// What `run` takes between its passes, and for a part of a buffer that it cannot store in place.
pub(super) fn working_bytes(run: &Run<'_>, sharing: &Sharing, profile: &Profile) -> usize {
    let destination = |write: &BufferId| match sharing.assignments[write.0].alias {
        Some(alias) if alias.form == AliasForm::Assemble => Destination::Part,
        _ => Destination::Fresh,
    };
    let destinations: Vec<Destination> = run.writes.iter().map(destination).collect();
    lower(&run.launch.kernel, &destinations, profile).scratch_bytes(&destinations)
}

/// The copies that Futhark holds outside the kernels.
pub(super) fn copies(line: &Timeline<'_>, sharing: &Sharing) -> Vec<Need> {
    let allocation = |tensor: BufferId| sharing.assignments[tensor.0].allocation;
    let copy = |tensor: BufferId, from: Time, to: Time| Need { bytes: line.tensor(tensor).ty.bytes(), from, to };
    let mut copies = Vec::new();
    // Each trip of a loop allocates its next values, and the first values are held until the loop ends: one more
    // than the two that the plan swaps. A first value that is an input cannot hold the result either.
    for looped in &line.loops {
        for carried in looped.carried.iter().filter(|carried| allocation(carried.next) != allocation(carried.current)) {
            let is_input = sharing.allocations[allocation(carried.initial)].home != Home::Arena;
            let end = if is_input { line.last_needed(carried.result) } else { looped.times[1] };
            copies.push(copy(carried.current, looped.times[0], end));
        }
    }
    // Futhark takes a vector with further axes of extent 1 for a broadcast, and copies it before returning it.
    let last = line.events.len() - 1;
    for &output in &line.outputs {
        let shape = &line.tensor(output).ty.shape;
        if shape.len() > 1 && shape.iter().filter(|&&extent| extent > 1).count() == 1 {
            copies.push(copy(output, last, last));
        }
    }
    copies
}
