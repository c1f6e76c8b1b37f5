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
            usage.buffers.extend(taken);
            usage.recipes.extend(candidate.recipes());
            usage.weights.extend(candidate.operands.iter().filter_map(|operand| match operand {
                Operand::Static(class, layout) => Some((*class, layout.clone())),
                _ => None,
            }));
        }
        usage
    }
}
