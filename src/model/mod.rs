//! The ids, names and other basic types that every layer shares, and their limits.

mod delay_levels;
pub mod fairness;
mod ids;
mod key_digest;
pub mod limits;
pub mod mapping;
mod message_group;
mod message_type;
pub mod names;
mod tags;
mod time;

pub use delay_levels::DelayLevels;
pub use ids::{LogPosition, LogicOffset, QueueId, QueueOffset, ShardId, Tenure, TopicId, UserId};
pub use key_digest::KeyDigest;
pub use message_group::{grpc_index, queue_of_group};
pub use message_type::MessageType;
pub use tags::{TagFilter, tag_hash};
pub use time::{Now, RunningMillis, UnixMillis};
