//! A program optimized with explanations on, and words for its values.

use crate::ir::{Op, Program, Value};
use crate::saturate::{ClassId, Derivation, Proofs, Usage};
use crate::{Options, Result, Saturated};

pub(super) struct Study {
    pub saturated: Saturated,
    /// The cost of its plan.
    pub cost: f64,
    usage: Vec<Usage>,
}

/// One region of a [`Study`].
pub(super) struct Part<'a> {
    pub number: usize,
    pub saturated: &'a Saturated,
    pub proofs: Proofs<'a>,
    pub derivation: Derivation,
    /// The first node of the region that each class is, or is the load of.
    sources: Vec<Option<usize>>,
}

impl Study {
    pub fn new(program: &Program, options: &Options) -> Result<Self> {
        let saturated = Saturated::with_explanations(program, options, true)?;
        let (cost, usage) = saturated.usage(options)?;
        Ok(Self { saturated, cost, usage })
    }

    pub fn parts(&self, options: &Options) -> Result<Vec<Part<'_>>> {
        let part = |(number, usage): (usize, &Usage)| {
            let proofs = Proofs::new(&self.saturated.saturations[number], &options.rules)?;
            let space = &self.saturated.regions[number].space;
            let mut sources = vec![None; space.classes.len()];
            for (node, source) in space.sources.iter().enumerate() {
                sources[source.computed.0.0].get_or_insert(node);
                sources[source.seen.0].get_or_insert(node);
            }
            Ok(Part { number, saturated: &self.saturated, derivation: proofs.derive(usage), proofs, sources })
        };
        self.usage.iter().enumerate().map(part).collect()
    }
}

impl Part<'_> {
    /// A node of the region, as "`name` (operator, type)".
    pub fn node(&self, node: usize) -> String {
        let node = &self.saturated.function.regions[self.number].nodes[node];
        format!("{} ({}, {})", name(&self.saturated.program, node.source), operator(&node.op), node.ty)
    }

    pub fn class(&self, class: ClassId) -> String {
        let found = &self.saturated.regions[self.number].space.classes[class.0];
        match (self.sources[class.0], found.recipes.first()) {
            (Some(node), _) => self.node(node),
            (None, Some(recipe)) => format!("a new value ({}, {})", operator(&recipe.op), found.ty),
            (None, None) => format!("a load ({})", found.ty),
        }
    }

    /// A recipe as its operator applied to the names of its operands.
    pub fn recipe(&self, class: ClassId, number: usize) -> String {
        let space = &self.saturated.regions[self.number].space;
        let operand = |class: &ClassId| {
            let (found, nodes) = (&space.classes[class.0], &self.saturated.function.regions[self.number].nodes);
            match (found.constant, self.sources[class.0], self.proofs.chosen_recipe(&self.derivation, *class)) {
                (Some(value), ..) => value.to_string(),
                (_, Some(node), _) => name(&self.saturated.program, nodes[node].source),
                (_, None, recipe) => found
                    .recipes
                    .get(recipe.unwrap_or(0))
                    .map_or("(load …)".into(), |recipe| format!("({} …)", operator(&recipe.op))),
            }
        };
        let recipe = &space.classes[class.0].recipes[number];
        if recipe.op.is_leaf() {
            return operand(&class);
        }
        format!("({} {})", operator(&recipe.op), recipe.args.iter().map(operand).collect::<Vec<_>>().join(" "))
    }
}

/// What the source calls a value, or else its number.
fn name(program: &Program, value: Value) -> String {
    match program.names.get(&value) {
        Some(name) => format!("`{}`", name.replace(char::is_control, "\u{fffd}")),
        None => format!("%{}", value.index()),
    }
}

fn operator(op: &Op) -> String {
    match op {
        Op::Reduce(fold, _) | Op::Scan(fold, _) => format!("{} {fold}", op.name()),
        _ => op.name().into(),
    }
}
