//! The states of a sweep after one visit: the cheapest for each set of needs, cut down to a width.
//!
//! Needing fewer classes never costs more. So a state is dropped, exactly, when another needs a subset at no more
//! cost, and forgetting a state's needs can only lower the final cost.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::budget::Meter;

/// The most classes that a state can need: one bit each.
const SLOTS: usize = u128::BITS as usize;
/// Looking for dominated states does not pay among this few.
const FEW_STATES: usize = 12;
/// A state is compared with at most this many others for each class that it needs.
const RIVALS: usize = 256;
/// The steps charged for one look-up of a state, and for sorting one.
const HASH_STEPS: usize = 3;
const SORT_STEPS: usize = 8;

/// Which way a pass errs where it cannot be exact.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Upper,
    Lower,
}

#[derive(Clone, Copy)]
pub struct State {
    pub set: u128,
    pub cost: f64,
    /// The last recorded decision, and one made since.
    pub trail: usize,
    pub node: usize,
}

pub struct Layer {
    side: Side,
    pub width: usize,
    /// Whether the width has ever been enforced.
    pub crowded: bool,
    states: Vec<State>,
    index: FxHashMap<u128, usize>,
    /// Scratch space for finding dominated states.
    filed: Vec<Vec<u128>>,
    /// The height of the class in each slot.
    heights: [f64; SLOTS],
}

impl Layer {
    pub fn new(side: Side) -> Self {
        let (states, index, filed) = (Vec::new(), FxHashMap::default(), vec![Vec::new(); SLOTS + 1]);
        Self { side, width: FEW_STATES, crowded: false, states, index, filed, heights: [0.0; SLOTS] }
    }

    /// Records the height of the class that holds `bit`, if any does.
    pub fn note(&mut self, bit: u128, height: f64) {
        if bit != 0 {
            self.heights[bit.trailing_zeros() as usize] = height;
        }
    }

    pub fn offer(&mut self, state: State, meter: &mut Meter) {
        meter.charge(HASH_STEPS);
        self.insert(state);
        // Only memory is at stake here, so leave room for the states that a lower pass cannot merge.
        if self.states.len() > 8 * self.width + 2 * SLOTS {
            let mut states = Vec::new();
            self.finish(&mut states, meter);
            states.into_iter().for_each(|state| self.insert(state));
        }
    }

    fn insert(&mut self, state: State) {
        match self.index.entry(state.set) {
            Entry::Vacant(entry) => {
                entry.insert(self.states.len());
                self.states.push(state);
            }
            Entry::Occupied(entry) if state.cost < self.states[*entry.get()].cost => self.states[*entry.get()] = state,
            Entry::Occupied(_) => {}
        }
    }

    /// Moves the surviving states to `states`, and empties the layer.
    pub fn finish(&mut self, states: &mut Vec<State>, meter: &mut Meter) {
        std::mem::swap(states, &mut self.states);
        self.states.clear();
        self.index.clear();
        // Clearing takes time in proportion to the capacity, which one crowded stretch would otherwise fix for good.
        self.index.shrink_to(8 * states.len() + 256);
        if states.len() > FEW_STATES {
            drop_dominated(states, &mut self.filed, meter);
        }
        if states.len() > self.width {
            self.crowded = true;
            meter.charge(SORT_STEPS * states.len());
            let tallest = |set| slots(set).map(|slot| self.heights[slot]).fold(0.0, f64::max);
            states.sort_by_cached_key(|state| (state.cost + tallest(state.set)).to_bits());
            match self.side {
                Side::Upper => states.truncate(self.width),
                Side::Lower => {
                    let surplus = states.split_off(self.width * 3 / 4);
                    states.extend(self.merge(surplus, self.width / 4, meter));
                }
            }
        }
    }

    /// Fits `states` into `room` by forgetting needs, the lowest first: the taller ones often imply those.
    fn merge(&self, mut states: Vec<State>, room: usize, meter: &mut Meter) -> Vec<State> {
        let mut open: Vec<_> = slots(states.iter().fold(0, |any, state| any | state.set)).collect();
        open.sort_by_key(|&slot| Reverse(self.heights[slot].to_bits()));
        while states.len() > room
            && let Some(slot) = open.pop()
        {
            meter.charge(SORT_STEPS / 2 * states.len());
            // A state keeps its last need: without it, the whole rest of the graph would look free.
            for state in states.iter_mut().filter(|state| state.set.count_ones() > 1) {
                state.set &= !(1 << slot);
            }
            states.sort_by_key(|state| (state.set, state.cost.to_bits()));
            states.dedup_by_key(|state| state.set);
        }
        states
    }
}

fn drop_dominated(states: &mut Vec<State>, filed: &mut [Vec<u128>], meter: &mut Meter) {
    meter.charge(SORT_STEPS * states.len());
    states.sort_by_key(|state| (state.cost.to_bits(), state.set));
    // A dominator's first need is one of the dominated state's, so the survivors are filed under their first.
    filed.iter_mut().for_each(Vec::clear);
    states.retain(|state| {
        let covers = |&other: &u128| other & !state.set == 0;
        let rivals = slots(state.set).chain([SLOTS]).map(|slot| &filed[slot]);
        meter.charge(rivals.clone().map(|sets| 1 + sets.len() / 4).sum());
        let dominated = rivals.clone().any(|sets| sets.iter().any(covers));
        let file = &mut filed[slots(state.set).next().unwrap_or(SLOTS)];
        if !dominated && file.len() < RIVALS {
            file.push(state.set);
        }
        !dominated
    });
}

/// The slots of the classes that `set` needs.
fn slots(set: u128) -> impl Iterator<Item = usize> + Clone {
    let mut rest = set;
    std::iter::from_fn(move || {
        let slot = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
        rest &= rest - 1;
        Some(slot)
    })
}
