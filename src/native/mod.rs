//! The native engine: a plan as C, compiled, and called in this process or from a C program.
//!
//! | part | job |
//! |---|---|
//! | `code` | writes each distinct kernel as a C function |
//! | `tables`, `addresses` | write the schedule as data |
//! | `runtime/` | the C that every model shares: a driver that interprets the tables, and its workers |
//! | `weights` | the file that the weights are mapped from |
//! | `compile` | runs the C compiler |
//! | `library`, `ports` | write a model as a C library |
//! | `load` | loads the result and calls it |

mod addresses;
pub(crate) mod code;
mod compile;
mod interface;
pub(crate) mod library;
mod load;
mod ports;
mod tables;
mod weights;

use std::path::Path;
use std::sync::atomic::AtomicBool;

pub(crate) use compile::Compiler;
pub(crate) use interface::{InputSlot, Interface};
pub(crate) use load::{InputMemory, Loaded, MappedWeights, Request, Timing, Workers};

use crate::Result;
use crate::eval::Deferred;
use crate::plan::Plan;
use crate::run::cache;

/// Must come before any header, for the POSIX and Linux calls of the runtime.
const FEATURES: &str = "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n";
/// As the kernels' prelude has it, for files that do without the prelude's slow headers.
const FAULT: &str = "struct eggja_fault { int64_t index, extent; };\n";
const TABLE_TYPES: &str = concat!(include_str!("code/index.h"), include_str!("runtime/tables.h"));
const RUNTIME: &str = concat!(include_str!("runtime/workers.c"), "\n", include_str!("runtime/driver.c"));
const EXPORTED: &str = "#define EGGJA_ENTRY __attribute__((visibility(\"default\")))\n";

/// The threads that this process can run at once, under its affinity and its processor quota.
pub(crate) fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(tables::MAX_WORKERS)
}

/// The file that every session's library has, and that is so compiled only once.
fn session_runtime() -> String {
    [FEATURES, EXPORTED, TABLE_TYPES, FAULT, RUNTIME, include_str!("runtime/session.c")].concat()
}

/// Verified plans of one program and their weights, written for the native engine.
pub(crate) struct Emitted {
    prelude: String,
    functions: Vec<code::Function>,
    tables: String,
    pub weights: weights::WeightsFile,
    /// One for each plan. The first has room for all sizes.
    pub interfaces: Vec<Interface>,
}

impl Emitted {
    pub fn new(plans: &[(&Plan, &[Deferred])]) -> Result<Self> {
        let (weights, mut all) = (weights::WeightsFile::new(plans), indexmap::IndexMap::new());
        let (mut prelude, mut tables, mut interfaces) = (String::new(), String::new(), Vec::new());
        for (number, &(plan, _)) in plans.iter().enumerate() {
            let functions = code::functions(plan);
            let own = tables::write(number, plan, &functions, &weights.offsets[number].weights)?;
            interfaces.push(Interface::new(number, plan, &functions, &own, &weights));
            all.extend(functions.functions.into_iter().map(|function| (function.name.clone(), function)));
            prelude = code::prelude(plan.target());
            tables += &own.text;
        }
        Ok(Self { prelude, functions: all.into_values().collect(), tables, weights, interfaces })
    }

    /// Builds at `path` the library that [`Loaded`] calls.
    pub fn link_for_session(&self, compiler: &Compiler, path: &Path, cancel: &AtomicBool) -> Result<()> {
        let mut files = compile::batches(&self.prelude, &self.functions);
        files.push(session_runtime());
        compiler.link(&files, &[EXPORTED, TABLE_TYPES, &self.declarations(), &self.tables].concat(), path, cancel)
    }

    /// A digest of all that [`Self::link_for_session`] compiles, and of the compiler.
    pub fn digest(&self, compiler: &Compiler) -> String {
        let runtime = session_runtime();
        let shared = [compiler.cc.identity(), &runtime, &self.prelude, &self.tables];
        let parts = shared.into_iter().chain(self.functions.iter().map(|function| &*function.text));
        cache::digest(&Vec::from_iter(parts.map(str::as_bytes)))
    }

    /// Declares the kernels, for a file that is linked with them.
    fn declarations(&self) -> String {
        let declare = |function: &code::Function| {
            format!("{} eggja_kernel_function {};\n", compile::LINKED_KERNEL, function.name)
        };
        self.functions.iter().map(declare).collect()
    }
}
