//! A look over the whole model before any of it is built: what is unsupported, and how large it is.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::graph::{Functions, is_standard};
use super::{ops, proto, tensor};
use crate::Result;
use crate::error::bail;
use crate::ir::limits::{MAX_NESTING, MAX_OPERATIONS};

/// How many places a problem is shown with.
const SHOWN: usize = 5;

struct Survey<'a, 'm> {
    functions: &'a Functions<'m>,
    /// Each problem, and where it occurs.
    problems: IndexMap<String, Vec<String>>,
    /// How many nodes each function expands to; `None` while it is being looked at.
    sizes: FxHashMap<*const proto::Function, Option<usize>>,
}

/// One line for each operator or element type that `graph` uses and Eggja lacks.
pub(super) fn unsupported(graph: &proto::Graph, functions: &Functions) -> Result<Vec<String>> {
    let mut survey = Survey { functions, problems: IndexMap::new(), sizes: FxHashMap::default() };
    if survey.graph(graph, 0)? > MAX_OPERATIONS {
        bail!(Limit, "the model, with its functions expanded, is over the limit of {MAX_OPERATIONS} operations");
    }
    let line = |(problem, places): (String, Vec<String>)| {
        let more = if places.len() > SHOWN { format!(" and {} more", places.len() - SHOWN) } else { String::new() };
        format!("{problem} ({}{more})", places[..places.len().min(SHOWN)].join(", "))
    };
    Ok(survey.problems.into_iter().map(line).collect())
}

impl Survey<'_, '_> {
    fn note(&mut self, problem: impl Into<String>, place: String) {
        self.problems.entry(problem.into()).or_default().push(place);
    }

    fn element(&mut self, code: i32, place: impl FnOnce() -> String) {
        if let Err(error) = tensor::dtype(code.into()) {
            self.note(error.to_string(), place());
        }
    }

    /// The number of nodes in `graph`.
    fn graph(&mut self, graph: &proto::Graph, depth: usize) -> Result<usize> {
        for (role, values) in [("input", &graph.inputs), ("output", &graph.outputs)] {
            for value in values {
                let place = || format!("{role} `{}`", value.name);
                if value.is_container() {
                    self.note("sequences, maps, optionals and sparse tensors are not supported", place());
                } else if let Some(declared) = value.tensor().filter(|declared| declared.data_type != 0) {
                    self.element(declared.data_type, place);
                }
            }
        }
        for stored in &graph.initializers {
            self.element(stored.data_type, || format!("initializer `{}`", stored.name));
        }
        if !graph.sparse_initializers.is_empty() {
            let place = format!("{} of them", graph.sparse_initializers.len());
            self.note("sparse initializers are not supported; save them dense", place);
        }
        self.nodes(&graph.nodes, depth)
    }

    fn nodes(&mut self, nodes: &[proto::Node], depth: usize) -> Result<usize> {
        if depth > MAX_NESTING {
            bail!(Limit, "bodies and function calls are nested deeper than the limit of {MAX_NESTING}");
        }
        let mut size = nodes.len();
        for node in nodes {
            if let Some(function) = self.functions.called_by(node) {
                size = size.saturating_add(self.function(function, depth + 1)?);
            } else if !is_standard(&node.domain) {
                self.note(format!("unsupported operator {}.{}", node.domain, node.op_type), node.label());
            } else if ops::expansion(&node.op_type).is_none() {
                self.note(format!("unsupported operator {}", node.op_type), node.label());
            }
            for body in node.bodies() {
                size = size.saturating_add(self.graph(body, depth + 1)?);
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
