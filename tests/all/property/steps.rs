//! The steps that a random program is made of. Each takes values from the pool and gives a new one.

use eggja::{BinaryOp, Builder, DType, ReduceOp, Result, Scalar, UnaryOp, Window};

use super::pool::{Facts, Item, Pool};

pub type Step = fn(&mut Pool, &mut Builder) -> Result<Item>;

/// Each step, and how often it is taken.
pub const STEPS: &[(usize, Step)] = &[
    (2, leaf),
    (6, unary),
    (12, binary),
    (2, select),
    (2, cast),
    (7, view),
    (2, pad),
    (2, concat),
    (2, gather),
    (3, update),
    (5, reduce),
    (1, argreduce),
    (1, scan),
    (3, normalize),
    (3, stencil),
    (5, contract),
    (2, window),
    (1, pin),
];

pub fn leaf(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (dtype, rank, hard) = (p.dtype(), p.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 4]), p.one_in(6));
    let shape = p.shape(rank);
    p.fresh(b, dtype, &shape, hard)
}

fn unary(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    use UnaryOp::*;
    let mut x = p.operand(b, 2, |_| true)?;
    let op = match x.dtype {
        DType::Bool => Not,
        dtype if dtype.is_int() => p.pick(&[Neg, Abs, Sign, Not]),
        _ if x.is_exact() && p.one_in(4) => p.pick(&[Sign, Floor, Ceil, Round, IsNan]),
        _ if p.one_in(4) => p.pick(&[Log1p, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh]),
        _ => p.pick(&[Neg, Abs, Exp, Exp, Tanh, Erf, Sqrt, Log, Sin, Cos]),
    };
    // Each function is kept to where it is smooth.
    match op {
        Exp | Sinh | Cosh => x = p.scaled(b, &x, 2.0)?,
        Tan | Asin | Acos | Atanh => x = p.scaled(b, &x, 0.5)?,
        Sqrt | Log | Log1p | Acosh => x = above_one(p, b, &x)?,
        _ => {}
    }
    let facts = match op {
        Neg | Abs | Not | IsNan => x.facts,
        Sign | Floor | Ceil | Round => Facts { bound: x.facts.bound + 1.0, grain: Some(1.0), ..x.facts },
        _ => x.facts.rounded(8.0),
    };
    let value = b.unary(op, x.value)?;
    p.item(b, value, facts)
}

fn above_one(p: &mut Pool, b: &mut Builder, x: &Item) -> Result<Item> {
    let size = b.unary(UnaryOp::Abs, x.value)?;
    let value = p.with_number(b, BinaryOp::Add, size, 1.5)?;
    p.item(b, value, x.facts.plus(Facts::FRESH))
}

/// A value that broadcasts with `x`: a number, a smaller or larger tensor, or one of its own shape.
fn partner(p: &mut Pool, b: &mut Builder, x: &Item) -> Result<Item> {
    let shape: Vec<usize> = match p.rng.usize(..10) {
        0 | 1 => {
            let number = b.scalar(x.dtype, p.pick(&[0.0, 1.0, 1.0, -1.0, 2.0, 0.5, -1.25]))?;
            return p.item(b, number, Facts::FRESH);
        }
        2 | 3 => x.shape.iter().map(|&extent| p.pick(&[extent, 1])).collect(),
        4 if x.shape.len() < 4 => {
            let rest: Vec<usize> = x.shape.iter().map(|&extent| p.pick(&[extent, 1])).collect();
            [vec![p.extent_beside(&x.shape)], rest].concat()
        }
        _ => x.shape.clone(),
    };
    p.like(b, x.dtype, &shape)
}

fn binary(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    use BinaryOp::*;
    let mut x = p.operand(b, 2, |_| true)?;
    let mut y = partner(p, b, &x)?;
    if p.one_in(2) {
        std::mem::swap(&mut x, &mut y);
    }
    let op = match x.dtype {
        DType::Bool => p.pick(&[And, Or, Xor, Eq, Lt, Le, Max, Min]),
        dtype if dtype.is_int() => p.pick(BinaryOp::ALL),
        _ if x.is_exact() && y.is_exact() && p.one_in(6) => p.pick(&[Eq, Lt, Le, Rem]),
        _ => p.pick(&[Add, Add, Add, Sub, Sub, Mul, Mul, Mul, Div, Max, Min, Pow]),
    };
    match op {
        Div | Rem if x.dtype.is_float() => y = above_one(p, b, &y)?,
        Pow if x.dtype.is_float() => {
            let base = p.scaled(b, &x, 2.0)?;
            (x, y) = (above_one(p, b, &base)?, p.scaled(b, &y, 2.0)?);
        }
        _ => {}
    }
    let facts = match op {
        Add | Sub => x.facts.plus(y.facts),
        Mul => x.facts.times(y.facts),
        Div => x.facts.either(y.facts).rounded(x.facts.bound),
        Pow => x.facts.either(y.facts).rounded(16.0),
        _ => x.facts.either(y.facts),
    };
    let value = b.binary(op, x.value, y.value)?;
    p.item(b, value, facts)
}

fn select(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |_| true)?;
    let (y, condition) = (partner(p, b, &x)?, mask(p, b, &x.shape)?);
    let value = b.select(condition, x.value, y.value)?;
    p.item(b, value, x.facts.either(y.facts))
}

/// A `bool` that broadcasts to `shape`: data, or a triangle over the last two axes.
fn mask(p: &mut Pool, b: &mut Builder, shape: &[usize]) -> Result<eggja::Value> {
    let (&[.., height, width], true) = (shape, p.one_in(2)) else { return Ok(p.like(b, DType::Bool, shape)?.value) };
    let (rows, columns) = (b.iota(height)?, b.iota(width)?);
    let rows = b.reshape(rows, &[height, 1])?;
    b.binary(BinaryOp::Le, columns, rows)
}

fn cast(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let mut x = p.operand(b, 2, |_| true)?;
    let to = if x.is_exact() { p.pick(DType::ALL) } else { p.pick(&[DType::F16, DType::F32, DType::F64]) };
    let to = if x.dtype != DType::F32 && p.one_in(2) { DType::F32 } else { to };
    if x.dtype.is_int() && to.is_float() {
        x.value = p.with_number(b, BinaryOp::Rem, x.value, 3.0)?;
    }
    let value = b.cast(x.value, to)?;
    p.item(b, value, x.facts)
}

fn view(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| !x.shape.is_empty())?;
    let (mut shape, axis) = (x.shape.clone(), p.rng.usize(..x.shape.len()));
    let extent = shape[axis];
    let value = match p.rng.usize(..7) {
        0 | 1 => {
            let mut order = Vec::from_iter(0..shape.len());
            p.rng.shuffle(&mut order);
            b.transpose(x.value, &order)?
        }
        2 | 3 if extent > 0 => {
            let (start, step) = (p.rng.usize(..extent), p.pick(&[1, 1, 1, 2, 3, -1, -2i64]));
            let room = if step > 0 { extent - 1 - start } else { start } / step.unsigned_abs() as usize + 1;
            b.slice(x.value, axis, start, if p.one_in(2) { room } else { p.rng.usize(1..=room) }, step)?
        }
        4 if shape.len() < 4 => {
            shape.insert(axis, 1);
            let unit = b.reshape(x.value, &shape)?;
            shape[axis] = p.extent_beside(&x.shape);
            b.broadcast(unit, &shape)?
        }
        5 if shape.len() < 5 && extent > 0 => {
            let factor = p.pick(&Vec::from_iter((1..=extent).filter(|factor| extent.is_multiple_of(*factor))));
            shape.splice(axis..=axis, [factor, extent / factor]);
            b.reshape(x.value, &shape)?
        }
        _ => {
            let from = axis.saturating_sub(1);
            shape.splice(from..=axis, [x.shape[from..=axis].iter().product()]);
            b.reshape(x.value, &shape)?
        }
    };
    p.item(b, value, x.facts)
}

fn pad(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| !x.shape.is_empty())?;
    let edges: Vec<_> = x.shape.iter().map(|_| (p.pick(&[0, 0, 1, 2]), p.pick(&[0, 0, 1, 3]))).collect();
    let value = b.pad(x.value, &edges, Scalar::from_f64(x.dtype, p.pick(&[0.0, 0.0, 1.0, -2.0])))?;
    p.item(b, value, x.facts.either(Facts::FRESH))
}

fn concat(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| !x.shape.is_empty())?;
    let (axis, mut parts, mut facts) = (p.rng.usize(..x.shape.len()), vec![x.value], x.facts);
    for _ in 0..p.pick(&[1, 1, 2]) {
        let mut shape = x.shape.clone();
        shape[axis] = if p.one_in(2) { shape[axis] } else { p.extent(shape[axis] + 2) };
        let part = p.like(b, x.dtype, &shape)?;
        parts.insert(p.rng.usize(..=parts.len()), part.value);
        facts = facts.either(part.facts);
    }
    let value = b.concat(&parts, axis)?;
    p.item(b, value, facts)
}

/// A value with an axis that is not empty, and that axis.
fn indexable(p: &mut Pool, b: &mut Builder, exact: bool) -> Result<(Item, usize)> {
    let found = p.find(|x| !x.shape.is_empty() && x.elements() > 0 && (x.is_exact() || !exact));
    let x = found.map_or_else(|| p.fresh(b, DType::F32, &[5, 9], false), Ok)?;
    let axis = p.rng.usize(..x.shape.len());
    Ok((x, axis))
}

fn gather(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (x, axis) = indexable(p, b, false)?;
    let count = p.extent_beside(&[x.elements() / x.shape[axis]]);
    let shape = &[2, count][p.pick(&[0, 1, 1, 2])..];
    let indices = p.indices(b, shape, x.shape[axis])?;
    let value = b.gather(x.value, indices, axis)?;
    p.item(b, value, x.facts)
}

fn update(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (base, axis) = indexable(p, b, false)?;
    let mut shape = base.shape.clone();
    shape[axis] = p.extent(shape[axis] + 1);
    let (indices, values) = (p.indices(b, &[shape[axis]], base.shape[axis])?, p.like(b, base.dtype, &shape)?);
    let combine = if p.one_in(2) { Some(fold(p, &base)) } else { None };
    let value = b.update(base.value, indices, values.value, axis, combine)?;
    let sums = combine == Some(ReduceOp::Sum);
    p.item(
        b,
        value,
        if sums { base.facts.plus(values.facts.summed(shape[axis])) } else { base.facts.either(values.facts) },
    )
}

/// A fold that `x` can take. Products of floats, which soon overflow, are drawn apart.
fn fold(p: &mut Pool, x: &Item) -> ReduceOp {
    match x.dtype {
        DType::Bool => p.pick(&[ReduceOp::Max, ReduceOp::Min]),
        dtype if dtype.is_int() => p.pick(ReduceOp::ALL),
        _ => p.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]),
    }
}

/// A fold of `count` elements of `x`: the operator, what to apply it to, and the result's facts.
fn folding(p: &mut Pool, b: &mut Builder, x: &Item, count: usize) -> Result<(ReduceOp, eggja::Value, Facts)> {
    if matches!(x.dtype, DType::F32 | DType::F64) && count <= 8 && p.one_in(5) {
        return Ok((ReduceOp::Prod, p.scaled(b, x, 1.0)?.value, x.facts.rounded(1.0)));
    }
    Ok(match fold(p, x) {
        ReduceOp::Sum => (ReduceOp::Sum, x.value, x.facts.summed(count)),
        op => (op, x.value, Facts { finite: x.facts.finite && count > 0, ..x.facts }),
    })
}

fn reduce(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| !x.shape.is_empty())?;
    let certain = p.rng.usize(..x.shape.len());
    let axes: Vec<usize> = (0..x.shape.len()).filter(|&axis| axis == certain || p.one_in(5)).collect();
    let (op, source, facts) = folding(p, b, &x, axes.iter().map(|&axis| x.shape[axis]).product())?;
    let mut value = b.reduce(op, source, &axes)?;
    if p.one_in(2) {
        let kept = (0..x.shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape[axis] });
        value = b.reshape(value, &Vec::from_iter(kept))?;
    }
    p.item(b, value, facts)
}

fn argreduce(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (x, axis) = indexable(p, b, true)?;
    let value = (if p.one_in(2) { Builder::argmax } else { Builder::argmin })(b, x.value, axis, p.one_in(2))?;
    p.item(b, value, Facts::FRESH)
}

fn scan(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (x, axis) = indexable(p, b, false)?;
    let (op, source, facts) = folding(p, b, &x, x.shape[axis])?;
    let value = b.scan(op, source, axis)?;
    p.item(b, value, facts)
}

/// Statistics of a row, broadcast back over it.
fn normalize(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| x.dtype.is_float() && !x.shape.is_empty())?;
    let axis = if p.one_in(4) { p.rng.usize(..x.shape.len()) } else { x.shape.len() - 1 };
    let (mut finite, spread) = (x.facts.finite, 2.0 * x.facts.bound);
    let (value, bound) = match p.rng.usize(..6) {
        0 => (b.layer_norm(x.value, &[axis], 1.0)?, spread),
        1 => (b.rms_norm(x.value, &[axis], 1.0)?, spread),
        2 => (b.log_softmax(x.value, axis)?, spread + 16.0),
        3 => {
            let (allowed, never) = (mask(p, b, &x.shape)?, b.scalar(x.dtype, f64::NEG_INFINITY)?);
            let masked = b.select(allowed, x.value, never)?;
            finite = false;
            (b.softmax(masked, axis)?, 1.0)
        }
        _ => (b.softmax(x.value, axis)?, 1.0),
    };
    p.item(b, value, Facts { bound, grain: None, finite })
}

/// Overlapping slices of one value, combined: each element is read several times.
fn stencil(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let (x, axis) = indexable(p, b, false)?;
    let reach = p.pick(&[1, 2, 2]).min(x.shape[axis] - 1);
    let op = if x.dtype == DType::Bool { BinaryOp::Xor } else { p.pick(&[BinaryOp::Add, BinaryOp::Sub]) };
    let mut value = b.slice(x.value, axis, 0, x.shape[axis] - reach, 1)?;
    for start in 1..=reach {
        let shifted = b.slice(x.value, axis, start, x.shape[axis] - reach, 1)?;
        value = b.binary(op, value, shifted)?;
    }
    p.item(b, value, x.facts.summed(reach + 1))
}

/// A contraction may turn an infinity into a NaN, so it gets finite operands.
fn multiplies(x: &Item) -> bool {
    x.dtype != DType::Bool && x.facts.finite
}

fn contract(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |x| multiplies(x) && (1..=4).contains(&x.shape.len()))?;
    let left: Vec<(char, usize)> = ('a'..).zip(x.shape.iter().copied()).collect();
    let certain = if p.one_in(3) { p.rng.usize(..=left.len()) } else { left.len() - 1 };
    let (mut right, mut result, mut summed) = (Vec::new(), Vec::new(), 1);
    for (axis, &label) in left.iter().enumerate() {
        let (sums, batches) = (axis == certain || p.one_in(10), axis + 2 < left.len() && p.one_in(2));
        right.extend((sums || batches).then_some(label));
        result.extend((!sums).then_some(label));
        summed *= if sums { label.1 } else { 1 };
    }
    let extents = |labels: &[(char, usize)]| Vec::from_iter(labels.iter().map(|label| label.1));
    if !p.one_in(6) {
        let size = |labels| extents(labels).iter().product::<usize>();
        let free = ('z', p.extent_beside(&[size(&right).max(size(&result)).max(x.elements() / 64)]));
        right.push(free);
        result.push(free);
    }
    for labels in [&mut right, &mut result] {
        if p.one_in(3) {
            p.rng.shuffle(labels);
        }
    }
    let y = p.like(b, x.dtype, &extents(&right))?;
    let [left, right, result] =
        [left, right, result].map(|labels| String::from_iter(labels.iter().map(|label| label.0)));
    let value = if p.one_in(4) {
        b.contract(&format!("{right},{left}->{result}"), y.value, x.value)?
    } else {
        b.contract(&format!("{left},{right}->{result}"), x.value, y.value)?
    };
    p.item(b, value, x.facts.times(y.facts).summed(summed))
}

/// A convolution or a pool.
fn window(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let found = p.find(|x| multiplies(x) && matches!(x.shape.len(), 3 | 4) && x.elements() > 0);
    let (batch, channels) = (p.pick(&[1, 1, 2]), p.pick(&[1, 3, 4, 8, 17]));
    let side = (p.max_elements / (batch * channels)).isqrt().max(2);
    let shape = [batch, channels, p.rng.usize(1..=side), p.rng.usize(1..=side)];
    let x = found.map_or_else(|| p.fresh(b, DType::F32, &shape, false), Ok)?;
    let (mut window, mut kernel) = (Window::default(), Vec::new());
    for &extent in &x.shape[2..] {
        let (taps, dilation) = (p.pick(&[1, 2, 3, 3]).min(extent), if extent > 4 { p.pick(&[1, 1, 1, 2]) } else { 1 });
        kernel.push(taps);
        window.dilations.push(dilation);
        window.strides.push(p.pick(&[1, 1, 2]));
        window.pads.push(p.pick(&[(0, 0), (taps / 2, taps / 2), (taps - 1, 0)]));
    }
    let (channels, taps) = (x.shape[1], kernel.iter().product::<usize>());
    let (value, facts) = match p.rng.usize(..6) {
        0 => (b.max_pool(x.value, &kernel, &window)?, x.facts),
        1 if x.dtype.is_float() => (b.avg_pool(x.value, &kernel, &window)?, x.facts.rounded(x.facts.bound)),
        _ => {
            window.groups = p.pick(&[1, 1, 1, channels, 2 - channels % 2]);
            let filters =
                window.groups * p.extent((2 * p.max_elements * channels / x.elements()).min(40) / window.groups);
            let weight = p.like(b, x.dtype, &[&[filters, channels / window.groups], &kernel[..]].concat())?;
            let facts = x.facts.times(weight.facts).summed(taps * channels / window.groups);
            (b.conv(x.value, weight.value, None, &window)?, facts)
        }
    };
    p.item(b, value, facts)
}

fn pin(p: &mut Pool, b: &mut Builder) -> Result<Item> {
    let x = p.operand(b, 2, |_| true)?;
    Ok(Item { value: b.pin(x.value)?, ..x })
}
