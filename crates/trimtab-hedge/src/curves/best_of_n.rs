//! Best-of-n on a sorted pool of `m`: candidate `i`, from 1, wins with chance `w_n(i) = C(i-1, n-1) / C(m, n)`.
//!
//! Binomials overflow, and a table of weights would take `m × N` numbers for each pool size. So the weighted values
//! are carried from each `n` to the next, by `w_(n+1)(i) = w_n(i) (i - n) (n + 1) / ((m - n) n)`.

use super::Ranked;

/// The winner of `n` draws lies below the top `REACH × m / n` with a chance under `exp(-REACH)`, which no f64 sum
/// can show. Leaving those out makes a whole curve take time `m ln N`, not `m N`.
const REACH: f64 = 37.0;

/// The expected true reward and proxy of the winner, for `n = 1..=most`.
pub(super) fn expected_picks(pool: &Ranked, most: usize) -> [Vec<f64>; 2] {
    pulp::Arch::new().dispatch(Picks(pool, most))
}

struct Picks<'a>(&'a Ranked, usize);

impl pulp::WithSimd for Picks<'_> {
    type Output = [Vec<f64>; 2];

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) -> Self::Output {
        let (m, lanes, Self(pool, most)) = (self.0.proxy.len(), S::F64_LANES, self);
        // Measured from the top candidate's value, a flat curve and the point n = m come out exact.
        let (tops, share) = ([pool.truth[m - 1], pool.proxy[m - 1]], 1.0 / m as f64);
        // Vectors that straddle two cache lines are slow to store.
        let mut buffers = [vec![0.0; m + 2 * lanes], vec![0.0; m + 2 * lanes]];
        let mut terms = buffers.each_mut().map(|buffer: &mut Vec<f64>| {
            let start = buffer.as_ptr().align_offset(size_of::<S::f64s>()).min(lanes);
            &mut buffer[start..][..m.next_multiple_of(lanes)]
        });
        let mut picks = [vec![0.0; most], vec![0.0; most]];
        for (part, values) in [&pool.truth, &pool.proxy].into_iter().enumerate() {
            for (term, value) in terms[part].iter_mut().zip(values.iter().rev()) {
                *term = (value - tops[part]) * share;
            }
            picks[part][0] = tops[part] + ndarray::aview1(terms[part]).sum();
        }
        let [truths, proxies] = terms.each_mut().map(|terms| S::as_mut_simd_f64s(terms).0);
        let ranks: Vec<_> = (0..lanes).map(|lane| (m - lane.min(m)) as f64).collect();
        let (ranks, step) = (S::as_simd_f64s(&ranks).0[0], simd.splat_f64s(lanes as f64));
        // Each pass over the terms takes two steps in n.
        for n in (1..most).step_by(2) {
            let live = (m - n + 1).min((REACH * m as f64 / n as f64) as usize + 1).div_ceil(lanes);
            let scale = |n: usize| (n + 1) as f64 / ((m - n).max(1) as f64 * n as f64);
            let scales = [simd.splat_f64s(scale(n)), simd.splat_f64s(scale(n + 1))];
            let mut above = [
                simd.sub_f64s(ranks, simd.splat_f64s(n as f64)),
                simd.sub_f64s(ranks, simd.splat_f64s((n + 1) as f64)),
            ];
            let mut sums = [[simd.splat_f64s(0.0); 2]; 2];
            for (truth, proxy) in truths[..live].iter_mut().zip(&mut proxies[..live]) {
                for next in 0..2 {
                    let factor = simd.mul_f64s(above[next], scales[next]);
                    (*truth, *proxy) = (simd.mul_f64s(*truth, factor), simd.mul_f64s(*proxy, factor));
                    sums[next] = [simd.add_f64s(sums[next][0], *truth), simd.add_f64s(sums[next][1], *proxy)];
                    above[next] = simd.sub_f64s(above[next], step);
                }
            }
            for (n, sums) in (n..most).zip(sums) {
                picks[0][n] = tops[0] + simd.reduce_sum_f64s(sums[0]);
                picks[1][n] = tops[1] + simd.reduce_sum_f64s(sums[1]);
            }
        }
        picks
    }
}
