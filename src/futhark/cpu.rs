//! A kernel's body for CPU targets: how its items are spread, and how their tiles reach the results.
//!
//! Futhark's only parallel write is the result of a `map`, in which each item's tile is a row. It writes
//! a `map` over its operand only when that maps scalars, so other overwrites go a few items at a time.

use std::fmt::Display;

use super::code::{self, Code, tuple};
use super::scalar::{self, Body};
use super::stage::Stages;
use super::{Destination, Library, Signature};
use crate::ir::index::{Index, Var};
use crate::ir::{ReduceOp, row_major};
use crate::kernel::nest::Loop;
use crate::kernel::registers::Tiles;
use crate::kernel::{Array, ArrayId, Backend, Kernel, Role, SEQUENTIAL_COPY_BYTES, Stage, WHOLE_COPY_BYTES, Work};

pub(super) struct Writer<'a> {
    pub out: &'a mut Code,
    pub library: &'a mut Library,
    pub kernel: &'a Kernel,
    pub signature: &'a Signature,
    pub threads: usize,
    /// What goes before a whole function, and before each access to an array.
    pub whole: &'static str,
    pub attribute: &'static str,
}

impl Writer<'_> {
    /// Writes `let`s that leave result `n` in `r{n}`. Operand `n` is in `a{n}`.
    pub fn body(&mut self) {
        let kernel = self.kernel;
        let parallel = self.threads > 1 && kernel.item_count() > 1;
        let destinations = &self.signature.destinations;
        let fresh = destinations.iter().all(|destination| *destination == Destination::Fresh);
        let contiguous = kernel.results().all(|(_, result)| result.tiles_are_contiguous());
        let bytes: usize = kernel.results().map(|(_, result)| result.ty.bytes()).sum();
        let all_at_once = if contiguous { fresh } else { bytes <= WHOLE_COPY_BYTES };
        // Futhark spreads every `map` over the threads that its back end has, whatever attribute it is given.
        let may_map = parallel || (fresh && self.library.target.backend == Backend::C);
        let by_element = may_map && if fresh { kernel.stages.len() == 1 } else { !self.signature.assembles() };
        if by_element && kernel.is_elementwise() {
            self.elementwise();
        } else if kernel.item_count() == 1 || !(parallel || (may_map && contiguous)) {
            self.sequential();
        } else if all_at_once {
            self.parallel();
        } else {
            self.in_waves();
        }
    }

    /// One `map` over the elements for each result. Several are functions of their own, since Futhark
    /// would fuse them into one that it cannot write in place.
    fn elementwise(&mut self) {
        let kernel = self.kernel;
        let declared =
            |array: ArrayId| format!("[{}]{}", kernel.arrays[array].ty.elements(), kernel.arrays[array].ty.dtype);
        for stage in &kernel.stages {
            let Role::Write(number) = kernel.arrays[stage.target].role else { continue };
            if kernel.stages.len() == 1 {
                return self.pass(stage, number);
            }
            let donor = self.signature.destinations[number].donor().map(Role::Read);
            let is_used = |&array: &ArrayId| {
                Some(kernel.arrays[array].role) == donor || stage.loads().any(|load| load.0 == array)
            };
            let (mut parameters, mut arguments) = (String::new(), String::new());
            for array in (0..kernel.arrays.len()).filter(is_used) {
                let unique = if Some(kernel.arrays[array].role) == donor { "*" } else { "" };
                parameters += &format!("({}: {unique}{}) ", variable(kernel, array), declared(array));
                arguments += &format!("{} ", variable(kernel, array));
            }
            let name = format!("pass{}", self.library.passes.len());
            let mut pass = Code::default();
            pass.line(if self.signature.must_inline { "#[inline]" } else { "#[noinline]" });
            pass.open(format!("def {name} {parameters}() : *{} = {}", declared(stage.target), self.whole).trim_end());
            Writer { out: &mut pass, library: self.library, ..*self }.pass(stage, number);
            pass.line(format!("in r{number}\n"));
            self.library.passes.push(pass.text);
            self.out.line(format!("let r{number} = {name} {arguments}()"));
        }
    }

    /// The `map` of an elementwise stage, which leaves its result in `r{number}`.
    fn pass(&mut self, stage: &Stage, number: usize) {
        let kernel = self.kernel;
        let (ty, &Work::Map(value)) = (&kernel.arrays[stage.target].ty, &stage.work) else { return };
        let (count, donor) = (ty.elements(), self.signature.destinations[number].donor());
        let instrs = kernel.by_position(stage, &Index::var(Var::Loop(0), count)).unwrap_or_default();
        self.out.open(match donor {
            Some(_) => format!("let r{number} = map2 (\\i0 old ->"),
            None => format!("let r{number} = tabulate {count} (\\i0 ->"),
        });
        let (body, attribute) = (Body::new(kernel, &instrs), self.attribute);
        let element = |array: ArrayId, at: &[Index]| match kernel.arrays[array].role {
            Role::Read(operand) if Some(operand) == donor => "old".into(),
            _ => format!("({attribute}{}[{}])", variable(kernel, array), code::index(&at[0])),
        };
        body.bind(self.out, self.library, |_| true, &element);
        self.out.line(format!("in {}", scalar::stored(&body.checked(value), ty.dtype)));
        self.out.close(1, &donor.map_or(")".into(), |donor| format!(") (iota {count}) a{donor}")));
        if let Some(donor) = donor {
            self.out.line(format!("let r{number} = a{donor} with [0:{count}] = r{number}"));
        }
    }

    /// Binds each result to the memory that it will be written in.
    fn destinations(&mut self) {
        for (number, (_, result)) in self.kernel.results().enumerate() {
            match self.signature.destinations[number] {
                Destination::Fresh => self.blank(&format!("r{number}"), result, result.ty.elements()),
                Destination::Over(operand) | Destination::InPlace(operand) => {
                    self.out.line(format!("let r{number} = a{operand}"))
                }
                Destination::Into { .. } => {}
            }
        }
    }

    /// Binds `name` to memory whose contents do not matter.
    fn blank(&mut self, name: &str, array: &Array, elements: impl Display) {
        let zero = scalar::stored(&scalar::literal(ReduceOp::Sum.identity(array.ty.dtype)), array.ty.dtype);
        self.out.line(format!("let {name} = {}replicate {elements} {zero}", self.library.scratch));
    }

    /// Binds `size`, the length of the rows of a `map`. Futhark builds a row that a loop fills right where
    /// it belongs only if it does not know that length. Otherwise it builds it aside and copies it.
    fn hidden_size(&mut self, elements: usize) {
        self.out.line(format!("let size = opaque {elements}i64"));
    }

    /// The variable of each array, where a donor goes by the name of its result.
    fn names_in_place(&self) -> Vec<String> {
        let name = |array: ArrayId| {
            let takes =
                |destination: &Destination| destination.donor().map(Role::Read) == Some(self.kernel.arrays[array].role);
            self.signature
                .destinations
                .iter()
                .position(takes)
                .map_or(variable(self.kernel, array), |number| format!("r{number}"))
        };
        (0..self.kernel.arrays.len()).map(name).collect()
    }

    fn results(&self, prefix: &str) -> String {
        tuple((0..self.signature.destinations.len()).map(|number| format!("{prefix}{number}")))
    }

    /// The items one after another, written straight into the results.
    fn sequential(&mut self) {
        self.destinations();
        let (results, items, destinations) =
            (self.results("r"), self.kernel.item_count(), &self.signature.destinations);
        if items > 1 {
            self.out.open(format!("let {results} = loop {results} for w < {items}i64 do"));
        }
        let address = |array: &Array, at: &[Index]| match array.role {
            Role::Write(number) => array.address(at).offset(destinations[number].offset() as i64),
            _ => array.address(at),
        };
        self.item(self.names_in_place(), &address);
        if items > 1 {
            self.out.line(format!("in {results}"));
            self.out.close(1, "");
        }
    }

    /// Binds the coordinates of item `w`.
    fn coordinates(&mut self) {
        let item = Index::var(code::ITEM, self.kernel.item_count());
        for (number, coordinate) in item.unflatten(&self.kernel.grid).iter().enumerate() {
            self.out.line(format!("let w{number} = {}", code::index(coordinate)));
        }
    }

    /// Writes the stages of item `w`.
    fn item(&mut self, names: Vec<String>, address: &dyn Fn(&Array, &[Index]) -> Index) {
        let kernel = self.kernel;
        self.coordinates();
        let in_place =
            self.signature.destinations.iter().any(|destination| matches!(destination, Destination::InPlace(_)));
        let stages: Vec<&Stage> = kernel.stages_to_run(in_place).collect();
        let mut rest = &stages[..];
        while let Some((&stage, later)) = rest.split_first() {
            let tiles = Tiles::new(kernel, stage, later, address, |a, b| names[a] != names[b]);
            let written = tiles.as_ref().map_or(stage.target, |tiles| tiles.target);
            let (target, name) = (&kernel.arrays[written], &names[written]);
            let fill = match stage.work {
                Work::Reduce(op, _) | Work::Scan { op, .. } => Some(op.identity(target.ty.dtype)),
                _ => tiles.as_ref().and_then(|tiles| tiles.border),
            };
            match fill.map(|fill| scalar::stored(&scalar::literal(fill), target.ty.dtype)) {
                _ if target.role != Role::Local || *name != variable(kernel, written) => {}
                _ if target.reuses.is_some_and(|donor| donor != stage.target) => {}
                Some(fill) => self.out.line(format!("let {name} = replicate {} {fill}", target.capacity)),
                None => self.blank(name, target, target.capacity),
            }
            let (out, library) = (&mut *self.out, &mut *self.library);
            let mut writer = Stages { out, library, kernel, names: names.clone(), address, attribute: self.attribute };
            match &tiles {
                Some(tiles) => writer.contract(stage, tiles),
                None => writer.stage(stage),
            }
            rest = &later[usize::from(written != stage.target)..];
        }
    }

    /// Writes a `map` that leaves the tiles of `count` items from `first` on in `tiles{n}`.
    fn tiles(&mut self, count: &str, first: Option<&str>, mut names: Vec<String>) {
        let (kernel, tiles) = (self.kernel, self.results("tiles"));
        self.hidden_size(kernel.results().next().map_or(0, |(_, result)| result.extents().iter().product()));
        self.out.open(format!("let tiles = tabulate {count} (\\w ->"));
        if let Some(first) = first {
            self.out.line(format!("let w = w + {first}"));
        }
        // Futhark hands out items as threads come free only if they hold a `while` loop.
        if self.threads > 1 && first.is_none() && kernel.is_balanced_at_run_time(self.threads) {
            self.out.line("let w = loop w while w < 0 do w + 1");
        }
        for (number, (array, result)) in kernel.results().enumerate() {
            let (name, lodger) = (format!("tile{number}"), kernel.lodger(array));
            self.blank(&name, result, "size");
            for own in (0..names.len()).filter(|&own| own == array || Some(kernel.home(own)) == lodger) {
                names[own].clone_from(&name);
            }
        }
        let address = |array: &Array, at: &[Index]| match array.role {
            Role::Write(_) => array.address_in_region(at, &row_major(&array.extents())),
            _ => array.address(at),
        };
        self.item(names, &address);
        self.out.line(format!("in {}", self.results("tile")));
        self.out.close(1, ")");
        let apart = (0..self.signature.destinations.len()).map(|number| format!("map (.{number}) tiles"));
        self.out.line(format!(
            "let {tiles} = {}",
            if self.signature.destinations.len() == 1 { "tiles".into() } else { tuple(apart) }
        ));
    }

    /// All items in one `map`.
    fn parallel(&mut self) {
        let kernel = self.kernel;
        let names = (0..kernel.arrays.len()).map(|array| variable(kernel, array)).collect();
        self.tiles(&kernel.item_count().to_string(), None, names);
        for (number, (_, result)) in kernel.results().enumerate() {
            let (count, dtype) = (result.ty.elements(), result.ty.dtype);
            if result.tiles_are_contiguous() {
                self.out.line(format!(
                    "let whole = {}(flatten tiles{number})[:{count}] :> [{count}]{dtype}",
                    self.attribute
                ));
            } else {
                self.untile(number, result);
            }
            self.out.line(match self.signature.destinations[number] {
                Destination::Into { offset, .. } => {
                    format!("let r{number} = r{number} with [{offset}:{}] = whole", offset + count)
                }
                _ => format!("let r{number} = whole"),
            });
        }
    }

    /// Copies tiles that do not lie end to end into `whole`, a row of tiles' runs at a time.
    fn untile(&mut self, number: usize, result: &Array) {
        let (shape, tile) = (&result.ty.shape, result.extents());
        let cut = (0..shape.len()).rev().find(|&axis| tile[axis] < shape[axis]).unwrap_or(0);
        let (rows, width): (usize, usize) = (shape[..cut].iter().product(), shape[cut..].iter().product());
        let (run, runs) = (tile[cut..].iter().product::<usize>(), shape[cut].div_ceil(tile[cut]));
        let row = Index::var(Var::Loop(0), rows).unflatten(&shape[..cut]);
        let (items, within): (Vec<Index>, Vec<Index>) =
            row.iter().zip(&tile).map(|(at, &extent)| at.div_mod(extent as i64)).unzip();
        let grid: Vec<usize> = shape.iter().zip(&tile).map(|(size, &extent)| size.div_ceil(extent)).collect();
        let (item, start) = (
            code::index(&Index::flatten(&items, &row_major(&grid))),
            code::index(&Index::flatten(&within, &row_major(&tile))),
        );
        let attribute = self.attribute;
        let copy = |array: &str, to: &str| {
            format!(
                "loop {array} for g < {runs}i64 do loop {array} for j < i64.min {run} ({width} - g * {run}) do \
                 {attribute}({array} with [{to}g * {run} + j] = tiles{number}[{item} + g, {start} + j])"
            )
        };
        if result.ty.bytes() <= SEQUENTIAL_COPY_BYTES {
            self.blank("whole", result, rows * width);
            self.out.line(format!(
                "let whole = loop whole for i0 < {rows}i64 do {}",
                copy("whole", &format!("i0 * {width} + "))
            ));
            return;
        }
        self.hidden_size(width);
        self.out.open(format!("let rows = tabulate {rows} (\\i0 ->"));
        self.blank("row", result, "size");
        self.out.line(format!("in {}", copy("row", "")));
        self.out.close(1, ")");
        self.out.line(format!("let whole = flatten rows :> [{}]{}", rows * width, result.ty.dtype));
    }

    /// Copies a wave of tiles that do not lie end to end into result `number`, element by element.
    fn place_wave(&mut self, number: usize, result: &Array) {
        let (name, at, attribute) = (format!("r{number}"), result.coordinates(), self.attribute);
        let to = code::index(&result.address(&at).offset(self.signature.destinations[number].offset() as i64));
        let from = code::index(&result.address_in_region(&at, &row_major(&result.extents())));
        self.out.open(format!("let {name} = loop {name} for tile < count do"));
        self.out.line("let w = first + tile");
        self.coordinates();
        let axes: Vec<Loop> = (0..at.len()).map(|axis| Loop::along(result, axis)).collect();
        let (out, library, kernel) = (&mut *self.out, &mut *self.library, self.kernel);
        let mut loops = Stages { out, library, kernel, names: Vec::new(), address: &Array::address, attribute };
        let depth = loops.enter(&name, &axes);
        loops.out.line(format!("let {name} = {attribute}({name} with [{to}] = tiles{number}[tile, {from}])"));
        loops.leave(&name, depth + 1);
    }

    /// The items a few at a time, each wave's tiles copied into memory that the results already have.
    fn in_waves(&mut self) {
        let (kernel, results) = (self.kernel, self.results("r"));
        let (items, each) = (kernel.item_count(), kernel.wave(self.threads));
        self.destinations();
        self.out.open(format!("let {results} = loop {results} for wave < {}i64 do", items.div_ceil(each)));
        self.out.line(format!("let (first, count) = (wave * {each}, i64.min {each} ({items} - wave * {each}))"));
        self.tiles("count", Some("first"), self.names_in_place());
        for (number, (_, result)) in kernel.results().enumerate() {
            if !result.tiles_are_contiguous() {
                self.place_wave(number, result);
                continue;
            }
            let (tile, offset) =
                (result.extents().iter().product::<usize>(), self.signature.destinations[number].offset());
            self.out.line(format!(
                "let (start, length) = ({offset} + first * {tile}, i64.min (count * {tile}) ({} - first * {tile}))",
                result.ty.elements()
            ));
            self.out.line(format!(
                "let r{number} = {}(r{number} with [start:start + length] = (flatten tiles{number})[:length])",
                self.attribute
            ));
        }
        self.out.line(format!("in {results}"));
        self.out.close(1, "");
    }
}

/// The variable that holds an array. A local that takes over another's memory takes its name.
pub(super) fn variable(kernel: &Kernel, array: ArrayId) -> String {
    let array = kernel.home(array);
    match kernel.arrays[array].role {
        Role::Read(number) => format!("a{number}"),
        Role::Write(number) => format!("r{number}"),
        Role::Local => format!("local{array}"),
    }
}
