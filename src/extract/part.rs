//! One independent part of a reduced problem, and how its effort is shared among the methods.
//!
//! A part always holds a valid selection and a true bound. Each round doubles the effort, so no method has to be
//! picked in advance, and a part that is proved optimal takes no more.

use super::branch::{Context, Search};
use super::budget::Meter;
use super::graph::{Graph, Selection};
use super::layer::Side;
use super::reduce::Reduced;
use super::sweep::Sweep;
use super::{greedy, landmarks, local};

/// The relative rounding error allowed in a bound.
pub const TOLERANCE: f64 = 1e-9;
/// The steps of the set-up's sweep, and of each other method in the first round, for each item of the graph.
const FIRST_SWEEP: u64 = 64;
const FIRST_EFFORT: u64 = 8;
/// Each sweep takes this many times the steps of the last.
const SWEEP_GROWTH: u64 = 8;
/// While the sweep has the best bound, it may take this many times the effort of another method.
const LEADER_SHARE: u64 = 64;

/// The unit, if any, of which every cost is a multiple. A bound can be rounded up to it.
#[derive(Clone, Copy)]
pub struct Precision {
    unit: f64,
}

impl Precision {
    /// Looks for whole multiples of 1, 0.1, … 0.000001.
    fn of(costs: &[f64]) -> Self {
        let common_unit = |scale: f64| {
            let divisor = costs.iter().map(|cost| cost * scale).try_fold(0, |divisor, scaled| {
                let whole = scaled < 1e12 && (scaled - scaled.round()).abs() <= scaled * 1e-14;
                whole.then(|| num_integer::gcd(divisor, scaled.round() as u64))
            });
            Some(divisor? as f64 / scale)
        };
        Self { unit: [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6].into_iter().find_map(common_unit).unwrap_or(0.0) }
    }

    /// The least bound that proves `cost` optimal.
    pub fn proof_of(self, cost: f64) -> f64 {
        (cost * (1.0 + TOLERANCE) - self.unit).min(cost * (1.0 - TOLERANCE))
    }
}

pub struct Part {
    graph: Graph,
    recipe: Vec<usize>,
    component: Vec<usize>,
    heights: Vec<f64>,
    precision: Precision,
    best: Selection,
    /// Absent if the solve was stopped before it could be planned.
    sweep: Option<Sweep>,
    /// The steps of the next sweep, if a longer one could help.
    sweep_steps: Option<u64>,
    sweep_bound: f64,
    search: Search,
    effort: u64,
    random: fastrand::Rng,
}

impl Part {
    /// Finds a first selection and bound in near-linear time, or `None` if a root cannot be built.
    pub fn new(Reduced { graph, recipe }: Reduced, meter: &mut Meter) -> Option<Self> {
        let greedy = greedy::by_tree_cost(&graph, meter);
        let (component, heights) = (graph.components(), landmarks::heights(&graph, meter));
        let mut part = Self {
            best: graph.select(&greedy.choice)?,
            precision: Precision::of(&graph.cost),
            sweep: (!meter.exhausted()).then(|| Sweep::new(&graph, &component, &greedy, meter)),
            sweep_steps: None,
            sweep_bound: graph.roots.iter().map(|&root| heights[root]).fold(0.0, f64::max),
            search: Search::new(&graph),
            effort: FIRST_EFFORT * graph.size() as u64,
            random: fastrand::Rng::with_seed(0),
            graph,
            recipe,
            component,
            heights,
        };
        part.sweep(FIRST_SWEEP * part.graph.size() as u64, meter);
        if !part.is_proved() && !meter.exhausted() {
            let shared = greedy::by_dag_cost(&part.graph, &part.graph.cost, meter);
            for choice in [greedy.choice, shared.choice] {
                let found = local::descend(&part.graph, &part.component, choice, meter);
                part.best.improve(found);
            }
        }
        Some(part)
    }

    pub fn is_proved(&self) -> bool {
        self.sweep_bound.max(self.search.bound()) >= self.precision.proof_of(self.best.cost)
    }

    pub fn bound(&self) -> f64 {
        if self.is_proved() { self.best.cost } else { self.sweep_bound.max(self.search.bound()) }
    }

    /// The recipes of the best selection.
    pub fn recipes(&self) -> impl Iterator<Item = usize> {
        self.best.nodes.iter().map(|&node| self.recipe[node])
    }

    pub fn size(&self) -> usize {
        self.graph.size()
    }

    /// Gives each method one turn. `allowance` is this part's share of the steps left.
    pub fn round(&mut self, allowance: u64, meter: &mut Meter) {
        let leading = self.sweep_bound >= self.search.bound();
        let share = if leading { self.effort.saturating_mul(LEADER_SHARE) } else { self.effort / 2 };
        if let Some(steps) = self.sweep_steps.filter(|&steps| steps <= share) {
            // A pass cannot be resumed, so the last one takes all that fits, leaving a margin to finish in.
            let most = allowance / 3 * 2;
            let last = steps > most || (leading && steps.saturating_mul(SWEEP_GROWTH / 2) > most);
            if most > steps / SWEEP_GROWTH {
                self.sweep(if last { most } else { steps }, meter);
            }
            self.sweep_steps.take_if(|_| last);
        }
        if self.is_proved() {
            return;
        }
        let Self { graph, component, precision, best, search, effort, random, .. } = self;
        let mut context = Context { graph, component, precision: *precision, best, random };
        search.tighten(&mut context, meter.after(*effort), meter);
        if search.bound() < context.goal() {
            local::wander(graph, component, context.best, search.bound(), context.random, meter.after(*effort), meter);
            search.explore(&mut context, meter.after(*effort), meter);
        }
        *effort = effort.saturating_mul(2);
    }

    fn sweep(&mut self, steps: u64, meter: &mut Meter) {
        self.sweep_steps = None;
        let mut run = |side, steps| self.sweep.as_ref()?.run(&self.graph, &self.heights, side, steps, meter);
        let Some(lower) = run(Side::Lower, steps) else { return };
        self.sweep_bound = self.sweep_bound.max(lower.cost);
        if lower.exact {
            return self.best.improve(self.graph.select(&lower.choice));
        }
        // A good selection takes far fewer states than a good bound.
        let Some(upper) = run(Side::Upper, steps / 4) else { return };
        self.best.improve(self.graph.select(&upper.choice));
        self.sweep_steps = (lower.crowded || upper.crowded).then(|| steps.saturating_mul(SWEEP_GROWTH));
    }
}
