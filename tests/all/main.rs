//! The integration tests, in one binary to save link time.

mod cli;
mod explain;
mod plan;
mod property;
mod text;
mod optimizer;
