//! The plans beside the cheapest: the runners-up, and plans drawn at random.
//!
//! Search gives each fused kernel its best schedule alone. Here the other schedules are candidates
//! too, added only for the kernels that get picked.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Attempt, Clock, Offers, Saturated, Search};
use crate::Result;
use crate::cost::CostModel;
use crate::kernel::{Kernel, Profile};
use crate::options::Options;
use crate::select::{Picks, Priced, Pricer, Strategy};

/// Of one plan's kernels, how many are each done without: the dearest.
const BRANCHES: usize = 12;
/// How many selections are looked at for each plan asked for, since some repeat or do not fit.
const TRIES: usize = 6;
/// The most by which a draw scales a candidate's cost, up or down.
const NOISE: f64 = 8.0;

/// A region, and a candidate of it.
pub(super) type Place = (usize, usize);

/// A kernel in one schedule, and its cost.
type Tiling = (Arc<Kernel>, f64);

/// How a drawn plan is cut into kernels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fusion {
    /// As the cheapest plan is.
    Best,
    /// As is cheapest under noisy costs.
    Noisy,
    Eager,
}

/// The candidates of a saturated program under one model.
pub(crate) struct Menu<'a> {
    pub offers: Offers<'a>,
    /// How many candidates of each region were enumerated. Those after are other schedules of them.
    enumerated: Vec<usize>,
    /// The eager strategy's candidates in each region.
    eager: Vec<Vec<usize>>,
    /// The cheapest selection.
    pub best: Vec<Picks>,
    /// The other schedules that were added for a candidate, which are not given any in turn.
    added: BTreeMap<Place, Vec<usize>>,
}

impl<'a> Menu<'a> {
    pub fn new(
        saturated: &'a Saturated,
        options: &'a Options,
        profile: &'a Profile,
        model: &'a dyn CostModel,
    ) -> Result<Self> {
        let pricer = Pricer::new(profile, model);
        let mut search = Search { saturated, options, profile, model, clock: &mut Clock::default() };
        let mut explorers = search.explorers(&pricer)?;
        let best = search.select(&mut explorers, &pricer, options.strategy)?;
        let eager = explorers.iter().map(|explorer| explorer.fixed[&Strategy::Eager].clone()).collect();
        let enumerated = explorers.iter().map(|explorer| explorer.found.all.len()).collect();
        let candidates = explorers.into_iter().map(|explorer| explorer.found).collect();
        let offers = Offers::new(saturated, options, pricer, candidates);
        Ok(Self { offers, enumerated, eager, best, added: BTreeMap::new() })
    }

    /// Candidates for the `count` next schedules of an enumerated candidate.
    pub(super) fn runners_up(&mut self, place: Place, count: usize) -> Result<Vec<usize>> {
        let (region, number) = place;
        if count > 0 && number < self.enumerated[region] && !self.added.contains_key(&place) {
            let (profile, mut added) = (self.offers.pricer.profile, Vec::new());
            let own = self.offers.candidates[region].all[number].priced.kernel(profile)?;
            for priced in self.offers.schedules(place.0, place.1, false)? {
                if added.len() < count && priced.kernel(profile)? != own {
                    added.push(self.offers.reprice(region, number, priced)?);
                }
            }
            self.added.insert(place, added);
        }
        Ok(self.added.get(&place).cloned().unwrap_or_default())
    }

    fn total(&self, picks: &[Picks]) -> f64 {
        picks
            .iter()
            .zip(&self.offers.saturated.function.regions)
            .map(|(picks, region)| picks.cost * region.trips as f64)
            .sum()
    }

    /// Up to `count` distinct plans that fit, about cheapest first, each kernel in up to `tilings`
    /// further schedules. Any other plan lacks a kernel of a plan before it, so each is banned in turn.
    pub(super) fn cheapest(&mut self, count: usize, tilings: usize) -> Result<Vec<(Vec<Picks>, Attempt)>> {
        let mut open = vec![(BTreeSet::<Place>::new(), self.best.clone())];
        let (mut tried, mut seen, mut plans) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for _ in 0..count.saturating_mul(TRIES) {
            let next = (0..open.len()).min_by(|&a, &b| self.total(&open[a].1).total_cmp(&self.total(&open[b].1)));
            let Some((banned, picks)) = next.map(|next| open.remove(next)) else { break };
            let attempt = self.offers.attempt(&picks)?;
            if attempt.fits(self.offers.options) && seen.insert(attempt.identity()) {
                plans.push((picks.clone(), attempt));
            }
            if plans.len() == count {
                break;
            }
            let mut dearest = places(&picks);
            let cost = |&(region, number): &Place| self.offers.candidates[region].all[number].cost;
            dearest.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
            for place @ (region, number) in dearest.into_iter().take(BRANCHES) {
                let banned = &banned | &BTreeSet::from([place]);
                if !tried.insert(banned.clone()) {
                    continue;
                }
                let stand_in = self.runners_up(place, tilings)?.first().copied();
                let own = picks[region].picks.iter().map(|pick| pick.0);
                let start: Vec<usize> = own.filter(|&other| other != number).chain(stand_in).collect();
                let allowed = self.offered(region).into_iter().filter(|&other| !banned.contains(&(region, other)));
                if let Some(other) = self.offers.solve(region, allowed, &start) {
                    let mut picks = picks.clone();
                    picks[region] = other;
                    open.push((banned, picks));
                }
            }
        }
        Ok(plans)
    }

    /// The candidates that the strategy may use, and their added schedules.
    fn offered(&self, region: usize) -> Vec<usize> {
        let own: Vec<usize> = match self.offers.options.strategy {
            Strategy::Saturate => (0..self.enumerated[region]).collect(),
            _ => self.best[region].picks.iter().map(|pick| pick.0).collect(),
        };
        let added = self.added.range((region, 0)..(region + 1, 0)).flat_map(|(_, added)| added);
        own.into_iter().chain(added.copied()).collect()
    }

    /// A plan tiled at random; with `wide`, also in ways that search never tries.
    pub fn draw(&mut self, fusion: Fusion, wide: bool, random: &mut fastrand::Rng) -> Result<Attempt> {
        let mut picks = self.best.clone();
        for region in (0..picks.len()).filter(|_| fusion != Fusion::Best) {
            for candidate in &mut self.offers.candidates[region].all {
                candidate.cost *= NOISE.powf(2.0 * random.f64() - 1.0);
            }
            let allowed = if fusion == Fusion::Eager { self.eager[region].clone() } else { self.offered(region) };
            let other = self.offers.solve(region, allowed, &[]);
            self.offers.candidates[region].all.iter_mut().for_each(|candidate| candidate.cost = candidate.modelled);
            picks[region] = other.unwrap_or_else(|| picks[region].clone());
        }
        // How far down the kernels' schedules this draw reaches, so that large plans also come good and bad.
        let reach = random.f64();
        // Equal kernels stay equal, and so are compiled once.
        let mut drawn = FxHashMap::default();
        for (region, picks) in picks.iter_mut().enumerate() {
            for (number, _) in &mut picks.picks {
                let all = self.offers.schedules(region, *number, wide)?;
                let cone = self.offers.candidates[region].all[*number].priced.cone.clone();
                let deepest = (reach * all.len() as f64) as usize;
                let rank = *drawn.entry(cone).or_insert_with(|| random.usize(deepest * 3 / 4..=deepest));
                if let Some(priced) = all.get(rank) {
                    *number = self.offers.reprice(region, *number, priced.clone())?;
                }
            }
        }
        self.offers.attempt(&picks)
    }

    /// For each kernel of the cheapest plan, its schedules with their costs, cheapest first.
    pub fn tilings(&mut self) -> Result<Vec<Vec<Tiling>>> {
        let profile = self.offers.pricer.profile;
        let one = |priced: Arc<Priced>| Ok((priced.kernel(profile)?, priced.cost));
        places(&self.best)
            .into_iter()
            .map(|place| self.offers.schedules(place.0, place.1, false)?.into_iter().map(one).collect())
            .collect()
    }
}

pub(super) fn places(picks: &[Picks]) -> Vec<Place> {
    picks.iter().zip(0..).flat_map(|(picks, region)| picks.picks.iter().map(move |pick| (region, pick.0))).collect()
}

impl Attempt {
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        self.choices.iter().flat_map(|choice| &choice.launches).map(|launch| &launch.kernel)
    }

    /// The same for plans that run the same kernels, in whatever order. A bare copy may be planned
    /// away, so it tells plans apart only by the number of launches.
    pub(crate) fn identity(&self) -> Vec<u64> {
        let launches = || self.choices.iter().flat_map(|choice| &choice.launches);
        let all_run = launches().count() == self.figures.kernels;
        let running = launches().filter(|launch| all_run || launch.shortcut.is_none());
        let mut hashes: Vec<u64> = running.map(|launch| FxBuildHasher.hash_one(&launch.kernel)).collect();
        hashes.sort_unstable();
        hashes.push(self.figures.kernels as u64);
        hashes
    }
}
