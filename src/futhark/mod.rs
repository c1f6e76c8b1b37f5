//! Writing a plan as Futhark: one function for each distinct kernel, and `entry main` to call them.
//!
//! Functions are `#[noinline]`, so that Futhark frees each buffer when the plan does and fuses nothing
//! that the plan keeps apart. A result that takes an operand's memory consumes that operand.

mod code;
mod config;
mod cpu;
mod entry;
mod gpu;
mod math;
mod scalar;
mod stage;
mod tile;

use std::collections::BTreeSet;

use code::{Code, tuple};
pub use config::{FutharkExtConfig, FutharkVersion};

use crate::ir::{DType, ReduceOp};
use crate::kernel::{Instr, Role, Target, Work};
use crate::plan::Plan;

const UNSAFE: &str = "#[unsafe] ";

/// The memory that a result is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Destination {
    Fresh,
    /// That of the operand with this number.
    Over(usize),
    /// The same for an `update`, whose base is then not copied.
    InPlace(usize),
    /// Part of a further argument with this many elements.
    Into {
        whole: usize,
        offset: usize,
    },
}

impl Destination {
    fn donor(self) -> Option<usize> {
        if let Self::Over(operand) | Self::InPlace(operand) = self { Some(operand) } else { None }
    }

    fn offset(self) -> usize {
        if let Self::Into { offset, .. } = self { offset } else { 0 }
    }
}

/// A kernel function: a kernel of the plan, and where each of its results goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Signature {
    kernel: usize,
    destinations: Vec<Destination>,
    /// Whether it runs in a loop, and reads a carried buffer or consumes an argument. Futhark copies a
    /// loop parameter for every call. It also moves an argument's allocation out of the loop even when
    /// the call returns that memory to be carried, and then gives wrong answers.
    must_inline: bool,
}

impl Signature {
    fn assembles(&self) -> bool {
        self.destinations.iter().any(|destination| matches!(destination, Destination::Into { .. }))
    }

    fn name(&self, number: usize, plan: &Plan, config: &FutharkExtConfig) -> String {
        let kinds = plan.kernels[self.kernel].stages.iter().filter_map(|stage| match stage.work {
            Work::Map(_) => None,
            Work::Reduce(op, _) => Some(op.name()),
            Work::Contract { .. } => Some("contract"),
            Work::ArgReduce { .. } => Some("argreduce"),
            Work::Scan { .. } => Some("scan"),
            Work::Scatter { .. } => Some("update"),
        });
        let mut kinds: Vec<&str> = kinds.collect();
        kinds.dedup();
        code::name(
            format!("k{number}"),
            &if kinds.is_empty() { "map".into() } else { kinds.join("_") },
            config.mangle_names,
        )
    }
}

/// The shared definitions that the kernels written so far need, and how they are written.
#[derive(Debug, Default)]
struct Library {
    /// Whether `f32` functions take their vectorizable forms.
    vectorize: bool,
    target: Target,
    /// The attribute that spares clearing memory, where the compiler has one.
    scratch: &'static str,
    half: bool,
    math: BTreeSet<math::Function>,
    /// Each fold of partial results, and their number.
    totals: BTreeSet<(ReduceOp, DType, usize)>,
    /// The text of each function that runs one stage of an elementwise kernel.
    passes: Vec<String>,
}

/// The Futhark program that runs `plan`.
pub(crate) fn emit(plan: &Plan, config: &FutharkExtConfig) -> String {
    let mut entry = entry::Writer { out: Code::default(), plan, config, signatures: Default::default(), loops: 0 };
    entry.main();
    let mut library = Library {
        vectorize: !plan.target.backend.is_gpu(),
        target: plan.target.clone(),
        scratch: if config.target_version >= FutharkVersion::V0_26 { "#[scratch] " } else { "" },
        ..Library::default()
    };
    let mut kernels = Code::default();
    for (number, signature) in entry.signatures.iter().enumerate() {
        function(&mut kernels, &mut library, &signature.name(number, plan, config), signature, plan, config);
    }
    let mut head = Code::default();
    head.line(format!(
        "-- Written by Eggja for Futhark {} and its `{}` back end.",
        config.target_version, plan.target.backend
    ));
    head.line("-- `main` takes the values in weights.data, then the inputs.\n");
    head.text += &math::definitions(&library.math);
    if library.half {
        head.line(scalar::ROUND_TO_HALF);
    }
    for total in std::mem::take(&mut library.totals) {
        stage::define_total(&mut head, &mut library, total);
    }
    head.text + &library.passes.concat() + &kernels.text + &entry.out.text
}

fn function(
    out: &mut Code,
    library: &mut Library,
    name: &str,
    signature: &Signature,
    plan: &Plan,
    config: &FutharkExtConfig,
) {
    let kernel = &*plan.kernels[signature.kernel];
    let mut parameters = String::new();
    for array in &kernel.arrays {
        if let Role::Read(number) = array.role {
            let consumed = signature.destinations.iter().any(|destination| destination.donor() == Some(number));
            parameters += &format!(
                " (a{number}: {}[{}]{})",
                if consumed { "*" } else { "" },
                array.ty.elements(),
                array.ty.dtype
            );
        }
    }
    let mut types = Vec::new();
    for (number, ((_, result), destination)) in kernel.results().zip(&signature.destinations).enumerate() {
        let elements = if let Destination::Into { whole, .. } = *destination { whole } else { result.ty.elements() };
        types.push(format!("*[{elements}]{}", result.ty.dtype));
        if matches!(destination, Destination::Into { .. }) {
            parameters += &format!(" (r{number}: {})", types[number]);
        }
    }
    // `#[unsafe]` would also drop the checks of indices read from data, so a kernel with any has it on each access.
    let checks = kernel.stages.iter().flat_map(|stage| &stage.body).any(|instr| matches!(instr, Instr::Check { .. }));
    let (whole, attribute) = match (config.emit_safety_checks, checks) {
        (true, _) => ("", ""),
        (false, true) => ("", UNSAFE),
        (false, false) => (UNSAFE, ""),
    };
    let inline = signature.must_inline
        || kernel.item_operations().saturating_mul(kernel.item_count()) <= config.inline_threshold;
    out.line(if inline { "#[inline]" } else { "#[noinline]" });
    out.open(
        format!("def {name}{} : {} = {whole}", if parameters.is_empty() { " ()" } else { &parameters }, tuple(types))
            .trim_end(),
    );
    if plan.target.backend.is_gpu() && !kernel.stages.is_empty() {
        gpu::Writer { out, library, kernel, signature, attribute }.body();
    } else {
        cpu::Writer { out, library, kernel, signature, threads: plan.target.threads, whole, attribute }.body();
    }
    out.line(format!("in {}", tuple((0..signature.destinations.len()).map(|number| format!("r{number}")))));
    out.close(1, "\n");
}
