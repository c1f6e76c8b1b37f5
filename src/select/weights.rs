//! The tensors that a plan ships: the program's weights, and the values folded from them.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Prepared, Statics, parallel};
use crate::eval::{Deferred, Step};
use crate::ir::{Layout, Op, Program, Tensor, TensorType};
use crate::saturate::{ClassId, Space};
use crate::{Error, Result};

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
    /// How to fold and pack each.
    pub fn deferred(&self, program: &Program, regions: &[Prepared]) -> Result<Vec<Deferred>> {
        let one = |((content, layout), ty): (&(Content, Option<Layout>), &TensorType)| {
            let steps = match *content {
                Content::Weight(number) => vec![Step::Given(program.weights[number].clone())],
                Content::Folded(region, class) => {
                    regions[region].statics.steps(&regions[region].space, class, &program.weights)?
                }
            };
            Deferred::new(steps, layout.clone(), ty.clone())
        };
        self.contents.iter().zip(&self.types).map(one).collect()
    }
}

/// Weights are made a few at a time, on all cores, until together they have this many bytes.
const BATCH_BYTES: usize = 40 << 20;

/// The value of each of `weights`, in order. Only a few are held at a time.
pub(crate) fn evaluated(mut weights: &[Deferred]) -> impl Iterator<Item = Result<Tensor>> {
    let batches = std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |weight: &&Deferred| {
            bytes += weight.ty().bytes();
            bytes <= BATCH_BYTES
        };
        weights.split_off(..weights.iter().take_while(fits).count().max(1))
    });
    batches.flat_map(|batch| parallel::map(batch, Deferred::evaluate))
}

impl Statics {
    /// The steps that fold `class`.
    fn steps(&self, space: &Space, class: ClassId, weights: &[Tensor]) -> Result<Vec<Step>> {
        let (mut steps, mut places) = (Vec::new(), FxHashMap::<ClassId, usize>::default());
        let mut todo = vec![class];
        while let Some(&id) = todo.last() {
            let way = self.step(id).ok_or_else(|| Error::internal("a weight has no value"))?;
            let args = way.args(space, id);
            if let Some(&missing) = args.iter().find(|arg| !places.contains_key(arg)) {
                todo.push(missing);
                continue;
            }
            let args = Vec::from_iter(args.iter().map(|arg| places[arg]));
            steps.push(match way.recipe(space, id).map(|recipe| &recipe.op) {
                Some(Op::Weight(number, _)) => Step::Given(weights[*number].clone()),
                op => Step::Apply(op.cloned().unwrap_or(Op::Pin), args),
            });
            places.insert(id, steps.len() - 1);
            todo.pop();
        }
        Ok(steps)
    }
}
