//! The weights file, which a built model maps into memory and reads in place.
//!
//! A header of 64 bytes holds `eggja-weights-1\n` and the file's id in 32 hexadecimal digits. The weights
//! follow, and then the default and fixed values of inputs, each at a multiple of 64 bytes. The id is a hash of
//! all that they are made from, so code that knows the id knows every offset, and the file needs no index.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3;

use crate::eval::Deferred;
use crate::ir::Tensor;
use crate::plan::Plan;
use crate::select::evaluated;

/// Starts the file, and holds the version of its format.
pub(super) const MAGIC: &str = "eggja-weights-1\n";
/// A cache line, and the widest vector. The header is as long.
const ALIGNMENT: usize = 64;

pub(crate) struct WeightsFile {
    parts: Vec<Deferred>,
    /// Where each of them starts.
    starts: Vec<usize>,
    /// For each plan.
    pub(super) offsets: Vec<Offsets>,
    pub(super) id: String,
    pub(super) bytes: usize,
}

/// Where one plan's tensors lie.
pub(super) struct Offsets {
    pub weights: Vec<usize>,
    /// For each input, its default.
    pub defaults: Vec<Option<usize>>,
    /// For each input, its fixed value.
    pub fixed: Vec<Option<usize>>,
}

impl WeightsFile {
    /// The file for some plans, each with its weights. Those that are made alike are stored once.
    pub(super) fn new(plans: &[(&Plan, &[Deferred])]) -> Self {
        let (mut parts, mut starts, mut bytes, mut hash) = (Vec::new(), Vec::new(), ALIGNMENT, Xxh3::new());
        let mut known = FxHashMap::default();
        let mut add = |part: Deferred| {
            let mut own = Xxh3::new();
            part.hash_into(&mut own);
            *known.entry(own.digest128()).or_insert_with_key(|digest| {
                let start = bytes;
                bytes += part.ty().bytes().next_multiple_of(ALIGNMENT);
                hash.update(&digest.to_le_bytes());
                parts.push(part);
                starts.push(start);
                start
            })
        };
        let mut offsets = Vec::new();
        for &(plan, weights) in plans {
            let weights = weights.iter().cloned().map(&mut add).collect();
            let mut value = |given: &Option<Tensor>| given.clone().map(|tensor| add(tensor.into()));
            let defaults = plan.inputs.iter().map(|input| value(&input.default)).collect();
            offsets.push(Offsets {
                weights,
                defaults,
                fixed: plan.inputs.iter().map(|input| value(&input.fixed)).collect(),
            });
        }
        Self { parts, starts, offsets, id: format!("{:032x}", hash.digest128()), bytes }
    }

    /// Packs the weights as it goes, so that they are never all in memory.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = format!("{MAGIC}{}", self.id);
        out.write_all(header.as_bytes())?;
        let mut end = header.len();
        for (&offset, tensor) in self.starts.iter().zip(evaluated(&self.parts)) {
            let tensor = tensor.map_err(io::Error::other)?;
            out.write_all(&[0; ALIGNMENT][..offset - end])?;
            out.write_all(tensor.bytes())?;
            end = offset + tensor.bytes().len();
        }
        out.write_all(&[0; ALIGNMENT][..self.bytes - end])
    }
}
