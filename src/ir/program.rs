//! A whole function: nodes in dependency order, with its inputs, weights and outputs.
//!
//! The bodies of `if` and `loop` are scopes. Their nodes lie in the same list as all others, before
//! the control node that owns them, and may use any value of an enclosing scope.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

use super::sizes::{Ranges, SizedOp};
use super::{Op, Tensor, TensorType};
use crate::Result;
use crate::error::{bail, ensure};

/// A tensor in a [`Builder`](super::Builder) or the [`Program`] that it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An input of a [`Program`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// The name that binds it.
    pub name: String,
    /// Its type. A ranged axis has the greatest length that there is room for.
    pub ty: TensorType,
    /// Whether the program may overwrite it.
    pub donated: bool,
    /// The value used where the caller gives none.
    pub default: Option<Tensor>,
    /// The only value it may have, because that value decided a shape.
    pub fixed: Option<Tensor>,
    /// Whether each axis is ranged; empty if none is.
    pub(crate) ranged: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NodeKind {
    Op(Op),
    /// Only in a ranged program.
    Sized(SizedOp),
    /// A loop's counter or carried value, as its body sees it.
    Param,
    /// Runs the control flow with this number. The node has no value of its own.
    Control(usize),
    /// The result with this number of the control node that is its operand.
    Result(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub kind: NodeKind,
    pub args: Vec<Value>,
    pub ty: TensorType,
    /// The body that computes it; 0 is the function's own.
    pub scope: usize,
}

/// Conditions are `bool` and counts `i64`, all of rank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// The scope and results of the branch taken when the condition holds, then of the other.
    If { condition: Value, branches: [(usize, Vec<Value>); 2] },
    /// Runs while `counter < count` and the condition holds; the results are the carried values.
    Loop {
        scope: usize,
        count: Option<Value>,
        /// Which carried value is the condition.
        condition: Option<usize>,
        counter: Value,
        initial: Vec<Value>,
        params: Vec<Value>,
        next: Vec<Value>,
    },
}

impl Control {
    /// Every value that the control flow uses, inside its bodies or out.
    pub fn uses(&self) -> Vec<Value> {
        match self {
            Self::If { condition, branches: [(_, yes), (_, no)] } => [&[*condition][..], yes, no].concat(),
            Self::Loop { count, initial, next, .. } => [count.as_slice(), initial, next].concat(),
        }
    }
}

/// A tensor program, ready to optimize or run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub(crate) nodes: Vec<Node>,
    pub(crate) controls: Vec<Control>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) weights: Vec<Tensor>,
    pub(crate) outputs: Vec<(String, Value)>,
    /// What the source called a value, for reports and readable code.
    pub(crate) names: BTreeMap<Value, String>,
    pub(crate) ranges: Ranges,
}

impl Program {
    /// What the source calls `value`, or else its operation and number.
    pub(crate) fn describe(&self, value: Value) -> String {
        match (self.names.get(&value), &self.node(value).kind) {
            (Some(name), _) => name.clone(),
            (None, NodeKind::Op(op)) => format!("{}#{}", op.name(), value.index()),
            (None, NodeKind::Sized(_)) => format!("view#{}", value.index()),
            (None, _) => format!("carried#{}", value.index()),
        }
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The name and type of each output, in order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.outputs.iter().map(|(name, value)| (name.as_str(), &self.node(*value).ty))
    }

    /// Lets the program overwrite the input called `name`. Where no input has just that name, it is a
    /// pattern such as `past_*`, in which `*` stands for any text and `?` for any one character.
    pub fn donate(&mut self, name: &str) -> Result<()> {
        let exact = self.inputs.iter().any(|input| input.name == name);
        let pattern = WildMatch::new(name);
        let chosen = |input: &Input| if exact { input.name == name } else { pattern.matches(&input.name) };
        if !self.inputs.iter().any(chosen) {
            let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
            bail!(Invalid, "cannot donate `{name}`: the inputs are {}", names.join(", "));
        }
        for input in &mut self.inputs {
            input.donated |= chosen(input);
        }
        Ok(())
    }

    pub(crate) fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    /// For each node, whether `roots` depend on it.
    pub(crate) fn needed(&self, roots: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        let mut todo: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = todo.pop() {
            if !std::mem::replace(&mut needed[value.index()], true) {
                todo.extend(&self.node(value).args);
                if let NodeKind::Control(number) = self.node(value).kind {
                    todo.extend(self.controls[number].uses());
                }
            }
        }
        needed
    }
}

impl Input {
    pub(crate) fn new(name: impl Into<String>, ty: TensorType) -> Self {
        Self { name: name.into(), ty, donated: false, default: None, fixed: None, ranged: Vec::new() }
    }

    /// Whether `ty` is its type, but for the lengths of its ranged axes.
    pub(crate) fn admits(&self, ty: &TensorType) -> bool {
        let axis_fits = |axis: usize| ty.shape[axis] == self.ty.shape[axis] || self.ranged.get(axis) == Some(&true);
        (ty.dtype, ty.rank()) == (self.ty.dtype, self.ty.rank()) && (0..ty.rank()).all(axis_fits)
    }

    /// Refuses `values` unless they are one fitting value for each of `inputs`, in order.
    pub(crate) fn check_all(inputs: &[Self], values: &[Tensor]) -> Result<()> {
        ensure!(inputs.len() == values.len(), "the program takes {} inputs, not {}", inputs.len(), values.len());
        for (input @ Self { name, ty, fixed, .. }, value) in inputs.iter().zip(values) {
            ensure!(input.admits(value.ty()), "input `{name}` is {}, but {ty} was expected", value.ty());
            if let Some(fixed) = fixed {
                ensure!(fixed == value, "input `{name}` decided a shape as {fixed:?}, but is now {value:?}");
            }
        }
        Ok(())
    }
}
