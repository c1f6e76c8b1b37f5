//! The weights file, which a built model maps into memory and reads in place.
//!
//! A header of 64 bytes holds `eggja-weights-1\n` and the file's id in 32 hexadecimal digits. The weights
//! follow, and then the default and fixed values of inputs, each at a multiple of 64 bytes. The id is a hash of
//! all that, so code that knows the id knows every offset, and the file needs no index.

use std::io::{self, Write};

use xxhash_rust::xxh3::Xxh3;

use crate::ir::Tensor;
use crate::plan::Plan;

/// Starts the file, and holds the version of its format.
pub(super) const MAGIC: &str = "eggja-weights-1\n";
/// A cache line, and the widest vector. The header is as long.
const ALIGNMENT: usize = 64;

pub(crate) struct WeightsFile<'a> {
    /// Each tensor, after its offset.
    parts: Vec<(usize, &'a Tensor)>,
    /// Where each of the plan's weights lies.
    pub(super) weights: Vec<usize>,
    /// For each input, where its default lies.
    pub(super) defaults: Vec<Option<usize>>,
    /// For each input, where its fixed value lies.
    pub(super) fixed: Vec<Option<usize>>,
    pub(super) id: String,
    pub(super) bytes: usize,
}

impl<'a> WeightsFile<'a> {
    pub(super) fn new(plan: &'a Plan, weights: &'a [Tensor]) -> Self {
        let (mut parts, mut bytes, mut hash) = (Vec::new(), ALIGNMENT, Xxh3::new());
        let mut add = |tensor: &'a Tensor| {
            let offset = bytes;
            bytes += tensor.bytes().len().next_multiple_of(ALIGNMENT);
            hash.update(&(tensor.bytes().len() as u64).to_le_bytes());
            hash.update(tensor.bytes());
            parts.push((offset, tensor));
            offset
        };
        let weights = weights.iter().map(&mut add).collect();
        let defaults = plan.inputs().iter().map(|input| input.default.as_ref().map(&mut add)).collect();
        let fixed = plan.inputs().iter().map(|input| input.fixed.as_ref().map(&mut add)).collect();
        Self { parts, weights, defaults, fixed, id: format!("{:032x}", hash.digest128()), bytes }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = format!("{MAGIC}{}", self.id);
        out.write_all(header.as_bytes())?;
        let mut end = header.len();
        for &(offset, tensor) in &self.parts {
            out.write_all(&[0; ALIGNMENT][..offset - end])?;
            out.write_all(tensor.bytes())?;
            end = offset + tensor.bytes().len();
        }
        out.write_all(&[0; ALIGNMENT][..self.bytes - end])
    }
}
