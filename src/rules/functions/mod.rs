//! The named guards and functions that rules call. They compute; only rules rewrite.
//!
//! A function that gives `None` declines: the rule does not fire there, and a guard counts as false.

mod attributes;
mod contractions;
mod general;
mod indices;
mod maps;
mod narrow;
mod neighbours;
mod products;
mod storage;
mod tensors;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use contractions::CARRIES;
pub(crate) use products::Product;
pub(crate) use tensors::lossless;

use super::attr::Sort;
use super::define::Definition;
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

type Native = dyn Fn(&Args<'_>) -> Option<Computed> + Send + Sync;

pub(crate) enum Body {
    Native(Box<Native>),
    Defined(Box<Definition>),
}

pub(crate) struct Function {
    pub name: String,
    pub params: Params,
    pub result: Sort,
    pub body: Body,
    /// Whether it comes with Eggja. An author's own may take the name of one that does.
    pub is_stock: bool,
}

impl Function {
    /// The name of a function that is built in, by which the tools know what it does. Others have none.
    pub fn builtin_name(&self) -> &str {
        if self.is_stock && matches!(self.body, Body::Native(_)) { &self.name } else { "" }
    }

    /// Whether it is one of these built-in functions, or a definition that may call one.
    pub fn calls(&self, names: &[&str]) -> bool {
        match &self.body {
            Body::Native(_) => names.contains(&self.builtin_name()),
            Body::Defined(definition) => names.iter().any(|name| definition.calls.contains(*name)),
        }
    }

    /// The value of an argument that decides `and` or `or`, so that the later ones are not computed.
    pub fn decisive(&self) -> Option<bool> {
        matches!(self.params, Params::Several(Sort::Truth)).then(|| self.name == "or")
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The functions that rules can call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Functions {
    pub by_name: BTreeMap<String, Arc<Function>>,
    /// Whether those that are added now are an author's own.
    pub is_sealed: bool,
}

impl Functions {
    pub fn builtin() -> Self {
        let mut all = Self::default();
        general::define(&mut all);
        tensors::define(&mut all);
        maps::define(&mut all);
        indices::define(&mut all);
        attributes::define(&mut all);
        contractions::define(&mut all);
        products::define(&mut all);
        narrow::define(&mut all);
        storage::define(&mut all);
        neighbours::define(&mut all);
        all
    }

    pub fn insert<T: Into<Computed>>(
        &mut self,
        name: &str,
        params: Params,
        result: Sort,
        body: impl Fn(&Args<'_>) -> Option<T> + Send + Sync + 'static,
    ) {
        let body = Body::Native(Box::new(move |args: &Args<'_>| body(args).map(T::into)));
        self.add(Function { name: name.into(), params, result, body, is_stock: false });
    }

    pub fn add(&mut self, function: Function) {
        self.by_name.insert(function.name.clone(), Function { is_stock: !self.is_sealed, ..function }.into());
    }

    /// Whether a new function may not have this name. Later releases add stock functions, so an author's own may
    /// hide one.
    pub fn is_taken(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|function| function.is_stock != self.is_sealed)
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
        let manual = concat!(include_str!("../../../docs/rules.md"), include_str!("../../../docs/rule-functions.md"));
        for name in crate::rules::RuleSet::empty().functions().by_name.keys() {
            assert!(manual.contains(&format!("`({name} ")) || manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
