//! Planning a ranged program at a few sizes, since no one schedule suits both one token and hundreds.
//!
//! Each schedule has room for a box of the ranges that starts at their least values. One always has room for all.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Optimized, optimize};
use crate::ir::{NodeKind, Op, Program, Size, Value};
use crate::{Error, Options, Result};

/// Each schedule adds to the time of a build.
const MOST_SCHEDULES: usize = 6;
/// The sizes that a dimension is planned for are at most this many times apart.
const SPACING: f64 = 8.0;
/// A schedule serves sizes of down to this share of its work well enough.
const WELL_SERVED: f64 = 0.4;
/// The most boxes that are compared.
const MOST_BOXES: usize = 256;

/// The plans of `program`: one if it is static. The first has room for all sizes.
pub(crate) fn schedules(program: &Program, options: &Options) -> Result<Vec<Optimized>> {
    if !program.is_ranged() {
        return Ok(vec![optimize(program, options)?]);
    }
    // A smaller schedule may have no room for the size that a report is asked for.
    let unreported = Options { report_at: Default::default(), ..options.clone() };
    let options_of = |number: usize| if number == 0 { options } else { &unreported };
    let (boxes, next) = (boxes(program), AtomicUsize::new(0));
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let own = numbers.map_while(|number| Some((number, boxes.get(number)?)));
        Vec::from_iter(own.map(|(number, bounds)| {
            (number, program.padded(bounds).and_then(|padded| optimize(&padded, options_of(number))))
        }))
    };
    // Timing candidates needs the machine to itself, and an observer expects one thread.
    let is_alone = options.progress.is_some() || options.cost.is_some();
    let threads = if is_alone { 1 } else { options.threads.unwrap_or(1).min(boxes.len()) };
    let mut done = std::thread::scope(|scope| {
        let others =
            Vec::from_iter((1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok()));
        let mut done = work();
        for other in others {
            done.extend(other.join().map_err(|_| Error::internal("an optimizing thread panicked"))?);
        }
        Ok::<_, Error>(done)
    })?;
    done.sort_by_key(|&(number, _)| number);
    done.into_iter().map(|(_, optimized)| optimized).collect()
}

/// The bounds to plan for. Each is the one that most lessens, over a grid of sizes, how much larger than a size
/// its least box is.
pub(crate) fn boxes(program: &Program) -> Vec<Vec<i64>> {
    let (whole, amounts) = (program.whole_bounds(), amounts(program));
    let work = |point: &[i64]| {
        amounts
            .iter()
            .map(|factors| factors.iter().map(|size| size.at(point).max(1) as f64).product::<f64>())
            .sum::<f64>()
    };
    let mut grid = vec![whole.clone()];
    for (number, dim) in program.dims().iter().enumerate() {
        let with = |point: &[i64], value: usize| {
            [&point[..number], &[(value - dim.low) as i64], &point[number + 1..]].concat()
        };
        let ratio = dim.high as f64 / dim.low.max(1) as f64;
        let steps = ratio.log(SPACING).ceil().max(1.0);
        let (mut values, mut above) = (Vec::new(), work(&whole));
        for step in 1..=steps as usize {
            let value = (dim.high as f64 / ratio.powf(step as f64 / steps)).round() as usize;
            let value = if value > dim.low { value.next_power_of_two().min(dim.high) } else { dim.low };
            if work(&with(&whole, value)) < WELL_SERVED * above {
                above = work(&with(&whole, value));
                values.push(value);
            }
        }
        if grid.len() * (values.len() + 1) <= MOST_BOXES {
            grid.extend(Vec::from_iter(grid.iter().flat_map(|point| values.iter().map(|&value| with(point, value)))));
        }
    }
    let works = Vec::from_iter(grid.iter().map(|point| work(point).max(1.0).ln()));
    // For each point, the logarithm of the work of its least box so far.
    let (mut served, mut chosen) = (vec![works[0]; grid.len()], vec![0]);
    let holds = |outer: usize, inner: usize| grid[inner].iter().zip(&grid[outer]).all(|(own, most)| own <= most);
    while chosen.len() < MOST_SCHEDULES.min(grid.len()) {
        let gain = |outer: usize| {
            (0..grid.len())
                .filter(|&inner| holds(outer, inner))
                .map(|inner| (served[inner] - works[outer]).max(0.0))
                .sum::<f64>()
        };
        let others = (0..grid.len()).filter(|other| !chosen.contains(other));
        let Some(best) = others.max_by(|&a, &b| gain(a).total_cmp(&gain(b))) else { break };
        (0..grid.len())
            .filter(|&inner| holds(best, inner))
            .for_each(|inner| served[inner] = served[inner].min(works[best]));
        chosen.push(best);
    }
    chosen.into_iter().map(|number| grid[number].clone()).collect()
}

/// For each operation that computes, the sizes whose product is its number of steps.
fn amounts(program: &Program) -> Vec<Vec<Size>> {
    let needed = program.needed(program.outputs.iter().map(|&(_, value)| value));
    let mut amounts = Vec::new();
    for (node, index) in program.nodes.iter().zip(0..).filter(|&(_, index)| needed[index as usize]) {
        let NodeKind::Op(op) = &node.kind else { continue };
        let mut sizes = program.sizes(Value(index));
        match op {
            Op::Contract(spec) => {
                let labelled = spec.left.iter().zip(program.sizes(node.args[0]));
                sizes.extend(labelled.filter(|(label, _)| **label >= spec.rank).map(|(_, size)| size));
            }
            _ if op.is_fold() => sizes = program.sizes(node.args[0]),
            _ if op.is_leaf() || matches!(op, Op::View(_)) => continue,
            _ => {}
        }
        amounts.push(sizes);
    }
    amounts
}
