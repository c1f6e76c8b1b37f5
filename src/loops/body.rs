//! The straight-line scalar code at a leaf of the loops.

use smallvec::{SmallVec, smallvec};

use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType};
use crate::kernel::{ArrayId, Instr};

/// The rows that are transposed together: the 32-bit elements in the shortest vector.
pub(crate) const TRANSPOSED_ROWS: usize = 4;

/// A value's position in its [`Body`].
pub(crate) type ValueId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    /// A kernel's instruction. A load has one coordinate for each axis of its [`Memory`](super::Memory).
    Instr(Instr),
    /// `a × b + c`, rounded once. Nothing else is ever fused, by an emitter or by the C compiler.
    MultiplyAdd(ValueId, ValueId, ValueId),
    /// In the `finish` of a [`Fold`](super::Fold), what was accumulated.
    Accumulator,
    /// Nothing: the place of a value that is not needed, so that later ones keep their numbers.
    Unused,
}

/// What is folded into an accumulator or an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Value(ValueId),
    /// A product that is added to a sum by a fused multiply-add.
    Product(ValueId, ValueId),
    /// The dot product of the two groups of small integers that start at these loads. A group of the first is 32
    /// bits. Only a register tile with explicit vectors has one.
    Dot(ValueId, ValueId),
}

/// Values in order, each made from earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Body {
    pub values: Vec<Value>,
    /// The type of each.
    pub dtypes: Vec<DType>,
}

impl Value {
    pub fn indices(&self) -> &[Index] {
        if let Self::Instr(instr) = self { instr.indices() } else { &[] }
    }

    /// The values that it uses, directly or in an index.
    pub fn operands(&self) -> SmallVec<[ValueId; 3]> {
        match *self {
            Self::Instr(ref instr) => instr.operands(),
            Self::MultiplyAdd(a, b, c) => smallvec![a, b, c],
            Self::Accumulator | Self::Unused => SmallVec::new(),
        }
    }

    /// The value with each index rewritten.
    pub fn map_indices(&self, rewrite: impl Fn(&Index) -> Index) -> Self {
        if let Self::Instr(instr) = self { Self::Instr(instr.map_indices(rewrite)) } else { self.clone() }
    }
}

impl Term {
    pub fn operands(self) -> SmallVec<[ValueId; 3]> {
        match self {
            Self::Value(value) => smallvec![value],
            Self::Product(a, b) | Self::Dot(a, b) => smallvec![a, b],
        }
    }
}

impl Body {
    pub fn push(&mut self, value: Value, dtype: DType) -> ValueId {
        self.values.push(value);
        self.dtypes.push(dtype);
        self.values.len() - 1
    }

    pub fn instrs(&self) -> impl Iterator<Item = &Instr> {
        self.values.iter().filter_map(|value| if let Value::Instr(instr) = value { Some(instr) } else { None })
    }

    /// Each load's memory and coordinates.
    pub fn loads(&self) -> impl Iterator<Item = (ArrayId, &[Index])> {
        self.instrs()
            .filter_map(|instr| if let Instr::Load { array, at } = instr { Some((*array, &at[..])) } else { None })
    }

    /// The memory and address of each load that moves with `lane`.
    pub fn loads_along(&self, lane: Var) -> impl Iterator<Item = (ArrayId, &Index)> {
        self.loads().filter_map(move |(memory, at)| Some((memory, at.first().filter(|at| at.uses(lane))?)))
    }

    /// The vector loads along `lane` for each row, when `rows` neighbours along `across` run at once and share
    /// theirs. Elements that lie apart take several, and as many shuffles; or else `lanes` loads of one.
    pub fn loads_for_each_row(&self, lane: Var, across: Var, rows: usize, lanes: usize) -> f64 {
        let mut loads = Vec::new();
        for (memory, address) in self.loads_along(lane) {
            let step = address.stride(across).unwrap_or(0);
            let apart = address.stride(lane).map_or(lanes, |apart| apart.unsigned_abs() as usize);
            let count = (2 * apart - 1).min(lanes);
            loads.extend((0..rows as i64).map(|row| (memory, address.constant + row * step, &address.terms, count)));
        }
        loads.sort_unstable();
        loads.dedup();
        loads.iter().map(|load| load.3).sum::<usize>() as f64 / rows as f64
    }

    /// Whether `value` loads elements that lie far apart along `lane` and side by side along `across`, so
    /// that a block of rows can load them together and transpose them.
    pub fn is_transposed(&self, value: ValueId, lane: Var, across: Var) -> bool {
        let (Value::Instr(Instr::Load { at, .. }), DType::F32) = (&self.values[value], self.dtypes[value]) else {
            return false;
        };
        let [at] = &at[..] else { return false };
        at.stride(across) == Some(1)
            && at.stride(lane).is_some_and(|stride| stride > TRANSPOSED_ROWS as i64)
            && self.values[value].operands().is_empty()
    }

    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        self.values.iter().flat_map(Value::indices)
    }

    /// The values that check an index read from data.
    pub fn checks(&self) -> impl Iterator<Item = ValueId> {
        (0..self.values.len()).filter(|&value| matches!(self.values[value], Value::Instr(Instr::Check { .. })))
    }

    /// For each value, whether it changes with the counter `var`. An accumulator changes with any.
    pub fn varying(&self, var: Var) -> Vec<bool> {
        let mut varies: Vec<bool> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let own = *value == Value::Accumulator || value.indices().iter().any(|index| index.uses(var));
            varies.push(own || value.operands().iter().any(|&operand| varies[operand]));
        }
        varies
    }

    pub fn map_indices(&self, rewrite: impl Fn(&Index) -> Index + Copy) -> Self {
        Self {
            values: self.values.iter().map(|value| value.map_indices(rewrite)).collect(),
            dtypes: self.dtypes.clone(),
        }
    }

    /// The factors of `value`, if it is a product that a multiply-add can take.
    pub(super) fn factors(&self, value: ValueId) -> Option<(ValueId, ValueId)> {
        match (&self.values[value], self.dtypes[value]) {
            (&Value::Instr(Instr::Binary(BinaryOp::Mul, a, b)), DType::F32 | DType::F64) => Some((a, b)),
            _ => None,
        }
    }

    /// Fuses the terms of each sum of three or more products, which is what a short fold is written out as.
    ///
    /// No other product is fused. Its addend may be the same product, rounded somewhere else: `x × c` less
    /// the greatest `x × c` must be 0 at that element, or a softmax overflows.
    pub(super) fn fuse_sums_of_products(&mut self) {
        // For each value, the sum and the factors of its last term, if it is a sum of products.
        let mut sums: Vec<Option<(ValueId, (ValueId, ValueId))>> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            sums.push(match *value {
                Value::Instr(Instr::Binary(BinaryOp::Add, sum, next))
                    if sums[sum].is_some() || self.factors(sum).is_some() =>
                {
                    self.factors(next).map(|factors| (sum, factors))
                }
                _ => None,
            });
        }
        for (number, own) in sums.iter().enumerate() {
            let Some((earlier, (a, b))) = *own else { continue };
            let Some((first, (c, d))) = sums[earlier] else { continue };
            self.values[number] = Value::MultiplyAdd(a, b, earlier);
            self.values[earlier] = Value::MultiplyAdd(c, d, first);
        }
    }

    /// Drops the values that `roots` do not need. Checks stay, for their errors.
    pub(super) fn keep(&mut self, roots: &[ValueId]) {
        self.keep_only(&Vec::from_iter(roots.iter().copied().chain(self.checks())));
    }

    /// The same, but checks go too.
    pub(super) fn keep_only(&mut self, roots: &[ValueId]) {
        let mut needed = vec![false; self.values.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        for number in (0..self.values.len()).rev() {
            if needed[number] {
                self.values[number].operands().into_iter().for_each(|operand| needed[operand] = true);
            } else {
                self.values[number] = Value::Unused;
            }
        }
    }

    /// How many values are computed.
    pub fn size(&self) -> usize {
        self.values.iter().filter(|value| **value != Value::Unused).count()
    }
}
