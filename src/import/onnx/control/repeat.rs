//! `Loop`.
//!
//! What a loop collects, as scan outputs or by appending to a sequence, is written in place into a
//! tensor with a row for each trip. So such a loop's trips are counted at import.

use super::number;
use super::trips::Progress;
use crate::error::{bail, ensure};
use crate::import::onnx::item::{self, Item};
use crate::import::onnx::node::Node;
use crate::import::onnx::{order, proto};
use crate::ir::{BinaryOp, Builder, DType, Scalar, Step, Trip, Value};
use crate::{Error, ErrorKind, Result};

/// The most trips of a loop whose shapes change from trip to trip.
const MAX_UNROLLED_TRIPS: usize = 4096;
/// Exporters write a `while` loop with a trip count at least this high.
const ENDLESS: i128 = i64::MAX as i128;

struct Loop<'m> {
    body: &'m proto::Graph,
    count: Option<Value>,
    /// Whether to make the first trip. `None` is a loop that only counts.
    start: Option<Value>,
    initial: Vec<Item>,
    /// The role of each of the node's outputs: the carried values, then the scan outputs.
    roles: Vec<Role>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Carried,
    /// A sequence that the body only appends one tensor to.
    Appended,
    Stacked,
    /// A scan output that nothing uses.
    Unused,
}

pub fn repeat(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let (body, initial) = (n.graph("body")?, n.items_from(2));
    let carried = initial.len();
    ensure!(body.inputs.len() == carried + 2, "the body must take a counter, a condition and {carried} values");
    ensure!(body.outputs.len() > carried, "the body must give a condition and at least {carried} values");
    let count = n.optional(0).map(|count| b.single(count, DType::I64, "the trip count")).transpose()?;
    let start = match (n.optional(1), count) {
        (Some(start), _) => Some(b.single(start, DType::Bool, "the condition")?),
        (None, None) => Some(b.scalar(DType::Bool, 1.0)?),
        (None, Some(_)) => None,
    };
    let role = |output: usize| match initial.get(output) {
        Some(Item::Sequence(_)) if only_appends(body, output) => Role::Appended,
        Some(_) => Role::Carried,
        None if n.wants(output) => Role::Stacked,
        None => Role::Unused,
    };
    let roles = (0..body.outputs.len() - 1).map(role).collect();
    let whole = Loop { body, count, start, initial, roles };
    match whole.rolled(b, n) {
        Err(error) if n.context.varies && error.kind() != ErrorKind::Limit => {
            n.context.start_over();
            whole.unrolled(b, n).map_err(|cause| cause.at(format_args!("{error}; the loop cannot be unrolled")))
        }
        outcome => outcome,
    }
}

/// Whether all that `body` does with the carried sequence of this `number` is to append to it, once.
fn only_appends(body: &proto::Graph, number: usize) -> bool {
    let (before, after) = (&*body.inputs[2 + number].name, &*body.outputs[1 + number].name);
    let used: Vec<&str> =
        body.nodes.iter().flat_map(order::uses).chain(body.outputs.iter().map(|o| &*o.name)).collect();
    let appends = |node: &proto::Node| {
        node.op_type == "SequenceInsert"
            && node.outputs == [after]
            && node.inputs.first().is_some_and(|first| first == before)
            && node.inputs.iter().skip(2).all(String::is_empty)
    };
    [before, after].iter().all(|name| used.iter().filter(|other| *other == name).count() == 1)
        && body.nodes.iter().any(appends)
}

fn stacked_tensor(item: &Item) -> Result<Value> {
    let [value] = *item.tensors() else { bail!(Invalid, "a scan output must be a tensor, not {}", item.form()) };
    Ok(value)
}

impl<'m> Loop<'m> {
    /// One trip: whether to make another, where that is in question, and an item for each role. The
    /// body's condition is always true within it, so one that it only passes on is constant.
    fn trip(
        &self,
        b: &mut Builder,
        n: &mut Node<'_, 'm>,
        counter: Value,
        carried: Vec<Item>,
    ) -> Result<(Option<Value>, Vec<Item>)> {
        let mut inputs = Vec::new();
        for (value, declared) in [counter, b.scalar(DType::Bool, 1.0)?].into_iter().zip(&self.body.inputs) {
            inputs.push(Item::Tensor(b.reshape(value, &vec![1; declared.dims().map_or(0, <[_]>::len)])?));
        }
        inputs.extend(carried);
        let wanted = |at: usize| if at == 0 { self.start.is_some() } else { self.roles[at - 1] != Role::Unused };
        let mut outputs = n.context.trip(b, self.body, counter, inputs, wanted)?;
        let go_on = match outputs.remove(0) {
            _ if self.start.is_none() => return Ok((None, outputs)),
            Item::Tensor(go_on) => b.single(go_on, DType::Bool, "the body's condition")?,
            other => bail!(Invalid, "the body's condition must be a tensor, not {}", other.form()),
        };
        let always = n.context.constant(b, go_on).is_some_and(|holds| number(&holds) != 0);
        Ok(((!always).then_some(go_on), outputs))
    }

    /// What a loop that stays one carries at first. A sequence that is only appended to takes no part.
    fn carried(&self) -> Vec<Item> {
        let own = |(item, role): (&Item, &Role)| match role {
            Role::Appended => Item::Sequence([].into()),
            _ => item.clone(),
        };
        self.initial.iter().zip(&self.roles).map(own).collect()
    }

    /// One trip of a loop that stays one.
    fn step(&self, b: &mut Builder, n: &mut Node<'_, 'm>, trip: &Trip) -> Result<Step> {
        let carried = item::refill(&self.carried(), &trip.carried);
        let (go_on, outputs) = self.trip(b, n, trip.counter, carried.clone())?;
        let mut step = Step { go_on, next: Vec::new(), stacked: Vec::new() };
        for (number, (after, role)) in outputs.iter().zip(&self.roles).enumerate() {
            match role {
                Role::Carried if after.form() == carried[number].form() => step.next.extend(after.tensors()),
                Role::Carried => {
                    n.context.varies = true;
                    bail!(Invalid, "a carried value changes from {} to {}", carried[number].form(), after.form());
                }
                Role::Appended | Role::Stacked => step.stacked.push(stacked_tensor(after)?),
                Role::Unused => {}
            }
        }
        for (&before, &after) in trip.carried.iter().zip(&step.next) {
            let (before, after) = (b.ty(before)?, b.ty(after)?);
            n.context.varies = before.shape != after.shape;
            ensure!(before == after, "a carried value changes from {before} to {after}");
        }
        Ok(step)
    }

    /// The trips that the count and the first condition allow.
    fn most_trips(&self, b: &mut Builder, n: &mut Node) -> Result<usize> {
        let mut decided = |value| n.context.decide(b, value).map(|tensor| number(&tensor));
        let unknown = |error: Error| error.at("the number of trips must be known when optimizing");
        if self.start.map(&mut decided).transpose().map_err(unknown)? == Some(0) {
            return Ok(0);
        }
        Ok(self.count.map_or(Ok(ENDLESS), decided).map_err(unknown)?.max(0) as usize)
    }

    /// The trips that the loop makes, with the body's condition taken into account.
    fn trips(&self, b: &mut Builder, n: &mut Node<'_, 'm>) -> Result<usize> {
        let most = self.most_trips(b, n)?;
        if most == 0 || self.start.is_none() {
            return Ok(most);
        }
        // A trial loop counts its own trips. Nothing uses its results, so it is no part of the program.
        let mut initial = item::flatten(&self.carried());
        initial.push(b.scalar(DType::I64, 0.0)?);
        let (count, mut solved) = (b.full(Scalar::from_int(DType::I64, most as i128), &[])?, None);
        let results = b.iterate(Some(count), None, 0, &initial, |b, trip| {
            let Step { go_on, mut next, .. } = self.step(b, n, trip)?;
            next.push(b.with_number(BinaryOp::Add, trip.counter, 1.0)?);
            solved = Progress { trip, initial: &initial, next: &next }.trips(b, n, go_on, most);
            Ok(Step { go_on, next, stacked: Vec::new() })
        })?;
        n.context.start_over();
        if let Some(trips) = solved {
            return Ok(trips);
        }
        let counted = n.context.decide(b, results[initial.len() - 1]);
        let unknown = |error: Error| error.at("the length of what it collects depends on the body's condition");
        Ok(number(&counted.map_err(unknown)?) as usize)
    }

    fn rolled(&self, b: &mut Builder, n: &mut Node<'_, 'm>) -> Result<Vec<Item>> {
        let (carried, collects) =
            (self.carried(), self.roles.iter().any(|r| matches!(r, Role::Appended | Role::Stacked)));
        let initial = item::flatten(&carried);
        let results = if collects {
            let trips = self.trips(b, n)?;
            if self.roles.contains(&Role::Appended) {
                item::check_length(trips)?;
            }
            let count = b.full(Scalar::from_int(DType::I64, trips as i128), &[])?;
            b.iterate(Some(count), None, trips, &initial, |b, trip| Ok(Step { go_on: None, ..self.step(b, n, trip)? }))?
        } else {
            let mut known = |value| n.context.constant(b, value).map(|tensor| number(&tensor));
            let count = self.count.filter(|&count| self.start.is_none() || known(count) != Some(ENDLESS));
            let start = self.start.filter(|&start| known(start) != Some(1));
            b.iterate(count, start, 0, &initial, |b, trip| self.step(b, n, trip))?
        };
        let mut items = item::refill(&carried, &results);
        items.resize(self.roles.len(), Item::Absent);
        let collected = (0..items.len()).filter(|&at| matches!(self.roles[at], Role::Appended | Role::Stacked));
        for (at, &stack) in collected.zip(&results[initial.len()..]) {
            items[at] = match self.roles[at] {
                Role::Appended => Item::Sequence([self.initial[at].tensors(), &b.unstack(stack, 0)?].concat().into()),
                _ => Item::Tensor(stack),
            };
        }
        Ok(items)
    }

    fn unrolled(&self, b: &mut Builder, n: &mut Node<'_, 'm>) -> Result<Vec<Item>> {
        let mut items = self.initial.clone();
        let mut stacks = vec![Vec::new(); self.roles.len() - items.len()];
        for trip in 0..self.most_trips(b, n)? {
            if trip == MAX_UNROLLED_TRIPS {
                bail!(Limit, "it makes more than the limit of {MAX_UNROLLED_TRIPS} trips");
            }
            let counter = b.scalar(DType::I64, trip as f64)?;
            let go_on;
            (go_on, items) = self.trip(b, n, counter, items)?;
            for (stack, row) in stacks.iter_mut().zip(items.split_off(self.initial.len())) {
                stack.push(row);
            }
            let go_on = go_on.map(|go_on| n.context.decide(b, go_on)).transpose();
            if go_on.map_err(|error| error.at("its condition must be known"))?.is_some_and(|holds| number(&holds) == 0)
            {
                break;
            }
        }
        for (stack, role) in stacks.iter().zip(&self.roles[self.initial.len()..]) {
            if *role == Role::Unused {
                items.push(Item::Absent);
                continue;
            }
            ensure!(!stack.is_empty(), "it makes no trip, so its scan outputs have no shape");
            let rows = stack.iter().map(stacked_tensor).collect::<Result<Vec<_>>>()?;
            items.push(Item::Tensor(b.stack(&rows, 0)?));
        }
        Ok(items)
    }
}
