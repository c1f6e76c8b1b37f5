//! The fixed rule that search is measured against.
//!
//! A value is stored if its consumers index it differently or it feeds a broadcast; it is then
//! inlined again unless it reads more than three buffers or holds a fold. Pins and outputs always stay.

use smallvec::SmallVec;

use super::cut::Graph;
use crate::ir::Op;
use crate::saturate::ClassId;

/// For each class, whether the rule stores it.
pub(super) fn stored(graph: Graph<'_>, is_output: &[bool]) -> Vec<bool> {
    let (term, count) = (graph.term, graph.space.classes.len());
    let elements = |class: ClassId| graph.space.classes[class.0].ty.elements();

    // Two classes have one `indexing` when they are computed at the same index of the same loops.
    let mut indexing: Vec<ClassId> = (0..count).map(ClassId).collect();
    let mut repeated = vec![false; count];
    let mut stored = is_output.to_vec();
    for &class in term.needed.iter().rev() {
        let consumers = &term.consumers[class.0];
        let through = |&consumer: &ClassId| {
            if graph.op(consumer).is_some_and(Op::is_pointwise) {
                (indexing[consumer.0], true)
            } else {
                (consumer, false)
            }
        };
        let repeats = |&consumer: &ClassId| match graph.op(consumer) {
            Some(Op::View(_)) => elements(consumer) > elements(class) || repeated[consumer.0],
            op => matches!(op, Some(Op::Contract(_))),
        };
        let first = consumers.first().map(through);
        let realized = consumers.iter().any(|consumer| Some(through(consumer)) != first || repeats(consumer));
        match first {
            _ if graph.is_view(class) => repeated[class.0] = realized,
            _ if realized => stored[class.0] = true,
            Some((same, true)) if !stored[class.0] => indexing[class.0] = same,
            _ => {}
        }
    }

    // What inlining each class would bring along: the buffers that it reads, and whether it folds.
    let mut brings: Vec<(SmallVec<[ClassId; 4]>, bool)> = vec![Default::default(); count];
    for &class in &term.needed {
        let recipe = graph.recipe(class).filter(|_| !graph.is_given(class));
        let mut reads = SmallVec::<[ClassId; 4]>::new();
        let mut folds = recipe.is_some_and(|recipe| recipe.op.is_fold());
        for arg in recipe.map_or(&[][..], |recipe| &recipe.args) {
            for read in &brings[arg.0].0 {
                if !reads.contains(read) && reads.len() <= graph.limits.inlined_reads {
                    reads.push(*read);
                }
            }
            folds |= brings[arg.0].1;
        }
        stored[class.0] = is_output[class.0]
            || (stored[class.0] && (reads.len() > graph.limits.inlined_reads || (folds && !reads.is_empty())));
        brings[class.0] = match recipe {
            _ if graph.space.classes[class.0].constant.is_some() => Default::default(),
            Some(_) if !stored[class.0] && graph.can_fuse(class) => (reads, folds),
            _ => (SmallVec::from_slice(&[class]), false),
        };
    }
    stored
}
