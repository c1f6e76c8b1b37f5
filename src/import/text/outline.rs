//! The outline of a program's text: its inputs and outputs, and the files that it reads.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::call::Call;
use super::declaration::{INPUT_USAGE, range};
use super::expression::let_names;
use super::scope::{dtype, flag, name};
use crate::import::LoadOptions;
use crate::import::outline::{Extent, Outline, Port};
use crate::import::sexp::{Form, Source};
use crate::{Dim, Result};

/// A form that is malformed is passed over, and reported when the program is loaded.
pub(in crate::import) fn outline(text: &str, path: &Path, options: &LoadOptions) -> Result<Outline> {
    let forms = Source { name: &path.to_string_lossy(), text }.read()?;
    let mut outline = Outline::default();
    let mut settled: FxHashSet<&str> = options.dims.keys().chain(options.ranges.keys()).map(String::as_str).collect();
    for form in &forms {
        match form.call() {
            Some(("dim", [dim, default])) => {
                let Ok(dim) = name(dim) else { continue };
                if settled.insert(dim) {
                    outline.ranges.extend(range(default).and_then(|range| Dim::new(dim, range).ok()));
                }
            }
            Some(("let", [pattern, ..])) => settled.extend(let_names(pattern).unwrap_or_default()),
            Some(("output", [output, ..])) => {
                outline.outputs.extend(name(output).map(|name| Port::new(name, None, None)))
            }
            Some(("input", _)) => outline.inputs.extend(input(form)),
            _ => {}
        }
        if let Some(("input" | "weight", rest)) = form.call() {
            for data in rest {
                if let Some(("file", [file])) = data.call() {
                    outline.files.extend(file.text().map(String::from));
                }
            }
        }
    }
    let names = Vec::from_iter(outline.inputs.iter().map(|port| (port.name.as_str(), port.optional)));
    let mut dims_left = Vec::new();
    for (port, given) in outline.inputs.iter().zip(options.inputs.assign(&names)) {
        for extent in port.shape.iter().flatten() {
            match (extent, given) {
                (Extent::Named(dim), Some(_)) => drop(settled.insert(dim)),
                (Extent::Named(dim), None) => dims_left.push(dim.as_str()),
                _ => {}
            }
        }
    }
    outline.is_bound = dims_left.iter().all(|dim| settled.contains(dim));
    Ok(outline)
}

fn input(form: &Form) -> Option<Port> {
    let call = Call::new(form, INPUT_USAGE).ok()?;
    let extent = |form: &Form| match (form.atom().and_then(|word| word.parse().ok()), name(form)) {
        (Some(extent), _) => Extent::Fixed(extent),
        (None, Ok(dim)) => Extent::Named(dim.into()),
        (None, Err(_)) => Extent::Unknown,
    };
    let shape = call.attributes[2].array().map(|extents| extents.iter().map(extent).collect());
    Some(Port {
        optional: call.keyword(":default").is_some(),
        donated: call.or(":donate", false, flag).ok()?,
        ..Port::new(name(call.attributes[0]).ok()?, dtype(call.attributes[1]).ok(), shape)
    })
}
