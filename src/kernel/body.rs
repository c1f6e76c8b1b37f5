//! Reading and rewriting the instructions of a stage.

use super::{ArrayId, Instr, InstrId, Kernel, Stage, Work};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp};

impl Instr {
    /// The index expressions in the instruction.
    pub fn indices(&self) -> &[Index] {
        match self {
            Self::Index(index) | Self::Inside { index, .. } => std::slice::from_ref(index),
            Self::Load { at, .. } => at,
            _ => &[],
        }
    }

    /// The array and the coordinates, if it is a load.
    pub fn as_load(&self) -> Option<(ArrayId, &[Index])> {
        if let Self::Load { array, at } = self { Some((*array, at)) } else { None }
    }

    /// The instructions that it uses, directly or as indices.
    pub fn operands(&self) -> smallvec::SmallVec<[InstrId; 3]> {
        let mut operands = match *self {
            Self::Check { index: a, .. } | Self::Unary(_, a) | Self::Cast(_, a) => smallvec::smallvec![a],
            Self::Binary(_, a, b) => smallvec::smallvec![a, b],
            Self::Select(a, b, c) => smallvec::smallvec![a, b, c],
            _ => smallvec::SmallVec::new(),
        };
        for index in self.indices() {
            index.any_var(&mut |var| {
                operands.extend(if let Var::Data(instr) = var { Some(instr as usize) } else { None });
                false
            });
        }
        operands
    }

    /// The instruction with each index rewritten, and a range test decided where it now can be.
    pub fn map_indices(&self, rewrite: impl Fn(&Index) -> Index) -> Self {
        match self {
            Self::Index(index) => Self::Index(rewrite(index)),
            Self::Inside { index, least, most } => Self::inside(rewrite(index), *least, *most),
            Self::Load { array, at } => Self::Load { array: *array, at: at.iter().map(rewrite).collect() },
            other => other.clone(),
        }
    }

    /// Whether `index` is in `least..=most`; a constant if its bounds tell.
    pub fn inside(index: Index, least: i64, most: i64) -> Self {
        let (low, high) = index.bounds();
        match (least <= low && high <= most, high < least || most < low) {
            (false, false) => Self::Inside { index, least, most },
            (always, _) => Self::Const(Scalar::from_bits(DType::Bool, always.into())),
        }
    }
}

impl Work {
    /// The instruction whose value is stored or folded; for a contraction, its second factor.
    pub fn value(&self) -> InstrId {
        let (Self::Map(value)
        | Self::Reduce(_, value)
        | Self::Contract { vectors: value, .. }
        | Self::ArgReduce { value, .. }
        | Self::Scan { value, .. }
        | Self::Scatter { value, .. }) = self;
        *value
    }

    /// The instructions whose values the stage consumes.
    pub(super) fn values_mut(&mut self) -> Vec<&mut InstrId> {
        match self {
            Self::Contract { scalars, vectors, .. } => vec![scalars, vectors],
            Self::Map(value)
            | Self::Reduce(_, value)
            | Self::ArgReduce { value, .. }
            | Self::Scan { value, .. }
            | Self::Scatter { value, .. } => vec![value],
        }
    }
}

impl Stage {
    /// Each load's array and coordinates.
    pub fn loads(&self) -> impl Iterator<Item = (ArrayId, &[Index])> {
        self.body.iter().filter_map(Instr::as_load)
    }

    /// Replaces loop counters throughout the body.
    pub(super) fn substitute(&mut self, with: &impl Fn(Var) -> Option<Index>) {
        for instr in self.body.iter_mut().filter(|instr| !instr.indices().is_empty()) {
            *instr = instr.map_indices(|index| index.substitute(with));
        }
    }
}

impl Kernel {
    /// The type of each instruction of `body`.
    pub fn dtypes(&self, body: &[Instr]) -> Vec<DType> {
        let mut dtypes: Vec<DType> = Vec::with_capacity(body.len());
        for instr in body {
            dtypes.push(match *instr {
                Instr::Const(value) => value.dtype(),
                Instr::Index(_) | Instr::Check { .. } => DType::I64,
                Instr::Inside { .. }
                | Instr::Unary(UnaryOp::IsNan, _)
                | Instr::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le, ..) => DType::Bool,
                Instr::Load { array, .. } => self.arrays[array].ty.dtype,
                Instr::Unary(_, a) | Instr::Binary(_, a, _) | Instr::Select(_, a, _) => dtypes[a],
                Instr::Cast(to, _) => to,
            });
        }
        dtypes
    }
}

/// For each instruction of `body`, whether `roots` need it.
pub(crate) fn needed(body: &[Instr], roots: &[InstrId]) -> Vec<bool> {
    let mut needed = vec![false; body.len()];
    roots.iter().for_each(|&root| needed[root] = true);
    for number in (0..body.len()).rev() {
        if needed[number] {
            body[number].operands().into_iter().for_each(|operand| needed[operand] = true);
        }
    }
    needed
}

/// `instr` with each operand given its `new` number.
pub(super) fn renumbered(instr: &Instr, new: impl Fn(InstrId) -> InstrId + Copy) -> Instr {
    match *instr {
        Instr::Check { index, extent } => Instr::Check { index: new(index), extent },
        Instr::Unary(op, a) => Instr::Unary(op, new(a)),
        Instr::Binary(op, a, b) => Instr::Binary(op, new(a), new(b)),
        Instr::Select(c, a, b) => Instr::Select(new(c), new(a), new(b)),
        Instr::Cast(to, a) => Instr::Cast(to, new(a)),
        _ => instr.map_indices(|index| renumbered_index(index, new)),
    }
}

/// As [`renumbered`], for the instructions that an index reads.
pub(super) fn renumbered_index(index: &Index, new: impl Fn(InstrId) -> InstrId + Copy) -> Index {
    if !index.any_var(&mut |var| matches!(var, Var::Data(_))) {
        return index.clone();
    }
    let mut sum = Index::from(index.constant);
    for (atom, scale) in &index.terms {
        let inner = |inner: &Index| std::sync::Arc::new(renumbered_index(inner, new));
        let atom = match atom {
            Atom::Var(Var::Data(old), extent) => Atom::Var(Var::Data(new(*old as usize) as u32), *extent),
            Atom::Var(..) => atom.clone(),
            Atom::Div(index, by) => Atom::Div(inner(index), *by),
            Atom::Mod(index, by) => Atom::Mod(inner(index), *by),
            Atom::Clamp(index, low, high) => Atom::Clamp(inner(index), *low, *high),
        };
        sum.add_term(&atom, *scale);
    }
    sum
}

/// Roughly how many vector instructions `instr` takes.
pub(crate) fn weight(instr: &Instr) -> f64 {
    match *instr {
        Instr::Const(_) => 0.0,
        Instr::Unary(op, _) => unary_weight(op),
        Instr::Binary(op, ..) => binary_weight(op),
        _ => 1.0,
    }
}

/// As [`weight`].
pub(crate) fn unary_weight(op: UnaryOp) -> f64 {
    match op {
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not | UnaryOp::IsNan => 1.0,
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Sign => 2.0,
        UnaryOp::Sqrt | UnaryOp::Exp => 13.0,
        UnaryOp::Log | UnaryOp::Tanh | UnaryOp::Erf => 22.0,
        _ => 60.0,
    }
}

/// As [`weight`].
pub(crate) fn binary_weight(op: BinaryOp) -> f64 {
    match op {
        BinaryOp::Max | BinaryOp::Min => 2.0,
        BinaryOp::Div => 5.0,
        BinaryOp::Rem | BinaryOp::Pow => 60.0,
        _ => 1.0,
    }
}
