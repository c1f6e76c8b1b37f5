//! Lowering for a GPU, where a kernel is one or more passes, and each pass is a launch.
//!
//! Each stage starts as what one thread would do alone. A large product and a long fold are then given the passes
//! that suit them, and what a later pass needs of an earlier one lies in a scratch array. Addresses are flat, so
//! Futhark lays out nothing anew: all that is copied is copied here, and is counted.

mod fold;
mod product;
mod rows;
mod transpose;
mod update;

use super::Lowering;
use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp, row_major};
use crate::kernel::gpu::{Axis, points};
use crate::kernel::profile::Gpu;
use crate::kernel::{Array, ArrayId, Instr, Kernel, Profile, Role, Stage, Work};
use crate::loops::{
    Body, Ending, Extreme, Fold, FoldForm, GpuForm, Loop, Loops, Memory, Part, Pass, Place, Spread, Stmt, Store, Sweep,
    Term, Update, Value,
};

pub(super) fn lower(kernel: &Kernel, stages: &[&Stage], profile: &Profile) -> Loops {
    let memory = |(number, array): (ArrayId, &Array)| {
        let (place, elements) = match (array.role, array.region_elements()) {
            (Role::Read(operand), _) => (Place::Operand(operand), array.ty.elements()),
            (Role::Write(result), _) => (Place::Result(result), array.ty.elements()),
            (Role::Local, 1) => (Place::Element(number), 1),
            (Role::Local, row) => (Place::Local(number), row),
        };
        Memory { place, dtype: array.ty.dtype, shape: vec![elements] }
    };
    let memories = kernel.arrays.iter().enumerate().map(memory).collect();
    let lowering = Lowering { kernel, clipping: &Default::default(), profile, memories };
    let mut passes = Passes { lowering, kernel, gpu: &profile.gpu, items: kernel.item_axes(), done: Vec::new() };
    match (kernel.lone_scan(), stages) {
        (Some(axis), &[scan, copy]) => passes.scan(scan, axis, copy.target),
        _ if kernel.has_scatter() => stages.iter().for_each(|stage| passes.update(stage)),
        _ if kernel.has_rows() => passes.rows(stages),
        _ => passes.elements(stages),
    }
    Loops { memories: passes.lowering.memories, passes: passes.done }
}

/// The passes of a kernel so far.
struct Passes<'a> {
    lowering: Lowering<'a>,
    kernel: &'a Kernel,
    gpu: &'a Gpu,
    /// The coordinates of the kernel's items.
    items: Vec<Axis>,
    done: Vec<Pass>,
}

impl Passes<'_> {
    /// Lowers a kernel whose items are elements.
    fn elements(&mut self, stages: &[&Stage]) {
        let tilings: Vec<_> = stages.iter().map(|stage| self.tiling(stage)).collect();
        let with_epilogue = self.takes_epilogue(stages, &tilings);
        // The statements of the pass that is still open.
        let mut open = Vec::new();
        for (number, (stage, tiling)) in stages.iter().zip(&tilings).enumerate() {
            match tiling {
                Some(_) if with_epilogue == Some(number) => {}
                Some(tiling) => open.push(self.product(stage, tiling)),
                None => self.place(self.alone(stage), &mut open),
            }
        }
        match with_epilogue.and_then(|number| Some((stages[number], tilings[number].as_ref()?))) {
            Some((stage, tiling)) => self.product_with_epilogue(stage, tiling, open),
            None => self.close(open),
        }
    }

    /// Adds a pass over the kernel's items, with a block for each if some statement is spread over one.
    fn close(&mut self, mut body: Vec<Stmt>) {
        self.load_from_earlier_passes(&mut body);
        if body.iter().any(|stmt| stmt.shared_loop().is_some()) {
            self.blocks(body);
        } else if !body.is_empty() {
            self.threads(self.items.clone(), body);
        }
    }

    /// Makes `body` read from memory the item's scalars that it does not compute itself.
    fn load_from_earlier_passes(&mut self, body: &mut [Stmt]) {
        let own: Vec<ArrayId> = body.iter().filter_map(Stmt::target).collect();
        for value in body.iter_mut().flat_map(Stmt::bodies_mut).flat_map(|body| &mut body.values) {
            let Value::Instr(Instr::Load { array, at }) = value else { continue };
            if at.is_empty() && !own.contains(array) {
                at.push(position(&self.items));
                let memory = &mut self.lowering.memories[*array];
                if memory.place == Place::Element(*array) {
                    (memory.place, memory.shape) = (Place::Scratch(*array), vec![points(&self.items)]);
                }
            }
        }
    }

    /// Adds a pass with a thread for each point of `grid`, unless it only copies a scratch array to a result.
    fn threads(&mut self, grid: Vec<Axis>, mut body: Vec<Stmt>) {
        self.coalesce(&grid, &mut body);
        match self.copied(&grid, &body) {
            Some((scratch, result)) => self.lowering.memories[scratch].place = result,
            None => self.push(grid, GpuForm::Threads, body),
        }
    }

    /// The scratch array that `body` copies whole, from one statement to the next, and the result that it ends in.
    fn copied(&self, grid: &[Axis], body: &[Stmt]) -> Option<(ArrayId, Place)> {
        let memories = &self.lowering.memories;
        let (mut source, mut last) = (None, None::<ArrayId>);
        for stmt in body {
            let Stmt::Sweep(Sweep { body, store, .. }) = stmt else { return None };
            let [Value::Instr(Instr::Load { array, at })] = &body.values[..] else { return None };
            match last {
                None if at[..] == [position(grid)] => source = Some(*array),
                Some(last) if last == *array && memories[last].place == Place::Element(last) => {}
                _ => return None,
            }
            last = Some(store.memory);
        }
        let (from, to) = (&memories[source?], &memories[last?]);
        let is_whole =
            matches!((from.place, to.place), (Place::Scratch(_), Place::Result(_))) && from.elements() == to.elements();
        // With other results still to come, a later pass might need a value on the way.
        (is_whole && self.kernel.results().count() == 1).then_some((source?, to.place))
    }

    fn push(&mut self, grid: Vec<Axis>, form: GpuForm, body: Vec<Stmt>) {
        self.done.push(Pass { grid, spread: Spread::Gpu(form), body });
    }

    /// A new memory, whose `place` is made from its number.
    fn memory(&mut self, place: impl FnOnce(ArrayId) -> Place, dtype: DType, shape: Vec<usize>) -> ArrayId {
        let memories = &mut self.lowering.memories;
        memories.push(Memory { place: place(memories.len()), dtype, shape });
        memories.len() - 1
    }

    /// The instructions of `stage`, with flat addresses. The item's own arrays are addressed within its region.
    fn body(&self, stage: &Stage) -> Body {
        let flat = |instr: &Instr| {
            let Instr::Load { array: number, at } = instr else { return instr.clone() };
            let array = &self.kernel.arrays[*number];
            let at = match (array.role, array.region_elements()) {
                (Role::Read(_), _) => vec![array.address(at)],
                (_, 1) => Vec::new(),
                _ => vec![array.address_in_region(at, &row_major(&array.extents()))],
            };
            Instr::Load { array: *number, at }
        };
        self.lowering.body(stage.body.iter().map(flat).collect())
    }

    /// One element of `stage`, as one thread computes it alone.
    fn alone(&self, stage: &Stage) -> Stmt {
        let (mut body, memory, at) = (self.body(stage), stage.target, Index::default());
        let update = self.lowering.update(&stage.work, &mut body);
        let mut steps = loops(&self.kernel.folded_axes(stage));
        match (&stage.work, update) {
            (&Work::ArgReduce { max, last, value }, _) => {
                let steps = steps.pop().unwrap_or_else(|| Loop::whole(Var::Repeat, 1));
                Stmt::Extreme(Box::new(Extreme { max, last, steps, body, value, memory, at }))
            }
            (_, Update::Set(_)) => Stmt::Sweep(Sweep { lane: None, body, store: Store { memory, at, update } }),
            (_, Update::Combine(op, term)) => {
                let (dtype, term) = widened(self.lowering.memories[memory].dtype, &mut body, term);
                Stmt::Fold(Box::new(self.fold(op, dtype, steps, (body, term), memory)))
            }
        }
    }

    /// One thread's fold of a term of a body, into the item's element of `memory`.
    fn fold(&self, op: ReduceOp, dtype: DType, steps: Vec<Loop>, (body, term): (Body, Term), memory: ArrayId) -> Fold {
        let parts = vec![Part { steps, lane: None, body, term, prefetch: None }];
        let (form, finish) = (FoldForm::Registers, self.finish(dtype, memory));
        Fold { op, dtype, width: 1, form, parts, ending: Ending::Total, finish }
    }

    /// Stores an accumulator of `dtype` as the item's element of `memory`.
    fn finish(&self, dtype: DType, memory: ArrayId) -> Sweep {
        Sweep::of_accumulators(None, dtype, &self.lowering.memories, memory, Index::default())
    }

    /// Stores the element `at` of `source` as the item's element of `target`.
    fn copy(&self, source: ArrayId, at: Vec<Index>, target: ArrayId) -> Stmt {
        let mut sweep = self.finish(self.lowering.memories[source].dtype, target);
        sweep.body.values[0] = Value::Instr(Instr::Load { array: source, at });
        Stmt::Sweep(sweep)
    }
}

/// The type that terms of `dtype` are folded in, and `term` in that type. Narrow floats are rounded only at the end.
fn widened(dtype: DType, body: &mut Body, term: Term) -> (DType, Term) {
    match term {
        Term::Value(value) if dtype.is_float() && dtype.size() < DType::F32.size() => {
            (DType::F32, Term::Value(body.push(Value::Instr(Instr::Cast(DType::F32, value)), DType::F32)))
        }
        _ => (dtype, term),
    }
}

/// Stores `value` of `body` as the item's element of `memory`.
fn set(memory: ArrayId, body: Body, value: usize) -> Stmt {
    Stmt::Sweep(Sweep { lane: None, body, store: Store { memory, at: Index::default(), update: Update::Set(value) } })
}

fn loops(axes: &[Axis]) -> Vec<Loop> {
    axes.iter().map(|&(var, extent)| Loop::whole(var, extent)).collect()
}

/// The row-major number of a point of `axes`.
fn position(axes: &[Axis]) -> Index {
    axes.iter().fold(Index::default(), |outer, &(var, extent)| Index::var(var, extent).plus(&outer, extent as i64))
}

/// Each of `axes`, with its value at the point whose row-major `number` is given.
fn coordinates(axes: &[Axis], number: &Index) -> Vec<(Var, Index)> {
    let (vars, extents): (Vec<Var>, Vec<usize>) = axes.iter().copied().unzip();
    vars.into_iter().zip(number.unflatten(&extents)).collect()
}

/// `index`, with these `values` for its counters.
fn substituted(index: &Index, values: &[(Var, Index)]) -> Index {
    index.substitute(&|var| values.iter().find(|(own, _)| *own == var).map(|(_, value)| value.clone())).rejoined()
}

/// Gives counters these `values` throughout `body`.
fn substitute(body: &mut Body, values: &[(Var, Index)]) {
    *body = body.map_indices(|index| substituted(index, values));
}
