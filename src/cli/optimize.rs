//! `eggja optimize`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use eggja::report::{Figures, Report};
use eggja::run::{OutputFolder, Toolchain, write_file};
use eggja::{Backend, Result, Saturated};

use super::args::{self, OptimizerArgs, ProgramArgs};
use super::{console, units};

/// Optimize a program, and write program.fut, weights.data, plan.json and report.json
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write into
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Print report.json instead of the table
    #[arg(long)]
    json: bool,
    /// Also write the saturated e-graph, as egraph-serialize JSON
    #[arg(long, value_name = "FILE")]
    export_egraph: Option<PathBuf>,
    /// Also write the problem of choosing kernels, as JSON that `eggja extract` reads
    #[arg(long, value_name = "FILE")]
    export_selection: Option<PathBuf>,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let (options, program) = (args.optimizer.options()?, args.program.load()?);
    // A folder that cannot be written is better found before the work than after it.
    drop(OutputFolder::new(&args.output)?);
    let mut exports = Vec::new();
    let optimized = args::watched(&options, |options| {
        let saturated = Saturated::new(&program, options)?;
        if let Some(path) = &args.export_egraph {
            exports.push((path, saturated.egraph_json()?));
        }
        if let Some(path) = &args.export_selection {
            exports.push((path, saturated.selection_json(options)?));
        }
        saturated.select(options)
    });
    let optimized = optimized.map_err(|error| args.program.blame(error))?;
    exports.into_iter().try_for_each(|(path, json)| write_file(path, |out| writeln!(out, "{json}")))?;
    console::during("writing", || optimized.write_to(&args.output))?;
    if args.json {
        return console::say(optimized.report().to_json().trim_end());
    }
    let command = build_command(args.optimizer.futhark.backend, &args.output);
    console::say(format_args!(
        "{}\nWrote {}. Build it with:\n  {command}",
        table(optimized.report()),
        args.output.display()
    ))
}

fn table(report: &Report) -> String {
    let column = |title: &str, figures: &Figures| {
        let (moved, peak) = (units::bytes(figures.bytes_moved), units::bytes(figures.peak_bytes as u64));
        [title.into(), figures.kernels.to_string(), moved, peak, units::figure(figures.cost)]
    };
    let rows = column("before", &report.before).into_iter().zip(column("after", &report.after));
    let mut text = String::new();
    for (label, (before, after)) in ["", "kernels", "bytes moved", "peak memory", "cost"].into_iter().zip(rows) {
        let _ = writeln!(text, "{label:<12}{before:>12}{after:>12}");
    }
    if report.stop_reason.rule().is_some() {
        let _ = writeln!(text, "\nSaturation stopped early: {}.", report.stop_reason);
    }
    text
}

fn build_command(backend: Backend, folder: &Path) -> String {
    let source = console::shell_quote(&folder.join("program.fut").to_string_lossy());
    format!("CC=clang CFLAGS=\"{}\" futhark {backend} {source}", Toolchain::C_FLAGS)
}
