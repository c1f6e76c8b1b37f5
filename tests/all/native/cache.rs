//! When a session takes a build from the cache, and when it must not.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eggja::rules::Sort;
use eggja::{ErrorKind, Observer, Session, SessionOptions, Strategy};

use super::{refused, run};
use crate::onnx::model::{external_model, floats};

/// Whether opening the model at `path` ran the optimizer, and its answer for `[10, 20]`.
fn open(path: &Path, options: &SessionOptions) -> (bool, Vec<f64>) {
    let (mut options, optimized) = (options.clone(), Arc::new(AtomicBool::new(false)));
    let seen = optimized.clone();
    options.optimizer.progress = Some(Observer::new(move |_| seen.store(true, Ordering::Relaxed)));
    let outputs = run(&Session::open(path, &options).unwrap(), &[floats(&[10.0, 20.0])]).unwrap();
    (optimized.load(Ordering::Relaxed), outputs[0].to_f64())
}

fn cached_in(folder: &Path) -> SessionOptions {
    let mut options = SessionOptions::default();
    options.cache = Some(folder.join("cache"));
    options
}

#[test]
fn a_build_is_found_again_until_anything_that_made_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, options) = (external_model(&[("location", "w.bin")]).save(folder.path()), cached_in(folder.path()));
    fs::write(folder.path().join("w.bin"), floats(&[1.0, 2.0]).bytes()).unwrap();
    assert_eq!(open(&path, &options), (true, vec![11.0, 22.0]));
    assert_eq!(open(&path, &options), (false, vec![11.0, 22.0]));
    fs::write(folder.path().join("w.bin"), floats(&[3.0, 4.0]).bytes()).unwrap();
    assert_eq!(open(&path, &options), (true, vec![13.0, 24.0]));

    let changes: [fn(&mut SessionOptions); 5] = [
        |options| options.optimizer.strategy = Strategy::Eager,
        |options| options.load.donations = vec!["x".into()],
        |options| options.c_compiler = Some("gcc".into()),
        |options| {
            options.optimizer.rules.add_text("a", r#"(rule mine :exact "A." (mul ?x 2) => (add ?x ?x))"#).unwrap()
        },
        |options| {
            options.optimizer.rules.add_text("a", r#"(rule mine :exact "A." (add ?x ?x) => (mul ?x 2))"#).unwrap()
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut changed = options.clone();
        change(&mut changed);
        assert_eq!([open(&path, &changed).0, open(&path, &changed).0], [true, false], "change {number}");
    }

    // The caller's own code cannot be compared with what made a cached build.
    let (mut guarded, mut costed) = (options.clone(), options.clone());
    guarded.optimizer.rules.add_guard("never", &[Sort::Tensor], |_| false).unwrap();
    costed.optimizer.cost = Some(Arc::new(eggja::cost::Kernels::default()));
    assert!([&guarded, &guarded, &costed, &costed].iter().all(|options| open(&path, options).0));
}

#[test]
fn a_damaged_or_missing_cache_costs_only_time() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut options) = (folder.path().join("p.eggja"), cached_in(folder.path()));
    fs::write(&path, r#"(input x f32 [2]) (weight w f32 [2] (file "w.npy")) (output y (mul x w))"#).unwrap();
    for w in [1.0, 2.0] {
        eggja::import::write_npy(folder.path().join("w.npy"), &floats(&[w, 3.0])).unwrap();
        assert_eq!(open(&path, &options), (true, vec![10.0 * f64::from(w), 60.0]));
    }
    for name in ["model.weights", "model.so"] {
        let files = fs::read_dir(folder.path().join("cache")).unwrap().map(|entry| entry.unwrap().path().join(name));
        for file in files.filter(|file| file.exists()) {
            fs::write(&file, vec![0; fs::read(&file).unwrap().len()]).unwrap();
        }
        assert_eq!(open(&path, &options), (true, vec![20.0, 60.0]), "{name}");
    }
    options.cache = None;
    assert_eq!(open(&path, &options), (true, vec![20.0, 60.0]));
}

#[test]
fn a_file_that_changes_under_a_session_is_not_built_from() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.eggja");
    fs::write(&path, "(input x f32 [n]) (output y (neg x))").unwrap();
    let session = Session::open(&path, &cached_in(folder.path())).unwrap();
    fs::write(&path, "(input x f32 [n]) (output y (abs x))").unwrap();
    refused(run(&session, &[floats(&[1.0])]), "p.eggja: the file has changed since the session opened it");
}

#[test]
fn a_missing_compiler_is_named() {
    let mut options = super::options();
    options.c_compiler = Some("no-such-compiler".into());
    let error = refused(Session::open("examples/softmax.eggja", &options), "`no-such-compiler` is not on PATH");
    assert_eq!(error.kind(), ErrorKind::Toolchain);
}
