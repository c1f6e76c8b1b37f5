//! Turning a sum of products into register tiles.
//!
//! A tile is a few rows by a few vectors. One operand gives whole vectors along the lane axis,
//! the other single elements; an operand that cannot be read that way is first packed into a local.
//! Narrow vectors are widened in the tile, unless so many rows share them that packing them wide is cheaper.

use super::dot::Dot;
use super::factor::{Factor, Packing, Product, pack, pruned};
use super::profile::StepWork;
use super::{Array, ArrayId, InstrId, Kernel, Profile, Role, Span, Stage, Work, lanes};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, Storage};

/// One way to tile a product.
struct Form {
    lane: usize,
    scalars: InstrId,
    vectors: InstrId,
    rows: usize,
    columns: usize,
    pack: bool,
    /// The dot product that it uses, and the loop whose steps that takes in groups.
    dot: Option<(Dot, usize)>,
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
    let (rank, dtype) = (kernel.arrays[stage.target].region.len(), kernel.arrays[stage.target].ty.dtype);
    let form = |lane: usize| form(kernel, stage, product, profile, lane);
    let cheapest = || (0..rank).rev().filter_map(form).min_by(|a, b| a.cost.total_cmp(&b.cost));
    let pays = |form: &Form| form.cost < untiled_cost(kernel, stage, product, profile, form);
    let Some(form) = preferred.and_then(form).or_else(cheapest).filter(pays) else { return false };

    let group = form.dot.map(|(dot, number)| lanes::split_fold(stage, rank, number - rank, dot.size()));
    let types = form.dot.map_or(Dot { scalars: dtype, vectors: Storage::As(dtype) }, |(dot, _)| dot);
    let mut factors = [form.scalars, form.vectors];
    if form.pack {
        let how = Packing { dtype: types.vectors.element(), lane: Some(form.lane), group };
        factors[1] = pack(kernel, stage, form.vectors, how, profile);
    }
    let is_ready = Factor::of(stage, form.scalars).sole_load(kernel).is_some_and(|((array, at), held)| {
        let address = kernel.arrays[array].address(at);
        held == Storage::As(types.scalars)
            && steps_evenly(kernel, stage, &address)
            && group.is_none_or(|group| address.stride(Var::Loop(group as u32)) == Some(1))
    });
    if !is_ready {
        factors[0] = pack(kernel, stage, form.scalars, Packing { dtype: types.scalars, lane: None, group }, profile);
    }
    stage.body = pruned(&stage.body, &mut factors);
    let [scalars, vectors] = factors;

    // The last vector of a row may reach past the row's end.
    let (span, size) =
        (&kernel.arrays[stage.target].region[form.lane], kernel.arrays[stage.target].ty.shape[form.lane]);
    if !span.extent.is_multiple_of(form.columns) || span.clipped(size).1 {
        for (array, _) in Factor::of(stage, vectors).loads() {
            let mut read = Some(array).filter(|&array| kernel.arrays[array].role == Role::Local);
            while let Some(array) = read {
                kernel.arrays[array].capacity += form.columns * form.dot.map_or(1, |(dot, _)| dot.size());
                read = kernel.arrays[array].reuses;
            }
        }
    }
    stage.work = Work::Contract { scalars, vectors, rows: form.rows, columns: form.columns };
    stage.lane = Some(form.lane);
    true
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

/// The dot product for two factors that are small integers in memory, and the loop to take its groups from: one
/// that the `vectors` are grouped along already, or else one that walks the `scalars`.
fn dot(kernel: &Kernel, stage: &Stage, factors: [&Factor<'_>; 2], profile: &Profile) -> Option<(Dot, usize)> {
    let target = &kernel.arrays[stage.target];
    if target.ty.dtype != DType::I32 {
        return None;
    }
    let ((scalars, left), (vectors, right)) = (factors[0].sole_load(kernel)?, factors[1].sole_load(kernel)?);
    let dot = Dot::choose(left.values(), right.values(), &stage.folded, profile)?;
    let walks = |(array, at): (ArrayId, &[Index]), number: usize| {
        kernel.arrays[array].address(at).stride(Var::Loop(number as u32)) == Some(1)
    };
    let folds = (target.region.len()..).zip(&stage.folded).filter(|(_, extent)| extent.is_multiple_of(dot.size()));
    let best =
        folds.max_by_key(|&(number, &extent)| (extent == dot.size() && walks(vectors, number), walks(scalars, number)));
    Some((dot, best?.0))
}

/// How a tile would find the vectors of a factor in memory.
struct Source {
    /// Whether a vector's elements lie side by side, and the steps evenly apart.
    contiguous: bool,
    /// Whether whole vectors may be read even where the axis ends.
    padded: bool,
    /// Whether no step leads to the next vector in memory.
    strided: bool,
}

impl Source {
    /// For `vectors` along the loop `lane`, in panels of `columns`. A `dot` product reads a group in each lane.
    fn of(
        kernel: &Kernel,
        stage: &Stage,
        vectors: &Factor<'_>,
        (lane, columns): (usize, usize),
        dot: Option<(Dot, usize)>,
    ) -> Self {
        let (target, var) = (&kernel.arrays[stage.target], Var::Loop(lane as u32));
        let (span, size, rank) = (&target.region[lane], target.ty.shape[lane], target.region.len());
        let aligned = span.origin.div_mod(columns as i64).1 == Index::default();
        let group = dot.map_or(1, |(dot, _)| dot.size());
        let mut found = Self { contiguous: true, padded: true, strided: true };
        for (array, at) in vectors.loads().filter(|(_, at)| at.iter().any(|index| index.uses(var))) {
            let source = &kernel.arrays[array];
            let panelled = by_panels(&source.address(at), var, span.extent, columns);
            let step = |number: usize| panelled.stride(Var::Loop(number as u32));
            let is_grouped = dot.is_none_or(|(dot, number)| {
                source.ty.dtype == dot.vectors.element()
                    && stage.folded[number - rank] == group
                    && step(number) == Some(1)
            });
            found.contiguous &= is_grouped
                && panelled.stride(Var::Column) == Some(group as i64)
                && steps_evenly(kernel, stage, &panelled);
            let in_panel = |axis: usize| is_panel_position(&at[axis], source, axis, lane, span, columns);
            found.padded &= !matches!(source.role, Role::Write(_))
                && (source.role == Role::Local
                    || (aligned && size.is_multiple_of(columns))
                    || (aligned && at.len().checked_sub(1 + usize::from(group > 1)).is_some_and(in_panel))
                    || panelled.bounds().1 < source.ty.elements() as i64);
            found.strided &= (0..stage.folded.len())
                .all(|fold| stage.folded[fold] == 1 || step(rank + fold).unwrap_or(0) > columns as i64);
        }
        found
    }
}

fn form(kernel: &Kernel, stage: &Stage, Product([a, b]): Product, profile: &Profile, lane: usize) -> Option<Form> {
    let target = &kernel.arrays[stage.target];
    let (span, size) = (&target.region[lane], target.ty.shape[lane]);
    if span.extent < profile.vectorize_threshold.max(2) || span.clipped(size).0 {
        return None;
    }
    let (first, second) = (Factor::of(stage, a), Factor::of(stage, b));
    let ((scalars, by_element), (vectors, by_vector)) = match (first.uses(lane), second.uses(lane)) {
        (false, true) => ((a, first), (b, second)),
        (true, false) => ((b, second), (a, first)),
        _ => return None,
    };
    let width = profile.lanes(target.ty.dtype);
    let columns = if span.extent <= width { width } else { profile.panel(target.ty.dtype) };
    let height: usize =
        (0..target.region.len()).filter(|&axis| !by_vector.uses(axis)).map(|axis| target.region[axis].extent).product();
    let rows = height.min(if columns == width { profile.forms.narrow_tile_rows } else { profile.forms.tile_rows });
    let dot = dot(kernel, stage, [&by_element, &by_vector], profile);
    let Source { contiguous, padded, strided } = Source::of(kernel, stage, &by_vector, (lane, columns), dot);
    let must_pack = !(contiguous && padded);
    // With one row, a tile reuses nothing, and pays off only where the operand already lies in panels.
    if height == 1 && (must_pack || strided) {
        return None;
    }

    let (costs, vector_count) = (&profile.costs, columns / width);
    let waste = span.extent.next_multiple_of(width) as f64 / span.extent as f64;
    let time = |work: StepWork| {
        let times = even_blocks(height, rows)
            .map(|(rows, count)| count as f64 * profile.step_time_of(rows, vector_count, work));
        times.iter().sum::<f64>() / vector_count as f64 * waste / dot.map_or(1, |(dot, _)| dot.size()) as f64
    };
    let (plain, widening) = match dot {
        Some((dot, _)) => (profile.dot_work(dot), 0.0),
        None => (StepWork::of(target.ty.dtype), by_vector.widening(lane, kernel)),
    };
    let copying = if contiguous { costs.pack_vector } else { costs.pack_element * width as f64 };
    let in_place = time(StepWork { widening: plain.widening + widening, ..plain });
    let packed = time(plain) + copying + widening;
    let packed_bytes = stage.folded.iter().product::<usize>() * span.extent * target.ty.dtype.size();
    let pack = must_pack || (packed + COLD_VECTOR < in_place && profile.has_room(packed_bytes));
    // A result whose lanes needed a transposed operand usually has to be transposed back, and one
    // whose scalars come from panels reads them a cache line apart.
    let in_panels = by_element.loads().any(|(array, at)| {
        at.len() > 1
            && !at[at.len() - 1].is_affine()
            && kernel.arrays[array].ty.shape.last() == Some(&profile.panel(target.ty.dtype))
    });
    let turning = costs.turning * f64::from(u8::from(!contiguous) + u8::from(in_panels));
    let cost = if pack { packed } else { in_place } / height as f64 + turning;
    Some(Form { lane, scalars, vectors, rows, columns, pack, dot, cost })
}

/// What a copy waits for each vector of a weight, in multiply-adds. A tile fetches its vectors ahead instead.
const COLD_VECTOR: f64 = 8.0;

/// Whether a tile's columns, as `index` on `axis` of `source`, always stay within that axis.
fn is_panel_position(index: &Index, source: &Array, axis: usize, lane: usize, span: &Span, columns: usize) -> bool {
    let position = by_panels(index, Var::Loop(lane as u32), span.extent, columns);
    position.uses(Var::Column) && position.bounds().1 < source.ty.shape[axis] as i64
}

/// `height` rows in blocks of at most `most`, as even as can be: the rows and the count of the taller blocks,
/// and of the shorter.
pub(crate) fn even_blocks(height: usize, most: usize) -> [(usize, usize); 2] {
    let count = height.div_ceil(most.max(1)).max(1);
    let (short, tall) = (height / count, height % count);
    [(short + 1, tall), (short, count - tall)]
}

/// As [`Form::cost`], for the best plain reduction. That widens its factors as the `form` does, but for every term.
fn untiled_cost(kernel: &Kernel, stage: &Stage, Product(factors): Product, profile: &Profile, form: &Form) -> f64 {
    let (costs, dtype) = (&profile.costs, kernel.arrays[stage.target].ty.dtype);
    let width = profile.lanes(dtype) as f64;
    let widening: f64 = factors.iter().map(|&root| Factor::of(stage, root).widening(form.lane, kernel)).sum();
    let more = widening + StepWork::of(dtype).multiply_add - 1.0;
    let Some(lane) = lanes::cheapest_lane(kernel, stage, profile) else { return costs.untiled_scalar * width + more };
    let contiguous = |(array, at): (ArrayId, &[Index])| {
        matches!(kernel.arrays[array].address(at).stride(Var::Loop(lane as u32)), Some(0 | 1))
    };
    let setup = if lane < kernel.arrays[stage.target].region.len() {
        costs.untiled_axis_setup
    } else {
        costs.untiled_folded_setup
    };
    (if stage.loads().all(contiguous) { costs.untiled_vector } else { costs.untiled_element * width })
        + more
        + setup * width / kernel.loop_extents(stage)[lane] as f64
}
