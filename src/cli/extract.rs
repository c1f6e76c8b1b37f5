//! `eggja extract`.

use std::path::PathBuf;
use std::time::Duration;

use eggja::extract::{Budget, Serialized};
use eggja::{ErrorKind, Result};

use super::{console, units};

/// Find the cheapest DAG in an e-graph, and a bound on how far from optimal it can be
#[derive(clap::Args)]
pub struct Args {
    /// An e-graph in egraph-serialize JSON
    egraph: PathBuf,
    /// Search for this long, instead of for a counted amount of work
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    time_limit: Option<Duration>,
    /// Search for this many steps; the same steps give the same answer
    #[arg(long, value_name = "STEPS")]
    work: Option<u64>,
    /// Print {"cost", "lower_bound", "choices": {class: node}}
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let file = args.egraph.display();
    let text = std::fs::read_to_string(&args.egraph).map_err(|error| console::blame(&file, ErrorKind::Io, error))?;
    let budget = args.time_limit.map_or_else(Budget::default, |limit| Budget::unlimited().time_limit(limit));
    let budget = args.work.into_iter().fold(budget, Budget::work);
    let answer =
        console::during("extracting", || Serialized::parse(text.trim_start_matches('\u{feff}'))?.solve(&budget));
    let answer = answer.map_err(|error| console::blame(&file, ErrorKind::Invalid, error))?;
    if args.json {
        return console::say(serde_json::json!(answer));
    }
    let (cost, bound) = (answer.cost, answer.lower_bound);
    let verdict = if cost <= bound {
        "optimal".into()
    } else {
        format!("at most {:.2}% could be saved", 100.0 * (1.0 - bound / cost))
    };
    console::say(format_args!(
        "cost         {cost}\nlower bound  {bound} ({verdict})\nclasses      {}",
        answer.choices.len()
    ))
}
