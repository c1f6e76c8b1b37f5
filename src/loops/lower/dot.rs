//! The dot products of a register tile: the steps over one group of small integers, as a single term.

use crate::ir::index::{Index, Var};
use crate::ir::{DType, Storage};
use crate::kernel::dot::{Dot, sevens};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Body, Loop, Term, Value, ValueId};

/// Makes one term of the innermost of the `steps`, if that walks a group of a dot product in both `factors`.
pub(super) fn take_dot(step: &mut Body, steps: &mut Vec<Loop>, factors: [ValueId; 2]) -> Option<Term> {
    let group = steps.last()?.clone();
    let [scalars, vectors] = factors.map(|factor| match step.values[factor] {
        Value::Instr(Instr::Cast(DType::I32, narrow)) => Some(narrow),
        _ => None,
    });
    let (scalars, vectors) = (scalars?, vectors?);
    let (dot, [(_, left), (_, right)]) = step.dot(scalars, vectors)?;
    let is_grouped = [left, right].iter().all(|at| at.stride(group.var) == Some(1));
    if !is_grouped || group.extent != dot.size() || right.stride(Var::Column) != Some(dot.size() as i64) {
        return None;
    }
    steps.pop();
    step.keep(&[scalars, vectors]);
    *step = step.map_indices(|index| index.substitute(&|var| (var == group.var).then(Index::default)));
    Some(Term::Dot(scalars, vectors))
}

impl Body {
    /// The dot product that takes the values `scalars` and `vectors`, and the element at which each group starts.
    pub(crate) fn dot(&self, scalars: ValueId, vectors: ValueId) -> Option<(Dot, [(ArrayId, &Index); 2])> {
        let instr = |value: ValueId| if let Value::Instr(instr) = &self.values[value] { Some(instr) } else { None };
        let load = |value: ValueId| instr(value)?.as_load().map(|(memory, at)| (memory, &at[0]));
        let (storage, vectors) = match (sevens(vectors, instr), self.dtypes[vectors]) {
            (Some(load), DType::I8) => (Storage::Sevens, load),
            (_, dtype) => (Storage::As(dtype), vectors),
        };
        let dot = Dot { scalars: self.dtypes[scalars], vectors: storage };
        dot.exists().then_some((dot, [load(scalars)?, load(vectors)?]))
    }
}
