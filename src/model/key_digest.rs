//! A fixed-size digest of a message's unique key, whose own length is up to the client.

use serde::{Deserialize, Serialize};

/// The key's 128-bit XXH3 hash. Checkpoints hold these, so the function must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyDigest([u8; 16]);

impl KeyDigest {
    pub fn of(unique_key: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(unique_key.as_bytes()).to_be_bytes())
    }

    /// The digest of the key together with a hash of what its message holds.
    pub fn with_content(self, content: u128) -> Self {
        let key = u128::from_be_bytes(self.0);
        // A body that is its own key has the key's hash, which would give all such messages zero.
        Self(if key == content { !key } else { key ^ content }.to_be_bytes())
    }
}
