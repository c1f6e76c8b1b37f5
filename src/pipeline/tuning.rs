//! The near ties around the chosen plan, and the record of which of them ran fastest on this machine.
//!
//! A record is found by the kernels of the plan that it improves on, so it needs no hash of the model or the options.
//! It only chooses among candidates that search built. One that is stale or damaged can cost time, but never an answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::search::Found;
use super::{Attempt, Offers, Optimized, Saturated};
use crate::cost::CostModel;
use crate::kernel::{Kernel, Profile};
use crate::run::{cache, processor, write_file};
use crate::select::{Candidate, Candidates, Picks, Priced, Pricer};
use crate::{Error, Options, Result};

/// A schedule is a near tie if the model puts it within this factor of the best.
const NEAR: f64 = 1.5;
/// The most by which a draw scales a candidate's cost, up or down.
const NOISE: f64 = 1.3;
/// A kernel must be measured this much faster than those that it replaces. The fastest of many near ties
/// is partly the luckiest.
const MARGIN: f64 = 1.02;

/// Where a `cache` keeps its records.
pub(crate) fn folder(cache: &Path) -> PathBuf {
    cache.join("tuned")
}

/// The same for equal kernels, in one build of Eggja.
pub(crate) fn id(kernel: &Kernel) -> u64 {
    FxBuildHasher.hash_one(kernel)
}

/// What tuning has found for one plan.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The measurements of each kernel, as shares of the time of the whole untuned plan.
    pub times: BTreeMap<u64, Vec<f64>>,
    /// For each region, the candidates of all the plans that were timed.
    pub tried: Vec<BTreeSet<Chosen>>,
    /// How many fusions have been drawn.
    pub draws: u64,
    /// For each region, the kernels of the fastest plan; none if that is the untuned one.
    pub choice: Option<Vec<BTreeSet<Chosen>>>,
    /// How many times as fast as the untuned plan it ran.
    pub speedup: Option<f64>,
}

/// A candidate, and the kernel of one of its schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Chosen {
    candidate: u64,
    kernel: u64,
}

impl Record {
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// Replaces the file at once, so that an interruption leaves the earlier record whole.
    pub fn write(&self, file: &Path) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(Error::internal)?;
        write_file(file, |out| out.write_all(&json))
    }
}

/// The file in `folder` for the record of what was `found`. Its name stands for this build of Eggja too, so no other
/// build ever reads it.
fn file(folder: &Path, found: &Found, profile: &Profile) -> PathBuf {
    let offered = Vec::from_iter(found.candidates.iter().map(|candidates| candidates.all.len()));
    let about = format!("{:?} {offered:?} {profile:?} {:?}", found.best.identity(), processor());
    folder.join(cache::digest(&[env!("EGGJA_SOURCE_HASH").as_bytes(), about.as_bytes()]) + ".json")
}

/// The candidates of a program, with the further schedules that tuning has asked for.
pub(crate) struct Ties<'a> {
    pub offers: Offers<'a>,
    /// The picks of the untuned plan.
    pub untuned: Vec<Picks>,
}

impl Saturated {
    /// Replaces what was `found` by the plan that tuning kept for it, if there is one that fits.
    pub(super) fn apply_tuning(&self, found: &mut Found, model: &dyn CostModel, options: &Options) -> Result<()> {
        let (Some(folder), profile) = (options.tuned.as_ref().filter(|folder| folder.exists()), options.profile()?)
        else {
            return Ok(());
        };
        let Some(choice) = Record::read(&file(folder, found, &profile)).and_then(|record| record.choice) else {
            return Ok(());
        };
        let mut ties = Ties::new(self, found, options, &profile, model);
        let attempt = ties.recall(&choice)?.map(|picks| ties.offers.attempt(&picks)).transpose()?;
        if let Some(attempt) = attempt.filter(|attempt| attempt.fits(options)) {
            (found.best, found.is_tuned) = (attempt, true);
        }
        Ok(())
    }

    /// Does `work` with the near ties of the untuned plan, the file of its record in `folder`, and a function that
    /// finishes an attempt.
    pub(crate) fn with_ties<T>(
        &self,
        folder: &Path,
        options: &Options,
        work: impl FnOnce(Ties<'_>, &Path, &mut dyn FnMut(Attempt) -> Result<Optimized>) -> Result<T>,
    ) -> Result<T> {
        let options = &Options { tuned: None, ..options.clone() };
        let (profile, model) = (options.profile()?, options.model()?);
        let mut found = self.search(options, &mut self.clock.clone())?;
        let ties = Ties::new(self, &found, options, &profile, model.screen().unwrap_or(&*model));
        work(ties, &file(folder, &found, &profile), &mut |attempt| {
            found.best = attempt;
            self.finish(&found, options, self.clock.clone())
        })
    }
}

impl<'a> Ties<'a> {
    fn new(
        saturated: &'a Saturated,
        found: &Found,
        options: &'a Options,
        profile: &'a Profile,
        model: &'a dyn CostModel,
    ) -> Self {
        let (mut candidates, mut untuned) = (found.candidates.clone(), Vec::new());
        for (own, choice) in candidates.iter_mut().zip(&found.best.choices) {
            let picks = (own.all.len()..).zip(choice.picked.iter().map(|picked| picked.results.clone())).collect();
            own.all.extend(choice.picked.iter().cloned());
            untuned.push(Picks { picks, ..Picks::default() });
        }
        Self { offers: Offers::new(saturated, options, Pricer::new(profile, model), candidates), untuned }
    }

    /// `picks`, with each kernel in its cheapest near schedule that is not `known`, if it has one.
    pub fn retiled(&mut self, picks: &[Picks], known: &BTreeSet<u64>) -> Result<Vec<Picks>> {
        let mut picks = picks.to_vec();
        for (region, picks) in picks.iter_mut().enumerate() {
            for (number, _) in &mut picks.picks {
                for priced in self.near_schedules(region, *number)? {
                    if !known.contains(&self.id(&priced)?) {
                        *number = self.offers.reprice(region, *number, priced)?;
                        break;
                    }
                }
            }
        }
        Ok(picks)
    }

    /// The cheapest picks when costs are a little off. Equal kernels are off alike, and so are compiled once.
    pub fn drawn(&mut self, draw: u64) -> Vec<Picks> {
        for candidate in self.offers.candidates.iter_mut().flat_map(|candidates| &mut candidates.all) {
            let mut random = fastrand::Rng::with_seed(FxBuildHasher.hash_one((draw, &candidate.priced.cone)));
            candidate.cost = candidate.modelled * NOISE.powf(2.0 * random.f64() - 1.0);
        }
        let one = |(region, untuned): (usize, &Picks)| {
            self.solve(region, 0..self.offers.candidates[region].all.len()).unwrap_or_else(|| untuned.clone())
        };
        self.untuned.iter().enumerate().map(one).collect()
    }

    /// The fastest mix of the kernels that `time` knows, among the untuned candidates and those `tried`.
    pub fn fastest(&mut self, tried: &[BTreeSet<usize>], time: impl Fn(u64) -> Option<f64>) -> Result<Vec<Picks>> {
        let mut fastest = self.untuned.clone();
        for (region, fastest) in fastest.iter_mut().enumerate() {
            let (untuned, mut allowed) = (BTreeSet::from_iter(fastest.numbers()), Vec::new());
            for number in &tried[region] | &untuned {
                let (candidate, is_untuned) = (&self.offers.candidates[region].all[number], untuned.contains(&number));
                self.offers.candidates[region].all[number].cost = match time(self.id(&candidate.priced)?) {
                    _ if candidate.modelled == 0.0 => 0.0,
                    Some(time) => time * if is_untuned { 1.0 } else { MARGIN },
                    // It never ran, as in a branch that was not taken.
                    None if is_untuned => 0.0,
                    None => continue,
                };
                allowed.push(number);
            }
            *fastest = self.solve(region, allowed).unwrap_or_else(|| fastest.clone());
        }
        Ok(fastest)
    }

    /// `picks`, as a record holds them.
    pub fn remember(&self, picks: &[Picks]) -> Result<Vec<BTreeSet<Chosen>>> {
        let region = |(picks, candidates): (&Picks, &Candidates)| {
            let chosen = |number: usize| {
                let candidate = &candidates.all[number];
                Ok(Chosen { candidate: candidate_id(candidate), kernel: self.id(&candidate.priced)? })
            };
            picks.numbers().into_iter().map(chosen).collect()
        };
        picks.iter().zip(&self.offers.candidates).map(region).collect()
    }

    /// The picks that a record holds, if they are all on offer.
    pub fn recall(&mut self, choice: &[BTreeSet<Chosen>]) -> Result<Option<Vec<Picks>>> {
        let offered = self.offer(choice)?;
        Ok(offered.into_iter().enumerate().map(|(region, allowed)| self.solve(region, allowed)).collect())
    }

    /// Adds the candidates that a record names, and gives their numbers in each region.
    pub fn offer(&mut self, named: &[BTreeSet<Chosen>]) -> Result<Vec<BTreeSet<usize>>> {
        let mut offered = vec![BTreeSet::new(); self.offers.candidates.len()];
        for (region, (named, offered)) in named.iter().zip(&mut offered).enumerate() {
            let (mut wanted, cuts) = (named.clone(), BTreeSet::from_iter(named.iter().map(|chosen| chosen.candidate)));
            for number in 0..self.offers.candidates[region].all.len() {
                let own = &self.offers.candidates[region].all[number];
                let (candidate, best) = (candidate_id(own), own.priced.clone());
                if !cuts.contains(&candidate) {
                    continue;
                }
                for priced in [best].into_iter().chain(self.near_schedules(region, number)?) {
                    if wanted.remove(&Chosen { candidate, kernel: self.id(&priced)? }) {
                        offered.insert(self.offers.reprice(region, number, priced)?);
                    }
                }
            }
        }
        Ok(offered)
    }

    fn id(&self, priced: &Priced) -> Result<u64> {
        Ok(id(&*priced.kernel(self.offers.pricer.profile)?))
    }

    fn near_schedules(&mut self, region: usize, number: usize) -> Result<Vec<Arc<Priced>>> {
        let mut all = self.offers.schedules(region, number, true)?;
        let least = all.first().map_or(0.0, |best| best.cost);
        all.retain(|priced| priced.cost <= NEAR * least);
        Ok(all)
    }

    fn solve(&self, region: usize, allowed: impl IntoIterator<Item = usize>) -> Option<Picks> {
        self.offers.solve(region, allowed, &self.untuned[region].numbers())
    }
}

/// The same for every schedule of a candidate.
fn candidate_id(candidate: &Candidate) -> u64 {
    FxBuildHasher.hash_one((&candidate.results, &candidate.operands, &candidate.priced.cone))
}
