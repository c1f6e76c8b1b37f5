//! Dot products of small integers: which one a contraction can use, and what that asks of its operands.
//!
//! A dot product multiplies the two or four neighbouring elements in each 32-bit lane of two vectors, and adds
//! them to the lane's sum. A contraction is of `i32`s all the same: it is the values that must be small.

use super::profile::Vectors;
use super::{Cone, ConeOp, Profile};
use crate::ir::{DType, Op, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dot {
    /// The types in memory of the operand that is read a group at a time, and of the one read in vectors.
    pub scalars: DType,
    pub vectors: DType,
}

impl Dot {
    /// The products in one lane.
    pub fn size(self) -> usize {
        4 / self.scalars.size()
    }

    /// Whether it is one that the native engine has, on any processor.
    pub fn exists(self) -> bool {
        use DType::{I8, I16, U8};
        matches!((self.scalars, self.vectors), (U8 | I8, I8) | (I16, I8 | U8 | I16))
    }

    /// The fastest one for operands with these values, whose groups divide one of the summed `extents`.
    pub fn choose(scalars: Values, vectors: Values, extents: &[usize], profile: &Profile) -> Option<Self> {
        let bytes = profile.dot_bytes().map(|scalars| Self { scalars, vectors: DType::I8 });
        // Bytes are widened as they are loaded. The instruction that pairs them itself would saturate.
        let pairs = [DType::I8, DType::U8, DType::I16].map(|vectors| Self { scalars: DType::I16, vectors });
        let fits = |dot: &Self| {
            scalars.fit(dot.scalars)
                && vectors.fit(dot.vectors)
                && extents.iter().any(|extent| extent.is_multiple_of(dot.size()))
        };
        if profile.forms.vectors != Vectors::Explicit {
            return None;
        }
        bytes.into_iter().chain(pairs).find(fits)
    }

    /// The one for `node` of `cone`, if that is a contraction of small integers, and which operand gives vectors.
    /// `values` is from [`Cone::values`].
    pub fn of(cone: &Cone, node: usize, values: &[Values], profile: &Profile) -> Option<(Self, usize)> {
        let (ConeOp::Compute(Op::Contract(spec)), DType::I32) = (&cone.nodes[node].op, cone.nodes[node].ty.dtype)
        else {
            return None;
        };
        let args = &cone.nodes[node].args;
        let side = usize::from(!cone.nodes[args[0]].is_in_panels() || cone.nodes[args[1]].is_in_panels());
        let extents = spec.extents(&cone.nodes[args[0]].ty.shape, &cone.nodes[args[1]].ty.shape).ok()?;
        Some((Self::choose(values[args[1 - side]], values[args[side]], &extents[spec.rank..], profile)?, side))
    }
}

impl Cone {
    /// What is known of the values of each node, from the types that its loads have in memory.
    pub fn values(&self) -> Vec<Values> {
        let mut values: Vec<Values> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let dtype = node.ty.dtype;
            values.push(match &node.op {
                ConeOp::Load(layout) => match layout.as_ref().and_then(|layout| layout.encoding.storage) {
                    Some(storage) => storage.values(),
                    None => Values::of_type(dtype),
                },
                ConeOp::Compute(op) => {
                    Values::after(op, dtype, &Vec::from_iter(node.args.iter().map(|&arg| values[arg])))
                }
            });
        }
        values
    }
}
