//! Every way to match a pattern within a scope. Typing runs backwards, from a node to its operands.

use std::cell::OnceCell;
use std::rc::Rc;

use super::case::{Case, Outcome, Scope, Stop, need};
use super::elements::Element;
use super::formula::{Expr, Sort as SmtSort};
use super::functions::{READS_CONSTANTS, READS_DEAD_AXES};
use super::tensor::{Kind, Map, Operation, Padding, Tensor, inserted, replaced};
use super::value::{Number, Value, operation};
use crate::authoring::check::tier::Format;
use crate::ir::{BinaryOp, Contraction, DType, IndexMap, Op, Scalar, Strided, UnaryOp};
use crate::rules::attr::{Attr, Sort};
use crate::rules::lang::Head;
use crate::rules::rewrite::{Action, Written};
use crate::rules::shorthand::{Shorthand, matmul};
use crate::rules::term::Term;
use crate::rules::value::Val;

/// An operand's dtype and shape.
type Wanted = (DType, Vec<Expr>);

impl<'a> Case<'a> {
    /// A tensor of this dtype and shape that matches `term`.
    pub fn pattern(&mut self, term: &Term, dtype: DType, shape: &[Expr]) -> Outcome<Rc<Tensor>> {
        need(shape.len() <= self.max_rank())?;
        let tensor = match term {
            Term::Node(head, children) => self.node(*head, children, dtype, shape)?,
            &Term::Var(var) => match &self.bindings[var] {
                Some(Value::Tensor(bound)) => bound.clone(),
                _ => {
                    let leaf = self.leaf(var, dtype, shape)?;
                    self.bind(var, Value::Tensor(leaf.clone()))?;
                    leaf
                }
            },
            _ => return Err(Stop::NoMatch),
        };
        need(tensor.dtype == dtype)?;
        self.require(self.f.all_equal(&tensor.shape, shape))?;
        Ok(tensor)
    }

    /// What the pattern has in the place of a variable without a name.
    fn written(&self, var: usize) -> Option<&'a Term> {
        self.production.clauses.iter().find_map(|clause| match &clause.action {
            Action::Equal(other, term) if *other == var => Some(term),
            _ => None,
        })
    }

    fn shorthand(&self, term: &Term) -> Option<&'a Written> {
        self.production.clauses.iter().find_map(|clause| match (&clause.action, term) {
            (Action::Shorthand(written), &Term::Var(var)) if written.var == var => Some(written),
            _ => None,
        })
    }

    /// Whether the rule gives a variable to one of these functions.
    pub fn is_asked(&self, var: usize, functions: &[&str]) -> bool {
        self.production.expressions().flat_map(Term::parts).any(|part| match part {
            Term::Call(function, args) if function.calls(functions) => {
                args.iter().any(|arg| matches!(arg, &Term::Var(other) if other == var))
            }
            _ => false,
        })
    }

    fn leaf(&mut self, var: usize, dtype: DType, shape: &[Expr]) -> Outcome<Rc<Tensor>> {
        let (f, written) = (self.f, self.written(var));
        if self.is_asked(var, &["is-iota"]) {
            self.elements.saw_dtype.set(true);
        }
        let kind = if let Some(Term::Value(Val::Number(number))) = written {
            let (value, _) = Number::Known(*number).element(self.elements, dtype).ok_or(Stop::NoMatch)?;
            Kind::Constant { value, written: true }
        } else if written.is_some() || (self.is_asked(var, &READS_CONSTANTS) && self.choices.below(2)? == 1) {
            Kind::Constant { value: self.constant(var, dtype)?, written: written.is_some() }
        } else if self.is_asked(var, &["is-iota"]) && dtype == DType::I64 && self.choices.below(2)? == 1 {
            self.need_axes()?;
            need(shape.len() == 1)?;
            Kind::Iota
        } else {
            let dead = |&extent| f.and([f.free(SmtSort::Bool), f.less(f.int(1), extent)]);
            Kind::Data { var, dead: self.is_asked(var, &READS_DEAD_AXES).then(|| shape.iter().map(dead).collect()) }
        };
        Ok(self.tensor(dtype, shape.into(), kind))
    }

    /// Any value of a constant. Where the rule asks for powers of two, those are cases of their own: the
    /// solver is many times faster with a significand that it knows.
    fn constant(&mut self, var: usize, dtype: DType) -> Outcome<Element> {
        let (elements, name) = (self.elements, format!("constant {var}"));
        let value = elements.unknown(dtype, &name, &[]);
        elements.assume_representable(value);
        elements.saw_dtype.set(true);
        let mut calls = self.production.expressions().flat_map(Term::parts);
        if !dtype.is_float()
            || !calls.any(|part| matches!(part, Term::Call(function, _) if function.calls(&["power-of-two"])))
        {
            return Ok(value);
        }
        Ok(match self.choices.below(3)? {
            0 => {
                self.f.assume(self.f.not(elements.is_power_of_two(value)));
                value
            }
            1 => elements.normal_power_of_two(value),
            _ => {
                let subnormal = 1 << self.choices.below(Format::of(dtype).significand as usize - 1)?;
                let sign = (self.choices.below(2)? as u64) << (8 * dtype.size() - 1);
                elements.literal(Scalar::from_bits(dtype, sign | subnormal))
            }
        })
    }

    fn node(&mut self, head: Head, children: &[Term], dtype: DType, shape: &[Expr]) -> Outcome<Rc<Tensor>> {
        if !head.is_pointwise() && head != Head::View {
            self.need_axes()?;
        }
        let (attrs, operands) = children.split_at(head.attributes());
        let (operation, wanted) = match head {
            Head::View => {
                let (map, source) = self.map(&attrs[0], &operands[0], shape)?;
                (Operation::View(map), vec![(dtype, source)])
            }
            Head::Pad => {
                let padding = self.padding(&attrs[0], dtype, shape)?;
                let inner =
                    shape.iter().zip(&padding.edges).map(|(&n, edges)| self.rest(self.f.sub(n, edges.0), edges.1));
                let inner = inner.collect::<Outcome<_>>()?;
                (Operation::Pad(padding), vec![(dtype, inner)])
            }
            _ => {
                let mut values = Vec::new();
                for (term, &sort) in attrs.iter().zip(head.children()) {
                    values.push(self.attribute(term, sort, dtype, shape.len())?);
                }
                let operation = operation(self.f, head, &values)?;
                let Operation::Plain(op) = &operation else { return Err(Stop::NoMatch) };
                let wanted = self.operand_types(op, operands, dtype, shape)?;
                (operation, wanted)
            }
        };
        let operands = operands.iter().zip(wanted).map(|(term, (dtype, shape))| self.pattern(term, dtype, &shape));
        let operands = operands.collect::<Outcome<_>>()?;
        self.apply(operation, operands, Some(shape))
    }

    /// What is left of `whole` without `part`, which must fit in it.
    fn rest(&self, whole: Expr, part: Expr) -> Outcome<Expr> {
        self.require(self.f.at_most(part, whole))?;
        Ok(self.f.sub(whole, part))
    }

    /// The tensor that `term` is already bound to.
    fn bound(&self, term: &Term) -> Option<Rc<Tensor>> {
        let &Term::Var(var) = term else { return None };
        if let Some(Value::Tensor(tensor)) = &self.bindings[var] { Some(tensor.clone()) } else { None }
    }

    fn operand_types(&mut self, op: &Op, terms: &[Term], dtype: DType, shape: &[Expr]) -> Outcome<Vec<Wanted>> {
        let (own, rank) = ((dtype, shape.to_vec()), shape.len());
        self.note_dtypes(op);
        Ok(match *op {
            Op::Reduce(..) | Op::Scan(..) | Op::Contract(_) if dtype.is_half() => return Err(Stop::NoMatch),
            Op::Contract(_) if dtype == DType::Bool => return Err(Stop::NoMatch),
            Op::Cast(to) if to != dtype => return Err(Stop::NoMatch),
            Op::Cast(_) => vec![(self.any_dtype()?, own.1)],
            Op::Unary(UnaryOp::IsNan) | Op::Binary(BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le) => {
                need(dtype == DType::Bool)?;
                vec![(self.any_dtype()?, own.1); terms.len()]
            }
            Op::Unary(op) if op.result(dtype).is_none() => return Err(Stop::NoMatch),
            Op::Binary(op) if op.result(dtype).is_none() => return Err(Stop::NoMatch),
            Op::Select => vec![(DType::Bool, shape.into()), own.clone(), own],
            Op::Concat(axis) => {
                need(axis < rank)?;
                let first = self.any_extent()?;
                let parts = [first, self.rest(shape[axis], first)?];
                parts.map(|extent| (dtype, replaced(shape, axis, extent))).into()
            }
            Op::Gather(axis) => {
                let end = axis + self.choices.below((rank + 1).saturating_sub(axis))?;
                let data = [&shape[..axis], &[self.any_extent()?], &shape[end..]].concat();
                vec![(dtype, data), (DType::I64, shape[axis..end].into())]
            }
            Op::Update { axis, .. } => {
                need(axis < rank)?;
                let count = self.any_extent()?;
                vec![own, (DType::I64, vec![count]), (dtype, replaced(shape, axis, count))]
            }
            Op::Reduce(_, ref axes) => vec![(dtype, self.unfolded(shape, axes)?)],
            Op::ArgReduce { axis, .. } => {
                need(dtype == DType::I64)?;
                vec![(self.any_dtype()?, self.unfolded(shape, &[axis])?)]
            }
            Op::Contract(ref spec) => {
                need(spec.rank == rank && spec.left.len().max(spec.right.len()) <= self.max_rank())?;
                let (sides, mut extents) = ([&spec.left, &spec.right], shape.to_vec());
                for &label in spec.left.iter().filter(|&&label| label >= rank) {
                    let known = terms.iter().zip(sides).find_map(|(term, labels)| {
                        self.bound(term)?.shape.get(labels.iter().position(|&other| other == label)?).copied()
                    });
                    extents.push(known.map_or_else(|| self.any_extent(), Ok)?);
                }
                sides.map(|labels| (dtype, labels.iter().map(|&label| extents[label]).collect())).into()
            }
            _ => vec![own; terms.len()],
        })
    }

    /// A shape that gives `shape` when `axes` are folded.
    fn unfolded(&mut self, shape: &[Expr], axes: &[usize]) -> Outcome<Vec<Expr>> {
        let rank = shape.len() + axes.len();
        need(rank <= self.max_rank() && axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < rank))?;
        Ok(inserted(shape, axes, &self.any_extents(axes.len())?))
    }

    /// An attribute without extents in it, for a node of this dtype and rank.
    fn attribute(&mut self, term: &Term, sort: Sort, dtype: DType, rank: usize) -> Outcome<Value> {
        let var = match term {
            Term::Value(value) => return Value::of(self.f, value.clone()),
            &Term::Var(var) => var,
            _ => return Err(Stop::NoMatch),
        };
        if let Some(bound) = &self.bindings[var] {
            return Ok(bound.clone());
        }
        let known = match (self.written(var), sort) {
            (Some(Term::Value(value)), _) => value.clone(),
            (_, Sort::DType) => Attr::DType(dtype).into(),
            (_, Sort::Number) => Attr::Axis(self.choices.below(rank + 1)?).into(),
            (_, Sort::List) => Attr::List(self.folded_axes(rank)?.into()).into(),
            (_, Sort::Contraction) if self.shorthand(term).is_some() => {
                // One operand has the result's rank, or one more if the other is a vector.
                let other = 1 + self.choices.below(rank.max(1) + 1)?;
                let longer = if other == 1 { rank + 1 } else { rank };
                need(other <= longer)?;
                let [left, right] =
                    self.choices.pick(&[[longer, other], [other, longer]][..1 + usize::from(other < longer)])?;
                Attr::Contraction(matmul(left, right).ok_or(Stop::NoMatch)?.into()).into()
            }
            (_, Sort::Contraction) => Attr::Contraction(self.labels(rank)?.into()).into(),
            _ => self.choices.pick(&sort.words())?.into(),
        };
        let value = Value::of(self.f, known)?;
        self.bind(var, value.clone())?;
        Ok(value)
    }

    /// The axes of a reduction whose result has this rank.
    fn folded_axes(&mut self, rank: usize) -> Outcome<Vec<usize>> {
        let count = self.choices.below(self.max_rank() - rank + 1)?;
        let mut axes: Vec<usize> = Vec::new();
        for taken in 0..count {
            let first = axes.last().map_or(0, |last| last + 1);
            axes.push(first + self.choices.below(rank + taken + 1 - first)?);
        }
        Ok(axes)
    }

    /// The labels of a contraction whose result has this rank.
    fn labels(&mut self, rank: usize) -> Outcome<Contraction> {
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for label in 0..rank {
            let [on_left, on_right] = self.choices.pick(&[[true, false], [false, true], [true, true]])?;
            left.extend(on_left.then_some(label));
            right.extend(on_right.then_some(label));
        }
        let room = self.max_rank() - left.len().max(right.len());
        let summed: Vec<usize> = (rank..rank + self.choices.below(room + 1)?).collect();
        let right = self.choices.interleave(Vec::new(), &[&right[..], &summed].concat())?;
        Ok(Contraction { left: self.choices.interleave(summed, &left)?, right, rank })
    }

    fn padding(&mut self, term: &Term, dtype: DType, shape: &[Expr]) -> Outcome<Rc<Padding>> {
        let &Term::Var(var) = term else { return Err(Stop::NoMatch) };
        if let Some(Value::Padding(bound)) = &self.bindings[var] {
            return Ok(bound.clone());
        }
        let edges = shape.iter().map(|_| Ok((self.any_extent()?, self.any_extent()?))).collect::<Outcome<_>>()?;
        let padding = Rc::new(Padding { edges, fill: self.elements.unknown(dtype, &format!("fill {var}"), &[]) });
        self.bind(var, Value::Padding(padding.clone()))?;
        Ok(padding)
    }

    /// A map to `shape`, and the shape of what it views.
    fn map(&mut self, term: &Term, operand: &Term, shape: &[Expr]) -> Outcome<(Rc<Map>, Vec<Expr>)> {
        let (&Term::Var(var), f) = (term, self.f) else { return Err(Stop::NoMatch) };
        if let Some(written) = self.shorthand(term) {
            return self.written_map(written, shape);
        }
        let source = self.bound(operand).map_or_else(|| self.any_shape(), |bound| Ok(bound.shape.clone()))?;
        if let Some(Value::Map(bound)) = &self.bindings[var] {
            return Ok((bound.clone(), source));
        }
        let map = Rc::new(match (self.scope, f.known_counts(&source), f.known_counts(shape)) {
            (Scope::Small { .. }, Some(source), Some(shape)) => Map::Known(self.strided(&source, shape)?.into()),
            _ => Map::Free { var, shape: shape.into(), is_identity: f.free(SmtSort::Bool), narrowed: OnceCell::new() },
        });
        self.bind(var, Value::Map(map.clone()))?;
        Ok((map, source))
    }

    /// Any strided map that stays inside `source`.
    fn strided(&mut self, source: &[usize], shape: Vec<usize>) -> Outcome<IndexMap> {
        let mut map = Strided { strides: vec![0; shape.len()], shape, offset: 0 };
        if !map.shape.contains(&0) {
            let elements: usize = source.iter().product();
            let mut below = self.choices.below(elements)?;
            let mut above = elements - 1 - below;
            map.offset = below as i64;
            for (stride, steps) in map.strides.iter_mut().zip(map.shape.iter().map(|extent| extent - 1)) {
                let (Some(back), Some(forth)) = (below.checked_div(steps), above.checked_div(steps)) else { continue };
                *stride = self.choices.below(back + 1 + forth)? as i64 - back as i64;
                *if *stride < 0 { &mut below } else { &mut above } -= stride.unsigned_abs() as usize * steps;
            }
        }
        IndexMap::strided(source, map).map_err(|_| Stop::NoMatch)
    }

    /// The map of a `transpose`, a `reshape` or a `broadcast` in the pattern, and the shape of its source.
    fn written_map(&mut self, written: &Written, shape: &[Expr]) -> Outcome<(Rc<Map>, Vec<Expr>)> {
        self.need_axes()?;
        let f = self.f;
        let given = match &written.list {
            &Term::Var(list) if self.bindings[list].is_none() => None,
            Term::Call(..) | Term::Special(..) => return Err(Stop::Unsupported("its pattern computes a list".into())),
            list => Some(self.evaluate(list)?),
        };
        let (list, source) = if written.shorthand == Shorthand::Transpose {
            let order = match given.as_ref().map(|list| list.attr(f)).transpose()? {
                Some(Attr::List(order)) => order.to_vec(),
                _ => self.choices.interleave(Vec::new(), &Vec::from_iter(0..shape.len()))?,
            };
            let from = |axis| shape.get(order.iter().position(|&other| other == axis)?).copied();
            let source = (0..shape.len()).map(from).collect::<Option<Vec<_>>>().ok_or(Stop::NoMatch)?;
            (order.into_iter().map(|axis| f.count(axis)).collect(), source)
        } else {
            if let Some(Value::List(list)) = &given {
                self.require(f.all_equal(list, shape))?;
            }
            (shape.to_vec(), self.any_shape()?)
        };
        let map = Rc::new(self.derived_map(written.shorthand, &list, &source)?);
        if let (&Term::Var(var), None) = (&written.list, given) {
            self.bind(var, Value::List(list))?;
        }
        Ok((map, source))
    }

    /// The map of a shorthand with this list, in the part of the case where it fits `source`.
    pub fn derived_map(&self, shorthand: Shorthand, list: &[Expr], source: &[Expr]) -> Outcome<Map> {
        let f = self.f;
        let (map, fits) = match shorthand {
            Shorthand::Reshape => Map::reshape(f, source, list),
            Shorthand::Broadcast => Map::broadcast(f, source, list).ok_or(Stop::NoMatch)?,
            _ => {
                let order = f.known_counts(list).ok_or_else(|| Stop::Unsupported("it transposes by extents".into()))?;
                (Map::transpose(source, &order).ok_or(Stop::NoMatch)?, f.truth(true))
            }
        };
        self.require(fits)?;
        Ok(map)
    }
}
