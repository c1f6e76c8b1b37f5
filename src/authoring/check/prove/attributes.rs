//! The encodings of the functions that build lists, maps, paddings and constants, and take them apart.
//!
//! A symbolic list may have negative items. Each function that takes one for a shape declines where it has.

use std::rc::Rc;

use super::case::{Case, Outcome, Stop, need};
use super::formula::Expr;
use super::tensor::{Kind, Map, Padding, Tensor};
use super::value::{Number, Value};
use crate::ir::DType;
use crate::rules::attr::Attr;
use crate::rules::value::Val;

impl Case<'_> {
    pub fn of_attributes(&mut self, name: &str, args: &[Value]) -> Outcome<Option<Value>> {
        use Value::{List, Word};
        let f = self.f;
        Ok(Some(match (name, args) {
            ("item", [List(items), at]) => {
                let Attr::Axis(at) = at.attr(f)? else { return Err(Stop::NoMatch) };
                Value::integer(f, *items.get(at).ok_or(Stop::NoMatch)?)
            }
            ("product", [List(factors)]) => {
                let product = f.product(factors);
                self.counts(factors);
                // On the way to a product of 0 it may overflow, and decline.
                let fits = f.and([f.less(f.int(0), product), f.at_most(product, f.count(usize::MAX))]);
                self.defined.push(f.or([fits, self.any_truth()]));
                Value::integer(f, product)
            }
            ("map-shape", [Value::Map(map)]) => {
                self.need_axes()?;
                List(map.shape(f))
            }
            ("along", [List(axes), List(shape), List(source)]) => {
                let Some(axes) = f.known_counts(axes) else { return Ok(None) };
                self.along(&axes, shape, source)?
            }
            ("padding", [List(before), List(after), Value::Number(fill), Word(Val::Attr(Attr::DType(dtype)))]) => {
                need(before.len() == after.len())?;
                let (fill, fits) = fill.element(self.elements, *dtype).ok_or(Stop::NoMatch)?;
                self.defined.push(fits);
                self.counts(&[&before[..], after].concat());
                Value::Padding(
                    Padding { edges: before.iter().copied().zip(after.iter().copied()).collect(), fill }.into(),
                )
            }
            ("pad-before", [Value::Padding(padding)]) => List(padding.edges.iter().map(|pair| pair.0).collect()),
            ("pad-after", [Value::Padding(padding)]) => List(padding.edges.iter().map(|pair| pair.1).collect()),
            ("pad-fill", [Value::Padding(padding)]) => {
                self.elements.assume_representable(padding.fill);
                Value::Number(Number::of(self.elements, padding.fill))
            }
            ("full", [Value::Number(number), Word(Val::Attr(Attr::DType(dtype))), List(shape)]) => {
                self.need_axes()?;
                self.counts(shape);
                self.filled(*number, *dtype, shape.clone())?
            }
            ("count-to", [Value::Number(count)]) => {
                let Some(count) = count.integer(f) else { return Ok(None) };
                self.need_axes()?;
                self.counts(&[count]);
                leaf(DType::I64, vec![count], Kind::Iota)
            }
            _ => return Ok(None),
        }))
    }

    /// Notes that the function declines if any of these is negative.
    fn counts(&mut self, items: &[Expr]) {
        let f = self.f;
        self.defined.extend(items.iter().map(|&item| f.at_most(f.int(0), item)));
    }

    /// A number throughout a shape.
    pub fn filled(&mut self, number: Number, dtype: DType, shape: Vec<Expr>) -> Outcome<Value> {
        let (value, fits) = number.element(self.elements, dtype).ok_or(Stop::NoMatch)?;
        self.defined.push(fits);
        Ok(leaf(dtype, shape, Kind::Constant { value, written: false }))
    }

    fn along(&mut self, axes: &[usize], shape: &[Expr], source: &[Expr]) -> Outcome<Value> {
        let f = self.f;
        self.need_axes()?;
        need(axes.len() == shape.len())?;
        let mut from = vec![None; source.len()];
        for (at, &axis) in axes.iter().enumerate().filter(|(_, axis)| **axis < source.len()) {
            need(from[axis].replace(at).is_none())?;
            self.defined.push(f.at_most(shape[at], source[axis]));
        }
        self.counts(&[shape, source].concat());
        self.defined.push(f.implies(f.nonempty(shape), f.nonempty(source)));
        Ok(Value::Map(Map::Axes { shape: shape.into(), source: source.into(), from, broadcasts: false }.into()))
    }
}

fn leaf(dtype: DType, shape: Vec<Expr>, kind: Kind) -> Value {
    Value::Tensor(Rc::new(Tensor { dtype, shape, kind, on_left: false, promises: Default::default() }))
}
