//! Equality saturation of one region under counted budgets.
//!
//! Import stores every operation. Rules then add the other ways to compute and store each value,
//! and the result is frozen for selection.

mod anchor;
mod budget;
mod driver;
mod export;
mod freeze;
mod import;
mod proof;
mod space;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use anchor::candidates;
pub use budget::{RuleStats, SaturationBudget, StopReason};
pub(crate) use driver::broken_law;
pub(crate) use proof::{Derivation, Proofs, Usage};
pub(crate) use space::{Class, ClassId, Recipe, Source, Space, Stored, StoredId};
pub(crate) use survey::Survey;

use crate::Result;
use crate::ir::regions::Region;
use crate::ir::{DeviceSpec, named_enum};
use crate::rules::analysis::{Analyzer, Graph};
use crate::rules::{FloatTier, RuleSet};

named_enum! {
    /// Which values are pinned, beyond those that the program pins.
    #[derive(Default)]
    Realize {
        /// None: cost decides what is stored.
        #[default]
        Cost = "cost",
        /// Every computed value with several consumers.
        MultiConsumer = "multi-consumer",
    }
}

/// How far saturation has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress<'a> {
    /// The passes over the rules that are finished.
    pub iteration: usize,
    /// The rule about to run.
    pub rule: &'a str,
    pub nodes: usize,
}

type Watcher = dyn Fn(Progress<'_>) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// What is known of the program that the regions are from.
    pub survey: Arc<Survey>,
    pub rules: RuleSet,
    pub tier: FloatTier,
    pub realize: Realize,
    pub budget: SaturationBudget,
    pub device: DeviceSpec,
    /// The width of a packed panel; `None` for targets that get no layouts.
    pub panel_bytes: Option<usize>,
    /// The type of the left bytes of the target's dot product, if it has one of bytes.
    pub dot_bytes: Option<crate::ir::DType>,
    /// Whether to record why classes merge, for [`Proofs`]. It changes no result.
    pub explain: bool,
    /// Once set, saturation soon fails with `ErrorKind::Cancelled`.
    pub cancel: Arc<AtomicBool>,
    pub progress: Option<Arc<Watcher>>,
}

/// A saturated region.
#[derive(Clone, Debug)]
pub(crate) struct Saturation {
    pub space: Space,
    pub stop_reason: StopReason,
    /// One for each rule that the tier allows, in the set's order.
    pub rules: Vec<RuleStats>,
    /// The size of the e-graph, attributes aside.
    pub nodes: usize,
    graph: Graph,
    imported: Vec<import::Imported>,
    /// The buffer class of each output.
    roots: Vec<egg::Id>,
}

pub(crate) fn saturate(region: &Region, settings: &Settings) -> Result<Saturation> {
    let analyzer = Analyzer {
        device: settings.device,
        panel_bytes: settings.panel_bytes,
        dot_bytes: settings.dot_bytes,
        ..Analyzer::default()
    };
    let graph = Graph::new(analyzer);
    let mut graph = if settings.explain { graph.with_explanations_enabled() } else { graph };
    let imported = import::import(&mut graph, region, settings)?;
    let outcome = driver::run(&mut graph, settings, region.nodes.len())?;
    Ok(Saturation {
        space: freeze::freeze(&graph, &imported)?.0,
        stop_reason: outcome.stop_reason,
        rules: outcome.rules,
        nodes: graph.classes().filter(|class| class.data.ty.attr().is_none()).map(|class| class.len()).sum(),
        roots: region.outputs.iter().filter_map(|&(node, _)| imported[node].stored).collect(),
        graph,
        imported,
    })
}

impl Saturation {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn has_explanations(&self) -> bool {
        self.graph.are_explanations_enabled()
    }
}
