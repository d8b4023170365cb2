//! The vector instructions of a product, on lines of sixteen f32 values.
//!
//! pulp's portable vectors cannot widen f16 or multiply bf16, so each instruction set has its own few lines here.

use bytemuck::{Pod, cast};
use half::f16;

/// Sixteen 32-bit words: one line of the processor's cache.
pub(super) type Words = [u32; 16];

pub(super) trait Lanes: Copy {
    type Line: Pod;
    /// Whether the registers hold the sums of a whole strip for six rows.
    const IS_WIDE: bool = false;

    /// Runs `work` in a function that is compiled for these instructions.
    fn enter(self, work: impl FnOnce());

    fn splat(self, value: f32) -> Self::Line;

    /// `a b + sum`.
    fn multiply_add(self, a: Self::Line, b: Self::Line, sum: Self::Line) -> Self::Line;

    /// Widens the bf16 value in the low or the high half of each word.
    #[inline(always)]
    fn bf16(self, words: &Words, is_high: bool) -> Self::Line {
        let mut wide = *words;
        for word in &mut wide {
            *word = if is_high { *word & 0xffff_0000 } else { *word << 16 };
        }
        cast(wide)
    }

    fn f16(self, bits: &[u16; 16]) -> Self::Line;

    /// Adds both products of the pairs of bf16 values in `a` and `b`.
    #[inline(always)]
    fn multiply_add_pairs(self, _a: Self::Line, _b: Self::Line, _sum: Self::Line) -> Self::Line {
        unreachable!("only processors with bf16 products are given pairs")
    }

    /// Asks for the memory at `address`, which need not be valid. What `is_next` goes to the first-level cache, and anything
    /// else to the second.
    #[inline(always)]
    fn prefetch(self, _address: *const Words, _is_next: bool) {}
}

/// Asks for the memory of some values.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(in crate::kernels) fn prefetch(values: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(unit) = pulp::x86::V1::try_new() {
        values
            .chunks(16)
            .for_each(|line| unit.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.as_ptr().cast()));
    }
}

/// Work that is compiled for each instruction set.
pub(super) trait WithLanes {
    fn run<L: Lanes>(self, lanes: L);
}

/// The instruction sets, from the widest.
#[derive(Debug, Clone, Copy)]
pub(super) enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    Portable,
}

impl Instructions {
    /// Those that this processor has, the best first.
    pub(super) fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let own = [pulp::x86::V4::try_new().map(Self::Avx512), x86::Avx2::try_new().map(Self::Avx2)];
        #[cfg(not(target_arch = "x86_64"))]
        let own = [None];
        own.into_iter().flatten().chain([Self::Portable])
    }

    pub(super) fn best() -> Self {
        static BEST: std::sync::OnceLock<Instructions> = std::sync::OnceLock::new();
        *BEST.get_or_init(|| Self::available().next().expect("the portable code runs anywhere"))
    }

    pub(super) fn run(self, work: impl WithLanes) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(lanes) => work.run(lanes),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(lanes) => work.run(lanes),
            Self::Portable => work.run(Portable),
        }
    }

    /// Whether [`run_on_pairs`](Self::run_on_pairs) can run, and is known to be faster than widening. That has been
    /// measured only on AMD's processors.
    pub(super) fn has_fast_pairs(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Self::Avx512(_) = self {
            // Only AMD has SSE4a.
            return x86::Avx512Bf16::is_available() && is_x86_feature_detected!("sse4a");
        }
        false
    }

    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub(super) fn run_on_pairs(self, work: impl WithLanes) {
        #[cfg(target_arch = "x86_64")]
        if let (Self::Avx512(wide), Some(pairs)) = (self, x86::Avx512Bf16::try_new()) {
            return work.run(x86::Pairs(wide, pairs));
        }
        unreachable!("only processors with bf16 products are given pairs")
    }
}

/// Plain arrays, which the compiler vectorises for the target that it builds for.
#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    type Line = [f32; 16];

    #[inline(always)]
    fn enter(self, work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Line {
        [value; 16]
    }

    #[inline(always)]
    fn multiply_add(self, a: Self::Line, b: Self::Line, mut sum: Self::Line) -> Self::Line {
        for ((sum, a), b) in sum.iter_mut().zip(a).zip(b) {
            // Without the instruction, a fused multiply-add is a slow call.
            *sum = if cfg!(target_arch = "aarch64") { a.mul_add(b, *sum) } else { a * b + *sum };
        }
        sum
    }

    #[inline(always)]
    fn f16(self, bits: &[u16; 16]) -> Self::Line {
        let mut values = [0.0; 16];
        half::slice::HalfFloatSliceExt::convert_to_f32_slice(&bits.map(f16::from_bits)[..], &mut values);
        values
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __m256, __m256i, __m512, __m512bh, _MM_HINT_T0, _MM_HINT_T1, _mm256_cvtph_ps, _mm512_dpbf16_ps,
    };

    use bytemuck::cast;
    use pulp::x86::V4;

    use super::{Lanes, Words};

    pulp::simd_type!({
        #[allow(missing_docs)]
        pub struct Avx2 {
            sse: f!("sse"),
            avx: f!("avx"),
            avx2: f!("avx2"),
            fma: f!("fma"),
            f16c: f!("f16c"),
        }

        #[allow(missing_docs)]
        pub struct Avx512Bf16 {
            avx512f: f!("avx512f"),
            avx512bf16: f!("avx512bf16"),
        }
    });

    #[inline(always)]
    fn prefetch(unit: pulp::core_arch::x86::Sse, address: *const Words, is_next: bool) {
        match is_next {
            true => unit._mm_prefetch::<_MM_HINT_T0>(address.cast()),
            false => unit._mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }

    /// The high half of a word.
    const HIGH: i32 = -0x1_0000;

    impl Lanes for V4 {
        type Line = __m512;
        const IS_WIDE: bool = true;

        #[inline(always)]
        fn enter(self, work: impl FnOnce()) {
            self.vectorize(work);
        }

        #[inline(always)]
        fn splat(self, value: f32) -> __m512 {
            self.avx512f._mm512_set1_ps(value)
        }

        #[inline(always)]
        fn multiply_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
            self.avx512f._mm512_fmadd_ps(a, b, sum)
        }

        #[inline(always)]
        fn bf16(self, words: &Words, is_high: bool) -> __m512 {
            let (unit, words) = (self.avx512f, cast(*words));
            cast(match is_high {
                true => unit._mm512_and_si512(words, unit._mm512_set1_epi32(HIGH)),
                false => unit._mm512_slli_epi32::<16>(words),
            })
        }

        #[inline(always)]
        fn f16(self, bits: &[u16; 16]) -> __m512 {
            self.avx512f._mm512_cvtph_ps(cast(*bits))
        }

        #[inline(always)]
        fn prefetch(self, address: *const Words, is_next: bool) {
            prefetch(self.sse, address, is_next);
        }
    }

    #[derive(Clone, Copy)]
    pub(super) struct Pairs(pub(super) V4, pub(super) Avx512Bf16);

    impl Lanes for Pairs {
        type Line = __m512;
        const IS_WIDE: bool = true;

        #[inline(always)]
        fn enter(self, work: impl FnOnce()) {
            self.1.vectorize(work);
        }

        #[inline(always)]
        fn splat(self, value: f32) -> __m512 {
            self.0.splat(value)
        }

        #[inline(always)]
        fn multiply_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
            self.0.multiply_add(a, b, sum)
        }

        #[inline(always)]
        fn f16(self, bits: &[u16; 16]) -> __m512 {
            self.0.f16(bits)
        }

        #[inline(always)]
        #[allow(unsafe_code)]
        fn multiply_add_pairs(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
            // SAFETY: this holds the token for the instruction, and any bits are valid in either type of vector.
            unsafe {
                let pairs = |line| std::mem::transmute::<__m512, __m512bh>(line);
                _mm512_dpbf16_ps(sum, pairs(a), pairs(b))
            }
        }

        #[inline(always)]
        fn prefetch(self, address: *const Words, is_next: bool) {
            self.0.prefetch(address, is_next);
        }
    }

    impl Lanes for Avx2 {
        type Line = [__m256; 2];

        #[inline(always)]
        fn enter(self, work: impl FnOnce()) {
            self.vectorize(work);
        }

        #[inline(always)]
        fn splat(self, value: f32) -> Self::Line {
            [self.avx._mm256_set1_ps(value); 2]
        }

        #[inline(always)]
        fn multiply_add(self, a: Self::Line, b: Self::Line, sum: Self::Line) -> Self::Line {
            [self.fma._mm256_fmadd_ps(a[0], b[0], sum[0]), self.fma._mm256_fmadd_ps(a[1], b[1], sum[1])]
        }

        #[inline(always)]
        fn bf16(self, words: &Words, is_high: bool) -> Self::Line {
            let (unit, [a, b]) = (self.avx2, cast::<_, [__m256i; 2]>(*words));
            let high = self.avx._mm256_set1_epi32(HIGH);
            cast(match is_high {
                true => [unit._mm256_and_si256(a, high), unit._mm256_and_si256(b, high)],
                false => [unit._mm256_slli_epi32::<16>(a), unit._mm256_slli_epi32::<16>(b)],
            })
        }

        #[inline(always)]
        #[allow(unsafe_code)]
        fn f16(self, bits: &[u16; 16]) -> Self::Line {
            let [a, b] = cast(*bits);
            // SAFETY: this holds the token for the instruction.
            unsafe { [_mm256_cvtph_ps(a), _mm256_cvtph_ps(b)] }
        }

        #[inline(always)]
        fn prefetch(self, address: *const Words, is_next: bool) {
            prefetch(self.sse, address, is_next);
        }
    }
}
