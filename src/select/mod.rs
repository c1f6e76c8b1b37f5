//! Enumerating kernel candidates, and choosing among them.
//!
//! A node of the e-graph has no cost of its own: unstored work is repeated by each kernel that uses
//! it. So whole kernels are enumerated and priced first, and only then is the cheapest set that
//! fills the outputs extracted. [`explore`] says which kernels are enumerated.

mod assemble;
mod candidate;
mod choice;
mod cut;
mod enumerate;
mod estimate;
mod exhaustive;
mod explore;
mod grow;
mod heuristic;
pub(crate) mod parallel;
mod price;
mod rewrite;
mod share;
mod solve;
mod statics;
mod stored;
mod term;
#[cfg(test)]
mod tests;
mod trial;
mod usage;
mod variants;
mod ways;
mod weights;
mod without;

use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use assemble::Assembler;
pub(crate) use candidate::{Candidate, Candidates, Context};
pub(crate) use choice::{Choice, Global, GlobalId, Launch, Origin, Shortcut};
pub(crate) use cut::Operand;
pub(crate) use explore::Explorer;
pub(crate) use price::{Priced, Pricer};
pub(crate) use solve::{Picks, Selection};
use statics::Statics;
use term::Term;
pub(crate) use variants::schedules;
pub(crate) use weights::{Weights, evaluated};
pub(crate) use without::Without;

use crate::error::bail;
use crate::ir::regions::Region;
use crate::ir::{Op, Value, named_enum};
use crate::kernel::profile::SearchLimits;
use crate::saturate::{ClassId, Space, StoredId};
use crate::{Error, Result};

named_enum! {
    /// How the buffers are chosen. All strategies share the code forms, tiles and packed weights.
    Strategy {
        /// Stores the result of every operation.
        Eager = "eager",
        /// Stores a value that is indexed in several ways or broadcast, unless it is cheap to inline.
        Heuristic = "heuristic",
        /// Searches, and never costs more than the other two.
        Saturate = "saturate",
    }
}

/// Lets the caller stop a long enumeration.
pub(crate) struct Watch<'a>(pub &'a AtomicBool);

impl Watch<'_> {
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            bail!(Cancelled, "the optimization was cancelled");
        }
        Ok(())
    }
}

/// A region's space, with what selection derives from it under any cost model.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub space: Space,
    limits: SearchLimits,
    statics: Statics,
    /// The ways of each class.
    ways: Vec<ways::Ways>,
    written: Term,
    /// The buffer of each output, and whether each class is the value of one.
    pub outputs: Vec<StoredId>,
    is_output: Vec<bool>,
    /// The class of each input.
    inputs: Vec<ClassId>,
    /// The values of the program that each class computes.
    values: Vec<Vec<Value>>,
}

impl Prepared {
    pub fn new(region: &Region, space: Space, limits: SearchLimits) -> Result<Self> {
        let outputs = region.outputs.iter().map(|&(node, _)| space.sources[node].stored).collect::<Option<Vec<_>>>();
        let outputs = outputs.ok_or_else(|| Error::internal("an output has no buffer"))?;
        let roots: Vec<ClassId> = outputs.iter().map(|stored| space.buffers[stored.0].value).collect();
        let mut is_output = vec![false; space.classes.len()];
        roots.iter().for_each(|root| is_output[root.0] = true);
        let (mut inputs, mut values) = (vec![ClassId(0); region.inputs.len()], vec![Vec::new(); space.classes.len()]);
        for (node, source) in region.nodes.iter().zip(&space.sources) {
            values[source.computed.0.0].push(node.source);
            if let Op::Input(number, _) = node.op {
                inputs[number] = source.computed.0;
            }
        }
        let statics = Statics::new(&space, &limits);
        let ways = (0..space.classes.len()).map(|id| ways::ways(&space, &statics, ClassId(id))).collect();
        let mut this =
            Self { space, limits, statics, ways, written: Term::default(), outputs, is_output, inputs, values };
        this.written = Term::written(&this);
        Ok(this)
    }

    /// The values of the program that `class` computes.
    pub fn values(&self, class: ClassId) -> &[Value] {
        &self.values[class.0]
    }

    /// Whether search can afford to look at much more than it would for each operation of a network.
    fn is_small(&self) -> bool {
        self.space.sources.len() <= self.limits.small_region
    }
}
