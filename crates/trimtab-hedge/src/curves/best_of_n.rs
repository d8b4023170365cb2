//! Best-of-n on a sorted pool of `m`: candidate `i`, from 1, wins with chance `w_n(i) = C(i-1, n-1) / C(m, n)`.
//!
//! Binomials overflow, and a table of weights would take `m × N` numbers for each pool size. So the weighted values
//! are carried from each `n` to the next, by `w_(n+1)(i) = w_n(i) (i - n) (n + 1) / ((m - n) n)`.

const LANES: usize = 16;
/// The winner of `n` draws lies below the top `REACH × m / n` with a chance under `exp(-REACH)`, which no f64 sum
/// can show. Leaving those out makes a whole curve take time `m ln N`, not `m N`.
const REACH: usize = 42;

/// The expected value of the winner for `n = 1..=most`. `values` are in rising order of proxy.
pub(super) fn expected_picks(values: &[f64], most: usize) -> Vec<f64> {
    let (m, top) = (values.len(), values[values.len() - 1]);
    // Measured from the top candidate's value, a flat curve and the point n = m come out exact.
    let mut terms: Vec<f64> = values.iter().rev().map(|value| (value - top) / m as f64).collect();
    let mut picks = Vec::with_capacity(most);
    picks.push(top + terms.iter().sum::<f64>());
    terms.resize(m.next_multiple_of(LANES), 0.0);
    let blocks = terms.as_chunks_mut::<LANES>().0;
    // Sums keep their lanes on every instruction set, so the result does not depend on which one is picked.
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for n in 1..most {
                let live = (m - n + 1).min(REACH * m / n + 1);
                let scale = (n + 1) as f64 / ((m - n) as f64 * n as f64);
                let mut above: [f64; LANES] = std::array::from_fn(|lane| (m - n) as f64 - lane as f64);
                let mut sums = [0.0; LANES];
                for block in &mut blocks[..live.div_ceil(LANES)] {
                    for lane in 0..LANES {
                        block[lane] *= above[lane] * scale;
                        sums[lane] += block[lane];
                        above[lane] -= LANES as f64;
                    }
                }
                picks.push(top + sums.iter().sum::<f64>());
            }
        },
    );
    picks
}
