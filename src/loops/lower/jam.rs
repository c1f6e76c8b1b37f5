//! Running several neighbouring rows in one lane loop, which is called unroll-and-jam.
//!
//! Rows share their loads that way. It also keeps a short loop a loop, where a C compiler would write it out
//! in full before it tries to vectorize it, and then could not, since each store might change a later load.

use super::Lowering;
use crate::ir::DType;
use crate::kernel::profile::Vectors;
use crate::loops::{Blocks, Jam, Loop, Sweep, TRANSPOSED_ROWS};

impl Jam {
    /// Blocks of at most `most` rows, as even as can be.
    pub(super) fn even(over: Loop, most: usize) -> Self {
        if over.is_sized() {
            // Any number of rows may be needed: as many of the tallest as fit, and the rest in powers of two.
            let tallest = most.clamp(1, over.extent);
            let shorter = (1..usize::BITS).map(|bit| (1 << bit, 1)).take_while(|&(rows, _)| rows < tallest);
            let blocks = Vec::from_iter(
                [(tallest, over.extent / tallest)].into_iter().chain(Vec::from_iter(shorter).into_iter().rev()),
            );
            return Self::new(over, &blocks);
        }
        let blocks = crate::kernel::contract::even_blocks(over.extent, most);
        Self::new(over, &blocks)
    }

    /// `blocks` has the rows and the count of each size.
    fn new(over: Loop, blocks: &[(usize, usize)]) -> Self {
        let mut blocks = Vec::from_iter(blocks.iter().map(|&(rows, count)| Blocks { rows, count }));
        blocks.retain(|blocks| blocks.count > 0);
        // A clipped item may have any number of rows left over.
        if over.clip.is_some() && blocks.last().is_some_and(|blocks| blocks.rows > 1) {
            blocks.push(Blocks { rows: 1, count: 0 });
        }
        Self { over, blocks }
    }
}

impl Lowering<'_> {
    /// Moves to the end of `axes` one along which `sweep` loads a transposed operand, if there is one, and gives
    /// its blocks. The tallest use up each cache line at once, as lines that lie far apart soon evict each other.
    pub(super) fn transposing_jam(&self, axes: &mut [Loop], sweep: &Sweep) -> Option<Jam> {
        let (forms, body, lane) = (&self.profile.forms, &sweep.body, sweep.lane.as_ref()?);
        if forms.vectors != Vectors::Explicit
            || body.size() > forms.longest_jammed_body
            || body.checks().next().is_some()
        {
            return None;
        }
        let is_transposed =
            |axis: &Loop| (0..body.values.len()).any(|value| body.is_transposed(value, lane.var, axis.var));
        let place = axes.iter().rposition(|axis| axis.extent >= TRANSPOSED_ROWS && is_transposed(axis))?;
        axes[place..].rotate_left(1);
        let over = axes.last()?.clone();
        let line = self.profile.costs.cache_line as usize / DType::F32.size();
        let tall = if body.size() <= forms.light_body { line } else { TRANSPOSED_ROWS };
        let (extent, rest) = (over.extent, over.extent % tall);
        Some(Jam::new(
            over,
            &[(tall, extent / tall), (TRANSPOSED_ROWS, rest / TRANSPOSED_ROWS), (1, rest % TRANSPOSED_ROWS)],
        ))
    }

    /// How to take the loop `over` around `sweep`, if several rows at once are better than one.
    pub(super) fn jam(&self, over: &Loop, sweep: &Sweep) -> Option<Jam> {
        let (forms, body, lane) = (&self.profile.forms, &sweep.body, sweep.lane.as_ref()?);
        let steps_evenly = sweep.indices().all(|index| index.stride(over.var).is_some() || !index.uses(lane.var));
        if !steps_evenly || body.size() > forms.longest_jammed_body || body.checks().next().is_some() {
            return None;
        }
        let mut rows = 1;
        if let Vectors::Automatic { shortest_loop, unrolls_below, .. } = forms.vectors {
            if lane.extent < shortest_loop {
                return None;
            }
            if lane.clip.is_none() {
                let both = body.varying(lane.var).into_iter().zip(body.varying(over.var));
                let own = 1 + both.filter(|&(along, across)| along && across).count();
                rows = unrolls_below.div_ceil(own * lane.extent);
            }
        }
        if rows == 1 && body.size() > forms.sharing_loads {
            let [alone, shared] = [1, forms.sharing_rows]
                .map(|rows| body.loads_for_each_row(lane.var, over.var, rows, self.profile.lanes(DType::F32)));
            if alone >= forms.sharing_loads as f64 && shared <= forms.sharing_share * alone {
                rows = forms.sharing_rows;
            }
        }
        if !sweep.store.at.uses(over.var) && body.size() <= forms.light_body {
            rows = rows.max(forms.light_steps);
        }
        let least = rows.min(over.extent).min(forms.most_jammed_rows);
        if least <= 1 {
            return None;
        }
        let dividing =
            (least..=forms.most_jammed_rows.min(2 * least - 1)).find(|&rows| over.extent.is_multiple_of(rows));
        let rows = dividing.unwrap_or(least);
        Some(Jam::new(over.clone(), &[(rows, over.extent / rows), (1, over.extent % rows)]))
    }
}
