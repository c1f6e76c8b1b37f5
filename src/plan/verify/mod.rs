//! The plan verifier. It sees only the finished plan, and shares no decision with the planner.
//!
//! It assumes nothing, since a plan may come from a file: a plan that passes names only things that
//! exist, so the engines and the emitters may index by its numbers. This file checks the tables.

mod bounds;
pub(super) mod kernel;
mod launch;
mod memory;
mod overwrite;
mod prover;
mod schedule;

use super::arena::ALIGNMENT;
use super::{ARENA_SLACK, Buffer, BufferId, BufferRole, Home, MemSpace, Placement, Plan};
use crate::error::ensure;
use crate::ir::limits::MAX_ELEMENTS;
use crate::ir::sizes::Boundary;
use crate::ir::{AliasForm, DType, Size, TensorType};
use crate::{Emitter, Result};

impl Plan {
    /// Checks that the plan is well-formed and safe to run: live buffers never overlap, each alias
    /// has a sufficient guard, no input is overwritten unless donated, each tile of a result is
    /// written once, and each load and each pattern stays in bounds.
    ///
    /// Every plan from the optimizer or from [`Plan::from_json`] has passed.
    pub fn verify(&self) -> Result<()> {
        let all = || {
            tables(self)?;
            kernels(self)?;
            ensure!(self.bands.iter().all(|band| band.fits(self)), "a band does not fit its weight");
            self.boundary.iter().try_for_each(|boundary| sizes(self, boundary))?;
            schedule::check(self)
        };
        all().map_err(|error| error.at("the plan is invalid"))
    }
}

pub(super) fn kernels(plan: &Plan) -> Result<()> {
    let slack = if plan.target.emitter == Emitter::Futhark { ARENA_SLACK } else { 0 };
    for (number, one) in plan.kernels.iter().enumerate() {
        kernel::check(one, slack).map_err(|error| error.at(format_args!("kernel {number}")))?;
    }
    Ok(())
}

/// Each input and output must have room for its shape, and an axis that is not ranged must be just that long.
fn sizes(plan: &Plan, boundary: &Boundary) -> Result<()> {
    let point = TensorType::new(DType::I64, [boundary.dims.len()])?;
    let has_point = plan.inputs.last().is_some_and(|last| last.ty == point && !last.donated);
    let counts = (plan.inputs().len(), plan.outputs.len());
    ensure!(
        has_point && counts == (boundary.inputs.len(), boundary.outputs.len()),
        "its sizes do not fit its inputs and outputs"
    );
    let buffers = (0..counts.0).map(BufferId).chain(plan.outputs.iter().map(|output| output.1));
    for (id, shape) in buffers.zip(boundary.inputs.iter().chain(&boundary.outputs)) {
        let room = &known(plan, id)?.kind.shape;
        let fits = |(size, &room): (&Size, &usize)| {
            boundary.bounded(size).is_some_and(|own| own.most() == room || (size.is_ranged() && own.most() < room))
        };
        ensure!(
            shape.len() == room.len() && shape.iter().zip(room).all(fits),
            "{} has no room for its sizes",
            named(plan, id)
        );
    }
    Ok(())
}

/// The buffer with this number, if there is one.
fn known(plan: &Plan, id: BufferId) -> Result<&Buffer> {
    ensure!(id.0 < plan.buffers.len(), "there is no buffer {id}");
    Ok(plan.buffer(id))
}

/// A buffer as messages name it.
fn named(plan: &Plan, id: BufferId) -> String {
    format!("{id} `{}`", plan.buffer(id).name)
}

fn has_type(buffer: &Buffer, ty: &TensorType) -> bool {
    buffer.dtype == ty.dtype && buffer.kind.shape == ty.shape
}

fn tables(plan: &Plan) -> Result<()> {
    ensure!(plan.fabric.n_params == plan.inputs.len(), "`n_params` is not the number of inputs");
    ensure!(plan.placements.len() == plan.buffers.len(), "buffers and placements differ in number");
    let inputs = plan.inputs.iter().zip(0..).map(|(input, n)| (&input.ty, BufferRole::Input(n), Home::Input(n)));
    let weights = plan.weights.iter().zip(0..).map(|(ty, n)| (ty, BufferRole::Weight(n), Home::Weight(n)));
    for (id, (ty, role, home)) in inputs.chain(weights).enumerate() {
        let (buffer, at) = (known(plan, BufferId(id))?, &plan.placements[id]);
        let fits = has_type(buffer, ty) && buffer.kind.role == role && (at.home, at.offset) == (home, 0);
        ensure!(fits && at.alias.is_none(), "{} is not the {ty} {role:?}", named(plan, BufferId(id)));
    }
    let each = |check: fn(&Plan, &Buffer, &Placement) -> Result<()>| {
        plan.buffers.iter().zip(&plan.placements).enumerate().try_for_each(|(id, (buffer, placement))| {
            ensure!(buffer.id.0 == id, "buffer {id} is numbered {}", buffer.id.0);
            check(plan, buffer, placement).map_err(|error| error.at(named(plan, buffer.id)))
        })
    };
    each(placed)?;
    each(aliased)?;
    let in_arena = plan.buffers.iter().zip(&plan.placements).filter(|(_, placement)| placement.home == Home::Arena);
    let end = in_arena.map(|(buffer, placement)| placement.offset + buffer.bytes()).max().unwrap_or(0);
    ensure!(plan.arena_bytes - end < ALIGNMENT, "the arena has {} bytes, but needs {end}", plan.arena_bytes);
    Ok(())
}

fn placed(plan: &Plan, buffer: &Buffer, placement: &Placement) -> Result<()> {
    let (ty, local) = (TensorType::new(buffer.dtype, buffer.kind.shape.clone())?, buffer.space == MemSpace::Local);
    let elements = buffer.kind.elements;
    ensure!(
        if local { elements <= MAX_ELEMENTS } else { elements == ty.elements() },
        "{ty} has not {elements} elements"
    );
    ensure!(local == (buffer.kind.role == BufferRole::Local), "its role and its space disagree");
    let tile = &placement.tile;
    let fits = tile.len() == ty.rank() && tile.iter().zip(&ty.shape).all(|(t, &n)| (1..=n.max(1)).contains(t));
    ensure!(fits, "{tile:?} is no tile shape for {ty}");
    let room = match placement.home {
        Home::Arena => Some(plan.arena_bytes.min(isize::MAX as usize)),
        Home::Input(input) if input < plan.inputs.len() => Some(plan.buffer(BufferId(input)).bytes()),
        Home::Weight(weight) if weight < plan.weights.len() => {
            Some(plan.buffer(BufferId(plan.inputs.len() + weight)).bytes())
        }
        Home::Instances if local && buffer.origin.is_none() => Some(buffer.bytes()),
        _ => None,
    };
    let inside = room.zip(placement.offset.checked_add(buffer.bytes())).is_some_and(|(room, end)| end <= room);
    ensure!(inside, "offset {} puts it outside {:?}", placement.offset, placement.home);
    ensure!(placement.offset.is_multiple_of(buffer.dtype.size()), "offset {} is not aligned", placement.offset);
    let is_step =
        |step: &super::StepId| plan.fabric.blocks.get(step.0.0).is_some_and(|block| step.1 <= block.steps.len());
    ensure!(placement.live.iter().all(is_step), "its lifetime names no step");
    let others = placement.refused.iter().filter_map(|refusal| refusal.buffer).chain(buffer.origin);
    others.into_iter().try_for_each(|other| known(plan, other).map(drop))
}

/// An alias must say where the buffer really lies.
fn aliased(plan: &Plan, buffer: &Buffer, placement: &Placement) -> Result<()> {
    ensure!(buffer.alias_of == placement.alias.map(|alias| alias.donor), "`alias_of` and its placement disagree");
    let Some(alias) = placement.alias else { return Ok(()) };
    let (donor, host) = (known(plan, alias.donor)?, &plan.placements[alias.donor.0]);
    let start = alias.offset.saturating_mul(buffer.dtype.size());
    let inside = start.saturating_add(buffer.bytes()) <= donor.bytes();
    let there = inside && (placement.home, placement.offset) == (host.home, host.offset + start);
    ensure!(there, "it does not lie at element {} of {}", alias.offset, named(plan, donor.id));
    let fits = match alias.form {
        _ if buffer.space == MemSpace::Local => alias.form == AliasForm::Overwrite && start == 0,
        AliasForm::Borrow => matches!(donor.kind.role, BufferRole::Output(_)),
        AliasForm::Window | AliasForm::Assemble => donor.dtype == buffer.dtype,
        AliasForm::Overwrite | AliasForm::InPlace => donor.dtype == buffer.dtype && donor.bytes() == buffer.bytes(),
    };
    ensure!(fits, "{} cannot be its `{}` donor", named(plan, donor.id), alias.form);
    Ok(())
}
