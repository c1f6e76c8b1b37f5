//! From a ranged program to a static one, for one point of its ranges or for a box of them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::build::too_intricate;
use super::layout::{Padded, Padder};
use super::{Boundary, Size, SizedOp};
use crate::ir::index::Index;
use crate::ir::{Builder, Control, DType, NodeKind, Op, Program, Scalar, Value};
use crate::{Error, Result};

/// The name of a padded program's last input, which says how far each dimension is above its least value.
const POINT: &str = "%sizes";

impl Program {
    /// The static program in which the ranged dimensions have these values, or else their greatest.
    pub fn with_dims(&self, values: &BTreeMap<String, usize>) -> Result<Self> {
        let point = Boundary::point_of(self.dims(), values)?;
        if self.is_ranged() { self.at(&point) } else { Ok(self.clone()) }
    }

    /// The static program for one point.
    pub(crate) fn at(&self, point: &[i64]) -> Result<Self> {
        Rebuilder::new(self, point.iter().copied().map(Index::from).collect()).program(false)
    }

    /// The static program that serves every point at which no dimension is more than its one of `bounds` above its least.
    pub(crate) fn padded(&self, bounds: &[i64]) -> Result<Self> {
        let boundary = Boundary { bounds: bounds.to_vec(), ..self.boundary()? };
        let mut padded = Rebuilder::new(self, boundary.variables()).program(true)?;
        padded.ranges.boundary = Some(boundary);
        Ok(padded)
    }

    /// The bounds of the whole ranges.
    pub(crate) fn whole_bounds(&self) -> Vec<i64> {
        self.dims().iter().map(super::Dim::span).collect()
    }

    pub(crate) fn boundary(&self) -> Result<Boundary> {
        let is_used = |dim: usize| {
            let attributes = self.nodes.iter().filter_map(|node| match &node.kind {
                NodeKind::Sized(SizedOp::Number(size) | SizedOp::Slice { start: size, .. }) => Some(size),
                _ => None,
            });
            attributes.chain(self.ranges.shapes.values().flatten()).any(|size| size.uses(dim))
        };
        let inputs = self.input_values().map(|value| self.sizes(value)).collect();
        let outputs = self.outputs.iter().map(|&(_, value)| self.sizes(value)).collect();
        Boundary::new(self.dims().to_vec(), inputs, outputs, is_used)
    }

    pub(crate) fn input_values(&self) -> impl Iterator<Item = Value> {
        let is_input = |value: &Value| matches!(self.node(*value).kind, NodeKind::Op(Op::Input(..)));
        (0..self.nodes.len() as u32).map(Value).filter(is_input)
    }

    /// The inputs that are caches: each is used only as the start of one concatenation along its ranged axis,
    /// which is an output. It gives that axis and that output.
    pub(crate) fn caches(&self) -> BTreeMap<usize, (usize, Value)> {
        let needed = self.needed(self.outputs.iter().map(|&(_, value)| value));
        let mut uses = vec![0; self.nodes.len()];
        let live = || self.nodes.iter().zip(0..).filter(|&(_, index)| needed[index as usize]);
        let roots = self.controls.iter().flat_map(Control::uses).chain(self.outputs.iter().map(|output| output.1));
        live().flat_map(|(node, _)| node.args.iter().copied()).chain(roots).for_each(|arg| uses[arg.index()] += 1);
        let mut caches = BTreeMap::new();
        for (node, index) in live() {
            if let NodeKind::Op(Op::Concat(axis)) = node.kind
                && let NodeKind::Op(Op::Input(input, _)) = self.node(node.args[0]).kind
                && self.sizes(node.args[0])[axis].is_ranged()
                && uses[node.args[0].index()] == 1
                && self.outputs.iter().any(|&(_, output)| output == Value(index))
            {
                caches.insert(input, (axis, Value(index)));
            }
        }
        caches
    }
}

struct Rebuilder<'a> {
    source: &'a Program,
    /// What stands for each dimension's variable.
    dims: Vec<Index>,
    padder: Padder,
    /// The needed nodes of each scope, in order.
    members: FxHashMap<usize, Vec<Value>>,
    built: FxHashMap<Value, Padded>,
    /// The results of each control node.
    results: FxHashMap<Value, Vec<Value>>,
    /// For each concatenation that grows a cache, the cache with all its room: first as given, and then as grown.
    caches: FxHashMap<Value, Value>,
}

impl<'a> Rebuilder<'a> {
    fn new(source: &'a Program, dims: Vec<Index>) -> Self {
        let needed = source.needed(source.outputs.iter().map(|&(_, value)| value));
        let mut members: FxHashMap<usize, Vec<Value>> = FxHashMap::default();
        for (node, index) in source.nodes.iter().zip(0..).filter(|&(_, index)| needed[index as usize]) {
            members.entry(node.scope).or_default().push(Value(index));
        }
        let mut b = Builder::new();
        b.program.weights.clone_from(&source.weights);
        let (built, results, caches) = Default::default();
        Self { source, dims, padder: Padder { b, point: None }, members, built, results, caches }
    }

    fn size(&self, size: &Size) -> Result<Size> {
        size.substitute(&self.dims).ok_or_else(too_intricate)
    }

    fn shape(&self, value: Value) -> Result<Vec<Size>> {
        self.source.sizes(value).iter().map(|size| self.size(size)).collect()
    }

    fn program(mut self, is_padded: bool) -> Result<Program> {
        let source = self.source;
        let caches = if is_padded { source.caches() } else { BTreeMap::new() };
        for (number, (input, value)) in source.inputs.iter().zip(source.input_values()).enumerate() {
            let shape = self.shape(value)?;
            let mut room = Vec::from_iter(shape.iter().map(Size::most));
            if let Some(&(axis, grown)) = caches.get(&number) {
                // Its room is that of the whole range, so that it stays in place under any bounds.
                room[axis] = source.node(grown).args.iter().map(|&part| source.node(part).ty.shape[axis]).sum();
            }
            let b = &mut self.padder.b;
            let mut given = b.input(&input.name, input.ty.dtype, &room)?;
            let declared = &mut b.program.inputs[number];
            *declared = crate::Input { ty: declared.ty.clone(), ..input.clone() };
            declared.ranged.retain(|_| is_padded);
            if let Some(&(axis, grown)) = caches.get(&number) {
                // The caller's tensor is copied into this one, unless it is donated, so it is ours to overwrite.
                declared.donated = true;
                self.caches.insert(grown, given);
                given = b.slice(given, axis, 0, shape[axis].most(), 1)?;
            }
            self.built.insert(value, Padded::dense(given, shape));
        }
        if is_padded {
            self.padder.point = Some(self.padder.b.input(POINT, DType::I64, &[self.dims.len()])?);
        }
        let outputs = Vec::from_iter(source.outputs.iter().map(|&(_, value)| value));
        for ((name, output), value) in source.outputs.iter().zip(self.body(0, &outputs)?) {
            self.padder.b.output(name, self.caches.get(output).copied().unwrap_or(value))?;
        }
        self.padder.b.finish()
    }

    /// Builds the nodes of `scope`, and gives its `results`. Recursion follows the nesting of bodies, which is limited.
    fn body(&mut self, scope: usize, results: &[Value]) -> Result<Vec<Value>> {
        let source = self.source;
        for value in self.members.remove(&scope).unwrap_or_default() {
            let (node, shape) = (source.node(value), self.shape(value)?);
            let args = Vec::from_iter(node.args.iter().filter_map(|arg| self.built.get(arg).cloned()));
            let built = match &node.kind {
                NodeKind::Op(Op::Input(..)) | NodeKind::Param => continue,
                NodeKind::Control(number) => {
                    let results = self.control(&source.controls[*number])?;
                    self.results.insert(value, results);
                    continue;
                }
                NodeKind::Result(number) => Padded::dense(self.results[&node.args[0]][*number], shape),
                NodeKind::Op(Op::Concat(axis)) if self.caches.contains_key(&value) => self.grow(value, *axis, args)?,
                NodeKind::Op(op) => self.padder.primitive(op, args, shape)?,
                NodeKind::Sized(op) => self.sized(op, args, shape)?,
            };
            if let Some(name) = source.names.get(&value) {
                self.padder.b.name(built.value, name);
            }
            self.built.insert(value, built);
        }
        self.dense(results)
    }

    fn dense(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let dense = |value: &Value| {
            let built = self.built.get(value).cloned().ok_or_else(|| Error::internal("a value is not built"))?;
            let rank = built.axes.len();
            Ok(self.padder.densely(built, 0..rank)?.value)
        };
        values.iter().map(dense).collect()
    }

    fn control(&mut self, control: &Control) -> Result<Vec<Value>> {
        // The builder is lent to each body in turn, and taken back after it.
        fn inside(this: &mut Rebuilder, b: &mut Builder, scope: usize, results: &[Value]) -> Result<Vec<Value>> {
            std::mem::swap(&mut this.padder.b, b);
            let results = this.body(scope, results);
            std::mem::swap(&mut this.padder.b, b);
            results
        }
        let firsts = self.dense(&match control {
            Control::If { condition, .. } => vec![*condition],
            Control::Loop { count, initial, .. } => [&initial[..], count.as_slice()].concat(),
        })?;
        let mut b = std::mem::take(&mut self.padder.b);
        let results = match control {
            Control::If { branches: [yes, no], .. } => {
                let this = std::cell::RefCell::new(&mut *self);
                let side =
                    |b: &mut Builder, side: &(usize, Vec<Value>)| inside(&mut this.borrow_mut(), b, side.0, &side.1);
                b.branch(firsts[0], |b| side(b, yes), |b| side(b, no))
            }
            Control::Loop { scope, condition, counter, params, next, .. } => {
                let (initial, count) = firsts.split_at(params.len());
                b.repeat(count.first().copied(), *condition, initial, |b, trip| {
                    for (&param, &value) in
                        params.iter().chain([counter]).zip(trip.carried.iter().chain([&trip.counter]))
                    {
                        self.built.insert(param, Padded::dense(value, self.shape(param)?));
                    }
                    inside(self, b, *scope, next)
                })
            }
        };
        self.padder.b = b;
        results
    }

    /// The concatenation `value` of a cache, as an update after its last element.
    fn grow(&mut self, value: Value, axis: usize, args: Vec<Padded>) -> Result<Padded> {
        let (shape, padder) = (self.shape(value)?, &mut self.padder);
        let added = padder.densely(args[1].clone(), 0..shape.len())?;
        let (places, start) =
            (padder.b.iota(padder.b.shape(added.value)?[axis])?, padder.number(&args[0].axes[axis].size()?)?);
        let places = padder.b.add(places, start)?;
        let grown = padder.b.update(self.caches[&value], places, added.value, axis, None)?;
        self.caches.insert(value, grown);
        Ok(Padded::dense(padder.b.slice(grown, axis, 0, shape[axis].most(), 1)?, shape))
    }

    fn sized(&mut self, op: &SizedOp, mut args: Vec<Padded>, shape: Vec<Size>) -> Result<Padded> {
        match (op, args.pop()) {
            (SizedOp::Number(size), _) => Ok(Padded::dense(self.padder.number(&self.size(size)?)?, shape)),
            (SizedOp::Iota, _) => Ok(Padded::dense(self.padder.b.iota(shape[0].most())?, shape)),
            (_, None) => Err(Error::internal("a view has no operand")),
            (_, Some(x)) if shape.iter().any(|size| size.most() == 0) => {
                let zero = Scalar::from_int(self.padder.b.ty(x.value)?.dtype, 0);
                Ok(Padded::dense(self.padder.b.full(zero, &Vec::from_iter(shape.iter().map(Size::most)))?, shape))
            }
            (SizedOp::Reshape, Some(x)) => self.padder.reshape(x, shape),
            (SizedOp::Slice { axis, start, step }, Some(x)) => {
                let start = self.size(start)?;
                self.padder.slice(x, *axis, &start, shape[*axis].clone(), *step)
            }
            (SizedOp::Walk(walks), Some(x)) => self.padder.walk(x, walks, shape),
        }
    }
}
