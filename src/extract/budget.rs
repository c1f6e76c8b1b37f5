//! Limits on a search, and the meter that enforces them.
//!
//! Work is counted in steps, so a search that only work stops is repeatable. The clock and the cancel flag are read
//! every few thousand steps, and never influence a search that they do not stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// About 0.2 s of search in a release build.
const DEFAULT_WORK: u64 = 50_000_000;
/// Steps between looks at the clock and the cancel flag.
const POLL_INTERVAL: u64 = 16_384;

/// How long the extractor may search. It stops at the first limit reached, or on proving its answer optimal, and
/// returns a valid answer at any budget.
///
/// ```
/// use eggja::extract::Budget;
/// use std::time::Duration;
///
/// let repeatable = Budget::default().work(1_000_000);
/// let two_seconds = Budget::unlimited().time_limit(Duration::from_secs(2));
/// ```
#[derive(Clone, Debug)]
pub struct Budget {
    work: u64,
    time_limit: Option<Duration>,
    cancel: Option<Arc<AtomicBool>>,
}

impl Default for Budget {
    /// Work for about 0.2 s of search in a release build, and no time limit.
    fn default() -> Self {
        Self::unlimited().work(DEFAULT_WORK)
    }
}

impl Budget {
    /// No limit: search until the answer is proved optimal, which can take exponential time.
    pub fn unlimited() -> Self {
        Self { work: u64::MAX, time_limit: None, cancel: None }
    }

    /// Limits the search to about this many steps. The same problem and work give the same answer.
    ///
    /// The set-up (reductions and a first answer) takes time near-linear in the problem's size and is not counted.
    #[must_use]
    pub fn work(mut self, steps: u64) -> Self {
        self.work = steps;
        self
    }

    /// Limits the wall time of each solve, set-up included. The limit on work still holds.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Stops the search, with the best answer so far, once `flag` is true.
    #[must_use]
    pub fn cancel(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// This budget, with no more than `steps` of work.
    pub(crate) fn at_most(self, steps: u64) -> Self {
        Self { work: self.work.min(steps), ..self }
    }

    /// This budget, less time already used.
    pub(super) fn after(&self, used: Duration) -> Self {
        Self { time_limit: self.time_limit.map(|limit| limit.saturating_sub(used)), ..self.clone() }
    }
}

/// The running account of one solve. Work is unlimited until [`Meter::start_counting`].
pub(super) struct Meter<'a> {
    budget: &'a Budget,
    start: Instant,
    spent: u64,
    limit: u64,
    next_poll: u64,
    interrupted: bool,
}

impl<'a> Meter<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, start: Instant::now(), spent: 0, limit: u64::MAX, next_poll: 0, interrupted: false }
    }

    /// Ends the set-up: the budget's work counts from here.
    pub fn start_counting(&mut self) {
        self.limit = self.spent.saturating_add(self.budget.work);
    }

    pub fn charge(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    /// The reading of the meter after `steps` more, to pass to [`Meter::reached`].
    pub fn after(&self, steps: u64) -> u64 {
        self.spent.saturating_add(steps)
    }

    /// The steps left before the meter reads `reading`.
    pub fn until(&self, reading: u64) -> u64 {
        reading.saturating_sub(self.spent)
    }

    /// The steps left in the budget.
    pub fn left(&self) -> u64 {
        self.until(self.limit)
    }

    /// Whether the meter has passed `reading`, or the whole solve must stop.
    pub fn reached(&mut self, reading: u64) -> bool {
        self.spent >= reading || self.exhausted()
    }

    pub fn exhausted(&mut self) -> bool {
        if self.spent >= self.next_poll {
            self.next_poll = self.spent + POLL_INTERVAL;
            self.interrupted |= self.budget.time_limit.is_some_and(|limit| self.start.elapsed() >= limit)
                || self.budget.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        }
        self.interrupted || self.spent >= self.limit
    }
}
