//! What makes two sends the same message.
//!
//! The unique key is not enough: Java and Go set it once for each `Message` object, and a program
//! may fill that object again. Checkpoints hold these digests, so the function must never change.

use crate::broker::produce::timers::asked_delay;
use crate::model::KeyDigest;
use crate::wire::properties::{self, KEYS, TAGS, TRANSACTION_ID, UNIQUE_KEY};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

/// It is the same for a send and for its stored record. `None` for a message without a unique key.
pub fn digest_of(text: &str, body: &[u8]) -> Option<KeyDigest> {
    let key = KeyDigest::of(properties::get(text, UNIQUE_KEY)?);
    let hash = |name: &str, value: &[u8]| xxh3_128_with_seed(value, xxh3_64(name.as_bytes()));
    let is_senders = |name| {
        matches!(name, TAGS | KEYS) || !(properties::is_reserved(name) || name == TRANSACTION_ID)
    };
    let own = properties::iter(text).filter(|pair| is_senders(pair.0));
    let delay = asked_delay(text).ok().flatten();
    let parts = own
        .map(|(name, value)| hash(name, value.as_bytes()))
        .chain(delay.map(|(name, value)| hash(name, &value.to_be_bytes())));
    // A sum, since Go writes its properties in another order each time.
    Some(key.with_content(parts.fold(xxh3_128(body), u128::wrapping_add)))
}
