//! Buffer options, and the fixed menu of layouts.

use super::Functions;
use crate::ir::{AddrSpace, BufferizeOpts, Contraction, DType, DeviceSpec, Layout};
use crate::rules::analysis::{attr, nodes_with};
use crate::rules::attr::Attr;
use crate::rules::attr::Sort::{self, Number, Options, Tensor};
use crate::rules::geometry::{convolution_positions, overlaps};
use crate::rules::lang::{Head, Node};
use crate::rules::value::Args;

pub(super) fn define(all: &mut Functions) {
    all.function("global", &[], Options, |a| Some(global(a, true)));
    all.function("pinned", &[], Options, |a| Some(global(a, false)));
    all.function("local", &[], Options, |_| Some(BufferizeOpts::local()));
    all.guard("removable", &[Options], |a| Some(a.options(0)?.removable));
    all.guard("is-global", &[Options], |a| Some(a.options(0)?.addrspace == AddrSpace::Global));
    all.guard("unstored", &[Tensor], unstored);
    all.guard("outermost", &[Number, Tensor], |a| Some(a.shape(1)?.iter().take(a.index(0)?).all(|&n| n == 1)));
    all.function("channels-last", &[Tensor], Sort::Layout, channels_last);
    all.function("left-panels", &[Sort::Contraction, Tensor], Sort::Layout, |a| {
        a.contraction(0).and_then(|spec| panels(a, spec, &spec.left, &spec.right))
    });
    all.function("right-panels", &[Sort::Contraction, Tensor], Sort::Layout, |a| {
        a.contraction(0).and_then(|spec| panels(a, spec, &spec.right, &spec.left))
    });
}

fn global(args: &Args<'_>, removable: bool) -> BufferizeOpts {
    BufferizeOpts { removable, ..BufferizeOpts::new(args.graph.analysis.device) }
}

/// Whether the tensor is neither written to a global buffer nor read from one.
fn unstored(args: &Args<'_>) -> Option<bool> {
    let (graph, class) = (args.graph, args.class(0)?);
    let written = [true, false].into_iter().any(|removable| {
        let opts = graph.lookup(Node::Attr(Attr::Options(global(args, removable))));
        opts.is_some_and(|opts| graph.lookup(Node::new(Head::Bufferize, [opts, class])).is_some())
    });
    let mut read = nodes_with(graph, class, Head::Load).filter_map(|load| graph[load.operands()[0]].data.ty.options());
    Some(!written && !read.any(|opts| opts.addrspace == AddrSpace::Global))
}

/// Whether storing the tensor would store some value several times.
fn repetitive(args: &Args<'_>, at: usize) -> Option<bool> {
    let graph = args.graph;
    let mut maps = nodes_with(graph, args.class(at)?, Head::View).map(|view| egg::Language::children(view)[0]);
    Some(args.facts(at)?.dead != 0 || maps.any(|map| matches!(attr(graph, map), Some(Attr::Map(map)) if overlaps(map))))
}

/// For a value that derives from a convolution: the batch, then the positions, then the channels.
fn channels_last(args: &Args<'_>) -> Option<Layout> {
    let (ty, spatial) = (args.ty(0)?, args.facts(0)?.spatial);
    args.graph.analysis.panel_bytes?;
    if spatial == 0 || ty.dtype == DType::Bool || repetitive(args, 0)? {
        return None;
    }
    let first = ty.rank().checked_sub(spatial)?;
    let order: Vec<usize> = [0].into_iter().chain(first..ty.rank()).chain(1..first).collect();
    let row_major = order.iter().filter(|&&axis| ty.shape[axis] > 1).is_sorted();
    (!row_major).then_some(Layout::new(order, None))
}

/// The operand labelled `own`, cut into panels along its last long free axis, with the summed axes inside.
fn panels(args: &Args<'_>, spec: &Contraction, own: &[usize], other: &[usize]) -> Option<Layout> {
    if args.graph.analysis.device != DeviceSpec::Cpu {
        return summed_innermost(args, spec, own, other);
    }
    let ty = args.ty(1)?;
    let width = args.graph.analysis.panel_bytes? / ty.dtype.size();
    if !matches!(ty.dtype, DType::F32 | DType::F64 | DType::I32)
        || own.len() != ty.rank()
        || width == 0
        || repetitive(args, 1)?
    {
        return None;
    }
    let Some(cut) = (0..ty.rank()).rev().find(|&axis| !other.contains(&own[axis]) && 2 * ty.shape[axis] >= width)
    else {
        // Depthwise filters have no long axis of their own, and are read along their groups instead.
        let groups =
            (0..ty.rank()).find(|&axis| own[axis] < spec.rank && other.contains(&own[axis]) && ty.shape[axis] > 1)?;
        let order = (0..ty.rank()).filter(|&axis| axis != groups).chain([groups]).collect();
        return convolution_positions(spec, other, own)
            .filter(|_| args.facts(1).is_some_and(|facts| facts.is_static))
            .map(|_| Layout::new(order, None));
    };
    let (mut summed, outer): (Vec<usize>, Vec<usize>) = (0..ty.rank()).partition(|&axis| own[axis] >= spec.rank);
    if !summed.is_empty() && convolution_positions(spec, other, own).is_some() {
        // Filters are read in the order of a channels-last image: taps, then channels.
        summed.rotate_left(1);
    }
    let order = outer.into_iter().filter(|&axis| axis != cut).chain([cut]).chain(summed).collect();
    Some(Layout::new(order, Some((cut, width))))
}

/// For a GPU, a weight with its shared axes first and its summed axes last. Tiles read that where it lies, and a
/// block that multiplies one row by a vector reads neighbours.
fn summed_innermost(args: &Args<'_>, spec: &Contraction, own: &[usize], other: &[usize]) -> Option<Layout> {
    let ty = args.ty(1)?;
    if !args.facts(1)?.is_static || own.len() != ty.rank() || repetitive(args, 1)? {
        return None;
    }
    let mut order: Vec<usize> = (0..ty.rank()).collect();
    order.sort_by_key(|&axis| (own[axis] >= spec.rank, !other.contains(&own[axis]), own[axis]));
    let row_major = order.iter().filter(|&&axis| ty.shape[axis] > 1).is_sorted();
    (!row_major).then(|| Layout::new(order, None))
}
