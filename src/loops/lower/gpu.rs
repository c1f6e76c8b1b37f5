//! Lowering for a GPU: an item is one element of the results, and each of its locals is a scalar.
//!
//! Operands keep their axes, from which Futhark chooses how they lie in memory.

use super::{Lowering, item_grid};
use crate::ir::index::{Index, Var};
use crate::kernel::{Array, ArrayId, Instr, Kernel, Profile, Role, Stage, Work};
use crate::loops::{
    Ending, Extreme, Fold, FoldForm, Loop, Loops, Memory, Part, Pass, Place, Spread, Stmt, Store, Sweep, Update,
};

pub(super) fn lower(kernel: &Kernel, stages: &[&Stage], profile: &Profile) -> Loops {
    let memory = |(number, array): (ArrayId, &Array)| {
        let place = match array.role {
            Role::Read(operand) => Place::Operand(operand),
            Role::Write(result) => Place::Result(result),
            Role::Local => Place::Element(number),
        };
        Memory { place, dtype: array.ty.dtype, shape: array.ty.shape.clone() }
    };
    let lowering = Lowering { kernel, profile, memories: kernel.arrays.iter().enumerate().map(memory).collect() };
    let passes = match (kernel.lone_scan(), stages) {
        (Some(_), &[scan, copy]) => {
            vec![Pass {
                grid: item_grid(kernel),
                spread: Spread::Threads,
                body: vec![lowering.thread(scan, copy.target)],
            }]
        }
        _ if kernel.has_scatter() => stages.iter().map(|stage| lowering.whole_stage(stage)).collect(),
        _ => {
            let body = stages.iter().map(|stage| lowering.thread(stage, stage.target)).collect();
            vec![Pass { grid: item_grid(kernel), spread: Spread::Threads, body }]
        }
    };
    Loops { memories: lowering.memories, passes }
}

impl Lowering<'_> {
    /// A stage of an `update`, with a thread for each step of its loops.
    fn whole_stage(&self, stage: &Stage) -> Pass {
        let grid = (0..).map(Var::Loop).zip(self.kernel.loop_extents(stage)).collect();
        let spread = match &stage.work {
            Work::Scatter { at, .. } => {
                let is_data = |index: &Index| !index.any_var(&mut |var| matches!(var, Var::Loop(_)));
                Spread::Scatter {
                    collides: at.iter().zip(&stage.folded).any(|(index, &extent)| extent > 1 && is_data(index)),
                }
            }
            _ => Spread::Threads,
        };
        Pass { grid, spread, body: vec![self.thread(stage, stage.target)] }
    }

    /// What one thread does of `stage`, which it stores in `memory`.
    fn thread(&self, stage: &Stage, memory: ArrayId) -> Stmt {
        let (target, dtype) = (&self.kernel.arrays[memory], self.memories[memory].dtype);
        let own = |instr: &Instr| match *instr {
            Instr::Load { array, .. } if !matches!(self.kernel.arrays[array].role, Role::Read(_)) => {
                Instr::Load { array, at: Vec::new() }
            }
            _ => instr.clone(),
        };
        let mut body = self.body(stage.body.iter().map(own).collect());
        let update = self.update(&stage.work, &mut body);
        let at = match &stage.work {
            Work::Scatter { at, .. } => target.address(at),
            _ if target.role == Role::Local => Index::default(),
            _ => target.address(&target.coordinates()),
        };
        let folded = (target.region.len() as u32..).map(Var::Loop).zip(stage.folded.iter().copied());
        let mut steps: Vec<Loop> = folded.map(|(var, extent)| Loop::whole(var, extent)).collect();
        let (op, term, ending, form) = match (&stage.work, update) {
            (&Work::ArgReduce { max, last, value }, _) => {
                let steps = steps.pop().unwrap_or_else(|| Loop::whole(Var::Repeat, 1));
                return Stmt::Extreme(Box::new(Extreme { max, last, steps, body, value, memory, at }));
            }
            (Work::Scatter { .. }, _) | (_, Update::Set(_)) => {
                return Stmt::Sweep(Sweep { lane: None, body, store: Store { memory, at, update } });
            }
            (&Work::Scan { axis, .. }, Update::Combine(op, term)) => {
                steps = vec![Loop::whole(Var::Loop(axis as u32), target.ty.shape[axis])];
                (op, term, Ending::Running, FoldForm::Spread)
            }
            (_, Update::Combine(op, term)) => {
                // A tree of partial sums also keeps a long sum from drifting.
                let (terms, forms) = (super::trips(&steps), &self.profile.forms);
                let fills_device = self.kernel.item_count() >= self.profile.workers;
                let alone = terms <= forms.short_fold || (fills_device && terms <= forms.longest_sum);
                (op, term, Ending::Total, if alone { FoldForm::Registers } else { FoldForm::Spread })
            }
        };
        let finish = Sweep::of_accumulators(None, dtype, &self.memories, memory, at);
        let parts = vec![Part { steps, lane: None, body, term, prefetch: None }];
        Stmt::Fold(Box::new(Fold { op, dtype, width: 1, form, parts, ending, finish }))
    }
}
