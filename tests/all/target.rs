//! Target files: reading them, keeping within their bounds, and running such plans on the example back end.

#[path = "../../examples/scratchpad"]
mod scratchpad {
    pub mod device;
    mod memory;
}

use eggja::import::{self, LoadOptions, text};
use eggja::inspect::Work;
use eggja::run::PlanEngine;
use eggja::{Emitter, ErrorKind, Machine, Optimized, Options, Program, Session, mismatch};

use crate::property::generate::generate;
use crate::property::seeds;

const TARGET: &str = include_str!("../fixtures/target-v1.json");
const ATTENTION: &str = "(input q f32 [2 70 32]) (input k f32 [2 200 32]) (input v f32 [2 200 32])
    (output y (matmul (softmax (matmul q (transpose [0 2 1] k))) v))";
const PERCEPTRON: &str = "(input x f32 [75 96]) (weight a f32 [96 320] (normal 1 :std 0.1)) (input b f32 [40 320])
    (output y (layer-norm (matmul (gelu (matmul x a)) (transpose [1 0] b))))";

fn program(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

fn targeting(fields: &str) -> Options {
    let mut options = Options::default();
    options.machine = Machine::from_json(&format!("{{\"version\": 1, {fields}}}"), "t").unwrap();
    options
}

fn on_plan(optimized: &Optimized, inputs: &[eggja::Tensor]) -> eggja::Result<Vec<eggja::Tensor>> {
    PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?.run(inputs)
}

#[test]
fn every_field_reaches_the_plan_and_flags_win() {
    let (program, mut options) = (program(PERCEPTRON), Options::default());
    (options.machine, options.emitter) = (Machine::from_json(TARGET, "t").unwrap(), Emitter::Native);
    let optimized = eggja::optimize(&program, &options).unwrap();
    let (plan, target) = (optimized.plan(), optimized.plan().target());
    assert_eq!((target.vector_bytes, target.threads, target.cache_bytes[1]), (16, 3, 262144));
    assert!(plan.to_json().contains("signed_bytes") && plan.launches().all(|launch| launch.cost() >= 2500.0));
    let stages = plan.launches().flat_map(|launch| plan.kernel(launch.kernel).unwrap().stages());
    let whole_tiles = stages.filter_map(|stage| match stage.work {
        Work::Contract { rows, columns: 16, .. } => Some(rows),
        _ => None,
    });
    assert_eq!(whole_tiles.max(), Some(2));
    let inputs = import::draw_inputs(&program, 0).unwrap();
    let session = Session::from_plan(plan, optimized.weights(), &crate::native::options()).unwrap();
    assert_eq!(mismatch(&crate::native::run(&session, &inputs).unwrap(), &program.run(&inputs).unwrap()), None);
    options.threads = Some(5);
    assert_eq!(options.target().unwrap().threads, 5);
    assert_eq!(targeting("\"threads\": null").target().unwrap(), Options::default().target().unwrap());
}

#[test]
fn a_malformed_target_is_named_with_its_fault() {
    for (text, fault) in [
        (String::new(), "empty"),
        ("[1]".into(), "an object"),
        ("{\"local_bytes\": 1}".into(), "`version`"),
        (TARGET.replace("\"version\": 1", "\"version\": 2, \"new\": 0"), "version 2"),
        (TARGET.replace("local_bytes", "locals"), "`locals`"),
        (TARGET.replace("8192", "-1"), "line 9"),
        (TARGET.replace("\"threads\": 3", "\"threads\": 0"), "`threads` is 0"),
        (TARGET.replace("16,", "24,"), "`vector_bytes` is 24"),
        (TARGET.replace("16384", "0"), "`cache_bytes`"),
    ] {
        let error = Machine::from_json(&text, "bad.json").unwrap_err().to_string();
        assert!(error.starts_with("target `bad.json`: ") && error.contains(fault), "{error}");
    }
    let noted = format!("\u{feff}// mine\r\n{}", TARGET.replace('\n', "\r\n"));
    assert_eq!(Machine::from_json(&noted, "t").unwrap(), Machine::from_json(TARGET, "t").unwrap());
}

#[test]
fn locals_keep_within_the_scratchpad_on_both_back_ends() {
    for (source, most) in [(ATTENTION, 8192), (ATTENTION, 512), (PERCEPTRON, 4096)] {
        let program = program(source);
        assert!(eggja::optimize(&program, &Options::default()).unwrap().report().local_bytes > most);
        let optimized = eggja::optimize(&program, &targeting(&format!("\"local_bytes\": {most}"))).unwrap();
        let inputs = import::draw_inputs(&program, 0).unwrap();
        let (outputs, usage) = scratchpad::device::run(optimized.plan(), optimized.weights(), &inputs, most).unwrap();
        assert!((usage.scratchpad_bytes..=most).contains(&optimized.report().local_bytes), "{usage:?}");
        assert!(usage.items <= usage.transfers && usage.moved_bytes as u64 >= optimized.plan().bytes_moved());
        assert_eq!(mismatch(&outputs, &program.run(&inputs).unwrap()), None);
        assert_eq!(mismatch(&on_plan(&optimized, &inputs).unwrap(), &outputs), None);
    }
}

#[test]
fn random_programs_are_right_in_a_small_scratchpad() {
    let mut run = 0;
    for seed in seeds(0..80) {
        let (case, most) = (generate(seed..seed + 1), [256, 1024, 4096][seed as usize % 3]);
        let mut options = targeting(&format!("\"local_bytes\": {most}"));
        options.emitter = Emitter::ALL[seed as usize % 2];
        let optimized = match eggja::optimize(&case.program, &options) {
            Err(error) if error.kind() == ErrorKind::Limit && error.to_string().contains("a `scan`") => continue,
            optimized => optimized.unwrap_or_else(|error| panic!("seed {seed}: {error}")),
        };
        assert!(optimized.plan().local_bytes() <= most, "seed {seed}");
        case.judge(on_plan(&optimized, &case.inputs)).unwrap_or_else(|why| panic!("seed {seed}, plan: {why}"));
        if optimized.plan().fabric().blocks.len() == 1 {
            let ran = scratchpad::device::run(optimized.plan(), optimized.weights(), &case.inputs, most);
            let (outputs, _) = ran.unwrap_or_else(|why| panic!("seed {seed}: {why}"));
            case.judge(Ok(outputs)).unwrap_or_else(|why| panic!("seed {seed}, scratchpad: {why}"));
            run += 1;
        }
    }
    assert!(run >= 20, "{run}");
}

#[test]
fn a_bound_that_cannot_be_kept_names_the_kernel_and_the_least_size() {
    let running = program("(input x f32 [4 5000]) (let totals (scan sum 1 x)) (output y (mul totals totals))");
    let error = eggja::optimize(&running, &targeting("\"local_bytes\": 1024")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().ends_with("the kernel of `totals`, a `scan`, is 20032 bytes"), "{error}");
    assert_eq!(eggja::optimize(&running, &targeting("\"local_bytes\": 20032")).unwrap().report().local_bytes, 20032);

    let program = program(ATTENTION);
    let error = eggja::optimize(&program, &targeting("\"arena_bytes\": 1000")).unwrap_err().to_string();
    let least: usize = error.split("the least found is ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(error.contains("`arena_bytes` of 1000") && error.contains("the kernel of `"), "{error}");
    assert!(least < eggja::optimize(&program, &Options::default()).unwrap().plan().arena_bytes());
    let tight = eggja::optimize(&program, &targeting(&format!("\"arena_bytes\": {least}"))).unwrap();
    assert!(tight.plan().arena_bytes() <= least);
}
