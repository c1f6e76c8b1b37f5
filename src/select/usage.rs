//! What a selection takes from its space, for telling which rules it rests on.

use super::cut::Operand;
use super::{Candidates, Picks, Prepared};
use crate::saturate::Usage;

impl Prepared {
    /// The recipes, buffers and weights of `picks`. What only planning knows is left empty.
    pub fn usage(&self, candidates: &Candidates, picks: &Picks) -> Usage {
        let mut usage = Usage::default();
        for (number, taken) in &picks.picks {
            let candidate = &candidates.all[*number];
            let ((term, own), root) = (candidate.recipes, self.space.buffers[candidate.results[0].0].value);
            usage.buffers.extend(taken);
            usage.recipes.extend(
                candidate.inside.iter().filter_map(|&class| {
                    Some((class, own.filter(|_| class == root).or(self.terms[term].number(class))?))
                }),
            );
            usage.weights.extend(candidate.operands.iter().filter_map(|operand| match operand {
                Operand::Static(class, layout) => Some((*class, layout.clone())),
                _ => None,
            }));
        }
        usage
    }
}
