//! Choosing each stage's vector loop, and laying out its local so that this loop is contiguous.
//!
//! Stages are visited in order, so the layout of everything that a stage reads is already known.

use super::contract;
use super::factor::Product;
use super::profile::Items;
use super::{ArrayId, Instr, Kernel, Profile, Role, Stage, Work};
use crate::ir::DType;
use crate::ir::index::{Atom, Index, Var};

/// Sets the lanes, layouts and register tiles of a tiled kernel. With an `axis` of the results, every
/// stage that can runs its lanes along that axis.
pub(super) fn assign(kernel: &mut Kernel, profile: &Profile, axis: Option<usize>) {
    let mut preferred = preferences(kernel, axis);
    prefer_groups(kernel, &mut preferred);
    let mut last_reader = vec![0; kernel.arrays.len()];
    for (number, stage) in kernel.stages.iter().enumerate() {
        stage.loads().for_each(|(array, _)| last_reader[array] = number);
    }
    for (number, mut stage) in std::mem::take(&mut kernel.stages).into_iter().enumerate() {
        let extents = kernel.loop_extents(&stage);
        let preferred = preferred[stage.target].filter(|&lane| extents[lane] >= profile.vectorize_threshold);
        if profile.forms.items == Items::Boxes && !matches!(stage.work, Work::Scatter { .. } | Work::ArgReduce { .. }) {
            split_folds(kernel, &mut stage);
            let tiled = Product::of(kernel, &stage, profile)
                .is_some_and(|product| contract::tile(kernel, &mut stage, product, profile, preferred));
            if !tiled {
                stage.lane = preferred.or_else(|| cheapest_lane(kernel, &stage, profile));
            }
        }
        if kernel.arrays[stage.target].role == Role::Local {
            lay_out(kernel, &stage, None, profile);
            reuse(kernel, &stage, |array| last_reader.get(array) == Some(&number));
        }
        kernel.stages.push(stage);
    }
}

/// For each local, its axis that runs along `axis` of the results.
fn preferences(kernel: &Kernel, axis: Option<usize>) -> Vec<Option<usize>> {
    let mut along = vec![None; kernel.arrays.len()];
    for stage in kernel.stages.iter().rev() {
        let is_local = kernel.arrays[stage.target].role == Role::Local;
        let Some(lane) = (if is_local { along[stage.target] } else { axis }) else { continue };
        for (array, at) in stage.loads().filter(|&(array, _)| kernel.arrays[array].role == Role::Local) {
            along[array] = along[array].or(at.iter().position(|index| index.stride(Var::Loop(lane as u32)) == Some(1)));
        }
    }
    along
}

/// Lays out each local that a dot product reads along the axis that the weights beside it are grouped on.
fn prefer_groups(kernel: &Kernel, preferred: &mut [Option<usize>]) {
    for stage in kernel.stages.iter().filter(|stage| kernel.arrays[stage.target].ty.dtype == DType::I32) {
        let rank = kernel.arrays[stage.target].region.len();
        let is_grouped =
            |&var: &Var| stage.loads().any(|(_, at)| at.last().is_some_and(|at| at.divisor(var).is_some()));
        let Some(var) = (rank..rank + stage.folded.len()).map(|number| Var::Loop(number as u32)).find(is_grouped)
        else {
            continue;
        };
        for (array, at) in stage.loads().filter(|&(array, _)| kernel.arrays[array].role == Role::Local) {
            preferred[array] = at.iter().position(|index| index.stride(var) == Some(1)).or(preferred[array]);
        }
    }
}

/// Splits each folded loop of a reduction whose counter is divided, so that no division is left in it.
fn split_folds(kernel: &Kernel, stage: &mut Stage) {
    let rank = kernel.arrays[stage.target].region.len();
    let mut fold = 0;
    while fold < stage.folded.len() && matches!(stage.work, Work::Reduce(..)) {
        let var = Var::Loop((rank + fold) as u32);
        let divisor = stage.loads().find_map(|(array, at)| kernel.arrays[array].address(at).divisor(var));
        match divisor.filter(|&by| by < stage.folded[fold] && stage.folded[fold].is_multiple_of(by)) {
            Some(by) => _ = split_fold(stage, rank, fold, by),
            None => fold += 1,
        }
    }
}

/// Cuts folded loop `fold` of a stage with `rank` axes into runs of `by`. Gives the number of the loop along a run.
pub(super) fn split_fold(stage: &mut Stage, rank: usize, fold: usize, by: usize) -> usize {
    if stage.folded[fold] == by {
        return rank + fold;
    }
    let (var, inner) = (Var::Loop((rank + fold) as u32), rank + stage.folded.len());
    stage.folded[fold] /= by;
    let whole = Index::var(Var::Loop(inner as u32), by).plus(&Index::var(var, stage.folded[fold]), by as i64);
    stage.folded.push(by);
    stage.substitute(&|other| (other == var).then(|| whole.clone()));
    inner
}

/// The loop along which the stage's memory is nearest to contiguous.
pub(super) fn cheapest_lane(kernel: &Kernel, stage: &Stage, profile: &Profile) -> Option<usize> {
    let (target, extents) = (&kernel.arrays[stage.target], kernel.loop_extents(stage));
    let allowed = |&lane: &usize| match stage.work {
        Work::Scan { axis, .. } if axis == lane => false,
        _ => extents[lane] >= if lane < target.region.len() { 2 } else { profile.vectorize_threshold.max(2) },
    };
    let lanes: Vec<usize> = (0..extents.len()).rev().filter(allowed).collect();
    if lanes.len() <= 1 {
        return lanes.first().copied();
    }
    let mut addresses: Vec<Index> = stage.loads().map(|(array, at)| kernel.arrays[array].address(at)).collect();
    if target.role != Role::Local {
        let store = target.address(&target.coordinates());
        addresses.extend(std::iter::repeat_n(store, profile.costs.loads_for_a_store));
    }
    // Loads a constant apart have the same strides, so each such stream is looked at once.
    let mut streams: Vec<(&Index, f64)> = Vec::new();
    for address in &addresses {
        match streams.iter_mut().find(|(known, _)| known.terms == address.terms) {
            Some((_, count)) => *count += 1.0,
            None => streams.push((address, 1.0)),
        }
    }
    let width = profile.lanes(target.ty.dtype) as f64;
    let cost = |lane: usize| {
        let var = Var::Loop(lane as u32);
        // An axis that continues this one in memory lengthens its loop.
        let continues = |outer: &usize| {
            let next = |address: &Index| {
                Some(address.stride(Var::Loop(*outer as u32))? == address.stride(var)? * extents[lane] as i64)
            };
            lane < target.region.len()
                && extents[*outer] > 1
                && streams.iter().all(|(address, _)| next(address) == Some(true))
        };
        let length = (extents[lane] * (0..lane).find(continues).map_or(1, |outer| extents[outer])) as f64;
        let access = |address: &Index| match address
            .stride(var)
            .or_else(|| stride_in_runs(address, var, profile.vectorize_threshold as i64))
        {
            Some(-1..=1) => 1.0,
            Some(2..=4) => profile.costs.interleaved_lane,
            _ => width,
        };
        let work =
            streams.iter().map(|(address, count)| count * access(address)).sum::<f64>() + stage.body.len() as f64;
        let setup =
            if lane < target.region.len() { profile.costs.axis_lane_setup } else { profile.costs.folded_lane_setup };
        (work / width).max(stage.body.len() as f64 / length) + setup / length
    };
    lanes.into_iter().map(|lane| (cost(lane), lane)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, lane)| lane)
}

/// The step of `index` along `var` once that loop is cut at its borders, or into periods of at least
/// `shortest` steps, if it can tell.
fn stride_in_runs(index: &Index, var: Var, shortest: i64) -> Option<i64> {
    let mut stride = 0;
    for (atom, scale) in index.terms.iter().filter(|(atom, _)| atom.any_var(&mut |other| other == var)) {
        let step = match atom {
            Atom::Var(..) => 1,
            Atom::Clamp(inner, ..) if inner.terms.len() == 1 => inner.stride(var)?,
            Atom::Mod(inner, by) if *by >= shortest => {
                stride_in_runs(inner, var, shortest).filter(|&step| step <= 1)?
            }
            Atom::Div(_, by) if *by >= shortest => 0,
            _ => return None,
        };
        stride += scale * step;
    }
    Some(stride)
}

/// Puts the lane's axis of the stage's local innermost, but for the axis of a dot product's `group`.
pub(super) fn lay_out(kernel: &mut Kernel, stage: &Stage, group: Option<usize>, profile: &Profile) {
    let array = &mut kernel.arrays[stage.target];
    let rank = array.region.len();
    let inner = stage.lane.filter(|&lane| lane < rank);
    array.strides = vec![0; rank];
    array.capacity = 1;
    let others = (0..rank).rev().filter(|&axis| Some(axis) != inner && Some(axis) != group);
    for axis in group.filter(|_| group != inner).into_iter().chain(inner).chain(others) {
        array.strides[axis] = array.capacity as i64;
        let mut pitch = array.region[axis].extent;
        if let (Work::Contract { columns, .. }, true) = (&stage.work, Some(axis) == inner) {
            pitch = pitch.next_multiple_of(*columns);
            if (pitch * array.ty.dtype.size()).is_multiple_of(profile.forms.conflict_bytes) {
                pitch += profile.lanes(array.ty.dtype);
            }
        }
        array.capacity *= pitch;
    }
}

/// Lets a pointwise stage write over a local that nothing reads afterwards.
fn reuse(kernel: &mut Kernel, stage: &Stage, dies: impl Fn(ArrayId) -> bool) {
    let target = &kernel.arrays[stage.target];
    let own = target.coordinates();
    let fits = |&array: &ArrayId| {
        let donor = &kernel.arrays[array];
        donor.role == Role::Local
            && dies(array)
            && (donor.ty.dtype, &donor.region) == (target.ty.dtype, &target.region)
            && stage.lane.is_none_or(|lane| donor.strides[lane] == 1)
            && stage.loads().all(|(other, at)| other != array || at == own)
    };
    let donors =
        stage.body.iter().filter_map(|instr| if let Instr::Load { array, .. } = instr { Some(*array) } else { None });
    if let Some(donor) = matches!(stage.work, Work::Map(_)).then(|| donors.into_iter().find(fits)).flatten() {
        let (strides, capacity) = (kernel.arrays[donor].strides.clone(), kernel.arrays[donor].capacity);
        let target = &mut kernel.arrays[stage.target];
        (target.strides, target.capacity, target.reuses) = (strides, capacity, Some(donor));
    }
}
