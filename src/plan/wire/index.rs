//! Index expressions as `plan.json` has them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ir::index as ir;

/// `constant + Σ scale × atom`.
#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Atom {
    /// A variable and its extent.
    Var(Var, i64),
    Div(Index, i64),
    Mod(Index, i64),
    /// An index, and the least and greatest value that it is given.
    Clamp(Index, i64, i64),
    /// A variable that only lowering makes, which no plan has. It can be neither written nor read.
    #[serde(skip)]
    Lowered,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Var {
    Item(u32),
    Loop(u32),
    Data(u32),
    Size(u32),
}

impl From<&ir::Index> for Index {
    fn from(index: &ir::Index) -> Self {
        let terms = index.terms.iter().map(|(atom, scale)| (atom.into(), *scale)).collect();
        Self { terms, constant: index.constant }
    }
}

impl From<&ir::Atom> for Atom {
    fn from(atom: &ir::Atom) -> Self {
        match *atom {
            ir::Atom::Var(ir::Var::Item(axis), extent) => Self::Var(Var::Item(axis), extent),
            ir::Atom::Var(ir::Var::Loop(number), extent) => Self::Var(Var::Loop(number), extent),
            ir::Atom::Var(ir::Var::Data(check), extent) => Self::Var(Var::Data(check), extent),
            ir::Atom::Var(ir::Var::Size(dim), extent) => Self::Var(Var::Size(dim), extent),
            ir::Atom::Var(..) => Self::Lowered,
            ir::Atom::Div(ref inner, by) => Self::Div(inner.as_ref().into(), by),
            ir::Atom::Mod(ref inner, by) => Self::Mod(inner.as_ref().into(), by),
            ir::Atom::Clamp(ref inner, least, most) => Self::Clamp(inner.as_ref().into(), least, most),
        }
    }
}

impl From<Index> for ir::Index {
    fn from(index: Index) -> Self {
        let mut sum = Self::from(index.constant);
        for (atom, scale) in index.terms {
            let atom = match atom {
                Atom::Var(Var::Item(axis), extent) => ir::Atom::Var(ir::Var::Item(axis), extent),
                Atom::Var(Var::Loop(number), extent) => ir::Atom::Var(ir::Var::Loop(number), extent),
                Atom::Var(Var::Data(check), extent) => ir::Atom::Var(ir::Var::Data(check), extent),
                Atom::Var(Var::Size(dim), extent) => ir::Atom::Var(ir::Var::Size(dim), extent),
                Atom::Div(inner, by) => ir::Atom::Div(Arc::new(inner.into()), by),
                Atom::Mod(inner, by) => ir::Atom::Mod(Arc::new(inner.into()), by),
                Atom::Clamp(inner, least, most) => ir::Atom::Clamp(Arc::new(inner.into()), least, most),
                Atom::Lowered => continue,
            };
            sum.terms.push((atom, scale));
        }
        // A file does not depend on the order that atoms have in memory.
        sum.terms.sort();
        sum
    }
}
