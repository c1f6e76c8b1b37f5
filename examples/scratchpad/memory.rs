//! The device's main memory, and the transfers that move boxes of tiles out of it and back.

use std::collections::BTreeMap;
use std::ops::Range;

use eggja::plan::{BufferId, Home, Plan};
use eggja::{DType, Scalar, Tensor};

/// The arena, the inputs and the weights. Each buffer lies at the offset that the plan gives it.
pub struct Memory<'a> {
    plan: &'a Plan,
    homes: BTreeMap<Home, Vec<u8>>,
    pub transfers: usize,
    pub moved_bytes: usize,
}

/// A box of an array's elements, at hand for one work item.
#[derive(Default)]
pub struct Window {
    /// The coordinates that it holds, by axis.
    pub region: Vec<Range<i64>>,
    /// What one step along each axis adds to a byte's position.
    pub strides: Vec<i64>,
    /// The position of the region's first element: in `bytes`, or for a local in the scratchpad.
    pub start: i64,
    pub bytes: Vec<u8>,
}

impl Window {
    /// The position of the element `at` these coordinates, if the window holds it.
    pub fn position(&self, at: impl Iterator<Item = i64>) -> Option<usize> {
        let mut position = self.start;
        for ((at, range), stride) in at.zip(&self.region).zip(&self.strides) {
            position += range.contains(&at).then(|| (at - range.start) * stride)?;
        }
        Some(position as usize)
    }
}

pub fn read(bytes: &[u8], dtype: DType) -> Scalar {
    let mut bits = [0; 8];
    bits[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
    Scalar::from_bits(dtype, u64::from_le_bytes(bits))
}

pub fn write(bytes: &mut [u8], value: Scalar) {
    let size = value.dtype().size();
    bytes[..size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
}

/// The strides in bytes of a dense array.
fn dense(extents: impl DoubleEndedIterator<Item = i64>, dtype: DType) -> (Vec<i64>, usize) {
    let mut size = dtype.size() as i64;
    let mut strides = Vec::from_iter(extents.rev().map(|extent| {
        let stride = size;
        size *= extent;
        stride
    }));
    strides.reverse();
    (strides, size as usize)
}

/// Calls `visit` for each point of a box, in row-major order.
pub fn each_point<E>(ranges: &[Range<i64>], mut visit: impl FnMut(&[i64]) -> Result<(), E>) -> Result<(), E> {
    let mut point = Vec::from_iter(ranges.iter().map(|range| range.start));
    let mut more = !ranges.iter().any(Range::is_empty);
    while more {
        visit(&point)?;
        more = point.iter_mut().zip(ranges).rev().any(|(at, range)| {
            *at = if *at + 1 < range.end { *at + 1 } else { range.start };
            *at != range.start
        });
    }
    Ok(())
}

impl<'a> Memory<'a> {
    pub fn new(plan: &'a Plan, weights: &[Tensor], inputs: &[Tensor]) -> Self {
        let given = inputs.iter().zip((0..).map(Home::Input)).chain(weights.iter().zip((0..).map(Home::Weight)));
        let mut homes = BTreeMap::from_iter(given.map(|(tensor, home)| (home, tensor.bytes().to_vec())));
        homes.insert(Home::Arena, vec![0; plan.arena_bytes()]);
        Self { plan, homes, transfers: 0, moved_bytes: 0 }
    }

    /// The bytes of a global buffer.
    pub fn buffer(&mut self, id: BufferId) -> &mut [u8] {
        let placement = &self.plan.placements()[id.0];
        &mut self.homes.entry(placement.home).or_default()[placement.offset..][..self.plan.buffers()[id.0].bytes()]
    }

    /// A copy of the `region` of a buffer.
    pub fn fetch(&mut self, id: BufferId, region: Vec<Range<i64>>) -> Window {
        let (strides, size) =
            dense(region.iter().map(|range| range.end - range.start), self.plan.buffers()[id.0].dtype);
        let mut window = Window { region, strides, start: 0, bytes: vec![0; size] };
        self.transfer(id, &mut window, |far, near| near.copy_from_slice(far));
        window
    }

    /// Writes a window back.
    pub fn flush(&mut self, id: BufferId, mut window: Window) {
        self.transfer(id, &mut window, |far, near| far.copy_from_slice(near));
    }

    /// Calls `copy` for each row of `window`, in the buffer and in the window.
    fn transfer(&mut self, id: BufferId, window: &mut Window, copy: fn(&mut [u8], &mut [u8])) {
        (self.transfers, self.moved_bytes) = (self.transfers + 1, self.moved_bytes + window.bytes.len());
        let buffer = &self.plan.buffers()[id.0];
        let (strides, _) = dense(buffer.kind.shape.iter().map(|&extent| extent as i64), buffer.dtype);
        let (mut starts, mut length, mut done) = (window.region.clone(), buffer.dtype.size(), 0);
        if let Some(row) = starts.last_mut() {
            (length, *row) = (length * (row.end - row.start) as usize, row.start..row.start + 1);
        }
        let far = self.buffer(id);
        let Ok(()) = each_point::<std::convert::Infallible>(&starts, |at| {
            let offset: i64 = at.iter().zip(&strides).map(|(at, stride)| at * stride).sum();
            copy(&mut far[offset as usize..][..length], &mut window.bytes[done..][..length]);
            done += length;
            Ok(())
        });
    }
}
