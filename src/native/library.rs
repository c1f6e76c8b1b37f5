//! A model as a C library that needs nothing of Eggja's: its header, its one source file, and its shared library.

use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::tables::write_table;
use super::{Compiler, Emitted, FAULT, FEATURES, RUNTIME, TABLE_TYPES, compile, weights};
use crate::Result;
use crate::error::ensure;
use crate::ir::TensorType;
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
    emitted: &'a Emitted<'a>,
    compiler: &'a Compiler,
    name: &'a str,
    pub header: String,
}

impl<'a> Library<'a> {
    /// `name` has passed [`check_name`]. `processor` is a few plain words for the header's comment.
    pub fn new(emitted: &'a Emitted<'a>, compiler: &'a Compiler, name: &'a str, processor: &str) -> Self {
        let is_needed = |word: &&str| NEEDED_FLAGS.iter().any(|flag| word.starts_with(flag)) && !word.contains('*');
        let flags = Vec::from_iter(compiler.cc.words().iter().map(String::as_str).filter(is_needed));
        // The model's own names go in last, so that nothing in them is taken for a mark.
        let header = include_str!("runtime/library.h")
            .replace("@NAME@", name)
            .replace("@MAX_RANK@", &MAX_RANK.to_string())
            .replace("@PROCESSOR@", processor)
            .replace("@FLAGS@", &flags.join(" "))
            .replace("@TENSORS@", &initializers(emitted, name));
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
        let parts = [
            "#define EGGJA_ENTRY static\n",
            RUNTIME,
            include_str!("runtime/processors.c"),
            include_str!("runtime/ports.h"),
            &self.emitted.tables,
            &facts(self.emitted),
            &include_str!("runtime/library.c").replace("@NAME@", self.name),
        ];
        parts.join("\n")
    }
}

/// `text` as a C string that is also safe inside a comment.
fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b" _.:-/#,()[]".contains(&byte) {
            literal.push(byte.into());
        } else {
            let _ = write!(literal, "\\{byte:03o}");
        }
    }
    literal + "\""
}

/// The initializer of an `eggja_tensor` that has no data.
fn tensor(name: &str, ty: &TensorType) -> String {
    let shape =
        if ty.rank() == 0 { "0".into() } else { Vec::from_iter(ty.shape.iter().map(usize::to_string)).join(", ") };
    format!("{{{}, \"{}\", {}, {{{shape}}}, NULL}}", quoted(name), ty.dtype, ty.rank())
}

/// The header's macros, with a comment on each tensor that has more to it than its type.
fn initializers(emitted: &Emitted<'_>, name: &str) -> String {
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for slot in &emitted.interface.inputs {
        let note = if slot.donated {
            format!(" /* donated; aligned to {} */", slot.alignment)
        } else if slot.fixed.is_some() {
            " /* fixed when the library was built; optional */".into()
        } else if slot.default.is_some() {
            " /* optional */".into()
        } else {
            String::new()
        };
        inputs.push(format!("{},{note}", tensor(&slot.name, &slot.ty)));
    }
    for slot in &emitted.interface.outputs {
        let note = |input: usize| {
            format!(" /* give it the data of {} to save a copy */", quoted(&emitted.interface.inputs[input].name))
        };
        outputs.push(format!("{},{}", tensor(&slot.name, &slot.ty), slot.input.map(note).unwrap_or_default()));
    }
    let mut text = String::new();
    for (role, rows) in [("INPUT", inputs), ("OUTPUT", outputs)] {
        let _ = writeln!(text, "#define {name}_{role}_COUNT {}", rows.len());
        if !rows.is_empty() {
            let _ = writeln!(text, "#define {name}_{role}S {{ \\\n    {} \\\n}}", rows.join(" \\\n    "));
        }
    }
    text
}

/// The tables of `runtime/ports.h`.
fn facts(emitted: &Emitted<'_>) -> String {
    let interface = &emitted.interface;
    let or_none = |number: Option<usize>| number.map_or("EGGJA_NONE".into(), |number| number.to_string());
    let mut ports = Vec::new();
    for slot in &interface.inputs {
        let (tensor, default, fixed) = (tensor(&slot.name, &slot.ty), or_none(slot.default), or_none(slot.fixed));
        let (bytes, alignment, donated) = (slot.ty.bytes(), slot.alignment, u8::from(slot.donated));
        ports.push(format!("{{{tensor}, {bytes}, {alignment}, {donated}, {default}, {fixed}, EGGJA_NONE}}"));
    }
    for slot in &interface.outputs {
        let (tensor, bytes, input) = (tensor(&slot.name, &slot.ty), slot.ty.bytes(), or_none(slot.input));
        ports.push(format!("{{{tensor}, {bytes}, 1, 0, EGGJA_NONE, EGGJA_NONE, {input}}}"));
    }
    let labels = Vec::from_iter(interface.launches.iter().map(|launch| format!("{{{}}}", quoted(&launch.name))));
    let mut text = String::new();
    write_table(&mut text, "eggja_port", "eggja_ports", &ports);
    write_table(&mut text, "eggja_label", "eggja_labels", &labels);
    let _ = writeln!(
        text,
        "static const struct eggja_facts eggja_facts = {{{}, \"{}\", {}, {}, {}, {}}};",
        quoted(weights::MAGIC),
        interface.weights_id,
        interface.weights_bytes,
        interface.memory_bytes,
        interface.unused_bytes,
        interface.workers
    );
    text
}
