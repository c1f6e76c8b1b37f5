//! Drawing tensors that are made of `iota`, for rules that ask for formulas.

use egg::Id;

use super::instance::Drawer;
use super::propose::Proposer;
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, IndexMap, Op, Scalar, Strided, TensorType, UnaryOp};
use crate::rules::attr::Attr;
use crate::rules::formula::Formula;
use crate::rules::lang::{Head, Node};

/// The multiples of an index that are drawn, and the constants that are added.
const STEPS: [i64; 6] = [0, 1, -1, 0, 1, 2];
const OFFSETS: [i64; 6] = [0, 1, -1, 0, 2, -2];

impl Proposer<'_> {
    /// A plain index, another integer, a triangle or a band.
    pub fn formula(&mut self, ty: &TensorType) -> Formula {
        let at = Index::loops(0, &ty.shape);
        if ty.dtype != DType::Bool && !self.tape.one_in(4) {
            return Formula::Integer(self.tape.pick(&at).unwrap_or_default());
        }
        let steps: Vec<i64> = at.iter().map(|_| STEPS[self.tape.below(STEPS.len())]).collect();
        let index = Index::flatten(&at, &steps).offset(OFFSETS[self.tape.below(OFFSETS.len())]);
        if ty.dtype != DType::Bool {
            return Formula::Integer(index);
        }
        let opposite = self.tape.one_in(2).then(|| index.scaled(-1).offset(self.tape.below(4) as i64 - 1));
        Formula::Mask { conditions: [index].into_iter().chain(opposite).collect(), inside: !self.tape.one_in(3) }
    }
}

impl Drawer<'_> {
    /// A tensor of type `ty` that has this formula.
    pub fn spelled(&mut self, formula: &Formula, ty: &TensorType) -> Option<Id> {
        let found = match formula {
            Formula::Integer(index) => self.integers(index, &ty.shape)?,
            Formula::Distance(index) => {
                let integers = self.integers(index, &ty.shape)?;
                self.with(Head::Unary, Attr::Unary(UnaryOp::Abs), &[integers])?
            }
            Formula::Mask { conditions, inside } => {
                let mut all = None;
                for condition in conditions {
                    let operands = [self.whole(0, &ty.shape), self.integers(condition, &ty.shape)?];
                    let holds = self.binary(BinaryOp::Le, operands)?;
                    all = Some(all.map_or(Some(holds), |earlier| self.binary(BinaryOp::And, [earlier, holds]))?);
                }
                return if *inside { all } else { self.with(Head::Unary, Attr::Unary(UnaryOp::Not), &[all?]) };
            }
        };
        if ty.dtype == DType::I64 { Some(found) } else { self.with(Head::Cast, Attr::DType(ty.dtype), &[found]) }
    }

    fn integers(&mut self, index: &Index, shape: &[usize]) -> Option<Id> {
        let mut sum = self.whole(index.constant, shape);
        for (axis, &extent) in shape.iter().enumerate().filter(|(axis, _)| index.uses(Var::Loop(*axis as u32))) {
            let strides = (0..shape.len()).map(|other| i64::from(other == axis)).collect();
            let map = IndexMap::strided(&[extent], Strided { shape: shape.to_vec(), strides, offset: 0 }).ok()?;
            let iota = self.leaf(Op::Iota(extent));
            let step = self.whole(index.stride(Var::Loop(axis as u32))?, shape);
            let along = self.with(Head::View, Attr::Map(map.into()), &[iota])?;
            let term = self.binary(BinaryOp::Mul, [along, step])?;
            sum = self.binary(BinaryOp::Add, [sum, term])?;
        }
        Some(sum)
    }

    fn whole(&mut self, value: i64, shape: &[usize]) -> Id {
        self.leaf(Op::Literal(Scalar::from_int(DType::I64, value.into()), shape.to_vec()))
    }

    fn binary(&mut self, op: BinaryOp, operands: [Id; 2]) -> Option<Id> {
        self.with(Head::Binary, Attr::Binary(op), &operands)
    }

    fn with(&mut self, head: Head, attr: Attr, operands: &[Id]) -> Option<Id> {
        let attr = self.graph.add(Node::Attr(attr));
        self.add(head, [&[attr], operands].concat())
    }
}
