//! Pricing cones: the best schedule of each under a cost model, found once per distinct cone.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::cost::{CostModel, KernelFeatures, both_costs, checked_cost};
use crate::kernel::{Cone, Drafts, Kernel, Profile, Schedule};
use crate::{Error, Result};

/// A cone with its best schedule.
#[derive(Debug)]
pub(crate) struct Priced {
    pub cone: Arc<Cone>,
    pub schedule: Schedule,
    pub cost: f64,
    /// The cost with a result in an operand's memory.
    pub cost_in_place: f64,
    /// What search is charged on top of either, for the memory that the kernel sets aside.
    pub rent: f64,
    kernel: OnceLock<Option<Arc<Kernel>>>,
}

impl Priced {
    /// `cone` run as `kernel`, which is what `schedule` gives, whether or not that is its best.
    pub fn scheduled(
        cone: Arc<Cone>,
        schedule: Schedule,
        kernel: Arc<Kernel>,
        model: &dyn CostModel,
        profile: &Profile,
    ) -> Result<Self> {
        let (cost, cost_in_place) = both_costs(model, &kernel, profile)?;
        Ok(Self { cone, schedule, cost, cost_in_place, rent: 0.0, kernel: OnceLock::from(Some(kernel)) })
    }

    /// The kernel, which is built again only for the few cones that are chosen.
    pub fn kernel(&self, profile: &Profile) -> Result<Arc<Kernel>> {
        let kernel =
            self.kernel.get_or_init(|| Drafts::new(&self.cone, profile).kernel(&self.schedule, profile).map(Arc::new));
        kernel.clone().ok_or_else(|| Error::internal("a priced cone has no kernel"))
    }
}

pub(crate) struct Pricer<'a> {
    pub profile: &'a Profile,
    model: &'a dyn CostModel,
    /// The model with a price on memory, which then decides in its place.
    rented: Option<&'a dyn CostModel>,
    known: FxHashMap<Arc<Cone>, Option<Arc<Priced>>>,
}

impl<'a> Pricer<'a> {
    pub fn new(profile: &'a Profile, model: &'a dyn CostModel, rented: Option<&'a dyn CostModel>) -> Self {
        Self { profile, model, rented, known: FxHashMap::default() }
    }

    /// The cheapest way to run `cone`, if there is any.
    pub fn price(&mut self, cone: Cone) -> Result<Option<Arc<Priced>>> {
        if let Some(known) = self.known.get(&cone) {
            return Ok(known.clone());
        }
        let (cone, profile) = (Arc::new(cone), self.profile);
        let drafts = Drafts::new(&cone, profile);
        let mut best: Option<(f64, Schedule, Kernel, KernelFeatures)> = None;
        let attempt =
            |schedule: Schedule, best: &mut Option<(f64, Schedule, Kernel, KernelFeatures)>| -> Result<Option<f64>> {
                let Some(kernel) = drafts.kernel(&schedule, profile) else { return Ok(None) };
                let features = KernelFeatures::of(&kernel, profile);
                let cost = checked_cost(self.rented.unwrap_or(self.model), &kernel, &features, &profile.target)?;
                if best.as_ref().is_none_or(|best| cost < best.0) {
                    *best = Some((cost, schedule, kernel, features));
                }
                Ok(Some(cost))
            };
        for family in drafts.menu(profile) {
            let mut least = f64::INFINITY;
            for schedule in family {
                let Some(cost) = attempt(schedule, &mut best)? else { continue };
                least = least.min(cost);
                if cost > least * profile.search.worse
                    || best.as_ref().is_some_and(|best| cost > best.0 * profile.search.hopeless)
                {
                    break;
                }
            }
        }
        for schedule in best.as_ref().map_or(Vec::new(), |best| drafts.redrafted(&best.1)) {
            attempt(schedule, &mut best)?;
        }
        let mut priced = None;
        if let Some((charged, schedule, kernel, features)) = best {
            let cost = if self.rented.is_some() {
                checked_cost(self.model, &kernel, &features, &profile.target)?
            } else {
                charged
            };
            let in_place = KernelFeatures::in_place(&kernel, profile).unwrap_or(features);
            let cost_in_place = checked_cost(self.model, &kernel, &in_place, &profile.target)?;
            priced = Some(Arc::new(Priced {
                cone: cone.clone(),
                schedule,
                cost,
                cost_in_place,
                rent: charged - cost,
                kernel: OnceLock::new(),
            }));
        }
        self.known.insert(cone, priced.clone());
        Ok(priced)
    }
}
