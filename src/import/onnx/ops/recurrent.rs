//! `LSTM`, `GRU` and `RNN`: one loop for each direction.
//!
//! The input's share of every gate is one product before the loop, with the biases added. A trip then
//! reads one row of that, multiplies the hidden state by the weights of all the gates at once, and
//! writes one row of the output in place. Each direction has its own loop, so that only one set of
//! weights needs to stay in the cache.

use super::activation::Activation;
use super::pointwise::complement;
use super::quantized::through_bytes;
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, Scalar, Step, Value};

/// The kind of layer.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Rnn => &["Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// One direction of a layer. Its states are `[batch, hidden]`, and its gates lie side by side on the last axis.
struct Direction<'a> {
    cell: Cell,
    hidden: usize,
    /// `[gates × hidden, hidden]`.
    recurrence: Value,
    activations: &'a [Activation],
    clip: Option<f64>,
    /// An LSTM's `[3 × hidden]` weights of its cell state in the input, output and forget gates.
    peepholes: Option<Value>,
    /// Whether an LSTM forgets just what its input gate lets in.
    coupled: bool,
    /// Whether a GRU resets the recurrent product, rather than the state that goes into it.
    resets_product: bool,
    /// The bias that such a GRU resets with the product.
    inner_bias: Option<Value>,
    /// Whether the state is quantized before it meets the weights.
    quantizes: bool,
}

pub fn layer(b: &mut Builder, n: &mut Node, cell: Cell) -> Result<Vec<Value>> {
    n.since(7)?;
    let choices: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (backwards, batch_first) = (n.choice("direction", &choices)?, n.flag("layout", false)?);
    let swap = |b: &mut Builder, x| if batch_first { b.move_axis(x, 0, 1) } else { Ok(x) };
    let ((x, _), (_, [_, _, hidden])) = (n.ranked::<3>(b, 0)?, n.ranked::<3>(b, 2)?);
    let dtype = b.ty(x)?.dtype;
    ensure!(dtype.is_float(), "it takes floats, not {dtype}");
    let x = swap(b, x).and_then(|x| b.widen(x))?;
    let (working, shape) = (b.ty(x)?.dtype, b.shape(x)?);
    let (steps, batch, ways, width) = (shape[0], shape[1], backwards.len(), cell.gates() * hidden);
    let stated = n.int("hidden_size")?.unwrap_or(hidden as i64);
    ensure!(stated == hidden as i64, "the attribute `hidden_size` is {stated}, but the weights are for {hidden}");

    let weights = n.shaped(b, 1, working, &[ways, width, shape[2]])?.map_or_else(|| n.input(1), Ok)?;
    let recurrence = n.shaped(b, 2, working, &[ways, width, hidden])?.map_or_else(|| n.input(2), Ok)?;
    let biases = n.shaped(b, 3, working, &[ways, 2 * width])?;
    let lengths = lengths(b, n, batch, steps)?;
    let mut initial = Vec::new();
    for number in if cell == Cell::Lstm { 5..7 } else { 5..6 } {
        let shape = if batch_first { [batch, ways, hidden] } else { [ways, batch, hidden] };
        let state = n.shaped(b, number, working, &shape)?.map_or_else(|| b.scalar(working, 0.0), Ok)?;
        initial.push(b.broadcast(state, &shape).and_then(|state| swap(b, state))?);
    }
    let peepholes = if cell == Cell::Lstm { n.shaped(b, 7, working, &[ways, 3 * hidden])? } else { None };
    let activations = activations(n, cell, ways)?;

    let quantizes = n.operator() == "DynamicQuantizeLSTM";
    let x = if quantizes { through_bytes(b, x)? } else { x };
    let mut outputs = vec![Vec::new(); 1 + initial.len()];
    for (way, &backward) in backwards.iter().enumerate() {
        let mut direction = Direction {
            cell,
            hidden,
            recurrence: b.part(recurrence, 0, way)?,
            activations: &activations[way * cell.default_activations().len()..],
            clip: n.optional_float("clip")?.map(f64::from),
            peepholes: peepholes.map(|all| b.part(all, 0, way)).transpose()?,
            coupled: cell == Cell::Lstm && n.flag("input_forget", false)?,
            resets_product: cell == Cell::Gru && n.flag("linear_before_reset", false)?,
            inner_bias: None,
            quantizes,
        };
        // Going backwards is going forwards between two views that reverse time.
        let turn = |b: &mut Builder, x| if backward { b.reverse(x, 0) } else { Ok(x) };
        let operands = [turn(b, x)?, b.part(weights, 0, way)?];
        let mut driven = b.einsum("tbi,gi->tbg", &operands)?;
        if let Some(biases) = biases {
            let own = b.part(biases, 0, way)?;
            let bias = direction.split_biases(b, own)?;
            let bias = n.context.constant(b, bias).map_or(Ok(bias), |bias| b.weight(bias))?;
            driven = b.add(driven, bias)?;
        }
        let active = lengths.map(|lengths| activity(b, lengths, steps).and_then(|all| turn(b, all))).transpose()?;
        let states = initial.iter().map(|&all| b.part(all, 0, way)).collect::<Result<Vec<_>>>()?;
        let mut results = direction.run(b, driven, active, &states, n.wants(0))?;
        if let Some(every) = results.get(states.len()) {
            outputs[0].push(turn(b, *every)?);
        }
        for (output, last) in outputs[1..].iter_mut().zip(&mut results) {
            if let Some(lengths) = lengths {
                let empty = b.with_number(BinaryOp::Le, lengths, 0.0)?;
                let zero = b.scalar(working, 0.0)?;
                *last = b.select(empty, zero, *last)?;
            }
            output.push(*last);
        }
    }
    let mut results = Vec::new();
    for (number, parts) in outputs.iter().enumerate() {
        let whole = match (number, batch_first) {
            _ if parts.is_empty() => x,
            (0, false) => b.stack(parts, 1)?,
            (0, true) => b.stack(parts, 2).and_then(|whole| swap(b, whole))?,
            _ => b.stack(parts, usize::from(batch_first))?,
        };
        results.push(b.cast(whole, dtype)?);
    }
    Ok(results)
}

/// The length of each sample as `[batch, 1]`, unless all are known to be whole.
fn lengths(b: &mut Builder, n: &mut Node, batch: usize, steps: usize) -> Result<Option<Value>> {
    let Some(lengths) = n.shaped(b, 4, DType::I64, &[batch])? else { return Ok(None) };
    if let Some(known) = n.context.constant(b, lengths) {
        let fits = known.scalars().all(|length| (0..=steps as i128).contains(&length.to_int()));
        ensure!(fits, "the lengths {known:?} do not fit {steps} steps");
        if known.scalars().all(|length| length.to_int() == steps as i128) {
            return Ok(None);
        }
    }
    b.keep_axes(lengths, &[1]).map(Some)
}

/// Whether each step is within each sample's length, as `[step, batch, 1]`.
fn activity(b: &mut Builder, lengths: Value, steps: usize) -> Result<Value> {
    let times = b.iota(steps).and_then(|times| b.keep_axes(times, &[1, 2]))?;
    b.binary(BinaryOp::Lt, times, lengths)
}

/// The activations of all the directions. Each takes the next alpha and beta only if it has a use for them.
fn activations(n: &Node, cell: Cell, ways: usize) -> Result<Vec<Activation>> {
    let (given, defaults) = (n.texts("activations")?, cell.default_activations().repeat(ways));
    let names = if given.is_empty() { defaults.clone() } else { given.iter().map(String::as_str).collect() };
    // The specification's default for `RNN` has two entries, even for one direction.
    let fits = names.len() == defaults.len() || (cell == Cell::Rnn && names.len() == 2);
    ensure!(fits, "the attribute `activations` must have {} names, not {}", defaults.len(), names.len());
    let mut alphas = n.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let mut betas = n.floats("activation_beta")?.unwrap_or_default().iter().copied();
    let mut next = |parameter: &str| Ok(if parameter == "alpha" { alphas.next() } else { betas.next() });
    names.into_iter().map(|name| Activation::new(name, &mut next)).collect()
}

impl Direction<'_> {
    /// The sum of the input's and the recurrent biases, but for the part that must stay inside the loop.
    fn split_biases(&mut self, b: &mut Builder, biases: Value) -> Result<Value> {
        let width = self.cell.gates() * self.hidden;
        let (outer, mut inner) = (b.slice(biases, 0, 0, width, 1)?, b.slice(biases, 0, width, width, 1)?);
        if self.resets_product {
            self.inner_bias = Some(self.gate(b, inner, 2)?);
            let zero = Scalar::from_int(b.ty(inner)?.dtype, 0);
            let free = b.slice(inner, 0, 0, 2 * self.hidden, 1)?;
            inner = b.pad(free, &[(0, self.hidden)], zero)?;
        }
        b.add(outer, inner)
    }

    /// The last states, and then the hidden state of every step if it is to be `kept`.
    fn run(
        &self,
        b: &mut Builder,
        driven: Value,
        active: Option<Value>,
        states: &[Value],
        kept: bool,
    ) -> Result<Vec<Value>> {
        let steps = b.shape(driven)?[0];
        let count = b.scalar(DType::I64, steps as f64)?;
        b.iterate(Some(count), None, steps, states, |b, trip| {
            let (driven, before) = (b.row(driven, trip.counter)?, &trip.carried);
            let mut next = match self.cell {
                Cell::Rnn => vec![self.rnn(b, driven, before[0])?],
                Cell::Gru => vec![self.gru(b, driven, before[0])?],
                Cell::Lstm => self.lstm(b, driven, before[0], before[1])?,
            };
            let mut shown = next[0];
            if let Some(active) = active {
                let active = b.row(active, trip.counter)?;
                shown = b.select_or(active, shown, 0.0)?;
                for (next, &before) in next.iter_mut().zip(before) {
                    *next = b.select(active, *next, before)?;
                }
            }
            Ok(Step { go_on: None, next, stacked: Vec::from_iter(kept.then_some(shown)) })
        })
    }

    fn gate(&self, b: &mut Builder, all: Value, number: usize) -> Result<Value> {
        b.slice(all, b.ty(all)?.rank() - 1, number * self.hidden, self.hidden, 1)
    }

    /// The product of `state` with the weights of these `gates`.
    fn product(&self, b: &mut Builder, state: Value, gates: std::ops::Range<usize>) -> Result<Value> {
        let weights = b.slice(self.recurrence, 0, gates.start * self.hidden, gates.len() * self.hidden, 1)?;
        let state = if self.quantizes { through_bytes(b, state)? } else { state };
        b.einsum("bh,gh->bg", &[state, weights])
    }

    /// The activation with this `number`, of a gate's clipped sum.
    fn activate(&self, b: &mut Builder, number: usize, sum: Value) -> Result<Value> {
        let sum = self.clip.map_or(Ok(sum), |clip| b.clamp(sum, -clip, clip))?;
        self.activations[number].apply(b, sum)
    }

    fn rnn(&self, b: &mut Builder, driven: Value, hidden: Value) -> Result<Value> {
        let product = self.product(b, hidden, 0..1)?;
        let sum = b.add(driven, product)?;
        self.activate(b, 0, sum)
    }

    fn gru(&self, b: &mut Builder, driven: Value, hidden: Value) -> Result<Value> {
        let product = self.product(b, hidden, if self.resets_product { 0..3 } else { 0..2 })?;
        let mut opened = |number| {
            let parts = (self.gate(b, driven, number)?, self.gate(b, product, number)?);
            let sum = b.add(parts.0, parts.1)?;
            self.activate(b, 0, sum)
        };
        let (update, reset) = (opened(0)?, opened(1)?);
        let recalled = if self.resets_product {
            let own = self.gate(b, product, 2)?;
            let own = b.with_optional(BinaryOp::Add, own, self.inner_bias)?;
            b.mul(reset, own)?
        } else {
            let state = b.mul(reset, hidden)?;
            self.product(b, state, 2..3)?
        };
        let own = self.gate(b, driven, 2)?;
        let sum = b.add(own, recalled)?;
        let (candidate, share) = (self.activate(b, 1, sum)?, complement(b, update)?);
        let (fresh, old) = (b.mul(share, candidate)?, b.mul(update, hidden)?);
        b.add(fresh, old)
    }

    fn lstm(&self, b: &mut Builder, driven: Value, hidden: Value, memory: Value) -> Result<Vec<Value>> {
        let product = self.product(b, hidden, 0..4)?;
        let sums = b.add(product, driven)?;
        // The gates are in the order input, output, forget, candidate.
        let opened = |b: &mut Builder, number, memory| {
            let mut sum = self.gate(b, sums, number)?;
            if let Some(peepholes) = self.peepholes {
                let weights = self.gate(b, peepholes, number)?;
                let peeked = b.mul(weights, memory)?;
                sum = b.add(sum, peeked)?;
            }
            self.activate(b, 0, sum)
        };
        let input = opened(b, 0, memory)?;
        let forget = if self.coupled { complement(b, input)? } else { opened(b, 2, memory)? };
        let candidate = self.gate(b, sums, 3).and_then(|sum| self.activate(b, 1, sum))?;
        let (old, fresh) = (b.mul(forget, memory)?, b.mul(input, candidate)?);
        let memory = b.add(old, fresh)?;
        let (output, shown) = (opened(b, 1, memory)?, self.activations[2].apply(b, memory)?);
        Ok(vec![b.mul(output, shown)?, memory])
    }
}
