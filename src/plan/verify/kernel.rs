//! Checking one kernel by itself: its numbers, its types, its bounds, and that its items write each result once.

use rustc_hash::FxHashSet;

use super::{bounds, overwrite};
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::index::{Atom, Index, Var};
use crate::ir::limits::{MAX_ELEMENTS, MAX_RANK};
use crate::ir::{DType, Scalar, TensorType, row_major};
use crate::kernel::body::needed;
use crate::kernel::{Array, Instr, Kernel, Role, Span, Stage, Work};
use crate::plan::nest;

/// No sum or product in index arithmetic may reach this, so none overflows however it is rearranged.
const MAX_MAGNITUDE: u128 = 1 << 60;
/// The most rows or columns of a register tile: far more than any processor has registers for.
const MAX_TILE_SIDE: usize = 1 << 12;

/// A register tile may read `slack` bytes past a local.
pub(in crate::plan) fn check(kernel: &Kernel, slack: usize) -> Result<()> {
    TensorType::new(DType::Bool, kernel.grid.clone())?;
    let mut roles = FxHashSet::default();
    for (number, array) in kernel.arrays.iter().enumerate() {
        ensure!(array.role == Role::Local || roles.insert(array.role), "two arrays are {:?}", array.role);
        self::array(kernel, array).map_err(|error| error.at(format_args!("array {number}")))?;
    }
    let mut filled: Vec<bool> = kernel.arrays.iter().map(|array| matches!(array.role, Role::Read(_))).collect();
    for (number, stage) in kernel.stages.iter().enumerate() {
        self::stage(kernel, stage, slack, &mut filled).map_err(|error| error.at(format_args!("stage {number}")))?;
    }
    let written: FxHashSet<usize> = kernel.stages.iter().map(|stage| stage.target).collect();
    for (number, array) in kernel.arrays.iter().enumerate() {
        let needed = matches!(array.role, Role::Write(_)) && array.ty.elements() > 0;
        ensure!(!needed || written.contains(&number), "no stage writes array {number}");
    }
    Ok(())
}

/// A bound on the size of every part of `index`. No variable may claim less than its `extent`, since
/// lowering simplifies by the claim.
pub(in crate::plan) fn magnitude(index: &Index, extent: &impl Fn(Var) -> Option<usize>) -> Result<u128> {
    let mut sum = u128::from(index.constant.unsigned_abs());
    for (atom, scale) in &index.terms {
        let size = match atom {
            Atom::Var(var, claimed) => match extent(*var) {
                Some(extent) if *claimed >= extent as i64 => (*claimed as u128).max(1),
                Some(extent) => bail!(Invalid, "an index gives {var:?} {claimed} values, but it has {extent}"),
                None => bail!(Invalid, "an index uses {var:?}, which has no value there"),
            },
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                ensure!(
                    *by > 0 && divisors(inner).saturating_mul(*by as u128) < MAX_MAGNITUDE,
                    "an index divides by {by}"
                );
                magnitude(inner, extent)? + *by as u128
            }
            Atom::Clamp(inner, low, high) => {
                ensure!(low <= high, "an index is clamped to an empty range");
                magnitude(inner, extent)? + u128::from(low.unsigned_abs().max(high.unsigned_abs()))
            }
        };
        sum = sum.saturating_add(size.saturating_mul(scale.unsigned_abs().max(1).into()));
    }
    ensure!(sum < MAX_MAGNITUDE, "an index is too large");
    Ok(sum)
}

/// The largest product of nested divisors.
fn divisors(index: &Index) -> u128 {
    let of = |(atom, _): &(Atom, i64)| match atom {
        Atom::Div(inner, by) => divisors(inner).saturating_mul(by.unsigned_abs().into()),
        Atom::Mod(inner, _) | Atom::Clamp(inner, ..) => divisors(inner),
        Atom::Var(..) => 1,
    };
    index.terms.iter().map(of).max().unwrap_or(1)
}

fn item_extent(kernel: &Kernel, var: Var) -> Option<usize> {
    if let Var::Item(axis) = var { kernel.grid.get(axis as usize).copied() } else { None }
}

fn array(kernel: &Kernel, array: &Array) -> Result<()> {
    TensorType::new(array.ty.dtype, array.ty.shape.clone())?;
    TensorType::new(DType::Bool, Vec::from_iter(array.region.iter().map(|span| span.extent)))?;
    for span in &array.region {
        magnitude(&span.origin, &|var| item_extent(kernel, var))?;
    }
    ensure!(array.role == Role::Local || array.reuses.is_none(), "it reuses memory, but is no local");
    let unwritten = matches!(array.role, Role::Read(_)) || (array.ty.elements() == 0 && array.role != Role::Local);
    ensure!(unwritten || array.region.len() == array.ty.rank(), "its region has the wrong rank");
    match array.role {
        _ if unwritten => Ok(()),
        Role::Local => local(kernel, array),
        _ => result(kernel, array),
    }
}

/// The items' regions must be disjoint, and cover the result.
fn result(kernel: &Kernel, array: &Array) -> Result<()> {
    let mut unused: Vec<bool> = kernel.grid.iter().map(|&extent| extent != 1).collect();
    for (span, &extent) in array.region.iter().zip(&array.ty.shape) {
        let items = match span.origin.terms[..] {
            [] => Some(1),
            [(Atom::Var(Var::Item(axis), _), scale)] if scale == span.extent as i64 => {
                std::mem::take(&mut unused[axis as usize]).then_some(kernel.grid[axis as usize])
            }
            _ => None,
        };
        let tiles = span.origin.constant == 0 && span.extent > 0 && items == Some(extent.div_ceil(span.extent));
        ensure!(tiles, "the items do not write each of its elements once");
    }
    ensure!(!unused.contains(&true), "several items write the same elements");
    Ok(())
}

fn local(kernel: &Kernel, array: &Array) -> Result<()> {
    ensure!(array.strides.len() == array.ty.rank(), "its strides have the wrong rank");
    let sane = array.strides.iter().all(|stride| (0..=MAX_ELEMENTS as i64).contains(stride));
    ensure!(sane && array.capacity <= MAX_ELEMENTS, "its strides or its capacity are out of range");
    has_room(array, &extents_inside(array))?;
    if let Some(other) = array.reuses {
        let same = |other: &Array| (&other.strides, &other.region) == (&array.strides, &array.region);
        let fits = |other: &Array| other.role == Role::Local && other.ty.dtype.size() == array.ty.dtype.size();
        ensure!(
            kernel.arrays.get(other).is_some_and(|other| same(other) && fits(other)),
            "it cannot reuse array {other}"
        );
    }
    Ok(())
}

/// The extents of a local's region, less what lies past the array's end for every item.
fn extents_inside(array: &Array) -> Vec<usize> {
    let inside = |(span, &size): (&Span, &usize)| (size as i64 - span.origin.bounds().0).clamp(0, span.extent as i64);
    array.region.iter().zip(&array.ty.shape).map(inside).map(|extent| extent as usize).collect()
}

/// Each element of a box of `extents` must have a place of its own within a local's capacity.
fn has_room(array: &Array, extents: &[usize]) -> Result<()> {
    if extents.contains(&0) {
        return Ok(());
    }
    let mut axes: Vec<(i64, usize)> = array.strides.iter().copied().zip(extents.iter().copied()).collect();
    axes.sort_unstable();
    let mut used = 1;
    for (stride, extent) in axes.into_iter().filter(|&(_, extent)| extent > 1) {
        ensure!(i128::from(stride) >= used, "its strides put two elements in one place");
        used += i128::from(stride) * (extent as i128 - 1);
    }
    ensure!(used <= array.capacity as i128, "its region needs {used} elements, but it has {}", array.capacity);
    Ok(())
}

/// `filled` says which arrays hold their values so far.
fn stage(kernel: &Kernel, stage: &Stage, slack: usize, filled: &mut [bool]) -> Result<()> {
    let target = kernel.arrays.get(stage.target).filter(|target| !matches!(target.role, Role::Read(_)));
    let Some(target) = target.filter(|target| target.region.len() == target.ty.rank()) else {
        bail!(Invalid, "array {} cannot be its target", stage.target);
    };
    let sane = stage.folded.len() <= 2 * MAX_RANK && stage.folded.iter().all(|&extent| extent <= MAX_ELEMENTS);
    ensure!(sane, "its folded loops are beyond the limits");
    let mut types = Vec::with_capacity(stage.body.len());
    for (number, instr) in stage.body.iter().enumerate() {
        let Some(dtype) = type_of(kernel, instr, &types) else { bail!(Invalid, "instruction {number} is ill-typed") };
        types.push(dtype);
    }
    let loops = kernel.loop_extents(stage);
    ensure!(stage.lane.is_none_or(|lane| lane < loops.len()), "its lane is not one of its loops");
    let extent_before = |instr: usize, var| match var {
        Var::Item(_) => item_extent(kernel, var),
        Var::Loop(number) => loops.get(number as usize).copied(),
        Var::Data(check) => match stage.body[..instr].get(check as usize) {
            Some(Instr::Check { extent, .. }) => Some(*extent),
            _ => None,
        },
        _ => None,
    };
    let coordinates = |instr: usize, array: &Array, at: &[Index]| -> Result<()> {
        ensure!(at.len() == array.ty.rank(), "{} coordinates address a {}", at.len(), array.ty);
        let strides = if array.role == Role::Local { array.strides.clone() } else { row_major(&array.ty.shape) };
        let mut sum = 0u128;
        for (index, stride) in at.iter().chain(array.region.iter().map(|span| &span.origin)).zip(strides.iter().cycle())
        {
            sum += magnitude(index, &|var| extent_before(instr, var))? * *stride as u128;
        }
        ensure!(sum < MAX_MAGNITUDE, "an address is too large");
        Ok(())
    };
    for (number, instr) in stage.body.iter().enumerate() {
        match instr {
            Instr::Load { array, at } => {
                ensure!(filled[*array], "instruction {number} reads array {array}, which holds no value then");
                coordinates(number, &kernel.arrays[*array], at)?;
            }
            Instr::Const(value) => {
                ensure!(*value == Scalar::from_bits(value.dtype(), value.bits()), "a constant has stray bits");
            }
            Instr::Check { extent, .. } => {
                ensure!(*extent <= MAX_ELEMENTS, "an index is checked against {extent}, which is beyond the limits");
            }
            Instr::Index(index) | Instr::Inside { index, .. } => {
                magnitude(index, &|var| extent_before(number, var))?;
            }
            _ => {}
        }
    }
    coordinates(stage.body.len(), target, &nest::written_at(kernel, stage))?;
    ensure!(work_fits(kernel, stage, &types), "its work does not fit its body, its loops or its target");
    ensure!(filled[stage.target] == nest::is_scatter(stage), "its target is written twice, or scattered into first");
    bounds::check(kernel, stage, slack)?;
    if let (&Work::Contract { columns, .. }, Some(lane), Role::Local) = (&stage.work, stage.lane, target.role) {
        let mut extents = extents_inside(target);
        extents[lane] = extents[lane].next_multiple_of(columns);
        ensure!(target.strides[lane] == 1, "its register tile's columns are not adjacent in its target");
        has_room(target, &extents).map_err(|error| error.at("its register tile stores whole vectors"))?;
    }
    if let Some(reused) = target.reuses {
        let mut safe = filled[reused];
        for (_, at) in stage.loads().filter(|&(array, _)| array == reused) {
            safe &= overwrite::reads_where_it_writes(kernel, stage, reused, at)?;
        }
        ensure!(safe, "it overwrites array {reused} while that is needed");
        filled[reused] = false;
    }
    filled[stage.target] = true;
    Ok(())
}

/// The type of `instr`, unless it is ill-typed or names an instruction that is not `earlier`.
fn type_of(kernel: &Kernel, instr: &Instr, earlier: &[DType]) -> Option<DType> {
    let of = |instr: usize| earlier.get(instr).copied();
    let both = |a, b| of(a).filter(|&dtype| Some(dtype) == of(b));
    match *instr {
        Instr::Const(value) => Some(value.dtype()),
        Instr::Index(_) => Some(DType::I64),
        Instr::Inside { .. } => Some(DType::Bool),
        Instr::Load { array, .. } => Some(kernel.arrays.get(array)?.ty.dtype),
        Instr::Check { index, .. } => of(index).filter(|&dtype| dtype == DType::I64),
        Instr::Unary(op, a) => op.result(of(a)?),
        Instr::Binary(op, a, b) => op.result(both(a, b)?),
        Instr::Select(condition, a, b) => both(a, b).filter(|_| of(condition) == Some(DType::Bool)),
        Instr::Cast(to, a) => of(a).map(|_| to),
    }
}

fn work_fits(kernel: &Kernel, stage: &Stage, types: &[DType]) -> bool {
    let target = &kernel.arrays[stage.target];
    let of = |instr: usize| types.get(instr).copied();
    let stored = |value: usize| of(value) == Some(target.ty.dtype);
    // A float fold may run at another width than it is stored at.
    let folded = |value: usize| stored(value) || (of(value).is_some_and(DType::is_float) && target.ty.dtype.is_float());
    match stage.work {
        Work::Map(value) => stored(value) && stage.folded.is_empty(),
        Work::Reduce(_, value) => folded(value),
        Work::Contract { scalars, vectors, rows, columns } => {
            let numeric = target.ty.dtype != DType::Bool && of(scalars) == of(vectors) && folded(scalars);
            let sized = (1..=MAX_TILE_SIDE).contains(&rows) && (1..=MAX_TILE_SIDE).contains(&columns);
            let broadcast = |lane: usize| {
                let own = stage.body.iter().zip(needed(&stage.body, &[scalars])).filter(|(_, needed)| *needed);
                let varies = own.flat_map(|(instr, _)| instr.indices()).any(|index| index.uses(Var::Loop(lane as u32)));
                lane < target.region.len() && !varies
            };
            // The lanes past a loop's end are computed too, so none may fail.
            let cannot_fail = !stage.body.iter().any(|instr| matches!(instr, Instr::Check { .. }));
            numeric && sized && cannot_fail && stage.lane.is_none_or(broadcast)
        }
        Work::ArgReduce { value, .. } => {
            of(value).is_some() && target.ty.dtype == DType::I64 && stage.folded.len() == 1
        }
        Work::Scan { axis, value, .. } => {
            let whole = |span: &Span| span.origin == 0.into() && span.extent >= target.ty.shape[axis];
            folded(value) && stage.folded.is_empty() && target.region.get(axis).is_some_and(whole)
        }
        Work::Scatter { value, .. } => stored(value) && kernel.item_count() == 1,
    }
}
