//! A kernel's passes for CPU targets: how its items are spread, and how their tiles reach the results.
//!
//! Futhark's only parallel write is the result of a `map`, in which each item's tile is a row.

use super::code::{self, Code, tuple};
use super::values::{Reads, Scope};
use super::{Writer, scalar};
use crate::ir::index::{Index, Var};
use crate::ir::{Scalar, row_major};
use crate::kernel::Span;
use crate::loops::{Binding, Delivery, Destination, Loop, Pass, Place, Spread, Stmt, Sweep, Update};

/// The shape of the results, and the box of it that an item has.
#[derive(Clone, Copy)]
struct Tiling<'a> {
    shape: &'a [usize],
    region: &'a [Span],
}

impl Tiling<'_> {
    fn tile(self) -> Vec<usize> {
        self.region.iter().map(|span| span.extent).collect()
    }
}

impl Writer<'_> {
    pub(super) fn on_cpu(&mut self) {
        let loops = self.loops;
        for pass in &loops.passes {
            match (&pass.spread, &pass.body[..]) {
                (Spread::Elements, [Stmt::Sweep(sweep)]) if loops.passes.len() == 1 => self.elements(sweep),
                (Spread::Elements, [Stmt::Sweep(sweep)]) => self.elements_apart(sweep),
                (&Spread::Tiles { delivery, balanced, ref shape, ref region }, _) => match delivery {
                    Delivery::Waves { items, contiguous } => {
                        self.in_waves(pass, Tiling { shape, region }, items, contiguous)
                    }
                    _ => self.all_at_once(pass, Tiling { shape, region }, delivery, balanced),
                },
                _ => self.serial(pass),
            }
        }
    }

    /// The number of the result that `sweep` fills, and the operand whose memory that takes.
    fn result_of(&self, sweep: &Sweep) -> (usize, Option<usize>) {
        let number = if let Place::Result(number) = self.loops.memories[sweep.store.memory].place { number } else { 0 };
        (number, self.signature.destinations[number].donor())
    }

    /// The variable of a memory between the passes of an elementwise kernel, where a donor has its own name
    /// until its result is written.
    fn variable(&self, memory: usize, before: &Sweep) -> (String, String) {
        let (own, stored) = (self.loops.memories[memory].place, |pass: &Pass| pass.body.first()?.target());
        let is_written = self
            .loops
            .passes
            .iter()
            .filter_map(stored)
            .take_while(|&other| other != before.store.memory)
            .any(|other| other == memory);
        match own {
            Place::Result(number) => match self.signature.destinations[number].donor().filter(|_| !is_written) {
                Some(donor) => (Place::Operand(donor).to_string(), self.signature.operands[donor].to_string()),
                None => (own.to_string(), self.signature.results[number].to_string()),
            },
            Place::Operand(number) => (own.to_string(), self.signature.operands[number].to_string()),
            _ => (own.to_string(), String::new()),
        }
    }

    /// One of several passes, as a function of its own: Futhark would fuse their `map`s into one that it
    /// cannot write in place.
    fn elements_apart(&mut self, sweep: &Sweep) {
        let (number, donor) = self.result_of(sweep);
        let mut parameters =
            Vec::from_iter(donor.map(|donor| (format!("a{donor}"), format!("*{}", self.signature.operands[donor]))));
        for (memory, _) in sweep.body.loads() {
            let parameter = self.variable(memory, sweep);
            if parameters.iter().all(|known| known.0 != parameter.0) {
                parameters.push(parameter);
            }
        }
        parameters.extend(self.offset_parameters().into_iter().map(|name| (name, "i64".into())));
        let declared: String = parameters.iter().map(|(name, ty)| format!("({name}: {ty}) ")).collect();
        let (name, mut pass) = (format!("pass{}", self.library.passes.len()), Code::default());
        pass.line(if self.signature.must_inline { "#[inline]" } else { "#[noinline]" });
        pass.open(format!("def {name} {declared}() : *{} = {}", self.signature.results[number], self.whole).trim_end());
        Writer { out: &mut pass, library: self.library, ..*self }.elements(sweep);
        pass.line(format!("in r{number}\n"));
        pass.mark_unused(0, parameters.iter().map(|(name, _)| name));
        self.library.passes.push(pass.text);
        let arguments: String = parameters.iter().map(|(name, _)| format!("{name} ")).collect();
        self.out.line(format!("let r{number} = {name} {arguments}()"));
    }

    /// A `map` over the elements of one result, which is the only parallel form that Futhark writes in place.
    fn elements(&mut self, sweep: &Sweep) {
        let (Some(lane), Update::Set(value)) = (&sweep.lane, sweep.store.update) else { return };
        let ((number, donor), Loop { var, extent, .. }, start) = (self.result_of(sweep), lane, self.out.text.len());
        self.out.open(match donor {
            Some(_) => format!("let r{number} = map2 (\\{var} old ->"),
            None => format!("let r{number} = tabulate {extent} (\\{var} ->"),
        });
        let memories = &self.loops.memories;
        let variables = Vec::from_iter((0..memories.len()).map(|memory| self.variable(memory, sweep).0));
        let (attribute, row) = (self.attribute, Binding::default());
        let load = |memory: usize, at: &[Index]| match memories[memory].place {
            Place::Result(own) if own == number => Some("old".into()),
            Place::Result(_) => Some(format!("({attribute}{}[{}])", variables[memory], code::index(&at[0]))),
            _ => None,
        };
        let bound = self.bind(&mut Scope::default(), &sweep.body, &row, Reads { load: &load, ..Reads::default() });
        self.out.line(format!("in {}", scalar::stored(&bound.value(value), memories[sweep.store.memory].dtype)));
        self.out.close(1, &donor.map_or(")".into(), |donor| format!(") (iota {extent}) a{donor}")));
        self.out.mark_unused(start, [var.to_string(), "old".into()]);
        if let Some(donor) = donor {
            self.out.line(format!("let r{number} = a{donor} with [0:{extent}] = r{number}"));
        }
    }

    /// Binds each result to the memory that it will be written in.
    fn destinations(&mut self) {
        let signature = self.signature;
        for (number, (ty, destination)) in signature.results.iter().zip(&signature.destinations).enumerate() {
            match *destination {
                Destination::Fresh => self.blank(&format!("r{number}"), number, &ty.elements.to_string()),
                Destination::Over(operand) | Destination::InPlace(operand) => {
                    self.out.line(format!("let r{number} = a{operand}"))
                }
                Destination::Part => {}
            }
        }
    }

    /// Binds `name` to memory for elements of result `number`.
    fn blank(&mut self, name: &str, number: usize, elements: &str) {
        self.array(name, elements, Scalar::from_int(self.signature.results[number].dtype, 0), true);
    }

    /// Binds `size`, the length of the rows of a `map`. Futhark builds a row that a loop fills right where
    /// it belongs only if it does not know that length. Otherwise it builds it aside and copies it.
    fn hidden_size(&mut self, elements: usize) {
        self.out.line(format!("let size = opaque {elements}i64"));
    }

    /// Binds the coordinates of item `w`, for what `inside` writes.
    pub(super) fn with_coordinates(&mut self, pass: &Pass, inside: impl FnOnce(&mut Self)) {
        let start = self.out.text.len();
        for (var, coordinate) in pass.coordinates() {
            self.out.line(format!("let {var} = {}", code::index(&coordinate)));
        }
        inside(self);
        self.out.mark_unused(start, pass.grid.iter().map(|&(var, _)| var));
    }

    /// The items one after another, written straight into the results.
    fn serial(&mut self, pass: &Pass) {
        self.destinations();
        let (results, items) = (self.each_result("r"), Loop::whole(Var::Number, pass.items()));
        let depth = self.enter(&results, (items.extent > 1).then_some(&items));
        self.with_coordinates(pass, |own| own.item(&pass.body));
        self.leave(&results, depth);
    }

    /// Writes a `map` that leaves the tiles of `count` items in `tiles{n}`. Its `first` line may change `w`.
    fn tiles(&mut self, pass: &Pass, tiling: Tiling<'_>, count: &str, first: Option<&str>) {
        self.hidden_size(tiling.tile().iter().product());
        self.out.open(format!("let tiles = tabulate {count} (\\w ->"));
        first.into_iter().for_each(|line| self.out.line(line));
        self.with_coordinates(pass, |own| own.item(&pass.body));
        self.out.line(format!("in {}", self.each_result("tile")));
        self.out.close(1, ")");
        let apart = match self.signature.results.len() {
            1 => "tiles".into(),
            // From 0.25.31 on, Futhark copies each result unless it is opaque.
            several => tuple((0..several).map(|number| format!("opaque (map (.{number}) tiles)"))),
        };
        self.out.line(format!("let {} = {apart}", self.each_result("tiles")));
    }

    /// All items in one `map`.
    fn all_at_once(&mut self, pass: &Pass, tiling: Tiling<'_>, delivery: Delivery, balanced: bool) {
        // Futhark hands out items as threads come free only if they hold a `while` loop.
        self.tiles(pass, tiling, &pass.items().to_string(), balanced.then_some("let w = loop w while w < 0 do w + 1"));
        let count: usize = tiling.shape.iter().product();
        for (number, ty) in self.signature.results.iter().enumerate() {
            match delivery {
                Delivery::Reordered { parallel } => self.reorder(number, tiling, parallel),
                _ => self.out.line(format!(
                    "let whole = {}(flatten tiles{number})[:{count}] :> [{count}]{}",
                    self.attribute, ty.dtype
                )),
            }
            self.deliver(number, "whole", count);
        }
    }

    /// Copies tiles that do not lie end to end into `whole`, a row of tiles' runs at a time.
    fn reorder(&mut self, number: usize, tiling: Tiling<'_>, parallel: bool) {
        let (shape, tile) = (tiling.shape, tiling.tile());
        let cut = (0..shape.len()).rev().find(|&axis| tile[axis] < shape[axis]).unwrap_or(0);
        let (rows, width): (usize, usize) = (shape[..cut].iter().product(), shape[cut..].iter().product());
        let (run, runs) = (tile[cut..].iter().product::<usize>(), shape[cut].div_ceil(tile[cut]));
        let row = Index::var(Var::Loop(0), rows).unflatten(&shape[..cut]);
        let (items, within): (Vec<Index>, Vec<Index>) =
            row.iter().zip(&tile).map(|(at, &extent)| at.div_mod(extent as i64)).unzip();
        let grid: Vec<usize> = shape.iter().zip(&tile).map(|(size, &extent)| size.div_ceil(extent)).collect();
        let item = code::index(&Index::flatten(&items, &row_major(&grid)));
        let (start, attribute) = (code::index(&Index::flatten(&within, &row_major(&tile))), self.attribute);
        let copy = |array: &str, to: &str| {
            format!(
                "loop {array} for g < {runs}i64 do loop {array} for j < i64.min {run} ({width} - g * {run}) do \
                 {attribute}({array} with [{to}g * {run} + j] = tiles{number}[{item} + g, {start} + j])"
            )
        };
        if !parallel {
            self.blank("whole", number, &(rows * width).to_string());
            self.out.line(format!(
                "let whole = loop whole for i0 < {rows}i64 do {}",
                copy("whole", &format!("i0 * {width} + "))
            ));
            return;
        }
        self.hidden_size(width);
        let lambda = self.out.text.len();
        self.out.open(format!("let rows = tabulate {rows} (\\i0 ->"));
        self.blank("row", number, "size");
        self.out.line(format!("in {}", copy("row", "")));
        self.out.close(1, ")");
        self.out.mark_unused(lambda, ["i0"]);
        self.out.line(format!(
            "let whole = flatten rows :> [{}]{}",
            rows * width,
            self.signature.results[number].dtype
        ));
    }

    /// Copies a wave of tiles that do not lie end to end into result `number`, element by element.
    fn place_wave(&mut self, pass: &Pass, number: usize, tiling: Tiling<'_>) {
        let spans = (0..).map(Var::Loop).zip(tiling.region).zip(tiling.shape);
        let axes: Vec<Loop> = spans.map(|((var, span), &size)| Loop::along(var, span, size)).collect();
        let within: Vec<Index> = axes.iter().map(Loop::counter).collect();
        let at: Vec<Index> =
            within.iter().zip(tiling.region).map(|(counter, span)| span.origin.clone().plus(counter, 1)).collect();
        let to = self.position(Place::Result(number), &code::index(&Index::flatten(&at, &row_major(tiling.shape))));
        let (name, from) = (format!("r{number}"), code::index(&Index::flatten(&within, &row_major(&tiling.tile()))));
        self.out.open(format!("let {name} = loop {name} for tile < count do"));
        self.out.line("let w = first + tile");
        self.with_coordinates(pass, |own| {
            let depth = own.enter(&name, &axes);
            own.out.line(format!("let {name} = {}({name} with [{to}] = tiles{number}[tile, {from}])", own.attribute));
            own.leave(&name, depth + 1);
        });
    }

    /// The items `each` at a time, each wave's tiles copied into memory that the results already have.
    fn in_waves(&mut self, pass: &Pass, tiling: Tiling<'_>, each: usize, contiguous: bool) {
        let (results, items) = (self.each_result("r"), pass.items());
        self.destinations();
        self.out.open(format!("let {results} = loop {results} for wave < {}i64 do", items.div_ceil(each)));
        self.out.line(format!("let (first, count) = (wave * {each}, i64.min {each} ({items} - wave * {each}))"));
        self.tiles(pass, tiling, "count", Some("let w = w + first"));
        let (tile, elements): (usize, usize) = (tiling.tile().iter().product(), tiling.shape.iter().product());
        for number in 0..self.signature.results.len() {
            if !contiguous {
                self.place_wave(pass, number, tiling);
                continue;
            }
            let start = self.position(Place::Result(number), &format!("first * {tile}"));
            self.out.line(format!(
                "let (start, length) = ({start}, i64.min (count * {tile}) ({elements} - first * {tile}))"
            ));
            self.out.line(format!(
                "let r{number} = {}(r{number} with [start:start + length] = (flatten tiles{number})[:length])",
                self.attribute
            ));
        }
        self.leave(&results, 1);
    }
}
