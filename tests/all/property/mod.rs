//! Seeded random programs: optimized under random options, each must give the reference engine's answer.
//!
//! `EGGJA_SEEDS=1000..9000 cargo test --test all property` tries other seeds. A failure is shrunk and saved as
//! text; once fixed it belongs in `tests/programs`, whose every file is run on every engine.

pub mod case;
pub mod generate;
mod pool;
mod steps;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use case::Case;
use eggja::run::{PlanEngine, Toolchain};
use eggja::saturate::Realize;
use eggja::{Backend, Emitter, ErrorKind, Optimized, Options, Session, Strategy};
use generate::generate;

/// How many random programs go into one build, since that takes long whatever its size.
const BATCH: u64 = 6;

type Check = fn(&Case, &Options) -> Result<(), String>;

pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("EGGJA_SEEDS") else { return default };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("EGGJA_SEEDS is a range such as 0..5000")
}

fn draw_options(seed: u64, backends: &[Backend]) -> Options {
    let (mut rng, mut options) = (fastrand::Rng::with_seed(!seed), Options::default());
    options.futhark.backend_target = rng.choice(backends).unwrap().name().into();
    options.threads = rng.choice([1, 2, 2, 3, 8, 64]);
    options.vector_bytes = rng.choice([16, 32, 32, 64]);
    options.realize = if rng.usize(..6) == 0 { Realize::MultiConsumer } else { Realize::Cost };
    options.futhark.vectorize_threshold = rng.choice([2, 8, 8, 8, 100]).unwrap();
    options.futhark.inline_threshold = rng.choice([0, 16, 16, 100_000]).unwrap();
    options.futhark.emit_safety_checks = rng.bool();
    options.futhark.emit_comments = rng.bool();
    options.futhark.mangle_names = rng.bool();
    options.strategy = [Strategy::Saturate, Strategy::Saturate, Strategy::Heuristic, Strategy::Eager][rng.usize(..4)];
    options
}

/// The command-line flags for what [`draw_options`] draws.
fn flags(options: &Options) -> String {
    let (futhark, target) = (&options.futhark, options.target().unwrap());
    let switch = |on, flag| if on { flag } else { "" };
    format!(
        "--strategy {} --backend {} --threads {} --vector-bytes {} --realize {} --vectorize-threshold {} \
         --inline-threshold {}{}{}{}",
        options.strategy,
        target.backend,
        target.threads,
        target.vector_bytes,
        options.realize,
        futhark.vectorize_threshold,
        futhark.inline_threshold,
        switch(futhark.emit_safety_checks, " --emit-safety-checks"),
        switch(futhark.emit_comments, " --emit-comments"),
        switch(futhark.mangle_names, " --mangle-names"),
    )
}

fn on_plan(case: &Case, optimized: &Optimized) -> Result<(), String> {
    let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec());
    case.judge(engine.and_then(|engine| engine.run(&case.inputs)))
}

/// Every strategy is right on the plan engine, `saturate` costs least, and it stays right with less memory.
fn check_plans(case: &Case, options: &Options) -> Result<(), String> {
    let mut options = options.clone();
    let saturated = eggja::Saturated::new(&case.program, &options).map_err(|error| error.to_string())?;
    let (mut least, mut peak) = (f64::INFINITY, 0);
    for strategy in [Strategy::Eager, Strategy::Heuristic, Strategy::Saturate] {
        options.strategy = strategy;
        let optimized = saturated.select(&options).map_err(|error| format!("{strategy}: {error}"))?;
        on_plan(case, &optimized).map_err(|why| format!("{strategy}: {why}"))?;
        let figures = optimized.report().after;
        if strategy == Strategy::Saturate && figures.cost > least {
            return Err(format!("saturate costs {}, but another strategy {least}", figures.cost));
        }
        (least, peak) = (least.min(figures.cost), figures.peak_bytes);
    }
    // Only the native engine's plans run launches again, and they do more of that as the limit falls.
    for _ in 0..if options.emitter == Emitter::Native { 3 } else { 1 } {
        let Some(limit) = peak.checked_sub(1) else { break };
        options.memory_limit = Some(limit);
        let at_limit = |why: String| format!("saturate, --memory-limit {limit}: {why}");
        let tight = match saturated.select(&options) {
            Err(error) if error.kind() == ErrorKind::Limit => break,
            tight => tight.map_err(|error| at_limit(error.to_string()))?,
        };
        peak = tight.plan().peak_bytes();
        if peak > limit {
            return Err(at_limit("the plan is over the limit".into()));
        }
        on_plan(case, &tight).map_err(at_limit)?;
    }
    Ok(())
}

/// A toolchain for tests of what the Futhark means. Optimizing its C would take most of their time.
pub fn unoptimizing() -> Toolchain {
    Toolchain::with_c_compiler("clang -O0").unwrap().cache_in(Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds"))
}

fn check_futhark(case: &Case, options: &Options) -> Result<(), String> {
    let optimized = eggja::optimize(&case.program, options).map_err(|error| error.to_string())?;
    on_plan(case, &optimized).map_err(|why| format!("plan: {why}"))?;
    let program = unoptimizing().build(optimized.futhark(), optimized.plan().target().backend);
    let outputs = program.and_then(|program| program.threads(2).run(optimized.weights(), &case.inputs));
    case.judge(outputs).map_err(|why| format!("futhark: {why}"))
}

/// The plan is made for the native engine, for as many threads as the options say.
fn check_native(case: &Case, options: &Options) -> Result<(), String> {
    let mut options = options.clone();
    options.emitter = Emitter::Native;
    let optimized = eggja::optimize(&case.program, &options).map_err(|error| error.to_string())?;
    let session = Session::from_plan(optimized.plan(), optimized.weights(), &crate::native::options());
    let outputs = session.and_then(|session| crate::native::run(&session, &case.inputs));
    case.judge(outputs).map_err(|why| format!("native: {why}"))
}

/// Why `case` fails `check`, which may panic.
fn fault(check: Check, case: &Case, options: &Options) -> Option<String> {
    catch_unwind(AssertUnwindSafe(|| check(case, options))).unwrap_or_else(|_| Err("it panics".into())).err()
}

/// What to tell of a failing case, once it is shrunk and saved.
fn shrunk(name: &str, check: Check, case: Case, options: &Options, tries: usize) -> String {
    let small = case.shrink(tries, |case| fault(check, case, options).is_some());
    let why = fault(check, &small, options).unwrap_or_else(|| "it fails only sometimes".into());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.eggja"));
    std::fs::write(&path, format!("; {}\n{}", flags(options), small.text())).unwrap();
    format!("{name}: {why}\n  eggja run {} --verify {}\n{}", path.display(), flags(options), small.program)
}

fn report(failures: impl Iterator<Item = String>) {
    let failures = Vec::from_iter(failures.take(8));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn plans_give_the_reference_answer() {
    let backends =
        [Backend::Multicore, Backend::Multicore, Backend::Multicore, Backend::C, Backend::Ispc, Backend::Cuda];
    report(seeds(0..400).filter_map(|seed| {
        let (case, mut options) = (generate(seed..seed + 1), draw_options(seed, &backends));
        if seed % 2 == 1 && options.target().unwrap().backend == Backend::Multicore {
            options.emitter = Emitter::Native;
        }
        fault(check_plans, &case, &options).map(|_| shrunk(&format!("plan-{seed}"), check_plans, case, &options, 300))
    }));
}

fn compiled_gives_the_reference_answer(engine: &str, check: Check, backend: Backend, seeds: Range<u64>) {
    report(seeds.step_by(BATCH as usize).filter_map(|first| {
        let (batch, options) = (generate(first..first + BATCH), draw_options(first, &[backend]));
        fault(check, &batch, &options)?;
        let mut parts = (first..first + BATCH).map(|seed| (seed, generate(seed..seed + 1)));
        let (seed, case) = parts.find(|(_, part)| fault(check, part, &options).is_some()).unwrap_or((first, batch));
        Some(shrunk(&format!("{engine}-{backend}-{seed}"), check, case, &options, 20))
    }));
}

#[test]
fn the_native_engine_gives_the_reference_answer() {
    compiled_gives_the_reference_answer("native", check_native, Backend::Multicore, seeds(0..60));
}

#[test]
fn futhark_c_gives_the_reference_answer() {
    compiled_gives_the_reference_answer("futhark", check_futhark, Backend::C, seeds(0..18));
}

#[test]
fn futhark_multicore_gives_the_reference_answer() {
    compiled_gives_the_reference_answer("futhark", check_futhark, Backend::Multicore, seeds(18..48));
}

#[test]
fn futhark_opencl_gives_the_reference_answer() {
    compiled_gives_the_reference_answer("futhark", check_futhark, Backend::OpenCl, seeds(48..60));
}

#[test]
fn printed_programs_read_back_the_same() {
    for seed in seeds(0..200) {
        let case = generate(seed..seed + 1);
        let again =
            Case::parse(&case.text()).unwrap_or_else(|| panic!("seed {seed} does not read back:\n{}", case.program));
        case.judge(again.program.run(&again.inputs)).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        assert!(
            again.program.to_string().lines().count() <= case.program.to_string().lines().count() + 4,
            "seed {seed}"
        );
    }
}

#[test]
fn the_generator_draws_every_kind_of_operation() {
    let text = String::from_iter((0..200).map(|seed| generate(seed..seed + 1).program.to_string()));
    let operators = "view transpose reshape broadcast pad concat gather update reduce argreduce scan contract pin select \
                     cast iota weight if loop exp tanh erf pow shl";
    let marks = operators.split_whitespace().map(|operator| format!("({operator} "));
    let others = [":donate", ":while", ":combine", "[0 ", " 130]", " 37]"].map(String::from);
    for mark in marks.chain(others).chain(eggja::DType::ALL.iter().map(|dtype| format!(" {dtype} ["))) {
        assert!(text.contains(&mark), "no program has `{mark}`");
    }
}

#[test]
fn shrinking_isolates_the_guilty_operation() {
    let guilty = |case: &Case| case.program.to_string().contains("(scan ");
    let flat = |case: &Case| !case.program.to_string().contains("(let (");
    let case = (0..).map(|seed| generate(seed..seed + 2)).find(|case| guilty(case) && flat(case)).unwrap();
    let small = case.shrink(1000, guilty).program.to_string();
    assert!(small.contains("(scan ") && small.lines().count() <= 4, "{small}");
}

/// A file's first line is a comment that holds the flags to run it with.
#[test]
fn saved_programs_give_the_reference_answer() {
    let builds = Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds");
    let files = Vec::from_iter(std::fs::read_dir("tests/programs").unwrap().map(|entry| entry.unwrap().path()));
    assert!(!files.is_empty());
    report(files.iter().flat_map(|path| [(path, "plan"), (path, "futhark"), (path, "native")]).filter_map(
        |(path, engine)| {
            let text = std::fs::read_to_string(path).unwrap();
            let mut flags = Vec::from_iter(text.lines().next().unwrap().trim_start_matches(';').split_whitespace());
            if let ("native", Some(at)) = (engine, flags.iter().position(|&flag| flag == "--backend")) {
                flags.drain(at..at + 2);
            }
            let mut eggja = std::process::Command::new(env!("CARGO_BIN_EXE_eggja"));
            eggja
                .arg("run")
                .arg(path)
                .args(["--verify", "--engine", engine])
                .args(flags)
                .env("EGGJA_CACHE_DIR", &builds);
            let output = eggja.output().unwrap();
            (!output.status.success()).then(|| format!("{engine}: {}", String::from_utf8_lossy(&output.stderr)))
        },
    ));
}
