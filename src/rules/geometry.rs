//! What an operation does to axes: which stay dead, and which are a convolution's positions.

use crate::ir::index::{Index, Var};
use crate::ir::{Contraction, IndexMap, Op, Strided};

/// A set of axes, one bit each.
pub(crate) type AxisSet = u64;

pub(crate) fn has(set: AxisSet, axis: usize) -> bool {
    set >> axis & 1 == 1
}

fn collect(members: impl IntoIterator<Item = bool>) -> AxisSet {
    members.into_iter().enumerate().fold(0, |set, (axis, member)| set | AxisSet::from(member) << axis)
}

/// The axes of `shape` that are longer than 1.
pub(crate) fn long_axes(shape: &[usize]) -> AxisSet {
    collect(shape.iter().map(|&extent| extent > 1))
}

/// The axes along which the result of `op` does not change, given those of its operands.
pub(crate) fn dead_axes(op: &Op, shapes: &[&[usize]], dead: &[AxisSet], shape: &[usize]) -> AxisSet {
    let of = |operand: usize| (0..shapes[operand].len()).map(move |axis| has(dead[operand], axis));
    let without =
        |axes: &[usize]| collect(of(0).enumerate().filter(|(axis, _)| !axes.contains(axis)).map(|(_, is)| is));
    let found = match op {
        _ if shape.contains(&0) => 0,
        Op::View(map) => dead_in_view(map, shapes[0], dead[0]),
        _ if dead.iter().all(|&set| set == 0) => 0,
        _ if op.is_pointwise() => dead.iter().fold(AxisSet::MAX, |all, set| all & set),
        Op::Pad(padding) => dead[0] & collect(padding.edges.iter().map(|&edges| edges == (0, 0))),
        Op::Concat(axis) => dead[0] & dead[1] & !(1 << axis),
        Op::Update { axis, .. } => dead[0] & dead[2] & !(1 << axis),
        Op::Gather(axis) => collect(of(0).take(*axis).chain(of(1)).chain(of(0).skip(axis + 1))),
        Op::Reduce(_, axes) => without(axes),
        Op::ArgReduce { axis, .. } => without(&[*axis]),
        Op::Scan(_, axis) => dead[0] & !(1 << axis),
        Op::Contract(spec) => {
            let axes = || spec.left.iter().zip(of(0)).chain(spec.right.iter().zip(of(1)));
            collect((0..spec.rank).map(|label| axes().all(|(&other, is_dead)| other != label || is_dead)))
        }
        _ => 0,
    };
    found & long_axes(shape)
}

fn dead_in_view(map: &IndexMap, source: &[usize], dead: AxisSet) -> AxisSet {
    if let ([only], 0) = (map.layers(), dead) {
        return collect(only.strides.iter().map(|&stride| stride == 0));
    }
    let coordinates = map.coordinates(&Index::loops(0, map.shape()), source);
    let moves = |var: Var| coordinates.iter().enumerate().any(|(axis, at)| !has(dead, axis) && at.uses(var));
    collect((0..map.shape().len()).map(|axis| !moves(Var::Loop(axis as u32))))
}

/// If `spec` convolves the operand labelled `image`, how many of the result's last axes are positions.
///
/// The result of a convolution is the image's batch axis, then channels that the filters have, then
/// positions that they lack.
pub(crate) fn convolution_positions(spec: &Contraction, image: &[usize], filters: &[usize]) -> Option<usize> {
    let own = |label: &usize| image.contains(label) && !filters.contains(label);
    let positions = (0..spec.rank).rev().take_while(own).count();
    (positions > 0 && spec.rank >= positions + 2 && own(&0)).then_some(positions)
}

/// How many of the last axes of the result of `op` are a convolution's positions, given the most
/// that an operand has.
pub(crate) fn spatial_axes(op: &Op, shapes: &[&[usize]], inherited: usize, shape: &[usize]) -> usize {
    let kept = match op {
        Op::Contract(spec) => {
            let either = convolution_positions(spec, &spec.left, &spec.right);
            return either.or_else(|| convolution_positions(spec, &spec.right, &spec.left)).unwrap_or(0);
        }
        _ if inherited == 0 || shape.len() < inherited + 2 => false,
        Op::View(map) => {
            // A view keeps the positions last, unless it is a window, which adds its taps after them.
            let steps = map.layers()[0].strides.iter().filter(|&&stride| stride != 0);
            let in_order = steps.map(|stride| stride.abs()).is_sorted_by(|a, b| a >= b);
            shape.first() == shapes[0].first() && (in_order || shape.len() >= shapes[0].len() + inherited)
        }
        _ => true,
    };
    if kept { inherited } else { 0 }
}

/// Whether the map may show an element of its source more than once, as a broadcast or a sliding
/// window does.
pub(crate) fn overlaps(map: &IndexMap) -> bool {
    map.layers().iter().any(|layer| {
        let long = layer.strides.iter().zip(&layer.shape).filter(|&(_, &extent)| extent > 1);
        let mut axes: Vec<(i64, i64)> = long.map(|(stride, &extent)| (stride.abs(), extent as i64)).collect();
        axes.sort_unstable();
        let mut reach = 0;
        axes.into_iter().any(|(stride, extent)| {
            let inside = stride <= reach;
            reach += stride * (extent - 1);
            inside
        })
    })
}

/// The order of the source's axes in the view, if the map only reorders them.
pub(crate) fn permutation(map: &IndexMap, source: &[usize]) -> Option<Vec<usize>> {
    let ([only], dense) = (map.layers(), Strided::dense(source)) else { return None };
    let mut order: Vec<usize> = Vec::new();
    for step in only.shape.iter().zip(&only.strides) {
        let fits = |axis: &usize| (&source[*axis], &dense.strides[*axis]) == step && !order.contains(axis);
        order.push((0..source.len()).find(fits)?);
    }
    (order.len() == source.len() && only.offset == 0).then_some(order)
}
