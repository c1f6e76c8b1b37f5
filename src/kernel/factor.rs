//! The two factors of a sum of products, and copying one into a local that a register tile can read.
//!
//! A factor is a load, or a few instructions that widen and scale loads.

use super::body::{needed, renumbered, weight};
use super::dot::sevens;
use super::profile::Vectors;
use super::{Array, ArrayId, Instr, InstrId, Kernel, Profile, Role, Span, Stage, Work, lanes};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Storage, TensorType};

/// The two factors that a stage sums the products of.
#[derive(Clone, Copy)]
pub(super) struct Product(pub [InstrId; 2]);

impl Product {
    pub fn of(kernel: &Kernel, stage: &Stage, profile: &Profile) -> Option<Self> {
        use BinaryOp::{Add, And, Max, Min, Mul, Shl, Shr, Sub};
        let has_tiles = match kernel.arrays[stage.target].ty.dtype {
            DType::F32 | DType::F64 => true,
            DType::I32 => profile.forms.vectors == Vectors::Explicit,
            _ => false,
        };
        let (Work::Reduce(ReduceOp::Sum, product), true) = (&stage.work, has_tiles) else { return None };
        let Instr::Binary(Mul, a, b) = stage.body[*product] else { return None };
        let widens = |instr: &Instr| match instr {
            Instr::Binary(op, ..) => matches!(op, Add | Sub | Mul | And | Shl | Shr | Max | Min),
            _ => matches!(instr, Instr::Load { .. } | Instr::Cast(..) | Instr::Const(_) | Instr::Index(_)),
        };
        let is_factor = |root: InstrId| {
            let factor = Factor::of(stage, root);
            let is_narrow = factor.instrs().any(|instr| matches!(instr, Instr::Cast(..)));
            factor.loads().next().is_some() && (is_narrow || factor.instrs().count() == 1)
        };
        (a != b && stage.body.iter().all(widens) && is_factor(a) && is_factor(b)).then_some(Self([a, b]))
    }
}

/// The instructions of a stage that make one value.
pub(super) struct Factor<'a> {
    body: &'a [Instr],
    root: InstrId,
    needed: Vec<bool>,
}

impl<'a> Factor<'a> {
    pub fn of(stage: &'a Stage, root: InstrId) -> Self {
        Self { body: &stage.body, root, needed: needed(&stage.body, &[root]) }
    }

    pub fn instrs(&self) -> impl Iterator<Item = &'a Instr> {
        self.body.iter().zip(&self.needed).filter(|(_, needed)| **needed).map(|(instr, _)| instr)
    }

    pub fn loads(&self) -> impl Iterator<Item = (ArrayId, &'a [Index])> {
        self.instrs().filter_map(Instr::as_load)
    }

    /// Whether it changes with the loop of this number.
    pub fn uses(&self, number: usize) -> bool {
        self.instrs().flat_map(Instr::indices).any(|index| index.uses(Var::Loop(number as u32)))
    }

    /// The load that it is, or is a cast of, and what that is known to hold.
    pub fn sole_load(&self, kernel: &Kernel) -> Option<((ArrayId, &'a [Index]), Storage)> {
        let narrow = if let Instr::Cast(_, source) = self.body[self.root] { source } else { self.root };
        let clamped = sevens(narrow, |instr| self.body.get(instr));
        let load = self.body[clamped.unwrap_or(narrow)].as_load()?;
        match kernel.arrays[load.0].ty.dtype {
            DType::I8 if clamped.is_some() => Some((load, Storage::Sevens)),
            dtype => clamped.is_none().then_some((load, Storage::As(dtype))),
        }
    }

    /// The vector instructions, other than plain loads, that make a vector of it along the loop `lane`.
    pub fn widening(&self, lane: usize, kernel: &Kernel) -> f64 {
        let (mut varies, mut total) = (vec![false; self.body.len()], 0.0);
        for (number, instr) in self.body.iter().enumerate().filter(|&(number, _)| self.needed[number]) {
            varies[number] = instr.indices().iter().any(|index| index.uses(Var::Loop(lane as u32)))
                || instr.operands().iter().any(|&operand| varies[operand]);
            total += match instr {
                _ if !varies[number] => 0.0,
                Instr::Load { array, .. } => f64::from(kernel.arrays[*array].ty.dtype.size() < 4),
                _ => weight(instr),
            };
        }
        total
    }
}

/// `body` without what `roots` do not need. They get their new numbers.
pub(super) fn pruned(body: &[Instr], roots: &mut [InstrId]) -> Vec<Instr> {
    let (needed, mut places, mut kept) = (needed(body, roots), vec![0; body.len()], Vec::new());
    for (number, instr) in body.iter().enumerate().filter(|&(number, _)| needed[number]) {
        kept.push(renumbered(instr, |old| places[old]));
        places[number] = kept.len() - 1;
    }
    for root in roots {
        *root = places[*root];
    }
    kept
}

/// How a factor is to lie in its local.
pub(super) struct Packing {
    pub dtype: DType,
    /// The loop along which a tile reads vectors of it.
    pub lane: Option<usize>,
    /// The short loop whose elements lie side by side, inside even the lane's.
    pub group: Option<usize>,
}

/// Stores the factor `root` in a new local, with one axis for each loop that it uses. Gives the instruction of
/// `stage` that reads it from there.
pub(super) fn pack(kernel: &mut Kernel, stage: &mut Stage, root: InstrId, how: Packing, profile: &Profile) -> InstrId {
    let (target, factor) = (&kernel.arrays[stage.target], Factor::of(stage, root));
    let whole = stage.folded.iter().map(|&extent| (Span { origin: Index::default(), extent }, extent));
    let loops: Vec<(Span, usize)> =
        target.region.iter().cloned().zip(target.ty.shape.iter().copied()).chain(whole).collect();
    // An axis of one element has no counter, but its item may lie outside the array and must not be read.
    let used = |&number: &usize| {
        let (span, size) = &loops[number];
        factor.uses(number) || how.group == Some(number) || (span.extent == 1 && span.clipped(*size) != (false, false))
    };
    let kept: Vec<usize> = (0..loops.len()).filter(used).collect();
    let (region, shape): (Vec<Span>, _) = kept.iter().map(|&number| loops[number].clone()).unzip();
    let counter = |number: usize, extent| Index::var(Var::Loop(number as u32), extent);
    let at =
        kept.iter().zip(&region).map(|(&number, span)| counter(number, span.extent).plus(&span.origin, 1)).collect();
    let axis_of = |number: usize| kept.iter().position(|&other| other == number);
    let renamed = |var| match var {
        Var::Loop(number) => axis_of(number as usize).map(|axis| counter(axis, region[axis].extent)),
        _ => None,
    };
    let mut body = pruned(&stage.body, &mut [root]);
    for instr in &mut body {
        *instr = instr.map_indices(|index| index.substitute(&renamed));
    }
    let wide = target.ty.dtype;
    if how.dtype != wide {
        body.push(Instr::Cast(how.dtype, body.len() - 1));
    }
    let (array, ty) = (kernel.arrays.len(), TensorType { dtype: how.dtype, shape });
    kernel.arrays.push(Array { role: Role::Local, ty, region, strides: Vec::new(), capacity: 0, reuses: None });
    let (lane, group) = (how.lane.and_then(axis_of), how.group.and_then(axis_of));
    let mut copy = Stage { target: array, folded: Vec::new(), work: Work::Map(body.len() - 1), body, lane };
    copy.lane = lane.or(group).or_else(|| lanes::cheapest_lane(kernel, &copy, profile));
    lanes::lay_out(kernel, &copy, group, profile);
    kernel.stages.push(copy);
    stage.body.push(Instr::Load { array, at });
    if how.dtype != wide {
        stage.body.push(Instr::Cast(wide, stage.body.len() - 1));
    }
    stage.body.len() - 1
}
