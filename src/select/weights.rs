//! The tensors that a plan ships: the program's weights, and the values folded from them.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Prepared, Statics, parallel};
use crate::ir::{Layout, Op, Program, Tensor, TensorType};
use crate::saturate::{ClassId, Space};
use crate::{Error, Result, eval};

/// What a tensor of `weights.data` holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Content {
    /// A weight of the program, which every region shares.
    Weight(usize),
    /// A class of the region with this number.
    Folded(usize, ClassId),
}

/// The tensors of `weights.data`, in order, described but not yet computed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Weights {
    pub(super) contents: IndexSet<(Content, Option<Layout>), FxBuildHasher>,
    pub types: Vec<TensorType>,
}

impl Weights {
    /// Folds and packs them.
    pub fn evaluate(&self, program: &Program, regions: &[Prepared]) -> Result<Vec<Tensor>> {
        let one = |(content, layout): &&(Content, Option<Layout>)| {
            let value = match *content {
                Content::Weight(number) => program.weights[number].clone(),
                Content::Folded(region, class) => {
                    regions[region].statics.evaluate(&regions[region].space, class, &program.weights)?
                }
            };
            layout.as_ref().map_or(Ok(value.clone()), |layout| eval::arrange(&value, layout))
        };
        parallel::map(&Vec::from_iter(&self.contents), one).into_iter().collect()
    }
}

impl Statics {
    /// The value of a class that can be folded.
    pub fn evaluate(&self, space: &Space, class: ClassId, weights: &[Tensor]) -> Result<Tensor> {
        let mut known: FxHashMap<ClassId, Tensor> = FxHashMap::default();
        let mut todo = vec![class];
        while let Some(&id) = todo.last() {
            let way = self.step(id).ok_or_else(|| Error::internal("a weight has no value"))?;
            let args = way.args(space, id);
            if let Some(&missing) = args.iter().find(|arg| !known.contains_key(arg)) {
                todo.push(missing);
                continue;
            }
            let values: Vec<Tensor> = args.iter().map(|arg| known[arg].clone()).collect();
            let value = match way.recipe(space, id).map(|recipe| &recipe.op) {
                Some(Op::Weight(number, _)) => weights[*number].clone(),
                Some(op) => eval::apply(op, &values)?,
                None => values[0].clone(),
            };
            known.insert(id, value);
            todo.pop();
        }
        Ok(known[&class].clone())
    }
}
