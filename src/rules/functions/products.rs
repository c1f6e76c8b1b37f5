//! Regrouping a product of three tensors.

use super::Functions;
use crate::ir::Contraction;
use crate::rules::attr::Sort::{self, Number, Tensor};
use crate::rules::value::{Args, Val};

/// A regrouping that saves work may build on this many operations that rules made. This is what
/// keeps the regroupings of a long chain linear in its length.
const MAX_NOVELTY: u32 = 8;
/// The same, for a regrouping that only moves work to optimize time.
const MAX_STATIC_NOVELTY: u32 = 1;

/// Two nested contractions as one sum of products of three tensors, numbered as they are written.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Product {
    labels: [Vec<usize>; 3],
    /// Labels `0..rank` are the result's.
    rank: usize,
    /// The two that the inner contraction multiplies.
    inner: [usize; 2],
}

pub(super) fn define(all: &mut Functions) {
    let specs = [Sort::Contraction; 2];
    all.function("left-nested", &specs, Sort::Product, |a| Product::new(a.contraction(0)?, a.contraction(1)?, true));
    all.function("right-nested", &specs, Sort::Product, |a| Product::new(a.contraction(0)?, a.contraction(1)?, false));
    let grouping = [Sort::Product, Number, Number];
    all.function("pair", &grouping, Sort::Contraction, |a| {
        let (product, pair) = grouped(a)?;
        Contraction::new(&product.labels[pair[0]], &product.labels[pair[1]], &product.kept(pair)).ok()
    });
    all.function("rest", &grouping, Sort::Contraction, |a| {
        let (product, pair) = grouped(a)?;
        let (kept, third, result) = (product.kept(pair), product.third(pair), Vec::from_iter(0..product.rank));
        let (left, right) = if pair[0] == 0 { (&kept[..], third) } else { (third, &kept[..]) };
        Contraction::new(left, right, &result).ok()
    });
    all.guard("worth-pairing", &[Sort::Product, Number, Number, Tensor, Tensor, Tensor], worth_pairing);
}

fn grouped<'a>(args: &Args<'a>) -> Option<(&'a Product, [usize; 2])> {
    let (Val::Product(product), pair) = (&args.values[0], [args.index(1)?, args.index(2)?]) else { return None };
    (pair[0] < pair[1] && pair[1] < 3).then_some((product, pair))
}

impl Product {
    fn new(outer: &Contraction, inner: &Contraction, on_left: bool) -> Option<Self> {
        let (nested, other) = if on_left { (&outer.left, &outer.right) } else { (&outer.right, &outer.left) };
        let unused = outer.left.len() + outer.right.len();
        let rename = |labels: &[usize]| labels.iter().map(|&l| nested.get(l).copied().unwrap_or(unused + l)).collect();
        let (a, b, c) = (rename(&inner.left), rename(&inner.right), other.clone());
        let (labels, pair) = if on_left { ([a, b, c], [0, 1]) } else { ([c, a, b], [1, 2]) };
        (nested.len() == inner.rank).then_some(Self { labels, rank: outer.rank, inner: pair })
    }

    fn third(&self, pair: [usize; 2]) -> &[usize] {
        &self.labels[3 - pair[0] - pair[1]]
    }

    /// The labels of the product of `pair`, in a matrix product's order: shared, left, right.
    fn kept(&self, pair: [usize; 2]) -> Vec<usize> {
        let [left, right] = pair.map(|operand| &self.labels[operand]);
        let (shared, own): (Vec<usize>, Vec<usize>) = left.iter().partition(|label| right.contains(label));
        let all = shared.into_iter().chain(own).chain(right.iter().copied().filter(|label| !left.contains(label)));
        all.filter(|label| *label < self.rank || self.third(pair).contains(label)).collect()
    }

    /// The multiply-adds of the product of `pair`, and of that with the third tensor.
    fn work(&self, pair: [usize; 2], shapes: [&[usize]; 3]) -> [f64; 2] {
        let extents = self.labels.iter().zip(shapes).flat_map(|(labels, shape)| labels.iter().zip(shape));
        let extents: std::collections::BTreeMap<&usize, &usize> = extents.collect();
        let over = |a: &[usize], b: &[usize]| {
            let used = extents.iter().filter(|(label, _)| a.contains(label) || b.contains(label));
            used.map(|(_, extent)| **extent as f64).product()
        };
        [over(&self.labels[pair[0]], &self.labels[pair[1]]), over(&self.kept(pair), self.third(pair))]
    }
}

/// Whether multiplying the given pair first could pay. Without this, a chain of `n` has `n³` regroupings.
fn worth_pairing(args: &Args<'_>) -> Option<bool> {
    let (product, pair) = grouped(args)?;
    let facts = [args.facts(3)?, args.facts(4)?, args.facts(5)?];
    // A sum of nothing is zero even where a factor outside it is infinite.
    if facts.iter().any(|facts| facts.shape().contains(&0)) {
        return None;
    }
    let work = |pair: [usize; 2]| {
        let [first, second] = product.work(pair, facts.map(|facts| facts.shape()));
        let at_run_time = if pair.iter().all(|&operand| facts[operand].is_static) { second } else { first + second };
        (first + second, at_run_time)
    };
    let ((old, old_at_run_time), (new, new_at_run_time)) = (work(product.inner), work(pair));
    let novelty = facts.iter().fold(0u32, |sum, facts| sum.saturating_add(facts.novelty));
    Some(
        (new < old && novelty <= MAX_NOVELTY)
            || (new_at_run_time < old_at_run_time && novelty <= MAX_STATIC_NOVELTY)
            || (new == old && novelty == 0),
    )
}
