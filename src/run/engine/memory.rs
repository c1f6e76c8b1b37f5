//! The engine's memory, and typed views of it.
//!
//! Writable memory is relaxed atomic words, which workers share without locks or `unsafe`; joining
//! them orders one launch before the next. An element travels as its bits in a `u64`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::error::bail;

const WORD: usize = 4;

/// The arena, followed by the donated inputs.
pub(super) struct Memory(Vec<AtomicU32>);

impl Memory {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut words = Vec::new();
        if words.try_reserve_exact(bytes.div_ceil(WORD)).is_err() {
            bail!(Limit, "not enough memory for the plan's {bytes} bytes");
        }
        words.resize_with(bytes.div_ceil(WORD), AtomicU32::default);
        Ok(Self(words))
    }

    /// The `bytes` from `start` on, as elements of `size` bytes. `start` is a multiple of `size`.
    pub fn view(&self, start: usize, bytes: usize, size: usize) -> View<'_> {
        let words = self.0.get(start / WORD..(start + bytes).div_ceil(WORD)).unwrap_or_default();
        match size {
            8 => View::Wide(words),
            4 => View::Words(words),
            _ => View::Narrow { words, skip: start % WORD, size },
        }
    }
}

/// One buffer's elements. A position outside it reads as 0 and takes no write; the patterns rule that out.
#[derive(Clone, Copy)]
pub(super) enum View<'a> {
    /// A weight or an input, where the caller keeps it, and the size of an element.
    Fixed(&'a [u8], usize),
    Wide(&'a [AtomicU32]),
    Words(&'a [AtomicU32]),
    Narrow {
        words: &'a [AtomicU32],
        skip: usize,
        size: usize,
    },
}

impl View<'_> {
    /// Reads the element at each position into `out`.
    #[inline]
    pub fn gather(self, positions: impl Iterator<Item = usize>, out: &mut [u64]) {
        let pairs = out.iter_mut().zip(positions);
        match self {
            Self::Fixed(bytes, 4) => {
                let words = bytes.as_chunks::<4>().0;
                pairs.for_each(|(out, at)| *out = words.get(at).map_or(0, |&word| u32::from_le_bytes(word).into()));
            }
            Self::Words(words) => pairs.for_each(|(out, at)| *out = word(words, at)),
            _ => pairs.for_each(|(out, at)| *out = self.get(at)),
        }
    }

    /// Writes each value at its position, in order.
    #[inline]
    pub fn scatter(self, positions: impl Iterator<Item = usize>, values: &[u64]) {
        let pairs = positions.zip(values);
        match self {
            Self::Words(words) => pairs.for_each(|(at, &value)| set_word(words, at, value)),
            _ => pairs.for_each(|(at, &value)| self.set(at, value)),
        }
    }

    pub fn get(self, at: usize) -> u64 {
        match self {
            Self::Fixed(bytes, size) => {
                let bytes = bytes.get(at.saturating_mul(size)..).and_then(|rest| rest.get(..size));
                bytes.unwrap_or_default().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
            }
            Self::Wide(words) => word(words, at.wrapping_mul(2)) | word(words, at.wrapping_mul(2) | 1) << 32,
            Self::Words(words) => word(words, at),
            Self::Narrow { words, skip, size } => {
                let (index, shift, mask) = field(at, skip, size);
                (word(words, index) & u64::from(mask)) >> shift
            }
        }
    }

    pub fn set(self, at: usize, value: u64) {
        match self {
            Self::Fixed(..) => {}
            Self::Wide(words) => {
                set_word(words, at.wrapping_mul(2), value);
                set_word(words, at.wrapping_mul(2) | 1, value >> 32);
            }
            Self::Words(words) => set_word(words, at, value),
            Self::Narrow { words, skip, size } => {
                let (index, shift, mask) = field(at, skip, size);
                // Another worker may be writing the rest of the word, so only the bits that differ are flipped.
                if let Some(word) = words.get(index) {
                    word.fetch_xor((word.load(Relaxed) ^ (value as u32) << shift) & mask, Relaxed);
                }
            }
        }
    }
}

#[inline]
fn word(words: &[AtomicU32], at: usize) -> u64 {
    words.get(at).map_or(0, |word| word.load(Relaxed).into())
}

#[inline]
fn set_word(words: &[AtomicU32], at: usize, value: u64) {
    if let Some(word) = words.get(at) {
        word.store(value as u32, Relaxed);
    }
}

/// The word, the shift and the mask of an element narrower than a word.
fn field(at: usize, skip: usize, size: usize) -> (usize, usize, u32) {
    let byte = at.wrapping_mul(size).wrapping_add(skip);
    let shift = 8 * (byte % WORD);
    (byte / WORD, shift, (u32::MAX >> (32 - 8 * size)) << shift)
}
