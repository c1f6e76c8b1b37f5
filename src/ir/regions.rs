//! A program as a tree of straight-line regions, each of which gets an e-graph of its own.
//!
//! Values cross between regions in slots. Every output of a region is a slot with memory of its own,
//! so a loop owns what it carries, and a body owns what it yields.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Control, NodeKind, Op, Program, TensorType, Value, Values};

/// A tensor that is stored between regions. The program's inputs are the first slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct RegionNode {
    /// `Op::Input(n, _)` is the region's `inputs[n]`.
    pub op: Op,
    /// Earlier nodes of the region.
    pub args: Vec<usize>,
    pub ty: TensorType,
    /// The value of the program that this computes.
    pub source: Value,
}

/// Straight-line code with no dead nodes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Region {
    pub nodes: Vec<RegionNode>,
    pub inputs: Vec<Slot>,
    /// The node written to each slot. A node may fill several slots, and may be a leaf.
    pub outputs: Vec<(usize, Slot)>,
    /// How often the region is taken to run, for costing.
    pub trips: u64,
    /// What is known of the values of each of the program's weights.
    pub weights: Arc<[Values]>,
}

/// The trip count at which a loop is costed when its own is not known.
pub(crate) const ASSUMED_TRIPS: u64 = 32;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Runs the region with this number.
    Region(usize),
    /// Each branch ends with a region that writes the same `results`.
    If { condition: Slot, branches: [Vec<Step>; 2], results: Vec<Slot> },
    /// The region before writes `carried`. The body reads them and ends with a region that writes
    /// `next`, which then become `carried`. After the loop, `carried` holds its results.
    Loop {
        count: Option<Slot>,
        condition: Option<Slot>,
        counter: Slot,
        carried: Vec<Slot>,
        next: Vec<Slot>,
        body: Vec<Step>,
    },
}

/// A whole program, cut into regions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub regions: Vec<Region>,
    pub steps: Vec<Step>,
    /// The type of each slot, and the value of the program that it holds.
    pub slots: Vec<(TensorType, Option<Value>)>,
    /// One slot for each output, all written by the last region.
    pub outputs: Vec<Slot>,
}

impl Function {
    /// `program` must be static.
    pub fn new(program: &Program) -> Self {
        let results: Vec<Value> = program.outputs.iter().map(|&(_, value)| value).collect();
        let needed = program.needed(results.iter().copied());
        let mut cutter = Cutter {
            program,
            function: Self::default(),
            members: FxHashMap::default(),
            held: FxHashMap::default(),
            owner: FxHashMap::default(),
        };
        cutter.function.slots = program.inputs.iter().map(|input| (input.ty.clone(), None)).collect();
        for (index, node) in program.nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
            cutter.members.entry(node.scope).or_default().push(Value(index as u32));
        }
        let outputs = cutter.fresh(&results);
        cutter.function.steps = cutter.body(0, &results, &outputs, 1);
        cutter.function.outputs = outputs;
        cutter.function.regions.iter_mut().for_each(Region::prune);
        let weights: Arc<[Values]> = program.weights.iter().map(Values::of_tensor).collect();
        for region in &mut cutter.function.regions {
            region.weights = weights.clone();
        }
        cutter.function
    }
}

impl Region {
    /// Drops the nodes and inputs that no output needs.
    fn prune(&mut self) {
        let mut live = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|&(node, _)| live[node] = true);
        for node in (0..self.nodes.len()).rev() {
            if live[node] {
                self.nodes[node].args.iter().for_each(|&arg| live[arg] = true);
            }
        }
        let (nodes, inputs) = (std::mem::take(&mut self.nodes), std::mem::take(&mut self.inputs));
        let mut moved = vec![0; nodes.len()];
        for (old, mut node) in nodes.into_iter().enumerate().filter(|&(old, _)| live[old]) {
            node.args.iter_mut().for_each(|arg| *arg = moved[*arg]);
            if let Op::Input(number, _) = &mut node.op {
                self.inputs.push(inputs[*number]);
                *number = self.inputs.len() - 1;
            }
            moved[old] = self.nodes.len();
            self.nodes.push(node);
        }
        self.outputs.iter_mut().for_each(|(node, _)| *node = moved[*node]);
    }
}

struct Cutter<'a> {
    program: &'a Program,
    function: Function,
    /// The needed nodes of each scope, in order.
    members: FxHashMap<usize, Vec<Value>>,
    /// The slot from which later regions read a value.
    held: FxHashMap<Value, Slot>,
    /// The region and node that compute a value.
    owner: FxHashMap<Value, (usize, usize)>,
}

/// A region being filled, and where the values that it has seen are in it.
struct Open {
    region: usize,
    seen: FxHashMap<Value, usize>,
}

impl Cutter<'_> {
    fn fresh(&mut self, values: &[Value]) -> Vec<Slot> {
        let slots = &mut self.function.slots;
        let first = slots.len();
        slots.extend(values.iter().map(|&value| (self.program.node(value).ty.clone(), Some(value))));
        (first..slots.len()).map(Slot).collect()
    }

    fn open(&mut self, steps: &mut Vec<Step>, trips: u64) -> Open {
        steps.push(Step::Region(self.function.regions.len()));
        self.function.regions.push(Region { trips, ..Region::default() });
        Open { region: self.function.regions.len() - 1, seen: FxHashMap::default() }
    }

    /// The steps of `scope`, which end by writing `results` to `slots`.
    fn body(&mut self, scope: usize, results: &[Value], slots: &[Slot], trips: u64) -> Vec<Step> {
        let program = self.program;
        let mut steps = Vec::new();
        let mut open = self.open(&mut steps, trips);
        let mut produced = FxHashMap::<Value, Vec<Slot>>::default();
        for value in self.members.remove(&scope).unwrap_or_default() {
            let node = program.node(value);
            match &node.kind {
                // Leaves and views are free, so each region that uses one has its own.
                NodeKind::Op(op) if op.is_leaf() || matches!(op, Op::View(_)) => {}
                NodeKind::Op(op) => {
                    let args = node.args.iter().map(|&arg| self.read(&mut open, arg)).collect();
                    let at = self.add(&mut open, op.clone(), args, value);
                    self.owner.insert(value, (open.region, at));
                }
                NodeKind::Param | NodeKind::Sized(_) => {}
                NodeKind::Control(number) => {
                    let (step, results) = self.control(&mut open, &program.controls[*number], trips);
                    steps.push(step);
                    produced.insert(value, results);
                    open = self.open(&mut steps, trips);
                }
                NodeKind::Result(number) => drop(self.held.insert(value, produced[&node.args[0]][*number])),
            }
        }
        self.write(&mut open, results, slots);
        steps
    }

    /// The step for `control`, and the slots of its results.
    fn control(&mut self, open: &mut Open, control: &Control, trips: u64) -> (Step, Vec<Slot>) {
        match control {
            Control::If { condition, branches } => {
                let condition = self.store(open, &[*condition])[0];
                let results = self.fresh(&branches[0].1);
                let branches = branches.each_ref().map(|(scope, values)| self.body(*scope, values, &results, trips));
                (Step::If { condition, branches, results: results.clone() }, results)
            }
            Control::Loop { scope, count, condition, counter, initial, params, next: values } => {
                let inner = match count.map(|count| &self.program.node(count).kind) {
                    Some(NodeKind::Op(Op::Literal(count, _))) if condition.is_none() => count.to_int().max(1) as u64,
                    _ => ASSUMED_TRIPS,
                };
                let count = count.map(|count| self.store(open, &[count])[0]);
                let (carried, next) = (self.store(open, initial), self.fresh(values));
                let slot = self.fresh(&[*counter])[0];
                self.held.insert(*counter, slot);
                self.held.extend(params.iter().copied().zip(carried.iter().copied()));
                let body = self.body(*scope, values, &next, trips.saturating_mul(inner));
                let condition = condition.map(|number| carried[number]);
                (Step::Loop { count, condition, counter: slot, carried: carried.clone(), next, body }, carried)
            }
        }
    }

    fn store(&mut self, open: &mut Open, values: &[Value]) -> Vec<Slot> {
        let slots = self.fresh(values);
        self.write(open, values, &slots);
        slots
    }

    fn write(&mut self, open: &mut Open, values: &[Value], slots: &[Slot]) {
        for (&value, &slot) in values.iter().zip(slots) {
            let node = self.read(open, value);
            self.function.regions[open.region].outputs.push((node, slot));
        }
    }

    fn add(&mut self, open: &mut Open, op: Op, args: Vec<usize>, source: Value) -> usize {
        let nodes = &mut self.function.regions[open.region].nodes;
        nodes.push(RegionNode { op, args, ty: self.program.node(source).ty.clone(), source });
        open.seen.insert(source, nodes.len() - 1);
        nodes.len() - 1
    }

    /// The node of the open region that has `value`.
    fn read(&mut self, open: &mut Open, value: Value) -> usize {
        let program = self.program;
        let mut views = Vec::new();
        let mut base = value;
        while let (NodeKind::Op(view @ Op::View(_)), None) = (&program.node(base).kind, open.seen.get(&base)) {
            views.push((view, base));
            base = program.node(base).args[0];
        }
        let at = match (open.seen.get(&base), &program.node(base).kind) {
            (Some(&at), _) => at,
            (None, NodeKind::Op(Op::Input(number, _))) => self.input(open, Slot(*number), base),
            (None, NodeKind::Op(op)) if op.is_leaf() => self.add(open, op.clone(), Vec::new(), base),
            (None, _) => {
                let slot = self.export(base);
                self.input(open, slot, base)
            }
        };
        views.into_iter().rev().fold(at, |at, (view, source)| self.add(open, view.clone(), vec![at], source))
    }

    fn input(&mut self, open: &mut Open, slot: Slot, value: Value) -> usize {
        let inputs = &mut self.function.regions[open.region].inputs;
        inputs.push(slot);
        let op = Op::Input(inputs.len() - 1, self.program.node(value).ty.clone());
        self.add(open, op, Vec::new(), value)
    }

    /// The slot of a value from an earlier region, which is made to write it if it does not yet.
    fn export(&mut self, value: Value) -> Slot {
        if let Some(&slot) = self.held.get(&value) {
            return slot;
        }
        let (slot, (region, node)) = (self.fresh(&[value])[0], self.owner[&value]);
        self.function.regions[region].outputs.push((node, slot));
        self.held.insert(value, slot);
        slot
    }
}
