//! `eggja cost calibrate`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use eggja::experiment;
use eggja::run::write_file;
use eggja::{Backend, Options, Result};

use super::{EngineArgs, check_writable, percent, table, watched};
use crate::cli::args::one_of;
use crate::cli::{console, units};

/// Time probe kernels on this machine, and fit the roofline model to them
#[derive(clap::Args)]
pub struct Args {
    /// The model file to write, for --cost
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write each probe's features and time
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Leave out the probes that would end later than this
    #[arg(long, value_name = "SECONDS", default_value = "240", value_parser = units::parse_seconds)]
    time_limit: Duration,
    /// The Futhark back end
    #[arg(long, default_value_t = Backend::Multicore, value_parser = one_of(Backend::ALL, Backend::name))]
    backend: Backend,
    /// The threads to plan for and to run on [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: &Args) -> Result<()> {
    args.csv.iter().chain([&args.output]).try_for_each(check_writable)?;
    let (began, mut options) = (Instant::now(), Options::default());
    options.threads = args.threads.map(usize::from);
    options.futhark.backend_target = args.backend.name().into();
    let bench = args.engine.bench(&mut options)?;
    let found = watched(bench, "calibrating".into(), |bench| bench.calibrate(&options, args.time_limit))?;
    write_file(&args.output, |out| out.write_all(found.model.to_json().as_bytes()))?;
    args.csv.iter().try_for_each(|path| write_file(path, |out| out.write_all(found.probes.to_csv().as_bytes())))?;
    if found.skipped > 0 {
        console::note(format_args!("note: the time limit left out {} probes", found.skipped));
    }
    let stock = experiment::roofline("roofline", &options)?.parameters.parameters();
    let mut rows = vec![["parameter", "stock", "fitted"].map(String::from).to_vec()];
    for ((name, stock), (_, fitted)) in stock.into_iter().zip(found.model.parameters.parameters()) {
        rows.push(vec![name, units::figure(stock), units::figure(fitted)]);
    }
    console::say(table(&rows, 1))?;
    if let Some(fit) = &found.model.fit {
        let [median, mean, worst, before] =
            [fit.median_error, fit.mean_error, fit.worst_error, fit.mean_error_before].map(percent);
        console::say(format_args!(
            "Error over {} probes: median {median}, mean {mean} (stock {before}), worst {worst}.",
            fit.probes
        ))?;
    }
    console::say(format_args!("Wrote {} in {} s.", args.output.display(), began.elapsed().as_secs()))
}
