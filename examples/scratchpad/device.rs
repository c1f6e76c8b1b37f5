//! Runs a plan one work item at a time.
//!
//! An item's locals lie in the scratchpad, at the offsets that the plan gives them. A load or a store of a global
//! buffer touches only the tiles that its access pattern names: they are fetched into a window, and written back.
//! Windows stand for the streams of a DMA engine, and take no room in the scratchpad.

use std::error::Error;
use std::ops::Range;

use eggja::inspect::{Array, Index, Instr, Role, Stage, Var, Work};
use eggja::plan::{Access, BufferId, Launch, Plan};
use eggja::{BinaryOp, DType, ReduceOp, Scalar, Tensor, UnaryOp};

use super::memory::{self, Memory, Window, each_point};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What a run took.
#[derive(Debug, Default)]
pub struct Usage {
    pub items: usize,
    /// How far into the scratchpad any local reached.
    pub scratchpad_bytes: usize,
    pub transfers: usize,
    pub moved_bytes: usize,
}

/// The outputs of `plan`, on a device whose scratchpad has `capacity` bytes.
pub fn run(plan: &Plan, weights: &[Tensor], inputs: &[Tensor], capacity: usize) -> Result<(Vec<Tensor>, Usage)> {
    plan.check_inputs(inputs)?;
    if plan.fabric().blocks.len() > 1 || !plan.dims().is_empty() {
        return Err("this back end takes no branch, loop or ranged dimension".into());
    }
    let (mut memory, mut scratchpad, mut usage) =
        (Memory::new(plan, weights, inputs), vec![0; capacity], Usage::default());
    for launch in plan.launches() {
        let kernel = plan.kernel(launch.kernel).ok_or("a launch has no kernel")?;
        let (arrays, stages, starts) = (kernel.arrays(), kernel.stages(), local_starts(plan, launch));
        let ends = starts.iter().zip(&launch.locals).map(|(start, local)| start + plan.buffers()[local.0].bytes());
        usage.scratchpad_bytes = ends.fold(usage.scratchpad_bytes, usize::max);
        if usage.scratchpad_bytes > capacity {
            return Err(format!("a kernel needs {} bytes of the scratchpad", usage.scratchpad_bytes).into());
        }
        each_point(&counted(kernel.grid()), |item| {
            usage.items += 1;
            for (number, stage) in stages.iter().enumerate().filter(|&(number, _)| Some(number) != launch.skipped) {
                // One slot for each instruction, and a last one for the store.
                let mut slots = Vec::from_iter((0..=stage.body.len()).map(|_| Slot::default()));
                let applies =
                    |access: &Access| access.items.iter().zip(item).all(|(own, &at)| own.contains(&(at as usize)));
                for access in launch.accesses.iter().filter(|access| access.stage == number && applies(access)) {
                    slots[access.load.unwrap_or(stage.body.len())].access = Some(access);
                }
                let (memory, scratchpad) = (&mut memory, &mut scratchpad[..]);
                let point = Point { item, loops: Vec::new(), values: Vec::new() };
                Nest { plan, arrays: &arrays, starts: &starts, stage, memory, scratchpad, slots, point }.run()?;
            }
            Result::Ok(())
        })?;
    }
    let output =
        |(_, id): &(String, BufferId)| Tensor::from_bytes(plan.buffers()[id.0].ty(), memory.buffer(*id).to_vec());
    let outputs = plan.outputs().iter().map(output).collect::<eggja::Result<_>>()?;
    Ok((outputs, Usage { transfers: memory.transfers, moved_bytes: memory.moved_bytes, ..usage }))
}

/// Where each local of `launch` starts in the scratchpad. The first worker's instance follows the local itself.
fn local_starts(plan: &Plan, launch: &Launch) -> Vec<usize> {
    let offsets = || launch.locals.iter().map(|local| plan.placements()[local.0 + 1].offset);
    let first = offsets().min().unwrap_or(0);
    offsets().map(|offset| offset - first).collect()
}

fn counted(extents: &[usize]) -> Vec<Range<i64>> {
    extents.iter().map(|&extent| 0..extent as i64).collect()
}

fn apply(op: BinaryOp, left: Scalar, right: Scalar) -> Result<Scalar> {
    Ok(op.apply(left, right).ok_or("an operator has the wrong type")?)
}

/// One load or store of a stage.
#[derive(Default)]
struct Slot<'a> {
    access: Option<&'a Access>,
    /// Its tiles, and the index read from data that they were fetched for.
    window: Option<(i64, Window)>,
}

/// The values of the variables at one step.
struct Point<'a> {
    item: &'a [i64],
    loops: Vec<i64>,
    values: Vec<Scalar>,
}

impl Point<'_> {
    fn eval(&self, index: &Index) -> i64 {
        index.eval(|var| match var {
            Var::Item(axis) => self.item[axis as usize],
            Var::Loop(number) => self.loops[number as usize],
            Var::Data(check) => self.values[check as usize].to_int() as i64,
            _ => 0,
        })
    }
}

/// One stage of one work item.
struct Nest<'a, 'm> {
    plan: &'a Plan,
    arrays: &'a [Array],
    starts: &'a [usize],
    stage: &'a Stage,
    memory: &'a mut Memory<'m>,
    scratchpad: &'a mut [u8],
    slots: Vec<Slot<'a>>,
    point: Point<'a>,
}

impl Nest<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let (stage, target) = (self.stage, &self.arrays[self.stage.target]);
        let origins = Vec::from_iter(target.region.iter().map(|span| self.point.eval(&span.origin)));
        let within = |((span, origin), &size): ((&eggja::inspect::Span, &i64), &usize)| {
            (-origin).max(0)..(size as i64 - origin).min(span.extent as i64)
        };
        let axes = match stage.work {
            Work::Scatter { .. } => Vec::new(),
            _ => Vec::from_iter(target.region.iter().zip(&origins).zip(&target.shape).map(within)),
        };
        let mut at = Vec::new();
        each_point(&axes, |counters| {
            self.point.loops.clear();
            self.point.loops.extend(counters.iter().copied().chain(stage.folded.iter().map(|_| 0)));
            at.clear();
            at.extend(counters.iter().zip(&origins).map(|(counter, origin)| counter + origin));
            self.element(&at)
        })?;
        self.flush();
        Ok(())
    }

    /// Does the stage's work for the element `at` these coordinates of its target.
    fn element(&mut self, at: &[i64]) -> Result<()> {
        let (stage, dtype) = (self.stage, self.arrays[self.stage.target].dtype);
        let wide = if dtype.is_float() { DType::F64 } else { dtype };
        let result = match stage.work {
            Work::Map { value, .. } => self.body()?[value],
            Work::Reduce { op, value, .. } => {
                self.fold(op.identity(wide), |total, values, _| apply(op.binary(), total, values[value].cast(wide)))?
            }
            Work::Contract { scalars, vectors, .. } => match self.dot_product([scalars, vectors])? {
                Some(sum) => Scalar::from_f64(wide, sum),
                None => self.fold(ReduceOp::Sum.identity(wide), |total, values, _| {
                    apply(
                        BinaryOp::Add,
                        total,
                        apply(BinaryOp::Mul, values[scalars].cast(wide), values[vectors].cast(wide))?,
                    )
                })?,
            },
            Work::ArgReduce { max, last, value, .. } => {
                let best = self.fold(None, |best: Option<(Scalar, i64)>, values, step| match best {
                    Some((kept, _)) if !takes_over(max, last, values[value], kept)? => Ok(best),
                    _ => Ok(Some((values[value], step))),
                })?;
                Scalar::from_int(dtype, best.map_or(0, |(_, step)| step.into()))
            }
            Work::Scan { op, axis, value, .. } => {
                let (term, mut before) = (self.body()?[value], at.to_vec());
                before[axis] -= 1;
                if before[axis] < 0 { term } else { apply(op.binary(), self.stored(&before)?, term)? }
            }
            Work::Scatter { ref at, combine, value, .. } => {
                return each_point(&counted(&stage.folded), |steps| {
                    self.point.loops.copy_from_slice(steps);
                    let value = self.body()?[value];
                    let at = Vec::from_iter(at.iter().map(|index| self.point.eval(index)));
                    let value = combine.map_or(Ok(value), |op| apply(op.binary(), self.stored(&at)?, value))?;
                    self.store(&at, value)
                });
            }
            _ => return Err("this back end does not know a stage's work".into()),
        };
        self.store(at, result.cast(dtype))
    }

    /// Folds the body's values over the folded loops. `step` is also given the last counter.
    fn fold<T: Copy>(&mut self, mut total: T, step: impl Fn(T, &[Scalar], i64) -> Result<T>) -> Result<T> {
        let rank = self.point.loops.len() - self.stage.folded.len();
        each_point(&counted(&self.stage.folded), |steps| {
            self.point.loops[rank..].copy_from_slice(steps);
            total = step(total, self.body()?, steps.last().copied().unwrap_or(0))?;
            Result::Ok(())
        })?;
        Ok(total)
    }

    /// The sum of a contraction of two `f32` loads, as a multiply-add unit would stream it along the longest folded
    /// loop. There is none for other factors.
    fn dot_product(&mut self, factors: [usize; 2]) -> Result<Option<f64>> {
        let (stage, rank) = (self.stage, self.point.loops.len() - self.stage.folded.len());
        let Some(inner) = (0..stage.folded.len()).max_by_key(|&fold| stage.folded[fold]) else { return Ok(None) };
        let streamed = |number: usize| match &stage.body[number] {
            Instr::Load { array, at, .. } if self.arrays[*array].dtype == DType::F32 && stage.body.len() == 2 => {
                let is_even = at.iter().all(|index| index.stride(Var::Loop((rank + inner) as u32)).is_some());
                is_even.then_some((number, *array, at))
            }
            _ => None,
        };
        let (Some(left), Some(right), terms @ 2..) =
            (streamed(factors[0]), streamed(factors[1]), stage.folded[inner] as i64)
        else {
            return Ok(None);
        };
        let (mut outer, mut sum) = (counted(&stage.folded), 0.0);
        outer[inner] = 0..1;
        each_point(&outer, |steps| {
            self.point.loops[rank..].copy_from_slice(steps);
            // Each factor's first position and stride. Both ends are in its window, so all between are.
            let mut runs = [(0, 0); 2];
            for (run, (slot, array, at)) in runs.iter_mut().zip([left, right]) {
                let mut position = |step: i64| {
                    self.point.loops[rank + inner] = step;
                    self.locate(slot, array, |point, axis| point.eval(&at[axis])).map(|position| position as i64)
                };
                let (first, last) = (position(0)?, position(terms - 1)?);
                *run = (first, (last - first) / (terms - 1));
            }
            let sides = [(self.bytes(left.0, left.1), runs[0]), (self.bytes(right.0, right.1), runs[1])];
            for step in 0..terms {
                let [a, b] =
                    sides.map(|(bytes, (first, stride))| bytes[(first + step * stride) as usize..].first_chunk());
                let (Some(&a), Some(&b)) = (a, b) else { return Err("a local is cut short".into()) };
                sum += f64::from(f32::from_le_bytes(a)) * f64::from(f32::from_le_bytes(b));
            }
            Result::Ok(())
        })?;
        Ok(Some(sum))
    }

    /// The values of the body's instructions at the current step.
    fn body(&mut self) -> Result<&[Scalar]> {
        self.point.values.clear();
        for (number, instr) in self.stage.body.iter().enumerate() {
            let (point, values) = (&self.point, &self.point.values);
            let value = match *instr {
                Instr::Const { value, .. } => value,
                Instr::Index { ref index, .. } => Scalar::from_int(DType::I64, point.eval(index).into()),
                Instr::Inside { ref index, least, most, .. } => {
                    Scalar::from_bits(DType::Bool, (least..=most).contains(&point.eval(index)).into())
                }
                Instr::Load { array, ref at, .. } => {
                    let position = self.locate(number, array, |point, axis| point.eval(&at[axis]))?;
                    memory::read(&self.bytes(number, array)[position..], self.arrays[array].dtype)
                }
                Instr::Check { operand, extent, .. } => match (values[operand].to_int(), extent as i128) {
                    (index, extent) if (-extent..extent).contains(&index) => {
                        Scalar::from_int(DType::I64, index.rem_euclid(extent))
                    }
                    (index, _) => return Err(format!("index {index} is out of bounds").into()),
                },
                Instr::Unary { op, operand, .. } => {
                    op.apply(values[operand]).ok_or("an operator has the wrong type")?
                }
                Instr::Binary { op, left, right, .. } => apply(op, values[left], values[right])?,
                Instr::Select { condition, yes, no, .. } => {
                    values[if values[condition].bits() != 0 { yes } else { no }]
                }
                Instr::Cast { to, operand, .. } => values[operand].cast(to),
                _ => return Err("this back end does not know an instruction".into()),
            };
            self.point.values.push(value);
        }
        Ok(&self.point.values)
    }

    /// The position of an element of `array`, whose tiles are fetched first if they are not at hand.
    fn locate(&mut self, slot: usize, array: usize, at: impl Fn(&Point<'_>, usize) -> i64) -> Result<usize> {
        let access = self.slots[slot].access.ok_or("a load or a store has no access pattern")?;
        let indirect = access.pattern.origin.indirect.as_ref();
        let index = indirect.map_or(0, |indirect| self.point.values[indirect.check].to_int() as i64);
        let array = &self.arrays[array];
        if self.slots[slot].window.as_ref().is_none_or(|(held, _)| *held != index) {
            if slot == self.stage.body.len() {
                self.flush();
            }
            let window = match array.role {
                Role::Local(number) => self.local(array, number),
                _ => {
                    let tiles = self.plan.elements(access, self.point.item, index).ok_or("a pattern names no tiles")?;
                    self.memory.fetch(access.buffer, tiles)
                }
            };
            self.slots[slot].window = Some((index, window));
        }
        let coordinates = (0..array.shape.len()).map(|axis| at(&self.point, axis));
        let position = self.slots[slot].window.as_ref().and_then(|(_, window)| window.position(coordinates));
        Ok(position.ok_or("an element is outside the tiles of its pattern")?)
    }

    /// The item's part of a local, in the scratchpad.
    fn local(&self, array: &Array, number: usize) -> Window {
        let spans = array.region.iter().map(|span| (self.point.eval(&span.origin), span.extent as i64));
        Window {
            region: spans.map(|(origin, extent)| origin..origin + extent).collect(),
            strides: array.strides.iter().map(|stride| stride * array.dtype.size() as i64).collect(),
            start: self.starts[number] as i64,
            bytes: Vec::new(),
        }
    }

    /// The memory that positions from [`Self::locate`] are in.
    fn bytes(&self, slot: usize, array: usize) -> &[u8] {
        match (&self.slots[slot].window, self.arrays[array].role) {
            (Some((_, window)), Role::Operand(_) | Role::Result(_)) => &window.bytes,
            _ => self.scratchpad,
        }
    }

    /// What the target holds `at` these coordinates.
    fn stored(&mut self, at: &[i64]) -> Result<Scalar> {
        let (slot, target) = (self.stage.body.len(), self.stage.target);
        let position = self.locate(slot, target, |_, axis| at[axis])?;
        Ok(memory::read(&self.bytes(slot, target)[position..], self.arrays[target].dtype))
    }

    fn store(&mut self, at: &[i64], value: Scalar) -> Result<()> {
        let (slot, target) = (self.stage.body.len(), self.stage.target);
        let position = self.locate(slot, target, |_, axis| at[axis])?;
        match (&mut self.slots[slot].window, self.arrays[target].role) {
            (Some((_, window)), Role::Result(_)) => memory::write(&mut window.bytes[position..], value),
            _ => memory::write(&mut self.scratchpad[position..], value),
        }
        Ok(())
    }

    /// Writes the store's tiles back, if they are a result's.
    fn flush(&mut self) {
        let slot = &mut self.slots[self.stage.body.len()];
        if let (Some(access), Some((_, window)), Role::Result(_)) =
            (slot.access, slot.window.take(), self.arrays[self.stage.target].role)
        {
            self.memory.flush(access.buffer, window);
        }
    }
}

/// Whether a `later` value replaces the `best` so far. A NaN counts as the extreme.
fn takes_over(max: bool, last: bool, later: Scalar, best: Scalar) -> Result<bool> {
    let is_nan = |value: Scalar| UnaryOp::IsNan.apply(value).is_some_and(|truth| truth.bits() != 0);
    if is_nan(later) || is_nan(best) {
        return Ok(is_nan(later) && (last || !is_nan(best)));
    }
    let (low, high) = if max { (best, later) } else { (later, best) };
    Ok(apply(if last { BinaryOp::Le } else { BinaryOp::Lt }, low, high)?.bits() != 0)
}
