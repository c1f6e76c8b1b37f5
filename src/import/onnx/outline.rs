//! The outline of an ONNX model: its declared inputs and outputs, and its external files.

use std::path::Path;

use bytes::Bytes;
use rustc_hash::FxHashSet;

use super::graph::Functions;
use super::signature::{self, Binding, Signature};
use super::{ops, proto, survey, tensor};
use crate::import::LoadOptions;
use crate::import::outline::{Extent, Outline, Port};
use crate::{Builder, Result};

pub(in crate::import) fn outline(bytes: Bytes, file: Option<&Path>, options: &LoadOptions) -> Result<Outline> {
    let (model, graph) = super::decode(bytes.clone())?;
    let functions = Functions::new(&model.functions)?;
    survey::check_size(&graph, &functions)?;
    let mut b = Builder::new();
    let sizes = options.ranges.iter().map(|(name, range)| Ok((&**name, b.dim(name, range.clone())?)));
    let signature = signature::read(&graph, model.ir_version, options, &sizes.collect::<Result<_>>()?)?;
    let mut outputs = graph.outputs.iter().map(output_port).collect();
    // Only importing can word a refusal, or tell how many tensors a sequence or an optional comes to.
    let has_container = graph.outputs.iter().any(|info| info.ty.as_ref().is_some_and(|ty| ty.container.is_some()));
    if has_container || is_surely_refused(&graph, &functions, &signature) {
        let program = super::import(bytes, file, options)?;
        outputs = program.outputs().map(|(name, ty)| Port::new(name, Some(ty.dtype), None)).collect();
    }
    let (is_bound, files) = (signature.open.is_empty(), external_files(&model, &graph));
    Ok(Outline { inputs: signature.ports, outputs, is_bound, ranges: Vec::new(), files })
}

/// Whether the outputs need a missing operator or an unusable input, whichever branches are taken.
fn is_surely_refused(graph: &proto::Graph, functions: &Functions, signature: &Signature) -> bool {
    let mut needed: FxHashSet<&str> = graph.outputs.iter().map(|output| &*output.name).collect();
    for node in graph.nodes.iter().rev().filter(|node| functions.called_by(node).is_none()) {
        if node.outputs.iter().any(|name| !name.is_empty() && needed.contains(name.as_str())) {
            if ops::expansion(&node.domain, &node.op_type).is_none() {
                return true;
            }
            needed.extend(node.inputs.iter().map(String::as_str));
        }
    }
    signature.bindings.iter().any(|(name, binding)| matches!(binding, Binding::Unusable(_)) && needed.contains(name))
}

fn output_port(info: &proto::ValueInfo) -> Port {
    let extent = |dim: &proto::Dim| match dim.value.and_then(|value| value.try_into().ok()) {
        Some(extent) => Extent::Fixed(extent),
        None if signature::is_unnamed(dim) => Extent::Unknown,
        None => Extent::Named(dim.name.clone()),
    };
    let dtype = info.tensor().and_then(|declared| tensor::dtype(declared.data_type.into()).ok());
    Port::new(&info.name, dtype, info.dims().map(|dims| dims.iter().map(extent).collect()))
}

/// The location of every tensor that is stored outside the model, in any graph, function or attribute.
fn external_files(model: &proto::Model, graph: &proto::Graph) -> Vec<String> {
    let (mut tensors, mut graphs, mut attributes) = (Vec::new(), vec![graph], Vec::new());
    for function in &model.functions {
        attributes.extend(function.nodes.iter().flat_map(|node| &node.attributes).chain(&function.defaults));
    }
    while let Some(graph) = graphs.pop() {
        tensors.extend(&graph.initializers);
        tensors.extend(graph.sparse_initializers.iter().flat_map(|sparse| [&sparse.values, &sparse.indices]));
        attributes.extend(graph.nodes.iter().flat_map(|node| &node.attributes));
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.tensor.as_deref());
            tensors.extend(attribute.sparse.iter().flat_map(|sparse| [&sparse.values, &sparse.indices]));
            graphs.extend(attribute.graph.as_deref());
        }
    }
    let entries = tensors.into_iter().filter(|tensor| tensor.is_external).flat_map(|tensor| &tensor.external);
    entries.filter(|entry| entry.key == "location").map(|entry| entry.value.clone()).collect()
}
