//! Writing a plan's kernels as C, with the vector types that gcc and clang share.
//!
//! This module decides no code form: it spells [`Loops`]. Every lane loop becomes vector code, so speed does
//! not hang on what a compiler can vectorize. No name of the model reaches the text.

mod index;
mod scalar;
mod statements;
mod values;
mod vector;

use std::fmt::Write;

use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use crate::ir::index::{Index, Var};
use crate::ir::{DType, Size};
use crate::kernel::{Emitter, Profile, Target};
use crate::loops::{Loops, sizes_in};
use crate::plan::Plan;

const INDEX_ARITHMETIC: &str = include_str!("index.h");

/// The C functions of a plan, and the call that each of its launches makes.
pub(crate) struct Functions {
    pub functions: Vec<Function>,
    /// One for each of [`Plan::launches`].
    pub calls: Vec<Call>,
}

/// `EGGJA_KERNEL int NAME(char *const *arrays, int64_t first, int64_t last, struct eggja_fault *fault)`.
///
/// It runs the work items `first..last` and returns 0, or fills `*fault` and returns 1. `arrays` has the
/// address of each array of the kernel, and then that of the run-time sizes. Only the items that those need are numbered.
pub(crate) struct Function {
    /// From a hash of its body, so equal functions have one name in every plan.
    pub name: String,
    pub text: String,
}

pub(crate) struct Call {
    pub function: usize,
    pub items: usize,
    /// The body of a C function of `sizes` that counts the items which are needed, unless all are.
    pub count: Option<String>,
    /// The bytes to add to the address of each array's buffer.
    pub offsets: Vec<usize>,
}

/// What a file of kernels starts with. It picks intrinsics by the preprocessor, so it builds for any processor.
pub(crate) fn prelude(target: &Target) -> String {
    let lanes = Profile::for_emitter(target, Emitter::Native).lanes(DType::F32);
    let headers = [include_str!("prelude.h"), include_str!("math.h"), include_str!("narrow.h"), include_str!("dot.h")];
    format!("#define LANES {lanes}\n\n{INDEX_ARITHMETIC}\n{}\n", headers.join("\n"))
}

pub(crate) fn functions(plan: &Plan) -> Functions {
    let profile = Profile::for_emitter(&plan.target, Emitter::Native);
    let lowered = plan.lower(&profile);
    // Loops that differ only in the sizes of their memories have one text.
    let mut bodies = indexmap::IndexSet::new();
    let mut numbers = FxHashMap::default();
    let calls = lowered.launches.iter().map(|launch| {
        let loops = &lowered.loops[launch.loops];
        let offsets = launch.offsets.iter().zip(&loops.memories).map(|(offset, memory)| offset * memory.dtype.size());
        let items = loops.passes.iter().filter(|pass| !pass.body.is_empty()).map(|pass| pass.items()).sum();
        let write = || bodies.insert_full(body(loops, &launch.items, &profile)).0;
        let counts =
            Vec::from_iter(launch.items.iter().map(|count| format!("({})", index::spell(count, &size_in_array))));
        let count = (!counts.is_empty()).then(|| format!("return {};", counts.join(" * ")));
        Call {
            function: *numbers.entry((launch.loops, &launch.items)).or_insert_with(write),
            count,
            items,
            offsets: offsets.collect(),
        }
    });
    let calls = calls.collect();
    let function = |body: String| {
        let name =
            Sha256::digest(&body)[..8].iter().fold("kernel_".to_string(), |name, byte| format!("{name}{byte:02x}"));
        let parameters = "char *const *arrays, int64_t first, int64_t last, struct eggja_fault *fault";
        Function { text: format!("EGGJA_KERNEL int {name}({parameters}) {{\n{body}}}\n"), name }
    };
    Functions { calls, functions: bodies.into_iter().map(function).collect() }
}

/// `size` as a C expression over the array `sizes`.
pub(super) fn size_in_c(size: &Size) -> String {
    let (scale, factors) = size.parts();
    factors.iter().fold(format!("({scale}ll)"), |product, factor| {
        format!("{product} * ({})", index::spell(factor, &size_in_array))
    })
}

fn size_in_array(var: Var) -> String {
    if let Var::Size(dim) = var { format!("sizes[{dim}]") } else { var.to_string() }
}

/// Writes the body of one function.
struct Writer<'a> {
    text: String,
    depth: usize,
    /// How many values have been named.
    values: usize,
    loops: &'a Loops,
    /// The 32-bit lanes of a vector.
    lanes: usize,
}

/// `counts` has the items that are needed along each axis of the grid, unless all are.
fn body(loops: &Loops, counts: &[Index], profile: &Profile) -> String {
    let mut writer = Writer { text: String::new(), depth: 1, values: 0, loops, lanes: profile.lanes(DType::F32) };
    for (number, memory) in loops.memories.iter().enumerate() {
        if loops.memories[..number].iter().all(|earlier| earlier.place != memory.place) {
            let ty = scalar::stored_type(memory.dtype);
            writer.line(format_args!("{ty} *const {} = ({ty} *)arrays[{number}];", memory.place));
        }
    }
    for size in loops.sizes().union(&sizes_in(counts)) {
        writer.line(format_args!("const i64 size{size} = ((const i64 *)arrays[{}])[{size}];", loops.memories.len()));
    }
    // The native profile gives a kernel one pass.
    for pass in &loops.passes {
        writer.block(format_args!("for (i64 {0} = first; {0} < last; {0}++)", Var::Number), |own| {
            let mut rest = Var::Number.to_string();
            for ((var, _), count) in pass.grid.iter().zip(counts).rev() {
                own.line(format_args!("const i64 {var} = {rest} % ({});", index::plain(count)));
                rest += &format!(" / ({})", index::plain(count));
            }
            for (var, coordinate) in pass.coordinates().filter(|_| counts.is_empty()) {
                own.line(format_args!("const i64 {var} = {};", index::plain(&coordinate)));
            }
            own.statements(&pass.body, &[Default::default()]);
        });
    }
    writer.line("return 0;");
    writer.text
}

impl Writer<'_> {
    fn line(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.depth);
    }

    /// Writes `head`, and in braces what `inside` writes.
    fn block(&mut self, head: impl std::fmt::Display, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line("}");
    }
}
