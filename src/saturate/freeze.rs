//! A saturated e-graph as a [`Space`].
//!
//! Classes, recipes and buffers are numbered in the order that their nodes were made, so those of the
//! source program come first.

use egg::{Id, Language};
use rustc_hash::{FxHashMap, FxHashSet};

use super::import::Imported;
use super::{Class, ClassId, Recipe, Source, Space, Stored, StoredId};
use crate::ir::{AddrSpace, IndexMap, Op, Strided};
use crate::rules::analysis::{Graph, attr};
use crate::rules::attr::Attr;
use crate::rules::lang::{Head, Node, Type};
use crate::{Error, Result};

/// How the nodes of an e-graph are numbered in its space.
pub(super) struct Numbering {
    classes: FxHashMap<Id, ClassId>,
    /// The place of each canonical node among its class's recipes.
    pub recipes: FxHashMap<Node, usize>,
}

impl Numbering {
    /// The tensor that `id` is, or that it holds if it is a buffer.
    pub fn tensor(&self, graph: &Graph, mut id: Id) -> Option<ClassId> {
        while graph[id].data.ty.options().is_some() {
            id = graph[id].nodes.first()?.operands()[0];
        }
        self.classes.get(&graph.find(id)).copied()
    }
}

struct Freezer<'a> {
    graph: &'a Graph,
    space: Space,
    classes: FxHashMap<Id, ClassId>,
    /// The place of each canonical node among its class's recipes.
    recipes: FxHashMap<Node, usize>,
    /// What each global buffer class stands for: one buffer for each class that it is known to store.
    buffers: FxHashMap<Id, Vec<StoredId>>,
}

pub(super) fn canonical(graph: &Graph, node: &Node) -> Node {
    node.clone().map_children(|child| graph.find(child))
}

pub(super) fn freeze(graph: &Graph, imported: &[Imported]) -> Result<(Space, Numbering)> {
    let mut seen = FxHashSet::default();
    let nodes = graph.nodes().iter().enumerate().map(|(id, node)| (graph.find(id.into()), canonical(graph, node)));
    let nodes: Vec<(Id, Node)> = nodes.filter(|(_, node)| seen.insert(node.clone())).collect();
    let with =
        |heads: &'static [Head]| nodes.iter().filter(|(_, node)| node.head().is_some_and(|h| heads.contains(&h)));
    let mut freezer = Freezer {
        graph,
        space: Space::default(),
        classes: FxHashMap::default(),
        recipes: FxHashMap::default(),
        buffers: FxHashMap::default(),
    };
    nodes.iter().for_each(|(class, _)| freezer.class(*class));
    let sources: FxHashSet<Node> = imported.iter().map(|source| canonical(graph, &source.node)).collect();
    // A node that needs its own class computes nothing.
    let useful = nodes.iter().filter(|(class, node)| !node.operands().contains(class) || sources.contains(node));
    useful.for_each(|(class, node)| freezer.recipe(*class, node));
    with(&[Head::Bufferize, Head::Alias]).for_each(|(class, node)| freezer.buffer(*class, node));
    with(&[Head::Arrange]).for_each(|(class, node)| freezer.arrangement(*class, node));
    with(&[Head::Load]).try_for_each(|(class, node)| freezer.load(*class, node.operands()[0]))?;
    let sources: Option<Vec<Source>> = imported.iter().map(|source| freezer.source(source)).collect();
    freezer.space.sources = sources.ok_or_else(|| Error::internal("saturation lost a node of the program"))?;
    let Freezer { space, classes, recipes, .. } = freezer;
    Ok((space, Numbering { classes, recipes }))
}

impl Freezer<'_> {
    fn class(&mut self, id: Id) {
        let facts = &self.graph[id].data;
        if let (Type::Tensor(ty), false) = (&facts.ty, self.classes.contains_key(&id)) {
            self.classes.insert(id, ClassId(self.space.classes.len()));
            self.space.classes.push(Class {
                ty: (**ty).clone(),
                recipes: Vec::new(),
                loads: Vec::new(),
                local: false,
                constant: facts.constant,
                is_static: facts.is_static,
                storage: None,
            });
        }
    }

    fn recipe(&mut self, class: Id, node: &Node) {
        if let Some(op) = node.op(|child| &self.graph[child].data.ty) {
            let recipes = &mut self.space.classes[self.classes[&class].0].recipes;
            self.recipes.insert(node.clone(), recipes.len());
            recipes.push(Recipe { op, args: node.operands().iter().map(|arg| self.classes[arg]).collect() });
        }
    }

    fn buffer(&mut self, class: Id, node: &Node) {
        let value = self.classes[&node.operands()[0]];
        let Some(opts) = self.graph[class].data.ty.options().filter(|opts| opts.addrspace == AddrSpace::Global) else {
            self.space.classes[value.0].local = true;
            return;
        };
        let (all, own) = (&mut self.space.buffers, self.buffers.entry(class).or_default());
        let stored = own.iter().copied().find(|stored| all[stored.0].value == value).unwrap_or_else(|| {
            all.push(Stored { value, opts: opts.clone(), layout: None, aliases: Vec::new() });
            own.push(StoredId(all.len() - 1));
            StoredId(all.len() - 1)
        });
        if let Some(Attr::Form(form)) = attr(self.graph, node.children()[0]) {
            all[stored.0].aliases.push(*form);
        }
    }

    fn arrangement(&mut self, class: Id, node: &Node) {
        let Type::Buffer(_, _, Some(layout)) = &self.graph[class].data.ty else { return };
        for plain in self.buffers.get(&node.operands()[0]).cloned().unwrap_or_default() {
            // No kernel writes a narrower form, so it is not a buffer but a property of the value.
            if layout.encoding.storage.is_some() {
                self.space.classes[self.space.buffers[plain.0].value.0].storage = layout.encoding.storage;
                self.buffers.entry(class).or_default();
                continue;
            }
            self.buffers.entry(class).or_default().push(StoredId(self.space.buffers.len()));
            self.space.buffers.push(Stored { layout: Some((**layout).clone()), ..self.space.buffers[plain.0].clone() });
        }
    }

    fn load(&mut self, class: Id, buffer: Id) -> Result<()> {
        let loaded = &mut self.space.classes[self.classes[&class].0];
        if let Some(stored) = self.buffers.get(&buffer) {
            loaded.loads.extend(stored);
            return Ok(());
        }
        // A local buffer is not a thing to load, but a way to compute: its class is a copy of the value.
        loaded.local = true;
        let values = self.graph[buffer].nodes.iter().map(|store| store.operands()[0]);
        for value in values.filter(|&value| value != class) {
            let identity = IndexMap::strided(&loaded.ty.shape, Strided::dense(&loaded.ty.shape))?;
            loaded.recipes.push(Recipe { op: Op::View(identity), args: vec![self.classes[&value]] });
        }
        Ok(())
    }

    fn source(&self, source: &Imported) -> Option<Source> {
        let class = |id: Id| self.classes.get(&self.graph.find(id)).copied();
        let computed = class(source.computed)?;
        let own = |buffer: Id| {
            let all = self.buffers.get(&self.graph.find(buffer))?;
            all.iter().copied().find(|stored| self.space.buffers[stored.0].value == computed)
        };
        Some(Source {
            computed: (computed, *self.recipes.get(&canonical(self.graph, &source.node))?),
            seen: class(source.seen)?,
            stored: source.stored.map_or(Some(None), |buffer| own(buffer).map(Some))?,
        })
    }
}
