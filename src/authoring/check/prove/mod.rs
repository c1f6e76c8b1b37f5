//! Proving one direction of a rule with Z3.
//!
//! The matches within a [`Scope`] fall into finitely many cases. In each, the solver is asked whether
//! the guards can hold while the sides differ, first in a cheap encoding and then in a precise one. A
//! scope is proved only if the answer is "no" every time. Scopes are tried from the widest down, and
//! the verdict names the widest that was proved.
//!
//! A "yes" may be the encoding's fault, since it allows more than the engine does. So it is only a
//! candidate, until the reference engine confirms it.

mod attributes;
mod case;
mod clauses;
mod elements;
mod folds;
mod formula;
mod functions;
mod goals;
mod pattern;
mod read;
mod realize;
mod solver;
mod tensor;
#[cfg(test)]
mod tests;
mod value;

use std::io;

use super::Verdict;
use crate::ir::DType;
use crate::ir::limits::MAX_RANK;
use crate::rules::FloatTier;
use crate::rules::lang::Head;
use crate::rules::rewrite::Production;
use case::{Case, Choices, Scope, Stop};
use elements::{Elements, Encoding};
use formula::Formula;
use goals::Goal;
pub(super) use realize::Candidate;
use solver::{Answer, Solver};

/// The ranks up to which proofs for every extent are tried.
const RANKS: [usize; 7] = [1, 2, 3, 4, 6, 8, MAX_RANK];
/// Failing those, the ranks and extents up to which every instance is tried. Each includes the one before.
const SMALL: [(usize, usize); 5] = [(1, 2), (2, 2), (2, 3), (3, 3), (4, 3)];
/// A scope is not tried if it takes more sequences of choices than this for some dtype.
const MAX_SEQUENCES: usize = 20_000;
/// Nor if it has more cases with symbolic extents, each of which may take the solver a query of its own.
const MAX_SYMBOLIC_CASES: usize = 1000;
/// Nor if it has more with known extents, whose queries mostly repeat.
const MAX_SMALL_CASES: usize = 5000;
/// Once matrices are proved, no wider scope is begun after this many queries, or this many cases. Each
/// takes several times the last.
const MAX_QUERIES: usize = 100;
const MAX_CASES: usize = 400;
/// Once a small scope cannot be proved, other dtypes may still give a counterexample. The search ends
/// after this many more candidates that are not confirmed, or two more queries that the solver gives up.
const PATIENCE: usize = 12;

const UNCONFIRMED: &str = "the solver doubts it, but gave nothing that the reference engine confirms";

/// Why a scope was not proved.
enum Failed<T> {
    Refuted(T),
    TooManyCases,
    Unproved(String),
    Solver(io::Error),
}

impl<T> From<io::Error> for Failed<T> {
    fn from(error: io::Error) -> Self {
        Self::Solver(error)
    }
}

/// The verdict on `production`, or what `confirm` made of a counterexample. Unless the rule is
/// `known_to_fire`, a proof counts only with an instance on which it does.
pub(super) fn prove<T>(
    production: &Production,
    tier: FloatTier,
    known_to_fire: bool,
    confirm: impl FnMut(Candidate) -> Option<T>,
) -> Result<Verdict, T> {
    let solver = match Solver::start() {
        Ok(solver) => solver,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Verdict::tested(Verdict::NO_SOLVER)),
        Err(error) => return Ok(Verdict::tested(format!("`z3` did not start: {error}"))),
    };
    match (Prover { production, tier, solver, confirm, known_to_fire, fires: false, tried: 0 }).widest() {
        Ok(verdict) => Ok(verdict),
        Err(Failed::Refuted(counterexample)) => Err(counterexample),
        Err(Failed::TooManyCases) => Ok(Verdict::tested("it has too many cases")),
        Err(Failed::Unproved(reason)) => Ok(Verdict::tested(reason)),
        Err(Failed::Solver(error)) => Ok(Verdict::tested(format!("`z3` failed: {error}"))),
    }
}

struct Prover<'a, F> {
    production: &'a Production,
    tier: FloatTier,
    solver: Solver,
    confirm: F,
    known_to_fire: bool,
    /// Whether the scope being proved has a match with any element. One without proves nothing.
    fires: bool,
    /// How many cases have been tried.
    tried: usize,
}

/// How far up a list of scopes the proofs went.
struct Climb<T> {
    proved: Option<Scope>,
    stopped: Option<Failed<T>>,
}

impl<T, F: FnMut(Candidate) -> Option<T>> Prover<'_, F> {
    /// Such a rule has few cases at each rank, so it is taken to the highest at once.
    fn is_pointwise(&self) -> bool {
        let moves = |head: Head| !head.is_pointwise();
        !self.production.left.any_head(&moves) && !self.production.builds(moves)
    }

    fn widest(&mut self) -> Result<Verdict, Failed<T>> {
        if self.climb([Scope::AnyShape])?.proved.is_some() {
            return Ok(Verdict::Proved);
        }
        let ranks = if self.is_pointwise() { &[2, MAX_RANK][..] } else { &RANKS };
        let mut climb = self.climb(ranks.iter().copied().map(Scope::Ranks))?;
        if let Some(Failed::Unproved(_)) = climb.stopped {
            let reached = if let Some(Scope::Ranks(rank)) = climb.proved { rank } else { 0 };
            let small = SMALL.into_iter().filter(|&(rank, _)| rank > reached);
            let small = self.climb(small.map(|(rank, extent)| Scope::Small { rank, extent }))?;
            let stopped = small.stopped.filter(|why| matches!(why, Failed::Unproved(_))).or(climb.stopped);
            climb = Climb { proved: small.proved.or(climb.proved), stopped };
        }
        match climb.proved {
            Some(Scope::AnyShape | Scope::Ranks(MAX_RANK)) => Ok(Verdict::Proved),
            Some(Scope::Ranks(rank)) => Ok(Verdict::Bounded { rank, extent: None }),
            Some(Scope::Small { rank, extent }) => Ok(Verdict::Bounded { rank, extent: Some(extent) }),
            None => Err(climb.stopped.unwrap_or(Failed::Unproved("the solver found no match of it".into()))),
        }
    }

    /// Proves each scope in turn, until one fails.
    fn climb(&mut self, scopes: impl IntoIterator<Item = Scope>) -> Result<Climb<T>, Failed<T>> {
        let (mut proved, queries, cases) = (None, self.solver.queries(), self.tried);
        for scope in scopes {
            let has_matrices = !matches!(proved, None | Some(Scope::Ranks(1) | Scope::Small { rank: 1, .. }));
            if has_matrices
                && !(self.is_pointwise() && scope == Scope::Ranks(MAX_RANK))
                && (self.solver.queries() - queries > MAX_QUERIES || self.tried - cases > MAX_CASES)
            {
                break;
            }
            self.fires = false;
            match self.scope(scope) {
                Ok(()) => proved = Some(scope).filter(|_| self.fires),
                Err(end @ (Failed::Refuted(_) | Failed::Solver(_))) => return Err(end),
                Err(why) => return Ok(Climb { proved, stopped: Some(why) }),
            }
        }
        Ok(Climb { proved, stopped: None })
    }

    fn scope(&mut self, scope: Scope) -> Result<(), Failed<T>> {
        // A proof for one integer or float type that never looked at which holds for the others. No fold
        // takes `f16`, so it cannot stand for the floats.
        let mut dtypes = DType::ALL.to_vec();
        dtypes.sort_by_key(|&dtype| dtype != DType::F32);
        let mut covered: Vec<DType> = Vec::new();
        let (mut unproved, mut patience) = (None, if let Scope::Small { .. } = scope { PATIENCE } else { 0 });
        for dtype in dtypes {
            if covered.iter().any(|other| other.is_float() == dtype.is_float() && other.is_int() == dtype.is_int()) {
                continue;
            }
            let (cases, mut saw_dtype) = self.cases(scope, dtype)?;
            for mut choices in cases {
                self.tried += 1;
                match self.case(scope, dtype, &mut choices) {
                    Ok(saw) => saw_dtype |= saw,
                    Err(Failed::Unproved(reason)) if patience > 0 => {
                        patience -= if reason == UNCONFIRMED { 1 } else { patience.min(PATIENCE / 2) };
                        saw_dtype = true;
                        unproved.get_or_insert(Failed::Unproved(reason));
                        break;
                    }
                    Err(failed) => return Err(failed),
                }
            }
            covered.extend((!saw_dtype && !dtype.is_half()).then_some(dtype));
        }
        unproved.map_or(Ok(()), Err)
    }

    /// The choices that give each case whose sides have this dtype, and whether the list depends on it.
    fn cases(&self, scope: Scope, dtype: DType) -> Result<(Vec<Choices>, bool), Failed<T>> {
        let most = if let Scope::Small { .. } = scope { MAX_SMALL_CASES } else { MAX_SYMBOLIC_CASES };
        let (mut choices, mut cases, mut saw_dtype) = (Choices::default(), Vec::new(), false);
        for _ in 0..MAX_SEQUENCES {
            let formula = Formula::default();
            let elements = Elements::new(&formula, Encoding::Abstract, dtype);
            match Case::build(self.production, scope, dtype, &elements, &mut choices) {
                Ok(_) if cases.len() == most => break,
                Ok(_) => cases.push(choices.clone()),
                Err(Stop::NoMatch) => {}
                Err(Stop::Unsupported(reason)) => return Err(Failed::Unproved(reason)),
            }
            saw_dtype |= elements.saw_dtype.get();
            if !choices.advance() {
                return Ok((cases, saw_dtype));
            }
        }
        Err(Failed::TooManyCases)
    }

    /// Proves one case. Tells whether the proof depended on the dtype.
    fn case(&mut self, scope: Scope, dtype: DType, choices: &mut Choices) -> Result<bool, Failed<T>> {
        let precise = if self.tier == FloatTier::Exact { Encoding::Bits } else { Encoding::Reals };
        // Floats that may round differently gain nothing from the abstract encoding.
        if precise == Encoding::Bits || !dtype.is_float() {
            match self.case_in(Encoding::Abstract, scope, dtype, choices) {
                Err(Failed::Unproved(_)) => {}
                settled => return settled,
            }
        }
        self.case_in(precise, scope, dtype, choices)
    }

    fn case_in(
        &mut self,
        encoding: Encoding,
        scope: Scope,
        dtype: DType,
        choices: &mut Choices,
    ) -> Result<bool, Failed<T>> {
        let f = Formula::default();
        let elements = Elements::new(&f, encoding, dtype);
        let unproved = |stop| match stop {
            Stop::Unsupported(reason) => Failed::Unproved(reason),
            Stop::NoMatch => Failed::Unproved("a case of it has no encoding".into()),
        };
        let sides = match Case::build(self.production, scope, dtype, &elements, choices) {
            Err(Stop::NoMatch) => return Ok(true),
            built => built.map_err(unproved)?,
        };
        let start = f.mark();
        for fault in sides.faults(&elements) {
            let goal = sides.goal(&fault, self.tier, &elements).map_err(unproved)?;
            let answer = match encoding {
                Encoding::Abstract => self.solver.decide_loosely(&f, goal.occurs)?,
                _ => self.solver.decide(&f, goal.occurs)?,
            };
            match answer {
                Answer::Impossible => f.rewind(start),
                Answer::Unknown => return Err(Failed::Unproved("the solver gave up".into())),
                Answer::Possible if encoding == Encoding::Abstract || scope == Scope::AnyShape => {
                    return Err(Failed::Unproved(UNCONFIRMED.into()));
                }
                Answer::Possible => {
                    let candidate = realize::realize(&mut self.solver, self.production, &sides, &elements, &goal)?;
                    let confirmed = candidate.and_then(&mut self.confirm);
                    return Err(confirmed.map_or(Failed::Unproved(UNCONFIRMED.into()), Failed::Refuted));
                }
            }
        }
        if !self.fires {
            let goal = Goal { occurs: f.nonempty(&sides.left.shape), reads: Vec::new() };
            self.fires = self.solver.decide(&f, goal.occurs)? == Answer::Possible
                && (self.known_to_fire
                    || realize::realize(&mut self.solver, self.production, &sides, &elements, &goal)?.is_some());
        }
        Ok(elements.saw_dtype.get())
    }
}
