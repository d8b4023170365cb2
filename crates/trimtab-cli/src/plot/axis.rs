//! An axis's range and its labelled ticks, for values of any size.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};

/// About the most ticks on an axis.
const TICKS: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Scale {
    #[default]
    Linear,
    /// Linear, with ticks at whole numbers only.
    Counting,
    /// Linear near 0 and logarithmic beyond 1.
    Compressed,
    /// The places 0, 1, 2, ... under these names.
    Named(Vec<String>),
}

#[derive(Clone)]
pub struct Axis {
    compressed: bool,
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Covers one or more values, with a margin.
    pub fn covering(scale: &Scale, values: impl Iterator<Item = f64>) -> Self {
        let compressed = *scale == Scale::Compressed;
        let places = values.map(|value| if compressed { value.asinh() } else { value });
        let (low, high) = places.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)));
        // A spread that is only rounding is drawn as flat.
        let flat = high - low <= 1e-9 * high.abs() + 1e-200;
        let margin = if flat { (0.1 * high.abs()).max(0.5) } else { 0.03 * (high - low) };
        let value = |place: f64| if compressed { place.sinh().min(f64::MAX) } else { place };
        let range = value(low - margin)..value(high + margin);
        let mut ticks = match scale {
            Scale::Linear => even(&range, 0.0),
            Scale::Counting => even(&range, 1.0),
            Scale::Compressed => decades(range.end),
            Scale::Named(names) => {
                // Counted from the end, so that the last name is shown.
                let named = names.iter().enumerate().rev().step_by(names.len().div_ceil(TICKS - 2).max(1));
                named.map(|(place, name)| (place as f64, name.clone())).collect()
            }
        };
        ticks.retain(|(tick, _)| range.contains(tick));
        Self { compressed, range, ticks }
    }

    pub fn label(&self, value: f64) -> String {
        self.ticks.iter().find(|(tick, _)| *tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }

    /// The pixels that the labels and the title of a vertical axis take.
    pub fn width(&self) -> i32 {
        38 + 8 * self.ticks.iter().map(|(_, label)| label.len()).max().unwrap_or(0) as i32
    }
}

/// Ticks at multiples of 1, 2 or 5 times a power of ten, at least `finest` apart.
fn even(range: &Range<f64>, finest: f64) -> Vec<(f64, String)> {
    let least = ((range.end - range.start) / TICKS as f64).max(finest);
    let power = least.log10().floor() as i32;
    let digit = [1, 2, 5].into_iter().find(|&digit| f64::from(digit) * 10_f64.powi(power) >= least).unwrap_or(10);
    let step = f64::from(digit) * 10_f64.powi(power);
    let tick = |multiple: i64| {
        // Parsing gives the float that prints as this decimal, which a product does not.
        let value: f64 = format!("{}e{power}", multiple * i64::from(digit)).parse().expect("a number");
        (value, if multiple == 0 || (-6..6).contains(&power) { value.to_string() } else { format!("{value:e}") })
    };
    ((range.start / step).ceil() as i64..=(range.end / step).floor() as i64).map(tick).collect()
}

fn decades(end: f64) -> Vec<(f64, String)> {
    let digits: &[f64] = if end < 2000.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let values = (0..12).flat_map(|power| digits.iter().map(move |digit| digit * 10_f64.powi(power)));
    values.chain([0.0]).map(|value| (value, value.to_string())).collect()
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let [value, low, high] =
            [*value, self.range.start, self.range.end].map(|value| if self.compressed { value.asinh() } else { value });
        first + (f64::from(last - first) * ((value - low) / (high - low))).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().filter(|_| hint.max_num_points() > 0).map(|(tick, _)| *tick).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_for_values_of_any_size() {
        let labels = |scale, values: [f64; 2]| {
            let ticks = Axis::covering(&scale, values.into_iter()).ticks;
            ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(Scale::Linear, [-0.1, 0.42]), "-0.1 0 0.1 0.2 0.3 0.4");
        assert_eq!(labels(Scale::Linear, [0.0, 1e100]), "0 2e99 4e99 6e99 8e99 1e100");
        assert_eq!(labels(Scale::Linear, [1e-12, 2e-12]), "1e-12 1.2e-12 1.4e-12 1.6e-12 1.8e-12 2e-12");
        assert_eq!(labels(Scale::Linear, [1.0, 1.0 + 1e-15]), "0.6 0.8 1 1.2 1.4");
        assert_eq!(labels(Scale::Counting, [1.0, 2.0]), "1 2");
        assert_eq!(labels(Scale::Compressed, [1.0, 20.0]), "1 2 5 10 20");
    }
}
