//! Reading ONNX models.
//!
//! A model is decoded, surveyed for everything unsupported, given static input types, and then
//! expanded node by node into the primitives. Shapes follow from the inputs alone: the model's
//! annotations of other values are not relied on.

mod control;
mod graph;
mod node;
mod ops;
mod order;
mod outline;
mod proto;
mod signature;
mod survey;
mod tensor;

use std::path::Path;

use bytes::Bytes;
use prost::Message;

pub(super) use outline::outline;
pub(super) use tensor::read_tensor;

use self::graph::{Context, Functions};
use super::{LoadOptions, files};
use crate::error::{bail, ensure};
use crate::ir::limits::MAX_NESTING;
use crate::ir::{Builder, Program};
use crate::{Error, ErrorKind, Result};

/// The program of the model in `bytes`, which came from `file`.
pub(super) fn import(bytes: Bytes, file: Option<&Path>, options: &LoadOptions) -> Result<Program> {
    let (model, graph) = decode(bytes)?;
    let functions = Functions::new(&model.functions)?;
    let mut problems = survey::unsupported(&graph, &functions)?;
    let kind = if problems.is_empty() { ErrorKind::Invalid } else { ErrorKind::Unsupported };
    let parameters = signature::parameters(&graph, model.ir_version, options, &mut problems)?;
    match &problems[..] {
        [] => {}
        [only] => return Err(Error::new(kind, only)),
        all => return Err(Error::new(kind, format!("{} problems:\n  {}", all.len(), all.join("\n  ")))),
    }

    let mut b = Builder::new();
    let (mut inputs, mut values) = (Vec::new(), Vec::new());
    for parameter in parameters {
        let signature::Parameter { name, ty, given, default } = parameter;
        let default = default.map(|stored| tensor::decode(stored, file)).transpose();
        let default = default.map_err(|error| error.at(format_args!("initializer `{name}`")))?;
        if let (None, Some(default)) = (&given, &default) {
            ensure!(*default.ty() == ty, "input `{name}` is {ty}, but its initializer is {}", default.ty());
        }
        inputs.push((name, b.input(name, ty.dtype, &ty.shape)?));
        b.inputs_mut()[values.len()].default = default.clone().filter(|default| *default.ty() == ty);
        values.push(given.or(default));
    }
    let mut context = Context::new(file, functions, values, graph::opset(&model.opsets)?);
    let results = context.graph(&mut b, &graph, inputs)?;
    for (output, value) in graph.outputs.iter().zip(results) {
        let actual = b.ty(value)?.dtype;
        let declared = output.tensor().and_then(|declared| tensor::dtype(declared.data_type.into()).ok());
        let declared = declared.unwrap_or(actual);
        ensure!(declared == actual, "output `{}` is declared {declared}, but comes out as {actual}", output.name);
        b.output(&output.name, value)?;
    }
    b.finish()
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
