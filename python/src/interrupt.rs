//! Long work that Ctrl-C can stop.
//!
//! Python runs signal handlers only on its main thread, between instructions. So the work goes to a
//! thread of its own, while the caller's waits without the interpreter's lock and looks for signals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::raise;

/// Soon enough that Ctrl-C seems immediate.
const POLL: Duration = Duration::from_millis(20);
/// As much as a main thread has, which is where the command line does the same work.
const STACK_BYTES: usize = 8 << 20;

/// Does `work`, which must fail soon once `cancel` is set. If a signal handler raises, the work is
/// cancelled, `cancel` is cleared again, and that exception is passed on.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    cancel: &AtomicBool,
    work: impl FnOnce() -> eggja::Result<T> + Send,
) -> PyResult<T> {
    let (running, ended) = mpsc::channel::<()>();
    let supervise = move || {
        thread::scope(|scope| {
            let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                let _running = running;
                work()
            })?;
            let mut signals = Ok(());
            while signals.is_ok() && ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                signals = Python::attach(|py| py.check_signals());
            }
            if signals.is_err() {
                cancel.store(true, Ordering::Relaxed);
            }
            let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            signals.inspect_err(|_| cancel.store(false, Ordering::Relaxed))?;
            outcome.map_err(raise)
        })
    };
    py.detach(supervise)
}
