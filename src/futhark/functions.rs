//! The kernel functions of a program, and the call that each launch makes.
//!
//! Launches with equal loops share a function. Its arguments are whole buffers: a window is passed as the
//! buffer that it lies in and an offset, never as a slice. Futhark would copy a slice, and before 0.25.31 it
//! may move a write in place ahead of a slice's reader. An offset is a parameter only if the calls differ in it.

use indexmap::IndexMap;

use super::{FutharkExtConfig, code};
use crate::ir::{AliasForm, DType};
use crate::kernel::{Kernel, Role, Work};
use crate::loops::Destination;
use crate::plan::{BufferId, BufferRole, Launch, Lowered, LoweredLaunch, Plan, Step, Terminator};

/// The type of a buffer, as an array of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ArrayType {
    pub dtype: DType,
    pub elements: usize,
}

impl std::fmt::Display for ArrayType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{}]{}", self.elements, self.dtype)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    /// Its position among the plan's distinct loops.
    pub loops: usize,
    pub operands: Vec<ArrayType>,
    /// For a part, this is the type of the whole, which is a further argument.
    pub results: Vec<ArrayType>,
    pub destinations: Vec<Destination>,
    /// Whether it runs in a loop, and reads a carried buffer or consumes an argument. Futhark copies a
    /// loop parameter for every call. It also moves an argument's allocation out of the loop even when
    /// the call returns that memory to be carried, and then gives wrong answers.
    pub must_inline: bool,
}

pub(super) struct Function {
    pub name: String,
    pub inline: bool,
    /// Where each operand, and then each result, starts in its argument; none where that is a parameter.
    pub offsets: Vec<Option<usize>>,
    /// The run-time sizes that it takes last.
    pub sizes: Vec<u32>,
}

pub(super) struct Call {
    pub function: usize,
    pub operands: Vec<BufferId>,
    /// For a part, this is the whole.
    pub results: Vec<BufferId>,
    /// For each operand, and then each result.
    pub offsets: Vec<usize>,
}

pub(super) struct Functions {
    pub all: IndexMap<Signature, Function>,
    /// For each block, the call of each of its launches.
    pub calls: Vec<Vec<Call>>,
}

impl Functions {
    pub fn new(plan: &Plan, lowered: &Lowered, config: &FutharkExtConfig) -> Self {
        let mut functions = Self { all: IndexMap::new(), calls: Vec::new() };
        let (mut launches, mut loop_end) = (lowered.launches.iter(), 0);
        for (number, block) in plan.fabric.blocks.iter().enumerate() {
            if let Terminator::Loop { exit, .. } = block.terminator {
                loop_end = loop_end.max(exit.0);
            }
            let own =
                block.steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None });
            let calls = own
                .zip(&mut launches)
                .map(|(launch, lowered)| functions.call(plan, launch, lowered, number < loop_end, config));
            let calls = calls.collect();
            functions.calls.push(calls);
        }
        for (signature, function) in &mut functions.all {
            function.sizes.extend(lowered.loops[signature.loops].sizes());
        }
        functions
    }

    fn call(
        &mut self,
        plan: &Plan,
        launch: &Launch,
        lowered: &LoweredLaunch,
        in_loop: bool,
        config: &FutharkExtConfig,
    ) -> Call {
        let kernel = &*plan.kernels[launch.kernel];
        let (operands, mut offsets): (Vec<BufferId>, Vec<usize>) =
            launch.reads.iter().map(|&read| whole(plan, read)).unzip();
        for (array, offset) in kernel.arrays.iter().zip(&lowered.offsets) {
            if let Role::Read(operand) = array.role {
                offsets[operand] += offset;
            }
        }
        let mut results = launch.writes.clone();
        for result in &mut results {
            let part = plan.alias(*result).filter(|alias| alias.form == AliasForm::Assemble);
            offsets.push(part.map_or(0, |alias| alias.offset));
            *result = part.map_or(*result, |alias| alias.donor);
        }
        let consumes = lowered.destinations.iter().any(|destination| *destination != Destination::Fresh);
        let reads_carried = operands.iter().any(|&operand| plan.buffer(operand).kind.role == BufferRole::Carried);
        let signature = Signature {
            loops: lowered.loops,
            operands: operands.iter().map(|&buffer| array_type(plan, buffer)).collect(),
            results: results.iter().map(|&buffer| array_type(plan, buffer)).collect(),
            destinations: lowered.destinations.clone(),
            must_inline: in_loop && (consumes || reads_carried),
        };
        let is_small = kernel.item_operations().saturating_mul(kernel.item_count()) <= config.inline_threshold;
        let inline = signature.must_inline || is_small;
        let entry = self.all.entry(signature);
        let function = entry.index();
        let known = entry.or_insert_with(|| Function {
            name: code::name(format!("k{function}"), &kinds(kernel), config.mangle_names),
            inline,
            sizes: Vec::new(),
            offsets: offsets.iter().copied().map(Some).collect(),
        });
        known.offsets.iter_mut().zip(&offsets).for_each(|(known, own)| *known = known.filter(|known| known == own));
        Call { function, operands, results, offsets }
    }
}

pub(super) fn array_type(plan: &Plan, buffer: BufferId) -> ArrayType {
    ArrayType { dtype: plan.buffer(buffer).dtype, elements: plan.buffer(buffer).kind.elements }
}

/// The buffer that `buffer` is a window on, or else itself, and where in it `buffer` starts.
pub(super) fn whole(plan: &Plan, mut buffer: BufferId) -> (BufferId, usize) {
    let mut offset = 0;
    while let Some(alias) = plan.alias(buffer).filter(|alias| alias.form == AliasForm::Window) {
        (buffer, offset) = (alias.donor, offset + alias.offset);
    }
    (buffer, offset)
}

/// What the kernel does, for its name.
fn kinds(kernel: &Kernel) -> String {
    let kinds = kernel.stages.iter().filter_map(|stage| match stage.work {
        Work::Map(_) => None,
        Work::Reduce(op, _) => Some(op.name()),
        Work::Contract { .. } => Some("contract"),
        Work::ArgReduce { .. } => Some("argreduce"),
        Work::Scan { .. } => Some("scan"),
        Work::Scatter { .. } => Some("update"),
    });
    let mut kinds: Vec<&str> = kinds.collect();
    kinds.dedup();
    if kinds.is_empty() { "map".into() } else { kinds.join("_") }
}
