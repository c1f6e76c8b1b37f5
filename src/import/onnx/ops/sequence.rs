//! Sequences and optionals, which are taken apart at import and leave only tensors behind.

use std::rc::Rc;

use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::item::{self, Item};
use crate::import::onnx::node::{self, Node};
use crate::ir::{Builder, DType, Value};

fn elements(n: &Node) -> Result<Rc<[Value]>> {
    match n.item(0) {
        Item::Sequence(values) => Ok(values),
        other => bail!(Invalid, "it takes a sequence, not {}", other.form()),
    }
}

fn sequence(b: &Builder, values: Vec<Value>) -> Result<Vec<Item>> {
    item::check_length(values.len())?;
    for pair in values.windows(2) {
        let (one, other) = (b.ty(pair[0])?.dtype, b.ty(pair[1])?.dtype);
        ensure!(one == other, "a sequence cannot hold both {one} and {other}");
    }
    Ok(vec![Item::Sequence(values.into())])
}

/// The position that an input gives in a sequence of `length`, as one below `end`. It is the last by default.
fn position(b: &mut Builder, n: &mut Node, number: usize, length: usize, end: usize) -> Result<usize> {
    let given = n.optional_ints(b, number)?.unwrap_or(vec![end as i64 - 1]);
    let [given] = given[..] else { bail!(Invalid, "it takes one position, not {}", given.len()) };
    let place = if given < 0 { given + length as i64 } else { given };
    ensure!((0..end as i64).contains(&place), "position {given} is out of range for a sequence of {length}");
    Ok(place as usize)
}

pub fn construct(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    sequence(b, n.inputs_from(0)?)
}

pub fn empty(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    n.allow(&["dtype"]);
    sequence(b, Vec::new())
}

pub fn length(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.scalar(DType::I64, elements(n)?.len() as f64)
}

/// Elements of one type can be chosen when the program runs.
pub fn at(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (values, index) = (elements(n)?, n.input(1)?);
    let uniform = !values.is_empty() && values.iter().all(|&value| b.ty(value).ok() == b.ty(values[0]).ok());
    if uniform && n.context.constant(b, index).is_none() {
        let (all, index) = (b.stack(&values, 0)?, b.reshape(index, &[])?);
        return b.gather(all, index, 0);
    }
    Ok(values[position(b, n, 1, values.len(), values.len())?])
}

pub fn insert(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let mut values = elements(n)?.to_vec();
    values.insert(position(b, n, 2, values.len(), values.len() + 1)?, n.input(1)?);
    sequence(b, values)
}

pub fn erase(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let mut values = elements(n)?.to_vec();
    values.remove(position(b, n, 1, values.len(), values.len())?);
    sequence(b, values)
}

pub fn concat(b: &mut Builder, n: &mut Node) -> Result<Value> {
    let (values, stacks) = (elements(n)?, n.flag("new_axis", false)?);
    ensure!(!values.is_empty(), "the sequence is empty, so the result has no shape");
    let first = b.ty(values[0])?.clone();
    let axis = node::axis(n.required_int("axis")?, first.rank() + usize::from(stacks))?;
    if stacks {
        return b.stack(&values, axis);
    }
    let Some(stacked) = b.restack(&values, axis)? else { return b.concat(&values, axis) };
    let mut shape = first.shape;
    shape[axis] *= values.len();
    b.reshape(stacked, &shape)
}

pub fn split(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let x = n.input(0)?;
    let (axis, keeps) = (n.axis(0, b.ty(x)?.rank())?, n.flag("keepdims", true)?);
    let (extent, given) = (b.ty(x)?.shape[axis], n.optional(1));
    let mut lengths = node::sizes(&n.optional_ints(b, 1)?.unwrap_or(vec![1]), "a length")?;
    if given.is_none_or(|given| b.ty(given).is_ok_and(|ty| ty.rank() == 0)) {
        let most = lengths[0];
        ensure!(most > 0, "a part cannot have the length 0");
        item::check_length(extent.div_ceil(most))?;
        lengths = (0..extent).step_by(most).map(|start| most.min(extent - start)).collect();
    }
    let parts = if given.is_none() && !keeps { b.unstack(x, axis)? } else { super::slice::cut(b, x, axis, &lengths)? };
    sequence(b, parts)
}

/// The body, once for each element. An input that is a tensor goes to every call whole.
pub fn map(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let (body, length, operands) = (n.graph("body")?, elements(n)?.len(), n.items_from(0));
    ensure!(body.inputs.len() == operands.len(), "the body must take {} values", operands.len());
    let mut results = vec![Vec::new(); body.outputs.len()];
    for at in 0..length {
        let mut inputs = Vec::new();
        for operand in &operands {
            inputs.push(match operand {
                Item::Sequence(values) if values.len() == length => Item::Tensor(values[at]),
                Item::Sequence(_) => bail!(Invalid, "its sequences differ in length"),
                other => other.clone(),
            });
        }
        let (counter, wanted) = (b.scalar(DType::I64, at as f64)?, n.wanted());
        for (result, item) in results.iter_mut().zip(n.context.trip(b, body, counter, inputs, wanted)?) {
            ensure!(!matches!(item, Item::Sequence(_)), "the body must give tensors");
            result.extend(item.tensors());
        }
    }
    Ok(results.into_iter().map(|values| Item::Sequence(values.into())).collect())
}

pub fn optional(_: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    n.allow(&["type"]);
    Ok(vec![n.item(0)])
}

pub fn has_element(b: &mut Builder, n: &mut Node) -> Result<Value> {
    b.scalar(DType::Bool, f64::from(!matches!(n.item(0), Item::Absent)))
}

pub fn get_element(_: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    ensure!(!matches!(n.item(0), Item::Absent), "the optional is empty");
    Ok(vec![n.item(0)])
}
