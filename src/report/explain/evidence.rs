//! The part of an explanation that needs selection: what each buffer holds, and what else could have been done.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::schedule::Schedule;
use super::{Alternative, BufferNote, EagerKernel, Explanation, KernelNote, Reason};
use crate::Result;
use crate::ir::regions::Function;
use crate::ir::{NodeKind, Op, Program, Value};
use crate::kernel::{Cone, ConeOp, Drafts, Kernel, Work};
use crate::plan::{BufferId, Draft, Plan, nest};
use crate::report::Figures;
use crate::saturate::{ClassId, StoredId};
use crate::select::{Candidate, Candidates, Choice, Launch, Prepared, Pricer, Strategy, Watch, Without};

/// All that an explanation is made from. The slices have one entry for each region.
pub(crate) struct Evidence<'a> {
    pub program: &'a Program,
    pub function: &'a Function,
    pub regions: &'a [Prepared],
    pub candidates: &'a [Candidates],
    pub choices: &'a [Choice],
    /// The rules behind each picked kernel.
    pub rules: &'a [Vec<Vec<String>>],
    /// The draft of `choices`, and its plan.
    pub draft: &'a Draft<'a>,
    pub plan: &'a Plan,
    pub eager: &'a Draft<'a>,
    pub strategy: Strategy,
    pub cost_model: &'a str,
    pub screen: Option<&'a str>,
    pub memory_limit: Option<usize>,
    pub cancel: &'a AtomicBool,
}

type Notes = IndexMap<BufferId, BufferNote>;

impl Evidence<'_> {
    pub fn explain(&self, pricer: &Pricer<'_>) -> Result<Explanation> {
        let schedule = Schedule::new(self.plan);
        let mut notes = schedule.buffers();
        let mut kernels: Vec<KernelNote> = schedule.launches.iter().map(|launch| schedule.kernel(launch)).collect();
        let placed: FxHashMap<*const Launch, _> =
            self.draft.placed().map(|placed| (std::ptr::from_ref(placed.launch), placed)).collect();
        for (number, (region, choice)) in self.regions.iter().zip(self.choices).enumerate() {
            let without = Without::new(region, &choice.picked, &self.candidates[number]);
            let names = Names { program: self.program, region };
            let once = (0..choice.picked.len()).map(|place| (place, place));
            for (own, place) in once.chain(choice.repeats.iter().copied()) {
                let (launch, pick) = (&choice.launches[own], &choice.picked[place]);
                Watch(self.cancel).check()?;
                let Some(placed) = placed.get(&std::ptr::from_ref(launch)) else { continue };
                names.globals(pick, placed.reads, placed.writes, &mut notes);
                if let Some(kernel) = placed.writes.first().and_then(|write| notes[write].writer) {
                    let held =
                        Drafts::new(&pick.priced.cone, pricer.profile).held.swap_remove(pick.priced.schedule.draft);
                    names.locals(pick, &held, &launch.kernel, schedule.launches[kernel], &mut notes);
                    if placed.cost.is_some() {
                        kernels[kernel].rules = self.rules[number].get(place).cloned().unwrap_or_default();
                    }
                }
                for (&stored, write) in pick.results.iter().zip(placed.writes) {
                    if own != place {
                        notes[write].reason = Reason::Recomputed;
                    } else if notes[write].reason == Reason::ControlFlow && !without.is_output(stored) {
                        self.weigh(number, &without, stored, pricer, &mut notes[write])?;
                    }
                }
            }
        }
        Ok(Explanation {
            version: Explanation::FORMAT_VERSION,
            strategy: self.strategy,
            cost_model: self.cost_model.into(),
            screen: self.screen.map(String::from),
            memory_limit: self.memory_limit,
            before: Figures::of(self.eager),
            after: Figures::of(self.draft),
            at: None,
            buffers: notes.into_values().collect(),
            kernels,
            eager_kernels: self.eager_kernels(),
        })
    }

    /// Gives the reason for a buffer that nothing outside its region demands.
    fn weigh(
        &self,
        region: usize,
        without: &Without<'_>,
        stored: StoredId,
        pricer: &Pricer<'_>,
        note: &mut BufferNote,
    ) -> Result<()> {
        let trips = self.function.regions[region].trips as f64;
        // What is left of a difference between equal sums is not a cost.
        let noise = 1e-9 * self.plan.cost();
        let whole =
            |cost: f64| Some(cost * trips).filter(|cost| cost.abs() > noise).map_or(0.0, |cost| cost.min(f64::MAX));
        note.inlining_cost = without.inlining(stored, pricer)?.map(whole);
        if self.strategy != Strategy::Saturate {
            note.reason = Reason::Strategy;
            return Ok(());
        }
        let name = |stored| self.regions[region].buffer_name(self.program, stored);
        note.alternative = without.detour(stored).map(|detour| Alternative {
            extra_cost: whole(detour.extra_cost),
            stores: detour.stores.into_iter().map(name).collect(),
        });
        note.reason = if note.alternative.is_some() { Reason::Chosen } else { Reason::Unavoidable };
        Ok(())
    }

    fn eager_kernels(&self) -> Vec<EagerKernel> {
        let mut computed_in: FxHashMap<Value, Vec<usize>> = FxHashMap::default();
        // A copy computes no source operation, so it is matched with an equal copy.
        let mut copies: FxHashMap<&Kernel, VecDeque<usize>> = FxHashMap::default();
        for (number, placed) in self.draft.placed().filter(|placed| placed.cost.is_some()).enumerate() {
            placed.launch.sources.iter().for_each(|&source| computed_in.entry(source).or_default().push(number));
            if placed.launch.sources.is_empty() {
                copies.entry(&placed.launch.kernel).or_default().push_back(number);
            }
        }
        let kernels = self.eager.placed().filter_map(|placed| {
            let cost = placed.cost?.min(f64::MAX);
            // The sources of a launch end with its result, and then the pins of that.
            let is_pin = |source: Value| matches!(self.program.node(source).kind, NodeKind::Op(Op::Pin));
            let (name, into) = match placed.launch.sources.iter().rfind(|&&source| !is_pin(source)) {
                Some(source) => (self.program.describe(*source), computed_in.get(source).cloned().unwrap_or_default()),
                None => {
                    let equal = copies.get_mut(&*placed.launch.kernel).and_then(VecDeque::pop_front);
                    ("copy".into(), equal.into_iter().collect())
                }
            };
            Some(EagerKernel { name, cost, into })
        });
        kernels.collect()
    }
}

/// Leads from the nodes of a region's cones back to the source.
struct Names<'a> {
    program: &'a Program,
    region: &'a Prepared,
}

impl Names<'_> {
    fn of(&self, class: ClassId) -> impl Iterator<Item = String> {
        self.region.values(class).iter().map(|&value| self.program.describe(value))
    }

    /// Notes that a buffer holds `node`, and what is computed for it since the nodes `stops`.
    fn fill(&self, pick: &Candidate, node: usize, stops: &[usize], note: &mut BufferNote) {
        let cone = &pick.priced.cone;
        let needed = cone.needed(&[node], |other| other != node && stops.contains(&other));
        let computed =
            |&other: &usize| needed[other] && matches!(&cone.nodes[other].op, ConeOp::Compute(op) if !op.is_leaf());
        note.operation = if let ConeOp::Compute(op) = &cone.nodes[node].op { Some(op.name().into()) } else { None };
        note.holds = self.of(pick.classes[node]).collect();
        note.fuses = (0..node).filter(computed).flat_map(|other| self.of(pick.classes[other])).collect();
    }

    fn globals(&self, pick: &Candidate, reads: &[BufferId], writes: &[BufferId], notes: &mut Notes) {
        let cone = &pick.priced.cone;
        let loads = cone.nodes.iter().zip(&pick.classes).filter(|(node, _)| matches!(node.op, ConeOp::Load(_)));
        for ((_, &class), read) in loads.zip(reads) {
            if notes[read].holds.is_empty() && matches!(notes[read].reason, Reason::Weight | Reason::ControlFlow) {
                notes[read].holds = self.of(class).collect();
            }
        }
        cone.results.iter().zip(writes).for_each(|(&node, write)| self.fill(pick, node, &[], &mut notes[write]));
    }

    /// `held` has the node in each local, but for the packed copies, which come last.
    fn locals(
        &self,
        pick: &Candidate,
        held: &[usize],
        kernel: &Kernel,
        launch: &crate::plan::Launch,
        notes: &mut Notes,
    ) {
        let cone = &pick.priced.cone;
        let buffers = launch.buffers(kernel).unwrap_or_default();
        for (position, array) in nest::locals(kernel).enumerate() {
            let Some(stage) = kernel.stages.iter().find(|stage| stage.target == array) else { continue };
            let Some(&node) = held.get(position) else {
                let copied = stage.loads().next().map(|(source, _)| &notes[&buffers[source]]);
                notes[&buffers[array]].holds = copied.map_or(Vec::new(), |copied| {
                    if copied.holds.is_empty() { vec![copied.name.clone()] } else { copied.holds.clone() }
                });
                continue;
            };
            let note = &mut notes[&buffers[array]];
            self.fill(pick, node, held, note);
            note.reason = match stage.work {
                Work::Map(_) if is_contracted(cone, node) => Reason::Operand,
                Work::Map(_) => Reason::Reused,
                _ => Reason::Fold,
            };
        }
    }
}

/// Whether a contraction reads `node`, directly or through views.
fn is_contracted(cone: &Cone, node: usize) -> bool {
    let mut shows = vec![false; cone.nodes.len()];
    cone.nodes.iter().enumerate().any(|(number, user)| {
        let uses = user.args.iter().any(|&arg| shows[arg]);
        shows[number] = number == node || (uses && matches!(user.op, ConeOp::Compute(Op::View(_))));
        uses && matches!(user.op, ConeOp::Compute(Op::Contract(_)))
    })
}
