//! Putting a matrix into strips, and taking it out again.
//!
//! A strip holds 64 outputs. Each [`Step`] of it has their weights for one input side by side, so a product reads the
//! strip from its first byte to its last.

use super::tiles::{STRIP, Step};
use crate::host::zeros;

/// Steps that begin on a line of the cache.
pub(in crate::kernels) struct Steps {
    words: Vec<u32>,
    start: usize,
    count: usize,
}

impl Steps {
    pub(in crate::kernels) fn zeros(count: usize) -> Self {
        const LINE_WORDS: usize = 16;
        let words = zeros::<u32>(count * STRIP + LINE_WORDS);
        let start = words.as_ptr().align_offset(4 * LINE_WORDS).min(LINE_WORDS);
        Self { words, start, count }
    }
}

impl std::ops::Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        bytemuck::cast_slice(&self.words[self.start..][..self.count * STRIP])
    }
}

impl std::ops::DerefMut for Steps {
    fn deref_mut(&mut self) -> &mut [Step] {
        bytemuck::cast_slice_mut(&mut self.words[self.start..][..self.count * STRIP])
    }
}

/// Four words that need not be aligned.
type Quad = [u8; 16];

#[inline(always)]
fn transposed(quads: [Quad; 4]) -> [Quad; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        // The compiler does not find these shuffles by itself.
        let (unit, [a, b, c, d]) = (pulp::x86::V1::try_new().expect("x86-64 has SSE2").sse2, bytemuck::cast(quads));
        let (low, high) = (unit._mm_unpacklo_epi32(a, b), unit._mm_unpackhi_epi32(a, b));
        let (next_low, next_high) = (unit._mm_unpacklo_epi32(c, d), unit._mm_unpackhi_epi32(c, d));
        bytemuck::cast([
            unit._mm_unpacklo_epi64(low, next_low),
            unit._mm_unpackhi_epi64(low, next_low),
            unit._mm_unpacklo_epi64(high, next_high),
            unit._mm_unpackhi_epi64(high, next_high),
        ])
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let words: [[u32; 4]; 4] = bytemuck::cast(quads);
        bytemuck::cast([0, 1, 2, 3].map(|column| words.map(|row| row[column])))
    }
}

/// Steps that are moved together, so that both sides stay in the first-level cache.
const BLOCK: usize = 64;

/// Makes word `k` of each of up to 64 `rows` a word of step `k`. A row's last word may be cut short.
pub(in crate::kernels) fn interleave(rows: &[&[u8]], strip: &mut [Step]) {
    let length = rows.first().map_or(0, |row| row.len());
    let whole_quads = length / 16;
    let steps: &mut [[Quad; STRIP / 4]] = bytemuck::cast_slice_mut(strip);
    for (block, steps) in steps[..4 * whole_quads].chunks_mut(BLOCK).enumerate() {
        for (place, four) in rows.chunks(4).enumerate().take(STRIP / 4) {
            let steps = steps.as_chunks_mut::<4>().0;
            // A missing row repeats the first. No output is read from it.
            let quads =
                |row: usize| &four.get(row).unwrap_or(&four[0]).as_chunks().0[block * BLOCK / 4..][..steps.len()];
            let (a, b, c, d) = (quads(0), quads(1), quads(2), quads(3));
            for (index, steps) in steps.iter_mut().enumerate() {
                for (step, quad) in steps.iter_mut().zip(transposed([a[index], b[index], c[index], d[index]])) {
                    step[place] = quad;
                }
            }
        }
    }
    let steps: &mut [[[u8; 4]; STRIP]] = bytemuck::cast_slice_mut(&mut strip[4 * whole_quads..]);
    for (place, row) in rows.iter().enumerate().filter(|_| 16 * whole_quads < length) {
        for (step, word) in steps.iter_mut().zip(row[16 * whole_quads..].chunks(4)) {
            step[place] = [0; 4];
            step[place][..word.len()].copy_from_slice(word);
        }
    }
}

/// Undoes [`interleave`] into 64 rows, each of `row_words` words, which is a multiple of four.
pub(super) fn deinterleave(strip: &[Step], rows: &mut [u32], row_words: usize) {
    let steps: &[[Quad; STRIP / 4]] = bytemuck::cast_slice(strip);
    let (rows, row_quads): (&mut [Quad], _) = (bytemuck::cast_slice_mut(rows), row_words / 4);
    for (block, steps) in steps.chunks(BLOCK).enumerate() {
        for place in 0..STRIP / 4 {
            for (index, four) in (block * BLOCK / 4..).zip(steps.chunks(4)) {
                let quad = |step: usize| four.get(step).unwrap_or(&four[0])[place];
                for (row, quad) in (4 * place..).zip(transposed([quad(0), quad(1), quad(2), quad(3)])) {
                    rows[row * row_quads + index] = quad;
                }
            }
        }
    }
}

/// Makes each of `rows`, of up to 64 values, a step.
pub(in crate::kernels) fn stack<'a>(rows: impl IntoIterator<Item = &'a [f32]>, strip: &mut [Step]) {
    for (step, row) in strip.iter_mut().zip(rows) {
        match <&[f32; STRIP]>::try_from(row) {
            Ok(whole) => *step = bytemuck::cast(*whole),
            Err(_) => bytemuck::cast_mut::<_, [f32; STRIP]>(step)[..row.len()].copy_from_slice(row),
        }
    }
}
