//! Narrow operands in a draft: the instructions that widen a load, and which values a register tile widens itself.

use super::dot::Dot;
use super::{ArrayId, Cone, ConeNode, ConeOp, Instr, InstrId, Profile};
use crate::ir::index::Index;
use crate::ir::{BinaryOp, DType, Layout, NIBBLES, Op, SEVEN_BITS, Scalar, Storage};

/// How a contraction gets a value that it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    /// From memory that holds it as this type.
    Memory(DType),
    /// The tile makes it from what it loads, and so it needs no memory.
    Tile,
}

impl ConeNode {
    pub(crate) fn is_in_panels(&self) -> bool {
        matches!(&self.op, ConeOp::Load(Some(layout)) if layout.panels.is_some())
    }
}

impl Op {
    /// Whether it can be a step from a narrow weight to the value that this stands for.
    pub(crate) fn widens(&self) -> bool {
        use BinaryOp::{Add, Mul, Sub};
        matches!(self, Self::Literal(..) | Self::View(_) | Self::Cast(_) | Self::Binary(Add | Sub | Mul))
    }
}

/// The supply of each node of `cone`.
pub(super) fn supplies(cone: &Cone, profile: &Profile) -> Vec<Supply> {
    let mut supplies = Vec::from_iter(cone.nodes.iter().map(|node| Supply::Memory(node.ty.dtype)));
    // Whether each node only widens and scales what is loaded, and whether any of that lies in panels.
    let (mut light, mut packed) = (vec![false; cone.nodes.len()], vec![false; cone.nodes.len()]);
    for (number, node) in cone.nodes.iter().enumerate() {
        light[number] = match &node.op {
            ConeOp::Load(_) => true,
            ConeOp::Compute(op) => op.widens() && node.args.iter().all(|&arg| light[arg]),
        };
        packed[number] = node.is_in_panels() || node.args.iter().any(|&arg| packed[arg]);
        if light[number] && packed[number] {
            supplies[number] = Supply::Tile;
        }
    }
    if cone.nodes.iter().all(|node| node.ty.dtype != DType::I32) {
        return supplies;
    }
    let values = cone.values();
    for (number, node) in cone.nodes.iter().enumerate() {
        let Some((dot, side)) = Dot::of(cone, number, &values, profile) else { continue };
        for (operand, dtype) in [(node.args[1 - side], dot.scalars), (node.args[side], dot.vectors.element())] {
            let base = beneath_views(cone, operand);
            if supplies[base] == Supply::Tile && operand == node.args[side] {
                continue;
            }
            let is_loaded_so = |&source: &usize| {
                let source = &cone.nodes[beneath_views(cone, source)];
                matches!(source.op, ConeOp::Load(_)) && source.ty.dtype == dtype
            };
            supplies[base] = match cone.nodes[base].op {
                ConeOp::Compute(Op::Cast(_)) if cone.nodes[base].args.iter().all(is_loaded_so) => Supply::Tile,
                _ => Supply::Memory(dtype),
            };
        }
    }
    supplies
}

fn beneath_views(cone: &Cone, mut node: usize) -> usize {
    while let ConeOp::Compute(Op::View(_)) = cone.nodes[node].op {
        node = cone.nodes[node].args[0];
    }
    node
}

/// The instruction that gives element `at` of the value of type `dtype` that `array` holds in `layout`. The
/// instructions before it go to `push`.
pub(super) fn load(
    array: ArrayId,
    layout: &Layout,
    at: &[Index],
    dtype: DType,
    mut push: impl FnMut(Instr) -> InstrId,
) -> Instr {
    let stored = Instr::Load { array, at: layout.stored_at(at) };
    let (signed, group) = match (layout.encoding.storage, layout.encoding.group) {
        (Some(Storage::Nibbles { signed }), Some(group)) => (signed, group),
        (Some(Storage::Sevens), _) => {
            let mut value = push(stored);
            for (op, bound) in [(BinaryOp::Max, -SEVEN_BITS), (BinaryOp::Min, SEVEN_BITS)] {
                let bound = push(Instr::Const(Scalar::from_int(DType::I8, bound.into())));
                value = push(Instr::Binary(op, value, bound));
            }
            return Instr::Cast(dtype, value);
        }
        (Some(_), _) => return Instr::Cast(dtype, push(stored)),
        (None, _) => return stored,
    };
    let (word, place) = (push(stored), at[group.axis].div_mod(NIBBLES as i64).1.scaled(4));
    // A signed nibble is moved to the top of its word, so that moving it down again extends its sign.
    let (first, count, second, number) = match signed {
        true => (BinaryOp::Shl, place.scaled(-1).offset(28), BinaryOp::Shr, 28),
        false => (BinaryOp::Shr, place, BinaryOp::And, 15),
    };
    let count = push(Instr::Index(count));
    let (count, number) =
        (push(Instr::Cast(DType::I32, count)), push(Instr::Const(Scalar::from_int(DType::I32, number))));
    let moved = push(Instr::Binary(first, word, count));
    let nibble = Instr::Binary(second, moved, number);
    if dtype == DType::I32 { nibble } else { Instr::Cast(dtype, push(nibble)) }
}
