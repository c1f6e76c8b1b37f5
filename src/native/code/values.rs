//! The values of a leaf's [`Body`], and its loads and stores.
//!
//! A value that changes with the lane is a vector, and any other a scalar. Lanes past the end of a loop hold
//! anything, but never touch memory or fail a check.

use rustc_hash::FxHashMap;

use super::vector::{Family, Operand};
use super::{Writer, index, scalar};
use crate::ir::index::{Index, Var};
use crate::ir::{BinaryOp, DType, ReduceOp, Storage};
use crate::kernel::{ArrayId, Instr};
use crate::loops::{Binding, Body, TRANSPOSED_ROWS, Term, Value, ValueId};

/// The expressions that have a name so far, so that the rows of a block share theirs.
#[derive(Clone, Default)]
pub(super) struct Scope(FxHashMap<String, String>);

/// How many lanes of a vector are steps of its loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Count {
    Known(usize),
    /// A C expression, which may be negative or beyond a vector.
    AtRunTime(String),
}

/// The steps of a lane loop that one vector does.
#[derive(Clone)]
pub(super) struct Lanes {
    pub var: Var,
    pub family: Family,
    /// The counter in the first lane, as a C expression that needs no parentheses.
    pub start: String,
    pub count: Count,
}

/// A value that has been computed.
#[derive(Clone, Default)]
pub(super) struct Named {
    pub name: String,
    pub is_vector: bool,
    constant: Option<f64>,
}

impl Named {
    pub fn variable(name: String, is_vector: bool) -> Self {
        Self { name, is_vector, constant: None }
    }
}

/// One copy of a body: for one row, and for one vector unless there is no lane loop.
#[derive(Clone)]
pub(super) struct Instance<'a> {
    body: &'a Body,
    row: &'a Binding,
    pub lanes: Option<Lanes>,
    accumulator: Named,
    values: Vec<Named>,
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Known(count) => count.fmt(f),
            Self::AtRunTime(count) => count.fmt(f),
        }
    }
}

impl Lanes {
    fn is_whole(&self) -> bool {
        self.count == Count::Known(self.family.lanes)
    }

    /// The head of a loop of `l` over the lanes that count.
    fn each(&self) -> String {
        format!("EACH_LANE(clamp({}, 0, {}))", self.count, self.family.lanes)
    }
}

impl<'a> Instance<'a> {
    pub fn new(body: &'a Body, row: &'a Binding, lanes: Option<Lanes>, accumulator: Named) -> Self {
        Self { body, row, lanes, accumulator, values: Vec::new() }
    }

    pub fn value(&self, value: ValueId) -> &Named {
        &self.values[value]
    }

    /// `index` in this lane, or else in the first.
    pub fn index(&self, index: &Index, lane: Option<&str>) -> String {
        index::spell(&self.row.apply(index), &|var| match (var, &self.lanes, lane) {
            (Var::Data(value), ..) => in_lane(&self.values[value as usize], DType::I64, lane.unwrap_or("0")),
            (_, Some(lanes), None) if var == lanes.var => lanes.start.clone(),
            (_, Some(lanes), Some(lane)) if var == lanes.var => format!("({} + {lane})", lanes.start),
            _ => var.to_string(),
        })
    }

    /// How much `index` grows from one lane to the next, if that is a constant.
    fn stride(&self, index: &Index) -> Option<i64> {
        let Some(lanes) = &self.lanes else { return Some(0) };
        let by_data =
            index.any_var(&mut |var| matches!(var, Var::Data(value) if self.values[value as usize].is_vector));
        if by_data { None } else { index.stride(lanes.var) }
    }
}

/// One lane of `value`, as a scalar.
fn in_lane(value: &Named, dtype: DType, lane: &str) -> String {
    match (value.is_vector, dtype) {
        (false, _) => value.name.clone(),
        (true, DType::Bool) => format!("({}[{lane}] & 1)", value.name),
        (true, _) => format!("{}[{lane}]", value.name),
    }
}

impl Writer<'_> {
    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("v{}", self.values - 1)
    }

    /// The name of `expression`, which has the C type `ty`.
    pub(super) fn name(&mut self, scope: &mut Scope, ty: impl std::fmt::Display, expression: String) -> String {
        let key = format!("{ty} {expression}");
        if let Some(known) = scope.0.get(&key) {
            return known.clone();
        }
        let name = self.fresh();
        self.line(format_args!("const {ty} {name} = {expression};"));
        scope.0.insert(key, name.clone());
        name
    }

    /// `value` as a vector.
    pub(super) fn vector(&mut self, scope: &mut Scope, family: Family, value: &Named, dtype: DType) -> String {
        if value.is_vector {
            value.name.clone()
        } else {
            self.name(scope, family.ty(dtype), family.splat(&value.name, dtype))
        }
    }

    /// A vector of the C type `element`, whose lanes are each computed on their own.
    fn by_lane(&mut self, scope: &mut Scope, lanes: &Lanes, element: DType, each: impl Fn(&str) -> String) -> String {
        let ty = lanes.family.of(element);
        if let Count::Known(count) = lanes.count {
            let all = Vec::from_iter((0..count).map(|lane| each(&lane.to_string())));
            return self.name(scope, &ty, format!("{{{}}}", all.join(", ")));
        }
        let name = self.fresh();
        self.line(format_args!("{ty} {name} = {{0}};"));
        self.line(format_args!("{} {name}[l] = {};", lanes.each(), each("l")));
        name
    }

    /// Computes the values of each of `instances`, value by value, so that their chains of dependencies overlap.
    /// If `only_outside` is a counter, it leaves out those that change with it.
    pub(super) fn bind(&mut self, scope: &mut Scope, instances: &mut [Instance<'_>], only_outside: Option<Var>) {
        let Some(body) = instances.first().map(|instance| instance.body) else { return };
        let var = only_outside.or(instances[0].lanes.as_ref().map(|lanes| lanes.var));
        let varies = var.map_or_else(|| vec![false; body.values.len()], |var| body.varying(var));
        for (number, &varies) in varies.iter().enumerate() {
            if varies && let Some(vectors) = self.transposed(scope, instances, number) {
                instances
                    .iter_mut()
                    .zip(vectors)
                    .for_each(|(instance, name)| instance.values.push(Named::variable(name, true)));
                continue;
            }
            for instance in instances.iter_mut() {
                let named = match (&body.values[number], &instance.lanes) {
                    _ if varies && only_outside.is_some() => Named::default(),
                    (Value::Unused, _) => Named::default(),
                    (Value::Accumulator, _) => instance.accumulator.clone(),
                    (&Value::Instr(Instr::Const(value)), _) => {
                        Named { name: scalar::literal(value), is_vector: false, constant: Some(value.to_f64()) }
                    }
                    (_, Some(lanes)) if varies => {
                        Named::variable(self.vector_value(scope, instance, lanes, number), true)
                    }
                    _ => Named::variable(self.scalar_value(scope, instance, number), false),
                };
                instance.values.push(named);
            }
        }
    }

    /// The value `number` of each of `instances`, if those are rows of a block that load it transposed.
    fn transposed(&mut self, scope: &mut Scope, instances: &[Instance<'_>], number: ValueId) -> Option<Vec<String>> {
        let (first, last) = (instances.first()?, instances.last()?);
        let (lanes, across) = (first.lanes.as_ref()?, first.row.counter()?);
        let Value::Instr(Instr::Load { array, at }) = &first.body.values[number] else { return None };
        let is_block = instances.len().is_multiple_of(TRANSPOSED_ROWS) && first.row != last.row;
        if !(is_block && lanes.is_whole() && !lanes.family.wide && first.body.is_transposed(number, lanes.var, across))
        {
            return None;
        }
        let (family, stride, mut vectors) = (lanes.family, first.stride(&at[0])?, Vec::new());
        // Each group of four lanes takes these lanes of the same group of two vectors.
        let mix = |own: &mut Self, scope: &mut Scope, a: &str, b: &str, picks: [usize; 4]| {
            let source = |lane: usize| lane / 4 * 4 + picks[lane % 4] % 4 + picks[lane % 4] / 4 * family.lanes;
            own.name(scope, "f32_v", family.shuffle(DType::F32, a, b, (0..family.lanes).map(source)))
        };
        for rows in instances.chunks(TRANSPOSED_ROWS) {
            let [a, b, c, d] = ["0", "1", "2", "3"].map(|lane| {
                let from = self.element(*array, &rows[0].index(&at[0], Some(lane)));
                self.name(scope, "f32_v", format!("load_fours(&{from}, {})", 4 * stride))
            });
            for pairs in [[0, 4, 1, 5], [2, 6, 3, 7]] {
                let (front, back) = (mix(self, scope, &a, &b, pairs), mix(self, scope, &c, &d, pairs));
                vectors.extend([[0, 1, 4, 5], [2, 3, 6, 7]].map(|halves| mix(self, scope, &front, &back, halves)));
            }
        }
        Some(vectors)
    }

    fn scalar_value(&mut self, scope: &mut Scope, instance: &Instance<'_>, number: ValueId) -> String {
        let expression = self.one_lane(instance, number, None);
        if let Value::Instr(Instr::Check { index, extent }) = instance.body.values[number] {
            self.check(&instance.values[index].name, extent, "");
        }
        self.name(scope, scalar::computed_type(instance.body.dtypes[number]), expression)
    }

    /// Ends the kernel, under the loop `head`, if `x` is no position on an axis of `extent`.
    fn check(&mut self, x: &str, extent: usize, head: &str) {
        self.line(format_args!(
            "{head}if ({x} < -{extent} || {x} >= {extent}) return out_of_bounds(fault, {x}, {extent});"
        ));
    }

    /// The value `number` in one lane, or as a scalar.
    fn one_lane(&self, instance: &Instance<'_>, number: ValueId, lane: Option<&str>) -> String {
        let dtypes = &instance.body.dtypes;
        let of = |value: ValueId| in_lane(&instance.values[value], dtypes[value], lane.unwrap_or("0"));
        let instr = match &instance.body.values[number] {
            Value::Instr(instr) => instr,
            &Value::MultiplyAdd(a, b, c) => return format!("fma_{}({}, {}, {})", dtypes[number], of(a), of(b), of(c)),
            Value::Accumulator | Value::Unused => return instance.accumulator.name.clone(),
        };
        match *instr {
            Instr::Const(value) => scalar::literal(value),
            Instr::Index(ref index) => instance.index(index, lane),
            Instr::Inside { ref index, least, most } => {
                format!("{least} <= {0} && {0} <= {most}", instance.index(index, lane))
            }
            Instr::Load { array, ref at } => {
                scalar::loaded(self.element(array, &instance.index(&at[0], lane)), dtypes[number])
            }
            Instr::Check { index, extent } => format!("{0} < 0 ? {0} + {extent} : {0}", of(index)),
            Instr::Unary(op, a) => scalar::unary(op, dtypes[a], &of(a)),
            Instr::Binary(op, a, b) => scalar::binary(op, dtypes[a], &of(a), &of(b)),
            Instr::Select(condition, a, b) => format!("{} ? {} : {}", of(condition), of(a), of(b)),
            Instr::Cast(to, a) => scalar::cast(&of(a), dtypes[a], to),
        }
    }

    fn vector_value(&mut self, scope: &mut Scope, instance: &Instance<'_>, lanes: &Lanes, number: ValueId) -> String {
        let (family, dtypes) = (lanes.family, &instance.body.dtypes);
        let (dtype, value) = (dtypes[number], &instance.body.values[number]);
        if let Value::Instr(Instr::Load { array, at }) = value {
            return self.load(scope, instance, *array, &at[0]).name;
        }
        if let Value::Instr(Instr::Check { index, extent }) = value {
            self.check(&in_lane(&instance.values[*index], DType::I64, "l"), *extent, &(lanes.each() + " "));
        }
        let mut of = |value: ValueId| self.vector(scope, family, &instance.values[value], dtypes[value]);
        let whole = match *value {
            Value::MultiplyAdd(a, b, c) => Some(format!("fma_{}({}, {}, {})", family.ty(dtype), of(a), of(b), of(c))),
            Value::Instr(Instr::Index(ref index)) => {
                counting(instance, family, index).map(|x| family.convert(&x, DType::I64))
            }
            Value::Instr(Instr::Inside { ref index, least, most }) => counting(instance, family, index).map(|x| {
                let (low, high) = index.bounds();
                format!("({x} >= {}) & ({x} <= {})", least.clamp(low, high + 1), most.clamp(low - 1, high))
            }),
            Value::Instr(Instr::Unary(op, a)) => family.unary(op, dtypes[a], &of(a)),
            Value::Instr(Instr::Binary(op, a, b)) => {
                let (x, y, constant) = (of(a), of(b), |value: ValueId| instance.values[value].constant);
                family.binary(
                    op,
                    dtypes[a],
                    Operand { name: &x, constant: constant(a) },
                    Operand { name: &y, constant: constant(b) },
                )
            }
            Value::Instr(Instr::Select(condition, a, b)) => Some(family.select(dtype, &of(condition), &of(a), &of(b))),
            Value::Instr(Instr::Cast(to, a)) => family.cast(&of(a), dtypes[a], to),
            _ => None,
        };
        if let Some(whole) = whole {
            return self.name(scope, family.ty(dtype), whole);
        }
        let sign = if dtype == DType::Bool { "-" } else { "" };
        let spelled = |lane: &str| format!("{sign}({})", self.one_lane(instance, number, Some(lane)));
        let each = Vec::from_iter((0..family.lanes).map(|lane| spelled(&lane.to_string())));
        let any = spelled("l");
        self.by_lane(scope, lanes, family.element(dtype), |lane| {
            lane.parse().map_or(&any, |lane: usize| &each[lane]).clone()
        })
    }

    fn element(&self, memory: ArrayId, at: &str) -> String {
        format!("{}[{at}]", self.loops.memories[memory].place)
    }

    /// The element `at` of `memory`, in each lane of `instance`.
    pub(super) fn load(&mut self, scope: &mut Scope, instance: &Instance<'_>, memory: ArrayId, at: &Index) -> Named {
        let (place, dtype) = (self.loops.memories[memory].place, self.loops.memories[memory].dtype);
        let first = self.element(memory, &instance.index(at, None));
        let Some(lanes) = &instance.lanes else {
            return Named::variable(
                self.name(scope, scalar::computed_type(dtype), scalar::loaded(first, dtype)),
                false,
            );
        };
        let (family, element) = (lanes.family, scalar::stored_type(dtype));
        let (ty, count) = (family.of(element), family.lanes);
        let elements = match instance.stride(at) {
            Some(1) if lanes.is_whole() => format!("load_{ty}(&{first})"),
            Some(1) if dtype == DType::F32 && !family.wide => format!("load_masked(&{first}, {})", lanes.count),
            Some(1) => format!("load_some_{ty}(&{first}, {})", lanes.count),
            Some(stride @ 2..=4) if lanes.is_whole() => {
                // Each load adds the lanes that lie in it. The last ends with the last element that is needed.
                let (stride, mut picked) = (stride as usize, format!("load_{ty}(&{first})"));
                let mut places = Vec::from_iter((0..count).map(|lane| lane * stride % count));
                for from in (1..stride).map(|load| (load * count).min((count - 1) * stride + 1 - count)) {
                    let source = |lane: usize| {
                        (lane * stride).checked_sub(from).filter(|&at| at < count).map_or(places[lane], |at| count + at)
                    };
                    picked = family.shuffle(
                        element,
                        &picked,
                        &format!("load_{ty}(&{first} + {from})"),
                        (0..count).map(source),
                    );
                    places = Vec::from_iter(0..count);
                }
                picked
            }
            Some(-1) if lanes.is_whole() => {
                let all = self.name(scope, &ty, format!("load_{ty}(&{first} - {})", count - 1));
                family.shuffle(element, &all, &all, (0..count).rev())
            }
            _ => self.by_lane(scope, lanes, element, |lane| format!("{place}[{}]", instance.index(at, Some(lane)))),
        };
        Named::variable(self.name(scope, family.ty(dtype), family.loaded(elements, dtype)), true)
    }

    /// Stores `value` at the element `at` of `memory`, in each lane of `instance`.
    pub(super) fn store(
        &mut self,
        scope: &mut Scope,
        instance: &Instance<'_>,
        memory: ArrayId,
        at: &Index,
        value: &Named,
    ) {
        let (dtype, first) = (self.loops.memories[memory].dtype, self.element(memory, &instance.index(at, None)));
        let Some(lanes) = &instance.lanes else {
            return self.line(format_args!("{first} = {};", scalar::stored(&value.name, dtype)));
        };
        let (family, ty) = (lanes.family, lanes.family.of(scalar::stored_type(dtype)));
        let mut elements = self.vector(scope, family, value, dtype);
        if scalar::stored_type(dtype) != dtype {
            elements = self.name(scope, &ty, family.stored(&elements, dtype));
        }
        let one = |own: &Self, lane: &str| {
            format!("{} = {elements}[{lane}];", own.element(memory, &instance.index(at, Some(lane))))
        };
        match (instance.stride(at), &lanes.count) {
            (Some(1), _) if lanes.is_whole() => self.line(format_args!("store_{ty}(&{first}, {elements});")),
            (Some(1), count) if dtype == DType::F32 && !family.wide => {
                self.line(format_args!("store_masked(&{first}, {elements}, {count});"))
            }
            (Some(1), count) => self.line(format_args!("store_some_{ty}(&{first}, {elements}, {count});")),
            (_, Count::Known(count)) => (0..*count).for_each(|lane| self.line(one(self, &lane.to_string()))),
            (_, Count::AtRunTime(_)) => self.line(format!("{} {}", lanes.each(), one(self, "l"))),
        }
    }

    /// Adds to the vector `total` the dot product of the groups at the loads `scalars` and `vectors`.
    pub(super) fn dot(
        &mut self,
        scope: &mut Scope,
        instance: &Instance<'_>,
        total: &str,
        scalars: ValueId,
        vectors: ValueId,
    ) {
        let Some((dot, [left, right])) = instance.body.dot(scalars, vectors) else { return };
        let widens = dot.vectors.element().size() < dot.scalars.size();
        let load = if widens { format!("load_pairs_{}", dot.vectors) } else { "load_groups".into() };
        let [b, a] = [(right, &*load), (left, "splat_group")].map(|((memory, at), function)| {
            let first = self.element(memory, &instance.index(at, None));
            self.name(scope, "i32_v", format!("{function}(&{first})"))
        });
        let kind = if dot.vectors == Storage::Sevens { "sevens" } else { dot.scalars.name() };
        self.line(format_args!("{total} = dot_{kind}({total}, {a}, {b});"));
    }

    /// `total` with the `term` of `instance` folded into it, as an expression.
    pub(super) fn combined(
        &mut self,
        scope: &mut Scope,
        instance: &Instance<'_>,
        op: ReduceOp,
        total: &Named,
        term: Term,
    ) -> String {
        let (operands, family) = (term.operands(), instance.lanes.as_ref().map(|lanes| lanes.family));
        let dtype = instance.body.dtypes[operands[0]];
        let mut name = |&value: &ValueId| match family {
            Some(family) => self.vector(scope, family, &instance.values[value], dtype),
            None => instance.values[value].name.clone(),
        };
        match (&Vec::from_iter(operands.iter().map(&mut name))[..], family) {
            ([a, b], Some(family)) => format!("fma_{}({a}, {b}, {})", family.ty(dtype), total.name),
            ([a, b], None) => format!("fma_{dtype}({a}, {b}, {})", total.name),
            (one, _) => folded(op, dtype, family, &total.name, &one[0]),
        }
    }
}

/// `op` of two vectors of `family`, or else of two scalars. Every fold's operator has a vector form.
pub(super) fn folded(op: ReduceOp, dtype: DType, family: Option<Family>, a: &str, b: &str) -> String {
    let (op, operand): (BinaryOp, _) = (op.binary(), |name| Operand { name, constant: None });
    let whole = family.and_then(|family| family.binary(op, dtype, operand(a), operand(b)));
    whole.unwrap_or_else(|| scalar::binary(op, dtype, a, b))
}

/// `index` in every lane as a vector of masks' integers, if it steps evenly and fits them.
fn counting(instance: &Instance<'_>, family: Family, index: &Index) -> Option<String> {
    let (stride, (least, most)) = (instance.stride(index)?, index.bounds());
    // Lanes past the loop's end go on counting.
    let reach = least
        .unsigned_abs()
        .max(most.unsigned_abs())
        .saturating_add(stride.unsigned_abs().saturating_mul(family.lanes as u64));
    let first = instance.index(index, None);
    (reach < i32::MAX as u64 / 2).then(|| format!("(numbers_{}() * {stride} + (i32)({first}))", family.suffix()))
}
