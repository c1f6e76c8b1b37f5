//! `If` and `Loop`.
//!
//! Control flow stays control flow, unless it decides a shape. Then its condition or trip count
//! must be known, and the branch is chosen, or the loop unrolled, at import.

use std::cell::RefCell;

use super::node::Node;
use super::proto;
use crate::error::{bail, ensure};
use crate::ir::{Builder, DType, Scalar, Step, Tensor, Value};
use crate::{Error, ErrorKind, Result};

/// The most trips of a loop whose shapes change from trip to trip.
const MAX_UNROLLED_TRIPS: usize = 4096;
/// Exporters write a `while` loop with a trip count at least this high.
const ENDLESS: i128 = i64::MAX as i128;

fn number(tensor: &Tensor) -> i128 {
    tensor.at(0).to_int()
}

pub(super) fn branch(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let condition = b.single(n.input(0)?, DType::Bool, "the condition")?;
    let bodies = [n.graph("then_branch")?, n.graph("else_branch")?];
    ensure!(bodies.iter().all(|body| body.inputs.is_empty()), "a branch cannot have inputs");
    let holds = match n.context.constant(b, condition) {
        Some(holds) => holds,
        None => {
            let context = RefCell::new(&mut *n.context);
            let expand = |b: &mut Builder, body| context.borrow_mut().graph(b, body, Vec::new());
            // The branches may differ in shape, or only one may fit the shapes that it is given.
            match b.branch(condition, |b| expand(b, bodies[0]), |b| expand(b, bodies[1])) {
                Err(error) if error.kind() == ErrorKind::Invalid => n.decided(b, 0).map_err(|cause| cause.at(error))?,
                outcome => return outcome,
            }
        }
    };
    n.context.graph(b, bodies[usize::from(number(&holds) == 0)], Vec::new())
}

struct Loop<'m> {
    body: &'m proto::Graph,
    count: Option<Value>,
    /// Whether to make the first trip. `None` is a loop that only counts.
    start: Option<Value>,
    initial: Vec<Value>,
}

pub(super) fn repeat(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (body, initial) = (n.graph("body")?, n.inputs_from(2)?);
    let carried = initial.len();
    ensure!(body.inputs.len() == carried + 2, "the body must take a counter, a condition and {carried} values");
    ensure!(body.outputs.len() > carried, "the body must give a condition and at least {carried} values");
    let count = n.optional(0).map(|count| b.single(count, DType::I64, "the trip count")).transpose()?;
    let start = match (n.optional(1), count) {
        (Some(start), _) => Some(b.single(start, DType::Bool, "the condition")?),
        (None, None) => Some(b.scalar(DType::Bool, 1.0)?),
        (None, Some(_)) => None,
    };
    let whole = Loop { body, count, start, initial };
    n.context.varies = false;
    match whole.rolled(b, n) {
        Err(error) if n.context.varies && error.kind() != ErrorKind::Limit => {
            whole.unrolled(b, n).map_err(|cause| cause.at(format_args!("{error}; the loop cannot be unrolled")))
        }
        outcome => outcome,
    }
}

impl<'m> Loop<'m> {
    /// One trip. The body's condition is always true there, so one that it only passes on is constant.
    fn trip(&self, b: &mut Builder, n: &mut Node<'_, 'm>, counter: Value, carried: &[Value]) -> Result<Step> {
        let mut values = vec![counter, b.scalar(DType::Bool, 1.0)?];
        for (value, declared) in values.iter_mut().zip(&self.body.inputs) {
            *value = b.reshape(*value, &vec![1; declared.dims().map_or(0, <[_]>::len)])?;
        }
        values.extend(carried);
        let inputs = self.body.inputs.iter().map(|input| &*input.name).zip(values).collect();
        let mut next = n.context.graph(b, self.body, inputs)?;
        let stacked = next.split_off(1 + carried.len());
        let go_on = b.single(next.remove(0), DType::Bool, "the body's condition")?;
        let always = self.start.is_none() || n.context.constant(b, go_on).is_some_and(|holds| number(&holds) != 0);
        Ok(Step { go_on: (!always).then_some(go_on), next, stacked })
    }

    fn is_stacked(&self, n: &Node) -> bool {
        (self.initial.len()..self.body.outputs.len() - 1).any(|output| n.wants(output))
    }

    /// The trips that the count and the first condition allow.
    fn decided_trips(&self, b: &mut Builder, n: &mut Node) -> Result<usize> {
        let mut decided = |value| n.context.decide(b, value).map(|tensor| number(&tensor));
        let unknown = |error: Error| error.at("the number of trips must be known when optimizing");
        if self.start.map(&mut decided).transpose().map_err(unknown)? == Some(0) {
            return Ok(0);
        }
        Ok(self.count.map_or(Ok(ENDLESS), decided).map_err(unknown)?.max(0) as usize)
    }

    fn rolled(&self, b: &mut Builder, n: &mut Node<'_, 'm>) -> Result<Vec<Value>> {
        let trips = self.is_stacked(n).then(|| self.decided_trips(b, n)).transpose()?;
        let (count, start) = match trips {
            Some(trips) => (Some(b.full(Scalar::from_int(DType::I64, trips as i128), &[])?), None),
            None => {
                let mut known = |value| n.context.constant(b, value).map(|tensor| number(&tensor));
                let count = self.count.filter(|&count| self.start.is_none() || known(count) != Some(ENDLESS));
                (count, self.start.filter(|&start| known(start) != Some(1)))
            }
        };
        b.iterate(count, start, trips.unwrap_or(0), &self.initial, |b, trip| {
            let step = self.trip(b, n, trip.counter, &trip.carried)?;
            for (&before, &after) in trip.carried.iter().zip(&step.next) {
                let (before, after) = (b.ty(before)?, b.ty(after)?);
                n.context.varies = before.shape != after.shape;
                ensure!(before == after, "a carried value changes from {before} to {after}");
            }
            if step.go_on.is_some() && trips > Some(0) {
                n.context.varies = true;
                bail!(Unsupported, "the length of its scan outputs depends on the body's condition");
            }
            Ok(step)
        })
    }

    fn unrolled(&self, b: &mut Builder, n: &mut Node<'_, 'm>) -> Result<Vec<Value>> {
        let mut carried = self.initial.clone();
        let mut stacks = vec![Vec::new(); self.body.outputs.len() - 1 - carried.len()];
        for trip in 0..self.decided_trips(b, n)? {
            if trip == MAX_UNROLLED_TRIPS {
                bail!(Limit, "it makes more than the limit of {MAX_UNROLLED_TRIPS} trips");
            }
            let counter = b.scalar(DType::I64, trip as f64)?;
            let step = self.trip(b, n, counter, &carried)?;
            carried = step.next;
            for (stack, value) in stacks.iter_mut().zip(step.stacked) {
                stack.push(b.keep_axes(value, &[0])?);
            }
            let go_on = step.go_on.map(|go_on| n.context.decide(b, go_on)).transpose();
            if go_on.map_err(|error| error.at("its condition must be known"))?.is_some_and(|holds| number(&holds) == 0)
            {
                break;
            }
        }
        for stack in stacks.iter().filter(|_| self.is_stacked(n)) {
            ensure!(!stack.is_empty(), "it makes no trip, so its scan outputs have no shape");
            carried.push(b.concat(stack, 0)?);
        }
        Ok(carried)
    }
}
