//! One call of a session, on the caller's own memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::build::{Build, Given, same_value};
use super::memory::Memory;
use super::{Port, Session};
use crate::error::{bail, ensure};
use crate::ir::{DType, Tensor, TensorType};
use crate::native::{InputMemory, InputSlot, Request, Timing};
use crate::{Error, Result};

/// A call that is being put together. Its data is row-major and little-endian, and is not copied.
///
/// ```
/// use eggja::session::OutputData;
/// use eggja::{DType, Session, TensorType, import};
///
/// let source = "(input x i8 [3] :donate true) (output y (neg x))";
/// let program = import::text::parse(source, "negate.eggja", &Default::default())?;
/// let session = Session::from_program(&program, &Default::default())?;
///
/// let mut x = [1, 2, 3];
/// let mut call = session.call();
/// call.donate("x", TensorType::new(DType::I8, [3])?, &mut x)?;
/// let outputs = call.run()?;
/// assert!(matches!(&outputs[0].data, OutputData::Input(name) if name == "x"));
/// assert_eq!(x, [255, 254, 253]);
/// # Ok::<(), eggja::Error>(())
/// ```
pub struct Call<'a> {
    session: &'a Session,
    /// In the order of [`Session::inputs`].
    inputs: Vec<Option<(TensorType, InputMemory<'a>)>>,
    outputs: Vec<Option<&'a mut [u8]>>,
}

/// One result of a [`Call`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Its name.
    pub name: String,
    /// Its type in this call.
    pub ty: TensorType,
    /// Where its elements are.
    pub data: OutputData,
}

/// Where a call left an output.
#[derive(Debug)]
#[non_exhaustive]
pub enum OutputData {
    /// In memory that is now the caller's.
    Owned(Memory),
    /// In all the memory that was given to [`Call::donate`] for the input of this name.
    Input(String),
    /// In the memory that was given to [`Call::output`].
    Given,
}

/// The time that one launch took in one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchTime {
    /// The name of its first result.
    pub name: String,
    /// The C function that it runs.
    pub function: String,
    /// The source operations that it computes.
    pub sources: Vec<String>,
    /// Its work items.
    pub items: usize,
    /// The threads that it was planned for.
    pub workers: usize,
    /// The modelled cost of running it once. The stock model counts nanoseconds.
    pub cost: f64,
    /// How often it ran, which in a loop or a branch need not be once.
    pub count: u64,
    /// The time of all those runs.
    pub time: Duration,
}

impl<'a> Call<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        let inputs = session.inputs.iter().map(|_| None).collect();
        Self { session, inputs, outputs: session.outputs.iter().map(|_| None).collect() }
    }

    /// Gives an input. It is read where it lies, unless it is misaligned or the model would overwrite it.
    pub fn input(&mut self, name: &str, ty: TensorType, bytes: &'a [u8]) -> Result<()> {
        self.give(name, ty, InputMemory::Shared(bytes))
    }

    /// Gives an input that the model may overwrite, if it is [donated](Port::donated). Afterwards its memory holds
    /// an output, where the call says so, and otherwise nothing of use.
    pub fn donate(&mut self, name: &str, ty: TensorType, bytes: &'a mut [u8]) -> Result<()> {
        self.give(name, ty, InputMemory::Writable(bytes))
    }

    /// Has an output written into `bytes`, which must be just its size. Unless they are aligned to 8, that takes a copy.
    pub fn output(&mut self, name: &str, bytes: &'a mut [u8]) -> Result<()> {
        let number = position(&self.session.outputs, name, "output")?;
        ensure!(self.outputs[number].is_none(), "output `{name}` is given twice");
        self.outputs[number] = Some(bytes);
        Ok(())
    }

    /// Whether running it would first find or make a build, for inputs that the session has not met.
    pub fn needs_build(&self) -> bool {
        self.session.model.is_some() && self.session.loaded_build(&self.given()).is_none()
    }

    /// Runs the model, and gives its outputs in order.
    pub fn run(self) -> Result<Vec<Output>> {
        let build = self.build()?;
        self.run_on(&build, None)
    }

    /// Like [`Call::run`], and also gives the time of each launch, in the order of the plan.
    pub fn profile(self) -> Result<(Vec<Output>, Vec<LaunchTime>)> {
        let build = self.build()?;
        let mut timings = vec![Timing::default(); build.interface().launches.len()];
        let outputs = self.run_on(&build, Some(&mut timings))?;
        let times = build.interface().launches.iter().zip(timings).map(|(label, timing)| LaunchTime {
            name: label.name.clone(),
            function: label.function.clone(),
            sources: label.sources.clone(),
            items: label.items,
            workers: label.workers,
            cost: label.cost,
            count: timing.launches,
            time: Duration::from_nanos(timing.nanoseconds),
        });
        Ok((outputs, times.collect()))
    }

    fn give(&mut self, name: &str, ty: TensorType, memory: InputMemory<'a>) -> Result<()> {
        let number = match self.session.input_numbers.get(name) {
            Some(&number) => number,
            None => position(&self.session.inputs, name, "input")?,
        };
        let (port, length) = (&self.session.inputs[number], memory.bytes().len());
        ensure!(self.inputs[number].is_none(), "input `{name}` is given twice");
        ensure!(port.admits(&ty), "input `{name}` is {ty}, but {} was expected", port.type_text());
        let ty = TensorType::new(ty.dtype, ty.shape).map_err(|error| error.at(format_args!("input `{name}`")))?;
        ensure!(length == ty.bytes(), "input `{name}` is {ty}, which takes {} bytes, but has {length}", ty.bytes());
        self.inputs[number] = Some((ty, memory));
        Ok(())
    }

    fn given(&self) -> Vec<Option<Given<'_>>> {
        let given =
            self.inputs.iter().map(|input| input.as_ref().map(|(ty, memory)| Given { ty, bytes: memory.bytes() }));
        given.collect()
    }

    fn build(&self) -> Result<Arc<Build>> {
        let unset =
            self.session.inputs.iter().zip(&self.inputs).filter(|(port, given)| given.is_none() && !port.optional);
        let missing = Vec::from_iter(unset.map(|(port, _)| format!("`{}` ({})", port.name, port.type_text())));
        ensure!(missing.is_empty(), "no value for input {}", missing.join(", "));
        self.session.build_for(&self.given())
    }

    fn run_on(mut self, build: &Build, timings: Option<&mut [Timing]>) -> Result<Vec<Output>> {
        let interface = build.interface();
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for (number, given) in self.inputs.into_iter().enumerate() {
            inputs.push(Staged::new(build, number, given.map(|(_, memory)| memory))?);
        }
        let mut owned = Vec::with_capacity(self.outputs.len());
        for ((slot, given), pool) in interface.outputs.iter().zip(&self.outputs).zip(&build.output_pools) {
            if let Some(length) = given.as_ref().map(|given| given.len()).filter(|&length| length != slot.ty.bytes()) {
                let (name, ty) = (&slot.name, &slot.ty);
                bail!(Invalid, "output `{name}` is {ty}, which takes {} bytes, but is given {length}", ty.bytes());
            }
            owned.push(if given.is_none() && slot.input.is_none() { Some(pool.take()?) } else { None });
        }

        let mut arena = self.session.take_arena(interface)?;
        let destinations = self.outputs.iter_mut().zip(&mut owned);
        let outcome = build.loaded.run(Request {
            workers: self.session.workers.get(),
            memory: &mut arena,
            inputs: inputs.iter_mut().map(Staged::memory).collect(),
            outputs: destinations.map(|(given, owned)| given.as_deref_mut().or(owned.as_deref_mut())).collect(),
            cancel: &self.session.cancel,
            timings,
        });
        self.session.return_arena(arena);
        outcome?;

        let mut outputs = Vec::with_capacity(owned.len());
        for ((slot, given), owned) in interface.outputs.iter().zip(&self.outputs).zip(owned) {
            let data = match (owned, slot.input) {
                (Some(owned), _) => OutputData::Owned(owned),
                (None, Some(input)) if given.is_none() => inputs[input].take_output(&interface.inputs[input]),
                (None, _) => OutputData::Given,
            };
            outputs.push(Output { name: slot.name.clone(), ty: slot.ty.clone(), data });
        }
        Ok(outputs)
    }
}

impl Output {
    pub(super) fn into_tensor(self) -> Result<(String, Tensor)> {
        let OutputData::Owned(memory) = self.data else { return Err(Error::internal("an output has no memory")) };
        Ok((self.name, Tensor::shared(self.ty, Bytes::from_owner(memory))?))
    }
}

/// The number of the input or output called `name`.
fn position(ports: &[Port], name: &str, role: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names = Vec::from_iter(ports.iter().map(|port| format!("`{}`", port.name))).join(", ");
        Error::invalid(format!(
            "no {role} is called `{name}`; the model has {}",
            if ports.is_empty() { "none" } else { &names }
        ))
    })
}

/// An input as the run will see it: the caller's memory, or else a copy.
struct Staged<'a> {
    original: InputMemory<'a>,
    copy: Option<Memory>,
}

impl<'a> Staged<'a> {
    fn new(build: &'a Build, number: usize, given: Option<InputMemory<'a>>) -> Result<Self> {
        let slot = &build.interface().inputs[number];
        let fixed = build.stored(slot, slot.fixed);
        let original = given.or_else(|| fixed.or(build.stored(slot, slot.default)).map(InputMemory::Shared));
        let original = original.ok_or_else(|| Error::invalid(format!("no value for input `{}`", slot.name)))?;
        let bytes = original.bytes();
        // Kernels take a `bool` to be 0 or 1, and NumPy lets it be any byte.
        let loose = slot.ty.dtype == DType::Bool && bytes.iter().fold(0, |bits, byte| bits | byte) > 1;
        let protected = slot.donated && matches!(original, InputMemory::Shared(_));
        let mut copy = None;
        if loose || protected || !bytes.as_ptr().addr().is_multiple_of(slot.alignment) {
            let copy = copy.insert(build.input_pools[number].take()?);
            copy.copy_from_slice(bytes);
            if loose {
                copy.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
        if let Some(fixed) = fixed.filter(|&fixed| !same_value(slot.ty.dtype, fixed, bytes)) {
            let show = |bytes: &[u8]| Tensor::from_bytes(slot.ty.clone(), bytes.to_vec());
            bail!(
                Invalid,
                "input `{}` decided a shape as {:?}, but is now {:?}",
                slot.name,
                show(fixed)?,
                show(bytes)?
            );
        }
        Ok(Self { original, copy })
    }

    fn memory(&mut self) -> InputMemory<'_> {
        match (&mut self.copy, &mut self.original) {
            (Some(copy), _) => InputMemory::Writable(copy),
            (None, InputMemory::Writable(bytes)) => InputMemory::Writable(bytes),
            (None, InputMemory::Shared(bytes)) => InputMemory::Shared(bytes),
        }
    }

    /// The output that the run left in this input. Memory that was donated gets it, even if the run used a copy.
    fn take_output(&mut self, slot: &InputSlot) -> OutputData {
        match (self.copy.take(), &mut self.original) {
            (Some(copy), InputMemory::Shared(_)) => return OutputData::Owned(copy),
            (Some(copy), InputMemory::Writable(bytes)) => bytes.copy_from_slice(&copy),
            (None, _) => {}
        }
        OutputData::Input(slot.name.clone())
    }
}
