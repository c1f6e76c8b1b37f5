//! Activations, by name: as operators of their own, and inside recurrent layers and fused operators.

use super::pointwise::scaled;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::BinaryOp::{Add, Div, Lt, Max, Min, Mul, Sub};
use crate::ir::{Builder, UnaryOp, Value};

/// A function of one tensor and up to two numbers.
type Function = fn(&mut Builder, Value, [f64; 2]) -> Result<Value>;

struct Definition {
    name: &'static str,
    /// The name and default of each number that it takes.
    parameters: &'static [(&'static str, f32)],
    function: Function,
}

const fn define(name: &'static str, parameters: &'static [(&'static str, f32)], function: Function) -> Definition {
    Definition { name, parameters, function }
}

const DEFINITIONS: &[Definition] = &[
    define("Affine", &[("alpha", 1.0), ("beta", 0.0)], |b, x, [alpha, beta]| {
        b.with_numbers(x, &[(Mul, alpha), (Add, beta)])
    }),
    define("Celu", &[("alpha", 1.0)], celu),
    define("Clip", &[("min", f32::MIN), ("max", f32::MAX)], |b, x, [low, high]| b.clamp(x, low, high)),
    define("Elu", &[("alpha", 1.0)], |b, x, [alpha, _]| elu(b, x, x, alpha)),
    define("HardSigmoid", &[("alpha", 0.2), ("beta", 0.5)], ramp),
    define("HardSwish", &[], |b, x, _| ramp(b, x, [1.0 / 6.0, 0.5]).and_then(|gate| b.mul(x, gate))),
    define("LeakyRelu", &[("alpha", 0.01)], leaky_relu),
    define("Mish", &[], mish),
    define("ParametricSoftplus", &[("alpha", 1.0), ("beta", 1.0)], |b, x, by| stretched(b, x, by, softplus)),
    define("Relu", &[], |b, x, _| b.relu(x)),
    define("ScaledTanh", &[("alpha", 1.0), ("beta", 1.0)], |b, x, by| stretched(b, x, by, tanh)),
    define("Selu", &[("alpha", 1.673_263_2), ("gamma", 1.050_701)], selu),
    define("Sigmoid", &[], |b, x, _| b.sigmoid(x)),
    define("Softplus", &[], |b, x, _| softplus(b, x)),
    define("Softsign", &[], softsign),
    define("Swish", &[("alpha", 1.0)], |b, x, [alpha, _]| swish(b, x, alpha)),
    define("Tanh", &[], |b, x, _| tanh(b, x)),
    define("ThresholdedRelu", &[("alpha", 1.0)], thresholded_relu),
];

/// An activation with its numbers.
#[derive(Clone, Copy)]
pub struct Activation {
    function: Function,
    numbers: [f64; 2],
}

impl Activation {
    /// The activation called `name`, in any case. `given` is asked for each of its numbers in turn, by name.
    pub fn new(name: &str, mut given: impl FnMut(&str) -> Result<Option<f32>>) -> Result<Self> {
        let Some(definition) = DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name)) else {
            let names: Vec<&str> = DEFINITIONS.iter().map(|definition| definition.name).collect();
            bail!(Unsupported, "the activation is `{name}`, but only {} are supported", names.join(", "));
        };
        let mut numbers = [0.0; 2];
        for (number, &(parameter, default)) in numbers.iter_mut().zip(definition.parameters) {
            *number = given(parameter)?.unwrap_or(default).into();
        }
        Ok(Self { function: definition.function, numbers })
    }

    pub fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        b.widened(x, |b, x| (self.function)(b, x, self.numbers))
    }
}

/// The operator of the same name as an activation, whose numbers are its attributes.
pub fn operator(b: &mut Builder, n: &mut Node) -> Result<Value> {
    Activation::new(n.operator(), |name| n.optional_float(name))?.apply(b, n.input(0)?)
}

fn tanh(b: &mut Builder, x: Value) -> Result<Value> {
    b.unary(UnaryOp::Tanh, x)
}

/// `alpha × function(beta × x)`.
fn stretched(
    b: &mut Builder,
    x: Value,
    [alpha, beta]: [f64; 2],
    function: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let inner = scaled(b, x, beta)?;
    let outer = function(b, inner)?;
    scaled(b, outer, alpha)
}

/// `x` where it is not negative, and `otherwise` where it is.
fn rectified(b: &mut Builder, x: Value, otherwise: Value) -> Result<Value> {
    let negative = b.with_number(Lt, x, 0.0)?;
    b.select(negative, otherwise, x)
}

fn leaky_relu(b: &mut Builder, x: Value, [alpha, _]: [f64; 2]) -> Result<Value> {
    let leak = b.with_number(Mul, x, alpha)?;
    rectified(b, x, leak)
}

pub fn prelu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    n.since(7)?;
    let x = n.input(0)?;
    let slope = b.broadcast(n.input(1)?, &b.shape(x)?)?;
    let leak = b.mul(x, slope)?;
    rectified(b, x, leak)
}

/// `x` where it is not negative, and `alpha × (exp(exponent) − 1)` where it is.
fn elu(b: &mut Builder, x: Value, exponent: Value, alpha: f64) -> Result<Value> {
    let power = b.unary(UnaryOp::Exp, exponent)?;
    let less_one = b.with_number(Sub, power, 1.0)?;
    let tail = scaled(b, less_one, alpha)?;
    rectified(b, x, tail)
}

fn selu(b: &mut Builder, x: Value, [alpha, gamma]: [f64; 2]) -> Result<Value> {
    let whole = elu(b, x, x, alpha)?;
    scaled(b, whole, gamma)
}

fn celu(b: &mut Builder, x: Value, [alpha, _]: [f64; 2]) -> Result<Value> {
    let exponent = b.with_number(Div, x, alpha)?;
    elu(b, x, exponent, alpha)
}

fn thresholded_relu(b: &mut Builder, x: Value, [alpha, _]: [f64; 2]) -> Result<Value> {
    let threshold = b.number_like(x, alpha)?;
    let above = b.gt(x, threshold)?;
    b.select_or(above, x, 0.0)
}

/// `alpha × x + beta`, held to 0 to 1.
fn ramp(b: &mut Builder, x: Value, [alpha, beta]: [f64; 2]) -> Result<Value> {
    b.with_numbers(x, &[(Mul, alpha), (Add, beta), (Min, 1.0), (Max, 0.0)])
}

/// `x × sigmoid(alpha × x)`.
pub fn swish(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    b.widened(x, |b, x| {
        let steep = scaled(b, x, alpha)?;
        let gate = b.sigmoid(steep)?;
        b.mul(x, gate)
    })
}

/// GELU in the form that the attribute `approximate` names.
pub fn gelu(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    if n.choice("approximate", &[("none", false), ("tanh", true)])? { b.gelu_tanh(x) } else { b.gelu(x) }
}

/// The `activation` of the first input, times the second.
pub fn gated(b: &mut Builder, n: &Node, activation: fn(&mut Builder, &Node, Value) -> Result<Value>) -> Result<Value> {
    let (gate, linear) = (n.input(0)?, n.input(1)?);
    ensure!(
        b.ty(gate)? == b.ty(linear)?,
        "it takes two tensors of one type, not {} and {}",
        b.ty(gate)?,
        b.ty(linear)?
    );
    b.widened(gate, |b, gate| {
        let (gate, linear) = (activation(b, n, gate)?, b.widen(linear)?);
        b.mul(gate, linear)
    })
}

/// `max(x, 0) + log(1 + exp(−|x|))`, which cannot overflow.
fn softplus(b: &mut Builder, x: Value) -> Result<Value> {
    let steps = [UnaryOp::Abs, UnaryOp::Neg, UnaryOp::Exp, UnaryOp::Log1p];
    let (bend, line) = (steps.into_iter().try_fold(x, |x, op| b.unary(op, x))?, b.relu(x)?);
    b.add(line, bend)
}

fn mish(b: &mut Builder, x: Value, _: [f64; 2]) -> Result<Value> {
    let soft = softplus(b, x)?;
    let gate = tanh(b, soft)?;
    b.mul(x, gate)
}

fn softsign(b: &mut Builder, x: Value, _: [f64; 2]) -> Result<Value> {
    let size = b.unary(UnaryOp::Abs, x)?;
    let divisor = b.with_number(Add, size, 1.0)?;
    b.div(x, divisor)
}
