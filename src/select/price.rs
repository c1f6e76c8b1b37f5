//! Pricing cones: the best schedule of each under a cost model, found once per distinct cone.

use std::cell::LazyCell;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::cost::{CostModel, KernelFeatures, KernelInfo, both_costs, checked_cost, checked_costs};
use crate::kernel::profile::Items;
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
    /// The memory of one worker's locals.
    pub local_bytes: usize,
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
        let (local_bytes, kernel, cost_in_place) = (kernel.local_bytes(), Some(kernel).into(), cost_in_place.into());
        Ok(Self { cone, schedule, cost, bytes: 0.0, local_bytes, kernel, cost_in_place })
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
    pub model: &'a dyn CostModel,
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
        Ok(self.cheapest(&known.tried, self.rent))
    }

    /// The least locals of any schedule that was tried for `cone`, whether or not a worker has room for them.
    pub fn least_local_bytes(&self, cone: Cone) -> Option<usize> {
        let (_, known) = self.entry(cone.into());
        locked(&known).tried.iter().filter_map(|(_, priced)| Some(priced.as_ref()?.local_bytes)).min()
    }

    /// `cone` in one schedule, if it has such a kernel. That is many times quicker than finding its best.
    pub fn price_as(&self, cone: Cone, schedule: &Schedule) -> Result<Option<Arc<Priced>>> {
        let (cone, known) = self.entry(cone.into());
        let drafts = LazyCell::new(|| Drafts::new(&cone, self.profile));
        let priced = self.try_schedule(&cone, &drafts, schedule, &mut locked(&known).singles)?;
        Ok(priced.filter(|priced| self.fits(priced)))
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
        let menu = drafts.menu(self.profile);
        if self.model.takes_batches() {
            self.try_schedules(cone, &drafts, &menu.concat(), tried)?;
        }
        for family in menu {
            let (mut least_cost, mut least_bytes) = (f64::INFINITY, f64::INFINITY);
            for schedule in &family {
                let priced = self.try_schedule(cone, &drafts, schedule, tried)?;
                let Some(priced) = priced.filter(|priced| self.fits(priced)) else { continue };
                let Priced { cost, bytes, .. } = *priced;
                let saves_memory = self.rent > 0.0 && bytes * limits.worse < least_bytes;
                (least_cost, least_bytes, best) = (least_cost.min(cost), least_bytes.min(bytes), best.min(cost));
                if !saves_memory && (cost > least_cost * limits.worse || cost > best * limits.hopeless) {
                    break;
                }
            }
        }
        let is_too_large = |(_, priced): &(_, Option<Arc<Priced>>)| priced.as_ref().is_some_and(|it| !self.fits(it));
        if self.profile.forms.items == Items::Boxes && tried.iter().any(is_too_large) {
            drafts.wholes().try_for_each(|whole| self.shrink(cone, drafts, whole, tried))?;
        }
        // The other drafts get the fastest cut and, under a rent, the smallest.
        for rent in [0.0, if self.rent > 0.0 { f32::MAX.into() } else { 0.0 }] {
            let Some(best) = self.cheapest(tried, rent) else { break };
            for schedule in drafts.redrafted(&best.schedule) {
                self.try_schedule(cone, &drafts, &schedule, tried)?;
            }
        }
        Ok(())
    }

    /// Halves the box of `schedule` until its locals fit, each time along the axis that frees most for the cost.
    fn shrink(&self, cone: &Arc<Cone>, drafts: &Drafts, mut schedule: Schedule, tried: &mut Tried) -> Result<()> {
        // No box has smaller locals than a single element, so most fused kernels that cannot fit end here.
        let least = Schedule { tile: vec![1; schedule.tile.len()], ..schedule.clone() };
        if self.try_schedule(cone, &drafts, &least, tried)?.is_some_and(|least| !self.fits(&least)) {
            return Ok(());
        }
        loop {
            let halves = self.try_schedules(cone, &drafts, &drafts.halved(&schedule, self.profile), tried)?;
            let burden = |priced: &Priced| priced.cost.max(1.0) * priced.local_bytes as f64;
            match halves.into_iter().flatten().min_by(|a, b| burden(a).total_cmp(&burden(b))) {
                Some(best) if !self.fits(&best) => schedule = best.schedule.clone(),
                _ => return Ok(()),
            }
        }
    }

    fn try_schedule(
        &self,
        cone: &Arc<Cone>,
        drafts: &impl Deref<Target = Drafts>,
        schedule: &Schedule,
        tried: &mut Tried,
    ) -> Result<Option<Arc<Priced>>> {
        Ok(self.try_schedules(cone, drafts, std::slice::from_ref(schedule), tried)?.pop().flatten())
    }

    /// `cone` in each of `schedules`. The new ones are priced in one batch and added to `tried`. Only for those are
    /// the `drafts` looked at.
    fn try_schedules(
        &self,
        cone: &Arc<Cone>,
        drafts: &impl Deref<Target = Drafts>,
        schedules: &[Schedule],
        tried: &mut Tried,
    ) -> Result<Vec<Option<Arc<Priced>>>> {
        let (mut places, mut new, target) = (Vec::new(), Vec::new(), &self.profile.target);
        for schedule in schedules {
            let place = tried.iter().position(|(other, _)| other == schedule).unwrap_or(tried.len());
            places.push(place);
            if place == tried.len() {
                tried.push((schedule.clone(), None));
                let kernel = drafts.kernel(schedule, self.profile);
                new.extend(kernel.map(|kernel| (place, KernelFeatures::of(&kernel, self.profile), kernel)));
            }
        }
        let infos = Vec::from_iter(new.iter().map(|(_, features, kernel)| KernelInfo { kernel, features, target }));
        let costs = if new.is_empty() { Vec::new() } else { checked_costs(self.model, &infos)? };
        for ((place, features, kernel), cost) in new.iter().zip(costs) {
            tried[*place].1 = Some(Arc::new(Priced {
                cone: cone.clone(),
                schedule: tried[*place].0.clone(),
                cost,
                bytes: features.bytes_written + features.local_bytes * features.items.min(target.threads as f64),
                local_bytes: kernel.local_bytes(),
                kernel: OnceLock::new(),
                cost_in_place: OnceLock::new(),
            }));
        }
        Ok(places.into_iter().map(|place| tried[place].1.clone()).collect())
    }

    fn fits(&self, priced: &Priced) -> bool {
        self.profile.has_room(priced.local_bytes)
    }

    /// The first of `tried` that fits, with the least cost and rent.
    fn cheapest(&self, tried: &Tried, rent: f64) -> Option<Arc<Priced>> {
        let charged = |priced: &Priced| priced.cost + rent * priced.bytes;
        let fitting = tried.iter().filter_map(|(_, priced)| priced.as_ref()).filter(|priced| self.fits(priced));
        fitting.min_by(|a, b| charged(a).total_cmp(&charged(b))).cloned()
    }
}
