//! What makes two sends the same message.
//!
//! The unique key is not enough: Java and Go set it once for each `Message` object, and a program
//! may fill that object again. Checkpoints hold these digests, so the functions must never change.

use crate::broker::produce::timers::asked_delay;
use crate::model::KeyDigest;
use crate::wire::properties::{self, KEYS, TAGS, TRANSACTION_ID, UNIQUE_KEY};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

/// With 96 bits, a trillion sends against 20 million keys have one chance in 4 billion of a false match.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(super) struct Digest([u8; 12]);

impl Digest {
    fn cut(hash: [u8; 16]) -> Self {
        Self(std::array::from_fn(|at| hash[at]))
    }

    /// What a checkpoint of format 1 knows a message by.
    pub fn of_key(key: KeyDigest) -> Self {
        Self::cut(key.bytes())
    }

    /// It is the same for a send and for its stored record. `None` for a message without a unique key.
    pub fn of(text: &str, body: &[u8]) -> Option<Self> {
        let key = KeyDigest::of(properties::get(text, UNIQUE_KEY)?);
        let hash = |name: &str, value: &[u8]| xxh3_128_with_seed(value, xxh3_64(name.as_bytes()));
        let is_senders = |name| {
            matches!(name, TAGS | KEYS)
                || !(properties::is_reserved(name) || name == TRANSACTION_ID)
        };
        let own = properties::iter(text).filter(|pair| is_senders(pair.0));
        let delay = asked_delay(text).ok().flatten();
        let parts = own
            .map(|(name, value)| hash(name, value.as_bytes()))
            .chain(delay.map(|(name, value)| hash(name, &value.to_be_bytes())));
        // A sum, since Go writes its properties in another order each time.
        let content = parts.fold(xxh3_128(body), u128::wrapping_add);
        Some(Self::cut(xxh3_128([key.bytes(), content.to_be_bytes()].as_flattened()).to_be_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_and_a_body_that_change_places_are_another_message() {
        let of = |key: &str, body: &str| {
            Digest::of(&format!("UNIQ_KEY\u{1}{key}\u{2}"), body.as_bytes())
        };
        assert_ne!(of("a", "b"), of("b", "a"));
        assert_ne!(of("a", "a"), of("b", "b"));
    }
}
