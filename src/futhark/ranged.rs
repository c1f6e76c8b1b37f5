//! `entry main` of a plan with ranged dimensions. It takes and gives dense arrays of any size in the ranges, and
//! calls `padded`, which is the plan.

use super::code::{self, Code, tuple};
use super::entry::type_of;
use super::scalar;
use crate::ir::sizes::Boundary;
use crate::ir::{Dim, Scalar, Size};
use crate::plan::Plan;

pub(super) fn main(plan: &Plan, boundary: &Boundary, mangle: bool) -> String {
    let mut out = Code::default();
    let length = |input: usize, axis: usize| format!("length{input}_{axis}");
    let axes = || {
        boundary
            .inputs
            .iter()
            .enumerate()
            .flat_map(|(input, shape)| shape.iter().enumerate().map(move |(axis, size)| (input, axis, size)))
    };
    let ranged = || axes().filter(|(.., size)| size.is_ranged());
    out.open(format!(
        "\nentry main {}",
        String::from_iter(ranged().map(|(input, axis, _)| format!("[{}]", length(input, axis))))
    ));
    let mut arguments = Vec::from_iter((0..plan.weights.len()).map(|weight| format!("weight{weight}")));
    for (name, ty) in arguments.iter().zip(&plan.weights) {
        out.line(format!("({name}: {})", type_of(ty)));
    }
    for (number, (input, shape)) in plan.inputs.iter().zip(&boundary.inputs).enumerate() {
        let extent = |(axis, size): (usize, &Size)| {
            format!("[{}]", size.fixed().map_or(length(number, axis), |n| n.to_string()))
        };
        let element = type_of(&crate::TensorType { dtype: input.ty.dtype, shape: Vec::new() });
        let unique = if input.donated && input.ranged.is_empty() && !shape.is_empty() { "*" } else { "" };
        out.line(format!(
            "(input{number}: {unique}{}{element})",
            String::from_iter(shape.iter().enumerate().map(extent))
        ));
    }
    out.line("=");

    // An assertion's message is its condition, so each condition's name says what it requires.
    let describe = |input: usize, axis: usize| {
        code::name(format!("axis_{axis}_of_input{input}"), &plan.inputs[input].name, mangle)
    };
    (0..boundary.dims.len()).for_each(|dim| out.line(format!("let size{dim} = 0i64")));
    for reading in &boundary.readings {
        let (Dim { low, high, .. }, size) = (&boundary.dims[reading.dim], format!("size{}", reading.dim));
        let holds = format!("{}_gives_a_size_in_{low}_to_{high}", describe(reading.input, reading.axis));
        out.line(format!(
            "let {size} = ({} - {}) / {}",
            length(reading.input, reading.axis),
            value(&reading.rest),
            code::int(reading.scale)
        ));
        out.line(format!("let {holds} = 0 <= {size} && {size} <= {}", high - low));
        out.line(format!("let {size} = assert {holds} {size}"));
    }
    let mut point =
        format!("[{}]", Vec::from_iter((0..boundary.dims.len()).map(|dim| format!("size{dim}"))).join(", "));
    for (input, axis, size) in ranged() {
        let holds = format!("{}_agrees_with_the_others", describe(input, axis));
        out.line(format!("let {holds} = {} == {}", length(input, axis), value(size)));
        point = format!("(assert {holds} {point})");
    }

    for (number, (input, shape)) in plan.inputs.iter().zip(&boundary.inputs).enumerate() {
        arguments.push(format!("input{number}"));
        let ranged = (0..shape.len()).filter(|&axis| shape[axis].is_ranged());
        let inside = Vec::from_iter(ranged.map(|axis| format!("i{axis} < {}", length(number, axis))));
        if !inside.is_empty() {
            let (element, zero) =
                (element(&format!("input{number}"), shape.len()), scalar::element(Scalar::from_int(input.ty.dtype, 0)));
            let body = format!("if {} then {element} else {zero}", inside.join(" && "));
            out.line(format!("let input{number} = {}", tabulated(input.ty.shape.iter().map(usize::to_string), body)));
        }
    }
    let outputs = || (0..plan.outputs.len()).map(|output| format!("output{output}"));
    out.line(format!("let {} = padded {} {point}", tuple(outputs()), arguments.join(" ")));
    let dense = |(name, shape): (String, &Vec<Size>)| match shape.iter().any(Size::is_ranged) {
        true => tabulated(shape.iter().map(value), element(&name, shape.len())),
        false => name,
    };
    out.line(format!("in {}", tuple(outputs().zip(&boundary.outputs).map(dense))));
    out.close(1, "");
    out.text
}

fn value(size: &Size) -> String {
    let (scale, factors) = size.parts();
    factors.iter().fold(code::int(scale), |product, factor| format!("({product} * {})", code::index(factor)))
}

fn element(array: &str, rank: usize) -> String {
    format!("#[unsafe] {array}[{}]", Vec::from_iter((0..rank).map(|axis| format!("i{axis}"))).join(", "))
}

/// The array with these `lengths` of the values of `body`.
fn tabulated(lengths: impl DoubleEndedIterator<Item = String> + ExactSizeIterator, body: String) -> String {
    lengths.enumerate().rev().fold(body, |inner, (axis, length)| format!("tabulate {length} (\\i{axis} -> {inner})"))
}
