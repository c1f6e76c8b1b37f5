//! One call of a session, on the caller's own memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::build::{Build, Given};
use super::memory::Memory;
use super::staging::{self, Fed, Staged};
use super::{Port, Session};
use crate::error::{bail, ensure};
use crate::ir::sizes::{Boundary, copy_corner};
use crate::ir::{Tensor, TensorType};
use crate::native::{InputMemory, Request, Timing};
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
    inputs: Vec<Option<Fed<'a>>>,
    outputs: Vec<Option<&'a mut [u8]>>,
    keeps_room: bool,
}

/// One result of a [`Call`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Its name.
    pub name: String,
    /// Its type in this call.
    pub ty: TensorType,
    /// The shape of its memory, in whose first corner it lies. It is its own, unless the call [keeps room](Call::keep_room).
    pub room: Vec<usize>,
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
        Self { session, inputs, outputs: session.outputs.iter().map(|_| None).collect(), keeps_room: false }
    }

    /// Gives an input. It is read where it lies, unless it is misaligned or the model would overwrite it.
    pub fn input(&mut self, name: &str, ty: TensorType, bytes: &'a [u8]) -> Result<()> {
        self.give(name, Fed { room: ty.shape.clone(), ty, memory: InputMemory::Shared(bytes) })
    }

    /// Gives an input that the model may overwrite, if it is [donated](Port::donated). Afterwards its memory holds
    /// an output, where the call says so, and otherwise nothing of use.
    pub fn donate(&mut self, name: &str, ty: TensorType, bytes: &'a mut [u8]) -> Result<()> {
        self.give(name, Fed { room: ty.shape.clone(), ty, memory: InputMemory::Writable(bytes) })
    }

    /// The same for an input in the first corner of memory of the shape `room`, such as an [output](Output::room)
    /// of an earlier call. All of that memory is donated.
    pub fn donate_with_room(&mut self, name: &str, ty: TensorType, room: &[usize], bytes: &'a mut [u8]) -> Result<()> {
        self.give(name, Fed { ty, room: room.to_vec(), memory: InputMemory::Writable(bytes) })
    }

    /// Leaves an output that grows out of a donated input, as a language model's cache does, with its room to grow
    /// further. Given back by [`Call::donate_with_room`], it is never copied.
    pub fn keep_room(&mut self) {
        self.keeps_room = true;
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

    fn give(&mut self, name: &str, Fed { ty, room, memory }: Fed<'a>) -> Result<()> {
        let number = match self.session.input_numbers.get(name) {
            Some(&number) => number,
            None => position(&self.session.inputs, name, "input")?,
        };
        let (port, length) = (&self.session.inputs[number], memory.bytes().len());
        ensure!(self.inputs[number].is_none(), "input `{name}` is given twice");
        ensure!(port.admits(&ty), "input `{name}` is {ty}, but {} was expected", port.type_text());
        let has_room = room.len() == ty.rank() && ty.shape.iter().zip(&room).all(|(own, room)| own <= room);
        ensure!(has_room, "input `{name}` is {ty}, which does not fit in {room:?}");
        let whole = TensorType::new(ty.dtype, room).map_err(|error| error.at(format_args!("input `{name}`")))?;
        ensure!(
            length == whole.bytes(),
            "input `{name}` is {whole}, which takes {} bytes, but has {length}",
            whole.bytes()
        );
        self.inputs[number] = Some(Fed { ty, room: whole.shape, memory });
        Ok(())
    }

    fn given(&self) -> Vec<Option<Given<'_>>> {
        self.inputs
            .iter()
            .map(|input| input.as_ref().map(|fed| Given { ty: &fed.ty, room: &fed.room, bytes: fed.memory.bytes() }))
            .collect()
    }

    fn build(&self) -> Result<Arc<Build>> {
        let unset =
            self.session.inputs.iter().zip(&self.inputs).filter(|(port, given)| given.is_none() && !port.optional);
        let missing = Vec::from_iter(unset.map(|(port, _)| format!("`{}` ({})", port.name, port.type_text())));
        ensure!(missing.is_empty(), "no value for input {}", missing.join(", "));
        self.session.build_for(&self.given())
    }

    fn run_on(mut self, build: &Build, timings: Option<&mut [Timing]>) -> Result<Vec<Output>> {
        let (interface, point) = (build.interface(), build.point(&self.given())?);
        let mut inputs = Vec::with_capacity(interface.inputs.len());
        for (number, given) in self.inputs.into_iter().enumerate() {
            // A model that only reads an input, as far as its caller knows, may yet work in a copy of it.
            let lent = |fed: Fed<'a>| match fed.memory {
                InputMemory::Writable(bytes) if !self.session.inputs[number].donated => {
                    Fed { memory: InputMemory::Shared(bytes), ..fed }
                }
                _ => fed,
            };
            inputs.push(Staged::new(build, number, given.map(lent))?);
        }
        let sizes = Vec::from_iter(point.iter().flat_map(|size| size.to_le_bytes()));
        if let Some(slot) = interface.inputs.get(inputs.len()) {
            let fed = Fed { ty: slot.ty.clone(), room: slot.ty.shape.clone(), memory: InputMemory::Shared(&sizes) };
            inputs.push(Staged::new(build, inputs.len(), Some(fed))?);
        }

        let (mut types, mut owned) = (Vec::new(), Vec::new());
        for (number, (slot, given)) in interface.outputs.iter().zip(&self.outputs).enumerate() {
            let shape = interface.boundary.as_ref().map(|boundary| Boundary::shape(&boundary.outputs[number], &point));
            let ty = TensorType { dtype: slot.ty.dtype, shape: shape.unwrap_or_else(|| slot.ty.shape.clone()) };
            if let Some(length) = given.as_ref().map(|given| given.len()).filter(|&length| length != ty.bytes()) {
                bail!(
                    Invalid,
                    "output `{}` is {ty}, which takes {} bytes, but is given {length}",
                    slot.name,
                    ty.bytes()
                );
            }
            let needs_memory = (given.is_none() || ty != slot.ty) && slot.input.is_none();
            owned.push(if needs_memory { Some(build.output_pools[number].take()?) } else { None });
            types.push(ty);
        }

        let mut arena = self.session.take_arena(interface)?;
        let mut destinations = Vec::with_capacity(owned.len());
        for (((given, owned), ty), slot) in self.outputs.iter_mut().zip(&mut owned).zip(&types).zip(&interface.outputs)
        {
            destinations.push(owned.as_deref_mut().or(given.as_deref_mut().filter(|_| *ty == slot.ty)));
        }
        let outcome = build.loaded.run(Request {
            workers: self.session.workers.get(),
            memory: &mut arena,
            inputs: inputs.iter_mut().map(Staged::memory).collect(),
            outputs: destinations,
            cancel: &self.session.cancel,
            timings,
        });
        self.session.return_arena(arena);
        outcome?;

        let mut outputs = Vec::with_capacity(owned.len());
        for (((slot, given), owned), ty) in interface.outputs.iter().zip(&mut self.outputs).zip(owned).zip(types) {
            let (room, donor) = (&slot.ty.shape, slot.input.filter(|_| owned.is_none()));
            let keeps_room =
                ty == slot.ty || (self.keeps_room && donor.is_some_and(|input| self.session.inputs[input].donated));
            let data = match (given, owned, donor) {
                (Some(_), ..) if ty == slot.ty => OutputData::Given,
                (Some(given), owned, _) => {
                    let padded = owned.as_deref().or(donor.map(|input| inputs[input].bytes())).unwrap_or_default();
                    copy_corner(&ty, padded, room, given, &ty.shape);
                    OutputData::Given
                }
                (None, owned, donor) => match (owned.or_else(|| inputs[donor?].take_output()), donor) {
                    (Some(memory), _) if keeps_room => OutputData::Owned(memory),
                    (Some(memory), _) => OutputData::Owned(staging::dense(&ty, memory, room)),
                    (None, Some(input)) if keeps_room => OutputData::Input(interface.inputs[input].name.clone()),
                    (None, Some(input)) => OutputData::Owned(staging::dense_copy(&ty, inputs[input].bytes(), room)),
                    (None, None) => return Err(Error::internal("an output has no memory")),
                },
            };
            let has_room = keeps_room && !matches!(data, OutputData::Given);
            outputs.push(Output {
                name: slot.name.clone(),
                room: if has_room { room } else { &ty.shape }.clone(),
                ty,
                data,
            });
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
