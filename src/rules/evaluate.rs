//! Evaluating the terms of a rule at one match.
//!
//! No definition can call itself, so evaluation ends. Its steps are counted, so it ends soon.

use std::sync::Arc;

use smallvec::SmallVec;

use super::analysis::Graph;
use super::attr::{Attr, Sort};
use super::build::{Made, type_of};
use super::functions::{Body, Function};
use super::lang::Head;
use super::rewrite::Refusal;
use super::term::{Special, Term};
use super::value::{Args, Val};
use crate::ir::{BinaryOp, Op, TensorType, UnaryOp};

/// The most steps at one match. Each term is a step, and so is each item of a list that it gives.
pub(crate) const MAX_STEPS: usize = 1_000_000;

/// The value of each variable of a rule or a definition, once it has one.
pub(crate) type Bindings = SmallVec<[Option<Val>; 10]>;

type Evaluated<'t> = Result<Val, Refusal<'t>>;
/// The type that a number takes where a tensor belongs.
type Wanted<'a> = Option<&'a Arc<TensorType>>;

pub(crate) struct Evaluator<'g> {
    graph: &'g Graph,
    steps: usize,
}

impl<'g> Evaluator<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        Self { graph, steps: 0 }
    }

    pub fn value<'t>(&mut self, term: &'t Term, bindings: &mut Bindings) -> Evaluated<'t> {
        self.typed(term, bindings, None)
    }

    pub fn holds<'t>(&mut self, guard: &'t Term, bindings: &mut Bindings) -> Result<bool, Refusal<'t>> {
        match self.value(guard, bindings) {
            Err(Refusal::Exhausted) => Err(Refusal::Exhausted),
            found => Ok(found == Ok(Val::Truth(true))),
        }
    }

    pub fn typed<'t>(&mut self, term: &'t Term, bindings: &mut Bindings, wanted: Wanted<'_>) -> Evaluated<'t> {
        let value = match term {
            Term::Var(var) => bindings[*var].clone().ok_or(Refusal::Declined("a variable"))?,
            Term::Value(value) => value.clone(),
            Term::Node(head, children) => self.node(*head, children, bindings, wanted)?,
            Term::Special(special, parts) => self.special(*special, parts, bindings, wanted)?,
            Term::Derived(shorthand, _) => return Err(Refusal::Declined(shorthand.name())),
            Term::Call(function, args) => match self.call(function, args, bindings, wanted) {
                Err(Refusal::Declined(_) | Refusal::IllTyped(_)) if function.result == Sort::Truth => Val::Truth(false),
                result => result?,
            },
        };
        self.steps += 1 + value.length().unwrap_or(0);
        if self.steps > MAX_STEPS { Err(Refusal::Exhausted) } else { Ok(value) }
    }

    fn call<'t>(
        &mut self,
        function: &'t Function,
        args: &'t [Term],
        bindings: &mut Bindings,
        wanted: Wanted<'_>,
    ) -> Evaluated<'t> {
        let decisive = function.decisive();
        let mut values: SmallVec<[Val; 3]> = SmallVec::new();
        for arg in args {
            match decisive {
                Some(answer) if self.holds(arg, bindings)? == answer => return Ok(Val::Truth(answer)),
                Some(answer) => values.push(Val::Truth(!answer)),
                None => values.push(self.value(arg, bindings)?),
            }
        }
        self.apply(function, values, wanted)
    }

    /// The result of a function on values.
    pub fn apply<'t>(
        &mut self,
        function: &'t Function,
        values: SmallVec<[Val; 3]>,
        wanted: Wanted<'_>,
    ) -> Evaluated<'t> {
        let declined = Refusal::Declined(&function.name);
        match &function.body {
            Body::Native(body) => Ok(body(&Args { graph: self.graph, values: &values }).ok_or(declined)?.0),
            Body::Defined(definition) => {
                let mut own: Bindings = [None].into_iter().chain(values.into_iter().map(Some)).collect();
                own.resize(definition.variables, None);
                match self.typed(&definition.body, &mut own, wanted) {
                    Err(Refusal::Declined(_)) => Err(declined),
                    result => result,
                }
            }
        }
    }

    fn special<'t>(
        &mut self,
        special: Special,
        parts: &'t [Term],
        bindings: &mut Bindings,
        wanted: Wanted<'_>,
    ) -> Evaluated<'t> {
        let mut items = Vec::new();
        match special {
            Special::Fill => return fill(&self.value(&parts[0], bindings)?, wanted),
            Special::If | Special::When => {
                let taken = if self.holds(&parts[0], bindings)? { parts.get(1) } else { parts.get(2) };
                return self.typed(taken.ok_or(Refusal::Declined("when"))?, bindings, wanted);
            }
            Special::Let(var) => {
                bindings[var] = Some(self.value(&parts[0], bindings)?);
                return self.typed(&parts[1], bindings, wanted);
            }
            Special::List => {
                for part in parts {
                    self.value(part, bindings)?.append_to(&mut items);
                }
            }
            Special::For(var) => {
                for item in self.value(&parts[0], bindings)?.items().ok_or(Refusal::Declined("for"))? {
                    bindings[var] = Some(item);
                    self.value(&parts[1], bindings)?.append_to(&mut items);
                }
            }
        }
        Ok(Val::of_items(items))
    }

    fn node<'t>(
        &mut self,
        head: Head,
        children: &'t [Term],
        bindings: &mut Bindings,
        wanted: Wanted<'_>,
    ) -> Evaluated<'t> {
        let mut values: [Option<Val>; 5] = Default::default();
        // What takes its type or its value from the operands beside it goes after them.
        let mut order: SmallVec<[usize; 5]> = (0..children.len()).collect();
        order.sort_by_key(
            |&at| if let Term::Derived(..) = children[at] { 2 } else { u8::from(children[at].is_untyped()) },
        );
        for at in order {
            values[at] = Some(match &children[at] {
                Term::Derived(shorthand, list) => {
                    let list = self.value(list, bindings)?;
                    let types: Vec<_> = values.iter().flatten().filter_map(|value| self.tensor(value)).collect();
                    let shapes: Vec<&[usize]> = types.iter().map(|ty| &ty.shape[..]).collect();
                    let unfit = || Refusal::IllTyped(format!("`{shorthand}` does not fit the shapes of its operands"));
                    list.list().and_then(|list| shorthand.attr(list, &shapes)).ok_or_else(unfit)?.into()
                }
                child => self.typed(child, bindings, self.wanted_of(head, at, &values, wanted).as_ref())?,
            });
        }
        Made::apply(self.graph, head, values.into_iter().flatten().collect())
            .map_err(|error| Refusal::IllTyped(error.to_string()))
    }

    fn tensor(&self, value: &Val) -> Option<Arc<TensorType>> {
        type_of(self.graph, value)?.tensor().cloned()
    }

    /// The type that child `at` must have, where its siblings or the node's own type tell.
    fn wanted_of(&self, head: Head, at: usize, values: &[Option<Val>], own: Wanted<'_>) -> Option<Arc<TensorType>> {
        use BinaryOp::{Eq, Le, Lt};
        let compares = matches!(values[0], Some(Val::Attr(Attr::Binary(Eq | Lt | Le) | Attr::Unary(UnaryOp::IsNan))));
        let own = own.filter(|_| !compares);
        match (head, at) {
            (Head::Binary | Head::Select, 1 | 2) => {
                values[3 - at].as_ref().and_then(|other| self.tensor(other)).or_else(|| own.cloned())
            }
            (Head::Unary | Head::Load | Head::Bufferize | Head::Alias | Head::Arrange, _) => own.cloned(),
            _ => None,
        }
    }
}

/// A number as a tensor of the type that is wanted.
fn fill(value: &Val, wanted: Wanted<'_>) -> Evaluated<'static> {
    let &Val::Number(number) = value else { return Err(Refusal::IllTyped("an index is not one number".into())) };
    let untyped = || Refusal::IllTyped(format!("nothing gives {number} a type; write `(like {number} ?x)`"));
    let ty = wanted.ok_or_else(untyped)?;
    let literal = number.to_scalar(ty.dtype).and_then(|value| Made::leaf(Op::Literal(value, ty.shape.clone())));
    literal.ok_or_else(|| Refusal::IllTyped(format!("{} has no {number}", ty.dtype)))
}
