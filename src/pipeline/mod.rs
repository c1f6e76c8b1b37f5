//! The optimizer: saturate, select, plan, emit.

mod attempt;
mod chosen;
mod dump;
mod explain;
mod menu;
mod offers;
mod optimized;
mod schedules;
mod search;
mod shortlist;
pub(crate) mod tuning;
mod usage;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub(crate) use attempt::Attempt;
pub use dump::Dump;
pub use explain::explain;
pub(crate) use menu::{Fusion, Menu};
use offers::Offers;
pub use optimized::Optimized;
pub(crate) use schedules::{boxes, schedules};
use search::{Found, Search};

use crate::cost::Partial;
use crate::eval::Deferred;
use crate::ir::Program;
use crate::ir::regions::Function;
use crate::kernel::Emitter;
use crate::options::{Options, Phase};
use crate::plan::{Band, Plan};
use crate::report::{AtSize, Report};
use crate::saturate::{self, RuleStats, Saturation, Settings, StopReason};
use crate::select::Prepared;
use crate::{Result, futhark};

/// Optimizes `program`: [`Saturated::new`], then [`Saturated::select`].
pub fn optimize(program: &Program, options: &Options) -> Result<Optimized> {
    Saturated::new(program, options)?.select(options)
}

/// A program with every alternative that the rules found. It can be selected from many times, under
/// different cost models, strategies and memory limits.
pub struct Saturated {
    pub(crate) program: Program,
    pub(crate) function: Function,
    /// One for each region. Each one's space has moved to `regions`.
    pub(crate) saturations: Vec<Saturation>,
    pub(crate) regions: Vec<Prepared>,
    /// What they were saturated with.
    settings: Settings,
    clock: Clock,
}

impl fmt::Debug for Saturated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saturated")
            .field("program", &self.program)
            .field("regions", &self.regions)
            .finish_non_exhaustive()
    }
}

impl Saturated {
    /// Applies the rules of `options` to `program`, within their tier and budget.
    pub fn new(program: &Program, options: &Options) -> Result<Self> {
        Self::with_explanations(program, options, false)
    }

    pub(crate) fn with_explanations(program: &Program, options: &Options, explain: bool) -> Result<Self> {
        let rounded = options.weights.map(|to| program.round_weights(to)).transpose()?;
        let program = rounded.as_ref().unwrap_or(program);
        let padded = program.is_ranged().then(|| program.padded(&program.whole_bounds())).transpose()?;
        let program = padded.as_ref().unwrap_or(program);
        let (function, settings, mut clock) = (Function::new(program), settings(options, explain)?, Clock::default());
        let settings = Settings { survey: saturate::Survey::new(program).into(), ..settings };
        let limits = options.profile()?.search;
        let (mut saturations, mut regions) = (Vec::new(), Vec::new());
        for region in &function.regions {
            let mut saturation = clock.time(options, Phase::Saturate, || saturate::saturate(region, &settings))?;
            regions.push(clock.time(options, Phase::Candidates, || {
                Prepared::new(region, std::mem::take(&mut saturation.space), limits)
            })?);
            saturations.push(saturation);
        }
        Ok(Self { program: program.clone(), function, saturations, regions, settings, clock })
    }

    /// The cheapest plan that fits the memory limit of `options`. Their rules, tier, pins and fold limit were
    /// settled when saturating, and are not looked at again.
    pub fn select(&self, options: &Options) -> Result<Optimized> {
        let mut clock = self.clock.clone();
        let found = self.search(options, &mut clock)?;
        self.finish(&found, options, clock)
    }

    fn search(&self, options: &Options, clock: &mut Clock) -> Result<Found> {
        let (profile, model) = (options.profile()?, options.model()?);
        let quick = model.screen().unwrap_or(&*model);
        let boundary = self.program.ranges.boundary.as_ref().filter(|_| !profile.target.backend.is_gpu());
        let partial = boundary.map(|boundary| Partial::new(quick, boundary));
        let quick = partial.as_ref().map_or(quick, |partial| partial);
        let mut found = Search { saturated: self, options, profile: &profile, model: quick, clock }.run()?;
        if model.screen().is_some() {
            clock.time(options, Phase::Select, || self.choose_from_shortlist(&mut found, &*model, options))?;
        }
        self.apply_tuning(&mut found, model.screen().unwrap_or(&*model), options)?;
        Ok(found)
    }

    /// The plan of `attempt`, which knows the masks among its weights, and those weights.
    fn plan_and_weights(
        &self,
        attempt: &Attempt,
        options: &Options,
        clock: &mut Clock,
    ) -> Result<(Plan, Vec<Deferred>)> {
        let profile = options.profile()?;
        let mut plan = clock.time(options, Phase::Plan, || self.draft(attempt, &profile, options)?.finish())?;
        let weights = clock.time(options, Phase::Weights, || attempt.weights.deferred(&self.program, &self.regions))?;
        for (number, inverted) in plan.possible_masks() {
            plan.bands.extend(Band::of(number, &weights[number].evaluate()?, inverted));
        }
        Ok((plan, weights))
    }

    /// Plans, emits and reports the best attempt.
    fn finish(&self, found: &Found, options: &Options, mut clock: Clock) -> Result<Optimized> {
        let model = options.model()?;
        let (plan, weights) = self.plan_and_weights(&found.best, options, &mut clock)?;
        let futhark = clock.time(options, Phase::Emit, || match options.emitter {
            Emitter::Futhark => OnceLock::from(futhark::emit(&plan, &options.futhark)),
            Emitter::Native => OnceLock::new(),
        });

        let mut report =
            Report::new(options.strategy, model.name(), found.before, found.best.figures, self.stop_reason());
        (report.selection_cost, report.lower_bound) = (found.best.selection_cost, found.lower_bound);
        report.lower_bound_over = found.bound_scope;
        (report.local_bytes, report.tuned) = (plan.local_bytes(), found.is_tuned);
        report.at = AtSize::of(&plan, &options.report_at, model.screen().unwrap_or(&*model), &options.profile()?)?;
        report.candidates = found.candidates.iter().map(|candidates| candidates.all.len()).sum();
        report.nodes = self.saturations.iter().map(|saturation| saturation.nodes).sum();
        report.rules = self.rule_stats();
        report.seconds = clock.0.values().sum();
        report.phase_seconds = clock.0.into_iter().map(|(phase, seconds)| (phase.name().into(), seconds)).collect();
        Ok(Optimized {
            plan,
            futhark,
            config: options.futhark.clone(),
            deferred: weights,
            weights: OnceLock::new(),
            report,
        })
    }

    /// What each rule did, over all regions.
    pub(crate) fn rule_stats(&self) -> Vec<RuleStats> {
        let mut totals: Vec<RuleStats> = Vec::new();
        for saturation in &self.saturations {
            totals.iter_mut().zip(&saturation.rules).for_each(|(total, stats)| total.absorb(stats));
            totals.extend(saturation.rules.iter().skip(totals.len()).cloned());
        }
        totals
    }

    pub(crate) fn stop_reason(&self) -> StopReason {
        let reasons = self.saturations.iter().map(|saturation| &saturation.stop_reason);
        reasons.into_iter().find(|&reason| *reason != StopReason::Saturated).cloned().unwrap_or(StopReason::Saturated)
    }

    /// The e-graphs of all regions, as egraph-serialize JSON.
    pub fn egraph_json(&self) -> Result<String> {
        let mut exported = egraph_serialize::EGraph::default();
        for (number, saturation) in self.saturations.iter().enumerate() {
            saturation.export_into(&mut exported, &format!("r{number}."));
        }
        serde_json::to_string(&exported).map_err(crate::Error::internal)
    }

    /// The selection problem under `options`, as egraph-serialize JSON: buffers are classes, and
    /// candidate kernels are nodes.
    pub fn selection_json(&self, options: &Options) -> Result<String> {
        let (profile, model) = (options.profile()?, options.model()?);
        Search { saturated: self, options, profile: &profile, model: &*model, clock: &mut Clock::default() }.export()
    }
}

fn settings(options: &Options, explain: bool) -> Result<Settings> {
    let profile = options.profile()?;
    Ok(Settings {
        survey: Default::default(),
        rules: options.rules.clone(),
        tier: options.float_tier,
        realize: options.realize,
        budget: options.saturation.clone(),
        device: profile.device,
        panel_bytes: profile.panel_bytes(),
        dot_bytes: profile.dot_bytes(),
        explain,
        cancel: options.cancel.clone(),
        progress: options.progress.clone().map(|observer| {
            Arc::new(move |at: saturate::Progress<'_>| {
                observer.tell(Phase::Saturate, &format!("pass {}, {} nodes, {}", at.iteration + 1, at.nodes, at.rule));
            }) as _
        }),
    })
}

/// The seconds spent in each phase.
#[derive(Clone, Debug, Default)]
struct Clock(BTreeMap<Phase, f64>);

impl Clock {
    fn time<T>(&mut self, options: &Options, phase: Phase, work: impl FnOnce() -> T) -> T {
        options.tell(phase, "");
        let start = Instant::now();
        let result = work();
        *self.0.entry(phase).or_default() += start.elapsed().as_secs_f64();
        result
    }
}
