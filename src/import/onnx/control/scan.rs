//! `Scan`: a loop that reads one slice of each scan input on each trip, and writes one of each scan output.

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::item::Item;
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::proto;
use crate::ir::{BinaryOp, Builder, DType, Step, Value};

struct Scan<'m> {
    body: &'m proto::Graph,
    /// How many of the operands are states. The others are scanned.
    states: usize,
    /// Whether each scan input is read from its end.
    backwards: Vec<i64>,
    /// The numbers of the scan outputs that the model uses, among all the outputs.
    stacked: Vec<usize>,
}

/// An attribute with a number for each of `count` tensors, all 0 by default.
fn per_tensor(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let given = n.listed(name)?.map_or(vec![0; count], <[i64]>::to_vec);
    ensure!(given.len() == count, "the attribute `{name}` must have {count} numbers, not {}", given.len());
    Ok(given)
}

/// The extent that all the `values` have on their first axis.
fn common_length(b: &Builder, values: &[Value]) -> Result<usize> {
    let lengths = values.iter().map(|&value| Ok(b.shape(value)?.first().copied())).collect::<Result<Vec<_>>>()?;
    match lengths[..] {
        [Some(length), ..] if lengths.iter().all(|&other| other == Some(length)) => Ok(length),
        _ => bail!(Invalid, "its inputs differ in length along the axis that it scans"),
    }
}

pub fn scan(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    // At opset 8 every tensor had a batch axis, and the first input gave each sample's length.
    let batched = n.opset < 9;
    let (body, mut operands) = (n.graph("body")?, n.inputs_from(usize::from(batched))?);
    let scanned = n.count("num_scan_inputs", None)?;
    let Some(states) = operands.len().checked_sub(scanned) else { bail!(Invalid, "it lacks {scanned} scan inputs") };
    ensure!(body.inputs.len() == operands.len(), "the body must take {} values", operands.len());
    ensure!(body.outputs.len() >= states, "the body must give at least {states} values");
    let backwards = per_tensor(n, if batched { "directions" } else { "scan_input_directions" }, scanned)?;
    let stacked = (states..body.outputs.len()).filter(|&output| n.wants(output)).collect();
    let scan = Scan { body, states, backwards, stacked };

    let results = if batched {
        scan.each_sample(b, n, &operands)?
    } else {
        for (operand, axis) in operands[states..].iter_mut().zip(per_tensor(n, "scan_input_axes", scanned)?) {
            *operand = b.move_axis(*operand, node::axis(axis, b.ty(*operand)?.rank())?, 0)?;
        }
        let mut results = scan.run(b, n, &operands, None)?;
        let axes = per_tensor(n, "scan_output_axes", body.outputs.len() - states)?;
        let prepends = per_tensor(n, "scan_output_directions", axes.len())?;
        for (result, &output) in results[states..].iter_mut().zip(&scan.stacked) {
            if prepends[output - states] != 0 {
                *result = b.reverse(*result, 0)?;
            }
            *result = b.move_axis(*result, 0, node::axis(axes[output - states], b.ty(*result)?.rank())?)?;
        }
        results
    };
    let mut items = vec![Item::Absent; body.outputs.len()];
    for (output, value) in (0..states).chain(scan.stacked).zip(results) {
        items[output] = Item::Tensor(value);
    }
    Ok(items)
}

impl<'m> Scan<'m> {
    /// The last states and the stacks, scanning first axes. With a `count`, later rows stay zero.
    fn run(
        &self,
        b: &mut Builder,
        n: &mut Node<'_, 'm>,
        operands: &[Value],
        count: Option<Value>,
    ) -> Result<Vec<Value>> {
        let (initial, scanned) = operands.split_at(self.states);
        let length = common_length(b, scanned)?;
        let count = count.map_or_else(|| b.scalar(DType::I64, length as f64), Ok)?;
        b.iterate(Some(count), None, length, initial, |b, trip| {
            let last = b.with_number(BinaryOp::Sub, count, 1.0)?;
            let from_end = b.sub(last, trip.counter)?;
            let mut inputs: Vec<Item> = trip.carried.iter().copied().map(Item::Tensor).collect();
            for (&whole, &backwards) in scanned.iter().zip(&self.backwards) {
                inputs.push(Item::Tensor(b.row(whole, if backwards != 0 { from_end } else { trip.counter })?));
            }
            let wanted = |output| output < self.states || self.stacked.contains(&output);
            let mut next = Vec::new();
            for (output, item) in n.context.trip(b, self.body, trip.counter, inputs, wanted)?.iter().enumerate() {
                match item {
                    Item::Tensor(value) => next.push(*value),
                    _ if wanted(output) => bail!(Invalid, "the body must give tensors, not {}", item.form()),
                    _ => {}
                }
            }
            let stacked = next.split_off(self.states);
            Ok(Step { go_on: None, next, stacked })
        })
    }

    fn each_sample(&self, b: &mut Builder, n: &mut Node<'_, 'm>, operands: &[Value]) -> Result<Vec<Value>> {
        let batch = common_length(b, operands)?;
        let (lengths, count) = (n.shaped(b, 0, DType::I64, &[batch])?, b.scalar(DType::I64, batch as f64)?);
        b.iterate(Some(count), None, batch, &[], |b, trip| {
            let own = operands.iter().map(|&operand| b.row(operand, trip.counter)).collect::<Result<Vec<_>>>()?;
            let length = lengths.map(|lengths| b.row(lengths, trip.counter)).transpose()?;
            n.context.counters.push(trip.counter);
            let stacked = self.run(b, n, &own, length);
            n.context.counters.pop();
            Ok(Step { go_on: None, next: Vec::new(), stacked: stacked? })
        })
    }
}
