//! The quantized operators of `com.microsoft`. Most dequantize their operands, do what a float operator does, and
//! quantize the result.

use super::products::{self, with_channels_first};
use super::{Quantization, along, blocks, dequantize_linear, quantize_linear};
use crate::Result;
use crate::error::ensure;
use crate::import::onnx::node::{self, Node};
use crate::import::onnx::ops::activation::Activation;
use crate::import::onnx::ops::recurrent::{self, Cell};
use crate::import::onnx::ops::{Expansion, microsoft, normalize, reduce, window};
use crate::ir::{BinaryOp, Builder, Value};

pub fn expansion(name: &str) -> Option<Expansion> {
    use Expansion::{Many, One};
    Some(match name {
        "DequantizeLinear" => One(dequantize_linear),
        "DynamicQuantizeLSTM" => Many(lstm),
        "DynamicQuantizeMatMul" => One(products::dynamic_quantize_matmul),
        "GatherBlockQuantized" => One(blocks::gather),
        "MatMulBnb4" => One(blocks::matmul_bnb4),
        "MatMulInteger16" => One(products::matmul_integer),
        "MatMulIntegerToFloat" => One(products::matmul_integer_to_float),
        "MatMulNBits" => One(blocks::matmul),
        "QAttention" => Many(attention),
        "QEmbedLayerNormalization" => Many(embed_layer_norm),
        "QGemm" => One(products::gemm),
        "QLinearAdd" => One(|b, n| binary(b, n, BinaryOp::Add)),
        "QLinearAveragePool" => One(|b, n| pool(b, n, window::average_pool)),
        "QLinearConcat" => One(concat),
        "QLinearConv" => One(products::linear_conv),
        "QLinearGlobalAveragePool" => One(|b, n| pool(b, n, |b, n| reduce::global(b, n, Builder::mean))),
        "QLinearLeakyRelu" => {
            One(|b, n| unary(b, n, |b, n, x| Activation::new("LeakyRelu", |name| n.optional_float(name))?.apply(b, x)))
        }
        "QLinearMul" => One(|b, n| binary(b, n, BinaryOp::Mul)),
        "QLinearSigmoid" => One(|b, n| unary(b, n, |b, _, x| b.sigmoid(x))),
        "QLinearSoftmax" => One(|b, n| {
            n.opset = n.required_int("opset")?;
            unary(b, n, |b, n, x| n.with_inputs([Some(x)], |n| normalize::along_axis(b, n, Builder::softmax)))
        }),
        "QLinearWhere" => One(|b, n| {
            let (yes, no) = (operand(b, n, 1)?, operand(b, n, 4)?);
            let chosen = b.select(n.input(0)?, yes, no)?;
            result(b, n, chosen, 7, 1)
        }),
        "QuantizeLinear" => One(|b, n| {
            // It means what the standard operator did before that had a precision.
            n.opset = 21;
            quantize_linear(b, n)
        }),
        _ => return None,
    })
}

/// The values of the input with this `number`, whose scale and zero point follow it.
fn operand(b: &mut Builder, n: &Node, number: usize) -> Result<Value> {
    Quantization::by_tensor(b, n, number + 1, number + 2)?.dequantize(b, n.input(number)?)
}

/// `x` quantized by the inputs from number `scale` on, to the type of input number `like`.
fn result(b: &mut Builder, n: &Node, x: Value, scale: usize, like: usize) -> Result<Value> {
    Quantization::by_tensor(b, n, scale, scale + 1)?.quantize(b, x, b.ty(n.input(like)?)?.dtype)
}

fn unary(
    b: &mut Builder,
    n: &mut Node,
    compute: impl FnOnce(&mut Builder, &mut Node, Value) -> Result<Value>,
) -> Result<Value> {
    let values = operand(b, n, 0).and_then(|x| compute(b, n, x))?;
    result(b, n, values, 3, 0)
}

fn pool(b: &mut Builder, n: &mut Node, of_floats: fn(&mut Builder, &mut Node) -> Result<Value>) -> Result<Value> {
    unary(b, n, |b, n, x| with_channels_first(b, n, x, |b, n, x| n.with_inputs([Some(x)], |n| of_floats(b, n))))
}

fn binary(b: &mut Builder, n: &mut Node, op: BinaryOp) -> Result<Value> {
    let (left, right) = (operand(b, n, 0)?, operand(b, n, 3)?);
    let values = b.binary(op, left, right)?;
    result(b, n, values, 6, 0)
}

fn concat(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let count = n.inputs_from(2)?.len();
    ensure!(count > 0 && count.is_multiple_of(3), "it takes a tensor, a scale and a zero point for each part");
    let parts = (0..count / 3).map(|part| operand(b, n, 2 + 3 * part)).collect::<Result<Vec<_>>>()?;
    let axis = node::axis(n.required_int("axis")?, b.ty(parts[0])?.rank())?;
    let whole = b.concat(&parts, axis)?;
    result(b, n, whole, 0, 2)
}

fn attention(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let x = Quantization::by_tensor(b, n, 3, 6)?.dequantize(b, n.input(0)?)?;
    let (weights, shape) = n.ranked::<2>(b, 1)?;
    let zero = n.optional(7).map(|zero| along(b, zero, &shape, 1)).transpose()?;
    let weights = Quantization { scale: along(b, n.input(4)?, &shape, 1)?, zero }.dequantize(b, weights)?;
    let inputs = [Some(x), Some(weights), n.optional(2), n.optional(5), n.optional(8)];
    let (results, dtype) =
        (n.with_inputs(inputs, |n| microsoft::attention::projected(b, n))?, b.ty(n.input(3)?)?.dtype);
    results.into_iter().map(|result| b.cast(result, dtype)).collect()
}

fn embed_layer_norm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let mut inputs = Vec::from_iter((0..8).map(|number| n.optional(number)));
    // Three tables, a gain and a bias. Their scales come six places later, and their zero points eleven.
    for (number, input) in inputs.iter_mut().enumerate().take(7).skip(2) {
        if let Some(codes) = input {
            *codes = Quantization::by_tensor(b, n, number + 6, number + 11)?.dequantize(b, *codes)?;
        }
    }
    n.with_inputs(inputs, |n| microsoft::embed_layer_norm(b, n))
}

/// An LSTM whose weights are transposed, and have a scale for each direction or for each of its columns.
fn lstm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let mut inputs = Vec::from_iter((0..8).map(|number| n.optional(number)));
    for (number, scale) in [(1, 8), (2, 10)] {
        let (codes, [ways, _, _]) = n.ranked::<3>(b, number)?;
        let mut spread = |parameter: Value| b.reshape(parameter, &[ways, 1, b.ty(parameter)?.elements() / ways.max(1)]);
        let quantization = Quantization { scale: spread(n.input(scale)?)?, zero: Some(spread(n.input(scale + 1)?)?) };
        inputs[number] = Some(quantization.dequantize(b, codes).and_then(|weights| b.transpose(weights, &[0, 2, 1]))?);
    }
    n.with_inputs(inputs, |n| recurrent::layer(b, n, Cell::Lstm))
}
