//! The saturated e-graph in the format of `egraph-serialize`.

use egg::Id;
use egraph_serialize::{ClassData, Cost, EGraph};

use super::Saturation;
use crate::rules::analysis::attr;
use crate::rules::lang::Node;

impl Saturation {
    /// Adds the e-graph to `exported`, with `prefix` before every id. Its roots are the outputs' buffers.
    ///
    /// Attributes are part of their node's name. Every node costs 1: real costs belong to whole kernels.
    pub(crate) fn export_into(&self, exported: &mut EGraph, prefix: &str) {
        let graph = &self.graph;
        let class_name = |id: Id| format!("{prefix}{}", graph.find(id));
        let mut classes: Vec<_> = graph.classes().filter(|class| class.data.ty.attr().is_none()).collect();
        classes.sort_by_key(|class| class.id);
        for class in classes {
            for (number, node) in class.nodes.iter().enumerate() {
                let node = egraph_serialize::Node {
                    op: self.label(node),
                    children: node.operands().iter().map(|&child| format!("{}.0", class_name(child)).into()).collect(),
                    eclass: class_name(class.id).into(),
                    cost: Cost::from(1u8),
                    subsumed: false,
                };
                exported.add_node(format!("{}.{number}", class_name(class.id)), node);
            }
            let data = ClassData { typ: Some(class.data.ty.to_string()), extra: Default::default() };
            exported.class_data.insert(class_name(class.id).into(), data);
        }
        exported.root_eclasses.extend(self.roots.iter().map(|&root| class_name(root).into()));
    }

    fn label(&self, node: &Node) -> String {
        let attrs = egg::Language::children(node).iter().filter_map(|&child| attr(&self.graph, child));
        attrs.fold(node.to_string(), |label, attr| format!("{label} {attr}"))
    }
}
