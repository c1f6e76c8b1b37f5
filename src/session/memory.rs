//! Memory for runs, which is used again so that a call touches no fresh page.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use memmap2::MmapMut;

use super::lock;
use crate::{Error, ErrorKind, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// A block of this size gets pages of its own, which go back to the system when it is dropped.
const LEAST_MAPPED_BYTES: usize = 64 << 10;
/// A caller that keeps each result until it has the next needs two blocks in turn.
const MOST_SPARE_BLOCKS: usize = 2;

/// Aligned bytes that hold whatever their last user left.
pub(super) enum Block {
    Heap { bytes: Vec<u8>, start: usize },
    Mapped(MmapMut),
}

impl Block {
    /// Pages are touched only when used, and the first `unused` bytes are likely never to be.
    pub fn new(length: usize, unused: usize) -> Result<Self> {
        if length < LEAST_MAPPED_BYTES {
            return Ok(Self::on_heap(length));
        }
        let refuse = |_| Error::new(ErrorKind::Limit, format!("not enough memory for the {length} bytes of a run"));
        let mapped = MmapMut::map_anon(length).map_err(refuse)?;
        // Large pages save misses in the address cache. Where they are refused, small ones serve.
        #[cfg(target_os = "linux")]
        if unused < length {
            let _ = mapped.advise_range(memmap2::Advice::HugePage, unused, length - unused);
        }
        Ok(Self::Mapped(mapped))
    }

    fn on_heap(length: usize) -> Self {
        let mut bytes = vec![0; length + ALIGNMENT];
        let start = bytes.as_ptr().addr().next_multiple_of(ALIGNMENT) - bytes.as_ptr().addr();
        bytes.truncate(start + length);
        Self::Heap { bytes, start }
    }
}

impl Default for Block {
    fn default() -> Self {
        Self::Heap { bytes: Vec::new(), start: 0 }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap { bytes, start } => &bytes[*start..],
            Self::Mapped(mapped) => mapped,
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap { bytes, start } => &mut bytes[*start..],
            Self::Mapped(mapped) => mapped,
        }
    }
}

/// Spare blocks of one size.
pub(super) struct Pool {
    length: usize,
    spare: Mutex<Vec<Block>>,
}

impl Pool {
    pub fn new(length: usize) -> Arc<Self> {
        Arc::new(Self { length, spare: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>) -> Result<Memory> {
        let spare = lock(&self.spare).pop();
        let block = spare.map_or_else(|| Block::new(self.length, 0), Ok)?;
        Ok(Memory { block, length: self.length, pool: Arc::downgrade(self) })
    }
}

/// The bytes of an output, aligned to 64. They are the holder's alone, and may outlive the session.
/// Once they are dropped, a later call uses the same memory.
pub struct Memory {
    block: Block,
    length: usize,
    pool: Weak<Pool>,
}

impl Memory {
    /// Memory of no pool's.
    pub(super) fn new(length: usize) -> Self {
        Self { block: Block::on_heap(length), length, pool: Weak::new() }
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let mut spare = lock(&pool.spare);
        if spare.len() < MOST_SPARE_BLOCKS {
            spare.push(std::mem::take(&mut self.block));
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block[..self.length]
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[..self.length]
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({} bytes)", self.len())
    }
}
