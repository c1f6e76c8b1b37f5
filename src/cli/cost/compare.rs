//! `eggja cost compare` and `eggja cost kernels`, which build the same plans.

use std::path::PathBuf;
use std::sync::Arc;

use eggja::cost::CostModel;
use eggja::experiment::{self, Bench, Comparison, KernelTimes, Measured, Score};
use eggja::{Options, Program, Result, Tensor, import};

use super::{EngineArgs, FormatArgs, blame, check_writable, percent, read_programs, table, watched};
use crate::cli::args::{LoadArgs, OptimizerArgs};
use crate::cli::{console, units};

/// Time good and bad plans of each program, and score each --cost model against the times
#[derive(clap::Args)]
#[command(mut_arg("cost", |cost| cost.action(clap::ArgAction::Append).help("A cost model to score; may be repeated [default: roofline]")))]
pub struct CompareArgs {
    #[command(flatten)]
    format: FormatArgs,
    /// Check each plan against the reference engine, and not just against the other plans
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    trial: TrialArgs,
}

/// Time the kernels of good and bad plans, each on its own, and print their features as CSV
#[derive(clap::Args)]
pub struct KernelsArgs {
    #[command(flatten)]
    trial: TrialArgs,
}

#[derive(clap::Args)]
struct TrialArgs {
    /// .eggja or ONNX files
    #[arg(value_name = "PROGRAM", required = true)]
    programs: Vec<PathBuf>,
    /// How many plans of each program to build
    #[arg(long, value_name = "N", default_value_t = Bench::DEFAULT_PLANS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    plans: u16,
    /// Draw plans that are predicted at most this many times dearer than the pick
    #[arg(long, value_name = "FACTOR", default_value_t = Bench::DEFAULT_WITHIN, value_parser = parse_factor)]
    within: f64,
    /// The seed of the drawn plans and inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| *factor >= 1.0).ok_or("expected a number, 1 or more")
}

/// All that a trial needs, read before anything is built, so that bad input costs no time.
struct Trial {
    bench: Bench,
    options: Options,
    models: Vec<Arc<dyn CostModel>>,
    programs: Vec<(String, Program)>,
    given: Option<import::Inputs>,
    seed: u64,
}

impl TrialArgs {
    fn read(&self) -> Result<Trial> {
        // The models are made below, once the engine is known.
        let without_cost = OptimizerArgs { cost: Vec::new(), ..self.optimizer.clone() };
        let (mut options, load) = (without_cost.options()?, self.load.options()?);
        let programs = read_programs(&self.programs, &load)?;
        let bench = self.engine.bench(&mut options)?.plans(self.plans.into()).within(self.within).seed(self.seed);
        options.futhark.target_version =
            self.optimizer.futhark.target_version.unwrap_or(options.futhark.target_version);
        let names = if self.optimizer.cost.is_empty() { &["roofline".into()] } else { &self.optimizer.cost[..] };
        let model = |name: &String| match &name[..] {
            // It must time with the same C compiler as the plans that it is judged by.
            "measured" => Ok(Arc::new(Measured::new(bench.clone(), &options)?) as _),
            _ => experiment::model(name, &options),
        };
        let models = names.iter().map(model).collect::<Result<Vec<_>>>()?;
        options.cost = Some(models[0].clone());
        let given = self.load.inputs.is_some().then_some(load.inputs);
        Ok(Trial { bench, options, models, programs, given, seed: self.seed })
    }
}

impl Trial {
    fn inputs(&self, program: &Program) -> Result<Vec<Tensor>> {
        self.given
            .as_ref()
            .map_or_else(|| import::draw_inputs(program, self.seed), |given| given.bind(program.inputs()))
    }

    fn each<T>(&self, work: impl Fn(Bench, &str, &Program) -> Result<T>) -> Result<Vec<T>> {
        let one = |(name, program): &(String, Program)| {
            watched(self.bench.clone(), name.clone(), |bench| work(bench, name, program)).map_err(blame(name))
        };
        self.programs.iter().map(one).collect()
    }
}

pub fn compare(args: &CompareArgs) -> Result<()> {
    args.format.html.iter().try_for_each(check_writable)?;
    let trial = args.trial.read()?;
    let programs = trial.each(|bench, name, program| {
        bench.verify(args.verify).compare(name, program, &trial.inputs(program)?, &trial.models, &trial.options)
    })?;
    for program in programs.iter().filter(|program| program.plans.len() < args.trial.plans.into()) {
        console::note(format_args!("note: {}: found only {} distinct plans", program.name, program.plans.len()));
    }
    let comparison = Comparison::new(&trial.models, programs);
    args.format.show(&tables(&comparison), &comparison.to_json(), &comparison.to_csv(), &comparison.to_html())
}

pub fn kernels(args: &KernelsArgs) -> Result<()> {
    let (trial, mut all) = (args.trial.read()?, KernelTimes::default());
    let each = trial.each(|bench, name, program| bench.time_kernels(name, program, &trial.options))?;
    all.kernels.extend(each.into_iter().flat_map(|times| times.kernels));
    console::say(all.to_csv().trim_end())
}

fn tables(comparison: &Comparison) -> String {
    let correlation = |value: Option<f64>| value.map_or("none".into(), |value| format!("{value:.2}"));
    let regret = |value: Option<f64>| value.map_or("none".into(), percent);
    let row = |start: &[&str], rest: Vec<String>| start.iter().map(|&cell| cell.into()).chain(rest).collect::<Vec<_>>();
    let mut text = String::new();
    for program in &comparison.programs {
        let names = comparison.models.iter().map(|model| model.name.clone()).collect();
        let mut rows = vec![row(&["plan", "kernels", "peak memory", "measured ms"], names)];
        for (number, plan) in program.plans.iter().enumerate() {
            let (peak, time) = (units::bytes(plan.peak_bytes as u64), units::figure(plan.measured_ns * 1e-6));
            let costs = plan.predicted.iter().zip(&program.scores).map(|(&cost, score)| {
                format!("{}{}", if score.pick == number { "* " } else { "" }, units::figure(cost))
            });
            rows.push(row(
                &[&format!("{number} {}", plan.origin), &plan.kernels.to_string(), &peak, &time],
                costs.collect(),
            ));
        }
        let mut line = |name: &str, cell: &dyn Fn(&Score) -> String| {
            rows.push(row(&[name, "", "", ""], program.scores.iter().map(cell).collect()));
        };
        line("spearman", &|score| correlation(score.spearman));
        line("regret", &|score| percent(score.regret));
        line("near spearman", &|score| correlation(score.near_spearman));
        line("near regret", &|score| regret(score.near_regret));
        let noise = program.noise.as_ref().map_or(String::new(), |noise| format!("{noise}\n"));
        text += &format!("{}\n{}{noise}\n", program.name, table(&rows, 1));
    }
    let mut rows = vec![row(&["model", "spearman", "regret", "near spearman", "near regret"], Vec::new())];
    for model in &comparison.models {
        let near = [correlation(model.near_spearman), regret(model.near_regret)];
        rows.push([[model.name.clone(), correlation(model.spearman), regret(model.regret)].as_slice(), &near].concat());
    }
    text + &table(&rows, 1)
        + "\nA model's column holds its costs, and * marks its pick. Near plans are within twice the best time."
}
