//! `explain`: the reasons that it gives, its formats, and the command.

use std::process::Command;
use std::sync::Arc;

use eggja::cost::{CostModel, KernelInfo};
use eggja::plan::Obstacle;
use eggja::report::explain::{BufferNote, Explanation, Reason};
use eggja::{AliasForm, Options, Program, Saturated, Strategy};

/// A product that two kernels read, with a row statistic.
const SHARED: &str = "(input x f32 [256 256]) (input w f32 [256 256])
    (let h (matmul x w)) (output rows (softmax h)) (output columns (reduce max [0] h))";
/// An update, a pin, a loop, a branch and a gather.
const MIXED: &str = "(input x f32 [256 256] :donate true) (input keep f32 [256 256]) (input rows i64 [4])
    (input new f32 [4 256]) (input steps i64 []) (input flag bool [])
    (let e (exp keep))
    (let total (loop ((y (pin e))) :count steps (tanh (add y (transpose [1 0] y)))))
    (output a (update 0 x rows new)) (output b (if flag (neg total) total)) (output c (gather 0 keep rows))";

/// Charges 1 for a launch, and this much for each operation.
struct Launches(f64);

impl CostModel for Launches {
    fn name(&self) -> &str {
        "launches"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        1.0 + self.0 * kernel.features().flops
    }
}

fn program(source: &str) -> Program {
    eggja::import::text::parse(source, "test.eggja", &Default::default()).unwrap()
}

fn options(strategy: Strategy, model: Option<Launches>) -> Options {
    let mut options = Options::default();
    (options.strategy, options.threads, options.vector_bytes) = (strategy, Some(2), Some(32));
    options.cost = model.map(|model| Arc::new(model) as _);
    options
}

fn explain(source: &str, strategy: Strategy, model: Option<Launches>) -> Explanation {
    eggja::explain(&program(source), &options(strategy, model)).unwrap()
}

/// The last global buffer that holds the source operation `name`.
fn holder<'a>(explanation: &'a Explanation, name: &str) -> &'a BufferNote {
    let holds = |buffer: &&BufferNote| buffer.holds.iter().any(|held| held == name) && !buffer.name.contains(".local");
    explanation.buffers.iter().rfind(holds).unwrap_or_else(|| panic!("nothing holds {name}:\n{explanation}"))
}

#[test]
fn it_explains_the_plan_that_optimize_makes() {
    for source in [SHARED, MIXED, "(input x f32 [0 3]) (output y (neg x)) (output z x) (output again x)"] {
        for &strategy in Strategy::ALL {
            let options = options(strategy, None);
            let saturated = Saturated::new(&program(source), &options).unwrap();
            let (optimized, explanation) = (saturated.select(&options).unwrap(), saturated.explain(&options).unwrap());
            let (plan, report) = (optimized.plan(), optimized.report());
            assert_eq!((explanation.before, explanation.after), (report.before, report.after));
            assert_eq!(explanation.kernels.len(), report.after.kernels);
            assert_eq!(explanation.eager_kernels.len(), report.before.kernels);
            let total: f64 = explanation.kernels.iter().map(|kernel| kernel.cost).sum();
            // A launch that fills an empty tensor has a cost, but is no kernel.
            let idle = plan.launches().filter(|launch| plan.buffers()[launch.writes[0].0].bytes() == 0);
            assert!((total + idle.map(|launch| launch.cost()).sum::<f64>() - plan.cost()).abs() <= 1e-9 * plan.cost());
            let (text, page) = (explanation.to_string(), explanation.to_html(""));
            for buffer in plan.buffers().iter().filter(|buffer| buffer.origin.is_none()) {
                assert_eq!(explanation.buffer(buffer.id).unwrap().bytes, buffer.bytes());
                assert!(text.contains(&format!("\n{} ", buffer.id)) && page.contains(&format!("id=\"{}\"", buffer.id)));
            }
            assert!(!page.contains("NaN"));
            assert_eq!(Explanation::from_json(&explanation.to_json()).unwrap(), explanation);
        }
    }
}

#[test]
fn demanded_buffers_say_who_demands_them() {
    let explanation = explain(MIXED, Strategy::Saturate, None);
    let reason = |name: &str| explanation.buffers.iter().find(|buffer| buffer.name == name).unwrap().reason;
    assert_eq!(
        ["keep", "e", "trip", "c"].map(reason),
        [Reason::Input, Reason::Pinned, Reason::ControlFlow, Reason::Output]
    );
    let mut reads = explanation.kernels.iter().flat_map(|kernel| &kernel.tiles);
    assert!(
        reads.any(|tiles| tiles.indirect && !tiles.written && explanation.buffer(tiles.buffer).unwrap().name == "keep")
    );
}

#[test]
fn a_chosen_buffer_costs_what_recomputing_it_would() {
    let source =
        "(input x f32 [8 8]) (let e (exp x)) (output rows (reduce sum [1] e)) (output all (reduce max [0 1] e))";
    let explanation = explain(source, Strategy::Saturate, Some(Launches(1.0)));
    let stored = holder(&explanation, "e");
    assert_eq!((stored.reason, stored.readers.len()), (Reason::Chosen, 2));
    // One launch fewer, and the writer's arithmetic twice.
    let arithmetic = explanation.kernels[stored.writer.unwrap()].cost - 1.0;
    assert_eq!(stored.inlining_cost, Some(arithmetic - 1.0));
    assert_eq!(stored.alternative.as_ref().unwrap().extra_cost, arithmetic - 1.0);
    assert!(explanation.to_string().contains("the best selection without it inlines it, and costs"));
}

#[test]
fn an_eager_plan_matches_itself_kernel_for_kernel() {
    let explanation = explain(MIXED, Strategy::Eager, None);
    for (number, eager) in explanation.eager_kernels.iter().enumerate() {
        assert!(eager.into.contains(&number), "{eager:?} is not in k{number}");
    }
}

#[test]
fn an_update_cannot_be_avoided() {
    let source = "(input x f32 [64 8]) (input at i64 [2]) (input new f32 [2 8])
        (let changed (update 0 x at new)) (output y (reduce sum [0] changed))";
    let explanation = explain(source, Strategy::Saturate, None);
    let stored = holder(&explanation, "changed");
    assert_eq!((stored.reason, &stored.alternative, stored.inlining_cost), (Reason::Unavoidable, &None, None));
    assert!(explanation.to_string().contains("no candidate avoids it"));
}

#[test]
fn inlining_in_a_loop_counts_every_trip() {
    let source = "(input x f32 [64]) (output y (loop ((y x)) :count 5 (let inner (sin y)) (exp inner)))";
    let explanation = explain(source, Strategy::Eager, Some(Launches(0.0)));
    let stored = holder(&explanation, "inner");
    assert_eq!((stored.reason, stored.inlining_cost), (Reason::Strategy, Some(-5.0)));
}

#[test]
fn an_alias_has_its_guard_and_a_refusal_its_obstacle() {
    let source = "(input x f32 [512 512]) (let a (exp x)) (let top (reduce max [1] a)) (let b (sub a top))
        (output y (reduce sum [1] b))";
    let explanation = explain(source, Strategy::Eager, None);
    let [a, top, b] = ["a", "top", "b"].map(|name| holder(&explanation, name));
    let alias = b.alias.as_ref().unwrap();
    assert_eq!((alias.form, alias.donor, &alias.after[..]), (AliasForm::Overwrite, a.id, &[top.writer.unwrap()][..]));
    assert_eq!((&a.offsets, a.live.end), (&b.offsets, b.live.start + 1));
    assert!(a.refused.iter().any(|refusal| refusal.obstacle == Obstacle::ReadOnly));
    let text = explanation.to_string();
    assert!(
        text.contains("overwrites b1 a; guard: k1 must finish first") && text.contains("overwrite: b0 x is read-only")
    );
}

#[test]
fn a_local_names_what_it_holds() {
    let source =
        "(input x f32 [64 64]) (let square (mul x x)) (let total (reduce sum [1] square)) (output y (exp total))";
    let explanation = explain(source, Strategy::Saturate, Some(Launches(0.0)));
    let local = explanation.buffers.iter().find(|buffer| buffer.reason == Reason::Fold).unwrap();
    assert_eq!((local.holds.join(" "), local.fuses.join(" ")), ("total".into(), "square".into()));
    assert_eq!(holder(&explanation, "y").fuses, ["square", "total"]);
    assert!(explanation.eager_kernels.iter().all(|eager| eager.into == [0]));
}

#[test]
fn neighbouring_items_write_neighbouring_tiles() {
    let explanation = explain("(input x f32 [2048 1024]) (output y (exp x))", Strategy::Saturate, None);
    let [read, written] = &explanation.kernels[0].tiles[..] else { panic!("{explanation:?}") };
    let (first, next) = (&written.boxes[0][0], &written.boxes[1][0]);
    assert_eq!((first[0].end, &first[1]), (next[0].start, &(0..1024)));
    assert_eq!((read.written, written.written, &read.boxes), (false, true, &written.boxes));
}

#[test]
fn hostile_names_stay_text() {
    let name = r#""</title></svg><script>alert(1)</script>\" onload='x' &lt;\n\u{1b}[2J""#;
    let source =
        format!("(input {name} f32 [512 512]) (let {name} (exp {name})) (output {name} (softmax (pin {name})))");
    let explanation = explain(&source, Strategy::Saturate, None);
    let page = explanation.to_html("<img src=x>");
    assert!(page.contains("&lt;script&gt;alert(1)&lt;/script&gt;&quot; onload=&#x27;x&#x27; &amp;lt;"));
    for forbidden in ["<script", "<img", "onload='", "\u{1b}", "http:", "https:", "url("] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
    assert!(explanation.to_string().contains("&lt;\\n\\u{1b}[2J") && !explanation.to_string().contains('\u{1b}'));
    assert_eq!(Explanation::from_json(&explanation.to_json()).unwrap(), explanation);
}

#[test]
fn the_first_format_still_reads() {
    let text = include_str!("../fixtures/explanation-v1.json");
    let explanation = Explanation::from_json(text).unwrap();
    assert_eq!(explanation.to_json(), text);
    assert_eq!(holder(&explanation, "e").reason, Reason::Chosen);
    assert!(Explanation::from_json(r#"{"version": 99}"#).unwrap_err().to_string().contains("version 99"));
}

#[test]
fn the_command_writes_text_json_and_a_page() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.eggja"), SHARED).unwrap();
    let run = |flags: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_eggja"))
            .args(["explain", "p.eggja"])
            .args(flags)
            .current_dir(&folder)
            .output()
            .unwrap()
    };
    let explanation = Explanation::from_json(&String::from_utf8(run(&["--json"]).stdout).unwrap()).unwrap();
    assert_eq!(String::from_utf8(run(&["--html", "p.html"]).stdout).unwrap(), explanation.to_string());
    assert_eq!(std::fs::read_to_string(folder.path().join("p.html")).unwrap(), explanation.to_html("p.eggja"));
    let failed = run(&["--html", "p.eggja/p.html"]);
    assert!(failed.status.code() == Some(1) && String::from_utf8_lossy(&failed.stderr).contains("p.eggja"));
}
