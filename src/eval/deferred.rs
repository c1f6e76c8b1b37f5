//! A weight of a plan that is folded and packed only when it is needed, so that weights can be written one at a time.

use xxhash_rust::xxh3::Xxh3;

use super::{apply, arrange};
use crate::Result;
use crate::ir::{Layout, Op, Tensor, TensorType, Values};

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Given(Tensor),
    /// An operation on the results of earlier steps.
    Apply(Op, Vec<usize>),
}

/// How to make one weight. It shares the data of the program's weights, and needs nothing else.
#[derive(Clone, Debug)]
pub(crate) struct Deferred {
    /// The last gives the value.
    steps: Vec<Step>,
    layout: Option<Layout>,
    ty: TensorType,
}

impl From<Tensor> for Deferred {
    fn from(tensor: Tensor) -> Self {
        Self { ty: tensor.ty().clone(), steps: vec![Step::Given(tensor)], layout: None }
    }
}

impl Deferred {
    /// The weight of type `ty` that holds the result of the last of `steps` in `layout`. Whatever could make it
    /// fail does so here: an index out of bounds, or a size that the machine has no room for.
    pub fn new(mut steps: Vec<Step>, layout: Option<Layout>, ty: TensorType) -> Result<Self> {
        let (mut types, mut can_fail) = (Vec::<TensorType>::new(), false);
        for step in &steps {
            types.push(match step {
                Step::Given(tensor) => tensor.ty().clone(),
                Step::Apply(op, args) => {
                    can_fail |= matches!(op, Op::Gather(_) | Op::Update { .. });
                    op.infer(&Vec::from_iter(args.iter().map(|&arg| &types[arg])))?
                }
            });
        }
        // A value that is narrowed again need not be widened first.
        let is_narrowed = layout.as_ref().is_some_and(|layout| layout.encoding.storage.is_some());
        while let [.., _, Step::Apply(Op::Cast(to), args)] = &steps[..]
            && is_narrowed
            && args[..] == [steps.len() - 2]
            && Values::of_type(types[args[0]].dtype).fit(*to)
        {
            steps.pop();
        }
        types[..steps.len()].iter().max_by_key(|ty| ty.bytes()).map(Tensor::allocate).transpose()?;
        let deferred = Self { steps, layout, ty };
        if can_fail { deferred.evaluate().map(Self::from) } else { Ok(deferred) }
    }

    /// Its type as it is stored.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn evaluate(&self) -> Result<Tensor> {
        let mut last_use = vec![usize::MAX; self.steps.len()];
        for (number, step) in self.steps.iter().enumerate() {
            if let Step::Apply(_, args) = step {
                args.iter().for_each(|&arg| last_use[arg] = number);
            }
        }
        let mut values: Vec<Option<Tensor>> = Vec::with_capacity(self.steps.len());
        for (number, step) in self.steps.iter().enumerate() {
            let value = match step {
                Step::Given(tensor) => tensor.clone(),
                Step::Apply(op, args) => {
                    let operands = Vec::from_iter(args.iter().filter_map(|&arg| values[arg].clone()));
                    args.iter().filter(|&&arg| last_use[arg] == number).for_each(|&arg| values[arg] = None);
                    apply(op, &operands)?
                }
            };
            values.push(Some(value));
        }
        let value = values.pop().flatten().ok_or_else(|| crate::Error::internal("a weight has no steps"))?;
        self.layout.as_ref().map_or(Ok(value.clone()), |layout| arrange(&value, layout))
    }

    /// Feeds `hash` with all that decides its bytes. For a tensor that is given, that is the bytes alone.
    pub fn hash_into(&self, hash: &mut Xxh3) {
        if let ([Step::Given(tensor)], None) = (&self.steps[..], &self.layout) {
            hash.update(&(tensor.bytes().len() as u64).to_le_bytes());
            return hash.update(tensor.bytes());
        }
        hash.update(format!("{} {:?} {}", env!("EGGJA_SOURCE_HASH"), self.layout, self.ty).as_bytes());
        for step in &self.steps {
            match step {
                Step::Given(tensor) => {
                    hash.update(tensor.ty().to_string().as_bytes());
                    hash.update(tensor.bytes());
                }
                Step::Apply(op, args) => hash.update(format!("{op:?} {args:?}").as_bytes()),
            }
        }
    }
}
