//! What the whole program tells of each value, before any rule runs.
//!
//! The e-class analysis reasons from operands to results. This adds what it cannot see: the data of
//! weights, what becomes of a value downstream, and that a softmax's largest term is 1.

use crate::ir::index::Index;
use crate::ir::{BinaryOp, NodeKind, Op, Program, ReduceOp, UnaryOp, Value};
use crate::rules::analysis::Context;
use crate::rules::formula::Formula;
use crate::rules::interval::Interval;

/// What is known of one value of the program.
#[derive(Clone, Debug, Default)]
pub(super) struct Finding {
    pub context: Context,
    pub range: Option<Interval>,
    pub formula: Option<Formula>,
}

/// A finding for each value of a program.
#[derive(Clone, Debug, Default)]
pub(crate) struct Survey(Vec<Finding>);

impl Survey {
    pub fn new(program: &Program) -> Self {
        let needed = program.needed(program.outputs.iter().map(|&(_, value)| value));
        let mut findings: Vec<Finding> = Vec::with_capacity(program.nodes.len());
        for (at, context) in contexts(program, &needed).into_iter().enumerate() {
            let (range, formula) = match program.nodes[at].kind {
                NodeKind::Op(Op::Weight(number, _)) if needed[at] => {
                    (Some(Interval::of_data(&program.weights[number])), Formula::of_data(&program.weights[number]))
                }
                _ => (softmax_total(program, Value(at as u32)), None),
            };
            findings.push(Finding { context, range, formula });
        }
        Self(findings)
    }

    pub(super) fn of(&self, value: Value) -> Finding {
        self.0.get(value.index()).cloned().unwrap_or_default()
    }
}

/// Whether a change in the last bit of an operand can change the result by a whole step.
fn is_step(op: &Op) -> bool {
    match op {
        Op::Unary(op) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Sign),
        Op::Binary(op) => matches!(op, BinaryOp::Rem | BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le),
        Op::Cast(to) => !to.is_float(),
        _ => matches!(op, Op::ArgReduce { .. }),
    }
}

/// Whether an exact operand can give an exact result. The math functions are approximations in any case.
fn keeps_exactness(op: &Op) -> bool {
    !matches!(op, Op::Unary(op) if !matches!(op, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sqrt))
}

/// How each value is used, from the outputs back.
fn contexts(program: &Program, needed: &[bool]) -> Vec<Context> {
    let mut contexts = vec![Context { demand: 0.0, ..Context::default() }; program.nodes.len()];
    // The shares of each value that gathers and slices take. Those add up, while other uses overlap.
    let mut parts = vec![0.0f32; program.nodes.len()];
    let on_floats = |args: &[Value]| args.first().is_some_and(|&arg| program.node(arg).ty.dtype.is_float());
    let has_steps =
        program.nodes.iter().any(|node| matches!(&node.kind, NodeKind::Op(op) if is_step(op)) && on_floats(&node.args));
    for value in program.controls.iter().flat_map(|control| control.uses()) {
        contexts[value.index()] = Context { feeds_a_step: has_steps, ..Context::default() };
    }
    for (_, value) in &program.outputs {
        contexts[value.index()].demand = 1.0;
        contexts[value.index()].uses += 1;
    }
    for (at, node) in program.nodes.iter().enumerate().rev().filter(|&(at, _)| needed[at]) {
        contexts[at].demand = (contexts[at].demand + parts[at]).min(1.0);
        let (own, NodeKind::Op(op)) = (contexts[at], &node.kind) else { continue };
        for (number, arg) in node.args.iter().enumerate() {
            let (ty, context) = (&program.node(*arg).ty, &mut contexts[arg.index()]);
            context.uses += 1;
            context.feeds_a_step |= ty.dtype.is_float() && (is_step(op) || (own.feeds_a_step && keeps_exactness(op)));
            let share = node.ty.elements() as f32 / ty.elements() as f32;
            if number == 0 && matches!(op, Op::Gather(_) | Op::View(_)) && share < 1.0 {
                parts[arg.index()] += share * own.demand;
            } else {
                context.demand = context.demand.max(own.demand);
            }
        }
    }
    contexts
}

/// The operands of `value`, and its operation.
fn operation(program: &Program, value: Value) -> Option<(&Op, &[Value])> {
    let node = program.node(value);
    if let NodeKind::Op(op) = &node.kind { Some((op, &node.args)) } else { None }
}

/// The bounds of `value` if it is `Σ exp(x − max x)`, with both folds over the same axes.
fn softmax_total(program: &Program, value: Value) -> Option<Interval> {
    let (Op::Reduce(ReduceOp::Sum, axes), &[powers]) = operation(program, value)? else { return None };
    let (Op::Unary(UnaryOp::Exp), &[shifted]) = operation(program, powers)? else { return None };
    let (Op::Binary(BinaryOp::Sub), &[x, repeated]) = operation(program, shifted)? else { return None };
    let (Op::View(map), &[peak]) = operation(program, repeated)? else { return None };
    let (shape, peaks) = (&program.node(x).ty.shape, &program.node(peak).ty.shape);
    let at = Index::loops(0, shape);
    let kept: Vec<Index> = (0..at.len()).filter(|axis| !axes.contains(axis)).map(|axis| at[axis].clone()).collect();
    let is_own_peak = operation(program, peak)? == (&Op::Reduce(ReduceOp::Max, axes.clone()), &[x][..])
        && map.coordinates(&at, peaks) == kept;
    let terms = axes.iter().map(|&axis| shape[axis] as f64).product();
    is_own_peak.then_some(Interval { least: 1.0, greatest: terms, nan: true })
}
