//! Extraction from an `egg` e-graph into a `RecExpr` that keeps sharing.

use egg::{Analysis, EGraph, Id, Language, RecExpr};
use rustc_hash::FxHashMap;

use super::{Budget, ClassId, ExtractError, Problem};

/// What [`from_egraph`] chose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extraction<L> {
    /// The sum of the chosen nodes' costs.
    pub cost: f64,
    /// No extraction costs less.
    pub lower_bound: f64,
    /// Each chosen node once, children first. `RecExpr`'s `Display` expands it into a tree, which can be huge.
    pub expr: RecExpr<L>,
    /// Where each root is in `expr`, in the order given.
    pub roots: Vec<Id>,
    /// Each canonical class that is needed and its e-node, in the order of `expr`.
    pub choices: Vec<(Id, L)>,
}

/// Extracts the cheapest DAG that holds all of `roots` from a rebuilt e-graph. `cost` gives the cost of one node of
/// a class, without its children.
///
/// ```
/// use egg::{EGraph, SymbolLang};
/// use eggja::extract::{Budget, from_egraph};
///
/// let mut egraph = EGraph::<SymbolLang, ()>::default();
/// let shared = egraph.add_expr(&"(* (f x) (f x))".parse()?);
/// let chain = egraph.add_expr(&"(a (b (c x)))".parse()?);
/// egraph.union(shared, chain);
/// egraph.rebuild();
///
/// let best = from_egraph(&egraph, &[shared], |_class, _node| 1.0, &Budget::default())?;
/// assert_eq!((best.cost, best.expr.to_string().as_str()), (3.0, "(* (f x) (f x))"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// As [`Problem::solve`]. A [`ClassId`] in the error is the number of the e-graph's `Id`.
pub fn from_egraph<L: Language, N: Analysis<L>>(
    egraph: &EGraph<L, N>,
    roots: &[Id],
    mut cost: impl FnMut(Id, &L) -> f64,
    budget: &Budget,
) -> Result<Extraction<L>, ExtractError> {
    let mut problem = Problem::new();
    // One class for every id ever issued keeps the numbers equal. Those that are not canonical stay empty.
    let ids = egraph.nodes().len();
    for _ in 0..ids {
        problem.add_class();
    }
    // `find` panics on an id from another e-graph, which `solve` reports instead.
    let class_of = |id: Id| ClassId(usize::from(if usize::from(id) < ids { egraph.find(id) } else { id }));
    let mut nodes = Vec::new();
    for class in egraph.classes() {
        for node in &class.nodes {
            problem.add_node(class_of(class.id), cost(class.id, node), node.children().iter().map(|&id| class_of(id)));
            nodes.push((class.id, node));
        }
    }
    for &root in roots {
        problem.add_root(class_of(root));
    }
    let solution = problem.solve(budget)?;

    let choices: Vec<_> = solution.nodes().iter().map(|id| nodes[id.0]).map(|(id, node)| (id, node.clone())).collect();
    let (mut expr, mut place) = (RecExpr::default(), FxHashMap::default());
    for (class, node) in &choices {
        let id = expr.add(node.clone().map_children(|child| place[&class_of(child)]));
        place.insert(class_of(*class), id);
    }
    let roots = roots.iter().map(|&root| place[&class_of(root)]).collect();
    Ok(Extraction { cost: solution.cost, lower_bound: solution.lower_bound, expr, roots, choices })
}
