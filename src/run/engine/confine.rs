//! Confining each load and store to the tiles that its pattern names.
//!
//! For each item, interval arithmetic usually shows at once that all of a load's coordinates are
//! allowed. Where it does not, or the tiles depend on data, each element is checked as it is touched.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ir::index::{Atom, Index, Var};
use crate::kernel::{Array, InstrId, Role};
use crate::plan::tiles::{Region, Tiling};
use crate::plan::{Access, Launch, Plan, nest};
use crate::{Error, ErrorKind};

/// The patterns of one stage of a launch.
pub(super) struct Fence<'p> {
    stage: usize,
    /// The loads' in the order of their instructions, then the store's.
    gates: Vec<Gate<'p>>,
}

pub(super) struct Gate<'p> {
    access: &'p Access,
    name: &'p str,
    tiling: Tiling<'p>,
    sides: Option<SmallVec<[usize; 4]>>,
}

impl<'p> Fence<'p> {
    pub fn new(plan: &'p Plan, launch: &'p Launch, stage: usize) -> Self {
        let gate = |access: &'p Access| {
            let buffer = plan.buffer(access.buffer);
            let tiling = Tiling::new(&buffer.kind.shape, &plan.placements()[buffer.id.0].tile);
            Gate { access, name: &buffer.name, sides: tiling.sides(access), tiling }
        };
        let from = launch.accesses.partition_point(|access| access.stage < stage);
        let own = launch.accesses[from..].iter().take_while(|access| access.stage == stage);
        Self { stage, gates: own.map(gate).collect() }
    }

    /// The pattern of a load, or of the store, for this item.
    pub fn gate(&self, load: Option<InstrId>, item: &[i64]) -> Option<&Gate<'p>> {
        let order = |load: Option<InstrId>| load.unwrap_or(InstrId::MAX);
        let from = self.gates.partition_point(|gate| order(gate.access.load) < order(load));
        let mut own = self.gates[from..].iter().take_while(|gate| gate.access.load == load);
        own.find(|gate| gate.access.applies_to(item))
    }

    pub fn breach(&self, gate: Option<&Gate<'_>>, item: &[i64], at: &[i64]) -> Error {
        let (stage, name) = (self.stage, gate.map_or("an empty buffer", |gate| gate.name));
        let message = format!("stage {stage} of item {item:?} touches {at:?} of `{name}`, outside its pattern's tiles");
        Error::new(ErrorKind::Runtime, message)
    }
}

impl Gate<'_> {
    /// The instruction whose value the tiles depend on.
    pub fn data(&self) -> Option<InstrId> {
        self.access.pattern.origin.indirect.as_ref().map(|index| index.check)
    }

    /// The elements of `array` that the item may touch, given that value.
    pub fn allowed(&self, array: &Array, item: &[i64], data: i64) -> Option<Region> {
        let region = self.tiling.region(self.access, self.sides.as_ref()?, item, data)?;
        // A local is one tile, which holds the item's region of its value.
        Some(if array.role == Role::Local { nest::region(array, item) } else { region })
    }

    /// Whether `at` is allowed for every value of the loops in their ranges, none of which is empty.
    pub fn clears(&self, array: &Array, at: &[Index], item: &[i64], loops: &[Range<i64>]) -> bool {
        let inside = |(index, range): (&Index, &Range<i64>)| {
            let (least, most) = bounds(index, item, loops);
            range.start <= least && most < range.end
        };
        self.data().is_none() && self.allowed(array, item, 0).is_some_and(|region| at.iter().zip(&region).all(inside))
    }
}

/// The least and greatest value that `index` might have for this item.
fn bounds(index: &Index, item: &[i64], loops: &[Range<i64>]) -> (i64, i64) {
    index.terms.iter().fold((index.constant, index.constant), |(least, most), (atom, scale)| {
        let (low, high) = match *atom {
            Atom::Var(Var::Item(axis), _) => (item[axis as usize], item[axis as usize]),
            Atom::Var(Var::Loop(number), _) => (loops[number as usize].start, loops[number as usize].end - 1),
            Atom::Var(_, extent) => (0, extent - 1),
            Atom::Div(ref inner, by) => {
                let (low, high) = bounds(inner, item, loops);
                (low.div_euclid(by), high.div_euclid(by))
            }
            Atom::Mod(ref inner, by) => match bounds(inner, item, loops) {
                (low, high) if low.div_euclid(by) == high.div_euclid(by) => (low.rem_euclid(by), high.rem_euclid(by)),
                _ => (0, by - 1),
            },
            Atom::Clamp(ref inner, floor, ceiling) => {
                let (low, high) = bounds(inner, item, loops);
                (low.clamp(floor, ceiling), high.clamp(floor, ceiling))
            }
        };
        let (a, b) = (low * scale, high * scale);
        (least + a.min(b), most + a.max(b))
    })
}
