//! The cuts worth pricing for one buffer.
//!
//! A kernel only ever stops at a *fusion boundary*: a value that is shared, or that something other than a
//! pointwise operation reads. The first cut stops at every boundary. Each later one absorbs the latest
//! boundary that nothing outside needs, so diamonds close and no work is repeated. Values that others
//! need too are then tried both recomputed and as a further result.

use super::cut::{Cut, Graph};
use crate::ir::Op;
use crate::saturate::{ClassId, StoredId};

/// The boundaries of a term.
pub(super) struct Boundaries<'a> {
    pub graph: Graph<'a>,
    /// Whether each class is an output of the region.
    pub is_output: &'a [bool],
}

/// A cut, and the boundary whose absorption led to it.
pub(super) struct Growth {
    pub cut: Cut,
    pub absorbed: Option<ClassId>,
    /// Whether that brought in a contraction.
    pub heavy: bool,
}

impl Boundaries<'_> {
    fn moves_only(&self, class: ClassId) -> bool {
        matches!(self.graph.op(class), Some(Op::View(_) | Op::Pad(_))) || self.graph.dequantizes(class)
    }

    fn is_boundary(&self, class: ClassId) -> bool {
        let plain = match self.graph.term.consumers[class.0][..] {
            [] => !self.graph.op(class).is_some_and(Op::is_fold),
            [only] => self.graph.op(only).is_some_and(Op::is_pointwise) && !self.graph.widens(only),
            _ => false,
        };
        self.is_output[class.0] || self.graph.term.fills_a_kernel[class.0] || !(plain || self.moves_only(class))
    }

    /// The cut for `result` that stops at every boundary.
    pub fn first(&self, result: StoredId) -> Cut {
        self.graph.cut(result, &|class| self.is_boundary(class))
    }

    fn absorbed(&self, cut: &Cut, class: ClassId) -> Cut {
        let mut larger = cut.clone();
        self.graph.absorb(&mut larger, class, &|class| self.is_boundary(class));
        larger
    }

    /// Whether only `cut` needs `class`.
    fn is_private(&self, cut: &Cut, class: ClassId) -> bool {
        let mut todo = vec![class];
        while let Some(next) = todo.pop() {
            let consumers = &self.graph.term.consumers[next.0];
            if self.is_output[next.0] || !consumers.iter().all(|consumer| cut.inside.contains(consumer)) {
                return false;
            }
            let is_result = |class: ClassId| cut.results.iter().any(|&stored| self.graph.value(stored) == class);
            todo.extend(consumers.iter().filter(|&&consumer| self.moves_only(consumer) && !is_result(consumer)));
        }
        true
    }

    fn folds(&self, cut: &Cut) -> usize {
        cut.inside.iter().filter(|&&class| self.graph.op(class).is_some_and(Op::is_fold)).count()
    }

    /// The latest class that `cut` loads, could compute, and for which `test` holds.
    fn latest(&self, cut: &Cut, test: impl Fn(ClassId) -> bool) -> Option<ClassId> {
        let open = cut.frontier.iter().copied().filter(|_| cut.inside.len() < self.graph.limits.fused_operations);
        open.filter(|&class| self.graph.can_fuse(class) && test(class))
            .max_by_key(|class| self.graph.term.ranks[class.0])
    }

    /// The first cut, and each larger one that repeats no work.
    pub fn steps(&self, result: StoredId) -> Vec<Growth> {
        let mut steps = vec![Growth { cut: self.first(result), absorbed: None, heavy: false }];
        loop {
            let cut = &steps[steps.len() - 1].cut;
            let Some(class) = self.latest(cut, |class| self.is_private(cut, class)) else { return steps };
            let larger = self.absorbed(cut, class);
            if self.graph.contractions(&larger) > self.graph.limits.contractions {
                return steps;
            }
            let heavy = self.graph.contractions(&larger) > self.graph.contractions(cut);
            steps.push(Growth { cut: larger, absorbed: Some(class), heavy });
        }
    }

    /// Cuts beyond `cut` that compute shared values again: one value, and as many as allowed. Unless
    /// `thorough`, no fold is repeated, and no more buffers are loaded than before.
    pub fn recomputing(&self, cut: &Cut, thorough: bool) -> Vec<Cut> {
        let allowed = |cut: &Cut, class: ClassId| {
            !self.is_output[class.0] && (thorough || self.folds(&self.absorbed(cut, class)) == self.folds(cut))
        };
        let mut cuts: Vec<Cut> = Vec::new();
        for _ in 0..self.graph.limits.recomputed {
            let last = cuts.last().unwrap_or(cut);
            let Some(class) = self.latest(last, |class| allowed(last, class)) else { break };
            let larger = self.absorbed(last, class);
            if self.graph.contractions(&larger) > self.graph.limits.contractions {
                break;
            }
            cuts.truncate(if thorough { self.graph.limits.recomputed } else { 1 });
            cuts.push(larger);
        }
        cuts.retain(|larger| thorough || larger.frontier.len() <= cut.frontier.len());
        cuts
    }

    /// `cut` with each shared value of its own shape that it reads as a further result.
    pub fn with_shared_results(&self, cut: &Cut) -> Option<Cut> {
        let graph = self.graph;
        let shape = |class: ClassId| &graph.space.classes[class.0].ty.shape;
        let own = shape(graph.value(cut.results[0]));
        let mut joint = cut.clone();
        while joint.results.len() < self.graph.limits.results {
            let storable = |class: ClassId| shape(class) == own && graph.row_major(class).is_some();
            let cheap =
                |class: ClassId| self.graph.contractions(&self.absorbed(&joint, class)) <= self.graph.contractions(cut);
            let Some(class) =
                self.latest(&joint, |class| (self.is_private(&joint, class) || storable(class)) && cheap(class))
            else {
                break;
            };
            let stored = graph.row_major(class).filter(|_| !self.is_private(&joint, class));
            joint = self.absorbed(&joint, class);
            joint.results.extend(stored);
        }
        (joint.results.len() > cut.results.len()).then_some(joint)
    }

    /// Cuts that each write several of `outputs`, which have one shape and read something in common.
    pub fn siblings(&self, outputs: &[StoredId]) -> Vec<Cut> {
        let graph = self.graph;
        let mut groups: Vec<Cut> = Vec::new();
        let mut group_of = rustc_hash::FxHashMap::default();
        for &output in outputs
            .iter()
            .filter(|&&output| graph.can_fuse(graph.value(output)) && !graph.is_given(graph.value(output)))
        {
            let (value, own) = (graph.value(output), self.first(output));
            let shape = &graph.space.classes[value.0].ty.shape;
            let args = own.inside.iter().filter_map(|&class| graph.recipe(class)).flat_map(|recipe| &recipe.args);
            let large = |class: &ClassId| {
                graph.space.classes[class.0].constant.is_none() && &graph.space.classes[class.0].ty.shape == shape
            };
            let mut reads: Vec<ClassId> = args.copied().filter(|arg| !own.inside.contains(arg)).filter(large).collect();
            reads.sort_unstable();
            let has_room = |&group: &usize| {
                groups[group].results.len() < self.graph.limits.results
                    && groups[group].inside.len() + own.inside.len() <= self.graph.limits.fused_operations
            };
            let group = reads.iter().filter_map(|read| group_of.get(read).copied()).find(has_room);
            match group {
                Some(group) if groups[group].results.iter().any(|&other| graph.value(other) == value) => {}
                Some(group) => {
                    groups[group] = self.absorbed(&groups[group], value);
                    groups[group].results.push(output);
                }
                None => groups.push(own),
            }
            group_of.extend(reads.into_iter().map(|read| (read, group.unwrap_or(groups.len() - 1))));
        }
        groups.retain(|group| group.results.len() > 1);
        groups
    }
}
