//! The nouns that every layer shares, and their limits.

mod ids;
mod key_digest;
pub mod limits;
pub mod mapping;
mod message_type;
pub mod names;
mod tags;
mod time;

pub use ids::{LogPosition, LogicOffset, QueueId, QueueOffset, ShardId, TopicId};
pub use key_digest::KeyDigest;
pub use message_type::MessageType;
pub use tags::{TagFilter, tag_hash};
pub use time::{Now, UnixMillis};
