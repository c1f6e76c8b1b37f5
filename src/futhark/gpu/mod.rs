//! A kernel's passes for GPU targets, each spelled so that Futhark makes one launch of it and adds no copy.
//!
//! Futhark moves whatever does not vary with a `map` out of it, and runs that as a launch of its own. So each pass
//! binds `zero`, a 0 that varies with its innermost `map` as far as Futhark can see, and adds it where needed.
//! What a pass stores is `opaque`, which keeps Futhark from fusing it into the next.

mod fold;
mod product;

use super::code::{self, tuple};
use super::values::{Bound, Reads, Scope};
use super::{Writer, scalar};
use crate::ir::Scalar;
use crate::ir::index::{Index, Var};
use crate::kernel::ArrayId;
use crate::loops::{Binding, Body, Destination, GpuForm, Loop, Pass, Place, Stmt, Sweep, Term, Update, ValueId};

/// Binds `zero` to a 0 that seems to vary with `counter`.
fn zero(counter: impl std::fmt::Display) -> String {
    format!("let zero = opaque {counter} - {counter}")
}

/// `count` as the size of a `map`. Futhark would run the body of a `map` of size 1 outside it.
fn size(count: usize) -> String {
    if count == 1 { "(opaque 1i64)".into() } else { count.to_string() }
}

impl Writer<'_> {
    pub(super) fn on_gpu(&mut self) {
        for pass in &self.loops.passes {
            match (pass.gpu_form(), &pass.body[..]) {
                (Some(GpuForm::Scatter { when }), [Stmt::Sweep(sweep)]) => self.scatter(pass, sweep, when),
                (Some(GpuForm::Transpose), [Stmt::Sweep(sweep)]) => self.transpose(pass, sweep),
                (Some(GpuForm::Tiles), [Stmt::Fold(fold), epilogue @ ..]) => self.product(pass, fold, epilogue),
                (Some(GpuForm::Scans), [Stmt::Fold(fold)]) => self.scans(pass, fold),
                (Some(GpuForm::Blocks { threads }), _) => self.blocks(pass, threads),
                _ => self.threads(pass),
            }
        }
    }

    fn threads(&mut self, pass: &Pass) {
        self.each_item("let items =", pass, |own| {
            pass.body.iter().for_each(|stmt| own.scalar(pass, stmt));
            own.give(pass);
        });
        self.keep(pass, 1);
    }

    fn blocks(&mut self, pass: &Pass, threads: usize) {
        self.each_item("let items = #[incremental_flattening(only_intra)]", pass, |own| {
            for stmt in &pass.body {
                match stmt {
                    Stmt::For(columns, inner) => inner.iter().for_each(|stmt| own.row(pass, stmt, columns, threads)),
                    _ => own.over_block(pass, stmt, threads),
                }
            }
            own.give(pass);
        });
        self.keep(pass, 1);
    }

    /// Writes `head` and a `tabulate` over the items of `pass`, around what `inside` writes.
    fn each_item(&mut self, head: &str, pass: &Pass, inside: impl FnOnce(&mut Self)) {
        self.out.open(format!("{head} tabulate {} (\\w ->", size(pass.items())));
        let start = self.out.text.len();
        self.out.line(zero(Var::Number));
        self.at_item(pass, inside);
        self.out.mark_unused(start, ["zero"]);
        self.out.close(1, ")");
    }

    /// Binds the coordinates of item `w` around what `inside` writes. A GPU divides far faster in 32 bits.
    fn at_item(&mut self, pass: &Pass, inside: impl FnOnce(&mut Self)) {
        let (start, mut inner) = (self.out.text.len(), pass.items());
        let t = if u32::try_from(inner).is_ok() { "u32" } else { "u64" };
        for (axis, &(var, extent)) in pass.grid.iter().enumerate() {
            inner /= extent.max(1);
            let quotient = if inner > 1 { format!(" / {inner}") } else { String::new() };
            let remainder = if axis > 0 { format!(" % {extent}") } else { String::new() };
            self.out.line(format!("let {var} = i64.{t} ({t}.i64 w{quotient}{remainder})"));
        }
        inside(self);
        self.out.mark_unused(start, pass.grid.iter().map(|&(var, _)| var));
    }

    /// Binds the values of `body`, which is part of `pass`, and writes `in` what `result` makes of them.
    fn yields(&mut self, pass: &Pass, body: &Body, result: impl FnOnce(&mut Self, &Bound<'_>) -> String) {
        let is_fixed = |address: &Index| {
            !address.any_var(&mut |var| {
                matches!(var, Var::Data(_) | Var::Column) || pass.grid.iter().any(|axis| axis.0 == var)
            })
        };
        let mut spelled = Vec::new();
        for (memory, at) in body.loads() {
            match at {
                [] => spelled.push((memory, at, Place::Element(memory).to_string())),
                [address] if is_fixed(address) => {
                    spelled.push((memory, at, self.element(memory, &format!("{} + zero", code::index(address)))));
                }
                _ => {}
            }
        }
        let load = |memory: ArrayId, at: &[Index]| {
            spelled.iter().find(|own| (own.0, own.1) == (memory, at)).map(|own| own.2.clone())
        };
        let (binding, reads) = (Binding::default(), Reads { load: &load, accumulator: "total", outside: None });
        let bound = self.bind(&mut Scope::default(), body, &binding, reads);
        let result = result(self, &bound);
        self.out.line(format!("in {result}"));
    }

    /// Ends an expression with the element that `sweep` stores.
    fn stored(&mut self, pass: &Pass, sweep: &Sweep) {
        let dtype = self.loops.memories[sweep.store.memory].dtype;
        self.yields(pass, &sweep.body, |_, bound| scalar::stored(&stored_value(bound, sweep.store.update), dtype));
    }

    /// Binds the element that one thread computes in `stmt`.
    fn scalar(&mut self, pass: &Pass, stmt: &Stmt) {
        let Some(target) = stmt.target() else { return };
        self.out.open(format!("let {} =", Place::Element(target)));
        self.alone(pass, stmt);
        self.out.close(1, "");
    }

    /// Binds the row whose element at each of the `columns` is computed by `stmt`. A block has as many threads as
    /// its widest `map`, so a longer row is filled a piece at a time.
    fn row(&mut self, pass: &Pass, stmt: &Stmt, columns: &Loop, threads: usize) {
        let Some(target) = stmt.target() else { return };
        let (name, dtype, extent) = (self.name(target), self.loops.memories[target].dtype, columns.extent);
        let (pieces, blank) = (extent.div_ceil(threads), scalar::element(Scalar::from_int(dtype, 0)));
        if pieces == 1 {
            self.out.open(format!("let {name} = opaque (tabulate {extent} (\\thread ->"));
        } else {
            let fresh = format!("{}replicate {} {blank}", self.library.scratch, pieces * threads);
            self.out.open(format!(
                "let {name} = take {extent} (loop pieces = {fresh} for piece < {pieces}i64 do \
                 pieces with [piece * {threads}:piece * {threads} + {threads}] = tabulate {threads} (\\thread ->"
            ));
        }
        let start = self.out.text.len();
        let first = if pieces == 1 { String::new() } else { format!("piece * {threads} + ") };
        self.out.line(format!("let column = {first}thread + zero"));
        if pieces > 1 && !extent.is_multiple_of(threads) {
            self.out.open(format!("in if column >= {extent} then {blank} else"));
            self.alone(pass, stmt);
            self.out.close(1, "");
        } else {
            self.alone(pass, stmt);
        }
        self.out.mark_unused(start, [Var::Column]);
        self.out.close(1, "))");
    }

    /// The memories that `pass` stores for later passes or for the caller, and whether an item has a row of each.
    fn outputs(&self, pass: &Pass) -> Vec<(ArrayId, bool)> {
        let mut outputs = Vec::new();
        for stmt in &pass.body {
            let is_row = matches!(stmt, Stmt::For(..));
            stmt.walk(&mut |leaf| outputs.extend(leaf.target().map(|memory| (memory, is_row))));
        }
        outputs
            .retain(|&(memory, _)| matches!(self.loops.memories[memory].place, Place::Result(_) | Place::Scratch(_)));
        outputs
    }

    /// Ends an item with its part of each output.
    fn give(&mut self, pass: &Pass) {
        let name = |(memory, is_row)| if is_row { self.name(memory) } else { Place::Element(memory).to_string() };
        self.out.line(format!("in {}", tuple(self.outputs(pass).into_iter().map(name))));
    }

    /// Makes the outputs of `pass` from `items`, which has `rank` axes of what an item gives.
    fn keep(&mut self, pass: &Pass, rank: usize) {
        let outputs = self.outputs(pass);
        for (number, &(memory, is_row)) in outputs.iter().enumerate() {
            let own = if outputs.len() > 1 { format!("(map (.{number}) items)") } else { "items".into() };
            let flat = (1..rank + usize::from(is_row)).fold(own, |inner, _| format!("(flatten {inner})"));
            let memory = &self.loops.memories[memory];
            let whole = format!("opaque ({flat} :> [{}]{})", memory.elements(), memory.dtype);
            match memory.place {
                Place::Result(number) => self.deliver(number, &whole, memory.elements()),
                place => self.out.line(format!("let {place} = {whole}")),
            }
        }
    }

    /// The whole of `memory`, with its axes.
    fn whole(&self, memory: ArrayId) -> String {
        let memory = &self.loops.memories[memory];
        let (place, count) = (memory.place, memory.elements());
        let flat = match place {
            Place::Operand(number) if self.signature.operands[number].elements != count => {
                let [from, to] = [0, count as i64].map(|at| self.position(place, &code::int(at)));
                format!("{place}[{from}:{to}]")
            }
            _ => place.to_string(),
        };
        code::shaped(&flat, &memory.shape, memory.dtype)
    }

    fn transpose(&mut self, pass: &Pass, sweep: &Sweep) {
        for (memory, _) in sweep.body.loads() {
            self.out.line(format!("let items = copy (map transpose {})", self.whole(memory)));
        }
        self.keep(pass, pass.grid.len());
    }

    /// Stores into an array that an earlier pass filled, or else into the operand that is updated in place.
    fn scatter(&mut self, pass: &Pass, sweep: &Sweep, when: Option<ValueId>) {
        let (store, memory) = (&sweep.store, &self.loops.memories[sweep.store.memory]);
        let (place, dtype) = (memory.place, memory.dtype);
        self.each_item("let (places, values) = unzip <|", pass, |own| {
            own.yields(pass, &sweep.body, |_, bound| {
                let at = bound.index(&store.at);
                let at = when.map_or(at.clone(), |when| format!("if {} then {at} else -1", bound.value(when)));
                format!("({at}, {})", scalar::stored(&stored_value(bound, store.update), dtype))
            });
        });
        let base = match (place, self.signature.destinations[0]) {
            (Place::Result(_), Destination::InPlace(operand)) => Place::Operand(operand),
            _ => place,
        };
        if let Update::Combine(op, _) = store.update {
            let (x, y) = (scalar::loaded("x", dtype), scalar::loaded("y", dtype));
            let total = scalar::stored(&format!("({})", self.library.binary(op.binary(), dtype, &x, &y)), dtype);
            let identity = scalar::element(op.identity(dtype));
            self.out.line(format!("let {place} = reduce_by_index {base} (\\x y -> {total}) {identity} places values"));
        } else {
            self.out.line(format!("let {place} = scatter {base} places values"));
        }
    }
}

fn stored_value(bound: &Bound<'_>, update: Update) -> String {
    match update {
        Update::Set(value) => bound.value(value),
        Update::Combine(_, term) => term_value(bound, term),
    }
}

/// A term on its own, for a fold that Futhark joins. The GPU's compiler fuses its product.
fn term_value(bound: &Bound<'_>, term: Term) -> String {
    match term {
        Term::Value(value) => bound.value(value),
        Term::Product(a, b) | Term::Dot(a, b) => format!("({} * {})", bound.value(a), bound.value(b)),
    }
}
