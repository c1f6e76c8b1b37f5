//! Walking graphs and model-local functions: names in scope, and the values known at import.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::failure::{self, Failure, Failures, Problem};
use super::item::Item;
use super::node::Node;
use super::ops::{self, Expansion};
use super::ranged::Arithmetic;
use super::small::{Small, SmallTypes};
use super::{order, proto, tensor};
use crate::error::{bail, ensure};
use crate::import::constants::{Constants, Origin, Unknown};
use crate::ir::limits::{MAX_NESTING, MAX_OPERATIONS};
use crate::ir::{Builder, NodeKind, Op, Size, Tensor, Value};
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
    /// The names of each open graph, outermost first.
    scopes: Vec<FxHashMap<&'m str, Item>>,
    attributes: FxHashMap<&'m str, &'m proto::Attribute>,
    small: SmallTypes<'m>,
}

pub(super) struct Context<'m> {
    file: Option<&'m Path>,
    functions: Functions<'m>,
    frame: Frame<'m>,
    constants: Constants,
    arithmetic: Arithmetic,
    /// In a ranged program, each node after the number of operations that there were before it.
    pub places: Vec<(usize, String)>,
    /// Stored tensors already added, since a body may be expanded many times.
    weights: FxHashMap<*const proto::Tensor, Value>,
    /// The nodes being expanded, outermost first.
    path: Vec<&'m proto::Node>,
    expanded: usize,
    pub failures: Failures,
    /// What the error of the current node comes of, where that lies in one of its bodies.
    pub blamed: Option<Failure>,
    /// Set when the current node fails only because something differs between a loop's trips.
    pub varies: bool,
    /// The counter of each open loop, outermost first.
    pub counters: Vec<Value>,
}

impl<'m> Context<'m> {
    /// `inputs` has the given or default value of each input.
    pub fn new(
        file: Option<&'m Path>,
        functions: Functions<'m>,
        inputs: Vec<Option<Tensor>>,
        opset: Option<i64>,
    ) -> Self {
        Self {
            file,
            functions,
            frame: Frame { opset, scopes: Vec::new(), attributes: FxHashMap::default(), small: SmallTypes::default() },
            constants: Constants::new(inputs),
            arithmetic: Arithmetic::default(),
            places: Vec::new(),
            weights: FxHashMap::default(),
            path: Vec::new(),
            expanded: 0,
            failures: Failures::default(),
            blamed: None,
            varies: false,
            counters: Vec::new(),
        }
    }

    /// The outputs of `graph`, given its inputs. It sees the names of the graphs around it. Only what
    /// the `wanted` outputs need is built, and the others are absent.
    pub fn graph(
        &mut self,
        b: &mut Builder,
        graph: &'m proto::Graph,
        inputs: Vec<(&'m str, Item)>,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Item>> {
        let outputs = wanted_names(graph.outputs.iter().map(|output| &*output.name), wanted);
        let needed = order::needed(&graph.nodes, &outputs);
        let mut scope: FxHashMap<_, _> = inputs.into_iter().collect();
        self.frame.small.declare(graph);
        let dense = graph.initializers.iter().map(|stored| (stored, None));
        let sparse = graph.sparse_initializers.iter().map(|sparse| (&sparse.values, Some(sparse)));
        for (stored, sparse) in dense.chain(sparse) {
            if !needed.contains(&*stored.name) || scope.contains_key(&*stored.name) {
                continue;
            }
            let item = match self.weight(b, stored, sparse) {
                Ok(value) => {
                    name(b, value, &stored.name);
                    Item::Tensor(value)
                }
                Err(error) => self.failed(error, format!("initializer `{}`", stored.name)),
            };
            scope.insert(&stored.name, item);
        }
        self.body(b, scope, &graph.nodes, &outputs, &needed)
    }

    /// The outputs of a loop's `body` on the trip with this `counter`, or an error if one has failed.
    pub fn trip(
        &mut self,
        b: &mut Builder,
        body: &'m proto::Graph,
        counter: Value,
        inputs: Vec<Item>,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Item>> {
        self.counters.push(counter);
        let outputs = self.graph(b, body, body.inputs.iter().map(|input| &*input.name).zip(inputs).collect(), wanted);
        self.counters.pop();
        outputs.and_then(|outputs| self.require(&outputs).map(|()| outputs))
    }

    /// Fails the current node if any of the `items` from its bodies has failed.
    pub fn require(&mut self, items: &[Item]) -> Result<()> {
        let causes: Vec<Failure> = items.iter().filter_map(Item::failure).collect();
        if causes.is_empty() {
            return Ok(());
        }
        let failure = self.failures.add(None, causes, false);
        (self.blamed, self.varies) = (Some(failure), self.failures.varies(failure));
        Err(self.failures.refusal(Vec::new(), vec![failure]))
    }

    /// Forgets why the current node failed, before it is tried another way.
    pub fn start_over(&mut self) {
        (self.blamed, self.varies) = (None, false);
    }

    /// The item for what `error` befell at `place`.
    pub fn failed(&mut self, error: Error, place: String) -> Item {
        Item::Failed(self.failures.add(Some((Problem::Other(error), place)), Vec::new(), false))
    }

    fn body(
        &mut self,
        b: &mut Builder,
        scope: FxHashMap<&'m str, Item>,
        nodes: &'m [proto::Node],
        outputs: &[&'m str],
        needed: &FxHashSet<&str>,
    ) -> Result<Vec<Item>> {
        if self.path.len() > MAX_NESTING {
            bail!(Limit, "bodies and function calls are nested deeper than the limit of {MAX_NESTING}");
        }
        self.expanded += 1 + nodes.len();
        if self.expanded > MAX_OPERATIONS {
            bail!(Limit, "the model expands to over the limit of {MAX_OPERATIONS} operations");
        }
        self.frame.scopes.push(scope);
        for node in nodes {
            let wanted: Vec<bool> = node.outputs.iter().map(|name| needed.contains(name.as_str())).collect();
            if wanted.contains(&true) {
                self.node(b, node, &wanted);
            }
        }
        let results = outputs.iter().map(|name| self.lookup(name)).collect();
        self.frame.scopes.pop();
        results
    }

    fn lookup(&self, name: &str) -> Result<Item> {
        match self.frame.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            _ if name.is_empty() => Ok(Item::Absent),
            Some(item) => Ok(item.clone()),
            None => bail!(Invalid, "`{name}` is never defined, or depends on itself through a cycle"),
        }
    }

    /// Gives the `wanted` outputs of `node` their items, which are failures if it cannot be built.
    fn node(&mut self, b: &mut Builder, node: &'m proto::Node, wanted: &[bool]) {
        self.path.push(node);
        if b.program().is_ranged() {
            self.places.push((b.program().nodes.len(), format!("{} ({})", node.label(), node.op_type)));
        }
        let outcome = self.expand(b, node, wanted).and_then(|results| self.named(b, node, wanted, results));
        let results = outcome.unwrap_or_else(|error| {
            let places = self.path.iter().map(|node| format!("{} ({})", node.label(), node.op_type));
            let own = self.blamed.is_none().then(|| (Problem::Other(error), Vec::from_iter(places).join(": ")));
            vec![Item::Failed(self.failures.add(own, Vec::from_iter(self.blamed), self.varies)); wanted.len()]
        });
        self.start_over();
        self.path.pop();
        if let Some(scope) = self.frame.scopes.last_mut() {
            let named = node.outputs.iter().map(String::as_str).zip(results);
            scope.extend(named.zip(wanted).filter(|(_, wanted)| **wanted).map(|(named, _)| named));
        }
    }

    /// The `results` of `node`, checked against its outputs, folded and named.
    fn named(
        &mut self,
        b: &mut Builder,
        node: &proto::Node,
        wanted: &[bool],
        mut results: Vec<Item>,
    ) -> Result<Vec<Item>> {
        for (number, output) in node.outputs.iter().enumerate().filter(|&(number, _)| wanted[number]) {
            let known = self.frame.scopes.last().is_some_and(|scope| scope.contains_key(output.as_str()));
            ensure!(!known && !node.outputs[..number].contains(output), "`{output}` is defined twice");
            match results.get_mut(number) {
                None => bail!(Unsupported, "its output number {number}, `{output}`, is not supported"),
                Some(Item::Tensor(value)) => {
                    *value = self.folded(b, *value)?;
                    name(b, *value, output);
                }
                Some(_) => {}
            }
        }
        Ok(results)
    }

    fn expand(&mut self, b: &mut Builder, node: &'m proto::Node, wanted: &[bool]) -> Result<Vec<Item>> {
        let inputs = node.inputs.iter().map(|name| self.lookup(name)).collect::<Result<Vec<_>>>()?;
        let resolve = |attribute: &'m proto::Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            reference => Some((&*attribute.name, *self.frame.attributes.get(reference)?)),
        };
        let attributes: Vec<_> = node.attributes.iter().filter_map(resolve).collect();
        if let Some(function) = self.functions.called_by(node) {
            return self.call(b, node, function, inputs, attributes, wanted);
        }
        self.frame.small.follow(node, &attributes);
        let causes: Vec<Failure> = inputs.iter().filter_map(Item::failure).collect();
        let expansion = match ops::expansion(&node.domain, &node.op_type) {
            Some(expansion) if causes.is_empty() => expansion,
            other => return Ok(vec![Item::Failed(self.blocked(b, node, other.is_none(), causes)?); wanted.len()]),
        };
        let opset = match self.frame.opset {
            Some(opset) => opset,
            None if !is_standard(&node.domain) => NEWEST_OPSET,
            None => bail!(Invalid, "the model names no opset for this operator"),
        };
        b.guess_from(&super::item::flatten(&inputs));
        let mut call = Node::new(self, node, opset, inputs, attributes, wanted.to_vec());
        let results = match expansion {
            Expansion::One(expand) => vec![Item::Tensor(expand(b, &mut call)?)],
            Expansion::Many(expand) => expand(b, &mut call)?.into_iter().map(Item::Tensor).collect(),
            Expansion::Items(expand) => expand(b, &mut call)?,
        };
        call.finish()?;
        Ok(results)
    }

    /// The failure of a node whose operator is `missing`, or whose inputs have failed. Its bodies are
    /// walked all the same, so that the refusal has their problems too.
    fn blocked(
        &mut self,
        b: &mut Builder,
        node: &'m proto::Node,
        missing: bool,
        causes: Vec<Failure>,
    ) -> Result<Failure> {
        let problem = missing.then(|| {
            let domain = if is_standard(&node.domain) { String::new() } else { format!("{}.", node.domain) };
            let advice = failure::advice(&node.domain, &node.op_type);
            (Problem::Missing { operator: domain + &node.op_type, advice }, node.label())
        });
        let own = self.failures.add(problem, causes, false);
        let mut all = vec![own];
        for body in node.bodies() {
            let inputs = body.inputs.iter().map(|input| (&*input.name, Item::Failed(own))).collect();
            all.extend(self.graph(b, body, inputs, |_| true)?.iter().filter_map(Item::failure));
        }
        Ok(self.failures.add(None, all, false))
    }

    fn call(
        &mut self,
        b: &mut Builder,
        node: &'m proto::Node,
        function: &'m proto::Function,
        inputs: Vec<Item>,
        given: Vec<(&'m str, &'m proto::Attribute)>,
        wanted: &[bool],
    ) -> Result<Vec<Item>> {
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
        let mut small = SmallTypes::default();
        small.pass(&function.inputs, &self.frame.small, &node.inputs);
        let frame =
            Frame { opset: opset(&function.opsets)?.or(self.frame.opset), scopes: Vec::new(), attributes, small };
        let arguments = inputs.into_iter().chain(std::iter::repeat(Item::Absent));
        let scope = function.inputs.iter().map(String::as_str).zip(arguments).collect();
        let outputs = wanted_names(function.outputs.iter().map(String::as_str), |at| wanted.get(at) == Some(&true));
        let caller = std::mem::replace(&mut self.frame, frame);
        let results = self.body(b, scope, &function.nodes, &outputs, &order::needed(&function.nodes, &outputs));
        let called = std::mem::replace(&mut self.frame, caller);
        self.frame.small.pass(&node.outputs, &called.small, &function.outputs);
        results
    }

    /// The value of `stored`, or of the `sparse` tensor whose elements it holds.
    pub fn weight(
        &mut self,
        b: &mut Builder,
        stored: &'m proto::Tensor,
        sparse: Option<&proto::SparseTensor>,
    ) -> Result<Value> {
        let key = std::ptr::from_ref(stored);
        if let Some(&value) = self.weights.get(&key) {
            return Ok(value);
        }
        let value = b.weight(match sparse {
            Some(sparse) => tensor::decode_sparse(sparse, self.file)?,
            None => tensor::decode(stored, self.file)?,
        })?;
        self.weights.insert(key, value);
        Ok(value)
    }

    /// The type of `name`, if that is a small one.
    pub fn small(&self, name: &str) -> Option<Small> {
        self.frame.small.get(name)
    }

    /// The tensor of `value`, if it depends on no input.
    pub fn constant(&mut self, b: &Builder, value: Value) -> Option<Tensor> {
        self.constants.constant(b.program(), value)
    }

    /// The elements of `value`, if they are sizes and follow from a ranged dimension.
    pub fn sizes(&mut self, b: &Builder, value: Value) -> Option<Vec<Size>> {
        self.arithmetic.sizes(b.program(), &mut self.constants, value)
    }

    /// `value`, as a leaf if it is a small constant.
    pub fn folded(&mut self, b: &mut Builder, value: Value) -> Result<Value> {
        if let Some(tensor) = self.arithmetic.constant(b.program(), &mut self.constants, value) {
            return b.weight(tensor);
        }
        let node = b.program().node(value);
        let worth = !node.args.is_empty()
            && node.ty.elements() <= FOLDED_ELEMENTS
            && self.constants.origin(b.program(), value) == Origin::SmallConstants;
        worth.then(|| self.constant(b, value)).flatten().map_or(Ok(value), |tensor| b.weight(tensor))
    }

    /// The tensor of `value`, which decides a shape. The inputs that it depends on become fixed.
    pub fn decide(&mut self, b: &mut Builder, value: Value) -> Result<Tensor> {
        let mut used = Vec::new();
        let outcome = self.constants.evaluate(b.program(), value, &mut |number| used.push(number));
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
            Unknown::Ranged => Error::new(ErrorKind::Unsupported, "it depends on a ranged dimension"),
            Unknown::Failed(error) => error,
        })
    }

    /// Whether [`Self::decide`] could work `value` out. No input becomes fixed.
    pub fn is_decidable(&mut self, b: &Builder, value: Value) -> bool {
        self.constants.origin(b.program(), value) < Origin::Open
    }
}

/// The `names`, with those that are not `wanted` left empty, as ONNX marks an output that is left out.
fn wanted_names<'m>(names: impl Iterator<Item = &'m str>, wanted: impl Fn(usize) -> bool) -> Vec<&'m str> {
    names.enumerate().map(|(number, name)| if wanted(number) { name } else { "" }).collect()
}

/// Names `value`, unless it is a literal, which unrelated nodes share.
fn name(b: &mut Builder, value: Value, name: &str) {
    if !matches!(b.program().node(value).kind, NodeKind::Op(Op::Literal(..))) {
        b.name(value, name);
    }
}
