//! A model as a C library that needs nothing of Eggja's: its header, its one source file, and its shared library.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::{Compiler, Emitted, FAULT, FEATURES, RUNTIME, TABLE_TYPES, compile, ports};
use crate::Result;
use crate::error::ensure;
use crate::ir::limits::MAX_RANK;

/// Room for `lib` and `.weights` in a file's name, and far more than a name needs.
const LONGEST_NAME: usize = 64;
/// The flags of a build that someone who compiles the source must repeat.
const NEEDED_FLAGS: [&str; 7] = ["-O", "-march", "-mcpu", "-mprefer", "-ffp-contract", "-fno-math-errno", "-std"];
/// Starts the source, which others compile with flags of their own.
const FLOAT_GUARDS: &str = "\
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error \"this code depends on NaN, infinity and the order of sums: compile it without -ffast-math\"
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif
";

pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(
        is_word && name.len() <= LONGEST_NAME,
        "`{name}` cannot name a C library: use a letter, and then letters, digits and `_`, {LONGEST_NAME} at most"
    );
    Ok(())
}

pub(crate) struct Library<'a> {
    emitted: &'a Emitted,
    compiler: &'a Compiler,
    name: &'a str,
    pub header: String,
}

impl<'a> Library<'a> {
    /// `name` has passed [`check_name`]. `processor` is a few plain words for the header's comment.
    pub fn new(emitted: &'a Emitted, compiler: &'a Compiler, name: &'a str, processor: &str) -> Self {
        let is_needed = |word: &&str| NEEDED_FLAGS.iter().any(|flag| word.starts_with(flag)) && !word.contains('*');
        let flags = Vec::from_iter(compiler.cc.words().iter().map(String::as_str).filter(is_needed));
        // The model's own names go in last, so that nothing in them is taken for a mark.
        let header = include_str!("runtime/library.h")
            .replace("@NAME@", name)
            .replace("@MAX_RANK@", &MAX_RANK.to_string())
            .replace("@PROCESSOR@", processor)
            .replace("@FLAGS@", &flags.join(" "))
            .replace("@TENSORS@", &ports::initializers(emitted, name));
        Self { emitted, compiler, name, header }
    }

    /// The whole model in one file, whose only external names are the header's four.
    pub fn source(&self) -> String {
        let Emitted { prelude, functions, .. } = self.emitted;
        let mut text = format!("/* The model `{0}`, built by Eggja. {0}.h says how to use it. */\n\n", self.name);
        let _ = writeln!(text, "{FEATURES}{FLOAT_GUARDS}\n#include \"{}.h\"\n", self.name);
        let _ = writeln!(text, "#define EGGJA_KERNEL static\n{prelude}");
        for function in functions {
            let _ = writeln!(text, "{}", function.text);
        }
        text + TABLE_TYPES + &self.body()
    }

    /// Builds the shared library at `path`. It is the source in parts, so that they compile at the same time.
    pub fn link(&self, path: &Path, cancel: &AtomicBool) -> Result<()> {
        let batches = compile::batches(&self.emitted.prelude, &self.emitted.functions);
        let main = [FEATURES, &self.header, TABLE_TYPES, FAULT, &self.emitted.declarations(), &self.body()].concat();
        self.compiler.link(&batches, &main, path, cancel)
    }

    /// All that follows the kernels and the tables' types.
    fn body(&self) -> String {
        let interface = &self.emitted.interfaces[0];
        let count = interface.given_inputs().len() + interface.outputs.len();
        let sizes = ports::size_functions(interface) + "\n" + include_str!("runtime/ranged.c");
        let parts = [
            &format!(
                "#define EGGJA_ENTRY static\n#define EGGJA_PORTS {count}\n#define EGGJA_DIMS {}\n",
                interface.dims().len()
            ),
            RUNTIME,
            include_str!("runtime/processors.c"),
            include_str!("runtime/ports.h"),
            &self.emitted.tables,
            &ports::tables(self.emitted),
            &include_str!("runtime/library.c").replace("@NAME@", self.name).replace("@SIZES@", &sizes),
        ];
        parts.join("\n")
    }
}
