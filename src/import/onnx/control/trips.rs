//! Counting a loop's trips without running it, where its condition compares integers that move in equal steps.

use super::number;
use crate::import::onnx::node::Node;
use crate::import::onnx::ops::offset_from;
use crate::ir::{BinaryOp, Builder, DType, NodeKind, Op, Trip, Value};

/// The most parts of a condition that are looked at.
const MAX_PARTS: usize = 64;

/// The carried values of a loop whose body is being built.
pub struct Progress<'a> {
    pub trip: &'a Trip,
    pub initial: &'a [Value],
    pub next: &'a [Value],
}

/// An integer that is `first + step × trip`, as long as it fits `dtype`.
struct Line {
    first: i128,
    step: i128,
    /// What is added to the carried value, or the counter, that it follows.
    offset: i128,
    dtype: DType,
}

impl Line {
    fn never_wraps(&self, trips: usize) -> bool {
        let (least, most) = self.dtype.int_range();
        let last = self.first.saturating_add(self.step.saturating_mul(trips as i128 - 1));
        [self.first, last, last.saturating_sub(self.offset)].iter().all(|value| (least..=most).contains(value))
    }
}

impl Progress<'_> {
    /// The trips, from 1 to `most`, up to the first after which `go_on` is false. `None` if only running can tell.
    pub fn trips(&self, b: &mut Builder, n: &mut Node, go_on: Option<Value>, most: usize) -> Option<usize> {
        let (mut todo, mut trips, mut lines) = (Vec::from_iter(go_on), most, Vec::new());
        for _ in 0..MAX_PARTS {
            let Some(part) = todo.pop() else {
                return lines.iter().all(|line: &Line| line.never_wraps(trips)).then_some(trips);
            };
            if let Some(holds) = n.context.constant(b, part) {
                trips = if number(&holds) == 0 { 1 } else { trips };
                continue;
            }
            let node = b.program().node(part).clone();
            if node.args.iter().any(|&arg| b.program().node(arg).ty.elements() != 1) {
                return None;
            }
            match node.kind {
                NodeKind::Op(Op::View(_) | Op::Binary(BinaryOp::And)) => todo.extend(node.args),
                NodeKind::Op(Op::Binary(op @ (BinaryOp::Lt | BinaryOp::Le))) => {
                    let (low, high) = (self.line(b, n, node.args[0])?, self.line(b, n, node.args[1])?);
                    let (gap, closing) =
                        (high.first - low.first + i128::from(op == BinaryOp::Le), low.step - high.step);
                    if gap <= 0 {
                        trips = 1;
                    } else if closing > 0 {
                        trips = (trips as i128).min(1 + (gap + closing - 1) / closing) as usize;
                    }
                    lines.extend([low, high]);
                }
                _ => return None,
            }
        }
        None
    }

    fn line(&self, b: &mut Builder, n: &mut Node, value: Value) -> Option<Line> {
        if !b.program().node(value).ty.dtype.is_int() {
            return None;
        }
        let (base, offset) = offset_from(b, n, value);
        let dtype = b.program().node(base).ty.dtype;
        if base == self.trip.counter {
            return Some(Line { first: offset, step: 1, offset, dtype });
        }
        let (start, step) = match self.trip.carried.iter().position(|&carried| carried == base) {
            Some(at) => {
                let (source, step) = offset_from(b, n, self.next[at]);
                (self.initial[at], (source == base).then_some(step)?)
            }
            None => (base, 0),
        };
        Some(Line { first: number(&n.context.decide(b, start).ok()?) + offset, step, offset, dtype })
    }
}
