//! A term with its variables filled in, typed but not yet in the e-graph.
//!
//! A right side is checked in full before any of it is added, so a rule that declines leaves
//! nothing behind.

use egg::{ENodeOrVar, Id, PatternAst, Subst, Var};

use super::analysis::Graph;
use super::attr::{Attr, Sort};
use super::lang::{Head, Node, Type};
use super::rewrite::{Refusal, Variable};
use super::term::{Bindings, Term};
use super::value::Val;
use crate::ir::{BinaryOp, Op, Scalar, TensorType, UnaryOp};

#[derive(Default)]
pub(crate) struct Built {
    pub ast: PatternAst<Node>,
    /// The type of each entry of `ast`.
    pub types: Vec<Type>,
    /// The class of each variable of `ast`. They are numbered after the rule's own.
    pub subst: Subst,
}

pub(super) struct Instantiation<'a> {
    pub variables: &'a [Variable],
    pub graph: &'a Graph,
    pub bindings: &'a Bindings,
    pub built: Built,
}

impl Instantiation<'_> {
    /// Appends `term`, which stands where a `sort` belongs. A number takes the type `wanted`.
    pub fn term<'t>(&mut self, term: &'t Term, sort: Sort, wanted: Option<TensorType>) -> Result<Id, Refusal<'t>> {
        if let Term::Node(head, children) = term {
            return self.node(*head, children, wanted);
        }
        let literal = |value, shape| Node::Leaf(Op::Literal(value, shape).into());
        let node = match term.eval(self.graph, self.bindings).map_err(Refusal::Declined)? {
            Val::Class(class) => {
                let var = Var::from_u32((self.variables.len() + self.built.types.len()) as u32);
                self.built.subst.insert(var, class);
                self.built.types.push(self.graph[class].data.ty.clone());
                return Ok(self.built.ast.add(ENodeOrVar::Var(var)));
            }
            Val::Literal(value, shape) => literal(value, shape.to_vec()),
            Val::Table(values, map) => {
                let flat = self.table(&values)?;
                if map.is_identity(&[values.len()]) {
                    return Ok(flat);
                }
                Node::new(Head::View, [self.add(Node::Attr(Attr::Map(map)))?, flat])
            }
            Val::Number(number) if sort == Sort::Tensor => {
                let untyped = format_args!("nothing gives {number} a type; write `(like {number} ?x)`");
                let ty = wanted.ok_or_else(|| Refusal::IllTyped(untyped.to_string()))?;
                let unfit = || Refusal::IllTyped(format!("{} has no {number}", ty.dtype));
                literal(number.to_scalar(ty.dtype).ok_or_else(unfit)?, ty.shape)
            }
            other => {
                let attr = other.to_attr().filter(|attr| attr.sort() == sort);
                Node::Attr(attr.ok_or_else(|| Refusal::IllTyped(format!("a function did not give a valid {sort}")))?)
            }
        };
        self.add(node)
    }

    /// Appends `values` as literals joined along one axis.
    fn table(&mut self, values: &[Scalar]) -> Result<Id, Refusal<'static>> {
        if values.iter().all(|value| *value == values[0]) {
            return self.add(Node::Leaf(Op::Literal(values[0], vec![values.len()]).into()));
        }
        let (front, back) = values.split_at(values.len() / 2);
        let children = [self.add(Node::Attr(Attr::Axis(0)))?, self.table(front)?, self.table(back)?];
        self.add(Node::new(Head::Concat, children))
    }

    /// The type of a tensor or buffer appended earlier.
    pub fn tensor(&self, id: Id) -> Option<&TensorType> {
        self.built.types[usize::from(id)].tensor().map(|ty| &**ty)
    }

    fn node<'t>(&mut self, head: Head, children: &'t [Term], wanted: Option<TensorType>) -> Result<Id, Refusal<'t>> {
        let mut ids = [None; 5];
        // What takes its type or its value from the operands beside it goes after them.
        let mut order: smallvec::SmallVec<[usize; 5]> = (0..children.len()).collect();
        order.sort_by_key(|&at| match &children[at] {
            Term::Derived(..) => 2,
            child => u8::from(head.children()[at] == Sort::Tensor && child.is_untyped(self.variables)),
        });
        for at in order {
            ids[at] = Some(match &children[at] {
                Term::Derived(shorthand, list) => {
                    let list = list.eval(self.graph, self.bindings).map_err(Refusal::Declined)?;
                    let shapes = ids.iter().flatten().filter_map(|&id| Some(&self.tensor(id)?.shape[..]));
                    let attr = list.list().and_then(|list| shorthand.attr(list, &shapes.collect::<Vec<_>>()));
                    let unfit = || Refusal::IllTyped(format!("`{shorthand}` does not fit the shapes of its operands"));
                    self.add(Node::Attr(attr.ok_or_else(unfit)?))?
                }
                child => self.term(child, head.children()[at], self.wanted_of(head, at, &ids, wanted.as_ref()))?,
            });
        }
        self.add(Node::new(head, ids.into_iter().flatten()))
    }

    /// The type that child `at` must have, where its siblings or the node's own type tell.
    fn wanted_of(&self, head: Head, at: usize, ids: &[Option<Id>], own: Option<&TensorType>) -> Option<TensorType> {
        use BinaryOp::{Eq, Le, Lt};
        let operator = ids[0].and_then(|id| self.built.types[usize::from(id)].attr());
        let own = own.filter(|_| !matches!(operator, Some(Attr::Binary(Eq | Lt | Le) | Attr::Unary(UnaryOp::IsNan))));
        match (head, at) {
            (Head::Binary | Head::Select, 1 | 2) => ids[3 - at].and_then(|id| self.tensor(id)).or(own).cloned(),
            (Head::Unary | Head::Load | Head::Bufferize | Head::Alias | Head::Arrange, _) => own.cloned(),
            _ => None,
        }
    }

    fn add(&mut self, node: Node) -> Result<Id, Refusal<'static>> {
        let ty = node.infer(|child| &self.built.types[usize::from(child)]);
        self.built.types.push(ty.map_err(|error| Refusal::IllTyped(error.to_string()))?);
        Ok(self.built.ast.add(ENodeOrVar::ENode(node)))
    }
}
