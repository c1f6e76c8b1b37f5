//! The plans that a comparison builds: good and bad, and the same for the same seed.
//!
//! The picks, the baselines and the runners-up come first. The runners-up are what regret is made
//! of. The rest are drawn at random, and kept where they fill the widest gaps in predicted cost,
//! since the order of near ties is the machine's noise. The first half of those stay near the pick.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::Bench;
use super::compare::NEAR;
use crate::cost::CostModel;
use crate::kernel::Kernel;
use crate::pipeline::{Attempt, Fusion, Menu};
use crate::{ErrorKind, Optimized, Options, Program, Result, Saturated, Strategy};

const RUNNERS_UP: usize = 2;
/// How many plans are drawn for each that is wanted.
const DRAWS: usize = 8;
const FUSIONS: [Fusion; 5] = [Fusion::Best, Fusion::Noisy, Fusion::Best, Fusion::Noisy, Fusion::Eager];

pub(super) struct Sampled {
    /// Where it came from.
    pub origin: String,
    /// The models that choose it, by number.
    pub picked_by: Vec<usize>,
    pub optimized: Optimized,
}

/// Distinct plans, in the order in which they came.
#[derive(Default)]
struct Plans {
    numbers: BTreeMap<Vec<u64>, usize>,
    origins: Vec<String>,
    forms: Vec<Vec<u64>>,
    attempts: Vec<Attempt>,
}

/// The same for plans that compile alike: an elementwise kernel is one `map`, whatever its tiles.
fn form(attempt: &Attempt) -> Vec<u64> {
    let of = |kernel: &Arc<Kernel>| {
        if !kernel.is_elementwise() {
            return FxBuildHasher.hash_one(kernel);
        }
        let types = Vec::from_iter(kernel.arrays.iter().map(|array| &array.ty));
        let work = kernel.stages.iter().flat_map(|stage| &stage.body).filter(|instr| instr.indices().is_empty());
        FxBuildHasher.hash_one((kernel.item_count() > 1, types, Vec::from_iter(work)))
    };
    let mut hashes: Vec<u64> = attempt.kernels().map(of).collect();
    hashes.sort_unstable();
    hashes
}

impl Plans {
    fn has_form(&self, form: &[u64]) -> bool {
        self.forms.iter().any(|known| known == form)
    }

    fn add(&mut self, origin: &str, attempt: Attempt) -> usize {
        *self.numbers.entry(attempt.identity()).or_insert_with(|| {
            self.origins.push(origin.into());
            self.forms.push(form(&attempt));
            self.attempts.push(attempt);
            self.attempts.len() - 1
        })
    }
}

impl Bench {
    /// The plans to build. There is at least one model, and the first guides the draws.
    pub(super) fn sample(
        &self,
        program: &Program,
        models: &[Arc<dyn CostModel>],
        options: &Options,
    ) -> Result<Vec<Sampled>> {
        self.step(options, "choosing plans")?;
        let (saturated, profile) = (Saturated::new(program, options)?, options.profile()?);
        let under = |model: &Arc<dyn CostModel>| Options { cost: Some(model.clone()), ..options.clone() };
        let (mut plans, mut picks) = (Plans::default(), Vec::new());
        for model in models {
            picks.push(plans.add(&format!("pick of {}", model.name()), saturated.choose(&under(model))?));
        }
        let first = under(&models[0]);
        for strategy in [Strategy::Eager, Strategy::Heuristic] {
            match saturated.choose(&Options { strategy, ..first.clone() }) {
                Err(error) if error.kind() == ErrorKind::Limit => {}
                attempt if plans.attempts.len() < self.plans => _ = plans.add(strategy.name(), attempt?),
                _ => {}
            }
        }
        let mut menu = Menu::new(&saturated, &first, &profile, models[0].screen().unwrap_or(&*models[0]))?;
        let room = self.plans.min(plans.attempts.len() + RUNNERS_UP);
        for attempt in menu.runners(1 + 3 * RUNNERS_UP)? {
            if plans.attempts.len() < room && !plans.has_form(&form(&attempt)) {
                plans.add("runner-up", attempt);
            }
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (least, halfway) = (plans.attempts[0].figures.cost, (plans.attempts.len() + self.plans).div_ceil(2));
        let mut pool = BTreeMap::new();
        // Every other draw may take tiles from beyond the menu, which has few bad ones. Only a small
        // program needs a second turn to have enough plans.
        for last in [false, true] {
            let wanted = self.plans.saturating_sub(plans.attempts.len());
            for draw in 0..DRAWS * wanted * (1 + usize::from(last)) {
                let attempt = menu.draw(FUSIONS[draw % FUSIONS.len()], last || draw % 2 == 1, &mut random)?;
                if attempt.fits(options) && !plans.numbers.contains_key(&attempt.identity()) {
                    pool.entry(attempt.identity()).or_insert_with(|| (form(&attempt), attempt));
                }
            }
            while plans.attempts.len() < self.plans {
                // A draw that is predicted dearer than this is used only if there is no other.
                let hopeless = least * if plans.attempts.len() < halfway { self.within.min(NEAR) } else { self.within };
                let gap = |attempt: &Attempt| {
                    let apart = |other: &Attempt| (other.figures.cost.ln_1p() - attempt.figures.cost.ln_1p()).abs();
                    let nearest = plans.attempts.iter().map(apart).fold(f64::INFINITY, f64::min);
                    if attempt.figures.cost > hopeless { -attempt.figures.cost } else { nearest }
                };
                // Plans that compile alike are the last resort.
                let is_new = |entry: &(Vec<u64>, Attempt)| !plans.has_form(&entry.0);
                let widest = (pool.iter().filter(|(_, entry)| last || is_new(entry)))
                    .max_by(|(_, a), (_, b)| is_new(a).cmp(&is_new(b)).then(gap(&a.1).total_cmp(&gap(&b.1))))
                    .map(|(identity, _)| identity.clone());
                let Some((_, attempt)) = widest.and_then(|identity| pool.remove(&identity)) else { break };
                plans.add("drawn", attempt);
            }
        }
        let finished = plans.origins.into_iter().zip(saturated.finish_all(plans.attempts, &first)?).enumerate();
        let sampled = finished.map(|(number, (origin, optimized))| Sampled {
            origin,
            picked_by: (0..models.len()).filter(|&model| picks[model] == number).collect(),
            optimized,
        });
        Ok(sampled.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::import::{self, LoadOptions, text};
    use crate::run::{PlanEngine, Toolchain};

    #[test]
    fn even_small_programs_get_distinct_plans_that_are_right() {
        let (bench, options) = (Bench::new(Toolchain::find().unwrap()).plans(8), Options::default());
        for body in [
            "(output y (matmul x (exp w)))",
            "(output y (scan sum 1 (exp x)))",
            "(let e (exp x)) (output y (add (slice 0 0 11 e) (slice 0 2 11 e))) (output z (reduce max [0] e))",
            "(output y (update 0 (exp x) at (gather 0 x at)))",
        ] {
            let source = format!("(input x f32 [13 37]) (input w f32 [37 35]) (input at i64 [4]) {body}");
            let program = text::parse(&source, "test", &LoadOptions::default()).unwrap();
            let inputs = import::draw_inputs(&program, 0).unwrap();
            let sampled = bench.sample(&program, &[options.model().unwrap()], &options).unwrap();
            assert_eq!(
                sampled.iter().map(|each| each.optimized.plan().to_json()).collect::<BTreeSet<_>>().len(),
                8,
                "{body}"
            );
            for Sampled { optimized, .. } in sampled {
                let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
                assert_eq!(
                    crate::mismatch(&engine.run(&inputs).unwrap(), &program.run(&inputs).unwrap()),
                    None,
                    "{body}"
                );
            }
        }
    }
}
