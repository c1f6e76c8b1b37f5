//! `eggja completions`.

use clap::CommandFactory;
use eggja::Result;

use super::{Cli, console};

/// Print a script that completes eggja's commands and flags in a shell
#[derive(clap::Args)]
pub struct Args {
    /// The shell to write for
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> Result<()> {
    // The generator panics if its writer fails, so it gets one that cannot.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "eggja", &mut script);
    console::say(String::from_utf8_lossy(&script).trim_end())
}
