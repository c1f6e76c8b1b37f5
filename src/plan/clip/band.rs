//! Weights that are masks: one value throughout a band of diagonals, and another outside it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::facts::Mask;
use crate::ir::index::Index;
use crate::ir::{BinaryOp, DType, Scalar, Tensor, UnaryOp};
use crate::kernel::{Instr, Role};
use crate::plan::{Buffer, Plan};

/// A matrix that is false or −∞ wherever its column less its row is outside `least..=most`, or is true there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Band {
    pub weight: usize,
    pub least: i64,
    pub most: i64,
    /// Whether it is true outside the band.
    pub inverted: bool,
}

impl Plan {
    /// The weights that a kernel with an exponential selects by or adds, and that are matrices. With each is
    /// whether it would hide where it is true.
    pub(crate) fn possible_masks(&self) -> BTreeMap<usize, bool> {
        let mut weights = BTreeMap::new();
        let has_exp = |instr: &Instr| matches!(instr, Instr::Unary(UnaryOp::Exp, _));
        if !self.kernels.iter().flat_map(|kernel| &kernel.stages).any(|stage| stage.body.iter().any(has_exp)) {
            return weights;
        }
        for launch in self.launches() {
            let kernel = &self.kernels[launch.kernel];
            for body in kernel.stages.iter().map(|stage| &stage.body) {
                let operands = body.iter().flat_map(|instr| match *instr {
                    Instr::Select(condition, yes, no) => {
                        let is_constant = |instr: usize| matches!(body[instr], Instr::Const(_));
                        let hides = matches!(body[yes], Instr::Const(value) if !is_constant(no) || value == Scalar::lowest(value.dtype()));
                        vec![(condition, hides)]
                    }
                    Instr::Binary(op @ (BinaryOp::Add | BinaryOp::And | BinaryOp::Or), a, b) => {
                        vec![(a, op == BinaryOp::Or), (b, op == BinaryOp::Or)]
                    }
                    _ => Vec::new(),
                });
                for (operand, inverted) in operands {
                    if let Instr::Load { array, .. } = body[operand]
                        && let Role::Read(number) = kernel.arrays[array].role
                        && let crate::plan::Home::Weight(weight) = self.placements[launch.reads[number].0].home
                        && matrix(&self.weights[weight].shape).is_some()
                    {
                        weights.insert(weight, inverted);
                    }
                }
            }
        }
        weights
    }
}

/// The two axes of `shape` that are longer than 1, if there are just two.
fn matrix(shape: &[usize]) -> Option<[usize; 2]> {
    Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] > 1)).try_into().ok()
}

impl Band {
    /// The band of `tensor`, which is the plan's weight with this number, if it has one.
    pub fn of(weight: usize, tensor: &Tensor, inverted: bool) -> Option<Self> {
        let [rows, columns] = matrix(tensor.shape())?.map(|axis| tensor.shape()[axis] as i64);
        let outside = outside(tensor.dtype(), inverted)?;
        let is_hidden = |row: i64, column: i64| tensor.at((row * columns + column) as usize) == outside;
        let is_empty = |&diagonal: &i64| {
            ((-diagonal).max(0)..rows.min(columns - diagonal)).all(|row| is_hidden(row, row + diagonal))
        };
        let least = (1 - rows..columns).find(|diagonal| !is_empty(diagonal))?;
        let most = (1 - rows..columns).rfind(|diagonal| !is_empty(diagonal))?;
        // A corner or two may be hidden by chance, and would save nothing.
        (most - least < (rows + columns) * 7 / 8).then_some(Self { weight, least, most, inverted })
    }

    /// Whether it describes a weight of `plan`.
    pub fn fits(&self, plan: &Plan) -> bool {
        plan.weights.get(self.weight).is_some_and(|ty| {
            let diagonals = -(ty.elements() as i64)..=ty.elements() as i64;
            matrix(&ty.shape).is_some()
                && outside(ty.dtype, self.inverted).is_some()
                && [self.least, self.most].iter().all(|end| diagonals.contains(end))
        })
    }

    pub(super) fn mask(&self, buffer: &Buffer) -> Mask {
        let (coordinates, [row, column]) =
            (Index::loops(0, &buffer.kind.shape), matrix(&buffer.kind.shape).unwrap_or_default());
        let diagonal = coordinates[column].clone().plus(&coordinates[row], -1);
        let limits = [diagonal.scaled(-1).offset(self.most), diagonal.offset(-self.least)];
        let truth = Mask::truth(limits.into_iter().filter(|limit| limit.bounds().0 < 0));
        Mask { outside: outside(buffer.dtype, self.inverted).unwrap_or(truth.outside), inside: None, ..truth }
    }
}

fn outside(dtype: DType, inverted: bool) -> Option<Scalar> {
    match dtype {
        DType::Bool => Some(Scalar::from_int(dtype, inverted.into())),
        _ => dtype.is_float().then(|| Scalar::lowest(dtype)),
    }
}
