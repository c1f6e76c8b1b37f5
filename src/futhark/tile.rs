//! Register-tiled contractions.
//!
//! A tile's sums are a small array, updated in a loop over its columns. Clang vectorizes that loop,
//! unrolls it, and then keeps the array in registers, provided that nothing else can overlap it. It takes
//! memory of different types to be apart, so the array holds the sums' bits as integers.
//!
//! Every access must also end up with one type. So each value that is stored comes from a float operation
//! in the loop, if only one with `zero`, which clang cannot foresee and which changes no bit.

use super::code;
use super::scalar::Body;
use super::stage::Stages;
use crate::ir::index::{Index, Var};
use crate::kernel::contract::COLUMN;
use crate::kernel::registers::{Tiles, columns};
use crate::kernel::{ArrayId, Stage};

impl Stages<'_> {
    /// Writes the loops of the contraction `stage`.
    pub fn contract(&mut self, stage: &Stage, tiles: &Tiles) {
        let (array, dtype) = (self.names[tiles.target].clone(), self.kernel.arrays[stage.target].ty.dtype);
        let (state, columns) = (format!("({array}, sums)"), tiles.columns);
        let tallest = tiles.rows.blocks.first().map_or(1, |block| block.0);
        let cleared = format!("let sums = replicate {} 0u{}", tallest * columns, 8 * dtype.size());
        self.out.line(&cleared);
        let any = self.element(&self.names[tiles.vectors.0], &Index::default());
        let byte = format!("u8.u{} ({dtype}.to_bits {any})", 8 * dtype.size());
        self.out.line(format!("let zero = {dtype}.floor ({dtype}.u8 ({byte}) / 256)"));
        let batches = self.enter(&state, &tiles.batches);
        let (panel, vector) = (code::var(tiles.lane.var), self.library.target.lanes(dtype));
        for (width, _) in tiles.panels() {
            let returned = if width == columns {
                let ragged = if tiles.lane.clip.is_some() { columns - 1 } else { 0 };
                let count = format!("({} + {ragged}) // {columns}", tiles.lane.range().1);
                self.out.open(format!("let {state} = loop {state} for {panel} < {count} do"));
                &state
            } else {
                // Its sums past the last column are never cleared, so it has an array of its own.
                self.out.open(format!("let {array} ="));
                self.out.line(&cleared);
                self.out.line(format!("let {panel} = {}i64", tiles.lane.extent / columns));
                &array
            };
            let across = self.enter(&state, &tiles.across);
            self.blocks(&state, &tiles.rows, |own, rows| {
                own.sum(stage, tiles, rows, width.next_multiple_of(vector));
                own.finish(stage, tiles, rows, width, &state);
            });
            self.leave(&state, across);
            self.leave(returned, 1);
        }
        self.leave(&state, batches);
    }

    /// Adds up a tile of `rows` by `width`.
    fn sum(&mut self, stage: &Stage, tiles: &Tiles, rows: usize, width: usize) {
        let ((scalars, address), dtype) = (&tiles.scalars, self.kernel.arrays[stage.target].ty.dtype);
        let start = address.substitute(&|var: Var| tiles.sums.iter().any(|sum| sum.var == var).then(Index::default));
        for (row, counter) in tiles.rows.counters(rows).enumerate() {
            let start = start.substitute(&|var| (var == tiles.rows.over.var).then(|| counter.clone()));
            self.out.line(format!("let from{row} = {}", code::index(&start)));
        }
        let outer = self.enter("sums", &tiles.sums);
        let moved = code::index(&address.clone().plus(&start, -1));
        for row in 0..rows {
            self.out.line(format!("let x{row} = {}{}[from{row} + {moved}]", self.attribute, self.names[*scalars]));
        }
        let inner = self.enter("sums", [&columns(width)]);
        self.out.line(format!("let y = {}", self.element(&self.names[tiles.vectors.0], &tiles.vectors.1)));
        for row in 0..rows {
            let (place, sum) = (place(tiles, row as i64), self.element("sums", &place(tiles, row as i64)));
            self.store("sums", &place, &format!("{dtype}.to_bits ({dtype}.from_bits {sum} + x{row} * y)"));
        }
        self.leave("sums", outer + inner);
    }

    /// Stores what becomes of a tile of `rows` by `width`, and clears its sums. No loop here both reads and writes
    /// floats: clang would keep a scalar copy of it in case they overlap, and then the sums in memory.
    fn finish(&mut self, stage: &Stage, tiles: &Tiles, rows: usize, width: usize, state: &str) {
        let (run, dtype) = (tiles.rows.block(&tiles.finish, rows), self.kernel.arrays[stage.target].ty.dtype);
        let (names, attribute) = (self.names.clone(), self.attribute);
        let sum = |row: i64| format!("{dtype}.from_bits ({attribute}sums[{}])", code::index(&place(tiles, row)));
        if tiles.finish.body.len() > 1 {
            let element = |array: ArrayId, at: &[Index]| match array == stage.target {
                true => sum(at[0].constant),
                false => format!("({attribute}{}[{}])", names[array], code::index(&at[0])),
            };
            let (body, depth) = (Body::new(self.kernel, &run.body), self.enter("sums", [&columns(width)]));
            body.bind(self.out, self.library, |_| true, &element);
            for (row, (_, value)) in (0..).zip(&run.stores) {
                self.store("sums", &place(tiles, row), &format!("{dtype}.to_bits ({} - zero)", body.value(*value)));
            }
            self.leave("sums", depth);
        }
        let depth = self.enter(state, [&columns(width)]);
        for (row, (address, _)) in (0..).zip(&run.stores) {
            self.store(&names[tiles.target], address, &format!("{} - zero", sum(row)));
            self.store("sums", &place(tiles, row), &format!("{dtype}.to_bits (zero * {dtype}.i32 (i32.i64 column))"));
        }
        self.leave(state, depth);
    }
}

/// Where the sum of `row` and the current column is.
fn place(tiles: &Tiles, row: i64) -> Index {
    Index::var(COLUMN, tiles.columns).offset(row * tiles.columns as i64)
}
