//! A region as an eager e-graph: every operation that moves data is stored and loaded again.

use egg::Id;

use super::{Realize, Settings};
use crate::ir::regions::Region;
use crate::ir::{BufferizeOpts, Op};
use crate::rules::analysis::Graph;
use crate::rules::attr::Attr;
use crate::rules::lang::{Head, Node};
use crate::{Error, Result};

/// Where a node of the region is in the e-graph.
#[derive(Clone, Debug)]
pub(crate) struct Imported {
    /// The operation itself; for a pin, its operand's.
    pub node: Node,
    pub computed: Id,
    /// The class that its consumers read.
    pub seen: Id,
    pub stored: Option<Id>,
}

fn moves_no_data(op: &Op) -> bool {
    op.is_leaf() || matches!(op, Op::View(_))
}

/// Adds `region` to `graph`, and rebuilds it.
pub(super) fn import(graph: &mut Graph, region: &Region, settings: &Settings) -> Result<Vec<Imported>> {
    graph.analysis.importing = true;
    graph.analysis.weights = region.weights.clone();
    let consumers = consumers(region);
    let mut is_output = vec![false; region.nodes.len()];
    region.outputs.iter().for_each(|&(node, _)| is_output[node] = true);
    let mut imported: Vec<Imported> = Vec::with_capacity(region.nodes.len());
    for (at, source) in region.nodes.iter().enumerate() {
        let finding = settings.survey.of(source.source);
        graph.analysis.context = finding.context;
        let node = match Head::of(&source.op) {
            Some((head, attrs)) => {
                let attrs: Vec<Id> = attrs.into_iter().map(|attr| graph.add(Node::Attr(attr))).collect();
                Node::new(head, attrs.into_iter().chain(source.args.iter().map(|&arg| imported[arg].seen)))
            }
            None if source.op == Op::Pin => imported[source.args[0]].node.clone(),
            None => Node::Leaf(source.op.clone().into()),
        };
        let (computed, free) = (graph.add_uncanonical(node.clone()), moves_no_data(&source.op));
        let facts = &mut graph[computed].data;
        facts.range = finding.range.map_or(facts.range, |range| range.meet(facts.range));
        facts.formula = facts.formula.take().or(finding.formula.map(Into::into));
        let pinned = source.op == Op::Pin || (settings.realize == Realize::MultiConsumer && !free && consumers[at] > 1);
        let stored = (!free || is_output[at]).then(|| {
            let opts = BufferizeOpts { removable: !pinned, ..BufferizeOpts::new(graph.analysis.device) };
            let opts = graph.add(Node::Attr(Attr::Options(opts)));
            graph.add_uncanonical(Node::new(Head::Bufferize, [opts, computed]))
        });
        let loaded = stored.map(|buffer| graph.add_uncanonical(Node::new(Head::Load, [buffer])));
        imported.push(Imported { node, computed, seen: loaded.filter(|_| !free).unwrap_or(computed), stored });
    }
    graph.rebuild();
    graph.analysis.importing = false;
    match graph.analysis.fault.take() {
        Some(fault) => Err(Error::internal(format!("importing a region failed: {fault}"))),
        None => Ok(imported),
    }
}

/// How many operations and outputs read each node, directly or through views.
fn consumers(region: &Region) -> Vec<usize> {
    let mut counts = vec![0; region.nodes.len()];
    let mut bases: Vec<usize> = Vec::with_capacity(region.nodes.len());
    for (at, node) in region.nodes.iter().enumerate() {
        if let Op::View(_) = node.op {
            bases.push(bases[node.args[0]]);
            continue;
        }
        bases.push(at);
        let mut read: Vec<usize> = node.args.iter().map(|&arg| bases[arg]).collect();
        read.sort_unstable();
        read.dedup();
        read.into_iter().for_each(|base| counts[base] += 1);
    }
    region.outputs.iter().for_each(|&(node, _)| counts[bases[node]] += 1);
    counts
}
