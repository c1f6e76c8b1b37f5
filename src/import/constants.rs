//! Evaluating single values of a program on demand, with the reference engine's primitives.
//!
//! Work is counted, so no program can make importing it slow.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Control, DType, NodeKind, Op, Program, Scalar, Tensor, Value};
use crate::{Error, ErrorKind, eval};

/// The most elements that one evaluated operation may make or multiply.
const MAX_STEP_WORK: usize = 1 << 24;
/// An operation on at most this many elements is small, and is always evaluated.
const SMALL_WORK: usize = 1 << 12;
/// What an operation counts for at least inside a loop, where small ones add up.
const LOOP_STEP_WORK: usize = 32;
/// The most work of all the other operations of one program together.
const MAX_TOTAL_WORK: usize = 1 << 26;

/// Why a value could not be worked out.
pub(super) enum Unknown {
    /// It depends on the input with this number, which has no value.
    Input(usize),
    /// It changes from trip to trip of a loop.
    Varies,
    /// It depends on a ranged dimension.
    Ranged,
    Failed(Error),
}

/// The most that a value depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    SmallConstants,
    Constants,
    /// Inputs that have a value.
    Given,
    /// Inputs that have none, or control flow.
    Open,
}

#[derive(Default)]
pub(super) struct Constants {
    /// The value of each input that has one.
    pub inputs: Vec<Option<Tensor>>,
    known: FxHashMap<Value, Tensor>,
    /// For each node seen so far.
    origins: Vec<Origin>,
    work: usize,
    /// How many loops are being run.
    running: usize,
}

impl Constants {
    pub fn new(inputs: Vec<Option<Tensor>>) -> Self {
        Self { inputs, ..Self::default() }
    }

    pub fn origin(&mut self, program: &Program, value: Value) -> Origin {
        for node in &program.nodes[self.origins.len()..] {
            let own = match &node.kind {
                NodeKind::Op(Op::Input(number, _)) if self.inputs[*number].is_some() => Origin::Given,
                NodeKind::Op(Op::Input(..)) => Origin::Open,
                NodeKind::Op(_) if node.ty.elements() <= SMALL_WORK => Origin::SmallConstants,
                NodeKind::Op(_) => Origin::Constants,
                _ => Origin::Open,
            };
            self.origins.push(node.args.iter().map(|arg| self.origins[arg.index()]).fold(own, Origin::max));
        }
        self.origins[value.index()]
    }

    /// The tensor of `value`, if it depends on no input and is within the limits of work.
    pub fn constant(&mut self, program: &Program, value: Value) -> Option<Tensor> {
        if self.origin(program, value) > Origin::Constants {
            return None;
        }
        let tensor = self.evaluate(program, value, &mut drop).ok();
        if tensor.is_none() {
            // What failed once is not tried again for each of its users.
            self.origins[value.index()] = Origin::Open;
        }
        tensor
    }

    /// The tensor of `value`. `uses` hears of each input the first time that any call needs it.
    pub fn evaluate(
        &mut self,
        program: &Program,
        value: Value,
        uses: &mut dyn FnMut(usize),
    ) -> Result<Tensor, Unknown> {
        let mut todo = vec![value];
        while let Some(&next) = todo.last() {
            if self.known.contains_key(&next) {
                todo.pop();
                continue;
            }
            if let Some((control, number)) = loop_result(program, next) {
                let tensor = self.run_loop(program, control, number, uses)?;
                self.known.insert(next, tensor);
                continue;
            }
            let operands = self.operands(program, next)?;
            let waiting = todo.len();
            todo.extend(operands.iter().filter(|operand| !self.known.contains_key(operand)));
            if todo.len() > waiting {
                continue;
            }
            let args: Vec<Tensor> = operands.iter().map(|operand| self.known[operand].clone()).collect();
            let tensor = match &program.node(next).kind {
                NodeKind::Op(Op::Input(number, _)) => {
                    uses(*number);
                    self.inputs[*number].clone().ok_or(Unknown::Input(*number))?
                }
                NodeKind::Op(Op::Weight(number, _)) => program.weights[*number].clone(),
                NodeKind::Op(op) => {
                    self.charge(op, &args, program.node(next).ty.elements())?;
                    eval::apply(op, &args).map_err(Unknown::Failed)?
                }
                _ => args[0].clone(),
            };
            self.known.insert(next, tensor);
        }
        Ok(self.known[&value].clone())
    }

    /// What `value` needs next. The result of an `if` needs its condition, then one branch's result.
    fn operands(&self, program: &Program, value: Value) -> Result<Vec<Value>, Unknown> {
        let node = program.node(value);
        let NodeKind::Result(number) = node.kind else {
            return match node.kind {
                NodeKind::Op(_) => Ok(node.args.clone()),
                NodeKind::Sized(_) => Err(Unknown::Ranged),
                _ => Err(Unknown::Varies),
            };
        };
        if let NodeKind::Control(control) = program.node(node.args[0]).kind
            && let Control::If { condition, branches } = &program.controls[control]
        {
            let taken = self.known.get(condition).map(|holds| &branches[usize::from(holds.at(0).bits() == 0)].1);
            return Ok(vec![taken.map_or(*condition, |results| results[number])]);
        }
        Err(Unknown::Failed(Error::internal("a result belongs to no `if`")))
    }

    /// The last value that a loop carries under `number`. Only what that and the condition need is run.
    fn run_loop(
        &mut self,
        program: &Program,
        control: &Control,
        number: usize,
        uses: &mut dyn FnMut(usize),
    ) -> Result<Tensor, Unknown> {
        let Control::Loop { count, condition, counter, initial, params, next, .. } = control else {
            return Err(Unknown::Failed(Error::internal("a result belongs to no `loop`")));
        };
        let (followed, inside) = loop_slice(program, control, number);
        let trips = count.map(|count| self.evaluate(program, count, uses)).transpose()?;
        let mut all = |this: &mut Self, values: &[Value]| -> Result<FxHashMap<usize, Tensor>, Unknown> {
            followed.iter().map(|&at| Ok((at, this.evaluate(program, values[at], uses)?))).collect()
        };
        let mut carried = all(self, initial)?;
        for trip in 0..trips.map_or(i128::MAX, |trips| trips.at(0).to_int()) {
            if condition.is_some_and(|at| carried[&at].at(0).bits() == 0) {
                break;
            }
            self.spend(LOOP_STEP_WORK)?;
            self.known.insert(*counter, Tensor::scalar(Scalar::from_int(DType::I64, trip)));
            self.known.extend(carried.into_iter().map(|(at, tensor)| (params[at], tensor)));
            self.running += 1;
            let outcome = all(self, next);
            self.running -= 1;
            for value in &inside {
                self.known.remove(value);
            }
            carried = outcome?;
        }
        Ok(carried[&number].clone())
    }

    fn charge(&mut self, op: &Op, args: &[Tensor], elements: usize) -> Result<(), Unknown> {
        let work = match op {
            Op::Contract(spec) => {
                let extents = spec.extents(args[0].shape(), args[1].shape()).map_err(Unknown::Failed)?;
                extents.into_iter().fold(1, usize::saturating_mul)
            }
            Op::View(map) => map.layers().iter().map(|layer| layer.shape.iter().product::<usize>()).sum(),
            Op::Gather(_) => elements,
            _ => args.iter().map(|arg| arg.ty().elements()).fold(elements, usize::max),
        };
        if work <= SMALL_WORK && self.running == 0 { Ok(()) } else { self.spend(work.max(LOOP_STEP_WORK)) }
    }

    fn spend(&mut self, work: usize) -> Result<(), Unknown> {
        if work > MAX_STEP_WORK || self.work + work > MAX_TOTAL_WORK {
            return Err(Unknown::Failed(Error::new(ErrorKind::Limit, "working it out is over the limit of work")));
        }
        self.work += work;
        Ok(())
    }
}

/// The loop that `value` is a result of, and which.
fn loop_result(program: &Program, value: Value) -> Option<(&Control, usize)> {
    let node = program.node(value);
    let NodeKind::Result(number) = node.kind else { return None };
    let NodeKind::Control(control) = program.node(node.args[0]).kind else { return None };
    Some((&program.controls[control], number)).filter(|(control, _)| matches!(control, Control::Loop { .. }))
}

/// The carried values that the one with `number` and the loop's condition depend on, and the values
/// of the body that computing them may leave behind.
fn loop_slice(program: &Program, control: &Control, number: usize) -> (Vec<usize>, FxHashSet<Value>) {
    let (mut followed, mut inside) = (Vec::new(), FxHashSet::default());
    let Control::Loop { scope, condition, counter, params, next, .. } = control else { return (followed, inside) };
    let mut todo = vec![*counter, params[number]];
    todo.extend(condition.map(|at| params[at]));
    while let Some(value) = todo.pop() {
        let node = program.node(value);
        // Scopes are numbered as they open, so a lower one lies outside the loop.
        if node.scope < *scope || !inside.insert(value) {
            continue;
        }
        todo.extend(&node.args);
        match node.kind {
            NodeKind::Control(inner) => todo.extend(program.controls[inner].uses()),
            NodeKind::Param => {
                let own = params.iter().position(|&param| param == value);
                followed.extend(own);
                todo.extend(own.map(|at| next[at]));
            }
            _ => {}
        }
    }
    (followed, inside)
}
