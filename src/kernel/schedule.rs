//! The short menu of ways to run a cone, and the kernel that each one gives.

use super::profile::Items;
use super::{Cone, Kernel, Profile, draft, gpu, lanes, tile};
use crate::ir::Op;

/// One way to run a cone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Schedule {
    /// Which of the cone's drafts it cuts.
    pub draft: usize,
    /// The box of the results that one item writes.
    pub tile: Vec<usize>,
    /// An axis of the results along which all locals are vectorized.
    pub lane: Option<usize>,
}

/// The distinct choices of locals for a cone. There are none if the rules forbid a local that it needs.
#[derive(Debug)]
pub(crate) struct Drafts {
    kernels: Vec<Kernel>,
    /// For each draft, the node that each local holds. Tiling adds packed copies after those locals.
    pub held: Vec<Vec<usize>>,
    has_fold: bool,
}

impl Drafts {
    pub fn new(cone: &Cone, profile: &Profile) -> Self {
        let (forms, has_fold) = (&profile.forms, cone.ops().any(Op::is_fold));
        let mut tolerances: Vec<Option<f64>> = forms.tolerances.iter().copied().map(Some).collect();
        if forms.items == Items::Elements {
            // A thread has no locals but its folds. Only the rows of a block, which come with a fold, have others.
            tolerances.retain(|_| has_fold);
            tolerances.insert(0, None);
        }
        let mut drafts: Vec<_> = tolerances.into_iter().filter_map(|each| draft::draft(cone, profile, each)).collect();
        drafts.dedup();
        let (kernels, held) = drafts.into_iter().unzip();
        Self { kernels, held, has_fold }
    }

    /// The kernel for `schedule`, if it has one.
    pub fn kernel(&self, schedule: &Schedule, profile: &Profile) -> Option<Kernel> {
        let draft = self.kernels.get(schedule.draft)?;
        let mut kernel = tile::tile(draft, &schedule.tile)?;
        lanes::assign(&mut kernel, profile, schedule.lane);
        (profile.forms.items == Items::Boxes || gpu::fits(draft, &kernel, profile)).then_some(kernel)
    }

    /// The same cut of each later draft.
    pub fn redrafted(&self, schedule: &Schedule) -> Vec<Schedule> {
        (schedule.draft + 1..self.kernels.len()).map(|draft| Schedule { draft, ..schedule.clone() }).collect()
    }

    /// `schedule` with its box halved along one axis, for each axis in turn. Long sides stay whole panels.
    pub fn halved(&self, schedule: &Schedule, profile: &Profile) -> Vec<Schedule> {
        let Some((_, result)) = self.kernels.first().and_then(|kernel| kernel.results().next()) else {
            return Vec::new();
        };
        let panel = profile.panel(result.ty.dtype);
        let halve = |(axis, &extent): (usize, &usize)| {
            let half = extent.div_ceil(2).next_multiple_of(if extent > panel { panel } else { 1 });
            (half < extent).then(|| Schedule { tile: with(&schedule.tile, axis, half), ..schedule.clone() })
        };
        schedule.tile.iter().enumerate().filter_map(halve).collect()
    }

    /// The schedule of each draft that has one item.
    pub fn wholes(&self) -> impl Iterator<Item = Schedule> {
        let whole =
            |(draft, kernel): (usize, &Kernel)| Schedule { draft, tile: kernel.result_shape().to_vec(), lane: None };
        self.kernels.iter().enumerate().map(whole)
    }

    /// Families of schedules, each to be tried in order while that pays. Boxes are cut from the first draft only.
    pub fn menu(&self, profile: &Profile) -> Vec<Vec<Schedule>> {
        let mut families = Vec::new();
        let Some(kernel) = self.kernels.first() else { return families };
        let mut family = |tiles: Vec<Vec<usize>>, lane: Option<usize>| {
            let mut schedules: Vec<Schedule> =
                tiles.into_iter().map(|tile| Schedule { draft: 0, tile, lane }).collect();
            schedules.dedup();
            families.push(schedules);
        };
        let shape = kernel.result_shape();
        if kernel.stages.is_empty() || kernel.has_scatter() {
            family(vec![shape.to_vec()], None);
            return families;
        }
        if profile.forms.items == Items::Elements {
            for (draft, kernel) in self.kernels.iter().enumerate() {
                let tiles = gpu::tiles(kernel, &profile.gpu).into_iter();
                families.extend(tiles.map(|tile| vec![Schedule { draft, tile, lane: None }]));
            }
            return families;
        }
        let work: f64 = kernel
            .stages
            .iter()
            .map(|stage| kernel.loop_extents(stage).iter().map(|&n| n as f64).product::<f64>())
            .sum();
        let most = ((work / profile.forms.least_item_work) as usize).min(shape.iter().product());
        let (threads, panel) =
            (profile.target.threads.max(1), profile.panel(kernel.arrays[kernel.stages[0].target].ty.dtype));
        // Beyond a few items for each thread, the cost changes slowly.
        let next = |count: &usize| count.checked_mul(if *count < 8 * threads { 2 } else { 4 });
        let counts = std::iter::successors(Some(threads), next).take_while(|&count| count <= most);
        family([1].into_iter().chain(counts.clone()).map(|count| in_order(shape, count, panel)).collect(), None);
        let long: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        for &axis in long.iter().filter(|_| self.has_fold) {
            if axis != long[0] && shape[axis] >= 2 * panel {
                let across = |count: usize| with(shape, axis, shape[axis].div_ceil(count).next_multiple_of(panel));
                family(counts.clone().take_while(|&count| count <= shape[axis] / panel).map(across).collect(), None);
            }
            if axis != long[long.len() - 1] && shape[axis] >= panel / 2 {
                let strip = [&vec![1; axis][..], &with(shape, axis, panel)[axis..]].concat();
                family(vec![strip], Some(axis));
            }
        }
        families
    }
}

fn with(shape: &[usize], axis: usize, extent: usize) -> Vec<usize> {
    let mut tile = shape.to_vec();
    tile[axis] = extent.min(shape[axis]);
    tile
}

/// A tile that cuts `shape` into about `count` runs of consecutive elements.
fn in_order(shape: &[usize], count: usize, panel: usize) -> Vec<usize> {
    let mut tile = shape.to_vec();
    let mut outer = 1;
    for (axis, &size) in shape.iter().enumerate() {
        let parts = count.div_ceil(outer);
        if parts > size {
            (tile[axis], outer) = (1, outer * size);
            continue;
        }
        let mut extent = size.div_ceil(parts);
        let step = if shape[axis + 1..].iter().all(|&inner| inner == 1) && size >= 2 * panel { panel } else { 1 };
        extent = extent.next_multiple_of(step).min(size);
        if outer > 1 {
            // Tiles of an inner axis lie end to end only if none is ragged.
            let divides = |&near: &usize| size.is_multiple_of(near) && near.is_multiple_of(step);
            extent = (extent.div_ceil(2)..=extent).rev().take(4096).find(divides).unwrap_or(extent);
        }
        tile[axis] = extent;
        break;
    }
    tile
}
