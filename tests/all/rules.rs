//! The rule language, and the checker.

mod language;
mod laws;

use std::collections::BTreeMap;
use std::process::Command;

use eggja::authoring::{CheckOptions, CheckReport, Failure, Verdict, check};
use eggja::import::{LoadOptions, text};
use eggja::rules::{Rule, RuleSet, Sort};
use eggja::{DType, ErrorKind};

fn load(text: &str) -> eggja::Result<RuleSet> {
    let mut rules = RuleSet::empty();
    rules.add_text("t.rules", text).map(|()| rules)
}

fn checked(rules: &RuleSet) -> CheckReport {
    let mut options = CheckOptions::default();
    (options.instances, options.prove) = (200, false);
    check(rules, &options)
}

/// The failure of a rule given as its tier and what follows its description.
fn failure(rule: &str) -> Option<Failure> {
    let (tier, rest) = rule.split_once(' ').unwrap();
    checked(&load(&format!("(rule r {tier} \"\" {rest})")).unwrap()).rules.remove(0).failure
}

const VARIANCE: &str = "(reduce sum [0] (mul (sub ?x (view ?m (div (reduce sum [0] ?x) 3)))
                                             (sub ?x (view ?m (div (reduce sum [0] ?x) 3)))))
    => (sub (reduce sum [0] (mul ?x ?x)) (div (mul (reduce sum [0] ?x) (reduce sum [0] ?x)) 3))
    :when (float ?x) (= (shape ?x) [3])";

#[test]
fn the_stock_rules_keep_their_verdicts_and_each_fires_in_an_example() {
    let (stock, mut options) = (RuleSet::stock(), CheckOptions::default());
    options.instances = 250;
    // A rule that is on record as only tested has no proof to keep, and Z3 takes longest where it gives up.
    let mut checks = BTreeMap::new();
    for prove in [false, true] {
        let mut rules = stock.clone();
        rules.retain(|rule| prove != matches!(Verdict::recorded(rule), Some(Verdict::Tested { .. })));
        options.prove = prove;
        let report = check(&rules, &options);
        assert!(report.passed(), "{report}");
        checks.extend(report.rules.into_iter().map(|found| (found.name.clone(), (found, prove))));
    }
    for rule in stock.iter() {
        let found = &checks[rule.name()].0;
        assert!(rule.to_string().contains(":fires "), "{} has no example", rule.name());
        assert_eq!(found.plans.is_some_and(|plans| plans > 0), rule.name().starts_with("alias-"), "{}", rule.name());
    }
    let verdict = |rule: &Rule| match &checks[rule.name()] {
        (found, true) => found.verdict.clone(),
        _ => Verdict::recorded(rule),
    };
    let verdicts: BTreeMap<&str, Verdict> = stock.iter().map(|rule| (rule.name(), verdict(rule).unwrap())).collect();
    let lines = verdicts.iter().map(|(name, verdict)| format!("  {name:?}: {}", serde_json::json!(verdict)));
    let fresh = concat!(env!("CARGO_TARGET_TMPDIR"), "/verdicts.json");
    std::fs::write(fresh, format!("{{\n{}\n}}\n", lines.collect::<Vec<_>>().join(",\n"))).unwrap();
    for rule in stock.iter() {
        let (recorded, found) = (Verdict::recorded(rule), &verdicts[rule.name()]);
        assert!(
            recorded.as_ref().is_some_and(|recorded| covers(found, recorded)),
            "`{}` is {found:?}, but on record as {recorded:?}. If that is meant, copy {fresh} to rules/",
            rule.name()
        );
    }
}

/// Whether a verdict says all that another does.
fn covers(verdict: &Verdict, other: &Verdict) -> bool {
    match (verdict, other) {
        (Verdict::Proved, _) | (_, Verdict::Tested { .. }) => true,
        (Verdict::Bounded { rank, extent, .. }, Verdict::Bounded { rank: least, extent: shortest, .. }) => {
            rank >= least && extent.unwrap_or(usize::MAX) >= shortest.unwrap_or(usize::MAX)
        }
        _ => false,
    }
}

#[test]
fn subtly_wrong_rules_get_a_program_that_shows_it() {
    let report = check(&load(include_str!("../fixtures/wrong.rules")).unwrap(), &CheckOptions::default());
    for rule in &report.rules {
        let Some(Failure::Counterexample(found)) = &rule.failure else { panic!("{report}") };
        let program = text::parse(&found.program, "found.eggja", &LoadOptions::default()).unwrap();
        let inputs: Vec<_> = program.inputs().iter().map(|input| input.default.clone().unwrap()).collect();
        let outputs = program.run(&inputs).unwrap();
        assert_eq!([format!("{:?}", outputs[0]), format!("{:?}", outputs[1])], [&found.left[..], &found.right[..]]);
        assert!(outputs[0] != outputs[1] && rule.verdict.is_none(), "{report}");
    }
}

#[test]
fn subtly_right_rules_pass_at_other_seeds_too() {
    let (rules, mut options) = (load(include_str!("../fixtures/right.rules")).unwrap(), CheckOptions::default());
    let report = check(&rules, &options);
    let verdicts: Vec<_> = report.rules.iter().map(|rule| rule.verdict.as_ref()).collect();
    assert!(matches!(verdicts[..], [Some(Verdict::Bounded { .. }), Some(Verdict::Proved)]), "{report}");
    for seed in 1..5 {
        (options.seed, options.prove) = (seed, false);
        let report = check(&rules, &options);
        assert!(report.passed(), "seed {seed}: {report}");
    }
}

#[test]
fn without_z3_rules_are_tested_and_said_to_be_unproved() {
    let folder = tempfile::tempdir().unwrap();
    let eggja = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eggja"));
        let output = command.args(words.split(' ')).current_dir(&folder).env("PATH", folder.path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    std::fs::write(folder.path().join("right.rules"), "(rule double :exact \"\" (mul ?x 2) => (add ?x ?x))").unwrap();
    std::fs::write(folder.path().join("wrong.rules"), "(rule square :exact \"\" (mul ?x 2) => (mul ?x ?x))").unwrap();
    let (code, out) = eggja("rules check right.rules");
    assert!(code == 0 && out.contains("tested, as `z3` is not on PATH") && out.contains("1 rule unproved"), "{out}");
    assert_eq!(eggja("rules check wrong.rules").0, 1);
    let (_, listed) = eggja("rules list --rules right.rules --rules wrong.rules");
    for (name, verdict) in [("mul-one ", "proved"), ("double ", "tested"), ("square ", "FAILED")] {
        assert!(listed.lines().any(|line| line.starts_with(name) && line.contains(verdict)), "{listed}");
    }
}

#[test]
fn sound_rules_are_accepted() {
    for rule in [
        ":exact (neg (neg ?x)) => ?x",
        ":fast (mul ?x 0) => 0",
        ":exact (mul ?x 2) <=> (add ?x ?x)",
        ":rounding (add (add ?x ?y) ?z) <=> (add ?x (add ?y ?z))",
        ":rounding (div (exp ?x) (exp ?y)) => (exp (sub ?x ?y))",
        ":rounding (tanh ?x) => (sub (mul 2 (sigmoid (mul 2 ?x))) 1)",
        ":fast (mul ?x (add ?y ?z)) <=> (add (mul ?x ?y) (mul ?x ?z))",
        ":fast (add (log ?x) (log ?y)) => (log (mul ?x ?y))",
        ":fast (not (lt ?x ?y)) => (ge ?x ?y)",
        ":fast (max ?x -inf) => ?x",
        ":exact (transpose [1 0] (matmul ?a ?b)) => (matmul (transpose [1 0] ?b) (transpose [1 0] ?a))",
        ":exact (unary ?f (gather ?axis ?x ?i)) => (gather ?axis (unary ?f ?x) ?i)",
        ":exact (reshape ?shape (neg ?x)) => (neg (reshape ?shape ?x))",
        ":exact (argreduce max ?axis (neg ?x)) => (argreduce min ?axis ?x) :when (float ?x)",
        ":exact (pin (neg (neg ?x))) => (pin ?x)",
        ":exact (mul ?x 2) => (add ?x ?x) :when (> (elements ?x) 500) (< (elements ?x) 5000)",
        &format!(":fast {VARIANCE}"),
    ] {
        assert_eq!(failure(rule), None, "{rule}");
    }
}

#[test]
fn unsound_rules_get_a_counterexample() {
    for (rule, reason) in [
        (":rounding (mul ?x 0) => 0", "NaN or infinity"),
        (":exact (add (add ?x ?y) ?z) => (add ?x (add ?y ?z))", "bits"),
        (":exact (load (bufferize ?opts ?x)) => ?x", "breaks a pin"),
        (":exact (load (bufferize ?opts ?x)) => (load (bufferize global ?x))", "breaks a pin"),
        (":exact (neg (load (bufferize ?opts ?x))) => (neg ?x)", "breaks a pin"),
        (":exact (bufferize ?opts ?x) => (alias overwrite global ?x)", "breaks a pin"),
        (":exact (cast f64 ?x) => ?x", "changes a type"),
        (":exact (add ?x 0) => ?x", "bits"),
        (":exact (max ?x ?y) => (max ?y ?x)", "bits"),
        (":rounding (div ?x ?y) => (mul ?x (div 1 ?y))", "integers"),
        (":rounding (cast f32 (cast f16 ?x)) => ?x :when (= (dtype ?x) f32)", "differs"),
        (":fast (add ?x 1e-10) => ?x", "more than rounding"),
        (":fast (log (mul ?x ?y)) => (add (log ?x) (log ?y))", "finite on the left alone"),
        (":fast (matmul ?a ?b) => (matmul ?b ?a) :when (= (shape ?a) (shape ?b))", "more than rounding"),
        (":exact (exp (pad ?p ?x)) => (pad ?p (exp ?x))", "bits"),
        (":exact (gather ?a (update ?a replace ?base ?i ?v) ?i) => ?v", "differs"),
        (&format!(":rounding {VARIANCE}"), "stable"),
        (":rounding (add ?x ?y) => (cast f32 (add (cast f16 ?x) (cast f16 ?y))) :when (= (dtype ?x) f32)", "rounding"),
        (":fast (lt (add ?x 1) ?y) => (le (add ?x 1) ?y) :when (float ?x)", "differs"),
        (":exact (argreduce max ?a ?x) => (cast i64 (cast u16 (argreduce max ?a ?x)))", "differs"),
        (
            ":exact (neg (neg ?x)) => (mul ?x (/ 1 (- 1 (- (elements ?x) (% (elements ?x) 5000))))) :when (float ?x)",
            "bits",
        ),
    ] {
        let Some(Failure::Counterexample(found)) = failure(rule) else { panic!("{rule} was not refuted") };
        assert!(found.reason.contains(reason), "{rule}: {found}");
    }
}

#[test]
fn a_counterexample_is_shrunk_and_shows_both_sides() {
    let expected = "counterexample: element 0 differs in its bits, which the tier `exact` forbids
  ?x    = f32[] [-0.0]
  left  = f32[] [0.0]
  right = f32[] [-0.0]
as a program:
  (input ?x f32 [] :default [-0.0])
  (let left (add ?x 0.0))
  (output left)
  (output right ?x)";
    assert_eq!(failure(":exact (add ?x 0) => ?x").unwrap().to_string(), expected);
}

#[test]
fn a_rule_that_never_fires_fails() {
    let found = failure(":exact (neg ?x) => ?x :when (< (rank ?x) 0)");
    assert_eq!(found, Some(Failure::NoInstance("the guard `(< (rank ?x) 0)` refused".into())));
}

#[test]
fn examples_supply_instances_that_cannot_be_drawn() {
    let particular = ":when (= (* (* (extent ?x 0) 7) 11) 5929) :fires (input x f32 [77]) (output y (mul 2 x))";
    assert_eq!(failure(&format!(":exact (mul ?x 2) => (add ?x ?x) {particular}")), None);
    let wrong = failure(&format!(":exact (mul ?x 2) => (mul ?x ?x) {particular}"));
    assert!(matches!(wrong, Some(Failure::Counterexample(_))), "{wrong:?}");
}

#[test]
fn examples_must_do_what_they_say() {
    let rule = ":exact (mul ?x 2) => (add ?x ?x)\n";
    for (example, message) in [
        (":fires (input x f32 [2]) (output y (mul x 3))", "t.rules:2:8: the rule must fire"),
        (":never (input x f32 [2]) (output y (mul 2 x))", "t.rules:2:8: the rule must not fire"),
        (":fires (input x f32 [2]) (output y (mul z 2))", "t.rules:2:41:"),
    ] {
        let found = failure(&format!("{rule}{example}")).unwrap().to_string();
        assert!(found.starts_with(message), "{found}");
    }
}

#[test]
fn all_the_errors_of_a_file_come_at_once() {
    let error = load(
        "(rule a :exact \"\" (mull ?x 1) => ?x)
(rule b :exact \"\" (mul ?x) => ?y :when (flaot ?x))
(rule c :exakt \"\" (neg (bufferize ?opts ?x)) => (load (bufferize ?otps ?x)))
(rule a :exact \"\" (softmax ?x) => (neg x) :wen (float ?x))
(rul d)
(rule e :exact \"\" (mul ?x 0) <=> 0)
(rule f :exact \"\" (reduce summ [0] ?x) => ?x :when (< ?x 1))
(rule g :exact \"\" (neg ?x) -> ?x)",
    )
    .unwrap_err()
    .to_string();
    let lines: Vec<&str> = error.lines().filter(|line| line.get(1..3) != Some(" |")).map(str::trim).collect();
    let expected = [
        ("1:20: unknown operator `mull`", "did you mean `mul`?"),
        ("2:19: `mul` takes 2 arguments, not 1", "write `(mul <tensor> <tensor>)`"),
        ("2:31: the variable `?y` is unbound", "bind it in the pattern"),
        ("2:41: unknown guard `flaot`", "did you mean `float`?"),
        ("3:9: unknown float tier `:exakt`", "did you mean `:exact`?"),
        ("3:24: this is a buffer, but a tensor belongs here", "read it with `(load …)`"),
        ("3:66: the variable `?otps` is unbound", "did you mean `?opts`?"),
        ("4:7: there is already a rule called `a`, at t.rules:1:1", "another name"),
        ("4:20: `softmax` is not a primitive", "write the primitives"),
        ("4:40: `x` is not a tensor", "`?x`"),
        ("4:43: unknown clause `:wen`", "did you mean `:when`?"),
        ("5:1: expected a rule", "did you mean `rule`?"),
        ("6:24: the variable `?x` is unbound", "bind it"),
        ("7:27: `summ` is not a fold operator", "did you mean `sum`?"),
        ("7:55: this is a tensor, but a number belongs here", "`(value ?x)`"),
        ("8:28: expected `LEFT => RIGHT`", "write `(rule NAME"),
    ];
    assert_eq!(lines.len(), 2 * expected.len(), "{error}");
    for (found, (message, help)) in lines.chunks(2).zip(expected) {
        assert!(found[0].starts_with(&format!("t.rules:{message}")) && found[1].contains(help), "{found:?}");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}; é\r\n\r\n(rule zweimal-ü\t:exact \"…\"\r\n\t(neg (neg ?ß)) => ?ß\r\n :fires (input x i8 [1]) (output y (neg (neg x))))";
    std::fs::write(folder.path().join("a.rules"), text).unwrap();
    std::fs::write(folder.path().join("notes.txt"), "not rules").unwrap();
    let mut rules = RuleSet::empty();
    rules.add_path(folder.path()).unwrap();
    assert!(rules.get("zweimal-ü").unwrap().place().ends_with("a.rules:3:1") && checked(&rules).passed());

    for (name, bytes, cause) in
        [("e.rules", &b""[..], "empty"), ("b.rules", b"\xff\xfe(", "UTF-8"), ("t.rules", b"(rule a", "t.rules:1:")]
    {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let error = rules.add_path(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert_eq!(rules.add_path(folder.path().join("missing.rules")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_rule_is_disabled_by_name_and_may_then_be_replaced() {
    let (mut rules, again) = (RuleSet::stock(), "(rule mul-one :exact \"\" (mul ?x 1) => ?x)");
    assert!(rules.disable("bufer-removal").unwrap_err().to_string().contains("did you mean `buffer-removal`?"));
    assert!(rules.add_text("t.rules", again).unwrap_err().to_string().contains("rules/algebra.rules"));
    rules.disable("mul-one").unwrap();
    rules.add_text("t.rules", again).unwrap();
    assert_eq!(rules.get("mul-one").unwrap().place(), "t.rules:1:1");
}

#[test]
fn users_add_guards_and_functions() {
    let mut rules = RuleSet::empty();
    rules.add_guard("bytes", &[Sort::Tensor], |args| args.ty(0).is_some_and(|ty| ty.dtype == DType::U8)).unwrap();
    let log2 = |args: &eggja::rules::Args<'_>| {
        let value = args.constant(0)?.to_int();
        (value.count_ones() == 1).then(|| i64::from(value.trailing_zeros()).into())
    };
    rules.add_function("log2", &[Sort::Tensor], Sort::Number, log2).unwrap();
    assert!(rules.add_guard("neg", &[], |_| true).is_err() && rules.add_guard("two words", &[], |_| true).is_err());
    let text = "(rule right :exact \"\" (div ?x ?c) => (shr ?x (log2 ?c)) :when (bytes ?x))
                (rule wrong :exact \"\" (div ?x ?c) => (shr ?x (log2 ?c)))";
    rules.add_text("t.rules", text).unwrap();
    let report = checked(&rules);
    assert!(matches!(&report.rules[..], [a, b] if a.failure.is_none() && b.failure.is_some()), "{report}");
}

#[test]
fn an_authors_rule_replaces_a_later_stock_rule_of_its_name() {
    let rule = |name: &str| format!(r#"(rule {name} :exact "Mine." (neg (neg ?x)) => ?x)"#);
    let mut rules = RuleSet::stock();
    rules.add_text("mine.rules", &rule("reduce-parts")).unwrap();
    assert_eq!(rules.get("reduce-parts").unwrap().place(), "mine.rules:1:1");
    assert_eq!(rules.iter().len(), RuleSet::stock().iter().len());
    for taken in ["reduce-parts", "buffer-removal"] {
        let error = rules.add_text("more.rules", &rule(taken)).unwrap_err().to_string();
        assert!(error.contains("there is already a rule called"), "{error}");
    }
}
