//! The JSON files that people write by hand: cost models and targets.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::sexp::decode;
use crate::error::ensure;
use crate::{Error, Result};

/// The text of the file at `path`, which holds a `kind` of thing.
pub(crate) fn read(path: &Path, kind: &str) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io(path, &cause).at(kind))?;
    decode(&bytes).map_err(|error| error.at(format_args!("{kind} `{}`", path.display())))
}

/// Reads an object whose `version` is at most `latest`. It may have a byte-order mark and comments.
pub(crate) fn parse<T: DeserializeOwned>(text: &str, latest: u32) -> Result<T> {
    let json = without_comments(text.trim_start_matches('\u{feff}'));
    ensure!(!json.trim_ascii().is_empty(), "the file is empty");
    let refuse = |cause: serde_json::Error| Error::invalid(cause.to_string());
    // A later version may differ in anything, so it is looked at first.
    let value = serde_json::from_slice::<Value>(&json).map_err(refuse)?;
    ensure!(value.is_object(), "it must be an object with a `version`");
    if let Some(version) = value["version"].as_u64() {
        let is_known = (1..=latest.into()).contains(&version);
        ensure!(is_known, "it has format version {version}; this Eggja reads 1 to {latest}");
    }
    serde_json::from_slice(&json).map_err(refuse)
}

/// `text` with its comments blanked, so that lines and columns stay where they were.
fn without_comments(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let (mut at, mut quoted) = (0, false);
    while at < bytes.len() {
        let comment = match bytes[at..] {
            [b'\\', ..] if quoted => {
                at += 1;
                None
            }
            [b'"', ..] => {
                quoted = !quoted;
                None
            }
            _ if quoted => None,
            [b'#', ..] | [b'/', b'/', ..] => Some(text[at..].find(['\n', '\r']).unwrap_or(text.len() - at)),
            [b'/', b'*', ..] => text[at + 2..].find("*/").map(|inside| inside + 4),
            _ => None,
        };
        bytes
            .iter_mut()
            .skip(at)
            .take(comment.unwrap_or(0))
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b' ');
        at += comment.unwrap_or(1);
    }
    bytes
}
