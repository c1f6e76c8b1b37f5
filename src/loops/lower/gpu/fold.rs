//! Who runs a fold that is not a tiled product.
//!
//! Neighbouring threads should read neighbouring memory, and there should be enough of them to fill the device.
//!
//! | memory runs | many items | few items |
//! |---|---|---|
//! | along the items | a thread each | a thread for each part of each, and then a fold of the parts |
//! | along the fold | a block each | a block for each part of each, and then a fold of the parts |
//!
//! Futhark has a `reduce` over several blocks, which would save that last launch. On PoCL it is right only once.

use super::{Passes, coordinates, loops, position, rows, set, substitute, substituted, widened};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp};
use crate::kernel::gpu::{Axis, points};
use crate::kernel::{ArrayId, Instr, Stage};
use crate::loops::{Body, Clip, Ending, Extreme, Fold, FoldForm, GpuForm, Loop, Place, Stmt, Term, Value, Warp};

/// Who runs an item's fold: so many threads, or so many blocks, each with a part of its terms.
#[derive(Clone, Copy)]
enum Runners {
    Threads(usize),
    Blocks(usize),
}

/// The loops that `stmt` folds over, and the body of its terms.
pub(super) fn terms(stmt: &Stmt) -> Option<(Vec<Axis>, &Body)> {
    let axis = |each: &Loop| (each.var, each.extent);
    match stmt {
        Stmt::Fold(fold) => fold.parts.first().map(|part| (part.steps.iter().map(axis).collect(), &part.body)),
        Stmt::Extreme(extreme) => Some((vec![axis(&extreme.steps)], &extreme.body)),
        _ => None,
    }
}

impl Passes<'_> {
    /// Adds `stmt`, which is one thread's, to the `open` pass, after any passes of its own.
    pub(super) fn place(&mut self, stmt: Stmt, open: &mut Vec<Stmt>) {
        let runners = self.runners(&stmt);
        let needs_open = |body: &&Body| body.loads().any(|load| open.iter().any(|own| own.target() == Some(load.0)));
        if matches!(runners, Runners::Threads(2..) | Runners::Blocks(2..)) && stmt.bodies().iter().any(needs_open) {
            self.close(std::mem::take(open));
        }
        match (runners, stmt) {
            (Runners::Threads(parts @ 2..), Stmt::Fold(fold)) => open.push(self.in_threads(*fold, parts)),
            (Runners::Threads(_), stmt) => open.push(stmt),
            (Runners::Blocks(parts @ 2..), stmt) => open.extend(self.in_blocks(rows::spread(stmt), parts)),
            (Runners::Blocks(_), stmt) => open.push(rows::spread(stmt)),
        }
    }

    fn runners(&self, stmt: &Stmt) -> Runners {
        let (gpu, longest) = (self.gpu, self.lowering.profile.forms.longest_sum);
        let Some((steps, body)) = terms(stmt).filter(|(steps, _)| points(steps) > gpu.short_fold) else {
            return Runners::Threads(1);
        };
        let (items, terms) = (points(&self.items), points(&steps));
        // The parts that fill the device, if each has so many `threads`. Two would not win back their launch.
        let parts = |threads: usize| {
            let (each, filling) = (terms.div_ceil(threads), gpu.threads.div_ceil(items.saturating_mul(threads)));
            let useful = if each > gpu.launch_terms && filling > 2 { filling.min(each / gpu.least_terms) } else { 1 };
            useful.max(each.div_ceil(longest))
        };
        let across = self.fetched(body, &[&steps[..], &self.items].concat());
        let along = self.fetched(body, &[&self.items[..], &steps].concat());
        match stmt {
            Stmt::Fold(_) if across < along => Runners::Threads(parts(1)),
            // Threads take their parts by turns, which would lose the first of equal extremes.
            Stmt::Extreme(_) if across < along && items >= gpu.multiprocessors * gpu.warp => Runners::Threads(1),
            _ if across == along && parts(1) == 1 => Runners::Threads(1),
            _ => Runners::Blocks(parts(gpu.block_threads)),
        }
    }

    /// The bytes that a thread fetches for `body`, when threads count through `axes`.
    pub(super) fn fetched(&self, body: &Body, axes: &[Axis]) -> f64 {
        let warp = Warp::new(axes, self.gpu);
        let fetched = |(memory, at): (ArrayId, &[Index])| {
            let size = self.lowering.memories[memory].dtype.size();
            at.first().map_or(0.0, |address| warp.bytes(body, address, size, [self.gpu.sector_bytes])[0])
        };
        body.loads().map(fetched).sum()
    }

    /// Adds a pass in which each of about `parts` blocks takes a run of the terms of an item's `stmt`, which is
    /// spread. Gives the statements that finish it.
    fn in_blocks(&mut self, mut stmt: Stmt, parts: usize) -> Vec<Stmt> {
        let (Some(&Loop { extent: terms, .. }), Some(target)) = (stmt.shared_loop(), stmt.target()) else {
            return vec![stmt];
        };
        let depth = terms.div_ceil(parts).next_multiple_of(self.gpu.block_threads);
        let blocks = (Var::Block, terms.div_ceil(depth));
        let (grid, first) = ([&self.items[..], &[blocks]].concat(), position(&[blocks]).scaled(depth as i64));
        let end = first.scaled(-1).offset(terms as i64);
        let clip = (!terms.is_multiple_of(depth)).then(|| Clip { first: Index::default(), end });
        let steps = Loop { var: Var::Column, extent: depth, clip };
        let term = [(Var::Column, first.plus(&steps.counter(), 1))];
        stmt.bodies_mut().into_iter().for_each(|body| substitute(body, &term));
        let (mut body, last) = match stmt {
            Stmt::Fold(mut fold) => {
                let partial = self.memory(Place::Scratch, fold.dtype, vec![points(&grid)]);
                fold.finish = self.finish(fold.dtype, partial);
                fold.parts.iter_mut().for_each(|part| part.steps = vec![steps.clone()]);
                let total = self.total(fold.op, partial, &grid, target);
                (vec![Stmt::Fold(fold)], vec![total])
            }
            Stmt::Extreme(extreme) => self.extreme_of_parts(Extreme { steps, ..*extreme }, &grid, blocks),
            _ => return vec![stmt],
        };
        self.load_from_earlier_passes(&mut body);
        self.push(grid, GpuForm::Blocks { threads: self.gpu.block_threads }, body);
        last
    }

    /// The statements that find the `extreme` of each of the `blocks` of an item, and its value; and those that then
    /// find the best block, and its position in the whole.
    fn extreme_of_parts(&mut self, extreme: Extreme, grid: &[Axis], blocks: Axis) -> (Vec<Stmt>, Vec<Stmt>) {
        let mut body = extreme.body.clone();
        let (dtype, term) = widened(body.dtypes[extreme.value], &mut body, Term::Value(extreme.value));
        let [values, positions] = [dtype, DType::I64].map(|own| self.memory(Place::Scratch, own, vec![points(grid)]));
        let op = if extreme.max { ReduceOp::Max } else { ReduceOp::Min };
        let value =
            Fold { form: FoldForm::Spread, ..self.fold(op, dtype, vec![extreme.steps.clone()], (body, term), values) };

        let (best, mut body) = (self.memory(Place::Element, DType::I64, vec![1]), Body::default());
        let load = body.push(Value::Instr(Instr::Load { array: values, at: vec![position(grid)] }), dtype);
        let steps = Loop::whole(blocks.0, blocks.1);
        let among = Extreme { steps, body, value: load, memory: best, at: Index::default(), ..extreme };

        let mut body = Body::default();
        let block = body.push(Value::Instr(Instr::Load { array: best, at: Vec::new() }), DType::I64);
        let block = Index::var(Var::Data(block as u32), blocks.1);
        let at = vec![substituted(&position(grid), &[(blocks.0, block.clone())])];
        let within = body.push(Value::Instr(Instr::Load { array: positions, at }), DType::I64);
        let first = body.push(Value::Instr(Instr::Index(block.scaled(extreme.steps.extent as i64))), DType::I64);
        let whole = body.push(Value::Instr(Instr::Binary(BinaryOp::Add, first, within)), DType::I64);
        let last = vec![self.over_parts(Stmt::Extreme(Box::new(among))), set(extreme.memory, body, whole)];
        (vec![Stmt::Fold(Box::new(value)), Stmt::Extreme(Box::new(Extreme { memory: positions, ..extreme }))], last)
    }

    /// Adds a pass in which each of `parts` threads takes every so many terms of an item's `fold`. Gives the
    /// fold of their results.
    fn in_threads(&mut self, mut fold: Fold, parts: usize) -> Stmt {
        let grid = [&[(Var::Block, parts)], &self.items[..]].concat();
        let partial = self.memory(Place::Scratch, fold.dtype, vec![points(&grid)]);
        let target = std::mem::replace(&mut fold.finish, self.finish(fold.dtype, partial)).store.memory;
        for part in &mut fold.parts {
            let steps: Vec<Axis> = part.steps.iter().map(|step| (step.var, step.extent)).collect();
            let (terms, first) = (points(&steps), Index::var(Var::Block, parts));
            let end = first.scaled(-1).offset((terms + parts - 1) as i64).div_mod(parts as i64).0;
            let clip = (!terms.is_multiple_of(parts)).then(|| Clip { first: Index::default(), end });
            let step = Loop { var: Var::Repeat, extent: terms.div_ceil(parts), clip };
            substitute(&mut part.body, &coordinates(&steps, &first.plus(&step.counter(), parts as i64)));
            part.steps = vec![step];
        }
        let total = self.total(fold.op, partial, &grid, target);
        let mut body = vec![Stmt::Fold(Box::new(fold))];
        self.load_from_earlier_passes(&mut body);
        self.push(grid, GpuForm::Threads, body);
        total
    }

    /// Folds `partial`, which has the axes `grid`, along [`Var::Block`] and into `target`.
    pub(super) fn total(&self, op: ReduceOp, partial: ArrayId, grid: &[Axis], target: ArrayId) -> Stmt {
        let (dtype, mut body) = (self.lowering.memories[partial].dtype, Body::default());
        let load = body.push(Value::Instr(Instr::Load { array: partial, at: vec![position(grid)] }), dtype);
        let parts: Vec<Axis> = grid.iter().copied().filter(|axis| axis.0 == Var::Block).collect();
        self.over_parts(Stmt::Fold(Box::new(self.fold(op, dtype, loops(&parts), (body, Term::Value(load)), target))))
    }

    /// `stmt`, which is one thread's fold over the parts of another, spread over a block if they are many.
    fn over_parts(&self, stmt: Stmt) -> Stmt {
        let are_many = terms(&stmt).is_some_and(|(steps, _)| points(&steps) > self.gpu.launch_terms);
        if are_many && points(&self.items) < self.gpu.multiprocessors * self.gpu.warp {
            rows::spread(stmt)
        } else {
            stmt
        }
    }

    /// Lowers a kernel that is one scan along `axis`. Each item's running totals lie together, and so may have
    /// to be put in the order of `result` afterwards.
    pub(super) fn scan(&mut self, stage: &Stage, axis: usize, result: ArrayId) {
        let Stmt::Fold(mut fold) = self.alone(stage) else { return };
        let shape = self.kernel.result_shape();
        let step = (Var::Loop(axis as u32), shape[axis]);
        fold.parts.iter_mut().for_each(|part| part.steps = vec![Loop::whole(step.0, step.1)]);
        let totals = self.memory(Place::Scratch, fold.dtype, vec![shape.iter().product()]);
        (fold.form, fold.ending, fold.finish) = (FoldForm::Spread, Ending::Running, self.finish(fold.dtype, totals));
        fold.finish.store.at = position(&[step]);
        self.push(self.items.clone(), GpuForm::Scans, vec![Stmt::Fold(fold)]);

        let mut grid = self.items.clone();
        grid.insert(shape[..axis].iter().filter(|&&extent| extent > 1).count(), step);
        let copy = self.copy(totals, vec![position(&[&self.items[..], &[step]].concat())], result);
        self.threads(grid, vec![copy]);
    }
}
