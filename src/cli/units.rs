//! Sizes and times, as people type and read them.

use std::time::Duration;

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

/// Reads `1000`, `64MiB`, `1.5 GiB`, `64M` (the same as `64MiB`) or `64MB` (in powers of 1,000).
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let refusal = || "expected a size such as 1000000, 64MiB or 1.5GB".to_owned();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (number, unit) = (number.trim().replace('_', ""), unit.trim().to_uppercase());
    let scale = PREFIXES.iter().zip(0..).find_map(|(prefix, power)| match unit.strip_prefix(prefix)? {
        "B" => Some(1000f64.powi(power)),
        "" => Some(1024f64.powi(power)),
        "I" | "IB" if power > 0 => Some(1024f64.powi(power)),
        _ => None,
    });
    let bytes = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    bytes.filter(|bytes| *bytes >= 0.0).map(|bytes| bytes as usize).ok_or_else(refusal)
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds, zero or more".into())
}

pub fn bytes(count: u64) -> String {
    match (count.max(1).ilog2() / 10).min(4) {
        0 => format!("{count} B"),
        power => format!("{:.1} {}iB", count as f64 / 1024f64.powi(power as i32), PREFIXES[power as usize]),
    }
}

/// `value` to at least three significant digits, without an exponent where that is short.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-4..1e12 => format!("{value:.*}", (2.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.2e}"),
    }
}

pub fn milliseconds(time: Duration) -> String {
    format!("{} ms", figure(time.as_secs_f64() * 1e3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_common_spelling() {
        for (text, size) in
            [("0", 0), ("1_000", 1000), ("12B", 12), ("64MiB", 64 << 20), ("64m", 64 << 20), ("1.5 kB", 1500)]
        {
            assert_eq!(parse_bytes(text), Ok(size));
        }
        for text in ["", "-1", "MiB", "64 miles", "1,5G", "nan", "1iB"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_are_short() {
        assert_eq!([0, 1023, 1536, 5 << 30].map(bytes), ["0 B", "1023 B", "1.5 KiB", "5.0 GiB"]);
        assert_eq!([0.012345, 12.345, 12345.6, 1e-9].map(figure), ["0.0123", "12.3", "12346", "1.00e-9"]);
    }
}
