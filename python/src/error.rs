//! Eggja's errors as Python exceptions.

use eggja::{Error, ErrorKind};
use pyo3::PyErr;

mod classes {
    pyo3::import_exception!(eggja._errors, Error);
    pyo3::import_exception!(eggja._errors, InvalidArgument);
}

/// The exception for `error`.
pub fn raise(error: Error) -> PyErr {
    let arguments = (error.to_string(), format!("{:?}", error.kind()).to_lowercase());
    match error.kind() {
        ErrorKind::Invalid => classes::InvalidArgument::new_err(arguments),
        _ => classes::Error::new_err(arguments),
    }
}

/// The exception for an argument that is wrong in the way that `message` says.
pub fn invalid(message: String) -> PyErr {
    raise(Error::new(ErrorKind::Invalid, message))
}
