//! Which rules led to a result, read from egg's explanations.
//!
//! egg's own proof terms recurse over a program's depth, so this takes its record of equalities
//! instead, and searches that one class at a time. Congruent nodes count as one.

use std::collections::VecDeque;

use egg::{Id, Language};
use rustc_hash::{FxHashMap, FxHashSet};

use super::freeze::{Numbering, canonical, freeze};
use super::{ClassId, Saturation, Space, StoredId};
use crate::Result;
use crate::ir::{AliasForm, Layout};
use crate::rules::RuleSet;
use crate::rules::analysis::{Graph, attr};
use crate::rules::attr::Attr;
use crate::rules::lang::{Head, Node, Type};

/// The most steps shown of one chain.
const MAX_CHAIN: usize = 32;

/// What a plan takes from a [`Space`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// The classes that its kernels compute, and by which recipe.
    pub recipes: Vec<(ClassId, usize)>,
    pub buffers: Vec<StoredId>,
    /// The classes that it reads as weights.
    pub weights: Vec<(ClassId, Option<Layout>)>,
    /// The ways in which it shares memory.
    pub forms: Vec<AliasForm>,
    pub has_locals: bool,
}

/// One application of a rule: it found the node `from` equal to the node `to`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub rule: &'static str,
    from: Id,
    to: Id,
    /// Whether the rule is about where values are stored, not about how they are computed.
    storage: bool,
}

/// The rules applied to an e-graph that was saturated with explanations.
pub(crate) struct Proofs<'a> {
    saturation: &'a Saturation,
    graph: &'a Graph,
    space: Space,
    numbering: Numbering,
    /// For each node, the first that is congruent with it.
    first: Vec<Id>,
    by_node: FxHashMap<Node, Id>,
    /// In the order of their right sides.
    pub steps: Vec<Step>,
    /// The steps at each first node.
    touching: FxHashMap<Id, Vec<usize>>,
}

/// The part that the rules had in one plan.
pub(crate) struct Derivation {
    /// For each step, whether the plan rests on it.
    pub used: Vec<bool>,
    /// The node that computes each class which the plan needs.
    chosen: FxHashMap<ClassId, Id>,
    /// For each node of those classes, the step that leads on to the chosen one.
    onward: FxHashMap<Id, usize>,
}

impl<'a> Proofs<'a> {
    pub fn new(saturation: &'a Saturation, rules: &RuleSet) -> Result<Self> {
        let graph = &saturation.graph;
        let (space, numbering) = freeze(graph, &saturation.imported)?;
        let mut by_node = FxHashMap::default();
        let nodes = graph.nodes().iter().enumerate();
        let first: Vec<Id> =
            nodes.map(|(id, node)| *by_node.entry(canonical(graph, node)).or_insert(id.into())).collect();
        let storage: FxHashSet<&str> =
            rules.iter().filter(|rule| rule.concerns_storage()).map(|rule| rule.name()).collect();
        let step = |(from, to, rule): (Id, Id, egg::Symbol)| Step {
            rule: rule.as_str(),
            from,
            to,
            storage: storage.contains(rule.as_str()),
        };
        let mut steps: Vec<Step> = graph.get_union_equalities().into_iter().map(step).collect();
        steps.sort_by_key(|step| step.to);
        let mut touching = FxHashMap::<Id, Vec<usize>>::default();
        for (number, step) in steps.iter().enumerate() {
            [step.from, step.to]
                .iter()
                .for_each(|&end| touching.entry(first[usize::from(end)]).or_default().push(number));
        }
        Ok(Self { saturation, graph, space, numbering, first, by_node, steps, touching })
    }

    fn first(&self, id: Id) -> Id {
        self.first[usize::from(id)]
    }

    fn find(&self, node: &Node) -> Option<Id> {
        self.by_node.get(&canonical(self.graph, node)).copied()
    }

    /// The step that made a node, if a rule did. Its right side is the last of the nodes that it made.
    fn maker(&self, id: Id) -> Option<usize> {
        let (id, made) = (usize::from(self.first(id)), &self.graph.analysis.made);
        let (ids, rule) =
            made.get(made.partition_point(|(ids, _)| ids.end <= id)).filter(|(ids, _)| ids.contains(&id))?;
        let [start, end] = [id, ids.end].map(|id| self.steps.partition_point(|step| usize::from(step.to) < id));
        (start..end).rev().find(|&step| self.steps[step].rule == rule.as_str())
    }

    /// Whether a step offers an alias or a local buffer. Planning takes those up, and does not say which.
    pub fn is_left_to_planning(&self, step: usize) -> bool {
        let node = self.graph.id_to_node(self.steps[step].to);
        let is_local = |buffer: &Id| self.graph[*buffer].data.ty.options().is_some_and(|opts| opts.device.is_none());
        node.head() == Some(Head::Alias) || node.operands().iter().any(is_local)
    }

    /// The steps about values that made what this one matched.
    fn premises(&self, step: usize) -> impl Iterator<Item = usize> {
        let from = self.steps[step].from;
        let matched = self.graph.id_to_node(from).operands().iter().copied().chain([from]);
        matched.filter_map(|id| self.maker(id)).filter(move |&other| other != step && !self.steps[other].storage)
    }

    /// The tensor that a step rewrote, or that the buffer which it rewrote holds.
    pub fn class_of(&self, step: usize) -> Option<ClassId> {
        self.numbering.tensor(self.graph, self.steps[step].from)
    }

    /// The recipe that a step gave that class, if it gave one.
    pub fn recipe_of(&self, step: usize) -> Option<usize> {
        let Step { to, storage, .. } = self.steps[step];
        self.numbering.recipes.get(&canonical(self.graph, self.graph.id_to_node(to))).copied().filter(|_| !storage)
    }

    pub fn derive(&self, usage: &Usage) -> Derivation {
        let mut derivation = Derivation {
            used: vec![false; self.steps.len()],
            chosen: self.chosen(usage),
            onward: FxHashMap::default(),
        };
        let mut todo: VecDeque<Id> = derivation.chosen.values().copied().collect();
        let mut seen: FxHashSet<Id> = todo.iter().copied().collect();
        while let Some(node) = todo.pop_front() {
            for &step in self.touching.get(&node).into_iter().flatten() {
                let other = self.across(step, node);
                if seen.insert(other) {
                    derivation.onward.insert(other, step);
                    todo.push_back(other);
                }
            }
        }
        let mut used: Vec<usize> = derivation.chosen.values().filter_map(|&node| self.maker(node)).collect();
        // A class is reached by its source nodes, or if rules made it, by its first node.
        let sources = self.saturation.imported.iter().filter_map(|source| self.find(&source.node));
        let (mut starts, mut walked): (Vec<Id>, FxHashSet<Id>) = (sources.collect(), FxHashSet::default());
        let mut classes = FxHashSet::default();
        starts.extend((0..self.first.len()).map(Id::from).filter(|&id| classes.insert(self.graph.find(id))));
        for mut node in starts {
            while let Some(&step) = derivation.onward.get(&node).filter(|_| walked.insert(node)) {
                used.extend(Some(step).filter(|&step| !self.steps[step].storage));
                node = self.across(step, node);
            }
        }
        used.extend(self.storage_steps(usage));
        while let Some(step) = used.pop() {
            if !std::mem::replace(&mut derivation.used[step], true) && !self.steps[step].storage {
                used.extend(self.premises(step));
            }
        }
        derivation
    }

    /// The end of a step that is not `node`.
    fn across(&self, step: usize, node: Id) -> Id {
        let Step { from, to, .. } = self.steps[step];
        self.first(if self.first(from) == node { to } else { from })
    }

    /// The node of each class that a kernel computes or reads: a literal, a leaf, or a weight's first recipe.
    fn chosen(&self, usage: &Usage) -> FxHashMap<ClassId, Id> {
        let mut recipes: FxHashMap<ClassId, usize> = usage.recipes.iter().copied().collect();
        let args = |class: ClassId, recipe: usize| self.space.classes[class.0].recipes[recipe].args.iter().copied();
        let mut todo: Vec<ClassId> = usage.recipes.iter().flat_map(|&(class, recipe)| args(class, recipe)).collect();
        todo.extend(usage.buffers.iter().map(|stored| self.space.buffers[stored.0].value));
        while let Some(class) = todo.pop() {
            let all = &self.space.classes[class.0].recipes;
            if !recipes.contains_key(&class) && !all.is_empty() {
                let recipe = all.iter().position(|recipe| recipe.op.is_leaf()).unwrap_or(0);
                recipes.insert(class, recipe);
                todo.extend(args(class, recipe));
            }
        }
        let mut chosen = FxHashMap::default();
        for (node, number) in &self.numbering.recipes {
            let class = self.find(node).and_then(|id| Some((self.numbering.tensor(self.graph, id)?, id)));
            chosen.extend(class.filter(|(class, _)| recipes.get(class) == Some(number)));
        }
        chosen
    }

    /// The steps that made the buffers which the plan has, and removed those that it has not.
    fn storage_steps(&self, usage: &Usage) -> Vec<usize> {
        let held = usage.buffers.iter().map(|stored| &self.space.buffers[stored.0]);
        let held = held.map(|stored| (stored.value, stored.layout.as_ref()));
        let packed = usage.weights.iter().filter_map(|(class, layout)| Some((*class, Some(layout.as_ref()?))));
        let held: FxHashSet<(ClassId, Option<&Layout>)> = held.chain(packed).collect();
        let stored: FxHashSet<ClassId> = held.iter().map(|&(class, _)| class).collect();
        let computed: FxHashSet<ClassId> = usage.recipes.iter().map(|&(class, _)| class).collect();
        let mut steps = Vec::new();
        for (node, &id) in &self.by_node {
            let (Type::Buffer(_, opts, layout), Some(class)) =
                (&self.graph[id].data.ty, self.numbering.tensor(self.graph, id))
            else {
                continue;
            };
            let load = self.find(&Node::new(Head::Load, [id]));
            let merges = load.iter().flat_map(|load| self.touching.get(load)).flatten().copied();
            let merges = merges.filter(|&step| Some(self.first(self.steps[step].from)) == load);
            match (node.head(), attr(self.graph, node.children()[0])) {
                (_, Some(Attr::Form(form))) if usage.forms.contains(form) && stored.contains(&class) => {
                    steps.extend(self.maker(id));
                }
                (Some(Head::Arrange), _) if held.contains(&(class, layout.as_deref())) => {
                    steps.extend(self.maker(id).into_iter().chain(merges));
                }
                (Some(Head::Bufferize), _) if opts.device.is_none() => {
                    steps.extend(self.maker(id).filter(|_| usage.has_locals && computed.contains(&class)));
                }
                (Some(Head::Bufferize), _) if stored.contains(&class) => steps.extend(self.maker(id)),
                (Some(Head::Bufferize), _) if self.maker(id).is_none() => {
                    steps.extend(merges.filter(|&step| self.maker(self.steps[step].to) != Some(step)));
                }
                _ => {}
            }
        }
        steps
    }

    /// The rules that lead from a node of the region to the form that the plan has, each after those
    /// that it needed. `None` if the plan does without its value.
    pub fn chain(&self, derivation: &Derivation, source: usize) -> Option<Vec<&'static str>> {
        derivation.chosen.get(&self.space.sources[source].computed.0)?;
        let (mut node, mut steps) = (self.find(&self.saturation.imported[source].node)?, Vec::new());
        while let Some(&step) = derivation.onward.get(&node).filter(|_| steps.len() < MAX_CHAIN) {
            if !self.steps[step].storage || self.maker(self.across(step, node)) == Some(step) && derivation.used[step] {
                steps.extend(self.premises(step).chain([step]));
            }
            node = self.across(step, node);
        }
        let mut seen = FxHashSet::default();
        Some(steps.into_iter().filter(|&step| seen.insert(step)).map(|step| self.steps[step].rule).collect())
    }

    /// For each class that the plan needs, the rules that led to its form, each after those that it needed.
    pub fn rules_by_class(&self, derivation: &Derivation) -> FxHashMap<ClassId, Vec<&'static str>> {
        let mut rules = FxHashMap::<ClassId, Vec<&'static str>>::default();
        let mut seen = FxHashSet::default();
        for step in (0..self.steps.len()).filter(|&step| derivation.used[step]) {
            let Some(class) = self.class_of(step).filter(|class| derivation.chosen.contains_key(class)) else {
                continue;
            };
            // A premise in a class that the plan does without counts towards the class that it led to.
            let (mut steps, mut next) = (vec![step], 0);
            while let Some(&later) = steps.get(next).filter(|_| next < MAX_CHAIN) {
                let is_needed = |step| self.class_of(step).is_some_and(|own| derivation.chosen.contains_key(&own));
                let premises =
                    self.premises(later).filter(|&premise| !self.steps[later].storage && !is_needed(premise));
                steps.extend(premises.filter(|&premise| seen.insert((class, premise))));
                next += 1;
            }
            let own = rules.entry(class).or_default();
            for rule in steps.into_iter().rev().map(|step| self.steps[step].rule) {
                if !own.contains(&rule) {
                    own.push(rule);
                }
            }
        }
        rules
    }

    /// The recipe by which the plan has a class, if it needs the class.
    pub fn chosen_recipe(&self, derivation: &Derivation, class: ClassId) -> Option<usize> {
        let node = self.graph.id_to_node(*derivation.chosen.get(&class)?);
        self.numbering.recipes.get(&canonical(self.graph, node)).copied()
    }

    /// The e-graph, and the class of the space that each of its classes is or holds.
    pub fn graph(&self) -> (&'a Graph, impl Fn(Id) -> Option<ClassId>) {
        (self.graph, |id| self.numbering.tensor(self.graph, id))
    }
}
