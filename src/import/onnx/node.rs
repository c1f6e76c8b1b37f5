//! One node as its operator's expansion sees it.
//!
//! Every input and attribute is marked when it is read, and one left unread is refused. So nothing
//! that a model says can be ignored by mistake.

use std::cell::Cell;

use super::graph::Context;
use super::item::Item;
use super::proto;
use super::small::Small;
use crate::error::{bail, ensure};
use crate::ir::{Builder, DType, Size, Tensor, Value};
use crate::{Error, Result};

/// The flags that any number but 0 sets. For the others, implementations differ on what 2 means.
const ANY_NONZERO_FLAGS: &[&str] = &[
    "align_corners",
    "antialias",
    "count_include_pad",
    "detect_negative",
    "detect_positive",
    "exclude_outside",
    "input_forget",
    "inverse",
    "linear_before_reset",
    "onesided",
    "select_last_index",
    "transA",
    "transB",
    "transBatchA",
    "transBatchB",
    "upper",
];

/// The kinds of attribute that operators read, with their numbers in ONNX.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    SparseTensor = 11,
}

pub(super) struct Node<'c, 'm> {
    pub context: &'c mut Context<'m>,
    /// The version of the standard operators that gives the node its meaning.
    pub opset: i64,
    source: &'m proto::Node,
    inputs: Vec<(Item, Cell<bool>)>,
    /// Whether anything uses each output.
    wanted: Vec<bool>,
    attributes: Vec<(&'m str, &'m proto::Attribute, Cell<bool>)>,
}

/// A possibly negative axis as one of `0..rank`.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// Distinct, possibly negative axes as ones of `0..rank`.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let all = given.iter().map(|&one| axis(one, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..all.len()).all(|at| !all[..at].contains(&all[at])), "the axes {given:?} are not distinct");
    Ok(all)
}

/// Numbers that must not be negative.
pub(super) fn sizes(given: &[i64], what: &str) -> Result<Vec<usize>> {
    let size = |&one: &i64| usize::try_from(one).map_err(|_| Error::invalid(format!("{what} cannot be {one}")));
    given.iter().map(size).collect()
}

fn missing(name: &str) -> Error {
    Error::invalid(format!("the attribute `{name}` is missing"))
}

impl<'c, 'm> Node<'c, 'm> {
    pub fn new(
        context: &'c mut Context<'m>,
        source: &'m proto::Node,
        opset: i64,
        inputs: Vec<Item>,
        attributes: Vec<(&'m str, &'m proto::Attribute)>,
        wanted: Vec<bool>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|input| (input, Cell::new(false))).collect();
        let attributes = attributes.into_iter().map(|(name, attribute)| (name, attribute, Cell::new(false))).collect();
        Self { context, opset, source, inputs, wanted, attributes }
    }

    /// Refuses what the expansion did not read.
    pub fn finish(self) -> Result<()> {
        let unread: Vec<&str> =
            self.attributes.iter().filter(|(.., read)| !read.get()).map(|&(name, ..)| name).collect();
        if !unread.is_empty() {
            bail!(Unsupported, "the attribute `{}` is not understood at opset {}", unread.join("`, `"), self.opset);
        }
        if let Some(number) = self.inputs.iter().position(|(input, read)| !matches!(input, Item::Absent) && !read.get())
        {
            bail!(
                Invalid,
                "it takes no input number {number} (`{}`) at opset {}",
                self.source.inputs[number],
                self.opset
            );
        }
        Ok(())
    }

    /// Refuses an opset before `first`, where the operator meant something else.
    pub fn since(&self, first: i64) -> Result<()> {
        if self.opset < first {
            bail!(
                Unsupported,
                "it is not supported at opset {}; export the model at opset {first} or later",
                self.opset
            );
        }
        Ok(())
    }

    pub fn operator(&self) -> &'m str {
        &self.source.op_type
    }

    pub fn output_count(&self) -> usize {
        self.source.outputs.len()
    }

    /// Whether the node names an output after its first, used or not.
    pub fn has_further_outputs(&self) -> bool {
        self.source.outputs.iter().skip(1).any(|name| !name.is_empty())
    }

    /// Whether the model uses the output with this number.
    pub fn wants(&self, number: usize) -> bool {
        self.wanted.get(number) == Some(&true)
    }

    /// Whether the model uses each output, in a form that outlives this borrow of the node.
    pub fn wanted(&self) -> impl Fn(usize) -> bool + use<> {
        let wanted = self.wanted.clone();
        move |number| wanted.get(number) == Some(&true)
    }

    /// An input that may be of any kind.
    pub fn item(&self, number: usize) -> Item {
        let Some((input, read)) = self.inputs.get(number) else { return Item::Absent };
        read.set(true);
        input.clone()
    }

    pub fn items_from(&self, first: usize) -> Vec<Item> {
        (first..self.inputs.len()).map(|number| self.item(number)).collect()
    }

    /// An input that is a tensor. A sequence in its place stays unread, and so is refused.
    pub fn optional(&self, number: usize) -> Option<Value> {
        let (Item::Tensor(value), read) = self.inputs.get(number)? else { return None };
        read.set(true);
        Some(*value)
    }

    pub fn input(&self, number: usize) -> Result<Value> {
        match self.item(number) {
            Item::Tensor(value) => Ok(value),
            Item::Sequence(_) => bail!(Invalid, "its input number {number} must be a tensor, not a sequence"),
            _ => bail!(Invalid, "its input number {number} is missing"),
        }
    }

    /// The type of an input, if that is a small one which is held in a wider.
    pub fn small(&self, number: usize) -> Option<Small> {
        self.context.small(self.source.inputs.get(number)?)
    }

    /// Lets `expand` see these `inputs` in place of the node's own, which must be no fewer.
    pub fn with_inputs<T>(
        &mut self,
        inputs: impl IntoIterator<Item = Option<Value>>,
        expand: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let item = |input: Option<Value>| (input.map_or(Item::Absent, Item::Tensor), Cell::new(false));
        let own = std::mem::replace(&mut self.inputs, inputs.into_iter().map(item).collect());
        let result = expand(self);
        self.inputs = own;
        result
    }

    /// An input of `rank`, and its shape.
    pub fn ranked<const RANK: usize>(&self, b: &Builder, number: usize) -> Result<(Value, [usize; RANK])> {
        let value = self.input(number)?;
        let Ok(shape) = b.shape(value)?.try_into() else {
            bail!(Invalid, "`{}` must be of rank {RANK}, not {}", self.source.inputs[number], b.ty(value)?);
        };
        Ok((value, shape))
    }

    /// An input that must have this `shape` if it is there, converted to `dtype`.
    pub fn shaped(&self, b: &mut Builder, number: usize, dtype: DType, shape: &[usize]) -> Result<Option<Value>> {
        let Some(value) = self.optional(number) else { return Ok(None) };
        let ty = b.ty(value)?;
        ensure!(ty.shape == shape, "`{}` must have the shape {shape:?}, not {ty}", self.source.inputs[number]);
        b.cast(value, dtype).map(Some)
    }

    /// Refuses the inputs with these numbers, which stand for the `feature`.
    pub fn without(&self, numbers: &[usize], feature: &str) -> Result<()> {
        if let Some(&number) = numbers.iter().find(|&&number| self.optional(number).is_some()) {
            bail!(Unsupported, "its input `{}` asks for {feature}, which is not supported", self.source.inputs[number]);
        }
        Ok(())
    }

    /// The inputs from number `first` on.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|number| self.input(number)).collect()
    }

    /// The tensor of an input that decides a shape.
    pub fn decided(&mut self, b: &mut Builder, number: usize) -> Result<Tensor> {
        let value = self.input(number)?;
        let name = &self.source.inputs[number];
        self.context.decide(b, value).map_err(|error| error.at(format_args!("`{name}` must be known when optimizing")))
    }

    /// The integers of an input that decides a shape.
    pub fn decided_ints(&mut self, b: &mut Builder, number: usize) -> Result<Vec<i64>> {
        let tensor = self.decided(b, number)?;
        let fits = tensor.dtype().is_int() && tensor.shape().len() <= 1;
        ensure!(fits, "`{}` must be a list of integers, not {}", self.source.inputs[number], tensor.ty());
        Ok(tensor.scalars().map(|int| int.to_int().min(i64::MAX.into()) as i64).collect())
    }

    /// The same, where they may also follow from ranged dimensions.
    pub fn decided_sizes(&mut self, b: &mut Builder, number: usize) -> Result<Vec<Size>> {
        let value = self.input(number)?;
        let is_list = b.ty(value)?.dtype.is_int() && b.ty(value)?.rank() <= 1;
        match self.context.sizes(b, value).filter(|_| is_list) {
            Some(sizes) => Ok(sizes),
            None => Ok(self.decided_ints(b, number)?.into_iter().map(Size::number).collect()),
        }
    }

    /// An input that is the shape of a tensor.
    pub fn decided_shape(&mut self, b: &mut Builder, number: usize) -> Result<Vec<Size>> {
        let shape = self.decided_sizes(b, number)?;
        if let Some(size) = shape.iter().find(|size| !size.is_natural()) {
            bail!(Invalid, "an extent cannot be {}", size.show(b.program().dims()));
        }
        Ok(shape)
    }

    /// An input that decides a shape, and is one integer that is not negative.
    pub fn decided_size(&mut self, b: &mut Builder, number: usize) -> Result<usize> {
        let (given, name) = (self.decided_ints(b, number)?, &self.source.inputs[number]);
        ensure!(given.len() == 1, "`{name}` must be one integer, not {}", given.len());
        Ok(sizes(&given, &format!("`{name}`"))?[0])
    }

    pub fn optional_ints(&mut self, b: &mut Builder, number: usize) -> Result<Option<Vec<i64>>> {
        self.optional(number).map(|_| self.decided_ints(b, number)).transpose()
    }

    /// Integers that were the attribute `name` until they became an input at opset `since`.
    pub fn moved_ints(&mut self, b: &mut Builder, name: &str, number: usize, since: i64) -> Result<Option<Vec<i64>>> {
        if self.opset < since { Ok(self.ints(name)?.map(<[i64]>::to_vec)) } else { self.optional_ints(b, number) }
    }

    /// `value` cast, with a small constant cast at once so that rules see a number.
    pub fn convert(&mut self, b: &mut Builder, value: Value, dtype: DType) -> Result<Value> {
        let value = b.cast(value, dtype)?;
        self.context.folded(b, value)
    }

    /// Accepts attributes that have no effect on what Eggja supports of the operator.
    pub fn allow(&self, names: &[&str]) {
        self.attributes.iter().filter(|(name, ..)| names.contains(name)).for_each(|(.., read)| read.set(true));
    }

    fn attribute(&self, name: &str, kind: Kind) -> Result<Option<&'m proto::Attribute>> {
        let Some((_, attribute, read)) = self.attributes.iter().find(|(own, ..)| *own == name) else { return Ok(None) };
        read.set(true);
        ensure!(attribute.kind == kind as i32, "the attribute `{name}` must be of type {kind:?}");
        Ok(Some(attribute))
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|attribute| attribute.int.unwrap_or(0)))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.int(name)?.ok_or_else(|| missing(name))
    }

    /// A positive integer, which is required unless it has a default.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let count = self.int(name)?.or(default).ok_or_else(|| missing(name))?;
        ensure!(count > 0, "the attribute `{name}` must be positive, not {count}");
        Ok(count as usize)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        let flag = self.int(name)?.unwrap_or(default.into());
        let is_clear = flag == 0 || flag == 1 || ANY_NONZERO_FLAGS.contains(&name);
        ensure!(is_clear, "the attribute `{name}` must be 0 or 1, not {flag}");
        Ok(flag != 0)
    }

    /// The attribute `axis`, for a tensor of `rank`.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis")?.unwrap_or(default), rank)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|attribute| attribute.float.unwrap_or(0.0)))
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default).into())
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'m [i64]>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    /// Integers for which an empty list means the default, as leaving the attribute out does.
    pub fn listed(&self, name: &str) -> Result<Option<&'m [i64]>> {
        Ok(self.ints(name)?.filter(|given| !given.is_empty()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'m [f32]>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let text =
            |attribute: &proto::Attribute| String::from_utf8_lossy(attribute.text.as_deref().unwrap_or(&[])).into();
        Ok(self.attribute(name, Kind::String)?.map(text))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let texts = self.attribute(name, Kind::Strings)?.into_iter().flat_map(|attribute| &attribute.texts);
        Ok(texts.map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    /// The meaning of a string attribute, out of `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else { return Ok(choices[0].1) };
        let Some(&(_, meaning)) = choices.iter().find(|(word, _)| *word == text) else {
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            bail!(Unsupported, "the attribute `{name}` is `{text}`, but only {} are supported", words.join(", "));
        };
        Ok(meaning)
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let dtype = self.int(name)?.map(super::tensor::dtype).transpose();
        dtype.map_err(|error| error.at(format_args!("the attribute `{name}`")))
    }

    pub fn tensor(&mut self, b: &mut Builder, name: &str) -> Result<Option<Value>> {
        let Some(attribute) = self.attribute(name, Kind::Tensor)? else { return Ok(None) };
        self.context.weight(b, attribute.tensor.as_deref().ok_or_else(|| missing(name))?, None).map(Some)
    }

    pub fn sparse_tensor(&mut self, b: &mut Builder, name: &str) -> Result<Option<Value>> {
        let Some(attribute) = self.attribute(name, Kind::SparseTensor)? else { return Ok(None) };
        let sparse = attribute.sparse.as_deref().ok_or_else(|| missing(name))?;
        self.context.weight(b, &sparse.values, Some(sparse)).map(Some)
    }

    pub fn graph(&self, name: &str) -> Result<&'m proto::Graph> {
        self.attribute(name, Kind::Graph)?.and_then(|attribute| attribute.graph.as_deref()).ok_or_else(|| missing(name))
    }
}
