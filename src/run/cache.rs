//! The cache of built programs.
//!
//! An entry is a folder named by its key, built out of sight and renamed into place, so processes
//! share the cache without locks. It holds its executable's digest, and a damaged one is rebuilt.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{Error, Result};

/// The executable's name in an entry.
pub(super) const PROGRAM: &str = "program";
const CHECKSUM: &str = "checksum";
/// Starts the name of everything that the cache makes, and so may delete.
const PREFIX: &str = "eggja-build-";
/// An entry unused for this long is deleted by the next build.
const MAX_IDLE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Where the environment says that caches go.
pub(super) fn default_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let base = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("EGGJA_CACHE_DIR").or_else(|| Some(base()?.join("eggja")))
}

/// A hash of the parts and their boundaries, in hexadecimal.
pub(super) fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A folder that holds a built program.
#[derive(Debug)]
pub(super) enum Entry {
    Found(PathBuf),
    Built(PathBuf),
    /// Built where the cache could not take it, and deleted on drop.
    Private(TempDir),
}

impl Entry {
    pub fn program(&self) -> PathBuf {
        match self {
            Self::Found(folder) | Self::Built(folder) => folder.join(PROGRAM),
            Self::Private(folder) => folder.path().join(PROGRAM),
        }
    }
}

/// The entry under `key` in `cache`. If there is none, `build` writes [`PROGRAM`] into the folder it is given.
pub(super) fn get(cache: Option<&Path>, key: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<Entry> {
    let cache = cache.and_then(|cache| std::path::absolute(cache).ok());
    let home = cache.as_ref().map(|cache| cache.join(format!("{PREFIX}{key}")));
    if let Some(home) = home.as_ref().filter(|home| is_whole(home)) {
        // A cache that cannot be written still serves.
        let _ = File::open(home).and_then(|folder| folder.set_modified(SystemTime::now()));
        return Ok(Entry::Found(home.clone()));
    }
    let mut named = tempfile::Builder::new();
    named.prefix(PREFIX);
    let shared = cache.as_ref().and_then(|cache| fs::create_dir_all(cache).and_then(|()| named.tempdir_in(cache)).ok());
    let work = shared.map_or_else(|| named.tempdir(), Ok).map_err(|error| Error::io(&std::env::temp_dir(), &error))?;
    build(work.path())?;
    if let (Some(cache), Some(home)) = (cache, home)
        && publish(work.path(), &home).is_ok()
    {
        prune(&cache);
        return Ok(Entry::Built(home));
    }
    Ok(Entry::Private(work))
}

fn checksum(folder: &Path) -> std::io::Result<String> {
    Ok(digest(&[&fs::read(folder.join(PROGRAM))?]))
}

fn is_whole(entry: &Path) -> bool {
    fs::read_to_string(entry.join(CHECKSUM)).is_ok_and(|kept| checksum(entry).is_ok_and(|now| now == kept))
}

/// Fails if another process got there first, since a folder is never renamed over one with files.
fn publish(work: &Path, home: &Path) -> std::io::Result<()> {
    fs::write(work.join(CHECKSUM), checksum(work)?)?;
    let _ = fs::remove_file(work.join(PROGRAM).with_extension("c"));
    if home.exists() && !is_whole(home) {
        fs::remove_dir_all(home)?;
    }
    fs::rename(work, home)
}

fn prune(cache: &Path) {
    for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && idle().is_some_and(|idle| idle > MAX_IDLE) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(cache: &Path, key: &str) -> Entry {
        let build = |folder: &Path| fs::write(folder.join(PROGRAM), key).map_err(|error| Error::io(folder, &error));
        let entry = get(Some(cache), key, build).unwrap();
        assert_eq!(fs::read_to_string(entry.program()).unwrap(), key);
        entry
    }

    #[test]
    fn an_entry_is_built_once_unless_it_is_damaged() {
        let cache = tempfile::tempdir().unwrap();
        assert!(matches!(fetch(cache.path(), "a"), Entry::Built(_)));
        assert!(matches!(fetch(cache.path(), "a"), Entry::Found(_)));
        fs::write(fetch(cache.path(), "a").program(), "").unwrap();
        assert!(matches!(fetch(cache.path(), "a"), Entry::Built(_)));
    }

    #[test]
    fn a_cache_that_cannot_be_made_is_done_without() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(matches!(fetch(&file.path().join("cache"), "a"), Entry::Private(_)));
    }

    #[test]
    fn only_idle_entries_are_pruned() {
        let cache = tempfile::tempdir().unwrap();
        let (idle, recent) = (fetch(cache.path(), "a").program(), fetch(cache.path(), "b").program());
        let foreign = cache.path().join("notes");
        fs::create_dir(&foreign).unwrap();
        for folder in [idle.parent().unwrap(), &foreign] {
            File::open(folder).unwrap().set_modified(SystemTime::now() - 2 * MAX_IDLE).unwrap();
        }
        fetch(cache.path(), "c");
        assert!(!idle.exists() && recent.exists() && foreign.exists());
    }
}
