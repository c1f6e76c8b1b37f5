//! A loop whose body decides what it carries: a condition only if it has one, and a tensor for each
//! value that is stacked over the trips.

use crate::Result;
use crate::error::ensure;
use crate::ir::{Builder, Control, DType, NodeKind, Scalar, TensorType, Trip, Value};

/// What one trip gives.
pub(crate) struct Step {
    /// Whether to make another trip, a `bool` of rank 0. `None` is always.
    pub go_on: Option<Value>,
    pub next: Vec<Value>,
    pub stacked: Vec<Value>,
}

impl Builder {
    /// Like [`Builder::repeat`], where `start` says whether to make the first trip. The results are
    /// the last carried values, then each stacked value with a new first axis of `trips`.
    pub(crate) fn iterate(
        &mut self,
        count: Option<Value>,
        start: Option<Value>,
        trips: usize,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &Trip) -> Result<Step>,
    ) -> Result<Vec<Value>> {
        let (mut first, mut params, mut empty) = (initial.to_vec(), Vec::new(), Vec::new());
        let (mut counter, mut condition) = (Value(0), None);
        let (scope, next) = self.body(true, |b| {
            let param = |b: &mut Self, like: Value| b.push(NodeKind::Param, &[], b.ty(like)?.clone(), b.scope());
            counter = b.push(NodeKind::Param, &[], TensorType::new(DType::I64, [])?, b.scope())?;
            params = initial.iter().map(|&value| param(b, value)).collect::<Result<_>>()?;
            let Step { go_on, mut next, stacked } = body(b, &Trip { counter, carried: params.clone() })?;
            for value in stacked {
                let ty = b.ty(value)?.clone();
                let blank = b.full(Scalar::from_int(ty.dtype, 0), &[&[trips], &ty.shape[..]].concat())?;
                if trips == 0 {
                    empty.push(blank);
                    continue;
                }
                let stack = param(b, blank)?;
                first.push(blank);
                params.push(stack);
                next.push(b.update(stack, counter, value, 0, None)?);
            }
            ensure!(count.is_some() || go_on.is_some(), "the loop never ends: it has no trip count or condition");
            if start.is_some() || go_on.is_some() {
                let always = b.scalar(DType::Bool, 1.0)?;
                condition = Some(first.len());
                first.push(start.unwrap_or(always));
                params.push(param(b, always)?);
                next.push(go_on.unwrap_or(always));
            }
            Ok(next)
        })?;
        let types = self.same_types(&first, &next, "the initial and next values of a `loop`")?;
        let control = Control::Loop { scope, count, condition, counter, initial: first, params, next };
        let mut results = self.control(control, types)?;
        results.truncate(condition.unwrap_or(results.len()));
        results.extend(empty);
        Ok(results)
    }
}
