//! Indices: numbers that stand for every position along an axis at once. With them a rule can ask where a
//! view reads, and build a view from where it should read.

use num_integer::Integer;

use super::Functions;
use crate::ir::index::{Atom, Index, Var};
use crate::ir::{DType, IndexMap, Strided, TensorType, row_major};
use crate::rules::attr::Sort::{List, Map, Number, Tensor, Truth};
use crate::rules::formula::Formula;
use crate::rules::value::{Args, Computed, Val};

/// No index that a rule computes is larger, so index arithmetic never overflows.
const MAX_MAGNITUDE: i64 = 1 << 48;
/// The most divisions and remainders in one index.
const MAX_COMPLEXITY: usize = 32;
/// The most times that the axes of one map are split to make it strided.
const MAX_SPLITS: usize = 8;

pub(super) fn define(all: &mut Functions) {
    all.function("indices-from", &[Number, List], List, |a| {
        let (first, shape) = (u16::try_from(a.index(0)?).ok()?, nonempty(a.list(1)?)?);
        let atoms = shape.iter().zip(u32::from(first)..).map(|(&n, number)| Atom::Var(Var::Loop(number), n as i64));
        // An axis of one element keeps its index too, since that may serve as a label.
        Some(Val::of_items(atoms.map(|atom| Val::Index(Index::from(atom).into())).collect()))
    });
    all.function("locate", &[Map, List, List], List, |a| {
        let (map, source) = (a.map(0)?, nonempty(a.list(1)?)?);
        map.check(source).ok()?;
        list(map.coordinates(&inside(a, 2, map.shape())?, source))
    });
    all.function("map-from", &[List, List, List], Map, map_from);
    all.guard("depends", &[List, Number], |a| {
        let (var, _) = counter(&a.values[1])?;
        Some(a.values[0].items()?.iter().any(|item| position(item).is_some_and(|index| index.uses(var))))
    });
    all.function("lowest", &[Number], Number, |a| Some(position(&a.values[0])?.bounds().0));
    all.function("highest", &[Number], Number, |a| Some(position(&a.values[0])?.bounds().1));
    all.function("step", &[Number, Number], Number, |a| position(&a.values[0])?.stride(counter(&a.values[1])?.0));
    all.function("period", &[Number, Number], Number, |a| {
        Some(position(&a.values[0])?.divisor(counter(&a.values[1])?.0).unwrap_or(1))
    });
    all.function("formula", &[Tensor], Number, |a| match a.facts(0)?.formula.as_deref()? {
        Formula::Integer(index) => value(index.clone()),
        _ => None,
    });
    all.function("conditions", &[Tensor, Truth], List, |a| {
        list(a.facts(0)?.formula.as_deref()?.conditions(a.values[1] == Val::Truth(true))?)
    });
    all.guard("is-iota", &[Tensor], |a| {
        let (DType::I64, &[count]) = (a.ty(0)?.dtype, a.shape(0)?) else { return None };
        Some(*a.facts(0)?.formula.as_deref()? == Formula::Integer(Index::var(Var::Loop(0), count)))
    });
}

/// A valid shape with at least one element.
fn nonempty(shape: &[usize]) -> Option<&[usize]> {
    (TensorType::new(DType::Bool, shape).ok()?.elements() > 0).then_some(shape)
}

/// The variable and the extent of a plain index.
fn counter(value: &Val) -> Option<(Var, usize)> {
    let Val::Index(index) = value else { return None };
    let ([(Atom::Var(var, extent), 1)], 0) = (&index.terms[..], index.constant) else { return None };
    Some((*var, *extent as usize))
}

/// A whole number or an index, ready for arithmetic.
fn position(value: &Val) -> Option<Index> {
    match value {
        Val::Number(number) => {
            i64::try_from(number.to_int()?).ok().filter(|n| n.unsigned_abs() <= MAX_MAGNITUDE as u64).map(Index::from)
        }
        Val::Index(_) if counter(value).is_some_and(|(_, extent)| extent == 1) => Some(Index::default()),
        Val::Index(index) => Some((**index).clone()),
        _ => None,
    }
}

/// A bound on the size of an index and of each of its terms.
fn magnitude(index: &Index) -> f64 {
    let term = |(atom, scale): &(Atom, i64)| {
        let (least, most) = atom.bounds();
        least.abs().max(most.abs()).max(1) as f64 * scale.abs() as f64
    };
    index.terms.iter().map(term).sum::<f64>() + index.constant.abs() as f64
}

fn value(index: Index) -> Option<Val> {
    if let Some(constant) = index.as_constant() {
        return Some(Computed::from(constant).0);
    }
    (index.complexity() <= MAX_COMPLEXITY && magnitude(&index) <= MAX_MAGNITUDE as f64)
        .then(|| Val::Index(index.into()))
}

fn list(indices: Vec<Index>) -> Option<Val> {
    Some(Val::of_items(indices.into_iter().map(value).collect::<Option<_>>()?))
}

/// The argument `at` as coordinates, if they stay inside `shape`.
fn inside(args: &Args<'_>, at: usize, shape: &[usize]) -> Option<Vec<Index>> {
    let coordinates: Vec<Index> = args.values[at].items()?.iter().map(position).collect::<Option<_>>()?;
    let fits = |(index, &extent): (&Index, &usize)| index.bounds().0 >= 0 && index.bounds().1 < extent as i64;
    (coordinates.len() == shape.len() && coordinates.iter().zip(shape).all(fits)).then_some(coordinates)
}

/// An operator of arithmetic on two whole numbers or indices. It declines to multiply or divide by an index.
pub(super) fn arithmetic(operator: &str, a: &Val, b: &Val) -> Option<Val> {
    let (a, b) = (position(a)?, position(b)?);
    value(match (operator, a.as_constant(), b.as_constant()) {
        ("+", ..) => a.plus(&b, 1),
        ("-", ..) => a.plus(&b, -1),
        ("*", ..) if magnitude(&a) * magnitude(&b) > MAX_MAGNITUDE as f64 => return None,
        ("*", _, Some(factor)) => a.scaled(factor),
        ("*", Some(factor), _) => b.scaled(factor),
        ("quotient", Some(number), Some(by)) if by != 0 => Integer::div_floor(&number, &by).into(),
        ("quotient", _, Some(by)) if by > 0 => a.div_mod(by).0,
        ("%", _, Some(by)) if by > 0 && a.bounds().0 >= 0 => a.div_mod(by).1,
        _ => return None,
    })
}

/// A digit of an axis of a map.
struct Piece {
    axis: usize,
    var: Var,
    extent: usize,
}

/// The map whose axes run over the indices of the first list, and which reads at the second in a tensor of the third's
/// shape. Where an index is divided, its axis is split in two and then joined again by a second layer.
fn map_from(args: &Args<'_>) -> Option<IndexMap> {
    let source = nonempty(args.list(2)?)?;
    let mut place = Index::flatten(&inside(args, 1, source)?, &row_major(source));
    let mut pieces: Vec<Piece> = Vec::new();
    for (axis, index) in args.values[0].items()?.iter().enumerate() {
        let (var, extent) = counter(index).filter(|(var, _)| pieces.iter().all(|piece| piece.var != *var))?;
        pieces.push(Piece { axis, var, extent });
    }
    let shape: Vec<usize> = pieces.iter().map(|piece| piece.extent).collect();
    nonempty(&shape)?;
    // Indices that were made apart may share a number and differ in extent.
    let own = |var: Var| pieces.iter().find(|piece| piece.var == var).map(|piece| Index::var(var, piece.extent));
    if place.any_var(&mut |var| own(var).is_none()) || !has_extents(&place, &own) {
        return None;
    }
    for fresh in 0..MAX_SPLITS as u32 {
        let Some(at) = pieces.iter().position(|piece| place.stride(piece.var).is_none()) else { break };
        let Piece { axis, var, extent } = pieces[at];
        let is_first = at == 0 || pieces[at - 1].axis != axis;
        let low = place.divisor(var).filter(|&low| 1 < low && low < extent && (is_first || extent % low == 0))?;
        let digits = [(2 * fresh, extent.div_ceil(low)), (2 * fresh + 1, low)];
        let digits = digits.map(|(number, extent)| Piece { axis, var: Var::Data(number), extent });
        let whole =
            Index::flatten(&digits.each_ref().map(|piece| Index::var(piece.var, piece.extent)), &[low as i64, 1]);
        place = place.substitute(&|other| (other == var).then(|| whole.clone()));
        pieces.splice(at..=at, digits);
    }
    let strides = pieces.iter().map(|piece| place.stride(piece.var)).collect::<Option<_>>()?;
    let split: Vec<usize> = pieces.iter().map(|piece| piece.extent).collect();
    let inner = IndexMap::strided(source, Strided { shape: split.clone(), strides, offset: place.constant }).ok()?;
    if split.len() == shape.len() {
        return Some(inner);
    }
    let mut strides = vec![0; shape.len()];
    pieces.iter().zip(row_major(&split)).for_each(|(piece, stride)| strides[piece.axis] = stride);
    Some(inner.then(&IndexMap::strided(&split, Strided { shape, strides, offset: 0 }).ok()?))
}

/// Whether each variable of `index` has the extent of the one that `own` gives for it.
fn has_extents(index: &Index, own: &impl Fn(Var) -> Option<Index>) -> bool {
    index.terms.iter().all(|(atom, _)| match atom {
        Atom::Var(var, _) => own(*var) == Some(atom.clone().into()),
        Atom::Div(inner, _) | Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => has_extents(inner, own),
    })
}
