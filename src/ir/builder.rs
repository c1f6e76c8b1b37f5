//! Building programs: leaves, pointwise operators and folds.
//!
//! Equal nodes are built once, view chains collapse, and an operation on nothing is a literal, so
//! no later stage meets an empty operand.

use rustc_hash::FxHashMap;

use super::limits::MAX_OPERATIONS;
use super::sizes::{Guesses, Size};
use super::{
    BinaryOp, Contraction, DType, Input, Node, NodeKind, Op, Program, ReduceOp, Scalar, Tensor, TensorType, UnaryOp,
    Value,
};
use crate::Result;
use crate::error::{bail, ensure};

/// Weights of at most this many bytes are compared by value, and stored once.
const SHARED_WEIGHT_BYTES: usize = 4096;

/// Builds a [`Program`], checking each operation as it is added.
///
/// Pointwise operators broadcast as NumPy's do, and never convert element types.
///
/// ```
/// use eggja::{Builder, DType, ReduceOp};
///
/// let mut b = Builder::new();
/// let x = b.input("x", DType::F32, &[4, 8])?;
/// let squares = b.mul(x, x)?;
/// let total = b.reduce(ReduceOp::Sum, squares, &[1])?;
/// b.output("total", total)?;
/// assert_eq!(b.finish()?.outputs().len(), 1);
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Builder {
    pub(super) program: Program,
    /// The open bodies inside the function's own, outermost first: each scope and whether it loops.
    pub(super) open: Vec<(usize, bool)>,
    pub(super) scopes: usize,
    known: FxHashMap<(Op, Vec<Value>), Value>,
    /// For an axis and a part, the parts and result of the last concatenation that began or ended with it.
    pub(super) joins: FxHashMap<(usize, Value), (Vec<Value>, Value)>,
    small_weights: FxHashMap<Tensor, Value>,
    input_names: rustc_hash::FxHashSet<String>,
    /// How far above its least value each ranged dimension is in the types, until the program is finished.
    pub(super) examples: Vec<i64>,
    pub(super) guesses: Guesses,
    /// The first two sizes that had to be equal, and were not.
    pub(crate) mismatch: Option<(Size, Size)>,
}

impl Builder {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// The finished program.
    pub fn finish(mut self) -> Result<Program> {
        ensure!(self.open.is_empty(), "the body of an `if` or `loop` was left unfinished");
        ensure!(!self.program.outputs.is_empty(), "the program has no outputs");
        self.settle_sizes()?;
        Ok(self.program)
    }

    /// The program so far.
    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    /// The inputs so far, for setting their defaults and fixed values.
    pub(crate) fn inputs_mut(&mut self) -> &mut [Input] {
        &mut self.program.inputs
    }

    /// The type of `value`, or an error if it cannot be used here.
    pub fn ty(&self, value: Value) -> Result<&TensorType> {
        let Some(node) = self.program.nodes.get(value.index()) else {
            bail!(Invalid, "the value belongs to another builder");
        };
        ensure!(self.depth(node.scope).is_some(), "a value is used outside the `if` or `loop` that computes it");
        Ok(&node.ty)
    }

    pub(crate) fn shape(&self, value: Value) -> Result<Vec<usize>> {
        Ok(self.ty(value)?.shape.clone())
    }

    /// Declares the next input.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Value> {
        let ty = TensorType::new(dtype, shape)?;
        ensure!(self.input_names.insert(name.into()), "there are two inputs called `{name}`");
        let op = Op::Input(self.program.inputs.len(), ty.clone());
        self.program.inputs.push(Input::new(name, ty));
        let value = self.apply(op, &[])?;
        self.name(value, name);
        Ok(value)
    }

    /// Declares the next output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.ty(value)?;
        ensure!(self.open.is_empty(), "output `{name}` is declared inside an `if` or `loop`");
        self.name(value, name);
        self.program.outputs.push((name.into(), value));
        Ok(())
    }

    /// Calls `value` by `name` in reports and generated code, unless it already has a name.
    pub fn name(&mut self, value: Value, name: &str) {
        self.program.names.entry(value).or_insert_with(|| name.into());
    }

    /// A tensor known when optimizing. One that holds a single value throughout becomes a literal.
    pub fn weight(&mut self, tensor: Tensor) -> Result<Value> {
        let first = tensor.scalars().next().unwrap_or(Scalar::from_int(tensor.dtype(), 0));
        if tensor.scalars().all(|element| element == first) {
            return self.full(first, tensor.shape());
        }
        let small = tensor.bytes().len() <= SHARED_WEIGHT_BYTES;
        if let Some(&value) = small.then(|| self.small_weights.get(&tensor)).flatten() {
            return Ok(value);
        }
        let value = self.apply(Op::Weight(self.program.weights.len(), tensor.ty().clone()), &[])?;
        if small {
            self.small_weights.insert(tensor.clone(), value);
        }
        self.program.weights.push(tensor);
        Ok(value)
    }

    /// `value` throughout `shape`.
    pub fn full(&mut self, value: Scalar, shape: &[usize]) -> Result<Value> {
        if !self.guesses.is_off() {
            let (one, shape) = (self.apply(Op::Literal(value, Vec::new()), &[])?, self.lifted(shape));
            if shape.iter().any(Size::is_ranged) {
                return self.sized_broadcast(one, &shape);
            }
        }
        self.apply(Op::Literal(value, shape.to_vec()), &[])
    }

    /// A number of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        match self.guessed(value) {
            Some(size) => self.size_value(&size).and_then(|number| self.cast(number, dtype)),
            None => self.full(Scalar::from_f64(dtype, value), &[]),
        }
    }

    /// `0..n` as `i64`.
    pub fn iota(&mut self, n: usize) -> Result<Value> {
        self.sized_iota(&self.lifted(&[n])[0])
    }

    /// `x`, stored: this use of it is never inlined.
    pub fn pin(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::Pin, &[x])
    }

    /// A pointwise operator of one operand.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.apply(Op::Unary(op), &[x])
    }

    /// A pointwise operator of two operands.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result<Value> {
        let args = self.broadcast_together(&[a, b])?;
        self.apply(Op::Binary(op), &args)
    }

    /// `a + b`.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Add, a, b)
    }

    /// `a − b`.
    pub fn sub(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Sub, a, b)
    }

    /// `a × b`.
    pub fn mul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// `a / b`.
    pub fn div(&mut self, a: Value, b: Value) -> Result<Value> {
        self.binary(BinaryOp::Div, a, b)
    }

    /// `yes` where `condition` holds, and `no` elsewhere.
    pub fn select(&mut self, condition: Value, yes: Value, no: Value) -> Result<Value> {
        let args = self.broadcast_together(&[condition, yes, no])?;
        self.apply(Op::Select, &args)
    }

    /// `x` converted. Floats become integers by truncating and saturating; integers wrap.
    pub fn cast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self.ty(x)?.dtype == to { Ok(x) } else { self.apply(Op::Cast(to), &[x]) }
    }

    /// Folds `axes` of `x`, and drops them.
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { self.ty(x).map(|_| x) } else { self.fold(Op::Reduce(op, axes), &[x]) }
    }

    /// The position of the first maximum along `axis`, or of the last.
    pub fn argmax(&mut self, x: Value, axis: usize, last: bool) -> Result<Value> {
        self.apply(Op::ArgReduce { max: true, axis, last }, &[x])
    }

    /// The position of the first minimum along `axis`, or of the last.
    pub fn argmin(&mut self, x: Value, axis: usize, last: bool) -> Result<Value> {
        self.apply(Op::ArgReduce { max: false, axis, last }, &[x])
    }

    /// The inclusive running fold along `axis`.
    pub fn scan(&mut self, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
        self.fold(Op::Scan(op, axis), &[x])
    }

    /// A sum of products in einsum notation, such as `"ik,kj->ij"`. No operand may repeat a letter,
    /// and a letter that the result lacks must be on both.
    pub fn contract(&mut self, equation: &str, a: Value, b: Value) -> Result<Value> {
        let letters = |word: &str| word.trim().chars().collect::<Vec<char>>();
        let parts = equation.split_once("->").and_then(|(operands, result)| Some((operands.split_once(',')?, result)));
        let Some(((left, right), result)) = parts else {
            bail!(Invalid, "`{equation}` is not a contraction such as `ik,kj->ij`");
        };
        self.fold(Op::Contract(Contraction::new(&letters(left), &letters(right), &letters(result))?), &[a, b])
    }

    /// Adds a fold. One of 16-bit floats accumulates in `f32`, where a sum neither overflows nor stalls.
    pub(crate) fn fold(&mut self, op: Op, args: &[Value]) -> Result<Value> {
        let dtype = self.infer(&op, args)?.dtype;
        if !dtype.is_half() {
            return self.apply(op, args);
        }
        let wide = args.iter().map(|&arg| self.cast(arg, DType::F32)).collect::<Result<Vec<_>>>()?;
        let folded = self.apply(op, &wide)?;
        self.cast(folded, dtype)
    }

    fn infer(&self, op: &Op, args: &[Value]) -> Result<TensorType> {
        op.infer(&args.iter().map(|&arg| self.ty(arg)).collect::<Result<Vec<_>>>()?)
    }

    /// Adds a primitive as it is, without broadcasting.
    pub(crate) fn apply(&mut self, op: Op, args: &[Value]) -> Result<Value> {
        let ty = self.infer(&op, args)?;
        let is_ranged = args.iter().any(|&arg| self.is_ranged(arg));
        let sizes = if is_ranged { self.infer_sizes(&op, args)? } else { Vec::new() };
        if !(op.is_leaf() || is_ranged)
            && let Some(value) = self.without_empty(&op, args, &ty)?
        {
            return Ok(value);
        }
        let key = (op, args.to_vec());
        if let Some(&value) = self.known.get(&key).filter(|&&value| self.ty(value).is_ok()) {
            return Ok(value);
        }
        let value = self.push(NodeKind::Op(key.0.clone()), args, ty, self.home(&key.0, args))?;
        self.known.insert(key, value);
        self.set_sizes(value, sizes);
        Ok(value)
    }

    /// What an operation comes to when its result or an operand has no elements.
    fn without_empty(&mut self, op: &Op, args: &[Value], ty: &TensorType) -> Result<Option<Value>> {
        let empty = args.iter().position(|&arg| self.program.node(arg).ty.elements() == 0);
        let fill = match (op, empty) {
            _ if ty.elements() == 0 => Scalar::from_int(ty.dtype, 0),
            (_, None) => return Ok(None),
            (Op::Concat(_), Some(empty)) => return Ok(Some(args[1 - empty])),
            (Op::Update { .. }, _) => return Ok(Some(args[0])),
            (Op::Pad(padding), _) => padding.fill,
            (Op::Reduce(op, _), _) => op.identity(ty.dtype),
            _ => Scalar::from_int(ty.dtype, 0),
        };
        self.full(fill, &ty.shape).map(Some)
    }

    pub(super) fn push(&mut self, kind: NodeKind, args: &[Value], ty: TensorType, scope: usize) -> Result<Value> {
        if self.program.nodes.len() >= MAX_OPERATIONS {
            bail!(Limit, "the program is over the limit of {MAX_OPERATIONS} operations");
        }
        self.program.nodes.push(Node { kind, args: args.to_vec(), ty, scope });
        Ok(Value(self.program.nodes.len() as u32 - 1))
    }
}
