//! `eggja tune`.

use std::time::Duration;

use eggja::experiment::{Bench, Tuning};
use eggja::{Emitter, Result, SessionOptions};

use super::args::{self, CompilerArgs, OptimizerArgs, ProgramArgs};
use super::{console, cost, units};

/// Time a program's near ties on this machine, and keep the fastest plan for later sessions and builds
#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long. A later run goes on from there
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = units::parse_seconds)]
    time_limit: Duration,
    #[command(flatten)]
    compiler: CompilerArgs,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

/// `futhark_flag` is a flag that only Futhark has, if one was given.
pub fn run(args: &Args, futhark_flag: Option<&str>) -> Result<()> {
    args::refuse_futhark_flag(futhark_flag, "`eggja tune` times the native engine")?;
    let (options, load) = (args.optimizer.options_for(Emitter::Native)?, args.program.load.options()?);
    let program = args::load(&args.program.path, &load)?;
    let is_given = args.program.load.inputs.is_some() && program.dims().is_empty();
    let inputs = is_given.then(|| load.inputs.bind(program.inputs())).transpose()?;
    let mut session = SessionOptions::default();
    session.c_compiler.clone_from(&args.compiler.cc);
    let tune = |bench: Bench| bench.tune(&program, inputs.as_deref(), &options, args.time_limit);
    let found = cost::watched(Bench::native(&session)?, "tuning".into(), tune);
    found.map_err(|error| args.program.blame(error))?.iter().try_for_each(|tuning| console::say(summary(tuning)))
}

fn summary(tuning: &Tuning) -> String {
    let bounds = Vec::from_iter(tuning.bounds.iter().map(|(name, bound)| format!("{name}={bound}"))).join(", ");
    let place = if bounds.is_empty() { bounds } else { format!("Up to {bounds}: ") };
    let outcome = match tuning.speedup {
        Some(speedup) => format!("Kept a plan that ran {speedup:.2} times as fast as the default."),
        None => "No plan was clearly faster than the default.".into(),
    };
    let rest = if tuning.is_complete { "" } else { " The time limit ended it; run it again to go on." };
    format!("{place}Timed {} kernels. {outcome}{rest}", tuning.kernels)
}
