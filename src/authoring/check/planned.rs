//! Running an aliasing rule through the planner, the plan verifier and the plan engine.
//!
//! Sharing memory changes no value by itself, so such a rule is tried in whole programs: with its
//! operands donated, with them dying, and with them still needed afterwards.

use fastrand::Rng;

use super::Counterexample;
use super::instance::Instances;
use super::sides::Sides;
use super::tape::Tape;
use crate::ir::{Builder, Op, Program, Value};
use crate::rules::lang::Head;
use crate::rules::{Rule, RuleSet};
use crate::run::PlanEngine;
use crate::{ErrorKind, Options, Result, import, mismatch, optimize};

/// How many instances are planned, of how many draws at most.
const INSTANCES: usize = 16;
const DRAWS: usize = 20_000;

/// What happens to an instance's operands in the program around it.
#[derive(Clone, Copy, PartialEq)]
enum Operands {
    Donated,
    Dying,
    StillNeeded,
}

pub(super) fn proposes_aliases(rule: &Rule) -> bool {
    rule.directions().iter().any(|way| way.production.builds(|head| head == Head::Alias))
}

/// Plans and runs `examples`, and programs around drawn instances, with `rule` as the only aliasing
/// rule. Tells how many of the plans shared memory.
pub(super) fn run(rule: &Rule, examples: Vec<Program>, seed: u64) -> Result<usize, Counterexample> {
    let mut options = Options { rules: RuleSet::stock(), float_tier: rule.tier(), ..Options::default() };
    options.rules.retain(|other| !proposes_aliases(other));
    options.rules.put(rule);
    let (mut rng, mut programs) = (Rng::with_seed(seed), examples);
    for direction in rule.directions() {
        let instances = Instances::new(&direction.production);
        let drawn = (0..DRAWS).filter_map(|_| Sides::new(&instances.draw(Tape::random(&mut rng)).ok()?));
        for sides in drawn.take(INSTANCES) {
            let ways = [Operands::Donated, Operands::Dying, Operands::StillNeeded];
            programs.extend(ways.into_iter().filter_map(|operands| around(&sides, operands).ok()));
        }
    }
    programs.iter().map(|program| plan(program, &options, seed)).sum()
}

/// A program that stores the left side, and reads it twice over to give its output.
fn around(sides: &Sides, operands: Operands) -> Result<Program> {
    let (mut b, mut values, mut stored) = (Builder::new(), Vec::<Value>::new(), Vec::new());
    for (number, step) in sides.steps[..sides.left_end].iter().enumerate() {
        values.push(match &step.op {
            _ if step.is_data() => {
                let input = b.input(&format!("x{number}"), step.ty.dtype, &step.ty.shape)?;
                let value = if operands == Operands::Donated { input } else { b.pin(input)? };
                stored.push(value);
                value
            }
            Op::View(map) => b.view(values[step.args[0]], map.clone())?,
            op => b.apply(op.clone(), &step.args.iter().map(|&arg| values[arg]).collect::<Vec<_>>())?,
        });
    }
    let mut result = b.pin(values[sides.left])?;
    for _ in 0..2 {
        let flat = b.reshape(result, &[sides.steps[sides.left].ty.elements()])?;
        let doubled = b.concat(&[flat, flat], 0)?;
        let count = sides.steps[sides.left].ty.elements();
        let turned = b.slice(doubled, 0, count.min(1), count, 1)?;
        result = b.pin(turned)?;
    }
    b.output("result", result)?;
    for (number, &value) in stored.iter().enumerate().filter(|_| operands == Operands::StillNeeded) {
        let flat = b.reshape(value, &[b.ty(value)?.elements()])?;
        let late = b.cast(result, b.ty(value)?.dtype)?;
        let joined = b.concat(&[flat, late], 0)?;
        b.output(&format!("kept{number}"), joined)?;
    }
    b.inputs_mut().iter_mut().for_each(|input| input.donated = operands == Operands::Donated);
    b.finish()
}

/// 1 if the program's plan shares memory, and 0 if not.
fn plan(program: &Program, options: &Options, seed: u64) -> Result<usize, Counterexample> {
    let Ok((wanted, inputs)) =
        import::draw_inputs(program, seed).and_then(|inputs| Ok((program.run(&inputs)?, inputs)))
    else {
        return Ok(0);
    };
    let failure = |reason: String, right: String| Counterexample {
        reason,
        bindings: Vec::new(),
        left: format!("{wanted:?}"),
        right,
        program: program.to_string(),
    };
    let outcome = optimize(program, options).and_then(|optimized| {
        let shares = optimized.plan().placements().iter().any(|placement| placement.alias.is_some());
        Ok((PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?.run(&inputs)?, shares))
    });
    match outcome {
        Ok((got, shares)) => match mismatch(&got, &wanted) {
            Some(why) => Err(failure(format!("its plan gives another answer: {why}"), format!("{got:?}"))),
            None => Ok(shares.into()),
        },
        Err(error) if error.kind() == ErrorKind::Limit => Ok(0),
        Err(error) => Err(failure(format!("its plan is refused: {error}"), "an error".into())),
    }
}
