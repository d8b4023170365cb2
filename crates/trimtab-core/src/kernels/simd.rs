//! SIMD building blocks. burn's own `exp`, `erf` and `tanh` are scalar on the CPU.

use pulp::Simd;

/// Defines a function whose body is compiled for each instruction set, the best of which is chosen at run time.
macro_rules! vectorized {
    ($(#[$doc:meta])* $vis:vis fn $name:ident<$life:lifetime, $S:ident>($simd:ident, $($arg:ident: $type:ty),* $(,)?) -> $out:ty $body:block) => {
        $(#[$doc])*
        $vis fn $name<$life>($($arg: $type),*) -> $out {
            struct Call<$life> { $($arg: $type),* }
            impl<$life> pulp::WithSimd for Call<$life> {
                type Output = $out;
                #[inline(always)]
                fn with_simd<$S: pulp::Simd>(self, $simd: $S) -> $out {
                    let Self { $($arg),* } = self;
                    $body
                }
            }
            pulp::Arch::new().dispatch(Call { $($arg),* })
        }
    };
}
pub(super) use vectorized;

/// A polynomial with the highest coefficient first.
#[inline(always)]
pub(super) fn polynomial<S: Simd, const N: usize>(simd: S, x: S::f32s, coefficients: [f32; N]) -> S::f32s {
    let mut value = simd.splat_f32s(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        value = simd.mul_add_e_f32s(value, x, simd.splat_f32s(coefficient));
    }
    value
}

/// `exp(x)` to about 2e-7 relative, as `2ⁿ exp(r)` with a Taylor series in `|r| ≤ ln(2) / 2`.
/// It saturates above 87, keeps NaN, and is 0 below -60, so that no product with it is a slow subnormal.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits; 127 more is the exponent's bias.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts, the first of which has so few bits that its multiples are exact.
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let limit = simd.splat_f32s(87.0);
    let x = simd.select_f32s(simd.greater_than_f32s(x, limit), limit, x);
    let rounded = simd.mul_add_e_f32s(x, simd.splat_f32s(std::f32::consts::LOG2_E), simd.splat_f32s(ROUND));
    let n = simd.sub_f32s(rounded, simd.splat_f32s(ROUND));
    let r = simd.mul_add_e_f32s(n, simd.splat_f32s(-LN2_HIGH), x);
    let r = simd.mul_add_e_f32s(n, simd.splat_f32s(-LN2_LOW), r);
    let series = polynomial(simd, r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    let power =
        simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded), simd.splat_u32s(23)));
    simd.select_f32s(simd.less_than_f32s(x, simd.splat_f32s(-60.0)), simd.splat_f32s(0.0), simd.mul_f32s(series, power))
}

/// Replaces each value by `f` of it.
#[inline(always)]
pub(super) fn map<S: Simd>(simd: S, values: &mut [f32], f: impl Fn(S::f32s) -> S::f32s) {
    let (lanes, tail) = S::as_mut_simd_f32s(values);
    for lane in lanes {
        *lane = f(*lane);
    }
    if !tail.is_empty() {
        let last = f(simd.partial_load_f32s(tail));
        simd.partial_store_f32s(tail, last);
    }
}

/// The sum of `f` over the values.
#[inline(always)]
pub(super) fn sum_of<S: Simd>(simd: S, values: &[f32], f: impl Fn(S::f32s) -> S::f32s) -> f32 {
    let (lanes, tail) = S::as_simd_f32s(values);
    let (pairs, odd) = lanes.as_chunks::<2>();
    let mut sums = [simd.splat_f32s(0.0); 2];
    for pair in pairs {
        sums = [simd.add_f32s(sums[0], f(pair[0])), simd.add_f32s(sums[1], f(pair[1]))];
    }
    for &lane in odd {
        sums[0] = simd.add_f32s(sums[0], f(lane));
    }
    let mut sum = simd.reduce_sum_f32s(simd.add_f32s(sums[0], sums[1]));
    if !tail.is_empty() {
        let last = [f(simd.partial_load_f32s(tail))];
        sum += bytemuck::cast_slice::<_, f32>(&last)[..tail.len()].iter().sum::<f32>();
    }
    sum
}

/// The largest value, or 0 if all are minus infinity, so that subtracting it never gives NaN.
#[inline(always)]
fn shift<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (lanes, tail) = S::as_simd_f32s(values);
    let mut top = simd.splat_f32s(f32::NEG_INFINITY);
    for &lane in lanes {
        top = simd.max_f32s(top, lane);
    }
    let top = tail.iter().fold(simd.reduce_max_f32s(top), |top, &value| top.max(value));
    if top == f32::NEG_INFINITY { 0.0 } else { top }
}

vectorized! {
    /// `ln Σ exp(value)`.
    pub(crate) fn log_sum_exp<'a, S>(simd, values: &'a [f32]) -> f32 {
        let shift = shift(simd, values);
        let top = simd.splat_f32s(shift);
        shift + sum_of(simd, values, #[inline(always)] |x| exp(simd, simd.sub_f32s(x, top))).ln()
    }
}

vectorized! {
    /// The softmax, in place.
    pub(super) fn softmax<'a, S>(simd, values: &'a mut [f32]) -> () {
        let top = simd.splat_f32s(shift(simd, values));
        map(simd, values, #[inline(always)] |x| exp(simd, simd.sub_f32s(x, top)));
        let scale = simd.splat_f32s(1.0 / sum_of(simd, values, #[inline(always)] |x| x));
        map(simd, values, #[inline(always)] |x| simd.mul_f32s(x, scale));
    }
}

vectorized! {
    /// The place and value of the largest; on a tie, the first.
    pub(crate) fn largest<'a, S>(simd, values: &'a [f32]) -> (usize, f32) {
        /// Searching a chunk has no early exit, and so vectorises.
        const CHUNK: usize = 64;
        let top = shift(simd, values);
        let has_top = |chunk: &[f32]| chunk.iter().fold(false, |has, &value| has | (value == top));
        let start = CHUNK * values.chunks(CHUNK).position(has_top).unwrap_or(0);
        let place = values[start..].iter().position(|&value| value == top).map_or(0, |place| start + place);
        (place, values.get(place).copied().unwrap_or(f32::NEG_INFINITY))
    }
}

vectorized! {
    /// Fills `lowered` with `value - strength fall`.
    pub(super) fn lower<'a, S>(_simd, values: &'a [f32], fall: &'a [f32], strength: f32, lowered: &'a mut [f32]) -> () {
        for ((lowered, value), fall) in lowered.iter_mut().zip(values).zip(fall) {
            *lowered = value - strength * fall;
        }
    }
}
