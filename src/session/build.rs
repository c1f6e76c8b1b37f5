//! The builds of a model, each for one type of each input or for a box of ranged sizes: making them, finding them
//! in the cache, and loading them.
//!
//! The builds of one program are two entries of the cache. One holds their library and interfaces. The other holds
//! their weights, under their own id, so that builds with the same weights share them.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use super::memory::Pool;
use super::trim;
use crate::error::ensure;
use crate::eval::Deferred;
use crate::ir::sizes::copy_corner;
use crate::ir::{DType, Tensor, TensorType};
use crate::native::{Compiler, Emitted, InputSlot, Interface, Loaded, MappedWeights};
use crate::plan::Plan;
use crate::run::cache::{self, Entry};
use crate::{Error, Optimized, Options, Phase, Result};

const LIBRARY: &str = "model.so";
const INTERFACE: &str = "interface.json";
const WEIGHTS: &str = "model.weights";

/// What a call gives for an input.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub ty: &'a TensorType,
    /// The shape of `bytes`, in whose first corner it lies.
    pub room: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> Given<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self { ty: tensor.ty(), room: tensor.shape(), bytes: tensor.bytes() }
    }

    pub fn to_tensor(self) -> Result<Tensor> {
        let mut dense = vec![0; self.ty.bytes()];
        copy_corner(self.ty, self.bytes, self.room, &mut dense, &self.ty.shape);
        Tensor::from_bytes(self.ty.clone(), dense)
    }
}

pub(super) struct Build {
    pub loaded: Loaded,
    /// Memory for a copy of each input, where the caller's cannot be used.
    pub input_pools: Vec<Arc<Pool>>,
    pub output_pools: Vec<Arc<Pool>>,
}

/// Each plan, with its weights.
pub(super) fn plans(optimized: &[Optimized]) -> Vec<(&Plan, &[Deferred])> {
    optimized.iter().map(|each| (each.plan(), &each.deferred[..])).collect()
}

impl Build {
    /// Compiles the verified plans of a program, and caches them under `key`; or without one, under a hash of their code.
    pub fn new(
        plans: &[(&Plan, &[Deferred])],
        compiler: &Compiler,
        key: Option<&str>,
        others: &[Arc<Self>],
        options: &Options,
    ) -> Result<Vec<Self>> {
        options.tell(Phase::Emit, "and compile C");
        let (emitted, folder) = (Emitted::new(plans)?, compiler.cache.as_deref());
        let interface = serde_json::to_string(&emitted.interfaces).map_err(Error::internal)?;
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
        let stored = cache::get(folder, &weights_key(&emitted.interfaces[0]), |folder| {
            let write = |file| {
                let mut out = BufWriter::new(file);
                emitted.weights.write(&mut out).and_then(|()| out.flush())
            };
            File::create(folder.join(WEIGHTS)).and_then(write).map_err(|cause| Error::io(folder, &cause))
        })?;
        let weights = match shared_weights(&emitted.interfaces[0], others) {
            Some(shared) => shared,
            None => Arc::new(MappedWeights::open(&stored.folder().join(WEIGHTS))?),
        };
        if let (Some(folder), Entry::Built(_)) = (folder, &code) {
            trim::now_and_then(folder, emitted.interfaces[0].weights_bytes);
        }
        Self::load(&code, emitted.interfaces, weights)
    }

    /// The builds under `key` in the cache, if all of them are there.
    pub fn find(folder: Option<&Path>, key: &str, others: &[Arc<Self>]) -> Option<Vec<Self>> {
        let code = cache::find(folder, key)?;
        let interfaces: Vec<Interface> = serde_json::from_slice(&fs::read(code.folder().join(INTERFACE)).ok()?).ok()?;
        let weights = match shared_weights(interfaces.first()?, others) {
            Some(shared) => shared,
            None => {
                let stored = cache::find(folder, &weights_key(&interfaces[0]))?;
                Arc::new(MappedWeights::open(&stored.folder().join(WEIGHTS)).ok()?)
            }
        };
        Self::load(&code, interfaces, weights).ok()
    }

    fn load(code: &Entry, interfaces: Vec<Interface>, weights: Arc<MappedWeights>) -> Result<Vec<Self>> {
        let load = |interface: Interface| {
            let input_pools = interface.inputs.iter().map(|slot| Pool::new(slot.ty.bytes())).collect();
            let output_pools = interface.outputs.iter().map(|slot| Pool::new(slot.ty.bytes())).collect();
            Ok(Self {
                loaded: Loaded::open(&code.folder().join(LIBRARY), interface, weights.clone())?,
                input_pools,
                output_pools,
            })
        };
        interfaces.into_iter().map(load).collect()
    }

    pub fn interface(&self) -> &Interface {
        self.loaded.interface()
    }

    /// The default or fixed value of an input, which lies at `offset` in the weights.
    pub fn stored(&self, slot: &InputSlot, offset: Option<usize>) -> Option<&[u8]> {
        self.loaded.weights().bytes().get(offset?..)?.get(..slot.ty.bytes())
    }

    /// How far each ranged dimension is above its least value in a call, or why its shapes fit no such point.
    pub fn point(&self, given: &[Option<Given<'_>>]) -> Result<Vec<i64>> {
        let Interface { boundary: Some(boundary), inputs, .. } = self.interface() else { return Ok(Vec::new()) };
        let types = inputs.iter().zip(given).map(|(slot, given)| given.map_or(&slot.ty, |given| given.ty));
        for (slot, ty) in inputs.iter().zip(types.clone()) {
            let fits = (ty.dtype, ty.rank()) == (slot.ty.dtype, slot.ty.rank());
            ensure!(fits, "input `{}` is {ty}, but {} was expected", slot.name, slot.ty);
        }
        boundary.point(|input| inputs[input].name.clone(), &Vec::from_iter(types.map(|ty| &ty.shape[..])))
    }

    /// Whether it was built for inputs of these types, and for these values of those that decide a shape.
    pub fn serves(&self, given: &[Option<Given<'_>>]) -> bool {
        let boundary = self.interface().boundary.as_ref();
        if boundary.is_some_and(|boundary| !self.point(given).is_ok_and(|point| boundary.has_room(&point))) {
            return false;
        }
        self.interface().inputs.iter().zip(given).all(|(slot, given)| {
            let value = match given {
                Some(given) if *given.ty != slot.ty && boundary.is_none() => None,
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
