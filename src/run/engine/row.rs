//! Evaluating a stage's body, and making its store, for a row of consecutive values of one loop.
//!
//! Each instruction has a register of [`ROW`] elements. One that does not vary along the row is
//! computed once and spread.

use super::confine::Fence;
use super::memory::View;
use super::ops;
use crate::Result;
use crate::eval::scalar::checked_index;
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType};
use crate::kernel::{Array, ArrayId, Instr, InstrId, Kernel, Stage};
use crate::plan::nest;

/// The most elements of a row: enough to hide the cost of interpreting, few enough to stay in cache.
pub(super) const ROW: usize = 256;

/// A load or the store.
pub(super) struct Touch<'k> {
    pub id: ArrayId,
    pub array: &'k Array,
    pub at: Vec<Index>,
    pub position: Index,
    /// What one step along the row adds to the position, if that is constant.
    step: Option<i64>,
}

/// A stage's body, analysed for the loop that its rows run along.
pub(super) struct Body<'k> {
    instrs: &'k [Instr],
    pub types: Vec<DType>,
    pub row: Option<usize>,
    varies: Vec<bool>,
    /// For each instruction that loads, and after the last instruction for the store.
    pub touches: Vec<Option<Touch<'k>>>,
}

impl<'k> Body<'k> {
    pub fn new(kernel: &'k Kernel, stage: &'k Stage, row: Option<usize>) -> Self {
        let types = kernel.dtypes(&stage.body);
        let mut body = Self { instrs: &stage.body, types, row, varies: Vec::new(), touches: Vec::new() };
        for instr in &stage.body {
            let indexed = instr.indices().iter().any(|index| index.any_var(&mut |var| body.moves(var)));
            body.varies.push(indexed || instr.operands().into_iter().any(|operand| body.varies[operand]));
            let touch =
                if let Instr::Load { array, at } = instr { Some(body.touch(kernel, *array, at.clone())) } else { None };
            body.touches.push(touch);
        }
        body.touches.push(Some(body.touch(kernel, stage.target, nest::written_at(kernel, stage))));
        body
    }

    fn touch(&self, kernel: &'k Kernel, id: ArrayId, at: Vec<Index>) -> Touch<'k> {
        let position = kernel.arrays[id].address(&at);
        let indirect = position.any_var(&mut |var| matches!(var, Var::Data(_)) && self.moves(var));
        let step = self.row.map_or(Some(0), |row| position.stride(Var::Loop(row as u32))).filter(|_| !indirect);
        Touch { id, array: &kernel.arrays[id], at, position, step }
    }

    /// Whether a variable varies along the row.
    fn moves(&self, var: Var) -> bool {
        match var {
            Var::Loop(number) => self.row == Some(number as usize),
            Var::Data(check) => self.varies[check as usize],
            _ => false,
        }
    }

    /// What the patterns call the touch with this number.
    pub fn load(&self, touch: usize) -> Option<InstrId> {
        (touch < self.instrs.len()).then_some(touch)
    }
}

/// One item at work on one stage.
pub(super) struct Cursor<'a> {
    pub body: &'a Body<'a>,
    pub item: &'a [i64],
    pub views: &'a [View<'a>],
    pub fence: &'a Fence<'a>,
    /// For each touch, whether its elements must be checked one by one.
    pub suspect: &'a [bool],
    /// The value of each loop; for the row's, at its first element.
    pub loops: &'a mut [i64],
}

/// The first `length` elements of an instruction's register.
pub(super) fn register(registers: &[u64], instr: InstrId, length: usize) -> &[u64] {
    &registers[instr * ROW..][..length]
}

/// The positions of a strided run.
fn run_of(first: i64, step: i64) -> impl Iterator<Item = usize> {
    (0i64..).map(move |along| first.wrapping_add(along.wrapping_mul(step)) as usize)
}

impl Cursor<'_> {
    /// A variable's value at the row's first element.
    fn first(&self, registers: &[u64], var: Var) -> i64 {
        match var {
            Var::Item(axis) => self.item[axis as usize],
            Var::Loop(number) => self.loops[number as usize],
            Var::Data(check) => registers[check as usize * ROW] as i64,
            // A verified kernel has no counter of lowered loops.
            _ => 0,
        }
    }

    /// The values of `index` along the row.
    fn index(&self, registers: &[u64], index: &Index, out: &mut [u64]) {
        fn add(out: &mut [u64], values: impl Iterator<Item = i64>, scale: i64) {
            out.iter_mut()
                .zip(values)
                .for_each(|(out, value)| *out = out.wrapping_add(value.wrapping_mul(scale) as u64));
        }
        let moving = |atom: &Atom| atom.any_var(&mut |var| self.body.moves(var));
        let first = |var| self.first(registers, var);
        let fixed = index.terms.iter().filter(|(atom, _)| !moving(atom)).map(|(atom, scale)| match atom {
            Atom::Var(var, _) => first(*var) * scale,
            _ => Index::from(atom.clone()).eval(&first) * scale,
        });
        out.fill((index.constant + fixed.sum::<i64>()) as u64);
        for &(ref atom, scale) in index.terms.iter().filter(|(atom, _)| moving(atom)) {
            let inner = match atom {
                Atom::Var(Var::Data(check), _) => {
                    add(out, registers[*check as usize * ROW..].iter().map(|&value| value as i64), scale);
                    continue;
                }
                Atom::Var(var, _) => {
                    add(out, first(*var).., scale);
                    continue;
                }
                Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => inner,
            };
            let mut values = [0; ROW];
            self.index(registers, inner, &mut values[..out.len()]);
            let values = values.iter().map(|&value| value as i64);
            match *atom {
                Atom::Div(_, by) => add(out, values.map(|value| value.div_euclid(by)), scale),
                Atom::Mod(_, by) => add(out, values.map(|value| value.rem_euclid(by)), scale),
                Atom::Clamp(_, low, high) => add(out, values.map(|value| value.max(low).min(high)), scale),
                Atom::Var(..) => {}
            }
        }
    }

    /// Fills the registers for a row of `length` elements.
    pub fn evaluate(&self, registers: &mut [u64], length: usize) -> Result<()> {
        let Body { instrs, types, varies, touches, .. } = self.body;
        for (number, instr) in instrs.iter().enumerate() {
            let (earlier, own) = registers.split_at_mut(number * ROW);
            let count = if varies[number] { length } else { 1 };
            let (out, of) = (&mut own[..count], |instr: InstrId| register(earlier, instr, count));
            match *instr {
                Instr::Const(value) => out.fill(value.bits()),
                Instr::Index(ref index) => self.index(earlier, index, out),
                Instr::Inside { ref index, least, most } => {
                    self.index(earlier, index, out);
                    out.iter_mut().for_each(|value| *value = u64::from((least..=most).contains(&(*value as i64))));
                }
                Instr::Load { .. } => {
                    touches[number].iter().try_for_each(|touch| self.load(earlier, number, touch, out))?;
                }
                Instr::Check { index, extent } => {
                    for (out, &index) in out.iter_mut().zip(of(index)) {
                        *out = checked_index(index as i64, extent)? as u64;
                    }
                }
                Instr::Unary(op, a) => ops::unary(op, types[a], of(a), out),
                Instr::Binary(op, a, b) => ops::binary(op, types[a], of(a), of(b), out),
                Instr::Select(condition, a, b) => {
                    let choices = of(condition).iter().zip(of(a).iter().zip(of(b)));
                    out.iter_mut()
                        .zip(choices)
                        .for_each(|(out, (&holds, (&a, &b)))| *out = if holds != 0 { a } else { b });
                }
                Instr::Cast(to, a) => ops::cast(types[a], to, of(a), out),
            }
            let first = own[0];
            own[count..length].fill(first);
        }
        Ok(())
    }

    fn load(&self, registers: &[u64], number: usize, touch: &Touch<'_>, out: &mut [u64]) -> Result<()> {
        self.confine(registers, number, touch, out.len())?;
        let view = self.views[touch.id];
        if let Some(step) = touch.step {
            view.gather(run_of(touch.position.eval(&|var| self.first(registers, var)), step), out);
        } else {
            let mut positions = [0; ROW];
            self.index(registers, &touch.position, &mut positions[..out.len()]);
            view.gather(positions.iter().map(|&at| at as usize), out);
        }
        Ok(())
    }

    /// Writes `values` along the row, or combines them in order with what is there.
    pub fn store(&self, registers: &[u64], values: &[u64], combine: Option<BinaryOp>) -> Result<()> {
        let number = self.body.instrs.len();
        let Some(touch) = &self.body.touches[number] else { return Ok(()) };
        self.confine(registers, number, touch, values.len())?;
        let view = self.views[touch.id];
        if let (Some(step), None) = (touch.step, combine) {
            view.scatter(run_of(touch.position.eval(&|var| self.first(registers, var)), step), values);
            return Ok(());
        }
        let mut positions = [0; ROW];
        self.index(registers, &touch.position, &mut positions[..values.len()]);
        for (at, &value) in positions.iter().map(|&at| at as usize).zip(values) {
            view.set(at, combine.map_or(value, |op| ops::one(op, touch.array.ty.dtype, view.get(at), value)));
        }
        Ok(())
    }

    /// Checks each element of a touch that could not be cleared for the whole item.
    fn confine(&self, registers: &[u64], number: usize, touch: &Touch<'_>, length: usize) -> Result<()> {
        if !self.suspect[number] {
            return Ok(());
        }
        let mut coordinates = vec![0; touch.at.len() * length];
        for (index, out) in touch.at.iter().zip(coordinates.chunks_mut(length)) {
            self.index(registers, index, out);
        }
        let gate = self.fence.gate(self.body.load(number), self.item);
        let (mut seen, mut allowed) = (None, None);
        for along in 0..length {
            let data = gate.and_then(|gate| gate.data()).map_or(0, |check| registers[check * ROW + along] as i64);
            if seen.replace(data) != Some(data) {
                allowed = gate.and_then(|gate| gate.allowed(touch.array, self.item, data));
            }
            let at = || coordinates.iter().skip(along).step_by(length).map(|&at| at as i64);
            if !allowed.as_ref().is_some_and(|region| region.iter().zip(at()).all(|(range, at)| range.contains(&at))) {
                return Err(self.fence.breach(gate, self.item, &Vec::from_iter(at())));
            }
        }
        Ok(())
    }
}
