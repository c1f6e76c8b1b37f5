//! Lower bounds from landmarks, by the LM-cut method of classical planning.
//!
//! A landmark is a set of nodes of which every selection holds one. Give landmarks weights so that no node's
//! landmarks weigh more than it costs; then the weights add up to a lower bound, and what is left of a node's cost,
//! its slack, is what using it adds to that bound. Landmarks respect acyclicity, which a flow relaxation does not.

use fastrand::Rng;

use super::budget::Meter;
use super::graph::{Graph, Lists, NONE};
use super::greedy::{HEAP_STEPS, Queue};

/// Weighted landmarks. They stay valid when nodes are banned or roots are added.
#[derive(Clone, Default)]
pub struct Landmarks {
    pub sets: Lists,
    pub weight: Vec<f64>,
}

/// Landmarks being packed into the costs.
pub struct Packing {
    pub landmarks: Landmarks,
    pub bound: f64,
    /// Infinite for a node that is banned or cannot be built.
    pub slack: Vec<f64>,
}

impl Packing {
    /// No landmarks yet. A node of infinite cost is banned.
    pub fn new(costs: Vec<f64>) -> Self {
        Self { landmarks: Landmarks::default(), bound: 0.0, slack: costs }
    }

    /// Adds a landmark with `weight`, or as much as its nodes have slack for.
    pub fn add(&mut self, set: &[usize], weight: f64, meter: &mut Meter) {
        meter.charge(1 + 2 * set.len());
        let weight = set.iter().map(|&node| self.slack[node]).fold(weight, f64::min);
        if weight > 0.0 {
            self.bound += weight;
            self.landmarks.weight.push(weight);
            self.landmarks.sets.push(set.iter().copied().filter(|&node| self.slack[node].is_finite()));
            for &node in set.iter().filter(|_| weight.is_finite()) {
                self.slack[node] -= weight;
            }
        }
    }

    /// Adds `old` with their weights times `scale`, leaving out a random fraction `dropped` of them.
    pub fn inherit(&mut self, old: &Landmarks, dropped: f64, scale: f64, random: &mut Rng, meter: &mut Meter) {
        for (index, weight) in old.weight.iter().enumerate() {
            if random.f64() >= dropped {
                self.add(&old.sets[index], weight * scale, meter);
            }
        }
    }

    /// Adds landmarks until the roots can be built from nodes with no slack, the bound reaches `goal`, or the meter
    /// reaches `stop`. `salt` breaks ties. Returns the height of each class under the slacks.
    pub fn complete(
        &mut self,
        graph: &Graph,
        roots: &[usize],
        goal: f64,
        salt: u64,
        stop: u64,
        meter: &mut Meter,
    ) -> Vec<f64> {
        let mut heights = Heights::new(graph, &self.slack, salt, meter);
        for (slack, &support) in self.slack.iter_mut().zip(&heights.support) {
            if support == UNBUILT {
                *slack = f64::INFINITY;
            }
        }
        if roots.iter().any(|&root| heights.of[root].is_infinite()) {
            self.bound = f64::INFINITY;
        }
        let mut cutter = Cutter::new(graph);
        while self.bound < goal && !meter.reached(stop) {
            meter.charge(roots.len());
            let Some(root) = heights.tallest(roots).filter(|&root| heights.of[root] > 0.0) else { break };
            let cut = cutter.cut(graph, &self.slack, &heights, root, meter);
            self.add(cut, f64::INFINITY, meter);
            heights.lower(graph, &self.slack, cut, meter);
        }
        heights.of
    }
}

/// For each class, the cost of the dearest path below it, at its least over all the ways to build the class.
pub fn heights(graph: &Graph, meter: &mut Meter) -> Vec<f64> {
    Heights::new(graph, &graph.cost, 0, meter).of
}

/// The support of a node that has an unbuildable child.
const UNBUILT: usize = NONE - 1;

struct Heights {
    of: Vec<f64>,
    /// The tallest child of each node: [`NONE`] for a leaf, or [`UNBUILT`].
    support: Vec<usize>,
    salt: u64,
    queue: Queue,
}

impl Heights {
    fn new(graph: &Graph, slack: &[f64], salt: u64, meter: &mut Meter) -> Self {
        let (of, support) = (vec![f64::INFINITY; graph.classes()], vec![UNBUILT; graph.nodes()]);
        let mut heights = Self { of, support, salt, queue: Queue::default() };
        let mut waiting: Vec<_> = (0..graph.nodes()).map(|node| graph.children[node].len()).collect();
        meter.charge(graph.size());
        for node in (0..graph.nodes()).filter(|&node| waiting[node] == 0) {
            heights.update(graph, slack, node, meter);
        }
        while let Some(class) = heights.pop() {
            for &user in &graph.users[class] {
                waiting[user] -= 1;
                if waiting[user] == 0 && slack[user].is_finite() {
                    heights.update(graph, slack, user, meter);
                }
            }
        }
        heights
    }

    /// Catches up with a fall in the slack of `nodes`.
    fn lower(&mut self, graph: &Graph, slack: &[f64], nodes: &[usize], meter: &mut Meter) {
        for &node in nodes {
            self.update(graph, slack, node, meter);
        }
        while let Some(class) = self.pop() {
            meter.charge(graph.users[class].len());
            for &user in &graph.users[class] {
                if self.support[user] == class {
                    self.update(graph, slack, user, meter);
                }
            }
        }
    }

    fn pop(&mut self) -> Option<usize> {
        let of = &self.of;
        std::iter::from_fn(|| self.queue.pop()).find(|&(height, class)| height == of[class]).map(|(_, class)| class)
    }

    fn update(&mut self, graph: &Graph, slack: &[f64], node: usize, meter: &mut Meter) {
        meter.charge(2 + graph.children[node].len());
        let support = self.tallest(&graph.children[node]);
        self.support[node] = support.unwrap_or(NONE);
        let (class, height) = (graph.owner[node], slack[node] + support.map_or(0.0, |child| self.of[child]));
        if height < self.of[class] {
            self.of[class] = height;
            self.queue.push(height, class);
            meter.charge(HEAP_STEPS);
        }
    }

    fn tallest(&self, classes: &[usize]) -> Option<usize> {
        let shuffled = |class: usize| (class as u64 + 1).wrapping_mul(self.salt | 1);
        classes.iter().copied().max_by_key(|&class| (self.of[class].to_bits(), shuffled(class)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// Known, or not yet doubted, to be buildable without the zone.
    Outside,
    Zone,
    Doubted,
}

/// Scratch space for finding one landmark after another.
struct Cutter {
    mark: Vec<Mark>,
    /// The zone, then the doubted classes.
    marked: Vec<usize>,
    /// For a node of a marked class, how many of its children are marked.
    waiting: Vec<usize>,
    ready: Vec<usize>,
    cut: Vec<usize>,
}

impl Cutter {
    fn new(graph: &Graph) -> Self {
        let (mark, waiting) = (vec![Mark::Outside; graph.classes()], vec![0; graph.nodes()]);
        Self { mark, marked: Vec::new(), waiting, ready: Vec::new(), cut: Vec::new() }
    }

    /// A landmark whose nodes all have slack. The zone is `root` and the tallest classes that it reaches through
    /// nodes with no slack. Some class of the zone is built first, by a node that needs nothing from the zone.
    fn cut(&mut self, graph: &Graph, slack: &[f64], heights: &Heights, root: usize, meter: &mut Meter) -> &[usize] {
        let Self { mark, marked, waiting, ready, cut } = self;
        marked.drain(..).for_each(|class| mark[class] = Mark::Outside);
        let in_zone = |mark: &[Mark], node: usize| graph.children[node].iter().any(|&child| mark[child] == Mark::Zone);
        marked.push(root);
        mark[root] = Mark::Zone;
        let mut next = 0;
        while let Some(&class) = marked.get(next) {
            next += 1;
            meter.charge(graph.members[class].len());
            for &node in &graph.members[class] {
                // The class is at least as tall as the root, so a node with no slack is not a leaf.
                if slack[node] == 0.0 && !in_zone(mark, node) {
                    mark[heights.support[node]] = Mark::Zone;
                    marked.push(heights.support[node]);
                }
            }
        }
        // A class shorter than the root can be built without the zone. Of the others, that has to be shown.
        next = 0;
        while let Some(&class) = marked.get(next) {
            next += 1;
            for &node in &graph.members[class] {
                meter.charge(2 + 2 * graph.children[node].len());
                if slack[node].is_infinite() || in_zone(mark, node) {
                    waiting[node] = NONE;
                    continue;
                }
                waiting[node] = 0;
                for &child in graph.children[node].iter().filter(|&&child| heights.of[child] >= heights.of[root]) {
                    waiting[node] += 1;
                    if std::mem::replace(&mut mark[child], Mark::Doubted) == Mark::Outside {
                        marked.push(child);
                    }
                }
                if waiting[node] == 0 {
                    ready.push(node);
                }
            }
        }
        cut.clear();
        while let Some(node) = ready.pop() {
            let class = graph.owner[node];
            match mark[class] {
                Mark::Zone => cut.push(node),
                Mark::Outside => {}
                Mark::Doubted => {
                    mark[class] = Mark::Outside;
                    meter.charge(graph.users[class].len());
                    for &user in graph.users[class].iter().filter(|&&user| mark[graph.owner[user]] != Mark::Outside) {
                        waiting[user] -= 1;
                        if waiting[user] == 0 {
                            ready.push(user);
                        }
                    }
                }
            }
        }
        cut
    }
}
