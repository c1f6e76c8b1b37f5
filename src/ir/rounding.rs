//! Rounding a program's weights to a narrower type, on request.
//!
//! The result is an ordinary program, in which each rounded weight is a narrow one that is cast and scaled. So
//! every engine gives the same answers for it, and the rules treat it as they do a model that came quantized.

use rustc_hash::FxHashMap;

use super::index::{Index, Var};
use super::{Builder, Control, DType, NodeKind, Op, Program, Scalar, Tensor, TensorType, Value, named_enum, row_major};
use crate::Result;
use crate::error::ensure;

/// The 4-bit weights that share a scale. With a scale of 16 bits, a weight then takes four and a half.
const BLOCK: usize = 32;

named_enum! {
    /// What [`Program::round_weights`] rounds to.
    WeightType {
        F16 = "f16",
        BF16 = "bf16",
        /// With a scale for each output channel.
        Int8 = "int8",
        /// With a scale for each block of 32 along the axis that is summed over.
        Int4 = "int4",
    }
}

/// How a weight is used.
struct Use {
    /// The axes that are summed over; for a table, those of one entry.
    inner: Vec<usize>,
    is_table: bool,
}

impl Program {
    /// The program with the weights of its matrix products and convolutions rounded `to` a narrower type, and the
    /// tables that it gathers rows from. Those get eight bits at least. Biases and other vectors stay as they are.
    ///
    /// It fails if a weight has a value that the type cannot come near, such as 10⁵ for `f16`.
    ///
    /// ```
    /// use eggja::{Builder, DType, Tensor, WeightType};
    ///
    /// let mut b = Builder::new();
    /// let x = b.input("x", DType::F32, &[1, 2])?;
    /// let w = b.weight(Tensor::from_f32(&[2, 2], &[1.001, 2.0, 3.0, 4.0])?)?;
    /// let y = b.matmul(x, w)?;
    /// b.output("y", y)?;
    /// let rounded = b.finish()?.round_weights(WeightType::BF16)?;
    /// assert_eq!(rounded.run(&[Tensor::from_f32(&[1, 2], &[1.0, 0.0])?])?[0].to_f64(), [1.0, 2.0]);
    /// # Ok::<(), eggja::Error>(())
    /// ```
    pub fn round_weights(&self, to: WeightType) -> Result<Self> {
        let mut b = Builder::new();
        b.program.weights.clone_from(&self.weights);
        let mut replaced = FxHashMap::default();
        for (index, node) in self.nodes.iter().enumerate() {
            for side in 0..node.args.len() {
                let Some((weight, number, used)) = self.weight_use(Value(index as u32), side) else { continue };
                if let std::collections::hash_map::Entry::Vacant(entry) = replaced.entry(weight) {
                    let rounded = rounded(&mut b, &self.weights[number], &used, to);
                    entry
                        .insert(rounded.map_err(|error| error.at(format_args!("weight `{}`", self.describe(weight))))?);
                }
            }
        }
        Ok(self.after(b.program, &replaced))
    }

    /// The float matrix that operand `side` of `user` is a view or a cast of, its number, and how it is used.
    fn weight_use(&self, user: Value, side: usize) -> Option<(Value, usize, Use)> {
        let mut value = self.node(user).args[side];
        let shape = &self.node(value).ty.shape;
        let (is_inner, is_table): (Vec<bool>, _) = match &self.node(user).kind {
            NodeKind::Op(Op::Contract(spec)) => {
                ([&spec.left, &spec.right][side].iter().map(|&label| label >= spec.rank).collect(), false)
            }
            NodeKind::Op(Op::Gather(rows)) => ((0..shape.len()).map(|axis| axis != *rows).collect(), true),
            _ => return None,
        };
        let mut at = Index::loops(0, shape);
        loop {
            let node = self.node(value);
            match &node.kind {
                NodeKind::Op(Op::View(map)) => at = map.coordinates(&at, &self.node(node.args[0]).ty.shape),
                NodeKind::Op(Op::Cast(to)) if to.is_float() => {}
                NodeKind::Op(Op::Weight(number, ty)) if ty.dtype.is_float() && ty.rank() > 1 => {
                    let moves = |var| matches!(var, Var::Loop(axis) if is_inner[axis as usize]);
                    let inner = Vec::from_iter((0..at.len()).filter(|&axis| at[axis].any_var(&mut { moves })));
                    return (!inner.is_empty()).then_some((value, *number, Use { inner, is_table }));
                }
                _ => return None,
            }
            value = node.args[0];
        }
    }

    /// The nodes of `first`, and then its own, with the `replaced` ones read from among those.
    fn after(&self, first: Self, replaced: &FxHashMap<Value, Value>) -> Self {
        let shift = first.nodes.len() as u32;
        let moved = |value: &Value| replaced.get(value).copied().unwrap_or(Value(value.0 + shift));
        let mut program = Self { weights: first.weights, ..self.clone() };
        let mut uses: Vec<&mut Value> = program.nodes.iter_mut().flat_map(|node| &mut node.args).collect();
        uses.extend(program.outputs.iter_mut().map(|(_, value)| value));
        for control in &mut program.controls {
            match control {
                Control::If { condition, branches } => {
                    uses.push(condition);
                    uses.extend(branches.iter_mut().flat_map(|(_, results)| results));
                }
                Control::Loop { count, counter, initial, params, next, .. } => {
                    uses.extend(count.iter_mut().chain([counter]).chain(initial).chain(params).chain(next));
                }
            }
        }
        for value in uses {
            *value = moved(value);
        }
        program.names = self.names.iter().map(|(value, name)| (moved(value), name.clone())).collect();
        program.nodes.splice(0..0, first.nodes);
        program
    }
}

/// `weight` rounded, as a value of its own type.
fn rounded(b: &mut Builder, weight: &Tensor, used: &Use, to: WeightType) -> Result<Value> {
    let value = match to {
        WeightType::F16 => halved(weight, DType::F16).and_then(|narrow| b.weight(narrow))?,
        WeightType::BF16 => halved(weight, DType::BF16).and_then(|narrow| b.weight(narrow))?,
        WeightType::Int4 if !used.is_table => by_blocks(b, weight, &used.inner)?,
        WeightType::Int8 | WeightType::Int4 => by_channels(b, weight, &used.inner)?,
    };
    b.cast(value, weight.dtype())
}

fn halved(weight: &Tensor, to: DType) -> Result<Tensor> {
    let narrow = Tensor::from_fn(TensorType::new(to, weight.shape())?, |at| weight.at(at))?;
    for (at, value) in narrow.scalars().enumerate() {
        let old = weight.at(at);
        ensure!(value.to_f64().is_finite() || !old.to_f64().is_finite(), "it holds {old}, which is too large for {to}");
    }
    Ok(narrow)
}

/// Integers from −127 to 127, and one scale for all that differ only along the `inner` axes.
fn by_channels(b: &mut Builder, weight: &Tensor, inner: &[usize]) -> Result<Value> {
    let spans = Vec::from_iter((0..weight.ty().rank()).map(|axis| if inner.contains(&axis) { usize::MAX } else { 1 }));
    let (codes, scales) = quantized(weight, &spans, 127.0, |extreme| (extreme.abs() / 127.0) as f32)?;
    let (codes, scales) = (b.weight(codes)?, b.weight(scales)?);
    b.cast(codes, DType::F32).and_then(|codes| b.mul(codes, scales))
}

/// Integers from −8 to 7, and a scale for each block along the longest `inner` axis. Its extreme becomes −8.
fn by_blocks(b: &mut Builder, weight: &Tensor, inner: &[usize]) -> Result<Value> {
    let shape = weight.shape();
    let along = inner.iter().copied().max_by_key(|&axis| shape[axis]).unwrap_or(0);
    let spans = Vec::from_iter((0..shape.len()).map(|axis| if axis == along { BLOCK } else { 1 }));
    let (codes, scales) = quantized(weight, &spans, 7.0, |extreme| half::bf16::from_f64(extreme / -8.0).to_f32())?;
    let (codes, scales) = (b.weight(codes)?, b.weight(scales)?);
    let scales = b.repeat_each(scales, along, BLOCK, shape[along])?;
    b.cast(codes, DType::F32).and_then(|codes| b.mul(codes, scales))
}

/// The codes, of which `most` is the greatest, and a scale for each box of `spans`. `scale` makes that from the
/// box's element of the greatest size.
fn quantized(weight: &Tensor, spans: &[usize], most: f64, scale: impl Fn(f64) -> f32) -> Result<(Tensor, Tensor)> {
    let shape = weight.shape();
    let boxes = Vec::from_iter(shape.iter().zip(spans).map(|(size, &span)| size.div_ceil(span)));
    let (dense, box_strides) = (row_major(shape), row_major(&boxes));
    let box_of = |at: usize| -> usize {
        let part = |axis: usize| at / dense[axis] as usize % shape[axis] / spans[axis] * box_strides[axis] as usize;
        (0..shape.len()).filter(|&axis| boxes[axis] > 1).map(part).sum()
    };
    let mut extremes = vec![0.0f64; boxes.iter().product()];
    for (at, value) in weight.scalars().enumerate() {
        ensure!((value.to_f64() as f32).is_finite(), "it holds {value}, which no scaled integer stands for");
        let extreme = &mut extremes[box_of(at)];
        if value.to_f64().abs() > extreme.abs() {
            *extreme = value.to_f64();
        }
    }
    let scales = Vec::from_iter(extremes.into_iter().map(scale));
    // In a box of zeros the quotient is NaN, which becomes 0.
    let code = |at| (weight.at(at).to_f64() / f64::from(scales[box_of(at)])).round_ties_even().clamp(-most - 1.0, most);
    let codes = Tensor::from_fn(TensorType::new(DType::I8, shape)?, |at| Scalar::from_f64(DType::I8, code(at)))?;
    Ok((codes, Tensor::from_f32(&boxes, &scales)?))
}

impl Builder {
    /// `x` with each element repeated `times` along `axis`, which then ends after `length`.
    pub(crate) fn repeat_each(&mut self, x: Value, axis: usize, times: usize, length: usize) -> Result<Value> {
        let mut shape = self.shape(x)?;
        let column = self.keep_axes(x, &[axis + 1])?;
        let spread = [&shape[..=axis], &[times], &shape[axis + 1..]].concat();
        let repeated = self.broadcast(column, &spread)?;
        shape[axis] *= times;
        let whole = self.reshape(repeated, &shape)?;
        self.slice(whole, axis, 0, length, 1)
    }
}
