//! A type for each kind of number, so that the compiler catches a mix-up.

use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A byte position in the CommitLog that all queues share; RocketMQ's "physical offset".
    LogPosition(u64)
}
number! {
    /// A message's place in one queue, counted in messages. Consumers commit these.
    QueueOffset(u64)
}
number! {
    /// A message's place in a static topic's logic queue. It rises across moves, with gaps.
    LogicOffset(u64)
}
number! {
    /// Identifies a topic from its creation to its deletion. An id is never reused, so a topic that
    /// is created again under its old name starts empty.
    TopicId(u32)
}
number! {
    /// A queue's number within its topic.
    QueueId(u32)
}

impl QueueId {
    /// Whether the id is within the limit. Tables grow to fit the highest id, so check any id that
    /// was read from a file.
    pub fn is_possible(self) -> bool {
        self.0 < super::limits::QUEUES_PER_TOPIC
    }
}
number! {
    /// A shard of the running process. Never stored, so the core count may change.
    ShardId(usize)
}

number! {
    /// Counts the times that this process has started its services. What the services of one tenure
    /// have decided never enters another. A lone broker has only the first.
    Tenure(u64)
}

number! {
    /// Stands for a user in counts. It is a hash of the name, and is stored, so it must never change.
    UserId(u32)
}

impl UserId {
    /// For a request while access control is off.
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(name: Option<&str>) -> Self {
        let hash = |name: &str| (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32).max(1);
        Self(name.map_or(0, hash))
    }
}

impl LogPosition {
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

impl QueueOffset {
    pub fn plus(self, messages: usize) -> Self {
        Self(self.0 + messages as u64)
    }
}

impl TopicId {
    /// Marks a log entry that belongs to no topic, and that every shard applies.
    pub const EVERY_SHARD: Self = Self(0);

    pub fn owner(self, owners: usize) -> ShardId {
        ShardId(self.0 as usize % owners)
    }
}
