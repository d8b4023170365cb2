//! How far apart suffixes lie.

use std::collections::{BTreeMap, BTreeSet};

use crate::terms::terms;

/// The Euclidean distance between each two of some points.
pub(super) struct Distances(pub(super) Vec<Vec<f64>>);

impl Distances {
    /// From the points' inner products.
    pub(super) fn of_products(products: Vec<Vec<f64>>) -> Self {
        let squares: Vec<_> = products.iter().enumerate().map(|(place, row)| row[place]).collect();
        let row = |(products, own): (Vec<f64>, &f64)| {
            products
                .iter()
                .zip(&squares)
                .map(|(product, other)| (own + other - 2.0 * product).max(0.0).sqrt())
                .collect()
        };
        Self(products.into_iter().zip(&squares).map(row).collect())
    }

    /// Of `N` texts, `n` hold a term. In each of them it weighs `ln(1 + N/n)`, and each text is scaled to unit length.
    pub(super) fn of_terms(texts: &[String]) -> Self {
        let mut holders: BTreeMap<String, BTreeSet<usize>> = BTreeMap::new();
        for (place, text) in texts.iter().enumerate() {
            terms(text).for_each(|term| _ = holders.entry(term).or_default().insert(place));
        }
        let mut products = vec![vec![0.0; texts.len()]; texts.len()];
        for places in holders.into_values().map(Vec::from_iter) {
            let weight = (texts.len() as f64 / places.len() as f64).ln_1p();
            for &row in &places {
                places.iter().for_each(|&column| products[row][column] += weight * weight);
            }
        }
        // A text without terms stays at the origin.
        let length = |(place, row): (usize, &Vec<f64>)| if row[place] > 0.0 { row[place].sqrt() } else { 1.0 };
        let lengths: Vec<_> = products.iter().enumerate().map(length).collect();
        for (row, own) in products.iter_mut().zip(&lengths) {
            row.iter_mut().zip(&lengths).for_each(|(product, other)| *product /= own * other);
        }
        Self::of_products(products)
    }

    /// The median over all pairs, or 1 if that is no scale to measure by.
    pub(super) fn median(&self) -> f64 {
        let mut all: Vec<_> = self.0.iter().enumerate().flat_map(|(place, row)| &row[..place]).copied().collect();
        all.sort_unstable_by(f64::total_cmp);
        let median = all.get(all.len() / 2).map(|upper| (all[(all.len() - 1) / 2] + upper) / 2.0);
        median.filter(|&median| median > 0.0).unwrap_or(1.0)
    }
}
