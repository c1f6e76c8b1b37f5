//! What rules do to programs: budgets, laws, and the tools that explain both.

use std::fmt::Write;
use std::sync::atomic::Ordering;

use eggja::authoring::{Blame, CheckOptions, CheckReport, Outcome, Trace, Why, bisect, check, trace, why};
use eggja::import::{LoadOptions, draw_inputs, text};
use eggja::rules::RuleSet;
use eggja::run::PlanEngine;
use eggja::saturate::StopReason;
use eggja::{ErrorKind, Observer, Optimized, Options, Program, Result, Tensor, mismatch, optimize};

const CHAIN: &str = "(input x f32 [64 64]) (input u f32 [64 2]) (input v f32 [2 64])
    (let wide (matmul u v)) (let h (matmul x wide)) (let same (neg (neg h)))
    (output y (exp (div same 4)))";
const EXPLOSIVE: &str = "(rule regroup :rounding \"\" (add (add ?a ?b) ?c) <=> (add ?a (add ?b ?c)))";

fn program(source: &str) -> Program {
    text::parse(source, "p.eggja", &LoadOptions::default()).unwrap()
}

fn with(rules: &str) -> Options {
    let mut options = Options::default();
    options.rules.add_text("t.rules", rules).unwrap();
    options
}

fn run(optimized: &Optimized, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?.run(inputs)
}

/// The stop reason, having checked the answer.
fn stop_reason(program: &Program, options: &Options) -> StopReason {
    let (optimized, inputs) = (optimize(program, options).unwrap(), draw_inputs(program, 0).unwrap());
    assert_eq!(mismatch(&run(&optimized, &inputs).unwrap(), &program.run(&inputs).unwrap()), None);
    assert_eq!(optimized.plan().kernels(), 1, "what exists must still be fused");
    optimized.report().stop_reason.clone()
}

fn long_sum() -> Program {
    let mut source = String::from("(input x0 f32 [8]) (let s0 x0)");
    (1..20).for_each(|n| write!(source, "(input x{n} f32 [8]) (let s{n} (add s{} x{n}))", n - 1).unwrap());
    program(&(source + "(output y s19)"))
}

#[test]
fn an_explosive_rule_is_stopped_inside_an_iteration_and_named() {
    let mut options = with(EXPLOSIVE);
    (options.saturation.nodes, options.saturation.nodes_per_operation) = (500, 0);
    assert_eq!(stop_reason(&long_sum(), &options), StopReason::NodeLimit("regroup".into()));
    let report = optimize(&long_sum(), &options).unwrap().report().clone();
    let added = report.rules.iter().find(|stats| stats.name == "regroup").unwrap().new_nodes;
    assert!((500..=502).contains(&added), "{added}");
    assert_eq!(stop_reason(&long_sum(), &with(EXPLOSIVE)).rule(), Some("regroup"));
}

#[test]
fn each_limit_names_its_rule() {
    let mut options = with("(rule grow :exact \"\" (exp ?x) => (exp (add ?x (like -0.0 ?x))))");
    options.rules.disable("add-negative-zero").unwrap();
    let one = program("(input x f32 [8]) (output y (neg (exp x)))");
    assert_eq!(stop_reason(&one, &options), StopReason::IterationLimit("grow".into()));
    options.saturation.matches_per_node = 0;
    options.rules.retain(|rule| rule.name() == "grow" || rule.name().starts_with("buffer"));
    assert_eq!(stop_reason(&one, &options), StopReason::MatchLimit("grow".into()));
    options.saturation.time = std::time::Duration::ZERO;
    assert!(matches!(stop_reason(&one, &options), StopReason::TimeLimit(_)));
}

#[test]
fn a_caller_can_watch_saturation_and_cancel_it() {
    let mut options = with(EXPLOSIVE);
    let cancel = options.cancel.clone();
    options.progress =
        Some(Observer::new(move |at| _ = cancel.fetch_or(at.detail.contains("regroup"), Ordering::Relaxed)));
    let error = optimize(&long_sum(), &options).unwrap_err();
    assert_eq!((error.kind(), error.to_string().contains("saturation")), (ErrorKind::Cancelled, true));
}

#[test]
fn a_rule_that_breaks_a_law_is_named() {
    let pinned = program("(input x f32 [2 3]) (output y (neg (pin (exp (pin (abs x))))))");
    for (rule, fault) in [
        ("(exp ?x) => (cast f64 ?x)", "changes a type"),
        ("(exp ?x) => (transpose [1 0] ?x)", "changes a type"),
        ("(load (bufferize ?opts ?x)) => ?x", "breaks a pin"),
        ("(load (bufferize ?opts (exp ?x))) => (load (bufferize global (exp ?x)))", "breaks a pin"),
        ("(neg (load (bufferize ?opts ?x))) => (neg ?x)", "breaks a pin"),
        ("(load ?buffer) => 0", "breaks a pin"),
    ] {
        let error = optimize(&pinned, &with(&format!("(rule culprit :exact \"\" {rule})"))).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("t.rules:1:1: the rule `culprit`") && message.contains(fault), "{rule}: {message}");
        assert_eq!(error.kind(), ErrorKind::Rule);
    }
}

#[test]
fn a_long_matrix_chain_does_not_explode() {
    let nodes = |length: usize| {
        let mut source = String::from("(input h0 f32 [2 4])");
        for n in 1..=length {
            write!(source, "(weight w{n} f32 [4 4] (normal {n})) (let h{n} (matmul h{} w{n}))", n - 1).unwrap();
        }
        let optimized = optimize(&program(&format!("{source} (output y h{length})")), &Options::default()).unwrap();
        assert_eq!(optimized.report().stop_reason, StopReason::Saturated);
        optimized.report().nodes
    };
    assert!(nodes(80) < 5 * nodes(20));
}

#[test]
fn why_tells_use_from_loss() {
    let options = with("(rule halves :rounding \"\" (exp ?x) => (pow (exp (mul ?x 0.5)) 2) :when (= (novelty ?x) 0))");
    let used = why("contract-leftwards", &program(CHAIN), &options).unwrap();
    assert_eq!((&used.sites[0].value[..], used.sites[0].outcome), ("`h` (contract, f32[64, 64])", Outcome::Used));
    assert!(used.cost_without.unwrap() > used.cost);
    assert_eq!(used.cost, optimize(&program(CHAIN), &options).unwrap().plan().cost(), "explaining changed the plan");

    let lost = why("halves", &program(CHAIN), &options).unwrap();
    assert!(matches!(lost.sites[0].outcome, Outcome::Lost(by) if by > 0.0), "{lost}");
    assert!(lost.to_string().contains("`y` (exp, f32[64, 64]): lost on cost by"), "{lost}");
}

#[test]
fn why_finds_the_nearest_miss() {
    let options = with(
        "(rule deep :exact \"\" (exp (div (abs ?x) ?y)) => ?self)
         (rule twice :exact \"\" (div ?x ?x) => ?self)
         (rule loose :fast \"\" (exp ?x) => (add (sinh ?x) (cosh ?x)))
         (rule ill :exact \"\" (exp ?x) => (not ?x))
         (rule picky :exact \"\" (contract ?l ?a ?b) => ?self :when (= (extent ?a 1) 2) (integer ?a))",
    );
    for (rule, value, reason) in [
        ("pow-two", None, "the program has no `pow`"),
        ("deep", Some("`y`"), "where the pattern has `abs`, the program has `h` (contract, f32[64, 64])"),
        ("twice", Some("(div"), "where the pattern has `?x` again, the program has the constant 4.0 (f32[64, 64])"),
        ("div-one", Some("(div"), "something else stands in the place of `1`"),
        ("loose", Some("`y`"), "it would fire, but its tier `fast` is off; `--float-tier fast` allows it"),
        ("ill", Some("`y`"), "the right side is ill-typed: `not` does not take f32"),
        ("picky", Some("(contract"), "the guard `(integer ?a)` refused"),
    ] {
        let miss = why(rule, &program(CHAIN), &options).unwrap().miss.unwrap();
        assert_eq!((&miss.reason[..], miss.value.is_some()), (reason, value.is_some()), "{rule}");
        assert!(miss.value.unwrap_or_default().contains(value.unwrap_or_default()), "{rule}");
    }
}

#[test]
fn a_trace_has_each_values_chain_and_each_rules_use() {
    let options = with("(rule halves :rounding \"\" (exp ?x) => (pow (exp (mul ?x 0.5)) 2) :when (= (novelty ?x) 0))");
    let found = trace(&program(CHAIN), &options).unwrap();
    let chain = |name: &str| found.chains.iter().find(|chain| chain.value.starts_with(name)).unwrap();
    assert_eq!(chain("`same`").rules, ["involution", "contract-leftwards"]);
    assert_eq!(chain("`wide`").result, None);
    let rule = |name: &str| found.rules.iter().find(|rule| rule.stats.name == name).unwrap();
    assert!(["buffer-removal", "involution", "contract-leftwards"].iter().all(|name| rule(name).used), "{found}");
    assert!(rule("halves").stats.new_nodes > 0 && !rule("halves").used && !rule("pow-two").used, "{found}");
}

#[test]
fn bisection_blames_the_wrong_rules_and_not_those_they_need() {
    let (program, right) = (program(CHAIN), "(rule right :exact \"\" (neg ?x) => (mul ?x -1))");
    let inputs = draw_inputs(&program, 0).unwrap();
    let wanted = program.run(&inputs).unwrap();
    let blame = |rules: &str| bisect(&program, &with(rules), &wanted, |optimized| run(optimized, &inputs)).unwrap();
    assert_eq!(blame(right), Blame::Nothing);
    let wrong =
        format!("(rule first :exact \"\" (exp (div ?x ?y)) => ?x) {right} (rule second :exact \"\" (div ?x 4) => ?x)");
    let Blame::Rules(guilty) = blame(&wrong) else { panic!("no rule was blamed") };
    assert_eq!(guilty.iter().map(|rule| &rule.name[..]).collect::<Vec<_>>(), ["first", "second"]);
    assert!(guilty.iter().all(|rule| rule.counterexample.is_some()));
    assert_eq!(bisect(&program, &with(right), &wanted, |_| Ok(inputs.clone())).unwrap(), Blame::NotTheRules);
}

#[test]
fn the_json_forms_stay_readable() {
    fn same<T: serde::Serialize + serde::de::DeserializeOwned>(fixture: &serde_json::Value, fresh: &T) {
        assert_eq!(serde_json::json!(serde_json::from_value::<T>(fixture.clone()).unwrap()), *fixture);
        assert_eq!(serde_json::json!(fresh)["version"], fixture["version"]);
    }
    let fixture: serde_json::Value = serde_json::from_str(include_str!("../fixtures/rules-v1.json")).unwrap();
    same::<CheckReport>(&fixture["check"], &check(&RuleSet::empty(), &CheckOptions::default()));
    same::<CheckReport>(&fixture["check with verdicts"], &check(&RuleSet::empty(), &CheckOptions::default()));
    same::<Why>(&fixture["why"], &why("pow-two", &program(CHAIN), &Options::default()).unwrap());
    same::<Trace>(&fixture["trace"], &trace(&program(CHAIN), &Options::default()).unwrap());
    let (mut rules, listed) = (RuleSet::empty(), &fixture["list"]["rules"][0]);
    rules.add_text("mine.rules", listed["text"].as_str().unwrap()).unwrap();
    assert_eq!(serde_json::json!(rules.get("mul-one").unwrap()), *listed);
}
