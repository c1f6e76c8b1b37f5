//! What a C library knows of its inputs and outputs: the header's macros, and the tables of `runtime/ports.h`.

use std::fmt::Write;

use super::code::size_in_c;
use super::tables::write_table;
use super::{Emitted, Interface, weights};
use crate::ir::sizes::show;
use crate::ir::{Dim, Size, TensorType};

/// Each padded tensor of a run starts on a cache line.
const ALIGNMENT: usize = 64;

/// An input or an output of the library.
struct Port<'a> {
    name: &'a str,
    ty: TensorType,
    /// Its shape, if an axis is ranged.
    sizes: Option<&'a [Size]>,
}

/// The inputs and then the outputs, each with the greatest shape that a caller can give it.
fn ports(interface: &Interface) -> Vec<Port<'_>> {
    let inputs = interface.given_inputs().iter().map(|slot| (&slot.name, &slot.ty));
    let all = inputs.chain(interface.outputs.iter().map(|slot| (&slot.name, &slot.ty)));
    let mut shapes = interface.boundary.iter().flat_map(|boundary| boundary.inputs.iter().chain(&boundary.outputs));
    let mut ports = Vec::new();
    for (name, ty) in all {
        let sizes = shapes.next().filter(|shape| shape.iter().any(Size::is_ranged)).map(Vec::as_slice);
        let shape = sizes.map_or(ty.shape.clone(), |sizes| sizes.iter().map(Size::most).collect());
        ports.push(Port { name, ty: TensorType { dtype: ty.dtype, shape }, sizes });
    }
    ports
}

/// `text` as a C string that is also safe inside a comment.
fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b" _.:-+/#,()[]`".contains(&byte) {
            literal.push(byte.into());
        } else {
            let _ = write!(literal, "\\{byte:03o}");
        }
    }
    literal + "\""
}

fn list(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    let numbers = Vec::from_iter(numbers.into_iter().map(|number| number.to_string()));
    if numbers.is_empty() { "{0}".into() } else { format!("{{{}}}", numbers.join(", ")) }
}

/// The initializer of an `eggja_tensor` that has no data.
fn tensor(Port { name, ty, .. }: &Port<'_>) -> String {
    format!("{{{}, \"{}\", {}, {}, NULL}}", quoted(name), ty.dtype, ty.rank(), list(&ty.shape))
}

/// A shape's formula, for people.
fn formula(text: String) -> String {
    quoted(&text.replace('×', "x").replace('−', "-").replace('⌊', "floor(").replace('⌋', ")"))
}

/// The header's macros, with a comment on each tensor that has more to it than its type.
pub(super) fn initializers(emitted: &Emitted, name: &str) -> String {
    let interface = &emitted.interfaces[0];
    let (inputs, dims) = (interface.given_inputs(), interface.dims());
    let row = |(number, port): (usize, &Port<'_>)| {
        let donor = number.checked_sub(inputs.len()).and_then(|output| interface.outputs[output].input);
        let note = match (port.sizes, inputs.get(number), donor) {
            (Some(sizes), ..) => format!(" /* set its shape to {} */", formula(show(sizes, dims))),
            (_, Some(slot), _) if slot.donated => format!(" /* donated; aligned to {} */", slot.alignment),
            (_, Some(slot), _) if slot.fixed.is_some() => " /* fixed when the library was built; optional */".into(),
            (_, Some(slot), _) if slot.default.is_some() => " /* optional */".into(),
            (_, _, Some(input)) if dims.is_empty() => {
                format!(" /* give it the data of {} to save a copy */", quoted(&inputs[input].name))
            }
            _ => String::new(),
        };
        format!("{},{note}", tensor(port))
    };
    let rows = Vec::from_iter(ports(interface).iter().enumerate().map(row));
    let mut text = String::new();
    for Dim { name, low, high } in dims {
        let _ = writeln!(text, "/* {} may be from {low} to {high}. */", quoted(name));
    }
    for (role, rows) in [("INPUT", &rows[..inputs.len()]), ("OUTPUT", &rows[inputs.len()..])] {
        let _ = writeln!(text, "#define {name}_{role}_COUNT {}", rows.len());
        if !rows.is_empty() {
            let _ = writeln!(text, "#define {name}_{role}S {{ \\\n    {} \\\n}}", rows.join(" \\\n    "));
        }
    }
    text
}

/// The tables of `runtime/ports.h`.
pub(super) fn tables(emitted: &Emitted) -> String {
    let interface = &emitted.interfaces[0];
    let (ports, inputs, dims) = (ports(interface), interface.given_inputs(), interface.dims());
    let or_none = |number: Option<usize>| number.map_or("EGGJA_NONE".into(), |number| number.to_string());
    let (mut rows, mut axes) = (Vec::new(), Vec::new());
    for (number, port) in ports.iter().enumerate() {
        let rest = match inputs.get(number) {
            Some(slot) => {
                let donated = u8::from(slot.donated && port.sizes.is_none());
                format!("{}, {donated}, {}, {}, EGGJA_NONE", slot.alignment, or_none(slot.default), or_none(slot.fixed))
            }
            None => {
                let donor = interface.outputs[number - inputs.len()].input.filter(|_| dims.is_empty());
                format!("1, 0, EGGJA_NONE, EGGJA_NONE, {}", or_none(donor))
            }
        };
        let ranged = port.sizes.into_iter().flatten().enumerate().filter(|(_, size)| size.is_ranged());
        let mask: u64 = ranged.clone().map(|(axis, _)| 1 << axis).sum();
        rows.push(format!("{{{}, {}, {mask}u, {rest}}}", tensor(port), port.ty.dtype.size()));
        for (axis, size) in ranged {
            let used = dims.iter().enumerate().filter(|&(dim, _)| size.uses(dim));
            let ranges =
                String::from_iter(used.map(|(_, dim)| format!(", with `{}` in {}..{}", dim.name, dim.low, dim.high)));
            axes.push(format!("{{{number}, {axis}, {}}}", formula(format!("`{}`{ranges}", size.show(dims)))));
        }
    }
    let mut text = String::new();
    write_table(&mut text, "eggja_port", "eggja_ports", &rows);
    write_table(&mut text, "eggja_axis", "eggja_axes", &axes);
    let (memory_bytes, unused_bytes) = schedules(&mut text, emitted, &ports);
    let _ = writeln!(
        text,
        "static const struct eggja_facts eggja_facts = {{{}, \"{}\", {}, {memory_bytes}, {unused_bytes}, {}, {}, {}, {}, {}}};",
        quoted(weights::MAGIC),
        interface.weights_id,
        interface.weights_bytes,
        emitted.interfaces.iter().map(|each| each.workers).max().unwrap_or(1),
        inputs.len(),
        interface.outputs.len(),
        dims.len(),
        axes.len()
    );
    text
}

/// Writes the schedules, cheapest first. Gives the bytes that any run needs, and those at their start that none may.
fn schedules(text: &mut String, emitted: &Emitted, ports: &[Port<'_>]) -> (usize, usize) {
    let mut order = Vec::from_iter(emitted.interfaces.iter().enumerate());
    order[1..].sort_by(|a, b| a.1.cost.total_cmp(&b.1.cost));
    order.rotate_left(1);
    let (mut rows, mut most) = (Vec::new(), 0);
    for (number, interface) in order {
        let inputs = interface.given_inputs();
        let types = inputs
            .iter()
            .map(|slot| (&slot.ty, None))
            .chain(interface.outputs.iter().map(|slot| (&slot.ty, slot.input)));
        let (mut end, mut offsets, mut rooms) = (interface.memory_bytes, Vec::<Option<usize>>::new(), Vec::new());
        for (port, (ty, donor)) in ports.iter().zip(types) {
            // An output that is left in a padded input is read from there.
            let offset = port.sizes.map(|_| {
                donor.and_then(|input| offsets[input]).unwrap_or_else(|| {
                    let start = end.next_multiple_of(ALIGNMENT);
                    end = start + ty.bytes();
                    start
                })
            });
            offsets.push(offset);
            rooms.push(offset.map_or("{EGGJA_NONE, NULL}".into(), |offset| {
                format!("{{{offset}, (const int64_t[]){}}}", list(&ty.shape))
            }));
        }
        most = most.max(end);
        let labels = Vec::from_iter(interface.launches.iter().map(|launch| format!("{{{}}}", quoted(&launch.name))));
        write_table(text, "eggja_label", &format!("eggja_labels{number}"), &labels);
        write_table(text, "eggja_room", &format!("eggja_rooms{number}"), &rooms);
        let bounds = list(interface.boundary.iter().flat_map(|boundary| &boundary.bounds));
        rows.push(format!(
            "{{&eggja_plan{number}, eggja_labels{number}, eggja_rooms{number}, (const int64_t[]){bounds}}}"
        ));
    }
    write_table(text, "eggja_schedule", "eggja_schedules", &rows);
    (most, emitted.interfaces.iter().map(|interface| interface.unused_bytes).min().unwrap_or(0))
}

/// The functions that find the sizes from the inputs' shapes, and give the length of each ranged axis.
pub(super) fn size_functions(interface: &Interface) -> String {
    let mut text = "static int eggja_find_sizes(const eggja_tensor *const *given, int64_t *sizes) {\n    (void)given, (void)sizes;\n".to_string();
    for (boundary, reading) in
        interface.boundary.iter().flat_map(|boundary| boundary.readings.iter().map(move |each| (boundary, each)))
    {
        let (input, axis, own) = (reading.input, reading.axis, format!("sizes[{}]", reading.dim));
        let (Dim { name, low, high }, length) = (&boundary.dims[reading.dim], format!("given[{input}]->shape[{axis}]"));
        let _ = writeln!(
            text,
            "    {own} = {length} < 0 ? -1 : ({length} - {}) / {};",
            size_in_c(&reading.rest),
            reading.scale
        );
        let _ = writeln!(text, "    if ({own} < 0 || {own} > {})", high - low);
        let message = "\"axis %d of input `%s` has length %lld, but `%s` has the range %s\"";
        let _ = writeln!(
            text,
            "        return eggja_fail({message}, {axis}, given[{input}]->name, (long long){length}, {}, \"{low}..{high}\");",
            quoted(name)
        );
    }
    text += "    return 0;\n}\n\nstatic int64_t eggja_length(int64_t axis, const int64_t *sizes) {\n    (void)axis, (void)sizes;\n";
    for (number, size) in
        ports(interface).iter().flat_map(|port| port.sizes).flatten().filter(|size| size.is_ranged()).enumerate()
    {
        let _ = writeln!(text, "    if (axis == {number}) return {};", size_in_c(size));
    }
    text + "    return 0;\n}\n"
}
