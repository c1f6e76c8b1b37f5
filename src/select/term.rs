//! Terms: one way for each class, with no cycle. A term is a whole program, not yet cut into kernels.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Prepared;
use super::ways::Way;
use crate::saturate::ClassId;

#[derive(Debug, Default)]
pub(crate) struct Term {
    pub ways: Vec<Way>,
    /// A position after everything that the class is made from.
    pub ranks: Vec<usize>,
    /// The distinct classes that compute from each class, among those that the outputs need.
    pub consumers: Vec<Vec<ClassId>>,
    /// The classes that the outputs need, operands first, and whether each class is one of them.
    pub needed: Vec<ClassId>,
    pub is_needed: Vec<bool>,
    /// Whether each class tops a tree of pointwise operations that fills most of a kernel. Counted from
    /// the operands up, so that a huge tree is not left with a fringe of tiny kernels.
    pub fills_a_kernel: Vec<bool>,
}

/// When a way is taken, once its operands have theirs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    First,
    /// A class is left to its load only when no recipe will do.
    Load,
    /// Another way is preferred, but closes a cycle.
    Fallback,
}

impl Term {
    /// The program as it was written, with its small static values folded.
    pub fn written(region: &Prepared) -> Self {
        let (space, mut preferred) = (&region.space, vec![None; region.space.classes.len()]);
        for &(class, recipe) in space.sources.iter().map(|source| &source.computed) {
            let (ways, written) = (&region.ways[class.0], Way::Recipe(recipe));
            let is_kept = ways[0] != Way::Folded && ways.contains(&written);
            preferred[class.0].get_or_insert(if is_kept { written } else { ways[0] });
        }
        Self::new(region, &preferred)
    }

    /// Keeps the `preferred` ways as far as they close no cycle, and gives every other class its first way
    /// that closes none.
    pub fn new(region: &Prepared, preferred: &[Option<Way>]) -> Self {
        let (space, count) = (&region.space, region.space.classes.len());
        let mut term = Self {
            ways: vec![Way::Folded; count],
            ranks: vec![usize::MAX; count],
            consumers: vec![Vec::new(); count],
            needed: Vec::new(),
            is_needed: region.is_output.clone(),
            fills_a_kernel: vec![false; count],
        };
        for id in term.choose(region, preferred).into_iter().rev() {
            if !term.is_needed[id.0] {
                continue;
            }
            term.needed.push(id);
            let way = term.ways[id.0];
            for arg in way.args(space, id) {
                term.is_needed[arg.0] = true;
                if matches!(way, Way::Recipe(_)) && term.consumers[arg.0].last() != Some(&id) {
                    term.consumers[arg.0].push(id);
                }
            }
        }
        term.needed.reverse();
        let op = |id: ClassId| term.ways[id.0].recipe(space, id).map(|recipe| &recipe.op);
        let mut sizes = vec![0; count];
        for &id in &term.needed {
            term.fills_a_kernel[id.0] = sizes[id.0] + 1 >= region.limits.fused_operations / 2;
            if let ([only], false) = (&term.consumers[id.0][..], term.fills_a_kernel[id.0])
                && op(*only).is_some_and(|op| op.is_pointwise())
                && op(id).is_some_and(|op| !op.is_leaf())
            {
                sizes[only.0] += sizes[id.0] + 1;
            }
        }
        term
    }

    /// Sets the ways and ranks. Returns the classes by rank.
    fn choose(&mut self, region: &Prepared, preferred: &[Option<Way>]) -> Vec<ClassId> {
        struct Choice {
            class: ClassId,
            way: Way,
            turn: Turn,
            /// The operands that have no way yet.
            missing: usize,
        }
        let mut choices = Vec::new();
        let mut waiting: Vec<Vec<usize>> = vec![Vec::new(); self.ways.len()];
        let mut ready = BinaryHeap::new();
        for (id, ways) in region.ways.iter().enumerate() {
            let preferred = preferred[id].filter(|way| ways.contains(way));
            for way in ways {
                let turn = match (preferred, way) {
                    (Some(only), _) if only != *way => Turn::Fallback,
                    (None, Way::Load(_)) => Turn::Load,
                    _ => Turn::First,
                };
                let args = way.args(&region.space, ClassId(id));
                args.iter().for_each(|arg| waiting[arg.0].push(choices.len()));
                if args.is_empty() {
                    ready.push(Reverse((turn, choices.len())));
                }
                choices.push(Choice { class: ClassId(id), way: *way, turn, missing: args.len() });
            }
        }
        let mut order = Vec::with_capacity(self.ways.len());
        while let Some(Reverse((_, number))) = ready.pop() {
            let Choice { class, way, .. } = choices[number];
            if self.ranks[class.0] != usize::MAX {
                continue;
            }
            (self.ways[class.0], self.ranks[class.0]) = (way, order.len());
            order.push(class);
            for user in std::mem::take(&mut waiting[class.0]) {
                choices[user].missing -= 1;
                if choices[user].missing == 0 {
                    ready.push(Reverse((choices[user].turn, user)));
                }
            }
        }
        order
    }

    /// The ways of the classes that the outputs need.
    pub fn preferences(&self) -> Vec<Option<Way>> {
        self.ways.iter().zip(&self.is_needed).map(|(&way, &needed)| needed.then_some(way)).collect()
    }

    /// For each class, whether the kernels around it may differ from those of `other`: it has another way
    /// or other consumers, or an operand has another way.
    pub fn differences(&self, other: &Self) -> Vec<bool> {
        let mut differs = vec![false; self.ways.len()];
        for &ClassId(id) in &self.needed {
            if !other.is_needed[id] || self.ways[id] != other.ways[id] {
                differs[id] = true;
                self.consumers[id].iter().for_each(|consumer| differs[consumer.0] = true);
            }
            differs[id] |= self.consumers[id].len() != other.consumers[id].len();
        }
        differs
    }
}
