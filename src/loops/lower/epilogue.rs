//! Recognizing a stage that can run on a contraction's sums while they are still in registers.
//!
//! It must read each sum once, as their last reader, and do little to it. It may permute the axes,
//! and may put a border of a constant around them.

use std::ops::Range;

use crate::ir::index::{Atom, Index, Var};
use crate::ir::{BinaryOp, DType, Scalar};
use crate::kernel::body::weight;
use crate::kernel::profile::Vectors;
use crate::kernel::{ArrayId, Instr, InstrId, Kernel, Profile, Role, Stage, Work};

/// A stage, over the counters of the contraction before it.
pub(super) struct Epilogue {
    pub target: ArrayId,
    /// The element that is written.
    pub at: Vec<Index>,
    pub body: Vec<Instr>,
    pub value: InstrId,
    pub border: Option<Border>,
}

/// The elements of a target that no sum reaches.
#[derive(Clone)]
pub(super) struct Border {
    pub fill: Scalar,
    /// Each axis that has a border, and the coordinates on it that are not part of one.
    pub inside: Vec<(usize, Range<i64>)>,
}

/// The first of the `later` stages as an epilogue of `contraction`, if it is one and is light enough.
pub(super) fn of(kernel: &Kernel, contraction: &Stage, later: &[&Stage], profile: &Profile) -> Option<Epilogue> {
    let (&next, rest) = later.split_first()?;
    let (sums, target, &Work::Map(value)) =
        (&kernel.arrays[contraction.target], &kernel.arrays[next.target], &next.work)
    else {
        return None;
    };
    let reads_sums = |&(array, _): &(ArrayId, _)| array == contraction.target;
    let [(_, at)] = next.loads().filter(reads_sums).collect::<Vec<_>>()[..] else { return None };
    // Explicit vectors of any type up to 32 bits have the same lanes.
    let mixes = profile.forms.vectors == Vectors::Explicit && sums.ty.dtype.size() == 4;
    let fits = |dtype: DType| dtype == sums.ty.dtype || (mixes && dtype.size() <= 4);
    let is_plain = |(instr, dtype): (&Instr, DType)| match instr {
        Instr::Check { .. } => false,
        Instr::Load { .. } => fits(dtype),
        _ => fits(dtype) || dtype == DType::Bool,
    };
    if !fits(target.ty.dtype)
        || rest.iter().any(|stage| stage.loads().any(|load| reads_sums(&load)))
        || next.body.iter().map(weight).sum::<f64>() > profile.forms.heaviest_epilogue
        || !next.body.iter().zip(kernel.dtypes(&next.body)).all(is_plain)
    {
        return None;
    }

    // For each axis of the target, its counter as an index over the contraction's.
    let (mut counters, mut guards, mut inside) = (vec![None; target.region.len()], Vec::new(), Vec::new());
    for (axis, (index, own)) in at.iter().zip(sums.coordinates()).enumerate() {
        let (span, size) = (&sums.region[axis], sums.ty.shape[axis]);
        let (index, clamped) = match &index.terms[..] {
            [(Atom::Clamp(inner, 0, last), 1)] if index.constant == 0 && *last == size as i64 - 1 => (&**inner, true),
            _ => (index, false),
        };
        let Some(from) = (0..counters.len()).find(|&from| index.stride(Var::Loop(from as u32)) == Some(1)) else {
            (span.extent == 1 && span.clipped(size) == (false, false)).then_some(())?;
            continue;
        };
        let (outer, outer_size) = (&target.region[from], target.ty.shape[from] as i64);
        let shift = target.coordinates()[from].clone().plus(index, -1).as_constant()?;
        let counter = own.offset(shift).plus(&outer.origin, -1);
        let within = counter.bounds().0 >= 0 && counter.bounds().1 < outer.extent as i64;
        let covers =
            if clamped { shift >= 0 && shift + size as i64 <= outer_size } else { span.extent == outer.extent };
        let clipped_alike = clamped
            || (shift == 0 && size as i64 == outer_size)
            || (span.clipped(size), outer.clipped(outer_size as usize)) == Default::default();
        (within && covers && clipped_alike && counters[from].replace(counter).is_none()).then_some(())?;
        guards.extend(clamped.then(|| (index.clone(), size as i64)));
        inside.extend(clamped.then(|| (from, shift..shift + size as i64)));
    }
    let is_fixed = |axis: usize| {
        target.region[axis].extent == 1 && target.region[axis].clipped(target.ty.shape[axis]) == (false, false)
    };
    (0..counters.len()).all(|axis| counters[axis].is_some() || is_fixed(axis)).then_some(())?;

    let (value, border) = match guards.is_empty() {
        true => (value, None),
        false if target.role == Role::Local && target.reuses.is_none() => {
            let (value, fill) = bordered(&next.body, value, &guards)?;
            (value, Some(Border { fill, inside }))
        }
        false => return None,
    };
    let counter = |var| if let Var::Loop(axis) = var { counters.get(axis as usize)?.clone() } else { None };
    let moved = |index: &Index| index.substitute(&counter);
    let body = next.body.iter().map(|instr| instr.map_indices(moved)).collect();
    Some(Epilogue { target: next.target, at: target.coordinates().iter().map(moved).collect(), body, value, border })
}

/// The two values that `value` chooses between, if it takes a constant just where one of the `guards`,
/// each an index and a size, falls outside that size.
fn bordered(body: &[Instr], value: InstrId, guards: &[(Index, i64)]) -> Option<(InstrId, Scalar)> {
    let Instr::Select(condition, inside, outside) = body[value] else { return None };
    let Instr::Const(fill) = body[outside] else { return None };
    let (mut todo, mut tests) = (vec![condition], Vec::new());
    while let Some(next) = todo.pop() {
        match &body[next] {
            Instr::Binary(BinaryOp::And, a, b) => todo.extend([a, b]),
            Instr::Inside { index, least, most } => tests.push((index.clone().offset(-least), most - least + 1)),
            _ => return None,
        }
    }
    (tests.iter().all(|test| guards.contains(test)) && guards.iter().all(|guard| tests.contains(guard)))
        .then_some((inside, fill))
}
