//! Importing a model whose dimensions have ranges.
//!
//! Shape arithmetic is followed as [`Size`]s. Other operators read shapes as the plain numbers of an example, and
//! the builder guesses which sizes those stand for. So the model is imported twice, with one example above its
//! ranges and one of small numbers. If a number from the example reached the program, the two differ, and the
//! model is refused with the node that did it.

mod arithmetic;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use arithmetic::Arithmetic;

use super::proto;
use crate::error::bail;
use crate::import::LoadOptions;
use crate::ir::{Builder, Dim, Program, Size};
use crate::{Error, Result};

/// An example has no smaller prime factor, since the fixed lengths of models seldom have a larger one.
const LEAST_FACTOR: usize = 11;

/// One import of a model.
pub(super) struct Attempt {
    pub outcome: Result<Program>,
    /// The first two sizes that had to be equal, and were not.
    pub mismatch: Option<(Size, Size)>,
    /// Each of the model's nodes, after the number of operations that there were before it.
    pub places: Vec<(usize, String)>,
}

/// The ranged dimensions for one import.
#[derive(Default)]
pub(super) struct Dims {
    /// Each with the value that it has in the example.
    declared: Vec<(Dim, usize)>,
    /// Those that the model needs to equal a size over the others.
    defined: BTreeMap<usize, Size>,
}

impl Dims {
    /// Declares the dimensions, and gives the size of each name.
    pub fn declare(&self, b: &mut Builder) -> Result<BTreeMap<&str, Size>> {
        let mut sizes = BTreeMap::new();
        for (number, (dim, example)) in self.declared.iter().enumerate() {
            let own = b.dim_with_example(dim.clone(), *example)?;
            sizes.insert(&*dim.name, self.defined.get(&number).cloned().unwrap_or(own));
        }
        Ok(sizes)
    }

    /// Makes one of two sizes the other, if it is a dimension by itself. Exporters often give one length two names.
    fn unify(&mut self, (a, b): (Size, Size)) -> bool {
        for (number, (dim, _)) in self.declared.iter().enumerate().rev() {
            let own = Size::of_dim(number, dim);
            let other = if own == a { &b } else { &a };
            let is_free = !self.defined.values().chain([other]).any(|size| size.uses(number));
            if (own == a || own == b) && is_free && other.is_ranged() && !self.defined.contains_key(&number) {
                self.defined.insert(number, other.clone());
                return true;
            }
        }
        false
    }

    /// Gives each dimension an example from `start` up, so that no two lengths are equal by chance.
    fn choose_examples(&mut self, mut taken: BTreeSet<usize>, start: impl Fn(&Dim) -> usize) {
        let is_rough = |number: usize| {
            let rest = (2..LEAST_FACTOR).fold(number, |rest, factor| {
                std::iter::successors(Some(rest), |rest| rest.is_multiple_of(factor).then_some(rest / factor))
                    .last()
                    .unwrap_or(rest)
            });
            rest > 1
        };
        let mut chosen: Vec<usize> = Vec::new();
        for (dim, example) in &mut self.declared {
            let is_apart = |&number: &usize| {
                let mut sums = chosen.iter().rev().take(3).map(|other| other + number);
                (2..LEAST_FACTOR).all(|factor| !number.is_multiple_of(factor))
                    && !taken.contains(&number)
                    && sums.all(|sum| is_rough(sum) && !taken.contains(&sum))
            };
            *example = (start(dim).max(LEAST_FACTOR)..).find(is_apart).unwrap_or(dim.high);
            taken.extend(chosen.iter().map(|other| other + *example).chain([*example]));
            chosen.push(*example);
        }
    }
}

/// The program of `graph` for all of the ranges in `options`, where `attempt` imports it for some examples.
pub(super) fn import(
    graph: &proto::Graph,
    options: &LoadOptions,
    attempt: impl Fn(&Dims) -> Attempt,
) -> Result<Program> {
    let mut dims = Dims::default();
    for (name, range) in options.ranges.iter().filter(|(_, range)| range.start() != range.end()) {
        dims.declared.push((Dim::new(name, range.clone())?, 0));
    }
    let stated = graph.inputs.iter().filter_map(|info| info.dims()).flatten().filter_map(|dim| dim.value);
    let stored = graph.initializers.iter().flat_map(|tensor| tensor.dims.iter().copied());
    let mut fixed: BTreeSet<usize> = stated.chain(stored).filter_map(|length| length.try_into().ok()).collect();
    fixed.extend(options.dims.values());

    dims.choose_examples(fixed.clone(), |dim| dim.high + 1);
    let mut first = attempt(&dims);
    while first.outcome.is_err() && first.mismatch.clone().is_some_and(|pair| dims.unify(pair)) {
        first = attempt(&dims);
    }
    let program = first.outcome?;
    fixed.extend(dims.declared.iter().map(|(_, example)| example));
    dims.choose_examples(fixed, |dim| dim.low);
    let other = attempt(&dims).outcome?;
    if program == other {
        return Ok(program);
    }
    let differs = |&index: &usize| {
        let value = crate::Value(index as u32);
        let weight = |program: &'_ Program| match program.nodes.get(index).map(|node| &node.kind) {
            Some(crate::ir::NodeKind::Op(crate::ir::Op::Weight(number, _))) => Some(program.weights[*number].clone()),
            _ => None,
        };
        program.nodes.get(index) != other.nodes.get(index)
            || program.ranges.shapes.get(&value) != other.ranges.shapes.get(&value)
            || weight(&program) != weight(&other)
    };
    let index = (0..program.nodes.len()).find(differs).unwrap_or(program.nodes.len());
    let Some((_, place)) = first.places.iter().rfind(|(before, _)| *before <= index) else {
        return Err(Error::internal("two imports of a model differ before its first node"));
    };
    bail!(Unsupported, "{place}: it needs the length of a ranged axis when optimizing");
}
