//! Confirming proposed aliases against the whole schedule, and so deciding which tensors share memory.
//!
//! Each tensor is assigned to an *allocation*: a run of memory, which may hold several tensors in turn. A tensor
//! that is not a window is an *owner*, and stays live as long as any window on it does. A tensor may be
//! overwritten only if it is writable, dead, and made inside the innermost open loop.

use smallvec::SmallVec;

use super::timeline::{Event, Run, Time, Timeline};
use super::{Alias, BufferId, BufferRole, Home, Obstacle, Refusal, nest, traits};
use crate::ir::{AliasForm, Input};
use crate::select::Shortcut;

/// The smallest donor that is overwritten just to save memory. In Futhark an overwrite costs a little time.
const WORTH_OVERWRITING: usize = 1 << 20;
/// How often to retry with only the `if`s whose branches disagreed kept from outer memory, before all are.
const MAX_RETRIES: usize = 4;

/// How hard to prefer memory to time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MemoryPressure {
    /// Only donors that are large, or there anyway, are overwritten.
    Low,
    /// Small donors are overwritten too.
    Medium,
    /// Also, no alias makes a larger buffer live longer.
    High,
}

/// How a launch runs, or which alias makes it needless.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LaunchMode {
    Runs,
    /// It runs with a result in an operand's memory, and without this stage.
    InPlace(Option<usize>),
    Window,
    /// Its operands were written straight into its result.
    Assembled,
}

/// A run of memory: in the arena, or that of an input or a weight.
#[derive(Clone)]
pub(super) struct Allocation {
    pub home: Home,
    pub bytes: usize,
    pub born: Time,
    /// The allocation that this one was merged into at a join.
    merged: Option<usize>,
    /// Whether it is there anyway, as a donated input or for a whole loop.
    preallocated: bool,
}

/// Where one tensor lies.
#[derive(Clone)]
pub(super) struct Assignment {
    pub owner: BufferId,
    pub allocation: usize,
    /// In bytes from the start of the allocation.
    pub offset: usize,
    pub alias: Option<Alias>,
}

#[derive(Clone, Default)]
pub(super) struct Sharing {
    /// For each tensor.
    pub assignments: Vec<Assignment>,
    /// For each event.
    pub modes: Vec<LaunchMode>,
    pub allocations: Vec<Allocation>,
    pub refusals: Vec<(BufferId, Refusal)>,
}

/// An obstacle, and the tensor that it is about.
type Blocked = (Obstacle, Option<BufferId>);

/// Unless the emitter `overwrites`, only an `update` is made in an operand's memory.
pub(super) fn share(line: &Timeline<'_>, inputs: &[Input], pressure: MemoryPressure, overwrites: bool) -> Sharing {
    let mut closed = vec![false; line.conditionals.len()];
    let mut retries = 0;
    loop {
        let mut pass = Pass::new(line, inputs, pressure, overwrites);
        let disagreeing = pass.walk(&closed);
        if disagreeing.is_empty() {
            for tensor in 0..line.tensors.len() {
                pass.out.assignments[tensor].allocation = pass.allocation(BufferId(tensor));
            }
            return pass.out;
        }
        retries += 1;
        if retries < MAX_RETRIES {
            disagreeing.into_iter().for_each(|conditional| closed[conditional] = true);
        } else {
            closed.fill(true);
        }
    }
}

struct Pass<'p> {
    line: &'p Timeline<'p>,
    inputs: &'p [Input],
    pressure: MemoryPressure,
    overwrites: bool,
    out: Sharing,
    now: Time,
    /// For each owner, itself and the windows on it, less some that are past their last use.
    members: Vec<SmallVec<[BufferId; 2]>>,
    /// For each owner, the end of the region at which its memory is to be handed over.
    claimed: Vec<Time>,
    /// Values made before the last of these times are not owned.
    fences: Vec<Time>,
    /// The second branches of the open `if`s whose first branch is running.
    skipped: Vec<(Time, Time)>,
}

impl<'p> Pass<'p> {
    /// Starts with each tensor in an allocation of its own, which has the tensor's number.
    fn new(line: &'p Timeline<'p>, inputs: &'p [Input], pressure: MemoryPressure, overwrites: bool) -> Self {
        let mut out = Sharing { modes: vec![LaunchMode::Runs; line.events.len()], ..Sharing::default() };
        for (number, tensor) in line.tensors.iter().enumerate() {
            let home = match tensor.role {
                BufferRole::Input(input) => Home::Input(input),
                BufferRole::Weight(weight) => Home::Weight(weight),
                _ => Home::Arena,
            };
            let preallocated = home != Home::Arena;
            out.allocations.push(Allocation {
                home,
                bytes: tensor.ty.bytes(),
                born: tensor.born,
                merged: None,
                preallocated,
            });
            out.assignments.push(Assignment { owner: BufferId(number), allocation: number, offset: 0, alias: None });
        }
        let members = (0..line.tensors.len()).map(|owner| SmallVec::from_slice(&[BufferId(owner)])).collect();
        let claimed = vec![0; line.tensors.len()];
        Self { line, inputs, pressure, overwrites, out, now: 0, members, claimed, fences: vec![0], skipped: Vec::new() }
    }

    /// Assigns memory to every tensor. The branches of a `closed` conditional own nothing from outside it. Returns the
    /// conditionals whose branches left a result in two allocations that cannot be one.
    fn walk(&mut self, closed: &[bool]) -> Vec<usize> {
        let line = self.line;
        let mut disagreeing = Vec::new();
        // Outer concatenations come first, so that the parts of an inner one land in the outermost whole.
        line.runs().rev().for_each(|(time, run)| self.assemble(time, run));
        for (time, event) in line.events.iter().enumerate() {
            self.now = time;
            match *event {
                Event::Enter | Event::Return => {}
                Event::Run(ref run) => self.run(run),
                Event::If(conditional) => {
                    self.fences.extend(closed[conditional].then_some(time));
                    self.skipped
                        .push((line.conditionals[conditional].times[1], line.conditionals[conditional].times[2]));
                }
                Event::Else => drop(self.skipped.pop()),
                Event::Join(number) => {
                    self.fences.truncate(self.fences.len() - usize::from(closed[number]));
                    let conditional = &line.conditionals[number];
                    for (at, result) in conditional.results.iter().enumerate() {
                        let [first, second] = [0, 1].map(|side| self.allocation(conditional.yields[side][at]));
                        let fresh = |allocation: usize| self.out.allocations[allocation].born > conditional.times[0];
                        if first != second && fresh(first) && fresh(second) {
                            self.out.allocations[second].merged = Some(first);
                        } else if first != second {
                            disagreeing.push(number);
                        }
                        self.out.assignments[result.0].allocation = first;
                    }
                }
                Event::Loop(looped) => {
                    self.fences.push(time);
                    for carried in &line.loops[looped].carried {
                        let allocation = self.allocation(carried.initial);
                        self.out.assignments[carried.current.0].allocation = allocation;
                        self.out.assignments[carried.result.0].allocation = allocation;
                        self.out.allocations[allocation].preallocated = true;
                    }
                }
                Event::Repeat(_) => drop(self.fences.pop()),
            }
        }
        disagreeing
    }

    fn allocation(&self, tensor: BufferId) -> usize {
        let mut allocation = self.out.assignments[tensor.0].allocation;
        while let Some(merged) = self.out.allocations[allocation].merged {
            allocation = merged;
        }
        allocation
    }

    fn owner(&self, tensor: BufferId) -> BufferId {
        self.out.assignments[tensor.0].owner
    }

    fn proposes(&self, tensor: BufferId, form: AliasForm) -> bool {
        let tensor = self.line.tensor(tensor);
        tensor.proposed.contains(&form) && tensor.ty.elements() > 0
    }

    fn refuse(&mut self, tensor: BufferId, form: AliasForm, (obstacle, buffer): Blocked) {
        self.out.refusals.push((tensor, Refusal { form, buffer, obstacle }));
    }

    /// Puts `tensor` in the memory of `donor`, from that element on.
    fn assign(&mut self, tensor: BufferId, form: AliasForm, donor: BufferId, offset: usize) {
        let bytes = self.out.assignments[donor.0].offset + offset * self.line.tensor(tensor).ty.dtype.size();
        let owner = if form == AliasForm::Window { self.owner(donor) } else { tensor };
        let alias = Some(Alias { form, donor, offset });
        self.out.assignments[tensor.0] = Assignment { owner, allocation: self.allocation(donor), offset: bytes, alias };
        self.members[owner.0].extend((owner != tensor).then_some(tensor));
    }

    /// Whether the whole memory of `tensor` is free for another value once `time` has passed.
    fn free_after(&mut self, tensor: BufferId, time: Time) -> Result<(), Blocked> {
        let (line, id) = (self.line, self.owner(tensor));
        let owner = line.tensor(id);
        let writable = match owner.role {
            BufferRole::Input(input) => self.inputs[input].donated,
            BufferRole::Weight(_) | BufferRole::Counter => false,
            _ => true,
        };
        if !writable {
            return Err((Obstacle::ReadOnly, Some(id)));
        } else if self.fences.last().is_some_and(|&fence| owner.born < fence) {
            return Err((Obstacle::Captured, Some(id)));
        } else if line.tensor(tensor).ty.bytes() != owner.ty.bytes() {
            return Err((Obstacle::Partial, Some(tensor)));
        }
        let mut at = 0;
        while let Some(&member) = self.members[id.0].get(at) {
            let uses = &line.tensor(member).uses;
            if uses.last().is_none_or(|&last| last < self.now) {
                self.members[id.0].swap_remove(at);
                continue;
            }
            let first_after = |time: Time| uses.get(uses.partition_point(|&used| used <= time)).copied();
            let next = self.skipped.iter().rev().fold(first_after(time), |next, &(from, to)| match next {
                Some(next) if from < next && next <= to => first_after(to),
                _ => next,
            });
            if next.is_some() {
                return Err((Obstacle::Live, Some(member)));
            }
            at += 1;
        }
        Ok(())
    }

    fn assemble(&mut self, time: Time, run: &Run<'_>) {
        let line = self.line;
        let Some(&whole) = run.writes.iter().find(|&&write| self.proposes(write, AliasForm::Assemble)) else { return };
        let Some(Shortcut::Assemble(offsets)) = &run.launch.shortcut else {
            return self.refuse(whole, AliasForm::Assemble, (Obstacle::KernelForm, None));
        };
        let shared = run.reads.iter().find(|&&part| {
            let part = line.tensor(part);
            let plain = |maker: &Run<'_>| {
                let scatters = maker.launch.kernel.stages.iter().any(nest::is_scatter);
                maker.region_end == run.region_end && maker.writes.len() == 1 && !scatters
            };
            let plain = matches!(&line.events[part.born], Event::Run(maker) if plain(maker));
            !plain || part.exported || part.uses.len() > 1
        });
        if let Some(&part) = shared {
            return self.refuse(whole, AliasForm::Assemble, (Obstacle::SharedPart, Some(part)));
        } else if self.pressure == MemoryPressure::High {
            return self.refuse(whole, AliasForm::Assemble, (Obstacle::MemoryLimit, Some(whole)));
        }
        let (outermost, base) =
            self.out.assignments[whole.0].alias.map_or((whole, 0), |outer| (outer.donor, outer.offset));
        for (&part, offset) in run.reads.iter().zip(offsets) {
            self.assign(part, AliasForm::Assemble, outermost, base + offset);
            let allocation = &mut self.out.allocations[outermost.0];
            allocation.born = allocation.born.min(line.tensor(part).born);
        }
        self.out.modes[time] = LaunchMode::Assembled;
    }

    fn run(&mut self, run: &Run<'_>) {
        let is_part = run.writes.iter().any(|write| self.out.assignments[write.0].alias.is_some());
        if self.out.modes[self.now] == LaunchMode::Runs && !is_part && !self.window(run) {
            self.take_operands(run);
        }
        for &write in run.writes.iter().filter(|&&write| self.line.tensor(write).handed) {
            self.claimed[self.out.assignments[write.0].owner.0] = run.region_end;
        }
    }

    /// Drops a copy if it can, and says whether it did.
    fn window(&mut self, run: &Run<'_>) -> bool {
        let (Some(Shortcut::Window(offset)), &[source], &[window]) =
            (&run.launch.shortcut, &run.reads[..], &run.writes[..])
        else {
            for &write in &run.writes {
                if self.proposes(write, AliasForm::Window) {
                    self.refuse(write, AliasForm::Window, (Obstacle::KernelForm, None));
                }
            }
            return false;
        };
        let (tensor, owner) = (self.line.tensor(window), self.owner(source));
        let (proposed, whole) = (self.proposes(window, AliasForm::Window), self.line.tensor(owner).ty.bytes());
        let partial = tensor.ty.bytes() < whole;
        let verdict = if tensor.ty.elements() == 0 || !(proposed || tensor.exported) {
            return false;
        } else if tensor.handed || !proposed {
            // Readers within the region do no harm: the new use keeps the value from being overwritten.
            if partial { Err((Obstacle::Partial, Some(window))) } else { self.free_after(source, run.region_end - 1) }
        } else if tensor.exported && self.claimed[owner.0] == run.region_end {
            Err((Obstacle::Taken, Some(owner)))
        } else if partial
            && self.pressure == MemoryPressure::High
            && !self.out.allocations[self.allocation(source)].preallocated
        {
            Err((Obstacle::MemoryLimit, Some(owner)))
        } else {
            Ok(())
        };
        match verdict {
            Ok(()) => {
                self.assign(window, AliasForm::Window, source, *offset);
                self.out.modes[self.now] = LaunchMode::Window;
            }
            Err(blocked) => self.refuse(window, AliasForm::Window, blocked),
        }
        verdict.is_ok()
    }

    /// Gives each result that asks for it the memory of a dying operand.
    fn take_operands(&mut self, run: &Run<'_>) {
        let kernel = &run.launch.kernel;
        let mut taken = SmallVec::<[usize; 4]>::new();
        let mut skipped = None;
        // A result written earlier has fewer donors to choose from.
        let mut results: SmallVec<[usize; 4]> = (0..run.writes.len()).collect();
        results.sort_by_key(|&result| traits::writer(kernel, result));
        for result in results {
            let write = run.writes[result];
            for form in [AliasForm::InPlace, AliasForm::Overwrite] {
                if !self.proposes(write, form) || self.out.assignments[write.0].alias.is_some() {
                    continue;
                }
                let verdict = match form {
                    AliasForm::InPlace => self.base(run, result, &taken),
                    _ if !self.overwrites => Err((Obstacle::KernelForm, None)),
                    _ => self.donor(run, result, &taken).map(|operand| (operand, None)),
                };
                match verdict {
                    Ok((operand, copy)) => {
                        self.assign(write, form, run.reads[operand], 0);
                        taken.push(operand);
                        skipped = skipped.or(copy);
                        self.out.modes[self.now] = LaunchMode::InPlace(skipped);
                    }
                    Err(blocked) => self.refuse(write, form, blocked),
                }
            }
        }
    }

    /// Whether the launch may destroy an operand, whatever its kernel does with that one.
    fn may_destroy(&mut self, run: &Run<'_>, operand: usize, taken: &[usize]) -> Result<(), Blocked> {
        let read = run.reads[operand];
        if taken.contains(&operand) {
            return Err((Obstacle::Taken, Some(read)));
        }
        self.free_after(read, self.now)?;
        let views = run.reads.iter().filter(|&&other| self.owner(other) == self.owner(read)).count();
        if views > 1 { Err((Obstacle::ReadElsewhere, Some(read))) } else { Ok(()) }
    }

    /// The operand that an `update` can be made in, and the stage that then need not run.
    fn base(&mut self, run: &Run<'_>, result: usize, taken: &[usize]) -> Result<(usize, Option<usize>), Blocked> {
        let update = traits::update(&run.launch.kernel).filter(|update| update.result == result);
        let update = update.ok_or((Obstacle::KernelForm, None))?;
        self.may_destroy(run, update.operand, taken)?;
        if update.read_elsewhere {
            return Err((Obstacle::ReadElsewhere, Some(run.reads[update.operand])));
        }
        Ok((update.operand, Some(update.copy)))
    }

    /// The best operand to write a result over; or the obstacle of the one that came nearest.
    fn donor(&mut self, run: &Run<'_>, result: usize, taken: &[usize]) -> Result<usize, Blocked> {
        let tensor = self.line.tensor(run.writes[result]);
        let (mut best, mut nearest) = (None, (Obstacle::NoDonor, None));
        for (operand, &read) in run.reads.iter().enumerate() {
            let ty = self.line.tensor(read).ty;
            if (ty.dtype, ty.elements()) != (tensor.ty.dtype, tensor.ty.elements()) {
                continue;
            }
            let allocation = self.allocation(read);
            let preallocated = self.out.allocations[allocation].preallocated;
            let verdict = self.may_destroy(run, operand, taken).and_then(|()| {
                if !traits::may_overwrite(&run.launch.kernel, operand, result) {
                    Err((Obstacle::ReadElsewhere, Some(read)))
                } else if !preallocated && ty.bytes() < WORTH_OVERWRITING && self.pressure == MemoryPressure::Low {
                    Err((Obstacle::Small, Some(read)))
                } else {
                    Ok(())
                }
            });
            let own = tensor.replaces.is_some_and(|carried| self.allocation(carried) == allocation);
            match verdict {
                Ok(()) => best = best.max(Some((own, preallocated, std::cmp::Reverse(operand)))),
                Err(blocked) => nearest = nearest.max(blocked),
            }
        }
        best.map(|(.., operand)| operand.0).ok_or(nearest)
    }
}
