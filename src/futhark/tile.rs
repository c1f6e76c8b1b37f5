//! Register-tiled contractions.
//!
//! A tile's accumulators are scalars in a `loop` tuple, which clang packs into vector registers.
//! Each shape of tile is defined once and inlined, so that its strides become constants.

use super::code::{self, Code, tuple};
use super::stage::Stages;
use crate::ir::DType;
use crate::ir::index::{Index, Var};
use crate::kernel::InstrId;
use crate::kernel::contract::{COLUMN, by_panels};
use crate::kernel::nest::{Loop, Nest};

/// The most summed loops inside a tile. Further ones run outside, and add to the target in memory.
const MAX_DEPTH: usize = 3;

/// The shape of a register tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tile {
    dtype: DType,
    rows: usize,
    columns: usize,
    /// The number of summed loops.
    depth: usize,
}

/// A summed loop, and how far it steps in the operand of scalars and in that of vectors.
struct Sum {
    own: Loop,
    steps: [i64; 2],
}

/// Writes the loops that sum `scalars × vectors` into `array`, tile by tile.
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
    let [(scalars, a), (vectors, b)] = loads.map(|load| match &nest.whole.body[load] {
        crate::kernel::Instr::Load { array, at } => (stages.names[*array].clone(), panelled(&at[0])),
        _ => Default::default(),
    });
    let mut sums = sums(&nest.folds, [&a, &b]);
    let outside: Vec<Loop> = sums.drain(..sums.len().saturating_sub(MAX_DEPTH)).map(|sum| sum.own).collect();
    let start = |address: &Index| {
        let summed_inside =
            |var| nest.folds.iter().any(|fold| fold.var == var) && !outside.iter().any(|fold| fold.var == var);
        code::index(&address.substitute(&|var| (var == COLUMN || summed_inside(var)).then(Index::default)))
    };
    // An axis of one element is a batch: where it is clipped, nothing may be read.
    let (batches, heights): (Vec<&Loop>, Vec<&Loop>) =
        nest.axes.iter().partition(|axis| b.uses(axis.var) || axis.extent == 1);
    let tile = Tile { dtype, rows, columns, depth: sums.len() };
    stages.library.tiles.insert(tile);

    let depth = stages.enter(array, batches.into_iter().chain(&outside));
    let counts: Vec<String> = heights.iter().map(|axis| axis.range().1).collect();
    let out = &mut *stages.out;
    out.line(format!("let height = {}", if counts.is_empty() { "1i64".into() } else { counts.join(" * ") }));
    out.open(format!(
        "let {array} = loop {array} for {} < ({} + {}) // {columns} do",
        code::var(lane.var),
        lane.range().1,
        columns - 1
    ));
    out.open(format!("let {array} = loop {array} for tile < (height + {}) // {rows} do", rows - 1));
    out.open("let starts (row: i64) =");
    out.line("let row = i64.min row (height - 1)");
    for (number, axis) in heights.iter().enumerate().rev() {
        let (first, count) = axis.range();
        let own = if number == 0 { "row".into() } else { format!("row %% {count}") };
        out.line(format!(
            "let ({}, row) = ({own}{}, row // {count})",
            code::var(axis.var),
            first.map_or(String::new(), |first| format!(" + {first}"))
        ));
    }
    out.line(format!("in ({}, {})", start(&a), start(&panelled(&nest.whole.store))));
    out.close(1, "");
    let starts = (0..rows).map(|row| format!(" (starts (tile * {rows} + {row}))"));
    let steps = sums.iter().map(|sum| {
        format!(" ({}, {}, {})", code::int(sum.own.extent as i64), code::int(sum.steps[0]), code::int(sum.steps[1]))
    });
    let arguments: String = starts.chain(steps).collect();
    out.line(format!(
        "let {array} = {} {scalars} {vectors} {} (height - tile * {rows}){arguments} {array}",
        tile.name(),
        start(&b)
    ));
    stages.leave(array, depth + 2);
}

/// The summed loops in the order that walks the vectors' memory, joined where they continue each other.
fn sums(folds: &[Loop], addresses: [&Index; 2]) -> Vec<Sum> {
    let mut all: Vec<Sum> = folds
        .iter()
        .map(|own| Sum { own: own.clone(), steps: addresses.map(|address| address.stride(own.var).unwrap_or(0)) })
        .collect();
    all.sort_by_key(|sum| sum.steps[1].abs());
    let mut joined: Vec<Sum> = Vec::new();
    for sum in all {
        match joined.last_mut() {
            Some(inner) if sum.steps == inner.steps.map(|step| step * inner.own.extent as i64) => {
                inner.own.extent *= sum.own.extent
            }
            _ => joined.push(sum),
        }
    }
    joined.reverse();
    joined
}

impl Tile {
    fn name(self) -> String {
        format!("eggja_tile_{}_{}x{}_{}", self.dtype, self.rows, self.columns, self.depth)
    }

    /// The function that adds one tile to `c`, of which only the first `rows` rows exist.
    pub fn define(self, out: &mut Code, attribute: &str) {
        let Self { dtype, rows, columns, depth } = self;
        let cells = || (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
        let starts: String = (0..rows).map(|row| format!(" (a{row}: i64, c{row}: i64)")).collect();
        let sums: String =
            (0..depth).map(|level| format!(" (n{level}: i64, da{level}: i64, db{level}: i64)")).collect();
        let totals = tuple(cells().map(|(row, column)| format!("t{row}_{column}")));
        out.line("#[inline]");
        out.open(format!("def {} (a: []{dtype}) (b: []{dtype}) (b0: i64) (rows: i64){starts}{sums} (c: *[]{dtype}) : *[]{dtype} = {attribute}", self.name()));
        out.line(format!("let {totals} = {}", tuple(cells().map(|_| format!("0{dtype}")))));
        out.open(format!("let {totals} ="));
        (0..depth).for_each(|level| out.line(format!("loop {totals} for k{level} < n{level} do")));
        let moved = |step: &str| (0..depth).map(|level| format!(" + k{level} * {step}{level}")).collect::<String>();
        out.line(format!("let (ka, kb) = (0{}, b0{})", moved("da"), moved("db")));
        out.line((0..rows).map(|row| format!("let x{row} = a[a{row} + ka]")).collect::<Vec<_>>().join(" "));
        out.line((0..columns).map(|column| format!("let y{column} = b[kb + {column}]")).collect::<Vec<_>>().join(" "));
        out.line(format!("in {}", tuple(cells().map(|(row, column)| format!("t{row}_{column} + x{row} * y{column}")))));
        out.close(1, "");
        // Clang finds whole vectors only if each row is added to memory in a basic block of its own, so it
        // must not learn which rows exist. The product of two consecutive numbers is even.
        out.line(format!("let any = i64.u{} ({dtype}.to_bits a[a0])", 8 * dtype.size()));
        out.line(format!("let rows = rows - {rows} * ((any * (any + 1)) & 1)"));
        for row in 0..rows {
            out.open(format!("let c = if rows <= {row} then c else"));
            let each = |text: &dyn Fn(usize) -> String| (0..columns).map(text).collect::<Vec<_>>().join(" ");
            out.line(each(&|column| format!("let t{row}_{column} = c[c{row} + {column}] + t{row}_{column}")));
            out.line(each(&|column| format!("let c[c{row} + {column}] = t{row}_{column}")));
            out.line("in c");
            out.close(1, "");
        }
        out.line("in c");
        out.close(1, "\n");
    }
}
