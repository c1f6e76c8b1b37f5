//! Reading ONNX models.
//!
//! A model is decoded, given input types, and then expanded node by node into the primitives.
//! Shapes follow from the inputs alone: the model's annotations of other values are not relied on.

mod control;
mod failure;
mod graph;
mod item;
mod node;
mod ops;
mod order;
mod outline;
mod proto;
mod ranged;
mod signature;
mod small;
mod survey;
mod tensor;

use std::path::Path;

use bytes::Bytes;
use prost::Message;

pub(super) use outline::outline;
pub(super) use tensor::read_tensor;

use self::graph::{Context, Functions};
use self::item::Item;
use self::ranged::{Attempt, Dims};
use self::signature::{Binding, Parameter};
use super::{LoadOptions, files};
use crate::error::{bail, ensure};
use crate::ir::limits::MAX_NESTING;
use crate::ir::{Builder, Program};
use crate::{Error, Result};

/// The program of the model in `bytes`, which came from `file`.
pub(super) fn import(bytes: Bytes, file: Option<&Path>, options: &LoadOptions) -> Result<Program> {
    let (model, graph) = decode(bytes)?;
    survey::check_size(&graph, &Functions::new(&model.functions)?)?;
    let options = &options.settled()?;
    let attempt = |dims: &Dims| {
        let (mut b, mut places) = (Builder::new(), Vec::new());
        let built = build(&mut b, (&model, &graph), file, options, dims, &mut places);
        Attempt { mismatch: b.mismatch.take(), places, outcome: built.and_then(|()| b.finish()) }
    };
    if options.ranges.is_empty() { attempt(&Dims::default()).outcome } else { ranged::import(&graph, options, attempt) }
}

/// Builds the model in `b`, and notes in `places` where the operations of each node start.
fn build(
    b: &mut Builder,
    (model, graph): (&proto::Model, &proto::Graph),
    file: Option<&Path>,
    options: &LoadOptions,
    dims: &Dims,
    places: &mut Vec<(usize, String)>,
) -> Result<()> {
    let functions = Functions::new(&model.functions)?;
    let signature = signature::read(graph, model.ir_version, options, &dims.declare(b)?)?;
    let (mut parameters, mut values) = (Vec::new(), Vec::new());
    for Parameter { name, ty, shape, given, default } in signature.parameters {
        let default = default.map(|stored| tensor::decode(stored, file)).transpose();
        let default = default.map_err(|error| error.at(format_args!("initializer `{name}`")))?;
        if let (None, Some(default)) = (&given, &default) {
            ensure!(*default.ty() == ty, "input `{name}` is {ty}, but its initializer is {}", default.ty());
        }
        parameters.push(b.sized_input(&name, ty.dtype, &shape)?);
        b.inputs_mut()[values.len()].default = default.clone().filter(|default| *default.ty() == ty);
        values.push(given.or(default));
    }
    let mut context = Context::new(file, functions, values, graph::opset(&model.opsets)?);
    let mut inputs = Vec::new();
    for (name, binding) in signature.bindings {
        let item = match binding {
            Binding::Tensor(number) => Item::Tensor(parameters[number]),
            Binding::Sequence(numbers) => Item::Sequence(parameters[numbers].into()),
            Binding::Absent => Item::Absent,
            Binding::Open => Item::Failed(context.failures.add(None, Vec::new(), false)),
            Binding::Unusable(error) => context.failed(error, format!("input `{name}`")),
        };
        inputs.push((name, item));
    }
    let results = context.graph(b, graph, inputs, |_| true)?;
    *places = std::mem::take(&mut context.places);
    let failures: Vec<_> = results.iter().filter_map(Item::failure).collect();
    if !failures.is_empty() || !signature.open.is_empty() {
        return Err(context.failures.refusal(signature.open, failures));
    }
    for (output, item) in graph.outputs.iter().zip(results) {
        declare_output(b, output, item)?;
    }
    Ok(())
}

/// A sequence becomes an output for each element, and an empty optional none.
fn declare_output(b: &mut Builder, output: &proto::ValueInfo, item: Item) -> Result<()> {
    let name = &output.name;
    if let Item::Tensor(value) = item {
        let actual = b.ty(value)?.dtype;
        let declared = output.tensor().and_then(|declared| tensor::dtype(declared.data_type.into()).ok());
        let declared = declared.unwrap_or(actual);
        ensure!(declared == actual, "output `{name}` is declared {declared}, but comes out as {actual}");
        return b.output(name, value);
    }
    let fits = output.tensor().is_none() && !name.is_empty();
    ensure!(fits, "output `{name}` is declared a tensor, but comes out as {}", item.form());
    item.tensors().iter().enumerate().try_for_each(|(number, &value)| b.output(&format!("{name}.{number}"), value))
}

/// The model, and its graph taken out of it, with all nodes in dependency order.
fn decode(bytes: Bytes) -> Result<(proto::Model, proto::Graph)> {
    let refuse = |cause: String| match (files::placeholder(&bytes), files::other_format(&bytes)) {
        (Some(cause), _) => Error::invalid(cause),
        (_, Some(format)) => Error::invalid(format!("this is not an ONNX model: it is {format}")),
        _ => Error::invalid(format!("the file is truncated, damaged or not an ONNX model: {cause}")),
    };
    let mut model = match proto::Model::decode(bytes.clone()) {
        Ok(model) => model,
        Err(cause) if cause.to_string().contains("recursion limit") => {
            bail!(Limit, "bodies are nested deeper than the limit of {MAX_NESTING}")
        }
        Err(cause) => return Err(refuse(cause.to_string())),
    };
    // A file cut between two fields decodes, and these two are the last that every model has.
    let mut graph = model.graph.take().ok_or_else(|| refuse("it has no graph".into()))?;
    if model.opsets.is_empty() {
        return Err(refuse("it names no opset".into()));
    }
    order::sort(&mut graph.nodes);
    model.functions.iter_mut().for_each(|function| order::sort(&mut function.nodes));
    Ok((model, graph))
}
