//! Child processes and scratch folders that do not outlive this process, however it ends.
//!
//! Each has a watchdog: a shell that waits on a pipe from this process. The pipe closes when this
//! process dies, even by `SIGKILL`, and the shell then cleans up. So the library needs no signal handler.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::error::bail;
use crate::{Error, ErrorKind, Result};

/// Kills the watchdog's process group, which holds the child and all that the child started.
const KILL_GROUP: &str = "kill -s KILL 0";
/// A compiler that is being killed may still add a file, so a failed removal is tried again.
const REMOVE_FOLDER: &str = r#"command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }"#;
/// How often a wait looks at the cancel flag: soon enough that Ctrl-C seems immediate.
const CANCEL_POLL: Duration = Duration::from_millis(20);
/// The most lines of a failing tool's message that are passed on.
const MESSAGE_LINES: usize = 40;

/// A shell that runs a script when it is triggered or this process dies. Dropping it dismisses it.
#[derive(Debug)]
struct Watchdog(Child);

impl Watchdog {
    /// The shell leads a process group of its own, so a signal to this process's group misses it.
    fn start(script: &str, argument: Option<&Path>) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "eggja-watchdog"]).args(argument);
        shell.env_clear().current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Sends a line. Closing the pipe would not do, since a forked copy of this process may hold it open.
    fn trigger(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A folder that is removed when it is dropped, or when this process dies.
#[derive(Debug)]
pub(crate) struct ScratchFolder {
    folder: TempDir,
    /// Dropped after the folder. A system with no shell, or no process to spare, can still write files.
    _watchdog: Option<Watchdog>,
}

impl ScratchFolder {
    /// A new folder in `parent`, whose name starts with `prefix`.
    pub fn new_in(parent: &Path, prefix: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(std::path::absolute(parent)?)?;
        Ok(Self { _watchdog: Watchdog::start(REMOVE_FOLDER, Some(folder.path())).ok(), folder })
    }

    /// A new folder among the system's temporary files.
    pub fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        Self::new_in(&parent, "eggja-").map_err(|error| Error::io(&parent, &error))
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Runs `command` to its end while `feed` writes its input, and collects what it prints. If `cancel`
/// is set first, the command and all that it started are killed, and the error is `Interrupted`.
pub(crate) fn run(
    command: &mut Command,
    feed: impl FnOnce(ChildStdin) + Send,
    cancel: &AtomicBool,
) -> io::Result<Output> {
    let mut watchdog =
        Watchdog::start(KILL_GROUP, None).map_err(|error| io::Error::other(format!("/bin/sh: {error}")))?;
    command.process_group(watchdog.0.id().cast_signed());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || stdin.map(feed));
        scope.spawn(move || sender.send(child.wait_with_output()));
        while !cancel.load(Ordering::Relaxed) {
            match receiver.recv_timeout(CANCEL_POLL) {
                Ok(output) => return output,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        watchdog.trigger();
        Err(io::ErrorKind::Interrupted.into())
    })
}

/// Runs a compiler or another tool with no input. If it fails, the error has its own words, under `name`.
pub(crate) fn run_tool(command: &mut Command, name: &str, cancel: &AtomicBool) -> Result<Output> {
    match run(command, drop, cancel) {
        Ok(output) if output.status.success() => Ok(output),
        Ok(output) => bail!(Toolchain, "`{name}` failed ({}):\n{}", output.status, message(&output)),
        Err(error) => Err(match error.kind() {
            io::ErrorKind::Interrupted => Error::new(ErrorKind::Cancelled, "the build was cancelled"),
            io::ErrorKind::NotFound => {
                Error::new(ErrorKind::Toolchain, format!("`{}` is not on PATH", command.get_program().display()))
            }
            _ => Error::new(ErrorKind::Toolchain, format!("`{name}` could not be started: {error}")),
        }),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The grandchild holds the output pipe, so the call returns only if it was killed too.
    #[test]
    fn cancelling_kills_a_tool_and_what_it_started() {
        let (scratch, cancel) = (ScratchFolder::new().unwrap(), AtomicBool::new(false));
        let mut tool = Command::new("sh");
        tool.args(["-c", "sleep 100000 & touch started; wait"]).current_dir(scratch.path());
        let error = thread::scope(|scope| {
            let running = scope.spawn(|| run_tool(&mut tool, "tool", &cancel));
            while !scratch.path().join("started").exists() {
                thread::sleep(CANCEL_POLL);
            }
            cancel.store(true, Ordering::Relaxed);
            running.join().unwrap().unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::Cancelled);
    }
}
