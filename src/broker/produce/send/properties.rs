//! Reads a new message's properties in one pass, and gives them their stored form.

use crate::broker::produce::timers::spent_on_timer;
use crate::broker::{BrokerError, BrokerResult, BrokerSettings};
use crate::model::names::takes_failed_messages;
use crate::model::{ShardId, limits};
use crate::wire::properties::{self as names, Indexed};
use crate::wire::record::sys_flag;
use std::fmt::Write;

/// Clients trace a message only if it has these two.
const REGION: (&str, &str) = ("MSG_REGION", "DefaultRegion");
const TRACE_ON: (&str, &str) = ("TRACE_ON", "true");
/// A message that is sent again brings these from its earlier life.
const REPLACED: [&str; 4] = [names::POP_HANDLE, names::CLUSTER, REGION.0, TRACE_ON.0];
const TRANSACTION_MARKS: [&str; 4] =
    [names::TRANSACTIONAL, names::PRODUCER_GROUP, names::IMMUNITY_SECONDS, names::TRANSACTION_ID];
/// Kept free for what a retry adds, be it made by the broker or by a client.
const ROOM_FOR_RETRY: usize = 512;
/// A client's own retry names its topic already. It may still need an origin and a due time.
const ROOM_FOR_NEXT_RETRY: usize = 128;

/// What a message's properties ask of the broker.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::broker) struct SendOptions<'a> {
    pub indexed: Indexed<'a>,
    pub is_transactional: bool,
    pub has_delay: bool,
    has_replaced: bool,
    has_waited: bool,
    /// A property that asks for a feature of RocketMQ that is not served.
    unserved: Option<&'a str>,
}

/// What to tell a sender whose message has this property.
fn refusal_of(name: &str) -> Option<&'static str> {
    match name {
        "_SYS_MSG_PRIORITY_" => Some("priorities are not supported; use a topic for each priority"),
        "__LITE_TOPIC" => Some("lite topics are not supported; use an ordinary topic, or a tag"),
        "INNER_MULTI_DISPATCH" => {
            Some("light message queues (LMQ) are not supported; send to each topic, or use tags")
        }
        "TIMER_DEL_UNIQKEY" => Some("a send cannot delete a timer; use recallMessage"),
        _ => None,
    }
}

impl<'a> SendOptions<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut options = Self::default();
        for (name, value) in names::iter(text) {
            options.indexed.take(name, value);
            match name {
                names::TRANSACTIONAL => {
                    options.is_transactional = value.eq_ignore_ascii_case("true")
                }
                names::DELAY_LEVEL => options.has_delay |= value != "0",
                names::DELAY_SECONDS | names::DELAY_MILLIS | names::DELIVER_AT => {
                    options.has_delay = true
                }
                names::DUE_AT => options.has_waited = true,
                _ if refusal_of(name).is_some() => options.unserved = Some(name),
                _ => options.has_replaced |= REPLACED.contains(&name),
            }
        }
        options
    }

    /// Whether the message was consumed from a broker, and is now sent again.
    pub fn was_stored_before(&self) -> bool {
        self.has_replaced
    }

    /// A failed message is taken with any property, since it was stored with it once.
    pub(super) fn check_is_served(&self, topic: &str) -> BrokerResult<()> {
        let name = self.unserved.filter(|_| !takes_failed_messages(topic));
        name.and_then(|name| Some((name, refusal_of(name)?))).map_or(Ok(()), |(name, refusal)| {
            Err(BrokerError::BadMessage(format!("the message has the property {name}: {refusal}")))
        })
    }

    /// The properties `text` without a wait or a transaction that the message has been through
    /// already. `None` if it has been through neither. `flags` are those of the send.
    pub(super) fn without_spent(&self, text: &str, flags: i32) -> Option<String> {
        let has_committed =
            self.is_transactional && self.was_stored_before() && flags & sys_flag::PREPARED == 0;
        if !self.has_waited && !has_committed {
            return None;
        }
        let mut spent = if self.has_waited { spent_on_timer(text) } else { Vec::new() };
        spent.extend(TRANSACTION_MARKS.iter().filter(|_| has_committed));
        let mut rest = String::new();
        names::push_all_but(&mut rest, text, &spent);
        Some(rest)
    }
}

pub(super) struct PropertyWriter {
    added: String,
    key_prefix: String,
    keys_made: u64,
    text: String,
    made_key: String,
}

impl PropertyWriter {
    pub fn new(settings: &BrokerSettings, shard: ShardId, key_seed: u64) -> Self {
        let mut added = String::new();
        for (name, value) in [REGION, TRACE_ON, (names::CLUSTER, &settings.cluster)] {
            names::push(&mut added, name, value);
        }
        let key_prefix = format!("{key_seed:016X}{:04X}", shard.0);
        Self { added, key_prefix, keys_made: 0, text: String::new(), made_key: String::new() }
    }

    /// Checks that what `write` makes of these properties will fit a record, in a retry too.
    pub fn check(&self, text: &str) -> BrokerResult<()> {
        let most = limits::PROPERTIES_BYTES - self.most_added();
        let is_long_retry =
            text.len() > most - ROOM_FOR_RETRY && names::get(text, names::RETRY_TOPIC).is_some();
        match most - if is_long_retry { ROOM_FOR_NEXT_RETRY } else { ROOM_FOR_RETRY } {
            limit if text.len() > limit => Err(BrokerError::BadMessage(format!(
                "the properties take {} bytes; the limit is {limit}",
                text.len()
            ))),
            _ => Ok(()),
        }
    }

    pub fn most_added(&self) -> usize {
        self.added.len() + names::UNIQUE_KEY.len() + self.key_prefix.len() + 20
    }

    /// The stored properties, and what the store indexes of them.
    pub fn write<'a>(
        &'a mut self,
        text: &str,
        options: &SendOptions<'a>,
    ) -> (&'a str, Indexed<'a>) {
        self.text.clear();
        self.text.push_str(&self.added);
        let mut indexed = options.indexed;
        if indexed.unique_key.is_none() {
            self.keys_made += 1;
            self.made_key.clear();
            write!(self.made_key, "{}{:012X}", self.key_prefix, self.keys_made)
                .expect("a string takes any text");
            names::push(&mut self.text, names::UNIQUE_KEY, &self.made_key);
            indexed.unique_key = Some(&self.made_key);
        }
        if options.has_replaced {
            names::push_all_but(&mut self.text, text, &REPLACED);
        } else {
            self.text.push_str(text);
        }
        (&self.text, indexed)
    }
}
