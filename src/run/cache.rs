//! The cache of builds.
//!
//! An entry is a folder named by its key, built out of sight and renamed into place, so processes
//! share the cache without locks. It holds a checksum of its files, and a damaged one is rebuilt.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::Xxh3;

use super::process::ScratchFolder;
use crate::{Error, ErrorKind, Result};

/// The name of an entry's main file: the executable, or whatever else was built.
pub(crate) const PROGRAM: &str = "program";
const CHECKSUM: &str = "checksum";
/// Starts the name of everything that the cache makes, and so may delete.
pub(crate) const PREFIX: &str = "eggja-build-";
/// An entry unused for this long is deleted by a later build.
const MAX_IDLE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// A file whose time of change is that of the last pruning.
const PRUNED: &str = "eggja-pruned";
/// Pruning looks at every entry, and one network may add hundreds, so it is done this seldom.
const PRUNE_EVERY: Duration = Duration::from_secs(60 * 60);
/// How the C library words the errors of a full disk, which compilers pass on.
const DISK_FULL: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
/// How much of a file is read at a time for its checksum: little enough to stay in a core's cache.
const CHUNK_BYTES: usize = 1 << 16;

/// Where the environment says that caches go.
pub(crate) fn default_folder() -> Option<PathBuf> {
    match std::env::var_os("EGGJA_CACHE_DIR") {
        Some(folder) if !folder.is_empty() => Some(folder.into()),
        _ => Some(dirs::cache_dir()?.join("eggja")),
    }
}

/// A hash of the parts and their boundaries, in hexadecimal.
pub(crate) fn digest(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A folder that holds a build.
#[derive(Debug)]
pub(crate) enum Entry {
    Found(PathBuf),
    Built(PathBuf),
    /// Built where the cache could not take it, and deleted on drop.
    Private(ScratchFolder),
}

impl Entry {
    pub fn folder(&self) -> &Path {
        match self {
            Self::Found(folder) | Self::Built(folder) => folder,
            Self::Private(folder) => folder.path(),
        }
    }

    pub fn program(&self) -> PathBuf {
        self.folder().join(PROGRAM)
    }
}

/// The entry under `key` in `cache`, if it is there and whole.
pub(crate) fn find(cache: Option<&Path>, key: &str) -> Option<Entry> {
    let home = home(&std::path::absolute(cache?).ok()?, key);
    if !is_whole(&home) {
        return None;
    }
    // A cache that cannot be written still serves.
    let _ = File::open(&home).and_then(|folder| folder.set_modified(SystemTime::now()));
    Some(Entry::Found(home))
}

/// The entry under `key` in `cache`. If there is none, `build` is given an empty folder, and the files
/// that it leaves there become the entry. A cache that cannot be written is done without, unless it is full.
pub(crate) fn get(cache: Option<&Path>, key: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<Entry> {
    if let Some(entry) = find(cache, key) {
        return Ok(entry);
    }
    if let Some(cache) = cache.and_then(|cache| std::path::absolute(cache).ok()) {
        match fs::create_dir_all(&cache).and_then(|()| ScratchFolder::new_in(&cache, PREFIX)) {
            Ok(work) => return build_in_cache(&cache, key, work, build),
            Err(error) if says_disk_is_full(&error) => return Err(disk_is_full(&cache)),
            Err(_) => {}
        }
    }
    let work = ScratchFolder::new()?;
    build(work.path())?;
    Ok(Entry::Private(work))
}

fn build_in_cache(
    cache: &Path,
    key: &str,
    work: ScratchFolder,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<Entry> {
    if let Err(error) = build(work.path()) {
        // A tool may crash on a full disk without saying why.
        let still_full =
            fs::write(work.path().join(CHECKSUM), [1; CHUNK_BYTES]).is_err_and(|why| says_disk_is_full(&why));
        return Err(if still_full || says_disk_is_full(&error) { disk_is_full(cache) } else { error });
    }
    let home = home(cache, key);
    match publish(work.path(), &home) {
        Ok(()) => {
            prune(cache);
            Ok(Entry::Built(home))
        }
        Err(error) if says_disk_is_full(&error) => Err(disk_is_full(cache)),
        Err(_) => Ok(Entry::Private(work)),
    }
}

fn home(cache: &Path, key: &str) -> PathBuf {
    cache.join(format!("{PREFIX}{key}"))
}

fn says_disk_is_full(error: &dyn std::error::Error) -> bool {
    let message = error.to_string();
    DISK_FULL.iter().any(|words| message.contains(words))
}

fn disk_is_full(cache: &Path) -> Error {
    let help = "free some space, delete that folder, or set EGGJA_CACHE_DIR to a folder on another disk";
    Error::new(ErrorKind::Io, format!("{}: the disk that holds the build cache is full; {help}", cache.display()))
}

/// A checksum of the names and contents of the files in `folder`.
fn checksum(folder: &Path) -> io::Result<String> {
    let mut names = fs::read_dir(folder)?.map(|file| Ok(file?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != CHECKSUM && folder.join(name).is_file());
    names.sort_unstable();
    let (mut hash, mut chunk) = (Xxh3::new(), vec![0; CHUNK_BYTES]);
    for name in names {
        let mut file = File::open(folder.join(&name))?;
        hash.update(name.as_encoded_bytes());
        hash.update(&file.metadata()?.len().to_le_bytes());
        while let count @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..count]);
        }
    }
    Ok(format!("{:032x}", hash.digest128()))
}

fn is_whole(entry: &Path) -> bool {
    fs::read_to_string(entry.join(CHECKSUM)).is_ok_and(|kept| checksum(entry).is_ok_and(|now| now == kept))
}

/// Fails if another process got there first, since a folder is never renamed over one with files.
fn publish(work: &Path, home: &Path) -> io::Result<()> {
    fs::write(work.join(CHECKSUM), checksum(work)?)?;
    if home.exists() && !is_whole(home) {
        fs::remove_dir_all(home)?;
    }
    fs::rename(work, home)
}

/// Deletes the entries that have long been idle.
fn prune(cache: &Path) {
    let idle = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    if idle(&cache.join(PRUNED)).is_some_and(|idle| idle < PRUNE_EVERY) {
        return;
    }
    let _ = fs::write(cache.join(PRUNED), "\n");
    for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
        let ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if ours && idle(&entry.path()).is_some_and(|idle| idle > MAX_IDLE) {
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
    fn a_full_disk_is_named_and_nothing_is_kept() {
        let cache = tempfile::tempdir().unwrap();
        let said = "ld: final link failed: No space left on device";
        let error = get(Some(cache.path()), "a", |_| Err(Error::new(ErrorKind::Toolchain, said))).unwrap_err();
        assert!(error.to_string().starts_with(&format!("{}: the disk that holds", cache.path().display())), "{error}");
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }

    #[test]
    fn only_idle_entries_are_pruned() {
        let cache = tempfile::tempdir().unwrap();
        let (idle, recent) = (fetch(cache.path(), "a").program(), fetch(cache.path(), "b").program());
        let foreign = cache.path().join("notes");
        fs::create_dir(&foreign).unwrap();
        for folder in [idle.parent().unwrap(), &foreign, &cache.path().join(PRUNED)] {
            File::open(folder).unwrap().set_modified(SystemTime::now() - 2 * MAX_IDLE).unwrap();
        }
        fetch(cache.path(), "c");
        assert!(!idle.exists() && recent.exists() && foreign.exists());
    }
}
