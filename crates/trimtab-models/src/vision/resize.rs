//! Resizing that gives PIL's bytes.
//!
//! An edited Grad-CAM map is so sensitive that one level in a few pixels moves it past its margin, and resizing in floats
//! rounds that many the other way. PIL's weights are fixed-point numbers, and it rounds to bytes after each axis.

use image::{Rgb, RgbImage};

/// The bits of a weight that lie after its point.
const FRACTION_BITS: u32 = 22;

#[derive(Debug, Clone, Copy)]
pub(super) enum Filter {
    Bilinear,
    /// Catmull-Rom.
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (Self::Bilinear, x) if x < 1.0 => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) if x < 2.0 => -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => 0.0,
        }
    }
}

/// The old pixels along one axis that make a new one.
struct Taps {
    first: u32,
    weights: Vec<i32>,
}

impl Taps {
    fn along(old: u32, new: u32, filter: Filter) -> Vec<Self> {
        let step = f64::from(old) / f64::from(new);
        // Shrinking widens the filter, so that it does not alias.
        let stretch = step.max(1.0);
        let taps = |place: u32| {
            let centre = (f64::from(place) + 0.5) * step;
            let [first, end] =
                [-1.0, 1.0].map(|side| ((centre + side * filter.radius() * stretch + 0.5) as u32).min(old));
            let weight = |source: u32| filter.weight((f64::from(source) - centre + 0.5) * stretch.recip());
            let total: f64 = (first..end).map(weight).sum();
            let fixed = |source: u32| (weight(source) / total * f64::from(1 << FRACTION_BITS)).round() as i32;
            Self { first, weights: (first..end).map(fixed).collect() }
        };
        (0..new).map(taps).collect()
    }

    fn blend(&self, pixel: impl Fn(u32) -> Rgb<u8>) -> Rgb<u8> {
        let mut sums = [1 << (FRACTION_BITS - 1); 3];
        for (source, weight) in (self.first..).zip(&self.weights) {
            sums.iter_mut().zip(pixel(source).0).for_each(|(sum, level)| *sum += weight * i32::from(level));
        }
        Rgb(sums.map(|sum| (sum >> FRACTION_BITS).clamp(0, 255) as u8))
    }
}

pub(super) fn resize(image: &RgbImage, width: u32, height: u32, filter: Filter) -> RgbImage {
    let columns = Taps::along(image.width(), width, filter);
    let narrowed = RgbImage::from_fn(width, image.height(), |x, y| columns[x as usize].blend(|x| image[(x, y)]));
    let rows = Taps::along(image.height(), height, filter);
    RgbImage::from_fn(width, height, |x, y| rows[y as usize].blend(|y| narrowed[(x, y)]))
}
