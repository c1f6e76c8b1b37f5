//! Dot products of small integers: which one a contraction can use, and what that asks of its operands.
//!
//! A dot product multiplies the two or four neighbouring elements in each 32-bit lane of two vectors, and adds
//! them to the lane's sum. A contraction is of `i32`s all the same: it is the values that must be small.

use super::profile::Vectors;
use super::{Cone, ConeOp, DotProduct, Instr, InstrId, Profile};
use crate::ir::{BinaryOp, DType, Op, SEVEN_BITS, Storage, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dot {
    /// How the two operands are held: the one that is read a group at a time, and the one read in vectors.
    pub scalars: DType,
    pub vectors: Storage,
}

/// Every x86 and Arm processor multiplies pairs of `i16`s. Bytes are widened as they are loaded.
const PAIRS: [Dot; 3] = [pairs(DType::I8), pairs(DType::U8), pairs(DType::I16)];
const UNSIGNED_BYTES: Dot = Dot { scalars: DType::U8, vectors: Storage::As(DType::I8) };
const SIGNED_BYTES: Dot = Dot { scalars: DType::I8, vectors: Storage::As(DType::I8) };
/// AVX2 multiplies bytes too, but adds each two products in 16 bits. Only these cannot saturate there.
const SMALL_BYTES: Dot = Dot { scalars: DType::U8, vectors: Storage::Sevens };

const fn pairs(vectors: DType) -> Dot {
    Dot { scalars: DType::I16, vectors: Storage::As(vectors) }
}

impl Profile {
    /// The processor's dot product of bytes.
    pub(super) fn byte_dot(&self) -> Option<Dot> {
        match self.target.dot_product {
            _ if self.forms.vectors != Vectors::Explicit => None,
            DotProduct::Pairs => (self.target.vector_bytes >= 32).then_some(SMALL_BYTES),
            DotProduct::UnsignedBytes => Some(UNSIGNED_BYTES),
            DotProduct::SignedBytes => Some(SIGNED_BYTES),
        }
    }

    /// The time of `dot` on one vector, in float multiply-adds.
    pub(super) fn dot_time(&self, dot: Dot) -> f64 {
        let of_pairs = match self.target.dot_product {
            DotProduct::UnsignedBytes => 1.0,
            // Arm multiplies each half of a vector on its own, and then adds the pairs.
            _ if self.target.vector_bytes == 16 => 3.0,
            // The sum takes an instruction of its own, mostly on a port that cannot multiply.
            _ => 1.3,
        };
        match self.byte_dot() {
            _ if dot.size() == 2 => of_pairs,
            Some(SMALL_BYTES) if dot == SMALL_BYTES => 2.0,
            Some(own) if own == dot => 1.0,
            // The portable form splits the bytes into two pairs.
            _ => 3.0 * of_pairs,
        }
    }
}

impl Dot {
    /// The products in one lane.
    pub fn size(self) -> usize {
        4 / self.scalars.size()
    }

    /// Whether the native engine has it. It has each on any processor.
    pub fn exists(self) -> bool {
        PAIRS.contains(&self) || [UNSIGNED_BYTES, SIGNED_BYTES, SMALL_BYTES].contains(&self)
    }

    /// The fastest one for operands with these values, whose groups divide one of the summed `extents`.
    pub fn choose(scalars: Values, vectors: Values, extents: &[usize], profile: &Profile) -> Option<Self> {
        let fits = |dot: &Self| {
            scalars.fit(dot.scalars)
                && vectors.fit_in(dot.vectors)
                && extents.iter().any(|extent| extent.is_multiple_of(dot.size()))
        };
        if profile.forms.vectors != Vectors::Explicit {
            return None;
        }
        profile.byte_dot().into_iter().chain(PAIRS).find(fits)
    }

    /// The one for `node` of `cone`, if that is a contraction of small integers, and which operand gives vectors.
    /// `values` is from [`Cone::values`].
    pub fn of(cone: &Cone, node: usize, values: &[Values], profile: &Profile) -> Option<(Self, usize)> {
        let (ConeOp::Compute(Op::Contract(spec)), DType::I32) = (&cone.nodes[node].op, cone.nodes[node].ty.dtype)
        else {
            return None;
        };
        let args = &cone.nodes[node].args;
        let is_packed = |side: usize| cone.nodes[cone.source(args[side])].is_in_panels();
        let side = usize::from(is_packed(1) || !is_packed(0));
        let extents = spec.extents(&cone.nodes[args[0]].ty.shape, &cone.nodes[args[1]].ty.shape).ok()?;
        Some((Self::choose(values[args[1 - side]], values[args[side]], &extents[spec.rank..], profile)?, side))
    }
}

/// The load beneath `value`, if that is a load of [`Storage::Sevens`]. A kernel says that by clamping it to their
/// range, which changes no weight, and so a dot product need not do it.
pub(crate) fn sevens<'a>(value: InstrId, instr: impl Fn(InstrId) -> Option<&'a Instr>) -> Option<InstrId> {
    let bounded = |value: InstrId, wanted: BinaryOp, bound: i64| {
        let &Instr::Binary(op, inner, limit) = instr(value)? else { return None };
        let is_bound = matches!(instr(limit)?, Instr::Const(limit) if limit.to_int() == bound.into());
        (op == wanted && is_bound).then_some(inner)
    };
    bounded(bounded(value, BinaryOp::Min, SEVEN_BITS)?, BinaryOp::Max, -SEVEN_BITS)
}

impl Cone {
    /// What `node` is a cast or a view of, or else itself.
    pub fn source(&self, mut node: usize) -> usize {
        while let ConeOp::Compute(Op::Cast(_) | Op::View(_)) = self.nodes[node].op {
            node = self.nodes[node].args[0];
        }
        node
    }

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
