//! The types of a model's inputs, with symbolic dimensions bound by options and by given tensors.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{proto, tensor};
use crate::Result;
use crate::error::bail;
use crate::import::LoadOptions;
use crate::import::inputs::Given;
use crate::ir::{Tensor, TensorType};

/// The first IR version in which an initializer need not be listed as an input.
pub(super) const OPTIONAL_INITIALIZER_INPUTS: i64 = 4;

/// An input of the program to be.
pub(super) struct Parameter<'m> {
    pub name: &'m str,
    pub ty: TensorType,
    pub given: Option<Tensor>,
    pub default: Option<&'m proto::Tensor>,
}

enum Extent {
    Fixed(usize),
    Named(String),
}

struct Declared<'m, 'o> {
    info: &'m proto::ValueInfo,
    extents: Option<Vec<Extent>>,
    given: Option<&'o Given>,
    default: Option<&'m proto::Tensor>,
}

/// The inputs. Each thing that leaves one's type open adds a line to `problems`.
pub(super) fn parameters<'m>(
    graph: &'m proto::Graph,
    ir_version: i64,
    options: &LoadOptions,
    problems: &mut Vec<String>,
) -> Result<Vec<Parameter<'m>>> {
    let declared = declarations(graph, ir_version, options)?;
    let mut dims = options.dims.clone();
    let mut names: Vec<&str> = declared.iter().flat_map(Declared::names).collect();
    names.sort_unstable();
    names.dedup();
    if let Some(stray) = dims.keys().find(|&dim| !names.iter().any(|name| name == dim || terms(name).any(|t| t == dim)))
    {
        let known = if names.is_empty() { "none".into() } else { format!("`{}`", names.join("`, `")) };
        bail!(Invalid, "`--dim {stray}` names no symbolic dimension of the inputs, which have {known}");
    }
    declared.iter().try_for_each(|input| input.bind(&mut dims))?;
    let mut unbound: IndexMap<&str, Vec<&str>> = IndexMap::new();
    let mut parameters = Vec::new();
    for input in &declared {
        let (name, given) = (input.info.name.as_str(), input.given.map(|given| given.tensor.clone()));
        let code = input.default.map_or(input.code(), |stored| stored.data_type);
        let ty = match (&given, input.default, &input.extents) {
            (Some(given), ..) => given.ty().clone(),
            (_, None, extents) if code == 0 || extents.is_none() => {
                if !input.info.is_container() {
                    problems.push(format!(
                        "input `{name}` has no declared type or shape: give it a value with `--inputs DIR`"
                    ));
                }
                continue;
            }
            (_, default, extents) => {
                let stored = |axis: usize| usize::try_from(*default?.dims.get(axis)?).ok();
                let mut shape = Vec::new();
                for (axis, extent) in extents.iter().flatten().enumerate() {
                    match extent {
                        Extent::Fixed(extent) => shape.push(*extent),
                        Extent::Named(dim) => match lookup(dim, &dims).or_else(|| stored(axis)) {
                            Some(extent) => shape.push(extent),
                            None => unbound.entry(dim).or_default().push(name),
                        },
                    }
                }
                if extents.is_none() {
                    shape.extend((0..).map_while(stored));
                }
                // The survey has reported an element type that is not supported.
                let Ok(dtype) = tensor::dtype(code.into()) else { continue };
                TensorType::new(dtype, shape).map_err(|error| error.at(format_args!("input `{name}`")))?
            }
        };
        parameters.push(Parameter { name, ty, given, default: input.default });
    }
    problems.extend(unbound.into_iter().map(|(dim, mut inputs)| {
        inputs.dedup();
        let plain = dim.chars().all(|c| c.is_alphanumeric() || "_.:/-".contains(c));
        let flag = if plain { format!("--dim {dim}=N") } else { format!("--dim '{dim}=N'") };
        format!(
            "unbound dimension `{dim}` (input `{}`): set it with `{flag}`, or give `--inputs DIR`",
            inputs.join("`, `")
        )
    }));
    Ok(parameters)
}

fn declarations<'m, 'o>(
    graph: &'m proto::Graph,
    ir_version: i64,
    options: &'o LoadOptions,
) -> Result<Vec<Declared<'m, 'o>>> {
    let mut stored: FxHashMap<&str, &proto::Tensor> = graph.initializers.iter().map(|t| (t.name.as_str(), t)).collect();
    let names: Vec<_> = graph.inputs.iter().map(|info| (&*info.name, stored.contains_key(&*info.name))).collect();
    let mut declared = Vec::new();
    for (info, given) in graph.inputs.iter().zip(options.inputs.assign(&names)) {
        let default = stored.remove(&*info.name);
        // Old models had to list every weight as an input, and would lose all that constants gain.
        if default.is_some() && given.is_none() && ir_version < OPTIONAL_INITIALIZER_INPUTS {
            continue;
        }
        let extent = |(axis, dim): (usize, &proto::Dim)| match dim.value.and_then(|value| value.try_into().ok()) {
            Some(extent) => Extent::Fixed(extent),
            None if is_unnamed(dim) => Extent::Named(format!("{}.{axis}", info.name)),
            None => Extent::Named(dim.name.clone()),
        };
        let extents = info.dims().map(|dims| dims.iter().enumerate().map(extent).collect());
        declared.push(Declared { info, extents, given, default });
    }
    if let Some(name) = stored.into_keys().filter(|name| options.inputs.get(name).is_some()).min() {
        bail!(Invalid, "`{name}` is a constant of the model, not an input, so `--inputs` cannot set it");
    }
    Ok(declared)
}

/// Whether a dimension has no name, or only one that exporters write for none.
pub(super) fn is_unnamed(dim: &proto::Dim) -> bool {
    matches!(&*dim.name, "" | "?" | "None" | "-1")
}

/// The parts of a name such as `past_length + length`, which exporters write for a sum.
fn terms(name: &str) -> impl Iterator<Item = &str> {
    name.split('+').map(str::trim)
}

fn lookup(name: &str, dims: &BTreeMap<String, usize>) -> Option<usize> {
    let add = |sum: usize, term: &str| sum.checked_add(dims.get(term).copied().or_else(|| term.parse().ok())?);
    dims.get(name).copied().or_else(|| terms(name).try_fold(0, add))
}

impl Declared<'_, '_> {
    fn code(&self) -> i32 {
        self.info.tensor().map_or(0, |declared| declared.data_type)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.extents.iter().flatten().filter_map(|extent| match extent {
            Extent::Named(name) => Some(name.as_str()),
            Extent::Fixed(_) => None,
        })
    }

    /// Checks the given tensor against the declaration, and binds the dimensions that it settles.
    fn bind(&self, dims: &mut BTreeMap<String, usize>) -> Result<()> {
        let Some(given) = self.given else { return Ok(()) };
        let dtype = tensor::dtype(self.code().into()).unwrap_or(given.tensor.dtype());
        let shape = given.tensor.shape();
        let fits = self.extents.as_ref().is_none_or(|extents| {
            extents.len() == shape.len()
                && extents.iter().zip(shape).all(|(extent, &actual)| match extent {
                    Extent::Fixed(extent) => *extent == actual,
                    Extent::Named(name) => *dims.entry(name.clone()).or_insert(actual) == actual,
                })
        });
        if fits && dtype == given.tensor.dtype() {
            return Ok(());
        }
        let show = |extent: &Extent| match extent {
            Extent::Fixed(extent) => extent.to_string(),
            Extent::Named(name) => dims.get(name).map_or(name.clone(), |extent| format!("{name}={extent}")),
        };
        let shape = self.extents.as_ref().map(|all| format!("[{}]", Vec::from_iter(all.iter().map(show)).join(", ")));
        Err(given.misfit(&self.info.name, format!("{dtype}{}", shape.unwrap_or_default())))
    }
}
