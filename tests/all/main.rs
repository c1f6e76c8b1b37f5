//! The integration tests, in one binary to save link time.

mod cli;
mod cost;
mod explain;
mod optimizer;
mod plan;
mod property;
mod text;
