//! The extractor against exhaustive search, on kernel-selection shapes, and on bad input.

mod shapes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use egg::{EGraph, Id, SymbolLang};
use eggja::extract::{Budget, ClassId, ExtractError, NodeId, Problem, Serialized, Solution, from_egraph};
use fastrand::Rng;
use shapes::{Spec, before, fusion_spec, narrow_shapes};

impl Spec {
    /// Solves, and checks that the answer is complete, acyclic and priced right.
    fn solve(&self, budget: &Budget) -> Solution {
        let solution = self.problem().solve(budget).unwrap();
        let (mut built, mut total) = (vec![false; self.classes], 0.0);
        for &node in solution.nodes() {
            let (class, cost, children) = &self.nodes[node.index()];
            assert!(!built[*class] && children.iter().all(|&child| built[child]), "{self:?}");
            assert_eq!(solution.choice(ClassId(*class)), Some(node));
            built[*class] = true;
            total += cost;
        }
        assert!(self.roots.iter().all(|&root| built[root]), "{self:?}");
        assert_eq!(solution.cost, total);
        assert!(solution.lower_bound <= solution.cost);
        solution
    }

    /// The optimum, by trying every order of building every set of classes. Infinite if there is no selection.
    fn exhaustive(&self) -> f64 {
        let set_of = |classes: &[usize]| classes.iter().fold(0usize, |set, class| set | 1 << class);
        let nodes: Vec<_> = self.nodes.iter().map(|(class, cost, needs)| (1 << class, cost, set_of(needs))).collect();
        let mut least = vec![f64::INFINITY; 1 << self.classes];
        least[0] = 0.0;
        for built in 0..least.len() {
            if least[built].is_finite() {
                for &(class, cost, _) in nodes.iter().filter(|node| node.2 & !built == 0) {
                    least[built | class] = least[built | class].min(least[built] + cost);
                }
            }
        }
        let roots = set_of(&self.roots);
        (0..least.len()).filter(|built| built & roots == roots).map(|built| least[built]).fold(f64::INFINITY, f64::min)
    }
}

/// A random e-graph, from acyclic to one large cycle, with whole, decimal or arbitrary costs, many of them zero.
fn random_spec(seed: u64, classes: std::ops::RangeInclusive<usize>) -> Spec {
    let mut random = Rng::with_seed(seed);
    let classes = random.usize(classes);
    let (backward, zeros, kind) = (random.f64().powi(2), random.f64() * 0.5, random.u8(0..3));
    let (per_class, leaves) = (random.usize(1..=7), random.f64() * 0.3);
    let mut spec = Spec { classes, ..Spec::default() };
    for class in 0..classes {
        for _ in 0..random.usize(per_class / 2..=per_class) {
            let leaf = class < 2 || random.f64() < leaves;
            let arity = if leaf { 0 } else { random.usize(1..=3) };
            let children = (0..arity).map(|_| if random.f64() < backward { classes } else { class });
            let children = children.collect::<Vec<_>>().into_iter().map(|limit| random.usize(..limit)).collect();
            let cost = [f64::from(random.u8(1..6)), f64::from(random.u8(1..50)) / 10.0, random.f64()][kind as usize];
            let scale = if leaf { 4.0 } else { f64::from(random.f64() >= zeros) };
            spec.nodes.push((class, cost * scale, children));
        }
    }
    spec.roots = (0..random.usize(1..=5)).map(|_| random.usize(classes / 2..classes)).collect();
    spec
}

fn assert_matches_exhaustive(spec: &Spec) {
    let optimum = spec.exhaustive();
    if optimum.is_infinite() {
        assert!(matches!(spec.problem().solve(&Budget::default()), Err(ExtractError::Unbuildable(_))), "{spec:?}");
        return;
    }
    let solution = spec.solve(&Budget::unlimited());
    assert!(solution.is_optimal() && (solution.cost - optimum).abs() <= optimum * 1e-8, "{optimum} {spec:?}");
    let budgets = [0, 2_000, 20_000].map(|work| Budget::default().work(work));
    for budget in budgets.into_iter().chain([Budget::default().time_limit(Duration::ZERO)]) {
        assert!(spec.solve(&budget).lower_bound <= optimum * (1.0 + 1e-8), "{optimum} {spec:?}");
    }
}

#[test]
fn small_graphs_match_exhaustive_search() {
    (0..3_000).for_each(|seed| assert_matches_exhaustive(&random_spec(seed, 1..=9)));
}

/// These are large enough to get past the reductions, to the landmarks and to branching.
#[test]
fn larger_graphs_match_exhaustive_search() {
    (0..600).for_each(|seed| assert_matches_exhaustive(&random_spec(seed, 12..=15)));
}

/// Short cycles in a row, as layout twins and kernels with several outputs make. The sweep unrolls them.
#[test]
fn rows_of_cycles_match_exhaustive_search() {
    for seed in 0..1_000 {
        let mut random = Rng::with_seed(seed);
        let (classes, block) = (12, random.usize(2..=4));
        let mut spec = Spec { classes, roots: vec![classes - 1, random.usize(6..classes)], ..Spec::default() };
        for class in (0..classes).flat_map(|class| [class; 4]) {
            let (start, inside) = (class / block * block, random.bool());
            let near = if inside { start..start + block } else { start.saturating_sub(5)..start };
            let arity = if near.is_empty() { 0 } else { random.usize(1..=2) };
            let children = (0..arity).map(|_| random.usize(near.clone())).collect();
            spec.nodes.push((class, random.f64() * if inside { 1.0 } else { 5.0 }, children));
        }
        assert_matches_exhaustive(&spec);
    }
}

/// Set cover has a gap that no landmark bound closes, so these reach branching.
#[test]
fn cyclic_set_covers_match_exhaustive_search() {
    for seed in 0..100 {
        let (mut random, sets, elements) = (Rng::with_seed(seed), 10, 30);
        let mut spec = Spec { classes: sets + elements, roots: (sets..sets + elements).collect(), ..Spec::default() };
        for set in 0..sets {
            spec.nodes.push((set, 10.0 + 4.0 * random.f64(), vec![]));
            spec.nodes.push((set, 6.0 + 4.0 * random.f64(), vec![(set + 1) % sets]));
        }
        let covers: Vec<_> = (0..elements).map(|_| [(); 3].map(|()| random.usize(..sets))).collect();
        let only_sets = Spec { classes: sets, nodes: spec.nodes.clone(), roots: vec![] };
        for (element, cover) in covers.iter().enumerate() {
            spec.nodes.extend(cover.map(|set| (sets + element, 0.0, vec![set])));
        }
        let price = |built: usize| {
            let offers = |set| only_sets.nodes.iter().filter(move |node| node.0 == set);
            let usable = |node: &&(usize, f64, Vec<usize>)| node.2.iter().all(|child| built >> child & 1 == 1);
            let least = |set| offers(set).filter(usable).map(|node| node.1).fold(f64::INFINITY, f64::min);
            (0..sets).filter(|set| built >> set & 1 == 1).map(least).sum::<f64>()
        };
        // Building every set is the one case with a cycle, and is never the cheapest.
        let covering =
            (0..(1 << sets) - 1).filter(|built| covers.iter().all(|c| c.iter().any(|s| built >> s & 1 == 1)));
        let optimum = covering.map(price).fold(f64::INFINITY, f64::min);
        let solution = spec.solve(&Budget::unlimited());
        assert!(solution.is_optimal() && (solution.cost - optimum).abs() < 1e-6, "seed {seed}");
        assert!(spec.solve(&Budget::default().work(30_000)).lower_bound <= optimum + 1e-6, "seed {seed}");
    }
}

#[test]
fn fusion_problems_are_solved_to_one_percent_by_default() {
    for (name, spec) in narrow_shapes(2_000) {
        let solution = spec.solve(&Budget::default());
        assert!(solution.cost <= 1.01 * solution.lower_bound, "{name}: {} {}", solution.cost, solution.lower_bound);
    }
}

#[test]
fn a_deep_graph_needs_no_stack_and_no_search() {
    let spec = fusion_spec(50_000, |i, _| before(i, if i % 7 == 0 { &[1, 7] } else { &[1] }));
    assert!(spec.solve(&Budget::default().work(0)).is_optimal());
}

#[test]
fn tree_costs_that_overflow_do_no_harm() {
    let mut spec = Spec { classes: 4_000, roots: vec![3_999], ..Spec::default() };
    spec.nodes.extend((0..4_000).map(|class| (class, 1.0, before(class, &[1, 2]))));
    spec.nodes.extend((3..4_000).map(|class| (class, 9.0, before(class, &[1, 3]))));
    assert_eq!(spec.solve(&Budget::default()).cost, 4_000.0);
}

/// Too tangled to be solved by a small budget.
fn hard_spec() -> Spec {
    let mut random = Rng::with_seed(7);
    let mut spec = Spec { classes: 400, roots: (380..400).collect(), ..Spec::default() };
    for class in (0..400).flat_map(|class| [class; 5]) {
        let children = (0..if class < 40 { 0 } else { 2 }).map(|_| random.usize(..class)).collect();
        spec.nodes.push((class, 1.0 + random.f64(), children));
    }
    spec
}

#[test]
fn the_same_work_gives_the_same_answer() {
    let (spec, budget) = (hard_spec(), Budget::default().work(2_000_000));
    assert!(!spec.solve(&budget).is_optimal());
    assert_eq!(spec.solve(&budget), spec.solve(&budget));
}

#[test]
fn a_cancelled_search_returns_the_best_valid_start() {
    let spec = hard_spec();
    let cancelled = Budget::unlimited().cancel(Arc::new(AtomicBool::new(true)));
    let (greedy, good) = (spec.solve(&cancelled), spec.solve(&Budget::default().work(2_000_000)));
    assert!(good.cost < greedy.cost);
    let (gap, unknown, clash) = (good.nodes()[1..].to_vec(), vec![NodeId(1 << 30)], vec![NodeId(0), NodeId(1)]);
    let mut starts = vec![gap, unknown, clash, vec![]];
    assert_eq!(spec.problem().solve_from(&cancelled, &starts).unwrap(), greedy);
    starts.push(good.nodes().to_vec());
    assert_eq!(spec.problem().solve_from(&cancelled, &starts).unwrap().cost, good.cost);
}

#[test]
fn bad_problems_are_typed_errors() {
    let solve = |nodes: &[(usize, f64, &[usize])], root| {
        let nodes = nodes.iter().map(|&(class, cost, children)| (class, cost, children.to_vec())).collect();
        Spec { classes: 2, nodes, roots: vec![root] }.problem().solve(&Budget::unlimited()).map(|best| best.cost)
    };
    assert_eq!(solve(&[(0, -1.0, &[])], 0), Err(ExtractError::InvalidCost { node: NodeId(0), cost: -1.0 }));
    assert!(matches!(solve(&[(0, f64::NAN, &[])], 0), Err(ExtractError::InvalidCost { .. })));
    assert_eq!(solve(&[(0, 0.0, &[1]), (1, 0.0, &[0])], 1), Err(ExtractError::Unbuildable(ClassId(1))));
    assert_eq!(solve(&[(0, f64::INFINITY, &[])], 0), Err(ExtractError::Unbuildable(ClassId(0))));
    assert_eq!(solve(&[(0, 1.0, &[2])], 0), Err(ExtractError::UnknownClass(ClassId(2))));
    assert_eq!(solve(&[], 5), Err(ExtractError::UnknownClass(ClassId(5))));
    assert_eq!(solve(&[(0, f64::MAX, &[1]), (1, f64::MAX, &[])], 0), Err(ExtractError::Overflow));
    assert_eq!(solve(&[(0, -0.0, &[]), (0, f64::MAX, &[]), (0, f64::INFINITY, &[])], 0), Ok(0.0));
    assert!(Problem::new().solve(&Budget::default()).unwrap().is_optimal());
}

#[test]
fn extreme_costs_end_in_an_answer_or_an_error() {
    for seed in 0..500 {
        let (mut spec, mut random) = (random_spec(seed, 8..=12), Rng::with_seed(seed));
        for node in &mut spec.nodes {
            node.1 = [node.1, node.1, 5e-324, 1e-300, 1e17, 1e308, f64::MAX, f64::INFINITY][random.usize(..8)];
        }
        if let Ok(solution) = spec.problem().solve(&Budget::unlimited()) {
            assert!((solution.cost - spec.exhaustive()).abs() <= solution.cost * 1e-8, "{spec:?}");
        }
    }
}

#[test]
fn json_round_trips() {
    for spec in (0..200).map(|seed| random_spec(seed, 1..=9)) {
        let text = spec.problem().to_json(|node| format!("op \"{}\"", node.index())).unwrap();
        let answer = Serialized::parse(&text).unwrap().solve(&Budget::default());
        match spec.problem().solve(&Budget::default()) {
            Ok(solution) => assert!((answer.unwrap().cost - solution.cost).abs() < 1e-9),
            Err(_) => assert!(matches!(answer, Err(ExtractError::InvalidEGraph(_)))),
        }
    }
}

#[test]
fn bad_json_is_reported_in_its_own_names() {
    let error = |text: &str| Serialized::parse(text).and_then(|read| read.solve(&Budget::default())).unwrap_err();
    let with =
        |fields| format!(r#"{{"nodes": {{"n": {{"op": "f", "eclass": "c", {fields}}}}}, "root_eclasses": ["c"]}}"#);
    for (text, expected) in [
        ("{".into(), "line 1"),
        (r#"{"nodes": {}}"#.into(), "root_eclasses"),
        (with(r#""children": ["ghost"]"#), "`ghost`"),
        (with(r#""cost": -1"#), "node `n`"),
        (with(r#""children": ["n"]"#), "root class `c`"),
        (with(r#""subsumed": true"#), "root class `c`"),
    ] {
        assert!(error(&text).to_string().contains(expected), "{}", error(&text));
    }
}

#[test]
fn an_egg_extraction_keeps_sharing_and_breaks_cycles() {
    let mut egraph = EGraph::<SymbolLang, ()>::default();
    let (x, twice) = (egraph.add_expr(&"x".parse().unwrap()), egraph.add_expr(&"(T (T x))".parse().unwrap()));
    egraph.union(x, twice);
    let top = (0..100).fold(twice, |below, _| egraph.add(SymbolLang::new("+", vec![below, below])));
    egraph.rebuild();
    let cost = |_, node: &SymbolLang| f64::from(node.op.as_str() != "T");
    let best = from_egraph(&egraph, &[top, twice], cost, &Budget::default()).unwrap();
    assert_eq!((best.cost, best.lower_bound, best.expr.len()), (101.0, 101.0, 101));
    assert_eq!(best.expr[best.roots[1]].op.as_str(), "x");
    let stranger = from_egraph(&egraph, &[Id::from(999)], cost, &Budget::default());
    assert_eq!(stranger.unwrap_err(), ExtractError::UnknownClass(ClassId(999)));
}
