//! Writing a plan as Futhark: a function for each distinct [`Loops`], and `entry main` to call them.
//!
//! This module decides no code form. It spells the loops, and works around what Futhark and clang would make
//! of the plain spelling. Functions are `#[noinline]`, so that Futhark frees each buffer when the plan does and
//! fuses nothing that the plan keeps apart. A result that takes an operand's memory consumes that operand.

mod code;
mod config;
mod cpu;
mod entry;
mod fold;
mod functions;
mod gpu;
mod math;
mod ranged;
mod scalar;
mod statements;
mod tile;
mod values;

use std::collections::BTreeSet;

use code::{Code, tuple};
pub use config::{FutharkExtConfig, FutharkVersion};
use functions::{Function, Functions, Signature};

use crate::ir::{DType, ReduceOp};
use crate::kernel::{Emitter, Profile};
use crate::loops::{Destination, Loops, Place};
use crate::plan::Plan;
use crate::rules::FloatTier;

const UNSAFE: &str = "#[unsafe] ";

/// The shared definitions that the kernels written so far need, and how they are written.
#[derive(Debug, Default)]
struct Library {
    /// Whether `f32` functions take their vectorizable forms, and whether `sqrt` must round correctly anyway.
    vectorize: bool,
    exact: bool,
    /// The attribute that spares clearing memory, where the compiler has one.
    scratch: &'static str,
    half: bool,
    bf16: bool,
    math: BTreeSet<math::Function>,
    /// Each fold of partial results, and their number.
    totals: BTreeSet<(ReduceOp, DType, usize)>,
    /// The text of each function that runs one pass of an elementwise kernel.
    passes: Vec<String>,
}

/// Writes the body of one kernel function. Operand `n` is in `a{n}`, and result `n` is left in `r{n}`.
struct Writer<'a> {
    out: &'a mut Code,
    library: &'a mut Library,
    loops: &'a Loops,
    signature: &'a Signature,
    function: &'a Function,
    /// What goes before a whole function, and before each access to an array.
    whole: &'static str,
    attribute: &'static str,
}

/// The Futhark program that runs `plan`.
pub(crate) fn emit(plan: &Plan, config: &FutharkExtConfig) -> String {
    let lowered = plan.lower(&Profile::for_emitter(&plan.target, Emitter::Futhark));
    let functions = Functions::new(plan, &lowered, config);
    let mut library = Library {
        vectorize: !plan.target.backend.is_gpu(),
        exact: plan.target.float_tier == FloatTier::Exact,
        scratch: if config.target_version >= FutharkVersion::V0_26 { "#[scratch] " } else { "" },
        ..Library::default()
    };
    let mut kernels = Code::default();
    for (signature, function) in &functions.all {
        let loops = &lowered.loops[signature.loops];
        // `#[unsafe]` would also drop the checks of indices read from data, so a kernel with any has it on each access.
        let mut checks = false;
        loops.walk(&mut |stmt| checks |= stmt.bodies().iter().any(|body| body.checks().next().is_some()));
        let (whole, attribute) = match (config.emit_safety_checks, checks) {
            (true, _) => ("", ""),
            (false, true) => ("", UNSAFE),
            (false, false) => (UNSAFE, ""),
        };
        Writer { out: &mut kernels, library: &mut library, loops, signature, function, whole, attribute }.definition();
    }
    let mut head = Code::default();
    head.line(format!(
        "-- Written by Eggja for Futhark {} and its `{}` back end.",
        config.target_version, plan.target.backend
    ));
    head.line("-- `main` takes the values in weights.data, then the inputs.\n");
    head.text += &math::definitions(&library.math);
    if library.bf16 || plan.buffers().iter().any(|buffer| buffer.dtype == DType::BF16) {
        head.line(scalar::BF16);
    }
    if library.half {
        head.line(scalar::ROUND_TO_HALF);
    }
    for total in std::mem::take(&mut library.totals) {
        fold::define_total(&mut head, &mut library, total);
    }
    let outer = plan.boundary.as_ref().map(|boundary| ranged::main(plan, boundary, config.mangle_names));
    head.text
        + &library.passes.concat()
        + &kernels.text
        + &entry::main(plan, &functions, config)
        + &outer.unwrap_or_default()
}

impl Writer<'_> {
    fn definition(&mut self) {
        let Signature { operands, results, destinations, .. } = self.signature;
        // Each parameter's name and type.
        let mut parameters = Vec::new();
        for (number, ty) in operands.iter().enumerate() {
            let consumed = destinations.iter().any(|destination| destination.donor() == Some(number));
            parameters.push((Place::Operand(number).to_string(), format!("{}{ty}", if consumed { "*" } else { "" })));
        }
        for (number, ty) in results.iter().enumerate().filter(|&(number, _)| destinations[number] == Destination::Part)
        {
            parameters.push((Place::Result(number).to_string(), format!("*{ty}")));
        }
        parameters.extend(self.offset_parameters().into_iter().map(|name| (name, "i64".into())));
        parameters.extend(self.function.sizes.iter().map(|size| (format!("size{size}"), "i64".into())));
        let declared: String = parameters.iter().map(|(name, ty)| format!(" ({name}: {ty})")).collect();
        let (start, returned) = (self.out.text.len(), tuple(results.iter().map(|ty| format!("*{ty}"))));
        self.out.line(if self.function.inline { "#[inline]" } else { "#[noinline]" });
        let declared = if declared.is_empty() { " ()" } else { &declared };
        self.out.open(format!("def {}{declared} : {returned} = {}", self.function.name, self.whole).trim_end());
        if self.loops.is_on_gpu() {
            self.on_gpu()
        } else {
            self.on_cpu()
        }
        self.out.line(format!("in {}", self.each_result("r")));
        self.out.close(1, "\n");
        self.out.mark_unused(start, parameters.iter().map(|(name, _)| name));
    }

    /// A tuple of `prefix` and the number of each result.
    fn each_result(&self, prefix: &str) -> String {
        tuple((0..self.signature.results.len()).map(|number| format!("{prefix}{number}")))
    }

    /// The places that have an offset, in the order of [`Function::offsets`].
    fn arguments(&self) -> impl Iterator<Item = (Place, Option<usize>)> {
        let operands = (0..self.signature.operands.len()).map(Place::Operand);
        operands.chain((0..).map(Place::Result)).zip(self.function.offsets.iter().copied())
    }

    fn offset_parameters(&self) -> Vec<String> {
        self.arguments().filter(|(_, offset)| offset.is_none()).filter_map(|(place, _)| self.offset(place)).collect()
    }

    /// Where `place` starts in its variable, unless that is at 0.
    fn offset(&self, place: Place) -> Option<String> {
        match self.arguments().find(|(own, _)| *own == place)?.1 {
            Some(0) => None,
            Some(offset) => Some(code::int(offset as i64)),
            None => Some(format!("{place}_start")),
        }
    }

    /// The position `at` of `place`, in its variable.
    fn position(&self, place: Place, at: &str) -> String {
        self.offset(place).map_or(at.into(), |offset| format!("{offset} + {at}"))
    }

    /// Makes the array `value`, of `count` elements, result `number` or its part of the whole.
    fn deliver(&mut self, number: usize, value: &str, count: usize) {
        self.out.line(if self.signature.destinations[number] == Destination::Part {
            let [from, to] = [0, count as i64].map(|at| self.position(Place::Result(number), &code::int(at)));
            format!("let r{number} = r{number} with [{from}:{to}] = {value}")
        } else {
            format!("let r{number} = {value}")
        });
    }
}
