//! Running the programs on which a rule says that it must fire, or must not.

use crate::import::sexp::{Source, Span};
use crate::import::{LoadOptions, text};
use crate::ir::DType;
use crate::ir::regions::Function;
use crate::rules::{FloatTier, Rule, RuleSet};
use crate::saturate::{Saturation, Settings, Survey, saturate};
use crate::{Program, Result};

/// Examples are saturated as for 32-byte vectors, whatever the machine, so that they mean the same everywhere.
const PANEL_BYTES: usize = 64;

/// Saturates each example of `rule` under `context`. Gives them all, or tells what is wrong with the first that fails.
pub(super) fn run(rule: &Rule, context: &RuleSet) -> Result<Vec<Program>, String> {
    let (name, text) = &rule.0.file;
    let mut rules = context.clone();
    rules.put(rule);
    let tier = rule.tier().max(FloatTier::default());
    let settings =
        Settings { rules, tier, panel_bytes: Some(PANEL_BYTES), dot_bytes: Some(DType::U8), ..Settings::default() };
    let mut programs = Vec::new();
    for example in &rule.0.examples {
        let source = Source { name, text };
        let program = program(source, example.span).map_err(|error| error.to_string())?;
        let place = source.place(example.span);
        match (example.fires, fires(rule, &program, &settings).map_err(|error| error.at(&place).to_string())?) {
            (true, false) => return Err(format!("{place}: the rule must fire on this example, but does not")),
            (false, true) => return Err(format!("{place}: the rule must not fire on this example, but does")),
            _ => programs.push(program),
        }
    }
    Ok(programs)
}

/// The regions of the examples of `rule`, saturated without it.
pub(super) fn saturated_without(rule: &Rule) -> Vec<Saturation> {
    let (name, text) = &rule.0.file;
    let mut settings = Settings { panel_bytes: Some(PANEL_BYTES), dot_bytes: Some(DType::U8), ..Settings::default() };
    settings.rules.retain(|other| other.name() != rule.name());
    let programs = rule.0.examples.iter().filter_map(|example| program(Source { name, text }, example.span).ok());
    programs.flat_map(|program| saturated(&program, &settings).unwrap_or_default()).collect()
}

fn saturated(program: &Program, settings: &Settings) -> Result<Vec<Saturation>> {
    let settings = Settings { survey: Survey::new(program).into(), ..settings.clone() };
    Function::new(program).regions.iter().map(|region| saturate(region, &settings)).collect()
}

fn program(source: Source<'_>, span: Span) -> Result<Program> {
    // Blanks in the place of what comes before keep the lines and columns of errors right.
    let before = source.text[..span.start].trim_start_matches('\u{feff}').chars();
    let blanks: String = before.map(|c| if matches!(c, '\n' | '\r') { c } else { ' ' }).collect();
    text::parse(&(blanks + &source.text[span.start..span.end]), source.name, &LoadOptions::default())
}

fn fires(rule: &Rule, program: &Program, settings: &Settings) -> Result<bool> {
    let mut stats = saturated(program, settings)?.into_iter().flat_map(|saturation| saturation.rules);
    Ok(stats.any(|stats| stats.name == rule.name() && stats.matches > 0))
}
