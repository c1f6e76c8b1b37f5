//! Selecting again and again from one saturation, as one parameter or the memory limit varies.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compare::predict;
use crate::cost::ModelFile;
use crate::pipeline::Attempt;
use crate::{ErrorKind, Options, Result, Saturated};

/// Each limit of a descent is at most this share of the last plan's peak, so that steps are not
/// spent on plans that save a few bytes, until only such plans are left.
const DESCENT: f64 = 0.97;

/// A plan, and the run of values at which it is chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SweepPoint {
    /// The least value tried that chooses it.
    pub from: f64,
    /// The greatest.
    pub to: f64,
    /// Its launches, a loop body counted once.
    pub kernels: usize,
    /// The work items of all its launches.
    pub items: usize,
    /// Its cost under the model as it was given, so that points can be compared.
    pub cost: f64,
    /// The most memory live at once.
    pub peak_bytes: usize,
    /// Whether no other point is as good in both cost and memory, and better in one.
    pub pareto: bool,
}

/// The plans at which the choice changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sweep {
    version: u32,
    /// What was varied: a parameter's name, or [`Sweep::MEMORY_LIMIT`].
    pub parameter: String,
    /// The name of the cost model.
    pub model: String,
    /// By increasing value.
    pub points: Vec<SweepPoint>,
    /// The greatest value tried at which no plan fits in memory.
    pub infeasible: Option<f64>,
}

impl Sweep {
    /// The version of the JSON that this release writes.
    pub const FORMAT_VERSION: u32 = 1;
    /// The name of the memory limit as a parameter.
    pub const MEMORY_LIMIT: &str = "memory-limit";

    /// Selects with the parameter of `model` called `name` at each of `values`.
    pub fn parameter(
        saturated: &Saturated,
        options: &Options,
        model: &ModelFile,
        name: &str,
        values: &[f64],
    ) -> Result<Self> {
        let mut trials = Vec::new();
        for &value in values {
            let varied = model.with(name, value)?;
            trials.push((value, attempt(saturated, &Options { cost: Some(Arc::new(varied)), ..options.clone() })?));
        }
        Self::new(saturated, &Options { cost: Some(Arc::new(model.clone())), ..options.clone() }, name, trials)
    }

    /// Selects under each of these memory limits.
    pub fn memory(saturated: &Saturated, options: &Options, limits: &[usize]) -> Result<Self> {
        let trial = |&limit: &usize| Ok((limit as f64, attempt(saturated, &limited(options, limit))?));
        Self::new(saturated, options, Self::MEMORY_LIMIT, limits.iter().map(trial).collect::<Result<_>>()?)
    }

    /// Starts from the plan that `options` give, and sets the memory limit just under each plan's
    /// peak in turn, until nothing fits or `steps` limits are tried.
    pub fn descend(saturated: &Saturated, options: &Options, steps: usize) -> Result<Self> {
        let first = saturated.choose(options)?;
        let mut peak = first.figures.peak_bytes;
        let mut trials = vec![(options.memory_limit.unwrap_or(peak) as f64, Some(first))];
        for share in [DESCENT, 1.0] {
            while trials.len() < steps && peak > 0 {
                let limit = ((peak as f64 * share) as usize).min(peak - 1);
                trials.push((limit as f64, attempt(saturated, &limited(options, limit))?));
                let Some((_, Some(found))) = trials.last() else { break };
                peak = found.figures.peak_bytes;
            }
        }
        Self::new(saturated, options, Self::MEMORY_LIMIT, trials)
    }

    fn new(
        saturated: &Saturated,
        options: &Options,
        parameter: &str,
        mut trials: Vec<(f64, Option<Attempt>)>,
    ) -> Result<Self> {
        let (model, profile) = (options.model()?, options.profile()?);
        trials.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut points, mut infeasible, mut last) = (Vec::<SweepPoint>::new(), None, None);
        for (value, attempt) in trials {
            let Some(attempt) = attempt else {
                (infeasible, last) = (Some(value), None);
                continue;
            };
            let identity = Some((attempt.identity(), attempt.figures.peak_bytes));
            if let Some(point) = points.last_mut().filter(|_| identity == last) {
                point.to = value;
                continue;
            }
            last = identity;
            // The limit decides how hard planning tries to share memory.
            let own = if parameter == Self::MEMORY_LIMIT { limited(options, value as usize) } else { options.clone() };
            let plan = saturated.draft(&attempt, &profile, &own)?.finish()?;
            points.push(SweepPoint {
                from: value,
                to: value,
                kernels: plan.kernels(),
                items: plan.launches().map(|launch| plan.kernels[launch.kernel].item_count()).sum(),
                cost: predict(&[&plan], &*model, &profile)?[0],
                peak_bytes: plan.peak_bytes(),
                pareto: false,
            });
        }
        let figures: Vec<(f64, usize)> = points.iter().map(|point| (point.cost, point.peak_bytes)).collect();
        for (point, own) in points.iter_mut().zip(&figures) {
            point.pareto = !figures.iter().any(|other| other.0 <= own.0 && other.1 <= own.1 && other != own);
        }
        Ok(Self {
            version: Self::FORMAT_VERSION,
            parameter: parameter.into(),
            model: model.name().into(),
            points,
            infeasible,
        })
    }

    /// The sweep as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }
}

fn limited(options: &Options, limit: usize) -> Options {
    Options { memory_limit: Some(limit), ..options.clone() }
}

/// What `options` choose, unless nothing fits.
fn attempt(saturated: &Saturated, options: &Options) -> Result<Option<Attempt>> {
    match saturated.choose(options) {
        Err(error) if error.kind() == ErrorKind::Limit => Ok(None),
        attempt => attempt.map(Some),
    }
}
