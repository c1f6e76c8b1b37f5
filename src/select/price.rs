//! Pricing cones: the best schedule of each under a cost model, found once per distinct cone.

use std::cell::LazyCell;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::cost::{CostModel, KernelFeatures, KernelInfo, both_costs, checked_cost};
use crate::kernel::{Cone, Drafts, Kernel, Profile, Schedule};
use crate::{Error, Result};

/// A cone with its best schedule.
#[derive(Debug)]
pub(crate) struct Priced {
    pub cone: Arc<Cone>,
    pub schedule: Schedule,
    pub cost: f64,
    /// The bytes that the kernel sets aside: its results, and its workers' locals.
    pub bytes: f64,
    /// These two are found only for the few cones that need them.
    kernel: OnceLock<Option<Arc<Kernel>>>,
    cost_in_place: OnceLock<f64>,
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
        Ok(Self { cone, schedule, cost, bytes: 0.0, kernel: Some(kernel).into(), cost_in_place: cost_in_place.into() })
    }

    pub fn kernel(&self, profile: &Profile) -> Result<Arc<Kernel>> {
        let kernel =
            self.kernel.get_or_init(|| Drafts::new(&self.cone, profile).kernel(&self.schedule, profile).map(Arc::new));
        kernel.clone().ok_or_else(|| Error::internal("a priced cone has no kernel"))
    }
}

/// Each schedule that was tried, priced if it has a kernel.
type Tried = Vec<(Schedule, Option<Arc<Priced>>)>;

/// What is known of one cone.
#[derive(Default)]
struct Known {
    /// The schedules of the menu, and whether they were tried with memory in mind; `None` before any was.
    tried: Tried,
    for_memory: Option<bool>,
    /// Schedules that were asked about singly.
    singles: Tried,
}

/// Prices cones, from any thread.
pub(crate) struct Pricer<'a> {
    pub profile: &'a Profile,
    model: &'a dyn CostModel,
    /// What search is charged for each byte that a kernel sets aside.
    pub rent: f64,
    known: Mutex<FxHashMap<Arc<Cone>, Arc<Mutex<Known>>>>,
}

/// A model that panics poisons the lock, and the panic reaches the caller anyway.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Pricer<'a> {
    pub fn new(profile: &'a Profile, model: &'a dyn CostModel) -> Self {
        Self { profile, model, rent: 0.0, known: Mutex::default() }
    }

    /// What the model says of `features` that no kernel was built for. It need not be a usable cost.
    pub fn ask(&self, features: &KernelFeatures) -> f64 {
        let kernel = Kernel { grid: Vec::new(), arrays: Vec::new(), stages: Vec::new() };
        let quick = self.model.screen().unwrap_or(self.model);
        quick.cost(&KernelInfo { kernel: &kernel, features, target: &self.profile.target })
    }

    fn entry(&self, cone: Arc<Cone>) -> (Arc<Cone>, Arc<Mutex<Known>>) {
        let mut known = locked(&self.known);
        let entry = known.entry(cone);
        (entry.key().clone(), entry.or_default().clone())
    }

    /// The cheapest way to run `cone`, rent included, if there is any.
    pub fn price(&self, cone: impl Into<Arc<Cone>>) -> Result<Option<Arc<Priced>>> {
        let (cone, known) = self.entry(cone.into());
        let mut known = locked(&known);
        if known.for_memory < Some(self.rent > 0.0) {
            self.walk(&cone, &mut known.tried)?;
            known.for_memory = Some(self.rent > 0.0);
        }
        Ok(cheapest(&known.tried, self.rent))
    }

    /// `cone` in one schedule, if it has such a kernel. That is many times quicker than finding its best.
    pub fn price_as(&self, cone: Cone, schedule: &Schedule) -> Result<Option<Arc<Priced>>> {
        let (cone, known) = self.entry(cone.into());
        let drafts = LazyCell::new(|| Drafts::new(&cone, self.profile));
        self.try_schedule(&cone, &drafts, schedule, &mut locked(&known).singles)
    }

    /// The cost of `priced` with a result in an operand's memory.
    pub fn cost_in_place(&self, priced: &Priced) -> Result<f64> {
        if let Some(&cost) = priced.cost_in_place.get() {
            return Ok(cost);
        }
        let kernel = priced.kernel(self.profile)?;
        let cost = match KernelFeatures::in_place(&kernel, self.profile) {
            Some(features) => checked_cost(self.model, &kernel, &features, &self.profile.target)?,
            None => priced.cost,
        };
        Ok(*priced.cost_in_place.get_or_init(|| cost))
    }

    /// Tries each family of schedules for as long as it pays: in time, or under a rent in memory.
    fn walk(&self, cone: &Arc<Cone>, tried: &mut Tried) -> Result<()> {
        let (limits, mut best) = (&self.profile.search, f64::INFINITY);
        let drafts = &Drafts::new(cone, self.profile);
        for family in drafts.menu(self.profile) {
            let (mut least_cost, mut least_bytes) = (f64::INFINITY, f64::INFINITY);
            for schedule in &family {
                let Some(priced) = self.try_schedule(cone, &drafts, schedule, tried)? else { continue };
                let Priced { cost, bytes, .. } = *priced;
                let saves_memory = self.rent > 0.0 && bytes * limits.worse < least_bytes;
                (least_cost, least_bytes, best) = (least_cost.min(cost), least_bytes.min(bytes), best.min(cost));
                if !saves_memory && (cost > least_cost * limits.worse || cost > best * limits.hopeless) {
                    break;
                }
            }
        }
        // The other drafts get the fastest cut and, under a rent, the smallest.
        for rent in [0.0, if self.rent > 0.0 { f32::MAX.into() } else { 0.0 }] {
            let Some(best) = cheapest(tried, rent) else { break };
            for schedule in drafts.redrafted(&best.schedule) {
                self.try_schedule(cone, &drafts, &schedule, tried)?;
            }
        }
        Ok(())
    }

    /// `cone` in `schedule`, which is added to `tried` if it is new. Only then are the `drafts` looked at.
    fn try_schedule(
        &self,
        cone: &Arc<Cone>,
        drafts: &impl Deref<Target = Drafts>,
        schedule: &Schedule,
        tried: &mut Tried,
    ) -> Result<Option<Arc<Priced>>> {
        if let Some((_, known)) = tried.iter().find(|(other, _)| other == schedule) {
            return Ok(known.clone());
        }
        let mut priced = None;
        if let Some(kernel) = drafts.kernel(schedule, self.profile) {
            let features = KernelFeatures::of(&kernel, self.profile);
            let workers = features.items.min(self.profile.target.threads as f64);
            priced = Some(Arc::new(Priced {
                cone: cone.clone(),
                schedule: schedule.clone(),
                cost: checked_cost(self.model, &kernel, &features, &self.profile.target)?,
                bytes: features.bytes_written + features.local_bytes * workers,
                kernel: OnceLock::new(),
                cost_in_place: OnceLock::new(),
            }));
        }
        tried.push((schedule.clone(), priced.clone()));
        Ok(priced)
    }
}

/// The first of `tried` with the least cost and rent.
fn cheapest(tried: &Tried, rent: f64) -> Option<Arc<Priced>> {
    let charged = |priced: &Priced| priced.cost + rent * priced.bytes;
    tried.iter().filter_map(|(_, priced)| priced.as_ref()).min_by(|a, b| charged(a).total_cmp(&charged(b))).cloned()
}
