//! Pricing cones: the best schedule of each under a cost model, found once per distinct cone.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::cost::{CostModel, KernelFeatures, KernelInfo, both_costs, checked_cost};
use crate::ir::Layout;
use crate::kernel::{Cone, ConeNode, ConeOp, Drafts, Kernel, Profile, Schedule};
use crate::{Error, Result};

/// A cone with its best schedule.
#[derive(Debug)]
pub(crate) struct Priced {
    pub cone: Arc<Cone>,
    pub schedule: Schedule,
    pub cost: f64,
    /// The cost with a result in an operand's memory.
    pub cost_in_place: f64,
    /// The bytes that the kernel sets aside: its results, and its workers' locals.
    pub bytes: f64,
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
        Ok(Self { cone, schedule, cost, cost_in_place, bytes: 0.0, kernel: OnceLock::from(Some(kernel)) })
    }

    /// The kernel, which is built again only for the few cones that are chosen.
    pub fn kernel(&self, profile: &Profile) -> Result<Arc<Kernel>> {
        let kernel =
            self.kernel.get_or_init(|| Drafts::new(&self.cone, profile).kernel(&self.schedule, profile).map(Arc::new));
        kernel.clone().ok_or_else(|| Error::internal("a priced cone has no kernel"))
    }
}

/// A schedule that was tried.
struct Tried {
    schedule: Schedule,
    /// The kernel's cost and the bytes that it sets aside, if there is a kernel.
    measure: Option<(f64, f64)>,
    /// Made once it is the best.
    priced: Option<Arc<Priced>>,
}

/// What is known of one cone.
#[derive(Default)]
struct Known {
    /// The schedules of the menu, and whether they were tried with memory in mind; `None` before any was.
    tried: Vec<Tried>,
    for_memory: Option<bool>,
    /// Schedules that were asked about singly.
    singles: Vec<Tried>,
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
        let (mut known, drafts) = (locked(&known), OnceLock::new());
        let drafts = || drafts.get_or_init(|| Drafts::new(&cone, self.profile));
        if known.for_memory < Some(self.rent > 0.0) {
            self.walk(drafts(), &mut known.tried)?;
            known.for_memory = Some(self.rent > 0.0);
        }
        let Some(best) = cheapest(&known.tried, self.rent) else { return Ok(None) };
        self.finish(&cone, drafts, &mut known.tried[best])
    }

    /// `cone` in one schedule, if it has such a kernel. That is many times quicker than finding its best.
    pub fn price_as(&self, cone: Cone, schedule: &Schedule) -> Result<Option<Arc<Priced>>> {
        let (cone, known) = self.entry(cone.into());
        let (mut known, drafts) = (locked(&known), OnceLock::new());
        let drafts = || drafts.get_or_init(|| Drafts::new(&cone, self.profile));
        let place = self.try_schedule(drafts, schedule, &mut known.singles)?;
        let Tried { measure, priced, .. } = &mut known.singles[place];
        if let (Some((cost, bytes)), None, false) = (*measure, &priced, super::candidate::updates_an_operand(&cone)) {
            let (cone, schedule, kernel) = (cone.clone(), schedule.clone(), OnceLock::new());
            *priced = Some(Arc::new(Priced { cone, schedule, cost, cost_in_place: cost, bytes, kernel }));
        }
        self.finish(&cone, drafts, &mut known.singles[place])
    }

    /// Tries each family of schedules for as long as it pays: in time, or under a rent in memory.
    fn walk(&self, drafts: &Drafts, tried: &mut Vec<Tried>) -> Result<()> {
        let (limits, mut best) = (&self.profile.search, f64::INFINITY);
        for family in drafts.menu(self.profile) {
            let (mut least_cost, mut least_bytes) = (f64::INFINITY, f64::INFINITY);
            for schedule in &family {
                let place = self.try_schedule(|| drafts, schedule, tried)?;
                let Some((cost, bytes)) = tried[place].measure else { continue };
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
            for schedule in drafts.redrafted(&tried[best].schedule) {
                self.try_schedule(|| drafts, &schedule, tried)?;
            }
        }
        Ok(())
    }

    /// The place of `schedule` among `tried`, where it is added if it is new.
    fn try_schedule<'d>(
        &self,
        drafts: impl Fn() -> &'d Drafts,
        schedule: &Schedule,
        tried: &mut Vec<Tried>,
    ) -> Result<usize> {
        if let Some(place) = tried.iter().position(|other| other.schedule == *schedule) {
            return Ok(place);
        }
        let mut measure = None;
        if let Some(kernel) = drafts().kernel(schedule, self.profile) {
            let features = KernelFeatures::of(&kernel, self.profile);
            let workers = features.items.min(self.profile.target.threads as f64);
            let cost = checked_cost(self.model, &kernel, &features, &self.profile.target)?;
            measure = Some((cost, features.bytes_written + features.local_bytes * workers));
        }
        tried.push(Tried { schedule: schedule.clone(), measure, priced: None });
        Ok(tried.len() - 1)
    }

    /// `tried` with its cost in place too.
    fn finish<'d>(
        &self,
        cone: &Arc<Cone>,
        drafts: impl Fn() -> &'d Drafts,
        tried: &mut Tried,
    ) -> Result<Option<Arc<Priced>>> {
        if let (Some((cost, bytes)), None) = (tried.measure, &tried.priced) {
            let mut cost_in_place = cost;
            if has_donor(cone)
                && let Some(kernel) = drafts().kernel(&tried.schedule, self.profile)
                && let Some(features) = KernelFeatures::in_place(&kernel, self.profile)
            {
                cost_in_place = checked_cost(self.model, &kernel, &features, &self.profile.target)?;
            }
            let (cone, schedule, kernel) = (cone.clone(), tried.schedule.clone(), OnceLock::new());
            tried.priced = Some(Arc::new(Priced { cone, schedule, cost, cost_in_place, bytes, kernel }));
        }
        Ok(tried.priced.clone())
    }
}

/// The first of `tried` with the least cost and rent.
fn cheapest(tried: &[Tried], rent: f64) -> Option<usize> {
    let charged =
        tried.iter().zip(0..).filter_map(|(own, place)| own.measure.map(|(cost, bytes)| (cost + rent * bytes, place)));
    charged.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, place)| place)
}

/// Whether an operand has the type and size of a result, and so might give it its memory.
fn has_donor(cone: &Cone) -> bool {
    let stored = |node: &ConeNode, layout: &Option<Layout>| {
        let ty = layout.as_ref().map_or(node.ty.clone(), |layout| layout.stored_type(&node.ty));
        (ty.dtype, ty.elements())
    };
    cone.nodes.iter().any(|node| match &node.op {
        ConeOp::Load(layout) => {
            cone.results.iter().any(|&result| stored(&cone.nodes[result], &cone.layout) == stored(node, layout))
        }
        ConeOp::Compute(_) => false,
    })
}
