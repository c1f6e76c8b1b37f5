//! The part of an explanation that the plan alone gives: where buffers lie, their guards, and the kernels.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::{AliasNote, BufferNote, KernelNote, Reason, StageNote, TileNote};
use crate::kernel::{Stage, Work};
use crate::plan::tiles::Tiling;
use crate::plan::{BlockId, Buffer, BufferId, BufferRole, Guard, Home, Launch, MemSpace, Plan, Step, StepId};

/// The launches of a plan that do any work, in order.
pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    pub launches: Vec<&'a Launch>,
    steps: Vec<StepId>,
}

impl<'a> Schedule<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let (mut launches, mut steps) = (Vec::new(), Vec::new());
        for (block, own) in plan.fabric.blocks.iter().enumerate() {
            for (number, step) in own.steps.iter().enumerate() {
                if let Step::Launch(launch) = step
                    && !plan.kernels[launch.kernel].stages.is_empty()
                {
                    launches.push(launch);
                    steps.push(StepId(BlockId(block), number));
                }
            }
        }
        Self { plan, launches, steps }
    }

    /// A note for each buffer but the instances of locals, with the reason that its role suggests.
    pub fn buffers(&self) -> IndexMap<BufferId, BufferNote> {
        let plan = self.plan;
        let guards = plan.fabric.blocks.iter().flat_map(|block| &block.guards);
        let guards: FxHashMap<BufferId, &Guard> = guards.map(|guard| (guard.buffer, guard)).collect();
        let mut notes = IndexMap::new();
        for (buffer, placement) in plan.buffers.iter().zip(&plan.placements) {
            let note = notes.entry(buffer.origin.unwrap_or(buffer.id)).or_insert_with(|| self.note(buffer));
            note.offsets.extend((placement.home == Home::Arena).then_some(placement.offset));
            note.alias = placement.alias.map(|alias| {
                let after = guards.get(&buffer.id).into_iter().flat_map(|guard| &guard.after);
                AliasNote {
                    form: alias.form,
                    donor: plan.buffer(alias.donor).origin.unwrap_or(alias.donor),
                    offset: alias.offset,
                    after: after.filter_map(|step| self.steps.binary_search(step).ok()).collect(),
                }
            });
        }
        for (number, launch) in self.launches.iter().enumerate() {
            launch.reads.iter().chain(&launch.locals).for_each(|read| notes[read].readers.push(number));
            launch.writes.iter().chain(&launch.locals).for_each(|write| notes[write].writer = Some(number));
        }
        notes
    }

    fn note(&self, buffer: &Buffer) -> BufferNote {
        let placement = &self.plan.placements[buffer.id.0];
        let [first, last] = placement.live;
        BufferNote {
            id: buffer.id,
            name: buffer.name.clone(),
            dtype: buffer.dtype,
            shape: buffer.kind.shape.clone(),
            tile: placement.tile.clone(),
            bytes: buffer.bytes(),
            holds: Vec::new(),
            operation: None,
            fuses: Vec::new(),
            reason: match buffer.kind.role {
                BufferRole::Input(_) => Reason::Input,
                BufferRole::Weight(_) => Reason::Weight,
                BufferRole::Output(_) => Reason::Output,
                BufferRole::Local => Reason::Packed,
                _ if placement.pinned => Reason::Pinned,
                _ => Reason::ControlFlow,
            },
            alternative: None,
            inlining_cost: None,
            writer: None,
            readers: Vec::new(),
            live: self.steps.partition_point(|&step| step < first)..self.steps.partition_point(|&step| step <= last),
            offsets: Vec::new(),
            alias: None,
            refused: placement.refused.clone(),
        }
    }

    pub fn kernel(&self, launch: &Launch) -> KernelNote {
        let kernel = &self.plan.kernels[launch.kernel];
        let buffers = launch.buffers(kernel).unwrap_or_default();
        let stages = kernel.stages.iter().enumerate().filter(|&(number, _)| Some(number) != launch.skipped);
        let stage = |(_, stage): (usize, &Stage)| StageNote {
            work: work(stage),
            target: buffers[stage.target],
            reads: stage.loads().map(|(array, _)| buffers[array]).collect::<IndexSet<_>>().into_iter().collect(),
            region: kernel.arrays[stage.target].extents(),
            folded: stage.folded.clone(),
        };
        let mut samples = vec![kernel.grid.iter().map(|extent| extent.saturating_sub(1) / 2).collect::<Vec<_>>()];
        if let Some(axis) = kernel.grid.iter().rposition(|&extent| extent > 1) {
            samples.push(samples[0].clone());
            samples[1][axis] += 1;
        }
        KernelNote {
            code: launch.kernel,
            cost: (launch.cost() * launch.trips as f64).min(f64::MAX),
            trips: launch.trips,
            writes: launch.writes.clone(),
            rules: Vec::new(),
            grid: kernel.grid.clone(),
            stages: stages.map(stage).collect(),
            tiles: self.tiles(launch, &samples),
            samples,
        }
    }

    fn tiles(&self, launch: &Launch, samples: &[Vec<usize>]) -> Vec<TileNote> {
        let mut notes: IndexMap<(bool, BufferId), TileNote> = IndexMap::new();
        for access in launch.accesses.iter().filter(|access| self.plan.buffer(access.buffer).space == MemSpace::Global)
        {
            let (buffer, written) = (access.buffer, access.load.is_none());
            let note = notes.entry((written, buffer)).or_insert_with(|| TileNote {
                buffer,
                written,
                indirect: false,
                inexact: false,
                boxes: vec![Vec::new(); samples.len()],
            });
            note.indirect |= access.pattern.origin.indirect.is_some();
            note.inexact |= access.inexact;
            let tiling = Tiling::new(&self.plan.buffer(buffer).kind.shape, &self.plan.placements[buffer.0].tile);
            for (sample, boxes) in samples.iter().zip(&mut note.boxes) {
                let item: Vec<i64> = sample.iter().map(|&at| at as i64).collect();
                let sides = tiling.sides(access).filter(|_| access.applies_to(&item));
                let Some(region) = sides.and_then(|sides| tiling.region(access, &sides, &item, 0)) else { continue };
                let region = region.iter().map(|range| range.start as usize..range.end as usize).collect();
                if !boxes.contains(&region) {
                    boxes.push(region);
                }
            }
        }
        notes.sort_by_key(|&(written, _), _| written);
        notes.into_values().collect()
    }
}

fn work(stage: &Stage) -> String {
    match stage.work {
        Work::Map(_) if stage.body.len() == 1 && stage.loads().count() == 1 => "copy".into(),
        Work::Map(_) => "map".into(),
        Work::Reduce(op, _) => format!("reduce {op}"),
        Work::Contract { rows, columns, .. } => format!("contract in {rows}×{columns} tiles"),
        Work::ArgReduce { max, .. } => if max { "argmax" } else { "argmin" }.into(),
        Work::Scan { op, axis, .. } => format!("scan {op} along axis {axis}"),
        Work::Scatter { .. } => "scatter".into(),
    }
}
