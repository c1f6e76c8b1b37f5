//! The candidates that a search has left, from which other plans than its own are made.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Attempt, Saturated};
use crate::Result;
use crate::kernel::Cone;
use crate::options::Options;
use crate::select::{Candidates, Picks, Priced, Pricer, Selection, Watch, schedules};

/// The steps of search for each alternative. It starts from the plan that it departs from.
const WORK: u64 = 1_000_000;

pub(crate) struct Offers<'a> {
    pub(super) saturated: &'a Saturated,
    pub(super) options: &'a Options,
    pub(super) pricer: Pricer<'a>,
    /// Those of each region.
    pub candidates: Vec<Candidates>,
    schedules: FxHashMap<(Arc<Cone>, bool), Vec<Arc<Priced>>>,
}

impl<'a> Offers<'a> {
    pub fn new(
        saturated: &'a Saturated,
        options: &'a Options,
        pricer: Pricer<'a>,
        candidates: Vec<Candidates>,
    ) -> Self {
        Self { saturated, options, pricer, candidates, schedules: FxHashMap::default() }
    }

    pub fn attempt(&self, picks: &[Picks]) -> Result<Attempt> {
        Watch(&self.options.cancel).check()?;
        let plain = self.saturated.attempt(&Vec::from_iter(&self.candidates), picks, &self.pricer, self.options)?;
        self.saturated.fitted(plain, self.pricer.profile, self.options)
    }

    /// The [`schedules`] of a region's candidate.
    pub fn schedules(&mut self, region: usize, number: usize, wide: bool) -> Result<Vec<Arc<Priced>>> {
        let key = (self.candidates[region].all[number].priced.cone.clone(), wide);
        if !self.schedules.contains_key(&key) {
            self.schedules.insert(key.clone(), schedules(&key.0, wide, self.pricer.model, self.pricer.profile)?);
        }
        Ok(self.schedules[&key].clone())
    }

    /// Adds a region's candidate again, as `priced`, and gives its new number.
    pub fn reprice(&mut self, region: usize, number: usize, priced: Arc<Priced>) -> Result<usize> {
        self.candidates[region].reprice(number, priced, &self.pricer)
    }

    /// The cheapest picks among `allowed`, unless they cannot fill the region's outputs.
    pub fn solve(&self, region: usize, allowed: impl IntoIterator<Item = usize>, start: &[usize]) -> Option<Picks> {
        let budget = self.options.selection.clone().work(WORK).cancel(self.options.cancel.clone());
        let selection = Selection::new(&self.candidates[region], &self.saturated.regions[region].outputs, allowed);
        selection.solve(&budget, &[start]).ok()
    }
}
