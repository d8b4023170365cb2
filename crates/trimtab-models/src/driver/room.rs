//! How large a model's batches are: as large as keeps the device busy, within the memory that is left.

use trimtab_core::device;
use trimtab_core::head::Head;
use trimtab_core::memory::Budget;

use crate::footprint::{GRADIENT_TOKENS, LEAST_TOKENS, SLACK};
use crate::{Error, Transformer};

/// The batches in one pass of a model in memory, if they are variants that share their first blocks.
const RESIDENT_BATCHES: usize = 16;
/// The cache that decoding in memory may always have. A large model may have half its own size.
const RESIDENT_CACHE_BYTES: u64 = 128 << 20;

/// The sizes of one pass.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    /// The tokens that go through a block together.
    pub(crate) batch_tokens: usize,
    /// The bytes of activations that are carried from one block to the next.
    pub(crate) pass_bytes: u64,
    /// Whether the next block is read while this one runs.
    pub(crate) reads_ahead: bool,
}

/// The sizes of decoding.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DecodingRoom {
    pub(crate) sequences: usize,
    pub(crate) cache_rows: usize,
}

impl Transformer {
    pub(crate) fn budget(&self) -> Budget {
        Budget::new(&self.device(), self.max_memory)
    }

    fn largest_unread_block(&self) -> u64 {
        self.blocks.iter().map(|block| block.unread_bytes()).max().unwrap_or(0)
    }

    /// Many threads share the memory's bandwidth, so they need more tokens for each weight that they read. A GPU needs
    /// thousands to be busy.
    fn scale(&self) -> usize {
        if device::is_cpu(&self.device()) { rayon::current_num_threads().div_ceil(8).min(8) } else { 16 }
    }

    /// The blocks that are held at once, and what is spare beside them, of `wanted` bytes.
    fn spare(&self, wanted: u64, working: u64) -> (u64, u64) {
        let block = self.largest_unread_block();
        // Asking the system takes longer than a step of a small model, and one in memory is known to have had room.
        if block == 0 && !self.budget().is_limited() {
            return (0, wanted);
        }
        let room = self.budget().room_for(wanted.saturating_add(2 * block + SLACK)).saturating_sub(SLACK);
        let blocks = if room >= 2 * block + working { 2 } else { 1 };
        (blocks, room.saturating_sub(blocks * block))
    }

    /// The sizes for a job whose sequences can be cut into any batches.
    pub(crate) fn room(&self) -> Room {
        let (widths, buffer) = (self.widths(), device::largest_buffer(&self.device()));
        let widest = widths.neurons.max(widths.queries + 2 * widths.keys);
        let mut batch_tokens = (480 * self.scale() as u64).min(buffer / (4 * widest) as u64).max(1) as usize;
        let working = |tokens| widths.block_bytes(tokens, tokens).max(widths.head_bytes());
        // A streamed model reads its file once a pass, so it takes all the room that there is.
        let most = if self.is_streamed() {
            u64::MAX / 8
        } else {
            (4 * widths.stream * batch_tokens * RESIDENT_BATCHES) as u64
        };
        let (blocks, spare) = self.spare(2 * working(batch_tokens) + 4 * most, 3 * working(batch_tokens / 4));
        while batch_tokens / 2 >= LEAST_TOKENS && 2 * widths.block_bytes(batch_tokens, batch_tokens) > spare {
            batch_tokens /= 2;
        }
        // The activations, their copy in the result, and as much again for the caller.
        let pass_bytes = most.min(buffer).min(spare.saturating_sub(working(batch_tokens)) / 4);
        Room { batch_tokens, pass_bytes, reads_ahead: blocks > 1 }
    }

    /// The sizes for `tokens` that must go through each block at once, or an error if they cannot.
    pub(crate) fn room_for_pass(&self, tokens: usize, has_cache: bool) -> Result<Room, Error> {
        let (widths, mut room) = (self.widths(), self.room());
        let cache = if has_cache { tokens as u64 * widths.cache_bytes() } else { 0 };
        let working = |room: Room| widths.block_bytes(tokens, room.batch_tokens).saturating_add(cache);
        if tokens > room.batch_tokens {
            let (blocks, spare) = self.spare(working(room), working(room));
            room.reads_ahead = blocks > 1;
            room.batch_tokens = if spare < working(room) { LEAST_TOKENS } else { room.batch_tokens };
        }
        let needed = working(room).saturating_add(self.largest_unread_block());
        self.budget().require(needed, || format!("running {tokens} tokens at once"))?;
        Ok(room)
    }

    pub(crate) fn decoding_room(&self) -> DecodingRoom {
        let (widths, room) = (self.widths(), self.room());
        // Beyond some dozens of rows, products in memory get no faster. A streamed model is read once for each token.
        let (sequences, cache_bytes) = if self.is_streamed() {
            (room.batch_tokens.max((room.pass_bytes / widths.block_bytes(1, 0)) as usize), 3 * room.pass_bytes)
        } else {
            let half_the_model = (3 * widths.layers * widths.stream * widths.all_neurons) as u64;
            let wanted = 2 * RESIDENT_CACHE_BYTES.max(half_the_model);
            (48 * self.scale(), self.spare(wanted, 0).1 / 2)
        };
        // A pool may double in size when it grows.
        let in_one_buffer = device::largest_buffer(&self.device()) / (2 * 4 * widths.keys) as u64;
        DecodingRoom { sequences, cache_rows: (cache_bytes / widths.cache_bytes()).min(in_one_buffer) as usize }
    }

    /// The bytes of whole rows of logits that its head may hold at once.
    pub(crate) fn logit_bytes(&self) -> usize {
        /// Two heads are compared, and one that is streamed joins its tiles.
        const COPIES: u64 = 4;
        if let Some(bytes) = self.budget().scratch() {
            return bytes as usize;
        }
        let wanted = COPIES * Head::LOGIT_BYTES as u64;
        ((if self.budget().is_limited() { self.budget().room_for(2 * wanted) / 2 } else { wanted }) / COPIES) as usize
    }

    /// Cuts items into the groups whose gradients are taken together. `tokens` gives an item's length.
    pub fn gradient_groups<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        tokens: impl Fn(&T) -> usize,
    ) -> impl Iterator<Item = Vec<T>> {
        let mut items = items.into_iter().peekable();
        std::iter::from_fn(move || {
            let mut group = vec![items.next()?];
            let mut total = tokens(&group[0]);
            while let Some(item) = items.next_if(|item| total + tokens(item) <= GRADIENT_TOKENS) {
                total += tokens(&item);
                group.push(item);
            }
            Some(group)
        })
    }
}
