//! The integration tests, in one binary to save link time.

mod plan;
mod text;
