//! Writing a model as a C library.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{bail, ensure};
use crate::ir::Program;
use crate::native::{Compiler, Emitted, available_threads, library};
use crate::pipeline::tuning;
use crate::report::Report;
use crate::run::process::ScratchFolder;
use crate::run::{OutputFolder, cache};
use crate::{Emitter, Options, Result};

/// Short names for families of processors, and the compiler's name for each.
const FAMILIES: [(&str, &str); 3] = [("avx2", "x86-64-v3"), ("avx512", "x86-64-v4"), ("neon", "armv8-a")];
/// For each architecture, the level that all its processors have.
const BASELINES: [(&str, &str); 2] = [("x86_64", "x86-64"), ("aarch64", "armv8-a")];

/// What [`write_c_library`] builds, and with what. Start from the default, and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LibraryOptions {
    /// The name of its files, and the prefix of its functions; `model` by default.
    pub name: String,
    /// The processor that it will run on: `native`, which is this one and the default; `portable`, `avx2`,
    /// `avx512` or `neon`; or any name that the compiler takes after `-march` or `-mcpu`.
    pub processor: String,
    /// The C compiler's command, such as `aarch64-linux-gnu-gcc`; by default clang, gcc or cc.
    pub c_compiler: Option<String>,
    /// Where compiled kernels are kept, as for a session.
    pub cache: Option<PathBuf>,
}

impl Default for LibraryOptions {
    fn default() -> Self {
        Self { name: "model".into(), processor: "native".into(), c_compiler: None, cache: cache::default_folder() }
    }
}

impl LibraryOptions {
    /// The compiler with its flag for the processor, and the processor's name unless it is this one.
    fn compiler(&self) -> Result<(Compiler, Option<&str>)> {
        let find = |flag: Option<&str>| Compiler::find(self.c_compiler.as_deref(), flag, self.cache.clone());
        let is_word = self.processor.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
        ensure!(is_word && !self.processor.is_empty(), "`{}` is not the name of a processor", self.processor);
        let plain = find(None)?;
        let baseline = BASELINES.into_iter().find(|(architecture, _)| plain.cc.defines(&format!("__{architecture}__")));
        let name = match (self.processor.as_str(), baseline) {
            // A compiler for another architecture cannot build for this processor.
            ("native", Some((architecture, level))) if architecture != std::env::consts::ARCH => level,
            ("native", _) => return Ok((plain, None)),
            ("portable", Some((_, level))) => level,
            (name, _) => FAMILIES.iter().find(|(family, _)| *family == name).map_or(name, |(_, known)| known),
        };
        // Zig spells names with underscores, and has none for a level of Arm.
        let zig = if name == "armv8-a" { "generic".into() } else { name.replace('-', "_") };
        // On x86, `-mcpu` is taken but chooses no instructions.
        let option = if plain.cc.defines("__x86_64__") { "-march" } else { "-mcpu" };
        let flags = [format!("-march={name}"), format!("{option}={name}"), format!("{option}={zig}")];
        match flags.iter().find_map(|flag| find(Some(flag)).ok()) {
            Some(compiler) => Ok((compiler, Some(name))),
            None => bail!(
                Toolchain,
                "`{}` cannot build for the processor `{}`; another architecture needs a compiler for it, such as \
                 `aarch64-linux-gnu-gcc`",
                plain.cc.name(),
                self.processor
            ),
        }
    }
}

/// Optimizes `program` for the native engine, and writes `NAME.h`, `NAME.c`, `NAME.weights` and `libNAME.so` in
/// `folder`. If that fails, earlier files of those names stay whole.
///
/// Unless `options` give a vector width, it is that of the library's processor. Unless they give the threads, a
/// library for this processor is planned for all that are available.
pub fn write_c_library(
    program: &Program,
    options: &Options,
    library: &LibraryOptions,
    folder: impl AsRef<Path>,
) -> Result<Report> {
    let name = library.name.as_str();
    library::check_name(name)?;
    let ((compiler, processor), mut files) = (library.compiler()?, OutputFolder::new(&folder)?);
    let mut options = options.clone();
    options.emitter = Emitter::Native;
    options.vector_bytes = options.vector_bytes.or(options.machine.vector_bytes).or(Some(compiler.vector_bytes()));
    options.dot_product = Some(compiler.dot_product());
    if processor.is_none() {
        options.threads = options.asked_threads().or(Some(available_threads()));
        options.tuned = options.tuned.or_else(|| Some(tuning::folder(library.cache.as_ref()?)));
    }
    let optimized = crate::pipeline::schedules(program, &options)?;

    let emitted = Emitted::new(&super::build::plans(&optimized))?;
    let processor = processor.map_or("the processor that built it".into(), |name| format!("the processor `{name}`"));
    let text = library::Library::new(&emitted, &compiler, name, &processor);
    let (scratch, shared) = (ScratchFolder::new()?, format!("lib{name}.so"));
    let linked = scratch.path().join(&shared);
    text.link(&linked, &options.cancel)?;

    files.add(format!("{name}.h"), |out| out.write_all(text.header.as_bytes()))?;
    files.add(format!("{name}.c"), |out| out.write_all(text.source().as_bytes()))?;
    files.add(format!("{name}.weights"), |out| emitted.weights.write(out))?;
    files.add(&shared, |out| io::copy(&mut File::open(&linked)?, out).map(drop))?;
    files.commit()?;
    Ok(optimized[0].report().clone())
}
