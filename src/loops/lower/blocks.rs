//! Summing a long contraction in blocks, which keeps it accurate and its operands in the cache.

use num_integer::Integer;

use super::{Lowering, trips};
use crate::ir::DType;
use crate::ir::index::{Index, Var};
use crate::kernel::ArrayId;
use crate::loops::{Body, Clip, Loop};

/// Beyond a page, an address says nothing of where in the cache it falls.
const PAGE_BYTES: usize = 4096;

impl Lowering<'_> {
    /// The most terms that a tile with these `steps` should sum at once, if that is less than all.
    fn block_terms(&self, steps: &[Loop], body: &Body, columns: usize) -> Option<usize> {
        let (terms, forms) = (trips(steps), &self.profile.forms);
        let bytes = |memory: ArrayId, elements: usize| elements.saturating_mul(self.memories[memory].dtype.size());
        // Rows that lie a multiple of 2ⁿ bytes apart fall on one set in so many, and so each takes up that much cache.
        let crowding = |(memory, at): (ArrayId, &[Index])| {
            let apart = at[0].stride(steps.last()?.var)?.unsigned_abs() as usize;
            (apart > columns).then(|| bytes(memory, apart).gcd(&PAGE_BYTES))
        };
        let (step_bytes, cache_bytes) =
            (body.loads().filter_map(crowding).sum::<usize>(), self.profile.target.cache_bytes[1]);
        let cached = forms
            .cached_block
            .clone()
            .filter(|block| terms >= 2 * block.start() && terms.saturating_mul(step_bytes) > cache_bytes);
        let cached = cached.map(|block| (cache_bytes / 2 / step_bytes).clamp(*block.start(), *block.end()));
        let accurate = (terms > forms.longest_sum).then_some(forms.longest_sum / 8);
        // The errors of a block and of the sum of the blocks add, so neither is let grow far beyond the other.
        Some(cached.or(accurate)?.max(terms.isqrt())).filter(|&block| block < terms)
    }

    /// Takes the outermost of the `steps` out of a sum that is too long for one accumulator or for the cache, cutting
    /// one in two if need be, and gives those loops. Each of their steps is summed alone and added to the target.
    pub(super) fn blocked(&self, steps: &mut Vec<Loop>, body: &mut Body, dtype: DType, columns: usize) -> Vec<Loop> {
        let (DType::F32, Some(block)) = (dtype, self.block_terms(steps, body, columns)) else { return Vec::new() };
        let cut = (0..steps.len()).rev().find(|&from| trips(&steps[from..]) > block).unwrap_or(0);
        let Loop { var, extent, .. } = steps[cut];
        let length = (block / trips(&steps[cut + 1..])).max(1);
        let over = Loop::whole(Var::Block, extent.div_ceil(length));
        let end = over.counter().scaled(-(length as i64)).offset(extent as i64);
        let clip = (!extent.is_multiple_of(length)).then(|| Clip { first: Index::default(), end });
        let in_block = |bound: &Index| bound.clone().plus(&over.counter(), -(length as i64));
        let needed = steps[cut].clip.as_ref().map(|own| Clip { first: in_block(&own.first), end: in_block(&own.end) });
        steps[cut] = Loop { var, extent: length, clip }.within(needed.as_ref());
        let counter = steps[cut].counter().plus(&over.counter(), length as i64);
        *body = body.map_indices(|index| index.substitute(&|other| (other == var).then(|| counter.clone())));
        steps.drain(..cut).chain([over]).collect()
    }
}
