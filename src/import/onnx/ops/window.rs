//! Convolutions and pools.

use super::slice::reframe;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::{self, Node};
use crate::ir::{BinaryOp, Builder, DType, ReduceOp, Scalar, Sweep, TensorType, UnaryOp, Value, Window, row_major};

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// The odd element of padding goes after.
    Upper,
    /// The odd element of padding goes before.
    Lower,
}

/// An attribute with a number for each spatial axis.
fn per_axis(n: &Node, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = n.listed(name)? else { return Ok(vec![default; count]) };
    ensure!(given.len() == count, "the attribute `{name}` must have {count} numbers, not {}", given.len());
    let sizes = node::sizes(given, &format!("the attribute `{name}`"))?;
    sizes.iter().try_for_each(|&size| TensorType::new(DType::Bool, [size]).map(drop))?;
    ensure!(default == 0 || !sizes.contains(&0), "the attribute `{name}` must be positive");
    Ok(sizes)
}

/// The window as the attributes state it, with a full list of each kind.
pub fn stated(n: &Node, rank: usize) -> Result<(Window, AutoPad)> {
    let mut pads = per_axis(n, "pads", 2 * rank, 0)?;
    let modes = [
        ("NOTSET", AutoPad::Explicit),
        ("VALID", AutoPad::Valid),
        ("SAME_UPPER", AutoPad::Upper),
        ("SAME_LOWER", AutoPad::Lower),
    ];
    let blank = n.text("auto_pad")?.is_some_and(|text| text.is_empty());
    let auto = if blank { AutoPad::Explicit } else { n.choice("auto_pad", &modes)? };
    // Some exporters give a pool both, and there the automatic padding wins.
    if auto != AutoPad::Explicit && n.operator().ends_with("Pool") {
        pads.fill(0);
    }
    ensure!(auto == AutoPad::Explicit || pads.iter().all(|&pad| pad == 0), "it has both `auto_pad` and `pads`");
    let window = Window {
        strides: per_axis(n, "strides", rank, 1)?,
        dilations: per_axis(n, "dilations", rank, 1)?,
        pads: (0..rank).map(|axis| (pads[axis], pads[rank + axis])).collect(),
        ..Window::default()
    };
    Ok((window, auto))
}

/// The window over `x`, with automatic padding worked out.
pub fn window(b: &Builder, n: &Node, x: Value, kernel: &[usize], ceil_mode: bool) -> Result<Window> {
    let ((mut window, auto), shape) = (stated(n, kernel.len())?, b.shape(x)?);
    window.ceil_mode = ceil_mode && auto == AutoPad::Explicit;
    if matches!(auto, AutoPad::Upper | AutoPad::Lower) {
        for (axis, (&extent, &taps)) in shape.iter().skip(2).zip(kernel).enumerate() {
            if window.strides[axis] > 1 && b.sizes(x)?[axis + 2].is_ranged() {
                bail!(Unsupported, "its automatic padding depends on the length of a ranged axis");
            }
            let last = extent.saturating_sub(1) / window.strides[axis] * window.strides[axis];
            let reach = taps.saturating_sub(1).saturating_mul(window.dilations[axis]).saturating_add(last + 1);
            let total = reach.saturating_sub(extent.max(1));
            let before = if auto == AutoPad::Upper { total / 2 } else { total.div_ceil(2) };
            window.pads[axis] = (before, total - before);
        }
    }
    Ok(window)
}

/// The extents of a convolution's filters.
pub fn filter_kernel(b: &Builder, n: &Node) -> Result<Vec<usize>> {
    let filters = b.ty(n.input(1)?)?;
    ensure!(filters.rank() > 2, "the filters {filters} have no spatial axis");
    let kernel = &filters.shape[2..];
    if let Some(given) = n.listed("kernel_shape")? {
        ensure!(
            node::sizes(given, "an extent")? == kernel,
            "`kernel_shape` is {given:?}, but the filters are {filters}"
        );
    }
    Ok(kernel.to_vec())
}

pub fn pool_kernel(n: &Node) -> Result<Vec<usize>> {
    let Some(given) = n.ints("kernel_shape")? else { bail!(Invalid, "the attribute `kernel_shape` is missing") };
    per_axis(n, "kernel_shape", given.len(), 1)
}

pub fn conv(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let x = n.input(0)?;
    let window = Window { groups: n.count("group", Some(1))?, ..window(b, n, x, &filter_kernel(b, n)?, false)? };
    b.conv(x, n.input(1)?, n.optional(2), &window)
}

pub fn average_pool(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, kernel) = (n.input(0)?, pool_kernel(n)?);
    let window = window(b, n, x, &kernel, n.flag("ceil_mode", false)?)?;
    b.avg_pool(x, &kernel, &Window { count_padding: n.flag("count_include_pad", false)?, ..window })
}

pub fn max_pool(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, kernel, by_column) = (n.input(0)?, pool_kernel(n)?, n.flag("storage_order", false)?);
    let window = window(b, n, x, &kernel, n.flag("ceil_mode", false)?)?;
    let peaks = b.max_pool(x, &kernel, &window)?;
    if !n.wants(1) {
        return Ok(vec![peaks]);
    }
    Ok(vec![peaks, peak_places(b, x, peaks, &window.sweeps(&b.shape(x)?, &kernel)?, by_column)?])
}

/// Where in the flattened `x` each window's first maximum is.
fn peak_places(b: &mut Builder, x: Value, peaks: Value, sweeps: &[Sweep], by_column: bool) -> Result<Value> {
    let ty = b.ty(x)?.clone();
    let taps = Vec::from_iter(ty.rank()..ty.rank() + sweeps.len());
    let (flat, nowhere) = (b.iota(ty.elements())?, Scalar::highest(DType::I64));
    let places = b.reshape(flat, &ty.shape)?;
    let (places, values) = (b.windows(places, sweeps, nowhere)?, b.windows(x, sweeps, Scalar::lowest(ty.dtype))?);
    let peaks = b.keep_axes(peaks, &taps)?;
    let mut hit = b.binary(BinaryOp::Eq, values, peaks)?;
    if ty.dtype.is_float() {
        let nan = b.unary(UnaryOp::IsNan, values)?;
        hit = b.binary(BinaryOp::Or, hit, nan)?;
    }
    let nowhere = b.full(nowhere, &[])?;
    let candidates = b.select(hit, places, nowhere)?;
    let first = b.reduce(ReduceOp::Min, candidates, &taps)?;
    if !by_column {
        return Ok(first);
    }
    let order: Vec<usize> = (0..2).chain((2..ty.rank()).rev()).collect();
    let table = b.reshape(flat, &Vec::from_iter(order.iter().map(|&axis| ty.shape[axis])))?;
    let table = b.transpose(table, &order)?;
    let table = b.reshape(table, &[ty.elements()])?;
    b.gather(table, first, 0)
}

pub fn conv_transpose(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (x, kernel) = (n.input(0)?, filter_kernel(b, n)?);
    let (ty, rank) = (b.ty(x)?.clone(), kernel.len());
    let (window, auto) = stated(n, rank)?;
    let window = Window { groups: n.count("group", Some(1))?, ..window };
    let filters = b.ty(n.input(1)?)?;
    let fits = (ty.rank(), ty.dtype) == (filters.rank(), filters.dtype)
        && ty.shape[1] == filters.shape[0]
        && ty.shape[1].is_multiple_of(window.groups)
        && !ty.shape[1..].contains(&0)
        && filters.elements() > 0;
    ensure!(fits, "cannot convolve {ty} with the transposed filters {filters} in {} groups", window.groups);
    let (x, filters) = (b.widen(x)?, b.widen(n.input(1)?)?);
    let full = spread(b, n, x, filters, &window)?;

    let extra = per_axis(n, "output_padding", rank, 0)?;
    let wanted = n.listed("output_shape")?;
    let wanted = wanted.map(|given| if given.len() == rank + 2 { &given[2..] } else { given });
    ensure!(wanted.is_none_or(|wanted| wanted.len() == rank), "`output_shape` must have {rank} extents");
    let mut edges = vec![(0, 0); 2];
    for (axis, &extent) in b.shape(full)?[2..].iter().enumerate() {
        let (extra, (before, after)) = (extra[axis] as i64, window.pads[axis]);
        let same = matches!(auto, AutoPad::Upper | AutoPad::Lower);
        let same = same.then(|| ty.shape[axis + 2].saturating_mul(window.strides[axis]).min(i64::MAX as usize) as i64);
        edges.push(match wanted.map(|wanted| wanted[axis]).or(same) {
            None => (-(before as i64), extra - after as i64),
            Some(wanted) => {
                ensure!(wanted >= 0, "an extent cannot be {wanted}");
                let total = (extent as i64 + extra - wanted).max(0);
                let before = if auto == AutoPad::Upper { total / 2 } else { total - total / 2 };
                (-before, wanted - (extent as i64 - before))
            }
        });
    }
    let mut result = reframe(b, full, &edges, Scalar::from_int(ty.dtype, 0))?;
    if let Some(bias) = n.optional(2) {
        ensure!(b.shape(bias)? == b.shape(result)?[1..2], "the bias {} does not fit the filters", b.ty(bias)?);
        let bias = b.widen(bias)?;
        let bias = b.keep_axes(bias, &Vec::from_iter(1..=rank))?;
        result = b.add(result, bias)?;
    }
    b.cast(result, ty.dtype)
}

/// The transposed convolution with nothing cut off, as a plain one with reversed filters.
///
/// Where the stride divides the filter, each phase of the stride gets a filter of its own and the
/// results are interleaved. Elsewhere zeros go between the elements of `x`, which costs more.
fn spread(b: &mut Builder, n: &mut Node, mut x: Value, filters: Value, window: &Window) -> Result<Value> {
    let whole = b.shape(filters)?;
    let (dense, groups, rank) = (row_major(&whole), window.groups, whole.len() - 2);
    let (mut phases, mut taps, mut offset) = (Vec::new(), Vec::new(), 0);
    let mut plain = Window { groups, dilations: window.dilations.clone(), ..Window::default() };
    for axis in 0..rank {
        let (extent, unit, stride) = (whole[axis + 2], dense[axis + 2], window.strides[axis]);
        let count = if window.dilations[axis] == 1 && extent.is_multiple_of(stride) { stride } else { 1 };
        if count < stride {
            x = with_gaps(b, x, axis + 2, stride)?;
        }
        phases.push((count, unit));
        taps.push((extent / count, -unit * count as i64));
        offset += (extent - count) as i64 * unit;
        let margin = (extent / count - 1).saturating_mul(window.dilations[axis]);
        plain.pads.push((margin, margin));
    }
    let channels = whole[0] / groups;
    let outer = [(groups, dense[0] * channels as i64), (whole[1], dense[1])];
    let (shape, strides): (Vec<_>, Vec<_>) =
        [&outer[..], &phases, &[(channels, dense[0])], &taps].concat().into_iter().unzip();
    let turned = b.strided(filters, &shape, &strides, offset)?;
    let turned = b.reshape(turned, &[&[shape[..2 + rank].iter().product()], &shape[2 + rank..]].concat())?;
    let turned = n.context.constant(b, turned).map_or(Ok(turned), |tensor| b.weight(tensor))?;
    let stacked = b.conv(x, turned, None, &plain)?;

    let sizes = b.shape(stacked)?;
    let leading = [sizes[0], groups * whole[1]];
    let split = b.reshape(stacked, &[&leading[..], &shape[2..2 + rank], &sizes[2..]].concat())?;
    let order: Vec<usize> = (0..2).chain((0..rank).flat_map(|axis| [2 + rank + axis, 2 + axis])).collect();
    let woven = b.transpose(split, &order)?;
    b.reshape(woven, &Vec::from_iter(leading.into_iter().chain((0..rank).map(|axis| sizes[2 + axis] * phases[axis].0))))
}

/// `x` with its elements `stride` apart along `axis`, and zeros between.
fn with_gaps(b: &mut Builder, x: Value, axis: usize, stride: usize) -> Result<Value> {
    let TensorType { dtype, mut shape, .. } = b.ty(x)?.clone();
    let mut edges = vec![(0, 0); shape.len() + 1];
    edges[axis + 1].1 = stride - 1;
    let column = b.keep_axes(x, &[axis + 1])?;
    let gapped = b.pad(column, &edges, Scalar::from_int(dtype, 0))?;
    shape[axis] *= stride;
    let gapped = b.reshape(gapped, &shape)?;
    b.slice(gapped, axis, 0, shape[axis] - (stride - 1), 1)
}
