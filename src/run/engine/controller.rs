//! The controller: it steps through the blocks, and knows where each buffer is.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::launch::Prepared;
use super::memory::{Memory, View};
use crate::ir::Tensor;
use crate::loops::Clipping;
use crate::plan::{BlockId, BufferId, Carried, Home, Plan, Step, Terminator};
use crate::{Error, Result};

/// The widest element; each donated input starts at a multiple of it.
const ALIGNMENT: usize = 8;

/// `point` has the run-time sizes, which the last of `inputs` then holds too.
pub(super) fn run(plan: &Plan, weights: &[Tensor], inputs: &[Tensor], point: &[i64]) -> Result<Vec<Tensor>> {
    let mut end = plan.arena_bytes();
    let mut reserve = |bytes: usize| {
        let start = end.next_multiple_of(ALIGNMENT);
        end = start + bytes;
        start
    };
    let donated = plan.inputs.iter().map(|input| input.donated.then(|| reserve(input.ty.bytes()))).collect();
    let (memory, kernels) = (Memory::new(end)?, plan.kernels.iter().map(|kernel| Prepared::new(kernel)).collect());
    let results = plan.launches().map(|launch| launch.writes.first().copied());
    let clippings = results.zip(plan.clippings()).collect();
    let mut controller =
        Controller { plan, weights, inputs, point, clippings, memory, donated, kernels, loops: Vec::new() };
    for (number, input) in inputs.iter().enumerate().filter(|&(number, _)| plan.inputs[number].donated) {
        let (from, to) = (View::Fixed(input.bytes(), input.dtype().size()), controller.view(BufferId(number)));
        (0..input.ty().elements()).for_each(|at| to.set(at, from.get(at)));
    }
    controller.sequence(BlockId(0))?;
    plan.outputs().iter().map(|&(_, output)| controller.tensor(output)).collect()
}

struct Controller<'a> {
    plan: &'a Plan,
    weights: &'a [Tensor],
    inputs: &'a [Tensor],
    point: &'a [i64],
    /// Each launch's, by its first result.
    clippings: FxHashMap<Option<BufferId>, Clipping>,
    memory: Memory,
    /// Where each donated input starts in memory.
    donated: Vec<Option<usize>>,
    kernels: Vec<Prepared<'a>>,
    /// The open loops, outermost first.
    loops: Vec<Swaps>,
}

/// The memories of a loop's carried and next buffers, which trade places at the back edge.
#[derive(Default)]
struct Swaps {
    /// The number of the memory that is planned to start at each address. Carried ones come first.
    planned: BTreeMap<usize, usize>,
    bytes: Vec<usize>,
    /// Where each memory starts now.
    actual: Vec<usize>,
    /// For each memory, the one whose place it takes at the back edge.
    takes: Vec<usize>,
}

impl Controller<'_> {
    /// A buffer's planned address in memory, or else the caller's bytes from its start on.
    fn planned(&self, id: BufferId) -> Result<usize, &[u8]> {
        let placement = &self.plan.placements()[id.0];
        match placement.home {
            Home::Input(input) => match self.donated[input] {
                Some(start) => Ok(start + placement.offset),
                None => Err(&self.inputs[input].bytes()[placement.offset..]),
            },
            Home::Weight(weight) => Err(&self.weights[weight].bytes()[placement.offset..]),
            Home::Arena | Home::Instances => Ok(placement.offset),
        }
    }

    fn actual(&self, planned: usize) -> usize {
        let moved = |swaps: &Swaps| {
            let (start, &number) = swaps.planned.range(..=planned).next_back()?;
            (planned - start < swaps.bytes[number]).then(|| swaps.actual[number] + (planned - start))
        };
        self.loops.iter().rev().find_map(moved).unwrap_or(planned)
    }

    fn view(&self, id: BufferId) -> View<'_> {
        let buffer = self.plan.buffer(id);
        match self.planned(id) {
            Ok(planned) => self.memory.view(self.actual(planned), buffer.bytes(), buffer.dtype.size()),
            Err(bytes) => View::Fixed(&bytes[..buffer.bytes()], buffer.dtype.size()),
        }
    }

    fn tensor(&self, id: BufferId) -> Result<Tensor> {
        let (ty, view) = (self.plan.buffer(id).ty(), self.view(id));
        let mut data = Tensor::allocate(&ty)?;
        match ty.dtype.size() {
            4 => (0..ty.elements()).for_each(|at| data.extend_from_slice(&(view.get(at) as u32).to_le_bytes())),
            size => (0..ty.elements()).for_each(|at| data.extend_from_slice(&view.get(at).to_le_bytes()[..size])),
        }
        Tensor::from_bytes(ty, data)
    }

    /// Runs from `id` to the return, or to the end of the branch or the loop's body that it starts.
    fn sequence(&mut self, mut id: BlockId) -> Result<()> {
        let (plan, blocks) = (self.plan, &self.plan.fabric().blocks);
        loop {
            // A window and a reservation are facts about addresses, with nothing to do.
            for step in &blocks[id.0].steps {
                if let Step::Launch(launch) = step {
                    let needed = (&self.clippings[&launch.writes.first().copied()], self.point);
                    let outcome = self.kernels[launch.kernel].launch(plan, launch, needed, &|id| self.view(id));
                    let name = || launch.writes.first().map_or("", |&write| &plan.buffer(write).name);
                    outcome.map_err(|error: Error| error.at(format_args!("computing `{}`", name())))?;
                }
            }
            id = match blocks[id.0].terminator {
                Terminator::Jump(to) if to > id && matches!(blocks[to.0].terminator, Terminator::Loop { .. }) => to,
                Terminator::Jump(_) | Terminator::Return(_) => return Ok(()),
                Terminator::Branch { condition, targets, join, .. } => {
                    self.sequence(targets[usize::from(self.view(condition).get(0) == 0)])?;
                    join
                }
                Terminator::Loop { counter, count, condition, ref carried, body, exit } => {
                    self.repeat(counter, count, condition.map(|number| carried[number].current), carried, body)?;
                    exit
                }
            };
        }
    }

    fn repeat(
        &mut self,
        counter: BufferId,
        count: Option<BufferId>,
        condition: Option<BufferId>,
        carried: &[Carried],
        body: BlockId,
    ) -> Result<()> {
        let count = count.map_or(i64::MAX, |count| self.view(count).get(0) as i64);
        let (swaps, kept) = self.swaps(carried);
        let (homes, depth) = (swaps.actual[..kept].to_vec(), self.loops.len());
        self.loops.push(swaps);
        for trip in 0..count {
            if condition.is_some_and(|condition| self.view(condition).get(0) == 0) {
                break;
            }
            self.view(counter).set(0, trip as u64);
            self.sequence(body)?;
            let swaps = &mut self.loops[depth];
            swaps.actual = swaps.takes.iter().map(|&other| swaps.actual[other]).collect();
        }
        // The code after the loop has fixed addresses, so each result that ended elsewhere moves once.
        let Swaps { bytes, mut actual, .. } = self.loops.pop().unwrap_or_default();
        for (number, home) in homes.into_iter().enumerate() {
            if actual[number] != home {
                let size = 1 << (home | actual[number] | bytes[number] | ALIGNMENT).trailing_zeros();
                let [a, b] = [home, actual[number]].map(|start| self.memory.view(start, bytes[number], size));
                for at in 0..bytes[number] / size {
                    let displaced = a.get(at);
                    a.set(at, b.get(at));
                    b.set(at, displaced);
                }
                let other = actual.iter().position(|&start| start == home).unwrap_or(number);
                actual.swap(number, other);
            }
        }
        Ok(())
    }

    /// The swaps of a loop as it starts, and how many of its memories hold carried values.
    fn swaps(&self, carried: &[Carried]) -> (Swaps, usize) {
        let mut swaps = Swaps::default();
        let mut number = |id: BufferId| {
            let (start, bytes) = (self.planned(id).ok()?, self.plan.buffer(id).bytes());
            (bytes > 0).then(|| {
                *swaps.planned.entry(start).or_insert_with(|| {
                    swaps.bytes.push(bytes);
                    swaps.actual.push(self.actual(start));
                    swaps.bytes.len() - 1
                })
            })
        };
        let kept = carried.iter().filter_map(|carried| number(carried.current)).count();
        swaps.takes = carried.iter().filter_map(|carried| number(carried.next)).collect();
        // A next buffer with memory of its own gets the place that its chain of moves leaves empty.
        let taker: FxHashMap<usize, usize> = swaps.takes.iter().copied().zip(0..).collect();
        for spare in kept..swaps.bytes.len() {
            let chain = std::iter::successors(Some(spare), |memory| taker.get(memory).copied());
            swaps.takes.extend(chain.last());
        }
        (swaps, kept)
    }
}
