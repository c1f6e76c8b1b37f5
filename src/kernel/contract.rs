//! Turning a sum of products into register tiles.
//!
//! A tile is a few rows by a few vectors. One operand gives whole vectors along the lane axis,
//! the other single elements; an operand that cannot be read that way is first packed into a local.

use super::{Array, Instr, InstrId, Kernel, Profile, Role, Span, Stage, Work, lanes};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, TensorType};

/// The two loads that a stage sums the products of.
#[derive(Clone, Copy)]
pub(super) struct Product([InstrId; 2]);

impl Product {
    pub fn of(kernel: &Kernel, stage: &Stage) -> Option<Self> {
        let float = matches!(kernel.arrays[stage.target].ty.dtype, DType::F32 | DType::F64);
        match (&stage.work, &stage.body[..]) {
            (
                Work::Reduce(ReduceOp::Sum, 2),
                [Instr::Load { .. }, Instr::Load { .. }, Instr::Binary(BinaryOp::Mul, a, b)],
            ) if float && a != b => Some(Self([*a, *b])),
            _ => None,
        }
    }
}

/// One way to tile a product.
struct Form {
    lane: usize,
    scalars: InstrId,
    vectors: InstrId,
    rows: usize,
    columns: usize,
    pack: bool,
    /// Time per multiply-add, relative to the best possible.
    cost: f64,
}

/// Makes `stage` a tiled contraction if that beats a plain reduction, adding any packing stages.
pub(super) fn tile(
    kernel: &mut Kernel,
    stage: &mut Stage,
    product: Product,
    profile: &Profile,
    preferred: Option<usize>,
) -> bool {
    let rank = kernel.arrays[stage.target].region.len();
    let form = |lane: usize| form(kernel, stage, product, profile, lane);
    let cheapest = || (0..rank).rev().filter_map(form).min_by(|a, b| a.cost.total_cmp(&b.cost));
    let Some(form) =
        preferred.and_then(form).or_else(cheapest).filter(|form| form.cost < untiled_cost(kernel, stage, profile))
    else {
        return false;
    };
    if form.pack {
        pack(kernel, stage, form.vectors, Some(form.lane), profile);
    }
    if !steps_evenly(kernel, stage, &address(kernel, stage, form.scalars)) {
        pack(kernel, stage, form.scalars, None, profile);
    }
    // The last vector of a row may reach past the row's end.
    let mut read =
        stage.loads().nth(form.vectors).map(|(array, _)| array).filter(|&a| kernel.arrays[a].role == Role::Local);
    let (span, size) =
        (&kernel.arrays[stage.target].region[form.lane], kernel.arrays[stage.target].ty.shape[form.lane]);
    let ragged = !span.extent.is_multiple_of(form.columns) || span.clipped(size).1;
    while let Some(array) = read.filter(|_| ragged) {
        kernel.arrays[array].capacity += form.columns;
        read = kernel.arrays[array].reuses;
    }
    stage.body.truncate(2);
    stage.work =
        Work::Contract { scalars: form.scalars, vectors: form.vectors, rows: form.rows, columns: form.columns };
    stage.lane = Some(form.lane);
    true
}

fn address(kernel: &Kernel, stage: &Stage, load: InstrId) -> Index {
    stage.loads().nth(load).map_or_else(Index::default, |(array, at)| kernel.arrays[array].address(at))
}

/// Whether each folded loop moves `address` by a constant step.
fn steps_evenly(kernel: &Kernel, stage: &Stage, address: &Index) -> bool {
    let rank = kernel.arrays[stage.target].region.len();
    (rank..rank + stage.folded.len()).all(|fold| address.stride(Var::Loop(fold as u32)).is_some())
}

/// `address` with the lane's counter `var` counting whole tiles, and [`Var::Column`] the position in one.
pub(crate) fn by_panels(address: &Index, var: Var, extent: usize, columns: usize) -> Index {
    let position = Index::var(Var::Column, columns).plus(&Index::var(var, extent.div_ceil(columns)), columns as i64);
    address.substitute(&|other| (other == var).then(|| position.clone()))
}

fn form(kernel: &Kernel, stage: &Stage, Product([a, b]): Product, profile: &Profile, lane: usize) -> Option<Form> {
    let target = &kernel.arrays[stage.target];
    let (span, size) = (&target.region[lane], target.ty.shape[lane]);
    let uses =
        |load: InstrId, axis: usize| stage.body[load].indices().iter().any(|index| index.uses(Var::Loop(axis as u32)));
    let (scalars, vectors) = match (uses(a, lane), uses(b, lane)) {
        (false, true) => (a, b),
        (true, false) => (b, a),
        _ => return None,
    };
    if span.extent < profile.vectorize_threshold.max(2) || span.clipped(size).0 {
        return None;
    }
    let width = profile.lanes(target.ty.dtype);
    let columns = if span.extent <= width { width } else { profile.panel(target.ty.dtype) };
    let height: usize =
        (0..target.region.len()).filter(|&axis| !uses(vectors, axis)).map(|axis| target.region[axis].extent).product();
    let rows = height.min(if columns == width { profile.forms.narrow_tile_rows } else { profile.forms.tile_rows });
    let times = even_blocks(height, rows).map(|(rows, count)| count as f64 * profile.step_time(rows, columns / width));
    let costs = &profile.costs;

    let (array, at) = stage.loads().nth(vectors)?;
    let source = &kernel.arrays[array];
    let panelled = by_panels(&source.address(at), Var::Loop(lane as u32), span.extent, columns);
    let contiguous = panelled.stride(Var::Column) == Some(1) && steps_evenly(kernel, stage, &panelled);
    // Whole vectors are read even where the axis ends, which only padded memory allows.
    let aligned = span.origin.div_mod(columns as i64).1 == Index::default();
    let padded = source.role == Role::Local
        || (aligned && size.is_multiple_of(columns))
        || (aligned && at.last().is_some_and(|index| is_panel_position(index, source, lane, span, columns)))
        || panelled.bounds().1 < source.ty.elements() as i64;
    let pack = !(contiguous && padded && !matches!(source.role, Role::Write(_)));
    // With one row, a tile reuses nothing, and pays off only where the operand already lies in panels.
    let step = |fold: usize| panelled.stride(Var::Loop((target.region.len() + fold) as u32)).unwrap_or(0);
    let strided = (0..stage.folded.len()).all(|fold| stage.folded[fold] == 1 || step(fold) > columns as i64);
    if height == 1 && (pack || strided) {
        return None;
    }
    let waste = span.extent.next_multiple_of(width) as f64 / span.extent as f64;
    let packing = if !pack {
        0.0
    } else if contiguous {
        costs.pack_vector
    } else {
        costs.pack_element * width as f64
    };
    // A result whose lanes needed a transposed operand usually has to be transposed back, and one
    // whose scalars come from panels reads them a cache line apart.
    let in_panels = stage.loads().nth(scalars).is_some_and(|(array, at)| {
        at.len() > 1
            && !at[at.len() - 1].is_affine()
            && kernel.arrays[array].ty.shape.last() == Some(&profile.panel(target.ty.dtype))
    });
    let turning = costs.turning * f64::from(u8::from(!contiguous) + u8::from(in_panels));
    let cost = (times.iter().sum::<f64>() / (columns / width) as f64 * waste + packing) / height as f64 + turning;
    Some(Form { lane, scalars, vectors, rows, columns, pack, cost })
}

/// Whether a tile's columns, as `index` on the last axis of `source`, always stay within that axis.
fn is_panel_position(index: &Index, source: &Array, lane: usize, span: &Span, columns: usize) -> bool {
    let position = by_panels(index, Var::Loop(lane as u32), span.extent, columns);
    position.uses(Var::Column) && source.ty.shape.last().is_some_and(|&width| position.bounds().1 < width as i64)
}

/// `height` rows in blocks of at most `most`, as even as can be: the rows and the count of the taller blocks,
/// and of the shorter.
pub(crate) fn even_blocks(height: usize, most: usize) -> [(usize, usize); 2] {
    let count = height.div_ceil(most.max(1)).max(1);
    let (short, tall) = (height / count, height % count);
    [(short + 1, tall), (short, count - tall)]
}

/// As [`Form::cost`], for the best plain reduction.
fn untiled_cost(kernel: &Kernel, stage: &Stage, profile: &Profile) -> f64 {
    let width = profile.lanes(kernel.arrays[stage.target].ty.dtype) as f64;
    let costs = &profile.costs;
    let Some(lane) = lanes::cheapest_lane(kernel, stage, profile) else { return costs.untiled_scalar * width };
    let contiguous = |load| matches!(address(kernel, stage, load).stride(Var::Loop(lane as u32)), Some(0 | 1));
    let setup = if lane < kernel.arrays[stage.target].region.len() {
        costs.untiled_axis_setup
    } else {
        costs.untiled_folded_setup
    };
    (if contiguous(0) && contiguous(1) { costs.untiled_vector } else { costs.untiled_element * width })
        + setup * width / kernel.loop_extents(stage)[lane] as f64
}

/// Copies what `load` reads into a new local, with one axis for each loop that it uses.
fn pack(kernel: &mut Kernel, stage: &mut Stage, load: InstrId, lane: Option<usize>, profile: &Profile) {
    let target = &kernel.arrays[stage.target];
    let whole = stage.folded.iter().map(|&extent| (Span { origin: Index::default(), extent }, extent));
    let loops: Vec<(Span, usize)> =
        target.region.iter().cloned().zip(target.ty.shape.iter().copied()).chain(whole).collect();
    // An axis of one element has no counter, but its item may lie outside the array and must not be read.
    let used = |&number: &usize| {
        let (span, size) = &loops[number];
        stage.body[load].indices().iter().any(|index| index.uses(Var::Loop(number as u32)))
            || (span.extent == 1 && span.clipped(*size) != (false, false))
    };
    let kept: Vec<usize> = (0..loops.len()).filter(used).collect();
    let (region, shape): (Vec<Span>, _) = kept.iter().map(|&number| loops[number].clone()).unzip();
    let counter = |number: usize, extent| Index::var(Var::Loop(number as u32), extent);
    let at =
        kept.iter().zip(&region).map(|(&number, span)| counter(number, span.extent).plus(&span.origin, 1)).collect();
    let axis_of = |number: usize| kept.iter().position(|&other| other == number);
    let renamed = |var| {
        if let Var::Loop(number) = var {
            axis_of(number as usize).map(|axis| counter(axis, region[axis].extent))
        } else {
            None
        }
    };
    let body = vec![stage.body[load].map_indices(|index| index.substitute(&renamed))];
    let ty = TensorType { dtype: target.ty.dtype, shape };
    let array = kernel.arrays.len();
    kernel.arrays.push(Array { role: Role::Local, ty, region, strides: Vec::new(), capacity: 0, reuses: None });
    let mut copy = Stage { target: array, folded: Vec::new(), body, work: Work::Map(0), lane: lane.and_then(axis_of) };
    copy.lane = copy.lane.or_else(|| lanes::cheapest_lane(kernel, &copy, profile));
    lanes::lay_out(kernel, &copy, profile);
    kernel.stages.push(copy);
    stage.body[load] = Instr::Load { array, at };
}
