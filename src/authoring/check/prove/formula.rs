//! SMT formulas: shared terms, the facts assumed of them, and their text in SMT-LIB.
//!
//! Truths and integers fold as they are built, so one encoder serves both symbolic and known extents.
//! Names are given in order of appearance, so two queries that differ only in names have one text,
//! and the solver is asked once.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// A term of one [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Expr(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    Bool,
    Int,
    Real,
    Bits(u32),
    /// An IEEE float. The significand's bits include the hidden one.
    Float {
        exponent: u32,
        significand: u32,
    },
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool | Self::Int | Self::Real => write!(f, "{self:?}"),
            Self::Bits(width) => write!(f, "(_ BitVec {width})"),
            Self::Float { exponent, significand } => write!(f, "(_ FloatingPoint {exponent} {significand})"),
        }
    }
}

type Operands = SmallVec<[Expr; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Node {
    Truth(bool),
    Int(i128),
    Free(usize),
    /// SMT-LIB text in which `$0` to `$9` stand for operands, and `$*` for all of them.
    Template(Cow<'static, str>, Operands),
    /// The uninterpreted function with this number.
    Call(usize, Operands),
}

impl Node {
    fn operands(&self) -> &[Expr] {
        if let Self::Template(_, operands) | Self::Call(_, operands) = self { operands } else { &[] }
    }
}

/// One use of a function that [`Formula::lookup`] stands in for.
#[derive(Clone)]
pub(super) struct Lookup {
    function: usize,
    pub args: Vec<Expr>,
    pub result: Expr,
}

/// How many facts and lookups a formula had.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    facts: usize,
    lookups: usize,
}

#[derive(Default)]
pub(super) struct Formula {
    nodes: RefCell<IndexSet<(Node, Sort), FxBuildHasher>>,
    functions: RefCell<IndexSet<String, FxBuildHasher>>,
    lookups: RefCell<Vec<Lookup>>,
    facts: RefCell<Vec<Expr>>,
    variables: Cell<usize>,
}

impl Formula {
    fn intern(&self, node: Node, sort: Sort) -> Expr {
        Expr(self.nodes.borrow_mut().insert_full((node, sort)).0 as u32)
    }

    pub fn sort(&self, expr: Expr) -> Sort {
        self.nodes.borrow()[expr.0 as usize].1
    }

    pub fn truth(&self, holds: bool) -> Expr {
        self.intern(Node::Truth(holds), Sort::Bool)
    }

    pub fn int(&self, value: i128) -> Expr {
        self.intern(Node::Int(value), Sort::Int)
    }

    pub fn count(&self, value: usize) -> Expr {
        self.int(value as i128)
    }

    pub fn known_truth(&self, expr: Expr) -> Option<bool> {
        if let Node::Truth(holds) = self.nodes.borrow()[expr.0 as usize].0 { Some(holds) } else { None }
    }

    pub fn known_int(&self, expr: Expr) -> Option<i128> {
        if let Node::Int(value) = self.nodes.borrow()[expr.0 as usize].0 { Some(value) } else { None }
    }

    pub fn known_count(&self, expr: Expr) -> Option<usize> {
        self.known_int(expr)?.try_into().ok()
    }

    pub fn known_counts(&self, exprs: &[Expr]) -> Option<Vec<usize>> {
        exprs.iter().map(|&expr| self.known_count(expr)).collect()
    }

    /// A new variable.
    pub fn free(&self, sort: Sort) -> Expr {
        self.intern(Node::Free(self.variables.replace(self.variables.get() + 1)), sort)
    }

    /// SMT-LIB text in which `$0` to `$9` stand for the operands.
    pub fn term(&self, sort: Sort, template: impl Into<Cow<'static, str>>, operands: &[Expr]) -> Expr {
        self.intern(Node::Template(template.into(), operands.into()), sort)
    }

    fn function(&self, name: &str) -> usize {
        let mut functions = self.functions.borrow_mut();
        functions.get_index_of(name).unwrap_or_else(|| functions.insert_full(name.into()).0)
    }

    /// An uninterpreted function. Each name has one signature.
    pub fn call(&self, name: &str, args: &[Expr], sort: Sort) -> Expr {
        self.intern(Node::Call(self.function(name), args.into()), sort)
    }

    /// The same, as a variable for each use and the facts that equal arguments give equal results.
    /// Z3's best procedures for reals and floats take no functions.
    pub fn lookup(&self, name: &str, args: &[Expr], sort: Sort) -> Expr {
        let earlier = self.lookups(name);
        if let Some(same) = earlier.iter().find(|other| other.args == args) {
            return same.result;
        }
        let result = self.free(sort);
        for other in earlier {
            self.assume_if(self.all_equal(args, &other.args), self.equal(result, other.result));
        }
        self.lookups.borrow_mut().push(Lookup { function: self.function(name), args: args.into(), result });
        result
    }

    /// The uses so far of the function called `name`.
    pub fn lookups(&self, name: &str) -> Vec<Lookup> {
        let function = self.function(name);
        self.lookups.borrow().iter().filter(|lookup| lookup.function == function).cloned().collect()
    }

    pub fn assume(&self, fact: Expr) {
        if self.known_truth(fact) != Some(true) && !self.facts.borrow().contains(&fact) {
            self.facts.borrow_mut().push(fact);
        }
    }

    pub fn assume_if(&self, condition: Expr, fact: Expr) {
        self.assume(self.implies(condition, fact));
    }

    pub fn mark(&self) -> Mark {
        Mark { facts: self.facts.borrow().len(), lookups: self.lookups.borrow().len() }
    }

    /// Forgets the facts and lookups that came after `mark`.
    pub fn rewind(&self, mark: Mark) {
        self.facts.borrow_mut().truncate(mark.facts);
        self.lookups.borrow_mut().truncate(mark.lookups);
    }

    pub fn not(&self, a: Expr) -> Expr {
        self.known_truth(a).map_or_else(|| self.term(Sort::Bool, "(not $0)", &[a]), |holds| self.truth(!holds))
    }

    pub fn and(&self, parts: impl IntoIterator<Item = Expr>) -> Expr {
        self.connective("(and $*)", true, parts)
    }

    pub fn or(&self, parts: impl IntoIterator<Item = Expr>) -> Expr {
        self.connective("(or $*)", false, parts)
    }

    fn connective(&self, template: &'static str, neutral: bool, parts: impl IntoIterator<Item = Expr>) -> Expr {
        let mut open = Operands::new();
        for part in parts {
            match self.known_truth(part) {
                Some(holds) if holds != neutral => return part,
                None if !open.contains(&part) => open.push(part),
                _ => {}
            }
        }
        match open[..] {
            [] => self.truth(neutral),
            [only] => only,
            _ => self.term(Sort::Bool, template, &open),
        }
    }

    pub fn implies(&self, a: Expr, b: Expr) -> Expr {
        self.or([self.not(a), b])
    }

    pub fn xor(&self, a: Expr, b: Expr) -> Expr {
        self.not(self.equal(a, b))
    }

    pub fn ite(&self, condition: Expr, yes: Expr, no: Expr) -> Expr {
        match self.known_truth(condition) {
            Some(true) => yes,
            Some(false) => no,
            None if yes == no => yes,
            None => self.term(self.sort(yes), "(ite $0 $1 $2)", &[condition, yes, no]),
        }
    }

    pub fn equal(&self, a: Expr, b: Expr) -> Expr {
        let known = |expr| self.known_int(expr).is_some() || self.known_truth(expr).is_some();
        if a == b || (known(a) && known(b)) { self.truth(a == b) } else { self.term(Sort::Bool, "(= $0 $1)", &[a, b]) }
    }

    pub fn all_equal(&self, a: &[Expr], b: &[Expr]) -> Expr {
        if a.len() != b.len() {
            return self.truth(false);
        }
        self.and(a.iter().zip(b).map(|(&a, &b)| self.equal(a, b)))
    }

    /// On integers or reals, as are the operators that follow.
    pub fn less(&self, a: Expr, b: Expr) -> Expr {
        match (self.known_int(a), self.known_int(b)) {
            (Some(a), Some(b)) => self.truth(a < b),
            _ => self.term(Sort::Bool, "(< $0 $1)", &[a, b]),
        }
    }

    pub fn at_most(&self, a: Expr, b: Expr) -> Expr {
        self.not(self.less(b, a))
    }

    pub fn add(&self, a: Expr, b: Expr) -> Expr {
        match (self.known_int(a), self.known_int(b)) {
            (Some(0), _) => b,
            (_, Some(0)) => a,
            _ => self.arithmetic("(+ $0 $1)", i128::checked_add, a, b),
        }
    }

    pub fn sub(&self, a: Expr, b: Expr) -> Expr {
        if self.known_int(b) == Some(0) { a } else { self.arithmetic("(- $0 $1)", i128::checked_sub, a, b) }
    }

    pub fn mul(&self, a: Expr, b: Expr) -> Expr {
        match (self.known_int(a), self.known_int(b)) {
            (Some(1), _) | (_, Some(0)) => b,
            (_, Some(1)) | (Some(0), _) => a,
            _ => self.arithmetic("(* $0 $1)", i128::checked_mul, a, b),
        }
    }

    fn arithmetic(&self, template: &'static str, fold: fn(i128, i128) -> Option<i128>, a: Expr, b: Expr) -> Expr {
        let known = self.known_int(a).zip(self.known_int(b)).and_then(|(a, b)| fold(a, b));
        known.map_or_else(|| self.term(self.sort(a), template, &[a, b]), |value| self.int(value))
    }

    pub fn product(&self, factors: &[Expr]) -> Expr {
        factors.iter().fold(self.int(1), |product, &factor| self.mul(product, factor))
    }

    /// Whether `index` is that of an element of a tensor of this shape.
    pub fn within(&self, index: &[Expr], shape: &[Expr]) -> Expr {
        self.and(index.iter().zip(shape).flat_map(|(&at, &n)| [self.at_most(self.int(0), at), self.less(at, n)]))
    }

    /// Whether a tensor of this shape has any element.
    pub fn nonempty(&self, shape: &[Expr]) -> Expr {
        self.and(shape.iter().map(|&extent| self.less(self.int(0), extent)))
    }

    /// The query whether `goal` can hold along with all the facts, and the names in it of `wanted`.
    pub fn query(&self, goal: Expr, wanted: &[Expr]) -> (Query, Vec<String>) {
        let mut printer = Printer::new(self);
        self.facts.borrow().iter().chain([&goal]).for_each(|&fact| printer.assert(fact));
        let names = wanted.iter().map(|&expr| printer.name(expr)).collect();
        (printer.query, names)
    }

    /// The query with only the facts that share unknowns with `goal`, directly or through each other.
    /// If this cannot hold, neither can the whole; and many cases have it in common.
    pub fn sliced_query(&self, goal: Expr) -> Query {
        let facts = self.facts.borrow();
        let unknowns: Vec<FxHashSet<Unknown>> = facts.iter().map(|&fact| self.unknowns(fact)).collect();
        let (mut reached, mut kept) = (self.unknowns(goal), vec![false; facts.len()]);
        let mut grew = true;
        while std::mem::take(&mut grew) {
            for (keep, unknowns) in kept.iter_mut().zip(&unknowns) {
                if !*keep && !unknowns.is_disjoint(&reached) {
                    reached.extend(unknowns);
                    (*keep, grew) = (true, true);
                }
            }
        }
        let mut printer = Printer::new(self);
        printer.assert(goal);
        facts.iter().zip(kept).filter(|&(_, keep)| keep).for_each(|(&fact, _)| printer.assert(fact));
        printer.query
    }

    fn unknowns(&self, root: Expr) -> FxHashSet<Unknown> {
        let nodes = self.nodes.borrow();
        let (mut found, mut seen, mut todo) = (FxHashSet::default(), FxHashSet::default(), vec![root]);
        while let Some(expr) = todo.pop() {
            let node = &nodes[expr.0 as usize].0;
            match *node {
                Node::Free(number) => _ = found.insert(Unknown::Variable(number)),
                Node::Call(number, _) => _ = found.insert(Unknown::Function(number)),
                _ => {}
            }
            todo.extend(node.operands().iter().filter(|&&operand| seen.insert(operand)));
        }
        found
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unknown {
    Variable(usize),
    Function(usize),
}

/// Declarations and assertions, and the theories that they need.
#[derive(Default)]
pub(super) struct Query {
    pub text: String,
    pub has_bits: bool,
    pub has_floats: bool,
    pub has_reals: bool,
}

struct Printer<'a> {
    formula: &'a Formula,
    names: FxHashMap<Expr, String>,
    functions: FxHashMap<usize, String>,
    query: Query,
}

impl<'a> Printer<'a> {
    fn new(formula: &'a Formula) -> Self {
        Self { formula, names: FxHashMap::default(), functions: FxHashMap::default(), query: Query::default() }
    }

    fn assert(&mut self, fact: Expr) {
        let name = self.name(fact);
        _ = writeln!(self.query.text, "(assert {name})");
    }

    /// Defines `root` and all that it needs, operands first.
    fn name(&mut self, root: Expr) -> String {
        let nodes = self.formula.nodes.borrow();
        let mut todo = vec![root];
        while let Some(&expr) = todo.last() {
            let (node, sort) = &nodes[expr.0 as usize];
            if let Some(&operand) = node.operands().iter().find(|operand| !self.names.contains_key(operand)) {
                todo.push(operand);
                continue;
            }
            todo.pop();
            if !self.names.contains_key(&expr) {
                let name = self.define(node, *sort);
                self.names.insert(expr, name);
            }
        }
        self.names[&root].clone()
    }

    fn define(&mut self, node: &Node, sort: Sort) -> String {
        self.query.has_bits |= matches!(sort, Sort::Bits(_));
        self.query.has_floats |= matches!(sort, Sort::Float { .. });
        self.query.has_reals |= sort == Sort::Real;
        let name = format!("t{}", self.names.len());
        let operands: Vec<&str> = node.operands().iter().map(|operand| &self.names[operand][..]).collect();
        let body = match node {
            Node::Truth(holds) => return holds.to_string(),
            Node::Int(value) if *value < 0 => return format!("(- {})", value.unsigned_abs()),
            Node::Int(value) => return value.to_string(),
            Node::Free(_) => {
                _ = writeln!(self.query.text, "(declare-const {name} {sort})");
                return name;
            }
            Node::Template(template, _) => fill(template, &operands),
            Node::Call(number, args) => {
                let next = self.functions.len();
                let function = self.functions.entry(*number).or_insert_with(|| {
                    let sorts: Vec<String> = args.iter().map(|&arg| self.formula.sort(arg).to_string()).collect();
                    _ = writeln!(self.query.text, "(declare-fun f{next} ({}) {sort})", sorts.join(" "));
                    format!("f{next}")
                });
                if args.is_empty() { function.clone() } else { format!("({function} {})", operands.join(" ")) }
            }
        };
        _ = writeln!(self.query.text, "(define-fun {name} () {sort} {body})");
        name
    }
}

fn fill(template: &str, operands: &[&str]) -> String {
    let mut pieces = template.split('$');
    let mut text = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece[..1].parse::<usize>() {
            Ok(number) => text += operands[number],
            Err(_) => text += &operands.join(" "),
        }
        text += &piece[1..];
    }
    text
}
