//! The keys under which whole builds are cached. Making one starts no process, and parses nothing.

use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;

use xxhash_rust::xxh3::Xxh3;

use super::SessionOptions;
use crate::run::{cache, compiler, processor};

/// A hash of the crate's source and stock rules, from `build.rs`.
pub(super) const THIS_EGGJA: &str = env!("EGGJA_SOURCE_HASH");
/// How much of a file is hashed at a time: little enough to stay in a core's cache.
const CHUNK_BYTES: usize = 1 << 16;

/// A hash of all that `reader` holds.
pub(super) fn content(mut reader: impl Read) -> io::Result<u128> {
    let (mut hash, mut chunk) = (Xxh3::new(), vec![0; CHUNK_BYTES]);
    while let count @ 1.. = reader.read(&mut chunk)? {
        hash.update(&chunk[..count]);
    }
    Ok(hash.digest128())
}

/// A digest of all that decides a build, but for the model and its inputs. There is none where the options hold
/// the caller's own code, which cannot be compared, or where the processor cannot be told without a compiler.
pub(super) fn settings(options: &SessionOptions) -> Option<String> {
    let mut plain = options.optimizer.clone();
    if plain.cost.is_some() || plain.rules.has_own_functions() {
        return None;
    }
    (plain.cancel, plain.progress) = Default::default();
    // The folder changes whenever tuning keeps a choice, which may be for this model.
    let tuned = plain.tuned.take().and_then(|folder| fs::metadata(folder).ok()?.modified().ok());
    let described = format!("{plain:?} {:?} {} {tuned:?}", plain.target().ok()?, processor()?);
    let mut parts = vec![THIS_EGGJA, &described];
    // A rule may use anything that its file defines.
    parts.extend(plain.rules.iter().map(|rule| &*rule.0.file.1));
    parts.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let compiler = compiler_files(options.c_compiler.as_deref());
    Some(cache::digest(&Vec::from_iter(parts.into_iter().chain([&*compiler]).map(str::as_bytes))))
}

/// The words of the compiler's command, with the size and the time of change of each that is a file.
/// Asking the compiler itself would take longer than opening a small model does.
fn compiler_files(command: Option<&str>) -> String {
    let words: Vec<String> = match command {
        Some(command) => shlex::split(command).unwrap_or_default().into_iter().chain([command.into()]).collect(),
        None => compiler::CANDIDATES.iter().flat_map(|command| command.split(' ')).map(String::from).collect(),
    };
    let describe = |word: String| {
        let file = fs::metadata(which::which(&word).unwrap_or_else(|_| PathBuf::from(&word))).ok();
        format!("{word} {:?}\n", file.filter(fs::Metadata::is_file).map(|file| (file.len(), file.modified().ok())))
    };
    words.into_iter().map(describe).collect()
}
