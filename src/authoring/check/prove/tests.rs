//! The prover without the tests before it: its encodings of tensors and functions against the real
//! ones, and its verdicts on rules whose truth is known.

use super::elements::Likeness;
use super::formula::Expr;
use super::read::{Reader, indices};
use super::tensor::Kind;
use super::value::{Number, Value};
use super::*;
use crate::authoring::check::sides::{Data, Sides};
use crate::authoring::check::witness::Witness;
use crate::ir::{Contraction, IndexMap, Op, TensorType};
use crate::rules::analysis::{Analyzer, Graph};
use crate::rules::attr::Attr;
use crate::rules::evaluate::Evaluator;
use crate::rules::functions::{Body, CARRIES, Functions};
use crate::rules::lang::{Head, Node};
use crate::rules::value::{self as known, Val};
use crate::rules::{Rule, RuleSet};

/// A rule given as its tier and what follows its description.
fn rule(text: &str) -> Rule {
    let (mut rules, (tier, rest)) = (RuleSet::empty(), text.split_once(' ').unwrap());
    rules.add_text("t.rules", &format!("(rule r {tier} \"\" {rest})")).unwrap();
    rules.get("r").unwrap().clone()
}

/// The verdict, or the reason of a counterexample that the engine confirmed.
fn outcome(text: &str) -> Result<Verdict, String> {
    let rule = rule(text);
    let direction = &rule.directions()[0];
    let confirm = |candidate| Witness::confirm(direction, rule.tier(), candidate).map(|witness| witness.reason);
    prove(&direction.production, rule.tier(), true, confirm)
}

#[test]
fn the_solver_alone_refutes_wrong_rules() {
    for text in [
        ":exact (abs ?x) => (select (eq (mul ?x 7) 7000007) 0 (abs ?x)) :when (= (dtype ?x) i32)",
        ":exact (add ?x 0) => ?x",
        ":exact (div ?x ?c) => (mul ?x (/ 1 (value ?c))) :when (= (dtype ?x) f16) (power-of-two (value ?c))",
        ":exact (neg ?x) => ?x :when (= (rank ?x) 19)",
        ":exact (neg ?x) => ?x :when (= (* (extent ?x 0) 3) 30003)",
        ":exact (cast i8 (cast f32 ?x)) => (cast i8 ?x) :when (= (dtype ?x) i16)",
        ":exact (concat ?axis ?a ?b) => (concat ?axis ?b ?a)",
        ":exact (neg (pad ?p ?x)) => (pad ?p (neg ?x))",
        ":exact (view ?map ?x) => ?x :when (= (shape ?x) (shape ?self))",
        ":exact (gather 0 (concat 0 ?a ?b) ?i) => (gather 0 ?a ?i)",
        ":exact (mul (gather 0 ?x ?i) 0) => (mul (gather 0 ?x (neg ?i)) 0) :when (integer ?x)",
        ":exact (argreduce max ?axis ?x) => (argreduce last-max ?axis ?x)",
        ":exact (matmul ?a ?b) => (matmul ?b ?a) :when (integer ?a) (= (shape ?a) (shape ?b))",
        ":exact (reduce sum ?axes ?x) => (reduce max ?axes ?x) :when (integer ?x)",
        ":exact (neg (cast i32 ?x)) => (cast i32 (neg ?x)) :when (= (dtype ?x) u8)",
        ":rounding (mul ?x 0) => 0",
        ":rounding (pow ?x 0.5) => (sqrt ?x)",
        ":rounding (reduce sum ?axes (mul ?x ?c)) => (mul (reduce sum ?axes ?x) (value ?c))",
        ":rounding (reduce sum [1] (matmul ?a ?b)) => (matmul ?a (reduce sum [1] ?b)) :when (= (rank ?a) 2) (= (rank ?b) 2)",
        ":fast (log (mul ?x ?y)) => (add (log ?x) (log ?y))",
    ] {
        let found = outcome(text);
        assert!(found.is_err(), "{text}: {found:?}");
    }
}

#[test]
fn verdicts_say_what_was_proved() {
    type Test<'a> = &'a dyn Fn(&Verdict) -> bool;
    let any_extent = |verdict: &Verdict| matches!(verdict, Verdict::Bounded { rank: 2.., extent: None });
    let is_proved = |verdict: &Verdict| *verdict == Verdict::Proved;
    let is_small = |verdict: &Verdict| matches!(verdict, Verdict::Bounded { extent: Some(_), .. });
    let is_tested = |verdict: &Verdict| matches!(verdict, Verdict::Tested { .. });
    let cases: [(&str, Test<'_>); 8] = [
        (":exact (transpose [1 0] (neg ?x)) => (neg (transpose [1 0] ?x))", &is_proved),
        (":exact (transpose [1 0] (matmul ?a ?b)) => (matmul (transpose [1 0] ?b) (transpose [1 0] ?a))", &is_proved),
        (":rounding (mul (exp ?x) (exp ?y)) => (exp (add ?x ?y))", &is_proved),
        (":exact (unary ?f (concat ?axis ?a ?b)) => (concat ?axis (unary ?f ?a) (unary ?f ?b))", &any_extent),
        (":exact (neg (gather ?axis ?x ?i)) => (gather ?axis (neg ?x) ?i)", &any_extent),
        // Wrong from 256 terms on, which the bound must leave out.
        (
            ":exact (reduce sum [0] (cast i32 ?b)) => (cast i32 (reduce sum [0] (cast u8 ?b))) :when (= (dtype ?b) bool)",
            &is_small,
        ),
        // True, but not by anything that the encoding knows.
        (":rounding (sin (add ?x ?x)) => (mul (mul (sin ?x) (cos ?x)) 2)", &is_tested),
        // No bound that was reached has a match.
        (":exact (argreduce max 0 ?x) => (argreduce min 0 (neg ?x)) :when (float ?x) (> (extent ?x 0) 9)", &is_tested),
    ];
    for (text, is_right) in cases {
        let found = outcome(text);
        assert!(found.as_ref().is_ok_and(is_right), "{text}: {found:?}");
    }
}

/// How many cases of each pattern are compared with the engine.
const SAMPLED_CASES: usize = 25;

/// Gives the variables of one case some values, and compares each element with the engine's.
/// Tells whether those values could be run.
fn compare_case(solver: &mut Solver, production: &Production, dtype: DType, choices: &mut Choices) -> bool {
    let f = Formula::default();
    let elements = Elements::new(&f, Encoding::Bits, dtype);
    let sides = Case::build(production, Scope::Small { rank: 2, extent: 2 }, dtype, &elements, choices).unwrap();
    let mut reader = Reader::new(&elements, Likeness::Identical, false);
    let all = indices(&f, &f.known_counts(&sides.left.shape).unwrap());
    let encoded: Vec<_> = all.iter().map(|index| reader.element(&sides.left, index).unwrap()).collect();
    let (mut rng, mut pins) = (fastrand::Rng::with_seed(all.len() as u64), Vec::new());
    for part in sides.left.parts() {
        if let Kind::Apply(tensor::Operation::Pad(padding), _) = &part.kind {
            pins.push(elements.alike(padding.fill, elements.number(dtype, 7.0), Likeness::Identical));
        } else if let Kind::Data { .. } = part.kind {
            let values: &[f64] =
                if part.dtype == DType::I64 { &[0.0, -1.0] } else { &[-3.0, 0.0, 2.0, 2.0, 0.1, f64::NAN] };
            for index in indices(&f, &f.known_counts(&part.shape).unwrap()) {
                let value = elements.number(part.dtype, values[rng.usize(..values.len())]);
                pins.push(elements.alike(reader.element(&part, &index).unwrap(), value, Likeness::Identical));
            }
        }
    }
    let goal = Goal { occurs: f.and(pins), reads: reader.reads };
    let Some((instance, leaves)) = realize::realize(solver, production, &sides, &elements, &goal).unwrap() else {
        return false;
    };
    let steps = Sides::new(&instance).unwrap();
    let of_leaf = |op: &Op| if let Op::Input(at, _) = op { leaves[*at].clone() } else { None };
    let data: Data = steps.steps.iter().map(|step| of_leaf(&step.op)).collect();
    let wanted = steps.run(&data).map_err(|(_, error)| error).unwrap().swap_remove(steps.left);
    let same = encoded
        .iter()
        .zip(wanted.scalars())
        .map(|(&got, x)| elements.alike(got, elements.literal(x), Likeness::Identical));
    let differs = f.and([goal.occurs, f.not(f.and(same))]);
    assert_eq!(solver.decide(&f, differs).unwrap(), Answer::Impossible, "{:?} on {data:?}", production.left);
    !all.is_empty()
}

#[test]
fn tensor_operators_agree_with_the_engine() {
    let compare = |pattern: &str, dtype: DType| {
        let rule = rule(&format!(":exact {pattern} => ?self"));
        let production = &rule.directions()[0].production;
        let (solver, confirm) = (Solver::start().unwrap(), |_| None::<()>);
        let mut prover =
            Prover { production, tier: rule.tier(), solver, confirm, known_to_fire: true, fires: false, tried: 0 };
        let Ok((mut cases, _)) = prover.cases(Scope::Small { rank: 2, extent: 2 }, dtype) else { panic!("{pattern}") };
        fastrand::Rng::with_seed(0).shuffle(&mut cases);
        let compared = cases.iter_mut().map(|choices| compare_case(&mut prover.solver, production, dtype, choices));
        assert!(compared.filter(|&was| was).take(SAMPLED_CASES).count() >= 4, "{pattern}");
    };
    for pattern in [
        "(select ?c ?a ?b)",
        "(view ?map ?x)",
        "(transpose ?order ?x)",
        "(reshape ?shape ?x)",
        "(broadcast ?shape ?x)",
        "(pad ?padding ?x)",
        "(concat ?axis ?a ?b)",
        "(gather ?axis ?x ?i)",
        "(update ?axis ?combine ?base ?i ?v)",
        "(reduce ?f ?axes ?x)",
        "(scan ?f ?axis ?x)",
        "(contract ?labels ?a ?b)",
        "(matmul ?a ?b)",
    ] {
        compare(pattern, DType::I8);
        compare(pattern, DType::F32);
    }
    compare("(argreduce ?extreme ?axis ?x)", DType::I64);
}

/// An argument of a function. A tensor has a shape, and the shape that it is a broadcast of.
#[derive(Clone, Debug)]
enum Argument {
    Tensor(Vec<usize>, Vec<usize>),
    Other(Val),
}

/// Holds the encoding of a function to the function itself.
fn compare_call(solver: &mut Solver, functions: &Functions, name: &str, arguments: &[Argument]) {
    let (f, mut graph) = (Formula::default(), Graph::new(Analyzer::default()));
    let (elements, rule) = (Elements::new(&f, Encoding::Bits, DType::F32), rule(":exact ?x => ?x"));
    let mut case = Case {
        production: &rule.directions()[0].production,
        scope: Scope::Ranks(3),
        f: &f,
        elements: &elements,
        choices: &mut Choices::default(),
        bindings: Vec::new(),
        done: Vec::new(),
        defined: Vec::new(),
        matched: true,
        guards: 0,
        steps: 0,
    };
    let (mut real, mut symbolic) = (Vec::new(), Vec::new());
    for (var, argument) in arguments.iter().enumerate() {
        match argument {
            Argument::Tensor(shape, live) => {
                let leaf =
                    graph.add(Node::Leaf(Op::Input(var, TensorType::new(DType::F32, &live[..]).unwrap()).into()));
                let map = graph.add(Node::Attr(Attr::Map(IndexMap::broadcast(live, shape).unwrap().into())));
                let class = graph.add(Node::new(Head::View, [map, leaf]));
                let dead =
                    Some((0..shape.len()).map(|axis| f.truth(graph[class].data.dead >> axis & 1 == 1)).collect());
                let shape: Vec<Expr> = shape.iter().map(|&extent| f.count(extent)).collect();
                real.push(Val::Class(class));
                symbolic.push(Value::Tensor(case.tensor(DType::F32, shape, Kind::Data { var, dead })));
            }
            Argument::Other(value) => {
                real.push(value.clone());
                symbolic.push(Value::of(&f, value.clone()).unwrap());
            }
        }
    }
    let function = &functions.by_name[name];
    let wanted = Evaluator::new(&graph).apply(function, real.into(), None).ok();
    let got = match &function.body {
        Body::Native(_) => case.encode(function, &symbolic),
        Body::Defined(definition) => case.defined_by(definition, symbolic, None),
    };
    let defined = f.and(case.defined.clone());
    let agrees = match (got, wanted) {
        (Ok(Value::Truth(holds)), Some(Val::Truth(wanted))) => f.equal(f.and([defined, holds]), f.truth(wanted)),
        (Ok(Value::Number(Number::Float(got))), Some(Val::Number(wanted))) => {
            elements.alike(got, elements.number(DType::F64, wanted.to_f64()), Likeness::Identical)
        }
        (Ok(got), Some(wanted)) => f.and([defined, case.same(&got, &Value::of(&f, wanted).unwrap())]),
        (Ok(_), None) => f.not(defined),
        (Err(stop), wanted) => f.truth(stop == Stop::NoMatch && matches!(wanted, None | Some(Val::Truth(false)))),
    };
    assert_eq!(solver.decide(&f, f.not(agrees)).unwrap(), Answer::Impossible, "{name} of {arguments:?}");
}

#[test]
fn functions_agree_with_their_encodings() {
    let (mut solver, functions) = (Solver::start().unwrap(), RuleSet::empty().functions().clone());
    let mut compare = |name: &str, arguments: &[&Argument]| {
        compare_call(&mut solver, &functions, name, &arguments.iter().copied().cloned().collect::<Vec<_>>());
    };
    let attr = |attr: Attr| Argument::Other(attr.into());
    let numbers = ["0", "-7", "2", "1152921504606846977", "-0.0", "0.25", "3.5", "1e-40", "inf", "nan"];
    let numbers = numbers.map(|text| Argument::Other(Val::Number(known::Number::parse(text).unwrap())));
    for a in &numbers {
        ["finite", "power-of-two"].into_iter().for_each(|name| compare(name, &[a]));
        [DType::F16, DType::F32, DType::I8]
            .into_iter()
            .for_each(|dtype| compare("normal", &[a, &attr(Attr::DType(dtype))]));
        compare("contains", &[&attr(Attr::List(vec![0, 2].into())), a]);
        for b in numbers.iter().skip(1).step_by(2).chain(&numbers[..1]) {
            ["<", "<=", ">", ">=", "+", "-", "*", "/"].into_iter().for_each(|name| compare(name, &[a, b]));
        }
    }
    numbers[..4].iter().for_each(|a| numbers[..4].iter().for_each(|b| compare("%", &[a, b])));

    let shapes =
        [vec![], vec![0], vec![3], vec![2, 3], vec![1, 3], vec![2, 0], vec![3, 3], vec![2, 1, 3], vec![2, 3, 2]];
    let broadcasts = |shape: &Vec<usize>| {
        let live =
            |dead: usize| (0..shape.len()).map(|axis| if dead >> axis & 1 == 1 { 1 } else { shape[axis] }).collect();
        (0..1 << shape.len()).map(|dead| Argument::Tensor(shape.clone(), live(dead))).collect::<Vec<_>>()
    };
    let tensors: Vec<Argument> = shapes.iter().flat_map(broadcasts).collect();
    let whole: Vec<Argument> = shapes[..7].iter().map(|shape| Argument::Tensor(shape.clone(), shape.clone())).collect();
    for tensor in &tensors {
        ["shape", "rank", "elements", "has-dead-axes"].into_iter().for_each(|name| compare(name, &[tensor]));
        for axis in (0..3).map(|axis| attr(Attr::Axis(axis))) {
            compare("extent", &[tensor, &axis]);
            compare("outermost", &[&axis, tensor]);
        }
        compare("enlarges", &[&attr(Attr::Map(IndexMap::broadcast(&[3], &[2, 3]).unwrap().into())), tensor]);
        for axes in [vec![], vec![0], vec![1], vec![0, 1], vec![0, 2], vec![0, 1, 2]] {
            for name in ["dead-along", "span", "first-along", "first-axis", "later-axes"] {
                compare(name, &[&attr(Attr::List(axes.clone().into())), tensor]);
            }
        }
    }
    let list = |items: &Vec<usize>| attr(Attr::List(items.clone().into()));
    for (shape, source) in shapes.iter().flat_map(|shape| shapes[..7].iter().map(move |source| (shape, source))) {
        for axes in [vec![], vec![0], vec![1, 0], vec![0, 0], vec![5, 0], vec![0, 5, 1]] {
            compare("along", &[&list(&axes), &list(shape), &list(source)]);
        }
        compare("item", &[&list(shape), &attr(Attr::Axis(source.len()))]);
    }
    for [left, right, result] in [["ik", "kj", "ij"], ["ik", "k", "i"], ["ij", "j", "ji"]] {
        let labels = attr(Attr::Contraction(
            Contraction::new(left.as_bytes(), right.as_bytes(), result.as_bytes()).unwrap().into(),
        ));
        for (a, b) in [(3, 6), (4, 6), (3, 2), (5, 1), (3, 3), (6, 2)] {
            for factor in &tensors[..21] {
                CARRIES.iter().for_each(|carry| compare(carry.name, &[&labels, factor, &whole[a], &whole[b]]));
            }
        }
    }
}
