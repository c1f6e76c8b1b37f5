//! `eggja run`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use eggja::authoring::{Blame, bisect};
use eggja::import::{self, LoadOptions};
use eggja::run::{OutputFolder, PlanEngine, Toolchain, write_outputs};
use eggja::{
    Backend, DType, Error, ErrorKind, Input, Optimized, Options, Program, Result, Scalar, Session, SessionOptions,
    Tensor,
};

use super::args::{self, CompilerArgs, OptimizerArgs, ProgramArgs};
use super::{console, native, rounding, units};

/// How many elements of each output are printed.
const SHOWN: usize = 6;

/// Optimize and run a program, or run a folder that `optimize` wrote
#[derive(clap::Args)]
pub struct Args {
    /// Write output_N.npy into this folder
    #[arg(long, value_name = "DIR")]
    outputs: Option<PathBuf>,
    /// What runs the program [default: native; futhark with a flag that only Futhark has; plan with no compiler]
    #[arg(long)]
    engine: Option<EngineName>,
    /// Compare the outputs with the reference engine's, and on a mismatch find the guilty rule
    #[arg(long)]
    verify: bool,
    /// Time this many runs, after one to warm up
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    runs: Option<u32>,
    /// Also show the time of each launch, with its source operations and modelled cost; native engine only
    #[arg(long)]
    profile: bool,
    /// The seed of the inputs that are drawn when there is no --inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    compiler: CompilerArgs,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum EngineName {
    /// The plan as C, compiled and called in this process
    Native,
    /// The emitted Futhark, compiled
    Futhark,
    /// The plan, interpreted; needs no compiler
    Plan,
    /// The program as it was written, unoptimized
    Reference,
}

enum Engine {
    Native,
    Futhark(Toolchain),
    Plan,
    Reference,
}

#[derive(Default)]
struct Outcome {
    outputs: Vec<Tensor>,
    /// The time of each timed run.
    times: Vec<Duration>,
    profile: Option<String>,
    /// What `--weights` did to the outputs.
    rounding: Option<String>,
}

/// `has_futhark_flag` says whether a flag was given that only Futhark has.
pub fn run(args: &Args, has_futhark_flag: bool) -> Result<()> {
    let load = args.program.load.options()?;
    args.outputs.iter().try_for_each(|folder| OutputFolder::new(folder).map(drop))?;
    let path = &args.program.path;
    let (names, Outcome { outputs, mut times, profile, rounding }) =
        if path.is_dir() || path.extension().is_some_and(|kind| kind == "json") {
            args.run_saved(path, &load, has_futhark_flag)?
        } else {
            args.run_source(args::load(path, &load)?, &load, has_futhark_flag)?
        };
    args.outputs.iter().try_for_each(|folder| write_outputs(folder, &outputs))?;
    names.iter().zip(&outputs).try_for_each(|(name, output)| console::say(summary(name, output)))?;
    if args.verify {
        console::say("verified: the outputs match the reference engine's")?;
    }
    rounding.into_iter().chain(profile).try_for_each(console::say)?;
    times.sort_unstable();
    let (Some(&least), Some(&most)) = (times.first(), times.last()) else { return Ok(()) };
    let [median, least, most] = [times[times.len() / 2], least, most].map(units::milliseconds);
    console::say(format_args!("{} runs: median {median}, least {least}, most {most}", times.len()))
}

impl Args {
    fn run_source(
        &self,
        mut program: Program,
        load: &LoadOptions,
        for_futhark: bool,
    ) -> Result<(Vec<String>, Outcome)> {
        let blame = |error| self.program.blame(error);
        let inputs = match self.program.load.inputs {
            Some(_) => load.inputs.bind(program.inputs()),
            None if !self.optimizer.at.is_empty() => {
                let sized = program.with_dims(&self.optimizer.at.iter().cloned().collect());
                sized.and_then(|sized| import::draw_inputs(&sized, self.seed))
            }
            None => import::draw_inputs(&program, self.seed),
        };
        let (inputs, engine) = (inputs.map_err(blame)?, self.engine(for_futhark)?);
        let mut options = self.optimizer.options_with(|options| match engine {
            Engine::Native => self.session_options(&options).planning(),
            _ => Ok(options),
        })?;
        if let (Engine::Futhark(toolchain), None) = (&engine, self.optimizer.futhark.target_version) {
            options.futhark.target_version = toolchain.version();
        }
        let (names, mut unrounded) = (Vec::from_iter(program.outputs().map(|(name, _)| name.into())), None);
        if let Some(to) = options.weights.take() {
            let rounded = console::during("rounding the weights", || program.round_weights(to)).map_err(blame)?;
            let exact = self.execute(&engine, program, &options, &inputs).map_err(blame)?;
            (program, unrounded) = (rounded, Some((to, exact.outputs)));
        }
        let kept = self.verify.then(|| program.clone());
        let mut outcome = self.execute(&engine, program, &options, &inputs).map_err(blame)?;
        outcome.rounding = unrounded.map(|(to, exact)| rounding::report(to, &names, &outcome.outputs, &exact));
        if let Some(program) = &kept {
            let wanted = console::during("verifying", || program.run(&inputs)).map_err(blame)?;
            if let Some(why) = eggja::mismatch(&outcome.outputs, &wanted) {
                let guilt = console::during("bisecting the rules", || {
                    self.bisect(&engine, program, &options, &inputs, &wanted)
                });
                let guilt = guilt
                    .map_or_else(|error| format!("bisecting the rules failed: {error}"), |found| found.to_string());
                return Err(blame(Error::new(
                    ErrorKind::Rule,
                    format!("mismatch with the reference engine: {why}\n{guilt}"),
                )));
            }
        }
        Ok((names, outcome))
    }

    /// Tries the plan engine first, since it needs no build for each set of rules.
    fn bisect(
        &self,
        engine: &Engine,
        program: &Program,
        options: &Options,
        inputs: &[Tensor],
        wanted: &[Tensor],
    ) -> Result<Blame> {
        let planned = |optimized: &Optimized| {
            PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?.run(inputs)
        };
        match (bisect(program, options, wanted, planned)?, engine) {
            (Blame::Nothing, Engine::Futhark(toolchain)) => bisect(program, options, wanted, |optimized| {
                toolchain
                    .build(optimized.futhark(), optimized.plan().target().backend)?
                    .run(optimized.weights(), inputs)
            }),
            (Blame::Nothing, Engine::Native) => bisect(program, options, wanted, |optimized| {
                let session =
                    Session::from_plan(optimized.plan(), optimized.weights(), &self.session_options(options))?;
                native::outputs(&session, inputs)
            }),
            (found, _) => Ok(found),
        }
    }

    fn execute(&self, engine: &Engine, program: Program, options: &Options, inputs: &[Tensor]) -> Result<Outcome> {
        let optimize = || -> Result<Optimized> { args::watched(options, |options| eggja::optimize(&program, options)) };
        match engine {
            Engine::Native => {
                let build = |options: &Options| Session::from_program(&program, &self.session_options(options));
                let session = args::watched(options, build)?;
                // The session has weights of its own.
                drop(program);
                self.call(&session, inputs)
            }
            Engine::Reference => self.interpret(|| program.run(inputs)),
            Engine::Plan => {
                let optimized = optimize()?;
                let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?;
                self.interpret(|| engine.run(inputs))
            }
            Engine::Futhark(toolchain) => {
                let optimized = optimize()?;
                optimized.plan().check_inputs(inputs)?;
                let backend = optimized.plan().target().backend;
                self.compile(toolchain, optimized.futhark(), backend, optimized.weights(), inputs)
            }
        }
    }

    /// Runs what `optimize` wrote: `path` is its folder, or the plan in it.
    fn run_saved(&self, path: &Path, load: &LoadOptions, has_futhark_flag: bool) -> Result<(Vec<String>, Outcome)> {
        let blame = |error| self.program.blame(error);
        let refuse = |why: &str| blame(Error::new(ErrorKind::Invalid, format!("this is optimized already, so {why}")));
        let saved = console::during("reading the plan", || PlanEngine::open(path))?;
        let settled = OptimizerArgs { threads: None, ..self.optimizer.clone() }.is_default();
        if !(settled && load.dims.is_empty() && load.ranges.is_empty() && load.donations.is_empty()) {
            return Err(refuse("the flags that shape a plan cannot apply; run its source program instead"));
        } else if self.verify || self.engine == Some(EngineName::Reference) {
            return Err(refuse("the reference engine cannot run it; run its source program instead"));
        }
        let plan = saved.plan();
        let inputs = match self.program.load.inputs {
            Some(_) => load.inputs.bind(plan.inputs()),
            None if !plan.dims().is_empty() => {
                Err(Error::new(ErrorKind::Invalid, "it has ranged dimensions, so it needs `--inputs DIR`"))
            }
            None => draw_blindly(plan.inputs(), self.seed),
        };
        let inputs = inputs.and_then(|inputs| plan.check_inputs(&inputs).map(|()| inputs)).map_err(blame)?;
        let source = if path.is_dir() { path.join("program.fut") } else { path.with_file_name("program.fut") };
        // A plan for another back end was made by a flag that only Futhark has.
        let for_futhark = (has_futhark_flag || plan.target().backend != Backend::Multicore) && source.exists();
        let outcome = match self.engine(for_futhark)? {
            Engine::Native => {
                let options = self.session_options(&self.optimizer.options()?);
                let session = console::during("compiling", || Session::from_plan(plan, saved.weights(), &options));
                session.and_then(|session| self.call(&session, &inputs))
            }
            Engine::Futhark(toolchain) => {
                let text = std::fs::read_to_string(&source);
                let text = text.map_err(|error| console::blame(source.display(), ErrorKind::Io, error))?;
                self.compile(&toolchain, &text, plan.target().backend, saved.weights(), &inputs)
            }
            _ => self.interpret(|| saved.run(&inputs)),
        };
        Ok((plan.outputs().iter().map(|(name, _)| name.clone()).collect(), outcome.map_err(blame)?))
    }

    fn engine(&self, for_futhark: bool) -> Result<Engine> {
        let name = self.engine.unwrap_or(if for_futhark { EngineName::Futhark } else { EngineName::Native });
        if self.profile && name != EngineName::Native {
            return Err(Error::new(ErrorKind::Invalid, "`--profile` needs the native engine"));
        }
        let found = match name {
            EngineName::Plan => Ok(Engine::Plan),
            EngineName::Reference => Ok(Engine::Reference),
            EngineName::Native => self.session_options(&Options::default()).check_compiler().map(|()| Engine::Native),
            EngineName::Futhark => self
                .compiler
                .cc
                .as_deref()
                .map_or_else(Toolchain::find, Toolchain::with_c_compiler)
                .map(Engine::Futhark),
        };
        found.or_else(|why| {
            if self.engine.is_some() || self.compiler.cc.is_some() || self.profile {
                let message = format!("{why}\n  help: `--engine plan` runs a program without a compiler");
                return Err(Error::new(why.kind(), message));
            }
            console::note(format_args!("note: running on the plan engine, since there is no compiler: {why}"));
            Ok(Engine::Plan)
        })
    }

    fn session_options(&self, options: &Options) -> SessionOptions {
        let mut session = SessionOptions::default();
        session.optimizer = options.clone();
        session.c_compiler.clone_from(&self.compiler.cc);
        session
    }

    fn call(&self, session: &Session, inputs: &[Tensor]) -> Result<Outcome> {
        console::during("running", || {
            let outputs = native::outputs(session, inputs)?;
            let times = self.runs.map(|runs| native::times(session, inputs, runs)).transpose()?.unwrap_or_default();
            let profile = self.profile.then(|| native::profile(session, inputs, self.runs.unwrap_or(1))).transpose()?;
            Ok(Outcome { outputs, times, profile, rounding: None })
        })
    }

    fn interpret(&self, run: impl Fn() -> Result<Vec<Tensor>>) -> Result<Outcome> {
        let timed = |_| {
            let start = Instant::now();
            run().map(|_| start.elapsed())
        };
        console::during("running", || {
            let (outputs, times) = (run()?, (0..self.runs.unwrap_or(0)).map(timed).collect::<Result<_>>()?);
            Ok(Outcome { outputs, times, ..Outcome::default() })
        })
    }

    fn compile(
        &self,
        toolchain: &Toolchain,
        source: &str,
        backend: Backend,
        weights: &[Tensor],
        inputs: &[Tensor],
    ) -> Result<Outcome> {
        if let Some(warning) = toolchain.warning() {
            console::note(format_args!("warning: {warning}"));
        }
        let mut program =
            console::during(format_args!("building with `futhark {backend}`"), || toolchain.build(source, backend))?;
        if let Some(threads) = self.optimizer.threads {
            program = program.threads(threads.into());
        }
        console::during("running", || match self.runs {
            Some(runs) => program.time(weights, inputs, runs as usize).map(|timed| Outcome {
                outputs: timed.outputs,
                times: timed.times,
                ..Outcome::default()
            }),
            None => Ok(Outcome { outputs: program.run(weights, inputs)?, ..Outcome::default() }),
        })
    }
}

/// Inputs that are valid whatever uses them: positive floats, and integers that index any axis.
fn draw_blindly(inputs: &[Input], seed: u64) -> Result<Vec<Tensor>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |input: &Input| match input.fixed.as_ref().or(input.default.as_ref()) {
        Some(value) => Ok(value.clone()),
        None if input.ty.dtype.is_float() => {
            Tensor::from_fn(input.ty.clone(), |_| Scalar::from_f64(DType::F64, 1.0 - random.f64()))
        }
        None => Tensor::from_fn(input.ty.clone(), |_| Scalar::from_int(input.ty.dtype, 0)),
    };
    inputs.iter().map(draw).collect()
}

fn summary(name: &str, output: &Tensor) -> String {
    let mut shown = Vec::from_iter(output.scalars().take(SHOWN).map(|value| value.to_string()));
    shown.extend((output.ty().elements() > SHOWN).then(|| "…".into()));
    format!("{}: {} = [{}]", name.replace(char::is_control, "\u{fffd}"), output.ty(), shown.join(", "))
}
