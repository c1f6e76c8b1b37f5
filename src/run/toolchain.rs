//! Finding Futhark and a C compiler, and building with them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use super::compiler::{self, CCompiler};
use super::cuda::Cuda;
use super::process::run_tool;
use super::{Executable, cache};
use crate::error::bail;
use crate::{Backend, Error, ErrorKind, FutharkVersion, Result};

/// The Futhark compiler and the C compiler on `PATH`, and a cache of their builds.
///
/// ```
/// use eggja::{Backend, Tensor, run::Toolchain};
///
/// let program = Toolchain::find()?.build("entry main (x: [2]f32) = map (* 2) x", Backend::C)?;
/// let outputs = program.run(&[], &[Tensor::from_f32(&[2], &[1.0, 2.0])?])?;
/// assert_eq!(outputs[0].to_f64(), [2.0, 4.0]);
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Toolchain {
    version: FutharkVersion,
    /// What `futhark --version` printed, and the number of the release in it.
    banner: String,
    release: String,
    cc: CCompiler,
    cache: Option<PathBuf>,
}

impl Toolchain {
    /// The `CFLAGS` for clang that the emitted code is written for. For gcc, leave out `-fbracket-depth`.
    /// `-ffast-math` or `-ffp-contract=fast` would change answers.
    pub const C_FLAGS: &'static str = compiler::FLAGS;

    /// Finds `futhark`, and clang or else gcc. Fails with [`ErrorKind::Toolchain`] if either is missing.
    ///
    /// Builds are cached in `$EGGJA_CACHE_DIR`, or else in `eggja` in the user's cache folder, such as `~/.cache`.
    pub fn find() -> Result<Self> {
        Self::new(None)
    }

    /// Like [`Toolchain::find`], with this C compiler. The command is split as a shell would split it, and
    /// its flags replace those of [`Toolchain::C_FLAGS`] that set the same option.
    pub fn with_c_compiler(cc: &str) -> Result<Self> {
        Self::new(Some(cc))
    }

    fn new(cc: Option<&str>) -> Result<Self> {
        let said = run_tool(Command::new("futhark").arg("--version"), "futhark --version", &AtomicBool::new(false))?;
        let banner = String::from_utf8_lossy(&said.stdout).into_owned();
        let number = banner.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let release = number.unwrap_or(banner.trim()).trim_end_matches('.').to_string();
        let version = release.parse::<FutharkVersion>();
        let version = version.map_err(|error| Error::new(ErrorKind::Toolchain, format!("futhark: {error}")))?;
        Ok(Self { version, release, banner, cc: CCompiler::find(cc, &[])?, cache: cache::default_folder() })
    }

    /// Caches builds in `folder` instead. Any number of processes may share it.
    #[must_use]
    pub fn cache_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// The generation of the Futhark compiler that was found.
    pub fn version(&self) -> FutharkVersion {
        self.version
    }

    /// A text that differs wherever the compilers, their flags or the CPU do, for keying measurements.
    pub fn fingerprint(&self) -> String {
        cache::digest(&[self.banner.as_bytes(), self.cc.identity().as_bytes()])
    }

    /// The file in the cache for a measurement that depends on this toolchain and on `parts`.
    pub(crate) fn measurement(&self, parts: &[&[u8]]) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join("times").join(self.fingerprint()).join(cache::digest(parts)))
    }

    /// What the user should know about this toolchain: that it lacks clang.
    pub fn warning(&self) -> Option<String> {
        (!self.cc.defines("__clang__")).then(|| {
            format!(
                "building with {}, not clang: tiled kernels can run three times slower. Install clang",
                self.cc.name()
            )
        })
    }

    /// The executable for Futhark `source`, from the cache if it was built before.
    ///
    /// For [`Backend::Cuda`], the toolkit is looked for in `$CUDA_HOME`, `$CUDA_PATH` or `/usr/local/cuda`. It is an
    /// [`ErrorKind::Toolchain`] error if there is none, or if it needs a later Futhark.
    pub fn build(&self, source: &str, backend: Backend) -> Result<Executable> {
        let (mut words, mut tools) = (self.cc.words().to_vec(), self.fingerprint());
        if backend == Backend::Cuda {
            let cuda = Cuda::find(&self.cc, &self.release)?;
            tools += &format!(" {} {:?}", cuda.version, cuda.flags);
            words.extend(cuda.flags);
        }
        let key = cache::digest(&[tools.as_bytes(), backend.name().as_bytes(), source.as_bytes()]);
        let entry = cache::get(self.cache.as_deref(), &key, |folder| Self::compile(&words, source, backend, folder))?;
        Ok(Executable::new(entry, backend, source))
    }

    /// Builds `source` in `folder`. The C compiler is the program and flags `cc`.
    fn compile(cc: &[String], source: &str, backend: Backend, folder: &Path) -> Result<()> {
        let (program, script) = (folder.join(cache::PROGRAM), folder.join("cc"));
        let path = program.with_extension("fut");
        fs::write(&path, source).map_err(|error| Error::io(&path, &error))?;
        // Futhark takes `CC` for the name of one program, and `CFLAGS` knows no quotes.
        let command = shlex::try_join(cc.iter().map(String::as_str)).map_err(Error::internal)?;
        fs::write(&script, format!("#!/bin/sh\nexec {command} \"$@\"\n"))
            .and_then(|()| fs::set_permissions(&script, fs::Permissions::from_mode(0o755)))
            .map_err(|error| Error::io(&script, &error))?;
        let mut futhark = compiler::tool_in(folder, "futhark");
        // Without `CFLAGS`, Futhark would add flags of its own.
        futhark.args([backend.name(), "-w"]).args(path.file_name()).env("CC", "./cc").env("CFLAGS", "-pipe");
        run_tool(&mut futhark, &format!("futhark {backend}"), &AtomicBool::new(false))?;
        if !program.is_file() {
            bail!(Toolchain, "`futhark {backend}` reported success, but wrote no executable");
        }
        for needless in [script, program.with_extension("c")] {
            let _ = fs::remove_file(needless);
        }
        Ok(())
    }
}
