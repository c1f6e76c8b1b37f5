//! An instance on which a rule is wrong, and the counterexample that shows it to the rule's author.

use super::Counterexample;
use super::instance::Instance;
use super::judge::{Ruling, judge};
use super::prove::Candidate;
use super::sides::{Data, Sides};
use super::values;
use crate::ir::{Builder, Op, Program, Tensor, Value};
use crate::rules::FloatTier;
use crate::rules::lang::Type;
use crate::rules::rewrite::Direction;
use crate::rules::value::Val;

/// The most copies of one value that a program lists.
const MAX_LISTED_RUN: usize = 16;
/// The largest instance whose elements are simplified one by one.
const MAX_SIMPLIFIED: usize = 2000;

pub(super) struct Witness {
    pub instance: Instance,
    pub sides: Sides,
    pub data: Data,
    pub reason: String,
}

/// What saturation would say of the rule here, if it changes a type or breaks a pin.
pub(super) fn broken_law(
    direction: &Direction,
    Instance { graph, root, subst, right, .. }: &Instance,
) -> Option<String> {
    let stores = graph.classes().map(|class| &class.data.ty).chain(&right.types).any(|ty| ty.options().is_some());
    if !stores && right.types.last() == Some(&graph[*root].data.ty) {
        return None;
    }
    let (mut graph, rewrite) = (graph.clone(), direction.rewrites.first()?);
    rewrite.applier.apply_one(&mut graph, *root, subst, None, rewrite.name);
    graph.rebuild();
    crate::saturate::broken_law(&graph)
}

impl Witness {
    /// A solver's candidate, if the rule is wrong on it by the reference engine.
    pub fn confirm(direction: &Direction, tier: FloatTier, (instance, leaves): Candidate) -> Option<Self> {
        let sides = Sides::new(&instance)?;
        let of_leaf = |op: &Op| if let Op::Input(at, _) | Op::Weight(at, _) = op { leaves[*at].clone() } else { None };
        let data: Data = sides.steps.iter().map(|step| of_leaf(&step.op)).collect();
        match broken_law(direction, &instance).map_or_else(|| judge(&sides, tier, &data), Ruling::Broken) {
            Ruling::Broken(reason) => Some(Self { instance, sides, data, reason }),
            Ruling::Holds | Ruling::Silent => None,
        }
    }

    pub fn into_counterexample(mut self, direction: &Direction, tier: FloatTier) -> Counterexample {
        if self.sides.size() < MAX_SIMPLIFIED {
            self.simplify(tier, broken_law(direction, &self.instance).is_some());
        }
        self.describe(direction)
    }

    /// Gives each element the simplest value at which the rule is still wrong. One that breaks a law is at all.
    fn simplify(&mut self, tier: FloatTier, lawless: bool) {
        let counts = self.data.iter().map(|tensor| tensor.as_ref().map_or(0, |tensor| tensor.ty().elements()));
        let places: Vec<_> =
            counts.enumerate().flat_map(|(step, count)| (0..count).map(move |at| (step, at))).collect();
        for (step, at) in places {
            let Some(tensor) = self.data[step].clone() else { continue };
            let range = self.sides.steps[step].range;
            for value in values::simpler(tensor.at(at)).into_iter().filter(|value| range.contains(value.to_f64())) {
                let mut data = self.data.clone();
                data[step] = Tensor::from_fn(tensor.ty().clone(), |i| if i == at { value } else { tensor.at(i) }).ok();
                let ruling =
                    if lawless { Ruling::Broken(self.reason.clone()) } else { judge(&self.sides, tier, &data) };
                if let Ruling::Broken(reason) = ruling {
                    (self.data, self.reason) = (data, reason);
                    break;
                }
            }
        }
    }

    fn describe(&self, direction: &Direction) -> Counterexample {
        let Self { instance, sides, data, reason } = self;
        let graph = &instance.graph;
        let mut values: Vec<Tensor> = Vec::new();
        // The values before a step that fails are still worth showing.
        let _ = sides.run_with(data, |step, args| {
            values.push(step.value(args)?);
            Ok(values[values.len() - 1].clone())
        });
        let shown = |step: usize| values.get(step).map_or("an error".into(), |value| format!("{value:?}"));
        let production = &direction.production;
        let bound = production.admit(graph, instance.root, &instance.subst).unwrap_or_default();
        let named = production.variables.iter().zip(bound).skip(1).filter(|(variable, _)| !variable.name.is_empty());
        let mut names: Vec<Option<&str>> = vec![None; sides.steps.len()];
        let bindings = named.filter_map(|(variable, value)| {
            let class = match value? {
                Val::Class(class) => class,
                Val::Made(_) | Val::Index(_) => return None,
                Val::Number(number) => return Some((variable.name.clone(), number.to_string())),
                other => return Some((variable.name.clone(), other.to_attr()?.to_string())),
            };
            let step = sides.step_of(graph, class)?;
            names[step].get_or_insert(&variable.name);
            let note = match (&graph[class].data.ty, &sides.steps[step].op) {
                (buffer @ Type::Buffer(..), _) => format!(", in {buffer}"),
                _ if graph[class].data.pinned => ", pinned".into(),
                (_, Op::Input(..)) => String::new(),
                (_, op) => format!(", from `{}`", op.name()),
            };
            Some((variable.name.clone(), shown(step) + &note))
        });
        let bindings = bindings.collect();
        let program = self.program(&names).map(|program| program.to_string()).unwrap_or_default();
        Counterexample { reason: reason.clone(), bindings, left: shown(sides.left), right: shown(sides.right), program }
    }

    /// A program with the two sides as its outputs, and the data as its inputs' defaults.
    fn program(&self, names: &[Option<&str>]) -> crate::Result<Program> {
        let (mut b, mut values) = (Builder::new(), Vec::<Value>::new());
        for (number, (step, given)) in self.sides.steps.iter().zip(&self.data).enumerate() {
            let name = names[number].map_or_else(|| format!("x{number}"), String::from);
            let value = match (&step.op, given) {
                (Op::Weight(..), Some(tensor)) => b.weight(tensor.clone())?,
                (_, Some(tensor)) => {
                    // A long run of one value is written once.
                    let is_run = tensor.ty().elements() > MAX_LISTED_RUN && tensor.scalars().all(|x| x == tensor.at(0));
                    let default = if is_run { Tensor::scalar(tensor.at(0)) } else { tensor.clone() };
                    let input = b.input(&name, step.ty.dtype, default.shape())?;
                    if let Some(last) = b.inputs_mut().last_mut() {
                        last.default = Some(default);
                    }
                    if is_run { b.broadcast(input, &step.ty.shape)? } else { input }
                }
                (op, None) => b.apply(op.clone(), &step.args.iter().map(|&arg| values[arg]).collect::<Vec<_>>())?,
            };
            if names[number].is_some() && !matches!(step.op, Op::Input(..)) {
                b.name(value, &name);
            }
            values.push(value);
        }
        b.output("left", values[self.sides.left])?;
        b.output("right", values[self.sides.right])?;
        b.finish()
    }
}
