//! What the cost model thinks of single operations, before any kernel is built.
//!
//! The model is shown the least that an operation adds to a kernel: its arithmetic on full vectors, or the bytes of
//! a weight. Such an estimate never chooses a kernel. It says which algebra is worth building kernels for.

use std::ops::AddAssign;

use super::ways::{Way, products};
use super::{Prepared, Pricer, Term};
use crate::cost::KernelFeatures;
use crate::extract::{self, Budget, Problem};
use crate::ir::Op;
use crate::kernel::body::{binary_weight, unary_weight};
use crate::kernel::profile::Items;
use crate::saturate::ClassId;

/// The share of the mean operation's estimate by which the written way is preferred, to settle ties.
const TIE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub cost: f64,
    /// The elements and vectors of products that it handles, which says how much of a kernel it is under any model.
    pub size: f64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.size += other.size;
    }
}

/// An estimate for each way of each class, in the order of [`Prepared::ways`].
pub(super) struct Estimates {
    all: Vec<smallvec::SmallVec<[Estimate; 2]>>,
}

impl Estimates {
    pub fn new(region: &Prepared, pricer: &Pricer<'_>) -> Self {
        let (profile, mut all) = (pricer.profile, Vec::new());
        let workers = profile.workers as f64;
        let idle = KernelFeatures { items: workers, parallelism: workers, stages: 1.0, ..KernelFeatures::default() };
        let base = pricer.ask(&idle);
        // `max` also takes a NaN to 0: a model need not make sense of a kernel that does so little.
        let cost = |features: &KernelFeatures| (pricer.ask(features) - base).max(0.0).min(f32::MAX.into());
        for (id, ways) in region.ways.iter().enumerate() {
            let estimate = |&way: &Way| {
                let mut features = idle.clone();
                let size = count(region, pricer, ClassId(id), way, &mut features);
                Estimate { cost: cost(&features), size }
            };
            all.push(ways.iter().map(estimate).collect());
        }
        Self { all }
    }

    pub fn of(&self, region: &Prepared, class: ClassId, way: Way) -> Estimate {
        let place = region.ways[class.0].iter().position(|&other| other == way);
        place.map_or_else(Estimate::default, |place| self.all[class.0][place])
    }

    /// The term with the least estimate, each value counted once. It finds rewrites that only pay together.
    /// Ties stay as `written`.
    pub fn cheapest_term(&self, region: &Prepared, written: &Term) -> Option<Term> {
        let total: f64 = written.needed.iter().map(|&class| self.of(region, class, written.ways[class.0]).cost).sum();
        let tie = (TIE * total / written.needed.len() as f64).max(f64::MIN_POSITIVE);
        let (mut problem, mut nodes) = (Problem::new(), Vec::new());
        region.ways.iter().for_each(|_| _ = problem.add_class());
        for (id, ways) in region.ways.iter().enumerate() {
            for (&way, estimate) in ways.iter().zip(&self.all[id]) {
                let mut cost = estimate.cost;
                if !written.is_needed[id] || written.ways[id] != way {
                    cost += tie;
                }
                let args = way.args(&region.space, ClassId(id)).iter().map(|arg| extract::ClassId(arg.0));
                problem.add_node(extract::ClassId(id), cost, args);
                nodes.push(way);
            }
            if region.is_output[id] {
                problem.add_root(extract::ClassId(id));
            }
        }
        // Nodes are numbered as they were added.
        let mut start = Vec::new();
        let mut first = 0;
        for (ways, own) in region.ways.iter().zip(&written.ways) {
            start.extend(ways.iter().position(|way| way == own).map(|place| extract::NodeId(first + place)));
            first += ways.len();
        }
        let solution = problem.solve_from(&Budget::default().work(region.limits.term_work), &[start]).ok()?;
        let chosen = |id: usize| Some(nodes[solution.choice(extract::ClassId(id))?.index()]);
        Some(Term::new(region, &(0..region.ways.len()).map(chosen).collect::<Vec<_>>()))
    }
}

/// Adds to `features` the least that getting `class` by `way` takes. Returns its size.
fn count(region: &Prepared, pricer: &Pricer<'_>, class: ClassId, way: Way, features: &mut KernelFeatures) -> f64 {
    let (space, profile, costs) = (&region.space, pricer.profile, &pricer.profile.costs);
    let ty = &space.classes[class.0].ty;
    let elements = ty.elements() as f64;
    let operands: f64 = way.args(space, class).iter().map(|arg| space.classes[arg.0].ty.elements() as f64).sum();
    let mut read = |bytes: f64| {
        features.bytes_read = bytes;
        features.traffic = [0.0, bytes * (1.0 - costs.least_missed), bytes * costs.least_missed];
    };
    let Some(recipe) = way.recipe(space, class) else {
        match way {
            _ if space.classes[class.0].constant.is_some() => return 0.0,
            Way::Folded => read(region.statics.shipped_bytes(space, class) as f64),
            _ => read(2.0 * ty.bytes() as f64),
        }
        return elements;
    };
    let (flops, vector_ops) = match &recipe.op {
        Op::Input(..) | Op::Weight(..) => {
            read(region.statics.shipped_bytes(space, class) as f64);
            return elements;
        }
        Op::View(_) | Op::Literal(..) | Op::Iota(_) | Op::Pin => (0.0, 0.0),
        Op::Contract(_) => {
            let products = products(space, recipe);
            features.flops = 2.0 * products;
            features.vector_ops = elements * costs.store;
            match profile.forms.items {
                Items::Boxes => features.tile_ops = products * super::stored::tile_share(space, recipe),
                _ => features.vector_ops += products,
            }
            return elements + products / profile.lanes(ty.dtype) as f64;
        }
        Op::Reduce(..) | Op::ArgReduce { .. } | Op::Scan(..) => {
            (features.flops, features.vector_ops) = (operands, operands * (1.0 + costs.load));
            return operands;
        }
        Op::Unary(op) => (elements, elements * unary_weight(*op)),
        Op::Binary(op) => (elements, elements * binary_weight(*op)),
        Op::Select => (elements, elements),
        Op::Cast(_) | Op::Pad(_) | Op::Concat(_) | Op::Gather(_) => (0.0, elements),
        Op::Update { .. } => (0.0, space.classes[recipe.args[2].0].ty.elements() as f64 * costs.store),
    };
    (features.flops, features.vector_ops) = (flops, vector_ops);
    elements
}
