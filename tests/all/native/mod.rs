//! The native engine: sessions, their cache, and C libraries.

mod cache;
pub mod library;
mod session;

use std::path::Path;

use eggja::import::text;
use eggja::{Program, Result, Session, SessionOptions, Tensor};

/// Options whose cache the tests share.
pub fn options() -> SessionOptions {
    let mut options = SessionOptions::default();
    options.cache = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds"));
    options
}

/// The outputs for `inputs`, which are in the session's order.
pub fn run(session: &Session, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(session.run(session.inputs().iter().map(|port| port.name.as_str()).zip(inputs))?.into_tensors())
}

fn parse(source: &str) -> Program {
    text::parse(source, "test.eggja", &Default::default()).unwrap()
}

/// Asserts that `result` is an error whose message has `cause`.
#[track_caller]
pub fn refused<T>(result: Result<T>, cause: &str) -> eggja::Error {
    let Err(error) = result else { panic!("no error says: {cause}") };
    assert!(error.to_string().contains(cause), "{error}");
    error
}

/// Launches that are large enough to share, one of them in a loop and one with an index read from data.
const PARALLEL: &str = "(input x f32 [512 256]) (input rows i64 [512])
    (let smooth (loop ((y (gather 0 x rows))) :count 5 (layer-norm (add (mul y 2) (slice 0 511 512 y :step -1)))))
    (output smooth)";
