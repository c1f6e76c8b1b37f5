//! The named guards and functions that rules call. They compute; only rules rewrite.
//!
//! A function that gives `None` declines: the rule does not fire there, and a guard counts as false.

mod contractions;
mod folds;
mod general;
mod maps;
mod narrow;
mod products;
mod storage;
mod tensors;
mod winograd;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use contractions::CARRIES;
pub(crate) use products::Product;
pub(crate) use tensors::lossless;

use super::attr::Sort;
use super::value::{Args, Computed};

/// What a function takes.
#[derive(Clone, Debug)]
pub(crate) enum Params {
    Exactly(Vec<Sort>),
    /// Two or more arguments of this sort.
    Several(Sort),
    /// Two arguments of any one sort, or with `true` two or more.
    Alike(bool),
}

type Body = dyn Fn(&Args<'_>) -> Option<Computed> + Send + Sync;

pub(crate) struct Function {
    pub name: String,
    pub params: Params,
    pub result: Sort,
    pub body: Box<Body>,
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Functions by name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Functions(pub BTreeMap<String, Arc<Function>>);

impl Functions {
    pub fn builtin() -> Self {
        let mut all = Self::default();
        general::define(&mut all);
        tensors::define(&mut all);
        maps::define(&mut all);
        folds::define(&mut all);
        contractions::define(&mut all);
        products::define(&mut all);
        narrow::define(&mut all);
        storage::define(&mut all);
        winograd::define(&mut all);
        all
    }

    pub fn insert<T: Into<Computed>>(
        &mut self,
        name: &str,
        params: Params,
        result: Sort,
        body: impl Fn(&Args<'_>) -> Option<T> + Send + Sync + 'static,
    ) {
        let body = Box::new(move |args: &Args<'_>| body(args).map(T::into));
        self.0.insert(name.into(), Function { name: name.into(), params, result, body }.into());
    }

    pub fn function<T: Into<Computed>>(
        &mut self,
        name: &str,
        params: &[Sort],
        result: Sort,
        body: impl Fn(&Args<'_>) -> Option<T> + Send + Sync + 'static,
    ) {
        self.insert(name, Params::Exactly(params.to_vec()), result, body);
    }

    pub fn guard(
        &mut self,
        name: &str,
        params: &[Sort],
        body: impl Fn(&Args<'_>) -> Option<bool> + Send + Sync + 'static,
    ) {
        self.function(name, params, Sort::Truth, move |args| Some(body(args).unwrap_or(false)));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_function() {
        let manual = include_str!("../../../docs/rules.md");
        for name in super::Functions::builtin().0.keys() {
            assert!(manual.contains(&format!("`({name} ")) || manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
