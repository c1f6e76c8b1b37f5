//! Putting queries to a `z3` process.
//!
//! Effort is limited in Z3's own count of steps, so an answer does not depend on the machine or its load.

use std::io;

use easy_smt::{Context, ContextBuilder, SExpr, SExprData};
use rustc_hash::FxHashMap;

use super::formula::{Expr, Formula, Query};

/// A way to attack a query, and the steps that it may take. Z3 takes about five million a second.
struct Tactic {
    text: &'static str,
    steps: u64,
}

/// Multiplies polynomials out, which alone settles the laws of rings.
const POLYNOMIALS: Tactic = Tactic {
    text: "(then simplify propagate-values solve-eqs (using-params simplify :som true :som_blowup 10000) smt)",
    steps: 1_000_000,
};
const REAL_ALGEBRA: Tactic = Tactic { text: "(or-else qfnra-nlsat skip)", steps: 2_000_000 };
const BITS: Tactic = Tactic { text: "default", steps: 5_000_000 };
/// Bit-vectors as integers, for products and quotients whose circuits are too large.
const BITS_AS_INTEGERS: Tactic = Tactic { text: "(then simplify (using-params smt :bv.solver 2))", steps: 5_000_000 };
/// A 64-bit float division against a product takes about half of this.
const FLOATS: Tactic = Tactic {
    text: "(then simplify propagate-values fpa2bv simplify propagate-values solve-eqs
                 (or-else ackermannize_bv skip) (cond is-qfbv (then bit-blast sat) smt))",
    steps: 80_000_000,
};

/// Safety nets for the few procedures that count their steps poorly. Reaching one proves nothing.
const SAFETY_NETS: [&str; 2] = ["-t:600000", "-memory:2048"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Impossible,
    Possible,
    Unknown,
}

/// A term's value in a model. A bit-vector is an unsigned integer.
#[derive(Clone, Copy, Debug)]
enum Assigned {
    Truth(bool),
    Integer(i128),
    Real(f64),
}

/// Values that satisfy a query.
pub(super) struct Model(FxHashMap<Expr, Assigned>);

impl Model {
    pub fn truth(&self, expr: Expr) -> Option<bool> {
        if let Assigned::Truth(holds) = self.0.get(&expr)? { Some(*holds) } else { None }
    }

    pub fn integer(&self, expr: Expr) -> Option<i128> {
        if let Assigned::Integer(value) = self.0.get(&expr)? { Some(*value) } else { None }
    }

    pub fn count(&self, expr: Expr) -> Option<usize> {
        self.integer(expr)?.try_into().ok()
    }

    pub fn real(&self, expr: Expr) -> Option<f64> {
        self.0.get(&expr)?.real()
    }
}

impl Assigned {
    fn real(self) -> Option<f64> {
        match self {
            Self::Truth(_) => None,
            Self::Integer(value) => Some(value as f64),
            Self::Real(value) => Some(value),
        }
    }
}

pub(super) struct Solver {
    context: Context,
    answers: FxHashMap<String, Answer>,
}

impl Solver {
    pub fn start() -> io::Result<Self> {
        let arguments = ["-smt2", "-in"].into_iter().chain(SAFETY_NETS);
        let context = ContextBuilder::new().solver("z3").solver_args(arguments).build()?;
        let mut solver = Self { context, answers: FxHashMap::default() };
        solver.send("(set-option :print-success false)")?;
        Ok(solver)
    }

    fn send(&mut self, text: &str) -> io::Result<()> {
        self.context.raw_send(self.context.atom(text))
    }

    /// How many different queries it has answered.
    pub fn queries(&self) -> usize {
        self.answers.len()
    }

    /// Whether `goal` can hold along with the facts of `formula`.
    pub fn decide(&mut self, formula: &Formula, goal: Expr) -> io::Result<Answer> {
        match self.decide_loosely(formula, goal)? {
            Answer::Possible => self.remembered(formula.query(goal, &[]).0),
            settled => Ok(settled),
        }
    }

    /// The same, but a goal may seem possible where the facts contradict each other.
    pub fn decide_loosely(&mut self, formula: &Formula, goal: Expr) -> io::Result<Answer> {
        if formula.known_truth(goal) == Some(false) {
            return Ok(Answer::Impossible);
        }
        self.remembered(formula.sliced_query(goal))
    }

    /// The values of `wanted` in some case where `goal` and the facts hold.
    pub fn model(&mut self, formula: &Formula, goal: Expr, wanted: &[Expr]) -> io::Result<Option<Model>> {
        let (query, names) = formula.query(goal, wanted);
        let mut model = None;
        if self.open(&query)? == Answer::Possible {
            self.send(&format!("(get-value (true {}))", names.join(" ")))?;
            let reply = self.context.raw_recv()?;
            let pairs = self.context.get_list(reply).unwrap_or_default().iter().skip(1);
            let values = pairs.map(|&pair| self.assigned(*self.context.get_list(pair)?.get(1)?));
            model = Some(Model(wanted.iter().zip(values).filter_map(|(&expr, value)| Some((expr, value?))).collect()));
        }
        self.send("(pop)")?;
        Ok(model)
    }

    fn remembered(&mut self, query: Query) -> io::Result<Answer> {
        if let Some(&answer) = self.answers.get(&query.text) {
            return Ok(answer);
        }
        let answer = self.open(&query)?;
        self.send("(pop)")?;
        self.answers.insert(query.text, answer);
        Ok(answer)
    }

    /// Asks `query` in a new scope, which the caller closes.
    fn open(&mut self, query: &Query) -> io::Result<Answer> {
        let tactics: &[Tactic] = match query {
            Query { has_floats: true, .. } => &[FLOATS],
            Query { has_bits: true, .. } => &[POLYNOMIALS, BITS_AS_INTEGERS, BITS],
            Query { has_reals: true, .. } => &[POLYNOMIALS, REAL_ALGEBRA],
            _ => &[POLYNOMIALS],
        };
        self.send(&format!("(push)\n{}", query.text))?;
        for Tactic { text, steps } in tactics {
            self.send(&format!("(set-option :rlimit {steps})(check-sat-using {text})(set-option :rlimit 0)"))?;
            let reply = self.context.raw_recv()?;
            match self.context.get_atom(reply) {
                Some("unsat") => return Ok(Answer::Impossible),
                Some("sat") => return Ok(Answer::Possible),
                Some("unknown") => {}
                _ => return Err(io::Error::other(format!("it answered {}", self.context.display(reply)))),
            }
        }
        Ok(Answer::Unknown)
    }

    /// A value as Z3 prints it. An irrational number has none.
    fn assigned(&self, value: SExpr) -> Option<Assigned> {
        match self.context.get(value) {
            SExprData::Atom(word) => match (word.strip_prefix("#x"), word.strip_prefix("#b")) {
                (Some(digits), _) => i128::from_str_radix(digits, 16).ok().map(Assigned::Integer),
                (_, Some(digits)) => i128::from_str_radix(digits, 2).ok().map(Assigned::Integer),
                _ => {
                    let number = word.parse().map(Assigned::Integer).or_else(|_| word.parse().map(Assigned::Real));
                    number.ok().or_else(|| word.parse().ok().map(Assigned::Truth))
                }
            },
            SExprData::List(&[minus, operand]) if self.context.get_atom(minus) == Some("-") => {
                match self.assigned(operand)? {
                    Assigned::Integer(value) => Some(Assigned::Integer(-value)),
                    other => Some(Assigned::Real(-other.real()?)),
                }
            }
            SExprData::List(&[over, top, bottom]) if self.context.get_atom(over) == Some("/") => {
                Some(Assigned::Real(self.assigned(top)?.real()? / self.assigned(bottom)?.real()?))
            }
            _ => None,
        }
    }
}
