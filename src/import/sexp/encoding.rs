//! A file's bytes as text.

use crate::Result;
use crate::error::bail;

/// Reads UTF-8, or UTF-16 with a byte-order mark, which is what Windows PowerShell's `>` writes.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = 1 + text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER).filter(|&c| c == '\n').count();
        bail!(Invalid, "line {line} is not {} text; save the file as UTF-8", encoding.name());
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf16_is_read_and_latin1_is_refused_by_line() {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(decode(&Vec::from_iter("\u{feff}(é 𝛼)".encode_utf16().flat_map(bytes))).unwrap(), "(é 𝛼)");
        }
        assert!(decode(b"a\n\xe9").unwrap_err().to_string().starts_with("line 2 "));
    }
}
