//! Where each buffer of a plan lies at run time: at an offset from one of the driver's bases.
//!
//! The plan puts outputs in the arena. Here each gets a base of its own, so that it, and whatever borrows
//! its memory, is written straight into the caller's. Inside a loop, the memories that it swaps have bases too.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::plan::{BufferId, Carried, Home, Plan};

/// The bases that `runtime/tables.h` names.
const ARENA: usize = 0;
const WEIGHTS: usize = 1;
const FIRST_INPUT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub base: usize,
    pub offset: usize,
}

/// A run of planned memory that has a base of its own.
#[derive(Clone, Copy)]
struct Region {
    bytes: usize,
    base: usize,
}

/// Regions that do not overlap, by where the plan has them start.
type Regions = BTreeMap<(Home, usize), Region>;

/// One of the memories that trade places at a loop's back edge.
pub(super) struct Swap {
    pub home: Place,
    pub bytes: usize,
    /// Which of the loop's memories it becomes for the next trip.
    pub takes: usize,
}

pub(super) struct Addresses<'a> {
    plan: &'a Plan,
    weight_offsets: &'a [usize],
    /// The outputs' regions, and then those of each open loop, outermost first.
    scopes: Vec<Regions>,
    /// How many bases there are so far.
    pub bases: usize,
}

impl<'a> Addresses<'a> {
    pub fn new(plan: &'a Plan, weight_offsets: &'a [usize]) -> Self {
        let first_output = FIRST_INPUT + plan.inputs.len();
        let mut outputs = Regions::new();
        for (number, &(_, id)) in plan.outputs().iter().enumerate() {
            let (placement, bytes) = (&plan.placements()[id.0], plan.buffer(id).bytes());
            if placement.home == Home::Arena && bytes > 0 {
                outputs.insert((Home::Arena, placement.offset), Region { bytes, base: first_output + number });
            }
        }
        // An output that some buffer only partly overlaps stays in the arena, and is copied out.
        for (buffer, placement) in plan.buffers().iter().zip(plan.placements()) {
            if placement.home != Home::Arena || buffer.bytes() == 0 {
                continue;
            }
            let (start, end) = (placement.offset, placement.offset + buffer.bytes());
            while let Some((&(home, from), region)) = outputs.range(..(Home::Arena, end)).next_back() {
                let to = from + region.bytes;
                if to <= start || (from <= start && end <= to) {
                    break;
                }
                outputs.remove(&(home, from));
            }
        }
        Self { plan, weight_offsets, scopes: vec![outputs], bases: first_output + plan.outputs().len() }
    }

    /// Where a buffer lies, inside the loops that are open now.
    pub fn of(&self, id: BufferId) -> Place {
        let (home, offset) = self.planned(id);
        for regions in self.scopes.iter().rev() {
            if let Some((&(_, start), region)) = regions.range((home, 0)..=(home, offset)).next_back()
                && offset - start < region.bytes
            {
                return Place { base: region.base, offset: offset - start };
            }
        }
        match home {
            Home::Arena | Home::Instances => Place { base: ARENA, offset },
            Home::Input(input) => Place { base: FIRST_INPUT + input, offset },
            Home::Weight(weight) => Place { base: WEIGHTS, offset: self.weight_offsets[weight] + offset },
        }
    }

    /// The bytes at the arena's start that outputs have to themselves, and so that a run need not touch.
    pub fn unused_bytes(&self) -> usize {
        let used = self.plan.buffers().iter().filter(|buffer| buffer.bytes() > 0);
        let in_arena = used.filter(|buffer| self.planned(buffer.id).0 == Home::Arena).map(|buffer| self.of(buffer.id));
        in_arena.filter(|place| place.base == ARENA).map(|place| place.offset).min().unwrap_or(self.plan.arena_bytes())
    }

    /// Opens a loop. It gives the memories that the loop swaps, and how many of them, the first, hold carried values.
    pub fn enter_loop(&mut self, carried: &[Carried]) -> (Vec<Swap>, usize) {
        let carried = Vec::from_iter(carried.iter().filter(|value| self.plan.buffer(value.current).bytes() > 0));
        let (mut regions, mut swaps) = (Regions::new(), Vec::new());
        let mut number = |id: BufferId| {
            let bytes = self.plan.buffer(id).bytes();
            let region = regions.entry(self.planned(id)).or_insert_with(|| {
                swaps.push(Swap { home: self.of(id), bytes, takes: 0 });
                Region { bytes, base: self.bases + swaps.len() - 1 }
            });
            region.base - self.bases
        };
        for value in &carried {
            number(value.current);
        }
        let takes: Vec<usize> = carried.iter().map(|value| number(value.next)).collect();
        let taker: FxHashMap<usize, usize> = takes.iter().copied().zip(0..).collect();
        for (memory, swap) in swaps.iter_mut().enumerate() {
            // A spare memory gets the place that its chain of moves leaves empty.
            let chain = std::iter::successors(Some(memory), |memory| taker.get(memory).copied());
            swap.takes = takes.get(memory).copied().or_else(|| chain.last()).unwrap_or(memory);
        }
        self.bases += swaps.len();
        self.scopes.push(regions);
        (swaps, carried.len())
    }

    pub fn leave_loop(&mut self) {
        self.scopes.pop();
    }

    fn planned(&self, id: BufferId) -> (Home, usize) {
        let placement = &self.plan.placements()[id.0];
        (placement.home, placement.offset)
    }
}
