//! The outline of an ONNX model: its declared inputs and outputs, and its external files.

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::graph::Functions;
use super::{proto, signature, survey, tensor};
use crate::Result;
use crate::import::LoadOptions;
use crate::import::outline::{Extent, Outline, Port};

pub(in crate::import) fn outline(bytes: Bytes, options: &LoadOptions) -> Result<Outline> {
    let (model, graph) = super::decode(bytes.clone())?;
    if !survey::unsupported(&graph, &Functions::new(&model.functions)?)?.is_empty() {
        // Importing words the refusal.
        super::import(bytes, None, options)?;
    }
    let mut unbound = Vec::new();
    signature::parameters(&graph, model.ir_version, options, &mut unbound)?;

    let stored: FxHashMap<&str, &proto::Tensor> = graph.initializers.iter().map(|t| (t.name.as_str(), t)).collect();
    let mut inputs = Vec::new();
    for info in &graph.inputs {
        let has_default = stored.contains_key(info.name.as_str());
        let is_weight = has_default && model.ir_version < signature::OPTIONAL_INITIALIZER_INPUTS;
        if !is_weight || options.inputs.get(&info.name).is_some() {
            inputs.push(Port { optional: has_default && !is_weight, ..port(info, true) });
        }
    }
    let outputs = graph.outputs.iter().map(|info| port(info, false)).collect();
    Ok(Outline { inputs, outputs, is_bound: unbound.is_empty(), files: external_files(&model, &graph) })
}

fn port(info: &proto::ValueInfo, is_input: bool) -> Port {
    let extent = |(axis, dim): (usize, &proto::Dim)| match dim.value.and_then(|value| value.try_into().ok()) {
        Some(extent) => Extent::Fixed(extent),
        None if !signature::is_unnamed(dim) => Extent::Named(dim.name.clone()),
        None if is_input => Extent::Named(format!("{}.{axis}", info.name)),
        None => Extent::Unknown,
    };
    let dtype = info.tensor().and_then(|declared| tensor::dtype(declared.data_type.into()).ok());
    Port::new(&info.name, dtype, info.dims().map(|dims| dims.iter().enumerate().map(extent).collect()))
}

/// The location of every tensor that is stored outside the model, in any graph, function or attribute.
fn external_files(model: &proto::Model, graph: &proto::Graph) -> Vec<String> {
    let (mut tensors, mut graphs, mut attributes) = (Vec::new(), vec![graph], Vec::new());
    for function in &model.functions {
        attributes.extend(function.nodes.iter().flat_map(|node| &node.attributes).chain(&function.defaults));
    }
    while let Some(graph) = graphs.pop() {
        tensors.extend(&graph.initializers);
        attributes.extend(graph.nodes.iter().flat_map(|node| &node.attributes));
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.tensor.as_deref());
            graphs.extend(attribute.graph.as_deref());
        }
    }
    let entries = tensors.into_iter().filter(|tensor| tensor.is_external).flat_map(|tensor| &tensor.external);
    entries.filter(|entry| entry.key == "location").map(|entry| entry.value.clone()).collect()
}
