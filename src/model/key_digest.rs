//! A fixed-size digest of a message's unique key, whose own length is up to the client.

use serde::{Deserialize, Serialize};

/// The key's 128-bit XXH3 hash. Checkpoints hold these, so the function must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyDigest([u8; 16]);

impl KeyDigest {
    pub fn of(unique_key: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(unique_key.as_bytes()).to_be_bytes())
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0
    }
}
