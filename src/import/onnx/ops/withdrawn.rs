//! Experimental operators that ONNX has withdrawn, and that older published models still use.

use super::pointwise::scaled;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{Builder, Tensor, Value};

pub fn scale(b: &mut Builder, n: &mut Node) -> Result<Value> {
    scaled(b, n.input(0)?, n.float("scale", 1.0)?)
}

pub fn image_scaler(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let ((x, [_, channels, ..]), product) = (n.ranked::<4>(b, 0)?, scale(b, n)?);
    let Some(bias) = n.floats("bias")?.filter(|bias| !bias.is_empty()) else { return Ok(product) };
    ensure!(bias.len() == channels, "there are {} biases for {channels} channels", bias.len());
    let bias = b.weight(Tensor::from_f32(&[channels, 1, 1], bias)?)?;
    n.convert(b, bias, b.ty(x)?.dtype).and_then(|bias| b.add(product, bias))
}

pub fn crop(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, [.., height, width]) = n.ranked::<4>(b, 0)?;
    let [left, top, right, bottom] = node::sizes(n.ints("border")?.unwrap_or_default(), "a border")?[..] else {
        bail!(Invalid, "the attribute `border` must have four numbers");
    };
    let (height, width) = match node::sizes(n.ints("scale")?.unwrap_or_default(), "an extent")?[..] {
        [height, width] => (height, width),
        [] if top + bottom <= height && left + right <= width => (height - top - bottom, width - left - right),
        _ => bail!(Invalid, "its attributes do not fit {}", b.ty(x)?),
    };
    b.slice(x, 2, top, height, 1).and_then(|rows| b.slice(rows, 3, left, width, 1))
}
