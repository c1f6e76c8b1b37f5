//! Hashes the crate's source, so that a build cached by one Eggja is never taken for another's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fs, io};

/// All that decides what a model is built into. A package may have no lock file.
const ROOTS: [&str; 4] = ["src", "rules", "Cargo.toml", "Cargo.lock"];

fn main() -> io::Result<()> {
    let mut paths: Vec<PathBuf> = ROOTS.iter().map(PathBuf::from).filter(|root| root.exists()).collect();
    for root in &paths {
        println!("cargo::rerun-if-changed={}", root.display());
    }
    let mut hasher = DefaultHasher::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
            paths.sort();
        } else if path.is_file() {
            (&path, fs::read(&path)?).hash(&mut hasher);
        }
    }
    println!("cargo::rustc-env=EGGJA_SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
