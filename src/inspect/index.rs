//! Index arithmetic, for reading.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::ir::index::{self, Var};

/// An integer function of [`Var`]s: sums and multiples, with divisions, remainders and clamps by constants.
/// In JSON it is the text that it displays as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index(pub(super) index::Index);

impl Index {
    pub(super) fn all(indices: &[index::Index]) -> Vec<Self> {
        indices.iter().cloned().map(Self).collect()
    }

    /// Its value, given that of each variable.
    pub fn eval(&self, value: impl Fn(Var) -> i64) -> i64 {
        self.0.eval(&value)
    }

    /// What one step of `var` adds, if that is always the same. It is 0 for a variable that it does not use.
    pub fn stride(&self, var: Var) -> Option<i64> {
        self.0.stride(var)
    }

    /// No value is below the first, or above the second.
    pub fn bounds(&self) -> (i64, i64) {
        self.0.bounds()
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Index {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Serialize for Var {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}
