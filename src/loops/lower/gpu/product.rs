//! Large products, as tiles in shared memory and registers.
//!
//! The items' axes are sorted into a batch, rows and columns, and the folded loops become one. A factor that then
//! lies in an operand at even steps is read there. Any other, such as a convolution's patches, is *staged*: an
//! earlier pass computes it into a scratch array.

use super::{Passes, coordinates, position, set, substitute, substituted, widened};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar};
use crate::kernel::gpu::{Axis, Factor, Product, points};
use crate::kernel::{ArrayId, Instr, Stage, Work};
use crate::loops::{Body, Fold, FoldForm, GpuForm, Loop, Place, Stmt, Term, Value, ValueId};

/// How a product is tiled.
pub(super) struct Tiling {
    batch: Vec<Axis>,
    /// The side of the rows, and that of the columns.
    sides: [Side; 2],
    folded: Vec<Axis>,
    /// The sums are cut into so many parts of so many terms. Any terms beyond the last are zeros.
    parts: usize,
    depth: usize,
}

struct Side {
    factor: Factor,
    /// The items' axes that make up this side, and the counter that stands for them.
    axes: Vec<Axis>,
    counter: Var,
    /// Where the factor lies, unless it is staged.
    view: Option<View>,
}

/// A memory in a shape in which each counter has an axis to itself.
#[derive(Clone)]
struct View {
    memory: ArrayId,
    shape: Vec<usize>,
    at: Vec<Index>,
}

impl Tiling {
    /// The items' axes in the order of the tiled pass.
    fn order(&self) -> Vec<Axis> {
        [&self.batch[..], &self.sides[0].axes, &self.sides[1].axes].concat()
    }

    fn grid(&self) -> Vec<Axis> {
        let parts = (self.parts > 1).then_some((Var::Block, self.parts));
        let sides = self.sides.iter().map(|side| (side.counter, points(&side.axes)));
        parts.into_iter().chain(self.batch.iter().copied()).chain(sides).collect()
    }

    /// The number of a term in its whole sum.
    fn term(&self) -> Index {
        position(&[(Var::Block, self.parts), (Var::Repeat, self.depth)])
    }

    /// The value, in the tiled pass, of each axis of the two sides.
    fn coordinates(&self) -> Vec<(Var, Index)> {
        let of = |side: &Side| coordinates(&side.axes, &Index::var(side.counter, points(&side.axes)));
        self.sides.iter().flat_map(of).collect()
    }

    fn is_padded(&self) -> bool {
        self.parts * self.depth > points(&self.folded)
    }
}

impl Passes<'_> {
    /// How `stage` is tiled, if it is a large product.
    pub(super) fn tiling(&self, stage: &Stage) -> Option<Tiling> {
        let (gpu, items) = (self.gpu, &self.items[..]);
        let mut factors = Product::of(self.kernel, stage, gpu)?.factors;
        // The columns are the later axes.
        factors.sort_by_key(|factor| factor.own.last().copied());
        // The last axes of the items, as they come, let the pass store its sums in their final order.
        let trailing = |axes: &[Axis], factor: &Factor| {
            axes[axes.len() - axes.iter().rev().take_while(|axis| factor.own.contains(axis)).count()..].to_vec()
        };
        let columns = trailing(items, &factors[1]);
        let mut axes = [trailing(&items[..items.len() - columns.len()], &factors[0]), columns];
        if axes.iter().zip(&factors).any(|(axes, factor)| points(axes) < points(&factor.own).min(gpu.tile / 2)) {
            axes = [factors[0].own.clone(), factors[1].own.clone()];
        }
        let batch: Vec<Axis> = items.iter().copied().filter(|axis| !axes.concat().contains(axis)).collect();
        let blocks = axes.iter().fold(points(&batch), |blocks, side| blocks * points(side).div_ceil(gpu.tile));
        let folded = self.kernel.folded_axes(stage);
        let parts = self.parts(blocks, points(&folded));
        let ([left, right], [rows, columns]) = (factors, axes);
        let sides = [(left, rows, Var::Row), (right, columns, Var::Column)].map(|(factor, axes, counter)| Side {
            factor,
            axes,
            counter,
            view: None,
        });
        let mut tiling = Tiling { batch, sides, parts, depth: points(&folded).div_ceil(parts), folded };
        let dtypes = self.kernel.dtypes(&stage.body);
        for side in 0..2 {
            let (view, factor) = (self.in_operand(stage, &tiling, side), &tiling.sides[side].factor);
            let staged = points(&factor.axes).saturating_mul(parts * tiling.depth * dtypes[factor.value].size());
            if view.is_none() && staged > gpu.most_staged_bytes {
                return None;
            }
            tiling.sides[side].view = view;
        }
        Some(tiling)
    }

    /// How many parts a sum of `terms` is cut into: enough to keep it from drifting, and to give a product of few
    /// `blocks` the whole device. Parts that divide the sum need no padding.
    fn parts(&self, blocks: usize, terms: usize) -> usize {
        let (gpu, least) = (self.gpu, terms.div_ceil(self.lowering.profile.forms.longest_sum));
        let is_idle = blocks as f64 <= gpu.idle_tiles * gpu.multiprocessors as f64;
        let useful = if is_idle { (gpu.multiprocessors / blocks).min(terms / gpu.least_tile_depth) } else { 1 };
        let wanted = useful.max(least);
        (least..=wanted).rev().chain(wanted..=2 * wanted).find(|&parts| terms.is_multiple_of(parts)).unwrap_or(wanted)
    }

    /// Where the factor of a side lies, if it is an operand's element, cast or not, that tiles can read in place.
    fn in_operand(&self, stage: &Stage, tiling: &Tiling, side: usize) -> Option<View> {
        let Side { factor, counter, .. } = &tiling.sides[side];
        let load = if let Instr::Cast(_, load) = stage.body[factor.value] { load } else { factor.value };
        let (Instr::Load { array, at }, false) = (&stage.body[load], tiling.is_padded()) else { return None };
        let is_plain = factor.needs.iter().filter(|&&needed| needed).count() == 1 + usize::from(load != factor.value);
        let values = [tiling.coordinates(), coordinates(&tiling.folded, &tiling.term())].concat();
        let address = substituted(&self.kernel.arrays[*array].address(at), &values);
        // A block's threads load a tile along one of its two axes.
        let steps = [*counter, Var::Repeat].map(|var| address.stride(var));
        if is_plain && steps.contains(&Some(1)) && !steps.contains(&Some(0)) {
            self.view(*array, &address)
        } else {
            None
        }
    }

    /// `memory` in a shape that gives each counter of `address` an axis, if there is one.
    fn view(&self, memory: ArrayId, address: &Index) -> Option<View> {
        let mut counters = Vec::new();
        for (atom, stride) in &address.terms {
            let Atom::Var(var, extent) = *atom else { return None };
            counters.push((usize::try_from(*stride).ok()?, var, extent as usize));
        }
        counters.sort_unstable_by(|a, b| b.cmp(a));
        let (mut view, mut start) = (View { memory, shape: Vec::new(), at: Vec::new() }, address.constant as usize);
        let mut span = self.lowering.memories[memory].elements();
        for (stride, var, extent) in counters {
            if !span.is_multiple_of(stride) || start / stride + extent > span / stride {
                return None;
            }
            view.shape.push(span / stride);
            view.at.push(Index::var(var, extent).offset((start / stride) as i64));
            (span, start) = (stride, start % stride);
        }
        Some(view)
    }

    /// Adds the pass that computes the factor of a side into a scratch array. Gives where it then lies.
    fn staged(&mut self, stage: &Stage, tiling: &Tiling, side: usize) -> View {
        let Side { factor, axes, counter, .. } = &tiling.sides[side];
        let (mut body, mut value, mut folded) = (self.body(stage), factor.value, tiling.folded.clone());
        body.keep_only(&[value]);
        let dtype = body.dtypes[value];
        if tiling.is_padded() {
            folded = vec![(Var::Repeat, tiling.parts * tiling.depth)];
            let (term, last) = (position(&folded), points(&tiling.folded) as i64 - 1);
            substitute(&mut body, &coordinates(&tiling.folded, &term.clamped(0, last)));
            let inside = body.push(Value::Instr(Instr::inside(term, 0, last)), DType::Bool);
            let zero = body.push(Value::Instr(Instr::Const(Scalar::from_int(dtype, 0))), dtype);
            value = body.push(Value::Instr(Instr::Select(inside, value, zero)), dtype);
        }
        // Tiles read either order well, so it is the one in which the factor's own loads are nearer together.
        let batch: Vec<Axis> = tiling.batch.iter().copied().filter(|axis| factor.axes.contains(axis)).collect();
        let (own, terms) = ([(*counter, points(axes))], [(Var::Block, tiling.parts), (Var::Repeat, tiling.depth)]);
        let (by_side, by_term) = ([&batch[..], axes, &folded].concat(), [&batch[..], &folded, axes].concat());
        let (grid, mut read) = if self.fetched(&body, &by_side) < self.fetched(&body, &by_term) {
            (by_side, [&batch[..], &own, &terms].concat())
        } else {
            (by_term, [&batch[..], &terms, &own].concat())
        };
        let memory = self.memory(Place::Scratch, dtype, vec![points(&grid)]);
        self.threads(grid, vec![set(memory, body, value)]);
        read.retain(|&(_, extent)| extent > 1);
        let at = read.iter().map(|&axis| position(&[axis])).collect();
        View { memory, shape: read.iter().map(|axis| axis.1).collect(), at }
    }

    /// Adds to `body` the load of a side's factor, after any pass that stages it.
    fn factor(&mut self, stage: &Stage, tiling: &Tiling, side: usize, body: &mut Body) -> ValueId {
        let own = &tiling.sides[side];
        let View { memory, shape, at } = own.view.clone().unwrap_or_else(|| self.staged(stage, tiling, side));
        let (place, dtype) = (self.lowering.memories[memory].place, self.lowering.memories[memory].dtype);
        // An operand that nothing else reads takes the shape itself, so that its offset can be taken out.
        let loads = self.kernel.stages.iter().flat_map(Stage::loads).filter(|load| load.0 == memory).count();
        let array = if loads <= 1 { memory } else { self.memory(|_| place, dtype, Vec::new()) };
        self.lowering.memories[array].shape = shape;
        let load = body.push(Value::Instr(Instr::Load { array, at }), dtype);
        match (&own.view, &stage.body[own.factor.value]) {
            (Some(_), &Instr::Cast(to, _)) => body.push(Value::Instr(Instr::Cast(to, load)), to),
            _ => load,
        }
    }

    /// The sums of the tiled pass. They are stored in `stage`'s target.
    fn sums(&mut self, stage: &Stage, tiling: &Tiling) -> Fold {
        let (mut body, dtype) = (Body::default(), self.lowering.memories[stage.target].dtype);
        let [left, right] = [0, 1].map(|side| self.factor(stage, tiling, side, &mut body));
        let term = if self.lowering.profile.fuses_products() && matches!(dtype, DType::F32 | DType::F64) {
            Term::Product(left, right)
        } else {
            Term::Value(body.push(Value::Instr(Instr::Binary(BinaryOp::Mul, left, right)), dtype))
        };
        let (dtype, term) = widened(dtype, &mut body, term);
        let steps = vec![Loop::whole(Var::Repeat, tiling.depth)];
        Fold { form: FoldForm::Tile, ..self.fold(ReduceOp::Sum, dtype, steps, (body, term), stage.target) }
    }

    /// Adds the passes that leave the sums of `stage` in a scratch array. Gives what reads an item's from there.
    pub(super) fn product(&mut self, stage: &Stage, tiling: &Tiling) -> Stmt {
        let mut fold = self.sums(stage, tiling);
        let sums = self.memory(Place::Scratch, fold.dtype, vec![points(&tiling.grid())]);
        fold.finish = self.finish(fold.dtype, sums);
        self.push(tiling.grid(), GpuForm::Tiles, vec![Stmt::Fold(Box::new(fold))]);
        if tiling.parts == 1 {
            return self.copy(sums, vec![position(&tiling.order())], stage.target);
        }
        self.total(ReduceOp::Sum, sums, &[vec![(Var::Block, tiling.parts)], tiling.order()].concat(), stage.target)
    }

    /// The product whose pass can run all the other stages as its epilogue. A tiled pass stores one value for
    /// each item, in its own order, and cannot fail.
    pub(super) fn takes_epilogue(&self, stages: &[&Stage], tilings: &[Option<Tiling>]) -> Option<usize> {
        let is_light = |(stage, tiling): (&&Stage, &Option<Tiling>)| match tiling {
            Some(tiling) => tiling.parts == 1,
            None => {
                matches!(stage.work, Work::Map(_))
                    && !stage.body.iter().any(|instr| matches!(instr, Instr::Check { .. }))
            }
        };
        if self.kernel.results().count() > 1 || !stages.iter().zip(tilings).all(is_light) {
            return None;
        }
        tilings.iter().rposition(|tiling| tiling.as_ref().is_some_and(|tiling| tiling.order() == self.items))
    }

    /// Adds the passes of the product `stage`, of which the last runs `epilogue` on each sum.
    pub(super) fn product_with_epilogue(&mut self, stage: &Stage, tiling: &Tiling, mut epilogue: Vec<Stmt>) {
        let fold = self.sums(stage, tiling);
        epilogue.iter_mut().flat_map(Stmt::bodies_mut).for_each(|body| substitute(body, &tiling.coordinates()));
        epilogue.insert(0, Stmt::Fold(Box::new(fold)));
        self.push(tiling.grid(), GpuForm::Tiles, epilogue);
    }
}
