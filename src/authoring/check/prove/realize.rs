//! From a solver's model to an instance that the reference engine can run.

use std::io;
use std::rc::Rc;

use egg::{Id, Subst, Var};

use super::case::Sides;
use super::elements::Elements;
use super::formula::Expr;
use super::goals::Goal;
use super::solver::{Model, Solver};
use super::tensor::{Kind, Operation, Tensor};
use crate::authoring::check::instance::Instance;
use crate::ir::{self, IndexMap, Op, Padding, Scalar, TensorType, row_major};
use crate::rules::analysis::{Analyzer, Graph};
use crate::rules::attr::Attr;
use crate::rules::interval::Interval;
use crate::rules::lang::{Head, Node};
use crate::rules::rewrite::Production;
use crate::rules::term::Term;

/// The solver is asked for a model whose extents exceed 1 by each of these in all, the least first.
const EXTENT_BUDGETS: [usize; 6] = [0, 4, 64, 1 << 12, 1 << 18, 1 << 24];
/// The most elements of a tensor in a counterexample.
const MAX_ELEMENTS: usize = (1 << 24) + 1;
/// How many ways to make some variables weights are tried, for guards that ask which are static.
const MAX_WEIGHT_SETS: usize = 32;

/// An instance, and the data of each of its inputs and weights by its number.
pub(in crate::authoring::check) type Candidate = (Instance, Vec<Option<ir::Tensor>>);

/// An instance on which the rule fires and, as far as the encoding knows, `goal` holds.
pub(super) fn realize(
    solver: &mut Solver,
    production: &Production,
    sides: &Sides,
    elements: &Elements<'_>,
    goal: &Goal,
) -> io::Result<Option<Candidate>> {
    let (f, parts) = (elements.f, sides.left.parts());
    let mut extents: Vec<Expr> = Vec::new();
    let mut wanted: Vec<Expr> = Vec::new();
    for part in &parts {
        extents.extend(&part.shape);
        match &part.kind {
            Kind::Data { dead, .. } => wanted.extend(dead.iter().flatten()),
            Kind::Constant { value, .. } => wanted.extend(elements.parts(*value)),
            Kind::Apply(Operation::Pad(padding), _) => {
                wanted.extend(padding.edges.iter().flat_map(|&(before, after)| [before, after]));
                wanted.extend(elements.parts(padding.fill));
            }
            Kind::Iota | Kind::Apply(..) => {}
        }
    }
    let extents: Vec<Expr> = indexmap::IndexSet::<Expr>::from_iter(extents).into_iter().collect();
    wanted.extend(&extents);
    wanted.extend(goal.reads.iter().flat_map(|read| [read.index.clone(), elements.parts(read.element)].concat()));
    let beyond_one = |&extent: &Expr| f.ite(f.less(f.int(1), extent), f.sub(extent, f.int(1)), f.int(0));
    let size = extents.iter().map(beyond_one).fold(f.int(0), |sum, part| f.add(sum, part));
    let budgets = if f.known_int(size).is_some() { &[usize::MAX][..] } else { &EXTENT_BUDGETS };
    for &budget in budgets {
        if let Some(model) = solver.model(f, f.and([goal.occurs, f.at_most(size, f.count(budget))]), &wanted)? {
            let realizer = |weights| Realizer {
                model: &model,
                elements,
                goal,
                weights,
                graph: Graph::new(Analyzer { importing: true, ..Analyzer::default() }),
                subst: Subst::default(),
                data: vec![None; production.variables.len()],
            };
            let leaves = parts.iter().filter(|part| matches!(part.kind, Kind::Data { .. })).count() as u32;
            let mut sets = 0..2usize.saturating_pow(leaves).min(MAX_WEIGHT_SETS);
            return Ok(sets.find_map(|weights| realizer(weights).instance(production, &sides.left)));
        }
    }
    Ok(None)
}

struct Realizer<'a> {
    model: &'a Model,
    elements: &'a Elements<'a>,
    goal: &'a Goal,
    /// A bit for each variable still to come, set if it is to be a weight.
    weights: usize,
    graph: Graph,
    subst: Subst,
    data: Vec<Option<ir::Tensor>>,
}

impl Realizer<'_> {
    fn instance(mut self, production: &Production, left: &Rc<Tensor>) -> Option<Candidate> {
        let root = self.term(&production.left, left)?;
        self.graph.rebuild();
        Some((Instance::new(production, self.graph, root, self.subst).ok()?, self.data))
    }

    fn counts(&self, exprs: &[Expr]) -> Option<Vec<usize>> {
        exprs.iter().map(|&expr| self.model.count(expr)).collect()
    }

    /// The class of `tensor`, which matched `term`.
    fn term(&mut self, term: &Term, tensor: &Rc<Tensor>) -> Option<Id> {
        let ty = TensorType::new(tensor.dtype, self.counts(&tensor.shape)?).ok()?;
        if ty.shape.iter().map(|&extent| extent.max(1)).product::<usize>() > MAX_ELEMENTS {
            return None;
        }
        let (Term::Node(head, children), Kind::Apply(operation, operands)) = (term, &tensor.kind) else {
            let &Term::Var(var) = term else { return None };
            let name = Var::from_u32(var as u32);
            let id = self.subst.get(name).copied().or_else(|| self.leaf(tensor, ty))?;
            self.subst.insert(name, id);
            return Some(id);
        };
        let op = match operation {
            Operation::Plain(op) => op.clone(),
            Operation::View(map) => Op::View(map.known(&|extent| self.model.count(extent))?),
            Operation::Pad(padding) => {
                let edges = padding.edges.iter().map(|edges| self.model.count(edges.0).zip(self.model.count(edges.1)));
                Op::Pad(Padding {
                    edges: edges.collect::<Option<_>>()?,
                    fill: self.elements.value(padding.fill, self.model)?,
                })
            }
        };
        let mut ids = Vec::new();
        for (child, attr) in children.iter().zip(Head::of(&op)?.1) {
            ids.push(self.graph.add(Node::Attr(attr)));
            if let &Term::Var(var) = child {
                self.subst.insert(Var::from_u32(var as u32), ids[ids.len() - 1]);
            }
        }
        for (child, operand) in children[head.attributes()..].iter().zip(operands) {
            ids.push(self.term(child, operand)?);
        }
        self.add(*head, ids)
    }

    fn add(&mut self, head: Head, children: Vec<Id>) -> Option<Id> {
        let node = Node::new(head, children);
        node.infer(|child| &self.graph[child].data.ty).ok()?;
        Some(self.graph.add(node))
    }

    fn leaf(&mut self, tensor: &Tensor, ty: TensorType) -> Option<Id> {
        let (var, dead) = match &tensor.kind {
            Kind::Data { var, dead } => (*var, dead.as_deref().unwrap_or_default()),
            Kind::Constant { value, .. } => {
                let literal = Op::Literal(self.elements.value(*value, self.model)?, ty.shape);
                return Some(self.graph.add(Node::Leaf(literal.into())));
            }
            Kind::Iota => return Some(self.graph.add(Node::Leaf(Op::Iota(ty.elements()).into()))),
            Kind::Apply(..) => return None,
        };
        let mut live = ty.clone();
        for (extent, &is_dead) in live.shape.iter_mut().zip(dead) {
            *extent = if self.model.truth(is_dead)? { 1 } else { *extent };
        }
        let values = self.values(var, &live)?;
        let range = Interval::of_data(&values);
        self.data[var] = Some(values);
        let leaf = if self.weights & 1 == 1 { Op::Weight } else { Op::Input };
        self.weights >>= 1;
        let map = IndexMap::broadcast(&live.shape, &ty.shape).ok().filter(|_| live != ty);
        let id = self.graph.add(Node::Leaf(leaf(var, live).into()));
        self.graph[id].data.range = range;
        let Some(map) = map else { return Some(id) };
        let map = self.graph.add(Node::Attr(Attr::Map(map.into())));
        self.add(Head::View, vec![map, id])
    }

    /// A variable's data. The elements that the goal does not read repeat one that it does.
    fn values(&self, var: usize, ty: &TensorType) -> Option<ir::Tensor> {
        let mut read: Vec<(usize, Scalar)> = Vec::new();
        for found in self.goal.reads.iter().filter(|read| read.var == var) {
            let inside = |index: &Vec<usize>| index.iter().zip(&ty.shape).all(|(at, extent)| at < extent);
            let Some(index) = self.counts(&found.index).filter(inside) else { continue };
            let position = index.iter().zip(row_major(&ty.shape)).map(|(at, stride)| at * stride as usize).sum();
            read.push((position, self.elements.value(found.element, self.model)?));
        }
        let other = read.first().map_or(Scalar::from_int(ty.dtype, 0), |&(_, value)| value);
        ir::Tensor::from_fn(ty.clone(), |at| read.iter().find(|found| found.0 == at).map_or(other, |found| found.1))
            .ok()
    }
}
