//! A kernel's passes for GPU targets: plain `map`, `reduce`, `scan` and `scatter`, which Futhark flattens itself.
//!
//! Every `reduce` is declared commutative: that is the faster form, and the other gives wrong answers on PoCL.

use super::code::{self, tuple};
use super::values::{Bound, Reads, Scope};
use super::{Writer, scalar};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp};
use crate::kernel::ArrayId;
use crate::loops::{
    Binding, Body, Destination, Ending, Extreme, Fold, FoldForm, Loop, Pass, Place, Spread, Stmt, Sweep, Term, Update,
};

/// Leaves out the version of a nest that runs its folds one thread each. All that Futhark 0.25 would tile
/// there is the counter, and on PoCL that code gives wrong sums and writes out of bounds.
const UNTILED: &str = "#[incremental_flattening(only_inner)] ";

impl Writer<'_> {
    pub(super) fn is_on_gpu(&self) -> bool {
        self.loops.passes.iter().any(|pass| matches!(pass.spread, Spread::Threads | Spread::Scatter { .. }))
    }

    pub(super) fn on_gpu(&mut self) {
        let (loops, start) = (self.loops, self.out.text.len());
        let mut views = Vec::new();
        for memory in &loops.memories {
            let (place @ Place::Operand(number), count) = (memory.place, memory.elements()) else { continue };
            let [from, to] = [0, count as i64].map(|at| self.position(place, &code::int(at)));
            let flat = match self.signature.operands[number].elements == count {
                true => place.to_string(),
                false => format!("({place}[{from}:{to}] :> [{count}]{})", memory.dtype),
            };
            views.push(format!("{place}s"));
            self.out.line(format!("let {place}s = {}", code::shaped(&flat, &memory.shape, memory.dtype)));
        }
        for pass in &loops.passes {
            match (&pass.spread, &pass.body[..]) {
                (&Spread::Scatter { collides }, [Stmt::Sweep(sweep)]) => self.scatter(pass, sweep, collides),
                (_, [Stmt::Fold(fold)]) if fold.ending == Ending::Running => self.scan(pass, fold),
                _ => self.threads(pass),
            }
        }
        for memory in &loops.memories {
            if let Place::Result(number) = memory.place {
                self.deliver(number, &format!("whole{number}"), memory.elements());
            }
        }
        self.out.mark_unused(start, views);
    }

    /// An element of an operand, or else the thread's own element of a local or a result.
    pub(super) fn gpu_load(&self, memory: ArrayId, at: &[String]) -> String {
        match self.loops.memories[memory].place {
            place @ Place::Operand(_) if at.is_empty() => format!("{place}s"),
            place @ Place::Operand(_) => format!("({}{place}s[{}])", self.attribute, at.join(", ")),
            _ => Place::Element(memory).to_string(),
        }
    }

    /// Writes `head`, and nested `tabulate`s over the items of `pass` around what `inside` writes; or if they
    /// must be `flat`, one. Gives their extents.
    fn tabulate(&mut self, head: &str, pass: &Pass, flat: bool, inside: impl FnOnce(&mut Self)) -> Vec<usize> {
        let start = self.out.text.len();
        let counters = if flat {
            vec![(Var::Number, pass.items())]
        } else {
            pass.grid.iter().copied().filter(|own| own.1 > 1).collect()
        };
        let opened: String = counters.iter().map(|(var, extent)| format!("tabulate {extent} (\\{var} -> ")).collect();
        self.out.open(format!("{head}{opened}").trim_end());
        if flat {
            self.with_coordinates(pass, inside)
        } else {
            inside(self)
        }
        self.out.close(1, &")".repeat(counters.len()));
        self.out.mark_unused(start, counters.iter().map(|&(var, _)| var));
        counters.into_iter().map(|(_, extent)| extent).collect()
    }

    /// Binds `body`, and writes `in` what `result` makes of it.
    fn yields(&mut self, body: &Body, result: impl FnOnce(&mut Self, &Bound<'_>) -> String) {
        let row = Binding::default();
        let bound = self.bind(&mut Scope::default(), body, &row, Reads::default());
        let result = result(self, &bound);
        self.out.line(format!("in {result}"));
    }

    /// `op` and its identity, as `reduce` takes them.
    fn operator(&mut self, op: ReduceOp, dtype: DType) -> String {
        let t = scalar::computed(dtype);
        format!(
            "(\\(x: {t}) (y: {t}) -> {}) {}",
            self.library.binary(op.binary(), t, "x", "y"),
            scalar::literal(op.identity(dtype))
        )
    }

    /// Leaves result `n` in `whole{n}`, with a thread for each element.
    fn threads(&mut self, pass: &Pass) {
        let spreads = |stmt: &Stmt| {
            matches!(stmt, Stmt::Extreme(_)) || matches!(stmt, Stmt::Fold(fold) if fold.form == FoldForm::Spread)
        };
        // `UNTILED` does not reach the folds inside nested `tabulate`s.
        let flat = pass.items() > 1 && pass.body.iter().any(spreads);
        let memories = self.loops.memories.iter().enumerate();
        let results: Vec<_> = memories.filter(|(_, memory)| matches!(memory.place, Place::Result(_))).collect();
        let extents = self.tabulate(&format!("let items = {}", if flat { UNTILED } else { "" }), pass, flat, |own| {
            pass.body.iter().for_each(|stmt| own.element_of(stmt));
            own.out
                .line(format!("in {}", tuple(results.iter().map(|&(number, _)| Place::Element(number).to_string()))));
        });
        let all = code::flattened("items", &extents, tuple(results.iter().map(|(_, memory)| memory.dtype.to_string())));
        for (number, (_, memory)) in results.iter().enumerate() {
            let own = if results.len() > 1 { format!("map (.{number}) {all}") } else { all.clone() };
            self.out.line(format!("let whole{number} = {own} :> [{}]{}", memory.elements(), memory.dtype));
        }
    }

    /// Binds the element that one thread computes in `stmt`.
    fn element_of(&mut self, stmt: &Stmt) {
        let Some(target) = stmt.target() else { return };
        let (head, dtype) = (format!("let {} =", Place::Element(target)), self.loops.memories[target].dtype);
        match stmt {
            Stmt::Sweep(Sweep { body, store, .. }) => {
                self.out.open(head);
                self.yields(body, |_, bound| scalar::stored(&stored_value(bound, store.update), dtype));
                self.out.close(1, "");
            }
            Stmt::Fold(fold) => self.reduce(&format!("{head} {}(", scalar::narrowing(dtype)), fold),
            Stmt::Extreme(extreme) => self.arg_reduce(&head, extreme),
            _ => {}
        }
    }

    fn reduce(&mut self, head: &str, fold: &Fold) {
        let (Some(part), start) = (fold.parts.first(), self.out.text.len()) else { return };
        if fold.form == FoldForm::Spread {
            let operator = self.operator(fold.op, fold.dtype);
            let level =
                |step: &Loop| format!(" reduce_comm {operator} ({UNTILED}tabulate {} (\\{} ->", step.extent, step.var);
            self.out.open(format!("{head}{}", part.steps.iter().map(level).collect::<String>()));
            self.yields(&part.body, |_, bound| term_value(bound, part.term));
            self.out.close(1, &")".repeat(2 * part.steps.len() + 1));
        } else {
            let loops: String =
                part.steps.iter().map(|step| format!("loop total for {} < {}i64 do ", step.var, step.extent)).collect();
            let first = format!("let total = {} in", scalar::literal(fold.op.identity(fold.dtype)));
            self.out.open(format!("{head}{first} {loops}").trim_end());
            self.yields(&part.body, |own, bound| {
                own.combined(fold.op, scalar::computed(fold.dtype), "total", bound, part.term)
            });
            self.out.close(1, ")");
        }
        self.out.mark_unused(start, part.steps.iter().map(|step| step.var));
    }

    fn arg_reduce(&mut self, head: &str, extreme: &Extreme) {
        let (dtype, position) = (extreme.body.dtypes[extreme.value], extreme.steps.var);
        let (t, better) = (scalar::computed(dtype), scalar::takes_over(extreme.max, extreme.last, dtype, "y", "x"));
        let pick = format!(
            "(\\(p: ({t}, i64)) (q: ({t}, i64)) -> let ((x, i), (y, j)) = if p.1 < q.1 then (p, q) else (q, p) in if j >= 0 && (i < 0 || {better}) then (y, j) else (x, i))"
        );
        let none = scalar::literal(ReduceOp::Sum.identity(dtype));
        self.out.open(format!(
            "{head} (reduce_comm {pick} ({none}, -1) (tabulate {} (\\{position} ->",
            extreme.steps.extent
        ));
        self.yields(&extreme.body, |_, bound| format!("({}, {position})", bound.value(extreme.value)));
        self.out.close(1, "))).1");
    }

    /// A `scan` for each item, and then a pass that puts its axis back in its place.
    fn scan(&mut self, pass: &Pass, fold: &Fold) {
        let (memory, operator) = (&self.loops.memories[fold.finish.store.memory], self.operator(fold.op, fold.dtype));
        let Some((part, step)) = fold.parts.first().and_then(|part| Some((part, part.steps.first()?))) else { return };
        self.tabulate("let scans = ", pass, false, |own| {
            let start = own.out.text.len();
            own.out.open(format!("scan {operator} (tabulate {} (\\{} ->", step.extent, step.var));
            own.yields(&part.body, |_, bound| term_value(bound, part.term));
            own.out.close(1, "))");
            own.out.mark_unused(start, [step.var]);
        });
        let at = Index::var(Var::Number, memory.elements()).unflatten(&memory.shape);
        let (along, across): (Vec<usize>, Vec<usize>) =
            (0..at.len()).partition(|&axis| Var::Loop(axis as u32) == step.var);
        let axes = across.into_iter().filter(|&axis| memory.shape[axis] > 1).chain(along);
        let element = format!("scans[{}]", Vec::from_iter(axes.map(|axis| code::index(&at[axis]))).join(", "));
        let (start, element) = (self.out.text.len(), scalar::stored(&element, memory.dtype));
        self.out.line(format!("let whole0 = tabulate {} (\\w -> {}{element})", memory.elements(), self.attribute));
        self.out.mark_unused(start, [Var::Number]);
    }

    /// Stores into `whole0`, which an earlier pass filled, or else into the operand that is updated in place.
    fn scatter(&mut self, pass: &Pass, sweep: &Sweep, collides: bool) {
        let (store, memory) = (&sweep.store, &self.loops.memories[sweep.store.memory]);
        let dtype = memory.dtype;
        self.tabulate("let (places, values) = unzip <| ", pass, true, |own| {
            own.yields(&sweep.body, |_, bound| {
                format!("({}, {})", bound.index(&store.at), scalar::stored(&stored_value(bound, store.update), dtype))
            });
        });
        let base = if let Destination::InPlace(operand) = self.signature.destinations[0] {
            format!("a{operand}")
        } else {
            "whole0".into()
        };
        if let Update::Combine(op, _) = store.update {
            let (x, y) = (scalar::loaded("x", dtype), scalar::loaded("y", dtype));
            let total = scalar::stored(&format!("({})", self.library.binary(op.binary(), dtype, &x, &y)), dtype);
            let identity = scalar::element(op.identity(dtype));
            self.out.line(format!("let whole0 = reduce_by_index {base} (\\x y -> {total}) {identity} places values"));
            return;
        }
        // Of several writes to one place, which `scatter` would race, only the last is kept.
        if collides {
            self.out.line(format!("let last = hist i64.max (-1) {} places (indices places)", memory.elements()));
            self.out.line(
                "let places = map2 (\\place n -> if last[place] == n then place else -1) places (indices places)",
            );
        }
        self.out.line(format!("let whole0 = scatter {base} places values"));
    }
}

fn stored_value(bound: &Bound<'_>, update: Update) -> String {
    match update {
        Update::Set(value) => bound.value(value),
        Update::Combine(_, term) => term_value(bound, term),
    }
}

/// A term on its own, for a fold that other threads finish.
fn term_value(bound: &Bound<'_>, term: Term) -> String {
    match term {
        Term::Value(value) => bound.value(value),
        Term::Product(a, b) => format!("({} * {})", bound.value(a), bound.value(b)),
    }
}
