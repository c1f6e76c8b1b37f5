//! Lowering: from a kernel, and the memory that its results go to, to its [`Loops`].
//!
//! This file decides how items are spread over threads and where each array lies. The others lower one stage
//! each. It runs for every candidate kernel, so it writes nothing out: repeated rows stay a [`Stmt::Jam`].

mod blocks;
mod border;
mod dot;
mod epilogue;
mod fold;
mod gpu;
mod jam;
mod nest;
mod tile;

use super::{
    Body, Clip, Clipping, Delivery, Loop, Loops, Memory, Pass, Place, Spread, Stmt, Store, Sweep, Term, Update, Value,
};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar, row_major};
use crate::kernel::profile::{Items, Writes};
use crate::kernel::{Array, ArrayId, Instr, Kernel, Profile, Role, Stage, Work};

/// The memory that a result is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    /// Its own.
    Fresh,
    /// That of the operand with this number.
    Over(usize),
    /// The same for an `update`, whose base is then not copied.
    InPlace(usize),
    /// A run of a larger buffer, whose other elements must stay.
    Part,
}

impl Destination {
    /// The operand whose memory it is.
    pub fn donor(self) -> Option<usize> {
        if let Self::Over(operand) | Self::InPlace(operand) = self { Some(operand) } else { None }
    }
}

/// The loops of `kernel`, which has a destination for each result.
pub(crate) fn lower(kernel: &Kernel, destinations: &[Destination], profile: &Profile) -> Loops {
    lower_clipped(kernel, destinations, &Clipping::default(), profile)
}

/// The same for a launch that needs only a part of the kernel's work. A GPU does it all.
pub(crate) fn lower_clipped(
    kernel: &Kernel,
    destinations: &[Destination],
    clipping: &Clipping,
    profile: &Profile,
) -> Loops {
    let settled = if profile.forms.items == Items::Boxes { clipping.settle(kernel) } else { None };
    let kernel = settled.as_ref().unwrap_or(kernel);
    let in_place = destinations.iter().any(|destination| matches!(destination, Destination::InPlace(_)));
    let stages: Vec<&Stage> = kernel.stages_to_run(in_place).collect();
    if profile.forms.items == Items::Elements && !stages.is_empty() {
        return gpu::lower(kernel, &stages, profile);
    }
    let spread = spread(kernel, destinations, profile);
    let memories = memories(kernel, destinations, profile, &spread);
    let lowering = Lowering { kernel, clipping, profile, memories };
    let passes = if spread == Spread::Elements {
        let pass = |stage: &&Stage| {
            Some(Pass { grid: Vec::new(), spread: Spread::Elements, body: lowering.by_element(stage)? })
        };
        stages.iter().filter_map(pass).collect()
    } else {
        vec![Pass { grid: item_grid(kernel), spread, body: lowering.item(&stages) }]
    };
    Loops { memories: lowering.memories, passes }
}

fn item_grid(kernel: &Kernel) -> Vec<(Var, usize)> {
    (0..).map(Var::Item).zip(kernel.grid.iter().copied()).collect()
}

fn spread(kernel: &Kernel, destinations: &[Destination], profile: &Profile) -> Spread {
    let (items, threads) = (kernel.item_count(), profile.target.threads.max(1));
    let parallel = threads > 1 && items > 1;
    let Writes::Rows { serial_maps, serial_copy_bytes, whole_copy_bytes, wave_bytes } = profile.forms.writes else {
        return if parallel { Spread::Shared } else { Spread::Serial };
    };
    let fresh = destinations.iter().all(|destination| *destination == Destination::Fresh);
    let may_map = parallel || (fresh && serial_maps);
    // A `map` is written over its operand only when it maps scalars, and has one result.
    let by_element = if fresh { kernel.stages.len() == 1 } else { !destinations.contains(&Destination::Part) };
    if may_map && by_element && kernel.is_elementwise() {
        return Spread::Elements;
    }
    let Some((_, result)) = kernel.results().next() else { return Spread::Serial };
    let contiguous = result.tiles_are_contiguous();
    if items == 1 || !(parallel || (may_map && contiguous)) {
        return Spread::Serial;
    }
    let bytes: usize = kernel.results().map(|(_, result)| result.ty.bytes()).sum();
    let delivery = if contiguous && fresh {
        Delivery::AsTheyLie
    } else if !contiguous && bytes <= whole_copy_bytes {
        Delivery::Reordered { parallel: bytes > serial_copy_bytes }
    } else {
        let tile_bytes: usize = kernel.results().map(|(_, result)| result.region_bytes()).sum();
        Delivery::Waves { items: (wave_bytes / tile_bytes.max(1)).max(1).next_multiple_of(threads), contiguous }
    };
    let balanced = parallel
        && !matches!(delivery, Delivery::Waves { .. })
        && items >= profile.forms.balanced_items * threads
        && kernel.item_operations() >= profile.forms.balanced_operations;
    Spread::Tiles { delivery, balanced, shape: result.ty.shape.clone(), region: result.region.clone() }
}

/// The memory of each array.
fn memories(kernel: &Kernel, destinations: &[Destination], profile: &Profile, spread: &Spread) -> Vec<Memory> {
    let tiles = matches!(spread, Spread::Tiles { .. });
    // Tiles that are put in order afterwards make a new array, and leave any donor as it is.
    let overwrites = !matches!(spread, Spread::Tiles { delivery: Delivery::Reordered { .. }, .. });
    let memory = |(number, array): (ArrayId, &Array)| {
        let (place, elements) = match array.role {
            Role::Read(operand) => {
                let taker = destinations.iter().position(|destination| destination.donor() == Some(operand));
                (taker.filter(|_| overwrites).map_or(Place::Operand(operand), Place::Result), array.ty.elements())
            }
            Role::Write(result) if tiles => (Place::Tile(result), array.region_elements()),
            Role::Write(result) => (Place::Result(result), array.ty.elements()),
            Role::Local => (Place::Local(kernel.home(number)), array.capacity),
        };
        Memory { place, dtype: array.ty.dtype, shape: vec![elements] }
    };
    let mut memories: Vec<Memory> = kernel.arrays.iter().enumerate().map(memory).collect();
    for (result, _) in kernel.results().filter(|_| tiles) {
        let (Some(local), tile) = (local_within(kernel, result, profile), memories[result].place) else { continue };
        memories.iter_mut().filter(|memory| memory.place == Place::Local(local)).for_each(|memory| memory.place = tile);
    }
    memories
}

/// The local that can live in the item's tile of `result`: it lies the same way, needs no clearing, and is
/// last read, element by element, by the stage that fills the tile.
fn local_within(kernel: &Kernel, result: ArrayId, profile: &Profile) -> Option<ArrayId> {
    let (tile, place) = (&kernel.arrays[result], kernel.stages.iter().position(|stage| stage.target == result)?);
    let (stage, later, own) = (&kernel.stages[place], &kernel.stages[place + 1..], tile.coordinates());
    let needs_no_clearing = |filling: &Stage| match filling.work {
        Work::Map(_) => !filling.body.iter().any(|instr| matches!(instr, Instr::Inside { .. })),
        Work::Contract { .. } => filling.folded.iter().product::<usize>() <= profile.forms.longest_sum,
        _ => false,
    };
    let fits = |&array: &ArrayId| {
        let local = &kernel.arrays[array];
        (local.role, local.ty.dtype, &local.region) == (Role::Local, tile.ty.dtype, &tile.region)
            && kernel.arrays[kernel.home(array)].capacity == tile.region_elements()
            && local.address(&own) == tile.address_in_region(&own, &row_major(&tile.extents()))
            && stage.loads().all(|(other, at)| other != array || at == own)
            && later.iter().all(|later| later.loads().all(|load| load.0 != array))
            && kernel.stages.iter().filter(|filling| filling.target == kernel.home(array)).all(needs_no_clearing)
    };
    stage.loads().map(|load| load.0).find(fits).map(|local| kernel.home(local))
}

/// What the lowering of each stage needs.
struct Lowering<'a> {
    kernel: &'a Kernel,
    clipping: &'a Clipping,
    profile: &'a Profile,
    memories: Vec<Memory>,
}

impl Lowering<'_> {
    /// The steps that the launch needs of the loop of `stage` with this number, unless it needs all.
    fn clip(&self, stage: &Stage, number: usize) -> Option<&Clip> {
        self.clipping.of(self.kernel.stages.iter().position(|own| std::ptr::eq(own, stage))?, number)
    }

    /// Where the element `at` of an array is in its memory.
    fn address(&self, array: ArrayId, at: &[Index]) -> Index {
        let own = &self.kernel.arrays[array];
        match (own.role, self.memories[array].place) {
            (Role::Write(_), Place::Tile(_)) => own.address_in_region(at, &row_major(&own.extents())),
            _ => own.address(at),
        }
    }

    /// `instrs` with an address in place of each load's coordinates.
    fn flat(&self, instrs: &[Instr]) -> Body {
        let flat = |instr: &Instr| match instr {
            Instr::Load { array, at } => Instr::Load { array: *array, at: vec![self.address(*array, at)] },
            other => other.clone(),
        };
        self.body(instrs.iter().map(flat).collect())
    }

    fn body(&self, instrs: Vec<Instr>) -> Body {
        let mut body =
            Body { dtypes: self.kernel.dtypes(&instrs), values: instrs.into_iter().map(Value::Instr).collect() };
        if self.profile.fuses_products() {
            body.fuse_sums_of_products();
        }
        body
    }

    /// What a stage does to its target with each value of its `body`, less the values that this leaves unused.
    fn update(&self, work: &Work, body: &mut Body) -> Update {
        let (op, value) = match *work {
            Work::Reduce(op, value) | Work::Scan { op, value, .. } | Work::Scatter { combine: Some(op), value, .. } => {
                (op, value)
            }
            Work::Contract { scalars, vectors, .. } => {
                let product = Value::Instr(Instr::Binary(BinaryOp::Mul, scalars, vectors));
                (ReduceOp::Sum, body.push(product, body.dtypes[vectors]))
            }
            _ => {
                body.keep(&[work.value()]);
                return Update::Set(work.value());
            }
        };
        let fuses = op == ReduceOp::Sum && self.profile.fuses_products() && !matches!(work, Work::Scatter { .. });
        let term = body.factors(value).filter(|_| fuses).map_or(Term::Value(value), |(a, b)| Term::Product(a, b));
        body.keep(&term.operands());
        Update::Combine(op, term)
    }

    /// An elementwise stage as one sweep over its whole result.
    fn by_element(&self, stage: &Stage) -> Option<Vec<Stmt>> {
        let lane = Loop::whole(Var::Loop(0), self.kernel.arrays[stage.target].ty.elements());
        let mut body = self.body(self.kernel.by_position(stage, &lane.counter())?);
        let store = Store { memory: stage.target, at: lane.counter(), update: self.update(&stage.work, &mut body) };
        Some(vec![Stmt::Sweep(Sweep { lane: Some(lane), body, store })])
    }

    /// The statements of one item.
    fn item(&self, stages: &[&Stage]) -> Vec<Stmt> {
        let mut out = Vec::new();
        for (memory, _) in
            self.kernel.results().filter(|&(result, _)| matches!(self.memories[result].place, Place::Tile(_)))
        {
            out.push(Stmt::Declare { memory, fill: None });
        }
        let mut rest = stages;
        while let Some((&stage, later)) = rest.split_first() {
            let took_next = self.contraction(stage, later, &mut out).unwrap_or_else(|| {
                self.stage(stage, &mut out);
                false
            });
            rest = &later[usize::from(took_next)..];
        }
        out
    }

    /// Declares `memory` if it is a local with memory of its own, or must hold `fill` throughout.
    fn declare(&self, memory: ArrayId, fill: Option<Scalar>, out: &mut Vec<Stmt>) {
        let place = self.memories[memory].place;
        let is_declared =
            |stmt: &Stmt| matches!(stmt, Stmt::Declare { memory, .. } if self.memories[*memory].place == place);
        if fill.is_some() || (matches!(place, Place::Local(_)) && !out.iter().any(is_declared)) {
            out.push(Stmt::Declare { memory, fill });
        }
    }
}

/// `body` inside `loops`, which are outermost first.
fn nested(loops: &[Loop], body: Vec<Stmt>) -> Vec<Stmt> {
    loops.iter().rev().fold(body, |body, each| vec![Stmt::For(each.clone(), body)])
}

/// How often the innermost of `loops` runs.
fn trips(loops: &[Loop]) -> usize {
    loops.iter().fold(1, |product, each| product.saturating_mul(each.extent))
}

impl Sweep {
    fn indices(&self) -> impl Iterator<Item = &Index> {
        self.body.indices().chain([&self.store.at])
    }

    /// The same over another lane loop, with its counters replaced.
    fn with(&self, lane: Loop, counters: &impl Fn(Var) -> Option<Index>) -> Self {
        let body = self.body.map_indices(|index| index.substitute(counters));
        Self { lane: Some(lane), body, store: Store { at: self.store.at.substitute(counters), ..self.store } }
    }

    /// A sweep that stores a fold's accumulators, which are of type `from`.
    fn of_accumulators(lane: Option<Loop>, from: DType, memories: &[Memory], memory: ArrayId, at: Index) -> Self {
        let (mut body, to) = (Body::default(), memories[memory].dtype);
        let mut value = body.push(Value::Accumulator, from);
        if from != to {
            value = body.push(Value::Instr(Instr::Cast(to, value)), to);
        }
        Self { lane, body, store: Store { memory, at, update: Update::Set(value) } }
    }
}
