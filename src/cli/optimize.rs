//! `eggja optimize`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use eggja::report::{Figures, Report};
use eggja::run::{OutputFolder, Toolchain, write_file};
use eggja::{Backend, Dump, Emitter, Result, Saturated};

use super::args::{self, OptimizerArgs, ProgramArgs, one_of};
use super::{console, rounding, units};

/// Optimize a program, and write program.fut, weights.data, plan.json and report.json
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write into
    #[arg(short, long, value_name = "DIR", required_unless_present = "dump")]
    output: Option<PathBuf>,
    /// Print this stage of the optimizer instead of the table
    #[arg(long, value_name = "STAGE", conflicts_with = "json", value_parser = one_of(Dump::ALL, Dump::name))]
    dump: Option<Dump>,
    /// The engine that the plan is tuned for
    #[arg(long, default_value = "futhark", value_parser = one_of(Emitter::ALL, Emitter::name))]
    engine: Emitter,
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
    let options = args.optimizer.options_for(args.engine)?;
    let program = args.program.load()?;
    // A folder that cannot be written is better found before the work than after it.
    args.output.iter().try_for_each(|folder| OutputFolder::new(folder).map(drop))?;
    let mut exports = Vec::new();
    let outcome = args::watched(&options, |options| {
        let saturated = Saturated::new(&program, options)?;
        if let Some(path) = &args.export_egraph {
            exports.push((path, saturated.egraph_json()?));
        }
        if let Some(path) = &args.export_selection {
            exports.push((path, saturated.selection_json(options)?));
        }
        let dumped = args.dump.map(|stage| saturated.dump(stage, options)).transpose()?;
        Ok((dumped, args.output.as_ref().map(|_| saturated.select(options)).transpose()?))
    });
    let (dumped, optimized) = outcome.map_err(|error| args.program.blame(error))?;
    exports.into_iter().try_for_each(|(path, json)| write_file(path, |out| writeln!(out, "{json}")))?;
    dumped.iter().try_for_each(|text| console::say(text.trim_end()))?;
    let (Some(folder), Some(optimized)) = (&args.output, optimized) else { return Ok(()) };
    console::during("writing", || optimized.write_to(folder))?;
    rounding::note(&args.program, &program, &options)?;
    if args.dump.is_some() {
        return Ok(());
    }
    if args.json {
        return console::say(optimized.report().to_json().trim_end());
    }
    let command = build_command(args.optimizer.futhark.backend, folder);
    console::say(format_args!("{}\nWrote {}. Build it with:\n  {command}", table(optimized.report()), folder.display()))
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
    if let Some(at) = &report.at {
        let _ = writeln!(text, "\n{at}");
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
