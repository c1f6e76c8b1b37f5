//! Loading a built model and calling it. This is the crate's only `unsafe`.
//!
//! It is sound because:
//!
//! - The library is what the C compiler made of a verified plan, and its [`Interface`] was made with it.
//!   Such code stays inside its buffers, checks each index that it reads from data, and writes only to
//!   its run's memory, its outputs and its donated inputs.
//! - [`Loaded::run`] checks the size, alignment and mutability of all that memory, and that there is room for
//!   the run-time sizes. It borrows the memory until the driver returns, by when every worker has finished with it.
//! - The library and the weights lie in the cache, whose files are checked when found and never changed in place.
//! - The library stays loaded for as long as anything points into it, its threads included.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::path::Path;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use libloading::Library;
use memmap2::Mmap;

use super::Interface;
use crate::error::bail;
use crate::ir::sizes::Boundary;
use crate::{Error, ErrorKind, Result};

/// The values of `enum eggja_status`.
const DONE: c_int = 0;
const OUT_OF_BOUNDS: c_int = 1;

/// `struct eggja_timing`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    pub nanoseconds: u64,
    pub launches: u64,
}

/// `struct eggja_request`.
#[repr(C)]
struct RawRequest {
    pool: *mut c_void,
    memory: *mut u8,
    weights: *const u8,
    inputs: *const *mut u8,
    outputs: *const *mut u8,
    cancel: *const AtomicBool,
    timings: *mut Timing,
    faulty_launch: i64,
    index: i64,
    extent: i64,
}

/// A library, and what it exports.
struct Code {
    tables: *const c_void,
    execute: unsafe extern "C" fn(*const c_void, *mut RawRequest) -> c_int,
    start_pool: unsafe extern "C" fn(c_int) -> *mut c_void,
    stop_pool: unsafe extern "C" fn(*mut c_void),
    trim_heap: unsafe extern "C" fn(),
    _library: Library,
}

// SAFETY: `tables` points at constants.
unsafe impl Send for Code {}
unsafe impl Sync for Code {}

/// A weights file in memory. Builds with the same weights share one.
pub(crate) struct MappedWeights(Mmap);

impl MappedWeights {
    pub fn open(path: &Path) -> Result<Self> {
        let mapped = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        mapped.map(Self).map_err(|cause| Error::io(path, &cause))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Threads that any build can run on, since every library holds the same runtime.
pub(crate) struct Workers {
    pool: *mut c_void,
    code: Arc<Code>,
}

// SAFETY: a run takes the pool with an atomic exchange, and goes without it if another run has it.
unsafe impl Send for Workers {}
unsafe impl Sync for Workers {}

impl Drop for Workers {
    fn drop(&mut self) {
        unsafe { (self.code.stop_pool)(self.pool) }
    }
}

pub(crate) enum InputMemory<'a> {
    Shared(&'a [u8]),
    Writable(&'a mut [u8]),
}

impl InputMemory<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Writable(bytes) => bytes,
        }
    }
}

/// All that one run uses.
pub(crate) struct Request<'a> {
    pub workers: Option<&'a Workers>,
    pub memory: &'a mut [u8],
    pub inputs: Vec<InputMemory<'a>>,
    /// `None` leaves an output where the plan puts it.
    pub outputs: Vec<Option<&'a mut [u8]>>,
    pub cancel: &'a AtomicBool,
    /// One for each launch, to add to.
    pub timings: Option<&'a mut [Timing]>,
}

/// A built model, ready to run.
pub(crate) struct Loaded {
    code: Arc<Code>,
    weights: Arc<MappedWeights>,
    interface: Interface,
}

impl Loaded {
    pub fn open(library: &Path, interface: Interface, weights: Arc<MappedWeights>) -> Result<Self> {
        let header = [super::weights::MAGIC, &interface.weights_id].concat();
        if weights.bytes().len() != interface.weights_bytes || !weights.bytes().starts_with(header.as_bytes()) {
            return Err(Error::internal("a library was given the weights of another build"));
        }
        let load = || unsafe {
            let library = Library::new(library)?;
            Ok(Code {
                tables: *library.get(format!("eggja_plan{}", interface.number).as_bytes())?,
                execute: *library.get(b"eggja_execute")?,
                start_pool: *library.get(b"eggja_start_pool")?,
                stop_pool: *library.get(b"eggja_stop_pool")?,
                trim_heap: *library.get(b"eggja_trim_heap")?,
                _library: library,
            })
        };
        let code = load().map_err(|error: libloading::Error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Error::new(ErrorKind::Toolchain, format!("what the C compiler built cannot be loaded here: {cause}"))
        })?;
        Ok(Self { code: Arc::new(code), weights, interface })
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    pub fn weights(&self) -> &Arc<MappedWeights> {
        &self.weights
    }

    /// Workers for runs on this many threads, the caller's included.
    pub fn start_workers(&self, threads: usize) -> Workers {
        let threads = c_int::try_from(threads).unwrap_or(1).max(1);
        Workers { pool: unsafe { (self.code.start_pool)(threads) }, code: self.code.clone() }
    }

    /// Gives the system back the memory that the process has freed.
    pub fn trim_heap(&self) {
        unsafe { (self.code.trim_heap)() }
    }

    pub fn run(&self, mut request: Request<'_>) -> Result<()> {
        if !self.fits(&request) {
            return Err(Error::internal("a run was given memory that does not fit its plan"));
        }
        let inputs = Vec::from_iter(request.inputs.iter_mut().map(|input| match input {
            InputMemory::Shared(bytes) => bytes.as_ptr().cast_mut(),
            InputMemory::Writable(bytes) => bytes.as_mut_ptr(),
        }));
        let address = |output: &mut Option<&mut [u8]>| output.as_mut().map_or(ptr::null_mut(), |to| to.as_mut_ptr());
        let outputs = Vec::from_iter(request.outputs.iter_mut().map(address));
        let mut raw = RawRequest {
            pool: request.workers.map_or(ptr::null_mut(), |workers| workers.pool),
            memory: request.memory.as_mut_ptr(),
            weights: self.weights.bytes().as_ptr(),
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            cancel: request.cancel,
            timings: request.timings.as_mut().map_or(ptr::null_mut(), |timings| timings.as_mut_ptr()),
            faulty_launch: 0,
            index: 0,
            extent: 0,
        };
        match unsafe { (self.code.execute)(self.code.tables, &mut raw) } {
            DONE => Ok(()),
            OUT_OF_BOUNDS => {
                let name = self.interface.launches.get(raw.faulty_launch as usize).map_or("", |launch| &launch.name);
                bail!(Runtime, "computing `{name}`: index {} is out of bounds for an axis of {}", raw.index, raw.extent)
            }
            _ => bail!(Cancelled, "the run was cancelled"),
        }
    }

    fn fits(&self, request: &Request<'_>) -> bool {
        let Interface { inputs, outputs, launches, memory_bytes, .. } = &self.interface;
        let aligned = |bytes: &[u8], to: usize| bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(to);
        let inputs_fit = inputs.iter().zip(&request.inputs).all(|(slot, given)| {
            let writable = matches!(given, InputMemory::Writable(_));
            given.bytes().len() == slot.ty.bytes()
                && aligned(given.bytes(), slot.alignment)
                && (writable || !slot.donated)
        });
        let mut pairs = outputs.iter().zip(&request.outputs);
        let outputs_fit = pairs.all(|(slot, given)| given.as_ref().is_none_or(|given| given.len() == slot.ty.bytes()));
        let has_room = |boundary: &Boundary| {
            let sizes = request.inputs.last().map_or(&[][..], |last| last.bytes().as_chunks().0);
            boundary.has_room(&Vec::from_iter(sizes.iter().copied().map(i64::from_le_bytes)))
        };
        self.interface.boundary.as_ref().is_none_or(has_room)
            && (inputs.len(), outputs.len()) == (request.inputs.len(), request.outputs.len())
            && inputs_fit
            && outputs_fit
            && request.memory.len() >= *memory_bytes
            && aligned(request.memory, align_of::<u64>())
            && request.timings.as_ref().is_none_or(|timings| timings.len() == launches.len())
    }
}
