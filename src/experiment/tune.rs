//! Tuning: timing the near ties of a plan on the native engine, and keeping the fastest.
//!
//! Each trial is a whole plan in which many kernels differ at once, and every launch is timed where it runs. The
//! fastest mix of all timed kernels then races the untuned plan, and is kept only if it clearly wins. The record is
//! written after every step, and builds are cached, so a run that is cut short is taken up where it ended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::bench::{Engine, running, runs_for};
use super::statistics::{median, typical};
use super::{Bench, native};
use crate::error::bail;
use crate::pipeline::tuning::{self, Record, Ties};
use crate::pipeline::{Attempt, boxes};
use crate::select::Picks;
use crate::{
    ErrorKind, Optimized, Options, Program, Result, Saturated, Session, SessionOptions, Tensor, import, mismatch,
};

/// The plans that are built and then timed together.
const TRIALS: usize = 4;
/// Tuning ends once this many draws in a row have brought no new kernel.
const IDLE_DRAWS: usize = 16;
/// The rounds in which trials take turns.
const TRIAL_ROUNDS: usize = 6;
/// The rounds of a race between two plans, and how many the challenger must win. A tie does so once in 100 races.
const RACE_ROUNDS: usize = 16;
const RACE_WINS: usize = 13;
/// The time of a kernel whose plan gave another answer, in runs of the untuned plan.
const NEVER: f64 = 1e6;
/// A schedule for ranged sizes is timed at its bounds, and at this share of them.
const SMALLER: f64 = 0.4;
/// How often the time limit is looked at.
const POLL: Duration = Duration::from_millis(20);

/// What tuning found for one plan of a program.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tuning {
    /// The greatest value of each ranged dimension that the plan has room for.
    pub bounds: Vec<(String, usize)>,
    /// The distinct kernels that have been timed, in this run and in earlier ones.
    pub kernels: usize,
    /// How many times as fast as the untuned plan the kept one ran; none if no plan was clearly faster.
    pub speedup: Option<f64>,
    /// Whether no near tie is left, so that more time would find nothing.
    pub is_complete: bool,
}

impl Bench {
    /// Times the near ties of `program` for at most `limit`, and keeps the fastest plan in the bench's cache. Later
    /// sessions and libraries for this processor use it, if their options give the same untuned plan.
    ///
    /// The bench must be a [native](Self::native) one. Without `inputs`, they are drawn. A ranged program has one
    /// result for each of its schedules, and is always timed on drawn inputs.
    pub fn tune(
        &self,
        program: &Program,
        inputs: Option<&[Tensor]>,
        options: &Options,
        limit: Duration,
    ) -> Result<Vec<Tuning>> {
        let Engine::Native { options: native, .. } = &self.engine else {
            bail!(Invalid, "only plans for the native engine are tuned");
        };
        let mut session = SessionOptions { optimizer: options.clone(), ..SessionOptions::clone(native) };
        session.optimizer = session.planning()?;
        if !program.is_ranged() {
            let inputs = inputs.map_or_else(|| import::draw_inputs(program, self.seed), |given| Ok(given.to_vec()))?;
            crate::Input::check_all(program.inputs(), &inputs)?;
            return Ok(vec![self.tune_within(program, &[inputs], &session, limit)?]);
        }
        let (began, boxes, mut found) = (Instant::now(), boxes(program), Vec::new());
        for bounds in &boxes {
            let smaller = Vec::from_iter(bounds.iter().map(|&bound| (bound as f64 * SMALLER).ceil() as i64));
            let draw = |point: &[i64]| import::draw_inputs(&program.at(point)?, self.seed);
            let share = limit.saturating_sub(began.elapsed()) / (boxes.len() - found.len()) as u32;
            let tuning =
                self.tune_within(&program.padded(bounds)?, &[draw(bounds)?, draw(&smaller)?], &session, share)?;
            let named =
                program.dims().iter().zip(bounds).map(|(dim, &bound)| (dim.name.clone(), dim.low + bound as usize));
            found.push(Tuning { bounds: named.collect(), ..tuning });
        }
        Ok(found)
    }

    /// Tunes one plan. The end of `limit` cancels whatever is running.
    fn tune_within(
        &self,
        program: &Program,
        inputs: &[Vec<Tensor>],
        native: &SessionOptions,
        limit: Duration,
    ) -> Result<Tuning> {
        let options = &native.optimizer;
        let Some(folder) = &options.tuned else { bail!(Invalid, "tuning needs a cache to keep its result in") };
        let (began, stop, mut record) = (Instant::now(), Arc::new(AtomicBool::new(false)), Record::default());
        let limited = &Options { cancel: stop.clone(), report_at: BTreeMap::new(), ..options.clone() };
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed)
                    && !options.cancel.load(Ordering::Relaxed)
                    && began.elapsed() < limit
                {
                    thread::sleep(POLL);
                }
                stop.store(true, Ordering::Relaxed);
            });
            let outcome = self.step(limited, "optimizing").and_then(|()| {
                Saturated::new(program, limited)?.with_ties(folder, limited, |ties, file, finish| {
                    record = Record::read(file).unwrap_or_default();
                    Tuner { bench: self, native, options: limited, inputs, ties, file, record: &mut record, finish }
                        .run()
                })
            });
            stop.store(true, Ordering::Relaxed);
            outcome
        });
        let is_complete = match outcome {
            Err(error) if error.kind() == ErrorKind::Cancelled && !options.cancel.load(Ordering::Relaxed) => false,
            outcome => outcome.map(|()| true)?,
        };
        Ok(Tuning { bounds: Vec::new(), kernels: record.times.len(), speedup: record.speedup, is_complete })
    }
}

/// A plan that is ready to be timed.
struct Built {
    session: Session,
    /// The kernel of each launch.
    kernels: Vec<u64>,
}

struct Tuner<'a> {
    bench: &'a Bench,
    native: &'a SessionOptions,
    options: &'a Options,
    /// Rounds take these in turn.
    inputs: &'a [Vec<Tensor>],
    ties: Ties<'a>,
    file: &'a Path,
    record: &'a mut Record,
    finish: &'a mut dyn FnMut(Attempt) -> Result<Optimized>,
}

impl Tuner<'_> {
    fn run(mut self) -> Result<()> {
        let untuned = self.build(&[self.ties.untuned.clone()])?.remove(0);
        let wanted = native::outputs(&untuned.session, &self.inputs[0])?;
        let kept = self.record.choice.clone().map(|choice| self.ties.recall(&choice)).transpose()?.flatten();
        let mut champion = self.build(kept.as_slice())?.pop();
        // The times of earlier runs serve once their candidates are on offer again.
        let mut tried = self.ties.offer(&self.record.tried)?;
        let mut raced = BTreeSet::from_iter([self.ties.remember(&self.ties.untuned)?]);
        raced.extend(self.record.choice.clone());
        loop {
            let times = &self.record.times;
            let mix = self.ties.fastest(&tried, |kernel| median(times.get(&kernel)?))?;
            let choice = self.ties.remember(&mix)?;
            if raced.insert(choice.clone()) && self.ties.offers.attempt(&mix)?.fits(self.options) {
                let challenger = self.build(std::slice::from_ref(&mix))?.remove(0);
                let agrees = mismatch(&native::outputs(&challenger.session, &self.inputs[0])?, &wanted).is_none();
                let leads = agrees && champion.as_ref().map_or(Ok(true), |kept| self.leads(&challenger, kept))?;
                if leads && let Some(speedup) = self.race(&challenger, &untuned)? {
                    (self.record.choice, self.record.speedup, champion) =
                        (Some(choice), Some(speedup), Some(challenger));
                    self.record.write(self.file)?;
                }
            }
            let (trials, draws) = self.next_trials(&mix, &untuned)?;
            if trials.is_empty() {
                return Ok(());
            }
            let built = self.build(&trials)?;
            self.time_kernels(&untuned, &built, &wanted)?;
            for trial in &trials {
                let chosen = self.ties.remember(trial)?;
                self.record.tried.resize(chosen.len(), BTreeSet::new());
                self.record.tried.iter_mut().zip(chosen).for_each(|(all, chosen)| all.extend(chosen));
                tried.iter_mut().zip(trial).for_each(|(all, picks)| all.extend(picks.numbers()));
            }
            self.record.draws = draws;
            self.record.write(self.file)?;
        }
    }

    /// A few plans near `best` that each have kernels which were never timed, and the count of draws after them.
    fn next_trials(&mut self, best: &[Picks], untuned: &Built) -> Result<(Vec<Vec<Picks>>, u64)> {
        let mut known = BTreeSet::from_iter(self.record.times.keys().chain(&untuned.kernels).copied());
        let (mut trials, mut draws, mut idle) = (Vec::new(), self.record.draws, 0);
        for turn in 0.. {
            if trials.len() == TRIALS || idle == 2 * IDLE_DRAWS {
                break;
            }
            self.bench.step(self.options, "choosing plans")?;
            let picks = if turn % 2 == 0 {
                self.ties.retiled(best, &known)?
            } else {
                draws += 1;
                self.ties.drawn(draws)
            };
            let (attempt, before) = (self.ties.offers.attempt(&picks)?, known.len());
            known.extend(attempt.kernels().map(|kernel| tuning::id(kernel)));
            if known.len() > before && attempt.fits(self.options) {
                trials.push(picks);
                idle = 0;
            } else {
                idle += 1;
            }
        }
        Ok((trials, draws))
    }

    fn build(&mut self, plans: &[Vec<Picks>]) -> Result<Vec<Built>> {
        let optimized =
            plans.iter().map(|picks| (self.finish)(self.ties.offers.attempt(picks)?)).collect::<Result<Vec<_>>>()?;
        let (native, options) = (self.native, self.options);
        self.bench.build_all(&optimized, options, |optimized| {
            let plan = optimized.plan();
            let kernels = plan.launches().map(|launch| tuning::id(&plan.kernels[launch.kernel])).collect();
            Ok(Built { session: Session::from_optimized(optimized, &running(native, plan, options))?, kernels })
        })
    }

    /// Adds a measurement of each kernel of `untuned` and `trials`. Each is relative to the untuned plan in the same
    /// round, so that times from a busy and a quiet machine can be compared.
    fn time_kernels(&mut self, untuned: &Built, trials: &[Built], wanted: &[Tensor]) -> Result<()> {
        let (mut shares, mut runs) = (BTreeMap::<u64, Vec<f64>>::new(), 1);
        let mut right = vec![untuned];
        for trial in trials {
            if mismatch(&native::outputs(&trial.session, &self.inputs[0])?, wanted).is_none() {
                right.push(trial);
            }
        }
        for (round, inputs) in (0..TRIAL_ROUNDS).zip(self.inputs.iter().cycle()) {
            let mut whole = None;
            for plan in &right {
                self.bench.step(self.options, format_args!("timing kernels, round {}", round + 1))?;
                let launches = native::time_each_launch(&plan.session, inputs, runs)?;
                let whole = *whole.get_or_insert_with(|| launches.iter().map(|&(time, _)| time).sum::<f64>().max(1.0));
                for (&kernel, (time, count)) in plan.kernels.iter().zip(launches).filter(|(_, (_, count))| *count > 0) {
                    shares.entry(kernel).or_default().push(time / count as f64 / whole);
                }
                runs = runs_for(whole);
            }
        }
        for (kernel, shares) in shares {
            self.record.times.entry(kernel).or_default().extend(median(&shares));
        }
        for &kernel in trials.iter().flat_map(|trial| &trial.kernels).filter(|kernel| !untuned.kernels.contains(kernel))
        {
            self.record.times.entry(kernel).or_insert(vec![NEVER]);
        }
        Ok(())
    }

    /// For each round, how many times as fast as `other` the `challenger` ran.
    fn speedups(&self, challenger: &Built, other: &Built) -> Result<Vec<f64>> {
        let (mut speedups, mut runs) = (Vec::new(), 1);
        for round in 0..RACE_ROUNDS {
            self.bench.step(self.options, format_args!("racing, round {}", round + 1))?;
            let (inputs, mut times) = (&self.inputs[round / 2 % self.inputs.len()], [1.0; 2]);
            // Each goes first in every other round.
            for side in [round % 2, 1 - round % 2] {
                let timed = native::time_runs(&[challenger, other][side].session, inputs, runs)?;
                times[side] = typical(&timed).unwrap_or(1.0);
            }
            speedups.push(times[1] / times[0]);
            runs = runs_for(times[1]);
        }
        Ok(speedups)
    }

    /// Whether `challenger` is faster than `other` in most rounds.
    fn leads(&self, challenger: &Built, other: &Built) -> Result<bool> {
        Ok(median(&self.speedups(challenger, other)?) > Some(1.0))
    }

    /// The median speed-up of `challenger`, if it is faster than `untuned` beyond noise.
    fn race(&self, challenger: &Built, untuned: &Built) -> Result<Option<f64>> {
        let speedups = self.speedups(challenger, untuned)?;
        Ok(median(&speedups).filter(|_| speedups.iter().filter(|&&speedup| speedup > 1.0).count() >= RACE_WINS))
    }
}
