//! The optimizer's middle stages as text. The text is for people, and may change in any release.

use std::fmt::{self, Write};

use super::{Found, Saturated};
use crate::ir::named_enum;
use crate::kernel::Profile;
use crate::options::Options;
use crate::plan::{BufferId, Launch, Plan};
use crate::saturate::StoredId;
use crate::select::{Candidate, Operand};
use crate::{Error, Result};

named_enum! {
    /// A stage that [`Saturated::dump`] prints.
    Dump {
        /// Each class of the saturated e-graph, with its nodes.
        Egraph = "egraph",
        /// Every kernel that selection chooses from, with its cost.
        Candidates = "candidates",
        /// The chosen kernels, as stages over tiles.
        Kernels = "kernels",
        /// The loops that the emitter spells.
        Loops = "loops",
    }
}

impl Saturated {
    /// The program at `stage`, under `options`.
    pub fn dump(&self, stage: Dump, options: &Options) -> Result<String> {
        let (mut text, profile) = (String::new(), options.profile()?);
        let search = || self.search(options, &mut self.clock.clone());
        let plan = || self.plan_and_weights(&search()?.best, options, &mut Default::default()).map(|(plan, _)| plan);
        match stage {
            Dump::Egraph => self.print_egraph(&mut text),
            Dump::Candidates => self.print_candidates(&mut text, &search()?),
            Dump::Kernels => print_kernels(&mut text, &plan()?),
            Dump::Loops => print_loops(&mut text, &plan()?, &profile),
        }
        .map_err(Error::internal)?;
        Ok(text)
    }

    fn print_region(&self, out: &mut String, number: usize) -> fmt::Result {
        if self.regions.len() > 1 { writeln!(out, "region {number}") } else { Ok(()) }
    }

    fn print_egraph(&self, out: &mut String) -> fmt::Result {
        for (number, saturation) in self.saturations.iter().enumerate() {
            self.print_region(out, number)?;
            let mut graph = egraph_serialize::EGraph::default();
            saturation.export_into(&mut graph, "e");
            for (id, class) in graph.classes() {
                let ty = graph.class_data.get(id).and_then(|data| data.typ.as_deref()).unwrap_or_default();
                writeln!(out, "{id}: {ty}{}", if graph.root_eclasses.contains(id) { ", an output" } else { "" })?;
                for node in class.nodes.iter().map(|node| &graph[node]) {
                    let children: String =
                        node.children.iter().map(|child| format!(" {}", graph[child].eclass)).collect();
                    writeln!(out, "  = {}{children}", node.op)?;
                }
            }
        }
        Ok(())
    }

    fn print_candidates(&self, out: &mut String, found: &Found) -> fmt::Result {
        for (number, (region, candidates)) in self.regions.iter().zip(&found.candidates).enumerate() {
            self.print_region(out, number)?;
            let buffer = |stored: StoredId| {
                let own = &region.space.buffers[stored.0];
                let arranged = if own.layout.is_some() { " arranged" } else { "" };
                format!("s{}: {}{arranged}", stored.0, region.space.classes[own.value.0].ty)
            };
            let operand = |operand: &Operand| match *operand {
                Operand::Input(number) => format!("input{number}"),
                Operand::Static(..) => "weight".into(),
                Operand::Stored(stored) => format!("s{}", stored.0),
            };
            let picked = &found.best.choices[number].picked;
            for candidate in &candidates.all {
                let is_same = |pick: &Candidate| {
                    (&pick.priced.cone, &pick.operands) == (&candidate.priced.cone, &candidate.operands)
                        && pick.results.iter().all(|result| candidate.results.contains(result))
                };
                let ops = candidate.priced.cone.ops().filter(|op| !op.is_leaf()).map(|op| op.name());
                writeln!(
                    out,
                    "{} {} = kernel({}) of {}, in tiles of {:?}, cost {:.0}",
                    if picked.iter().any(is_same) { '*' } else { ' ' },
                    Vec::from_iter(candidate.results.iter().copied().map(buffer)).join(", "),
                    Vec::from_iter(ops).join(" "),
                    Vec::from_iter(candidate.operands.iter().map(operand)).join(", "),
                    candidate.priced.schedule.tile,
                    candidate.modelled,
                )?;
            }
        }
        Ok(())
    }
}

fn print_kernels(out: &mut String, plan: &Plan) -> fmt::Result {
    for (number, kernel) in plan.kernels.iter().enumerate() {
        writeln!(out, "kernel {number}\n{kernel}")?;
    }
    plan.launches().try_for_each(|launch| print_launch(out, plan, launch, format_args!("kernel {}", launch.kernel), ""))
}

fn print_loops(out: &mut String, plan: &Plan, profile: &Profile) -> fmt::Result {
    let lowered = plan.lower(profile);
    for (number, loops) in lowered.loops.iter().enumerate() {
        writeln!(out, "loops {number}\n{loops}")?;
    }
    for (launch, own) in plan.launches().zip(&lowered.launches) {
        let moved = lowered.loops[own.loops].memories.iter().zip(&own.offsets).filter(|(_, offset)| **offset > 0);
        let offsets: String = moved.map(|(memory, offset)| format!(", {} from {offset}", memory.place)).collect();
        print_launch(out, plan, launch, format_args!("loops {}", own.loops), &offsets)?;
    }
    Ok(())
}

fn print_launch(out: &mut String, plan: &Plan, launch: &Launch, what: fmt::Arguments<'_>, notes: &str) -> fmt::Result {
    let names = |buffers: &[BufferId]| {
        Vec::from_iter(buffers.iter().map(|&buffer| format!("{buffer} {:?}", plan.buffer(buffer).name))).join(", ")
    };
    writeln!(out, "{} = {what} of {}{notes}, cost {:.0}", names(&launch.writes), names(&launch.reads), launch.cost())
}
