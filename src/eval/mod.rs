//! The reference engine: the unoptimized IR, one whole tensor at a time, written to be obviously right.

mod bulk;
mod compare;
mod deferred;
mod pack;
mod primitive;
pub(crate) mod scalar;

use rustc_hash::FxHashMap;

pub use compare::mismatch;
pub(crate) use deferred::{Deferred, Step};
pub(crate) use pack::arrange;
pub(crate) use primitive::apply;

use crate::ir::{Control, DType, Input, NodeKind, Op, Program, Scalar, Tensor, Value};
use crate::{Error, Result};

impl Program {
    /// Runs the program, unoptimized, on the reference engine. `inputs` are in the program's order.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.is_ranged() {
            return self.at(&self.boundary()?.check(&self.inputs, inputs)?)?.run(inputs);
        }
        Input::check_all(&self.inputs, inputs)?;
        let results: Vec<Value> = self.outputs.iter().map(|&(_, value)| value).collect();
        let mut machine = Machine {
            program: self,
            inputs,
            members: FxHashMap::default(),
            last_use: vec![None; self.nodes.len()],
            values: vec![None; self.nodes.len()],
            produced: FxHashMap::default(),
        };
        let needed = self.needed(results.iter().copied());
        let mut kept = results.clone();
        kept.extend(self.controls.iter().flat_map(Control::uses));
        for (index, node) in self.nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
            machine.members.entry(node.scope).or_default().push(Value(index as u32));
            for &arg in &node.args {
                machine.last_use[arg.index()] = Some(Value(index as u32));
                kept.extend((self.node(arg).scope != node.scope).then_some(arg));
            }
        }
        kept.into_iter().for_each(|value| machine.last_use[value.index()] = None);
        machine.body(0, &results)
    }
}

struct Machine<'a> {
    program: &'a Program,
    inputs: &'a [Tensor],
    /// The needed nodes of each scope, in order.
    members: FxHashMap<usize, Vec<Value>>,
    /// The node after which a value can be freed, for those that stay within one scope.
    last_use: Vec<Option<Value>>,
    values: Vec<Option<Tensor>>,
    /// The results of each control node.
    produced: FxHashMap<Value, Vec<Tensor>>,
}

impl Machine<'_> {
    fn get(&self, values: &[Value]) -> Result<Vec<Tensor>> {
        let one = |value: &Value| self.values[value.index()].clone().ok_or_else(|| Error::internal("a value is unset"));
        values.iter().map(one).collect()
    }

    fn number(&self, value: Value) -> Result<i128> {
        Ok(self.get(&[value])?[0].at(0).to_int())
    }

    fn body(&mut self, scope: usize, results: &[Value]) -> Result<Vec<Tensor>> {
        let program = self.program;
        for value in self.members.get(&scope).cloned().unwrap_or_default() {
            let node = program.node(value);
            let tensor = match &node.kind {
                NodeKind::Op(Op::Input(number, _)) => self.inputs[*number].clone(),
                NodeKind::Op(Op::Weight(number, _)) => program.weights[*number].clone(),
                NodeKind::Op(op) => apply(op, &self.get(&node.args)?)?,
                NodeKind::Result(number) => self.produced[&node.args[0]][*number].clone(),
                NodeKind::Param | NodeKind::Sized(_) => continue,
                NodeKind::Control(number) => {
                    let results = self.control(&program.controls[*number])?;
                    self.produced.insert(value, results);
                    continue;
                }
            };
            self.values[value.index()] = Some(tensor);
            for arg in node.args.iter().filter(|arg| self.last_use[arg.index()] == Some(value)) {
                self.values[arg.index()] = None;
            }
        }
        self.get(results)
    }

    fn control(&mut self, control: &Control) -> Result<Vec<Tensor>> {
        match control {
            Control::If { condition, branches } => {
                let (scope, results) = &branches[usize::from(self.number(*condition)? == 0)];
                self.body(*scope, results)
            }
            Control::Loop { scope, count, condition, counter, initial, params, next } => {
                let mut carried = self.get(initial)?;
                for trip in 0..count.map_or(Ok(i128::MAX), |count| self.number(count))? {
                    if condition.is_some_and(|number| carried[number].at(0).to_int() == 0) {
                        break;
                    }
                    self.values[counter.index()] = Some(Tensor::scalar(Scalar::from_int(DType::I64, trip)));
                    for (param, tensor) in params.iter().zip(carried) {
                        self.values[param.index()] = Some(tensor);
                    }
                    carried = self.body(*scope, next)?;
                }
                Ok(carried)
            }
        }
    }
}
