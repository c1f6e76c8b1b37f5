//! A function laid out as one list of events, in which each tensor is made once.
//!
//! The branches of an `if` follow each other, and a loop's body appears once. A time is a position
//! in the list. Tensors are numbered as the plan's buffers will be.

use smallvec::SmallVec;

use super::order::{Ownership, order};
use super::{BufferId, BufferRole, Carried};
use crate::ir::regions::{Function, Slot, Step};
use crate::ir::{AliasForm, Program, TensorType};
use crate::kernel::Target;
use crate::select::{self, Choice, Origin};
use crate::{Error, Result};

pub(super) type Time = usize;

#[derive(Clone)]
pub(super) struct Stored<'a> {
    pub name: &'a str,
    pub ty: &'a TensorType,
    pub role: BufferRole,
    pub pinned: bool,
    pub proposed: &'a [AliasForm],
    pub born: Time,
    /// When it is read, ascending.
    pub uses: SmallVec<[Time; 2]>,
    /// The latest loop that reads it from inside while it is made outside.
    captured_by: Option<usize>,
    /// Whether it is an output of its region.
    pub exported: bool,
    /// Whether its memory is handed to a loop, a join or the caller when its region ends.
    pub handed: bool,
    /// The carried tensor that it is the next value of.
    pub replaces: Option<BufferId>,
}

#[derive(Clone)]
pub(super) struct Run<'a> {
    pub launch: &'a select::Launch,
    pub reads: Vec<BufferId>,
    pub writes: Vec<BufferId>,
    pub trips: u64,
    /// The first time after its region.
    pub region_end: Time,
}

#[derive(Clone)]
pub(super) struct Conditional {
    pub condition: BufferId,
    pub yields: [Vec<BufferId>; 2],
    pub results: Vec<BufferId>,
    /// The times of its `If`, `Else` and `Join`.
    pub times: [Time; 3],
}

#[derive(Clone)]
pub(super) struct LoopSpan {
    pub counter: BufferId,
    pub count: Option<BufferId>,
    pub condition: Option<usize>,
    pub carried: Vec<Carried>,
    /// The times of its `Loop` and `Repeat`.
    pub times: [Time; 2],
}

/// The numbers are those of a [`Conditional`] or a [`LoopSpan`].
#[derive(Clone)]
pub(super) enum Event<'a> {
    Enter,
    Run(Run<'a>),
    If(usize),
    Else,
    Join(usize),
    Loop(usize),
    Repeat(usize),
    Return,
}

#[derive(Clone, Default)]
pub(super) struct Timeline<'a> {
    pub tensors: Vec<Stored<'a>>,
    pub events: Vec<Event<'a>>,
    pub conditionals: Vec<Conditional>,
    pub loops: Vec<LoopSpan>,
    pub outputs: Vec<BufferId>,
}

impl<'a> Timeline<'a> {
    pub fn new(
        program: &'a Program,
        function: &'a Function,
        choices: &'a [Choice],
        weights: &'a [TensorType],
        target: &Target,
    ) -> Result<Self> {
        if choices.len() != function.regions.len() {
            return Err(Error::internal("selection did not choose for every region"));
        }
        let held = vec![None; function.slots.len()];
        let mut builder = Builder { program, function, choices, target, line: Self::default(), held, open: Vec::new() };
        for (number, input) in program.inputs.iter().enumerate() {
            builder.held[number] = Some(builder.make(&input.name, &input.ty, BufferRole::Input(number)));
        }
        for (number, ty) in weights.iter().enumerate() {
            builder.make("weight", ty, BufferRole::Weight(number));
        }
        builder.line.events.push(Event::Enter);
        builder.steps(&function.steps)?;
        let outputs = builder.hand_over(&function.outputs)?;
        let mut line = builder.line;
        for (number, (output, (name, _))) in outputs.iter().zip(&program.outputs).enumerate() {
            (line.tensors[output.0].role, line.tensors[output.0].name) = (BufferRole::Output(number), name);
        }
        line.events.push(Event::Return);
        Ok(Self { outputs, ..line })
    }

    pub fn tensor(&self, id: BufferId) -> &Stored<'a> {
        &self.tensors[id.0]
    }

    /// The last time at which a tensor's value must still be in memory.
    pub fn last_needed(&self, id: BufferId) -> Time {
        let tensor = self.tensor(id);
        let last = tensor.uses.last().copied().unwrap_or(tensor.born);
        tensor.captured_by.map_or(last, |looped| last.max(self.loops[looped].times[1]))
    }

    /// Each launch, with its time.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (Time, &Run<'a>)> {
        let events = self.events.iter().enumerate();
        events.filter_map(|(time, event)| if let Event::Run(run) = event { Some((time, run)) } else { None })
    }
}

struct Builder<'a, 't> {
    program: &'a Program,
    function: &'a Function,
    choices: &'a [Choice],
    target: &'t Target,
    line: Timeline<'a>,
    /// The tensor that each slot holds now.
    held: Vec<Option<BufferId>>,
    /// The loops that are open, outermost first.
    open: Vec<usize>,
}

impl<'a> Builder<'a, '_> {
    fn now(&self) -> Time {
        self.line.events.len()
    }

    /// A tensor that the next event makes.
    fn make(&mut self, name: &'a str, ty: &'a TensorType, role: BufferRole) -> BufferId {
        let (born, uses) = (self.now(), SmallVec::new());
        let (pinned, exported, handed) = (false, false, false);
        let (proposed, captured_by, replaces) = (&[][..], None, None);
        let tensor = Stored { name, ty, role, pinned, proposed, born, uses, captured_by, exported, handed, replaces };
        self.line.tensors.push(tensor);
        BufferId(self.line.tensors.len() - 1)
    }

    /// New tensors for `slots`, which the next event makes out of `sources`.
    fn refill(&mut self, slots: &[Slot], sources: &[BufferId], role: BufferRole) -> Vec<BufferId> {
        let one = |(slot, source): (&Slot, &BufferId)| {
            let made = self.make(self.line.tensor(*source).name, &self.function.slots[slot.0].0, role);
            self.held[slot.0] = Some(made);
            made
        };
        slots.iter().zip(sources).map(one).collect()
    }

    fn held(&self, slot: Slot) -> Result<BufferId> {
        self.held[slot.0].ok_or_else(|| Error::internal("a slot is read before it is written"))
    }

    /// Notes that the next event reads a tensor.
    fn read(&mut self, id: BufferId) -> BufferId {
        let (now, loops) = (self.now(), &self.line.loops);
        let tensor = &mut self.line.tensors[id.0];
        tensor.uses.push(now);
        let outermost = self.open.iter().copied().find(|&looped| loops[looped].times[0] > tensor.born);
        tensor.captured_by = outermost.or(tensor.captured_by);
        id
    }

    fn hand_over(&mut self, slots: &[Slot]) -> Result<Vec<BufferId>> {
        let one = |&slot: &Slot| {
            let id = self.held(slot)?;
            self.line.tensors[id.0].handed = true;
            Ok(self.read(id))
        };
        slots.iter().map(one).collect()
    }

    /// Recurses only as deep as control flow is nested, which is limited.
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Region(number) => self.region(*number)?,
                Step::If { condition, branches, results } => {
                    let (number, start) = (self.line.conditionals.len(), self.now());
                    let condition = self.read(self.held(*condition)?);
                    let yields = Default::default();
                    self.line.conditionals.push(Conditional {
                        condition,
                        yields,
                        results: Vec::new(),
                        times: [start; 3],
                    });
                    for (side, event) in [Event::If(number), Event::Else].into_iter().enumerate() {
                        self.line.events.push(event);
                        self.steps(&branches[side])?;
                        self.line.conditionals[number].yields[side] = self.hand_over(results)?;
                        self.line.conditionals[number].times[side + 1] = self.now();
                    }
                    let yields = self.line.conditionals[number].yields[0].clone();
                    self.line.conditionals[number].results = self.refill(results, &yields, BufferRole::Intermediate);
                    self.line.events.push(Event::Join(number));
                }
                Step::Loop { count, condition, counter: counter_slot, carried: slots, next, body } => {
                    let (number, start) = (self.line.loops.len(), self.now());
                    let count = count.map(|count| self.held(count)).transpose()?.map(|count| self.read(count));
                    let condition = condition.and_then(|condition| slots.iter().position(|&slot| slot == condition));
                    let initial = self.hand_over(slots)?;
                    let current = self.refill(slots, &initial, BufferRole::Carried);
                    let counter = self.make("trip", &self.function.slots[counter_slot.0].0, BufferRole::Counter);
                    self.held[counter_slot.0] = Some(counter);
                    self.line.loops.push(LoopSpan {
                        counter,
                        count,
                        condition,
                        carried: Vec::new(),
                        times: [start; 2],
                    });
                    self.line.events.push(Event::Loop(number));
                    self.open.push(number);
                    self.steps(body)?;
                    let next = self.hand_over(next)?;
                    self.open.pop();
                    let result = self.refill(slots, &initial, BufferRole::Intermediate);
                    for at in 0..slots.len() {
                        let (initial, current, next, result) = (initial[at], current[at], next[at], result[at]);
                        self.line.tensors[next.0].replaces = Some(current);
                        self.line.loops[number].carried.push(Carried { initial, current, next, result });
                    }
                    self.line.loops[number].times[1] = self.now();
                    self.line.events.push(Event::Repeat(number));
                }
            }
        }
        Ok(())
    }

    fn ownership(&self, slot: Slot) -> Ownership {
        match self.held[slot.0].map(|id| self.line.tensor(id).role) {
            Some(BufferRole::Input(number)) if self.program.inputs[number].donated => Ownership::Preallocated,
            Some(BufferRole::Carried) => Ownership::Preallocated,
            Some(BufferRole::Intermediate) => Ownership::Owned,
            _ => Ownership::ReadOnly,
        }
    }

    fn region(&mut self, number: usize) -> Result<()> {
        let choice = &self.choices[number];
        let mut ids = Vec::with_capacity(choice.globals.len());
        for global in &choice.globals {
            ids.push(match global.origin {
                Origin::Slot(slot) => Some(self.held(slot)?),
                Origin::Weight(weight) => {
                    let id = self.program.inputs.len() + weight;
                    let known = self.line.tensors.get_mut(id).filter(|known| known.role == BufferRole::Weight(weight));
                    known.ok_or_else(|| Error::internal("a kernel reads an unknown weight"))?.name = &global.name;
                    Some(BufferId(id))
                }
                Origin::Computed => None,
            });
        }
        let unwritten = || Error::internal("a selected tensor is read before it is written");
        let order = order(choice, self.target, &|slot| self.ownership(slot));
        let (trips, region_end) = (self.function.regions[number].trips, self.now() + order.len());
        for launch in order {
            let launch = &choice.launches[launch];
            let reads = launch.reads.iter().map(|&read| Ok(self.read(ids[read].ok_or_else(unwritten)?)));
            let reads = reads.collect::<Result<_>>()?;
            let write = |&write: &usize| {
                let global = &choice.globals[write];
                let id = self.make(&global.name, &global.ty, BufferRole::Intermediate);
                (self.line.tensors[id.0].pinned, self.line.tensors[id.0].proposed) = (global.pinned, &global.aliases);
                *ids[write].insert(id)
            };
            let writes = launch.writes.iter().map(write).collect();
            self.line.events.push(Event::Run(Run { launch, reads, writes, trips, region_end }));
        }
        for &(output, slot) in &choice.outputs {
            let id = ids[output].ok_or_else(unwritten)?;
            self.line.tensors[id.0].exported = true;
            self.held[slot.0] = Some(id);
        }
        Ok(())
    }
}
