//! Checking one launch against its kernel: its buffers, its locals, its overwrites and its patterns.

use super::{has_type, known, named, overwrite};
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::AliasForm;
use crate::kernel::{Array, Instr, Kernel, Role};
use crate::plan::tiles::{Region, Tiling};
use crate::plan::{Access, BufferId, Home, Launch, MemSpace, Plan, Site, nest};

pub(super) fn check(plan: &Plan, launch: &Launch) -> Result<()> {
    let Some(kernel) = plan.kernels.get(launch.kernel) else { bail!(Invalid, "there is no kernel {}", launch.kernel) };
    let Some(buffers) = launch.buffers(kernel) else { bail!(Invalid, "its kernel needs more buffers than it has") };
    ensure!(launch.locals.len() == nest::locals(kernel).count(), "it has more locals than its kernel");
    ensure!((1..=kernel.item_count().max(1)).contains(&launch.workers), "it has {} workers", launch.workers);
    for (array, &id) in kernel.arrays.iter().zip(&buffers) {
        let buffer = known(plan, id)?;
        let fits = match array.role {
            Role::Local => local_fits(plan, launch, array, id, array.reuses.map(|reused| buffers[reused])),
            _ => has_type(buffer, &array.ty) && buffer.space == MemSpace::Global,
        };
        ensure!(fits, "{} does not fit the kernel's {} {:?}", named(plan, id), array.ty, array.role);
    }
    let mut copy = None;
    for (result, &id) in launch.writes.iter().enumerate() {
        let target = nest::array_with(kernel, Role::Write(result));
        ensure!(known(plan, id)?.bytes() == 0 || target.is_some(), "its kernel does not write {}", named(plan, id));
        let destroys = plan.alias(id).filter(|alias| matches!(alias.form, AliasForm::Overwrite | AliasForm::InPlace));
        let (Some(alias), Some(target)) = (destroys, target) else { continue };
        let mut operands = (0..buffers.len()).filter(|&array| buffers[array] == alias.donor);
        let (Some(donor), None) = (operands.next(), operands.next()) else {
            bail!(Invalid, "the donor of {} is not one of its operands", named(plan, id));
        };
        let safe = if alias.form == AliasForm::InPlace {
            let is_first = copy.is_none();
            copy = overwrite::needless_copy(kernel, donor, target)?;
            is_first && copy.is_some()
        } else {
            overwrite::is_safe(kernel, donor, target)?
        };
        ensure!(safe, "it reads {} where {} may have overwritten it", named(plan, alias.donor), named(plan, id));
    }
    ensure!(launch.skipped == copy, "the stage that it skips is not the copy of an update made in place");
    patterns(plan, launch, kernel, &buffers)
}

fn local_fits(plan: &Plan, launch: &Launch, array: &Array, id: BufferId, reused: Option<BufferId>) -> bool {
    let (local, instances) = (plan.buffer(id), &plan.buffers[id.0 + 1..]);
    let instance_fits = |worker: usize| {
        let Some(instance) = instances.get(worker) else { return false };
        let donor = reused.map(|reused| BufferId(reused.0.saturating_add(1 + worker)));
        (instance.site, instance.origin, instance.alias_of) == (Some(Site(worker)), Some(id), donor)
            && (&instance.kind, instance.dtype) == (&local.kind, local.dtype)
            && plan.placements[instance.id.0].home == Home::Arena
    };
    plan.placements[id.0].home == Home::Instances
        && (local.dtype, local.kind.elements) == (array.ty.dtype, array.capacity)
        && (0..launch.workers).all(instance_fits)
}

/// Each load and store must have one pattern for each item, in the kernel's order.
fn patterns(plan: &Plan, launch: &Launch, kernel: &Kernel, buffers: &[BufferId]) -> Result<()> {
    let mut groups = launch.accesses.chunk_by(|a, b| (a.stage, a.load) == (b.stage, b.load));
    for (number, stage) in kernel.stages.iter().enumerate().filter(|&(number, _)| Some(number) != launch.skipped) {
        for (load, array) in nest::touches(kernel, stage) {
            let id = buffers[array];
            let what = || format!("stage {number}'s {} {}", load.map_or("store to", |_| "load of"), named(plan, id));
            let Some(group) = groups.next().filter(|group| (group[0].stage, group[0].load) == (number, load)) else {
                bail!(Invalid, "{} has no pattern", what());
            };
            ensure!(partitions(kernel, group), "{} has not one pattern for each item", what());
            let own = (load.is_none() && !nest::is_scatter(stage)).then_some(&kernel.arrays[array]);
            let own = own.filter(|array| array.role != Role::Local);
            for access in group {
                let checked = access.pattern.origin.indirect.as_ref().is_none_or(|index| {
                    let earlier = stage.body[..load.unwrap_or(stage.body.len())].get(index.check);
                    let checks = matches!(earlier, Some(Instr::Check { extent, .. }) if *extent == index.bound);
                    checks && index.bound > 0 && buffers.contains(&index.buffer)
                });
                ensure!(access.buffer == id && checked, "the pattern of {} names another buffer or index", what());
                pattern(plan, access, own).map_err(|error| error.at(what()))?;
            }
        }
    }
    ensure!(groups.next().is_none(), "it has a pattern for no load or store");
    Ok(())
}

fn partitions(kernel: &Kernel, group: &[Access]) -> bool {
    let inside = |access: &Access| {
        let mut ranges = access.items.iter().zip(&kernel.grid);
        access.items.len() == kernel.grid.len()
            && ranges.all(|(range, &extent)| !range.is_empty() && range.end <= extent)
    };
    let apart =
        |a: &Access, b: &Access| a.items.iter().zip(&b.items).any(|(a, b)| a.end <= b.start || b.end <= a.start);
    let volume = |access: &Access| access.items.iter().map(ExactSizeIterator::len).product::<usize>();
    group.iter().all(inside)
        && group.iter().enumerate().all(|(at, a)| group[..at].iter().all(|b| apart(a, b)))
        && group.iter().map(volume).sum::<usize>() == kernel.item_count()
}

/// A pattern must stay in its buffer, and one that stores to `own` must name just the item's region.
/// A tile's number is affine in the item, so the items that reach furthest, and one step along each
/// axis, speak for all.
fn pattern(plan: &Plan, access: &Access, own: Option<&Array>) -> Result<()> {
    let tiling = Tiling::new(&plan.buffer(access.buffer).kind.shape, &plan.placements[access.buffer.0].tile);
    let Some(sides) = tiling.sides(access) else { bail!(Invalid, "its pattern is not a box of the buffer's tiles") };
    let region = |item: &[i64], data: i64| -> Result<Region> {
        let Some(region) = tiling.region(access, &sides, item, data) else {
            bail!(Invalid, "its pattern leaves the buffer at item {item:?}");
        };
        let exact = own.is_none_or(|array| region == nest::region(array, item));
        ensure!(exact, "item {item:?} does not write exactly its own tiles, so some tile is not written once");
        Ok(region)
    };
    let first: Vec<i64> = access.items.iter().map(|range| range.start as i64).collect();
    let start = |region: Region| Vec::from_iter(region.iter().map(|range| range.start));
    let base = start(region(&first, 0)?);
    let (mut least, mut most) = (first.clone(), first.clone());
    for (axis, range) in access.items.iter().enumerate().filter(|(_, range)| range.len() > 1) {
        let mut item = first.clone();
        item[axis] += 1;
        let furthest = if start(region(&item, 0)?) < base { &mut least } else { &mut most };
        furthest[axis] = range.end as i64 - 1;
    }
    let last = access.pattern.origin.indirect.as_ref().map_or(0, |index| index.bound as i64 - 1);
    [(&least, 0), (&least, last), (&most, 0), (&most, last)]
        .iter()
        .try_for_each(|(item, data)| region(item, *data).map(drop))
}
