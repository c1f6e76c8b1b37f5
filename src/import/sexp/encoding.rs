//! A file's bytes as text.

use crate::{Error, Result};

/// Reads UTF-8, or UTF-16 with a byte-order mark, which is what Windows PowerShell's `>` writes.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => {
            return str::from_utf8(bytes).map(String::from).map_err(|error| {
                let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
                Error::invalid(format!("line {line} is not UTF-8 text; save the file as UTF-8"))
            });
        }
    };
    let (pairs, odd) = rest.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| Error::invalid("this is broken UTF-16; save the file as UTF-8"))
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
