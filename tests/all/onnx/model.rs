//! Writing small ONNX files by hand, sound ones and broken ones.

use std::path::{Path, PathBuf};

use eggja::import::{LoadOptions, load_onnx};
use eggja::{Program, Tensor};
use prost::encoding::encode_varint;

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;
pub const SEQUENCE: u64 = 4;
pub const OPTIONAL: u64 = 9;

/// An encoded protobuf message.
#[derive(Clone, Default)]
pub struct Proto(pub Vec<u8>);

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Proto {
    pub fn int(mut self, tag: u64, value: i64) -> Self {
        encode_varint(tag << 3, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn field(mut self, tag: u64, data: impl AsRef<[u8]>) -> Self {
        encode_varint(tag << 3 | 2, &mut self.0);
        encode_varint(data.as_ref().len() as u64, &mut self.0);
        self.0.extend(data.as_ref());
        self
    }

    pub fn fields(self, tag: u64, all: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        all.into_iter().fold(self, |message, one| message.field(tag, one))
    }

    /// This node, with an attribute of the given kind.
    fn attribute(self, name: &str, kind: i64, value: Self) -> Self {
        self.field(5, value.field(1, name).int(20, kind))
    }

    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.attribute(name, 2, Self::default().int(3, value))
    }

    pub fn with_float(self, name: &str, value: f32) -> Self {
        let mut attribute = Self::default();
        prost::encoding::float::encode(2, &value, &mut attribute.0);
        self.attribute(name, 1, attribute)
    }

    pub fn with_text(self, name: &str, value: &str) -> Self {
        self.attribute(name, 3, Self::default().field(4, value))
    }

    pub fn with_graph(self, name: &str, value: Self) -> Self {
        self.attribute(name, 5, Self::default().field(6, value))
    }

    /// This node, with a name.
    pub fn named(self, name: &str) -> Self {
        self.field(3, name)
    }

    /// This graph, with an initializer.
    pub fn storing(self, tensor: Self) -> Self {
        self.field(5, tensor)
    }

    /// The model of this graph.
    pub fn at_opset(self, opset: i64) -> Self {
        Self::default().int(1, 10).field(7, self).field(8, Self::default().int(2, opset))
    }

    /// This model, with a function written as its call is.
    pub fn with_function(self, call: &str, nodes: impl IntoIterator<Item = Self>) -> Self {
        let (outputs, domain, name, inputs) = parts(call);
        let function = Self::default().field(1, name).field(10, domain).fields(4, inputs).fields(5, outputs);
        self.field(25, function.fields(7, nodes))
    }

    pub fn load(&self, options: &LoadOptions) -> Program {
        load_onnx(self.0.clone(), options).unwrap()
    }

    /// Writes this model as `model.onnx`.
    pub fn save(&self, folder: &Path) -> PathBuf {
        let path = folder.join("model.onnx");
        std::fs::write(&path, self).unwrap();
        path
    }
}

fn parts(text: &str) -> (Vec<&str>, &str, &str, Vec<&str>) {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (operator, inputs) = call.strip_suffix(')').unwrap().split_once('(').unwrap();
    let (domain, name) = operator.rsplit_once('.').unwrap_or(("", operator));
    (outputs.split(", ").collect(), domain, name, inputs.split_terminator(", ").collect())
}

/// A node written as `y, z = domain.Op(a, b)`.
pub fn node(text: &str) -> Proto {
    let (outputs, domain, name, inputs) = parts(text);
    Proto::default().fields(1, inputs).fields(2, outputs).field(4, name).field(7, domain)
}

/// A value without a type.
pub fn untyped(name: &str) -> Proto {
    Proto::default().field(1, name)
}

/// A value whose `dims` are numbers or names, with spaces between.
pub fn value(name: &str, dtype: i64, dims: &str) -> Proto {
    untyped(name).field(2, tensor_type(dtype, dims))
}

fn tensor_type(dtype: i64, dims: &str) -> Proto {
    let dim = |word: &str| word.parse().map_or(Proto::default().field(2, word), |n| Proto::default().int(1, n));
    let tensor = Proto::default().int(1, dtype).field(2, Proto::default().fields(1, dims.split_whitespace().map(dim)));
    Proto::default().field(1, tensor)
}

/// A [`SEQUENCE`] or an [`OPTIONAL`] of tensors.
pub fn contained(container: u64, name: &str, dtype: i64, dims: &str) -> Proto {
    untyped(name).field(2, Proto::default().field(container, Proto::default().field(1, tensor_type(dtype, dims))))
}

pub fn graph(
    inputs: impl IntoIterator<Item = Proto>,
    nodes: impl IntoIterator<Item = Proto>,
    outputs: &[&str],
) -> Proto {
    Proto::default().fields(11, inputs).fields(1, nodes).fields(12, outputs.iter().map(|name| untyped(name)))
}

/// A stored tensor without its data.
pub fn hollow(name: &str, dtype: i64, shape: &[i64]) -> Proto {
    shape.iter().fold(Proto::default().field(8, name).int(2, dtype), |tensor, &extent| tensor.int(1, extent))
}

pub fn stored_floats(name: &str, values: &[f32]) -> Proto {
    hollow(name, FLOAT, &[values.len() as i64]).field(9, floats(values).bytes())
}

pub fn stored_ints(name: &str, values: &[i64]) -> Proto {
    values.iter().fold(hollow(name, INT64, &[values.len() as i64]), |tensor, &value| tensor.int(7, value))
}

/// `y = x + w` on two floats, where `w` is in another file.
pub fn external_model(entries: &[(&str, &str)]) -> Proto {
    let entries = entries.iter().map(|(key, value)| Proto::default().field(1, key).field(2, value));
    let weight = hollow("w", FLOAT, &[2]).int(14, 1).fields(13, entries);
    graph([value("x", FLOAT, "2")], [node("y = Add(x, w)")], &["y"]).storing(weight).at_opset(18)
}

pub fn floats(values: &[f32]) -> Tensor {
    Tensor::from_f32(&[values.len()], values).unwrap()
}

pub fn given<const N: usize>(tensors: [(&str, Tensor); N]) -> LoadOptions {
    let mut options = LoadOptions::default();
    tensors.into_iter().for_each(|(name, tensor)| options.inputs.insert(name, tensor));
    options
}

/// A version 1 `.npy` file.
pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}
