//! Typing rules run backwards: given a node's result type, attributes and operand types that may give it.

use std::collections::BTreeSet;

use super::tape::Tape;
use super::values::{SPECIAL_FLOATS, hard, neighbourhood};
use crate::ir::limits::MAX_RANK;
use crate::ir::{
    BinaryOp, BufferizeOpts, Contraction, DType, DeviceSpec, IndexMap, Layout, Padding, Scalar, Strided, TensorType,
    UnaryOp, row_major,
};
use crate::rules::attr::{Attr, Sort};
use crate::rules::lang::Head;
use crate::rules::shorthand::{Shorthand, matmul};
use crate::rules::value::Number;

use DType::*;

/// Every dtype, with `f32` first and the floats most often.
const DTYPES: [DType; 24] = [
    F32, F32, F32, F32, F32, F64, F64, F64, F64, F64, F16, F16, I32, I32, I64, I64, Bool, Bool, I8, I16, U8, U16, U32,
    U64,
];
const SMALL_EXTENTS: [usize; 11] = [1, 2, 3, 1, 2, 3, 4, 4, 5, 6, 0];
const LARGE_EXTENTS: [usize; 12] = [1, 2, 3, 8, 16, 32, 33, 64, 128, 256, 1024, 1 << 16];
const ORDINARY_RANKS: [usize; 10] = [0, 1, 2, 1, 2, 2, 2, 3, 3, 4];
const HIGH_RANKS: [usize; 4] = [5, 6, 7, 8];
/// At a high rank, about this many axes are longer than 1.
const LONG_AXES: usize = 4;
const ORDINARY_NUMBERS: [f64; 12] = [1.0, 0.0, 2.0, -1.0, 3.0, 0.5, 4.0, -2.0, 0.1, 7.0, -0.25, 49.0];

/// The numbers and lists that a rule mentions, which its instances are likely to need.
#[derive(Default)]
pub(super) struct Mentions {
    pub numbers: Vec<Number>,
    pub lists: Vec<Vec<usize>>,
    /// Whether it asks for the bounds of tensors, and whether for their formulas.
    pub ranges: bool,
    pub formulas: bool,
    /// Whether it may be about convolutions, which chance alone would hardly ever draw.
    pub windows: bool,
}

impl Mentions {
    /// Each whole number and the two beside it.
    fn counts(&self) -> BTreeSet<usize> {
        let whole = self.numbers.iter().filter_map(|number| usize::try_from(number.to_int()?).ok());
        whole.flat_map(|count| [count.saturating_sub(1), count, count.saturating_add(1)]).collect()
    }

    /// Those of them that no small instance has as an extent.
    pub fn extents(&self) -> impl Iterator<Item = usize> {
        self.counts().into_iter().filter(|count| !SMALL_EXTENTS.contains(count))
    }
}

/// How large an instance is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    Small,
    /// With extents in the tens and thousands, for a guard that refuses anything smaller.
    Large,
    /// As a small one, but with this extent in the place of some. `which` has a bit for each that is drawn, in turn.
    Stretched {
        extent: usize,
        which: u8,
    },
}

impl Size {
    /// The most elements of a tensor.
    pub fn most(self) -> usize {
        match self {
            Self::Small => 400,
            Self::Large => 1 << 21,
            // A long axis has room for a few short ones beside it, and a huge one for none.
            Self::Stretched { extent, .. } => (3 * extent).clamp(1 << 12, extent.max(1 << 22)),
        }
    }
}

/// Draws the types and attributes of one instance.
pub(super) struct Proposer<'a> {
    pub tape: Tape,
    mentions: &'a Mentions,
    pub size: Size,
    /// How many extents have been drawn.
    drawn: u32,
    /// The extent of every axis, in an instance where they are all equal.
    equal: Option<usize>,
    /// Whether no tensor is a scalar and no axis is shorter than 2. Those pass most guards, and hide most faults.
    full: bool,
    /// The source shape that each map was drawn for.
    sources: Vec<(IndexMap, Vec<usize>)>,
}

/// A node's attributes, and the types of its operands.
pub(super) type Proposal = (Vec<Attr>, Vec<TensorType>);

impl<'a> Proposer<'a> {
    pub fn new(tape: Tape, mentions: &'a Mentions, size: Size) -> Self {
        let mut proposer = Self { tape, mentions, size, drawn: 0, equal: None, full: false, sources: Vec::new() };
        proposer.full = proposer.tape.below(3) > 0;
        proposer.equal = proposer.tape.one_in(3).then(|| proposer.unstretched_extent());
        proposer
    }

    pub fn dtype(&mut self) -> DType {
        DTYPES[self.tape.below(DTYPES.len())]
    }

    pub fn extent(&mut self) -> usize {
        let drawn = self.unstretched_extent();
        self.stretched(drawn)
    }

    fn stretched(&mut self, drawn: usize) -> usize {
        self.drawn += 1;
        match self.size {
            Size::Stretched { extent, which } if which.rotate_right(self.drawn) & 1 == 1 => extent,
            _ => drawn,
        }
    }

    fn unstretched_extent(&mut self) -> usize {
        let large = self.size == Size::Large;
        let menu: &[usize] = match (large, self.full) {
            (true, _) => &LARGE_EXTENTS,
            (false, true) => &[2, 3],
            (false, false) => &SMALL_EXTENTS,
        };
        let listed = menu[self.tape.below(menu.len())];
        let mentioned = self.tape.one_in(if large { 3 } else { 12 }).then(|| {
            let number = usize::try_from(self.tape.pick(&self.mentions.numbers)?.to_int()?).ok()?;
            number.checked_add(self.tape.below(2))
        });
        self.equal.or(mentioned.flatten()).unwrap_or(listed)
    }

    pub fn shape(&mut self) -> Vec<usize> {
        let mut rank = ORDINARY_RANKS[self.tape.below(ORDINARY_RANKS.len())].max(usize::from(self.full));
        if self.tape.one_in(6) {
            let mentioned = self.mentions.counts().into_iter().filter(|rank| (HIGH_RANKS[0]..=MAX_RANK).contains(rank));
            rank = self.tape.pick(&Vec::from_iter(HIGH_RANKS.into_iter().chain(mentioned))).unwrap_or(rank);
        }
        let is_short = |tape: &mut Tape| rank > LONG_AXES && tape.below(rank) < rank - LONG_AXES;
        let shape =
            (0..rank).map(|_| if is_short(&mut self.tape) { self.stretched(1) } else { self.extent() }).collect();
        self.tape.one_in(4).then(|| self.tape.pick(&self.mentions.lists)).flatten().unwrap_or(shape)
    }

    pub fn constant(&mut self, dtype: DType) -> Scalar {
        let ordinary = Scalar::from_f64(dtype, ORDINARY_NUMBERS[self.tape.below(ORDINARY_NUMBERS.len())]);
        let other = match self.tape.below(8) {
            3..6 => self.tape.pick(&hard(dtype)),
            6 => self.tape.pick(&hard(dtype)[..SPECIAL_FLOATS.len() + 2]),
            7 => self.tape.pick(&neighbourhood(dtype, &self.mentions.numbers)),
            _ => None,
        };
        other.unwrap_or(ordinary)
    }

    pub fn options(&mut self) -> BufferizeOpts {
        match self.tape.below(4) {
            2 => BufferizeOpts { removable: false, ..BufferizeOpts::new(DeviceSpec::Cpu) },
            3 => BufferizeOpts::local(),
            _ => BufferizeOpts::new(DeviceSpec::Cpu),
        }
    }

    /// A proposal for a node of type `want`. It has the attributes that are `given`, and may still be ill-typed.
    pub fn node(&mut self, head: Head, given: &[Option<Attr>], want: &TensorType) -> Option<Proposal> {
        let (shape, rank) = (&want.shape[..], want.rank());
        let typed = |dtype, shape: &[usize]| TensorType::new(dtype, shape).ok();
        let shaped = |shape: &[usize]| typed(want.dtype, shape);
        let mut attrs = Vec::new();
        for (given, &sort) in given.iter().zip(head.children()) {
            attrs.push(given.clone().map_or_else(|| self.attr(head, sort, want), Some)?);
        }
        let operands = match (head, &attrs[..]) {
            (_, [Attr::Unary(UnaryOp::IsNan) | Attr::DType(_)]) => vec![typed(self.dtype(), shape)?],
            (_, [Attr::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le)]) => vec![typed(self.dtype(), shape)?; 2],
            (Head::Binary, _) => vec![want.clone(); 2],
            (Head::Select, _) => vec![typed(Bool, shape)?, want.clone(), want.clone()],
            (_, [Attr::Map(map)]) => vec![shaped(&self.source_of(map)?)?],
            (_, [Attr::Padding(padding)]) => {
                let inner = shape.iter().zip(&padding.edges).map(|(n, (before, after))| n.checked_sub(before + after));
                vec![shaped(&inner.collect::<Option<Vec<_>>>()?)?]
            }
            (Head::Concat, &[Attr::Axis(axis)]) => {
                let whole = *shape.get(axis)?;
                let first = (whole / 2 + self.tape.below(whole + 1)) % (whole + 1);
                vec![shaped(&with(shape, axis, first))?, shaped(&with(shape, axis, whole - first))?]
            }
            (Head::Gather, &[Attr::Axis(axis)]) => {
                let end = axis + self.tape.below(rank.checked_sub(axis)? + 1);
                let data = [&shape[..axis], &[self.extent()], &shape[end..]].concat();
                vec![shaped(&data)?, typed(I64, &shape[axis..end])?]
            }
            (Head::Update, &[Attr::Axis(axis), _]) if axis < rank => {
                let count = self.extent();
                vec![want.clone(), typed(I64, &[count])?, shaped(&with(shape, axis, count))?]
            }
            (Head::Reduce, [_, Attr::List(axes)]) => vec![shaped(&self.inserted(shape, axes)?)?],
            (Head::ArgReduce, &[_, Attr::Axis(axis)]) => vec![typed(self.dtype(), &self.inserted(shape, &[axis])?)?],
            (_, [Attr::Contraction(spec)]) => {
                let summed = spec.left.iter().filter(|&&label| label >= spec.rank).count();
                let extents: Vec<usize> = shape.iter().copied().chain((0..summed).map(|_| self.extent())).collect();
                let side =
                    |labels: &[usize]| labels.iter().map(|&l| extents.get(l).copied()).collect::<Option<Vec<_>>>();
                vec![shaped(&side(&spec.left)?)?, shaped(&side(&spec.right)?)?]
            }
            _ => vec![want.clone()],
        };
        Some((attrs, operands))
    }

    fn attr(&mut self, head: Head, sort: Sort, want: &TensorType) -> Option<Attr> {
        let (dtype, rank) = (want.dtype, want.rank());
        Some(match sort {
            Sort::DType => Attr::DType(dtype),
            Sort::Number => {
                Attr::Axis(self.tape.below(rank + usize::from(matches!(head, Head::Gather | Head::ArgReduce))))
            }
            Sort::List => {
                let mut axes: Vec<usize> = (0..rank + 1 + usize::from(self.tape.one_in(3))).rev().collect();
                self.tape.shuffle(&mut axes);
                axes.truncate(axes.len() - rank);
                axes.sort_unstable();
                Attr::List(axes.into())
            }
            Sort::Map => {
                if let Some(window) = self.window(&want.shape) {
                    return Some(window);
                }
                let source = self.related(&want.shape);
                self.view(&source, &want.shape)?
            }
            Sort::Padding => {
                let mut edge = |room: usize| self.tape.below(room.min(2) + 1);
                let mut edges: Vec<_> =
                    want.shape.iter().map(|&n| (edge(n / 2), edge(n.saturating_sub(1) / 2))).collect();
                if self.mentions.windows && !self.tape.one_in(4) {
                    edges.iter_mut().take(2).for_each(|pair| *pair = (0, 0));
                }
                Attr::Padding(Padding { edges, fill: self.constant(dtype) }.into())
            }
            Sort::Contraction => Attr::Contraction(self.contraction(rank)?.into()),
            Sort::Options => Attr::Options(self.options()),
            Sort::Layout => {
                let panels = (rank > 0 && self.tape.one_in(2)).then(|| (self.tape.below(rank), 2));
                Attr::Layout(Layout::new(self.order(rank), panels).into())
            }
            _ => {
                let gives = |word: &Attr| match word {
                    Attr::Unary(op) => [dtype, F32].into_iter().any(|operand| op.result(operand) == Some(dtype)),
                    Attr::Binary(op) => op.result(dtype) == Some(dtype),
                    _ => true,
                };
                self.tape.pick(&sort.words().into_iter().filter(gives).collect::<Vec<_>>())?
            }
        })
    }

    /// The attribute of a shorthand whose result has this shape. Its `list` is drawn if it is not given.
    pub fn shorthand(&mut self, shorthand: Shorthand, list: Option<&[usize]>, shape: &[usize]) -> Option<Attr> {
        let rank = shape.len();
        let (list, source) = match shorthand {
            Shorthand::Matmul => {
                let ranks = [[rank, rank], [rank, 2], [2, rank], [rank + 1, 1], [1, rank + 1]];
                let [left, right] = self.tape.pick(&ranks)?;
                return Some(Attr::Contraction(matmul(left, right)?.into()));
            }
            Shorthand::Transpose => {
                let order = list.map_or_else(|| self.order(rank), <[usize]>::to_vec);
                let source = (0..rank).map(|axis| shape.get(order.iter().position(|&other| other == axis)?).copied());
                (order.clone(), source.collect::<Option<_>>()?)
            }
            Shorthand::Reshape | Shorthand::Broadcast => (shape.to_vec(), self.related(shape)),
        };
        let attr = shorthand.attr(&list, &[&source])?;
        if let Attr::Map(map) = &attr {
            self.sources.push(((**map).clone(), source));
        }
        Some(attr)
    }

    fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        self.tape.shuffle(&mut order);
        order
    }

    fn inserted(&mut self, shape: &[usize], axes: &[usize]) -> Option<Vec<usize>> {
        let mut shape = shape.to_vec();
        for &axis in axes {
            shape.insert(Some(axis).filter(|&axis| axis <= shape.len())?, self.extent());
        }
        Some(shape)
    }

    fn contraction(&mut self, rank: usize) -> Option<Contraction> {
        if self.mentions.windows && rank > 2 && !self.tape.one_in(8) {
            let (channel, taps) = (rank, Vec::from_iter(rank + 1..2 * rank - 1));
            let image = [&[0, channel], &Vec::from_iter(2..rank)[..], &taps].concat();
            return Contraction::new(&image, &[&[1, channel], &taps[..]].concat(), &Vec::from_iter(0..rank)).ok();
        }
        if let (0, Some(spec)) = (self.tape.below(4), matmul(rank, 2)) {
            return Some(spec);
        }
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for label in 0..rank + [1, 1, 2, 2, 0][self.tape.below(5)] {
            let side = if label < rank { self.tape.below(5) } else { 4 };
            left.extend((side != 1 && side != 3).then_some(label));
            right.extend((side != 0 && side != 2).then_some(label));
        }
        if self.tape.one_in(2) {
            self.tape.shuffle(&mut left);
            self.tape.shuffle(&mut right);
        }
        Contraction::new(&left, &right, &Vec::from_iter(0..rank)).ok()
    }

    /// Where windows are wanted: most often, a map to patches of this shape from an image that they just cover.
    fn window(&mut self, shape: &[usize]) -> Option<Attr> {
        let count = (shape.len() / 2).checked_sub(1).filter(|&count| count > 0 && shape.len().is_multiple_of(2))?;
        if !self.mentions.windows || shape.contains(&0) || self.tape.one_in(8) {
            return None;
        }
        // The strides, and then the dilations.
        let steps: Vec<usize> = (0..2 * count).map(|_| 1 + usize::from(self.tape.one_in(6))).collect();
        let reach = |at: usize| steps[at] * (shape[2 + at] - 1);
        let image = [&shape[..2], &Vec::from_iter((0..count).map(|at| reach(at) + reach(count + at) + 1))].concat();
        let dense = row_major(&TensorType::new(F32, &image[..]).ok()?.shape);
        let moved = steps.iter().enumerate().map(|(at, &step)| step as i64 * dense[2 + at % count]);
        let strides = dense[..2].iter().copied().chain(moved).collect();
        let map = IndexMap::strided(&image, Strided { shape: shape.to_vec(), strides, offset: 0 }).ok()?;
        self.sources.push((map.clone(), image));
        Some(Attr::Map(map.into()))
    }

    /// The shape that a map was drawn for, or now and then another that it also fits.
    fn source_of(&mut self, map: &IndexMap) -> Option<Vec<usize>> {
        let (_, source) = self.sources.iter().rev().find(|(other, _)| other == map)?;
        Some(if self.tape.one_in(16) {
            vec![source.iter().product::<usize>() + self.tape.below(2)]
        } else {
            source.clone()
        })
    }

    /// A shape that one of `shape` is often a view of.
    fn related(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut source = shape.to_vec();
        match self.tape.below(10) {
            0 => {}
            1 | 2 => source.retain(|_| self.tape.one_in(2)),
            3 => source.iter_mut().for_each(|extent| *extent = if self.tape.one_in(2) { *extent } else { 1 }),
            4 | 5 => self.tape.shuffle(&mut source),
            6 => source = vec![shape.iter().product()],
            7 => source.iter_mut().for_each(|extent| *extent += self.tape.below(3)),
            8 => source.insert(self.tape.below(shape.len() + 1), self.extent()),
            _ => source = self.shape(),
        }
        source
    }

    /// A map from `source` to `shape`, sometimes through a third shape.
    pub fn view(&mut self, source: &[usize], shape: &[usize]) -> Option<Attr> {
        let map = if self.tape.one_in(8) {
            let between = self.related(shape);
            self.layer(source, &between)?.then(&self.layer(&between, shape)?)
        } else {
            self.layer(source, shape)?
        };
        self.sources.push((map.clone(), source.to_vec()));
        Some(Attr::Map(map.into()))
    }

    fn layer(&mut self, source: &[usize], shape: &[usize]) -> Option<IndexMap> {
        TensorType::new(F32, source).ok()?;
        let (kind, dense) = (self.tape.below(8), row_major(source));
        let mut map = Strided { shape: shape.to_vec(), strides: vec![0; shape.len()], offset: 0 };
        if let (0..3, Ok(reshape)) = (kind, IndexMap::reshape(source, shape)) {
            return Some(reshape);
        }
        let mut unused: Vec<usize> = (0..source.len()).rev().collect();
        for (axis, &extent) in shape.iter().enumerate().rev().filter(|&(_, &extent)| extent > 1) {
            let fitting: Vec<usize> = unused.iter().copied().filter(|&other| source[other] >= extent).collect();
            match (kind, self.tape.pick(&fitting)) {
                (7, _) => map.strides[axis] = self.tape.below(3) as i64,
                (_, Some(from)) => {
                    unused.retain(|&other| other != from);
                    let (start, backwards) = (self.tape.below(source[from] - extent + 1), self.tape.one_in(8));
                    map.offset += (start + if backwards { extent - 1 } else { 0 }) as i64 * dense[from];
                    map.strides[axis] = if backwards { -dense[from] } else { dense[from] };
                }
                _ => {}
            }
        }
        IndexMap::strided(source, map).ok()
    }
}

/// `shape` with another extent along `axis`.
pub(super) fn with(shape: &[usize], axis: usize, extent: usize) -> Vec<usize> {
    [&shape[..axis], &[extent], &shape[axis + 1..]].concat()
}
