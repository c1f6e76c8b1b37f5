//! Following a model's shape arithmetic: small tensors that are computed from ranged sizes.

use rustc_hash::FxHashMap;

use crate::eval;
use crate::import::constants::Constants;
use crate::ir::sizes::SizedOp;
use crate::ir::{BinaryOp, DType, NodeKind, Op, Program, Scalar, Size, Tensor, TensorType, UnaryOp, Value};

/// A larger tensor is no shape.
const MAX_ELEMENTS: usize = 64;

#[derive(Clone)]
enum Element {
    Fixed(Scalar),
    Ranged(Size),
    /// It is known only when the program runs.
    Unknown,
}

impl Element {
    /// `size` as a `dtype`, if that holds it.
    fn of(size: Option<Size>, dtype: DType) -> Self {
        let Some(size) = size else { return Self::Unknown };
        let holds = |bound: i64| {
            let bound = Scalar::from_int(DType::I64, bound.into());
            // Whole numbers are exact in a float up to the first that is not.
            [bound, Scalar::from_int(DType::I64, bound.to_int() - bound.to_int().signum())]
                .iter()
                .all(|&number| number.cast(dtype).cast(DType::I64) == number)
        };
        match size.constant() {
            _ if !holds(size.bounds().0) || !holds(size.bounds().1) => Self::Unknown,
            Some(number) => Self::Fixed(Scalar::from_int(dtype, number.into())),
            None => Self::Ranged(size),
        }
    }

    fn size(&self) -> Option<Size> {
        match self {
            Self::Fixed(number) if number.dtype().is_float() && number.to_f64().fract() != 0.0 => None,
            Self::Fixed(number) => Some(Size::number(number.cast(DType::I64).to_int() as i64)),
            Self::Ranged(size) => Some(size.clone()),
            Self::Unknown => None,
        }
    }
}

/// The elements of each small value that depends on sizes and constants alone.
#[derive(Default)]
pub(in crate::import::onnx) struct Arithmetic {
    known: FxHashMap<Value, Vec<Element>>,
    /// How many of the program's nodes have been looked at.
    seen: usize,
}

impl Arithmetic {
    /// The elements of `value` as sizes, if it depends on a ranged dimension and they are sizes.
    pub fn sizes(&mut self, program: &Program, constants: &mut Constants, value: Value) -> Option<Vec<Size>> {
        self.elements(program, constants, value)?.iter().map(Element::size).collect()
    }

    /// The tensor of `value`, if it is computed from a ranged shape and yet is the same at all sizes.
    pub fn constant(&mut self, program: &Program, constants: &mut Constants, value: Value) -> Option<Tensor> {
        let fixed = |element: &Element| if let Element::Fixed(number) = element { Some(*number) } else { None };
        let numbers = self.elements(program, constants, value)?.iter().map(fixed).collect::<Option<Vec<_>>>()?;
        Tensor::from_fn(program.node(value).ty.clone(), |at| numbers[at]).ok()
    }

    fn elements(&mut self, program: &Program, constants: &mut Constants, value: Value) -> Option<&[Element]> {
        while program.is_ranged() && self.seen <= value.index() {
            let next = Value(self.seen as u32);
            self.seen += 1;
            if let Some(elements) = self.follow(program, constants, next) {
                self.known.insert(next, elements);
            }
        }
        self.known.get(&value).map(Vec::as_slice)
    }

    fn follow(&self, program: &Program, constants: &mut Constants, value: Value) -> Option<Vec<Element>> {
        let node = program.node(value);
        let op = match &node.kind {
            NodeKind::Sized(SizedOp::Number(size)) => return Some(vec![Element::Ranged(size.clone())]),
            NodeKind::Op(op) if node.args.iter().any(|arg| self.known.contains_key(arg)) => op,
            _ => return None,
        };
        let is_small = |value: &Value| {
            program.node(*value).ty.elements() <= MAX_ELEMENTS && !program.ranges.shapes.contains_key(value)
        };
        if !node.args.iter().chain([&value]).all(is_small) {
            return None;
        }
        let mut args = Vec::new();
        for arg in &node.args {
            args.push(match self.known.get(arg) {
                Some(elements) => elements.clone(),
                None => constants.constant(program, *arg)?.scalars().map(Element::Fixed).collect(),
            });
        }
        let (dtype, types) = (node.ty.dtype, Vec::from_iter(node.args.iter().map(|&arg| &program.node(arg).ty)));
        match *op {
            _ if op.is_pointwise() => {
                let at = |at: usize| pointwise(op, &Vec::from_iter(args.iter().map(|arg| arg[at].clone())), dtype);
                Some((0..node.ty.elements()).map(at).collect())
            }
            Op::Reduce(fold, _) if node.ty.elements() == 1 => {
                let combine = |a, b| pointwise(&Op::Binary(fold.binary()), &[a, b], dtype);
                Some(vec![args.remove(0).into_iter().reduce(combine)?])
            }
            Op::View(_) | Op::Concat(_) | Op::Gather(_) | Op::Update { combine: None, .. } => moved(op, &args, &types),
            _ => None,
        }
    }
}

/// The result of an operation that only moves elements, found by running it on their numbers.
fn moved(op: &Op, args: &[Vec<Element>], types: &[&TensorType]) -> Option<Vec<Element>> {
    let (mut all, mut numbered) = (Vec::new(), Vec::new());
    for (place, (arg, ty)) in args.iter().zip(types).enumerate() {
        let numbers = match (op, place) {
            (Op::Gather(_) | Op::Update { .. }, 1) => {
                arg.iter().map(|index| index.size()?.constant()).collect::<Option<_>>()?
            }
            _ => Vec::from_iter(all.len() as i64..(all.len() + arg.len()) as i64),
        };
        all.extend(arg);
        numbered.push(Tensor::from_i64(&ty.shape, &numbers).ok()?);
    }
    Some(eval::apply(op, &numbered).ok()?.scalars().map(|number| all[number.to_int() as usize].clone()).collect())
}

fn pointwise(op: &Op, args: &[Element], dtype: DType) -> Element {
    let fixed = |arg: &Element| if let Element::Fixed(number) = arg { Some(Tensor::scalar(*number)) } else { None };
    if let Some(numbers) = args.iter().map(fixed).collect::<Option<Vec<_>>>() {
        return eval::apply(op, &numbers).map_or(Element::Unknown, |result| Element::Fixed(result.at(0)));
    }
    if let (Op::Select, Element::Fixed(condition)) = (op, &args[0]) {
        return args[if condition.bits() != 0 { 1 } else { 2 }].clone();
    }
    let Some(sizes) = args.iter().map(Element::size).collect::<Option<Vec<_>>>() else { return Element::Unknown };
    let truth = |holds: bool, fails: bool| (holds || fails).then(|| Size::number(holds.into()));
    let is_below =
        |a: &Size, b: &Size| a.bounds().1 < b.bounds().0 || a.plus(&1.into()).is_some_and(|a| a.is_at_most(b));
    let result = match (op, &sizes[..]) {
        (Op::Cast(DType::Bool), [x]) => truth(x.bounds().0 > 0, false),
        (Op::Cast(_) | Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round), [x]) => Some(x.clone()),
        (Op::Unary(UnaryOp::Abs), [x]) if x.bounds().0 >= 0 => Some(x.clone()),
        (Op::Unary(UnaryOp::Neg), [x]) => Size::number(0).minus(x),
        (Op::Binary(op), [a, b]) => {
            let rounds_down = dtype.is_int() && a.bounds().0 >= 0;
            match op {
                BinaryOp::Add => a.plus(b),
                BinaryOp::Sub => a.minus(b),
                BinaryOp::Mul => a.times(b),
                BinaryOp::Div if b.bounds().0 > 0 => {
                    if rounds_down {
                        a.over(b)
                    } else {
                        a.exactly_over(b)
                    }
                }
                BinaryOp::Rem if b.bounds().0 > 0 && rounds_down => {
                    a.over(b).and_then(|times| a.minus(&times.times(b)?))
                }
                BinaryOp::Min => a.min(b),
                BinaryOp::Max => a.max(b),
                BinaryOp::Eq => truth(a == b, is_below(a, b) || is_below(b, a)),
                BinaryOp::Lt => truth(is_below(a, b), b.is_at_most(a)),
                BinaryOp::Le => truth(a.is_at_most(b), is_below(b, a)),
                _ => None,
            }
        }
        _ => None,
    };
    Element::of(result, dtype)
}
