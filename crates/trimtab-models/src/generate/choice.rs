//! The choice of each token: from one row of logits in main memory, or from many on a GPU. A lot picks the same token
//! in both, up to rounding.

use std::ops::Range;

use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};
use trimtab_core::head::log_normalizer;
use trimtab_core::host::indices;
use trimtab_core::kernels::log_sum_exp;

use super::GenerateConfig;

/// Tokens are passed over this many at a time, by their sum.
const CHUNK: usize = 256;
/// What a ban adds to a logit on a GPU, where infinities are not dependable.
const BAN: f32 = -1e30;
/// A tempered logit this far below the largest has no weight.
const FLOOR: f32 = -128.0;

/// One step of some sequences.
pub(super) struct Choice<'a> {
    pub(super) config: &'a GenerateConfig,
    /// For each, a number that is uniform from 0 to 1.
    pub(super) lots: Vec<f64>,
    /// For each, the distinct tokens of the vocabulary that it may not have.
    pub(super) bans: Vec<Vec<u32>>,
}

impl Choice<'_> {
    /// A sequence's token, and the natural log of its probability. That is not finite if a logit is not.
    pub(super) fn of_row(&self, row: usize, logits: &[f32]) -> [f64; 2] {
        let (config, lot, total) = (self.config, self.lots[row], log_normalizer(logits));
        let token = match &self.bans[row][..] {
            _ if !total.is_finite() => 0,
            [] if config.is_plain_sampling() => sample(logits, total, lot),
            [] => config.choose(logits, lot),
            banned => {
                let mut allowed = logits.to_vec();
                banned.iter().for_each(|&token| allowed[token as usize] = f32::NEG_INFINITY);
                config.choose(&allowed, lot)
            }
        };
        [token.into(), f64::from(logits[token as usize]) - f64::from(total)]
    }

    /// The same for the sequences `rows`.
    pub(super) fn of_block(&self, rows: Range<usize>, logits: Tensor<2>) -> [Tensor<2>; 2] {
        let ([count, vocabulary], device) = (logits.dims(), logits.device());
        let bans = self.bans[rows.clone()].iter().enumerate();
        let cells: Vec<_> =
            bans.flat_map(|(row, bans)| bans.iter().map(move |&token| row * vocabulary + token as usize)).collect();
        let mut allowed = logits.clone();
        if !cells.is_empty() {
            let (bans, cells) = (Tensor::full([cells.len()], BAN, &device), indices(cells, &device));
            let flat = allowed.flatten::<1>(0, 1).select_assign(0, cells, bans, IndexingUpdateOp::Add);
            allowed = flat.reshape([count, vocabulary]);
        }
        let mut tokens = allowed.clone().argmax(1);
        if self.config.temperature > 0.0 {
            let lots = Tensor::from_data(TensorData::new(self.lots[rows].to_vec(), [count, 1]), &device);
            let (drawn, weights) = self.draw(allowed, lots);
            // Rounding can carry a lot past the last token that has any weight.
            tokens = tokens.mask_where(weights.greater_elem(0.0), drawn);
        }
        let tokens = tokens.clamp(0, vocabulary as i64 - 1);
        [tokens.clone().float(), logits.clone().gather(1, tokens) - log_sum_exp(logits)]
    }

    /// The token that each lot picks, and its weight.
    fn draw(&self, logits: Tensor<2>, lots: Tensor<2>) -> (Tensor<2, Int>, Tensor<2>) {
        let GenerateConfig { temperature, top_p, .. } = *self.config;
        let scores = (logits.clone() - logits.clone().max_dim(1)) * temperature.recip().min(1e30);
        let scores = scores.clamp_min(FLOOR).mask_fill(logits.lower_elem(BAN / 2.0), FLOOR);
        let weights = scores.clone().exp();
        let total = weights.clone().sum_dim(1);
        if top_p == 1.0 {
            return first_past(weights, total * lots);
        }
        let (tied, left) = level_reached(&scores, &weights, total.clone() * top_p);
        let each = tied.clone().max_dim(1).clamp_min(f32::MIN_POSITIVE);
        let of_level = (((left.clone() / each.clone()).floor() + 1.0) * each).min_pair(tied.sum_dim(1));
        let (tied, left) = level_reached(&scores, &weights, (total * top_p - left + of_level) * lots);
        first_past(tied, left)
    }
}

/// With the tokens taken from the likeliest down, their running sum passes `mass` among some that are equally likely.
/// Gives the weights of those alone, and what is left of the mass before them. It bisects, since a GPU cannot sort.
fn level_reached(scores: &Tensor<2>, weights: &Tensor<2>, mass: Tensor<2>) -> (Tensor<2>, Tensor<2>) {
    /// Enough to part any two scores whose weights differ in f32.
    const HALVINGS: usize = 32;
    let is_below = |bound: &Tensor<2>| scores.clone().lower(bound.clone().expand(scores.dims()));
    let mass_from = |bound: &Tensor<2>| weights.clone().mask_fill(is_below(bound), 0.0).sum_dim(1);
    let (mut low, mut high) = (mass.full_like(FLOOR), mass.ones_like());
    for _ in 0..HALVINGS {
        let middle = (low.clone() + high.clone()) / 2.0;
        let passes = mass_from(&middle).greater(mass.clone());
        (low, high) = (low.mask_where(passes.clone(), middle.clone()), middle.mask_where(passes, high));
    }
    let tied = weights.clone().mask_fill(is_below(&low).bool_or(is_below(&high).bool_not()), 0.0);
    (tied, mass - mass_from(&high))
}

/// The place in each row at which its running sum passes `mass`, and the weight there. A running sum is slow on a GPU, so
/// it is taken over the chunks, and then within one.
fn first_past(weights: Tensor<2>, mass: Tensor<2>) -> (Tensor<2, Int>, Tensor<2>) {
    let [count, length] = weights.dims();
    let chunks = length / CHUNK + 1;
    let padding = Tensor::zeros([count, chunks * CHUNK - length], &weights.device());
    let weights = Tensor::cat(vec![weights, padding], 1).reshape([count, chunks, CHUNK]);
    let descend = |weights: Tensor<2>, mass: Tensor<2>| {
        let passed = weights.clone().cumsum(1).lower_equal(mass.clone().expand(weights.dims()));
        let place = passed.clone().int().sum_dim(1).clamp_max(weights.dims()[1] as i64 - 1);
        (place, mass - (weights * passed.float()).sum_dim(1))
    };
    let (chunk, left) = descend(weights.clone().sum_dim(2).reshape([count, chunks]), mass);
    let own = weights.gather(1, chunk.clone().reshape([count, 1, 1]).expand([count, 1, CHUNK])).reshape([count, CHUNK]);
    let (place, _) = descend(own.clone(), left);
    (chunk * CHUNK as i64 + place.clone(), own.gather(1, place))
}

impl GenerateConfig {
    /// Whether tokens are drawn from the model's own distribution.
    fn is_plain_sampling(&self) -> bool {
        self.temperature == 1.0 && self.top_p == 1.0
    }

    /// Chooses a token, given a `lot` that is uniform from 0 to 1.
    fn choose(&self, logits: &[f32], lot: f64) -> u32 {
        let (best, top) = trimtab_core::head::top(logits);
        if self.temperature == 0.0 {
            return best;
        }
        let weight = |logit: f32| ((f64::from(logit) - f64::from(top)) / self.temperature).exp();
        let mut weights: Vec<(u32, f64)> = (0..).zip(logits).map(|(id, &logit)| (id, weight(logit))).collect();
        let total = |weights: &[(u32, f64)]| weights.iter().map(|(_, weight)| weight).sum::<f64>();
        // The index at which the running sum passes `mass`.
        let reach = |weights: &[(u32, f64)], mut mass: f64| {
            weights.iter().position(|(_, weight)| {
                mass -= weight;
                mass < 0.0
            })
        };
        if self.top_p < 1.0 {
            let total = total(&weights);
            // Tokens this unlikely hold less than 1 - top_p between them, so they need no sorting.
            let floor = (1.0 - self.top_p) * total / weights.len() as f64;
            weights.retain(|&(_, weight)| weight >= floor);
            weights.sort_by(|a, b| b.1.total_cmp(&a.1));
            weights.truncate(reach(&weights, self.top_p * total).map_or(weights.len(), |last| last + 1));
        }
        reach(&weights, lot * total(&weights)).map_or(best, |index| weights[index].0)
    }
}

/// Draws a token, given the log-sum-exp `total` of the logits. That spares a pass over them, and the search can stop early.
fn sample(logits: &[f32], total: f32, lot: f64) -> u32 {
    let (mut mass, mut start) = (lot, 0);
    for chunk in logits.chunks(CHUNK) {
        let weight = f64::from(log_normalizer(chunk) - total).exp();
        if weight > mass {
            break;
        }
        (mass, start) = (mass - weight, start + chunk.len());
    }
    let reached = (start..logits.len()).find(|&token| {
        mass -= f64::from((logits[token] - total).exp());
        mass < 0.0
    });
    reached.map_or_else(|| trimtab_core::head::top(logits).0, |token| token as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::RngExt;
    use trimtab_core::ndarray::Array2;
    use trimtab_core::streams::stream;
    use trimtab_core::{device, host};

    use super::*;

    fn assert_frequencies(config: &GenerateConfig, expected: [f64; 4]) {
        let (logits, mut rng) = ([0.1_f32, 0.4, 0.2, 0.3].map(f32::ln), stream(1, 0));
        let mut counts = [0.0; 4];
        for _ in 0..20_000 {
            let token = if config.is_plain_sampling() {
                sample(&logits, 0.0, rng.random())
            } else {
                config.choose(&logits, rng.random())
            };
            counts[token as usize] += 1.0 / 20_000.0;
        }
        for (count, expected) in counts.iter().zip(expected) {
            assert!((count - expected).abs() <= if expected == 0.0 { 0.0 } else { 0.012 }, "{counts:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The logits are multiples of a quarter, so that many tie, as they do in 16 bits.
        #[test]
        fn a_block_chooses_as_its_rows_do(
            vocabulary in prop_oneof![2..9_usize, 250..600_usize],
            temperature in prop::sample::select(vec![0.0, 1e-300, 0.4, 1.0, 3.0, 1e300]),
            top_p in prop::sample::select(vec![1e-9, 0.31, 0.93, 1.0]),
            seed: u64,
        ) {
            let (mut rng, config) = (stream(seed, 0), GenerateConfig::default().temperature(temperature).top_p(top_p));
            let logits = Array2::from_shape_simple_fn((6, vocabulary), || rng.random_range(-20..20) as f32 / 4.0);
            let likeliest = |row| trimtab_core::head::top(logits.row(row).as_slice().unwrap()).0;
            let bans = (0..6).map(|row| Vec::from_iter((row % 2 == 1).then(|| likeliest(row)))).collect();
            let choice = Choice { config: &config, lots: (0..6).map(|_| rng.random()).collect(), bans };
            let found = Tensor::cat(choice.of_block(0..6, host::tensor(logits.clone(), &device::cpu())).into(), 1);
            for (row, found) in host::Matrix::new(&found).view().rows().into_iter().enumerate() {
                let [token, log_probability] = choice.of_row(row, logits.row(row).as_slice().unwrap());
                prop_assert_eq!(f64::from(found[0]), token);
                prop_assert!((f64::from(found[1]) - log_probability).abs() <= 1e-5 * log_probability.abs().max(1.0));
            }
        }
    }

    #[test]
    fn a_lot_picks_its_token_across_chunks() {
        let logits = [0.0; 1000];
        for token in [0, 255, 256, 700, 999] {
            assert_eq!(sample(&logits, 1000_f32.ln(), (f64::from(token) + 0.5) / 1000.0), token);
        }
    }

    #[test]
    fn sampling_follows_the_tempered_and_cut_distribution() {
        let config = GenerateConfig::default;
        assert_frequencies(&config(), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1e-300), [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(&config().temperature(1.0), [0.1, 0.4, 0.2, 0.3]);
        assert_frequencies(&config().temperature(0.5), [1.0, 16.0, 4.0, 9.0].map(|square| square / 30.0));
        assert_frequencies(&config().temperature(1.0).top_p(0.6), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_frequencies(&config().temperature(1.0).top_p(1e-9), [0.0, 1.0, 0.0, 0.0]);
    }
}
