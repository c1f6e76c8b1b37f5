//! The top-level forms: `dim`, `input`, `weight`, `let` and `output`.
//!
//! A dimension's extent or range comes from the options, or else from its own range, or else from a given input's
//! shape, or else from its default.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::call::Call;
use super::expression::let_names;
use super::number::Number;
use super::scope::{Scope, Term, dtype, flag, name};
use super::{Parsed, Placed, data};
use crate::error::bail;
use crate::import::LoadOptions;
use crate::import::inputs::Given;
use crate::import::sexp::{Diagnostic, Form};
use crate::{Builder, Input, Program, Result, Size, TensorType};

pub(super) const INPUT_USAGE: &str = "input NAME DTYPE SHAPE :donate FLAG :default DATA :fixed DATA";
const DECLARATIONS: [&str; 5] = ["dim", "input", "weight", "let", "output"];

pub(super) struct Reader<'a> {
    builder: Builder,
    scope: Scope<'a>,
    folder: &'a Path,
    options: &'a LoadOptions,
    given: FxHashMap<&'a str, &'a Given>,
    /// The extents that the options and the given inputs settle.
    extents: BTreeMap<&'a str, usize>,
    /// The dimensions met so far.
    dims: BTreeSet<&'a str>,
}

impl<'a> Reader<'a> {
    /// Looks ahead at the inputs in `forms`, since a dimension is declared before the input that settles it.
    pub fn new(forms: &'a [Form], folder: &'a Path, options: &'a LoadOptions) -> Self {
        let (mut computed, mut names, mut shapes) = (FxHashSet::default(), Vec::new(), Vec::new());
        for form in forms {
            if let Some(("let", [pattern, ..])) = form.call() {
                computed.extend(let_names(pattern).unwrap_or_default());
            } else if let Some(("input", _)) = form.call()
                && let Ok(call) = Call::new(form, INPUT_USAGE)
                && let Ok(input) = name(call.attributes[0])
            {
                let dim = |extent| name(extent).ok().filter(|name| !computed.contains(name));
                names.push((input, call.keyword(":default").is_some()));
                shapes.push(Vec::from_iter(call.attributes[2].array().unwrap_or_default().iter().map(dim)));
            }
        }
        let mut extents: BTreeMap<&str, usize> = options.dims.iter().map(|(dim, &extent)| (&**dim, extent)).collect();
        let mut given = FxHashMap::default();
        for ((&(input, _), shape), value) in names.iter().zip(shapes).zip(options.inputs.assign(&names)) {
            let Some(value) = value else { continue };
            given.insert(input, value);
            for (dim, &extent) in shape.into_iter().zip(value.tensor.shape()) {
                dim.map(|dim| extents.entry(dim).or_insert(extent));
            }
        }
        Self {
            builder: Builder::new(),
            scope: Scope::default(),
            folder,
            options,
            given,
            extents,
            dims: BTreeSet::new(),
        }
    }

    /// Reads one form. If that fails, the names it would have bound are marked, so their uses are not errors too.
    pub fn declare(&mut self, form: &'a Form) -> Parsed<()> {
        let (head, rest) = form.call().unwrap_or_default();
        let mark = self.scope.mark();
        let result = match head {
            "dim" => self.dim(form),
            "input" => self.input(form),
            "weight" => self.weight(form),
            "let" => self.scope.define(&mut self.builder, form).inspect_err(|_| self.scope.restore(mark)),
            "output" => return self.output(form).inspect_err(|_| self.scope.restore(mark)),
            _ => {
                let expected = form.error("expected `(dim …)`, `(input …)`, `(weight …)`, `(let …)` or `(output …)`");
                Err(expected.suggest(head, DECLARATIONS).into())
            }
        };
        if let (Err(_), Some(pattern)) = (&result, rest.first()) {
            let_names(pattern).unwrap_or_default().into_iter().for_each(|name| self.scope.bind(name, None));
        }
        result
    }

    pub fn finish(self) -> Result<Program> {
        if let Some(stray) =
            self.options.dims.keys().chain(self.options.ranges.keys()).find(|dim| !self.dims.contains(dim.as_str()))
        {
            let known = Vec::from_iter(self.dims.iter().map(|dim| format!("`{dim}`"))).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            bail!(Invalid, "`--dim {stray}` names no dimension of the program, which has {known}");
        }
        self.builder.finish()
    }

    fn dim(&mut self, form: &'a Form) -> Parsed<()> {
        let bare = form.list().is_some_and(|items| items.len() == 2);
        let words = Call::new(form, if bare { "dim NAME" } else { "dim NAME DEFAULT" })?.attributes;
        let (dim, range) = (name(words[0])?, words.get(1).and_then(|word| range(word)));
        let default = words.get(1).filter(|_| range.is_none()).map(|default| self.scope.size(default)).transpose()?;
        if self.dims.contains(dim) {
            return Err(words[0].error(format!("`{dim}` is a dimension already")).into());
        }
        if self.bind_dim(dim, default, range).placed(form)? { Ok(()) } else { Err(unbound(words[0], &[dim]).into()) }
    }

    /// Whether the dimension has an extent or a range.
    fn bind_dim(&mut self, dim: &'a str, default: Option<usize>, range: Option<RangeInclusive<usize>>) -> Result<bool> {
        self.dims.insert(dim);
        let range = self.options.ranges.get(dim).cloned().or(range.filter(|_| !self.options.dims.contains_key(dim)));
        let size = match range {
            Some(range) => Some(self.builder.dim(dim, range)?),
            None => self.extents.get(dim).copied().or(default).map(Size::from),
        };
        let term =
            |size: &Size| size.constant().map_or(Term::Size(size.clone()), |n| Term::Number(Number::Whole(n.into())));
        self.scope.bind(dim, size.as_ref().map(term));
        Ok(size.is_some())
    }

    fn ty(&self, call: &Call) -> Parsed<TensorType> {
        TensorType::new(dtype(call.attributes[1])?, self.scope.sizes(call.attributes[2])?).placed(call.attributes[2])
    }

    fn input(&mut self, form: &'a Form) -> Parsed<()> {
        let call = Call::new(form, INPUT_USAGE)?;
        let (input, shape) = (name(call.attributes[0])?, call.attributes[2]);
        let mut new = Vec::from_iter(shape.array().unwrap_or_default().iter().filter_map(|extent| name(extent).ok()));
        new.retain(|dim| !self.scope.has(dim) && !self.bind_dim(dim, None, None).unwrap_or(false));
        if !new.is_empty() {
            return Err(unbound(shape, &new).into());
        }
        let sizes = self.scope.extents(shape)?;
        let ty =
            TensorType::new(dtype(call.attributes[1])?, Vec::from_iter(sizes.iter().map(Size::most))).placed(shape)?;
        let declared = Input { ranged: sizes.iter().map(Size::is_ranged).collect(), ..Input::new(input, ty.clone()) };
        if let Some(given) = self.given.get(input).filter(|given| !declared.admits(given.tensor.ty())) {
            return Err(given.misfit(input, &ty)).placed(form);
        }
        let data = |keyword| call.keyword(keyword).map(|form| data::tensor(&self.scope, form, &ty, self.folder));
        let (default, fixed) = (data(":default").transpose()?, data(":fixed").transpose()?);
        let donated = call.or(":donate", false, flag)?;
        let value = self.builder.sized_input(input, ty.dtype, &sizes).placed(call.attributes[0])?;
        if let Some(declared) = self.builder.inputs_mut().last_mut() {
            (declared.donated, declared.default, declared.fixed) = (donated, default, fixed);
        }
        self.scope.bind(input, Some(Term::Tensor(value)));
        Ok(())
    }

    fn weight(&mut self, form: &'a Form) -> Parsed<()> {
        let call = Call::new(form, "weight NAME DTYPE SHAPE DATA")?;
        let weight = name(call.attributes[0])?;
        let tensor = data::tensor(&self.scope, call.attributes[3], &self.ty(&call)?, self.folder)?;
        let value = self.builder.weight(tensor).placed(form)?;
        self.scope.bind_named(&mut self.builder, weight, Term::Tensor(value));
        Ok(())
    }

    /// `(output NAME value)`, or `(output NAME)` for the value of that name.
    fn output(&mut self, form: &'a Form) -> Parsed<()> {
        let bare = form.list().is_some_and(|items| items.len() == 2);
        let call = Call::new(form, if bare { "output NAME" } else { "output NAME value" })?;
        let output = name(call.attributes[0]).map_err(|error| error.map(|e| e.help("write `(output NAME value)`")))?;
        let value = self.scope.tensor(&mut self.builder, call.operands.first().unwrap_or(&call.attributes[0]), None)?;
        self.builder.output(output, value).placed(form)
    }
}

/// The range that `form` is, if it is one such as `1..64`.
pub(super) fn range(form: &Form) -> Option<RangeInclusive<usize>> {
    let (low, high) = form.atom()?.split_once("..")?;
    Some(low.parse().ok()?..=high.parse().ok()?)
}

fn unbound(form: &Form, dims: &[&str]) -> Diagnostic {
    let flags = Vec::from_iter(dims.iter().map(|dim| format!("--dim {dim}=N"))).join(" ");
    form.error(format!("unbound dimension `{}`", dims.join("`, `")))
        .help(format!("pass `{flags}` or `--inputs DIR`, or declare a default such as `(dim {} 64)`", dims[0]))
}
