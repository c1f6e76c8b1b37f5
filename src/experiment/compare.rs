//! Judging models: predicted against measured, over several plans of each program.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Bench;
use super::bench::best;
use super::statistics::{mean, median, spearman};
use crate::cost::{self, CostModel};
use crate::error::{bail, ensure};
use crate::kernel::Profile;
use crate::plan::{Launch, Plan};
use crate::{AliasForm, Options, Program, Result, Tensor, mismatch};

/// A plan is near if it takes at most this many times as long as the fastest.
pub(super) const NEAR: f64 = 2.0;

/// One plan that was built and timed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanTime {
    /// Where it came from: `pick of MODEL`, `eager`, `heuristic`, `runner-up` or `drawn`.
    pub origin: String,
    /// Its launches, a loop body counted once.
    pub kernels: usize,
    /// The most memory live at once.
    pub peak_bytes: usize,
    /// Its cost under each model.
    pub predicted: Vec<f64>,
    /// Its time in nanoseconds.
    pub measured_ns: f64,
}

/// How one model did on one program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// The number of the plan that the optimizer chooses under the model.
    pub pick: usize,
    /// The rank correlation of predicted and measured; none if there is only one plan.
    pub spearman: Option<f64>,
    /// How much slower the pick is than the fastest plan; 0.1 is 10%.
    pub regret: f64,
    /// The rank correlation over the plans within twice the best time alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_spearman: Option<f64>,
    /// How much slower than the fastest the one of those is that the model puts cheapest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_regret: Option<f64>,
}

/// How well the timings of the plans within twice the best time agree with themselves. Each plan's rounds are dealt
/// into two halves, and each half gives it a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Noise {
    /// How many such plans there are.
    pub plans: usize,
    /// The median difference of a plan's two times; 0.1 is 10%.
    pub difference: f64,
    /// The rank correlation of the two halves. No model can be expected to do much better.
    pub spearman: Option<f64>,
}

/// The timed plans of one program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProgramTimes {
    /// The program's name.
    pub name: String,
    /// One for each model.
    pub scores: Vec<Score>,
    /// The plans.
    pub plans: Vec<PlanTime>,
    /// The noise of their times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise: Option<Noise>,
}

/// How one model did on all programs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The model's name.
    pub name: String,
    /// The mean of the programs' rank correlations.
    pub spearman: Option<f64>,
    /// The mean of their regrets.
    pub regret: Option<f64>,
    /// The mean of their [`Score::near_spearman`]s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_spearman: Option<f64>,
    /// The mean of their [`Score::near_regret`]s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_regret: Option<f64>,
}

/// What `eggja cost compare` found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    version: u32,
    /// If there is one model, its mean rank correlation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spearman: Option<f64>,
    /// If there is one model, its mean regret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regret: Option<f64>,
    /// The models, in the order given.
    pub models: Vec<Verdict>,
    /// The programs, in the order given.
    pub programs: Vec<ProgramTimes>,
}

impl Comparison {
    /// The version of the JSON that this release writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// Sums up what [`Bench::compare`] gave for each program under `models`.
    pub fn new(models: &[Arc<dyn CostModel>], programs: Vec<ProgramTimes>) -> Self {
        let verdict = |(number, model): (usize, &Arc<dyn CostModel>)| {
            let scores = || programs.iter().filter_map(|program| program.scores.get(number));
            Verdict {
                name: model.name().into(),
                spearman: mean(scores().filter_map(|score| score.spearman)),
                regret: mean(scores().map(|score| score.regret)),
                near_spearman: mean(scores().filter_map(|score| score.near_spearman)),
                near_regret: mean(scores().filter_map(|score| score.near_regret)),
            }
        };
        let models: Vec<Verdict> = models.iter().enumerate().map(verdict).collect();
        let (spearman, regret) = if let [only] = &models[..] { (only.spearman, only.regret) } else { (None, None) };
        Self { version: Self::FORMAT_VERSION, spearman, regret, models, programs }
    }

    /// The comparison as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }
}

impl Bench {
    /// Builds distinct plans of `program`, which is called `name`, times them on `inputs`, and scores
    /// each of `models`. Plans that give different answers are an error.
    pub fn compare(
        &self,
        name: &str,
        program: &Program,
        inputs: &[Tensor],
        models: &[Arc<dyn CostModel>],
        options: &Options,
    ) -> Result<ProgramTimes> {
        ensure!(!models.is_empty(), "there is no cost model to compare");
        crate::Input::check_all(program.inputs(), inputs)?;
        let options = &self.planning(options);
        let (sampled, profile) = (self.sample(program, models, options)?, options.profile()?);
        let plans: Vec<&Plan> = sampled.iter().map(|each| each.optimized.plan()).collect();
        let predicted = models.iter().map(|model| predict(&plans, &**model, &profile)).collect::<Result<Vec<_>>>()?;
        let built = self.build_all(&sampled, options, |each| self.build(&each.optimized, options))?;

        let mut wanted =
            self.verify.then(|| self.step(options, "verifying").and_then(|()| program.run(inputs))).transpose()?;
        let mut checked = vec![false; plans.len()];
        let rounds = self.race(plans.len(), options, |number, runs| {
            let place = format!("plan {number} ({})", sampled[number].origin);
            let timed =
                built[number].time(&sampled[number].optimized, inputs, runs).map_err(|error| error.at(&place))?;
            let wanted = wanted.get_or_insert_with(|| timed.outputs.clone());
            if !std::mem::replace(&mut checked[number], true)
                && timed.outputs != *wanted
                && let Some(why) = mismatch(&timed.outputs, wanted)
            {
                bail!(
                    Rule,
                    "{place} disagrees with {}: {why}",
                    if self.verify { "the reference engine" } else { "plan 0" }
                );
            }
            Ok(timed.times)
        })?;
        let times: Vec<f64> = rounds.iter().filter_map(|rounds| best(rounds.iter().copied())).collect();

        let fastest = times.iter().copied().fold(f64::INFINITY, f64::min);
        let near = Vec::from_iter((0..times.len()).filter(|&plan| times[plan] <= NEAR * fastest));
        let of_near = |values: &[f64]| Vec::from_iter(near.iter().map(|&plan| values[plan]));
        let score = |(model, predicted): (usize, &Vec<f64>)| {
            let pick = sampled.iter().position(|each| each.picked_by.contains(&model)).unwrap_or_default();
            let cheapest = near.iter().min_by(|&&a, &&b| predicted[a].total_cmp(&predicted[b]));
            Score {
                pick,
                spearman: spearman(predicted, &times),
                regret: times[pick] / fastest - 1.0,
                near_spearman: spearman(&of_near(predicted), &of_near(&times)),
                near_regret: cheapest.map(|&plan| times[plan] / fastest - 1.0),
            }
        };
        let row = |number: usize| PlanTime {
            origin: sampled[number].origin.clone(),
            kernels: plans[number].kernels(),
            peak_bytes: plans[number].peak_bytes(),
            predicted: predicted.iter().map(|costs| costs[number]).collect(),
            measured_ns: times[number],
        };
        let scores = predicted.iter().enumerate().map(score).collect();
        let noise = Noise::of(&Vec::from_iter(near.iter().map(|&plan| &rounds[plan][..])));
        Ok(ProgramTimes { name: name.into(), scores, plans: (0..plans.len()).map(row).collect(), noise })
    }
}

impl Noise {
    /// From each plan's time in each round.
    fn of(rounds: &[&[f64]]) -> Option<Self> {
        let half = |first: usize| -> Option<Vec<f64>> {
            rounds.iter().map(|times| best(times.iter().copied().skip(first).step_by(2))).collect()
        };
        let (even, odd) = (half(0)?, half(1)?);
        let differences = Vec::from_iter(even.iter().zip(&odd).map(|(a, b)| a.max(*b) / a.min(*b) - 1.0));
        Some(Self { plans: rounds.len(), difference: median(&differences)?, spearman: spearman(&even, &odd) })
    }
}

/// What each plan costs under `model`, whichever model it was made under.
pub(super) fn predict(plans: &[&Plan], model: &dyn CostModel, profile: &Profile) -> Result<Vec<f64>> {
    if model.screen().is_some() {
        cost::prepare(model, plans.iter().flat_map(|plan| &plan.kernels).map(Arc::as_ref), profile)?;
    }
    let total = |plan: &&Plan| {
        let costs = plan.kernels.iter().map(|kernel| cost::both_costs(model, kernel, profile));
        let costs = costs.collect::<Result<Vec<_>>>()?;
        let one = |launch: &Launch| {
            let mut aliases = launch.writes.iter().filter_map(|&result| plan.alias(result));
            let in_place = aliases.any(|alias| matches!(alias.form, AliasForm::Overwrite | AliasForm::InPlace));
            launch.trips as f64 * if in_place { costs[launch.kernel].1 } else { costs[launch.kernel].0 }
        };
        let total: f64 = plan.launches().map(one).sum();
        ensure!(total.is_finite(), "cost model `{}` gave costs too large to add up", model.name());
        Ok(total)
    };
    plans.iter().map(total).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::{LoadOptions, text};

    #[test]
    fn noise_compares_the_best_of_the_even_rounds_with_the_best_of_the_odd() {
        let noise =
            Noise::of(&[&[10.0, 11.0, 50.0, 12.0], &[20.0, 20.0, 20.0, 20.0], &[15.0, 30.0, 16.0, 40.0]]).unwrap();
        assert_eq!((noise.plans, noise.spearman), (3, Some(0.5)));
        assert!((noise.difference - 0.1).abs() < 1e-12);
    }

    #[test]
    fn a_plan_is_predicted_at_the_cost_that_it_was_planned_at() {
        let source = include_str!("../../examples/power_iteration.eggja");
        let (program, mut options) =
            (text::parse(source, "loop", &LoadOptions::default()).unwrap(), Options::default());
        for &strategy in crate::Strategy::ALL {
            options.strategy = strategy;
            let optimized = crate::optimize(&program, &options).unwrap();
            let again = predict(&[optimized.plan()], &*options.model().unwrap(), &options.profile().unwrap()).unwrap();
            assert!((again[0] / optimized.plan().cost() - 1.0).abs() < 1e-9, "{strategy}");
        }
    }
}
