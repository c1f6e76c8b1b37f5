//! Walking graphs and model-local functions: names in scope, and the values known at import.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::node::Node;
use super::ops::{self, Expansion};
use super::{proto, tensor};
use crate::error::{bail, ensure};
use crate::import::constants::{Constants, Origin, Unknown};
use crate::ir::limits::{MAX_NESTING, MAX_OPERATIONS};
use crate::ir::{Builder, NodeKind, Op, Tensor, Value};
use crate::{Error, ErrorKind, Result};

/// The newest version of the standard operators whose meanings are known.
const NEWEST_OPSET: i64 = 29;
/// A constant result of at most this many elements is worked out at once, as shape arithmetic is.
const FOLDED_ELEMENTS: usize = 64;

pub(super) fn is_standard(domain: &str) -> bool {
    domain.is_empty() || domain == "ai.onnx"
}

/// The version of the standard operators among `opsets`.
pub(super) fn opset(opsets: &[proto::Opset]) -> Result<Option<i64>> {
    let version = opsets.iter().rfind(|opset| is_standard(&opset.domain)).map(|opset| opset.version);
    if let Some(version) = version.filter(|version| !(1..=NEWEST_OPSET).contains(version)) {
        bail!(Unsupported, "opset {version} is not supported; export the model at an opset from 7 to {NEWEST_OPSET}");
    }
    Ok(version)
}

/// The model's functions, by domain, name and overload.
pub(super) struct Functions<'m>(FxHashMap<[&'m str; 3], &'m proto::Function>);

impl<'m> Functions<'m> {
    pub fn new(functions: &'m [proto::Function]) -> Result<Self> {
        let mut known = FxHashMap::default();
        for function in functions {
            let fresh = known.insert([&*function.domain, &function.name, &function.overload], function).is_none();
            ensure!(fresh, "the function `{}` is defined twice", function.name);
        }
        Ok(Self(known))
    }

    pub fn called_by(&self, node: &proto::Node) -> Option<&'m proto::Function> {
        let known: &FxHashMap<[&str; 3], &'m proto::Function> = &self.0;
        known.get(&[&*node.domain, &node.op_type, &node.overload]).copied()
    }
}

/// What the nodes of the main graph, or of one call of a function, can see.
struct Frame<'m> {
    opset: Option<i64>,
    /// The names of each open graph, outermost first. `None` is an argument that the call left out.
    scopes: Vec<FxHashMap<&'m str, Option<Value>>>,
    attributes: FxHashMap<&'m str, &'m proto::Attribute>,
}

pub(super) struct Context<'m> {
    file: Option<&'m Path>,
    functions: Functions<'m>,
    frame: Frame<'m>,
    constants: Constants,
    /// Stored tensors already added, since a body may be expanded many times.
    weights: FxHashMap<*const proto::Tensor, Value>,
    depth: usize,
    expanded: usize,
    /// Set when an expansion fails only because something differs between a loop's trips.
    pub varies: bool,
}

impl<'m> Context<'m> {
    /// `inputs` has the given or default value of each input.
    pub fn new(
        file: Option<&'m Path>,
        functions: Functions<'m>,
        inputs: Vec<Option<Tensor>>,
        opset: Option<i64>,
    ) -> Self {
        let frame = Frame { opset, scopes: Vec::new(), attributes: FxHashMap::default() };
        let (constants, weights) = (Constants::new(inputs), FxHashMap::default());
        Self { file, functions, frame, constants, weights, depth: 0, expanded: 0, varies: false }
    }

    /// The outputs of `graph`, given its inputs. It sees the names of the graphs around it.
    pub fn graph(
        &mut self,
        b: &mut Builder,
        graph: &'m proto::Graph,
        inputs: Vec<(&'m str, Value)>,
    ) -> Result<Vec<Value>> {
        let mut scope: FxHashMap<_, _> = inputs.into_iter().map(|(name, value)| (name, Some(value))).collect();
        for stored in &graph.initializers {
            if !scope.contains_key(&*stored.name) {
                let value = self.weight(b, stored).map_err(|e| e.at(format_args!("initializer `{}`", stored.name)))?;
                name(b, value, &stored.name);
                scope.insert(&stored.name, Some(value));
            }
        }
        self.body(b, scope, &graph.nodes, graph.outputs.iter().map(|output| &*output.name))
    }

    fn body(
        &mut self,
        b: &mut Builder,
        scope: FxHashMap<&'m str, Option<Value>>,
        nodes: &'m [proto::Node],
        outputs: impl Iterator<Item = &'m str>,
    ) -> Result<Vec<Value>> {
        if self.depth > MAX_NESTING {
            bail!(Limit, "bodies and function calls are nested deeper than the limit of {MAX_NESTING}");
        }
        self.expanded += 1 + nodes.len();
        if self.expanded > MAX_OPERATIONS {
            bail!(Limit, "the model expands to over the limit of {MAX_OPERATIONS} operations");
        }
        self.depth += 1;
        self.frame.scopes.push(scope);
        let place = |node: &proto::Node| format!("{} ({})", node.label(), node.op_type);
        let done = nodes.iter().try_for_each(|node| self.node(b, node).map_err(|error| error.at(place(node))));
        let output = |name| self.lookup(name)?.ok_or_else(|| Error::invalid(format!("output `{name}` has no value")));
        let results = done.and_then(|()| outputs.map(output).collect());
        self.frame.scopes.pop();
        self.depth -= 1;
        results
    }

    fn lookup(&self, name: &str) -> Result<Option<Value>> {
        match self.frame.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            _ if name.is_empty() => Ok(None),
            Some(value) => Ok(*value),
            None => bail!(Invalid, "`{name}` is never defined, or depends on itself through a cycle"),
        }
    }

    fn node(&mut self, b: &mut Builder, node: &'m proto::Node) -> Result<()> {
        let inputs = node.inputs.iter().map(|name| self.lookup(name)).collect::<Result<Vec<_>>>()?;
        let resolve = |attribute: &'m proto::Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            reference => Some((&*attribute.name, *self.frame.attributes.get(reference)?)),
        };
        let attributes: Vec<_> = node.attributes.iter().filter_map(resolve).collect();
        let results = match (self.functions.called_by(node), ops::expansion(&node.op_type), self.frame.opset) {
            (Some(function), ..) => self.call(b, function, inputs, attributes)?,
            (_, Some(expansion), Some(opset)) => {
                let mut call = Node::new(self, node, opset, inputs, attributes);
                let results = match expansion {
                    Expansion::One(expand) => vec![expand(b, &mut call)?],
                    Expansion::Many(expand) => expand(b, &mut call)?,
                };
                call.finish()?;
                results
            }
            _ => bail!(Invalid, "the model names no opset for this operator"),
        };
        for (number, output) in node.outputs.iter().enumerate().filter(|(_, output)| !output.is_empty()) {
            let Some(&value) = results.get(number) else {
                bail!(Unsupported, "its output number {number}, `{output}`, is not supported");
            };
            let value = self.folded(b, value)?;
            name(b, value, output);
            let earlier = self.frame.scopes.last_mut().and_then(|scope| scope.insert(output, Some(value)));
            ensure!(earlier.is_none(), "`{output}` is defined twice");
        }
        Ok(())
    }

    fn call(
        &mut self,
        b: &mut Builder,
        function: &'m proto::Function,
        inputs: Vec<Option<Value>>,
        given: Vec<(&'m str, &'m proto::Attribute)>,
    ) -> Result<Vec<Value>> {
        let most = function.inputs.len();
        ensure!(inputs.len() <= most, "the function takes {most} inputs, not {}", inputs.len());
        let mut attributes: FxHashMap<_, _> =
            function.defaults.iter().map(|default| (&*default.name, default)).collect();
        for (name, attribute) in given {
            if attributes.insert(name, attribute).is_none() && !function.attributes.iter().any(|own| own == name) {
                bail!(Unsupported, "the attribute `{name}` is not understood: the function has none of that name");
            }
            if attribute.graph.is_some() {
                bail!(Unsupported, "passing the graph `{name}` to a function is not supported");
            }
        }
        let frame = Frame { opset: opset(&function.opsets)?.or(self.frame.opset), scopes: Vec::new(), attributes };
        let arguments = inputs.into_iter().chain(std::iter::repeat(None));
        let scope = function.inputs.iter().map(String::as_str).zip(arguments).collect();
        let caller = std::mem::replace(&mut self.frame, frame);
        let results = self.body(b, scope, &function.nodes, function.outputs.iter().map(String::as_str));
        self.frame = caller;
        results
    }

    pub fn weight(&mut self, b: &mut Builder, stored: &'m proto::Tensor) -> Result<Value> {
        let key = std::ptr::from_ref(stored);
        if let Some(&value) = self.weights.get(&key) {
            return Ok(value);
        }
        let value = b.weight(tensor::decode(stored, self.file)?)?;
        self.weights.insert(key, value);
        Ok(value)
    }

    /// The tensor of `value`, if it depends on no input.
    pub fn constant(&mut self, b: &Builder, value: Value) -> Option<Tensor> {
        self.constants.constant(b.program(), value)
    }

    /// `value`, as a leaf if it is a small constant.
    pub fn folded(&mut self, b: &mut Builder, value: Value) -> Result<Value> {
        let node = b.program().node(value);
        let worth = !node.args.is_empty()
            && node.ty.elements() <= FOLDED_ELEMENTS
            && self.constants.origin(b.program(), value) == Origin::SmallConstants;
        worth.then(|| self.constant(b, value)).flatten().map_or(Ok(value), |tensor| b.weight(tensor))
    }

    /// The tensor of `value`, which decides a shape. The inputs that it depends on become fixed.
    pub fn decide(&mut self, b: &mut Builder, value: Value) -> Result<Tensor> {
        let mut used = Vec::new();
        let outcome = self.constants.evaluate(b.program(), value, |number| used.push(number));
        for number in used {
            b.inputs_mut()[number].fixed = self.constants.inputs[number].clone();
        }
        outcome.map_err(|unknown| match unknown {
            Unknown::Input(number) => Error::invalid(format!(
                "it depends on the value of input `{}`; give that with `--inputs DIR`",
                b.program().inputs[number].name
            )),
            Unknown::Varies => {
                self.varies = true;
                Error::new(ErrorKind::Unsupported, "it changes from trip to trip of a loop")
            }
            Unknown::Failed(error) => error,
        })
    }

    /// Whether [`Self::decide`] could work `value` out. No input becomes fixed.
    pub fn is_decidable(&mut self, b: &Builder, value: Value) -> bool {
        self.constants.origin(b.program(), value) < Origin::Open
    }
}

/// Names `value`, unless it is a literal, which unrelated nodes share.
fn name(b: &mut Builder, value: Value, name: &str) {
    if !matches!(b.program().node(value).kind, NodeKind::Op(Op::Literal(..))) {
        b.name(value, name);
    }
}
