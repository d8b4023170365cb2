//! Independent random streams from one seed.
//!
//! Giving each item its own stream makes its draws independent of batch size, order and thread count.
//!
//! ```
//! use rand::Rng;
//! use trimtab_core::streams::stream;
//!
//! assert_eq!(stream(7, 3).next_u64(), stream(7, 3).next_u64());
//! assert_ne!(stream(7, 3).next_u64(), stream(7, 4).next_u64());
//! ```

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

/// Stream number `index` of `seed`: ChaCha20 keyed by the seed's little-endian bytes, the same on every platform.
pub fn stream(seed: u64, index: u64) -> impl Rng + Clone + Send + use<> {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let mut rng = ChaCha20Rng::from_seed(key);
    rng.set_stream(index);
    rng
}

/// The lot of item `number` of a list. The items with the lowest lots are an even sample of it: multiples of the golden
/// ratio spread over a list of any length, and fall in step with no pattern in it.
pub fn even_lot(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The places of the `most` lowest [lots](even_lot) in a list of `count` items, in order.
pub fn even_sample(count: usize, most: usize) -> Vec<usize> {
    let mut places: Vec<_> = (0..count).collect();
    places.sort_unstable_by_key(|&place| even_lot(place as u64));
    places.truncate(most);
    places.sort_unstable();
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_stream_of_seed_zero_is_the_chacha20_keystream_of_the_zero_key() {
        // RFC 8439, appendix A.1, first test vector.
        let mut bytes = [0; 8];
        stream(0, 0).fill_bytes(&mut bytes);
        assert_eq!(bytes, [0x76, 0xb8, 0xe0, 0xad, 0xa0, 0xf1, 0x3d, 0x90]);
    }

    #[test]
    fn seed_and_index_are_not_interchangeable() {
        assert_ne!(stream(1, 2).next_u64(), stream(2, 1).next_u64());
    }
}
