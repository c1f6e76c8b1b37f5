//! Compiling a model's C. Its kernels go into a few files of equal weight, which are compiled at the same
//! time and cached by their text.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::{fs, thread};

use super::code::Function;
use crate::error::bail;
use crate::kernel::DotProduct;
use crate::run::cache::{self, Entry};
use crate::run::compiler::CCompiler;
use crate::{Error, ErrorKind, Result};

/// Kernels are explicit vector code, to which `-O3` and unrolling add only time. The compiler's own flags choose the
/// processor, and forbid it to fuse operations.
const FLAGS: [&str; 8] =
    ["-O2", "-fno-unroll-loops", "-std=c11", "-fno-math-errno", "-Wno-psabi", "-fPIC", "-pthread", "-g0"];
/// A file of kernels with less text than this takes longer to start on, for its headers, than to compile.
const LEAST_BATCH_BYTES: usize = 20_000;
/// Lets kernels be linked together, and exports none.
pub(super) const LINKED_KERNEL: &str = "__attribute__((visibility(\"hidden\")))";

/// A C compiler, and where its objects are kept.
#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    pub cc: CCompiler,
    pub cache: Option<PathBuf>,
}

impl Compiler {
    /// The compiler that `command` runs, or the first that is found. It builds for this processor, unless
    /// `processor` has a flag that chooses another.
    pub fn find(command: Option<&str>, processor: Option<&str>, cache: Option<PathBuf>) -> Result<Self> {
        let flags = Vec::from_iter(FLAGS.into_iter().chain(processor));
        Ok(Self { cc: CCompiler::find(command, &flags)?, cache })
    }

    /// The width of the vector registers that it builds for.
    pub fn vector_bytes(&self) -> usize {
        if self.cc.defines("__AVX512F__") {
            64
        } else if self.cc.defines("__AVX2__") {
            32
        } else {
            16
        }
    }

    /// The dot product that it has an instruction for.
    pub fn dot_product(&self) -> DotProduct {
        if self.cc.defines("__AVX512VNNI__") || self.cc.defines("__AVXVNNI__") {
            DotProduct::UnsignedBytes
        } else if self.cc.defines("__ARM_FEATURE_DOTPROD") {
            DotProduct::SignedBytes
        } else {
            DotProduct::Pairs
        }
    }

    /// Compiles `files` at the same time, and links them and `main` as the shared library at `library`.
    pub(super) fn link(&self, files: &[String], main: &str, library: &Path, cancel: &AtomicBool) -> Result<()> {
        let objects = thread::scope(|scope| {
            let start = |text| thread::Builder::new().spawn_scoped(scope, move || self.object(text, cancel));
            let started: Vec<_> = files.iter().map(|text| start(text.as_str())).collect();
            let finish = |started: std::io::Result<thread::ScopedJoinHandle<'_, _>>| match started {
                Ok(thread) => thread.join().unwrap_or_else(|_| Err(Error::internal("a compiling thread panicked"))),
                Err(cause) => Err(Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}"))),
            };
            started.into_iter().map(finish).collect::<Result<Vec<Entry>>>()
        })?;
        let objects: Vec<PathBuf> = objects.iter().map(|entry| entry.folder().join("code.o")).collect();
        let objects: Vec<_> = objects.iter().map(|path| path.to_string_lossy()).collect();
        let mut arguments = vec!["-shared"];
        arguments.extend(objects.iter().map(|path| &**path));
        self.compile(main, &arguments, &["-lm"], library, cancel)
    }

    fn object(&self, text: &str, cancel: &AtomicBool) -> Result<Entry> {
        let key = cache::digest(&[b"object", self.cc.identity().as_bytes(), text.as_bytes()]);
        cache::get(self.cache.as_deref(), &key, |folder| {
            self.compile(text, &["-c"], &[], &folder.join("code.o"), cancel)
        })
    }

    /// Compiles `text` to the file `made`, in that file's folder.
    fn compile(&self, text: &str, before: &[&str], after: &[&str], made: &Path, cancel: &AtomicBool) -> Result<()> {
        let (source, name) = (made.with_file_name("code.c"), made.file_name().unwrap_or_default().to_string_lossy());
        fs::write(&source, text).map_err(|cause| Error::io(&source, &cause))?;
        let arguments = [before, &["code.c", "-o", &name], after].concat();
        self.cc.run(made.parent().unwrap_or(made), &arguments, cancel)?;
        if !made.is_file() {
            bail!(Toolchain, "`{}` reported success, but wrote no `{name}`", self.cc.name());
        }
        fs::remove_file(&source).map_err(|cause| Error::io(&source, &cause))
    }
}

/// The text of each file of kernels: one for each core, unless there is too little to share out.
pub(super) fn batches(prelude: &str, functions: &[Function]) -> Vec<String> {
    let bytes: usize = functions.iter().map(|function| function.text.len()).sum();
    let count = (bytes / LEAST_BATCH_BYTES).clamp(1, super::available_threads()).min(functions.len());
    let mut batches = vec![format!("#define EGGJA_KERNEL {LINKED_KERNEL}\n{prelude}\n"); count];
    let mut longest_first = Vec::from_iter(functions);
    longest_first.sort_by_key(|function| Reverse(function.text.len()));
    for function in longest_first {
        if let Some(lightest) = batches.iter_mut().min_by_key(|batch| batch.len()) {
            lightest.push_str(&function.text);
            lightest.push('\n');
        }
    }
    batches
}
