//! The values of a program being drawn, and what is known of each.
//!
//! An optimizer may round differently, so a jump (a comparison, `floor`, an index) is only ever
//! taken on a value that comes out the same in any order of evaluation. [`Facts`] tracks which those are.

use eggja::{BinaryOp, Builder, DType, Result, Scalar, Tensor, TensorType, Value};
use fastrand::Rng;

/// What holds of every element of a float value. Integers are always exact, and may be anything.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// No finite element is larger.
    pub bound: f64,
    /// If no rounding can have happened, a power of two that every element is a multiple of.
    pub grain: Option<f64>,
    pub finite: bool,
}

impl Facts {
    /// Of drawn data.
    pub const FRESH: Self = Self { bound: 2.0, grain: Some(0.25), finite: true };

    /// Of a value made of the elements of both.
    pub fn either(self, other: Self) -> Self {
        let grain = self.grain.zip(other.grain).map(|(a, b)| a.min(b));
        Self { bound: self.bound.max(other.bound), grain, finite: self.finite && other.finite }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bound: self.bound + other.bound, ..self.either(other) }
    }

    pub fn times(self, other: Self) -> Self {
        let grain = self.grain.zip(other.grain).map(|(a, b)| a * b);
        Self { bound: self.bound * other.bound, grain, ..self.either(other) }
    }

    pub fn summed(self, count: usize) -> Self {
        Self { bound: self.bound * count.max(1) as f64, ..self }
    }

    pub fn rounded(self, bound: f64) -> Self {
        Self { bound, grain: None, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Value,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub facts: Facts,
}

impl Item {
    pub fn is_exact(&self) -> bool {
        !self.dtype.is_float() || self.facts.grain.is_some()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// A float beyond this is clamped before it is used again, which keeps rounding errors small.
const MAX_BOUND: f64 = 64.0;

pub struct Pool {
    pub rng: Rng,
    /// The values in scope that later steps may use, oldest first.
    pub items: Vec<Item>,
    /// Values too roughly rounded to compute with. They can only be outputs.
    pub ends: Vec<Item>,
    pub inputs: Vec<Tensor>,
    /// The most elements of any value.
    pub max_elements: usize,
    /// How many `if` and `loop` bodies are open.
    pub depth: usize,
}

impl Pool {
    pub fn one_in(&mut self, n: usize) -> bool {
        self.rng.usize(..n) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Mostly odd, now and then empty, and at most `most`; some cross the edge of a tile or a vector.
    pub fn extent(&mut self, most: usize) -> usize {
        let menu: &[usize] = match self.rng.usize(..60) {
            0 => &[0],
            1..30 => &[1, 2, 3, 3, 4, 5, 7],
            30..48 => &[8, 9, 16, 17, 24, 33, 37],
            _ => &[48, 64, 67, 130, 257, 1030],
        };
        let fitting: Vec<usize> = menu.iter().copied().filter(|&extent| extent <= most).collect();
        if fitting.is_empty() { self.rng.usize(1..=most.max(1)) } else { self.pick(&fitting) }
    }

    /// An extent that a tensor with these other axes has room for.
    pub fn extent_beside(&mut self, others: &[usize]) -> usize {
        self.extent(self.max_elements / others.iter().map(|&extent| extent.max(1)).product::<usize>())
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.push(self.extent_beside(&shape));
        }
        self.rng.shuffle(&mut shape);
        shape
    }

    pub fn dtype(&mut self) -> DType {
        if self.one_in(3) { self.pick(DType::ALL) } else { DType::F32 }
    }

    /// `value` with its type looked up, and with no grain if the type cannot hold every multiple.
    pub fn item(&self, b: &Builder, value: Value, facts: Facts) -> Result<Item> {
        let TensorType { dtype, shape, .. } = b.ty(value)?.clone();
        let steps = match dtype {
            DType::BF16 => 256.0,
            DType::F16 => 2048.0,
            _ => f64::from(1 << 24),
        };
        let grain = facts.grain.filter(|&grain| facts.bound <= grain * steps && grain * steps >= 1.0);
        Ok(Item { value, dtype, shape, facts: if dtype.is_float() { Facts { grain, ..facts } } else { Facts::FRESH } })
    }

    /// Offers a step's result to later steps.
    pub fn keep(&mut self, b: &mut Builder, mut item: Item) -> Result<()> {
        if item.elements() > 4 * self.max_elements {
            return Ok(());
        }
        if matches!(item.dtype, DType::F16 | DType::BF16) && !item.is_exact() {
            self.ends.push(item);
            return Ok(());
        }
        if item.facts.bound > MAX_BOUND {
            self.ends.push(item.clone());
            item = if self.one_in(2) { self.clamped(b, &item, 16.0)? } else { self.scaled(b, &item, 16.0)? };
        }
        self.items.push(item);
        Ok(())
    }

    pub fn with_number(&self, b: &mut Builder, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
        let number = b.scalar(b.ty(x)?.dtype, number)?;
        b.binary(op, x, number)
    }

    pub fn clamped(&self, b: &mut Builder, x: &Item, bound: f64) -> Result<Item> {
        let above = self.with_number(b, BinaryOp::Max, x.value, -bound)?;
        let within = self.with_number(b, BinaryOp::Min, above, bound)?;
        self.item(b, within, Facts { bound, grain: x.facts.grain.map(|grain| grain.min(bound)), ..x.facts })
    }

    /// `x` halved until it is within `bound`.
    pub fn scaled(&self, b: &mut Builder, x: &Item, bound: f64) -> Result<Item> {
        if !x.dtype.is_float() || x.facts.bound <= bound {
            return Ok(x.clone());
        }
        let factor = (bound / x.facts.bound).log2().floor().exp2();
        let scaled = self.with_number(b, BinaryOp::Mul, x.value, factor)?;
        self.item(b, scaled, x.facts.times(Facts { bound: factor, grain: Some(factor), finite: true }))
    }

    /// A new input or weight with these elements.
    pub fn leaf(&mut self, b: &mut Builder, tensor: Tensor) -> Result<Value> {
        if self.one_in(3) {
            return b.weight(tensor);
        }
        let value = b.input(&format!("in{}", self.inputs.len()), tensor.dtype(), tensor.shape())?;
        self.inputs.push(tensor);
        Ok(value)
    }

    /// A new leaf. With `hard`, some elements are NaN, infinite, or an integer type's extremes.
    pub fn fresh(&mut self, b: &mut Builder, dtype: DType, shape: &[usize], hard: bool) -> Result<Item> {
        let rarity = shape.iter().product::<usize>() / 3 + 2;
        let tensor = Tensor::from_fn(TensorType::new(dtype, shape)?, |_| match dtype {
            _ if hard && self.one_in(rarity) => {
                Scalar::from_f64(dtype, self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]))
            }
            DType::Bool => Scalar::from_int(dtype, self.rng.i128(0..2)),
            _ if dtype.is_float() => Scalar::from_f64(dtype, f64::from(self.rng.i8(-8..=8)) / 4.0),
            _ => Scalar::from_int(dtype, self.rng.i128(-4..=9)),
        })?;
        let value = self.leaf(b, tensor)?;
        self.item(b, value, Facts { finite: !hard, ..Facts::FRESH })
    }

    /// A value that is `wanted`, if there is one. Recent ones are likelier, which makes deep programs.
    pub fn find(&mut self, wanted: impl Fn(&Item) -> bool) -> Option<Item> {
        let found: Vec<&Item> = self.items.iter().rev().filter(|item| wanted(item)).collect();
        let reach = found.len().min([1, 1, 3, usize::MAX][self.rng.usize(..4)]);
        (reach > 0).then(|| found[self.rng.usize(..reach)].clone())
    }

    /// A value that is `wanted`, or else a new `f32` of `rank`.
    pub fn operand(&mut self, b: &mut Builder, rank: usize, wanted: impl Fn(&Item) -> bool) -> Result<Item> {
        if let Some(item) = self.find(wanted) {
            return Ok(item);
        }
        let shape = self.shape(rank);
        let item = self.fresh(b, DType::F32, &shape, false)?;
        self.items.push(item.clone());
        Ok(item)
    }

    /// A finite value of just this type: one that exists, a view of one, or a new leaf.
    pub fn like(&mut self, b: &mut Builder, dtype: DType, shape: &[usize]) -> Result<Item> {
        let elements: usize = shape.iter().product();
        let usable = |x: &Item| x.dtype == dtype && x.facts.finite;
        let stretches = |x: &Item| {
            x.shape.len() <= shape.len() && x.shape.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1)
        };
        let found = match self.rng.usize(..6) {
            0 => None,
            1 => self.find(|x| usable(x) && x.elements() >= elements),
            2 => self.find(|x| usable(x) && stretches(x)),
            _ => self.find(|x| usable(x) && x.shape == shape),
        };
        let Some(x) = found else { return self.fresh(b, dtype, shape, false) };
        let value = if stretches(&x) {
            b.broadcast(x.value, shape)?
        } else {
            let run = b.strided(x.value, &[elements], &[1], self.rng.usize(..=x.elements() - elements) as i64)?;
            b.reshape(run, shape)?
        };
        self.item(b, value, x.facts)
    }

    /// Valid indices into an axis of `extent`, which is not empty: drawn, or computed by the program.
    pub fn indices(&mut self, b: &mut Builder, shape: &[usize], extent: usize) -> Result<Value> {
        let extent = extent as i128;
        if self.one_in(3) {
            let source = self.like(b, DType::I64, shape)?;
            return self.with_number(b, BinaryOp::Rem, source.value, extent as f64);
        }
        let dtype = self.pick(&[DType::I64, DType::I64, DType::I32]);
        let draw = |_| Scalar::from_int(dtype, self.rng.i128(-extent..extent));
        let tensor = Tensor::from_fn(TensorType::new(dtype, shape)?, draw)?;
        self.leaf(b, tensor)
    }
}
