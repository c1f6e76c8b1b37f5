//! Figures and names, written for people.

use std::borrow::Cow;

/// `value` to three significant digits, or whole up to a million.
pub(crate) fn number(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return (value + 0.0).to_string();
    }
    let trim = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    let exponent = value.abs().log10().floor() as i32;
    match exponent {
        2..=5 => format!("{value:.0}"),
        -3..=1 => trim(&format!("{value:.*}", (2 - exponent) as usize)),
        _ => {
            let text = format!("{value:.2e}");
            text.split_once('e').map_or_else(|| text.clone(), |(digits, power)| format!("{}e{power}", trim(digits)))
        }
    }
}

/// A size, in the largest binary unit that leaves it at least 1.
pub(crate) fn bytes(value: f64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)].map(|(unit, bits)| (unit, 2f64.powi(bits)));
    let (unit, size) = units.into_iter().find(|&(_, size)| value.abs() >= size).unwrap_or(("B", 1.0));
    format!("{} {unit}", number(value / size))
}

/// A time in seconds, in the largest unit that leaves it at least 1.
pub(crate) fn seconds(value: f64) -> String {
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)];
    let fits = |&(_, size): &(&str, f64)| value == 0.0 || value.abs() >= size * 0.9995;
    let (unit, size) = units.into_iter().find(fits).unwrap_or(("ns", 1e-9));
    format!("{} {unit}", number(value / size))
}

/// `text` with the characters that would steer a terminal, break a line or reorder it written as escapes.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    let written =
        |character: char| if steers(character) { character.escape_default().to_string() } else { character.into() };
    text.chars().map(written).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let numbers = [-0.0, 0.30000000004, 99.99, 100.0, 123456.0, 2e-7, 1.234e9].map(number);
        assert_eq!(numbers, ["0", "0.3", "100", "100", "123456", "2e-7", "1.23e9"]);
        assert_eq!([0.0, 1023.0, 1536.0, 1048576.0].map(bytes), ["0 B", "1023 B", "1.5 KiB", "1 MiB"]);
        assert_eq!([0.0, 2.5e-8, 0.00099999, 12.0].map(seconds), ["0 s", "25 ns", "1 ms", "12 s"]);
    }

    #[test]
    fn steering_characters_are_spelled_out() {
        assert_eq!(printable("é\n\u{1b}[2J\u{202e}"), "é\\n\\u{1b}[2J\\u{202e}");
    }
}
