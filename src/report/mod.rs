//! What an optimization achieved, as `report.json` holds it.

pub mod explain;
pub(crate) mod html;
mod sized;
pub(crate) mod text;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use sized::AtSize;

use crate::ir::named_enum;
use crate::plan::Draft;
use crate::saturate::{RuleStats, StopReason};
use crate::select::Strategy;
use crate::{Error, Result};

/// The figures of one plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// The modelled cost of one run.
    pub cost: f64,
    /// The launches, a loop body counted once.
    pub kernels: usize,
    /// The bytes of global buffers read and written in one run.
    pub bytes_moved: u64,
    /// The most memory live at once beyond inputs and weights. Outputs and locals count.
    pub peak_bytes: usize,
}

impl Figures {
    pub(crate) fn of(draft: &Draft<'_>) -> Self {
        Self {
            cost: draft.cost(),
            kernels: draft.kernels(),
            bytes_moved: draft.bytes_moved(),
            peak_bytes: draft.peak_bytes(),
        }
    }
}

named_enum! {
    /// The kernels that [`Report::lower_bound`] ranges over, each in the best schedule that was found for it.
    #[derive(Default)]
    BoundScope {
        /// The candidates that search built. Algebra and cuts that it passed over may cost less.
        #[default]
        Candidates = "candidates",
        /// Every kernel with one result that the rules allow, and the candidates with several.
        EveryKernel = "every-kernel",
        /// The kernels that a model with a screen was asked about.
        Shortlist = "shortlist",
        /// The kernels of the fixed strategy.
        Strategy = "strategy",
    }
}

/// What an optimization achieved, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    version: u32,
    /// The strategy that was asked for.
    pub strategy: Strategy,
    /// The name of the cost model.
    pub cost_model: String,
    /// The figures of the final plan. In JSON they stand at the top level.
    #[serde(flatten)]
    pub after: Figures,
    /// Its figures at the sizes of [`Options::report_at`](crate::Options::report_at). The others are for the greatest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<AtSize>,
    /// The most memory that one worker's locals take in the final plan.
    #[serde(default)]
    pub local_bytes: usize,
    /// Whether the plan is one that tuning kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tuned: bool,
    /// The figures of the plan that stores every operation.
    pub before: Figures,
    /// The sum of the chosen kernels' costs, before planning confirmed or refused their aliases.
    pub selection_cost: f64,
    /// No choice among the kernels of `lower_bound_over` has a lower selection cost under this model.
    pub lower_bound: f64,
    /// What the bound ranges over.
    #[serde(default)]
    pub lower_bound_over: BoundScope,
    /// The number of candidate kernels.
    pub candidates: usize,
    /// The trip count at which a loop is costed when its own is not known.
    pub assumed_trips: u64,
    /// Why saturation ended; for several regions, the first that a budget stopped.
    pub stop_reason: StopReason,
    /// The nodes of the e-graphs.
    pub nodes: usize,
    /// What each rule did.
    pub rules: Vec<RuleStats>,
    /// The wall time of the whole optimization.
    pub seconds: f64,
    /// The wall time of each [`Phase`](crate::Phase), by name.
    pub phase_seconds: BTreeMap<String, f64>,
}

impl Report {
    /// The version of `report.json` that this release writes.
    pub const FORMAT_VERSION: u32 = 1;

    pub(crate) fn new(
        strategy: Strategy,
        cost_model: &str,
        before: Figures,
        after: Figures,
        stop_reason: StopReason,
    ) -> Self {
        Self {
            version: Self::FORMAT_VERSION,
            strategy,
            cost_model: cost_model.into(),
            after,
            at: None,
            local_bytes: 0,
            tuned: false,
            before,
            selection_cost: 0.0,
            lower_bound: 0.0,
            lower_bound_over: BoundScope::default(),
            candidates: 0,
            assumed_trips: crate::ir::regions::ASSUMED_TRIPS,
            stop_reason,
            nodes: 0,
            rules: Vec::new(),
            seconds: 0.0,
            phase_seconds: BTreeMap::new(),
        }
    }

    /// The text of `report.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Reads the text of a `report.json`.
    pub fn from_json(text: &str) -> Result<Self> {
        let report: Self =
            serde_json::from_str(text).map_err(|cause| Error::invalid(format!("not a report: {cause}")))?;
        crate::error::ensure!(
            report.version <= Self::FORMAT_VERSION,
            "the report has format version {}, from a later Eggja",
            report.version
        );
        Ok(report)
    }
}
