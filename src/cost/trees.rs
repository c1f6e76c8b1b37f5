//! Fitted regression trees, whose leaves add up to the logarithm of a correction to the roofline model.

use serde::{Deserialize, Serialize};

use super::KernelFeatures;

/// The sum of the leaves is kept within this of 0, so that every cost stays finite.
const MOST_LOGARITHM: f64 = 200.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Trees(Vec<Tree>);

/// The nodes of a tree, the root first. Each child comes after its parent, so a walk always ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Node>")]
struct Tree(Vec<Node>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Node {
    /// Goes to the node `left` if the feature is at most the threshold.
    Split {
        feature: Feature,
        threshold: f64,
        left: usize,
        right: usize,
    },
    Leaf(f64),
}

/// One of [`KernelFeatures::NAMES`], or the ratio of two, such as `flops/items`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Feature {
    numerator: usize,
    denominator: Option<usize>,
}

impl Trees {
    /// What the roofline model's cost is multiplied by.
    pub fn factor(&self, features: &KernelFeatures) -> f64 {
        let values = features.values();
        self.0.iter().map(|tree| tree.leaf(&values)).sum::<f64>().clamp(-MOST_LOGARITHM, MOST_LOGARITHM).exp()
    }
}

impl Tree {
    fn leaf(&self, values: &[f64]) -> f64 {
        let mut at = 0;
        loop {
            match self.0[at] {
                Node::Leaf(value) => return value,
                Node::Split { feature, threshold, left, right } => {
                    at = if feature.of(values) <= threshold { left } else { right };
                }
            }
        }
    }
}

impl TryFrom<Vec<Node>> for Tree {
    type Error = String;

    fn try_from(nodes: Vec<Node>) -> Result<Self, String> {
        for (number, node) in nodes.iter().enumerate() {
            if let Node::Split { left, right, .. } = node
                && let Some(child) = [left, right].into_iter().find(|child| !(number + 1..nodes.len()).contains(child))
            {
                return Err(format!("node {number} of a tree has the child {child}, which is no later node of it"));
            }
        }
        if nodes.is_empty() { Err("a tree has no nodes".into()) } else { Ok(Self(nodes)) }
    }
}

impl Feature {
    /// A denominator of less than 1 counts as 1.
    fn of(self, values: &[f64]) -> f64 {
        values[self.numerator] / self.denominator.map_or(1.0, |denominator| values[denominator].max(1.0))
    }
}

impl TryFrom<String> for Feature {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = |name: &str| {
            let found = KernelFeatures::NAMES.iter().position(|&known| known == name.trim());
            found.ok_or_else(|| format!("`{name}` is no feature; they are {}", KernelFeatures::NAMES.join(", ")))
        };
        let (numerator, denominator) = text.split_once('/').map_or((&text[..], None), |(a, b)| (a, Some(b)));
        Ok(Self { numerator: number(numerator)?, denominator: denominator.map(number).transpose()? })
    }
}

impl From<Feature> for String {
    fn from(feature: Feature) -> Self {
        let names = [feature.numerator].into_iter().chain(feature.denominator).map(|at| KernelFeatures::NAMES[at]);
        Vec::from_iter(names).join("/")
    }
}
