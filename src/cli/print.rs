//! `eggja print`.

use eggja::{Emitter, Result, Saturated};

use super::args::{self, OptimizerArgs, ProgramArgs, one_of};
use super::console;

/// Print a program, such as an ONNX model, as .eggja text
#[derive(clap::Args)]
pub struct Args {
    /// Print the program that `optimize` chooses with the same flags
    #[arg(long)]
    optimized: bool,
    /// The engine that the plan is tuned for
    #[arg(long, default_value = "futhark", value_parser = one_of(Emitter::ALL, Emitter::name))]
    engine: Emitter,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.optimizer.options_for(args.engine)?;
    let mut program = args.program.load()?;
    if args.optimized {
        let chosen = args::watched(&options, |options| Saturated::new(&program, options)?.chosen_program(options));
        program = chosen.map_err(|error| args.program.blame(error))?;
    }
    console::say(program.to_string().trim_end())
}
