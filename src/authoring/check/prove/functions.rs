//! Guards and functions on symbolic arguments.
//!
//! A call whose arguments are all known runs the function itself, if that reads no more of a tensor
//! than its shape. Others have an encoding here, which must allow whatever the function may answer.
//! A guard without one may be true or false, so a new guard is sound before it is encoded; and a rule
//! that needs the value of a function without one stays unproved.

use std::rc::Rc;

use super::case::{Case, Outcome, Scope, Stop, need};
use super::formula::{Expr, Sort};
use super::tensor::{Kind, Map, Promise, Tensor, label_extents};
use super::value::{Number, Value};
use crate::ir::{BinaryOp, Contraction, DType, IndexMap, Op, TensorType};
use crate::rules::analysis::{Analyzer, Graph};
use crate::rules::attr::Attr;
use crate::rules::evaluate::Evaluator;
use crate::rules::functions::{CARRIES, Function};
use crate::rules::lang::Node;
use crate::rules::term::SELF;
use crate::rules::value::Val;

/// A variable that is given to one of these is tried as a constant, and as none.
pub(super) const READS_CONSTANTS: [&str; 2] = ["constant", "value"];
/// A variable that is given to one of these may have dead axes.
pub(super) const READS_DEAD_AXES: [&str; 7] = [
    "has-dead-axes",
    "dead-along",
    "left-to-result",
    "right-to-result",
    "result-to-left",
    "result-to-right",
    "left-to-right",
];
/// These depend on nothing but their arguments' values, and on no more of a tensor than its shape.
const SHAPE_FUNCTIONS: &str = "+ - * / % < <= > >= quotient finite power-of-two normal lossless length contains item
    position range product compose contiguous identity enlarges outermost map-shape along indices-from locate map-from
    depends lowest highest step period labels left-labels right-labels result-labels fold-operator fold-identity
    untranspose-left untranspose-right right-axis left-nested right-nested pair rest";
/// These tell dtypes apart by no more than their being floats or integers.
const KIND_GUARDS: [&str; 2] = ["float", "integer"];
/// These read only a tensor's dtype.
const DTYPE_FUNCTIONS: [&str; 5] = ["float", "integer", "dtype", "wide-float", "signed"];

impl Case<'_> {
    pub fn any_truth(&self) -> Expr {
        self.f.free(Sort::Bool)
    }

    /// [`Stop::NoMatch`] means that the function declines. It also does unless what it adds to `defined` holds.
    pub fn call(&mut self, function: &Function, args: &[Value]) -> Outcome<Value> {
        match self.run(function, args) {
            Some(known) => Value::of(self.f, known.ok_or(Stop::NoMatch)?),
            None => self.encode(function, args),
        }
    }

    /// What the function itself answers, if it can be asked.
    fn run(&self, function: &Function, args: &[Value]) -> Option<Option<Val>> {
        let (f, name) = (self.f, function.builtin_name());
        let of_dtype = DTYPE_FUNCTIONS.contains(&name);
        if !of_dtype && !SHAPE_FUNCTIONS.split_whitespace().any(|other| other == name) {
            return None;
        } else if of_dtype && !KIND_GUARDS.contains(&name) {
            self.elements.saw_dtype.set(true);
        }
        let (mut graph, mut values) = (Graph::new(Analyzer::default()), Vec::new());
        for arg in args {
            values.push(match arg {
                Value::Tensor(tensor) => {
                    let shape = if of_dtype { Vec::new() } else { f.known_counts(&tensor.shape)? };
                    let leaf = Op::Input(values.len(), TensorType::new(tensor.dtype, shape).ok()?);
                    Val::Class(graph.add(Node::Leaf(leaf.into())))
                }
                other => other.known(f)?,
            });
        }
        Some(Evaluator::new(&graph).apply(function, values.into(), None).ok())
    }

    pub(super) fn encode(&mut self, function: &Function, args: &[Value]) -> Outcome<Value> {
        let (f, name) = (self.f, function.builtin_name());
        let truths = || args.iter().filter_map(|arg| if let Value::Truth(holds) = arg { Some(*holds) } else { None });
        if let Some(value) = self.of_attributes(name, args)? {
            return Ok(value);
        }
        let encoded = match (name, args) {
            ("and", _) => Some(Value::Truth(f.and(truths()))),
            ("or", _) => Some(Value::Truth(f.or(truths()))),
            ("not", _) => Some(Value::Truth(f.not(f.and(truths())))),
            ("=" | "one-of", [a, others @ ..]) => Some(Value::Truth(f.or(others.iter().map(|b| self.same(a, b))))),
            ("!=", [a, b]) => Some(Value::Truth(f.not(self.same(a, b)))),
            (_, [Value::Number(number), rest @ ..]) => self.of_number(name, *number, rest)?,
            (_, [Value::Tensor(tensor), rest @ ..]) => self.of_tensor(name, tensor, rest)?,
            (_, [Value::List(list), rest @ ..]) => self.of_list(name, list, rest)?,
            (_, [Value::Map(map), rest @ ..]) => self.of_map(name, map, rest)?,
            (_, [Value::Word(Val::Attr(Attr::Contraction(spec))), rest @ ..]) => {
                self.of_labels(function, spec, rest)?
            }
            ("worth-pairing", [_, _, _, Value::Tensor(a), Value::Tensor(b), Value::Tensor(c)]) => {
                self.need_axes()?;
                Some(Value::Truth(
                    f.and([a, b, c].map(|tensor| f.nonempty(&tensor.shape)).into_iter().chain([self.any_truth()])),
                ))
            }
            _ => None,
        };
        encoded.ok_or_else(|| Stop::Unsupported(format!("the function `{}` has no encoding", function.name)))
    }

    fn of_number(&mut self, name: &str, a: Number, rest: &[Value]) -> Outcome<Option<Value>> {
        let (f, elements) = (self.f, self.elements);
        Ok(Some(match (name, rest) {
            ("<", &[Value::Number(b)]) => Value::Truth(a.compare(elements, BinaryOp::Lt, b)),
            ("<=", &[Value::Number(b)]) => Value::Truth(a.compare(elements, BinaryOp::Le, b)),
            (">", &[Value::Number(b)]) => Value::Truth(b.compare(elements, BinaryOp::Lt, a)),
            (">=", &[Value::Number(b)]) => Value::Truth(b.compare(elements, BinaryOp::Le, a)),
            ("+", &[Value::Number(b)]) => self.arithmetic(BinaryOp::Add, a, b),
            ("-", &[Value::Number(b)]) => self.arithmetic(BinaryOp::Sub, a, b),
            ("*", &[Value::Number(b)]) => self.arithmetic(BinaryOp::Mul, a, b),
            ("/", &[Value::Number(b)]) => self.arithmetic(BinaryOp::Div, a, b),
            ("%", &[Value::Number(b)]) => self.arithmetic(BinaryOp::Rem, a, b),
            ("finite", []) if a.integer(f).is_some() => Value::Truth(f.truth(true)),
            ("finite", []) => Value::Truth(elements.is_finite(a.float(elements))),
            ("power-of-two", []) => Value::Truth(match a.integer(f) {
                Some(n) => {
                    let powers = (0..127).flat_map(|k| [1 << k, -1 << k]).chain([i128::MIN]);
                    f.or(powers.map(|power| f.equal(n, f.int(power))))
                }
                None => elements.is_power_of_two(a.float(elements)),
            }),
            ("normal", &[Value::Word(Val::Attr(Attr::DType(dtype)))]) => {
                need(dtype.is_float())?;
                Value::Truth(elements.is_normal(a.element(elements, dtype).ok_or(Stop::NoMatch)?.0))
            }
            ("like", [Value::Tensor(other)]) => self.filled(a, other.dtype, other.shape.clone())?,
            ("outermost", [Value::Tensor(tensor)]) => {
                let axis = self.axis(&Value::Number(a))?;
                Value::Truth(f.and(tensor.shape.iter().take(axis).map(|&extent| f.equal(extent, f.int(1)))))
            }
            _ => return Ok(None),
        }))
    }

    fn arithmetic(&mut self, op: BinaryOp, a: Number, b: Number) -> Value {
        let (f, elements) = (self.f, self.elements);
        let (Some(a), Some(b), false) = (a.integer(f), b.integer(f), op == BinaryOp::Div) else {
            let exact = elements.binary(op, a.double(elements), b.double(elements));
            return Value::Number(Number::Float(elements.constant(exact, DType::F64)));
        };
        let value = match op {
            BinaryOp::Add => f.add(a, b),
            BinaryOp::Sub => f.sub(a, b),
            BinaryOp::Mul => f.mul(a, b),
            _ => {
                self.defined.push(f.not(f.equal(b, f.int(0))));
                f.term(Sort::Int, "(ite (< $0 0) (- (mod (- $0) $1)) (mod $0 $1))", &[a, b])
            }
        };
        self.defined.push(f.and([f.at_most(f.int(i128::MIN), value), f.at_most(value, f.int(i128::MAX))]));
        Value::integer(f, value)
    }

    fn axis(&self, value: &Value) -> Outcome<usize> {
        self.need_axes()?;
        if let Attr::Axis(axis) = value.attr(self.f)? { Ok(axis) } else { Err(Stop::NoMatch) }
    }

    fn element_count(&self, shape: &[Expr]) -> Expr {
        if self.scope == Scope::AnyShape { self.f.lookup("elements", shape, Sort::Int) } else { self.f.product(shape) }
    }

    fn of_tensor(&mut self, name: &str, tensor: &Rc<Tensor>, rest: &[Value]) -> Outcome<Option<Value>> {
        let f = self.f;
        if matches!(name, "shape" | "rank" | "has-dead-axes") {
            self.need_axes()?;
        }
        Ok(Some(match (name, rest) {
            ("shape", []) => Value::List(tensor.shape.clone()),
            ("rank", []) => Value::integer(f, f.count(tensor.shape.len())),
            ("elements", []) => Value::integer(f, self.element_count(&tensor.shape)),
            ("extent", [axis]) => Value::integer(f, *tensor.shape.get(self.axis(axis)?).ok_or(Stop::NoMatch)?),
            ("all-finite", []) if !tensor.dtype.is_float() => Value::Truth(f.truth(true)),
            ("all-finite", []) => {
                let told = self.any_truth();
                tensor.promises.borrow_mut().push(Promise::FiniteIf(told));
                Value::Truth(told)
            }
            ("least" | "greatest", []) => {
                let bound = self.elements.unknown(tensor.dtype, &format!("bound {}", self.steps), &[]);
                f.assume(f.not(self.elements.is_nan(bound)));
                let promise = if name == "least" { Promise::AtLeast } else { Promise::AtMost };
                tensor.promises.borrow_mut().push(promise(bound));
                Value::Number(Number::of(self.elements, bound))
            }
            ("is-iota", []) => match tensor.kind {
                Kind::Iota => Value::Truth(f.truth(true)),
                Kind::Data { var, .. } if self.is_asked(var, &["is-iota"]) => Value::Truth(f.truth(false)),
                _ => return Ok(None),
            },
            ("novelty", []) => Value::Number(Number::Integer(f.free(Sort::Int))),
            ("has-dead-axes", []) => Value::Truth(f.or(self.dead_axes(tensor)?)),
            ("constant" | "value", []) => match tensor.kind {
                Kind::Constant { .. } if name == "constant" => Value::Truth(f.truth(true)),
                Kind::Constant { value, .. } => Value::Number(Number::of(self.elements, value)),
                Kind::Data { var, .. } if self.is_asked(var, &READS_CONSTANTS) => return Err(Stop::NoMatch),
                // No rule fires on a constant.
                _ if matches!(&self.bindings[SELF], Some(Value::Tensor(root)) if Rc::ptr_eq(root, tensor)) => {
                    return Err(Stop::NoMatch);
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }

    /// For each axis, whether the tensor is known not to change along it.
    fn dead_axes(&self, tensor: &Tensor) -> Outcome<Vec<Expr>> {
        let f = self.f;
        match &tensor.kind {
            Kind::Data { dead: Some(dead), .. } => Ok(dead.clone()),
            Kind::Constant { .. } => Ok(tensor.shape.iter().map(|&extent| f.less(f.int(1), extent)).collect()),
            _ => Err(Stop::Unsupported("it asks for the dead axes of more than a variable".into())),
        }
    }

    /// For each axis, whether it is dead or has one element.
    fn unvarying_axes(&self, tensor: &Tensor) -> Outcome<Vec<Expr>> {
        let (f, axes) = (self.f, self.dead_axes(tensor)?.into_iter().zip(&tensor.shape));
        Ok(axes.map(|(dead, &extent)| f.or([dead, f.equal(extent, f.int(1))])).collect())
    }

    fn of_list(&mut self, name: &str, list: &[Expr], rest: &[Value]) -> Outcome<Option<Value>> {
        let f = self.f;
        self.need_axes()?;
        let (axes, tensor) = match (name, rest, f.known_counts(list)) {
            ("length", [], _) => return Ok(Some(Value::integer(f, f.count(list.len())))),
            ("contains", [number @ Value::Number(_)], _) => {
                let found = list.iter().map(|&item| self.same(&Value::integer(f, item), number));
                return Ok(Some(Value::Truth(f.or(found))));
            }
            (_, [Value::Tensor(tensor)], Some(axes)) => (axes, tensor),
            _ => return Ok(None),
        };
        let along = |items: &[Expr]| axes.iter().map(|&axis| items.get(axis).copied()).collect::<Option<Vec<_>>>();
        if name != "dead-along" {
            return Ok(None);
        }
        Ok(Some(Value::Truth(f.and(along(&self.unvarying_axes(tensor)?).ok_or(Stop::NoMatch)?))))
    }

    fn of_map(&mut self, name: &str, map: &Rc<Map>, rest: &[Value]) -> Outcome<Option<Value>> {
        let (f, shape) = (self.f, map.shape(self.f));
        Ok(Some(match (name, rest, &**map) {
            ("compose", [Value::Map(outer)], _) => {
                // It declines where the layers are too many.
                self.defined.push(self.any_truth());
                Value::Map(Map::Composed { inner: map.clone(), outer: outer.clone() }.into())
            }
            ("enlarges", [Value::Tensor(source)], _) => {
                Value::Truth(f.less(self.element_count(&source.shape), self.element_count(&shape)))
            }
            ("identity", [Value::Tensor(source)], Map::Free { is_identity, .. }) => {
                Value::Truth(f.and([*is_identity, f.all_equal(&shape, &source.shape)]))
            }
            _ => return Ok(None),
        }))
    }

    fn of_labels(&mut self, function: &Function, spec: &Contraction, rest: &[Value]) -> Outcome<Option<Value>> {
        let (f, name) = (self.f, function.builtin_name());
        self.need_axes()?;
        if let ("untranspose-left" | "untranspose-right", [Value::Map(map), Value::Tensor(source)]) = (name, rest) {
            let Some(order) = self.narrowed_to_transpose(map, &source.shape)? else { return Ok(None) };
            // The labels depend on the order alone, so the function itself gives them for a shape that shows it.
            let shape: Vec<usize> = vec![2; order.len()];
            let map = IndexMap::permute(&shape, &order).map_err(|_| Stop::NoMatch)?;
            let stand_in = self.tensor(source.dtype, vec![f.int(2); order.len()], Kind::Data { var: SELF, dead: None });
            let labels = Value::Word(Attr::Contraction(spec.clone().into()).into());
            let args = [labels, Value::Map(Map::Known(map.into()).into()), Value::Tensor(stand_in)];
            return self.call(function, &args).map(Some);
        }
        let (Some(carry), [Value::Tensor(factor), Value::Tensor(a), Value::Tensor(b)]) =
            (CARRIES.iter().find(|carry| carry.name == name), rest)
        else {
            return Ok(None);
        };
        let (extents, agree) =
            label_extents(f, [&spec.left, &spec.right], [&a.shape, &b.shape]).ok_or(Stop::NoMatch)?;
        let (from, to) = (carry.from.labels(spec), carry.to.labels(spec));
        let shape_of = |labels: &[usize]| labels.iter().map(|&label| extents[label]).collect::<Vec<_>>();
        need(factor.shape.len() == from.len())?;
        let from_axes: Vec<Option<usize>> =
            from.iter().map(|label| to.iter().position(|other| other == label)).collect();
        let dropped = from_axes.iter().zip(self.unvarying_axes(factor)?).filter(|(axis, _)| axis.is_none());
        self.defined.extend(dropped.map(|(_, unvarying)| unvarying));
        self.defined.extend([agree, f.nonempty(&extents), f.all_equal(&factor.shape, &shape_of(&from))]);
        let map = Map::Axes { shape: shape_of(&to), source: factor.shape.clone(), from: from_axes, broadcasts: false };
        Ok(Some(Value::Map(map.into())))
    }

    /// Splits the case by which transpose of `source` a free map is; where it is none, the caller declines.
    fn narrowed_to_transpose(&mut self, map: &Map, source: &[Expr]) -> Outcome<Option<Vec<usize>>> {
        let Map::Free { shape, narrowed, .. } = map else { return Ok(None) };
        if narrowed.get().is_some() {
            return Ok(None);
        }
        need(shape.len() == source.len() && self.choices.below(2)? == 0)?;
        let order = self.choices.interleave(Vec::new(), &Vec::from_iter(0..source.len()))?;
        let transpose = Map::transpose(source, &order).ok_or(Stop::NoMatch)?;
        self.require(self.f.all_equal(&transpose.shape(self.f), shape))?;
        _ = narrowed.set(transpose.into());
        Ok(Some(order))
    }
}
