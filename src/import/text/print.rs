//! Programs as text that reads back as the same program.
//!
//! Each value that an output needs gets one `let`, so sharing is kept and nothing nests but bodies.

use std::fmt::{self, Display, Formatter, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::is_name;
use crate::import::sexp::{is_delimiter, quote};
use crate::ir::sizes::{SizedOp, Walk};
use crate::ir::{Control, IndexMap, NodeKind, Op, Padding, Strided};
use crate::{Program, Size, Tensor, Value};

/// A longer tensor is written in hexadecimal, which is exact and reads back many times faster.
const MAX_LISTED_ELEMENTS: usize = 256;

/// As `.eggja` text, weights included.
impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        for (name, dim) in printer.dims.iter().zip(self.dims()) {
            writeln!(f, "(dim {name} {}..{})", dim.low, dim.high)?;
        }
        for (input, value) in self.inputs.iter().zip(self.input_values()) {
            write!(f, "(input {} {} {}", spell(&input.name), input.ty.dtype, printer.shape(value))?;
            if input.donated {
                f.write_str(" :donate true")?;
            }
            for (keyword, tensor) in [(":default", &input.default), (":fixed", &input.fixed)] {
                tensor.iter().try_for_each(|tensor| write!(f, " {keyword} {}", Data(tensor)))?;
            }
            f.write_str(")\n")?;
        }
        printer.lets(f, 0, "")?;
        self.outputs.iter().try_for_each(|(name, value)| match (spell(name), printer.operand(*value)) {
            (name, value) if name == value => writeln!(f, "(output {name})"),
            (name, value) => writeln!(f, "(output {name} {value})"),
        })
    }
}

struct Printer<'a> {
    program: &'a Program,
    /// The needed nodes of each scope, in order.
    members: FxHashMap<usize, Vec<Value>>,
    /// How each value is written where it is used; a control node's entry lists its results.
    names: FxHashMap<Value, String>,
    /// How each ranged dimension is written.
    dims: Vec<String>,
}

impl<'a> Printer<'a> {
    fn new(program: &'a Program) -> Self {
        let mut printer =
            Self { program, members: FxHashMap::default(), names: FxHashMap::default(), dims: Vec::new() };
        let mut needed = program.needed(program.outputs.iter().map(|&(_, value)| value));
        let mut taken: FxHashSet<String> = program.inputs.iter().map(|input| input.name.clone()).collect();
        for dim in program.dims() {
            let mut name = dim.name.clone();
            while !taken.insert(name.clone()) {
                name.push('%');
            }
            printer.dims.push(spell(&name));
        }
        let mut suffixes: FxHashMap<&str, usize> = FxHashMap::default();
        for (index, node) in program.nodes.iter().enumerate() {
            let value = Value(index as u32);
            match node.kind {
                NodeKind::Param => needed[index] = true,
                NodeKind::Result(_) => needed[index] = needed[node.args[0].index()],
                _ => {}
            }
            match node.kind {
                _ if !needed[index] => {}
                NodeKind::Op(Op::Literal(..)) => {}
                NodeKind::Op(Op::Input(number, _)) => {
                    printer.names.insert(value, spell(&program.inputs[number].name));
                }
                NodeKind::Control(_) => printer.members.entry(node.scope).or_default().push(value),
                _ => {
                    let own = program.names.get(&value).map_or("", String::as_str);
                    let suffix = suffixes.entry(own).or_default();
                    let mut name = own.to_owned();
                    while name.is_empty() || !taken.insert(name.clone()) {
                        *suffix += 1;
                        name = format!("{own}%{suffix}");
                    }
                    let name = spell(&name);
                    match node.kind {
                        NodeKind::Result(0) => drop(printer.names.insert(node.args[0], name.clone())),
                        NodeKind::Result(_) => printer.names.entry(node.args[0]).or_default().extend([" ", &name]),
                        NodeKind::Op(_) | NodeKind::Sized(_) => {
                            printer.members.entry(node.scope).or_default().push(value)
                        }
                        _ => {}
                    }
                    printer.names.insert(value, name);
                }
            }
        }
        printer
    }

    fn operand(&self, value: Value) -> String {
        match &self.program.node(value).kind {
            NodeKind::Op(op @ Op::Literal(..)) => self.operation(op, &[]),
            _ => self.names[&value].clone(),
        }
    }

    fn operands(&self, values: &[Value]) -> String {
        values.iter().flat_map(|&value| [" ".into(), self.operand(value)]).collect()
    }

    /// The definitions of one scope, a line each. Recursion follows the nesting of bodies, which is limited.
    fn lets(&self, f: &mut Formatter<'_>, scope: usize, indent: &str) -> fmt::Result {
        for &value in self.members.get(&scope).into_iter().flatten() {
            let (node, name) = (self.program.node(value), &self.names[&value]);
            match &node.kind {
                NodeKind::Op(Op::Weight(number, ty)) => {
                    let data = Data(&self.program.weights[*number]);
                    writeln!(f, "(weight {name} {} {} {data})", ty.dtype, array(&ty.shape))?;
                }
                NodeKind::Op(op) => writeln!(f, "{indent}(let {name} {})", self.operation(op, &node.args))?,
                NodeKind::Sized(op) => writeln!(f, "{indent}(let {name} {})", self.sized(op, value))?,
                NodeKind::Control(number) => {
                    write!(f, "{indent}(let ({name}) ")?;
                    self.control(f, &self.program.controls[*number], &format!("{indent}  "))?;
                    f.write_str(")\n")?;
                }
                NodeKind::Param | NodeKind::Result(_) => {}
            }
        }
        Ok(())
    }

    fn control(&self, f: &mut Formatter<'_>, control: &Control, indent: &str) -> fmt::Result {
        let body = |f: &mut Formatter<'_>, scope, results: &[Value], indent: &str| {
            f.write_char('\n')?;
            self.lets(f, scope, indent)?;
            write!(f, "{indent}{})", self.operands(results).trim_start())
        };
        match control {
            Control::If { condition, branches } => {
                write!(f, "(if {}", self.operand(*condition))?;
                for (scope, results) in branches {
                    write!(f, "\n{indent}(do")?;
                    body(f, *scope, results, &format!("{indent}  "))?;
                }
                f.write_char(')')
            }
            Control::Loop { scope, count, condition, counter, initial, params, next } => {
                let pair = |(&param, &first)| format!("({} {})", self.operand(param), self.operand(first));
                write!(f, "(loop ({})", Vec::from_iter(params.iter().zip(initial).map(pair)).join(" "))?;
                let keywords =
                    [(":count", *count), (":counter", Some(*counter)), (":while", condition.map(|n| params[n]))];
                for (keyword, value) in keywords {
                    value.iter().try_for_each(|&value| write!(f, " {keyword} {}", self.operand(value)))?;
                }
                body(f, *scope, next, indent)
            }
        }
    }

    fn size(&self, size: &Size) -> String {
        let call = |op: &str, a: String, b: String| match op {
            "floor-div" => format!("(floor (div {a} {b}))"),
            _ => format!("({op} {a} {b})"),
        };
        size.spell(self.program.dims(), &self.dims, call)
    }

    fn shape(&self, value: Value) -> String {
        array(self.program.sizes(value).iter().map(|size| self.size(size)))
    }

    fn sized(&self, op: &SizedOp, value: Value) -> String {
        let (sizes, shape) = (self.program.sizes(value), self.shape(value));
        let operand = self.operands(&self.program.node(value).args);
        match op {
            SizedOp::Number(size) => format!("(cast i64 {})", self.size(size)),
            SizedOp::Iota => format!("(iota {})", self.size(&sizes[0])),
            SizedOp::Reshape => format!("(reshape {shape}{operand})"),
            SizedOp::Slice { axis, start, step } => {
                format!("(slice {axis} {} {}{operand} :step {step})", self.size(start), self.size(&sizes[*axis]))
            }
            SizedOp::Walk(walks) => {
                let steps = array(walks.iter().map(|walk: &Walk| array(&walk.steps)));
                format!("(walk {shape} {steps} {}{operand})", array(walks.iter().map(|walk| walk.start)))
            }
        }
    }

    fn operation(&self, op: &Op, args: &[Value]) -> String {
        let (name, operands) = (op.name(), self.operands(args));
        let literal = |place: usize| match self.program.node(args[place]).kind {
            NodeKind::Op(Op::Literal(value, _)) => Some(value),
            _ => None,
        };
        match op {
            Op::Literal(value, shape) => format!("({name} {} {} {value})", value.dtype(), array(shape)),
            Op::Iota(count) => format!("({name} {count})"),
            Op::Binary(_) => match (literal(0), literal(1)) {
                (Some(number), None) => format!("({name} {number} {})", self.operand(args[1])),
                (None, Some(number)) => format!("({name} {} {number})", self.operand(args[0])),
                _ => format!("({name}{operands})"),
            },
            Op::Cast(to) => format!("({name} {to}{operands})"),
            Op::View(map) => {
                let (mut text, mut source) = (self.operand(args[0]), &self.program.node(args[0]).ty.shape);
                for layer in map.layers() {
                    (text, source) = (format!("({} {text})", view(source, layer)), &layer.shape);
                }
                text
            }
            Op::Pad(Padding { edges, fill }) => {
                let edges = array(edges.iter().map(|(before, after)| array([before, after])));
                format!("({name} {edges}{operands} :fill {fill})")
            }
            Op::Concat(axis) | Op::Gather(axis) | Op::Update { axis, combine: None } => {
                format!("({name} {axis}{operands})")
            }
            Op::Update { axis, combine: Some(fold) } => format!("({name} {axis}{operands} :combine {fold})"),
            Op::Reduce(fold, axes) => format!("({name} {fold} {}{operands})", array(axes)),
            Op::ArgReduce { max, axis, last } => {
                let (extreme, last) = (if *max { "max" } else { "min" }, if *last { " :last true" } else { "" });
                format!("({name} {extreme} {axis}{operands}{last})")
            }
            Op::Scan(fold, axis) => format!("({name} {fold} {axis}{operands})"),
            Op::Contract(spec) => format!("({name} \"{spec}\"{operands})"),
            Op::Unary(_) | Op::Select | Op::Pin | Op::Input(..) | Op::Weight(..) => format!("({name}{operands})"),
        }
    }
}

/// The most readable operator, with its attributes, that views `source` through `layer`.
fn view(source: &[usize], layer: &Strided) -> String {
    let is = |map: crate::Result<IndexMap>| map.is_ok_and(|map| map.layers() == std::slice::from_ref(layer));
    let (dense, mut order) = (Strided::dense(source), Vec::new());
    for (&extent, &stride) in layer.shape.iter().zip(&layer.strides) {
        let fits = |axis: &usize| (source[*axis], dense.strides[*axis]) == (extent, stride) && !order.contains(axis);
        order.extend((0..source.len()).find(fits));
    }
    if is(IndexMap::reshape(source, &layer.shape)) {
        format!("reshape {}", array(&layer.shape))
    } else if is(IndexMap::broadcast(source, &layer.shape)) {
        format!("broadcast {}", array(&layer.shape))
    } else if is(IndexMap::permute(source, &order)) {
        format!("transpose {}", array(order))
    } else {
        format!("view {} {} {}", array(&layer.shape), array(&layer.strides), layer.offset)
    }
}

fn spell(name: &str) -> String {
    if is_name(name) && !name.contains(is_delimiter) { name.into() } else { quote(name) }
}

fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" "))
}

/// A tensor's elements.
struct Data<'a>(&'a Tensor);

impl Display for Data<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.ty().elements() <= MAX_LISTED_ELEMENTS {
            return f.write_str(&array(self.0.scalars()));
        }
        f.write_str("(hex \"")?;
        self.0.bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        f.write_str("\")")
    }
}
