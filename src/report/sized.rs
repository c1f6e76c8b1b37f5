//! What a plan with ranged dimensions costs at one size.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::{bytes, number, printable};
use crate::Result;
use crate::cost::{CostModel, both_costs};
use crate::ir::index::{Index, Var};
use crate::ir::sizes::Boundary;
use crate::kernel::{Kernel, Profile, Role, Work};
use crate::loops::Clipping;
use crate::plan::{Home, Plan};

/// The figures of a plan where its ranged dimensions have certain values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AtSize {
    /// The value of each ranged dimension.
    pub dims: BTreeMap<String, usize>,
    /// The modelled cost of the work that is then needed.
    pub cost: f64,
    /// The most bytes of needed elements that are live at once. The arena is laid out for the greatest sizes.
    pub peak_bytes: usize,
}

impl AtSize {
    /// The figures of `plan` for these `values`, unless there are none.
    pub(crate) fn of(
        plan: &Plan,
        values: &BTreeMap<String, usize>,
        model: &dyn CostModel,
        profile: &Profile,
    ) -> Result<Option<Self>> {
        if values.is_empty() {
            return Ok(None);
        }
        let point = Boundary::point_of(plan.dims(), values)?;
        let (mut cost, mut needed) = (0.0, Vec::from_iter(plan.buffers().iter().map(|buffer| buffer.bytes())));
        for (launch, clipping) in plan.launches().zip(plan.clippings()) {
            let whole = &plan.kernels[launch.kernel];
            let part = needed_part(whole, &clipping, &point);
            if let Some(part) = &part {
                let (fresh, in_place) = both_costs(model, part, profile)?;
                let overwrites = launch
                    .writes
                    .iter()
                    .any(|&write| plan.alias(write).is_some_and(|alias| launch.reads.contains(&alias.donor)));
                cost += launch.trips as f64 * launch.cost().min(if overwrites { in_place } else { fresh });
            }
            for (number, id) in launch.buffers(whole).into_iter().flatten().enumerate() {
                let array = part.as_ref().map(|part| &part.arrays[number]);
                match whole.arrays[number].role {
                    Role::Read(_) => {}
                    Role::Write(_) => needed[id.0] = array.map_or(0, |array| array.ty.bytes()),
                    Role::Local => {
                        needed[id.0 + 1..][..launch.workers].fill(array.map_or(0, |array| array.region_bytes()))
                    }
                }
            }
        }
        let mut changes = Vec::new();
        for (placement, &bytes) in plan.placements().iter().zip(&needed) {
            if placement.home == Home::Arena && placement.alias.is_none() {
                changes.extend([(placement.live[0], false, bytes as i64), (placement.live[1], true, -(bytes as i64))]);
            }
        }
        changes.sort_unstable();
        let live = changes.iter().scan(0, |live, change| {
            *live += change.2;
            Some(*live as usize)
        });
        let dims = plan.dims().iter().zip(point).map(|(dim, above)| (dim.name.clone(), dim.low + above as usize));
        Ok(Some(Self { dims: dims.collect(), cost, peak_bytes: live.max().unwrap_or(0).min(plan.peak_bytes()) }))
    }
}

impl fmt::Display for AtSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = Vec::from_iter(self.dims.iter().map(|(name, value)| format!("{}={value}", printable(name))));
        write!(f, "At {}: cost {}, peak memory {}.", dims.join(", "), number(self.cost), bytes(self.peak_bytes as f64))
    }
}

/// A kernel with as many items as are needed at `point`, each of the size of the first. It is only for counting.
fn needed_part(kernel: &Kernel, clipping: &Clipping, point: &[i64]) -> Option<Kernel> {
    let value = |var| if let Var::Size(dim) = var { point[dim as usize] } else { 0 };
    let mut part = kernel.clone();
    for (items, count) in part.grid.iter_mut().zip(&clipping.items) {
        *items = count.eval(&value) as usize;
    }
    if part.item_count() == 0 {
        return None;
    }
    for (number, stage) in part.stages.iter_mut().enumerate() {
        let mut extents = kernel.loop_extents(&kernel.stages[number]);
        for (axis, extent) in extents.iter_mut().enumerate() {
            let clip =
                clipping.of(number, axis).filter(|clip| clip.end.any_var(&mut |var| matches!(var, Var::Size(_))));
            *extent = clip.map_or(*extent, |clip| (clip.end.eval(&value).max(1) as usize).min(*extent));
        }
        let shorter = |index: &Index| {
            index.substitute(&|var| match var {
                Var::Item(axis) => Some(Index::var(var, part.grid[axis as usize])),
                Var::Loop(axis) => Some(Index::var(var, extents[axis as usize])),
                _ => None,
            })
        };
        stage.body = stage.body.iter().map(|instr| instr.map_indices(shorter)).collect();
        stage.folded = extents[extents.len() - stage.folded.len()..].to_vec();
        if let Work::Scatter { at, .. } = &mut stage.work {
            *at = at.iter().map(shorter).collect();
            continue;
        }
        let target = &mut part.arrays[stage.target];
        for ((span, length), &extent) in target.region.iter_mut().zip(&mut target.ty.shape).zip(&extents) {
            (span.origin, span.extent) = (shorter(&span.origin), extent);
            *length = (span.origin.bounds().1 + extent as i64).clamp(1, (*length as i64).max(1)) as usize;
        }
    }
    Some(part)
}
