//! Exact sums and products of floats. Every float is `m × 2^e`, so big integers suffice.

use std::cmp::Ordering;
use std::ops::{Mul, Sub};

use num_bigint::{BigInt, Sign};

/// `integer × 2^exponent`.
#[derive(Debug, Clone, Default)]
pub(super) struct Exact {
    integer: BigInt,
    exponent: i64,
}

/// A finite float as an odd integer, or 0, and an exponent.
fn parts(value: f64) -> (i64, i64) {
    assert!(value.is_finite(), "numbers are checked where they enter");
    let (field, fraction) = ((value.to_bits() >> 52) & 0x7ff, value.to_bits() & ((1 << 52) - 1));
    let integer = if field == 0 { fraction } else { fraction | 1 << 52 } as i64;
    let zeros = integer.trailing_zeros() % 64;
    (if value < 0.0 { -integer } else { integer } >> zeros, field.max(1) as i64 - 1075 + i64::from(zeros))
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        let (integer, exponent) = parts(value);
        Self { integer: integer.into(), exponent }
    }
}

impl Exact {
    pub(super) fn sign(&self) -> Ordering {
        self.integer.sign().cmp(&Sign::NoSign)
    }

    /// Adds `value × factor`.
    pub(super) fn add_product(&mut self, value: &Self, factor: f64) {
        let (integer, exponent) = parts(factor);
        if integer == 0 || value.sign().is_eq() {
            return;
        }
        let exponent = exponent + value.exponent;
        if self.sign().is_eq() {
            self.exponent = exponent;
        } else if exponent < self.exponent {
            self.integer <<= self.exponent - exponent;
            self.exponent = exponent;
        }
        let shift = exponent - self.exponent;
        // Shifting the small factor, where it fits, saves a pass over the product.
        if shift < i64::from(integer.unsigned_abs().leading_zeros()) {
            self.integer += &value.integer * (integer << shift);
        } else {
            self.integer += (&value.integer * integer) << shift;
        }
    }

    pub(super) fn dot(
        a: impl IntoIterator<Item = impl Into<f64>>,
        b: impl IntoIterator<Item = impl Into<f64>>,
    ) -> Self {
        let mut sum = Self::default();
        a.into_iter().zip(b).for_each(|(a, b)| sum.add_product(&Self::from(a.into()), b.into()));
        sum
    }

    /// The quotient by a positive number, as [`rounded`](Self::rounded) gives it.
    pub(super) fn ratio(&self, divisor: &Self) -> f64 {
        // Both are scaled so that the divisor is near 1, whatever its size.
        let scaled = |value: &Self| Self {
            exponent: value.exponent - divisor.exponent - divisor.integer.bits() as i64,
            ..value.clone()
        };
        scaled(self).rounded() / scaled(divisor).rounded()
    }

    /// For reports: within a rounding of the value, finite, and of the same sign.
    pub(super) fn rounded(&self) -> f64 {
        let dropped = self.integer.bits().saturating_sub(64);
        let top = u64::try_from(self.integer.magnitude() >> dropped).expect("64 bits") as f64;
        let size =
            libm::scalbn(top, (self.exponent + dropped as i64).clamp(-5000, 5000) as i32).clamp(5e-324, f64::MAX);
        size * f64::from(self.sign() as i8)
    }
}

impl Sub for &Exact {
    type Output = Exact;

    fn sub(self, other: Self) -> Exact {
        let mut difference = self.clone();
        difference.add_product(other, -1.0);
        difference
    }
}

impl Mul for &Exact {
    type Output = Exact;

    #[allow(clippy::suspicious_arithmetic_impl, reason = "exponents add")]
    fn mul(self, other: Self) -> Exact {
        Exact { integer: &self.integer * &other.integer, exponent: self.exponent + other.exponent }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A fused multiply-add gives the rounding error of a product exactly.
        #[test]
        fn what_a_float_product_loses_is_kept(a in -1e9..1e9_f64, b in -1e-9..1e-9_f64, far in -300..300) {
            let huge = 10_f64.powi(far);
            prop_assert_eq!(Exact::dot([huge, a, -1.0, -huge], [huge, b, a * b, huge]).rounded(), a.mul_add(b, -(a * b)));
            prop_assert_eq!((&(&Exact::from(a) * &b.into()) - &(a * b).into()).rounded(), a.mul_add(b, -(a * b)));
        }
    }

    #[test]
    fn the_ends_of_the_range_keep_their_sign() {
        for value in [0.0, -0.0, 5e-324, -2e-310, -1.0, f64::MAX] {
            assert_eq!(Exact::from(value).rounded(), value);
        }
        assert_eq!(
            [Exact::dot([5e-324], [-5e-324]), Exact::dot([1e308], [1e308])].map(|x| x.rounded()),
            [-5e-324, f64::MAX]
        );
    }
}
