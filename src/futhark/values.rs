//! The values of a leaf's [`Body`], as `let`s.

use rustc_hash::FxHashMap;

use super::{Writer, code, scalar};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Scalar};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Binding, Body, Term, Value, ValueId};

/// The expressions that are bound so far, so that the rows of a block share theirs.
#[derive(Default)]
pub(super) struct Scope(FxHashMap<String, String>);

impl Scope {
    /// The name of `expression`, and whether it is still to be bound.
    fn name(&mut self, expression: &str) -> (String, bool) {
        let (fresh, is_new) = (format!("v{}", self.0.len()), !self.0.contains_key(expression));
        (self.0.entry(expression.into()).or_insert(fresh).clone(), is_new)
    }
}

/// One copy of a body, for one row or one lane.
pub(super) struct Bound<'a> {
    body: &'a Body,
    binding: &'a Binding,
    names: Vec<String>,
}

/// Spells a load where the plain way will not do. It is given the memory and the coordinates.
pub(super) type Load<'a> = &'a dyn Fn(ArrayId, &[Index]) -> Option<String>;

/// How a body reads.
#[derive(Clone, Copy)]
pub(super) struct Reads<'a> {
    pub load: Load<'a>,
    pub accumulator: &'a str,
    /// If given, only the values that do not change with this counter are bound.
    pub outside: Option<Var>,
}

impl Default for Reads<'_> {
    fn default() -> Self {
        Self { load: &|_, _| None, accumulator: "", outside: None }
    }
}

impl Bound<'_> {
    /// `index` for this copy.
    pub fn index(&self, index: &Index) -> String {
        code::index_with(&self.binding.apply(index), &self.names)
    }

    /// The value, and a use of each check, which Futhark would otherwise drop.
    pub fn value(&self, value: ValueId) -> String {
        // Futhark turns a `map` of bare loads into a slice and loses their assertions, unless they are opaque.
        let checked =
            |value, check: ValueId| format!("(assert index_{}_is_in_bounds (opaque {value}))", self.names[check]);
        self.body.checks().fold(self.names[value].clone(), checked)
    }
}

impl Writer<'_> {
    pub(super) fn element(&self, memory: ArrayId, at: &str) -> String {
        let place = self.loops.memories[memory].place;
        format!("({}{place}[{}])", self.attribute, self.position(place, at))
    }

    /// Binds the values of `body`, with counters as `binding` has them.
    pub(super) fn bind<'b>(
        &mut self,
        scope: &mut Scope,
        body: &'b Body,
        binding: &'b Binding,
        reads: Reads<'_>,
    ) -> Bound<'b> {
        let varies = reads.outside.map(|var| body.varying(var));
        let mut names: Vec<String> = Vec::with_capacity(body.values.len());
        // Whether each value is a float 0.
        let mut is_zero = Vec::with_capacity(body.values.len());
        for (number, value) in body.values.iter().enumerate() {
            let value = value.map_indices(|index| binding.apply(index));
            is_zero.push(matches!(value, Value::Instr(Instr::Const(x)) if x.dtype().is_float() && x.to_f64() == 0.0));
            let (dtype, index) = (body.dtypes[number], |index: &Index| code::index_with(index, &names));
            let is_left_out = varies.as_ref().is_some_and(|varies| varies[number]);
            let expression = match if is_left_out { Value::Unused } else { value } {
                Value::Unused => {
                    names.push(String::new());
                    continue;
                }
                Value::Accumulator => reads.accumulator.into(),
                Value::MultiplyAdd(a, b, c) => format!("{dtype}.fma {} {} {}", names[a], names[b], names[c]),
                Value::Instr(Instr::Const(value)) => {
                    names.push(scalar::literal(value));
                    continue;
                }
                Value::Instr(Instr::Check { index, extent }) => {
                    let name = self.check(scope, &names[index], extent);
                    names.push(name);
                    continue;
                }
                Value::Instr(Instr::Index(own)) => index(&own),
                Value::Instr(Instr::Inside { index: own, least, most }) => {
                    let (low, high) = own.bounds();
                    let above = (low < least).then(|| format!("{} <= {}", code::int(least), index(&own)));
                    let below = (high > most).then(|| format!("{} <= {}", index(&own), code::int(most)));
                    above.into_iter().chain(below).reduce(|a, b| format!("{a} && {b}")).unwrap_or_else(|| "true".into())
                }
                Value::Instr(Instr::Load { array, at }) => {
                    let element = (reads.load)(array, &at).unwrap_or_else(|| self.element(array, &index(&at[0])));
                    scalar::loaded(&element, dtype)
                }
                Value::Instr(Instr::Unary(op, a)) => self.library.unary(op, body.dtypes[a], &names[a]),
                // A GPU's compiler fuses any product into a sum. Adding a −0 that it cannot see rounds the product first.
                Value::Instr(Instr::Binary(BinaryOp::Mul, a, b))
                    if matches!(dtype, DType::F32 | DType::F64) && self.loops.is_on_gpu() =>
                {
                    format!("{dtype}.fma {} {} {}", names[a], names[b], scalar::literal(Scalar::from_f64(dtype, -0.0)))
                }
                Value::Instr(Instr::Binary(op, a, b)) => {
                    // Futhark takes x × 0, x + 0, x − x and x == x for what they are over the reals.
                    use BinaryOp::{Add, Div, Mul, Rem, Sub};
                    let same = names[a] == names[b] && body.dtypes[a].is_float() && !matches!(op, Add | Mul);
                    let [x, y] = [(a, false), (b, same)].map(|(operand, same)| {
                        let hidden = same || (is_zero[operand] && matches!(op, Add | Sub | Mul | Div | Rem));
                        if hidden { format!("(opaque {})", names[operand]) } else { names[operand].clone() }
                    });
                    self.library.binary(op, body.dtypes[a], &x, &y)
                }
                Value::Instr(Instr::Select(condition, a, b)) => {
                    format!("if {} then {} else {}", names[condition], names[a], names[b])
                }
                Value::Instr(Instr::Cast(to, a)) => self.library.cast(&names[a], scalar::computed(body.dtypes[a]), to),
            };
            let (name, is_new) = scope.name(&expression);
            if is_new {
                self.out.line(format!("let {name} = {expression}"));
            }
            names.push(name);
        }
        Bound { body, binding, names }
    }

    /// Binds the position that `x` names on an axis of `extent`, and whether it names one.
    fn check(&mut self, scope: &mut Scope, x: &str, extent: usize) -> String {
        let test = format!("-{extent} <= {x} && {x} < {extent}");
        let (name, is_new) = scope.name(&test);
        if is_new {
            let holds = format!("index_{name}_is_in_bounds");
            self.out.line(format!("let {holds} = {test}"));
            // The position is in bounds even if the check fails, so no load needs to wait for it.
            self.out.line(format!("let {name} = if !{holds} then 0 else if {x} < 0 then {x} + {extent} else {x}"));
            // The check is made for its error even where nothing is read at the position.
            self.out.line(format!("let _ = {name}"));
        }
        name
    }

    /// `total` with `term` folded into it. The total must be a name.
    pub(super) fn combined(
        &mut self,
        op: ReduceOp,
        dtype: DType,
        total: &str,
        bound: &Bound<'_>,
        term: Term,
    ) -> String {
        match term {
            Term::Product(a, b) | Term::Dot(a, b) => {
                format!("({dtype}.fma {} {} {total})", bound.value(a), bound.names[b])
            }
            Term::Value(value) => format!("({})", self.library.binary(op.binary(), dtype, total, &bound.value(value))),
        }
    }
}
