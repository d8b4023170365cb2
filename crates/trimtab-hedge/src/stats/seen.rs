//! What statistics remember of their inputs, so that nothing is counted twice.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// If a tenth of all prompts are in two shards, a sample of this size has one of them in 96 cases of 100.
const SAMPLED_IDS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seen {
    /// The SHA-256 of each log.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) input_hashes: BTreeSet<String>,
    /// The lowest hashes of the prompts' ids. Every shard thereby samples the same prompts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    id_hashes: BTreeSet<u64>,
}

/// The 64-bit FNV-1a hash.
pub(super) fn hash(id: &str) -> u64 {
    id.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Seen {
    /// Notes an id, and says whether it is new as far as the sample shows.
    pub(crate) fn add_id(&mut self, id: &str) -> bool {
        // The product spreads ids that differ only in their last letter. 53 bits fit any reader of JSON.
        let is_new = self.id_hashes.insert(hash(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 11);
        self.trim();
        is_new
    }

    pub(crate) fn shares_ids(&self, other: &Self) -> bool {
        !self.id_hashes.is_disjoint(&other.id_hashes)
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.input_hashes.extend(other.input_hashes.iter().cloned());
        self.id_hashes.extend(&other.id_hashes);
        self.trim();
    }

    fn trim(&mut self) {
        while self.id_hashes.len() > SAMPLED_IDS {
            self.id_hashes.pop_last();
        }
    }
}
