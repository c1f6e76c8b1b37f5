//! Refusing a model that is too large or recursive, before any of it is built.

use rustc_hash::FxHashMap;

use super::graph::Functions;
use super::proto;
use crate::Result;
use crate::error::bail;
use crate::ir::limits::{MAX_NESTING, MAX_OPERATIONS};

struct Survey<'a, 'm> {
    functions: &'a Functions<'m>,
    /// How many nodes each function expands to; `None` while it is being looked at.
    sizes: FxHashMap<*const proto::Function, Option<usize>>,
}

pub(super) fn check_size(graph: &proto::Graph, functions: &Functions) -> Result<()> {
    let mut survey = Survey { functions, sizes: FxHashMap::default() };
    if survey.nodes(&graph.nodes, 0)? > MAX_OPERATIONS {
        bail!(Limit, "the model, with its functions expanded, is over the limit of {MAX_OPERATIONS} operations");
    }
    Ok(())
}

impl Survey<'_, '_> {
    /// The number of `nodes`, with those of their bodies and functions.
    fn nodes(&mut self, nodes: &[proto::Node], depth: usize) -> Result<usize> {
        if depth > MAX_NESTING {
            bail!(Limit, "bodies and function calls are nested deeper than the limit of {MAX_NESTING}");
        }
        let mut size = nodes.len();
        for node in nodes {
            if let Some(function) = self.functions.called_by(node) {
                size = size.saturating_add(self.function(function, depth + 1)?);
            }
            for body in node.bodies() {
                size = size.saturating_add(self.nodes(&body.nodes, depth + 1)?);
            }
        }
        Ok(size)
    }

    fn function(&mut self, function: &proto::Function, depth: usize) -> Result<usize> {
        let key = std::ptr::from_ref(function);
        let size = match self.sizes.insert(key, None) {
            Some(Some(size)) => size,
            Some(None) => bail!(Invalid, "the function `{}` is recursive", function.name),
            None => self.nodes(&function.nodes, depth)?,
        };
        self.sizes.insert(key, Some(size));
        Ok(size)
    }
}
