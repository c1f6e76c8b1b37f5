//! The features of every kernel that search considers. Nothing is built.

use std::collections::BTreeSet;

use crate::cost::KernelFeatures;
use crate::pipeline::Menu;
use crate::{Options, Program, Result, Saturated};

/// A kernel that selection could choose, in its best schedule.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// The program that it is from.
    pub program: String,
    /// The name of the first buffer that it fills.
    pub result: String,
    /// Its operations, in order.
    pub operations: Vec<&'static str>,
    /// The box of the results that one work item writes.
    pub tile: Vec<usize>,
    /// Whether selection picks it.
    pub picked: bool,
    /// What it does, counted.
    pub features: KernelFeatures,
    /// Its cost under the model, with memory of its own for its results.
    pub predicted: f64,
}

/// Candidates, for studying or fitting a model.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Candidates {
    /// Those of each program and region in turn.
    pub all: Vec<Candidate>,
}

impl Candidates {
    /// Adds those of `program`, which is called `name`, under the model of `options` or its screen.
    pub fn add(&mut self, name: &str, program: &Program, options: &Options) -> Result<()> {
        let (saturated, profile, model) = (Saturated::new(program, options)?, options.profile()?, options.model()?);
        let menu = Menu::new(&saturated, options, &profile, model.screen().unwrap_or(&*model))?;
        for ((candidates, picks), region) in menu.offers.candidates.iter().zip(&menu.best).zip(&saturated.regions) {
            let picked = BTreeSet::from_iter(picks.numbers());
            for (number, candidate) in candidates.all.iter().enumerate() {
                let priced = &candidate.priced;
                self.all.push(Candidate {
                    program: name.into(),
                    result: region.buffer_name(&saturated.program, candidate.results[0]),
                    operations: priced.cone.ops().filter(|op| !op.is_leaf()).map(|op| op.name()).collect(),
                    tile: priced.schedule.tile.clone(),
                    picked: picked.contains(&number),
                    features: KernelFeatures::of(&*priced.kernel(&profile)?, &profile),
                    predicted: priced.cost,
                });
            }
        }
        Ok(())
    }
}
