//! The command line: one file for each subcommand.
//!
//! Results go to stdout, and progress and errors to stderr. The exit code is 0 on success, 1 for bad
//! input or a failed check, and 2 for bad usage.

pub mod args;
mod build;
mod completions;
mod console;
mod cost;
mod explain;
mod extract;
mod native;
mod optimize;
mod print;
mod rounding;
mod rules;
mod run;
mod tune;
mod units;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Decides what a tensor program stores, recomputes and overwrites, and runs it or writes it as C or Futhark.
#[derive(Parser)]
#[command(name = "eggja", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Optimize(optimize::Args),
    Run(run::Args),
    Build(build::Args),
    Tune(tune::Args),
    Explain(explain::Args),
    Print(print::Args),
    Rules(rules::Args),
    Cost(cost::Args),
    Extract(extract::Args),
    Completions(completions::Args),
}

/// Runs the command that `arguments` spell. The first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let matches = Cli::command().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let futhark_flag = || args::futhark_flag(matches.subcommand()?.1);
    let result = match cli.command {
        Command::Optimize(args) => optimize::run(&args),
        Command::Run(args) => run::run(&args, futhark_flag().is_some()),
        Command::Build(args) => build::run(&args, futhark_flag().as_deref()),
        Command::Tune(args) => tune::run(&args, futhark_flag().as_deref()),
        Command::Explain(args) => explain::run(&args),
        Command::Print(args) => print::run(&args),
        Command::Rules(args) => rules::run(&args),
        Command::Cost(args) => cost::run(&args),
        Command::Extract(args) => extract::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    result.map_or_else(
        |error| {
            console::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
