//! Folds and extremes on a GPU: by one thread or by a block, which leave them in `total`; and scans.
//!
//! Every `reduce` is declared commutative: that is the faster form, and the other gives wrong answers on PoCL.

use super::{term_value, zero};
use crate::futhark::values::Bound;
use crate::futhark::{Writer, code, scalar};
use crate::ir::ReduceOp;
use crate::ir::index::Var;
use crate::loops::{Body, Extreme, Fold, Loop, Pass, Place, Stmt};

/// Leaves out the version of a nest that runs its scans one thread each. All that Futhark 0.25 would tile
/// there is the counter, and on PoCL that code gives wrong sums and writes out of bounds.
const UNTILED: &str = "#[incremental_flattening(only_inner)]";

/// What gathers terms. The total of an extreme is a value and its position, which is −1 at first.
#[derive(Clone, Copy)]
enum Gatherer<'a> {
    Fold(&'a Fold),
    Extreme(&'a Extreme),
}

impl<'a> Gatherer<'a> {
    /// The gatherer of `stmt`, its loops, and the body of its terms.
    fn of(stmt: &'a Stmt) -> Option<(Self, &'a [Loop], &'a Body)> {
        match stmt {
            Stmt::Fold(fold) => fold.parts.first().map(|part| (Self::Fold(fold), &part.steps[..], &part.body)),
            Stmt::Extreme(own) => Some((Self::Extreme(own), std::slice::from_ref(&own.steps), &own.body)),
            _ => None,
        }
    }

    fn identity(self) -> String {
        match self {
            Self::Fold(fold) => scalar::literal(fold.op.identity(fold.dtype)),
            Self::Extreme(own) => {
                format!("({}, -1i64)", scalar::literal(ReduceOp::Sum.identity(own.body.dtypes[own.value])))
            }
        }
    }

    fn term(self, bound: &Bound<'_>) -> String {
        match self {
            Self::Fold(fold) => term_value(bound, fold.parts[0].term),
            Self::Extreme(own) => format!("({}, {})", bound.value(own.value), own.steps.var),
        }
    }
}

impl Writer<'_> {
    /// The function that joins two totals of `fold`.
    pub(super) fn operator(&mut self, fold: &Fold) -> String {
        let t = fold.dtype;
        format!("(\\(x: {t}) (y: {t}) -> {})", self.library.binary(fold.op.binary(), t, "x", "y"))
    }

    fn joiner(&mut self, gatherer: Gatherer<'_>) -> String {
        let extreme = match gatherer {
            Gatherer::Fold(fold) => return self.operator(fold),
            Gatherer::Extreme(extreme) => extreme,
        };
        let dtype = extreme.body.dtypes[extreme.value];
        let (t, better) = (scalar::computed(dtype), scalar::takes_over(extreme.max, extreme.last, dtype, "y", "x"));
        format!(
            "(\\(p: ({t}, i64)) (q: ({t}, i64)) -> let ((x, i), (y, j)) = if p.1 < q.1 then (p, q) else (q, p) in if j >= 0 && (i < 0 || {better}) then (y, j) else (x, i))"
        )
    }

    /// Ends a loop's body with `total` and its next term joined.
    fn step(&mut self, pass: &Pass, gatherer: Gatherer<'_>, body: &Body) {
        self.yields(pass, body, |own, bound| match gatherer {
            Gatherer::Fold(fold) => own.combined(fold.op, fold.dtype, "total", bound, fold.parts[0].term),
            Gatherer::Extreme(_) => format!("{} total {}", own.joiner(gatherer), gatherer.term(bound)),
        });
    }

    /// Ends an expression with the element that is stored for `total`.
    fn finish(&mut self, pass: &Pass, gatherer: Gatherer<'_>) {
        match gatherer {
            Gatherer::Fold(fold) => self.stored(pass, &fold.finish),
            Gatherer::Extreme(_) => self.out.line("in total.1"),
        }
    }

    /// Ends an expression with the element that one thread computes in `stmt`.
    pub(super) fn alone(&mut self, pass: &Pass, stmt: &Stmt) {
        if let Stmt::Sweep(sweep) = stmt {
            return self.stored(pass, sweep);
        }
        let Some((gatherer, steps, body)) = Gatherer::of(stmt) else { return };
        self.out.line(format!("let total = {}", gatherer.identity()));
        self.out.open("let total =");
        for step in steps {
            self.out.open_loop(format!("loop total for {} < {} do", step.var, code::index(&step.range().1)), step.var);
        }
        self.step(pass, gatherer, body);
        self.out.close(1 + steps.len(), "");
        self.finish(pass, gatherer);
    }

    /// Binds the element of `stmt` for a whole block. If it is spread, each thread first folds its own steps.
    pub(super) fn over_block(&mut self, pass: &Pass, stmt: &Stmt, threads: usize) {
        let (Some(steps), Some((gatherer, _, body)), Some(target)) =
            (stmt.shared_loop(), Gatherer::of(stmt), stmt.target())
        else {
            return self.scalar(pass, stmt);
        };
        let (joiner, identity, threads) = (self.joiner(gatherer), gatherer.identity(), threads.min(steps.extent));
        let count = match steps.range().1 {
            end if end.as_constant().is_some_and(|end| end % threads as i64 == 0) => {
                code::int(end.constant / threads as i64)
            }
            end => format!("({} + {} - thread) // {threads}", code::index(&end), threads - 1),
        };
        self.out.open(format!("let {} =", Place::Element(target)));
        self.out.open(format!("let total = reduce_comm {joiner} {identity} (tabulate {threads} (\\thread ->"));
        self.out.open_loop(format!("loop total = {identity} for piece < {count} do"), Var::Column);
        self.out.line(format!("let column = piece * {threads} + thread + zero"));
        self.step(pass, gatherer, body);
        self.out.close(2, "))");
        self.finish(pass, gatherer);
        self.out.close(1, "");
    }

    /// A `scan` for each item, which Futhark runs as one segmented scan.
    pub(super) fn scans(&mut self, pass: &Pass, fold: &Fold) {
        let Some((part, step)) = fold.parts.first().and_then(|part| Some((part, part.steps.first()?))) else { return };
        let (operator, identity) = (self.operator(fold), Gatherer::Fold(fold).identity());
        self.out.open(format!("let items = {UNTILED} tabulate {} (\\segment ->", pass.items()));
        self.out.open(format!("scan {operator} {identity} (tabulate {} (\\{} ->", step.extent, step.var));
        self.out.line(zero(step.var));
        let start = self.out.text.len();
        self.out.line("let w = segment + zero");
        self.at_item(pass, |own| own.yields(pass, &part.body, |_, bound| term_value(bound, part.term)));
        self.out.mark_unused(start, [Var::Number]);
        self.out.close(2, ")))");
        self.keep(pass, 2);
    }
}
