//! Register-tiled contractions.
//!
//! A tile's sums are a small array, updated in a loop over its columns. Clang vectorizes that loop,
//! unrolls it, and then keeps the array in registers, provided that no operand can overlap it. It takes
//! memory of different types to be apart, so the array holds the sums' bits as integers.

use super::code;
use super::stage::Stages;
use crate::ir::DType;
use crate::ir::index::{Index, Var};
use crate::kernel::contract::{COLUMN, by_panels};
use crate::kernel::nest::{Loop, Nest};
use crate::kernel::{Instr, InstrId};

/// The loops and addresses of a contraction, with the lane loop counting panels of `columns`.
struct Product<'a> {
    /// The variables of the scalars, the vectors and the target, and the address in each.
    arrays: [(String, Index); 3],
    /// The axes that the rows of the tiles run over.
    heights: Vec<&'a Loop>,
    sums: Vec<Loop>,
    columns: usize,
    dtype: DType,
}

/// Writes the loops that fill `array` with the sums of `scalars × vectors`, tile by tile.
pub(super) fn contract(
    stages: &mut Stages<'_>,
    array: &str,
    nest: &Nest,
    loads: [InstrId; 2],
    rows: usize,
    columns: usize,
    dtype: DType,
) {
    let Some(lane @ Loop { var: Var::Loop(axis), extent, .. }) = &nest.whole.lane else { return };
    let panelled = |address: &Index| by_panels(address, *axis as usize, *extent, columns);
    let [mut scalars, mut vectors] = loads.map(|load| match &nest.whole.body[load] {
        Instr::Load { array, at } => (stages.names[*array].clone(), panelled(&at[0])),
        _ => Default::default(),
    });
    let sums = sums(&nest.folds, [&mut scalars.1, &mut vectors.1]);
    // An axis of one element is a batch: where it is clipped, nothing may be read.
    let (batches, heights): (Vec<&Loop>, Vec<&Loop>) =
        nest.axes.iter().partition(|axis| vectors.1.uses(axis.var) || axis.extent == 1);
    let arrays = [scalars, vectors, (array.into(), panelled(&nest.whole.store))];
    let product = Product { arrays, heights, sums, columns, dtype };

    let depth = stages.enter(array, batches);
    let counts: Vec<String> = product.heights.iter().map(|axis| axis.range().1).collect();
    let out = &mut *stages.out;
    out.line(format!("let height = {}", if counts.is_empty() { "1i64".into() } else { counts.join(" * ") }));
    let (panel, panels) = (code::var(lane.var), format!("({} + {}) // {columns}", lane.range().1, columns - 1));
    out.open(format!("let {array} = loop {array} for {panel} < {panels} do"));
    let height: usize = product.heights.iter().map(|axis| axis.extent).product();
    if product.heights.iter().any(|axis| axis.clip.is_some()) {
        product.tiles(stages, &format!("(height + {}) // {rows}", rows - 1), 0, rows);
    } else {
        // Tiles of two heights, one row apart, leave no row idle.
        let count = height.div_ceil(rows);
        let (short, tall) = (height / count, height % count);
        if tall > 0 {
            product.tiles(stages, &code::int(tall as i64), 0, short + 1);
        }
        product.tiles(stages, &code::int((count - tall) as i64), tall * (short + 1), short);
    }
    stages.leave(array, depth + 1);
}

/// The summed loops in the order that walks the vectors' memory. Loops that continue each other are
/// joined, and `addresses` rewritten to match.
fn sums(folds: &[Loop], mut addresses: [&mut Index; 2]) -> Vec<Loop> {
    let steps = |fold: &Loop| [0, 1].map(|side| addresses[side].stride(fold.var).unwrap_or(0));
    let mut all: Vec<(Loop, [i64; 2])> = folds.iter().map(|fold| (fold.clone(), steps(fold))).collect();
    all.sort_by_key(|(_, steps)| steps[1].abs());
    let mut joined: Vec<(Loop, [i64; 2])> = Vec::new();
    for (fold, steps) in all {
        match joined.last_mut() {
            Some((inner, near)) if steps == near.map(|step| step * inner.extent as i64) => {
                inner.extent *= fold.extent;
                for address in &mut addresses {
                    **address = address.substitute(&|var| match var {
                        _ if var == fold.var => Some(Index::default()),
                        _ => (var == inner.var).then(|| Index::var(var, inner.extent)),
                    });
                }
            }
            _ => joined.push((fold, steps)),
        }
    }
    joined.into_iter().rev().map(|(fold, _)| fold).collect()
}

impl Product<'_> {
    /// Writes a loop over `count` tiles of `rows` rows, from row `first` on. A row past the last
    /// repeats the last.
    fn tiles(&self, stages: &mut Stages<'_>, count: &str, first: usize, rows: usize) {
        let Self { arrays: [(a, at_a), (b, at_b), (c, at_c)], columns, dtype, .. } = self;
        let (attribute, column) = (stages.attribute, code::var(COLUMN));
        let is_summed = |var: Var| self.sums.iter().any(|sum| sum.var == var);
        let start = at_a.substitute(&|var| is_summed(var).then(Index::default));
        let moved = code::index(&at_a.clone().plus(&start, -1));
        let stored = at_c.substitute(&|var| (var == COLUMN).then(Index::default));

        let out = &mut *stages.out;
        out.open(format!("let {c} = loop {c} for tile < {count} do"));
        out.open("let starts (row: i64) =");
        out.line(format!("let row = {first} + tile * {rows} + row"));
        if self.heights.iter().any(|axis| axis.clip.is_some()) {
            out.line("let row = i64.min row (height - 1)");
        }
        for (number, axis) in self.heights.iter().enumerate().rev() {
            let (first, count) = axis.range();
            let own = if number == 0 { "row".into() } else { format!("row %% {count}") };
            let first = first.map_or(String::new(), |first| format!(" + {first}"));
            out.line(format!("let ({}, row) = ({own}{first}, row // {count})", code::var(axis.var)));
        }
        out.line(format!("in ({}, {})", code::index(&start), code::index(&stored)));
        out.close(1, "");
        (0..rows).for_each(|row| out.line(format!("let (from{row}, to{row}) = #[inline] starts {row}")));
        out.line(format!("let sums = replicate {} 0u{}", rows * columns, 8 * dtype.size()));

        let across = Loop { var: COLUMN, extent: *columns, clip: None };
        let sum = |row: usize| format!("{dtype}.from_bits ({attribute}sums[{} + {column}])", row * columns);
        let outer = stages.enter("sums", &self.sums);
        (0..rows).for_each(|row| stages.out.line(format!("let x{row} = {attribute}{a}[from{row} + {moved}]")));
        let inner = stages.enter("sums", [&across]);
        stages.out.line(format!("let y = {attribute}{b}[{}]", code::index(at_b)));
        for row in 0..rows {
            let (place, value) = (row * columns, format!("{dtype}.to_bits ({} + x{row} * y)", sum(row)));
            stages.out.line(format!("let sums = {attribute}(sums with [{place} + {column}] = {value})"));
        }
        stages.leave("sums", outer + inner);
        for row in 0..rows {
            let store = format!("{attribute}({c} with [to{row} + {column}] = {})", sum(row));
            stages.out.line(format!("let {c} = loop {c} for {column} < {columns}i64 do {store}"));
        }
        stages.leave(c, 1);
    }
}
