//! Problems shaped like kernel selection, for the tests and the benchmark.

use eggja::extract::{ClassId, Problem};
use fastrand::Rng;

/// A problem that can be read back.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub classes: usize,
    pub nodes: Vec<(usize, f64, Vec<usize>)>,
    pub roots: Vec<usize>,
}

impl Spec {
    pub fn problem(&self) -> Problem {
        let mut problem = Problem::new();
        for _ in 0..self.classes {
            problem.add_class();
        }
        for (class, cost, children) in &self.nodes {
            problem.add_node(ClassId(*class), *cost, children.iter().copied().map(ClassId));
        }
        self.roots.iter().for_each(|&root| problem.add_root(ClassId(root)));
        problem
    }
}

/// Kernel selection for a program in which operation `i` reads `inputs(i)`: each operation may be stored, and its
/// candidates fuse it with more and more of what is upstream. Operations that nothing reads are the roots.
pub fn fusion_spec(operations: usize, mut inputs: impl FnMut(usize, &mut Rng) -> Vec<usize>) -> Spec {
    let mut random = Rng::with_seed(1);
    let reads: Vec<_> = (0..operations).map(|operation| inputs(operation, &mut random)).collect();
    let work: Vec<_> = (0..operations).map(|_| 0.1 + 8.0 * random.f64().powi(4)).collect();
    let bytes: Vec<_> = (0..operations).map(|_| 1.0 + 2.0 * random.f64()).collect();
    let mut spec = Spec { classes: operations, ..Spec::default() };
    for top in 0..operations {
        let (mut fused, mut loads) = (vec![top], reads[top].clone());
        for _ in 0..8 {
            let compute = fused.iter().map(|&operation| work[operation]).sum::<f64>() * (0.9 + 0.3 * random.f64());
            let traffic = bytes[top] + loads.iter().map(|&load| bytes[load]).sum::<f64>();
            if loads.len() <= 6 {
                spec.nodes.push((top, 1.0 + compute + traffic, loads.clone()));
            }
            loads.sort_unstable();
            let Some(nearest) = loads.len().checked_sub(1) else { break };
            fused.push(loads.remove(if random.bool() { nearest } else { random.usize(..=nearest) }));
            loads.extend(&reads[fused[fused.len() - 1]]);
            loads.retain(|load| !fused.contains(load));
            loads.sort_unstable();
            loads.dedup();
        }
    }
    let mut unread = vec![true; operations];
    reads.iter().flatten().for_each(|&operation| unread[operation] = false);
    spec.roots = (0..operations).filter(|&operation| unread[operation]).collect();
    spec
}

/// The operations at the given distances before `operation`.
pub fn before(operation: usize, distances: &[usize]) -> Vec<usize> {
    distances.iter().filter_map(|&distance| operation.checked_sub(distance)).collect()
}

pub fn narrow_shapes(operations: usize) -> [(&'static str, Spec); 6] {
    let skips = |i, random: &mut Rng| before(i, &[1, random.usize(2..24)][..if random.f64() < 0.25 { 2 } else { 1 }]);
    [
        ("chain", fusion_spec(operations, |i, _| before(i, &[1]))),
        ("residual", fusion_spec(operations, |i, _| before(i, if i % 7 == 0 { &[1, 7] } else { &[1] }))),
        ("diamonds", fusion_spec(operations, |i, _| before(i, [&[1, 2][..], &[1], &[2]][i % 3]))),
        ("side outputs", fusion_spec(operations, |i, _| before(i, if i % 6 == 0 { &[4] } else { &[1] }))),
        ("fan-out", fusion_spec(operations, |i, _| before(i, &[if i % 5 == 0 && i > 0 { i - 4 } else { 1 }]))),
        ("random skips", fusion_spec(operations, skips)),
    ]
}
