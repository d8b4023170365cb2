//! One prompt's exact curve: at each grid point, the mean reward of the pick over all subsets of the drawn size.
//!
//! That is an unbiased estimate for fresh samples, and has no Monte Carlo noise.

mod best_of_n;
mod poisson;
mod soft;

use crate::Method;
use crate::grid::{Grid, MAX_SMALLER_SOFT_DRAWS};
use crate::population::best_of_n_kl;
use crate::stats::Shape;
use crate::table::Prompt;
use best_of_n::expected_picks;
use poisson::Draws;
use soft::Picks;

/// A pool in rising order of proxy. Candidates of equal proxy all have the mean of their true rewards, which is
/// what breaking their tie at random earns.
struct Ranked {
    proxy: Vec<f64>,
    truth: Vec<f64>,
}

impl Ranked {
    fn new(prompt: &Prompt) -> Self {
        // Adding 0 turns -0 into 0, which the bits would tell apart.
        let pair = |index: usize| (prompt.proxy[index] + 0.0, prompt.truth[index]);
        // Integers sort fastest. Each key is a proxy's bits in rising order, with its index in place of the lowest.
        let index_bits = prompt.proxy.len().next_power_of_two() as i64 - 1;
        let key = |index: usize| {
            let bits = pair(index).0.to_bits().cast_signed();
            (bits ^ ((bits >> 63) & i64::MAX)) & !index_bits | index as i64
        };
        let mut keys: Vec<_> = (0..prompt.proxy.len()).map(key).collect();
        keys.sort_unstable();
        let index = |key: &i64| (key & index_bits) as usize;
        let (mut proxy, mut truth): (Vec<_>, Vec<_>) =
            (keys.iter().map(|key| pair(index(key)).0).collect(), keys.iter().map(|key| pair(index(key)).1).collect());
        let mut end = 0;
        for close in keys.chunk_by(|a, b| (a ^ b) & !index_bits == 0) {
            end += close.len();
            if close.len() > 1 {
                let pairs = share_ties(close.iter().map(|key| pair(index(key))).collect());
                (end - close.len()..).zip(pairs).for_each(|(place, pair)| (proxy[place], truth[place]) = pair);
            }
        }
        Self { proxy, truth }
    }
}

/// Sorts pairs of proxy and true reward, and gives those of equal proxy their mean reward.
fn share_ties(mut pairs: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    for tied in pairs.chunk_by_mut(|a, b| a.0 == b.0) {
        let mean = tied[0].1 + tied.iter().map(|pair| pair.1 - tied[0].1).sum::<f64>() / tied.len() as f64;
        tied.iter_mut().for_each(|pair| pair.1 = mean);
    }
    pairs
}

/// A prompt's expected true reward, proxy and KL at each grid point.
pub(crate) struct Curve {
    pub(crate) truth: Vec<f64>,
    pub(crate) proxy: Vec<f64>,
    pub(crate) kl: Vec<f64>,
    pub(crate) shape: Shape,
}

/// A grid, with what the curves of all prompts share.
#[derive(Debug, Clone)]
pub(crate) struct Curves {
    pub(crate) grid: Grid,
    /// For Best-of-Poisson, each point's distribution of the number drawn.
    draws: Vec<Draws>,
    /// Each point's KL. For Soft Best-of-n, where it depends on the scores, this is Best-of-n's, which bounds it.
    kl: Vec<f64>,
}

impl Curves {
    pub(crate) fn new(grid: Grid) -> Self {
        let mut curves = Self { grid, draws: Vec::new(), kl: Vec::new() };
        let Grid { method, n, values, .. } = &curves.grid;
        match method {
            Method::BestOfN | Method::SoftBestOfN => curves.kl = (1..=*n).map(best_of_n_kl).collect(),
            Method::BestOfPoisson => {
                curves.draws = values.iter().map(|&mu| Draws::new(mu, *n)).collect();
                curves.kl = curves.draws.iter().map(Draws::kl).collect();
            }
        }
        curves
    }

    /// A rough count of the operations that each candidate of a prompt takes.
    pub(crate) fn cost(&self) -> usize {
        if self.grid.method == Method::SoftBestOfN { 200 * self.grid.n * self.grid.values.len() } else { 400 }
    }

    /// The curve of a prompt that has at least N candidates.
    pub(crate) fn of(&self, prompt: &Prompt) -> Curve {
        let (pool, n) = (Ranked::new(prompt), self.grid.n);
        let [truth, proxy] = expected_picks(&pool, n);
        let shape = Shape::of(&prompt.truth, &pool.truth);
        match self.grid.method {
            Method::BestOfN => Curve { truth, proxy, kl: self.kl.clone(), shape },
            Method::BestOfPoisson => {
                let mix = |picks: &[f64]| self.draws.iter().map(|draws| draws.mean(picks)).collect();
                Curve { truth: mix(&truth), proxy: mix(&proxy), kl: self.kl.clone(), shape }
            }
            Method::SoftBestOfN => {
                let hard: Vec<_> = truth.into_iter().zip(proxy).collect();
                let (truth, proxy, kl) = self.soft_points(&pool, &hard).into_iter().collect();
                Curve { truth, proxy, kl, shape }
            }
        }
    }

    /// The true reward, proxy and KL at each point. `hard` has the first two for Best-of-n, from n = 1.
    fn soft_points(&self, pool: &Ranked, hard: &[(f64, f64)]) -> Vec<(f64, f64, f64)> {
        let Grid { n: most, values, smaller, .. } = &self.grid;
        let at_lambda = |&lambda: &f64| match lambda {
            0.0 => Picks { by_n: vec![hard[0]; *most], kl: 0.0 },
            f64::INFINITY => Picks { by_n: hard.to_vec(), kl: soft::hard_kl(&pool.proxy, *most) },
            _ if smaller.is_empty() => soft::integrate(pool, hard[0], *most..=*most, lambda),
            _ if *most <= MAX_SMALLER_SOFT_DRAWS + 1 => soft::integrate(pool, hard[0], 2..=*most, lambda),
            _ => {
                let mut picks = soft::integrate(pool, hard[0], *most..=*most, lambda);
                let few = soft::integrate(pool, hard[0], 2..=MAX_SMALLER_SOFT_DRAWS, lambda).by_n;
                picks.by_n[..few.len()].copy_from_slice(&few);
                picks
            }
        };
        let picks: Vec<_> = values.iter().map(at_lambda).collect();
        let smaller = smaller.iter().map(|&(n, lambda)| {
            let picks = &picks[values.partition_point(|&value| value < lambda)];
            // KL rises with n and with lambda, so both of these bound it.
            (picks.by_n[n - 1].0, picks.by_n[n - 1].1, picks.kl.min(self.kl[n - 1]))
        });
        smaller.chain(picks.iter().map(|picks| (picks.by_n[most - 1].0, picks.by_n[most - 1].1, picks.kl))).collect()
    }
}
