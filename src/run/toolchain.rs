//! Finding Futhark and a C compiler, and building with them.

use std::fs;
use std::io::ErrorKind as IoKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::Executable;
use super::cache;
use crate::error::bail;
use crate::{Backend, Error, ErrorKind, FutharkVersion, Result};

/// In order of preference. Only clang keeps a tile of scalar accumulators in vector registers.
const C_COMPILERS: [&str; 3] = ["clang", "gcc", "cc"];
/// In order of preference: compilers for Arm and POWER spell the first as the second.
const CPU_FLAGS: [&str; 3] = ["-march=native ", "-mcpu=native ", ""];
/// The most lines of a failing tool's message that are passed on.
const MESSAGE_LINES: usize = 40;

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
    cc: String,
    cflags: String,
    is_clang: bool,
    /// Both compilers' versions and the CPU's features: all that decides a build, besides its source.
    identity: String,
    cache: Option<PathBuf>,
}

impl Toolchain {
    /// The `CFLAGS` that the emitted code is written for. `-ffast-math` would break its handling of NaN and infinity.
    pub const C_FLAGS: &'static str = "-O3 -march=native -ffp-contract=fast -std=c99";

    /// Finds `futhark`, and clang or else gcc. Fails with [`ErrorKind::Toolchain`] if either is missing.
    ///
    /// Builds are cached in `$EGGJA_CACHE_DIR`, `$XDG_CACHE_HOME/eggja` or `~/.cache/eggja`.
    pub fn find() -> Result<Self> {
        Self::find_among(&C_COMPILERS)
    }

    /// Like [`Toolchain::find`], with this C compiler.
    pub fn with_c_compiler(cc: &str) -> Result<Self> {
        Self::find_among(&[cc])
    }

    fn find_among(compilers: &[&str]) -> Result<Self> {
        let banner = run_tool(Command::new("futhark").arg("--version"), "futhark --version")?;
        let number = banner.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let version = number.unwrap_or(banner.trim()).trim_end_matches('.').parse::<FutharkVersion>();
        let version = version.map_err(|error| Error::new(ErrorKind::Toolchain, format!("futhark: {error}")))?;
        for (cc, cpu) in compilers.iter().flat_map(|&cc| CPU_FLAGS.map(|cpu| (cc, cpu))) {
            let cflags = Self::C_FLAGS.replace(CPU_FLAGS[0], cpu);
            // The predefined macros hold the compiler's version and what `native` comes to here.
            let mut probe = Command::new(cc);
            if let Ok(macros) = run_tool(probe.args(cflags.split(' ')).args(["-dM", "-E", "-x", "c", "-"]), cc) {
                let mut macros: Vec<&str> = macros.lines().collect();
                macros.sort_unstable();
                let is_clang = macros.iter().any(|line| line.starts_with("#define __clang__ "));
                let identity = banner + &macros.join("\n");
                return Ok(Self { version, cc: cc.into(), cflags, is_clang, identity, cache: cache::default_folder() });
            }
        }
        bail!(Toolchain, "no working C compiler was found (tried {}); install clang", compilers.join(", "))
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

    /// A text that differs wherever the compilers or the CPU do, for keying measurements.
    pub fn fingerprint(&self) -> String {
        cache::digest(&[self.identity.as_bytes(), self.cflags.as_bytes()])
    }

    /// The file in the cache for a measurement that depends on this toolchain and on `parts`.
    pub(crate) fn measurement(&self, parts: &[&[u8]]) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join("times").join(self.fingerprint()).join(cache::digest(parts)))
    }

    /// What the user should know about this toolchain: that it lacks clang.
    pub fn warning(&self) -> Option<String> {
        (!self.is_clang).then(|| {
            format!("building with {}, not clang: tiled kernels can run three times slower. Install clang", self.cc)
        })
    }

    /// The executable for Futhark `source`, from the cache if it was built before.
    pub fn build(&self, source: &str, backend: Backend) -> Result<Executable> {
        let key = cache::digest(&[self.fingerprint().as_bytes(), backend.name().as_bytes(), source.as_bytes()]);
        let entry = cache::get(self.cache.as_deref(), &key, |folder| self.compile(source, backend, folder))?;
        Ok(Executable::new(entry, backend))
    }

    fn compile(&self, source: &str, backend: Backend, folder: &Path) -> Result<()> {
        let path = folder.join(cache::PROGRAM).with_extension("fut");
        fs::write(&path, source).map_err(|error| Error::io(&path, &error))?;
        // The compiler runs in the build folder, so that its messages name no temporary path.
        let cc = if self.cc.contains('/') { std::path::absolute(&self.cc).ok() } else { None };
        let mut futhark = Command::new("futhark");
        futhark.args([backend.name(), "-w"]).args(path.file_name()).current_dir(folder);
        futhark.env("CC", cc.unwrap_or_else(|| self.cc.clone().into())).env("CFLAGS", &self.cflags);
        run_tool(&mut futhark, &format!("futhark {backend}"))?;
        if !folder.join(cache::PROGRAM).is_file() {
            bail!(Toolchain, "`futhark {backend}` reported success, but wrote no executable");
        }
        Ok(())
    }
}

/// What a tool printed, or why it failed in its own words.
fn run_tool(command: &mut Command, name: &str) -> Result<String> {
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into()),
        Ok(output) => bail!(Toolchain, "`{name}` failed ({}):\n{}", output.status, message(&output)),
        Err(error) if error.kind() == IoKind::NotFound => {
            bail!(Toolchain, "`{}` is not on PATH", command.get_program().display())
        }
        Err(error) => bail!(Toolchain, "`{name}` could not be started: {error}"),
    }
}

fn message(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
    // Futhark prints its warnings before an error even when told not to.
    let paragraphs = text.trim().split_inclusive("\n\n").filter(|paragraph| !paragraph.starts_with("Warning at "));
    let mut lines: Vec<&str> = paragraphs.flat_map(str::lines).collect();
    if lines.len() > MESSAGE_LINES {
        lines.splice(MESSAGE_LINES / 2..lines.len() - MESSAGE_LINES / 2, ["…"]);
    }
    lines.join("\n")
}
