//! A kernel's body for GPU targets: plain `map`, `reduce`, `scan` and `scatter`, which Futhark flattens itself.
//!
//! An item is one element of the results, and each of its locals is a scalar. A reduction is a loop in the
//! item's thread if it is short, or if the items alone fill the device. Every other is declared commutative: that is the faster form, and the other gives wrong answers on PoCL.

use super::code::{self, Code, tuple};
use super::cpu::variable;
use super::scalar::{self, Body};
use super::{Destination, Library, Signature};
use crate::ir::index::{Index, Var};
use crate::ir::{DType, ReduceOp};
use crate::kernel::{ArrayId, InstrId, Kernel, Role, Stage, Work};

/// Leaves out the version of a nest that runs its folds one thread each. All that Futhark 0.25 would tile
/// there is the counter, and on PoCL that code gives wrong sums and writes out of bounds.
const UNTILED: &str = "#[incremental_flattening(only_inner)] ";

pub(super) struct Writer<'a> {
    pub out: &'a mut Code,
    pub library: &'a mut Library,
    pub kernel: &'a Kernel,
    pub signature: &'a Signature,
    pub attribute: &'static str,
}

impl Writer<'_> {
    /// Writes `let`s that leave result `n` in `r{n}`. Operand `n` is in `a{n}`.
    pub fn body(&mut self) {
        let kernel = self.kernel;
        for (array, operand) in
            kernel.arrays.iter().enumerate().filter(|(_, array)| matches!(array.role, Role::Read(_)))
        {
            let name = variable(kernel, array);
            self.out.line(format!("let {name}s = {}", code::shaped(&name, &operand.ty.shape, operand.ty.dtype)));
        }
        match (kernel.lone_scan(), &kernel.stages[..]) {
            (Some(axis), [scan, _]) => self.scan(scan, axis),
            (_, [copy, scatter]) if kernel.has_scatter() => self.scatter(copy, scatter),
            _ => self.items(),
        }
        for (number, (_, result)) in kernel.results().enumerate() {
            self.out.line(match self.signature.destinations[number] {
                Destination::Into { offset, .. } => format!(
                    "let r{number} = r{number} with [{offset}:{}] = whole{number}",
                    offset + result.ty.elements()
                ),
                _ => format!("let r{number} = whole{number}"),
            });
        }
    }

    /// Opens a `tabulate` for each variable that has more than one value.
    fn enter(&mut self, before: &str, vars: impl IntoIterator<Item = (Var, usize)>) -> Vec<usize> {
        let (opened, extents): (String, Vec<usize>) = vars
            .into_iter()
            .filter(|&(_, extent)| extent > 1)
            .map(|(var, extent)| (format!("tabulate {extent} (\\{} -> ", code::var(var)), extent))
            .unzip();
        self.out.open(format!("{before}{opened}").trim_end());
        extents
    }

    /// Writes the body of `stage`, and `in` what `result` makes of its value.
    fn yields(&mut self, stage: &Stage, value: InstrId, result: impl FnOnce(String) -> String) {
        let (kernel, attribute) = (self.kernel, self.attribute);
        let element = |array: ArrayId, at: &[Index]| match kernel.arrays[array].role {
            Role::Read(_) if !at.is_empty() => {
                format!(
                    "({attribute}{}s[{}])",
                    variable(kernel, array),
                    at.iter().map(code::index).collect::<Vec<_>>().join(", ")
                )
            }
            Role::Read(_) => format!("{}s", variable(kernel, array)),
            _ => format!("element{array}"),
        };
        let body = Body::new(kernel, &stage.body);
        body.bind(self.out, self.library, |_| true, &element);
        self.out.line(format!("let value = {} in {}", body.checked(value), result("value".into())));
    }

    /// `op` and its identity, as `reduce` takes them.
    fn operator(&mut self, op: ReduceOp, dtype: DType) -> String {
        let t = scalar::computed(dtype);
        format!(
            "(\\(x: {t}) (y: {t}) -> {}) {}",
            self.library.binary(op.binary(), t, "x", "y"),
            scalar::literal(op.identity(dtype))
        )
    }

    fn item_vars(&self) -> Vec<(Var, usize)> {
        self.kernel.grid.iter().zip(0..).map(|(&extent, number)| (Var::Item(number), extent)).collect()
    }

    /// Opens the `tabulate`s over the items, and gives their extents. With parallel folds there is one flat
    /// `tabulate`, since [`UNTILED`] does not reach those inside it.
    fn enter_items(&mut self) -> Vec<usize> {
        let kernel = self.kernel;
        if kernel.item_count() == 1
            || kernel.stages.iter().all(|stage| stage.folded.is_empty() || kernel.folds_in_one_thread(stage))
        {
            return self.enter("let items = ", self.item_vars());
        }
        let extents = self.enter(&format!("let items = {UNTILED}"), [(code::ITEM, kernel.item_count())]);
        for (number, at) in Index::var(code::ITEM, kernel.item_count()).unflatten(&kernel.grid).iter().enumerate() {
            self.out.line(format!("let w{number} = {}", code::index(at)));
        }
        extents
    }

    fn items(&mut self) {
        let kernel = self.kernel;
        let extents = self.enter_items();
        for stage in &kernel.stages {
            let target = &kernel.arrays[stage.target];
            let folds = stage
                .folded
                .iter()
                .zip(target.region.len() as u32..)
                .map(|(&extent, number)| (code::var(Var::Loop(number)), extent));
            let (name, dtype) = (format!("let element{} =", stage.target), target.ty.dtype);
            match stage.work {
                Work::Reduce(op, value) if kernel.folds_in_one_thread(stage) => {
                    let mut start = format!(" = {}", scalar::literal(op.identity(dtype)));
                    let opened: String = folds
                        .map(|(var, extent)| {
                            format!("loop total{} for {var} < {extent}i64 do ", std::mem::take(&mut start))
                        })
                        .collect();
                    self.out.open(
                        format!("{name} {}({opened}", if dtype == DType::F16 { "f16.f32 " } else { "" }).trim_end(),
                    );
                    let combined = self.library.binary(op.binary(), scalar::computed(dtype), "total", "value");
                    self.yields(stage, value, |_| combined);
                    self.out.close(1, ")");
                }
                Work::Reduce(op, value) => {
                    let operator = self.operator(op, dtype);
                    let opened: String = folds
                        .map(|(var, extent)| format!(" reduce_comm {operator} ({UNTILED}tabulate {extent} (\\{var} ->"))
                        .collect();
                    self.out.open(format!("{name} {}({opened}", if dtype == DType::F16 { "f16.f32 " } else { "" }));
                    self.yields(stage, value, |value| value);
                    self.out.close(1, &")".repeat(2 * stage.folded.len() + 1));
                }
                Work::ArgReduce { max, last, value } => {
                    let (own, position) =
                        (kernel.dtypes(&stage.body)[value], code::var(Var::Loop(target.region.len() as u32)));
                    let (t, better) = (scalar::computed(own), scalar::takes_over(max, last, own, "y", "x"));
                    let pick = format!(
                        "(\\(p: ({t}, i64)) (q: ({t}, i64)) -> let ((x, i), (y, j)) = if p.1 < q.1 then (p, q) else (q, p) in if j >= 0 && (i < 0 || {better}) then (y, j) else (x, i))"
                    );
                    let none = scalar::literal(ReduceOp::Sum.identity(own));
                    self.out.open(format!(
                        "{name} (reduce_comm {pick} ({none}, -1) (tabulate {} (\\{position} ->",
                        stage.folded[0]
                    ));
                    self.yields(stage, value, |value| format!("({value}, {position})"));
                    self.out.close(1, "))).1");
                }
                Work::Map(value)
                | Work::Scan { value, .. }
                | Work::Scatter { value, .. }
                | Work::Contract { scalars: value, .. } => {
                    self.out.open(name);
                    self.yields(stage, value, |value| scalar::stored(&value, dtype));
                    self.out.close(1, "");
                }
            }
        }
        self.out.line(format!("in {}", tuple(kernel.results().map(|(array, _)| format!("element{array}")))));
        self.out.close(1, &")".repeat(extents.len()));
        let several = self.signature.destinations.len() > 1;
        for (number, (_, result)) in kernel.results().enumerate() {
            let flat = code::flattened(
                "items",
                &extents,
                tuple(kernel.results().map(|(_, result)| result.ty.dtype.to_string())),
            );
            let own = if several { format!("map (.{number}) {flat}") } else { flat };
            self.out.line(format!("let whole{number} = {own} :> [{}]{}", result.ty.elements(), result.ty.dtype));
        }
    }

    fn scan(&mut self, stage: &Stage, axis: usize) {
        let (ty, &Work::Scan { op, value, .. }) = (&self.kernel.arrays[stage.target].ty, &stage.work) else { return };
        let (operator, extents) = (self.operator(op, ty.dtype), self.enter("let scans = ", self.item_vars()));
        self.out.open(format!(
            "scan {operator} (tabulate {} (\\{} ->",
            ty.shape[axis],
            code::var(Var::Loop(axis as u32))
        ));
        self.yields(stage, value, |value| value);
        self.out.close(2, &")".repeat(2 + extents.len()));
        let at = Index::var(Var::Loop(0), ty.elements()).unflatten(&ty.shape);
        let others = (0..at.len()).filter(|&other| other != axis && ty.shape[other] > 1);
        let at: Vec<String> = others.chain([axis]).map(|axis| code::index(&at[axis])).collect();
        let element = scalar::stored(&format!("scans[{}]", at.join(", ")), ty.dtype);
        self.out.line(format!("let whole0 = tabulate {} (\\i0 -> {}{element})", ty.elements(), self.attribute));
    }

    /// Opens a `tabulate` over the flat positions of `shape`, and binds its counters.
    fn enter_flat(&mut self, before: &str, shape: &[usize]) {
        let count = shape.iter().product();
        self.out.open(format!("{before}tabulate {count} (\\w ->"));
        for (axis, at) in Index::var(code::ITEM, count).unflatten(shape).iter().enumerate() {
            self.out.line(format!("let i{axis} = {}", code::index(at)));
        }
    }

    fn scatter(&mut self, copy: &Stage, stage: &Stage) {
        let (Work::Map(base), Work::Scatter { at, combine, value }) = (&copy.work, &stage.work) else { return };
        let target = &self.kernel.arrays[stage.target];
        let (dtype, elements) = (target.ty.dtype, target.ty.elements());
        self.enter_flat("let (places, values) = unzip (", &stage.folded);
        self.yields(stage, *value, |value| {
            format!("({}, {})", code::index(&target.address(at)), scalar::stored(&value, dtype))
        });
        self.out.close(1, "))");
        if let Destination::InPlace(operand) = self.signature.destinations[0] {
            self.out.line(format!("let base = a{operand}"));
        } else {
            self.enter_flat("let base = ", &target.ty.shape);
            self.yields(copy, *base, |value| scalar::stored(&value, dtype));
            self.out.close(1, ")");
        }
        if let Some(op) = combine {
            let (x, y) = (scalar::loaded("x", dtype), scalar::loaded("y", dtype));
            let total = scalar::stored(&format!("({})", self.library.binary(op.binary(), dtype, &x, &y)), dtype);
            let identity = scalar::stored(&scalar::literal(op.identity(dtype)), dtype);
            self.out.line(format!("let whole0 = reduce_by_index base (\\x y -> {total}) {identity} places values"));
            return;
        }
        // Of several writes to one place, which `scatter` would race, only the last is kept.
        if at
            .iter()
            .zip(&stage.folded)
            .any(|(index, &extent)| extent > 1 && !index.any_var(&mut |var| matches!(var, Var::Loop(_))))
        {
            self.out.line(format!("let last = hist i64.max (-1) {elements} places (indices places)"));
            self.out.line(
                "let places = map2 (\\place n -> if last[place] == n then place else -1) places (indices places)",
            );
        }
        self.out.line("let whole0 = scatter base places values");
    }
}
