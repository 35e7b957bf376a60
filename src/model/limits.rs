//! Limits that clients can see. `docs/reference/limits.md` lists them.

use std::time::Duration;

/// A message body, or a whole batch.
pub const BODY_BYTES: usize = 4 << 20;
/// Clients read the length of the properties as an `i16`.
pub const PROPERTIES_BYTES: usize = i16::MAX as usize;
/// Clients read the length of a record's topic as an `i8`.
pub const TOPIC_NAME_BYTES: usize = 127;
pub const GROUP_NAME_BYTES: usize = 255;
/// Leaves room for the prefix of its retry topic.
pub const NEW_GROUP_NAME_BYTES: usize = TOPIC_NAME_BYTES - super::names::RETRY_PREFIX.len();
pub const CLIENT_ID_BYTES: usize = 255;
pub const FILTER_BYTES: usize = 16 << 10;
/// How deeply parentheses, signs and NOTs may nest in an SQL filter.
pub const FILTER_DEPTH: usize = 64;
pub const FILTER_COMPARISONS: usize = 512;
/// The offset ids of a batch must fit the header of its reply.
pub const BATCH_MESSAGES: usize = 16_384;

/// With less memory, its shares could not hold the largest request and the largest reply.
pub const LEAST_MEMORY: u64 = 256 << 20;

/// Dead letters that are marked one by one, and not yet deleted.
pub const DEAD_LETTER_MARKS_PER_CORE: usize = 100_000;
pub const DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);

pub const TOPICS: usize = 200_000;
pub const QUEUES_PER_TOPIC: u32 = 131_072;
/// The most queues that a topic gets when its first use creates it.
pub const AUTO_CREATE_QUEUES: u32 = 8;
pub const QUEUES: usize = 2_000_000;
pub const GROUPS: usize = 50_000;
pub const ATTRIBUTES_BYTES: usize = 2048;

/// The logic queues of one static topic, on all brokers together.
pub const LOGIC_QUEUES: u32 = 1024;
pub const LINKS_PER_CHAIN: usize = 64;
/// The links in one broker's mapping of one topic, which must fit one log entry.
pub const LINKS_PER_TOPIC: usize = 4096;
pub const LINKS: usize = 200_000;
pub const BROKER_NAME_IN_LINK_BYTES: usize = 127;

pub const USERS: usize = 10_000;
pub const USER_NAME_BYTES: usize = 128;
pub const LEAST_SECRET_BYTES: usize = 8;
pub const SECRET_BYTES: usize = 1024;
pub const RULES: usize = 100_000;
/// A user is one log entry, which must fit the smallest segment. This is about 1,000 rules.
pub const RULE_BYTES_PER_USER: usize = 128 << 10;
pub const RULES_PER_REQUEST: usize = 1024;

/// Deleted users count too, since their deletion is never forgotten.
pub const USER_HISTORIES: usize = 100_000;
/// Of groups, brokers, and changes of topics that have been made.
pub const REMEMBERED_DELETIONS: usize = 50_000;
pub const QUOTAS: usize = 50_000;
pub const KNOWN_BROKERS: usize = 1024;
pub const WAITING_TOPIC_CHANGES: usize = 100_000;
pub const ORDERED_TOPIC_KEYS: usize = 10_000;
/// Each member of a replica set counts.
pub const REGISTERED_ADDRESSES: usize = 4096;
/// A topic counts once for each broker that has it.
pub const REGISTERED_TOPICS: usize = 2_000_000;
