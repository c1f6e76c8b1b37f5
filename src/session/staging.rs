//! The inputs of a call as its run will see them, and the outputs as its caller will.

use super::build::{Build, same_value};
use super::memory::Memory;
use crate::error::bail;
use crate::ir::sizes::{close_up, copy_corner};
use crate::ir::{DType, Tensor, TensorType};
use crate::native::InputMemory;
use crate::{Error, Result};

/// What a caller gave for an input.
pub(super) struct Fed<'a> {
    pub ty: TensorType,
    /// The shape of `memory`, in whose first corner the input lies.
    pub room: Vec<usize>,
    pub memory: InputMemory<'a>,
}

/// An input as the run will see it: the caller's memory, or else a copy.
pub(super) struct Staged<'a> {
    pub original: InputMemory<'a>,
    pub copy: Option<Memory>,
    /// Whether the caller's memory lies as the run's does.
    pub is_alike: bool,
}

impl<'a> Staged<'a> {
    pub fn new(build: &'a Build, number: usize, given: Option<Fed<'a>>) -> Result<Self> {
        let slot = &build.interface().inputs[number];
        let fixed = build.stored(slot, slot.fixed);
        let stored = fixed.or(build.stored(slot, slot.default));
        let stored = stored.map(|bytes| Fed {
            ty: slot.ty.clone(),
            room: slot.ty.shape.clone(),
            memory: InputMemory::Shared(bytes),
        });
        let Fed { ty, room, memory: original } =
            given.or(stored).ok_or_else(|| Error::invalid(format!("no value for input `{}`", slot.name)))?;
        let (bytes, is_alike) = (original.bytes(), room == slot.ty.shape);
        // Kernels take a `bool` to be 0 or 1, and NumPy lets it be any byte.
        let loose = slot.ty.dtype == DType::Bool && bytes.iter().fold(0, |bits, byte| bits | byte) > 1;
        let protected = slot.donated && matches!(original, InputMemory::Shared(_));
        let mut copy = None;
        if loose || protected || !is_alike || !bytes.as_ptr().addr().is_multiple_of(slot.alignment) {
            let copy = copy.insert(build.input_pools[number].take()?);
            copy_corner(&ty, bytes, &room, copy, &slot.ty.shape);
            if loose {
                copy.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
        let staged = copy.as_deref().unwrap_or(bytes);
        if let Some(fixed) = fixed.filter(|&fixed| !same_value(slot.ty.dtype, fixed, staged)) {
            let show = |bytes: &[u8]| Tensor::from_bytes(slot.ty.clone(), bytes.to_vec());
            bail!(
                Invalid,
                "input `{}` decided a shape as {:?}, but is now {:?}",
                slot.name,
                show(fixed)?,
                show(staged)?
            );
        }
        Ok(Self { original, copy, is_alike })
    }

    pub fn memory(&mut self) -> InputMemory<'_> {
        match (&mut self.copy, &mut self.original) {
            (Some(copy), _) => InputMemory::Writable(copy),
            (None, InputMemory::Writable(bytes)) => InputMemory::Writable(bytes),
            (None, InputMemory::Shared(bytes)) => InputMemory::Shared(bytes),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or(self.original.bytes())
    }

    /// The memory that holds the output which the run left in this input, unless that is the caller's. Memory that
    /// was donated gets it, even if the run used a copy.
    pub fn take_output(&mut self) -> Option<Memory> {
        match (self.copy.take()?, &mut self.original) {
            (copy, InputMemory::Writable(bytes)) if self.is_alike => {
                bytes.copy_from_slice(&copy);
                None
            }
            (copy, _) => Some(copy),
        }
    }
}

/// A dense copy of the tensor of type `ty` in the first corner of `bytes`, which have the shape `room`.
pub(super) fn dense_copy(ty: &TensorType, bytes: &[u8], room: &[usize]) -> Memory {
    let mut dense = Memory::new(ty.bytes());
    copy_corner(ty, bytes, room, &mut dense, &ty.shape);
    dense
}

/// The same from memory that is ours. Unless most of that would be wasted, it is used again.
pub(super) fn dense(ty: &TensorType, mut memory: Memory, room: &[usize]) -> Memory {
    if ty.bytes() < memory.len() / 4 {
        return dense_copy(ty, &memory, room);
    }
    close_up(ty, &mut memory, room);
    memory.truncate(ty.bytes());
    memory
}
