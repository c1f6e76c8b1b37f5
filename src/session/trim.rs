//! Keeps the cache within a size, by deleting the entries that were used longest ago.
//!
//! A process that has an entry loaded keeps it, since deleting a file does not end its mappings.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::run::cache::PREFIX;

/// Room for the weights of several language models.
const MOST_BYTES: u64 = 8 << 30;
/// An entry this recent may be a build in progress, or about to be loaded, and is left alone.
const LEAST_IDLE: Duration = Duration::from_secs(10 * 60);
/// Trimming looks at every entry, so it follows a small build only by chance: on average, once for this many bytes.
const BYTES_BETWEEN_TRIMS: usize = 64 << 20;
/// What a build is taken to add beyond its weights.
const CODE_BYTES: usize = 1 << 20;

/// Is called after a build with weights of this size.
pub(super) fn now_and_then(cache: &Path, weights_bytes: usize) {
    if fastrand::usize(..BYTES_BETWEEN_TRIMS) < weights_bytes + CODE_BYTES {
        trim(cache, MOST_BYTES);
    }
}

/// A cache that cannot be read or changed is left as it is.
fn trim(cache: &Path, most_bytes: u64) {
    let listed = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries = Vec::new();
    for entry in listed(cache).filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let used = entry.metadata().and_then(|about| about.modified()).unwrap_or_else(|_| SystemTime::now());
        let bytes: u64 = listed(&entry.path()).filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        entries.push((used, bytes, entry.path()));
    }
    entries.sort_by_key(|&(used, ..)| Reverse(used));
    let mut total = 0;
    for (used, bytes, path) in entries {
        total += bytes;
        if total > most_bytes && used.elapsed().is_ok_and(|idle| idle > LEAST_IDLE) {
            let _ = fs::remove_dir_all(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_used_longest_ago_go_first_and_recent_ones_stay() {
        let cache = tempfile::tempdir().unwrap();
        let add = |name: String, idle: u32| {
            let folder = cache.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("file"), [0; 100]).unwrap();
            fs::File::open(&folder).unwrap().set_modified(SystemTime::now() - idle * LEAST_IDLE).unwrap();
            folder
        };
        let (entries, foreign) = ([0, 2, 3].map(|idle| add(format!("{PREFIX}{idle}"), idle)), add("notes".into(), 9));
        trim(cache.path(), 250);
        assert_eq!(entries.each_ref().map(|entry| entry.exists()), [true, true, false]);
        trim(cache.path(), 0);
        assert_eq!(entries.each_ref().map(|entry| entry.exists()), [true, false, false]);
        assert!(foreign.exists());
    }
}
