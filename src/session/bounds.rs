//! The ranges that a session picks for the dimensions which it was given none for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::build::Given;
use crate::Result;
use crate::error::ensure;
use crate::import::LoadOptions;
use crate::import::outline::{Extent, Port};

/// The room that a dimension gets when it is first seen empty. It is a cache, and is about to grow.
const ROOM_WHEN_EMPTY: usize = 256;

pub(super) type Ranges = BTreeMap<String, RangeInclusive<usize>>;

/// One named axis of a call's inputs.
struct Axis<'a> {
    port: &'a Port,
    number: usize,
    name: &'a str,
    length: usize,
}

fn axes<'a>(ports: &'a [Port], given: &'a [Option<Given<'_>>]) -> impl Iterator<Item = Axis<'a>> {
    ports.iter().zip(given).flat_map(|(port, given)| {
        let lengths = given.iter().flat_map(|given| given.ty.shape.iter().copied());
        port.shape.iter().flatten().zip(lengths).enumerate().filter_map(move |(number, (extent, length))| {
            let Extent::Named(name) = extent else { return None };
            Some(Axis { port, number, name, length })
        })
    })
}

impl Axis<'_> {
    /// The name of this axis alone.
    fn key(&self) -> String {
        format!("{}.{}", self.port.name, self.number)
    }
}

/// Refuses a call in which a dimension is outside the range that it was `stated` to have, or has two lengths.
pub(super) fn check(stated: &Ranges, ports: &[Port], given: &[Option<Given<'_>>]) -> Result<()> {
    let mut first: BTreeMap<&str, Axis<'_>> = BTreeMap::new();
    for axis in axes(ports, given) {
        let Some((dim, range)) = stated.get_key_value(&axis.key()).or(stated.get_key_value(axis.name)) else {
            continue;
        };
        let (low, high) = (range.start(), range.end());
        let said = format!("axis {} of input `{}` has length {}", axis.number, axis.port.name, axis.length);
        ensure!(range.contains(&axis.length), "{said}, but `{dim}` has the range {low}..{high}");
        let length = axis.length;
        let Axis { port, number, length: earlier, .. } = first.entry(dim).or_insert(axis);
        ensure!(
            length == *earlier,
            "{said}, but `{dim}`, in {low}..{high}, is {earlier} by axis {number} of input `{}`",
            port.name
        );
    }
    Ok(())
}

/// The lengths that the open dimensions have had.
#[derive(Clone, Default)]
pub(super) struct Seen {
    pub lengths: Ranges,
    /// The ranges that were last built for.
    pub built: Ranges,
}

impl Seen {
    /// Adds the lengths of a call, for the dimensions that `options` leave open.
    pub fn add(&mut self, options: &LoadOptions, ports: &[Port], given: &[Option<Given<'_>>]) {
        let mut named: BTreeMap<&str, usize> = options.dims.iter().map(|(name, &length)| (&**name, length)).collect();
        let (sums, plain): (Vec<_>, Vec<_>) = axes(ports, given).partition(|axis| axis.name.contains('+'));
        for axis in plain.into_iter().chain(sums) {
            let term = |term: &str| named.get(term.trim()).copied().or_else(|| term.trim().parse().ok());
            let (key, expected) = (axis.key(), axis.name.split('+').map(term).sum::<Option<usize>>());
            // An axis whose name does not give its length gets a dimension of its own.
            let dim = match expected {
                _ if options.ranges.contains_key(&key) => continue,
                _ if self.lengths.contains_key(&key) => key,
                Some(expected) if expected == axis.length => continue,
                Some(_) => key,
                None => {
                    named.insert(axis.name, axis.length);
                    axis.name.into()
                }
            };
            if !options.ranges.contains_key(&dim) {
                let seen = self.lengths.entry(dim).or_insert(axis.length..=axis.length);
                *seen = axis.length.min(*seen.start())..=axis.length.max(*seen.end());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// The ranges to try, widest first. A model may have a least size, and a table of positions gives it a greatest.
    pub fn choices(&self) -> Vec<Ranges> {
        let choice = |from_one: bool, room: fn(usize, bool) -> usize| {
            let range = |(name, seen): (&String, &RangeInclusive<usize>)| {
                let low = if from_one { 1.min(*seen.start()) } else { *seen.start() };
                let high = match self.built.get(name) {
                    Some(built) if seen.end() <= built.end() => *built.end(),
                    built => room(*seen.end(), built.is_some()),
                };
                (name.clone(), low..=high)
            };
            self.lengths.iter().map(range).collect::<Ranges>()
        };
        let generous: fn(usize, bool) -> usize = |most, has_grown| match most {
            0 => ROOM_WHEN_EMPTY,
            _ => most.next_power_of_two() << u32::from(has_grown),
        };
        let rounded: fn(usize, bool) -> usize = |most, _| most.next_power_of_two();
        let exact: fn(usize, bool) -> usize = |most, _| most;
        let mut choices =
            vec![choice(true, generous), choice(true, rounded), choice(true, exact), choice(false, generous)];
        choices.dedup();
        choices
    }
}

/// `ranges` as a notice gives them.
pub(super) fn show(ranges: &Ranges) -> String {
    Vec::from_iter(ranges.iter().map(|(name, range)| format!("`{name}` in {}..{}", range.start(), range.end())))
        .join(", ")
}
