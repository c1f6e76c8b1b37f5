//! Tensors that a rule has made, typed but not yet in the e-graph.
//!
//! A right side is checked in full before any of it is added, so a rule that declines leaves
//! nothing behind.

use std::sync::{Arc, OnceLock};

use egg::{ENodeOrVar, Id, PatternAst, Subst, Var};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::analysis::{Facts, Graph, derive};
use super::lang::{Head, Node, Type};
use super::term::commutes;
use super::value::Val;
use crate::Result;
use crate::error::ensure;
use crate::ir::Op;

/// The deepest nesting of a made tensor, since walking one recurses.
const MAX_DEPTH: usize = 512;
/// A made tensor of more nodes than this, counted as a tree, is not looked for in the e-graph.
const MAX_LOOKED_UP: usize = 256;

/// A tensor or a buffer.
#[derive(Debug)]
pub(crate) struct Made {
    /// A leaf, or a head whose children are those below.
    node: Node,
    children: SmallVec<[Val; 3]>,
    pub ty: Type,
    depth: usize,
    size: usize,
    facts: OnceLock<Facts>,
}

/// Two are equal only if they are one. [`Made::class`] tells more.
impl PartialEq for Made {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// The type of a value as the child of a node.
pub(super) fn type_of(graph: &Graph, value: &Val) -> Option<Type> {
    match value {
        Val::Class(class) => Some(graph[*class].data.ty.clone()),
        Val::Made(made) => Some(made.ty.clone()),
        other => other.to_attr().map(Type::Attr),
    }
}

impl Made {
    /// A literal or an iota.
    pub fn leaf(op: Op) -> Option<Val> {
        let ty = Type::Tensor(op.infer(&[]).ok()?.into());
        let (node, facts) = (Node::Leaf(op.into()), OnceLock::new());
        Some(Val::Made(Self { node, children: SmallVec::new(), ty, depth: 1, size: 1, facts }.into()))
    }

    /// The node with these children, or why they do not fit.
    pub fn apply(graph: &Graph, head: Head, children: SmallVec<[Val; 3]>) -> Result<Val> {
        let mut types: SmallVec<[Type; 3]> = SmallVec::new();
        let (mut depth, mut size) = (1, 1usize);
        for (child, &sort) in children.iter().zip(head.children()) {
            let ty = type_of(graph, child).filter(|ty| ty.sort() == sort);
            types.push(ty.ok_or_else(|| crate::Error::invalid(format!("a function did not give a valid {sort}")))?);
            if let Val::Made(made) = child {
                (depth, size) = (depth.max(made.depth + 1), size.saturating_add(made.size));
            }
        }
        ensure!(depth <= MAX_DEPTH, "it nests deeper than the limit of {MAX_DEPTH}");
        let ty = head.infer(&types.iter().collect::<SmallVec<[_; 5]>>())?;
        Ok(Val::Made(Self { node: Node::new(head, []), children, ty, depth, size, facts: OnceLock::new() }.into()))
    }

    /// The class of the e-graph that already has it, if one has.
    pub fn class(&self, graph: &Graph) -> Option<Id> {
        let Some(head) = self.node.head() else { return graph.lookup(self.node.clone()) };
        if self.size > MAX_LOOKED_UP {
            return None;
        }
        let class_of = |child: &Val| match child {
            Val::Class(class) => Some(*class),
            Val::Made(made) => made.class(graph),
            other => graph.lookup(Node::Attr(other.to_attr()?)),
        };
        let ids: SmallVec<[Id; 5]> = self.children.iter().map(class_of).collect::<Option<_>>()?;
        let exchanged = || commutes(&self.children[0]).then(|| graph.lookup(Node::new(head, [ids[0], ids[2], ids[1]])));
        graph.lookup(Node::new(head, ids.iter().copied())).or_else(|| exchanged()?)
    }

    /// What follows from its own operation and operands.
    pub fn facts<'a>(&'a self, graph: &'a Graph) -> &'a Facts {
        self.facts.get_or_init(|| {
            let operands: SmallVec<[&Facts; 3]> = self.children.iter().filter_map(|child| child.facts(graph)).collect();
            let types: SmallVec<[Type; 3]> = self.children.iter().filter_map(|child| type_of(graph, child)).collect();
            let op = match &self.node {
                Node::Apply(head, _) => head.op(&types.iter().collect::<Vec<_>>()),
                leaf => leaf.op(|_| &self.ty),
            };
            derive(self.node.head(), op.as_ref(), &operands, self.ty.clone())
        })
    }

    /// Its operation, if it is a literal or an iota.
    pub fn as_leaf(&self) -> Option<&Op> {
        if let Node::Leaf(op) = &self.node { Some(op) } else { None }
    }
}

/// A right side in the form that egg adds.
pub(crate) struct Built {
    pub ast: PatternAst<Node>,
    /// The type of each entry of `ast`.
    pub types: Vec<Type>,
    /// The class of each variable of `ast`.
    pub subst: Subst,
}

impl Built {
    /// `value` beside the match `subst` of a rule that has this many variables. Its own are numbered after those.
    pub fn new(graph: &Graph, value: &Val, subst: &Subst, variables: usize) -> Option<Self> {
        let built = Self { ast: PatternAst::default(), types: Vec::new(), subst: subst.clone() };
        let mut writer = Writer { graph, variables, built, written: FxHashMap::default() };
        writer.append(value)?;
        Some(writer.built)
    }
}

struct Writer<'a> {
    graph: &'a Graph,
    variables: usize,
    built: Built,
    written: FxHashMap<*const Made, Id>,
}

impl Writer<'_> {
    fn append(&mut self, value: &Val) -> Option<Id> {
        let entry = match value {
            Val::Class(class) => {
                let var = Var::from_u32((self.variables + self.built.types.len()) as u32);
                self.built.subst.insert(var, *class);
                ENodeOrVar::Var(var)
            }
            Val::Made(made) => {
                if let Some(&id) = self.written.get(&Arc::as_ptr(made)) {
                    return Some(id);
                }
                let ids: SmallVec<[Id; 5]> =
                    made.children.iter().map(|child| self.append(child)).collect::<Option<_>>()?;
                self.written.insert(Arc::as_ptr(made), self.built.types.len().into());
                ENodeOrVar::ENode(made.node.head().map_or_else(|| made.node.clone(), |head| Node::new(head, ids)))
            }
            other => ENodeOrVar::ENode(Node::Attr(other.to_attr()?)),
        };
        self.built.types.push(type_of(self.graph, value)?);
        Some(self.built.ast.add(entry))
    }
}
