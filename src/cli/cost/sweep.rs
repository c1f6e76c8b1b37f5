//! `eggja cost sweep`.

use std::sync::Arc;

use eggja::cost::ModelFile;
use eggja::experiment::{self, Sweep};
use eggja::report::explain::Explanation;
use eggja::{Error, ErrorKind, Options, Program, Result, Saturated};

use super::{FormatArgs, check_writable, table};
use crate::cli::args::{self, OptimizerArgs, ProgramArgs};
use crate::cli::units;

/// Unless told otherwise, a parameter goes down and up by this factor.
const REACH: f64 = 100.0;

/// Vary the memory limit or one parameter of the model, and show where the chosen plan changes
#[derive(clap::Args)]
pub struct Args {
    /// What to vary: memory-limit, or a parameter of the roofline model such as launch or byte.2
    #[arg(long, value_name = "NAME", default_value = Sweep::MEMORY_LIMIT)]
    parameter: String,
    /// The first value [default: a hundredth of the model's; for memory, the least that fits]
    #[arg(long, value_name = "VALUE", requires = "to", value_parser = parse_value)]
    from: Option<f64>,
    /// The last value [default: a hundred times the model's; for memory, the cheapest plan's peak]
    #[arg(long, value_name = "VALUE", requires = "from", value_parser = parse_value)]
    to: Option<f64>,
    /// How many values to try
    #[arg(long, value_name = "N", default_value_t = 17, value_parser = clap::value_parser!(u16).range(2..=1000))]
    steps: u16,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
}

fn parse_value(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().or_else(|| Some(units::parse_bytes(text).ok()? as f64));
    value
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("expected a number, zero or more, or a size such as 64MiB")
}

pub fn run(args: &Args) -> Result<()> {
    args.format.html.iter().try_for_each(check_writable)?;
    let (sweep, explanations) = args::watched(&args.optimizer.options()?, |options| -> Result<_> {
        let program = args.program.load()?;
        let sweep = args.sweep(&program, options)?;
        let shown = sweep.points.iter().filter(|_| args.format.html.is_some());
        let explanations =
            shown.map(|point| args.explain(&program, options, point.from)).collect::<Result<Vec<_>>>()?;
        Ok((sweep, explanations))
    })?;
    args.format.show(&text(&sweep), &sweep.to_json(), &sweep.to_csv(), &sweep.to_html_explained(&explanations))
}

impl Args {
    fn model(&self, options: &Options) -> Result<ModelFile> {
        experiment::roofline(self.optimizer.cost.first().map_or("roofline", String::as_str), options)
    }

    /// Explains the plan that is chosen where the parameter has this `value`.
    fn explain(&self, program: &Program, options: &Options, value: f64) -> Result<Explanation> {
        let mut options = options.clone();
        if self.parameter == Sweep::MEMORY_LIMIT {
            options.memory_limit = Some(value as usize);
        } else {
            options.cost = Some(Arc::new(self.model(&options)?.with(&self.parameter, value)?));
        }
        eggja::explain(program, &options).map_err(|error| self.program.blame(error))
    }

    fn sweep(&self, program: &Program, options: &Options) -> Result<Sweep> {
        let (name, range, blame) = (&self.parameter, self.from.zip(self.to), |error| self.program.blame(error));
        let saturate = || Saturated::new(program, options).map_err(blame);
        if name == Sweep::MEMORY_LIMIT {
            let limits = range.map(|range| Vec::from_iter(self.values(range).map(|limit| limit.round() as usize)));
            return match limits {
                Some(limits) => Sweep::memory(&saturate()?, options, &limits).map_err(blame),
                None => Sweep::descend(&saturate()?, options, self.steps.into()).map_err(blame),
            };
        }
        let model = self.model(options)?;
        let own = model.parameters.parameter(name)?;
        let range = match range {
            Some(range) => range,
            None if own == 0.0 => {
                return Err(Error::new(ErrorKind::Invalid, format!("`{name}` is 0, so give --from and --to")));
            }
            None if model.parameters.with(name, own * REACH).is_err() => (0.0, 1.0),
            None => (own / REACH, own * REACH),
        };
        Sweep::parameter(&saturate()?, options, &model, name, &Vec::from_iter(self.values(range))).map_err(blame)
    }

    /// Values in equal ratios, or in equal steps if an end is 0.
    fn values(&self, (from, to): (f64, f64)) -> impl Iterator<Item = f64> {
        let inner = (0..self.steps - 1).map(move |step| f64::from(step) / f64::from(self.steps - 1));
        let at = move |share| if from * to > 0.0 { from * (to / from).powf(share) } else { from + (to - from) * share };
        inner.map(at).chain([to])
    }
}

fn text(sweep: &Sweep) -> String {
    let value = |value: f64| {
        if sweep.parameter == Sweep::MEMORY_LIMIT { units::bytes(value as u64) } else { units::figure(value) }
    };
    let mut rows = vec![
        [&sweep.parameter, "up to", "kernels", "items", "peak memory", "cost", "pareto"].map(String::from).to_vec(),
    ];
    for point in &sweep.points {
        rows.push(vec![
            value(point.from),
            value(point.to),
            point.kernels.to_string(),
            point.items.to_string(),
            units::bytes(point.peak_bytes as u64),
            units::figure(point.cost),
            if point.pareto { "yes" } else { "no" }.into(),
        ]);
    }
    table(&rows, 0)
        + &sweep.infeasible.map_or(String::new(), |at| format!("\nNo plan fits in memory at {}.", value(at)))
}
