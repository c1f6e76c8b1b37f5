//! The axes of a plot: a range that holds the data, and ticks at round values.

use crate::report::text::number;

/// About how many intervals a linear axis is cut into.
const INTERVALS: f64 = 5.0;
/// The most powers of ten that a logarithmic axis labels.
const DECADES: f64 = 7.0;
/// The least and greatest magnitudes between which a range and its margins stay finite and distinct.
const MAGNITUDES: (f64, f64) = (1e-150, 1e150);

/// What an axis shows, and how.
#[derive(Clone)]
pub(crate) struct Axis {
    pub(super) label: String,
    log: bool,
    format: fn(f64) -> String,
}

impl Axis {
    pub(crate) fn linear(label: &str) -> Self {
        Self { label: label.into(), log: false, format: number }
    }

    /// A logarithmic axis, which shows positive values only.
    pub(crate) fn log(label: &str) -> Self {
        Self { label: format!("{label} (log scale)"), log: true, format: number }
    }

    /// Writes the values with `format`, such as [`seconds`](crate::report::text::seconds).
    pub(crate) fn with_format(self, format: fn(f64) -> String) -> Self {
        Self { format, ..self }
    }

    pub(super) fn text(&self, value: f64) -> String {
        (self.format)(value)
    }

    pub(super) fn shows(&self, value: f64) -> bool {
        value.abs() <= MAGNITUDES.1 && (!self.log || value >= MAGNITUDES.0)
    }

    /// The scale that holds `values`, all of which the axis [`shows`](Self::shows).
    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> Scale {
        let values = values.map(|value| if self.log { value.log10() } else { value });
        let (low, high) =
            values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
        // Labels have three digits, so a narrower range would repeat them.
        let least = if self.log { 0.05 } else { 0.1 * low.abs().max(high.abs()) };
        let span = if least < MAGNITUDES.0 { 1.0 } else { least.max(high - low) };
        let margin = (1.12 * span - (high - low)) / 2.0;
        Scale { log: self.log, low: low - margin, high: high + margin }
    }
}

/// A range of values laid along a length. A logarithmic one holds the exponents.
pub(super) struct Scale {
    log: bool,
    low: f64,
    high: f64,
}

impl Scale {
    /// How far along `value` lies, from 0 to 1.
    pub(super) fn fraction(&self, value: f64) -> f64 {
        ((if self.log { value.log10() } else { value }) - self.low) / (self.high - self.low)
    }

    pub(super) fn ends(&self) -> (f64, f64) {
        if self.log { (10f64.powf(self.low), 10f64.powf(self.high)) } else { (self.low, self.high) }
    }

    pub(super) fn ticks(&self) -> Vec<f64> {
        let ((low, high), span) = (self.ends(), self.high - self.low);
        if !self.log || span < 1.0 {
            let rough = (high - low) / INTERVALS;
            let unit = 10f64.powf(rough.log10().floor());
            let step = unit * [1.0, 2.0, 5.0].into_iter().find(|step| step * unit * 1.4 >= rough).unwrap_or(10.0);
            return ((low / step).ceil() as i64..=(high / step).floor() as i64).map(|at| at as f64 * step).collect();
        }
        let multiples: &[f64] = if span <= 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        (self.low.floor() as i32..=self.high.ceil() as i32)
            .step_by((span / DECADES).ceil() as usize)
            .flat_map(|exponent| multiples.iter().map(move |multiple| multiple * 10f64.powi(exponent)))
            .filter(|tick| (low..=high).contains(tick))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_gets_a_few_distinct_labels() {
        let ranges = [(0.0, 0.0), (5.0, 5.0), (-3.0, 9.0), (1e-6, 1.001e-6), (1e-9, 1e9), (2.0, 30.0), (1e-150, 1e150)];
        for axis in [Axis::linear(""), Axis::log("")] {
            for (low, high) in ranges.into_iter().filter(|&(low, _)| axis.shows(low)) {
                let scale = axis.fit([low, high].into_iter());
                let labels: Vec<_> = scale.ticks().into_iter().map(|tick| axis.text(tick)).collect();
                assert!((2..=9).contains(&labels.len()), "{low}..{high}: {labels:?}");
                assert!(labels.windows(2).all(|pair| pair[0] != pair[1]), "{low}..{high}: {labels:?}");
                assert!(scale.fraction(low) > 0.0 && scale.fraction(high) < 1.0);
            }
        }
    }
}
