//! Drawing seeded inputs that a program can run on.
//!
//! What an input may hold is inferred backwards from its uses. Indices are then worked out from the
//! drawn values, and the ranges narrowed until all are in bounds.

use super::constants::Constants;
use crate::Result;
use crate::ir::{BinaryOp, Control, DType, NodeKind, Op, Program, Scalar, Tensor, TensorType, UnaryOp, Value};

/// The trips of a loop whose count is an input.
const TRIPS: u64 = 3;
/// Integers that index nothing are below this.
const PLAIN_BOUND: u64 = 10;

/// What the uses of a value ask of it.
#[derive(Clone, Copy, Default)]
struct Needs {
    /// It feeds an index, which this bounds.
    below: Option<u64>,
    /// It counts or allows a loop's trips.
    trips: bool,
    /// It feeds a root or a logarithm.
    positive: bool,
    /// It is a wide integer used as a float or a truth value, as masks are.
    mask: bool,
}

impl Needs {
    fn add(&mut self, more: Self) {
        self.below = self.below.into_iter().chain(more.below).min();
        self.trips |= more.trips;
        self.positive |= more.positive;
        self.mask |= more.mask;
    }

    fn below(bound: u64) -> Self {
        Self { below: Some(bound), ..Self::default() }
    }
}

/// A value for each input of `program`, in order; the same for the same `seed`.
///
/// Inputs with a fixed or default value keep it, and ranged dimensions are at their greatest. Indices are in bounds,
/// loops make a few trips, masks are 0 or 1, and floats lie in −1 to 1, or are positive where they feed a root or a logarithm.
pub fn draw_inputs(program: &Program, seed: u64) -> Result<Vec<Tensor>> {
    if program.is_ranged() {
        return draw_inputs(&program.at(&program.whole_bounds())?, seed);
    }
    let needs = needs(program);
    let mut wanted = vec![Needs::default(); program.inputs.len()];
    for (node, needs) in program.nodes.iter().zip(&needs) {
        if let NodeKind::Op(Op::Input(number, _)) = node.kind {
            wanted[number] = *needs;
        }
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut one = |number: usize, needs: Needs| {
        let input = &program.inputs[number];
        input.fixed.as_ref().or(input.default.as_ref()).cloned().map_or_else(|| draw(&input.ty, needs, &mut rng), Ok)
    };
    let mut tensors =
        wanted.iter().enumerate().map(|(number, &needs)| one(number, needs)).collect::<Result<Vec<_>>>()?;
    while wanted.iter().any(|needs| needs.below > Some(1)) && !indices_fit(program, &tensors) {
        for (number, needs) in wanted.iter_mut().enumerate().filter(|(_, needs)| needs.below > Some(1)) {
            needs.below = needs.below.map(|bound| bound / 2);
            tensors[number] = one(number, *needs)?;
        }
    }
    Ok(tensors)
}

fn draw(ty: &TensorType, needs: Needs, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let dtype = ty.dtype;
    Tensor::from_fn(ty.clone(), |_| {
        if dtype.is_float() {
            return Scalar::from_f64(dtype, if needs.positive { 0.1 + 0.9 * rng.f64() } else { 2.0 * rng.f64() - 1.0 });
        }
        let bound = needs.below.unwrap_or(if needs.mask { 2 } else { PLAIN_BOUND });
        let bound = u128::from(bound).clamp(1, dtype.int_range().1 as u128 + 1) as u64;
        let value = if needs.trips { TRIPS.min(needs.below.map_or(TRIPS, |_| bound - 1)) } else { rng.u64(..bound) };
        Scalar::from_int(dtype, value.into())
    })
}

/// Whether every index that follows from the integer inputs alone is in bounds.
fn indices_fit(program: &Program, inputs: &[Tensor]) -> bool {
    let mut constants = Constants::new(inputs.iter().cloned().map(Some).collect());
    // Only integer arithmetic is followed: an index that comes from floats may take the whole program.
    let mut followed = Vec::with_capacity(program.nodes.len());
    program.nodes.iter().all(|node| {
        let integral = matches!(node.kind, NodeKind::Op(_)) && !node.ty.dtype.is_float();
        followed.push(integral && node.args.iter().all(|arg| followed[arg.index()]));
        let NodeKind::Op(Op::Gather(axis) | Op::Update { axis, .. }) = node.kind else { return true };
        let extent = program.node(node.args[0]).ty.shape[axis] as i128;
        !followed[node.args[1].index()]
            || (constants.evaluate(program, node.args[1], &mut drop).ok())
                .is_none_or(|indices| indices.scalars().all(|index| (-extent..extent).contains(&index.to_int())))
    })
}

/// The needs of every node, from the last to the first.
fn needs(program: &Program) -> Vec<Needs> {
    let mut needs = vec![Needs::default(); program.nodes.len()];
    let mut loops = Vec::new();
    for (index, node) in program.nodes.iter().enumerate().rev() {
        let own = needs[index];
        let asked: Vec<(Value, Needs)> = match &node.kind {
            NodeKind::Op(op) => node.args.iter().copied().zip(of_operands(program, op, &node.args, own)).collect(),
            NodeKind::Result(number) => match &program.node(node.args[0]).kind {
                NodeKind::Control(control) => match &program.controls[*control] {
                    Control::If { branches, .. } => branches.iter().map(|(_, values)| (values[*number], own)).collect(),
                    Control::Loop { initial, next, .. } => vec![(initial[*number], own), (next[*number], own)],
                },
                _ => vec![],
            },
            NodeKind::Sized(_) => vec![],
            NodeKind::Control(control) => {
                loops.push(&program.controls[*control]);
                vec![]
            }
            // A loop's counter is its first node, so by now the whole body has been seen.
            NodeKind::Param => {
                let own_loop = |c: &&&Control| matches!(c, Control::Loop { counter, .. } if counter.index() == index);
                loops.iter().rev().find(own_loop).map(|control| of_loop(control, &needs)).unwrap_or_default()
            }
        };
        asked.into_iter().for_each(|(value, more)| needs[value.index()].add(more));
    }
    needs
}

fn of_loop(control: &Control, needs: &[Needs]) -> Vec<(Value, Needs)> {
    let Control::Loop { count, condition, counter, initial, params, .. } = control else { return vec![] };
    // A carried index may grow on each trip.
    let carried = |param: &Value| {
        let needs = needs[param.index()];
        Needs { below: needs.below.map(|bound| bound.saturating_sub(TRIPS)), ..needs }
    };
    let trips = Needs { trips: true, ..Needs::default() };
    let counted = Needs { below: needs[counter.index()].below.map(|bound| bound + 1), ..trips };
    let starts = initial.iter().copied().zip(params.iter().map(carried));
    starts.chain(count.map(|count| (count, counted))).chain(condition.map(|number| (initial[number], trips))).collect()
}

fn of_operands(program: &Program, op: &Op, args: &[Value], own: Needs) -> Vec<Needs> {
    let ty = |number: usize| &program.node(args[number]).ty;
    let literal = |number: usize| match program.node(args[number]).kind {
        NodeKind::Op(Op::Literal(value, _)) => Some(value),
        _ => None,
    };
    let (nothing, positive) = (Needs::default(), Needs { positive: true, ..Needs::default() });
    let bound = if args.len() == 2 { literal(1) } else { None };
    let bound = bound.filter(|value| value.dtype().is_int()).and_then(|value| u64::try_from(value.to_int()).ok());
    match (op, own.below, bound) {
        (Op::Gather(axis) | Op::Update { axis, .. }, ..) => vec![own, Needs::below(ty(0).shape[*axis] as u64), own],
        (Op::Unary(UnaryOp::Sqrt | UnaryOp::Log | UnaryOp::Log1p), ..) => vec![positive],
        (Op::Binary(BinaryOp::Pow), ..) if literal(1).is_none_or(|power| power.to_f64().fract() != 0.0) => {
            vec![positive]
        }
        (Op::Binary(BinaryOp::Mul), ..) if args[0] == args[1] => vec![],
        (Op::Binary(BinaryOp::Lt), Some(_), Some(bound)) if bound > 0 => vec![Needs::below(bound)],
        (Op::Binary(BinaryOp::Add), Some(below), Some(shift)) if shift < below => {
            vec![Needs { below: Some(below - shift), ..own }]
        }
        (Op::Cast(to), ..) if !to.is_int() && matches!(ty(0).dtype, DType::I32 | DType::I64) => {
            vec![Needs { mask: true, ..own }]
        }
        (Op::Binary(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Div), ..) => vec![own; 2],
        (Op::Unary(_) | Op::Binary(_) | Op::Contract(_) | Op::ArgReduce { .. }, ..) => {
            vec![Needs { below: own.below, trips: own.trips, ..nothing }; 2]
        }
        _ => vec![own; args.len()],
    }
}
