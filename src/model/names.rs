//! Topic and group names: what is legal, and the names that clients derive from others.

use super::limits;

pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// Between the group and the topic, in the name of a topic that holds replayed dead letters.
pub const REPLAY_INFIX: &str = "%REPLAY%";
/// Producers use this topic's route to send to a topic that does not exist yet.
pub const AUTO_CREATE_TEMPLATE: &str = "TBW102";
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// The topic for replies is named by the cluster's name and this suffix.
pub const REPLY_TOPIC_SUFFIX: &str = "_REPLY_TOPIC";
/// Holds the messages of transactions that ran out of check-backs.
pub const UNSETTLED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// This group's offsets in the dead-letter topics say how far each has been replayed.
pub const REPLAY_GROUP: &str = "ringmq-dlq-replay";
/// RocketMQ's own tools consume in these, whatever `--auto-create` says.
pub const TOOL_GROUPS: [&str; 2] = ["TOOLS_CONSUMER", "SELF_TEST_C_GROUP"];

/// RocketMQ keeps its own state in these, so tools expect that no client writes to them.
const RESERVED_TOPICS: [&str; 7] = [
    AUTO_CREATE_TEMPLATE,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    UNSETTLED_TOPIC,
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {what} name is {length} bytes long; the limit is {limit}")]
    TooLong { what: &'static str, length: usize, limit: usize },
    #[error("the {what} name {name:?} holds {found:?}; use only letters, digits and _ - % |")]
    Character { what: &'static str, name: String, found: char },
}

pub fn check_topic(name: &str) -> Result<(), NameError> {
    check("topic", name, limits::TOPIC_NAME_BYTES)
}

/// The group that owns a retry topic, or a topic of replayed dead letters.
pub fn group_of_retries(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)?.split(REPLAY_INFIX).next()
}

pub fn check_group(name: &str) -> Result<(), NameError> {
    check("group", name, limits::GROUP_NAME_BYTES)
}

fn check(what: &'static str, name: &str, limit: usize) -> Result<(), NameError> {
    if name.is_empty() {
        return Err(NameError::Empty(what));
    }
    if name.len() > limit {
        return Err(NameError::TooLong { what, length: name.len(), limit });
    }
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '%' | '|');
    match name.chars().find(|&c| !is_legal(c)) {
        Some(found) => Err(NameError::Character { what, name: name.to_owned(), found }),
        None => Ok(()),
    }
}

pub fn is_reserved_topic(name: &str) -> bool {
    RESERVED_TOPICS.contains(&name) || name.starts_with("rmq_sys_")
}

/// Whether this is a retry or a dead-letter topic. Those take messages of every type.
pub fn takes_failed_messages(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX)
}

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}
