//! `eggja rules`.

use std::fmt::Display;
use std::path::PathBuf;

use eggja::authoring::{self, CheckOptions, Verdict};
use eggja::rules::{Rule, RuleSet};
use eggja::{Error, ErrorKind, Result};

use super::args::{self, OptimizerArgs, ProgramArgs, RuleArgs};
use super::console;

/// List rewrite rules, check them, and see what they do to a program
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the rules and their verdicts, or show some in full
    List {
        /// The rules to show as they are written
        #[arg(value_name = "RULE")]
        names: Vec<String>,
        #[command(flatten)]
        rules: RuleArgs,
    },
    /// Test each rule, try to prove it with Z3, and run its examples; exit 1 if any fails
    Check {
        /// Files of rules, or folders of .rules files [default: the stock rules]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The instances to draw of each rule
        #[arg(long, value_name = "N", default_value_t = CheckOptions::default().instances as u32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        instances: u32,
        /// The seed of the draws
        #[arg(long, value_name = "N", default_value_t = CheckOptions::default().seed)]
        seed: u64,
        /// Only test
        #[arg(long)]
        no_proofs: bool,
    },
    /// Tell where a rule fired and what came of it, or what stopped it
    Why {
        /// The rule's name
        rule: String,
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        optimizer: OptimizerArgs,
    },
    /// Show each rule's statistics, and the chain of rules that changed each value
    Trace {
        #[command(flatten)]
        program: ProgramArgs,
        #[command(flatten)]
        optimizer: OptimizerArgs,
    },
}

pub fn run(args: &Args) -> Result<()> {
    match &args.command {
        Command::List { names, rules } => args.list(&rules.rule_set()?, names),
        Command::Check { paths, instances, seed, no_proofs } => {
            let mut options = CheckOptions::default();
            (options.instances, options.seed, options.prove) = (*instances as usize, *seed, !no_proofs);
            let rules = if paths.is_empty() { RuleSet::stock() } else { load_all(paths)? };
            let report = console::during("checking", || authoring::check(&rules, &options));
            args.show(&report)?;
            let failed = report.rules.iter().filter(|rule| rule.failure.is_some());
            let failed: Vec<String> = failed.map(|rule| format!("`{}`", rule.name)).collect();
            match report.passed() {
                true => Ok(()),
                false => Err(Error::new(ErrorKind::Rule, format!("the check failed for {}", failed.join(", ")))),
            }
        }
        Command::Why { rule, program, optimizer } => {
            let options = optimizer.options()?;
            options.rules.get(rule)?;
            let loaded = program.load()?;
            let why = args::watched(&options, |options| authoring::why(rule, &loaded, options));
            args.show(&why.map_err(|error| program.blame(error))?)
        }
        Command::Trace { program, optimizer } => {
            let (options, loaded) = (optimizer.options()?, program.load()?);
            let trace = args::watched(&options, |options| authoring::trace(&loaded, options));
            args.show(&trace.map_err(|error| program.blame(error))?)
        }
    }
}

/// The rules of all the paths, or the errors of all.
fn load_all(paths: &[PathBuf]) -> Result<RuleSet> {
    let mut rules = RuleSet::empty();
    let mut errors: Vec<String> =
        paths.iter().filter_map(|path| Some(rules.add_path(path).err()?.to_string())).collect();
    if errors.is_empty() && rules.iter().len() == 0 {
        errors.extend(paths.iter().map(|path| format!("{}: there are no rules to check", path.display())));
    }
    if errors.is_empty() { Ok(rules) } else { Err(Error::new(ErrorKind::Invalid, errors.join("\n"))) }
}

impl Args {
    fn show(&self, result: &(impl Display + serde::Serialize)) -> Result<()> {
        if self.json { console::say(format_args!("{:#}", serde_json::json!(result))) } else { console::say(result) }
    }

    fn list(&self, rules: &RuleSet, names: &[String]) -> Result<()> {
        let named = names.iter().map(|name| rules.get(name)).collect::<Result<Vec<&Rule>>>()?;
        let shown = if names.is_empty() { rules.iter().collect() } else { named };
        let verdicts = verdicts(rules, &shown);
        if self.json {
            let mut listed = serde_json::json!({ "version": authoring::FORMAT_VERSION, "rules": shown });
            for (at, verdict) in verdicts.iter().enumerate() {
                listed["rules"][at]["verdict"] = serde_json::json!(verdict);
            }
            return console::say(format_args!("{listed:#}"));
        }
        let verdicts: Vec<String> =
            verdicts.iter().map(|verdict| verdict.as_ref().map_or("FAILED".into(), Verdict::to_string)).collect();
        let name_width = shown.iter().map(|rule| rule.name().chars().count()).max().unwrap_or(0);
        let width = verdicts.iter().map(|verdict| verdict.chars().count()).max().unwrap_or(0);
        shown.into_iter().zip(verdicts).try_for_each(|(rule, verdict)| {
            let (name, tier, description) = (rule.name(), rule.tier(), rule.description());
            match names {
                [] => console::say(format_args!("{name:name_width$}  {tier:8}  {verdict:width$}  {description}")),
                _ => console::say(format_args!("; {}, {verdict}\n{rule}", rule.place())),
            }
        })
    }
}

/// The verdict of each rule of `shown`, or `None` if it fails. Stock rules have theirs on record, and
/// the others are checked now.
fn verdicts(rules: &RuleSet, shown: &[&Rule]) -> Vec<Option<Verdict>> {
    let mut others = rules.clone();
    others.retain(|rule| shown.iter().any(|other| other.name() == rule.name()) && Verdict::recorded(rule).is_none());
    let report = console::during("checking", || authoring::check(&others, &CheckOptions::default()));
    let checked = |rule: &Rule| report.rules.iter().find(|check| check.name == rule.name())?.verdict.clone();
    shown.iter().map(|rule| Verdict::recorded(rule).or_else(|| checked(rule))).collect()
}
