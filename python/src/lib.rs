//! `eggja._native`, the extension module under the Python package. Only that package calls it.
//!
//! The command line's source is compiled in. It gives the package the `eggja` command, and its parser
//! reads the keywords of `optimize`, so that they are always the same as the flags.

mod arrays;
#[path = "../../src/cli/mod.rs"]
mod cli;
mod cost;
mod error;
mod interrupt;
mod optimize;
mod request;
mod session;

#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::cost::Batch;
    #[pymodule_export]
    use crate::optimize::{Explanation, Optimized};
    #[pymodule_export]
    use crate::session::Session;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `eggja` command, and says whether it succeeded. Bad usage ends the process.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> bool {
        py.detach(|| crate::cli::main(arguments) == ExitCode::SUCCESS)
    }
}
