//! Soft Best-of-n, by integrating over the winning value `s` of `a_i + Gumbel noise`, where `a_i = lambda r_i`.
//!
//! Candidate `i` stays below `s` with chance `x_i = exp(-e_i)`, where `e_i = exp(a_i - s)`, and lands on it with
//! density `e_i x_i`. Over the `k`-subsets of the first `i` candidates, `A_k` is the mean of `Π x`, and `B_k` the
//! mean of `Π x Σ e v` for a centred reward `v`. A subset holds candidate `i` with chance `t = k / i`, so
//!
//! ```text
//! B_k ← (1 - t) B_k + t x_i (B_(k-1) + v_i e_i A_(k-1))        A_k ← (1 - t) A_k + t x_i A_(k-1)
//! ```
//!
//! and the pick's expected `v` is `∫ B_n ds`. The trapezoid rule is within 1e-7 of the reward's range.
//!
//! A node needs only the candidates near it: those far below have `x = 1` and `e = 0`, and those above have `x = 0`.
//! So each candidate meets about 60 nodes, whatever lambda is. Neighbouring nodes share a SIMD vector.

use std::ops::RangeInclusive;

use pulp::Simd;

use super::Ranked;

const STEP: f64 = 0.5;
/// Gumbel noise is below `-BELOW` with a chance of 4e-11.
const BELOW: f64 = 3.175;
/// The largest of `n` noises is above `ln n + ABOVE` with a chance of 2e-9.
const ABOVE: f64 = 20.0;
/// A wider gap in `a` changes no chance by more than `exp(-MAX_GAP)`, and would only add nodes.
const MAX_GAP: f64 = 25.0;

/// What one lambda earns.
pub(super) struct Picks {
    /// The expected true reward and proxy of the pick, from n = 1.
    pub(super) by_n: Vec<(f64, f64)>,
    /// The KL at the largest n.
    pub(super) kl: f64,
}

/// The picks for each n in `sizes`. Any smaller n is left at `means`, those of the pool.
pub(super) fn integrate(pool: &Ranked, means: (f64, f64), sizes: RangeInclusive<usize>, lambda: f64) -> Picks {
    let (fewest, n) = sizes.into_inner();
    let mut levels = vec![0.0; pool.proxy.len()];
    for (i, pair) in pool.proxy.windows(2).enumerate() {
        levels[i + 1] = levels[i] + (lambda * (pair[1] - pair[0])).min(MAX_GAP);
    }
    if levels[levels.len() - 1] == 0.0 {
        return Picks { by_n: vec![means; n], kl: 0.0 };
    }
    pulp::Arch::new().dispatch(Integral { pool, means, levels: &levels, fewest, n })
}

/// The KL at infinite lambda, with the pool standing in for the model.
pub(super) fn hard_kl(sorted: &[f64], n: usize) -> f64 {
    let (mut below, size) = (0, sorted.len() as f64);
    let term = |tied: &[f64]| {
        let all_within = |count: usize| (count as f64 / size).powi(n as i32);
        let chance = all_within(below + tied.len()) - all_within(below);
        below += tied.len();
        let share = tied.len() as f64 / size;
        share * x_log_x(chance / share)
    };
    sorted.chunk_by(|a, b| a == b).map(term).sum::<f64>().max(0.0)
}

fn x_log_x(x: f64) -> f64 {
    if x > 0.0 { x * x.ln() } else { 0.0 }
}

struct Integral<'a> {
    pool: &'a Ranked,
    means: (f64, f64),
    /// `a`, rising from 0.
    levels: &'a [f64],
    fewest: usize,
    n: usize,
}

impl pulp::WithSimd for Integral<'_> {
    type Output = Picks;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { pool, means, levels, fewest, n } = self;
        let (m, reach) = (levels.len(), (n as f64).ln() + ABOVE);
        let (zero, one) = (simd.splat_f64s(0.0), simd.splat_f64s(1.0));
        let offsets: Vec<_> = (0..S::F64_LANES).map(|lane| STEP * lane as f64).collect();
        let (offsets, width) = (S::as_simd_f64s(&offsets).0[0], STEP * S::F64_LANES as f64);
        // For each k: A, B of the true reward, and B of the proxy.
        let mut state = vec![[zero; 3]; n + 1];
        // For each candidate: `e x` at these nodes, and the integral so far of its chance to win.
        let (mut densities, mut wins) = (vec![zero; m], vec![zero; m]);
        let mut totals = vec![[zero; 2]; n];
        let (mut first, mut end, mut lowest) = (0, 0, -3.0);
        loop {
            first += levels[first..].iter().take_while(|&&level| level < lowest - reach).count();
            end += levels[end..].iter().take_while(|&&level| level < lowest + width - STEP + BELOW).count();
            if first == m {
                break;
            }
            let nodes = simd.add_f64s(simd.splat_f64s(lowest), offsets);
            lowest += width;
            // The chance that a subset avoids the candidates above. No chance with replacement is larger than it.
            if (end as f64 / m as f64).powi(fewest as i32 - 1) < 1e-12 {
                continue;
            }
            for (k, state) in state.iter_mut().enumerate() {
                *state = [if k <= first { one } else { zero }, zero, zero];
            }
            let mut below = simd.splat_f64s(first as f64);
            for i in first..end {
                let e = exp(simd, simd.sub_f64s(simd.splat_f64s(levels[i]), nodes));
                let x = exp(simd, simd.neg_f64s(e));
                (below, densities[i]) = (simd.add_f64s(below, x), simd.mul_f64s(e, x));
                let rewards = [pool.truth[i] - means.0, pool.proxy[i] - means.1];
                let rewards =
                    [simd.mul_f64s(e, simd.splat_f64s(rewards[0])), simd.mul_f64s(e, simd.splat_f64s(rewards[1]))];
                // Only a subset that the candidates still to come can fill up to a wanted size matters.
                let least = (fewest + i + 1).saturating_sub(end).max(1);
                absorb(simd, &mut state[..=n.min(i + 1)], least, i + 1, x, rewards);
            }
            let mut avoids = 1.0;
            for (k, totals) in totals.iter_mut().enumerate() {
                avoids *= end.saturating_sub(k) as f64 / (m - k) as f64;
                if k + 1 >= fewest {
                    for (total, &part) in totals.iter_mut().zip(&state[k + 1][1..]) {
                        *total = simd.mul_add_e_f64s(simd.splat_f64s(avoids), part, *total);
                    }
                }
            }
            let others_below = power(simd, simd.div_f64s(below, simd.splat_f64s(m as f64)), n - 1);
            for (wins, &density) in wins[first..end].iter_mut().zip(&densities[first..end]) {
                *wins = simd.mul_add_e_f64s(density, others_below, *wins);
            }
        }
        let mut kl = 0.0;
        for wins in wins {
            kl += x_log_x(STEP * n as f64 * simd.reduce_sum_f64s(wins)) / m as f64;
        }
        let pick = |[truth, proxy]: [S::f64s; 2]| {
            (means.0 + STEP * simd.reduce_sum_f64s(truth), means.1 + STEP * simd.reduce_sum_f64s(proxy))
        };
        Picks { by_n: totals.into_iter().map(pick).collect(), kl: kl.max(0.0) }
    }
}

/// The recurrence for candidate number `count`, from the last `k` of `state` down to `least`.
#[inline(always)]
fn absorb<S: Simd>(simd: S, state: &mut [[S::f64s; 3]], least: usize, count: usize, x: S::f64s, rewards: [S::f64s; 2]) {
    let last = state.len() - 1;
    let step = simd.splat_f64s(1.0 / count as f64);
    let step_x = simd.mul_f64s(step, x);
    let mut without = simd.splat_f64s((count - last) as f64 / count as f64);
    let mut with = simd.mul_f64s(step_x, simd.splat_f64s(last as f64));
    let mut old = state[last];
    for k in (least..last + 1).rev() {
        let [a, truth, proxy] = state[k - 1];
        let joined = [a, simd.mul_add_e_f64s(rewards[0], a, truth), simd.mul_add_e_f64s(rewards[1], a, proxy)];
        for part in 0..3 {
            state[k][part] = simd.mul_add_e_f64s(with, joined[part], simd.mul_f64s(without, old[part]));
        }
        (old, without, with) = ([a, truth, proxy], simd.add_f64s(without, step), simd.sub_f64s(with, step_x));
    }
}

#[inline(always)]
fn power<S: Simd>(simd: S, mut base: S::f64s, mut exponent: usize) -> S::f64s {
    let mut result = simd.splat_f64s(1.0);
    while exponent > 0 {
        if exponent % 2 == 1 {
            result = simd.mul_f64s(result, base);
        }
        (base, exponent) = (simd.mul_f64s(base, base), exponent / 2);
    }
    result
}

/// `exp(x)` as the 64th power of a Taylor series: within 1e-12, relatively for `x` from 0 to 10 and absolutely below.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    let small = simd.mul_f64s(simd.max_f64s(x, simd.splat_f64s(-40.0)), simd.splat_f64s(1.0 / 64.0));
    let mut value = simd.splat_f64s(SERIES[SERIES.len() - 1]);
    for &coefficient in SERIES[..SERIES.len() - 1].iter().rev() {
        value = simd.mul_add_e_f64s(value, small, simd.splat_f64s(coefficient));
    }
    for _ in 0..6 {
        value = simd.mul_f64s(value, value);
    }
    value
}

/// `1 / k!`.
const SERIES: [f64; 10] = {
    let (mut series, mut k) = ([1.0; 10], 1);
    while k < series.len() {
        series[k] = series[k - 1] / k as f64;
        k += 1;
    }
    series
};

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_as_close_as_it_says() {
        for x in (-2000..=200).map(|step| f64::from(step) / 20.0) {
            assert!((super::exp(pulp::Scalar::new(), x) - x.exp()).abs() <= 1e-12 * x.exp().max(1.0), "{x}");
        }
    }
}
