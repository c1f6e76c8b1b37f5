//! Building `if` and `loop`.
//!
//! A node is placed outside every loop whose values it does not use, so invariant work runs once.

use super::limits::MAX_NESTING;
use super::{Builder, Control, DType, NodeKind, Op, TensorType, Value};
use crate::Result;
use crate::error::{bail, ensure};

/// What the body of a [`Builder::repeat`] sees.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trip {
    /// The number of finished trips, an `i64` of rank 0.
    pub counter: Value,
    /// The carried values at the start of this trip.
    pub carried: Vec<Value>,
}

impl Builder {
    /// The results of `yes` if `condition`, one `bool`, holds, and otherwise those of `no`.
    pub fn branch(
        &mut self,
        condition: Value,
        yes: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
        no: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let condition = self.single(condition, DType::Bool, "the condition of an `if`")?;
        let branches = [self.body(false, yes)?, self.body(false, no)?];
        let types = self.same_types(&branches[0].1, &branches[1].1, "the branches of an `if`")?;
        let like = branches[0].1.clone();
        let results = self.control(Control::If { condition, branches }, types)?;
        Ok(self.sized_like(results, &like))
    }

    /// Runs `body`, which gives the next carried values, starting from `initial`; the results are
    /// the last carried values.
    ///
    /// The loop ends after `count` trips (one `i64`), or before a trip when the carried value
    /// numbered `condition` (a `bool` of rank 0) is false. It needs at least one of the two.
    pub fn repeat(
        &mut self,
        count: Option<Value>,
        condition: Option<usize>,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &Trip) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        ensure!(count.is_some() || condition.is_some(), "a `loop` needs a trip count or a condition");
        let count = count.map(|count| self.single(count, DType::I64, "the trip count of a `loop`")).transpose()?;
        let types = initial.iter().map(|&value| self.ty(value).cloned()).collect::<Result<Vec<_>>>()?;
        if let Some(number) = condition {
            let fits = types.get(number).is_some_and(|ty| ty.dtype == DType::Bool && ty.rank() == 0);
            ensure!(fits, "the condition of a `loop` must be a carried bool of rank 0");
        }
        let mut seen = Trip { counter: Value(0), carried: Vec::new() };
        let (scope, next) = self.body(true, |b| {
            let mut param = |ty: TensorType| b.push(NodeKind::Param, &[], ty, b.scope());
            seen.counter = param(TensorType::new(DType::I64, [])?)?;
            let carried = types.into_iter().map(param).collect::<Result<_>>()?;
            seen.carried = b.sized_like(carried, initial);
            body(b, &seen)
        })?;
        let types = self.same_types(initial, &next, "the initial and next values of a `loop`")?;
        let Trip { counter, carried: params } = seen;
        let control = Control::Loop { scope, count, condition, counter, initial: initial.to_vec(), params, next };
        let results = self.control(control, types)?;
        Ok(self.sized_like(results, initial))
    }

    /// Gives each of `values` the ranged axes of its one of `like`.
    fn sized_like(&mut self, values: Vec<Value>, like: &[Value]) -> Vec<Value> {
        for (&value, &like) in values.iter().zip(like) {
            self.set_sizes(value, self.program.sizes(like));
        }
        values
    }

    pub(crate) fn single(&mut self, value: Value, dtype: DType, what: &str) -> Result<Value> {
        let ty = self.ty(value)?;
        ensure!(ty.dtype == dtype && ty.elements() == 1, "{what} must be one {dtype}, not {ty}");
        self.reshape(value, &[])
    }

    pub(super) fn same_types(&self, a: &[Value], b: &[Value], what: &str) -> Result<Vec<TensorType>> {
        ensure!(a.len() == b.len(), "{what} differ in number: {} and {}", a.len(), b.len());
        let check = |(&a, &b): (&Value, &Value)| {
            let [own, other] = [a, b].map(|value| self.program.sizes(value));
            let (a, b) = (&self.program.node(a).ty, &self.program.node(b).ty);
            ensure!(a == b, "{what} differ in type: {a} and {b}");
            ensure!(own == other, "{what} may differ in shape: {} and {}", self.show(&own), self.show(&other));
            Ok(a.clone())
        };
        a.iter().zip(b).map(check).collect()
    }

    pub(super) fn body(
        &mut self,
        loops: bool,
        build: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<(usize, Vec<Value>)> {
        if self.open.len() >= MAX_NESTING {
            bail!(Limit, "`if` and `loop` are nested deeper than the limit of {MAX_NESTING}");
        }
        self.scopes += 1;
        let scope = self.scopes;
        self.open.push((scope, loops));
        let results = build(self).and_then(|results| {
            results.iter().try_for_each(|&value| self.ty(value).map(drop))?;
            Ok(results)
        });
        self.open.pop();
        Ok((scope, results?))
    }

    pub(super) fn control(&mut self, control: Control, types: Vec<TensorType>) -> Result<Vec<Value>> {
        let (kind, scope) = (NodeKind::Control(self.program.controls.len()), self.scope());
        self.program.controls.push(control);
        let node = self.push(kind, &[], TensorType::new(DType::Bool, [0])?, scope)?;
        types
            .into_iter()
            .enumerate()
            .map(|(number, ty)| self.push(NodeKind::Result(number), &[node], ty, scope))
            .collect()
    }

    pub(super) fn scope(&self) -> usize {
        self.open.last().map_or(0, |&(scope, _)| scope)
    }

    /// How deep an open scope is; `None` once it is closed.
    pub(super) fn depth(&self, scope: usize) -> Option<usize> {
        if scope == 0 { Some(0) } else { self.open.iter().position(|&(open, _)| open == scope).map(|at| at + 1) }
    }

    /// The scope for a new node. It never leaves a branch, and one that can fail never leaves a
    /// loop either, since the loop may not run.
    pub(super) fn home(&self, op: &Op, args: &[Value]) -> usize {
        if op.is_leaf() {
            return 0;
        }
        if matches!(op, Op::Gather(_) | Op::Update { .. }) {
            return self.scope();
        }
        let operands = args.iter().filter_map(|&arg| self.depth(self.program.node(arg).scope));
        let branch = self.open.iter().rposition(|&(_, loops)| !loops).map_or(0, |at| at + 1);
        operands.fold(branch, usize::max).checked_sub(1).map_or(0, |at| self.open[at].0)
    }
}
