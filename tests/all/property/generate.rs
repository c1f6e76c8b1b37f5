//! Random programs: runs of steps, `if` and `loop` around them, outputs and donations.

use std::cell::RefCell;
use std::ops::Range;

use eggja::{BinaryOp, Builder, DType, ReduceOp, Result, Scalar, Tensor, UnaryOp, Value};
use fastrand::Rng;

use super::case::Case;
use super::pool::{Facts, Item, Pool};
use super::steps::{self, STEPS};

/// One program that holds an independent part for each seed. A seed draws the same part in any company.
pub fn generate(seeds: Range<u64>) -> Case {
    let (mut b, mut inputs, mut donated) = (Builder::new(), Vec::new(), Vec::new());
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let max_elements = [60, 600, 600, 3000, 3000, 20_000][rng.usize(..6)];
        let first = inputs.len();
        let mut pool = Pool { rng, items: Vec::new(), ends: Vec::new(), inputs, max_elements, depth: 0 };
        part(&mut pool, &mut b, seed).unwrap_or_else(|error| panic!("seed {seed} draws an invalid program: {error}"));
        donated.extend((first..pool.inputs.len()).filter(|_| pool.one_in(3)));
        inputs = pool.inputs;
    }
    let mut program = b.finish().unwrap();
    donated.into_iter().for_each(|number| program.donate(&format!("in{number}")).unwrap());
    Case { program, inputs }
}

fn part(p: &mut Pool, b: &mut Builder, seed: u64) -> Result<()> {
    let first = steps::leaf(p, b)?;
    p.keep(b, first)?;
    let length = p.rng.usize(2..20);
    run(p, b, length)?;
    let mut outputs = Vec::from_iter(p.items.last().map(|item| item.value));
    for item in [p.items.clone(), p.ends.clone()].concat() {
        outputs.extend(p.one_in(6).then_some(item.value));
    }
    outputs.into_iter().enumerate().try_for_each(|(number, value)| b.output(&format!("out{seed}.{number}"), value))
}

fn run(p: &mut Pool, b: &mut Builder, length: usize) -> Result<()> {
    let weighted: Vec<_> = STEPS.iter().flat_map(|&(weight, step)| std::iter::repeat_n(step, weight)).collect();
    for _ in 0..length {
        let results = match p.rng.usize(..32) {
            0 if p.depth < 2 => branch(p, b)?,
            1 if p.depth < 2 => repeat(p, b)?,
            _ => vec![p.pick(&weighted)(p, b)?],
        };
        results.into_iter().try_for_each(|item| p.keep(b, item))?;
    }
    Ok(())
}

/// Runs a few steps in a scope of their own that starts with `given`, and then `finish`.
fn body<T>(
    p: &mut Pool,
    b: &mut Builder,
    given: Vec<Item>,
    finish: impl FnOnce(&mut Pool, &mut Builder) -> Result<T>,
) -> Result<T> {
    let (items, ends, length) = (p.items.len(), p.ends.len(), p.rng.usize(..6));
    p.depth += 1;
    p.items.extend(given);
    run(p, b, length)?;
    let results = finish(p, b)?;
    p.depth -= 1;
    p.items.truncate(items);
    p.ends.truncate(ends);
    Ok(results)
}

/// One or more finite values for control flow to pass on.
fn passengers(p: &mut Pool, b: &mut Builder) -> Result<Vec<Item>> {
    (0..p.pick(&[1, 1, 2, 3])).map(|_| p.operand(b, 2, |x| x.facts.finite)).collect()
}

/// A `bool` of rank 0: given, or computed from a value in scope.
fn condition(p: &mut Pool, b: &mut Builder) -> Result<Value> {
    let (Some(x), false) = (p.find(Item::is_exact), p.one_in(3)) else { return Ok(p.like(b, DType::Bool, &[])?.value) };
    let flat = b.reshape(x.value, &[x.elements()])?;
    let few = b.slice(flat, 0, 0, x.elements().min(2), 1)?;
    let largest = b.reduce(ReduceOp::Max, few, &[0])?;
    p.with_number(b, BinaryOp::Lt, largest, 1.0)
}

fn branch(p: &mut Pool, b: &mut Builder) -> Result<Vec<Item>> {
    let (condition, models) = (condition(p, b)?, passengers(p, b)?);
    let shared = RefCell::new((p, vec![Facts::FRESH; models.len()]));
    let side = |b: &mut Builder| {
        let (p, facts) = &mut *shared.borrow_mut();
        let results: Vec<Item> =
            body(p, b, Vec::new(), |p, b| models.iter().map(|x| p.like(b, x.dtype, &x.shape)).collect())?;
        facts.iter_mut().zip(&results).for_each(|(facts, result)| *facts = facts.either(result.facts));
        Ok(results.iter().map(|result| result.value).collect())
    };
    let results = b.branch(condition, side, side)?;
    let (p, facts) = shared.into_inner();
    results.into_iter().zip(facts).map(|(value, facts)| p.item(b, value, facts)).collect()
}

fn repeat(p: &mut Pool, b: &mut Builder) -> Result<Vec<Item>> {
    let mut models = passengers(p, b)?;
    let mut initial: Vec<Value> = models.iter().map(|x| x.value).collect();
    for model in &mut models {
        *model = p.item(b, model.value, model.facts.either(Facts { bound: 8.0, ..Facts::FRESH }))?;
    }
    let trips = p.pick(&[0, 1, 2, 3, 3, 4]);
    let limit = p.leaf(b, Tensor::scalar(Scalar::from_int(DType::I64, trips)))?;
    let (counted, conditional) = p.pick(&[(true, false), (true, false), (true, true), (false, true)]);
    if conditional {
        initial.push(if p.one_in(4) { condition(p, b)? } else { b.scalar(DType::Bool, 1.0)? });
    }
    let results = b.repeat(counted.then_some(limit), conditional.then_some(models.len()), &initial, |b, trip| {
        let mut given = vec![p.item(b, trip.counter, Facts::FRESH)?];
        given.extend(models.iter().zip(&trip.carried).map(|(model, &value)| Item { value, ..model.clone() }));
        body(p, b, given.clone(), |p, b| {
            let mut next = given[1..].iter().map(|carried| successor(p, b, carried)).collect::<Result<Vec<_>>>()?;
            if conditional {
                next.push(if counted { condition(p, b)? } else { b.binary(BinaryOp::Lt, trip.counter, limit)? });
            }
            Ok(next)
        })
    })?;
    Ok(models.into_iter().zip(results).map(|(model, value)| Item { value, ..model }).collect())
}

/// The next value of `carried`, made to keep the facts that the body assumed of it.
fn successor(p: &mut Pool, b: &mut Builder, carried: &Item) -> Result<Value> {
    let mut next = p.like(b, carried.dtype, &carried.shape)?;
    if p.one_in(2) {
        let op = if carried.dtype == DType::Bool { BinaryOp::Xor } else { BinaryOp::Add };
        let value = b.binary(op, next.value, carried.value)?;
        next = p.item(b, value, next.facts.plus(carried.facts))?;
    }
    match (carried.facts.grain, next.facts.grain) {
        _ if !carried.dtype.is_float() => return Ok(next.value),
        (Some(_), None) => return Ok(carried.value),
        (Some(wanted), Some(grain)) if grain < wanted => {
            next.value = b.unary(UnaryOp::Floor, next.value)?;
            next.facts.bound = next.facts.bound.ceil();
        }
        _ => {}
    }
    Ok(if next.facts.bound > carried.facts.bound { p.clamped(b, &next, 8.0)?.value } else { next.value })
}
