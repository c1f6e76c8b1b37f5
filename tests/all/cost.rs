//! Cost models: choosing under them, their files, and the experiments.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use eggja::cost::{CostModel, KernelFeatures, KernelInfo, ModelFile, Roofline};
use eggja::experiment::{self, Bench, Comparison, Measured, Sweep};
use eggja::import::{self, LoadOptions, text};
use eggja::run::{PlanEngine, Toolchain};
use eggja::{Emitter, Optimized, Options, Program, Saturated, SessionOptions, mismatch};
use serde_json::Value;

const MODEL: &str = include_str!("../fixtures/cost-model-v1.json");
const TREES: &str = include_str!("../fixtures/cost-trees-v1.json");
const ROWS: &str = "(input x f32 [48 128]) (let e (exp x)) (output y (div e (reduce sum [1] e :keep true)))";
const LOOKUP: &str = "(input x f32 [5 6]) (input at i64 [7]) (output y (exp (gather 0 x at)))";

fn program(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

struct Custom(fn(&KernelFeatures) -> f64);

impl CostModel for Custom {
    fn name(&self) -> &str {
        "custom"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        self.0(kernel.features())
    }
}

fn under(model: Arc<dyn CostModel>) -> Options {
    let mut options = Options::default();
    options.cost = Some(model);
    options
}

fn named(name: &str) -> Arc<dyn CostModel> {
    experiment::model(name, &Options::default()).unwrap()
}

fn assert_right(program: &Program, optimized: &Optimized) {
    let inputs = import::draw_inputs(program, 0).unwrap();
    let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap();
    assert_eq!(mismatch(&engine.run(&inputs).unwrap(), &program.run(&inputs).unwrap()), None);
}

/// The exit code, stdout and stderr of `eggja`, run in a folder that holds `source` as `p.eggja`.
fn eggja(folder: &tempfile::TempDir, source: &str, arguments: &str) -> (i32, String, String) {
    std::fs::write(folder.path().join("p.eggja"), source).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_eggja"))
        .args(shlex::split(arguments).unwrap())
        .current_dir(folder)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn two_models_choose_different_plans_from_one_saturation_and_both_are_right() {
    let program = program(ROWS);
    let saturated = Saturated::new(&program, &Options::default()).unwrap();
    let fused = saturated.select(&under(named("traffic"))).unwrap();
    let apart = saturated.select(&under(Arc::new(Custom(|f| f.flops.powi(3))))).unwrap();
    assert_eq!((fused.plan().kernels(), fused.plan().cost()), (1, 2.0 * 48.0 * 128.0 * 4.0));
    assert!(apart.plan().kernels() > 1);
    assert_right(&program, &fused);
    assert_right(&program, &apart);
    assert_eq!(saturated.select(&under(named("kernels"))).unwrap().plan().cost(), 1.0);
}

#[test]
fn the_k_best_plans_are_distinct_ordered_and_right() {
    let (program, mut options) = (program(ROWS), Options::default());
    let saturated = Saturated::new(&program, &options).unwrap();
    let plans = saturated.k_best(&options, 8).unwrap();
    assert_eq!(plans.iter().map(Optimized::futhark).collect::<BTreeSet<_>>().len(), 8);
    assert!(plans.is_sorted_by_key(|each| each.plan().cost()));
    assert!(plans[0].plan().cost() <= saturated.select(&options).unwrap().plan().cost());
    plans.iter().for_each(|each| assert_right(&program, each));
    assert!(saturated.k_best(&options, 0).unwrap().is_empty());
    options.memory_limit = plans.iter().map(|each| each.plan().peak_bytes()).min();
    assert!(
        saturated
            .k_best(&options, 8)
            .unwrap()
            .iter()
            .all(|each| Some(each.plan().peak_bytes()) <= options.memory_limit)
    );
}

#[test]
fn a_cost_that_is_not_a_cost_names_the_model() {
    for cost in [(|_| f64::NAN) as fn(&KernelFeatures) -> f64, |_| -1.0, |_| f64::INFINITY] {
        let error = eggja::optimize(&program(ROWS), &under(Arc::new(Custom(cost)))).unwrap_err();
        assert!(error.to_string().contains("cost model `custom`"), "{error}");
    }
}

#[test]
fn a_model_file_reads_the_same_however_it_was_saved() {
    let plain = ModelFile::from_json(MODEL, "m").unwrap();
    assert_eq!((plain.parameters.byte[2], plain.parameters.parameter("byte.1").unwrap()), (0.07, 0.03));
    assert_eq!(ModelFile::from_json(&plain.to_json(), "m").unwrap(), plain);
    let noted = format!("\u{feff}# é \"\n/* a\nb */{}// end", MODEL.replace(",\n", ", // note\r\n"));
    assert_eq!(ModelFile::from_json(&noted, "m").unwrap(), plain);
}

#[test]
fn a_malformed_model_file_is_named_with_its_fault() {
    for (text, fault) in [
        (" \n".into(), "empty"),
        (MODEL[..60].into(), "EOF"),
        ("{}".into(), "`version`"),
        (MODEL.replace("\"version\": 1", "\"version\": 2, \"new\": 0"), "version 2"),
        (MODEL.replace("roofline", "other//model"), "other//model"),
        (MODEL.replace("launch", "lunch"), "`lunch`"),
        (MODEL.replace("250.0", "NaN"), "line 5"),
        (MODEL.replace("0.07", "-0.07"), "`byte.2` is -0.07"),
        (MODEL.replace("0.25", "1.25"), "`overlap`"),
    ] {
        let error = ModelFile::from_json(&text, "bad.json").unwrap_err().to_string();
        assert!(error.starts_with("cost model `bad.json`: ") && error.contains(fault), "{error}");
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["p.eggja", "missing.json"] {
        let (code, _, said) = eggja(&folder, ROWS, &format!("optimize p.eggja -o out --cost {name}"));
        assert!(code == 1 && said.contains(&format!("cost model `{name}`")), "{said}");
    }
}

#[test]
fn trees_correct_the_roofline_model_and_so_choose_the_tiles() {
    let model = ModelFile::from_json(TREES, "trees").unwrap();
    assert_eq!(ModelFile::from_json(&model.to_json(), "trees").unwrap(), model);
    let optimized = eggja::optimize(&program(ROWS), &under(Arc::new(model))).unwrap();
    let items: usize = optimized.plan().kernel(0).unwrap().grid().iter().product();
    assert_eq!((optimized.plan().cost(), 48 * 128 * 4 / items <= 4096), (100.0, true));
    for (text, fault) in [
        (TREES.replace("\"left\": 1", "\"left\": 0"), "the child 0"),
        (TREES.replace("\"right\": 2", "\"right\": 3"), "the child 3"),
        (TREES.replace("/items", "/item"), "`item` is no feature"),
        (TREES.replace("[{ \"leaf\": 1.0 }]", "[]"), "no nodes"),
        (TREES.replace("\"model\": \"trees\"", "\"model\": \"roofline\""), "and no other"),
    ] {
        let error = ModelFile::from_json(&text, "bad.json").unwrap_err().to_string();
        assert!(error.starts_with("cost model `bad.json`: ") && error.contains(fault), "{error}");
    }
}

#[test]
fn features_lists_every_candidate_with_no_compiler_at_hand() {
    let folder = tempfile::tempdir().unwrap();
    let (_, report, _) = eggja(&folder, ROWS, "optimize p.eggja -o out --json --engine native");
    let report: Value = serde_json::from_str(&report).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_eggja"));
    command.args("cost features p.eggja --engine native".split(' ')).current_dir(&folder).env("PATH", "");
    let csv = command.output().unwrap().stdout;
    let rows: Vec<HashMap<String, String>> =
        csv::Reader::from_reader(&csv[..]).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), report["candidates"]);
    let picked = rows.iter().filter(|row| row["picked"] == "true");
    assert_eq!(picked.map(|row| row["predicted"].parse::<f64>().unwrap()).sum::<f64>(), report["selection_cost"]);
    let sum = rows.iter().find(|row| row["operations"] == "reduce").unwrap();
    assert_eq!((&sum["depth"][..], &sum["bytes_written"][..]), ("128.0", "192.0"));

    let (_, stock, _) = eggja(&folder, ROWS, "cost show --engine native");
    assert_eq!(ModelFile::from_json(&stock, "stock").unwrap().parameters, Roofline::native());
}

/// Ranks kernels against its screen, and refuses to cost a kernel that it was not shown.
#[derive(Default)]
struct Screened(Roofline, Mutex<Vec<(f64, f64)>>);

impl CostModel for Screened {
    fn name(&self) -> &str {
        "screened"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        let shown = self.1.lock().unwrap().iter().any(|shown| shown.0 == kernel.features().flops);
        if shown { 1e6 / self.0.cost(kernel) } else { f64::NAN }
    }

    fn screen(&self) -> Option<&dyn CostModel> {
        Some(&self.0)
    }

    fn prepare(&self, kernels: &[KernelInfo<'_>]) -> eggja::Result<()> {
        self.1.lock().unwrap().extend(kernels.iter().map(|kernel| (kernel.features().flops, self.0.cost(kernel))));
        Ok(())
    }
}

#[test]
fn a_screened_model_overrules_its_screen_within_the_shortlist() {
    let (program, model) =
        (program("(input x f32 [1024 1024]) (output y (reduce sum [1] x))"), Arc::new(Screened::default()));
    let saturated = Saturated::new(&program, &Options::default()).unwrap();
    let chosen = saturated.select(&under(model.clone())).unwrap();
    let most = model.1.lock().unwrap().iter().map(|shown| shown.1).fold(0.0, f64::max);
    assert_eq!(chosen.plan().cost(), 1e6 / most);
    assert!(most > saturated.select(&Options::default()).unwrap().plan().cost());
    assert!(chosen.report().lower_bound <= chosen.report().selection_cost);
}

#[test]
fn measured_times_futharks_kernels_once_and_then_reads_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    measured_times_kernels_once(&Bench::new(Toolchain::find().unwrap().cache_in(cache.path())), Emitter::Futhark);
}

#[test]
fn measured_times_native_kernels_once_and_then_reads_the_cache() {
    let (cache, mut session) = (tempfile::tempdir().unwrap(), SessionOptions::default());
    session.cache = Some(cache.path().into());
    measured_times_kernels_once(&Bench::native(&session).unwrap(), Emitter::Native);
}

fn measured_times_kernels_once(bench: &Bench, emitter: Emitter) {
    let (steps, program, mut stock) = (Arc::new(AtomicUsize::new(0)), program(LOOKUP), Options::default());
    stock.emitter = emitter;
    let select = || {
        let (counter, mut options) = (steps.clone(), stock.clone());
        let bench = bench.clone().progress(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
        options.cost = Some(Arc::new(Measured::new(bench, &stock).unwrap()));
        (eggja::optimize(&program, &options).unwrap(), steps.swap(0, Ordering::Relaxed))
    };
    let ((first, timed), (second, again)) = (select(), select());
    assert!(timed > 0 && again == 0);
    assert_eq!((first.plan(), &first.report().cost_model[..]), (second.plan(), "measured"));
    assert_ne!(first.plan().cost(), eggja::optimize(&program, &stock).unwrap().plan().cost());
    assert_right(&program, &first);
}

#[test]
fn compare_times_distinct_plans_on_valid_inputs() {
    let folder = tempfile::tempdir().unwrap();
    let (code, json, said) =
        eggja(&folder, LOOKUP, "cost compare p.eggja --plans 5 --verify --json --html page.html --cc 'clang -O0'");
    assert_eq!(code, 0, "{said}");
    let comparison: Comparison = serde_json::from_str(&json).unwrap();
    let (plans, score) = (&comparison.programs[0].plans, &comparison.programs[0].scores[0]);
    let fastest = plans.iter().map(|plan| plan.measured_ns).fold(f64::INFINITY, f64::min);
    assert_eq!(plans.len(), 5);
    assert_eq!(comparison.regret, Some(plans[score.pick].measured_ns / fastest - 1.0));
    let near = Vec::from_iter(plans.iter().filter(|plan| plan.measured_ns <= 2.0 * fastest));
    let cheapest = near.iter().min_by(|a, b| a.predicted[0].total_cmp(&b.predicted[0])).unwrap();
    assert_eq!(comparison.programs[0].noise.as_ref().unwrap().plans, near.len());
    assert_eq!(comparison.models[0].near_regret, Some(cheapest.measured_ns / fastest - 1.0));
    assert!((-1.0..=1.0).contains(&comparison.spearman.unwrap()));
    assert_eq!(std::fs::read_to_string(folder.path().join("page.html")).unwrap().matches("<circle").count(), 5);
    let (_, csv, said) =
        eggja(&folder, LOOKUP, "cost compare p.eggja --plans 2 --csv --cost roofline --cost traffic --cc 'clang -O0'");
    assert_eq!(csv.matches("\"traffic\"").count(), 2, "{said}");
    let (_, csv, said) = eggja(&folder, LOOKUP, "cost kernels p.eggja --plans 1 --cc 'clang -O0'");
    let [names, values] = [0, 1].map(|line| csv.lines().nth(line).expect(&said).split(','));
    assert!(names.zip(values).any(|cell| cell == ("bytes_written", "168.0")), "{csv}");
}

#[test]
fn the_native_engine_is_calibrated_and_compared() {
    let folder = tempfile::tempdir().unwrap();
    let (code, _, said) = eggja(&folder, ROWS, "cost calibrate -o here.json --engine native --time-limit 0");
    assert_eq!(code, 0, "{said}");
    assert!(ModelFile::read(folder.path().join("here.json")).unwrap().fit.unwrap().probes > 0);

    let source = "(input x f32 [40 33] :donate true) (output y (softmax (add x 1)))";
    let words = "cost compare p.eggja --engine native --plans 3 --verify --json --cost here.json";
    let (code, json, said) = eggja(&folder, source, words);
    assert_eq!(code, 0, "{said}");
    let plans = &serde_json::from_str::<Comparison>(&json).unwrap().programs[0].plans;
    assert!(plans.len() == 3 && plans.iter().all(|plan| plan.measured_ns > 0.0));
    let (code, _, said) = eggja(&folder, source, "cost compare p.eggja --engine native --backend cuda");
    assert!(code == 1 && said.contains("takes no Futhark back end"), "{said}");
}

#[test]
fn calibration_writes_a_model_that_loads() {
    let folder = tempfile::tempdir().unwrap();
    let (code, _, said) = eggja(&folder, ROWS, "cost calibrate -o here.json --csv probes.csv --time-limit 0");
    assert_eq!(code, 0, "{said}");
    let fit = ModelFile::read(folder.path().join("here.json")).unwrap().fit.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("probes.csv")).unwrap().lines().count(), 1 + fit.probes);
    let (_, report, _) = eggja(&folder, ROWS, "optimize p.eggja -o out --json --cost here.json");
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["cost_model"], "here.json");
}

#[test]
fn sweeps_find_where_the_choice_changes() {
    let folder = tempfile::tempdir().unwrap();
    let sweep = |source, flags: &str| -> Sweep {
        let (_, json, said) = eggja(&folder, source, &format!("cost sweep p.eggja --json {flags}"));
        serde_json::from_str(&json).expect(&said)
    };
    let forks = sweep(ROWS, "--parameter fork --from 1 --to 1e9 --steps 4").points;
    assert!(forks[0].items > 1 && forks[forks.len() - 1].items == 1 && forks[forks.len() - 1].to == 1e9);
    let memory = sweep(&ROWS.replace("48 128", "512 512"), "--steps 30 --html page.html");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert_eq!((page.matches("<iframe").count(), page.contains("\\n")), (memory.points.len(), false));
    for plan in 1..=memory.points.len() {
        assert!(page.contains(&format!("<a href=\"#plan{plan}\"><circle")), "{plan}");
        assert_eq!(page.matches(&format!(" id=\"plan{plan}\"")).count(), 1);
    }
    assert!(memory.points.len() > 1 && memory.points.iter().all(|point| point.peak_bytes as f64 <= point.from));
    assert!(memory.infeasible.unwrap() < memory.points[0].from && memory.points[0].pareto);
    let (code, _, said) = eggja(&folder, ROWS, "cost sweep p.eggja --parameter lunch");
    assert!(code == 1 && said.contains("launch"), "{said}");
}

#[test]
fn the_formats_of_version_1_still_read_and_names_stay_text() {
    let value = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let (compared, swept) = (include_str!("../fixtures/comparison-v1.json"), include_str!("../fixtures/sweep-v1.json"));
    let (comparison, sweep): (Comparison, Sweep) =
        (serde_json::from_str(compared).unwrap(), serde_json::from_str(swept).unwrap());
    assert_eq!(value(&Comparison::new(&[named("roofline")], comparison.programs.clone()).to_json()), value(compared));
    assert_eq!(value(&sweep.to_json()), value(swept));
    assert!(!comparison.to_html().contains("<b>") && sweep.to_html().contains("Pareto front"));
    assert!(
        comparison.to_csv().ends_with("\"<b>,\"\"a\"\".eggja\",1,\"eager\",3,8192,\"roofline\",\"false\",1800,1000\n")
    );
}
