//! The part of a kernel's work that one launch needs. `plan/clip` finds it.

use std::collections::BTreeSet;

use super::{Clip, Loop, Loops, Stmt};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, Scalar};
use crate::kernel::{Instr, InstrId, Kernel};

/// Its indices use sizes, and a stage's also use the item. The default leaves nothing out.
///
/// An engine may run items and steps of a target's axes that are left out. If it uses any of a clipping, it must
/// keep exactly to the clips of folded loops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Clipping {
    /// For each axis of the grid, how many of its first items are needed.
    pub items: Vec<Index>,
    pub stages: Vec<StageClips>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StageClips {
    /// For each loop, by its number.
    pub loops: Vec<Option<Clip>>,
    /// The conditions that have one value wherever they are needed.
    pub settled: Vec<(InstrId, bool)>,
}

impl Clipping {
    /// The clip of a loop, given the numbers of its stage and of itself.
    pub fn of(&self, stage: usize, number: usize) -> Option<&Clip> {
        self.stages.get(stage)?.loops.get(number)?.as_ref()
    }

    /// `kernel` with each settled condition as a constant, if there are any.
    pub(super) fn settle(&self, kernel: &Kernel) -> Option<Kernel> {
        let mut settled = self.stages.iter().any(|stage| !stage.settled.is_empty()).then(|| kernel.clone())?;
        for (stage, clips) in settled.stages.iter_mut().zip(&self.stages) {
            for &(instr, holds) in &clips.settled {
                stage.body[instr] = Instr::Const(Scalar::from_int(DType::Bool, holds.into()));
            }
        }
        Some(settled)
    }
}

impl Loop {
    /// The steps that are also within `clip`.
    pub fn within(self, clip: Option<&Clip>) -> Self {
        let clip = match (self.clip, clip) {
            (Some(own), Some(other)) => {
                Some(Clip { first: own.first.greatest_with(&other.first), end: own.end.least_with(&other.end) })
            }
            (own, other) => own.or(other.cloned()),
        };
        Self { clip, ..self }
    }

    /// Whether its steps depend on a run-time size.
    pub fn is_sized(&self) -> bool {
        self.clip.as_ref().is_some_and(|clip| clip.end.any_var(&mut |var| matches!(var, Var::Size(_))))
    }
}

impl Loops {
    /// The numbers of the sizes that its loops are clipped by.
    pub fn sizes(&self) -> BTreeSet<u32> {
        let mut loops: Vec<&Loop> = Vec::new();
        self.walk(&mut |stmt| match stmt {
            Stmt::For(each, _) => loops.push(each),
            Stmt::Jam(jam, _) => loops.push(&jam.over),
            Stmt::Sweep(sweep) => loops.extend(&sweep.lane),
            Stmt::Fold(fold) => {
                let parts = fold.parts.iter().flat_map(|part| part.steps.iter().chain(&part.lane));
                loops.extend(parts.chain(&fold.finish.lane));
            }
            Stmt::Declare { .. } | Stmt::Extreme(_) => {}
        });
        sizes_in(loops.iter().flat_map(|each| &each.clip).flat_map(|clip| [&clip.first, &clip.end]))
    }
}

/// The numbers of the sizes that `indices` use.
pub(crate) fn sizes_in<'a>(indices: impl IntoIterator<Item = &'a Index>) -> BTreeSet<u32> {
    let mut sizes = BTreeSet::new();
    for index in indices {
        index.any_var(&mut |var| {
            sizes.extend(if let Var::Size(number) = var { Some(number) } else { None });
            false
        });
    }
    sizes
}
