//! A model's inputs as those of a program, with symbolic dimensions bound by options and given tensors.
//!
//! An axis takes its extent from its tensor or from `--dim INPUT.AXIS`, and only otherwise from its
//! name, since exporters reuse a name such as `sequence` for axes of different lengths.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::proto::{self, Container};
use super::{item, tensor};
use crate::error::{bail, ensure};
use crate::import::LoadOptions;
use crate::import::inputs::Given;
use crate::import::outline::{Extent, Port};
use crate::ir::sizes::fixed;
use crate::ir::{Size, Tensor, TensorType};
use crate::{Error, ErrorKind, Result};

/// The first IR version in which an initializer need not be listed as an input.
const OPTIONAL_INITIALIZER_INPUTS: i64 = 4;

#[derive(Default)]
pub(super) struct Signature<'m> {
    pub parameters: Vec<Parameter<'m>>,
    /// The program's inputs as the model declares them, those whose type is open included.
    pub ports: Vec<Port>,
    /// What each input of the model is made of.
    pub bindings: Vec<(&'m str, Binding)>,
    /// One line for each thing that leaves an input's type open.
    pub open: Vec<String>,
}

/// An input of the program to be.
pub(super) struct Parameter<'m> {
    pub name: String,
    /// A ranged axis has its greatest length here.
    pub ty: TensorType,
    pub shape: Vec<Size>,
    pub given: Option<Tensor>,
    pub default: Option<&'m proto::Tensor>,
}

/// An input of the model, by the numbers of its parameters.
pub(super) enum Binding {
    Tensor(usize),
    Sequence(Range<usize>),
    /// An empty optional.
    Absent,
    /// Its type is open.
    Open,
    /// No program can take it, which matters only if the model uses it.
    Unusable(Error),
}

/// One tensor as the model declares it: an input, or an element of one that is a sequence.
struct Declared<'m, 'o> {
    name: String,
    ty: Option<&'m proto::TensorType>,
    given: Option<&'o Given>,
    default: Option<&'m proto::Tensor>,
}

struct Axis<'m> {
    /// `INPUT.AXIS`.
    key: String,
    fixed: Option<usize>,
    /// The symbolic name.
    symbol: Option<&'m str>,
}

/// The extents that the user has stated, and that tensors imply.
struct Extents<'a> {
    stated: &'a BTreeMap<String, usize>,
    ranged: &'a BTreeMap<&'a str, Size>,
    /// For each symbol, the extents that its axes have been given one by one.
    seen: BTreeMap<&'a str, BTreeSet<usize>>,
}

/// `ranged` has the size of each dimension that `options` give a range.
pub(super) fn read<'m>(
    graph: &'m proto::Graph,
    ir_version: i64,
    options: &LoadOptions,
    ranged: &BTreeMap<&str, Size>,
) -> Result<Signature<'m>> {
    let mut stored: FxHashMap<&str, &proto::Tensor> = graph.initializers.iter().map(|t| (t.name.as_str(), t)).collect();
    let (mut declared, mut inputs) = (Vec::new(), Vec::new());
    for info in &graph.inputs {
        let binding = declare(info, stored.remove(&*info.name), options, &mut declared);
        inputs.push((info.name.as_str(), binding));
    }
    if let Some(name) = stored.into_keys().filter(|name| options.inputs.get(name).is_some()).min() {
        bail!(Invalid, "`{name}` is a constant of the model, not an input, so `--inputs` cannot set it");
    }
    let assigned = options.inputs.assign(&Vec::from_iter(declared.iter().map(|d| (&*d.name, d.default.is_some()))));
    declared.iter_mut().zip(assigned).for_each(|(input, given)| input.given = given);
    check_dim_names(graph, &declared, options)?;
    let extents = Extents::new(&declared, options, ranged);
    declared.iter().try_for_each(|input| input.check(&extents))?;

    let (mut signature, mut unbound) = (Signature::default(), IndexMap::new());
    for (name, binding) in inputs {
        let first = signature.parameters.len();
        let (own, mut binding) = match binding {
            Binding::Tensor(at) => (&declared[at..=at], Binding::Tensor(first)),
            Binding::Sequence(all) => (&declared[all.clone()], Binding::Sequence(first..first + all.len())),
            other => (&[][..], other),
        };
        // Old models had to list every weight as an input, and would lose all that constants gain.
        let is_old = ir_version < OPTIONAL_INITIALIZER_INPUTS;
        if is_old && own.iter().any(|d| d.default.is_some() && d.given.is_none()) {
            continue;
        }
        for input in own {
            if let Some(failed) = input.add_to(&mut signature, &extents, &mut unbound)? {
                binding = failed;
            }
            if !matches!(binding, Binding::Unusable(_)) {
                signature.ports.push(Port { optional: input.default.is_some() && !is_old, ..input.port(options) });
            }
        }
        signature.bindings.push((name, binding));
    }
    for (dim, inputs) in unbound {
        let flag = shlex::try_quote(&dim).map_or(dim.clone(), String::from);
        let more = if inputs.len() > 1 { format!(" and {} more", inputs.len() - 1) } else { String::new() };
        signature.open.push(format!(
            "unbound dimension `{dim}` (input `{}`{more}): set it with `--dim {flag}=N`, or give `--inputs DIR`",
            inputs[0]
        ));
    }
    Ok(signature)
}

/// Adds the tensors of the input `info` to `declared`, and gives their places there.
fn declare<'m>(
    info: &'m proto::ValueInfo,
    default: Option<&'m proto::Tensor>,
    options: &LoadOptions,
    declared: &mut Vec<Declared<'m, '_>>,
) -> Binding {
    let container = |ty: Option<&'m proto::Type>| ty.and_then(|ty| ty.container.as_ref());
    let (name, first, mut ty) = (&info.name, declared.len(), info.ty.as_ref());
    let length = options.dims.get(&format!("{name}.length")).copied();
    if let Some(Container::Optional(element)) = container(ty) {
        if length == Some(0) {
            return Binding::Absent;
        }
        ty = element.ty.as_ref();
    }
    match container(ty) {
        None => {
            declared.push(Declared {
                name: name.clone(),
                ty: ty.and_then(|ty| ty.tensor.as_ref()),
                given: None,
                default,
            });
            Binding::Tensor(first)
        }
        Some(Container::Sequence(element)) if container(element.ty.as_ref()).is_none() => {
            let given = (0..).take_while(|at| options.inputs.get(&format!("{name}.{at}")).is_some()).count();
            let refusal = match length.unwrap_or(given) {
                0 if length.is_none() => Error::invalid(format!(
                    "the sequence's length is unknown: set it with `--dim {name}.length=N`, or give `--inputs DIR` \
                     with `{name}.0.npy` and so on"
                )),
                length if length < given => Error::invalid(format!("its length is {length}, but {given} are given")),
                length => {
                    if let Err(error) = item::check_length(length) {
                        return Binding::Unusable(error);
                    }
                    let ty = element.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
                    let one = |at| Declared { name: format!("{name}.{at}"), ty, given: None, default: None };
                    declared.extend((0..length).map(one));
                    return Binding::Sequence(first..declared.len());
                }
            };
            Binding::Unusable(refusal)
        }
        Some(_) => Binding::Unusable(Error::new(
            ErrorKind::Unsupported,
            "maps, sparse tensors and nested sequences are not supported; export the model with dense tensors",
        )),
    }
}

/// Refuses a `--dim` that names nothing, as it is likely misspelt.
fn check_dim_names(graph: &proto::Graph, declared: &[Declared], options: &LoadOptions) -> Result<()> {
    let axes: Vec<Axis> = declared.iter().flat_map(Declared::axes).collect();
    let containers = graph.inputs.iter().filter(|info| info.ty.as_ref().is_some_and(|ty| ty.container.is_some()));
    let mut names: BTreeSet<String> = containers.map(|info| format!("{}.length", info.name)).collect();
    names.extend(axes.iter().filter(|axis| axis.fixed.is_none()).map(|axis| axis.symbol.unwrap_or(&axis.key).into()));
    for dim in options.dims.keys().chain(options.ranges.keys()) {
        if !axes.iter().any(|axis| axis.key == *dim) && !names.iter().any(|n| n == dim || terms(n).any(|t| t == dim)) {
            let known =
                if names.is_empty() { "none".into() } else { format!("`{}`", Vec::from_iter(names).join("`, `")) };
            bail!(Invalid, "`--dim {dim}` names no symbolic dimension of the inputs, which have {known}");
        }
    }
    Ok(())
}

/// Whether a dimension has no name, or only one that exporters write for none.
pub(super) fn is_unnamed(dim: &proto::Dim) -> bool {
    matches!(&*dim.name, "" | "?" | "None" | "-1")
}

/// The parts of a name such as `past_length + length`, which exporters write for a sum.
fn terms(name: &str) -> impl Iterator<Item = &str> {
    name.split('+').map(str::trim)
}

impl<'a> Extents<'a> {
    fn new(declared: &[Declared<'a, '_>], options: &'a LoadOptions, ranged: &'a BTreeMap<&'a str, Size>) -> Self {
        let mut seen: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
        for input in declared {
            let axes = input.axes();
            let shape = input.given.map(|given| given.tensor.shape()).filter(|shape| shape.len() == axes.len());
            for (number, axis) in axes.iter().enumerate() {
                let extent = options.dims.get(&axis.key).copied().or(shape.map(|shape| shape[number]));
                if let (Some(symbol), Some(extent)) = (axis.symbol, extent) {
                    seen.entry(symbol).or_default().insert(extent);
                }
            }
        }
        Self { stated: &options.dims, ranged, seen }
    }

    /// The extent that `symbol` was stated to have, or else that all its known axes share.
    fn single(&self, symbol: &str) -> Option<usize> {
        let shared = self.seen.get(symbol).filter(|seen| seen.len() == 1).and_then(BTreeSet::first);
        self.stated.get(symbol).or(shared).copied()
    }

    /// The extent of an axis of an input that has no tensor.
    fn of(&self, axis: &Axis) -> Option<usize> {
        let add = |sum: usize, term: &str| sum.checked_add(self.single(term).or_else(|| term.parse().ok())?);
        let named = || self.single(axis.symbol?).or_else(|| terms(axis.symbol?).try_fold(0, add));
        axis.fixed.or(self.stated.get(&axis.key).copied()).or_else(named)
    }

    /// The size of an axis that has a range, by its own name, its symbol's, or those that its symbol adds up.
    fn range(&self, axis: &Axis) -> Option<Size> {
        if axis.fixed.is_some() || self.stated.contains_key(&axis.key) {
            return None;
        }
        let named = |name: &str| self.ranged.get(name).cloned();
        let add = |sum: Size, term: &str| {
            sum.plus(&named(term).or_else(|| self.single(term).or_else(|| term.parse().ok()).map(Size::from))?)
        };
        let symbol = axis.symbol.filter(|symbol| !self.stated.contains_key(*symbol));
        let size = named(&axis.key).or_else(|| named(symbol?)).or_else(|| terms(symbol?).try_fold(0.into(), add));
        size.filter(Size::is_ranged)
    }

    /// Whether a tensor may have this `extent`. It overrides a `--dim NAME` that some other axis follows.
    fn allow(&self, axis: &Axis, extent: usize) -> bool {
        let followed = |symbol| self.stated.get(symbol).is_none_or(|stated| self.seen[symbol].contains(stated));
        match axis.fixed.or(self.stated.get(&axis.key).copied()) {
            Some(own) => own == extent,
            None => axis.symbol.is_none_or(followed),
        }
    }
}

impl<'m> Declared<'m, '_> {
    fn code(&self) -> i32 {
        self.default.map_or(self.ty.map_or(0, |ty| ty.data_type), |stored| stored.data_type)
    }

    fn dims(&self) -> Option<&'m [proto::Dim]> {
        self.ty?.dims()
    }

    fn axes(&self) -> Vec<Axis<'m>> {
        let axis = |(number, dim): (usize, &'m proto::Dim)| {
            let fixed = dim.value.and_then(|value| value.try_into().ok());
            let named = fixed.is_none() && !is_unnamed(dim);
            Axis { key: format!("{}.{number}", self.name), fixed, symbol: named.then_some(&*dim.name) }
        };
        self.dims().unwrap_or_default().iter().enumerate().map(axis).collect()
    }

    fn port(&self, options: &LoadOptions) -> Port {
        let extent = |axis: Axis| match axis.fixed.or(options.dims.get(&axis.key).copied()) {
            Some(extent) => Extent::Fixed(extent),
            None => Extent::Named(axis.symbol.map_or(axis.key, String::from)),
        };
        let shape = self.dims().map(|_| self.axes().into_iter().map(extent).collect());
        Port::new(&self.name, tensor::dtype(self.code().into()).ok(), shape)
    }

    /// Checks the stated extents and the given tensor against the declaration.
    fn check(&self, extents: &Extents) -> Result<()> {
        let axes = self.axes();
        for axis in &axes {
            if let (Some(fixed), true) = (axis.fixed, extents.ranged.contains_key(&*axis.key)) {
                bail!(Invalid, "`--dim {}` is a range, but the model fixes that axis at {fixed}", axis.key);
            }
            if let (Some(fixed), Some(&stated)) = (axis.fixed, extents.stated.get(&axis.key)) {
                ensure!(fixed == stated, "`--dim {}` is {stated}, but the model fixes that axis at {fixed}", axis.key);
            }
        }
        let Some(given) = self.given else { return Ok(()) };
        let (dtype, shape) = (tensor::dtype(self.code().into()).unwrap_or(given.tensor.dtype()), given.tensor.shape());
        let fits = axes.len() == shape.len() && axes.iter().zip(shape).all(|(axis, &n)| extents.allow(axis, n));
        if (fits || self.dims().is_none()) && dtype == given.tensor.dtype() {
            return Ok(());
        }
        let show = |axis: &Axis| match (axis.fixed, axis.symbol.unwrap_or(&axis.key), extents.of(axis)) {
            (Some(fixed), ..) => fixed.to_string(),
            (None, name, Some(extent)) => format!("{name}={extent}"),
            (None, name, None) => name.into(),
        };
        let shape = self.dims().map(|_| format!("[{}]", Vec::from_iter(axes.iter().map(show)).join(", ")));
        Err(given.misfit(&self.name, format!("{dtype}{}", shape.unwrap_or_default())))
    }

    /// Adds this tensor's parameter, or gives the binding of an input that cannot have one. `unbound`
    /// gathers the inputs that lack each dimension.
    fn add_to(
        &self,
        signature: &mut Signature<'m>,
        extents: &Extents,
        unbound: &mut IndexMap<String, Vec<String>>,
    ) -> Result<Option<Binding>> {
        let (name, default, given) = (self.name.clone(), self.default, self.given.map(|given| given.tensor.clone()));
        let dtype = match (tensor::dtype(self.code().into()), &given) {
            (Err(error), _) if self.code() != 0 => return Ok(Some(Binding::Unusable(error))),
            (_, Some(tensor)) => {
                let mut shape = fixed(tensor.shape());
                for (size, axis) in shape.iter_mut().zip(self.axes()) {
                    *size = extents.range(&axis).unwrap_or(size.clone());
                }
                let (ty, given) = (tensor.ty().clone(), given.filter(|_| !shape.iter().any(Size::is_ranged)));
                signature.parameters.push(Parameter { name, ty, shape, given, default });
                return Ok(None);
            }
            (Ok(dtype), None) if self.dims().is_some() || default.is_some() => dtype,
            _ => {
                let line = format!("input `{name}` has no declared type or shape: give it a value with `--inputs DIR`");
                signature.open.push(line);
                return Ok(Some(Binding::Open));
            }
        };
        let stored = |axis: usize| usize::try_from(*default?.dims.get(axis)?).ok();
        let (axes, mut shape) = (self.axes(), Vec::new());
        for (number, axis) in axes.iter().enumerate() {
            if let Some(extent) =
                extents.range(axis).or_else(|| extents.of(axis).or_else(|| stored(number)).map(Size::from))
            {
                shape.push(extent);
                continue;
            }
            // A name that already has several extents says nothing about this axis.
            let symbol = axis.symbol.filter(|symbol| !extents.seen.contains_key(symbol));
            let inputs = unbound.entry(symbol.unwrap_or(&axis.key).into()).or_default();
            if inputs.last() != Some(&name) {
                inputs.push(name.clone());
            }
        }
        if shape.len() < axes.len() {
            return Ok(Some(Binding::Open));
        }
        if self.dims().is_none() {
            shape.extend((0..).map_while(stored).map(Size::from));
        }
        let ty = TensorType::new(dtype, Vec::from_iter(shape.iter().map(Size::most)));
        let ty = ty.map_err(|error| error.at(format_args!("input `{name}`")))?;
        signature.parameters.push(Parameter { name, ty, shape, given, default });
        Ok(None)
    }
}
