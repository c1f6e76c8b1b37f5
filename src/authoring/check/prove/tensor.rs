//! Tensors whose extents and elements are SMT terms, and their typing.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::case::{Outcome, Stop, need};
use super::elements::Element;
use super::formula::{Expr, Formula, Sort};
use crate::ir::{DType, IndexMap, Op, Strided, TensorType, row_major};

pub(super) struct Tensor {
    pub dtype: DType,
    pub shape: Vec<Expr>,
    pub kind: Kind,
    /// Whether it is part of the side that is matched.
    pub on_left: bool,
    /// What the rule has been told of its elements.
    pub promises: RefCell<Vec<Promise>>,
}

/// A fact of the analysis, which holds of every element of a tensor.
#[derive(Clone, Copy)]
pub(super) enum Promise {
    FiniteIf(Expr),
    /// The element is NaN, or at least this.
    AtLeast(Element),
    AtMost(Element),
}

pub(super) enum Kind {
    /// Any values, for the variable with this number. `dead` tells along which axes they do not change,
    /// if the rule asks.
    Data {
        var: usize,
        dead: Option<Vec<Expr>>,
    },
    /// One value throughout, which may be a number written in the pattern.
    Constant {
        value: Element,
        written: bool,
    },
    Iota,
    Apply(Operation, Vec<Rc<Tensor>>),
}

#[derive(Clone)]
pub(super) enum Operation {
    /// A primitive whose attributes have no extents in them.
    Plain(Op),
    View(Rc<Map>),
    Pad(Rc<Padding>),
}

pub(super) struct Padding {
    pub edges: Vec<(Expr, Expr)>,
    pub fill: Element,
}

/// Where each element of a view comes from.
pub(super) enum Map {
    Known(Arc<IndexMap>),
    /// Any map at all, for the variable with this number. A function that accepts only maps of one
    /// form narrows it to that.
    Free {
        var: usize,
        shape: Vec<Expr>,
        is_identity: Expr,
        narrowed: OnceCell<Rc<Map>>,
    },
    /// Each axis of a tensor of shape `source` is read at an axis of the view, or at 0.
    Axes {
        shape: Vec<Expr>,
        source: Vec<Expr>,
        from: Vec<Option<usize>>,
        broadcasts: bool,
    },
    Composed {
        inner: Rc<Map>,
        outer: Rc<Map>,
    },
}

impl Map {
    pub fn transpose(source: &[Expr], order: &[usize]) -> Option<Self> {
        let from: Vec<_> = (0..source.len()).map(|axis| order.iter().position(|&other| other == axis)).collect();
        if order.len() != source.len() || from.contains(&None) {
            return None;
        }
        let shape = order.iter().map(|&axis| source[axis]).collect();
        Some(Self::Axes { shape, source: source.into(), from, broadcasts: false })
    }

    /// The map, and whether it exists.
    pub fn broadcast(f: &Formula, source: &[Expr], shape: &[Expr]) -> Option<(Self, Expr)> {
        let first = shape.len().checked_sub(source.len())?;
        let fits =
            source.iter().zip(&shape[first..]).map(|(&from, &to)| f.or([f.equal(from, to), f.equal(from, f.int(1))]));
        let from = (first..shape.len()).map(Some).collect();
        Some((Self::Axes { shape: shape.into(), source: source.into(), from, broadcasts: true }, f.and(fits)))
    }

    /// The map, and whether it exists.
    pub fn reshape(f: &Formula, source: &[Expr], shape: &[Expr]) -> (Self, Expr) {
        let from = (0..shape.len()).map(Some).collect();
        let map = Self::Axes { shape: shape.into(), source: shape.into(), from, broadcasts: false };
        (map, f.equal(f.product(source), f.product(shape)))
    }

    pub fn shape(&self, f: &Formula) -> Vec<Expr> {
        match self {
            Self::Known(map) => map.shape().iter().map(|&extent| f.count(extent)).collect(),
            Self::Free { shape, .. } | Self::Axes { shape, .. } => shape.clone(),
            Self::Composed { outer, .. } => outer.shape(f),
        }
    }

    /// The map itself, given a value for each of its extents. A free map has none.
    pub fn known(&self, count: &impl Fn(Expr) -> Option<usize>) -> Option<IndexMap> {
        let counts = |extents: &[Expr]| extents.iter().map(|&extent| count(extent)).collect::<Option<Vec<_>>>();
        match self {
            Self::Known(map) => Some((**map).clone()),
            Self::Free { narrowed, .. } => narrowed.get()?.known(count),
            Self::Composed { inner, outer } => Some(inner.known(count)?.then(&outer.known(count)?)),
            Self::Axes { shape, source, from, .. } => {
                let source = TensorType::new(DType::Bool, counts(source)?).ok()?.shape;
                let mut strides = vec![0; shape.len()];
                for ((axis, stride), &extent) in from.iter().zip(row_major(&source)).zip(&source) {
                    axis.iter().filter(|_| extent > 1).for_each(|&axis| strides[axis] = stride);
                }
                IndexMap::strided(&source, Strided { shape: counts(shape)?, strides, offset: 0 }).ok()
            }
        }
    }

    /// The index in a tensor of shape `source` of the view's element at `index`. The view is well typed,
    /// so that is in range if `index` is.
    pub fn source_index(&self, f: &Formula, index: &[Expr], source: &[Expr]) -> Vec<Expr> {
        let found = match self {
            Self::Known(map) => {
                let mut index = index.to_vec();
                for (at, layer) in map.layers().iter().enumerate().rev() {
                    let steps = index.iter().zip(&layer.strides).map(|(&i, &stride)| f.mul(i, f.int(stride.into())));
                    let position = steps.fold(f.int(layer.offset.into()), |sum, step| f.add(sum, step));
                    let below = map.layers()[..at].last().map(|below| below.shape.iter().map(|&n| f.count(n)));
                    index = unflatten(f, position, &below.map_or_else(|| source.to_vec(), Iterator::collect));
                }
                index
            }
            Self::Free { narrowed, .. } if narrowed.get().is_some() => {
                return narrowed.get().map_or_else(Vec::new, |map| map.source_index(f, index, source));
            }
            Self::Free { var, shape, is_identity, .. } => {
                // A map addresses row-major positions, so the index that it gives depends on the source's shape.
                let (args, rank) = ([index, source].concat(), source.len());
                let any = |axis| f.lookup(&format!("map {var} axis {axis} of {rank}"), &args, Sort::Int);
                let found: Vec<Expr> = (0..rank).map(any).collect();
                f.assume_if(f.and([*is_identity, f.all_equal(shape, source)]), f.all_equal(&found, index));
                found
            }
            Self::Axes { source: own, from, broadcasts, .. } => {
                let at = |(axis, &extent): (&Option<usize>, &Expr)| match *axis {
                    Some(axis) if *broadcasts => f.ite(f.equal(extent, f.int(1)), f.int(0), index[axis]),
                    Some(axis) => index[axis],
                    None => f.int(0),
                };
                let found: Vec<Expr> = from.iter().zip(own).map(at).collect();
                if own == source {
                    return found;
                }
                let position = flatten(f, &found, own);
                let moved = unflatten(f, position, source);
                let same = f.and([f.all_equal(own, source), f.within(&found, own)]);
                f.assume_if(same, f.all_equal(&found, &moved));
                moved
            }
            Self::Composed { inner, outer } => {
                inner.source_index(f, &outer.source_index(f, index, &inner.shape(f)), source)
            }
        };
        f.assume_if(f.within(index, &self.shape(f)), f.within(&found, source));
        found
    }
}

fn flatten(f: &Formula, index: &[Expr], shape: &[Expr]) -> Expr {
    index.iter().zip(shape).fold(f.int(0), |position, (&at, &extent)| f.add(f.mul(position, extent), at))
}

/// The index of the element at a row-major position, if there is one.
fn unflatten(f: &Formula, position: Expr, shape: &[Expr]) -> Vec<Expr> {
    if let (Some(mut rest), Some(extents)) = (f.known_count(position), f.known_counts(shape)) {
        let mut index = vec![f.int(0); shape.len()];
        for (at, extent) in index.iter_mut().zip(extents).rev() {
            *at = f.count(rest % extent.max(1));
            rest /= extent.max(1);
        }
        return index;
    }
    let (args, rank) = ([&[position], shape].concat(), shape.len());
    let index: Vec<Expr> =
        (0..rank).map(|axis| f.lookup(&format!("axis {axis} of {rank}"), &args, Sort::Int)).collect();
    let exact = f.and([f.within(&index, shape), f.equal(flatten(f, &index, shape), position)]);
    f.assume_if(f.within(&[position], &[f.product(shape)]), exact);
    index
}

/// `items` without those at `axes`.
pub(super) fn without(items: &[Expr], axes: &[usize]) -> Vec<Expr> {
    items.iter().enumerate().filter(|(axis, _)| !axes.contains(axis)).map(|(_, &item)| item).collect()
}

/// `items` with `added` at `axes`, which ascend.
pub(super) fn inserted(items: &[Expr], axes: &[usize], added: &[Expr]) -> Vec<Expr> {
    let mut items = items.to_vec();
    axes.iter().zip(added).for_each(|(&axis, &item)| items.insert(axis, item));
    items
}

/// `items` with another at `axis`.
pub(super) fn replaced(items: &[Expr], axis: usize, item: Expr) -> Vec<Expr> {
    [&items[..axis], &[item], &items[axis + 1..]].concat()
}

/// The extent of each label of a contraction, and whether the operands agree on them.
pub(super) fn label_extents(f: &Formula, labels: [&[usize]; 2], shapes: [&[Expr]; 2]) -> Option<(Vec<Expr>, Expr)> {
    if labels[0].len() != shapes[0].len() || labels[1].len() != shapes[1].len() {
        return None;
    }
    let axes: Vec<(usize, Expr)> = labels.concat().into_iter().zip(shapes.concat()).collect();
    let first = |label| axes.iter().find(|axis| axis.0 == label).map(|axis| axis.1);
    let extents: Vec<Expr> = (0..).map_while(first).collect();
    let agree = f.and(axes.iter().map(|&(label, extent)| f.equal(extents[label], extent)));
    Some((extents, agree))
}

impl Operation {
    /// The result's dtype and shape, and whether the operands' extents fit.
    pub fn infer(&self, f: &Formula, operands: &[Rc<Tensor>]) -> Outcome<(DType, Vec<Expr>, Expr)> {
        let first = &operands[0];
        let op = match self {
            Self::Plain(op) => op,
            Self::View(map) => {
                let (shape, known) = (map.shape(f), map.known(&|extent| f.known_count(extent)));
                need(known.zip(f.known_counts(&first.shape)).is_none_or(|(map, source)| map.check(&source).is_ok()))?;
                let has_source = f.implies(f.nonempty(&shape), f.nonempty(&first.shape));
                return Ok((first.dtype, shape, has_source));
            }
            Self::Pad(padding) => {
                need(padding.edges.len() == first.shape.len() && padding.fill.dtype == first.dtype)?;
                let padded =
                    first.shape.iter().zip(&padding.edges).map(|(&n, edges)| f.add(f.add(n, edges.0), edges.1));
                return Ok((first.dtype, padded.collect(), f.truth(true)));
            }
        };
        // With every extent 1, the IR's own typing checks the dtypes, the ranks and the axes.
        let unit = |tensor: &Rc<Tensor>| TensorType::new(tensor.dtype, vec![1; tensor.shape.len()]);
        let units = operands.iter().map(unit).collect::<Result<Vec<_>, _>>().map_err(|_| Stop::NoMatch)?;
        let dtype = op.infer(&units.iter().collect::<Vec<_>>()).map_err(|_| Stop::NoMatch)?.dtype;
        need(!op.is_fold() || !dtype.is_half())?;
        let (shape, last) = (&first.shape[..], &operands[operands.len() - 1].shape[..]);
        let can_index = |axis: usize| f.implies(f.nonempty(&operands[1].shape), f.nonempty(&shape[axis..=axis]));
        let (shape, fits) = match *op {
            Op::Concat(axis) => (
                replaced(shape, axis, f.add(shape[axis], last[axis])),
                f.all_equal(&without(shape, &[axis]), &without(last, &[axis])),
            ),
            Op::Gather(axis) => ([&shape[..axis], last, &shape[axis + 1..]].concat(), can_index(axis)),
            Op::Update { axis, .. } => {
                let values = f.all_equal(&replaced(shape, axis, operands[1].shape[0]), last);
                (shape.into(), f.and([can_index(axis), values]))
            }
            Op::Reduce(_, ref axes) => (without(shape, axes), f.truth(true)),
            Op::ArgReduce { axis, .. } => (without(shape, &[axis]), f.nonempty(&shape[axis..=axis])),
            Op::Contract(ref spec) => {
                let (extents, agree) =
                    label_extents(f, [&spec.left, &spec.right], [shape, last]).ok_or(Stop::NoMatch)?;
                (extents[..spec.rank].into(), agree)
            }
            _ => (shape.into(), f.and(operands.iter().map(|other| f.all_equal(shape, &other.shape)))),
        };
        Ok((dtype, shape, fits))
    }
}

impl Tensor {
    /// The tensor and all those in it, operands first.
    pub fn parts(self: &Rc<Self>) -> Vec<Rc<Self>> {
        let operands = if let Kind::Apply(_, operands) = &self.kind { &operands[..] } else { &[] };
        let mut parts: Vec<Rc<Self>> = Vec::new();
        for part in operands.iter().flat_map(Self::parts).chain([self.clone()]) {
            if !parts.iter().any(|other| Rc::ptr_eq(other, &part)) {
                parts.push(part);
            }
        }
        parts
    }

    /// Its primitive and operands, unless it is a leaf, a view or a pad.
    pub fn plain(&self) -> Option<(&Op, &[Rc<Self>])> {
        if let Kind::Apply(Operation::Plain(op), operands) = &self.kind { Some((op, operands)) } else { None }
    }
}
