//! `eggja print`.

use eggja::Result;

use super::args::ProgramArgs;
use super::console;

/// Print a program, such as an ONNX model, as .eggja text
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,
}

pub fn run(args: &Args) -> Result<()> {
    console::say(args.program.load()?.to_string().trim_end())
}
