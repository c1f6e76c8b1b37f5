//! Building many programs at once, and timing them against each other.
//!
//! Nothing is built while anything is timed. Programs take turns over several rounds and each keeps
//! its best, so a burst of other work on the machine spoils no one program's time.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

use super::native;
use super::statistics::typical;
use crate::plan::Plan;
use crate::run::compiler::CCompiler;
use crate::run::{Executable, Timed, Toolchain, cache};
use crate::select::Watch;
use crate::{Emitter, Optimized, Options, Result, Session, SessionOptions, Tensor};

const ROUNDS: usize = 10;
/// About how long each program runs in a round, in nanoseconds, and the fewest and most runs in it.
const ROUND_TIME: f64 = 2.5e7;
const RUNS: (usize, usize) = (3, 2000);
/// A build can take a gigabyte.
const MAX_BUILDS: usize = 8;

type Teller = Arc<dyn Fn(&str) + Send + Sync>;

/// What a bench builds with.
#[derive(Clone)]
pub(super) enum Engine {
    Futhark(Toolchain),
    /// `compiler` is the identity of the C compiler that the options name.
    Native {
        options: Box<SessionOptions>,
        compiler: String,
    },
}

/// A plan that is ready to run.
pub(super) enum Built {
    Futhark(Executable),
    Native(Box<Session>),
}

impl Built {
    /// The outputs of `optimized`, which it was built from, and the times of `runs` runs.
    pub fn time(&self, optimized: &Optimized, inputs: &[Tensor], runs: usize) -> Result<Timed> {
        match self {
            Self::Futhark(executable) => executable.time(optimized.weights(), inputs, runs),
            Self::Native(session) => Ok(Timed {
                outputs: native::outputs(session, inputs)?,
                times: native::time_runs(session, inputs, runs)?,
            }),
        }
    }
}

/// Builds and times programs on this machine.
#[derive(Clone)]
pub struct Bench {
    pub(super) engine: Engine,
    pub(super) plans: usize,
    pub(super) seed: u64,
    pub(super) verify: bool,
    pub(super) within: f64,
    progress: Option<Teller>,
}

impl Bench {
    /// How many plans of a program are timed unless told otherwise.
    pub const DEFAULT_PLANS: usize = 10;

    /// How many times dearer than the pick a drawn plan may be predicted, unless told otherwise.
    pub const DEFAULT_WITHIN: f64 = 16.0;

    /// A bench that builds Futhark with `toolchain`, and caches where it does.
    pub fn new(toolchain: Toolchain) -> Self {
        Self::of(Engine::Futhark(toolchain))
    }

    /// A bench for the native engine, with the C compiler and the cache of `options`. It plans for that
    /// engine, whatever emitter it is later given.
    pub fn native(options: &SessionOptions) -> Result<Self> {
        let compiler = CCompiler::find(options.c_compiler.as_deref(), &[])?.identity().into();
        Ok(Self::of(Engine::Native { options: Box::new(options.clone()), compiler }))
    }

    fn of(engine: Engine) -> Self {
        Self {
            engine,
            plans: Self::DEFAULT_PLANS,
            seed: 0,
            verify: false,
            within: Self::DEFAULT_WITHIN,
            progress: None,
        }
    }

    /// Times this many plans of each program, where it has as many. Each model's pick is always timed.
    #[must_use]
    pub fn plans(self, plans: usize) -> Self {
        Self { plans, ..self }
    }

    /// Draws plans that are predicted within this factor of the pick, where there are enough.
    #[must_use]
    pub fn within(self, within: f64) -> Self {
        Self { within, ..self }
    }

    /// Draws plans from this seed.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Checks each plan's outputs against the reference engine's, and not just against the other plans'.
    #[must_use]
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Calls `watch`, from any thread, with a few words on each step as it starts.
    #[must_use]
    pub fn progress(self, watch: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(watch)), ..self }
    }

    /// Tells of a step, unless the work is cancelled.
    pub(super) fn step(&self, options: &Options, step: impl fmt::Display) -> Result<()> {
        self.progress.iter().for_each(|watch| watch(&step.to_string()));
        Watch(&options.cancel).check()
    }

    /// `options`, for the emitter whose code this bench times.
    pub(super) fn planning(&self, options: &Options) -> Options {
        let emitter = if let Engine::Native { .. } = self.engine { Emitter::Native } else { options.emitter };
        Options { emitter, ..options.clone() }
    }

    /// The file in the cache for a measurement that depends on the compilers and on `parts`.
    pub(super) fn measurement(&self, parts: &[&[u8]]) -> Option<PathBuf> {
        match &self.engine {
            Engine::Futhark(toolchain) => toolchain.measurement(parts),
            Engine::Native { options, compiler } => {
                Some(options.cache.as_ref()?.join("times").join(compiler).join(cache::digest(parts)))
            }
        }
    }

    /// Builds `optimized`, to run on the threads that it was planned for.
    pub(super) fn build(&self, optimized: &Optimized, options: &Options) -> Result<Built> {
        Ok(match &self.engine {
            Engine::Futhark(toolchain) => Built::Futhark(executable(toolchain, optimized.futhark(), options)?),
            Engine::Native { options: native, .. } => Built::Native(Box::new(Session::from_optimized(
                optimized,
                &running(native, optimized.plan(), options),
            )?)),
        })
    }

    /// What `build` makes of each of `sources`, on all cores.
    pub(super) fn build_all<S: Sync, B: Send + Sync>(
        &self,
        sources: &[S],
        options: &Options,
        build: impl Fn(&S) -> Result<B> + Sync,
    ) -> Result<Vec<B>> {
        let next = AtomicUsize::new(0);
        let built: Vec<OnceLock<Result<B>>> = sources.iter().map(|_| OnceLock::new()).collect();
        let work = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for number in numbers.take_while(|&number| number < sources.len()) {
                let step = self.step(options, format_args!("building {} of {}", number + 1, sources.len()));
                let result = step.and_then(|()| build(&sources[number]));
                if built[number].get_or_init(|| result).is_err() {
                    next.store(sources.len(), Ordering::Relaxed);
                }
            }
        };
        thread::scope(|scope| (0..builders()).for_each(|_| drop(scope.spawn(work))));
        built.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// The time of each of `count` programs in each round. `run` gives the times of so many runs of one of them,
    /// or none if it cannot be timed.
    pub(super) fn race(
        &self,
        count: usize,
        options: &Options,
        mut run: impl FnMut(usize, usize) -> Result<Vec<Duration>>,
    ) -> Result<Vec<Vec<f64>>> {
        let mut rounds = vec![Vec::new(); count];
        let mut runs = vec![RUNS.0; count];
        for round in 0..=ROUNDS {
            for number in 0..count {
                self.step(options, format_args!("timing {} of {count}, round {}", number + 1, round + 1))?;
                let Some(time) = typical(&run(number, runs[number])?) else { continue };
                runs[number] = runs_for(time);
                // The first round only sizes the others.
                if round > 0 {
                    rounds[number].push(time);
                }
            }
        }
        Ok(rounds)
    }
}

impl fmt::Debug for Bench {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bench").field("plans", &self.plans).field("seed", &self.seed).finish_non_exhaustive()
    }
}

/// Builds Futhark `source`, to run on the threads that `options` plan for.
pub(super) fn executable(toolchain: &Toolchain, source: &str, options: &Options) -> Result<Executable> {
    let target = options.target()?;
    Ok(toolchain.build(source, target.backend)?.threads(target.threads))
}

/// The options of a session that runs `plan` on the threads that it was made for.
pub(super) fn running(native: &SessionOptions, plan: &Plan, options: &Options) -> SessionOptions {
    SessionOptions { optimizer: Options { threads: Some(plan.target().threads), ..options.clone() }, ..native.clone() }
}

/// How many runs of `time` nanoseconds make a round.
pub(super) fn runs_for(time: f64) -> usize {
    ((ROUND_TIME / time) as usize).clamp(RUNS.0, RUNS.1)
}

/// The least of `times`.
pub(super) fn best(times: impl IntoIterator<Item = f64>) -> Option<f64> {
    times.into_iter().reduce(f64::min)
}

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// How many builds run at once.
pub(super) fn builders() -> usize {
    cores().min(MAX_BUILDS)
}
