//! A buyer's choice among every bundle of some sellers. A bundle is a bit mask, whose bit `i` is the `i`th of them.

use crate::{Buyer, Market};

/// Amounts of money within this share of each other are equal. Ties are the usual case, as prices are set to make them.
pub(crate) const TOLERANCE: f64 = 1e-9;

/// Whether `a` is above `b` by more than rounding.
pub(crate) fn exceeds(a: f64, b: f64) -> bool {
    a - b > TOLERANCE * a.abs().max(b.abs())
}

/// The sum of some amounts over each bundle. Each amount doubles the list.
pub(crate) fn sums(amounts: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0];
    for amount in amounts {
        let without = sums.len();
        sums.extend_from_within(..);
        sums[without..].iter_mut().for_each(|sum| *sum += amount);
    }
    sums
}

/// What a buyer wants, with sellers by their places in the market.
pub(crate) struct Wants {
    budget: f64,
    pub(crate) values: Vec<f64>,
    pub(crate) bundles: Vec<(Vec<usize>, f64)>,
    /// Its surpluses, thresholds and budget are compared within this.
    pub(crate) slack: f64,
}

impl Wants {
    pub(crate) fn new(buyer: &Buyer, market: &Market) -> Self {
        let place = |name: &String| market.place(name).expect("a market's names are checked");
        let mut values = vec![0.0; market.sellers.len()];
        buyer.values.iter().for_each(|(name, value)| values[place(name)] = *value);
        let bundles = buyer.bundles.iter().map(|bundle| (bundle.sellers.iter().map(place).collect(), bundle.extra));
        let wants = Self { budget: buyer.budget, values, bundles: bundles.collect(), slack: 0.0 };
        let everyone = Vec::from_iter(0..market.sellers.len());
        let largest = wants.utilities(&everyone).iter().fold(0.0, |largest, utility| utility.abs().max(largest));
        Self { slack: TOLERANCE * largest, ..wants }
    }

    /// The utility of each bundle of `sellers`.
    fn utilities(&self, sellers: &[usize]) -> Vec<f64> {
        let mut utilities = sums(sellers.iter().map(|&seller| self.values[seller]));
        for (members, extra) in &self.bundles {
            let bit = |member| sellers.iter().position(|seller| seller == member).map(|place| 1_usize << place);
            let Some(members) = members.iter().map(bit).sum::<Option<usize>>() else { continue };
            // This counts through the bundles that hold all the members.
            let mut bundle = members;
            while bundle < utilities.len() {
                utilities[bundle] += extra;
                bundle = (bundle + 1) | members;
            }
        }
        utilities
    }

    /// The affordable bundles, each with its cost.
    fn affordable<'a>(&self, costs: &'a [f64]) -> impl DoubleEndedIterator<Item = (usize, f64)> + use<'a> {
        let limit = self.budget + self.slack;
        costs.iter().copied().enumerate().filter(move |(_, cost)| *cost <= limit)
    }

    fn best_surplus(&self, utilities: &[f64], costs: &[f64]) -> f64 {
        self.affordable(costs).map(|(bundle, cost)| utilities[bundle] - cost).fold(0.0, f64::max)
    }

    /// The most that it would pay an `entrant`, beside those on `offer`, whose bundles have `costs`.
    pub(crate) fn threshold(&self, offer: &[usize], costs: &[f64], entrant: usize) -> f64 {
        let utilities = self.utilities(&[offer, &[entrant]].concat());
        let (without, with) = utilities.split_at(costs.len());
        let best = self.best_surplus(without, costs);
        let prices = self.affordable(costs).map(|(bundle, cost)| (self.budget - cost).min(with[bundle] - cost - best));
        prices.filter(|&price| price > self.slack).fold(0.0, f64::max)
    }

    /// The bundle that it takes, and its utility. Of equals it takes the highest mask, which holds the latest seller.
    pub(crate) fn choice(&self, offer: &[usize], costs: &[f64]) -> (usize, f64) {
        let utilities = self.utilities(offer);
        let enough = self.best_surplus(&utilities, costs) - self.slack;
        let bundle = self.affordable(costs).rfind(|(bundle, cost)| utilities[*bundle] - cost >= enough);
        bundle.map_or((0, 0.0), |(bundle, _)| (bundle, utilities[bundle]))
    }
}
