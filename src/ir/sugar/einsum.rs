//! Matrix products and einsum, as contractions of operands with labelled axes.
//!
//! An axis that broadcasts is dropped from its operand, never widened, so a contraction shows
//! which operand is shared across a batch.

use crate::error::{bail, ensure};
use crate::ir::sizes::Walk;
use crate::ir::{Builder, Contraction, Op, ReduceOp, Size, Value};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under `...`, counted from the last of them.
    Batch(usize),
    Letter(char),
}

struct Operand {
    value: Value,
    labels: Vec<Label>,
}

fn batch(count: usize) -> impl Iterator<Item = Label> {
    (0..count).rev().map(Label::Batch)
}

/// The labels of one term, given how many axes `...` stands for beside a number of letters.
fn labels(term: &str, batch_axes: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if let Some(odd) = before.chars().chain(after.chars()).find(|c| !c.is_alphabetic()) {
        bail!(Invalid, "`{odd}` in the einsum term `{term}` is not a letter");
    }
    let count = if term.contains("...") { batch_axes(before.chars().count() + after.chars().count()) } else { 0 };
    Ok(before.chars().map(Label::Letter).chain(batch(count)).chain(after.chars().map(Label::Letter)).collect())
}

impl Builder {
    /// NumPy's matrix product: leading axes broadcast, and a vector is a row on the left and a
    /// column on the right.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.ty(a)?, self.ty(b)?);
        let refusal =
            Error::invalid(format!("cannot multiply the matrices {} and {}", self.show_type(a), self.show_type(b)));
        let inner = right.rank().saturating_sub(2);
        let [own, other] = [a, b].map(|value| self.program.sizes(value));
        let (Some(columns), Some(rows), true) = (own.last(), other.get(inner), left.dtype == right.dtype) else {
            return Err(refusal);
        };
        let ranks = (left.rank(), right.rank());
        if columns != rows {
            self.note_mismatch(columns, rows);
            return Err(refusal);
        }
        let equation = match ranks {
            (1, 1) => "k,k->",
            (1, _) => "k,...kj->...j",
            (_, 1) => "...ik,k->...i",
            _ => "...ik,...kj->...ij",
        };
        self.einsum(equation, &[a, b]).map_err(|cause| cause.at(refusal))
    }

    /// NumPy's einsum, such as `"bij,bjk->bik"`, with `...`, diagonals and an implicit result.
    /// Operands are contracted from left to right.
    pub fn einsum(&mut self, equation: &str, operands: &[Value]) -> Result<Value> {
        let equation: String = equation.split_whitespace().collect();
        let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(all, one)| (all, Some(one)));
        let count = terms.split(',').count();
        ensure!(count == operands.len(), "`{equation}` takes {count} operands, not {}", operands.len());
        let dtype = self.ty(operands[0])?.dtype;
        let mut labelled = Vec::new();
        for (term, &value) in terms.split(',').zip(operands) {
            let ty = self.ty(value)?;
            let labels = labels(term, |letters| ty.rank().saturating_sub(letters))?;
            ensure!(labels.len() == ty.rank(), "the einsum term `{term}` does not fit {ty}");
            ensure!(ty.dtype == dtype, "einsum needs operands of one element type, not {dtype} and {}", ty.dtype);
            labelled.push(Operand { value: self.widen(value)?, labels });
        }
        let mut all: Vec<Label> = labelled.iter().flat_map(|operand| operand.labels.iter().copied()).collect();
        all.sort_unstable();
        let runs = all.chunk_by(|a, b| a == b);
        let batch_axes = runs.clone().filter(|run| matches!(run[0], Label::Batch(_))).count();
        let result = match result {
            Some(term) => labels(term, |_| batch_axes)?,
            None => {
                let once = runs.filter(|run| matches!(run, [Label::Letter(_)])).map(|run| run[0]);
                batch(batch_axes).chain(once).collect()
            }
        };
        let sound = result.iter().enumerate().all(|(at, label)| all.contains(label) && !result[..at].contains(label));
        ensure!(sound, "the result of `{equation}` repeats a letter, or has one that no operand has");
        let value = self.contract_all(labelled, &result)?;
        self.cast(value, dtype)
    }

    fn contract_all(&mut self, operands: Vec<Operand>, result: &[Label]) -> Result<Value> {
        let mut extents = std::collections::BTreeMap::new();
        for operand in &operands {
            for (&label, extent) in operand.labels.iter().zip(self.sizes(operand.value)?) {
                let common: &mut Size = extents.entry(label).or_insert(extent.clone());
                if common.fixed() == Some(1) {
                    *common = extent;
                } else if extent.fixed() != Some(1) && extent != *common {
                    self.note_mismatch(common, &extent);
                    let [common, extent] = [common, &extent].map(|size| size.show(self.program.dims()));
                    bail!(Invalid, "the extents {common} and {extent} differ");
                }
            }
        }
        let mut rest = Vec::new();
        for operand in operands.into_iter().rev() {
            rest.push(self.distinct(&operand, |label| extents[&label].clone())?);
        }
        let Some(mut total) = rest.pop() else { bail!(Invalid, "einsum needs an operand") };
        while let Some(next) = rest.pop() {
            let later = |label: &Label| result.contains(label) || rest.iter().any(|o| o.labels.contains(label));
            let left = self.sum_out(total, |label| later(label) || next.labels.contains(label))?;
            let right = self.sum_out(next, |label| later(label) || left.labels.contains(label))?;
            let fresh = right.labels.iter().filter(|label| !left.labels.contains(label));
            let kept = left.labels.iter().chain(fresh).copied().filter(later).collect();
            let labels = if rest.is_empty() { result.to_vec() } else { kept };
            let op = Op::Contract(Contraction::new(&left.labels, &right.labels, &labels)?);
            total = Operand { value: self.apply(op, &[left.value, right.value])?, labels };
        }
        let total = self.sum_out(total, |label| result.contains(label))?;
        let order: Vec<usize> = result.iter().filter_map(|l| total.labels.iter().position(|own| own == l)).collect();
        self.transpose(total.value, &order)
    }

    /// The operand without its broadcast axes, and with the diagonal of each repeated label.
    fn distinct(&mut self, operand: &Operand, extent: impl Fn(Label) -> Size) -> Result<Operand> {
        // For each of the operand's axes, the one that it becomes.
        let (mut labels, mut shape, mut becomes) = (Vec::new(), Vec::new(), Vec::new());
        for (&label, size) in operand.labels.iter().zip(self.sizes(operand.value)?) {
            let is_kept = size == extent(label);
            if is_kept && !labels.contains(&label) {
                labels.push(label);
                shape.push(size);
            }
            becomes.push(labels.iter().position(|&seen| seen == label && is_kept));
        }
        let walks = becomes.into_iter().map(|axis| Walk::along(axis, shape.len())).collect();
        Ok(Operand { value: self.walk(operand.value, walks, &shape)?, labels })
    }

    fn sum_out(&mut self, Operand { value, mut labels }: Operand, keep: impl Fn(&Label) -> bool) -> Result<Operand> {
        let axes: Vec<usize> = (0..labels.len()).filter(|&axis| !keep(&labels[axis])).collect();
        labels.retain(keep);
        Ok(Operand { value: self.reduce(ReduceOp::Sum, value, &axes)?, labels })
    }
}
