//! What this machine can do at best: multiply in registers, and read from memory.

use std::hint::black_box;
use std::time::Instant;

use pulp::{Simd, WithSimd};
use serde_json::{Value, json};

/// Independent sums, enough to hide the latency of a multiply-add.
const CHAINS: usize = 12;
const STEPS: usize = 30_000_000;
/// Far more than any cache.
const VALUES: usize = 1 << 27;
const TRIES: usize = 5;

struct Multiply;

impl WithSimd for Multiply {
    /// The floating-point operations that were done.
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let half = simd.splat_f32s(black_box(0.5));
        let mut sums = [0; CHAINS].map(|_| simd.splat_f32s(black_box(0.0)));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, half, half);
            }
        }
        let mut total = half;
        for sum in sums {
            total = simd.add_f32s(total, sum);
        }
        black_box(total);
        2 * STEPS * CHAINS * size_of::<S::f32s>() / size_of::<f32>()
    }
}

/// The best rate of `work`, which gives what it did, when every thread does it at once.
fn best_rate(work: impl Fn(usize) -> usize + Sync) -> f64 {
    let rate = |_| {
        let started = Instant::now();
        let done: usize = rayon::broadcast(|thread| work(thread.index())).into_iter().sum();
        done as f64 / started.elapsed().as_secs_f64()
    };
    (0..TRIES).map(rate).fold(0.0, f64::max)
}

pub fn measure() -> Value {
    let buffers = vec![vec![1_u32; VALUES]; rayon::current_num_threads()];
    let read = |thread: usize| {
        black_box(pulp::Arch::new().dispatch(|| buffers[thread].iter().fold(0, |all, value| all | value)));
        4 * VALUES
    };
    json!({ "gflops": best_rate(|_| pulp::Arch::new().dispatch(Multiply)) / 1e9, "gigabytes_per_second": best_rate(read) / 1e9 })
}
