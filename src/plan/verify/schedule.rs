//! Checking the schedule, by walking every path through it over a model of memory.
//!
//! A write destroys each value that it overlaps, and reading a destroyed value is an error. So live
//! buffers never overlap, whatever the plan says about aliases.

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::{Extent, Extents, Memory};
use super::{known, launch, named};
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::limits::MAX_NESTING;
use crate::ir::{AliasForm, DType};
use crate::plan::{
    BlockId, BufferId, BufferRole, Carried, Guard, Home, Launch, MemSpace, Plan, Step, StepId, Terminator,
};

pub(super) fn check(plan: &Plan) -> Result<()> {
    let count = plan.buffers.len();
    let mut walk = Walk {
        plan,
        memory: Memory::new(plan),
        here: StepId(BlockId(0), 0),
        next_block: 0,
        made: vec![false; count],
        guarded: vec![false; count],
        readers: vec![Vec::new(); count],
        reads: Vec::new(),
        unfinished: FxHashMap::default(),
        swapped: Vec::new(),
    };
    for id in 0..plan.inputs.len() + plan.weights.len() {
        walk.made[id] = true;
        walk.memory.fill(BufferId(id));
    }
    walk.function().map_err(|error| error.at(walk.here))?;
    let unguarded = plan.buffers.iter().find(|buffer| buffer.alias_of.is_some() && !walk.guarded[buffer.id.0]);
    unguarded.map_or(Ok(()), |buffer| bail!(Invalid, "{} is an alias without a guard", named(plan, buffer.id)))
}

struct Walk<'p> {
    plan: &'p Plan,
    memory: Memory<'p>,
    here: StepId,
    /// Blocks must lie in the order in which they are walked, which rules out unstructured flow.
    next_block: usize,
    made: Vec<bool>,
    /// Whether each buffer's guard has been passed.
    guarded: Vec<bool>,
    /// For each buffer that is no window, the launches so far that read it or a window on it.
    readers: Vec<Vec<StepId>>,
    /// Every read so far, windows resolved.
    reads: Vec<BufferId>,
    /// For each reserved whole that is not complete, its parts so far and the bytes still missing.
    unfinished: FxHashMap<BufferId, (Extents, usize)>,
    /// For each open loop, the memory that it swaps.
    swapped: Vec<Extents>,
}

impl<'p> Walk<'p> {
    fn name(&self, id: BufferId) -> String {
        named(self.plan, id)
    }

    fn function(&mut self) -> Result<()> {
        let Terminator::Return(returned) = self.sequence(BlockId(0), 0)? else {
            bail!(Invalid, "it jumps to no loop or join");
        };
        ensure!(self.next_block == self.plan.fabric.blocks.len(), "blocks follow the return");
        ensure!(returned.iter().eq(self.plan.outputs.iter().map(|(_, id)| id)), "it does not return the outputs");
        self.hand_over(returned)
    }

    /// Walks from `first` to a return, or to a jump that is not into a loop, and gives that.
    fn sequence(&mut self, first: BlockId, depth: usize) -> Result<&'p Terminator> {
        ensure!(depth <= MAX_NESTING, "control flow is nested deeper than the limit of {MAX_NESTING}");
        let blocks = &self.plan.fabric.blocks;
        let is_header = |id: &BlockId| matches!(blocks.get(id.0).map(|b| &b.terminator), Some(Terminator::Loop { .. }));
        let (mut id, mut jumped) = (first, false);
        loop {
            let terminator = self.block(id)?;
            id = match terminator {
                Terminator::Jump(to) if to.0 == self.next_block && is_header(to) => *to,
                Terminator::Jump(_) | Terminator::Return(_) => return Ok(terminator),
                Terminator::Branch { condition, targets, join, yields, results } => {
                    self.read_scalar(*condition, DType::Bool)?;
                    self.branches(*targets, *join, yields, results, depth)?;
                    *join
                }
                Terminator::Loop { counter, count, condition, carried, body, exit } => {
                    ensure!(jumped && blocks[id.0].steps.is_empty(), "a loop's header is not a block of its own");
                    ensure!(count.is_some() || condition.is_some(), "a loop has no count and no condition");
                    count.map_or(Ok(()), |count| self.read_scalar(count, DType::I64))?;
                    self.enter_loop(*counter, carried)?;
                    if let Some(number) = *condition {
                        ensure!(number < carried.len(), "a loop's condition is not one of its carried values");
                        self.read_scalar(carried[number].current, DType::Bool)?;
                    }
                    self.loop_body(id, *body, carried, depth)?;
                    *exit
                }
            };
            jumped = matches!(terminator, Terminator::Jump(_));
        }
    }

    fn block(&mut self, id: BlockId) -> Result<&'p Terminator> {
        let Some(block) = self.plan.fabric.blocks.get(id.0).filter(|_| id.0 == self.next_block) else {
            bail!(Invalid, "block {} is missing or out of order", id.0);
        };
        self.next_block += 1;
        block.buffers.iter().try_for_each(|&buffer| known(self.plan, buffer).map(drop))?;
        let mut guards: Vec<&Guard> = block.guards.iter().collect();
        guards.sort_by_key(|guard| guard.step);
        let mut guards = guards.into_iter().peekable();
        for number in 0..=block.steps.len() {
            self.here = StepId(id, number);
            while let Some(guard) = guards.next_if(|guard| guard.step == number) {
                self.guard(guard, block.steps.get(number))?;
            }
            block.steps.get(number).map_or(Ok(()), |step| self.step(step))?;
        }
        ensure!(guards.next().is_none(), "a guard names no step");
        ensure!(self.unfinished.is_empty(), "the block ends before all parts of a reserved buffer are written");
        Ok(&block.terminator)
    }

    /// A guard must wait for every reader of what its alias destroys, and only for earlier steps.
    fn guard(&mut self, guard: &Guard, step: Option<&Step>) -> Result<()> {
        let id = known(self.plan, guard.buffer)?.id;
        let Some(alias) = self.plan.alias(id) else { bail!(Invalid, "{} has a guard but no alias", self.name(id)) };
        self.guarded[id.0] = true;
        ensure!(
            guard.after.iter().all(|&step| step < self.here),
            "the guard of {} waits for a later step",
            self.name(id)
        );
        let destroyed = match alias.form {
            AliasForm::Borrow => id,
            AliasForm::Overwrite | AliasForm::InPlace if self.plan.buffer(id).space == MemSpace::Global => {
                let writes = matches!(step, Some(Step::Launch(launch)) if launch.writes.contains(&id));
                ensure!(writes, "the guard of {} is not on the step that writes it", self.name(id));
                self.memory.owner(alias.donor)
            }
            _ => return Ok(()),
        };
        let awaited: FxHashSet<&StepId> = guard.after.iter().collect();
        if let Some(reader) = self.readers[destroyed.0].iter().find(|reader| !awaited.contains(reader)) {
            let (buffer, destroyed) = (self.name(id), self.name(destroyed));
            bail!(Invalid, "the guard of {buffer} does not wait for {reader}, which reads {destroyed}");
        }
        if alias.form == AliasForm::Borrow {
            ensure!(self.made[id.0], "the guard of {} comes before it is written", self.name(id));
            self.memory.forget(id);
        }
        Ok(())
    }

    fn read(&mut self, id: BufferId) -> Result<()> {
        ensure!(known(self.plan, id)?.space == MemSpace::Global, "{} is read outside its launch", self.name(id));
        ensure!(
            self.made[id.0] && !self.unfinished.contains_key(&id),
            "{} is read before it is written",
            self.name(id)
        );
        ensure!(self.memory.holds(id), "{} is read, but its memory holds another value by then", self.name(id));
        self.reads.push(self.memory.owner(id));
        Ok(())
    }

    fn read_scalar(&mut self, id: BufferId, dtype: DType) -> Result<()> {
        self.read(id)?;
        self.scalar(id, dtype)
    }

    fn scalar(&self, id: BufferId, dtype: DType) -> Result<()> {
        let buffer = known(self.plan, id)?;
        ensure!(buffer.dtype == dtype && buffer.kind.elements == 1, "{} is not one {dtype}", self.name(id));
        Ok(())
    }

    fn writable(&self, id: BufferId) -> Result<()> {
        let writable = match self.plan.placements[id.0].home {
            Home::Arena => true,
            Home::Input(input) => self.plan.inputs[input].donated,
            Home::Weight(_) | Home::Instances => false,
        };
        ensure!(writable, "{} lies in a weight, or in an input that is not donated", self.name(id));
        Ok(())
    }

    /// Notes that a buffer is made here, which may have an alias of one of these forms.
    fn make(&mut self, id: BufferId, forms: &[AliasForm]) -> Result<()> {
        known(self.plan, id)?;
        ensure!(!std::mem::replace(&mut self.made[id.0], true), "{} is written twice", self.name(id));
        let fits = self.plan.alias(id).is_none_or(|alias| forms.contains(&alias.form));
        ensure!(fits, "the alias of {} does not fit the step that makes it", self.name(id));
        Ok(())
    }

    /// Destroys what lies in a buffer's memory.
    fn clear(&mut self, id: BufferId) -> Result<()> {
        self.writable(id)?;
        let (plan, extent) = (self.plan, Extent::of(self.plan, id));
        let mut swapped = self.swapped.iter().flat_map(|swapped| swapped.meeting(extent));
        let whole = swapped.all(|carried| Extent::of(plan, carried).contains(extent));
        ensure!(whole, "{} lies partly in memory that a loop swaps", self.name(id));
        let borrows = |id| plan.alias(id).is_some_and(|alias| alias.form == AliasForm::Borrow);
        let early = |&other: &BufferId| borrows(other) && !borrows(id) && !self.guarded[other.0];
        let Some(borrower) = self.memory.clear(id).into_iter().find(early) else { return Ok(()) };
        bail!(
            Invalid,
            "{} takes the memory that {} borrowed without passing its guard",
            self.name(id),
            self.name(borrower)
        )
    }

    fn write(&mut self, id: BufferId, forms: &[AliasForm]) -> Result<()> {
        self.make(id, forms)?;
        self.clear(id)?;
        self.memory.fill(id);
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match *step {
            Step::Launch(ref launch) => self.launch(launch),
            Step::Window(id) => {
                self.make(id, &[AliasForm::Window])?;
                let Some(alias) = self.plan.alias(id) else {
                    bail!(Invalid, "{} is a window on nothing", self.name(id))
                };
                self.read(alias.donor)?;
                ensure!(alias.donor != id, "{} is a window on itself", self.name(id));
                self.memory.open_window(id, alias.donor);
                Ok(())
            }
            Step::Reserve(id) => {
                self.write(id, &[AliasForm::Borrow])?;
                self.unfinished.insert(id, (Extents::default(), self.plan.buffer(id).bytes()));
                Ok(())
            }
        }
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let plan = self.plan;
        launch.reads.iter().try_for_each(|&read| self.read(read))?;
        launch::check(plan, launch)?;
        // All of these are in use at once, so none may destroy another.
        let mut in_use: Vec<BufferId> = launch.reads.clone();
        for &write in &launch.writes {
            let alias = plan.alias(write).filter(|alias| alias.form != AliasForm::Borrow);
            match alias {
                Some(alias) if alias.form == AliasForm::Assemble => self.write_part(write, alias.donor)?,
                _ => self.write(write, &[AliasForm::Overwrite, AliasForm::InPlace, AliasForm::Borrow])?,
            }
            in_use.retain(|&read| alias.is_none_or(|alias| alias.form == AliasForm::Assemble || alias.donor != read));
        }
        let target =
            |&write: &BufferId| plan.alias(write).filter(|a| a.form == AliasForm::Assemble).map_or(write, |a| a.donor);
        in_use.extend(launch.writes.iter().map(target));
        for instance in launch.locals.iter().flat_map(|local| (1..=launch.workers).map(|n| BufferId(local.0 + n))) {
            if plan.alias(instance).is_none() {
                self.write(instance, &[])?;
                in_use.push(instance);
            }
        }
        if let Some(&lost) = in_use.iter().find(|&&id| !self.memory.holds(id)) {
            bail!(Invalid, "{} overlaps another buffer that the launch writes", self.name(lost));
        }
        launch.reads.iter().for_each(|&read| self.readers[self.memory.owner(read).0].push(self.here));
        Ok(())
    }

    fn write_part(&mut self, part: BufferId, whole: BufferId) -> Result<()> {
        self.make(part, &[AliasForm::Assemble])?;
        let extent = Extent::of(self.plan, part);
        let open = self.unfinished.get_mut(&whole).filter(|(parts, _)| parts.meeting(extent).next().is_none());
        if let Some((parts, missing)) = open {
            parts.insert(extent, part);
            *missing -= extent.end - extent.start;
            if *missing == 0 {
                self.unfinished.remove(&whole);
            }
        } else {
            ensure!(extent.is_empty(), "{} is no unwritten part of a reserved buffer", self.name(part));
        }
        Ok(())
    }

    /// Checks that each of `buffers` has writable memory of its own, to give to a loop, a join or the caller.
    fn hand_over(&mut self, buffers: &[BufferId]) -> Result<()> {
        let mut owners = FxHashSet::default();
        for &id in buffers {
            self.read(id)?;
            self.writable(id)?;
            let owner = self.memory.owner(id);
            let own = owners.insert(owner) && self.plan.buffer(owner).kind.role != BufferRole::Counter;
            ensure!(own, "{} is handed over, but shares its memory", self.name(id));
        }
        Ok(())
    }

    /// Checks that `to` can take over the value of `from`; if `in_place`, with nothing moved.
    fn follows(&self, from: BufferId, to: BufferId, in_place: bool) -> Result<()> {
        let (a, b) = (known(self.plan, from)?, known(self.plan, to)?);
        let there = !in_place || a.bytes() == 0 || Extent::of(self.plan, from) == Extent::of(self.plan, to);
        let same = (a.dtype, &a.kind.shape, a.space) == (b.dtype, &b.kind.shape, b.space);
        ensure!(same && there, "{} and {} differ in type or place", self.name(from), self.name(to));
        Ok(())
    }

    fn branches(
        &mut self,
        targets: [BlockId; 2],
        join: BlockId,
        yields: &[Vec<BufferId>; 2],
        results: &[BufferId],
        depth: usize,
    ) -> Result<()> {
        let mut destroyed = Vec::new();
        for (target, yields) in targets.into_iter().zip(yields) {
            let mark = self.memory.mark();
            ensure!(*self.sequence(target, depth + 1)? == Terminator::Jump(join), "a branch does not end at its join");
            ensure!(yields.len() == results.len(), "a branch yields the wrong number of values");
            self.hand_over(yields)?;
            yields.iter().zip(results).try_for_each(|(&from, &to)| self.follows(from, to, true))?;
            destroyed.extend(self.memory.rewind(mark));
        }
        destroyed.into_iter().for_each(|id| self.memory.forget(id));
        results.iter().try_for_each(|&result| self.write(result, &[]))
    }

    fn enter_loop(&mut self, counter: BufferId, carried: &[Carried]) -> Result<()> {
        self.hand_over(&Vec::from_iter(carried.iter().map(|carried| carried.initial)))?;
        let mut swapped = Extents::default();
        for &Carried { initial, current, next, result } in carried {
            self.follows(initial, current, true)?;
            self.follows(initial, result, true)?;
            self.follows(next, current, false)?;
            self.write(current, &[])?;
            swapped.insert(Extent::of(self.plan, current), current);
        }
        for next in carried.iter().map(|carried| carried.next) {
            let extent = Extent::of(self.plan, next);
            let shared = swapped.meeting(extent).next().map(|other| Extent::of(self.plan, other));
            ensure!(shared.is_none_or(|other| other == extent), "{} partly overlaps a carried buffer", self.name(next));
            if shared.is_none() {
                self.clear(next)?;
                swapped.insert(extent, next);
            }
        }
        self.scalar(counter, DType::I64)?;
        let apart = swapped.meeting(Extent::of(self.plan, counter)).next().is_none();
        ensure!(apart, "{} overlaps a carried buffer", self.name(counter));
        self.swapped.push(swapped);
        self.write(counter, &[])
    }

    fn loop_body(&mut self, header: BlockId, body: BlockId, carried: &[Carried], depth: usize) -> Result<()> {
        let (mark, first_read) = (self.memory.mark(), self.reads.len());
        ensure!(
            *self.sequence(body, depth + 1)? == Terminator::Jump(header),
            "a loop's body does not end at its header"
        );
        self.hand_over(&Vec::from_iter(carried.iter().map(|carried| carried.next)))?;
        let mut destroyed: FxHashSet<BufferId> = self.memory.rewind(mark).into_iter().collect();
        for carried in carried {
            destroyed.remove(&carried.current);
        }
        if let Some(&lost) = self.reads[first_read..].iter().find(|read| destroyed.contains(read)) {
            bail!(Invalid, "{} is overwritten in a loop whose next trip reads it", self.name(lost));
        }
        destroyed.into_iter().for_each(|id| self.memory.forget(id));
        self.swapped.pop();
        carried.iter().try_for_each(|carried| self.write(carried.result, &[]))
    }
}
