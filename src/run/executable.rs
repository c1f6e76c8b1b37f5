//! Running a built Futhark program: arguments in and results out, in the binary format.

use std::io::BufWriter;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, thread};

use super::cache::Entry;
use super::data;
use super::process::{self, ScratchFolder};
use crate::error::bail;
use crate::{Backend, Error, ErrorKind, Result, Tensor};

/// A program built by a [`Toolchain`](super::Toolchain).
#[derive(Debug)]
pub struct Executable {
    entry: Entry,
    backend: Backend,
    threads: usize,
    /// For each result of `main`, whether its `u16`s are the bits of `bf16`s.
    bf16_results: Vec<bool>,
}

/// What [`Executable::time`] measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timed {
    /// The program's results.
    pub outputs: Vec<Tensor>,
    /// The time of each run, without reading the arguments or writing the results.
    pub times: Vec<Duration>,
}

impl Executable {
    pub(super) fn new(entry: Entry, backend: Backend, source: &str) -> Self {
        let mut main = source.lines().skip_while(|line| !line.starts_with("entry main"));
        let results = main.find_map(|line| line.trim_start().strip_prefix(": ")).unwrap_or_default();
        let bf16_results = results.split(',').map(|ty| ty.contains("bf16")).collect();
        // Left to itself, Futhark starts a thread for every core of the host, whatever the CPU quota.
        Self { entry, backend, threads: thread::available_parallelism().map_or(1, NonZeroUsize::get), bf16_results }
    }

    /// Runs on this many threads, where the back end has them, instead of on all that are available.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Where the executable is.
    pub fn path(&self) -> PathBuf {
        self.entry.program()
    }

    /// Whether it came from the cache, rather than from the compiler.
    pub fn was_cached(&self) -> bool {
        matches!(self.entry, Entry::Found(_))
    }

    /// Calls `main` on the weights and then the inputs. A failure, such as an index out of bounds,
    /// is an [`ErrorKind::Runtime`] error in the program's own words.
    pub fn run(&self, weights: &[Tensor], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call(Command::new(self.path()), weights, inputs)
    }

    /// Like [`Executable::run`], and times `runs` calls after one to warm up.
    pub fn time(&self, weights: &[Tensor], inputs: &[Tensor], runs: usize) -> Result<Timed> {
        self.time_entry("main", weights, inputs, runs)
    }

    /// The same for any entry point.
    pub(crate) fn time_entry(&self, entry: &str, weights: &[Tensor], inputs: &[Tensor], runs: usize) -> Result<Timed> {
        let scratch = ScratchFolder::new()?;
        let log = scratch.path().join("times");
        let mut command = Command::new(self.path());
        command.args(["-e", entry, "-r", &runs.max(1).to_string(), "-t"]).arg(&log);
        let outputs = self.call(command, weights, inputs)?;
        let text = fs::read_to_string(&log).map_err(|error| Error::io(&log, &error))?;
        match text.lines().map(|line| line.parse().map(Duration::from_micros)).collect::<Result<Vec<_>, _>>() {
            Ok(times) if !times.is_empty() => Ok(Timed { outputs, times }),
            _ => bail!(Runtime, "the compiled program wrote no readable times"),
        }
    }

    fn call(&self, mut command: Command, weights: &[Tensor], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        command.arg("-b");
        if matches!(self.backend, Backend::Multicore | Backend::Ispc) {
            command.args(["--num-threads", &self.threads.to_string()]);
        }
        // A program that stops reading has failed, and its own message says more than the broken pipe.
        let feed = |stdin| drop(data::write(BufWriter::new(stdin), weights.iter().chain(inputs)));
        let output = process::run(&mut command, feed, &AtomicBool::new(false));
        let output = output.map_err(|error| Error::io(&self.path(), &error))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = said.split("\nBacktrace:").next().unwrap_or_default().trim();
            let said = said.strip_prefix(&format!("{}: ", self.path().display())).unwrap_or(said);
            bail!(Runtime, "the compiled program failed ({}): {said}", output.status);
        }
        data::read(output.stdout)
            .and_then(|results| data::with_bf16(results, |number| self.bf16_results.get(number) == Some(&true)))
            .map_err(|error| Error::new(ErrorKind::Runtime, format!("the compiled program's results: {error}")))
    }
}
