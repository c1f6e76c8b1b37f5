//! All that the command writes to the terminal. Nothing here panics when a pipe is closed.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use eggja::{Error, ErrorKind, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Writes a result, and a newline, to stdout. A reader that has gone away, as `head` does, is no failure.
pub fn say(result: impl Display) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match writeln!(out, "{result}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to stderr.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A line on stderr that shows the current step and its time, if stderr is a terminal. It is
/// cleared when the last clone is dropped.
pub fn spinner(step: impl Display) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
    let bar = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.set_message(step.to_string());
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_finish(ProgressFinish::AndClear)
}

/// Does `work` under a [`spinner`].
pub fn during<T>(step: impl Display, work: impl FnOnce() -> T) -> T {
    let _shown = spinner(step);
    work()
}

/// `error`, said of `place`.
pub fn blame(place: impl Display, kind: ErrorKind, error: impl Display) -> Error {
    Error::new(kind, format!("{place}: {error}"))
}

/// `word` as a POSIX shell reads it back.
pub fn shell_quote(word: &str) -> String {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}
