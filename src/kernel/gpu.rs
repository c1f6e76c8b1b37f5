//! The kernels that a GPU runs well, and which of a cone's schedules give one.
//!
//! An item is one element of the results, with scalars for its locals; or else a *row*: the results' last axes,
//! with locals that fit a block's shared memory. A large [`Product`] must have elements for items, and factors
//! that separate in their coordinates, since only then can it be tiled.

use super::body::needed;
use super::profile::Gpu;
use super::{Instr, InstrId, Kernel, Profile, Role, Stage, Work};
use crate::ir::index::Var;
use crate::ir::{BinaryOp, DType, ReduceOp};

/// A counter and its extent.
pub(crate) type Axis = (Var, usize);

/// How many points `axes` have.
pub(crate) fn points(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |product, &(_, extent)| product.saturating_mul(extent))
}

/// A large sum of products of two factors, each of which has axes that the other does not vary along.
pub(crate) struct Product {
    pub factors: [Factor; 2],
}

pub(crate) struct Factor {
    pub value: InstrId,
    /// For each instruction of the stage, whether the factor is made from it.
    pub needs: Vec<bool>,
    /// The axes that it varies along, and those of them that the other factor does not.
    pub axes: Vec<Axis>,
    pub own: Vec<Axis>,
}

impl Product {
    /// The product that `stage` computes at each point of `axes`, if it is large.
    fn over(kernel: &Kernel, stage: &Stage, axes: &[Axis], gpu: &Gpu) -> Option<Self> {
        let Work::Reduce(ReduceOp::Sum, term) = stage.work else { return None };
        let Instr::Binary(BinaryOp::Mul, left, right) = stage.body[term] else { return None };
        let folded = kernel.folded_axes(stage);
        if points(&folded) < gpu.least_tiled_side
            || points(axes).saturating_mul(points(&folded)) < gpu.least_tiled_products
            || kernel.arrays[stage.target].ty.dtype == DType::Bool
        {
            return None;
        }
        let needs = [left, right].map(|value| needed(&stage.body, &[value]));
        let uses = |side: usize, var: Var| {
            let needed = stage.body.iter().zip(&needs[side]).filter(|(_, needed)| **needed);
            needed.flat_map(|(instr, _)| instr.indices()).any(|index| index.uses(var))
        };
        let factor = |side: usize, value: InstrId| {
            let axes: Vec<Axis> = axes.iter().copied().filter(|&(var, _)| uses(side, var)).collect();
            let own: Vec<Axis> = axes.iter().copied().filter(|&(var, _)| !uses(1 - side, var)).collect();
            let suits = points(&own) >= gpu.least_tiled_side && folded.iter().any(|&(var, _)| uses(side, var));
            suits.then(|| Factor { value, needs: needs[side].clone(), axes, own })
        };
        // An index may be checked only for its error, and then belongs to neither factor.
        let is_whole = (0..stage.body.len()).all(|instr| instr == term || needs[0][instr] || needs[1][instr]);
        is_whole.then_some(Self { factors: [factor(0, left)?, factor(1, right)?] })
    }

    /// The product that `stage` computes from operands, with an item for each element, if it is large.
    pub fn of(kernel: &Kernel, stage: &Stage, gpu: &Gpu) -> Option<Self> {
        let reads_operands = stage.loads().all(|(array, _)| matches!(kernel.arrays[array].role, Role::Read(_)));
        if reads_operands && !kernel.has_rows() { Self::over(kernel, stage, &kernel.item_axes(), gpu) } else { None }
    }
}

impl Kernel {
    /// The coordinates of an item.
    pub fn item_axes(&self) -> Vec<Axis> {
        (0..).map(Var::Item).zip(self.grid.iter().copied()).collect()
    }

    /// The loops of `stage` over its target's region.
    pub fn region_axes(&self, stage: &Stage) -> Vec<Axis> {
        (0..).map(Var::Loop).zip(self.arrays[stage.target].extents()).collect()
    }

    /// The loops that `stage` folds over.
    pub fn folded_axes(&self, stage: &Stage) -> Vec<Axis> {
        (self.arrays[stage.target].region.len() as u32..).map(Var::Loop).zip(stage.folded.iter().copied()).collect()
    }

    /// Whether an item has more than one element of some local or result.
    pub fn has_rows(&self) -> bool {
        self.arrays.iter().any(|array| array.region_elements() > 1)
    }

    /// The most shared memory that an item takes as a block: for its rows, those of the results too, which are filled
    /// in whole pieces; and for what each thread brings to each fold, which may be a value and its position.
    pub fn shared_bytes(&self, gpu: &Gpu) -> usize {
        let bytes = |stage: &Stage| {
            let target = &self.arrays[stage.target];
            let each = match stage.work {
                _ if target.region_elements() > 1 => {
                    target.region_elements().div_ceil(gpu.block_threads) * target.ty.dtype.size()
                }
                Work::Map(_) => 0,
                _ => 2 * target.ty.dtype.size().max(DType::F32.size()),
            };
            each.saturating_mul(gpu.block_threads)
        };
        self.stages.iter().map(bytes).fold(0, usize::saturating_add)
    }
}

/// The boxes of the results that an item of `draft` might write: an element, and if it folds, each row that fits.
pub(super) fn tiles(draft: &Kernel, gpu: &Gpu) -> Vec<Vec<usize>> {
    let shape = draft.result_shape();
    let mut tile = vec![1; shape.len()];
    if let Some(axis) = draft.lone_scan() {
        tile[axis] = shape[axis];
        return vec![tile];
    }
    let mut tiles = vec![tile.clone()];
    if draft.stages.iter().any(|stage| !stage.folded.is_empty()) {
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
            tile[axis] = shape[axis];
            if tile.iter().product::<usize>() <= gpu.shared_bytes {
                tiles.push(tile.clone());
            }
        }
    }
    tiles
}

/// Whether a GPU can run `kernel`, which was cut from `draft`, with all its large products tiled.
pub(super) fn fits(draft: &Kernel, kernel: &Kernel, profile: &Profile) -> bool {
    if kernel.has_scatter() {
        return kernel.arrays.iter().all(|array| array.role != Role::Local);
    }
    if let Some(axis) = kernel.lone_scan() {
        return kernel.results().all(|(_, result)| result.region_elements() == result.ty.shape[axis]);
    }
    let leaves_untiled = |(whole, stage): (&Stage, &Stage)| {
        let (axes, target) = (draft.region_axes(whole), &kernel.arrays[stage.target]);
        // A kernel that needs only a small part of a product is free to compute that as it can.
        kernel.item_count().saturating_mul(target.region_elements()) >= points(&axes) / 2
            && Product::over(draft, whole, &axes, &profile.gpu).is_some()
            && Product::of(kernel, stage, &profile.gpu).is_none()
    };
    !draft.stages.iter().zip(&kernel.stages).any(leaves_untiled)
        && kernel.shared_bytes(&profile.gpu) <= profile.gpu.shared_bytes
        && (!kernel.has_rows() || rows_fit(kernel, profile))
}

fn rows_fit(kernel: &Kernel, profile: &Profile) -> bool {
    let stage_fits = |stage: &Stage| {
        let target = &kernel.arrays[stage.target];
        // A fold to one element is shared by the block. In a row, each is one thread's.
        let threads = if target.region_elements() == 1 { profile.gpu.block_threads } else { 1 };
        !matches!(stage.work, Work::Scan { .. })
            && points(&kernel.folded_axes(stage)).div_ceil(threads) <= profile.forms.longest_sum
            && target.region.iter().zip(&target.ty.shape).all(|(span, &size)| span.clipped(size) == (false, false))
    };
    kernel.results().all(|(_, result)| result.tiles_are_contiguous()) && kernel.stages.iter().all(stage_fits)
}
