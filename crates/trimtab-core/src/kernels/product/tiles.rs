//! The inner loops of a product: a few rows of the input times one strip of the matrix, with the sums in registers.
//!
//! Each sum adds its terms one at a time, in order. So a row's result is the same to the last bit whatever rows share
//! its batch, and however many threads run.
#![allow(clippy::needless_range_loop, reason = "fixed ranges unroll into registers")]

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::{cast, cast_ref};

use super::lanes::{Instructions, Lanes, WithLanes, Words};

/// The outputs in a strip.
pub(crate) const STRIP: usize = 64;
const LINES: usize = STRIP / 16;
/// The input rows in a tile.
const ROWS: usize = 6;
/// The steps taken before the sums go back to memory. A strip's part of 128 KiB stays in the second-level cache.
const DEPTH: usize = 512;
/// How many steps ahead a tile that reads its strip alone asks for memory.
const AHEAD: usize = 24;

/// A strip's weights for one input in f32, or for two in 16 bits.
pub(in crate::kernels) type Step = [Words; LINES];

/// What the words of a [`Step`] hold. These are numbers, so that they can be parameters of a function's type.
pub(super) mod layout {
    /// One f32 for each output.
    pub const F32: u8 = 0;
    /// For each output, the first input's bf16 in the low half and the second's in the high half.
    pub const BF16: u8 = 1;
    /// The first input's f16 for every output, and then the second's.
    pub const F16: u8 = 2;
    /// As `BF16`, and the input's words hold such pairs too.
    pub const PAIRS: u8 = 3;
}

/// `out = x stripsᵀ`, or `out += x stripsᵀ`, for the rows `xs` and `outs`.
pub(in crate::kernels) struct Job<'a, 'o> {
    pub(in crate::kernels) xs: &'a [&'a [f32]],
    /// One strip after another, `steps` each.
    pub(in crate::kernels) strips: &'a [Step],
    pub(in crate::kernels) steps: usize,
    pub(in crate::kernels) outs: &'a mut [&'o mut [f32]],
    pub(in crate::kernels) adds: bool,
}

impl Job<'_, '_> {
    pub(in crate::kernels) fn run_in_f32(self) {
        self.run(layout::F32, Instructions::best());
    }

    pub(super) fn run(self, layout: u8, instructions: Instructions) {
        match layout {
            layout::F32 => instructions.run(InLayout::<{ layout::F32 }>(self)),
            layout::BF16 => instructions.run(InLayout::<{ layout::BF16 }>(self)),
            layout::F16 => instructions.run(InLayout::<{ layout::F16 }>(self)),
            _ => instructions.run_on_pairs(InLayout::<{ layout::PAIRS }>(self)),
        }
    }
}

struct InLayout<'a, 'o, const LAYOUT: u8>(Job<'a, 'o>);

/// The words of the input that go with one step.
const fn inputs_per_step(layout: u8) -> usize {
    if layout == layout::BF16 || layout == layout::F16 { 2 } else { 1 }
}

impl<const LAYOUT: u8> WithLanes for InLayout<'_, '_, LAYOUT> {
    fn run<L: Lanes>(self, lanes: L) {
        let Job { xs, strips, steps, outs, adds } = self.0;
        let (rows, outputs) = (xs.len(), outs.first().map_or(0, |out| out.len()));
        let tiles = rows.div_ceil(ROWS);
        // One tile reads each weight once, so it has nothing to keep in the cache.
        let depth = if tiles == 1 { steps } else { steps.div_ceil(steps.div_ceil(DEPTH)) };
        for (strip, first_output) in strips.chunks(steps).zip((0..outputs).step_by(STRIP)) {
            for (index, part) in strip.chunks(depth).enumerate() {
                for tile in 0..tiles {
                    // Tiles are as even as they can be, since one of a single row is slow.
                    let own = tile * rows / tiles..(tile + 1) * rows / tiles;
                    let tile = Tile {
                        xs: &xs[own.clone()],
                        first_input: index * depth * inputs_per_step(LAYOUT),
                        steps: part,
                        outs: &mut outs[own],
                        outputs: first_output..outputs.min(first_output + STRIP),
                        adds: adds || index > 0,
                        prefetch: prefetch_from(part, tile, tiles),
                    };
                    tile.run::<L, LAYOUT>(lanes, tiles < LINES);
                }
            }
        }
    }
}

/// Where the memory begins that a tile asks for while it computes. Enough tiles share out the strip's next part, a line
/// for each step. A few take all the lines, a little ahead of their own.
fn prefetch_from(part: &[Step], tile: usize, tiles: usize) -> *const Words {
    match tiles < LINES {
        true => part.as_ptr().wrapping_add(if tile == 0 { AHEAD } else { part.len() }).cast(),
        false => part.as_ptr_range().end.cast::<Words>().wrapping_add(tile % LINES * part.len()),
    }
}

struct Tile<'a, 'o> {
    xs: &'a [&'a [f32]],
    first_input: usize,
    steps: &'a [Step],
    outs: &'a mut [&'o mut [f32]],
    outputs: Range<usize>,
    adds: bool,
    prefetch: *const Words,
}

impl Tile<'_, '_> {
    fn run<L: Lanes, const LAYOUT: u8>(self, lanes: L, is_one_of_few: bool) {
        match is_one_of_few {
            true => self.by_rows::<L, LAYOUT, LINES>(lanes),
            false => self.by_rows::<L, LAYOUT, 1>(lanes),
        }
    }

    fn by_rows<L: Lanes, const LAYOUT: u8, const PREFETCHED: usize>(self, lanes: L) {
        match (self.xs.len(), L::IS_WIDE) {
            (1, _) => self.by_lines::<L, LAYOUT, 1, LINES, LINES>(lanes),
            (2, true) => self.by_lines::<L, LAYOUT, 2, LINES, LINES>(lanes),
            (3, true) => self.by_lines::<L, LAYOUT, 3, LINES, LINES>(lanes),
            (4, true) => self.by_lines::<L, LAYOUT, 4, LINES, PREFETCHED>(lanes),
            (5, true) => self.by_lines::<L, LAYOUT, 5, LINES, PREFETCHED>(lanes),
            (_, true) => self.by_lines::<L, LAYOUT, ROWS, LINES, PREFETCHED>(lanes),
            (2, false) => self.by_lines::<L, LAYOUT, 2, 2, LINES>(lanes),
            (3, false) => self.by_lines::<L, LAYOUT, 3, 1, LINES>(lanes),
            (4, false) => self.by_lines::<L, LAYOUT, 4, 1, 1>(lanes),
            (5, false) => self.by_lines::<L, LAYOUT, 5, 1, 1>(lanes),
            (_, false) => self.by_lines::<L, LAYOUT, ROWS, 1, 1>(lanes),
        }
    }

    /// Takes `R` rows through the strip, `W` lines of it at a time. Inlined, it would share its registers with the
    /// loops around it.
    #[inline(never)]
    fn by_lines<L: Lanes, const LAYOUT: u8, const R: usize, const W: usize, const PREFETCHED: usize>(self, lanes: L) {
        lanes.enter(
            #[inline(always)]
            || {
                for first_line in (0..self.outputs.len().div_ceil(16)).step_by(W) {
                    let first = self.outputs.start + 16 * first_line;
                    let outputs = first..self.outputs.end.min(first + 16 * W);
                    let mut sums = [[lanes.splat(0.0); W]; R];
                    for r in 0..if self.adds { R } else { 0 } {
                        sums[r] = load::<L, W>(lanes, &self.outs[r][outputs.clone()]);
                    }
                    let sums = self.multiply::<L, LAYOUT, R, W, PREFETCHED>(lanes, first_line.min(LINES - W), sums);
                    for r in 0..R {
                        store::<L, W>(sums[r], &mut self.outs[r][outputs.clone()]);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn multiply<L: Lanes, const LAYOUT: u8, const R: usize, const W: usize, const PREFETCHED: usize>(
        &self,
        lanes: L,
        first_line: usize,
        mut sums: [[L::Line; W]; R],
    ) -> [[L::Line; W]; R] {
        let inputs = inputs_per_step(LAYOUT);
        let prefetch = self.prefetch;
        let mut xs = [&[][..]; R];
        for r in 0..R {
            xs[r] = &self.xs[r][self.first_input..][..self.steps.len() * inputs];
        }
        for (index, step) in self.steps.iter().enumerate() {
            for line in 0..PREFETCHED {
                lanes.prefetch(prefetch.wrapping_add(index * PREFETCHED + line), PREFETCHED == LINES);
            }
            for input in 0..inputs {
                if LAYOUT == layout::BF16 {
                    // Without this the words are kept for their second half, in registers that the sums need.
                    compiler_fence(Ordering::SeqCst);
                }
                let mut weights = [lanes.splat(0.0); W];
                for w in 0..W {
                    weights[w] = match LAYOUT {
                        layout::BF16 => lanes.bf16(&step[first_line + w], input == 1),
                        layout::F16 => lanes.f16(&cast_ref::<_, [[[u16; 16]; LINES]; 2]>(step)[input][first_line + w]),
                        _ => cast(step[first_line + w]),
                    };
                }
                for r in 0..R {
                    // SAFETY: each row was cut to `inputs` values for each step. The compiler does not see that.
                    #[allow(unsafe_code)]
                    let x = lanes.splat(unsafe { *xs[r].get_unchecked(index * inputs + input) });
                    for w in 0..W {
                        sums[r][w] = match LAYOUT {
                            layout::PAIRS => lanes.multiply_add_pairs(x, weights[w], sums[r][w]),
                            _ => lanes.multiply_add(x, weights[w], sums[r][w]),
                        };
                    }
                }
            }
        }
        sums
    }
}

/// Up to `W` lines of values. They are usually whole, and a known length needs no call.
#[inline(always)]
fn load<L: Lanes, const W: usize>(lanes: L, values: &[f32]) -> [L::Line; W] {
    let mut lines = [lanes.splat(0.0); W];
    if values.len() == 16 * W {
        for w in 0..W {
            lines[w] = cast(values.as_chunks::<16>().0[w]);
        }
        return lines;
    }
    bytemuck::cast_slice_mut(&mut lines)[..values.len()].copy_from_slice(values);
    lines
}

#[inline(always)]
fn store<L: Lanes, const W: usize>(lines: [L::Line; W], values: &mut [f32]) {
    if values.len() == 16 * W {
        for w in 0..W {
            values.as_chunks_mut::<16>().0[w] = cast(lines[w]);
        }
    } else {
        let copy = std::hint::black_box(lines);
        values.copy_from_slice(&bytemuck::cast_slice(&copy)[..values.len()]);
    }
}
