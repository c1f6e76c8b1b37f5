//! The integration tests, in one binary to save link time.

mod cli;
mod plan;
mod property;
mod text;
