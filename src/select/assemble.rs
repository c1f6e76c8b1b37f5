//! From picked candidates to a [`Choice`]: named tensors and the launches between them.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::candidate::shortcut;
use super::cut::Operand;
use super::weights::{Content, Weights};
use super::{Candidate, Candidates, Choice, Global, GlobalId, Launch, Origin, Picks, Prepared, Priced, Pricer};
use crate::ir::regions::Region;
use crate::ir::{Layout, Op, Program, Value};
use crate::kernel::{Cone, ConeNode, ConeOp};
use crate::saturate::{ClassId, StoredId};
use crate::{Error, Result};

/// Builds the [`Choice`] of one region.
pub(crate) struct Assembler<'a, 'p> {
    pub program: &'a Program,
    pub number: usize,
    pub source: &'a Region,
    pub region: &'a Prepared,
    pub pricer: &'a Pricer<'p>,
    pub weights: &'a mut Weights,
}

impl Assembler<'_, '_> {
    pub fn choice(&mut self, candidates: &Candidates, picks: &Picks) -> Result<Choice> {
        let mut choice = Choice::default();
        let mut globals: FxHashMap<Operand, GlobalId> = FxHashMap::default();
        for (number, taken) in &picks.picks {
            let candidate = &candidates.all[*number];
            let is_taken = |&(_, stored): &(&usize, &StoredId)| taken.contains(stored);
            let (nodes, results): (Vec<usize>, Vec<StoredId>) =
                candidate.priced.cone.results.iter().zip(&candidate.results).filter(is_taken).unzip();
            let priced = match results.len() == candidate.results.len() {
                true => candidate.priced.clone(),
                false => self.price(Cone { results: nodes, ..Cone::clone(&candidate.priced.cone) })?,
            };
            let mut global = |operand: &Operand| {
                *globals.entry(operand.clone()).or_insert_with(|| {
                    choice.globals.push(self.global(operand));
                    choice.globals.len() - 1
                })
            };
            let reads = candidate.operands.iter().map(&mut global).collect();
            let writes = results.iter().map(|&stored| global(&Operand::Stored(stored))).collect();
            let sources = candidate.recipes().flat_map(|(class, _)| &self.region.values[class.0]).copied().collect();
            choice.launches.push(self.launch(&priced, reads, writes, sources)?);
            choice.picked.push(Candidate { results, priced, ..candidate.clone() });
        }
        let mut taken = FxHashSet::default();
        for (&stored, &(_, slot)) in self.region.outputs.iter().zip(&self.source.outputs) {
            let mut global = globals[&Operand::Stored(stored)];
            if !taken.insert(global) {
                let copy = choice.globals[global].clone();
                let load = ConeNode {
                    op: ConeOp::Load(None),
                    args: Default::default(),
                    ty: copy.ty.clone(),
                    may_be_local: false,
                };
                let priced = self.price(Cone { nodes: vec![load], results: vec![0], layout: None })?;
                choice.launches.push(self.launch(&priced, vec![global], vec![choice.globals.len()], Vec::new())?);
                global = choice.globals.len();
                choice.globals.push(copy);
            }
            choice.outputs.push((global, slot));
        }
        Ok(choice)
    }

    fn price(&self, cone: Cone) -> Result<Arc<Priced>> {
        self.pricer.price(cone)?.ok_or_else(|| Error::internal("a chosen cone has no kernel"))
    }

    fn launch(
        &self,
        priced: &Priced,
        reads: Vec<GlobalId>,
        writes: Vec<GlobalId>,
        sources: Vec<Value>,
    ) -> Result<Launch> {
        let (kernel, cost, cost_in_place) =
            (priced.kernel(self.pricer.profile)?, priced.cost, self.pricer.cost_in_place(priced)?);
        Ok(Launch { kernel, reads, writes, cost, cost_in_place, shortcut: shortcut(&priced.cone), sources })
    }

    fn global(&mut self, operand: &Operand) -> Global {
        let space = &self.region.space;
        let (class, layout) = match operand {
            Operand::Input(number) => (self.region.inputs[*number], None),
            Operand::Static(class, layout) => (*class, layout.as_ref()),
            Operand::Stored(stored) => (space.buffers[stored.0].value, space.buffers[stored.0].layout.as_ref()),
        };
        let ty = &space.classes[class.0].ty;
        let ty = layout.map_or(ty.clone(), |layout| layout.stored_type(ty));
        let mut global = Global {
            name: self.region.name(self.program, class, layout),
            ty,
            origin: Origin::Computed,
            pinned: false,
            aliases: Vec::new(),
        };
        match operand {
            Operand::Input(number) => global.origin = Origin::Slot(self.source.inputs[*number]),
            Operand::Static(..) => {
                let content = self
                    .region
                    .statics
                    .weight(space, class)
                    .map_or(Content::Folded(self.number, class), Content::Weight);
                let (number, is_new) = self.weights.contents.insert_full((content, layout.cloned()));
                self.weights.types.extend(is_new.then(|| global.ty.clone()));
                global.origin = Origin::Weight(number);
            }
            Operand::Stored(stored) => {
                global.pinned = !space.buffers[stored.0].opts.removable;
                global.aliases.clone_from(&space.buffers[stored.0].aliases);
            }
        }
        global
    }
}

impl Prepared {
    /// The name that `stored` has in any plan that stores it.
    pub fn buffer_name(&self, program: &Program, stored: StoredId) -> String {
        let buffer = &self.space.buffers[stored.0];
        self.name(program, buffer.value, buffer.layout.as_ref())
    }

    /// What the source calls the class, or else its operation.
    fn name(&self, program: &Program, class: ClassId, layout: Option<&Layout>) -> String {
        let named = self.values[class.0].iter().find_map(|value| program.names.get(value));
        let recipe =
            self.written.ways[class.0].recipe(&self.space, class).or(self.space.classes[class.0].recipes.first());
        let op = recipe.map(|recipe| &recipe.op);
        let name = named.cloned().unwrap_or_else(|| format!("{}_{}", op.map_or("load", Op::name), class.0));
        match layout {
            Some(Layout { panels: Some(_), .. }) => format!("{name}.packed"),
            Some(_) => format!("{name}.reordered"),
            None => name,
        }
    }
}
