//! Typical times, and rank correlation.

use std::time::Duration;

/// The tick of Futhark's clock, in nanoseconds.
const TICK: f64 = 1000.0;

/// The median time in nanoseconds, made finer than the clock by averaging the times within a tick of it.
pub(super) fn typical(times: &[Duration]) -> Option<f64> {
    let times: Vec<f64> = times.iter().map(|time| time.as_nanos() as f64).collect();
    let middle = median(&times)?;
    mean(times.into_iter().filter(|time| (time - middle).abs() <= TICK)).map(|time| time.max(1.0))
}

/// The middle value, or the higher of the two.
pub(super) fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// Each value's rank less the mean rank. Equal values share the mean of theirs.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| (rank(value) as f64 - values.len() as f64) / 2.0).collect()
}

/// Spearman's rank correlation. It is 0 if either side is all ties, and there is none for one pair.
pub(super) fn spearman(a: &[f64], b: &[f64]) -> Option<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (a, b) = (centred_ranks(a), centred_ranks(b));
    let scale = (dot(&a, &a) * dot(&b, &b)).sqrt();
    (a.len() > 1).then(|| if scale > 0.0 { dot(&a, &b) / scale } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_correlation_ignores_scale_and_shares_ties() {
        assert_eq!(spearman(&[1.0, 2.0, 300.0], &[5.0, 6.0, 7.0]), Some(1.0));
        assert_eq!(spearman(&[1.0, 2.0, 300.0], &[7.0, 6.0, 5.0]), Some(-1.0));
        assert_eq!(spearman(&[1.0, 2.0, 3.0, 4.0], &[1.0, 3.0, 2.0, 4.0]), Some(0.8));
        assert_eq!(spearman(&[1.0, 1.0, 2.0], &[1.0, 2.0, 3.0]), Some(1.5 / 3f64.sqrt()));
        assert_eq!(spearman(&[4.0, 4.0], &[1.0, 2.0]), Some(0.0));
        assert_eq!(spearman(&[1.0], &[1.0]), None);
    }

    #[test]
    fn a_typical_time_is_finer_than_the_clock_and_ignores_a_stall() {
        assert_eq!(typical(&[0, 1, 0, 0, 900].map(Duration::from_micros)), Some(250.0));
        assert_eq!(typical(&[500, 900, 520].map(Duration::from_micros)), Some(520_000.0));
        assert_eq!(typical(&[]), None);
    }
}
