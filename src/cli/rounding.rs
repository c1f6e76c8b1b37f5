//! What `--weights` does to a program's outputs.

use std::fmt::Write;

use eggja::run::PlanEngine;
use eggja::{Options, Program, Result, Tensor, WeightType};

use super::args::{self, ProgramArgs};
use super::{console, units};

/// A line for each output: how far its `rounded` value is from the `exact` one.
pub fn report(to: WeightType, names: &[String], rounded: &[Tensor], exact: &[Tensor]) -> String {
    let mut text = format!("rounding the weights to {to} changes");
    for (name, (rounded, exact)) in names.iter().zip(rounded.iter().zip(exact)) {
        let _ = write!(text, "\n  {}: {}", name.replace(char::is_control, "\u{fffd}"), change(rounded, exact));
    }
    text
}

fn change(rounded: &Tensor, exact: &Tensor) -> String {
    let pairs =
        || rounded.scalars().zip(exact.scalars()).filter(|(a, b)| a != b).map(|(a, b)| (a.to_f64(), b.to_f64()));
    if !exact.dtype().is_float() {
        return format!("in {} of {} elements", pairs().count(), exact.ty().elements());
    }
    let errors = || pairs().filter(|(a, b)| !(a.is_nan() && b.is_nan())).map(|(a, b)| (a - b).abs());
    let squares: f64 = exact.scalars().map(|x| x.to_f64().powi(2)).filter(|square| square.is_finite()).sum();
    let Some(largest) = errors().max_by(f64::total_cmp) else { return "not at all".into() };
    let relative = (errors().map(|error| error * error).sum::<f64>() / squares).sqrt();
    format!("by {}% of its norm, and an element by at most {}", units::figure(100.0 * relative), units::figure(largest))
}

/// For a command that does not run the program itself: the report on the inputs that it was given, if any.
pub fn note(source: &ProgramArgs, program: &Program, options: &Options) -> Result<()> {
    let Some(to) = options.weights else { return Ok(()) };
    let Ok(inputs) = source.load.options()?.inputs.bind(program.inputs()) else {
        console::note("note: `--inputs DIR` with every input, or `eggja run`, shows the error that `--weights` makes");
        return Ok(());
    };
    let outputs = |weights: Option<WeightType>| {
        let mut options = options.clone();
        options.weights = weights;
        let optimized = args::watched(&options, |options| eggja::optimize(program, options))?;
        let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?;
        console::during("measuring the error", || engine.run(&inputs))
    };
    let (rounded, exact) = (outputs(Some(to)), outputs(None));
    let names = Vec::from_iter(program.outputs().map(|(name, _)| name.into()));
    let text = rounded.and_then(|rounded| Ok(report(to, &names, &rounded, &exact?)));
    console::note(text.map_err(|error| source.blame(error))?);
    Ok(())
}
