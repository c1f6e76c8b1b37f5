//! The stages of an `update`, each with a thread for every step of its loops.

use super::{Passes, position, set};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar};
use crate::kernel::gpu::Axis;
use crate::kernel::{Instr, Stage, Work};
use crate::loops::{Body, GpuForm, Place, Stmt, Store, Sweep, Term, Update, Value, ValueId};

impl Passes<'_> {
    pub(super) fn update(&mut self, stage: &Stage) {
        let grid: Vec<Axis> = (0..).map(Var::Loop).zip(self.kernel.loop_extents(stage)).collect();
        let Work::Scatter { at, combine, .. } = &stage.work else {
            return self.threads(grid, vec![self.alone(stage)]);
        };
        let mut body = self.body(stage);
        let update = self.lowering.update(&stage.work, &mut body);
        // Threads that store at one place would race, and the last must win.
        let racing = at.iter().zip(&grid).find(|(index, (_, extent))| {
            combine.is_none() && *extent > 1 && !index.any_var(&mut |var| matches!(var, Var::Loop(_)))
        });
        let when = racing.map(|(index, &axis)| self.is_last(&mut body, index, axis));
        let store = Store { memory: stage.target, at: self.kernel.arrays[stage.target].address(at), update };
        self.push(grid, GpuForm::Scatter { when }, vec![Stmt::Sweep(Sweep { lane: None, body, store })]);
    }

    /// Adds to `body` whether no later step along `axis` has the same `index`, and the passes that find that out.
    fn is_last(&mut self, body: &mut Body, index: &Index, axis: Axis) -> ValueId {
        let step = body.push(Value::Instr(Instr::Index(position(&[axis]))), DType::I64);
        let latest = match index.terms[..] {
            [(Atom::Var(Var::Data(check), places), _)] => {
                let places = places as usize;
                let latest = self.memory(Place::Scratch, DType::I64, vec![places]);
                let mut zero = Body::default();
                let value = zero.push(Value::Instr(Instr::Const(Scalar::from_int(DType::I64, 0))), DType::I64);
                self.push(vec![(Var::Row, places)], GpuForm::Threads, vec![set(latest, zero, value)]);

                let (mut own, update) = (body.clone(), Update::Combine(ReduceOp::Max, Term::Value(step)));
                own.keep_only(&[step, check as ValueId]);
                let sweep = Sweep { lane: None, body: own, store: Store { memory: latest, at: index.clone(), update } };
                self.push(vec![axis], GpuForm::Scatter { when: None }, vec![Stmt::Sweep(sweep)]);
                Instr::Load { array: latest, at: vec![index.clone()] }
            }
            // The base has one place on this axis, so every step names it.
            _ => Instr::Index(Index::from(axis.1 as i64 - 1)),
        };
        let latest = body.push(Value::Instr(latest), DType::I64);
        body.push(Value::Instr(Instr::Binary(BinaryOp::Eq, latest, step)), DType::Bool)
    }
}
