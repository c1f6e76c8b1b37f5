//! From a cone to a kernel of one work item: which values are stages, and what each stage computes.
//!
//! Nodes are visited from the results down. Each collects the distinct (stage, coordinates) at
//! which it is read, and is then either computed at each of them or stored once in a local. So work
//! is counted once per distinct reading, never as a tree.

use rustc_hash::FxHashMap;

use super::body::{binary_weight, renumbered, renumbered_index, unary_weight};
use super::profile::Forms;
use super::widen::{self, Supply};
use super::{Array, ArrayId, Cone, ConeNode, ConeOp, Instr, InstrId, Kernel, Profile, Role, Span, Stage, Work};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, Contraction, DType, Op, ReduceOp, Scalar, TensorType};

/// An instruction that may not be known yet.
enum Pending {
    Unset,
    Same(InstrId),
    Set(Instr),
}

struct Reading {
    stage: usize,
    at: Vec<Index>,
    instr: InstrId,
    /// Whether the reader needs the value in memory, as a register tile does.
    from_memory: bool,
}

struct Drafter<'a> {
    cone: &'a Cone,
    forms: &'a Forms,
    supplies: Vec<Supply>,
    arrays: Vec<Array>,
    /// Last stage first; each with its instructions so far and the number of points that it visits.
    stages: Vec<(Stage, Vec<Pending>, f64)>,
    readings: Vec<Vec<Reading>>,
    /// The node that each local holds.
    held: Vec<usize>,
}

/// The kernel of one item for `cone` and the node in each of its locals, if the rules allow those.
///
/// A value is made a local when recomputing it would waste more than `tolerance` operations per
/// element. With none, only folds are locals, and contractions are plain sums.
pub(super) fn draft(cone: &Cone, profile: &Profile, tolerance: Option<f64>) -> Option<(Kernel, Vec<usize>)> {
    let forms = &profile.forms;
    let mut drafter = Drafter {
        cone,
        forms,
        supplies: widen::supplies(cone, profile),
        arrays: Vec::new(),
        stages: Vec::new(),
        readings: cone.nodes.iter().map(|_| Vec::new()).collect(),
        held: Vec::new(),
    };
    let mut homes = vec![0; cone.nodes.len()];
    for (node, home) in cone.nodes.iter().zip(&mut homes) {
        if let ConeOp::Load(layout) = &node.op {
            let TensorType { dtype, shape } =
                layout.as_ref().map_or(node.ty.clone(), |layout| layout.stored_type(&node.ty));
            *home = drafter.array(Role::Read(drafter.arrays.len()), dtype, shape);
        }
    }
    let first_result = drafter.arrays.len();
    for (number, &result) in cone.results.iter().enumerate() {
        let ty = &cone.nodes[result].ty;
        let shape = cone.layout.as_ref().map_or(ty.shape.clone(), |layout| layout.stored_shape(&ty.shape));
        drafter.array(Role::Write(number), ty.dtype, shape);
    }
    let weights = weights(cone, forms);
    for node in (0..cone.nodes.len()).rev().filter(|&node| cone.nodes[node].ty.elements() > 0) {
        let result = cone.results.iter().position(|&result| result == node);
        if let Some(number) = result {
            drafter.result(node, first_result + number)?;
        }
        match &cone.nodes[node].op {
            ConeOp::Load(layout) => {
                for Reading { stage, at, instr, .. } in std::mem::take(&mut drafter.readings[node]) {
                    let (array, dtype) = (homes[node], cone.nodes[node].ty.dtype);
                    let load = match layout {
                        Some(layout) => widen::load(array, layout, &at, dtype, |instr| drafter.push(stage, instr)),
                        None => Instr::Load { array, at },
                    };
                    drafter.stages[stage].1[instr] = Pending::Set(load);
                }
            }
            ConeOp::Compute(op) => drafter.compute(node, op, result.is_some(), weights[node], tolerance)?,
        }
    }
    let stages = drafter.stages.into_iter().rev().map(|(stage, pending, _)| finish(stage, &pending));
    Some((Kernel { grid: Vec::new(), arrays: drafter.arrays, stages: stages.collect::<Option<_>>()? }, drafter.held))
}

/// The extents that a fold is written out over where it is used, if it is short enough for that.
///
/// A contraction is, only if one operand has no axis of its own, as in a depthwise convolution: then
/// a register tile would reuse nothing.
fn unrolled(cone: &Cone, node: &ConeNode, forms: &Forms) -> Option<Vec<usize>> {
    let shape = |arg: usize| &cone.nodes[node.args[arg]].ty.shape;
    let (folded, most): (Vec<usize>, _) = match &node.op {
        ConeOp::Compute(Op::Reduce(_, axes)) => {
            (axes.iter().map(|&axis| shape(0)[axis]).collect(), forms.unrolled_fold)
        }
        ConeOp::Compute(Op::Contract(spec)) => {
            let extents = spec.extents(shape(0), shape(1)).ok()?;
            let within =
                |own: &[usize], other: &[usize]| own.iter().all(|label| extents[*label] == 1 || other.contains(label));
            (within(&spec.left, &spec.right) || within(&spec.right, &spec.left)).then_some(())?;
            (extents[spec.rank..].to_vec(), forms.unrolled_products)
        }
        _ => return None,
    };
    (folded.iter().product::<usize>() <= most).then_some(folded)
}

/// What computing one element of each node would take, down to the loads and folds.
fn weights(cone: &Cone, forms: &Forms) -> Vec<f64> {
    let mut weights: Vec<f64> = Vec::with_capacity(cone.nodes.len());
    for node in &cone.nodes {
        let below: f64 = node.args.iter().map(|&arg| weights[arg]).sum();
        let terms = unrolled(cone, node, forms).map(|folded| folded.iter().product::<usize>() as f64);
        let weight = match &node.op {
            ConeOp::Compute(Op::Literal(..)) => 0.0,
            ConeOp::Compute(op) if !op.is_fold() || terms.is_some() => match op {
                Op::View(_) => below,
                Op::Unary(op) => below + unary_weight(*op),
                Op::Binary(op) => below + binary_weight(*op),
                Op::Reduce(..) | Op::Contract(_) => (below + 1.0) * terms.unwrap_or(1.0),
                Op::Pad(_) | Op::Concat(_) | Op::Gather(_) => below + 4.0,
                _ => below + 1.0,
            },
            _ => 1.0,
        };
        weights.push(weight.min(1e3));
    }
    weights
}

impl Drafter<'_> {
    fn array(&mut self, role: Role, dtype: DType, shape: Vec<usize>) -> ArrayId {
        let whole = shape.iter().map(|&extent| Span { origin: Index::default(), extent });
        let region = if matches!(role, Role::Read(_)) { Vec::new() } else { whole.collect() };
        let ty = TensorType { dtype, shape };
        self.arrays.push(Array { role, ty, region, strides: Vec::new(), capacity: 0, reuses: None });
        self.arrays.len() - 1
    }

    /// Opens a stage, whose work is set later.
    fn stage(&mut self, target: ArrayId, folded: Vec<usize>) -> usize {
        let points = self.arrays[target].ty.elements() as f64 * folded.iter().product::<usize>() as f64;
        self.stages.push((
            Stage { target, folded, body: Vec::new(), work: Work::Map(0), lane: None },
            Vec::new(),
            points,
        ));
        self.stages.len() - 1
    }

    fn push(&mut self, stage: usize, instr: Instr) -> InstrId {
        self.stages[stage].1.push(Pending::Set(instr));
        self.stages[stage].1.len() - 1
    }

    /// The instruction of `stage` that will hold `node` at `at`.
    fn read(&mut self, node: usize, stage: usize, at: Vec<Index>, from_memory: bool) -> InstrId {
        if let Some(known) = self.readings[node].iter().find(|reading| reading.stage == stage && reading.at == at) {
            return known.instr;
        }
        self.stages[stage].1.push(Pending::Unset);
        let instr = self.stages[stage].1.len() - 1;
        self.readings[node].push(Reading { stage, at, instr, from_memory });
        instr
    }

    /// Answers every reading of `node` with a load of `array`.
    fn load_from(&mut self, node: usize, array: ArrayId) {
        for Reading { stage, at, instr, .. } in std::mem::take(&mut self.readings[node]) {
            let (mut load, dtype) = (Instr::Load { array, at }, self.cone.nodes[node].ty.dtype);
            if self.arrays[array].ty.dtype != dtype {
                load = Instr::Cast(dtype, self.push(stage, load));
            }
            self.stages[stage].1[instr] = Pending::Set(load);
        }
    }

    /// Opens the stage that writes `node` to the result `array`.
    fn result(&mut self, node: usize, array: ArrayId) -> Option<()> {
        let cone = self.cone;
        let ty = &cone.nodes[node].ty;
        self.load_from(node, array);
        let mut source = node;
        if let ConeOp::Compute(Op::Update { axis, combine }) = cone.nodes[node].op {
            let &[base, indices, values] = &cone.nodes[node].args[..] else { return None };
            if cone.layout.is_some() || cone.results.len() > 1 {
                return None;
            }
            let folded = cone.nodes[values].ty.shape.clone();
            let mut at = Index::loops(0, &folded);
            let stage = self.stage(array, folded);
            self.stages[stage].2 = cone.nodes[values].ty.elements() as f64;
            let value = self.read(values, stage, at.clone(), false);
            at[axis] = self.checked(indices, stage, vec![at[axis].clone()], ty.shape[axis]);
            self.stages[stage].0.work = Work::Scatter { at, combine, value };
            source = base;
        }
        let stage = self.stage(array, Vec::new());
        let stored = Index::loops(0, &self.arrays[array].ty.shape);
        let mut at = cone.layout.as_ref().map_or(stored.clone(), |layout| layout.value_at(&stored));
        let filler = cone.layout.as_ref().and_then(|layout| layout.panels).map(|(axis, _)| {
            let last = ty.shape[axis] as i64 - 1;
            let inside = Instr::inside(at[axis].clone(), 0, last);
            at[axis] = at[axis].clamped(0, last);
            inside
        });
        let mut value = self.read(source, stage, at, false);
        if let Some(inside @ Instr::Inside { .. }) = filler {
            let (inside, zero) =
                (self.push(stage, inside), self.push(stage, Instr::Const(Scalar::from_int(ty.dtype, 0))));
            value = self.push(stage, Instr::Select(inside, value, zero));
        }
        self.stages[stage].0.work = Work::Map(value);
        Some(())
    }

    /// The element `at` of `indices`, checked against `extent`.
    fn checked(&mut self, indices: usize, stage: usize, at: Vec<Index>, extent: usize) -> Index {
        let index = self.read(indices, stage, at, false);
        Index::var(Var::Data(self.push(stage, Instr::Check { index, extent }) as u32), extent)
    }

    fn compute(&mut self, node: usize, op: &Op, is_result: bool, weight: f64, tolerance: Option<f64>) -> Option<()> {
        let own = &self.cone.nodes[node];
        let readings = &self.readings[node];
        if readings.is_empty() {
            return Some(());
        }
        let looped = op.is_fold() && unrolled(self.cone, own, self.forms).is_none();
        let movable = !matches!(op, Op::View(_)) && self.supplies[node] != Supply::Tile;
        let needed = looped || (movable && readings.iter().any(|reading| reading.from_memory));
        let repeats =
            readings.iter().map(|reading| self.stages[reading.stage].2).sum::<f64>() / own.ty.elements() as f64;
        let worthwhile = tolerance.is_some_and(|tolerance| {
            (repeats - 1.0) * (weight - 1.0) > tolerance || readings.len() > self.forms.inline_readings
        });
        if needed && !(own.may_be_local || is_result || op.is_leaf()) {
            return None;
        }
        if needed || (worthwhile && movable && own.may_be_local && !op.is_leaf()) {
            let dtype = match self.supplies[node] {
                Supply::Memory(dtype) if !looped => dtype,
                _ => own.ty.dtype,
            };
            let array = self.array(Role::Local, dtype, own.ty.shape.clone());
            self.held.push(node);
            self.load_from(node, array);
            if looped {
                return self.fold(node, op, array, tolerance.is_some());
            }
            let stage = self.stage(array, Vec::new());
            let mut value = self.read(node, stage, Index::loops(0, &own.ty.shape), false);
            if dtype != own.ty.dtype {
                value = self.push(stage, Instr::Cast(dtype, value));
            }
            self.stages[stage].0.work = Work::Map(value);
        }
        let readings = std::mem::take(&mut self.readings[node]);
        if readings.len() > self.forms.most_readings {
            return None;
        }
        for reading in readings {
            self.stages[reading.stage].1[reading.instr] = self.inline(node, op, &reading)?;
        }
        Some(())
    }

    /// Opens the stage of a fold.
    fn fold(&mut self, node: usize, op: &Op, array: ArrayId, tiled: bool) -> Option<()> {
        let cone = self.cone;
        let (args, shape) = (&cone.nodes[node].args, &cone.nodes[node].ty.shape);
        let operand = &cone.nodes[args[0]].ty.shape;
        let axes = match op {
            Op::Reduce(_, axes) => axes.clone(),
            Op::ArgReduce { axis, .. } => vec![*axis],
            Op::Contract(spec) => {
                let extents = spec.extents(operand, &cone.nodes[args[1]].ty.shape).ok()?;
                let (stage, counters) = (self.stage(array, extents[spec.rank..].to_vec()), Index::loops(0, &extents));
                let product = self.product(node, spec, stage, &counters, tiled);
                self.stages[stage].0.work = Work::Reduce(ReduceOp::Sum, product);
                return Some(());
            }
            _ => Vec::new(),
        };
        let folded: Vec<usize> = axes.iter().map(|&axis| operand[axis]).collect();
        let at = interleave(&Index::loops(0, shape), &axes, Index::loops(shape.len(), &folded));
        let stage = self.stage(array, folded);
        let value = self.read(args[0], stage, at, false);
        self.stages[stage].0.work = match *op {
            Op::Reduce(op, _) => Work::Reduce(op, value),
            Op::ArgReduce { max, last, .. } => Work::ArgReduce { max, last, value },
            Op::Scan(op, axis) => Work::Scan { op, axis, value },
            _ => return None,
        };
        Some(())
    }

    /// Computes `node` where it is read.
    fn inline(&mut self, node: usize, op: &Op, reading: &Reading) -> Option<Pending> {
        let cone = self.cone;
        let (args, stage, at) = (&cone.nodes[node].args, reading.stage, &reading.at);
        let shape = |arg: usize| &cone.nodes[args[arg]].ty.shape;
        let mut same = |arg: usize| self.read(args[arg], stage, at.clone(), false);
        Some(Pending::Set(match op {
            Op::Literal(value, _) => Instr::Const(*value),
            Op::Iota(_) => Instr::Index(at[0].clone()),
            Op::Unary(op) => Instr::Unary(*op, same(0)),
            Op::Binary(op) => Instr::Binary(*op, same(0), same(1)),
            Op::Select => Instr::Select(same(0), same(1), same(2)),
            Op::Cast(to) => Instr::Cast(*to, same(0)),
            Op::View(map) => {
                return Some(Pending::Same(self.read(
                    args[0],
                    stage,
                    map.coordinates(at, shape(0)),
                    reading.from_memory,
                )));
            }
            Op::Pad(padding) => {
                let starts: Vec<usize> = padding.edges.iter().map(|edge| edge.0).collect();
                let fill = self.push(stage, Instr::Const(padding.fill));
                return Some(self.part(args[0], stage, at, &starts, |_| fill));
            }
            Op::Concat(axis) => {
                let first = vec![0; at.len()];
                let mut second = within(at, &first, shape(1));
                second[*axis] =
                    at[*axis].clone().offset(-(shape(0)[*axis] as i64)).clamped(0, shape(1)[*axis] as i64 - 1);
                return Some(
                    self.part(args[0], stage, at, &first, |drafter| drafter.read(args[1], stage, second, false)),
                );
            }
            Op::Gather(axis) => {
                let end = axis + shape(1).len();
                let row = self.checked(args[1], stage, at[*axis..end].to_vec(), shape(0)[*axis]);
                return Some(Pending::Same(self.read(
                    args[0],
                    stage,
                    [&at[..*axis], &[row], &at[end..]].concat(),
                    false,
                )));
            }
            Op::Reduce(..) | Op::Contract(_) => {
                let folded = unrolled(cone, &cone.nodes[node], self.forms)?;
                let mut total = None;
                for step in 0..folded.iter().product::<usize>() {
                    let (combine, next) = self.term(node, op, reading, Index::from(step as i64).unflatten(&folded))?;
                    total = Some(total.map_or(next, |total| self.push(stage, Instr::Binary(combine, total, next))));
                }
                return total.map(Pending::Same);
            }
            _ => return None,
        }))
    }

    /// The term at `step` of an unrolled fold, and the operator that joins the terms.
    fn term(&mut self, node: usize, op: &Op, reading: &Reading, step: Vec<Index>) -> Option<(BinaryOp, InstrId)> {
        let (args, stage) = (&self.cone.nodes[node].args, reading.stage);
        match op {
            Op::Reduce(op, axes) => {
                Some((op.binary(), self.read(args[0], stage, interleave(&reading.at, axes, step), false)))
            }
            Op::Contract(spec) => {
                Some((BinaryOp::Add, self.product(node, spec, stage, &[&reading.at[..], &step].concat(), false)))
            }
            _ => None,
        }
    }

    /// The product of a contraction's operands, with each label at its one of `counters`.
    fn product(
        &mut self,
        node: usize,
        spec: &Contraction,
        stage: usize,
        counters: &[Index],
        from_memory: bool,
    ) -> InstrId {
        let args = &self.cone.nodes[node].args;
        let [a, b] = [(args[0], &spec.left), (args[1], &spec.right)].map(|(arg, labels)| {
            self.read(arg, stage, labels.iter().map(|&label| counters[label].clone()).collect(), from_memory)
        });
        self.push(stage, Instr::Binary(BinaryOp::Mul, a, b))
    }

    /// `node`, placed at `starts`, where `at` falls on it, and `otherwise` elsewhere. Both are
    /// computed everywhere, at clamped coordinates, so that the loop has no branch.
    fn part(
        &mut self,
        node: usize,
        stage: usize,
        at: &[Index],
        starts: &[usize],
        otherwise: impl FnOnce(&mut Self) -> InstrId,
    ) -> Pending {
        let shape = &self.cone.nodes[node].ty.shape;
        let mut condition = None;
        for ((index, &start), &extent) in at.iter().zip(starts).zip(shape) {
            match Instr::inside(index.clone(), start as i64, (start + extent) as i64 - 1) {
                Instr::Const(always) if always.bits() != 0 => {}
                Instr::Const(_) => return Pending::Same(otherwise(self)),
                test => {
                    let test = self.push(stage, test);
                    condition = Some(
                        condition.map_or(test, |so_far| self.push(stage, Instr::Binary(BinaryOp::And, so_far, test))),
                    );
                }
            }
        }
        let value = self.read(node, stage, within(at, starts, shape), false);
        condition
            .map_or(Pending::Same(value), |condition| Pending::Set(Instr::Select(condition, value, otherwise(self))))
    }
}

/// The nearest coordinates to `at` in a box of `shape` placed at `starts`, relative to the box.
fn within(at: &[Index], starts: &[usize], shape: &[usize]) -> Vec<Index> {
    let nearest = |((index, &start), &extent): ((&Index, &usize), &usize)| {
        index.clone().offset(-(start as i64)).clamped(0, extent as i64 - 1)
    };
    at.iter().zip(starts).zip(shape).map(nearest).collect()
}

/// `kept` with `folded` put in at the ascending `axes`.
fn interleave(kept: &[Index], axes: &[usize], folded: Vec<Index>) -> Vec<Index> {
    let mut at = kept.to_vec();
    axes.iter().zip(folded).for_each(|(&axis, index)| at.insert(axis, index));
    at
}

/// Orders the instructions that the stage needs, each once. Checks are needed for their errors.
fn finish(mut stage: Stage, pending: &[Pending]) -> Option<Stage> {
    let mut placed: Vec<Option<InstrId>> = vec![None; pending.len()];
    let mut known = FxHashMap::<Instr, InstrId>::default();
    let mut todo: Vec<InstrId> = stage.work.values_mut().into_iter().map(|value| *value).collect();
    todo.extend((0..pending.len()).filter(|&instr| matches!(pending[instr], Pending::Set(Instr::Check { .. }))));
    while let Some(&next) = todo.last() {
        let operands = match &pending[next] {
            Pending::Unset => return None,
            Pending::Same(other) => smallvec::smallvec![*other],
            Pending::Set(instr) => instr.operands(),
        };
        let waiting = todo.len();
        todo.extend(operands.iter().rev().filter(|&&operand| placed[operand].is_none()));
        if todo.len() > waiting {
            continue;
        }
        todo.pop();
        let new = |old: InstrId| placed[old].unwrap_or(0);
        placed[next] = Some(match &pending[next] {
            Pending::Set(instr) => *known.entry(renumbered(instr, new)).or_insert_with_key(|instr| {
                stage.body.push(instr.clone());
                stage.body.len() - 1
            }),
            _ => new(operands[0]),
        });
    }
    let new = |old: InstrId| placed[old].unwrap_or(0);
    stage.work.values_mut().into_iter().for_each(|value| *value = new(*value));
    if let Work::Scatter { at, .. } = &mut stage.work {
        at.iter_mut().for_each(|index| *index = renumbered_index(index, new));
    }
    Some(stage)
}
