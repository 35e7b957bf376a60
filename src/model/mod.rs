//! The nouns that every layer shares, and their limits.

mod ids;
pub mod limits;
pub mod names;
mod tags;
mod time;

pub use ids::{LogPosition, QueueId, QueueOffset, ShardId, TopicId};
pub use tags::{TagFilter, tag_hash};
pub use time::{Now, UnixMillis};
