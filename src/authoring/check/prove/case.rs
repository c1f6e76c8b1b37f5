//! The cases of a rule.
//!
//! A case fixes all that is discrete in a match: dtypes, operators, ranks, axes and labels. Values
//! stay symbolic, and so do extents where the scope has them so. Cases are listed by running the same
//! code over and over, with each sequence of choices in turn.

use std::rc::Rc;

use super::elements::Elements;
use super::formula::{Expr, Formula, Sort};
use super::tensor::{Kind, Operation, Tensor};
use super::value::Value;
use crate::ir::limits::MAX_ELEMENTS;
use crate::ir::{DType, Op};
use crate::rules::rewrite::Production;

/// The matches that an attempt at a proof ranges over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// All, for a rule that never names an axis. A shape is then one number that stands for it, and an
    /// index one that stands for an element.
    AnyShape,
    /// Those in which no tensor has more axes than this.
    Ranks(usize),
    /// Those in which no tensor has more axes or a longer one than these, and each map has one layer.
    Small { rank: usize, extent: usize },
}

/// Why a sequence of choices gives no case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The rule does not fire there.
    NoMatch,
    /// Something in it has no encoding in this scope.
    Unsupported(String),
}

pub(super) type Outcome<T> = Result<T, Stop>;

pub(super) fn need(holds: bool) -> Outcome<()> {
    if holds { Ok(()) } else { Err(Stop::NoMatch) }
}

#[derive(Clone, Copy)]
struct Choice {
    taken: usize,
    options: usize,
}

/// An odometer over sequences of choices.
#[derive(Clone, Default)]
pub(super) struct Choices {
    made: Vec<Choice>,
    next: usize,
}

impl Choices {
    /// A number in `0..options`.
    pub fn below(&mut self, options: usize) -> Outcome<usize> {
        need(options > 0)?;
        if self.next == self.made.len() {
            self.made.push(Choice { taken: 0, options });
        }
        self.next += 1;
        Ok(self.made[self.next - 1].taken)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> Outcome<T> {
        Ok(options[self.below(options.len())?].clone())
    }

    /// `ordered` with each of `added` put anywhere in it.
    pub fn interleave(&mut self, mut ordered: Vec<usize>, added: &[usize]) -> Outcome<Vec<usize>> {
        for &item in added {
            ordered.insert(ordered.len() - self.below(ordered.len() + 1)?, item);
        }
        Ok(ordered)
    }

    /// Starts the same sequence again.
    pub fn restart(&mut self) {
        self.next = 0;
    }

    /// Moves on to the next sequence, if there is one.
    pub fn advance(&mut self) -> bool {
        while let Some(Choice { taken, options }) = self.made.pop() {
            if taken + 1 < options {
                self.made.push(Choice { taken: taken + 1, options });
                return true;
            }
        }
        false
    }
}

/// One case while it is being built. What its match and its guards require becomes facts of the formula.
///
/// No choice may depend on the encoding of elements, because a case is built again for each.
pub(super) struct Case<'a> {
    pub production: &'a Production,
    pub scope: Scope,
    pub f: &'a Formula,
    pub elements: &'a Elements<'a>,
    pub choices: &'a mut Choices,
    pub bindings: Vec<Option<Value>>,
    /// Which clauses have run.
    pub done: Vec<bool>,
    /// What must hold for the functions called so far not to decline.
    pub defined: Vec<Expr>,
    /// Whether the left side is complete.
    pub matched: bool,
    /// How many guards are being evaluated. Inside one, what does not fit makes it false and ends no case.
    pub guards: usize,
    /// How many terms have been evaluated.
    pub steps: usize,
}

/// Both sides of a case.
pub(super) struct Sides {
    pub left: Rc<Tensor>,
    pub right: Rc<Tensor>,
}

impl<'a> Case<'a> {
    /// The case that `choices` gives, with sides of this dtype.
    pub fn build(
        production: &'a Production,
        scope: Scope,
        dtype: DType,
        elements: &'a Elements<'a>,
        choices: &'a mut Choices,
    ) -> Outcome<Sides> {
        choices.restart();
        let (bindings, done) = (vec![None; production.variables.len()], vec![false; production.clauses.len()]);
        let f = elements.f;
        let mut case = Self {
            production,
            scope,
            f,
            elements,
            choices,
            bindings,
            done,
            defined: vec![],
            matched: false,
            guards: 0,
            steps: 0,
        };
        let shape = case.any_shape()?;
        let left = case.pattern(&production.left, dtype, &shape)?;
        for other in &production.others {
            let (dtype, shape) = (case.any_dtype()?, case.any_shape()?);
            case.pattern(&other.term, dtype, &shape)?;
        }
        case.matched = true;
        case.bind(crate::rules::term::SELF, Value::Tensor(left.clone()))?;
        let right = case.result(&production.right, Some(&left))?;
        Ok(Sides { left, right })
    }

    pub fn max_rank(&self) -> usize {
        match self.scope {
            Scope::AnyShape => 1,
            Scope::Ranks(rank) | Scope::Small { rank, .. } => rank,
        }
    }

    /// Stops where shapes have no axes to speak of.
    pub fn need_axes(&self) -> Outcome<()> {
        if self.scope == Scope::AnyShape { Err(Stop::Unsupported("it names an axis".into())) } else { Ok(()) }
    }

    /// Makes `holds` part of the case.
    pub fn require(&self, holds: Expr) -> Outcome<()> {
        need(self.f.known_truth(holds) != Some(false))?;
        self.f.assume(holds);
        Ok(())
    }

    /// Splits the case in two, by a condition on extents.
    pub fn split(&mut self, condition: Expr) -> Outcome<bool> {
        if let Some(holds) = self.f.known_truth(condition) {
            return Ok(holds);
        }
        let holds = self.choices.below(2)? == 0;
        self.f.assume(if holds { condition } else { self.f.not(condition) });
        Ok(holds)
    }

    pub fn any_extent(&mut self) -> Outcome<Expr> {
        let f = self.f;
        if let Scope::Small { extent, .. } = self.scope {
            return Ok(f.count(self.choices.below(extent + 1)?));
        }
        let extent = f.free(Sort::Int);
        f.assume(f.at_most(f.int(0), extent));
        if self.scope != Scope::AnyShape {
            f.assume(f.at_most(extent, f.count(MAX_ELEMENTS)));
        }
        Ok(extent)
    }

    pub fn any_extents(&mut self, count: usize) -> Outcome<Vec<Expr>> {
        (0..count).map(|_| self.any_extent()).collect()
    }

    pub fn any_shape(&mut self) -> Outcome<Vec<Expr>> {
        let rank = if self.scope == Scope::AnyShape { 1 } else { self.choices.below(self.max_rank() + 1)? };
        self.any_extents(rank)
    }

    pub fn any_dtype(&mut self) -> Outcome<DType> {
        self.elements.saw_dtype.set(true);
        self.choices.pick(DType::ALL)
    }

    /// Notes a primitive that takes or gives one dtype in particular. Even where that rules a case out,
    /// it may not for the next dtype.
    pub fn note_dtypes(&self, op: &Op) {
        if matches!(op, Op::Cast(_) | Op::Gather(_) | Op::Update { .. } | Op::ArgReduce { .. }) {
            self.elements.saw_dtype.set(true);
        }
    }

    pub fn tensor(&self, dtype: DType, shape: Vec<Expr>, kind: Kind) -> Rc<Tensor> {
        Rc::new(Tensor { dtype, shape, kind, on_left: !self.matched, promises: Default::default() })
    }

    /// The result of `operation`, in the part of the case where it is well typed. Where its shape is
    /// `known`, it is written that way.
    pub fn apply(
        &self,
        operation: Operation,
        operands: Vec<Rc<Tensor>>,
        known: Option<&[Expr]>,
    ) -> Outcome<Rc<Tensor>> {
        if let Operation::Plain(op) = &operation {
            self.note_dtypes(op);
        }
        let (dtype, mut shape, fits) = operation.infer(self.f, &operands)?;
        self.require(fits)?;
        if let Some(known) = known {
            self.require(self.f.all_equal(&shape, known))?;
            shape = known.into();
        }
        Ok(self.tensor(dtype, shape, Kind::Apply(operation, operands)))
    }
}
