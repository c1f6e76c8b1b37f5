//! Choosing each buffer's tile shape, and deriving the access pattern of every load and store.
//!
//! Along each axis, a tile is as long as it can be while every work item of every launch still moves
//! by whole tiles. So patterns are affine in the item, and no two items write one tile.

use std::ops::Range;

use num_integer::gcd;
use rustc_hash::FxHashMap;

use super::cover::{Cover, Frame};
use super::tiles::Tiling;
use super::{
    Access, AccessPattern, BufferId, IndirectTile, Launch, LoopVar, MemSpace, Plan, Step, TileAddr, nest, verify,
};
use crate::ir::index::{Index, Var};
use crate::kernel::{Array, ArrayId, Instr, Kernel, Role, Stage};
use crate::{Error, Result};

/// The most axes of a grid whose edges get patterns of their own for one load; each triples their number.
const MAX_SPLIT_AXES: usize = 2;

/// One load or store of a kernel.
struct Touch {
    stage: usize,
    load: Option<usize>,
    array: ArrayId,
    at: Vec<Index>,
    frame: Frame,
    /// The array that the frame's index is read from.
    indices: Option<ArrayId>,
}

pub(super) fn add_patterns(plan: &mut Plan) -> Result<()> {
    // The arithmetic below relies on well-formed kernels.
    verify::kernels(plan).map_err(Error::internal)?;
    let touches: Vec<Vec<Touch>> = plan.kernels.iter().map(|kernel| touches(kernel)).collect();
    let grains: Vec<_> = plan.kernels.iter().zip(&touches).map(|(kernel, touches)| grains(kernel, touches)).collect();
    let bind = |launch: &Launch| {
        let buffers = launch.buffers(&plan.kernels[launch.kernel]);
        buffers.ok_or_else(|| Error::internal("a launch lacks a buffer that its kernel names"))
    };
    let mut tiles: Vec<Vec<usize>> = plan.buffers.iter().map(|buffer| vec![0; buffer.kind.shape.len()]).collect();
    let bound: Vec<Vec<BufferId>> = plan.launches().map(bind).collect::<Result<_>>()?;
    for (launch, buffers) in plan.launches().zip(&bound) {
        for (buffer, grain) in buffers.iter().zip(&grains[launch.kernel]) {
            tiles[buffer.0].iter_mut().zip(grain).for_each(|(tile, &grain)| *tile = gcd(*tile, grain));
        }
    }
    for ((buffer, placement), tile) in plan.buffers.iter().zip(&mut plan.placements).zip(tiles) {
        placement.tile = tile_shape(&buffer.kind.shape, &tile, buffer.space == MemSpace::Local);
    }
    // Equal launches have equal patterns, which are kept with arrays' numbers in place of buffers'.
    let mut known = FxHashMap::<(usize, Vec<&[usize]>), Vec<Access>>::default();
    let steps = plan.fabric.blocks.iter_mut().flat_map(|block| &mut block.steps);
    let launches = steps.filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None });
    for (launch, buffers) in launches.zip(bound) {
        let kernel = &plan.kernels[launch.kernel];
        let tiles: Vec<&[usize]> = buffers.iter().map(|buffer| &plan.placements[buffer.0].tile[..]).collect();
        let accesses = known.entry((launch.kernel, tiles)).or_insert_with_key(|(_, tiles)| {
            touches[launch.kernel].iter().flat_map(|touch| touch.accesses(kernel, tiles[touch.array])).collect()
        });
        launch.accesses = accesses.iter().filter(|access| Some(access.stage) != launch.skipped).cloned().collect();
        for access in &mut launch.accesses {
            access.buffer = buffers[access.buffer.0];
            access.pattern.origin.indirect.iter_mut().for_each(|index| index.buffer = buffers[index.buffer.0]);
        }
    }
    Ok(())
}

/// The tiles of each array of `kernel` and its accesses, were it the only launch. An access names an array.
pub(crate) fn candidate_patterns(kernel: &Kernel) -> (Vec<Vec<usize>>, Vec<Access>) {
    let touches = touches(kernel);
    let tile = |(array, grains): (&Array, Vec<usize>)| match array.role {
        Role::Local => tile_shape(&array.extents(), &grains, true),
        _ => tile_shape(&array.ty.shape, &grains, false),
    };
    let tiles = Vec::from_iter(kernel.arrays.iter().zip(grains(kernel, &touches)).map(tile));
    let accesses = touches.iter().flat_map(|touch| touch.accesses(kernel, &tiles[touch.array])).collect();
    (tiles, accesses)
}

/// The longest tile for items that move by multiples of `grains`. A local is one tile.
fn tile_shape(shape: &[usize], grains: &[usize], is_local: bool) -> Vec<usize> {
    let length = |(&grain, &extent): (&usize, &usize)| if grain == 0 || is_local { extent } else { grain.min(extent) };
    grains.iter().zip(shape).map(|axis| length(axis).max(1)).collect()
}

fn touches(kernel: &Kernel) -> Vec<Touch> {
    let mut touches = Vec::new();
    for (number, stage) in kernel.stages.iter().enumerate() {
        let written = nest::written_at(kernel, stage);
        for (load, array) in nest::touches(kernel, stage) {
            let at = load.map_or(&written[..], |load| stage.body[load].indices()).to_vec();
            let mut ranges: Vec<Range<usize>> = kernel.grid.iter().map(|&extent| 0..extent).collect();
            let read = stage.body.iter().enumerate().find_map(|(check, instr)| match *instr {
                Instr::Check { extent: extent @ 1.., .. } if at.iter().any(|at| at.uses(Var::Data(check as u32))) => {
                    Some((check, extent, source(stage, check)?))
                }
                _ => None,
            });
            ranges.extend(read.map(|(_, extent, _)| 0..extent));
            let frame = Frame { ranges, data: read.map(|(check, ..)| check), ignore_clamps: true };
            touches.push(Touch { stage: number, load, array, at, frame, indices: read.map(|(.., array)| array) });
        }
    }
    touches
}

/// The array of the nearest load that an instruction's value comes from.
fn source(stage: &Stage, instr: usize) -> Option<ArrayId> {
    let mut feeds = vec![false; instr + 1];
    feeds[instr] = true;
    for number in (0..=instr).rev() {
        match &stage.body[number] {
            _ if !feeds[number] => {}
            Instr::Load { array, .. } => return Some(*array),
            other => other.operands().into_iter().for_each(|operand| feeds[operand] = true),
        }
    }
    None
}

/// For each axis of each array, what divides every distance that an item moves by; 0 if none moves.
fn grains(kernel: &Kernel, touches: &[Touch]) -> Vec<Vec<usize>> {
    let mut grains: Vec<Vec<usize>> = kernel.arrays.iter().map(|array| vec![0; array.ty.rank()]).collect();
    for touch in touches {
        for (grain, index) in grains[touch.array].iter_mut().zip(&touch.at) {
            let scales = touch.frame.cover(index).scales;
            *grain = scales.iter().fold(*grain, |grain, scale| gcd(grain, scale.unsigned_abs() as usize));
        }
    }
    grains
}

impl Touch {
    fn accesses(&self, kernel: &Kernel, tile: &[usize]) -> Vec<Access> {
        let array = &kernel.arrays[self.array];
        if array.role == Role::Local {
            return vec![self.access(kernel, &self.frame, &[], &[], false)];
        }
        let tiling = Tiling::new(&array.ty.shape, tile);
        let covers = |frame: &Frame| -> Vec<Cover> {
            self.at.iter().zip(tile).map(|(index, &tile)| frame.divided(frame.cover(index), tile as i64)).collect()
        };
        let mut pieces = vec![(Frame { ignore_clamps: false, ..self.frame.clone() }, Vec::new())];
        for (axis, inner) in self.interiors(kernel, &covers(&self.frame), &tiling) {
            let parts = [(0..inner.start, true), (inner.clone(), false), (inner.end..kernel.grid[axis], true)];
            let cut = |(frame, edges): (Frame, Vec<usize>)| {
                parts.iter().filter(|(range, _)| !range.is_empty()).map(move |(range, is_edge)| {
                    let (mut frame, mut edges) = (frame.clone(), edges.clone());
                    frame.ranges[axis] = range.clone();
                    edges.extend(is_edge.then_some(axis));
                    (frame, edges)
                })
            };
            pieces = pieces.into_iter().flat_map(cut).collect();
        }
        let access = |(frame, edges): &(Frame, Vec<usize>)| {
            let mut covers = covers(frame);
            for (cover, &count) in covers.iter_mut().zip(&tiling.counts) {
                frame.absorb(cover, |var, _| edges.contains(&var));
                let ((first, last), end) = (frame.travel(cover), count as i64 - 1);
                if first + cover.low < 0 || last + cover.high > end {
                    cover.lossy |= frame.absorb(cover, |_, _| true);
                    (cover.low, cover.high) = (cover.low.min(end).max(0), cover.high.min(end).max(0));
                }
            }
            let inexact = covers.iter().any(|cover| cover.lossy) && covers.iter().all(Cover::is_fixed);
            if inexact {
                covers = tiling.counts.iter().map(|&count| frame.interval(0, count as i64 - 1)).collect();
            }
            self.access(kernel, frame, &covers, &tiling.strides, inexact)
        };
        pieces.iter().map(access).collect()
    }

    /// The axes of the grid to split, each with the items along it whose tiles are all inside the buffer.
    fn interiors(&self, kernel: &Kernel, covers: &[Cover], tiling: &Tiling<'_>) -> Vec<(usize, Range<usize>)> {
        let interior = |(axis, &extent): (usize, &usize)| {
            let (mut start, mut end) = (0, extent as i64);
            for (cover, &count) in covers.iter().zip(&tiling.counts) {
                let scale = cover.scales[axis];
                if scale != 0 && cover.scales.iter().filter(|&&scale| scale != 0).count() == 1 {
                    // The item times the scale must be in `least..=most`.
                    let (least, most) = (-cover.low, count as i64 - 1 - cover.high);
                    let (least, most) = if scale > 0 { (least, most) } else { (-most, -least) };
                    start = start.max(-(-least).div_euclid(scale.abs()));
                    end = end.min(most.div_euclid(scale.abs()) + 1);
                }
            }
            (start < end && end - start < extent as i64).then_some((axis, start as usize..end as usize))
        };
        // A store's tiles must be exactly the item's own.
        let most = if self.load.is_some() { MAX_SPLIT_AXES } else { usize::MAX };
        kernel.grid.iter().enumerate().filter_map(interior).take(most).collect()
    }

    /// The access to the box of tiles with these covers along axes of these strides.
    fn access(&self, kernel: &Kernel, frame: &Frame, covers: &[Cover], strides: &[usize], inexact: bool) -> Access {
        let sum = |part: &dyn Fn(&Cover) -> i64| -> isize {
            covers.iter().zip(strides).map(|(cover, &stride)| part(cover) as isize * stride as isize).sum()
        };
        let rank = kernel.grid.len();
        let item = |axis: usize| match rank - axis {
            1 => LoopVar::ItemX,
            2 => LoopVar::ItemY,
            _ => LoopVar::Item(axis),
        };
        let moving = (0..rank).map(|axis| (item(axis), sum(&|cover| cover.scales[axis])));
        let mut moves: Vec<(LoopVar, isize)> = moving.filter(|&(_, stride)| stride != 0).collect();
        let indirect = frame.data.zip(self.indices).map(|(check, array)| IndirectTile {
            buffer: BufferId(array),
            bound: frame.ranges[rank].end,
            stride: sum(&|cover| cover.scales[rank]),
            check,
        });
        let sides = covers.iter().zip(strides).map(|(cover, &stride)| ((cover.high - cover.low + 1) as usize, stride));
        let mut sides = sides.rev();
        let (block_w, stride_w) = sides.next().unwrap_or((1, 1));
        let mut sides = sides.filter(|&(count, _)| count > 1);
        let (block_h, stride_h) = sides.next().unwrap_or((1, 0));
        let mut counts = Vec::new();
        let counters = [LoopVar::SubColumn, LoopVar::SubRow].into_iter().chain((0..).map(LoopVar::Step));
        for ((count, stride), counter) in sides.zip(counters) {
            moves.push((counter, stride as isize));
            counts.push(count);
        }
        counts.resize(counts.len().max(2), 1);
        let indirect = indirect.filter(|index| index.stride != 0);
        let origin = TileAddr { base: sum(&|cover| cover.low), strides: moves, indirect };
        Access {
            stage: self.stage,
            load: self.load,
            buffer: BufferId(self.array),
            items: frame.ranges[..rank].to_vec(),
            pattern: AccessPattern { origin, block_h, block_w, stride_w, stride_h },
            sub_blocks: (counts[1], counts[0]),
            steps: counts.split_off(2),
            inexact,
        }
    }
}
