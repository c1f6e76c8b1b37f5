//! A cone: the operations that one kernel fuses, before any decision about loops.
//!
//! A cone names no class or buffer, so equal parts of a program share one cone and are costed once.

use smallvec::SmallVec;

use crate::ir::{Layout, Op, TensorType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConeOp {
    /// The next operand of the launch, and how it lies in memory.
    Load(Option<Layout>),
    /// Any primitive but an input, a weight or a pin.
    Compute(Op),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConeNode {
    pub op: ConeOp,
    /// Earlier nodes.
    pub args: SmallVec<[usize; 3]>,
    pub ty: TensorType,
    /// Whether the rules gave the value a local buffer.
    pub may_be_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cone {
    pub nodes: Vec<ConeNode>,
    /// The distinct nodes that are stored, all of one shape.
    pub results: Vec<usize>,
    /// How the result lies in memory, if there is only one.
    pub layout: Option<Layout>,
}

impl Cone {
    /// Which nodes computing `roots` takes, leaving out each for which `stop` holds and what only those need.
    pub fn needed(&self, roots: &[usize], stop: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        for node in (0..self.nodes.len()).rev() {
            needed[node] = needed[node] && !stop(node);
            if needed[node] {
                self.nodes[node].args.iter().for_each(|&arg| needed[arg] = true);
            }
        }
        needed
    }

    /// The operations, less the loads.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.nodes.iter().filter_map(|node| if let ConeOp::Compute(op) = &node.op { Some(op) } else { None })
    }
}
