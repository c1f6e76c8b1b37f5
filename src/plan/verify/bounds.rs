//! Checking that a stage touches only memory that it may, since compiled code runs without checks.
//!
//! Every load stays inside its array. A load of a local or a result also stays inside the item's region,
//! which `kernel.rs` shows to fit the memory. The whole vectors of a register tile stay inside that memory.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::prover::{Clip, Domain};
use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::index::{Atom, Index, Var};
use crate::kernel::{Array, Instr, Kernel, Role, Stage, Work};
use crate::plan::nest;

/// The points at which the body of `stage` runs.
pub(super) fn domain<'k>(kernel: &'k Kernel, stage: &Stage) -> Domain<'k> {
    let mut domain = Domain::default();
    domain.extents.extend((0..).map(Var::Item).zip(kernel.grid.iter().copied()));
    domain.extents.extend((0..).map(Var::Loop).zip(kernel.loop_extents(stage)));
    for (number, instr) in (0..).zip(&stage.body) {
        if let Instr::Check { extent, .. } = *instr {
            domain.extents.push((Var::Data(number), extent));
        }
    }
    if !nest::is_scatter(stage) {
        let target = &kernel.arrays[stage.target];
        for ((axis, span), &size) in (0..).zip(&target.region).zip(&target.ty.shape) {
            if !span.origin.terms.is_empty() || span.origin.constant != 0 || span.extent > size {
                domain.clips.push(Clip { counter: Var::Loop(axis), step: 1, origin: &span.origin, size });
            }
        }
    }
    domain
}

/// The stage's numbers, types and magnitudes must have been checked. A register tile may read `slack` bytes past a local.
pub(super) fn check(kernel: &Kernel, stage: &Stage, slack: usize) -> Result<()> {
    let mut checker = Checker { domain: domain(kernel, stage), proved: FxHashSet::default() };
    for (number, instr) in stage.body.iter().enumerate() {
        if let Instr::Load { array, at } = instr {
            let place = |error: crate::Error| error.at(format_args!("instruction {number} reads array {array}"));
            checker.element(&kernel.arrays[*array], at).map_err(place)?;
        }
    }
    match stage.work {
        Work::Scatter { ref at, .. } => {
            checker.element(&kernel.arrays[stage.target], at).map_err(|error| error.at("it scatters"))
        }
        Work::Contract { columns, .. } => {
            let Some(lane) = stage.lane.map(|lane| Var::Loop(lane as u32)) else { return Ok(()) };
            for (array, at) in stage.loads().filter(|(_, at)| at.iter().any(|index| index.uses(lane))) {
                let source = &kernel.arrays[array];
                let elements = match source.role {
                    Role::Local => source.capacity + slack / source.ty.dtype.size(),
                    _ => source.ty.elements(),
                };
                whole_vectors(domain(kernel, stage), &source.address(at), elements as i64, lane, columns)
                    .map_err(|error| error.at(format_args!("its register tile reads array {array}")))?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

struct Checker<'k> {
    domain: Domain<'k>,
    /// Each index that is known to be below a size. The loads of a stencil share most of their coordinates.
    proved: FxHashSet<(Index, usize)>,
}

impl Checker<'_> {
    fn element(&mut self, array: &Array, at: &[Index]) -> Result<()> {
        for (axis, (index, &size)) in at.iter().zip(&array.ty.shape).enumerate() {
            if let Some(value) = self.escape(index.clone(), size)? {
                bail!(Invalid, "position {value} on axis {axis} is outside its {}", array.ty);
            }
        }
        if !matches!(array.role, Role::Read(_)) {
            for (axis, (index, span)) in at.iter().zip(&array.region).enumerate() {
                if let Some(value) = self.escape(index.clone().plus(&span.origin, -1), span.extent)? {
                    bail!(Invalid, "offset {value} on axis {axis} is outside the item's region of {}", span.extent);
                }
            }
        }
        Ok(())
    }

    /// A value of `index` outside `0..size`, if it has one.
    fn escape(&mut self, index: Index, size: usize) -> Result<Option<i128>> {
        if !self.proved.insert((index.clone(), size)) {
            return Ok(None);
        }
        self.domain.escape(&index, 0..=size as i64 - 1)
    }
}

/// A register tile cuts its lane loop into panels of `columns`, and reads all of a panel that it has begun,
/// even past the loop's end. An emitter may compute each column's address, or load on from the first's.
fn whole_vectors(mut domain: Domain<'_>, address: &Index, elements: i64, lane: Var, columns: usize) -> Result<()> {
    // The lane's counter now counts panels, and a further loop counts the columns of one.
    let loops = domain.extents.iter().filter(|(var, _)| matches!(var, Var::Loop(_))).count();
    let column = Var::Loop(loops as u32);
    for (_, extent) in domain.extents.iter_mut().filter(|(var, _)| *var == lane) {
        *extent = extent.div_ceil(columns);
    }
    for clip in domain.clips.iter_mut().filter(|clip| clip.counter == lane) {
        clip.step = columns;
        ensure!(starts_inside(clip, &domain.extents)?, "its first panel starts before the lane's axis");
    }
    domain.extents.push((column, columns));

    let step = columns as i64;
    let (panel, column) = ((Atom::Var(lane, 0), step), (Atom::Var(column, step), 1));
    let each_column = replaced(address, lane, &[panel.clone(), column.clone()]);
    let mut from_first = replaced(address, lane, &[panel]);
    from_first.terms.push(column);
    for address in [each_column, from_first] {
        if let Some(value) = domain.escape(&address, 0..=elements - 1)? {
            bail!(Invalid, "a whole vector reaches element {value}, outside its {elements}");
        }
    }
    Ok(())
}

/// Whether no item's origin is negative.
fn starts_inside(clip: &Clip<'_>, extents: &[(Var, usize)]) -> Result<bool> {
    let items = Domain { extents: extents.to_vec(), clips: Vec::new() };
    Ok(items.escape(clip.origin, 0..=i64::MAX)?.is_none())
}

/// `index` with the sum of `terms` in place of `var`, and not simplified.
fn replaced(index: &Index, var: Var, terms: &[(Atom, i64)]) -> Index {
    let mut sum = Index::from(index.constant);
    let inside = |inner: &Index| Arc::new(replaced(inner, var, terms));
    for (atom, scale) in &index.terms {
        match atom {
            Atom::Var(own, _) if *own == var => {
                sum.terms.extend(terms.iter().map(|(atom, factor)| (atom.clone(), factor.saturating_mul(*scale))));
            }
            Atom::Var(..) => sum.terms.push((atom.clone(), *scale)),
            Atom::Div(inner, by) => sum.terms.push((Atom::Div(inside(inner), *by), *scale)),
            Atom::Mod(inner, by) => sum.terms.push((Atom::Mod(inside(inner), *by), *scale)),
            Atom::Clamp(inner, low, high) => sum.terms.push((Atom::Clamp(inside(inner), *low, *high), *scale)),
        }
    }
    sum
}
