//! Writes a verified plan as the C tables of `runtime/tables.h`, which the driver interprets.

use std::fmt::Write;

use indexmap::IndexSet;

use super::addresses::{Addresses, Place};
use super::code::Functions;
use crate::kernel::Role;
use crate::plan::{BlockId, BufferId, Launch, Plan, Step, Terminator};
use crate::{Error, Result};

/// Each of the driver's arrays starts on a pair of cache lines, so that workers share none.
const APART: usize = 128;
/// The most threads that share a launch, whatever a saved plan says. Their chunks fit the runtime's counters.
pub(super) const MAX_WORKERS: usize = 1024;
/// The most that a pointer or a count takes.
const WORD: usize = 8;

/// The C that defines `eggja_plan` and a number, and the memory that a run of it needs.
pub(super) struct Tables {
    pub text: String,
    /// The most threads that any launch can use.
    pub workers: usize,
    /// The arena, and the driver's own arrays after it.
    pub memory_bytes: usize,
    /// The bytes at its start that stay untouched when the caller gives memory for every output.
    pub unused_bytes: usize,
}

struct DriverStep {
    action: &'static str,
    operand: usize,
    target: usize,
}

/// The rows of each table so far.
struct Writer<'a> {
    plan: &'a Plan,
    functions: &'a Functions,
    addresses: Addresses<'a>,
    steps: Vec<DriverStep>,
    launches: Vec<String>,
    places: Vec<String>,
    loops: Vec<String>,
    swaps: Vec<String>,
    /// The body of each function that counts a launch's items.
    counts: IndexSet<&'a str>,
    /// Ends each name, so that a file can hold several plans.
    number: usize,
}

pub(super) fn write(number: usize, plan: &Plan, functions: &Functions, weight_offsets: &[usize]) -> Result<Tables> {
    let mut writer = Writer {
        plan,
        functions,
        addresses: Addresses::new(plan, weight_offsets),
        steps: Vec::new(),
        launches: Vec::new(),
        places: Vec::new(),
        loops: Vec::new(),
        swaps: Vec::new(),
        counts: IndexSet::new(),
        number,
    };
    writer.sequence(BlockId(0))?;
    writer.step("EGGJA_RETURN", 0);
    Ok(writer.finish())
}

fn workers(launch: &Launch) -> usize {
    launch.workers.min(MAX_WORKERS)
}

fn braced(place: Place) -> String {
    format!("{{{}, {}}}", place.base, place.offset)
}

/// Appends a constant array of the C `struct` called `row`. C has no empty array, so it may hold one row of zeros.
pub(super) fn write_table(text: &mut String, row: &str, name: &str, rows: &[String]) {
    let rows = if rows.is_empty() { "{0}".into() } else { rows.join(",\n    ") };
    let _ = writeln!(text, "static const struct {row} {name}[] = {{\n    {rows}\n}};");
}

impl Writer<'_> {
    /// Writes the blocks from `id` to the return, or to the end of the branch or the loop's body that it starts.
    /// Blocks lie in this order, so launches come as [`Plan::launches`] lists them.
    fn sequence(&mut self, mut id: BlockId) -> Result<()> {
        let blocks = &self.plan.fabric().blocks;
        loop {
            for step in &blocks[id.0].steps {
                if let Step::Launch(launch) = step {
                    self.launch(launch)?;
                }
            }
            id = match blocks[id.0].terminator {
                Terminator::Jump(to) if to > id && matches!(blocks[to.0].terminator, Terminator::Loop { .. }) => to,
                Terminator::Jump(_) | Terminator::Return(_) => return Ok(()),
                Terminator::Branch { condition, targets: [yes, no], join, .. } => {
                    let condition = self.place(condition, 0);
                    let branch = self.step("EGGJA_JUMP_UNLESS", condition);
                    self.sequence(yes)?;
                    let skip = self.step("EGGJA_JUMP", 0);
                    self.steps[branch].target = self.steps.len();
                    self.sequence(no)?;
                    self.steps[skip].target = self.steps.len();
                    join
                }
                Terminator::Loop { counter, count, condition, ref carried, body, exit } => {
                    let count = self.optional_place(count);
                    let (swaps, kept) = self.addresses.enter_loop(carried);
                    let counter = self.place(counter, 0);
                    let condition = self.optional_place(condition.map(|number| carried[number].current));
                    let (number, first_swap) = (self.loops.len(), self.swaps.len());
                    self.loops
                        .push(format!("{{{counter}, {count}, {condition}, {first_swap}, {}, {kept}}}", swaps.len()));
                    for swap in swaps {
                        self.swaps.push(format!("{{{}, {}, {}}}", braced(swap.home), swap.bytes, swap.takes));
                    }
                    self.step("EGGJA_ENTER_LOOP", number);
                    let test = self.step("EGGJA_TEST_LOOP", number);
                    self.sequence(body)?;
                    let back = self.step("EGGJA_END_TRIP", number);
                    self.steps[back].target = test;
                    self.steps[test].target = self.steps.len();
                    self.addresses.leave_loop();
                    exit
                }
            };
        }
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (kernel, number) = (&self.plan.kernels[launch.kernel], self.launches.len());
        let buffers = launch.buffers(kernel).ok_or_else(|| Error::internal("a launch lacks a buffer"))?;
        let functions = self.functions;
        let call = &functions.calls[number];
        let arrays = || kernel.arrays.iter().zip(&buffers).zip(&call.offsets);
        let mut instance = self.places.len();
        for ((_, &local), &offset) in arrays().filter(|((array, _), _)| array.role == Role::Local) {
            for worker in 0..launch.workers {
                self.place(BufferId(local.0 + 1 + worker), offset);
            }
        }
        let first_place = self.places.len();
        for ((array, &id), &offset) in arrays() {
            if array.role == Role::Local {
                self.places.push(format!("{{EGGJA_EACH_WORKER, {instance}}}"));
                instance += launch.workers;
            } else {
                self.place(id, offset);
            }
        }
        let (name, workers) = (&functions.functions[call.function].name, workers(launch).min(call.items));
        if self.plan.boundary.is_some() {
            self.place(BufferId(self.plan.inputs.len() - 1), 0);
        }
        let count =
            call.count.as_deref().map(|body| format!("eggja_count{}_{}", self.number, self.counts.insert_full(body).0));
        let (arrays, count) = (self.places.len() - first_place, count.unwrap_or("NULL".into()));
        self.launches.push(format!("{{{name}, {}, {workers}, {first_place}, {arrays}, {count}}}", call.items));
        if call.items > 0 {
            self.step("EGGJA_LAUNCH", number);
        }
        Ok(())
    }

    /// Adds a step whose target is still to be set, and gives its number.
    fn step(&mut self, action: &'static str, operand: usize) -> usize {
        self.steps.push(DriverStep { action, operand, target: 0 });
        self.steps.len() - 1
    }

    /// Adds the place that lies `offset` bytes into a buffer, and gives its number.
    fn place(&mut self, id: BufferId, offset: usize) -> usize {
        let start = self.addresses.of(id);
        self.places.push(braced(Place { offset: start.offset + offset, ..start }));
        self.places.len() - 1
    }

    fn optional_place(&mut self, id: Option<BufferId>) -> String {
        id.map_or("EGGJA_NONE".into(), |id| self.place(id, 0).to_string())
    }

    fn finish(self) -> Tables {
        let plan = self.plan;
        let step = |step: &DriverStep| format!("{{{}, {}, {}}}", step.action, step.operand, step.target);
        let output = |&(_, id): &(String, BufferId)| {
            let planned = plan.placements()[id.0].offset.min(plan.arena_bytes());
            format!("{{{}, {}, {planned}}}", braced(self.addresses.of(id)), plan.buffer(id).bytes())
        };
        let (mut text, number) = (String::new(), self.number);
        for (count, body) in self.counts.iter().enumerate() {
            let _ = writeln!(
                text,
                "static int64_t eggja_count{number}_{count}(const int64_t *sizes) {{ (void)sizes; {body} }}"
            );
        }
        write_table(
            &mut text,
            "eggja_step",
            &format!("eggja_steps{number}"),
            &Vec::from_iter(self.steps.iter().map(step)),
        );
        write_table(&mut text, "eggja_launch", &format!("eggja_launches{number}"), &self.launches);
        write_table(&mut text, "eggja_place", &format!("eggja_places{number}"), &self.places);
        write_table(&mut text, "eggja_loop", &format!("eggja_loops{number}"), &self.loops);
        write_table(&mut text, "eggja_swap", &format!("eggja_swaps{number}"), &self.swaps);
        write_table(
            &mut text,
            "eggja_output",
            &format!("eggja_outputs{number}"),
            &Vec::from_iter(plan.outputs().iter().map(output)),
        );

        let room = |words: usize| (words * WORD).next_multiple_of(APART);
        let bases_at = (plan.arena_bytes() + crate::plan::ARENA_SLACK).next_multiple_of(APART);
        let swapped_at = bases_at + room(self.addresses.bases);
        let trips_at = swapped_at + room(self.swaps.len());
        let pointers_at = trips_at + room(2 * self.loops.len());
        let stride = room(plan.kernels.iter().map(|kernel| kernel.arrays.len()).max().unwrap_or(0));
        let _ = writeln!(
            text,
            "EGGJA_ENTRY const struct eggja_plan eggja_plan{number} = {{\n    \
             eggja_steps{number}, eggja_launches{number}, eggja_places{number}, eggja_loops{number}, \
             eggja_swaps{number}, eggja_outputs{number},\n    \
             {}, {}, {bases_at}, {swapped_at}, {trips_at}, {pointers_at}, {stride}\n}};",
            plan.inputs.len(),
            plan.outputs().len()
        );
        let workers = plan.launches().map(workers).max().unwrap_or(1);
        Tables {
            text,
            workers,
            memory_bytes: pointers_at + stride * workers,
            unused_bytes: self.addresses.unused_bytes(),
        }
    }
}
