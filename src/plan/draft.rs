//! The planner's entry: a draft that is cheap to make and to compare, and that finishes into a plan.

use super::arena::{self, Need};
use super::sharing::{LaunchMode, MemoryPressure, Sharing, share};
use super::timeline::{Run, Time, Timeline};
use super::{BufferId, Home, Totals, gpu, traits};
use crate::Result;
use crate::ir::regions::Function;
use crate::ir::{Program, TensorType};
use crate::kernel::profile::Items;
use crate::kernel::{Profile, Target};
use crate::select::Choice;

/// The order of the launches and the confirmed aliases, which settle cost and peak.
/// [`Draft::finish`] adds offsets, guards and patterns, and verifies the result.
pub(crate) struct Draft<'a> {
    pub(super) program: &'a Program,
    pub(super) weights: &'a [TensorType],
    pub(super) target: Target,
    pub(super) line: Timeline<'a>,
    pub(super) sharing: Sharing,
    pub(super) totals: Totals,
}

/// Drafts the plan that runs `choices`, one for each region of `function`.
///
/// The draft may be over `memory_limit`, which only says how hard to prefer memory to time.
pub(crate) fn build<'a>(
    program: &'a Program,
    function: &'a Function,
    choices: &'a [Choice],
    weights: &'a [TensorType],
    target: &Target,
    memory_limit: Option<usize>,
) -> Result<Draft<'a>> {
    let line = Timeline::new(program, function, choices, weights, target)?;
    let profile = Profile::new(target);
    let attempt = |pressure| {
        let sharing = share(&line, &program.inputs, pressure, profile.forms.overwrites);
        (totals(&line, &sharing, &profile), sharing)
    };
    let mut best = attempt(MemoryPressure::Low);
    for pressure in [MemoryPressure::Medium, MemoryPressure::High] {
        if memory_limit.is_some_and(|limit| best.0.peak_bytes > limit) {
            best = std::cmp::min_by_key(best, attempt(pressure), |(totals, _)| totals.peak_bytes);
        }
    }
    let (totals, sharing) = best;
    Ok(Draft { program, weights, target: target.clone(), line, sharing, totals })
}

/// The figures that the finished [`Plan`](super::Plan) has under the same names.
impl Draft<'_> {
    pub fn cost(&self) -> f64 {
        self.totals.cost.into()
    }

    pub fn kernels(&self) -> usize {
        self.totals.kernels
    }

    pub fn bytes_moved(&self) -> u64 {
        self.totals.bytes_moved
    }

    pub fn peak_bytes(&self) -> usize {
        self.totals.peak_bytes
    }
}

/// One of selection's launches, as planning placed it.
pub(crate) struct Placed<'a> {
    pub launch: &'a crate::select::Launch,
    pub reads: &'a [BufferId],
    pub writes: &'a [BufferId],
    /// The cost of all its trips, unless an alias made it needless or it has nothing to do.
    pub cost: Option<f64>,
}

impl Draft<'_> {
    /// Each of selection's launches, in the order of the schedule.
    pub fn placed(&self) -> impl Iterator<Item = Placed<'_>> {
        self.line.runs().map(|(time, run)| {
            let outcome = outcome(run, self.sharing.modes[time]).filter(|_| !run.launch.kernel.stages.is_empty());
            let cost = outcome.map(|(once, _)| once * run.trips as f64);
            Placed { launch: run.launch, reads: &run.reads, writes: &run.writes, cost }
        })
    }
}

/// The cost of running a launch once and the stage that it skips, unless it has been dropped.
pub(super) fn outcome(run: &Run<'_>, mode: LaunchMode) -> Option<(f64, Option<usize>)> {
    match mode {
        LaunchMode::Runs => Some((run.launch.cost, None)),
        LaunchMode::InPlace(skipped) => Some((run.launch.cost_in_place, skipped)),
        LaunchMode::Window | LaunchMode::Assembled => None,
    }
}

fn totals(line: &Timeline<'_>, sharing: &Sharing, profile: &Profile) -> Totals {
    let (mut cost, mut kernels, mut bytes_moved) = (0.0, 0, 0u64);
    let on_gpu = profile.forms.items == Items::Elements;
    let mut locals = if on_gpu { gpu::copies(line, sharing) } else { Vec::new() };
    for (time, run) in line.runs() {
        let Some((once, skipped)) = outcome(run, sharing.modes[time]) else { continue };
        let kernel = &run.launch.kernel;
        cost += once * run.trips as f64;
        kernels += usize::from(!kernel.stages.is_empty());
        bytes_moved = bytes_moved.saturating_add(traits::bytes_moved(kernel, skipped).saturating_mul(run.trips));
        let bytes = if on_gpu {
            gpu::working_bytes(run, sharing, profile)
        } else {
            traits::local_bytes(kernel) * traits::workers(kernel, &profile.target)
        };
        locals.push(Need { bytes, from: time, to: time });
    }
    let allocations = allocation_needs(sharing, &lifetimes(line, sharing));
    let peak_bytes = arena::peak(allocations.into_iter().flatten().chain(locals), line.events.len());
    Totals { cost: cost.into(), kernels, bytes_moved, peak_bytes }
}

/// The first and last time at which each tensor's memory is set aside.
pub(super) fn lifetimes(line: &Timeline<'_>, sharing: &Sharing) -> Vec<[Time; 2]> {
    let lifetime = |id: usize| {
        // A whole is set aside when its first part is written.
        let born =
            if sharing.assignments[id].allocation == id { sharing.allocations[id].born } else { line.tensors[id].born };
        [born, line.last_needed(BufferId(id))]
    };
    let mut lifetimes: Vec<[Time; 2]> = (0..line.tensors.len()).map(lifetime).collect();
    for looped in &line.loops {
        // Both sides of a swap are held on every trip.
        let swapped = looped.carried.iter().flat_map(|carried| [carried.current, carried.next]);
        swapped.chain([looped.counter]).for_each(|id| lifetimes[id.0] = looped.times);
    }
    lifetimes
}

/// What each allocation needs of the arena; nothing if it lies elsewhere or holds no tensor.
pub(super) fn allocation_needs(sharing: &Sharing, lifetimes: &[[Time; 2]]) -> Vec<Option<Need>> {
    let mut needs = vec![None; sharing.allocations.len()];
    for (assignment, &[from, to]) in sharing.assignments.iter().zip(lifetimes) {
        let allocation = &sharing.allocations[assignment.allocation];
        if allocation.home == Home::Arena {
            let need = needs[assignment.allocation].get_or_insert(Need { bytes: allocation.bytes, from, to });
            (need.from, need.to) = (need.from.min(from), need.to.max(to));
        }
    }
    needs
}
