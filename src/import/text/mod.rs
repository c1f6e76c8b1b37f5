//! Programs as `.eggja` text: S-expressions with `let`, comments and sugar.
//!
//! [`parse`] reads it, and a [`Program`]'s `Display` writes it. `docs/program-format.md` is the reference.

mod call;
mod data;
mod declaration;
mod expression;
mod number;
mod operators;
mod outline;
mod print;
mod scope;

use std::path::Path;

pub(super) use outline::outline;

use super::LoadOptions;
use super::sexp::{Diagnostic, Form, Source};
use crate::{Program, Result};

/// Reading stops after this many errors.
const MAX_ERRORS: usize = 100;

/// The error is `None` where it only follows from one that is already reported.
type Parsed<T> = Result<T, Option<Diagnostic>>;

/// Puts a library error at a place in the text.
trait Placed<T> {
    fn placed(self, form: &Form) -> Parsed<T>;
}

impl<T> Placed<T> for Result<T> {
    fn placed(self, form: &Form) -> Parsed<T> {
        self.map_err(|error| Some(Diagnostic::from_error(form.span, &error)))
    }
}

/// Reads the program in `source`. Errors name `file_name`, and weights' files are looked for beside it.
///
/// All the errors come at once, each with its line and column.
///
/// ```
/// use eggja::import::{LoadOptions, text};
///
/// let source = "(dim n 4) (input x f32 [n 8]) (output y (softmax (mul x 0.5)))";
/// let program = text::parse(source, "half.eggja", &LoadOptions::default())?;
/// assert_eq!(program.inputs()[0].ty.shape, [4, 8]);
/// assert!(program.to_string().contains("(mul x 0.5)"));
/// # Ok::<(), eggja::Error>(())
/// ```
pub fn parse(source: &str, file_name: impl AsRef<Path>, options: &LoadOptions) -> Result<Program> {
    let (path, options) = (file_name.as_ref(), &options.settled()?);
    let source = Source { name: &path.to_string_lossy(), text: source };
    let forms = source.read()?;
    let mut reader = declaration::Reader::new(&forms, super::folder_of(path), options);
    let errors: Vec<Diagnostic> =
        forms.iter().filter_map(|form| reader.declare(form).err()?).take(MAX_ERRORS).collect();
    if !errors.is_empty() {
        return Err(source.error(errors));
    }
    reader.finish().and_then(|program| super::donate(program, options)).map_err(|error| error.at(source.name))
}

/// Whether programs have an operator called `name`.
pub(crate) fn is_operator(name: &str) -> bool {
    operators::usage(name).is_some()
}

/// Whether the file at `path`, which holds `bytes`, is meant as text.
pub(super) fn is_text(path: &Path, bytes: &[u8]) -> bool {
    let named = |extension| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
    let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    named("eggja") || (!named("onnx") && matches!(start, [b'(' | b';', ..]))
}
