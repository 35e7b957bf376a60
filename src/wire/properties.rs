//! A message's properties: `name 0x01 value 0x02`, repeated, with no escaping.

use super::search::find_either;

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const CLUSTER: &str = "CLUSTER";
pub const POP_HANDLE: &str = "POP_CK";
pub const WAIT: &str = "WAIT";
pub const DELAY_LEVEL: &str = "DELAY";
pub const DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
pub const DELAY_MILLIS: &str = "TIMER_DELAY_MS";
pub const DELIVER_AT: &str = "TIMER_DELIVER_MS";
/// Set by the broker on a timer, and kept on its release.
pub const DUE_AT: &str = "TIMER_OUT_MS";
/// Set by the broker on a timer: the property that asked for the wait, as `name=value`. It is
/// ringmq's own.
pub const WAITED_FOR: &str = "TIMER_SET_BY";
/// Set by the broker on a timer, and removed at its release: the `UserId` of its sender.
pub const TIMER_USER: &str = "TIMER_USER";
pub const TRANSACTIONAL: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";
/// Java adds this to its own message once the half message is stored.
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// Clients count a message's retries in these.
pub const RETRY_COUNTS: [&str; 2] = ["RECONSUME_TIME", "MAX_RECONSUME_TIMES"];
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
/// The queue of `RETRY_TOPIC` that a failed message first lay in. It is ringmq's own.
pub const ORIGIN_QUEUE: &str = "ORIGIN_QUEUE";
pub const BORN_HOST: &str = "__BORNHOST";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub const IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";

/// The names that RocketMQ's clients and brokers keep for themselves.
#[rustfmt::skip]
pub fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        TAGS | KEYS | UNIQUE_KEY | CLUSTER | POP_HANDLE | WAIT | DELAY_LEVEL | DELAY_SECONDS
            | DELAY_MILLIS | DELIVER_AT | DUE_AT | TRANSACTIONAL | PRODUCER_GROUP | RETRY_TOPIC
            | ORIGIN_MESSAGE_ID | BORN_HOST | "BORN_TIMESTAMP" | "RECONSUME_TIME" | "TRACE_ON"
            | "MSG_REGION" | "DLQ_ORIGIN_TOPIC" | "DLQ_ORIGIN_MESSAGE_ID" | "REAL_TOPIC" | "REAL_QID"
            | "MIN_OFFSET" | "MAX_OFFSET" | "BUYER_ID" | "TRANSFER_FLAG" | "CORRECTION_FLAG"
            | "MQ2_FLAG" | "MAX_RECONSUME_TIMES" | "CONSUME_START_TIME" | "POP_CK_OFFSET"
            | "1ST_POP_TIME" | "TRAN_PREPARED_QUEUE_OFFSET" | "DUP_INFO" | "EXTEND_UNIQ_INFO"
            | "INSTANCE_ID" | "CORRELATION_ID" | "REPLY_TO_CLIENT" | "TTL" | "ARRIVE_TIME"
            | "PUSH_REPLY_TIME" | "MSG_TYPE" | "INNER_MULTI_QUEUE_OFFSET" | "__CRC32#"
            | "TIMER_ENQUEUE_MS" | "TIMER_DEQUEUE_MS" | "TIMER_ROLL_TIMES" | "TIMER_DEL_UNIQKEY"
            | "TIMER_DELAY_LEVEL" | ORIGIN_QUEUE | WAITED_FOR | TIMER_USER
    )
}

const AFTER_NAME: u8 = 1;
const AFTER_VALUE: u8 = 2;

/// Every pair, in order. Like the Java client, it skips a pair with no name or no value.
pub fn iter(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        while !text.is_empty() {
            let bytes = text.as_bytes();
            let name_end = find_either(bytes, AFTER_NAME, AFTER_VALUE).unwrap_or(bytes.len());
            let value = find_either(&bytes[name_end..], AFTER_VALUE, AFTER_VALUE);
            let end = value.map_or(bytes.len(), |length| name_end + length);
            let pair = &text[..end];
            text = text.get(end + 1..).unwrap_or("");
            if name_end > 0 && name_end + 1 < end {
                return Some((&pair[..name_end], &pair[name_end + 1..]));
            }
        }
        None
    })
}

/// Whether the text can be a name or a value. The stored form has no escapes.
pub fn can_hold(text: &str) -> bool {
    !text.contains([AFTER_NAME, AFTER_VALUE].map(char::from))
}

/// Like `iter`, and with the pairs whose value is empty.
pub fn iter_with_empty(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.split(char::from(AFTER_VALUE));
    pairs.filter_map(|pair| pair.split_once(char::from(AFTER_NAME))).filter(|it| !it.0.is_empty())
}

/// Of two pairs with one name, the last counts.
pub fn get<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    iter(text).filter(|pair| pair.0 == name).last().map(|pair| pair.1)
}

pub fn push(text: &mut String, name: &str, value: &str) {
    if text.as_bytes().last().is_some_and(|&last| last != AFTER_VALUE) {
        text.push(AFTER_VALUE.into());
    }
    text.push_str(name);
    text.push(AFTER_NAME.into());
    text.push_str(value);
    text.push(AFTER_VALUE.into());
}

/// Appends the pairs of `from` whose names are not in `dropped`.
pub fn push_all_but(text: &mut String, from: &str, dropped: &[&str]) {
    for (name, value) in iter_with_empty(from).filter(|pair| !dropped.contains(&pair.0)) {
        push(text, name, value);
    }
}

/// The properties that the store indexes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Indexed<'a> {
    pub tag: Option<&'a str>,
    pub unique_key: Option<&'a str>,
    keys: &'a str,
}

impl<'a> Indexed<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut found = Self::default();
        iter(text).for_each(|(name, value)| found.take(name, value));
        found
    }

    pub fn take(&mut self, name: &str, value: &'a str) {
        match name {
            TAGS => self.tag = Some(value),
            UNIQUE_KEY => self.unique_key = Some(value),
            KEYS => self.keys = value,
            _ => {}
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.keys.split(' ').filter(|key| !key.is_empty())
    }

    pub fn all_keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.unique_key.into_iter().chain(self.keys())
    }
}
