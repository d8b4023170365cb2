//! One prompt's exact curve: at each grid point, the mean reward of the pick over all subsets of the drawn size.
//!
//! That is an unbiased estimate for fresh samples, and has no Monte Carlo noise.

mod best_of_n;
mod poisson;
mod soft;

use crate::Method;
use crate::config::Grid;
use crate::population::best_of_n_kl;
use crate::table::Prompt;
use best_of_n::expected_picks;
use poisson::Draws;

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
}

/// A grid, with what the curves of all prompts share.
#[derive(Debug, Clone)]
pub(crate) struct Curves {
    pub(crate) grid: Grid,
    /// For Best-of-Poisson, each point's distribution of the number drawn.
    draws: Vec<Draws>,
    /// Each point's KL, where that does not depend on the scores.
    kl: Vec<f64>,
}

impl Curves {
    pub(crate) fn new(grid: Grid) -> Self {
        let mut curves = Self { grid, draws: Vec::new(), kl: Vec::new() };
        let Grid { method, n, values } = &curves.grid;
        match method {
            Method::BestOfN => curves.kl = (1..=*n).map(best_of_n_kl).collect(),
            Method::SoftBestOfN => {}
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
        match self.grid.method {
            Method::BestOfN => Curve { truth, proxy, kl: self.kl.clone() },
            Method::BestOfPoisson => {
                let mix = |picks: &[f64]| self.draws.iter().map(|draws| draws.mean(picks)).collect();
                Curve { truth: mix(&truth), proxy: mix(&proxy), kl: self.kl.clone() }
            }
            Method::SoftBestOfN => {
                let point = |&lambda: &f64| match lambda {
                    0.0 => (truth[0], proxy[0], 0.0),
                    f64::INFINITY => (truth[n - 1], proxy[n - 1], soft::hard_kl(&pool.proxy, n)),
                    _ => soft::integrate(&pool, (truth[0], proxy[0]), n, lambda),
                };
                let (truth, proxy, kl) = self.grid.values.iter().map(point).collect();
                Curve { truth, proxy, kl }
            }
        }
    }
}
