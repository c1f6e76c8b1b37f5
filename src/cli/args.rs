//! The flags that subcommands share: how a program is read, which rules apply, and how it is optimized.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use eggja::experiment;
use eggja::import::{self, LoadOptions};
use eggja::rules::{FloatTier, RuleSet};
use eggja::saturate::{Realize, SaturationBudget};
use eggja::{
    Backend, Emitter, Error, ErrorKind, FutharkExtConfig, FutharkVersion, Machine, Observer, Options, Program, Result,
    Strategy, WeightType, extract,
};

use super::{console, units};

/// One program, and how it is read.
#[derive(clap::Args)]
pub struct ProgramArgs {
    /// A .eggja or ONNX file
    #[arg(value_name = "PROGRAM")]
    pub path: PathBuf,
    #[command(flatten)]
    pub load: LoadArgs,
}

impl ProgramArgs {
    pub fn load(&self) -> Result<Program> {
        load(&self.path, &self.load.options()?)
    }

    /// `error`, said of this program.
    pub fn blame(&self, error: Error) -> Error {
        console::blame(self.path.display(), error.kind(), error)
    }
}

pub fn load(path: &Path, options: &LoadOptions) -> Result<Program> {
    console::during(format_args!("reading {}", path.display()), || import::load(path, options))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the program")]
pub struct LoadArgs {
    /// Bind a symbolic dimension, or give it a range such as tokens=1..512, all of which one build then serves
    #[arg(long, value_name = "NAME=N|NAME=LOW..HIGH", value_parser = parse_dim)]
    pub dim: Vec<(String, RangeInclusive<usize>)>,
    /// A folder of NAME.npy or input_N.pb; it binds dimensions, and inputs that decide a shape
    #[arg(long, value_name = "DIR")]
    pub inputs: Option<PathBuf>,
    /// Let the program overwrite this input, or all that match a pattern such as 'past_*'
    #[arg(long, value_name = "NAME")]
    pub donate: Vec<String>,
}

impl LoadArgs {
    pub fn options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::default();
        for (name, range) in &self.dim {
            if let Some((_, other)) = self.dim.iter().find(|(own, other)| own == name && other != range) {
                let [one, other] = [range, other].map(|range| match (range.start(), range.end()) {
                    (low, high) if low == high => low.to_string(),
                    (low, high) => format!("{low}..{high}"),
                });
                return Err(Error::new(ErrorKind::Invalid, format!("`--dim {name}` is both {one} and {other}")));
            }
            if range.start() == range.end() {
                options.dims.insert(name.clone(), *range.start());
            } else {
                options.ranges.insert(name.clone(), range.clone());
            }
        }
        options.inputs = self.inputs.as_ref().map(import::read_inputs).transpose()?.unwrap_or_default();
        options.donations.clone_from(&self.donate);
        Ok(options)
    }
}

fn parse_dim(text: &str) -> Result<(String, RangeInclusive<usize>), &'static str> {
    let dim = text.rsplit_once('=').and_then(|(name, range)| {
        let (low, high) = range.split_once("..").unwrap_or((range, range));
        Some((name.trim().into(), low.trim().parse().ok()?..=high.trim().parse().ok()?))
    });
    dim.ok_or("expected a name and a whole number or a range, such as batch=8 or batch=1..8")
}

fn parse_size(text: &str) -> Result<(String, usize), &'static str> {
    match parse_dim(text) {
        Ok((name, range)) if range.start() == range.end() => Ok((name, *range.start())),
        _ => Err("expected a name and a whole number, such as batch=8"),
    }
}

/// A parser for one of `choices`, which help and completions list.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&choice| name(choice)))
        .try_map(move |word| choices.iter().copied().find(|&choice| name(choice) == word).ok_or("not a choice"))
}

#[derive(clap::Args, Clone, PartialEq)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// Add the rules in a file, or in a folder's .rules files
    #[arg(long, value_name = "PATH")]
    pub rules: Vec<PathBuf>,
    /// Leave out the stock rules
    #[arg(long)]
    pub no_default_rules: bool,
    /// Leave out the rule of this name
    #[arg(long, value_name = "NAME")]
    pub disable_rule: Vec<String>,
}

impl RuleArgs {
    /// A stock rule is disabled before any file is read, so that a file can replace it.
    pub fn rule_set(&self) -> Result<RuleSet> {
        let mut rules = if self.no_default_rules { RuleSet::empty() } else { RuleSet::stock() };
        let mut names = std::collections::BTreeSet::from_iter(&self.disable_rule);
        names.retain(|name| rules.disable(name).is_err());
        self.rules.iter().try_for_each(|path| rules.add_path(path))?;
        for name in names {
            rules.disable(name).or_else(|error| RuleSet::stock().get(name).map(drop).map_err(|_| error))?;
        }
        Ok(rules)
    }
}

/// Everything in [`Options`].
#[derive(clap::Args, Clone, PartialEq)]
#[command(next_help_heading = "Optimizing")]
pub struct OptimizerArgs {
    /// How buffers are chosen
    #[arg(long, default_value_t = Strategy::Saturate, value_parser = one_of(Strategy::ALL, Strategy::name))]
    pub strategy: Strategy,
    /// The most memory that the plan may use beyond inputs and weights, such as 64MiB
    #[arg(long, value_name = "BYTES", value_parser = units::parse_bytes)]
    pub memory_limit: Option<usize>,
    /// The largest value to compute when optimizing; below it, cost decides
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().fold_limit, value_parser = units::parse_bytes)]
    pub fold_limit: usize,
    /// Also give the cost and memory where a ranged dimension has this value; `run` draws inputs of that size
    #[arg(long, value_name = "NAME=N", value_parser = parse_size)]
    pub at: Vec<(String, usize)>,
    /// Which values are always stored
    #[arg(long, value_name = "POLICY", default_value_t, value_parser = one_of(Realize::ALL, Realize::name))]
    pub realize: Realize,
    /// The loosest tier of rule that may fire
    #[arg(long, value_name = "TIER", default_value_t, value_parser = one_of(FloatTier::ALL, FloatTier::name))]
    pub float_tier: FloatTier,
    /// Round the large weights to this type; `run` reports the error that this makes
    #[arg(long, value_name = "TYPE", value_parser = one_of(WeightType::ALL, WeightType::name))]
    pub weights: Option<WeightType>,
    /// The cost model: roofline, traffic, kernels, measured, or a model file [default: roofline]
    // Only `cost compare` lets it be repeated.
    #[arg(long, value_name = "NAME|FILE", action = clap::ArgAction::Set)]
    pub cost: Vec<String>,
    /// A JSON file that says how the machine differs from this one, and bounds its locals and its arena
    #[arg(long, value_name = "FILE")]
    pub target: Option<PathBuf>,
    /// The threads to run on [default: all], and to plan for [default: 2; for native code on this machine, all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The width of a vector register [default: this machine's]
    #[arg(long, value_name = "N", value_parser = PossibleValuesParser::new(["16", "32", "64"]).try_map(|n| n.parse::<usize>()))]
    pub vector_bytes: Option<usize>,
    /// The nodes that one rule may add, beyond a share for each operation
    #[arg(long, value_name = "N", default_value_t = SaturationBudget::default().nodes)]
    pub node_limit: usize,
    /// In how many iterations one rule may change the e-graph
    #[arg(long, value_name = "N", default_value_t = SaturationBudget::default().iterations)]
    pub iteration_limit: usize,
    /// The steps that selection may search for
    #[arg(long, value_name = "STEPS")]
    pub selection_work: Option<u64>,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub futhark: FutharkArgs,
}

impl OptimizerArgs {
    pub fn options(&self) -> Result<Options> {
        self.options_with(Ok)
    }

    pub fn options_for(&self, emitter: Emitter) -> Result<Options> {
        self.options_with(|mut options| {
            options.emitter = emitter;
            Ok(options)
        })
    }

    /// The options once `settle` has chosen their emitter and machine, which the cost model is then made for.
    pub fn options_with(&self, settle: impl FnOnce(Options) -> Result<Options>) -> Result<Options> {
        let mut options = Options::default();
        options.strategy = self.strategy;
        options.rules = self.rules.rule_set()?;
        options.float_tier = self.float_tier;
        options.weights = self.weights;
        options.realize = self.realize;
        options.memory_limit = self.memory_limit;
        options.fold_limit = self.fold_limit;
        options.report_at = self.at.iter().cloned().collect();
        options.futhark = self.futhark.config();
        options.machine = self.target.as_ref().map(Machine::read).transpose()?.unwrap_or_default();
        options.threads = self.threads.map(usize::from);
        options.vector_bytes = self.vector_bytes;
        options.saturation.nodes = self.node_limit;
        options.saturation.iterations = self.iteration_limit;
        options.selection = self.selection_work.into_iter().fold(options.selection, extract::Budget::work);
        let mut options = settle(options)?;
        options.cost = self.cost.first().map(|name| experiment::model(name, &options)).transpose()?;
        Ok(options)
    }

    /// Whether these are what no flag at all gives.
    pub fn is_default(&self) -> bool {
        let bare = <Self as clap::Args>::augment_args(clap::Command::new("eggja")).try_get_matches_from(["eggja"]);
        bare.and_then(|bare| <Self as clap::FromArgMatches>::from_arg_matches(&bare)).is_ok_and(|bare| bare == *self)
    }
}

/// Does `work` with `options` that show the optimizer's progress on a terminal.
pub fn watched<T>(options: &Options, work: impl FnOnce(&Options) -> T) -> T {
    let (spinner, mut options) = (console::spinner("optimizing"), options.clone());
    if !spinner.is_hidden() {
        let line = spinner.clone();
        options.progress = Some(Observer::new(move |at| line.set_message(format!("{} {}", at.phase, at.detail))));
    }
    let result = work(&options);
    spinner.finish_and_clear();
    result
}

/// One flag for each field of [`FutharkExtConfig`].
#[derive(clap::Args, Clone, PartialEq)]
#[command(next_help_heading = "Futhark")]
pub struct FutharkArgs {
    /// The back end, which picks the code forms and the cost model
    #[arg(long, alias = "backend-target", default_value_t = Backend::Multicore)]
    #[arg(value_parser = one_of(Backend::ALL, Backend::name))]
    pub backend: Backend,
    /// The compiler generation to write for [default: 0.25; for `run`, the installed one]
    #[arg(long, value_name = "VERSION")]
    pub target_version: Option<FutharkVersion>,
    /// Keep Futhark's checks even where bounds are proven
    #[arg(long)]
    pub emit_safety_checks: bool,
    /// Inline kernels of at most this many scalar operations in all
    #[arg(long, value_name = "N", default_value_t = FutharkExtConfig::default().inline_threshold)]
    pub inline_threshold: usize,
    /// The shortest axis that gets the lane-split or register-tiled form
    #[arg(long, value_name = "N", default_value_t = FutharkExtConfig::default().vectorize_threshold)]
    pub vectorize_threshold: usize,
    /// Write each kernel's source operations, cost and access patterns as comments
    #[arg(long)]
    pub emit_comments: bool,
    /// Use short generated names instead of readable ones
    #[arg(long)]
    pub mangle_names: bool,
}

/// The first of the flags of [`FutharkArgs`] that a subcommand was given, even with its default value.
pub fn futhark_flag(matches: &clap::ArgMatches) -> Option<String> {
    let flags = <FutharkArgs as clap::Args>::augment_args(clap::Command::new("eggja"));
    let is_given = |flag: &&clap::Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    Some(format!("--{}", flags.get_arguments().find(is_given)?.get_long()?))
}

/// Refuses what [`futhark_flag`] found, for a subcommand that does something else `instead`.
pub fn refuse_futhark_flag(flag: Option<&str>, instead: &str) -> Result<()> {
    let Some(flag) = flag else { return Ok(()) };
    Err(Error::new(ErrorKind::Invalid, format!("`{flag}` is for Futhark, which `eggja optimize` writes; {instead}")))
}

impl FutharkArgs {
    fn config(&self) -> FutharkExtConfig {
        FutharkExtConfig {
            target_version: self.target_version.unwrap_or_default(),
            emit_safety_checks: self.emit_safety_checks,
            inline_threshold: self.inline_threshold,
            vectorize_threshold: self.vectorize_threshold,
            emit_comments: self.emit_comments,
            mangle_names: self.mangle_names,
            backend_target: self.backend.name().into(),
        }
    }
}

/// The flag of the commands that build.
#[derive(clap::Args)]
pub struct CompilerArgs {
    /// The C compiler [default: clang, or else gcc]
    #[arg(long, value_name = "COMMAND")]
    pub cc: Option<String>,
}
