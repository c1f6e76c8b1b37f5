//! Register tiles, spelled so that clang keeps them in registers.
//!
//! A tile's sums are a small array, updated in a loop over its columns. Clang vectorizes that loop,
//! unrolls it, and then keeps the array in registers, provided that nothing else can overlap it. It takes
//! memory of different types to be apart, so the array holds the sums' bits as integers. The array is made
//! once, and each tile clears it as it stores its sums.
//!
//! Every access must also end up with one type. So each value that is stored comes from a float operation
//! in the loop, if only one with `zero`, which clang cannot foresee and which changes no bit.

use super::statements::Leaf;
use super::{Writer, code};
use crate::ir::index::{Index, Var};
use crate::kernel::ArrayId;
use crate::loops::{Binding, Fold, FoldForm, Stmt, Update};

/// Each register tile in `stmt`, with the most rows that it has.
pub(super) fn within(stmt: &Stmt) -> Vec<(&Fold, usize)> {
    match stmt {
        Stmt::For(_, body) => body.iter().flat_map(within).collect(),
        Stmt::Jam(jam, body) => {
            let tallest = jam.blocks.first().map_or(1, |blocks| blocks.rows);
            body.iter().flat_map(within).map(|(fold, _)| (fold, tallest)).collect()
        }
        Stmt::Fold(fold) if fold.form == FoldForm::Tile => vec![(fold, 1)],
        _ => Vec::new(),
    }
}

/// The array of a tile's sums. Those past the last column are never cleared, so each width has its own.
pub(super) fn sums(fold: &Fold) -> String {
    format!("sums{}", fold.finish.lane.as_ref().map_or(1, |lane| lane.extent))
}

impl Writer<'_> {
    /// Binds `zero` and the sums of `tiles`, and gives the names of the sums.
    pub(super) fn declare_tiles(&mut self, tiles: &[(&Fold, usize)]) -> Vec<String> {
        let Some(&(Fold { dtype, parts, .. }, _)) = tiles.first() else { return Vec::new() };
        let bits = 8 * dtype.size();
        for (fold, rows) in tiles {
            self.out.line(format!("let {} = replicate {} 0u{bits}", sums(fold), rows * fold.width));
        }
        let loads = parts.iter().flat_map(|part| part.body.loads_along(Var::Column).map(|load| load.0));
        let loads = loads.chain(parts.iter().flat_map(|part| part.body.loads().map(|load| load.0)));
        for memory in loads.filter(|&memory| self.loops.memories[memory].dtype == *dtype).take(1) {
            let byte = format!("u8.u{bits} ({dtype}.to_bits {})", self.element(memory, "0"));
            self.out.line(format!("let zero = {dtype}.floor ({dtype}.u8 ({byte}) / 256)"));
        }
        tiles.iter().map(|(fold, _)| sums(fold)).collect()
    }

    pub(super) fn tile(&mut self, fold: &Fold, rows: &[Binding]) {
        let (sums, dtype, attribute) = (sums(fold), fold.dtype, self.attribute);
        let place = |row: usize| code::index(&Index::var(Var::Column, fold.width).offset((row * fold.width) as i64));
        let values =
            Vec::from_iter((0..rows.len()).map(|row| format!("{dtype}.from_bits ({attribute}{sums}[{}])", place(row))));
        for part in &fold.parts {
            // Where each row's scalars start may take divisions, which are done once for all steps.
            let is_step = |var: Var| part.steps.iter().any(|step| step.var == var);
            let start = |at: &Index| at.substitute(&|var| is_step(var).then(Index::default));
            let mut scalars: Vec<(ArrayId, Index, String)> = Vec::new();
            for (memory, at) in part.body.loads().filter(|(_, at)| !at[0].uses(Var::Column)) {
                let moved = at[0].clone().plus(&start(&at[0]), -1);
                for at in rows.iter().map(|row| row.apply(&at[0])) {
                    if scalars.iter().all(|known| (known.0, &known.1) != (memory, &at)) && !moved.uses(Var::Row) {
                        let from = format!("from{}", scalars.len());
                        self.out.line(format!("let {from} = {}", code::index(&start(&at))));
                        scalars.push((memory, at, self.element(memory, &format!("{from} + {}", code::index(&moved)))));
                    }
                }
            }
            let load = |memory, at: &[Index]| {
                Some(scalars.iter().find(|known| (known.0, &known.1) == (memory, &at[0]))?.2.clone())
            };
            let depth = self.enter(&sums, &part.steps);
            self.lanes(
                &sums,
                Leaf { load: &load, ..Leaf::new(part.lane.as_ref(), &part.body, rows) },
                |own, row, bound| {
                    let total = own.combined(fold.op, dtype, &format!("({})", values[row]), bound, part.term);
                    own.set(&sums, &place(row), &format!("{dtype}.to_bits {total}"));
                },
            );
            self.leave(&sums, depth);
        }
        // No loop below both reads and writes floats: clang would keep a scalar copy of it in case they overlap,
        // and then the sums in memory.
        let (finish, lane) = (&fold.finish, fold.finish.lane.as_ref());
        if let (Update::Set(value), true) = (finish.store.update, finish.body.size() > 1) {
            self.lanes(
                &sums,
                Leaf { accumulators: &values, ..Leaf::new(lane, &finish.body, rows) },
                |own, row, bound| {
                    own.set(&sums, &place(row), &format!("{dtype}.to_bits ({} - zero)", bound.value(value)));
                },
            );
        }
        let state = format!("({}, {sums})", self.name(finish.store.memory));
        let depth = self.enter(&state, lane);
        for (row, binding) in rows.iter().enumerate() {
            self.store(
                finish.store.memory,
                &code::index(&binding.apply(&finish.store.at)),
                &format!("{} - zero", values[row]),
            );
            self.set(&sums, &place(row), &format!("{dtype}.to_bits (zero * {dtype}.i32 (i32.i64 column))"));
        }
        self.leave(&state, depth);
    }
}
