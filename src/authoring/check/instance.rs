//! Drawing a well-typed instance of a pattern, in an e-graph of its own, on which the rule fires.

use egg::{Id, Subst, Var};

use super::propose::{Mentions, Proposal, Proposer, Size, with};
use super::tape::Tape;
use crate::ir::{BinaryOp, BufferizeOpts, DType, DeviceSpec, IndexMap, Op, Scalar, TensorType};
use crate::rules::analysis::{Analyzer, Facts, Graph, attr};
use crate::rules::attr::{Attr, Sort};
use crate::rules::build::Built;
use crate::rules::evaluate::{Bindings, Evaluator};
use crate::rules::interval::Interval;
use crate::rules::lang::{Head, Node, Type};
use crate::rules::rewrite::{Action, Production, Refusal, patterns};
use crate::rules::term::Term;
use crate::rules::value::Val;

/// How often a node's operands are drawn in the hope of fitting the variables already bound.
const PROPOSALS: usize = 16;
/// The bounds that data may be known to keep to, for a rule that asks.
const RANGES: [(f64, f64); 7] =
    [(0.0, 1.0), (-100.0, 100.0), (-1.0, 2.0), (2.0, 100.0), (-100.0, -2.0), (-6e4, 6e4), (1.0, f64::INFINITY)];

pub(super) struct Instance {
    pub graph: Graph,
    pub root: Id,
    pub subst: Subst,
    pub right: Built,
    /// The tensors that stand for numbers written in the pattern.
    pub written: Vec<Id>,
    /// The tape that draws it.
    pub choices: Vec<usize>,
}

impl Instance {
    /// The match of `production` at `root`, if the rule fires there.
    pub fn new(production: &Production, graph: Graph, root: Id, subst: Subst) -> Result<Self, Refusal<'_>> {
        let right = production.build(&graph, root, &subst)?;
        let variables = production.variables.iter().enumerate();
        let unnamed = variables.filter(|(_, variable)| variable.name.is_empty() && variable.sort == Sort::Tensor);
        let written = unnamed.filter_map(|(var, _)| subst.get(Var::from_u32(var as u32)).copied()).collect();
        Ok(Self { graph, root, subst, right, written, choices: Vec::new() })
    }
}

/// Draws instances of one direction of a rule.
pub(super) struct Instances<'a> {
    pub production: &'a Production,
    pub mentions: Mentions,
    pub size: Size,
}

impl<'a> Instances<'a> {
    pub fn new(production: &'a Production) -> Self {
        let mut mentions = Mentions {
            ranges: production.calls(&["least", "greatest", "all-finite"]),
            formulas: production.calls(&["formula", "conditions", "is-iota"]),
            windows: production.calls(&["labels"]) && production.left.parts().into_iter().any(contracts_a_view),
            ..Mentions::default()
        };
        for part in production.expressions().flat_map(Term::parts) {
            match part {
                Term::Value(Val::Number(number)) => mentions.numbers.push(*number),
                Term::Value(value) => mentions.lists.extend(value.list().map(<[usize]>::to_vec)),
                _ => {}
            }
        }
        Self { production, mentions, size: Size::Small }
    }

    /// The instance that `tape` draws. The error is `None` where it drew nothing well-typed.
    pub fn draw(&self, tape: Tape) -> Result<Instance, Option<Refusal<'a>>> {
        let mut types = Proposer::new(tape, &self.mentions, self.size);
        let want = TensorType::new(types.dtype(), types.shape()).map_err(|_| None)?;
        let panel_bytes = Some(8 << types.tape.below(2));
        let mut drawer = self.drawer(types, panel_bytes);
        let root = drawer.term(Some(&self.production.left), self.production.sort(), &want, 0).ok_or(None)?;
        let root = drawer.siblings(root).unwrap_or(root);
        for other in &self.production.others {
            drawer.beside(&other.term, &want).ok_or(None)?;
        }
        self.finish(drawer, root)
    }

    /// The instance that has the types, attributes and constants of a match in another e-graph, and
    /// new data for its variables.
    pub fn like(&self, other: &Graph, matched: &Subst) -> Option<Instance> {
        let mut drawer = self
            .drawer(Proposer::new(Tape::replay(Vec::new()), &self.mentions, Size::Large), other.analysis.panel_bytes);
        let mut copies = rustc_hash::FxHashMap::default();
        for var in (0..self.production.variables.len() as u32).map(Var::from_u32) {
            let Some(class) = matched.get(var).map(|&class| other.find(class)) else { continue };
            let copy = match copies.get(&class) {
                Some(&copy) => copy,
                None => drawer.copy(&other[class].data)?,
            };
            copies.insert(class, copy);
            drawer.subst.insert(var, copy);
        }
        let root = drawer.graph.add_instantiation(&patterns(&self.production.left)?.first()?.ast, &drawer.subst);
        self.finish(drawer, root).ok()
    }

    fn drawer<'d>(&'d self, types: Proposer<'d>, panel_bytes: Option<usize>) -> Drawer<'d> {
        Drawer {
            production: self.production,
            mentions: &self.mentions,
            most: types.size.most(),
            types,
            graph: Graph::new(Analyzer {
                panel_bytes,
                dot_bytes: Some(crate::ir::DType::U8),
                importing: true,
                ..Analyzer::default()
            }),
            subst: Subst::default(),
            leaves: Vec::new(),
        }
    }

    fn finish(&self, drawer: Drawer<'_>, root: Id) -> Result<Instance, Option<Refusal<'a>>> {
        let Drawer { mut graph, subst, types, .. } = drawer;
        graph.rebuild();
        Ok(Instance { choices: types.tape.finish(), ..Instance::new(self.production, graph, root, subst)? })
    }
}

fn contracts_a_view(term: &Term) -> bool {
    matches!(term, Term::Node(Head::Contract, children) if matches!(children[1], Term::Node(Head::View, _)))
}

/// Whether a pattern matches only tensors of `bool`.
fn compares(term: &Term) -> bool {
    let Term::Node(Head::Binary, children) = term else { return false };
    matches!(children[0], Term::Value(Val::Attr(Attr::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le))))
}

pub(super) struct Drawer<'a> {
    production: &'a Production,
    mentions: &'a Mentions,
    most: usize,
    pub types: Proposer<'a>,
    pub graph: Graph,
    subst: Subst,
    /// What tensor variables have stood for, so that two can be the same.
    leaves: Vec<Id>,
}

impl Drawer<'_> {
    fn bound(&self, var: usize) -> Option<Id> {
        self.subst.get(Var::from_u32(var as u32)).copied()
    }

    /// A class of type `want` that matches `term`, or any class where there is no term.
    fn term(&mut self, term: Option<&Term>, sort: Sort, want: &TensorType, depth: usize) -> Option<Id> {
        // An empty axis does not make up for a huge one: folding it away leaves the others.
        if want.shape.iter().map(|&extent| extent.max(1)).product::<usize>() > self.most {
            return None;
        }
        let id = match term {
            Some(Term::Node(head, children)) => self.node(*head, children, want, 0)?,
            Some(&Term::Var(var)) => {
                let id = match (self.bound(var), self.required(var)) {
                    (Some(id), _) => id,
                    (_, Some(Val::Number(n))) => self.leaf(Op::Literal(n.to_scalar(want.dtype)?, want.shape.clone())),
                    (_, Some(Val::Made(made))) => self.leaf(made.as_leaf()?.clone()),
                    _ => self.term(None, sort, want, 0)?,
                };
                self.subst.insert(Var::from_u32(var as u32), id);
                id
            }
            _ if sort == Sort::Buffer => self.node(Head::Bufferize, &[], want, depth)?,
            _ => self.tensor(want, depth)?,
        };
        (**self.graph[id].data.ty.tensor()? == *want).then_some(id)
    }

    /// A match of another left side, whose type is often near that of the first.
    fn beside(&mut self, term: &Term, first: &TensorType) -> Option<Id> {
        let mut shape = first.shape.clone();
        match self.types.tape.below(4) {
            0 => {}
            1 => shape = self.types.shape(),
            _ => *shape.get_mut(self.types.tape.below(first.rank()))? = self.types.extent(),
        }
        self.term(Some(term), self.production.sort(), &TensorType::new(first.dtype, shape).ok()?, 0)
    }

    /// The value that the pattern has in the place of a variable.
    fn required(&self, var: usize) -> Option<Val> {
        let written = self.production.clauses.iter().find_map(|clause| match &clause.action {
            Action::Equal(other, term) if *other == var => Some(term),
            _ => None,
        })?;
        let value = |var| Some(Val::of_class(&self.graph, self.bound(var)?));
        let mut bindings: Bindings = (0..self.production.variables.len()).map(value).collect();
        Evaluator::new(&self.graph).value(written, &mut bindings).ok()
    }

    /// A value for a tensor variable: each kind that a guard can tell from the others.
    fn tensor(&mut self, want: &TensorType, depth: usize) -> Option<Id> {
        let made = [Head::Binary, Head::Unary, Head::Reduce, Head::Contract, Head::Contract, Head::Pad, Head::View];
        if self.mentions.formulas && !want.dtype.is_float() && self.types.tape.below(3) > 0 {
            let formula = self.types.formula(want);
            return self.spelled(&formula, want);
        }
        let drawn = match self.types.tape.below(if depth == 0 { 20 } else { 8 }) {
            8..12 => {
                let value = self.types.constant(want.dtype);
                Some(self.leaf(Op::Literal(value, want.shape.clone())))
            }
            12..15 => self.broadcast(want),
            15..17 => self.types.tape.pick(&made).and_then(|head| self.node(head, &[], want, depth + 1)),
            17 => self.pinned(want),
            18 | 19 => {
                let alike = |&id: &Id| self.graph[id].data.ty.tensor().is_some_and(|ty| **ty == *want);
                let earlier: Vec<Id> = self.leaves.iter().copied().filter(alike).collect();
                self.types.tape.pick(&earlier)
            }
            _ => None,
        };
        let id = drawn.unwrap_or_else(|| self.data(want));
        self.leaves.push(id);
        Some(id)
    }

    /// A class of which the same is known as of one in another e-graph.
    fn copy(&mut self, facts: &Facts) -> Option<Id> {
        let Some(ty) = facts.ty.tensor() else { return Some(self.graph.add(Node::Attr(facts.ty.attr()?.clone()))) };
        if let (Some(formula), None) = (&facts.formula, facts.constant) {
            return self.spelled(formula, ty).filter(|_| ty.elements() <= self.most);
        }
        let live =
            ty.shape.iter().enumerate().map(|(axis, &extent)| if facts.dead >> axis & 1 == 1 { 1 } else { extent });
        let small = TensorType::new(ty.dtype, Vec::from_iter(live)).ok().filter(|_| ty.elements() <= self.most)?;
        let map = IndexMap::broadcast(&small.shape, &ty.shape).ok()?;
        let mut id = self.leaf(match facts.constant {
            Some(value) => Op::Literal(value, small.shape),
            None if facts.is_static => Op::Weight(self.graph.analysis.added, small),
            None => Op::Input(self.graph.analysis.added, small),
        });
        if self.mentions.ranges {
            self.graph[id].data.range = facts.range;
        }
        if facts.dead != 0 {
            let map = self.graph.add(Node::Attr(Attr::Map(map.into())));
            id = self.add(Head::View, vec![map, id])?;
        }
        let Some(opts) = facts.ty.options() else { return Some(id) };
        let opts = self.graph.add(Node::Attr(Attr::Options(opts.clone())));
        self.add(Head::Bufferize, vec![opts, id])
    }

    /// A new input or weight.
    fn data(&mut self, ty: &TensorType) -> Id {
        let leaf = if self.types.tape.below(5) < 3 { Op::Input } else { Op::Weight };
        let id = self.leaf(leaf(self.graph.analysis.added, ty.clone()));
        if self.mentions.ranges && self.types.tape.below(3) > 0 {
            let (least, greatest) = self.types.tape.pick(&RANGES).unwrap_or(RANGES[0]);
            let [least, greatest] = [least, greatest].map(|end| Scalar::from_f64(ty.dtype, end).to_f64());
            self.graph[id].data.range = Interval::new(least.min(greatest), least.max(greatest));
        }
        id
    }

    pub fn leaf(&mut self, op: Op) -> Id {
        self.graph.add(Node::Leaf(op.into()))
    }

    fn broadcast(&mut self, want: &TensorType) -> Option<Id> {
        let small: Vec<usize> = want.shape.iter().map(|&n| if self.types.tape.one_in(2) { n } else { 1 }).collect();
        let map = IndexMap::broadcast(&small, &want.shape).ok()?;
        let source = self.data(&TensorType::new(want.dtype, small).ok()?);
        let map = self.graph.add(Node::Attr(Attr::Map(map.into())));
        self.add(Head::View, vec![map, source])
    }

    fn pinned(&mut self, want: &TensorType) -> Option<Id> {
        let opts = BufferizeOpts { removable: false, ..BufferizeOpts::new(DeviceSpec::Cpu) };
        let children = vec![self.graph.add(Node::Attr(Attr::Options(opts))), self.data(want)];
        let buffer = self.add(Head::Bufferize, children)?;
        self.add(Head::Load, vec![buffer])
    }

    pub fn add(&mut self, head: Head, children: Vec<Id>) -> Option<Id> {
        let node = Node::new(head, children);
        node.infer(|child| &self.graph[child].data.ty).ok()?;
        Some(self.graph.add(node))
    }

    /// A node of type `want`. Where `children` is empty, they are all drawn freely.
    fn node(&mut self, head: Head, children: &[Term], want: &TensorType, depth: usize) -> Option<Id> {
        let count = head.attributes();
        let known: Vec<Option<Vec<usize>>> = children.iter().skip(count).map(|child| self.known_shape(child)).collect();
        let (attrs, operands) = (0..PROPOSALS).find_map(|_| self.proposal(head, children, &known, want))?;
        let mut ids = Vec::new();
        for (at, attr) in attrs.into_iter().enumerate() {
            ids.push(self.graph.add(Node::Attr(attr)));
            if let Some(&Term::Var(var)) = children.get(at) {
                self.subst.insert(Var::from_u32(var as u32), ids[at]);
            }
        }
        for (at, ty) in (count..).zip(&operands) {
            ids.push(self.term(children.get(at), head.children()[at], ty, depth)?);
        }
        self.add(head, ids)
    }

    /// One proposal, if it has type `want` and operands of the shapes that are `known`.
    fn proposal(
        &mut self,
        head: Head,
        children: &[Term],
        known: &[Option<Vec<usize>>],
        want: &TensorType,
    ) -> Option<Proposal> {
        let mut given: Vec<Option<Attr>> =
            (0..head.attributes()).map(|at| self.given(children.get(at)?, want)).collect();
        if let (Head::View, [map @ None], [Some(source)]) = (head, &mut given[..], known)
            && !self.mentions.windows
        {
            *map = Some(self.types.view(source, &want.shape)?);
        }
        let (attrs, mut operands) = self.types.node(head, &given, want)?;
        if head == Head::Cast && children.get(1).is_some_and(compares) {
            operands[0].dtype = DType::Bool;
        }
        let fits = known.iter().zip(&operands).all(|(known, ty)| known.as_ref().is_none_or(|shape| *shape == ty.shape));
        let types =
            attrs.iter().cloned().map(Type::Attr).chain(operands.iter().map(|ty| Type::Tensor(ty.clone().into())));
        let types: Vec<Type> = types.collect();
        let typed = || {
            head.infer(&types.iter().collect::<Vec<_>>()).is_ok_and(|ty| ty.tensor().is_some_and(|ty| **ty == *want))
        };
        (fits && (head.children().contains(&Sort::Buffer) || typed())).then_some((attrs, operands))
    }

    /// The attribute that `term` must be, if it is not free.
    fn given(&mut self, term: &Term, want: &TensorType) -> Option<Attr> {
        let var = match term {
            Term::Value(value) => return value.to_attr(),
            &Term::Var(var) => var,
            _ => return None,
        };
        if let Some(bound) = self.bound(var) {
            return attr(&self.graph, bound).cloned();
        }
        let written = self.production.clauses.iter().find_map(|clause| match &clause.action {
            Action::Shorthand(written) if written.var == var => Some(written),
            _ => None,
        });
        let Some(written) = written else { return self.required(var)?.to_attr() };
        let list = if let Term::Value(list) = &written.list { list.list() } else { None };
        self.types.shorthand(written.shorthand, list, &want.shape)
    }

    /// The shape of `term`, where a variable that is already bound decides it.
    fn known_shape(&self, term: &Term) -> Option<Vec<usize>> {
        match term {
            &Term::Var(var) => match &self.graph[self.bound(var)?].data.ty {
                Type::Attr(Attr::Map(map)) => Some(map.shape().to_vec()),
                other => Some(other.tensor()?.shape.clone()),
            },
            Term::Node(Head::View, children) => self.known_shape(&children[0]),
            Term::Node(head, children) if head.is_pointwise() || *head == Head::Load || head.sort() == Sort::Buffer => {
                children.iter().find_map(|child| self.known_shape(child))
            }
            _ => None,
        }
    }

    /// Contracts `right`, as a left operand, with `left` and with more weights. The match stays as it is.
    fn mirrored_siblings(&mut self, labels: Id, left: Id, right: Id) -> Option<Id> {
        self.add(Head::Contract, vec![labels, right, left])?;
        for _ in 0..self.types.tape.below(3) {
            let ty = (**self.graph[left].data.ty.tensor()?).clone();
            let weight = self.leaf(Op::Weight(self.graph.analysis.added, ty));
            self.add(Head::Contract, vec![labels, right, weight])?;
        }
        None
    }

    /// Sometimes contracts the left operand of `root` with more weights, for rules that look around a
    /// match. Gives one of those contractions, if it is to be the match instead.
    fn siblings(&mut self, root: Id) -> Option<Id> {
        let Node::Apply(Head::Contract, [labels, shared, own, ..]) = *self.graph.id_to_node(root) else { return None };
        let (Attr::Contraction(spec), ty) = (attr(&self.graph, labels)?, self.graph[own].data.ty.tensor()?.clone())
        else {
            return None;
        };
        if self.types.tape.one_in(3) {
            return self.mirrored_siblings(labels, shared, own);
        }
        let free = spec.right.iter().position(|&label| label + 1 == spec.rank && !spec.left.contains(&label))?;
        let mut made = vec![(own, root)];
        for _ in 0..self.types.tape.below(4) {
            let ty = TensorType::new(ty.dtype, with(&ty.shape, free, 1 + self.types.tape.below(3))).ok()?;
            let weight = self.leaf(Op::Weight(self.graph.analysis.added, ty));
            made.push((weight, self.add(Head::Contract, vec![labels, shared, weight])?));
        }
        let Term::Node(Head::Contract, children) = &self.production.left else { return None };
        let &Term::Var(var) = &children[2] else { return None };
        let uses = self.production.left.parts().into_iter().filter(|part| matches!(part, &&Term::Var(v) if v == var));
        let (weight, root) = self.types.tape.pick(&made).filter(|_| uses.count() == 1)?;
        self.subst.insert(Var::from_u32(var as u32), weight);
        Some(root)
    }
}
