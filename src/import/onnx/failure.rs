//! Values that cannot be built, and the refusal that they add up to.
//!
//! A node that fails does not stop the import: its outputs become failures, and so do those of the
//! nodes that use them. The refusal lists what the model's outputs depend on. So it shows all the
//! missing operators at once, and none that only an untaken branch needs.

use indexmap::{IndexMap, IndexSet};

use crate::{Error, ErrorKind};

/// The most problems that a refusal explains, so that it fits one screen.
const MAX_SHOWN: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Failure(usize);

#[derive(Clone)]
pub(super) enum Problem {
    Missing { operator: String, advice: &'static str },
    Other(Error),
}

struct Record {
    /// What went wrong, and where. `None` only gathers its causes.
    problem: Option<(Problem, String)>,
    causes: Vec<Failure>,
    varies: bool,
}

#[derive(Default)]
pub(super) struct Failures(Vec<Record>);

impl Failures {
    /// A new failure. It `varies` if it comes of something that differs between a loop's trips.
    pub fn add(&mut self, problem: Option<(Problem, String)>, mut causes: Vec<Failure>, varies: bool) -> Failure {
        causes.sort_unstable();
        causes.dedup();
        if let (None, &[only], false) = (&problem, &causes[..], varies) {
            return only;
        }
        let varies = varies || causes.iter().any(|&cause| self.varies(cause));
        self.0.push(Record { problem, causes, varies });
        Failure(self.0.len() - 1)
    }

    pub fn varies(&self, failure: Failure) -> bool {
        self.0[failure.0].varies
    }

    /// The problems that `roots` come of, in the order in which they were met.
    fn problems(&self, mut roots: Vec<Failure>) -> impl Iterator<Item = &(Problem, String)> {
        let mut reached = std::collections::BTreeSet::new();
        while let Some(failure) = roots.pop() {
            if reached.insert(failure) {
                roots.extend(&self.0[failure.0].causes);
            }
        }
        reached.into_iter().filter_map(|failure| self.0[failure.0].problem.as_ref())
    }

    /// One error for the `open` questions about the inputs, and for all that `roots` come of.
    pub fn refusal(&self, open: Vec<String>, roots: Vec<Failure>) -> Error {
        let mut missing: IndexMap<(&str, &str), IndexSet<&str>> = IndexMap::new();
        let mut others: IndexMap<String, IndexSet<&str>> = IndexMap::new();
        let mut kind = None;
        for (problem, place) in self.problems(roots) {
            match problem {
                Problem::Missing { operator, advice } => {
                    kind = Some(ErrorKind::Unsupported);
                    missing.entry((operator, advice)).or_default().insert(place);
                }
                Problem::Other(error) => {
                    kind.get_or_insert(error.kind());
                    others.entry(error.to_string()).or_default().insert(place);
                }
            }
        }
        let mut lines = Vec::new();
        for ((operator, advice), places) in missing.iter().take(MAX_SHOWN) {
            let count = if places.len() == 1 { "1 node:".into() } else { format!("{} nodes, such as", places.len()) };
            lines.push(format!("unsupported operator {operator} ({count} {}): {advice}", places[0]));
        }
        let counted =
            |((operator, _), places): (&(&str, &str), &IndexSet<&str>)| format!("{operator} ({})", places.len());
        let unexplained: Vec<String> = missing.iter().skip(MAX_SHOWN).map(counted).collect();
        if !unexplained.is_empty() {
            lines.push(format!("also unsupported: {}", unexplained.join(", ")));
        }
        let mut rest = open;
        for (message, places) in others {
            let more = if places.len() > 1 { format!(" (and {} more)", places.len() - 1) } else { String::new() };
            rest.push(format!("{}{more}: {message}", places[0]));
        }
        let total = missing.len() + rest.len();
        let hidden = rest.len().saturating_sub(MAX_SHOWN - missing.len().min(MAX_SHOWN / 2));
        rest.truncate(rest.len() - hidden);
        lines.extend(rest);
        if hidden > 0 {
            lines.push(format!("and {hidden} more"));
        }
        let message = if total == 1 { lines.concat() } else { format!("{total} problems:\n  {}", lines.join("\n  ")) };
        Error::new(kind.unwrap_or(ErrorKind::Invalid), message)
    }
}

/// What to do about a model that needs this operator.
pub(super) fn advice(domain: &str, operator: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| operator.contains(word));
    match domain {
        _ if has(&["Quant", "quant", "QLinear", "QOrdered", "Integer", "NBits"]) => {
            "use the model from before it was quantized"
        }
        "ai.onnx.ml" => "classical models are not supported; convert this one to tensor operators",
        _ if operator == "NonMaxSuppression" => {
            "its result's shape depends on data; export the model without this step"
        }
        _ if has(&["String", "Regex", "Tokenizer", "ImageDecoder"]) => {
            "text and encoded images are not supported; do this step before the model"
        }
        "" | "ai.onnx" => "it is not a standard operator that Eggja knows; export the model without it",
        _ if domain.starts_with("com.microsoft") => "use the model from before ONNX Runtime optimized it",
        _ => "export it as standard operators, or define it as a function in the model",
    }
}
