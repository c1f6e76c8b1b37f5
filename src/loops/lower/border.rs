//! Filling the border that a register tile's epilogue leaves unwritten.

use super::Lowering;
use super::epilogue::Border;
use super::nest::Nest;
use crate::ir::index::{Index, Var};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Body, Clip, Loop, Stmt, Store, Sweep, Update, Value};

impl Lowering<'_> {
    /// Declares the local `memory`, with `border` filled. Where declaring it clears it anyway, all of it is.
    pub(super) fn declare_with_border(&self, memory: ArrayId, border: &Border, out: &mut Vec<Stmt>) {
        if self.profile.forms.clears_locals {
            return self.declare(memory, Some(border.fill), out);
        }
        self.declare(memory, None, out);
        let array = &self.kernel.arrays[memory];
        let along = |axis: usize| Loop::along(Var::Loop(axis as u32), &array.region[axis], array.ty.shape[axis]);
        for (axis, inside) in &border.inside {
            let (span, size) = (&array.region[*axis], array.ty.shape[*axis] as i64);
            for (first, end) in [(0, inside.start), (inside.end, size)].into_iter().filter(|(first, end)| first < end) {
                // The slab has a counter of its own, from its first coordinate.
                let clip = Clip {
                    first: span.origin.clone().offset(-first),
                    end: span.origin.clone().offset(span.extent as i64 - first),
                };
                let (extent, (latest_first, earliest_end)) =
                    (end - first, (clip.first.bounds().1, clip.end.bounds().0));
                let clip = (latest_first > 0 || earliest_end < extent).then_some(clip);
                let slab = Loop { var: Var::Loop(*axis as u32), extent: extent as usize, clip };
                let mut at: Vec<Index> = array.coordinates();
                at[*axis] = slab.counter().offset(first);
                let mut axes =
                    Vec::from_iter((0..at.len()).map(|other| if other == *axis { slab.clone() } else { along(other) }));
                axes.retain(|each| each.extent > 1 || each.clip.is_some());
                let (at, mut body) = (self.address(memory, &at), Body::default());
                let lane = axes.iter().position(|each| at.stride(each.var) == Some(1)).map(|lane| axes.remove(lane));
                let update = Update::Set(body.push(Value::Instr(Instr::Const(border.fill)), border.fill.dtype()));
                let sweep = Sweep { lane, body, store: Store { memory, at, update } };
                out.extend(self.map(Nest { axes, folds: Vec::new(), lane_is_folded: false, sweep }));
            }
        }
    }
}
