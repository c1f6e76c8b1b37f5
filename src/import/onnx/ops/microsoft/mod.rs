//! The `com.microsoft` operators that ONNX Runtime's optimizer and model builder write.
//!
//! Each is a fusion of standard operators, and expands to what they would: Eggja then fuses afresh.

pub mod attention;
mod grouped;

use super::activation::{self, Activation};
use super::normalize::{affine, normalized};
use super::pointwise::scaled;
use super::{Expansion, linear, window};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, Value};

/// The default of all the layer normalizations here.
const EPSILON: f32 = 1e-12;

pub fn expansion(name: &str) -> Option<Expansion> {
    use Expansion::{Many, One};
    Some(match name {
        "Attention" => Many(attention::projected),
        "BiasGelu" => One(|b, n| biased(b, n.input(0)?, Some(n.input(1)?), Builder::gelu)),
        "BiasSplitGelu" => One(bias_split_gelu),
        "EmbedLayerNormalization" => Many(embed_layer_norm),
        "FastGelu" => One(|b, n| biased(b, n.input(0)?, n.optional(1), Builder::gelu_tanh)),
        "FusedConv" => One(fused_conv),
        "FusedGemm" => One(fused_gemm),
        "FusedMatMul" | "TransposeMatMul" => One(fused_matmul),
        "Gelu" => One(|b, n| b.gelu(n.input(0)?)),
        "GemmFastGelu" => One(|b, n| {
            let product = b.matmul(n.input(0)?, n.input(1)?)?;
            biased(b, product, n.optional(2), Builder::gelu_tanh)
        }),
        "GroupQueryAttention" => Many(grouped::attention),
        "MultiHeadAttention" => Many(attention::multi_head),
        "QuickGelu" => One(|b, n| activation::swish(b, n.input(0)?, n.float("alpha", 1.702)?)),
        "RotaryEmbedding" => One(attention::rotary_embedding),
        "SkipLayerNormalization" => Many(|b, n| skip_layer_norm(b, n, true)),
        "SkipSimplifiedLayerNormalization" => Many(|b, n| skip_layer_norm(b, n, false)),
        _ => return None,
    })
}

/// `x + addend`, where the addend may not widen `x`.
fn plus(b: &mut Builder, x: Value, addend: Option<Value>) -> Result<Value> {
    let Some(addend) = addend else { return Ok(x) };
    let ty = b.ty(x)?.clone();
    let addend = b.cast(addend, ty.dtype).and_then(|addend| b.broadcast(addend, &ty.shape))?;
    b.add(x, addend)
}

fn biased(
    b: &mut Builder,
    x: Value,
    bias: Option<Value>,
    function: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    b.widened(x, |b, x| plus(b, x, bias).and_then(|sum| function(b, sum)))
}

fn bias_split_gelu(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [.., width]) = n.ranked::<3>(b, 0)?;
    ensure!(width.is_multiple_of(2), "{} does not split into halves", b.ty(x)?);
    b.widened(x, |b, x| {
        let sum = plus(b, x, Some(n.input(1)?))?;
        let (linear, gate) = (b.slice(sum, 2, 0, width / 2, 1)?, b.slice(sum, 2, width / 2, width / 2, 1)?);
        let gate = b.gelu(gate)?;
        b.mul(linear, gate)
    })
}

fn fused_conv(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let sums = window::conv(b, n)?;
    let sums = plus(b, sums, n.optional(3))?;
    let mut numbers = n.floats("activation_params")?.unwrap_or_default().iter().copied();
    match n.text("activation")?.filter(|name| !name.is_empty()) {
        Some(name) => Activation::new(&name, |_| Ok(numbers.next()))?.apply(b, sums),
        None => Ok(sums),
    }
}

fn fused_gemm(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let sums = linear::gemm(b, n)?;
    match n.text("activation")?.filter(|name| !name.is_empty()) {
        Some(name) => {
            Activation::new(&name, |number| n.optional_float(&format!("activation_{number}")))?.apply(b, sums)
        }
        None => Ok(sums),
    }
}

fn fused_matmul(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let mut operands = Vec::new();
    for (number, side) in ["A", "B"].into_iter().enumerate() {
        let mut x = b.widen(n.input(number)?)?;
        let rank = b.ty(x)?.rank();
        if n.flag(&format!("transBatch{side}"), false)? && rank > 2 {
            x = b.move_axis(x, 0, rank - 2)?;
        }
        if n.flag(&format!("trans{side}"), false)? && rank > 1 {
            x = b.move_axis(x, rank - 1, rank - 2)?;
        }
        operands.push(x);
    }
    let product = b.matmul(operands[0], operands[1])?;
    let product = scaled(b, product, n.float("alpha", 1.0)?)?;
    b.cast(product, b.ty(n.input(0)?)?.dtype)
}

/// The normalization of the sum of an input, a bias and a skip. The one that is not `centred` has no beta.
fn skip_layer_norm(b: &mut Builder, n: &mut Node, centred: bool) -> Result<Vec<Value>> {
    let ty = b.ty(n.input(0)?)?.clone();
    ensure!(ty.dtype.is_float() && ty.rank() > 0, "it takes floats with an axis, not {ty}");
    let (beta, bias) = if centred { (n.optional(3), n.optional(4)) } else { (None, n.optional(3)) };
    // The bias belongs to the product that made the input, so it comes first.
    let sum = b.widen(n.input(0)?).and_then(|x| plus(b, x, bias))?;
    let sum = plus(b, sum, Some(n.input(1)?))?;
    let normal = normalized(b, sum, &[ty.rank() - 1], n.float("epsilon", EPSILON)?, centred)?;
    let result = affine(b, normal.value, n.input(2)?, beta)?;
    let mean = if centred { normal.mean } else { b.full(Scalar::from_int(DType::F32, 0), &b.shape(normal.mean)?)? };
    Ok(vec![
        b.cast(result, ty.dtype)?,
        b.cast(mean, DType::F32)?,
        b.cast(normal.inverse, DType::F32)?,
        b.cast(sum, ty.dtype)?,
    ])
}

pub fn embed_layer_norm(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.allow(&["mask_index_type"]);
    let ((words, [batch, length]), (word_table, _)) = (n.ranked::<2>(b, 0)?, n.ranked::<2>(b, 2)?);
    let dtype = b.ty(word_table)?.dtype;
    let places = match n.optional(8) {
        Some(places) => b.gather(n.input(3)?, places, 0)?,
        None => b.slice(n.input(3)?, 0, 0, length, 1)?,
    };
    let segments = match (n.optional(1), n.optional(4)) {
        (Some(segments), Some(table)) => Some(b.gather(table, segments, 0)?),
        (None, None) => None,
        _ => bail!(Invalid, "it takes segments and their table together, or neither"),
    };
    let sum = b.gather(word_table, words, 0).and_then(|rows| b.widen(rows))?;
    let sum = plus(b, sum, Some(places)).and_then(|sum| plus(b, sum, segments))?;
    let normal = normalized(b, sum, &[2], n.float("epsilon", EPSILON)?, true)?;
    let result = affine(b, normal.value, n.input(5)?, n.optional(6))?;
    let lengths = match n.shaped(b, 7, DType::I32, &[batch, length])? {
        Some(mask) => {
            let set = b.with_number(BinaryOp::Eq, mask, 1.0).and_then(|set| b.cast(set, DType::I32))?;
            b.reduce(ReduceOp::Sum, set, &[1])?
        }
        None => b.full(Scalar::from_int(DType::I32, 0), &[batch])?,
    };
    Ok(vec![b.cast(result, dtype)?, lengths, b.cast(sum, dtype)?])
}
