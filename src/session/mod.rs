//! Opening a model once, and calling it many times in this process, on the native engine.
//!
//! A [`Session`] optimizes the model, compiles it with the C compiler and loads it. The whole build is cached,
//! so opening the model again does none of that. [`Session::run`] takes and gives tensors; a [`Call`] works on the
//! caller's own memory.

mod bounds;
mod build;
mod call;
mod export;
mod key;
mod memory;
mod model;
mod staging;
mod trim;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use build::{Build, Given, plans};
pub use call::{Call, LaunchTime, Output, OutputData};
pub use export::{LibraryOptions, write_c_library};
use memory::Block;
pub use memory::Memory;
use model::{Model, Source};
use rustc_hash::FxHashMap;

use crate::import::LoadOptions;
pub use crate::import::outline::{Extent, Port};
use crate::ir::{Program, Size, Tensor, TensorType};
use crate::native::{self, Compiler, Interface, Workers};
use crate::pipeline::tuning;
use crate::plan::Plan;
use crate::run::{PlanEngine, cache};
use crate::{Emitter, Error, Optimized, Options, Result};

/// The builds that a session keeps loaded. One that it has dropped is found in the cache again.
const MOST_BUILDS: usize = 64;

/// How a [`Session`] reads, optimizes and builds its model. Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// Binds dimensions and donates inputs. If it has inputs, the session builds for them as it opens.
    pub load: LoadOptions,
    /// How the model is optimized; the emitter is always the native one. The session runs on its `threads`,
    /// or by default on all that are available, and never on more. While its `cancel` flag is set, a build
    /// fails, and so does a run at the end of a loop's trip.
    pub optimizer: Options,
    /// The C compiler's command, such as `gcc` or `python -m ziglang cc`; by default clang, gcc or cc.
    pub c_compiler: Option<String>,
    /// Where builds are kept: by default `$EGGJA_CACHE_DIR`, or else the user's cache. `None` keeps none.
    pub cache: Option<PathBuf>,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            load: LoadOptions::default(),
            optimizer: Options::default(),
            c_compiler: None,
            cache: cache::default_folder(),
        }
    }
}

impl SessionOptions {
    /// The options that a session optimizes with: for the native engine, and for the threads that it will run on.
    pub fn planning(&self) -> Result<Options> {
        let mut options = self.optimizer.clone();
        let available = native::available_threads();
        options.emitter = Emitter::Native;
        options.threads = Some(options.asked_threads().map_or(available, |threads| threads.min(available)));
        options.tuned = options.tuned.or_else(|| Some(tuning::folder(self.cache.as_ref()?)));
        options.target()?;
        Ok(options)
    }

    /// Fails as building would, if there is no working C compiler.
    pub fn check_compiler(&self) -> Result<()> {
        self.compiler().map(drop)
    }

    fn compiler(&self) -> Result<Compiler> {
        Compiler::find(self.c_compiler.as_deref(), None, self.cache.clone())
    }
}

/// A model that is ready to be called, from any number of threads at once.
///
/// One build serves all sizes in the [ranges](LoadOptions::ranges) of its options. For symbolic dimensions that
/// those leave open it picks ranges at the first call, and grows them when it must. Where the model cannot keep
/// them symbolic, or has inputs whose values decide shapes, it builds for each new case at its first call.
///
/// ```
/// use eggja::{Session, SessionOptions, Tensor};
///
/// let mut options = SessionOptions::default();
/// options.load.dims.extend([("rows".into(), 1), ("columns".into(), 2)]);
/// let session = Session::open("examples/softmax.eggja", &options)?;
/// let outputs = session.run([("x", &Tensor::from_f32(&[1, 2], &[3.0, 3.0])?)])?;
/// assert_eq!(outputs.get("y").unwrap().to_f64(), [0.5, 0.5]);
/// # Ok::<(), eggja::Error>(())
/// ```
pub struct Session {
    inputs: Vec<Port>,
    input_numbers: FxHashMap<String, usize>,
    outputs: Vec<Port>,
    /// What further builds are made from, unless one build serves every call.
    model: Option<Mutex<Model>>,
    /// The most recently used comes last.
    builds: Mutex<Vec<Arc<Build>>>,
    notices: Mutex<Vec<String>>,
    /// The memory of runs that have ended.
    arenas: Mutex<Vec<Block>>,
    threads: usize,
    /// Started by the first build that has a use for them.
    workers: OnceLock<Workers>,
    cancel: Arc<AtomicBool>,
}

/// The results of [`Session::run`], by name and in the model's order.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Outputs {
    /// The output called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|&(other, _)| other == name).map(|(_, tensor)| tensor)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The outputs without their names.
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.0.into_iter().map(|(_, tensor)| tensor).collect()
    }
}

impl Session {
    /// Opens an ONNX or `.eggja` file.
    pub fn open(path: impl AsRef<Path>, options: &SessionOptions) -> Result<Self> {
        Self::from_source(Source::open(path.as_ref())?, options)
    }

    /// Opens an ONNX model in memory. It cannot have external data.
    pub fn from_onnx(bytes: Vec<u8>, options: &SessionOptions) -> Result<Self> {
        Self::from_source(Source::in_memory(bytes), options)
    }

    /// Optimizes and builds a program. It is loaded already, so `options.load` has no part.
    pub fn from_program(program: &Program, options: &SessionOptions) -> Result<Self> {
        let (planning, compiler) = (options.planning()?, options.compiler()?);
        let optimized = crate::pipeline::schedules(program, &planning)?;
        let mut session = Self::of_builds(Build::new(&plans(&optimized), &compiler, None, &[], &planning)?, &planning);
        session.inputs.iter_mut().zip(program.inputs()).for_each(|(port, input)| port.donated = input.donated);
        Ok(session)
    }

    /// Verifies and builds a plan, whatever it was made for. Of the optimizer's options, only `threads` and
    /// `cancel` have a part.
    pub fn from_plan(plan: &Plan, weights: &[Tensor], options: &SessionOptions) -> Result<Self> {
        let (planning, checked) = (options.planning()?, PlanEngine::new(plan.clone(), weights.to_vec())?);
        let weights = Vec::from_iter(checked.weights().iter().cloned().map(Into::into));
        let builds = Build::new(&[(checked.plan(), &weights)], &options.compiler()?, None, &[], &planning)?;
        Ok(Self::of_builds(builds, &planning))
    }

    /// Builds what the optimizer has just made, and so verified. Its weights are packed as a stream.
    pub(crate) fn from_optimized(optimized: &Optimized, options: &SessionOptions) -> Result<Self> {
        let (planning, plans) = (options.planning()?, plans(std::slice::from_ref(optimized)));
        Ok(Self::of_builds(Build::new(&plans, &options.compiler()?, None, &[], &planning)?, &planning))
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The most threads that a call runs on, its own included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Runs the model on these inputs. A donated one is copied first, so the caller's tensor never changes.
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Outputs> {
        let mut call = self.call();
        for (name, tensor) in inputs {
            call.input(name, tensor.ty().clone(), tensor.bytes())?;
        }
        call.run()?.into_iter().map(Output::into_tensor).collect::<Result<_>>().map(Outputs)
    }

    /// What it has to tell its user since this was last called: that it has picked ranges of its own, or why it
    /// builds for each shape. It says each once.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notices))
    }

    /// Starts a call on memory of the caller's.
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }

    fn new(inputs: Vec<Port>, outputs: Vec<Port>, planning: &Options) -> Self {
        Self {
            input_numbers: inputs.iter().map(|port| port.name.clone()).zip(0..).collect(),
            inputs,
            outputs,
            model: None,
            builds: Mutex::default(),
            notices: Mutex::default(),
            arenas: Mutex::default(),
            threads: planning.threads.unwrap_or(1),
            workers: OnceLock::new(),
            cancel: planning.cancel.clone(),
        }
    }

    /// A session whose builds, which are of one program, serve every call.
    fn of_builds(builds: Vec<Build>, planning: &Options) -> Self {
        let interface = builds[0].interface();
        let mut shapes = interface.boundary.iter().flat_map(|boundary| boundary.inputs.iter().chain(&boundary.outputs));
        let mut port = |name: &str, ty: &TensorType| {
            let extent =
                |size: &Size| size.fixed().map_or_else(|| Extent::Named(size.show(interface.dims())), Extent::Fixed);
            let ranged = shapes.next().map(|shape| shape.iter().map(extent).collect());
            ranged.map_or_else(|| Port::of_type(name, ty), |shape| Port::new(name, Some(ty.dtype), Some(shape)))
        };
        let inputs = Vec::from_iter(interface.given_inputs().iter().map(|slot| Port {
            optional: slot.default.is_some() || slot.fixed.is_some(),
            donated: slot.donated,
            ..port(&slot.name, &slot.ty)
        }));
        let outputs = interface.outputs.iter().map(|slot| port(&slot.name, &slot.ty)).collect();
        let session = Self::new(inputs, outputs, planning);
        session.keep(builds);
        session
    }

    fn from_source(source: Source, options: &SessionOptions) -> Result<Self> {
        let planning = options.planning()?;
        let (mut model, examples) =
            Model::new(source, SessionOptions { optimizer: planning.clone(), ..options.clone() })?;
        let given = Vec::from_iter(examples.iter().map(|example| example.as_ref().map(Given::of)));
        let first = match model.outline.is_bound.then(|| model.first_builds(&given)) {
            Some(Err(error)) if model.outline.inputs.iter().any(|port| port.is_wanted_by(&error)) => None,
            first => first.transpose()?.filter(|builds| !builds.is_empty()),
        };
        let is_static = model.outline.inputs.iter().all(Port::is_static);
        let mut session = Self::new(model.outline.inputs.clone(), model.outline.outputs.clone(), &planning);
        match first {
            Some(builds) if is_static && builds[0].interface().inputs.iter().all(|slot| slot.fixed.is_none()) => {
                return Ok(Self::of_builds(builds, &planning));
            }
            Some(builds) => {
                // Text declares no output's type, and shapes do not change an element type.
                if session.inputs.iter().all(|port| port.dtype.is_some()) {
                    for (port, slot) in session.outputs.iter_mut().zip(&builds[0].interface().outputs) {
                        port.dtype = Some(slot.ty.dtype);
                    }
                }
                session.keep(builds);
            }
            None => {}
        }
        model.anchor();
        session.notices = Mutex::new(std::mem::take(&mut model.notices));
        session.model = Some(Mutex::new(model));
        Ok(session)
    }

    fn keep(&self, new: Vec<Build>) {
        if let Some(build) = new.iter().find(|build| build.interface().workers > 1 && self.threads > 1) {
            self.workers.get_or_init(|| build.loaded.start_workers(self.threads));
        }
        let mut builds = lock(&self.builds);
        builds.extend(new.into_iter().map(Arc::new));
        let excess = builds.len().saturating_sub(MOST_BUILDS);
        builds.drain(..excess);
    }

    /// The cheapest build that serves a call.
    fn loaded_build(&self, given: &[Option<Given<'_>>]) -> Option<Arc<Build>> {
        let mut builds = lock(&self.builds);
        let is_only = |build: &Build| self.model.is_none() && build.interface().boundary.is_none();
        let cost = |number: &usize| builds[*number].interface().cost;
        let mut order = Vec::from_iter(0..builds.len());
        order.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let found = order.into_iter().find(|&number| is_only(&builds[number]) || builds[number].serves(given))?;
        builds[found..].rotate_left(1);
        builds.last().cloned()
    }

    /// Builds are made one at a time, while calls that need none go on.
    fn build_for(&self, given: &[Option<Given<'_>>]) -> Result<Arc<Build>> {
        if let Some(build) = self.loaded_build(given) {
            return Ok(build);
        }
        let Some(mut model) = self.model.as_ref().map(lock) else {
            // Only a ranged build can fail to serve, and its own check says why.
            let builds = lock(&self.builds).clone();
            builds.iter().try_for_each(|build| build.point(given).map(drop))?;
            return Err(Error::invalid("the plan was not made for these inputs"));
        };
        if let Some(made_meanwhile) = self.loaded_build(given) {
            return Ok(made_meanwhile);
        }
        let others = lock(&self.builds).clone();
        self.keep(model.builds(given, &others)?);
        lock(&self.notices).append(&mut model.notices);
        self.loaded_build(given).ok_or_else(|| Error::internal("a new build does not serve its call"))
    }

    fn take_arena(&self, interface: &Interface) -> Result<Block> {
        let spare = lock(&self.arenas).pop().filter(|arena| arena.len() >= interface.memory_bytes);
        spare.map_or_else(|| Block::new(interface.memory_bytes, interface.unused_bytes), Ok)
    }

    fn return_arena(&self, arena: Block) {
        lock(&self.arenas).push(arena);
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// No lock here guards a state that a panic, such as an observer's, could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
