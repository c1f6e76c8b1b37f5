//! Tuning: what it keeps, who uses that, and what a run that is cut short leaves.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use eggja::cost::{CostModel, KernelInfo};
use eggja::experiment::Bench;
use eggja::import::{self, LoadOptions, text};
use eggja::session::{LibraryOptions, write_c_library};
use eggja::{ErrorKind, Options, Program, Session, SessionOptions, mismatch};
use serde_json::{Value, json};

const ROWS: &str = "(input x f32 [rows 96]) (let e (exp x)) (output y (div e (reduce sum [1] e :keep true)))";
const LONG: Duration = Duration::from_secs(3600);

/// Ties every kernel, so that there is much to try.
struct Flat;

impl CostModel for Flat {
    fn name(&self) -> &str {
        "flat"
    }

    fn cost(&self, _: &KernelInfo<'_>) -> f64 {
        1.0
    }
}

fn program(rows: &str) -> Program {
    text::parse(&format!("(dim rows {rows}) {ROWS}"), "test.eggja", &LoadOptions::default()).unwrap()
}

fn in_cache(cache: &Path) -> SessionOptions {
    let mut session = SessionOptions::default();
    session.cache = Some(cache.into());
    session
}

fn record(cache: &Path) -> (PathBuf, Value) {
    let [file] = &Vec::from_iter(fs::read_dir(cache.join("tuned")).unwrap().map(|file| file.unwrap().path()))[..]
    else {
        panic!("there is one record")
    };
    (file.clone(), serde_json::from_slice(&fs::read(file).unwrap()).unwrap())
}

/// Tunes until one batch of trials has been timed, and is cancelled while it chooses the next.
fn interrupted(session: &SessionOptions, program: &Program) {
    let mut options = session.optimizer.clone();
    options.cancel = Arc::default();
    let (cancel, timing) = (options.cancel.clone(), AtomicUsize::new(0));
    let bench = Bench::native(session).unwrap().progress(move |step| {
        if step == "choosing plans" && timing.load(Ordering::Relaxed) > 0 {
            cancel.store(true, Ordering::Relaxed);
        }
        timing.fetch_add(usize::from(step.starts_with("timing kernels")), Ordering::Relaxed);
    });
    assert_eq!(bench.tune(program, None, &options, LONG).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn an_interrupted_run_goes_on_and_sessions_and_builds_use_what_is_kept() {
    let (cache, program) = (tempfile::tempdir().unwrap(), program("128"));
    let mut session = in_cache(cache.path());
    session.optimizer.cost = Some(Arc::new(Flat));
    interrupted(&session, &program);
    let first = record(cache.path()).1["times"].as_object().unwrap().clone();
    interrupted(&session, &program);
    let (file, mut second) = record(cache.path());
    let times = second["times"].as_object().unwrap();
    assert!(times.len() > first.len() && first.iter().all(|(kernel, own)| times[kernel][0] == own[0]), "{second}");

    // Which plan wins depends on the machine, so each that was tried is made the winner in turn.
    let (inputs, folder) = (import::draw_inputs(&program, 0).unwrap(), tempfile::tempdir().unwrap());
    let launches = |session: &SessionOptions| {
        let session = Session::from_program(&program, session).unwrap();
        assert_eq!(mismatch(&crate::native::run(&session, &inputs).unwrap(), &program.run(&inputs).unwrap()), None);
        let mut call = session.call();
        call.input("x", inputs[0].ty().clone(), inputs[0].bytes()).unwrap();
        Vec::from_iter(call.profile().unwrap().1.iter().map(|launch| launch.items))
    };
    fs::write(&file, "{\"times\": 3").unwrap();
    let untuned = launches(&session);
    let tried = second["tried"][0].as_array().unwrap().clone();
    let differs = tried.iter().any(|chosen| {
        second["choice"] = json!([[chosen]]);
        fs::write(&file, second.to_string()).unwrap();
        launches(&session) != untuned
    });
    assert!(differs, "{second}");
    let mut library = LibraryOptions::default();
    library.cache = Some(cache.path().into());
    assert!(write_c_library(&program, &session.optimizer, &library, folder.path()).unwrap().tuned);
    assert!(!eggja::optimize(&program, &session.optimizer).unwrap().report().tuned);
}

#[test]
fn a_limit_of_nothing_ends_at_once_for_each_schedule_of_a_range() {
    let cache = tempfile::tempdir().unwrap();
    let bench = Bench::native(&in_cache(cache.path())).unwrap();
    let found = bench.tune(&program("1..64"), None, &Options::default(), Duration::ZERO).unwrap();
    assert_eq!(found[0].bounds, [("rows".into(), 64)]);
    assert!(found.len() > 1 && found.iter().all(|tuning| !tuning.is_complete && tuning.speedup.is_none()));
}

#[test]
fn the_command_times_every_near_tie_of_a_small_program() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.eggja"), "(dim n 1..2) (input x f32 [n 8]) (output y (exp x))").unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_eggja"));
    command
        .args(["tune", "p.eggja", "--time-limit", "3600"])
        .current_dir(&folder)
        .env("EGGJA_CACHE_DIR", folder.path());
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && said.starts_with("Up to n=2: Timed ") && !said.contains("time limit"), "{said}");
}
