//! The programs that calibration times. Each leans on one resource, or on a common pair.

use crate::{BinaryOp, Builder, DType, Program, ReduceOp, Result, Scalar, Tensor, TensorType, UnaryOp, Value, Window};

/// Gives the output from the first input.
type Body = fn(&mut Builder, Value) -> Result<Value>;

/// Each probe's name, the shape of its first input, and its body. Dear and cheap builds alternate,
/// and every resource comes early, so that a calibration cut short still sees each.
const PROBES: &[(&str, &[usize], Body)] = &[
    ("triad, 64 B", &[16], triad),
    ("product, square", &[448, 448], |b, x| product(b, x, 448)),
    ("triad, 16 MiB", &[4 << 20], triad),
    ("polynomial", &[1 << 19], polynomial),
    ("product, thin", &[12, 1152], |b, x| product(b, x, 1984)),
    ("transposition", &[704, 1216], |b, x| b.transpose(x, &[1, 0])),
    ("triad, 2 MiB", &[1 << 19], triad),
    ("row peaks", &[1536, 800], peaks),
    ("product, deep", &[96, 2304], |b, x| product(b, x, 320)),
    ("row sums", &[3072, 1600], |b, x| b.reduce(ReduceOp::Sum, x, &[1])),
    ("column maxima", &[1200, 1280], |b, x| b.reduce(ReduceOp::Max, x, &[0])),
    ("waves", &[1 << 18], waves),
    ("running sums", &[640, 720], |b, x| b.scan(ReduceOp::Sum, x, 1)),
    ("box filters", &[900, 1408], boxes),
    ("triad, 6 MiB", &[3 << 19], triad),
    ("row lookup", &[8192, 96], lookup),
    ("product, shallow", &[1408, 24], |b, x| product(b, x, 1120)),
    ("triad, 40 MiB", &[10 << 20], triad),
    ("block distances", &[384, 40], distances),
    ("short row sums", &[1 << 17, 6], |b, x| b.reduce(ReduceOp::Sum, x, &[1])),
    ("matrix by vector", &[1, 1792], |b, x| product(b, x, 2560)),
    ("product, thin and long", &[30, 2560], |b, x| product(b, x, 2304)),
    ("average pool", &[1, 24, 160, 160], |b, x| {
        b.avg_pool(x, &[2, 2], &Window { strides: vec![2, 2], ..Window::default() })
    }),
    ("row peaks, long", &[48, 50_000], peaks),
    ("product, batched", &[20, 160, 112], gram),
    ("product, small", &[56, 80], |b, x| product(b, x, 224)),
    ("channel filters", &[1, 48, 72, 72], filters),
    ("product, unpacked", &[180, 640], |b, x| b.input("other", DType::F32, &[640, 736]).and_then(|w| b.matmul(x, w))),
    ("row peaks, few", &[96, 640], peaks),
    ("product, narrow", &[900, 208], |b, x| product(b, x, 48)),
    ("outer product", &[1700, 1], |b, x| b.reshape(x, &[1700]).and_then(|row| b.mul(x, row))),
];

/// Each probe's name and program.
pub(super) fn probes() -> impl Iterator<Item = Result<(&'static str, Program)>> {
    PROBES.iter().map(|&(name, shape, body)| {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, shape)?;
        let y = body(&mut b, x)?;
        b.output("y", y)?;
        Ok((name, b.finish()?))
    })
}

fn triad(b: &mut Builder, x: Value) -> Result<Value> {
    let other = b.input("other", DType::F32, &b.shape(x)?)?;
    let scaled = b.with_number(BinaryOp::Mul, other, 3.0)?;
    b.add(x, scaled)
}

fn polynomial(b: &mut Builder, x: Value) -> Result<Value> {
    (2..20).try_fold(x, |sum, degree| {
        let shifted = b.with_number(BinaryOp::Add, sum, 1.0 / f64::from(degree))?;
        b.mul(shifted, x)
    })
}

fn waves(b: &mut Builder, x: Value) -> Result<Value> {
    [UnaryOp::Exp, UnaryOp::Sqrt, UnaryOp::Sin, UnaryOp::Tanh].into_iter().try_fold(x, |y, op| b.unary(op, y))
}

/// `x` times a weight with this many columns.
fn product(b: &mut Builder, x: Value, columns: usize) -> Result<Value> {
    let ty = TensorType::new(DType::F32, [b.shape(x)?[1], columns])?;
    let weight = b.weight(Tensor::from_fn(ty, |at| Scalar::from_f64(DType::F32, (at % 7) as f64))?)?;
    b.matmul(x, weight)
}

/// Each channel convolved with a filter of its own.
fn filters(b: &mut Builder, x: Value) -> Result<Value> {
    let channels = b.shape(x)?[1];
    let taps = b.input("taps", DType::F32, &[channels, 1, 3, 3])?;
    b.conv(x, taps, None, &Window { groups: channels, ..Window::default() })
}

/// Each matrix of the batch times its transpose.
fn gram(b: &mut Builder, x: Value) -> Result<Value> {
    b.contract("bik,bjk->bij", x, x)
}

/// The logarithms of each row, over the largest of them in magnitude: two passes over a local.
fn peaks(b: &mut Builder, x: Value) -> Result<Value> {
    let logs = b.unary(UnaryOp::Log, x)?;
    let sizes = b.unary(UnaryOp::Abs, logs)?;
    let peak = b.reduce(ReduceOp::Max, sizes, &[1])?;
    let peak = b.keep_axes(peak, &[1])?;
    b.div(logs, peak)
}

/// Sums of five neighbours along the rows, the columns, and the rows again: locals with halos.
fn boxes(b: &mut Builder, x: Value) -> Result<Value> {
    [1, 0, 1].into_iter().try_fold(x, |y, axis| {
        let count = b.shape(y)?[axis] - 4;
        let first = b.slice(y, axis, 0, count, 1)?;
        (1..5).try_fold(first, |sum, start| b.slice(y, axis, start, count, 1).and_then(|next| b.add(sum, next)))
    })
}

fn lookup(b: &mut Builder, x: Value) -> Result<Value> {
    let rows = b.input("rows", DType::I64, &[6000])?;
    b.gather(x, rows, 0)
}

/// The city-block distance between each two rows.
fn distances(b: &mut Builder, x: Value) -> Result<Value> {
    let column = b.keep_axes(x, &[1])?;
    let apart = b.sub(column, x)?;
    let apart = b.unary(UnaryOp::Abs, apart)?;
    b.reduce(ReduceOp::Sum, apart, &[2])
}
