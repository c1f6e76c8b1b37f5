//! One build of a model, for one type of each input: making it, finding it in the cache, and loading it.
//!
//! A build is two entries of the cache. One holds its library and its interface. The other holds its
//! weights, under their own id, so that builds with the same weights share them.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use super::memory::Pool;
use super::trim;
use crate::ir::{DType, Tensor, TensorType};
use crate::native::{Compiler, Emitted, InputSlot, Interface, Loaded, MappedWeights};
use crate::plan::Plan;
use crate::run::cache::{self, Entry};
use crate::{Error, Options, Phase, Result};

const LIBRARY: &str = "model.so";
const INTERFACE: &str = "interface.json";
const WEIGHTS: &str = "model.weights";

/// What a call gives for an input.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub ty: &'a TensorType,
    pub bytes: &'a [u8],
}

impl<'a> Given<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self { ty: tensor.ty(), bytes: tensor.bytes() }
    }
}

pub(super) struct Build {
    pub loaded: Loaded,
    /// Memory for a copy of each input, where the caller's cannot be used.
    pub input_pools: Vec<Arc<Pool>>,
    pub output_pools: Vec<Arc<Pool>>,
}

impl Build {
    /// Compiles a verified plan, and caches it under `key`; or without one, under a hash of its code.
    pub fn new(
        plan: &Plan,
        weights: &[Tensor],
        compiler: &Compiler,
        key: Option<&str>,
        others: &[Arc<Self>],
        options: &Options,
    ) -> Result<Self> {
        options.tell(Phase::Emit, "and compile C");
        let (emitted, folder) = (Emitted::new(plan, weights)?, compiler.cache.as_deref());
        let interface = serde_json::to_string(&emitted.interface).map_err(Error::internal)?;
        let link = |key: &str| {
            cache::get(folder, key, |folder| {
                fs::write(folder.join(INTERFACE), &interface).map_err(|cause| Error::io(folder, &cause))?;
                emitted.link_for_session(compiler, &folder.join(LIBRARY), &options.cancel)
            })
        };
        // An entry whose weights were deleted may be of another plan, if a time limit ended the search.
        let is_this =
            |code: &Entry| fs::read_to_string(code.folder().join(INTERFACE)).is_ok_and(|kept| kept == interface);
        let code = match key.map(link).transpose()?.filter(is_this) {
            Some(code) => code,
            None => link(&cache::digest(&[emitted.digest(compiler).as_bytes(), interface.as_bytes()]))?,
        };
        let stored = cache::get(folder, &weights_key(&emitted.interface), |folder| {
            let write = |file| {
                let mut out = BufWriter::new(file);
                emitted.weights.write(&mut out).and_then(|()| out.flush())
            };
            File::create(folder.join(WEIGHTS)).and_then(write).map_err(|cause| Error::io(folder, &cause))
        })?;
        let weights = match shared_weights(&emitted.interface, others) {
            Some(shared) => shared,
            None => Arc::new(MappedWeights::open(&stored.folder().join(WEIGHTS))?),
        };
        if let (Some(folder), Entry::Built(_)) = (folder, &code) {
            trim::now_and_then(folder, emitted.interface.weights_bytes);
        }
        Self::load(&code, emitted.interface, weights)
    }

    /// The build under `key` in the cache, if all of it is there.
    pub fn find(folder: Option<&Path>, key: &str, others: &[Arc<Self>]) -> Option<Self> {
        let code = cache::find(folder, key)?;
        let interface = serde_json::from_slice(&fs::read(code.folder().join(INTERFACE)).ok()?).ok()?;
        let weights = match shared_weights(&interface, others) {
            Some(shared) => shared,
            None => {
                let stored = cache::find(folder, &weights_key(&interface))?;
                Arc::new(MappedWeights::open(&stored.folder().join(WEIGHTS)).ok()?)
            }
        };
        Self::load(&code, interface, weights).ok()
    }

    fn load(code: &Entry, interface: Interface, weights: Arc<MappedWeights>) -> Result<Self> {
        let input_pools = interface.inputs.iter().map(|slot| Pool::new(slot.ty.bytes())).collect();
        let output_pools = interface.outputs.iter().map(|slot| Pool::new(slot.ty.bytes())).collect();
        Ok(Self { loaded: Loaded::open(&code.folder().join(LIBRARY), interface, weights)?, input_pools, output_pools })
    }

    pub fn interface(&self) -> &Interface {
        self.loaded.interface()
    }

    /// The default or fixed value of an input, which lies at `offset` in the weights.
    pub fn stored(&self, slot: &InputSlot, offset: Option<usize>) -> Option<&[u8]> {
        self.loaded.weights().bytes().get(offset?..)?.get(..slot.ty.bytes())
    }

    /// Whether it was built for inputs of these types, and for these values of those that decide a shape.
    pub fn serves(&self, given: &[Option<Given<'_>>]) -> bool {
        self.interface().inputs.iter().zip(given).all(|(slot, given)| {
            let value = match given {
                Some(given) if *given.ty != slot.ty => None,
                Some(given) => Some(given.bytes),
                None => self.stored(slot, slot.default),
            };
            value.is_some_and(|value| {
                self.stored(slot, slot.fixed).is_none_or(|fixed| same_value(slot.ty.dtype, fixed, value))
            })
        })
    }
}

/// Whether the data of two tensors of one type is the same value. A `bool` may be any byte.
pub(super) fn same_value(dtype: DType, a: &[u8], b: &[u8]) -> bool {
    if dtype == DType::Bool { a.iter().zip(b).all(|(&a, &b)| (a == 0) == (b == 0)) } else { a == b }
}

fn weights_key(interface: &Interface) -> String {
    format!("weights-{}", interface.weights_id)
}

fn shared_weights(interface: &Interface, others: &[Arc<Build>]) -> Option<Arc<MappedWeights>> {
    let other = others.iter().find(|other| other.interface().weights_id == interface.weights_id)?;
    Some(other.loaded.weights().clone())
}
