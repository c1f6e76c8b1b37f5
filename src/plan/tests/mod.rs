//! Tests of the planner, the verifier and the engine together, on kernels that they make themselves.

mod aliases;
mod bounds;
mod corrupt;
mod locals;
mod naive;
mod patterns;
mod random;

use super::{Buffer, Launch, Obstacle, Placement, Plan, Step};
use crate::ir::AliasForm;

/// The last buffer with this name.
fn find<'p>(plan: &'p Plan, name: &str) -> (&'p Buffer, &'p Placement) {
    let buffer = plan.buffers.iter().rfind(|buffer| buffer.name == name).unwrap_or_else(|| panic!("no `{name}`"));
    (buffer, &plan.placements[buffer.id.0])
}

/// The form of a buffer's alias, and its donor's name.
fn alias<'p>(plan: &'p Plan, name: &str) -> Option<(AliasForm, &'p str)> {
    find(plan, name).1.alias.map(|alias| (alias.form, plan.buffer(alias.donor).name.as_str()))
}

fn obstacle(plan: &Plan, name: &str, form: AliasForm) -> Option<Obstacle> {
    find(plan, name).1.refused.iter().find(|refusal| refusal.form == form).map(|refusal| refusal.obstacle)
}

/// The launch that writes the buffer with this name.
fn writer<'p>(plan: &'p mut Plan, name: &str) -> &'p mut Launch {
    let id = find(plan, name).0.id;
    let mut steps = plan.fabric.blocks.iter_mut().flat_map(|block| &mut block.steps);
    let found = steps.find_map(|step| match step {
        Step::Launch(launch) if launch.writes.contains(&id) => Some(launch),
        _ => None,
    });
    found.unwrap_or_else(|| panic!("nothing writes `{name}`"))
}
