//! Expressions, definitions, and rules with several left sides.

use eggja::authoring::{CheckOptions, Failure, Verdict, check};
use eggja::import::{LoadOptions, text};
use eggja::rules::{RuleSet, Sort};
use eggja::{ErrorKind, Options};

use super::{checked, failure, load};

/// How often the rule `r` of a file matches in a program.
fn matches(rules: &str, program: &str) -> eggja::Result<usize> {
    let mut options = Options::default();
    options.rules.add_text("t.rules", rules)?;
    let optimized = eggja::optimize(&text::parse(program, "t.eggja", &LoadOptions::default())?, &options)?;
    Ok(optimized.report().rules.iter().find(|rule| rule.name == "r").unwrap().matches)
}

/// Whether a guard holds of `?x`, which is this expression of an `f32[4 6]`.
fn holds(guard: &str, of: &str) -> bool {
    let program = format!("(input x f32 [4 6]) (output y (sign {of}))");
    matches(&format!("(rule r :exact \"\" (sign ?x) => ?self :when {guard})"), &program).unwrap() > 0
}

#[test]
fn expressions_have_their_values() {
    for guard in [
        "(= [1 [2 (shape ?x)] -0.5] [1 2 4 6 -0.5])",
        "(= (for ?n (range 5) (if (= (% ?n 2) 0) [?n ?n] [])) [0 0 2 2 4 4])",
        "(= (let ?a 2 ?b (* ?a ?a) (+ ?a ?b)) 6)",
        "(= [(quotient -7 2) (quotient-up 7 2) (product [])] [-4 4 1])",
        "(= (splice (without [5 6 7 8] [1]) 1 [0 0]) [5 0 0 8])",
        "(= (shape (reduce sum [0] (concat 1 ?x ?x))) [12])",
        "(= (labels [7 3] [3 9] [7 9]) \"ik,kj->ij\")",
        "(= (pad-after (padding [1 2] [3 4] 0 f32)) [3 4])",
        "(= (locate (along [1 0] [6 4] (shape ?x)) (shape ?x) [5 2]) [2 5])",
        "(let ?i (indices [24]) (contiguous (map-from ?i [(quotient (item ?i 0) 6) (% (item ?i 0) 6)] (shape ?x))))",
        "(= [(join-axes [1 4] [0 1]) (row-axes [1] ?x) (first-axis [0 1] ?x)] [0 1 2 4 1 2 0])",
    ] {
        assert!(holds(guard, "x"), "{guard}");
    }
    // What declines is neither equal nor unequal to anything.
    for value in [
        "(item [1 2] 2)",
        "(when (< 1 0) 1)",
        "(quotient 1 0)",
        "(length (range 1e12))",
        "(rank (add ?x (transpose [1 0] ?x)))",
        "(length (map-shape (map-from (indices [5 6]) (indices [5 6]) (shape ?x))))",
        "(length (map-shape (map-from (indices [2 2]) (indices [4 6]) (shape ?x))))",
        "(highest (* (item (indices [1099511627776]) 0) 1099511627776))",
    ] {
        assert!(!holds(&format!("(or (= {value} 0) (!= {value} 0))"), "x"), "{value}");
    }
}

#[test]
fn guards_know_bounds_and_formulas() {
    assert!(holds("(and (= (least ?x) 0) (= (greatest ?x) 6) (not (all-finite ?x)))", "(min (relu x) 6)"));
    assert!(holds("(and (all-finite ?x) (= (least ?x) -256))", "(mul (cast f32 (cast i8 x)) 2)"));
    assert!(holds("(= (least ?x) -128)", "(add (max (cast i8 x) 0) 1)"));
    let column = "(item (indices (shape ?x)) 1)";
    assert!(holds(&format!("(= (formula ?x) (- 5 {column}))"), "(broadcast [4 6] (sub 5 (iota 6)))"));
    assert!(!holds("(<= (lowest (formula ?x)) 0)", "(mul (cast i8 (iota 6)) 100)"));
}

#[test]
fn iota_slice_and_conv_match_just_themselves() {
    let image = "(input x f32 [1 2 9 9]) (input w f32 [2 2 3 2]) (input half f32 [2 1 3 2]) (weight n i64 [3] [0 1 2])";
    for (pattern, yes, no) in [
        ("(neg (iota 3))", "(neg (iota 3))", "(neg (iota 4))"),
        ("(neg (iota ?n))", "(neg n)", "(neg (add n 1))"),
        ("(slice 2 ?start 4 ?x) :when (= ?start 3)", "(slice 2 3 4 x)", "(slice 2 3 4 x :step -1)"),
        ("(slice ?axis 0 ?count ?x)", "(slice 3 0 4 x)", "(slice 2 0 4 (slice 3 0 4 x))"),
        ("(conv (pad ?p ?x) ?w)", "(conv x w :pads [[1 1] [0 1]])", "(conv x w :pads [[1 1] [0 1]] :strides [1 2])"),
        ("(conv ?x ?w)", "(conv x w)", "(conv x half :groups 2)"),
        ("(strided-conv [2 1] [1 3] ?x ?w)", "(conv x w :strides [2 1] :dilations [1 3])", "(conv x w :strides [2 1])"),
    ] {
        let (left, clauses) = pattern.split_at(pattern.find(" :").unwrap_or(pattern.len()));
        let rule = format!("(rule r :exact \"\" {left} => ?self {clauses})");
        let [yes, no] = [yes, no].map(|y| matches(&rule, &format!("{image} (output y {y})")).unwrap());
        assert!(yes > 0 && no == 0, "{pattern}: {yes}, {no}");
    }
}

#[test]
fn the_manuals_rules_are_right() {
    let mut rules = RuleSet::empty();
    for block in include_str!("../../../docs/rules.md").split("```lisp").skip(1) {
        rules.add_text("rules.md", block.split_once("```").unwrap().0).unwrap();
    }
    let report = checked(&rules);
    assert!(report.passed() && report.rules.len() == 4, "{report}");
}

#[test]
fn a_definition_is_checked_and_proved_through_its_rules() {
    let verdict = |body: &str| {
        let text = format!("(define (twice ?x) {body}) (rule r :exact \"\" (mul ?x 2) => (twice ?x))");
        check(&load(&text).unwrap(), &CheckOptions::default()).rules.remove(0)
    };
    assert_eq!(verdict("(add ?x ?x)").verdict, Some(Verdict::Proved));
    let rare = verdict("(if (= (* 3 (elements ?x)) 30003) ?x (add ?x ?x))");
    assert!(matches!(rare.failure, Some(Failure::Counterexample(_))), "{rare:?}");
}

#[test]
fn the_checker_holds_rules_to_what_their_guards_promise() {
    let absolute = |guard: &str| failure(&format!(":rounding (abs ?x) => ?x {guard}"));
    assert_eq!(absolute(":when (>= (least ?x) 0)"), None);
    let pair = "(sub ?a ?c) (sub ?c ?a) => (neg (sub ?c ?a))";
    assert_eq!(failure(&format!(":rounding {pair} (neg (sub ?a ?c))")), None);
    for wrong in [
        absolute(":when (>= (least ?x) -1)"),
        absolute(":worth (>= (least ?x) 0)"),
        failure(":rounding (mul ?x 0) => 0 :when (> (least ?x) 0)"),
        failure(&format!(":rounding {pair} (sub ?a ?c)")),
    ] {
        assert!(matches!(wrong, Some(Failure::Counterexample(_))), "{wrong:?}");
    }
}

#[test]
fn every_left_side_must_match() {
    let rule = "(rule r :exact \"\" (sin ?x) (cos (neg ?x)) => ?self ?self)";
    let with = |other: &str| {
        matches(rule, &format!("(input x f32 [2]) (input z f32 [2]) (output a (sin x)) (output b {other})")).unwrap()
    };
    assert!(with("(cos (neg x))") >= 2);
    assert_eq!([with("(cos (neg z))"), with("(tan (neg x))")], [0, 0]);
}

#[test]
fn a_definition_may_hide_a_stock_function_and_serves_later_files() {
    let mut rules = load("(define (window ?x) (rank ?x))").unwrap();
    rules.add_guard("range", &[Sort::Tensor], |_| true).unwrap();
    rules.add_text("u.rules", "(rule r :exact \"\" (conv ?x ?w) => ?self :when (range ?x) (= (window ?x) 4))").unwrap();
    assert!(rules.add_text("v.rules", "(define (window ?x) 1)").unwrap_err().to_string().contains("already"));
    assert!(rules.add_text("v.rules", "(define (lost) 1) (rule)").is_err());
    rules.add_text("v.rules", "(define (lost) 1)").unwrap();
}

#[test]
fn faults_in_the_new_forms_are_named_with_their_place() {
    for (text, message) in [
        ("(define (f ?n) (f ?n))", "1:17: unknown function `f`"),
        ("(define (f ?n ?m) (+ ?n 1))", "1:15: `?m` is never used"),
        ("(define (f (?n nubmer)) ?n)", "1:16: unknown sort"),
        ("(define (neg ?x) ?x)", "1:9: there is already an operator"),
        ("(define f 1)", "1:1: expected a name with its parameters"),
        ("(define (f ?x) (if (float ?x) 1 [1]))", "1:33: this is a list of numbers, but a number belongs here"),
        ("(define (f ?x) [(neg ?x)])", "1:17: this is a tensor, but a list holds numbers"),
        ("(define (f) (let ?a 1))", "1:13: `let` does not take these arguments"),
        ("(define (f) [(for ?a [1] ?a) ?a])", "1:30: the variable `?a` is unbound"),
        ("(define (f ?n ?x) (like ?n ?x) :match (neg ?x))", "1:39: the pattern and its clauses do not bind `?n`"),
        ("(rule r :exact \"\" (reduce sum [-1] ?x) => ?x)", "1:31: a list here holds whole numbers"),
        ("(rule r :exact \"\" (neg ?x) (neg ?y) => ?x ?y)", "1:19: the left sides share no tensor"),
        ("(rule r :exact \"\" (neg ?x) (abs ?x) => ?x)", "give each left side a right side"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(error.starts_with("t.rules:1:") && error.contains(message), "{text}: {error}");
    }
}

#[test]
fn evaluation_is_bounded() {
    let tower = |first: &str, step: &str, height: usize| {
        let level = |n: usize| format!("(define (f{n} ?x) {})\n", step.replace('F', &format!("f{}", n - 1)));
        format!("(define (f0 ?x) {first})\n{}", (1..=height).map(level).collect::<String>())
    };
    let program = "(input x f32 [2]) (output y (neg x))";
    for clause in ["?self :when (> (f40 1) 0)", "(add ?x (f40 1))"] {
        let rules = tower("(+ ?x 1)", "(+ (F ?x) (F ?x))", 40) + &format!("(rule r :exact \"\" (neg ?x) => {clause})");
        let error = matches(&rules, program).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains("t.rules:42:1: at one match, the rule `r` takes more than"), "{error}");
        assert!(checked(&load(&rules).unwrap()).to_string().contains("limit of 1000000 steps"));
    }
    assert!(load(&tower("(+ ?x 1)", "(F ?x)", 1000)).unwrap_err().to_string().contains("nests deeper than the limit"));
    let doubling = tower("(sub ?x ?x)", "(F (F ?x))", 40) + "(rule r :exact \"\" (f40 ?x) => ?x)";
    assert!(load(&doubling).is_err());
}
