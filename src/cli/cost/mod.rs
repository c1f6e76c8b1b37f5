//! `eggja cost`.

mod calibrate;
mod compare;
mod features;
mod sweep;

use std::path::{Path, PathBuf};

use eggja::experiment::Bench;
use eggja::import::LoadOptions;
use eggja::run::{Toolchain, write_file};
use eggja::{Backend, Emitter, Error, ErrorKind, Options, Program, Result, SessionOptions};

use super::args::{self, CompilerArgs, one_of};
use super::console;

/// Calibrate, compare and sweep cost models
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Calibrate(calibrate::Args),
    Compare(compare::CompareArgs),
    Features(features::Args),
    Kernels(compare::KernelsArgs),
    Show(ShowArgs),
    Sweep(sweep::Args),
}

pub fn run(args: &Args) -> Result<()> {
    match &args.command {
        Command::Calibrate(args) => calibrate::run(args),
        Command::Compare(args) => compare::compare(args),
        Command::Features(args) => features::run(args),
        Command::Kernels(args) => compare::kernels(args),
        Command::Show(args) => show(args),
        Command::Sweep(args) => sweep::run(args),
    }
}

/// Print the roofline model for an engine as a model file, to edit or to add trees to
#[derive(clap::Args)]
struct ShowArgs {
    /// The engine that it is for
    #[arg(long, default_value = "futhark", value_parser = one_of(Emitter::ALL, Emitter::name))]
    engine: Emitter,
    /// The Futhark back end
    #[arg(long, default_value_t = Backend::Multicore, value_parser = one_of(Backend::ALL, Backend::name))]
    backend: Backend,
}

fn show(args: &ShowArgs) -> Result<()> {
    let mut options = Options::default();
    (options.emitter, options.futhark.backend_target) = (args.engine, args.backend.name().into());
    console::say(eggja::experiment::roofline("roofline", &options)?.to_json().trim_end())
}

#[derive(clap::Args)]
struct EngineArgs {
    /// What builds and runs the programs that are timed [default: futhark if it is installed, or else native]
    #[arg(long, value_parser = one_of(Emitter::ALL, Emitter::name))]
    engine: Option<Emitter>,
    #[command(flatten)]
    compiler: CompilerArgs,
}

impl EngineArgs {
    /// The bench for the engine. It makes `options` plan for that engine, and for the installed Futhark.
    fn bench(&self, options: &mut Options) -> Result<Bench> {
        if self.engine != Some(Emitter::Native) {
            match self.compiler.cc.as_deref().map_or_else(Toolchain::find, Toolchain::with_c_compiler) {
                Ok(toolchain) => {
                    toolchain.warning().inspect(|warning| console::note(format_args!("warning: {warning}")));
                    options.futhark.target_version = toolchain.version();
                    return Ok(Bench::new(toolchain));
                }
                Err(why) if self.engine.is_some() || options.futhark.backend()? != Backend::Multicore => {
                    return Err(why);
                }
                Err(why) => console::note(format_args!("note: timing the native engine, since {why}")),
            }
        }
        options.emitter = Emitter::Native;
        options.target()?;
        let mut session = SessionOptions::default();
        session.c_compiler.clone_from(&self.compiler.cc);
        Bench::native(&session)
    }
}

/// Each program with its name. An input is donated in each program that has it, and some program must.
fn read_programs(paths: &[PathBuf], load: &LoadOptions) -> Result<Vec<(String, Program)>> {
    let mut load = load.clone();
    let donations = std::mem::take(&mut load.donations);
    let read = |path: &PathBuf| Ok((path.display().to_string(), args::load(path, &load)?));
    let mut programs = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    for input in &donations {
        let tries = programs.iter_mut().map(|(name, program)| program.donate(input).map_err(blame(name)));
        tries.reduce(Result::or).transpose()?;
    }
    Ok(programs)
}

fn blame(name: &str) -> impl Fn(Error) -> Error {
    move |error| console::blame(name, error.kind(), error)
}

/// Does `work` with a bench that shows its progress on a terminal.
pub fn watched<T>(bench: Bench, subject: String, work: impl FnOnce(Bench) -> T) -> T {
    let spinner = console::spinner(&subject);
    let line = spinner.clone();
    let result = work(bench.progress(move |step| line.set_message(format!("{subject}: {step}"))));
    spinner.finish_and_clear();
    result
}

#[derive(clap::Args)]
struct FormatArgs {
    /// Print JSON instead of the table
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV instead of the table
    #[arg(long)]
    csv: bool,
    /// Also write a page with the plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl FormatArgs {
    /// Prints first, so that a page that cannot be written loses no result.
    fn show(&self, table: &str, json: &str, csv: &str, html: &str) -> Result<()> {
        console::say(
            [(self.json, json), (self.csv, csv)].iter().find(|form| form.0).map_or(table, |form| form.1).trim_end(),
        )?;
        self.html.iter().try_for_each(|path| write_file(path, |out| out.write_all(html.as_bytes())))
    }
}

/// Refuses a file that cannot be written, before minutes are spent on its contents.
fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    if path.is_dir() {
        return Err(Error::new(ErrorKind::Io, format!("{}: cannot write there: it is a folder", path.display())));
    }
    path.parent().filter(|_| !path.exists()).map_or(Ok(()), |folder| eggja::run::OutputFolder::new(folder).map(drop))
}

/// Rows as aligned columns. The first `names` columns are text, and the rest are figures.
fn table(rows: &[Vec<String>], names: usize) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let (cell, width) = (cell.replace(char::is_control, "\u{fffd}"), width(column).unwrap_or(0));
            if column < names { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
