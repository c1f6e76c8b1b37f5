//! Both sides of an instance as one list of primitives, for the reference engine.

use egg::{ENodeOrVar, Id};
use rustc_hash::FxHashMap;

use super::instance::Instance;
use super::propose::Size;
use crate::ir::{DType, Op, Scalar, Tensor, TensorType};
use crate::rules::analysis::Graph;
use crate::rules::interval::Interval;
use crate::{Result, eval};

pub(super) struct Step {
    pub op: Op,
    /// Earlier steps.
    pub args: Vec<usize>,
    pub ty: TensorType,
    /// Whether it is a number written in the pattern.
    pub written: bool,
    /// What the rule may have been told of its data.
    pub range: Interval,
}

impl Step {
    /// Whether a trial supplies its value.
    pub fn is_data(&self) -> bool {
        matches!(self.op, Op::Input(..) | Op::Weight(..))
    }

    /// `data` with each element that is out of its range replaced by one inside.
    pub fn confined(&self, data: Tensor) -> Option<Tensor> {
        let Interval { least, greatest, .. } = self.range;
        let inside = |x: Scalar| match x.to_f64() {
            value if self.range.contains(value) => x,
            value if !value.is_finite() => Scalar::from_f64(x.dtype(), 1.0f64.clamp(least, greatest)),
            value => Scalar::from_f64(x.dtype(), value.clamp(least, greatest)),
        };
        if self.range == Interval::all(self.ty.dtype) {
            return Some(data);
        }
        Tensor::from_fn(data.ty().clone(), |at| inside(data.at(at))).ok()
    }

    /// Its value on the reference engine, given its operands or its data.
    pub fn value(&self, args: &[Tensor]) -> Result<Tensor> {
        if self.is_data() { Ok(args[0].clone()) } else { eval::apply(&self.op, args) }
    }
}

/// Storage changes no value, so a buffer or a load is the step that it holds.
#[derive(Default)]
pub(super) struct Sides {
    pub steps: Vec<Step>,
    pub left: usize,
    pub right: usize,
    /// The steps before this one are all that the left side needs.
    pub left_end: usize,
    of_class: FxHashMap<Id, usize>,
}

/// The value of each step that is data.
pub(super) type Data = Vec<Option<Tensor>>;

impl Sides {
    pub fn new(Instance { graph, root, right, written, .. }: &Instance) -> Option<Self> {
        let mut sides = Self::default();
        sides.left = sides.class(graph, *root)?;
        sides.left_end = sides.steps.len();
        for &number in written {
            let step = sides.step_of(graph, number)?;
            sides.steps[step].written = true;
        }
        let mut places: Vec<Option<usize>> = Vec::new();
        for (entry, ty) in right.ast.iter().zip(&right.types) {
            places.push(match entry {
                ENodeOrVar::Var(var) => sides.class(graph, right.subst[*var]),
                ENodeOrVar::ENode(node) => {
                    let args = node.operands().iter().map(|&id| places[usize::from(id)]).collect::<Option<_>>()?;
                    let op = node.op(|child| &right.types[usize::from(child)]);
                    ty.tensor().and_then(|ty| sides.push(op, args, ty))
                }
            });
        }
        sides.right = places.pop()??;
        Some(sides)
    }

    /// The step of a class of the left side.
    pub fn step_of(&self, graph: &Graph, class: Id) -> Option<usize> {
        self.of_class.get(&graph.find(class)).copied()
    }

    fn class(&mut self, graph: &Graph, id: Id) -> Option<usize> {
        if let Some(step) = self.step_of(graph, id) {
            return Some(step);
        }
        // The node first made with this id has only earlier ones as children, whatever has merged since.
        let node = graph.id_to_node(id);
        let args = node.operands().iter().map(|&child| self.class(graph, child)).collect::<Option<_>>()?;
        let step = self.push(node.op(|child| &graph[child].data.ty), args, graph[id].data.ty.tensor()?)?;
        self.steps[step].range = graph[id].data.range;
        self.of_class.insert(graph.find(id), step);
        Some(step)
    }

    fn push(&mut self, op: Option<Op>, args: Vec<usize>, ty: &TensorType) -> Option<usize> {
        let Some(op) = op else { return args.first().copied() };
        self.steps.push(Step { op, args, ty: ty.clone(), written: false, range: Interval::all(ty.dtype) });
        Some(self.steps.len() - 1)
    }

    /// The value of each step, by `compute` from the step and its operands or data. An
    /// error comes with the number of the step that failed.
    pub fn run_with(
        &self,
        data: &Data,
        mut compute: impl FnMut(&Step, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>, (usize, crate::Error)> {
        let mut values: Vec<Tensor> = Vec::with_capacity(self.steps.len());
        for (at, (step, given)) in self.steps.iter().zip(data).enumerate() {
            let args: Vec<Tensor> = step.args.iter().map(|&arg| &values[arg]).chain(given).cloned().collect();
            values.push(compute(step, &args).map_err(|error| (at, error))?);
        }
        Ok(values)
    }

    /// The value of each step, as the reference engine computes it.
    pub fn run(&self, data: &Data) -> Result<Vec<Tensor>, (usize, crate::Error)> {
        self.run_with(data, Step::value)
    }

    /// The dtypes of its steps, each once.
    pub fn dtypes(&self) -> Vec<DType> {
        self.steps.iter().map(|step| step.ty.dtype).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Whether it has an axis of this extent, and no tensor that is empty or many times larger.
    pub fn is_stretched_to(&self, extent: usize) -> bool {
        let fits = |step: &Step| (1..=Size::Stretched { extent, which: 0 }.most()).contains(&step.ty.elements());
        self.steps.iter().all(fits) && self.steps.iter().any(|step| step.ty.shape.contains(&extent))
    }

    /// Whether it folds in a dtype of 32 bits that is not its result's.
    pub fn has_narrowed_fold(&self) -> bool {
        let result = self.steps[self.left].ty.dtype;
        self.steps.iter().any(|step| step.op.is_fold() && step.ty.dtype.size() == 4 && step.ty.dtype != result)
    }

    /// How much there is to read in it.
    pub fn size(&self) -> usize {
        self.steps.iter().map(|step| 2 + step.ty.rank() + step.ty.elements()).sum()
    }
}
