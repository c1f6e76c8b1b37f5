//! The one error type of the library.

use std::fmt;
use std::path::Path;

/// Whose fault an [`Error`] is, and so what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is malformed or ill-typed.
    Invalid,
    /// The input is well-formed, but uses something Eggja does not implement.
    Unsupported,
    /// The input, or every plan for it, is beyond a stated limit.
    Limit,
    /// A file could not be read or written.
    Io,
    /// A rewrite rule broke a law: it changed a type, a pin or a result.
    Rule,
    /// Futhark or the C compiler is missing or failed.
    Toolchain,
    /// A program failed while running, such as on an index out of bounds.
    Runtime,
    /// The caller cancelled the work.
    Cancelled,
    /// Eggja broke one of its own invariants and stopped rather than miscompile.
    Internal,
}

/// A failure, with a message for the user that names the place and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The result of a fallible Eggja call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error, please report it: {message}"))
    }

    pub(crate) fn io(path: &Path, cause: &std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("{}: {cause}", path.display()))
    }

    /// Prefixes the message with where the failure happened.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

/// Returns an [`Error`] of the given kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)*)))
    };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid(format!($($message)*)));
        }
    };
}

pub(crate) use {bail, ensure};
