//! Running launches again, so that a region need not hold their results in between.
//!
//! Selection stores a value once or not at all. A backward pass wants a third way: to store it twice, each time
//! briefly. So the launches are replayed under a budget of bytes. When the next one has no room, the tensor that is
//! cheapest to do without is dropped, and is computed again, from whatever is still held, when it is next read.
//!
//! The replay only estimates memory, since it does not see aliases. Its caller drafts the result to learn the peak.

use std::collections::BTreeSet;

use super::order::{Ownership, on_demand};
use super::traits;
use crate::ir::regions::Slot;
use crate::ir::{AliasForm, Input};
use crate::kernel::Target;
use crate::select::{Choice, Global, GlobalId, Launch, Origin, Shortcut};

/// A replay that would run more than this many times the launches has too small a budget.
const MOST_GROWTH: usize = 4;
/// The tensors and launches that one replay may look at.
const MOST_WORK: usize = 50_000_000;
/// An operand this many times smaller than a tensor is not worth computing again for it, and is taken to be held.
const SMALL_OPERAND: usize = 16;
/// No tensor is dropped that is this many times smaller than the budget.
const NEGLIGIBLE: usize = 1024;

/// A place in the order that is replayed.
type Time = usize;

/// Which tensor is the cheapest to do without.
#[derive(Clone, Copy)]
pub(crate) enum Eviction {
    /// That with the least cost for each byte.
    ByBytes,
    /// That with the least cost for each byte and each launch until it is needed.
    ByBytesAndTime,
}

/// What every replay of a region starts from.
pub(crate) struct Recomputer<'a> {
    choice: &'a Choice,
    order: Vec<usize>,
    /// For each launch, the computed tensors that it reads, each after the one that it is a window on.
    operands: Vec<Vec<GlobalId>>,
    /// For each launch, the memory of its locals on all workers.
    locals: Vec<usize>,
    /// For each tensor, its launch, its own memory, and the windows on that.
    writer: Vec<usize>,
    bytes: Vec<usize>,
    windows: Vec<Vec<GlobalId>>,
    is_output: Vec<bool>,
}

/// One run of a launch.
struct Run {
    launch: usize,
    /// For each of its reads that is computed, the run that wrote it.
    sources: Vec<Option<usize>>,
}

struct Replay<'r, 'a> {
    region: &'r Recomputer<'a>,
    budget: usize,
    eviction: Eviction,
    now: Time,
    runs: Vec<Run>,
    /// For each tensor that is held, the run that wrote it.
    held: Vec<Option<usize>>,
    held_bytes: usize,
    /// The held tensors that may be dropped, unless a launch that waits has locked them.
    droppable: BTreeSet<GlobalId>,
    locks: Vec<usize>,
    /// Whether a tensor has been read since it was written. If not, to drop it only moves its launch.
    was_read: Vec<bool>,
    work: usize,
}

impl<'a> Recomputer<'a> {
    /// For one region of a program with these `inputs`.
    pub fn new(choice: &'a Choice, inputs: &[Input], target: &Target) -> Self {
        let ownership = |slot: Slot| match inputs.get(slot.0) {
            Some(input) if input.donated => Ownership::Preallocated,
            _ => Ownership::ReadOnly,
        };
        let count = choice.globals.len();
        let (mut root, mut is_output) = (Vec::from_iter(0..count), vec![false; count]);
        choice.outputs.iter().for_each(|&(output, _)| is_output[output] = true);
        let (mut writer, mut bytes, mut windows) = (vec![0; count], vec![0; count], vec![Vec::new(); count]);
        let (mut operands, mut locals) = (Vec::new(), Vec::new());
        for (number, launch) in choice.launches.iter().enumerate() {
            let reads = launch.reads.iter().flat_map(|&read| [root[read], read]);
            operands.push(reads.filter(|&read| choice.globals[read].origin == Origin::Computed).collect());
            locals.push(traits::local_bytes(&launch.kernel) * traits::workers(&launch.kernel, target));
            for &write in &launch.writes {
                writer[write] = number;
                let may_be_window = choice.globals[write].aliases.contains(&AliasForm::Window) && !is_output[write];
                if let (Some(Shortcut::Window(_)), &[source], true) =
                    (&launch.shortcut, &launch.reads[..], may_be_window)
                {
                    root[write] = root[source];
                    windows[root[source]].push(write);
                } else {
                    bytes[write] = choice.globals[write].ty.bytes();
                }
            }
        }
        let order = on_demand(choice, target, &ownership);
        Self { choice, order, operands, locals, writer, bytes, windows, is_output }
    }

    /// The region with the launches that `budget` calls for, unless they are too many to find or to be worth it.
    pub fn within(&self, budget: usize, eviction: Eviction) -> Option<Choice> {
        let count = self.bytes.len();
        let mut replay = Replay {
            region: self,
            budget,
            eviction,
            now: 0,
            runs: Vec::new(),
            held: vec![None; count],
            held_bytes: 0,
            droppable: BTreeSet::new(),
            locks: vec![0; count],
            was_read: vec![false; count],
            work: 0,
        };
        for (time, &launch) in self.order.iter().enumerate() {
            replay.now = time;
            replay.run(launch)?;
        }
        Some(self.choice_of(&replay.runs))
    }

    /// The first run of a launch whose results are used is that launch, and each later one a new launch.
    fn choice_of(&self, runs: &[Run]) -> Choice {
        let (mut is_used, mut has_run) = (vec![false; runs.len()], vec![false; self.order.len()]);
        for (number, run) in runs.iter().enumerate() {
            let is_first = !std::mem::replace(&mut has_run[run.launch], true);
            is_used[number] =
                is_first && self.choice.launches[run.launch].writes.iter().any(|&own| self.is_output[own]);
        }
        for (number, run) in runs.iter().enumerate().rev() {
            if is_used[number] {
                run.sources.iter().flatten().for_each(|&source| is_used[source] = true);
            }
        }
        has_run.fill(false);
        let (mut choice, mut launch_of) = (self.choice.clone(), vec![0; runs.len()]);
        for (number, run) in runs.iter().enumerate().filter(|&(number, _)| is_used[number]) {
            let original = &self.choice.launches[run.launch];
            let version = |(&read, source): (&GlobalId, &Option<usize>)| {
                let Some(source) = *source else { return read };
                let place = self.choice.launches[self.writer[read]].writes.iter().position(|&write| write == read);
                choice.launches[launch_of[source]].writes[place.unwrap_or(0)]
            };
            let reads = original.reads.iter().zip(&run.sources).map(version).collect();
            if std::mem::replace(&mut has_run[run.launch], true) {
                let writes = Vec::from_iter((choice.globals.len()..).take(original.writes.len()));
                let again = |own: &Global| Global { name: format!("{}.again", own.name), ..own.clone() };
                choice.globals.extend(original.writes.iter().map(|&write| again(&self.choice.globals[write])));
                launch_of[number] = choice.launches.len();
                choice.repeats.push((choice.launches.len(), run.launch));
                choice.launches.push(Launch { reads, writes, ..original.clone() });
            } else {
                launch_of[number] = run.launch;
                choice.launches[run.launch].reads = reads;
            }
            choice.order.push(launch_of[number]);
        }
        choice
    }
}

impl Replay<'_, '_> {
    /// Runs `launch`, after whatever its dropped operands need.
    fn run(&mut self, launch: usize) -> Option<()> {
        let region = self.region;
        // Each launch that waits, and how many of its operands it has locked.
        let mut waiting = vec![(launch, 0)];
        while let Some((launch, ready)) = waiting.pop() {
            match region.operands[launch].get(ready) {
                Some(&operand) if self.held[operand].is_some() => {
                    self.locks[operand] += 1;
                    waiting.push((launch, ready + 1));
                }
                Some(&operand) => waiting.extend([(launch, ready), (region.writer[operand], 0)]),
                None => self.start(launch),
            }
            if self.runs.len() > MOST_GROWTH * region.order.len() || self.work > MOST_WORK {
                return None;
            }
        }
        Some(())
    }

    /// Runs a launch that has locked its operands.
    fn start(&mut self, number: usize) {
        let (region, launch) = (self.region, &self.region.choice.launches[number]);
        self.make_room(region.locals[number] + launch.writes.iter().map(|&write| region.bytes[write]).sum::<usize>());
        for &operand in &region.operands[number] {
            self.locks[operand] -= 1;
            self.was_read[operand] = true;
        }
        for &write in &launch.writes {
            if self.held[write].is_none() {
                (self.held[write], self.was_read[write]) = (Some(self.runs.len()), false);
                self.held_bytes += region.bytes[write];
                self.droppable.extend((!region.is_output[write] && region.bytes[write] > 0).then_some(write));
            }
        }
        self.runs.push(Run { launch: number, sources: launch.reads.iter().map(|&read| self.held[read]).collect() });
    }

    fn make_room(&mut self, bytes: usize) {
        while self.held_bytes + bytes > self.budget && self.work <= MOST_WORK {
            let needs = self.needs();
            let unlocked = Vec::from_iter(self.droppable.iter().copied().filter(|&tensor| self.locks[tensor] == 0));
            let dead = Vec::from_iter(unlocked.iter().copied().filter(|&tensor| needs[tensor].is_none()));
            if !dead.is_empty() {
                dead.into_iter().for_each(|tensor| self.evict(tensor));
                continue;
            }
            let losses = unlocked.into_iter().filter_map(|tensor| Some((self.loss(tensor, &needs)?, tensor)));
            match losses.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, tensor)) => self.evict(tensor),
                // The peak is this high anyway, so nothing later need be dropped for less.
                None => self.budget = self.held_bytes + bytes,
            }
        }
    }

    fn evict(&mut self, tensor: GlobalId) {
        self.droppable.remove(&tensor);
        self.held_bytes -= self.region.bytes[tensor];
        self.held[tensor] = None;
        self.region.windows[tensor].iter().for_each(|&window| self.held[window] = None);
    }

    /// The first and the last time from now on at which each tensor is read, for a dropped tensor's sake too.
    fn needs(&mut self) -> Vec<Option<[Time; 2]>> {
        let region = self.region;
        let mut needs: Vec<Option<[Time; 2]>> = vec![None; region.bytes.len()];
        for (time, &launch) in region.order.iter().enumerate().rev() {
            let dropped = region.choice.launches[launch].writes.iter().filter(|&&write| self.held[write].is_none());
            let when =
                if time >= self.now { Some(time) } else { dropped.filter_map(|&own| Some(needs[own]?[0])).min() };
            let Some(when) = when else { continue };
            for &operand in &region.operands[launch] {
                let [first, last] = needs[operand].unwrap_or([when; 2]);
                needs[operand] = Some([first.min(when), last.max(when)]);
            }
        }
        self.work += region.order.len();
        needs
    }

    /// What dropping `tensor` loses for what it gains, if it may be dropped.
    fn loss(&mut self, tensor: GlobalId, needs: &[Option<[Time; 2]>]) -> Option<f64> {
        let (region, [next, _]) = (self.region, needs[tensor]?);
        let (bytes, writer) = (region.bytes[tensor], region.writer[tensor]);
        if next == self.now || bytes < self.budget / NEGLIGIBLE || region.choice.globals[tensor].pinned {
            return None;
        }
        let is_there = |operand: GlobalId| {
            let is_small = region.bytes[operand] * SMALL_OPERAND <= bytes;
            needs[operand].is_some_and(|[_, last]| last >= next)
                || (self.held[operand].is_some() && (is_small || region.is_output[operand]))
        };
        let (mut launches, mut pending) = (BTreeSet::from([writer]), vec![writer]);
        while let Some(launch) = pending.pop() {
            let missing = region.operands[launch].iter().filter(|&&operand| !is_there(operand));
            pending.extend(missing.map(|&operand| region.writer[operand]).filter(|&new| launches.insert(new)));
        }
        self.work += launches.len();
        let only_moves = region.choice.launches[writer].writes == [tensor] && !self.was_read[tensor];
        let repeated = launches.into_iter().filter(|&launch| launch != writer || !only_moves);
        let cost: f64 = repeated.map(|launch| region.choice.launches[launch].cost).sum();
        Some(match self.eviction {
            Eviction::ByBytes => cost / bytes as f64,
            Eviction::ByBytesAndTime => cost / bytes as f64 / (next - self.now) as f64,
        })
    }
}
