//! A set of rules, and the guards and functions that they may call.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use super::attr::Sort;
use super::functions::Functions;
use super::parse::parse;
use super::resolve::operator_names;
use super::rule::Rule;
use super::value::{Args, Computed};
use crate::error::{bail, ensure};
use crate::import::sexp::{Source, did_you_mean, is_delimiter};
use crate::{Error, Result};

/// The name and the text of a file in `rules/`.
macro_rules! stock_file {
    ($name:literal) => {
        (concat!("rules/", $name, ".rules"), include_str!(concat!("../../rules/", $name, ".rules")))
    };
}

/// The stock definitions, which every set has.
const DEFINITIONS: &[(&str, &str)] = &[stock_file!("definitions"), stock_file!("winograd")];

/// The stock files, in the order that their rules run.
const STOCK: &[(&str, &str)] = &[
    stock_file!("removal"),
    stock_file!("views"),
    stock_file!("algebra"),
    stock_file!("folds"),
    stock_file!("contractions"),
    stock_file!("selections"),
    stock_file!("joins"),
    stock_file!("linear"),
    stock_file!("masks"),
    stock_file!("convolutions"),
    stock_file!("softmax"),
    stock_file!("narrow"),
    stock_file!("bufferize"),
    stock_file!("layout"),
    stock_file!("aliasing"),
];

/// The names of the stock rules that an author's cannot replace.
const RESERVED: &str = include_str!("../../rules/reserved-names.txt");

/// The rules that the optimizer may apply. The default is the stock set.
///
/// ```
/// use eggja::rules::{RuleSet, Sort};
///
/// let mut rules = RuleSet::stock();
/// rules.disable("dead-axis-removal")?;
/// rules.add_guard("large", &[Sort::Tensor], |args| args.ty(0).is_some_and(|ty| ty.elements() > 1000))?;
/// rules.add_text("mine.rules", r#"(rule double :exact "Add instead." (mul ?x 2) => (add ?x ?x) :when (large ?x))"#)?;
/// assert!(rules.get("double").is_ok() && rules.get("dead-axis-removal").is_err());
/// # Ok::<(), eggja::Error>(())
/// ```
#[derive(Clone)]
pub struct RuleSet {
    rules: Vec<Rule>,
    disabled: Vec<String>,
    functions: Functions,
}

impl Rule {
    pub(crate) fn is_stock(&self) -> bool {
        STOCK.iter().any(|(file, _)| self.place().starts_with(file))
    }
}

impl RuleSet {
    /// The rules that come with Eggja.
    pub fn stock() -> Self {
        static LOADED: LazyLock<RuleSet> = LazyLock::new(|| {
            // What those files define is their own.
            RuleSet { functions: RuleSet::empty().functions, ..RuleSet::empty().with_embedded(STOCK) }
        });
        LOADED.clone()
    }

    /// No rules, but all the built-in guards and functions.
    pub fn empty() -> Self {
        static LOADED: LazyLock<RuleSet> = LazyLock::new(|| {
            RuleSet { rules: Vec::new(), disabled: Vec::new(), functions: Functions::builtin() }
                .with_embedded(DEFINITIONS)
        });
        LOADED.clone()
    }

    fn with_embedded(mut self, files: &[(&str, &str)]) -> Self {
        self.functions.is_sealed = false;
        for (name, text) in files {
            self.add_text(name, text).unwrap_or_else(|error| panic!("an embedded rule file is broken: {error}"));
        }
        self.functions.is_sealed = true;
        self
    }

    /// No rules, but all that the stock files define for their own.
    #[cfg(test)]
    pub(crate) fn stock_definitions() -> Self {
        Self { rules: Vec::new(), ..Self::empty().with_embedded(STOCK) }
    }

    #[cfg(test)]
    pub(crate) fn functions(&self) -> &Functions {
        &self.functions
    }

    /// Adds the rules and definitions in `text`, which errors call `name`. An error lists all that is wrong, and adds none.
    pub fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        let taken = Vec::from_iter(self.rules.iter().filter(|rule| !self.gives_way(rule)));
        let (rules, functions) = parse(Source { name, text }, &self.functions, &taken)?;
        self.functions = functions;
        self.rules.retain(|old| rules.iter().all(|new| new.name() != old.name()));
        self.rules.extend(rules);
        Ok(())
    }

    /// Whether an author's rule of the same name replaces `rule`. So a new stock rule breaks no author's file.
    fn gives_way(&self, rule: &Rule) -> bool {
        self.functions.is_sealed && rule.is_stock() && !RESERVED.lines().any(|name| name == rule.name())
    }

    /// Adds the rules in a file, or in the `.rules` files of a folder in the order of their names.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if !path.is_dir() {
            return self.add_file(path);
        }
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<std::path::PathBuf> = entries.map_err(|cause| Error::io(path, &cause))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "rules"));
        files.sort();
        ensure!(!files.is_empty(), "{}: the folder has no `.rules` files", path.display());
        let mut grown = self.clone();
        let errors: Vec<Error> = files.iter().filter_map(|file| grown.add_file(file).err()).collect();
        if let Some(first) = errors.first() {
            return Err(Error::new(first.kind(), errors.iter().map(Error::to_string).collect::<Vec<_>>().join("\n")));
        }
        *self = grown;
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).map_err(|cause| Error::io(path, &cause))?;
        let text = crate::import::sexp::decode(&bytes).map_err(|error| error.at(&name))?;
        let before = self.rules.len();
        self.add_text(&name, &text)?;
        ensure!(self.rules.len() > before || !text.trim().is_empty(), "{name}: the file is empty");
        Ok(())
    }

    /// Takes out the rule called `name`. Another may then be added under that name.
    pub fn disable(&mut self, name: &str) -> Result<()> {
        if !self.disabled.iter().any(|other| other == name) {
            self.get(name)?;
            self.disabled.push(name.into());
        }
        self.rules.retain(|rule| rule.name() != name);
        Ok(())
    }

    /// The rule called `name`, or an error that suggests a near name.
    pub fn get(&self, name: &str) -> Result<&Rule> {
        if let Some(rule) = self.iter().find(|rule| rule.name() == name) {
            return Ok(rule);
        }
        ensure!(!self.disabled.iter().any(|other| other == name), "the rule `{name}` is disabled");
        match did_you_mean(name, self.iter().map(Rule::name)) {
            Some(near) => bail!(Invalid, "there is no rule called `{name}`; did you mean `{near}`?"),
            None => bail!(Invalid, "there is no rule called `{name}`; `eggja rules list` shows them all"),
        }
    }

    /// The rules, in the order that they were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.rules.iter()
    }

    /// Whether the caller has added a guard, a function or a definition, which no rule's text describes.
    pub(crate) fn has_own_functions(&self) -> bool {
        self.functions.by_name.values().any(|function| !function.is_stock)
    }

    /// Puts a rule of another set first, in place of any with its name.
    pub(crate) fn put(&mut self, rule: &Rule) {
        self.rules.retain(|other| other.name() != rule.name());
        self.rules.insert(0, rule.clone());
    }

    /// Keeps only the rules that pass `test`.
    pub fn retain(&mut self, test: impl FnMut(&Rule) -> bool) {
        self.rules.retain(test);
    }

    /// Lets the rules added from now on use `(name ARGUMENT…)` as a guard, on arguments of these sorts.
    pub fn add_guard(
        &mut self,
        name: &str,
        params: &[Sort],
        holds: impl Fn(&Args<'_>) -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        self.add_function(name, params, Sort::Truth, move |args| Some(holds(args).into()))
    }

    /// Lets the rules added from now on use `(name ARGUMENT…)` wherever a `result` belongs. Where
    /// `compute` gives `None`, the rule does not fire.
    pub fn add_function(
        &mut self,
        name: &str,
        params: &[Sort],
        result: Sort,
        compute: impl Fn(&Args<'_>) -> Option<Computed> + Send + Sync + 'static,
    ) -> Result<()> {
        let word = !name.is_empty() && !name.starts_with([':', '?']) && !name.contains(is_delimiter);
        ensure!(word, "`{name}` cannot name a guard or function: it is not one plain word");
        let taken = operator_names().any(|known| known == name) || self.functions.is_taken(name);
        ensure!(!taken, "there is already an operator, guard or function called `{name}`");
        self.functions.function(name, params, result, compute);
        Ok(())
    }
}

impl Default for RuleSet {
    fn default() -> Self {
        Self::stock()
    }
}

impl fmt::Debug for RuleSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(Rule::name)).finish()
    }
}
