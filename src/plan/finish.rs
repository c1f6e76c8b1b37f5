//! Finishing a draft: cutting its events into blocks, and adding offsets, locals, guards and patterns.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::arena::{self, Need, Request};
use super::draft::{Draft, allocation_needs, lifetimes, outcome};
use super::sharing::LaunchMode;
use super::timeline::{Event, Run, Time};
use super::{
    Alias, BlockId, Buffer, BufferId, BufferKind, BufferRole, CfgBlock, Guard, Home, Launch, MemSpace, Obstacle,
    Placement, Plan, ProgramCfgFabric, Refusal, Site, Step, StepId, Terminator, nest, routes, traits,
};
use crate::ir::AliasForm;
use crate::kernel::{Kernel, LOCAL_ALIGNMENT};
use crate::{Error, Result};

impl Draft<'_> {
    /// The whole plan, verified.
    pub fn finish(&self) -> Result<Plan> {
        let (line, count) = (&self.line, self.line.tensors.len());
        let start = StepId(BlockId(0), 0);
        let mut finisher = Finisher {
            draft: self,
            buffers: Vec::with_capacity(count),
            placements: Vec::with_capacity(count),
            kernels: IndexSet::default(),
            blocks: Vec::new(),
            steps: Vec::with_capacity(line.events.len()),
            readers: vec![Vec::new(); count],
            locals: Vec::new(),
        };
        for (id, (tensor, assignment)) in line.tensors.iter().zip(&self.sharing.assignments).enumerate() {
            let (dtype, shape) = (tensor.ty.dtype, tensor.ty.shape.clone());
            finisher.buffers.push(Buffer::global(BufferId(id), tensor.name.into(), tensor.role, dtype, shape));
            let placement =
                Placement::new(self.sharing.allocations[assignment.allocation].home, assignment.offset, start);
            finisher.placements.push(Placement { pinned: tensor.pinned, alias: assignment.alias, ..placement });
        }
        self.sharing.refusals.iter().for_each(|&(id, refusal)| finisher.placements[id.0].refused.push(refusal));
        finisher.cut();
        let arena_bytes = finisher.place();
        let Finisher { mut buffers, placements, kernels, blocks, .. } = finisher;
        for (buffer, placement) in buffers.iter_mut().zip(&placements) {
            buffer.alias_of = placement.alias.map(|alias| alias.donor);
        }
        let names = self.program.outputs.iter().map(|(name, _)| name.clone());
        let mut plan = Plan {
            boundary: self.program.ranges.boundary.clone(),
            bands: Vec::new(),
            checksum: Default::default(),
            target: self.target.clone(),
            totals: self.totals,
            arena_bytes,
            inputs: self.program.inputs.clone(),
            weights: self.weights.to_vec(),
            outputs: names.zip(line.outputs.iter().copied()).collect(),
            buffers,
            placements,
            kernels: kernels.into_iter().collect(),
            fabric: ProgramCfgFabric { n_params: self.program.inputs.len(), blocks },
        };
        routes::add_patterns(&mut plan)?;
        plan.verify().map_err(Error::internal)?;
        Ok(plan)
    }
}

impl Placement {
    fn new(home: Home, offset: usize, step: StepId) -> Self {
        Self { home, offset, tile: Vec::new(), live: [step; 2], pinned: false, alias: None, refused: Vec::new() }
    }
}

struct Finisher<'d> {
    draft: &'d Draft<'d>,
    buffers: Vec<Buffer>,
    placements: Vec<Placement>,
    kernels: IndexSet<Arc<Kernel>, FxBuildHasher>,
    blocks: Vec<CfgBlock>,
    /// The first and last step of each event so far.
    steps: Vec<[StepId; 2]>,
    /// For each owner, the launches so far that read it or a window on it.
    readers: Vec<Vec<StepId>>,
    /// The memory of each launch's locals, and their buffers.
    locals: Vec<(Need, std::ops::Range<usize>)>,
}

impl Finisher<'_> {
    /// The step that comes next.
    fn here(&self) -> StepId {
        StepId(BlockId(self.blocks.len() - 1), self.blocks.last().map_or(0, |block| block.steps.len()))
    }

    fn block(&mut self) -> &mut CfgBlock {
        let last = self.blocks.len() - 1;
        &mut self.blocks[last]
    }

    /// Starts a block, on entry to which `buffers` get their values. It jumps to the next until told otherwise.
    fn open(&mut self, buffers: Vec<BufferId>) -> BlockId {
        let terminator = Terminator::Jump(BlockId(self.blocks.len() + 1));
        self.blocks.push(CfgBlock { buffers, steps: Vec::new(), guards: Vec::new(), terminator });
        self.here().0
    }

    fn cut(&mut self) {
        let (draft, line) = (self.draft, &self.draft.line);
        self.open((0..draft.program.inputs.len() + draft.weights.len()).map(BufferId).collect());
        for (time, event) in line.events.iter().enumerate() {
            let first = self.here();
            let block_at = |steps: &[[StepId; 2]], time: Time| steps[time][0].0.0;
            match *event {
                Event::Enter => {}
                Event::Run(ref run) => self.run(time, run),
                Event::If(_) | Event::Else => drop(self.open(Vec::new())),
                Event::Join(conditional) => {
                    let conditional = &line.conditionals[conditional];
                    let (head, middle) =
                        (block_at(&self.steps, conditional.times[0]), block_at(&self.steps, conditional.times[1]));
                    let join = self.open(conditional.results.clone());
                    self.blocks[middle].terminator = Terminator::Jump(join);
                    self.blocks[head].terminator = Terminator::Branch {
                        condition: conditional.condition,
                        targets: [BlockId(head + 1), BlockId(middle + 1)],
                        join,
                        yields: conditional.yields.clone(),
                        results: conditional.results.clone(),
                    };
                }
                Event::Loop(looped) => {
                    let looped = &line.loops[looped];
                    self.open(looped.carried.iter().map(|carried| carried.current).chain([looped.counter]).collect());
                    self.open(Vec::new());
                }
                Event::Repeat(looped) => {
                    let looped = &line.loops[looped];
                    let header = block_at(&self.steps, looped.times[0]) + 1;
                    self.block().terminator = Terminator::Jump(BlockId(header));
                    let exit = self.open(looped.carried.iter().map(|carried| carried.result).collect());
                    let (counter, count, condition) = (looped.counter, looped.count, looped.condition);
                    let (carried, body) = (looped.carried.clone(), BlockId(header + 1));
                    self.blocks[header].terminator =
                        Terminator::Loop { counter, count, condition, carried, body, exit };
                }
                Event::Return => self.block().terminator = Terminator::Return(line.outputs.clone()),
            }
            let next = self.here();
            let last = if next.0 == first.0 && next.1 > first.1 { StepId(next.0, next.1 - 1) } else { first };
            self.steps.push([first, last]);
        }
    }

    /// Notes that the next step makes `buffer`, and guards its alias.
    fn make(&mut self, buffer: BufferId) {
        self.block().buffers.push(buffer);
        if let Some(Alias { form, donor, .. }) = self.placements[buffer.0].alias {
            let assignment = self.draft.sharing.assignments.get(donor.0);
            let destroyed = assignment.filter(|_| matches!(form, AliasForm::Overwrite | AliasForm::InPlace));
            let after = destroyed.map_or_else(Vec::new, |assignment| self.readers[assignment.owner.0].clone());
            let step = self.here().1;
            self.block().guards.push(Guard { buffer, step, after });
        }
    }

    fn run(&mut self, time: Time, run: &Run<'_>) {
        let sharing = &self.draft.sharing;
        let part = run.writes.iter().find_map(|write| sharing.assignments[write.0].alias);
        let whole = part.filter(|alias| alias.form == AliasForm::Assemble).map(|alias| alias.donor);
        if let Some(whole) = whole.filter(|whole| sharing.allocations[whole.0].born == time) {
            self.make(whole);
            self.block().steps.push(Step::Reserve(whole));
        }
        if sharing.modes[time] != LaunchMode::Assembled || whole.is_some() {
            run.writes.iter().for_each(|&write| self.make(write));
        }
        if sharing.modes[time] == LaunchMode::Window {
            self.block().steps.push(Step::Window(run.writes[0]));
        }
        let Some((cost, skipped)) = outcome(run, sharing.modes[time]) else { return };
        let here = self.here();
        for read in &run.reads {
            let readers = &mut self.readers[sharing.assignments[read.0].owner.0];
            readers.extend((readers.last() != Some(&here)).then_some(here));
        }
        let kernel = &run.launch.kernel;
        let workers = traits::workers(kernel, &self.draft.target);
        let launch = Launch {
            kernel: self.kernels.insert_full(kernel.clone()).0,
            reads: run.reads.clone(),
            writes: run.writes.clone(),
            locals: self.add_locals(time, run, workers),
            workers,
            skipped,
            trips: run.trips,
            cost: cost.into(),
            sources: run.launch.sources.iter().map(|&source| self.draft.program.describe(source)).collect(),
            accesses: Vec::new(),
        };
        self.block().steps.push(Step::Launch(launch));
    }

    /// Adds each local of a launch and its instances, at offsets from the start of the launch's share.
    fn add_locals(&mut self, time: Time, run: &Run<'_>, workers: usize) -> Vec<BufferId> {
        let (kernel, here, first) = (&run.launch.kernel, self.here(), self.buffers.len());
        let owner = run.writes.first().map_or("", |&write| self.draft.line.tensor(write).name);
        // By array: its buffer, and where its memory is among one worker's.
        let (mut ids, mut offsets, mut share) = (vec![None; kernel.arrays.len()], vec![0; kernel.arrays.len()], 0);
        for (position, number) in nest::locals(kernel).enumerate() {
            let array = &kernel.arrays[number];
            (ids[number], offsets[number]) = (Some(BufferId(first + position * (1 + workers))), share);
            if array.reuses.is_none() {
                share += (array.capacity * array.ty.dtype.size()).next_multiple_of(LOCAL_ALIGNMENT);
            }
        }
        for stage in &kernel.stages {
            offsets[stage.target] = offsets[kernel.arrays[stage.target].reuses.unwrap_or(stage.target)];
        }
        for (position, number) in nest::locals(kernel).enumerate() {
            let (array, id) = (&kernel.arrays[number], BufferId(self.buffers.len()));
            let shape: Vec<usize> = array.region.iter().map(|span| span.extent).collect();
            let tile: Vec<usize> = shape.iter().map(|&extent| extent.max(1)).collect();
            let kind = BufferKind { role: BufferRole::Local, shape, elements: array.capacity };
            let (name, dtype) = (format!("{owner}.local{position}"), array.ty.dtype);
            let local =
                Buffer { id, name, kind, dtype, space: MemSpace::Local, site: None, origin: None, alias_of: None };
            let reused = array.reuses.and_then(|reused| ids[reused]);
            self.buffers.push(local.clone());
            self.placements.push(Placement { tile: tile.clone(), ..Placement::new(Home::Instances, 0, here) });
            self.make(id);
            for worker in 0..workers {
                let instance = BufferId(id.0 + 1 + worker);
                let donor = reused.map(|reused| BufferId(reused.0 + 1 + worker));
                let offset = worker * share + offsets[number];
                let alias = donor.map(|donor| Alias { form: AliasForm::Overwrite, donor, offset: 0 });
                self.buffers.push(Buffer { id: instance, site: Some(Site(worker)), origin: Some(id), ..local.clone() });
                self.placements.push(Placement {
                    tile: tile.clone(),
                    alias,
                    ..Placement::new(Home::Arena, offset, here)
                });
                self.make(instance);
            }
        }
        let need = Need { bytes: workers * share, from: time, to: time };
        self.locals.extend((share > 0).then_some((need, first..self.buffers.len())));
        ids.into_iter().flatten().collect()
    }

    /// Gives every allocation and local its place in the arena, and returns the arena's size.
    fn place(&mut self) -> usize {
        let (line, sharing) = (&self.draft.line, &self.draft.sharing);
        let lifetimes = lifetimes(line, sharing);
        let needs = allocation_needs(sharing, &lifetimes);
        let mut output_in = vec![None; needs.len()];
        line.outputs.iter().for_each(|&output| output_in[sharing.assignments[output.0].allocation] = Some(output));
        let mut owners = vec![0; needs.len()];
        sharing
            .assignments
            .iter()
            .enumerate()
            .for_each(|(id, assignment)| owners[assignment.allocation] += usize::from(assignment.owner.0 == id));
        let proposed = |id: BufferId| line.tensor(id).proposed.contains(&AliasForm::Borrow);
        // An allocation has the number of its first tensor. One that later holds others has no single borrower to guard.
        let borrows = |allocation: usize| {
            proposed(BufferId(allocation)) && owners[allocation] == 1 && output_in[allocation].is_none()
        };
        let allocations = needs.iter().enumerate().map(|(allocation, need)| Request {
            need: need.unwrap_or(Need { bytes: 0, from: 0, to: 0 }),
            output: output_in[allocation].is_some(),
            borrows: borrows(allocation),
        });
        let locals = self.locals.iter().map(|&(need, _)| Request { need, output: false, borrows: false });
        let requests: Vec<Request> = allocations.chain(locals).collect();
        let (grants, size) = arena::allot(&requests);
        for ((placement, assignment), [from, to]) in self.placements.iter_mut().zip(&sharing.assignments).zip(lifetimes)
        {
            placement.offset += grants[assignment.allocation].offset;
            placement.live = [self.steps[from][0], self.steps[to][1]];
        }
        for ((_, buffers), grant) in self.locals.iter().zip(&grants[needs.len()..]) {
            let instances = self.placements[buffers.clone()].iter_mut().filter(|local| local.home == Home::Arena);
            instances.for_each(|instance| instance.offset += grant.offset);
        }
        for (allocation, grant) in
            grants.iter().enumerate().take(needs.len()).filter(|&(allocation, _)| borrows(allocation))
        {
            let (buffer, form) = (BufferId(allocation), AliasForm::Borrow);
            let Some((lender, donor)) = grant.lender.and_then(|lender| Some((lender, output_in[lender]?))) else {
                self.placements[allocation].refused.push(Refusal { form, buffer: None, obstacle: Obstacle::NoLender });
                continue;
            };
            let offset = (grant.offset - grants[lender].offset) / self.buffers[allocation].dtype.size();
            self.placements[allocation].alias = Some(Alias { form, donor, offset });
            let StepId(block, step) = self.steps[requests[lender].need.from][0];
            self.blocks[block.0].guards.push(Guard { buffer, step, after: self.readers[allocation].clone() });
        }
        size
    }
}
