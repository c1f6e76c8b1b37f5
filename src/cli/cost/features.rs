//! `eggja cost features`.

use std::path::PathBuf;

use eggja::experiment::Candidates;
use eggja::run::write_file;
use eggja::{Emitter, Result};

use super::{blame, check_writable, read_programs};
use crate::cli::args::{self, LoadArgs, OptimizerArgs, one_of};
use crate::cli::console;

/// Print the features of every candidate kernel as CSV, without building anything
#[derive(clap::Args)]
pub struct Args {
    /// .eggja or ONNX files
    #[arg(value_name = "PROGRAM", required = true)]
    programs: Vec<PathBuf>,
    /// Write this file instead
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The engine that the kernels are for
    #[arg(long, default_value = "futhark", value_parser = one_of(Emitter::ALL, Emitter::name))]
    engine: Emitter,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.output.iter().try_for_each(check_writable)?;
    let (options, mut candidates) = (args.optimizer.options_for(args.engine)?, Candidates::default());
    for (name, program) in read_programs(&args.programs, &args.load.options()?)? {
        let added = args::watched(&options, |options| candidates.add(&name, &program, options));
        added.map_err(blame(&name))?;
    }
    match &args.output {
        Some(path) => write_file(path, |out| out.write_all(candidates.to_csv().as_bytes())),
        None => console::say(candidates.to_csv().trim_end()),
    }
}
