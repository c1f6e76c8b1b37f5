//! What the caller can ask of the optimizer.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::Result;
use crate::cost::{CostModel, Roofline};
use crate::error::ensure;
use crate::extract::Budget;
use crate::futhark::FutharkExtConfig;
use crate::ir::{WeightType, named_enum};
use crate::kernel::{Backend, DotProduct, Emitter, Profile, Target};
use crate::machine::Machine;
use crate::rules::{FloatTier, RuleSet};
use crate::saturate::{Realize, SaturationBudget};
use crate::select::Strategy;

/// The most threads that can be planned for.
pub(crate) const MAX_THREADS: usize = 1024;
/// The default of [`Options::fold_limit`].
const DEFAULT_FOLD_LIMIT: usize = 256 << 20;

named_enum! {
    /// A stage of the optimizer.
    Phase {
        Saturate = "saturate",
        Candidates = "candidates",
        Select = "select",
        Plan = "plan",
        /// Folding and packing weights.
        Weights = "weights",
        Emit = "emit",
    }
}

/// What the optimizer is about to do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The stage.
    pub phase: Phase,
    /// A few words for people, such as the rule being applied; may be empty.
    pub detail: &'a str,
}

/// A function that is told of [`Progress`].
#[derive(Clone)]
pub struct Observer(Arc<dyn Fn(Progress<'_>) + Send + Sync>);

impl Observer {
    /// Calls `watch` on the optimizer's thread, so it should be quick.
    pub fn new(watch: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self(Arc::new(watch))
    }

    pub(crate) fn tell(&self, phase: Phase, detail: &str) {
        (self.0)(Progress { phase, detail });
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

/// The options of [`optimize`](crate::optimize). Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How buffers are chosen.
    pub strategy: Strategy,
    /// The rewrite rules; the stock ones by default.
    pub rules: RuleSet,
    /// The loosest tier of rule that may fire.
    pub float_tier: FloatTier,
    /// Rounds the large weights to this type first, as [`Program::round_weights`](crate::Program::round_weights) does.
    pub weights: Option<WeightType>,
    /// Which values are pinned, beyond those that the program pins.
    pub realize: Realize,
    /// The most `peak_bytes` that the plan may have.
    pub memory_limit: Option<usize>,
    /// The most bytes in one value that is computed when optimizing, or in any value on the way to it. Below that,
    /// cost decides whether it is. The program's own weights are packed whatever their size.
    pub fold_limit: usize,
    /// Values of ranged dimensions, at which the report and the explanation also give the figures.
    pub report_at: BTreeMap<String, usize>,
    /// The cost model; by default the roofline model for the back end.
    pub cost: Option<Arc<dyn CostModel>>,
    /// The emitter to plan for. The Futhark of a plan for the native engine is right, but not tuned.
    pub emitter: Emitter,
    /// How the Futhark is written, and for which back end.
    pub futhark: FutharkExtConfig,
    /// Where the machine differs from this one, and what bounds its memory. `threads` and `vector_bytes` win over it.
    pub machine: Machine,
    /// A folder in which [tuning](crate::experiment::Bench::tune) has kept its choices. A session and a library for
    /// this processor look in their cache unless this is set.
    pub tuned: Option<PathBuf>,
    /// The threads to plan for; by default [`Target::DEFAULT_THREADS`].
    pub threads: Option<usize>,
    /// The width of a vector register: 16, 32 or 64; by default this machine's.
    pub vector_bytes: Option<usize>,
    /// The dot product of the processor that a library is built for; by default this machine's.
    pub(crate) dot_product: Option<DotProduct>,
    /// How far saturation may go.
    pub saturation: SaturationBudget,
    /// How far selection may search.
    pub selection: Budget,
    /// Set this from any thread, and the call soon fails with [`ErrorKind::Cancelled`](crate::ErrorKind).
    pub cancel: Arc<AtomicBool>,
    /// Is told of each stage as it starts.
    pub progress: Option<Observer>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strategy: Strategy::Saturate,
            rules: RuleSet::stock(),
            float_tier: FloatTier::default(),
            weights: None,
            realize: Realize::default(),
            memory_limit: None,
            fold_limit: DEFAULT_FOLD_LIMIT,
            report_at: BTreeMap::new(),
            cost: None,
            emitter: Emitter::default(),
            futhark: FutharkExtConfig::default(),
            machine: Machine::default(),
            tuned: None,
            threads: None,
            vector_bytes: None,
            dot_product: None,
            saturation: SaturationBudget::default(),
            selection: Budget::default(),
            cancel: Arc::default(),
            progress: None,
        }
    }
}

impl Options {
    /// The machine that these options plan for.
    pub fn target(&self) -> Result<Target> {
        let mut target = Target::new(self.futhark.backend()?);
        ensure!(
            self.emitter == Emitter::Futhark || target.backend == Backend::Multicore,
            "the native engine runs on the processor, so it takes no Futhark back end such as `{}`",
            target.backend
        );
        if self.emitter == Emitter::Native {
            target = Target::native();
        }
        target.float_tier = self.float_tier;
        self.machine.check()?;
        target.threads = self.asked_threads().filter(|_| target.backend != Backend::C).unwrap_or(target.threads);
        target.vector_bytes = self.vector_bytes.or(self.machine.vector_bytes).unwrap_or(target.vector_bytes);
        target.cache_bytes = self.machine.cache_bytes.unwrap_or(target.cache_bytes);
        target.dot_product = self.machine.dot_product.or(self.dot_product).unwrap_or(target.dot_product);
        ensure!(
            (1..=MAX_THREADS).contains(&target.threads),
            "cannot plan for {} threads; choose 1 to {MAX_THREADS}",
            target.threads
        );
        ensure!(
            [16, 32, 64].contains(&target.vector_bytes),
            "vectors of {} bytes are not known; choose 16, 32 or 64",
            target.vector_bytes
        );
        Ok(target)
    }

    /// The threads that these options or their machine name.
    pub(crate) fn asked_threads(&self) -> Option<usize> {
        self.threads.or(self.machine.threads)
    }

    /// The most `peak_bytes` of a plan that fits. An arena is never smaller than the peak.
    pub(crate) fn peak_limit(&self) -> Option<usize> {
        self.memory_limit.into_iter().chain(self.machine.arena_bytes).min()
    }

    pub(crate) fn profile(&self) -> Result<Profile> {
        let mut profile = Profile::new(&self.target()?);
        profile.vectorize_threshold = self.futhark.vectorize_threshold;
        profile.search.fold_limit = self.fold_limit;
        profile.local_bytes = self.machine.local_bytes;
        if let Some(registers) = self.machine.registers {
            profile.forms.fit_registers(registers);
        }
        Ok(profile)
    }

    /// The stock model for the back end.
    pub(crate) fn roofline(&self) -> Result<Roofline> {
        let stock = Roofline::stock(&self.target()?);
        Ok(Roofline { launch: self.machine.launch_ns.unwrap_or(stock.launch), ..stock })
    }

    pub(crate) fn model(&self) -> Result<Arc<dyn CostModel>> {
        let stock = self.roofline()?;
        Ok(self.cost.clone().unwrap_or_else(|| Arc::new(stock)))
    }

    pub(crate) fn tell(&self, phase: Phase, detail: &str) {
        if let Some(observer) = &self.progress {
            observer.tell(phase, detail);
        }
    }
}
