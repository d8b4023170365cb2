//! What a model takes in memory, by its plan alone, and so where its weights can be kept.

use burn::tensor::Device;
use trimtab_core::Float;
use trimtab_core::head::Head;
use trimtab_core::weight::{TILE_ROWS, held_type};

use crate::{Error, LoadOptions, Outline, Placement};

/// The fewest tokens that run together. Each pass reads the weights from memory, so fewer would be far slower.
pub(crate) const LEAST_TOKENS: usize = 32;
/// The tokens that run together when gradients are taken. A backward pass holds the activations of every block.
pub(crate) const GRADIENT_TOKENS: usize = 256;
/// What the allocator wastes, and the buffers too small to count.
pub(crate) const SLACK: u64 = 12 << 20;

/// The size of some matrices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Size {
    pub(crate) stored_bytes: u64,
    pub(crate) values: u64,
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |a, b| Self {
            stored_bytes: a.stored_bytes + b.stored_bytes,
            values: a.values + b.values,
        })
    }
}

impl Size {
    fn held(self, operands: Float, device: &Device) -> u64 {
        // Only a type of 16 bits can be held as it is stored, and be smaller than the operands.
        let stays_as_stored = held_type(Float::Bf16, operands, device) != operands;
        if stays_as_stored { self.stored_bytes } else { operands.bytes() as u64 * self.values }
    }
}

/// The widths of a transformer's activations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Widths {
    pub(crate) layers: usize,
    pub(crate) stream: usize,
    pub(crate) queries: usize,
    pub(crate) keys: usize,
    /// Those of an MLP that takes as much memory to run as any block's.
    pub(crate) neurons: usize,
    /// The most in any block, with those of all its experts.
    pub(crate) all_neurons: usize,
    /// 0 without a head over the vocabulary.
    pub(crate) vocabulary: usize,
}

impl Widths {
    /// The bytes that one block needs for `tokens` at once, if its MLP takes `mlp_tokens` of them at a time.
    pub(crate) fn block_bytes(self, tokens: usize, mlp_tokens: usize) -> u64 {
        // The stream, its norm and a branch's output; the queries and what they attend to; the keys and values.
        let attention = 3 * self.stream + 2 * self.queries + 2 * self.keys;
        // The gate and the other projection, and as much again that the allocator keeps from the last time.
        let mlp = 3 * self.neurons;
        4 * (tokens as u64 * attention as u64 + tokens.min(mlp_tokens) as u64 * mlp as u64)
    }

    /// The bytes that a cache takes for each token.
    pub(crate) fn cache_bytes(self) -> u64 {
        4 * 2 * (self.layers * self.keys) as u64
    }

    /// The bytes that a reduction over the vocabulary needs: a tile as it is stored and in f32, and its logits.
    pub(crate) fn head_bytes(self) -> u64 {
        const POSITIONS: usize = 512;
        4 * (TILE_ROWS.min(self.vocabulary) * (2 * self.stream + POSITIONS) + 4 * self.vocabulary) as u64
    }

    /// The bytes that a pass with gradients holds until they are taken, with a few copies of its logits.
    pub(crate) fn gradient_bytes(self) -> u64 {
        let logits = 4 * 4 * (GRADIENT_TOKENS * self.vocabulary) as u64;
        self.layers as u64 * self.block_bytes(GRADIENT_TOKENS, GRADIENT_TOKENS) + logits
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub(crate) matrices: Size,
    pub(crate) largest_block: Size,
    /// The type of the matrices, if they have but one.
    pub(crate) stored: Option<Float>,
    /// Norms, biases and whatever else is always in memory, in f32.
    pub(crate) other_bytes: u64,
    pub(crate) widths: Widths,
}

impl Outline {
    /// Whether the matrices stay in their file.
    ///
    /// # Errors
    /// If there is not the memory to run the model even so, or at all in the placement that was asked for.
    pub(crate) fn is_streamed(&self, options: &LoadOptions) -> Result<bool, Error> {
        let (Footprint { matrices, largest_block, other_bytes, widths, .. }, name) = (self.footprint, &self.name);
        let operands = options.operands(self)?;
        let (budget, weights) = (options.budget(), matrices.held(operands, &options.device));
        let beside = other_bytes.saturating_add(options.reserve).saturating_add(SLACK);
        // No block is held while the head runs.
        let working = |block: u64| widths.head_bytes().max(block + widths.block_bytes(LEAST_TOKENS, LEAST_TOKENS));
        // Weights that leave no room for whole batches are quicker streamed.
        let batches = (widths.block_bytes(512, 512) + 2 * Head::LOGIT_BYTES as u64).min(weights / 2);
        let wanted =
            beside.saturating_add(working(0) + batches + if options.shares_memory { 2 * weights } else { weights });
        let is_streamed = match options.placement {
            Placement::Auto => widths.layers > 0 && budget.room_for(wanted) < wanted,
            placement => placement == Placement::Streamed,
        };
        let (held, how) = match (is_streamed, options.placement) {
            (true, _) => (working(largest_block.held(operands, &options.device)), ", even a block at a time,"),
            (false, Placement::Resident) => (weights + working(0), " with all its weights in memory"),
            (false, _) => (weights + working(0), ""),
        };
        budget.require(beside.saturating_add(held), || format!("running `{name}`{how}"))?;
        Ok(is_streamed)
    }
}
