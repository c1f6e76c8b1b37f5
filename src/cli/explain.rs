//! `eggja explain`.

use std::path::PathBuf;

use eggja::run::write_file;
use eggja::{Emitter, Result};

use super::args::{self, OptimizerArgs, ProgramArgs, one_of};
use super::console;

/// Say what each buffer holds, why it is stored, and whose memory it shares
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page, with the memory timeline, the kernels and their tiles
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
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
    let program = args.program.load()?;
    let explanation = args::watched(&options, |options| eggja::explain(&program, options));
    let explanation = explanation.map_err(|error| args.program.blame(error))?;
    if let Some(path) = &args.html {
        let page = explanation.to_html(&args.program.path.to_string_lossy());
        write_file(path, |out| out.write_all(page.as_bytes()))?;
        console::note(format_args!("Wrote {}.", path.display()));
    }
    let text = if args.json { explanation.to_json() } else { explanation.to_string() };
    console::say(text.trim_end())
}
