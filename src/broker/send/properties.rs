//! Reads a new message's properties in one pass, and gives them their stored form.

use crate::broker::{BrokerError, BrokerResult, BrokerSettings};
use crate::model::{ShardId, limits};
use crate::wire::properties::{self as names, Indexed};
use std::fmt::Write;

/// Clients trace a message only if it has these two.
const REGION: (&str, &str) = ("MSG_REGION", "DefaultRegion");
const TRACE_ON: (&str, &str) = ("TRACE_ON", "true");
/// A message that is sent again brings these from its earlier life.
const REPLACED: [&str; 4] = [names::POP_HANDLE, names::CLUSTER, REGION.0, TRACE_ON.0];
/// Kept free for what a retry adds, be it made by the broker or by a client.
const ROOM_FOR_RETRY: usize = 512;
/// A client's own retry names its topic already. It may still need an origin and a due time.
const ROOM_FOR_NEXT_RETRY: usize = 128;

/// What a message's properties ask of the broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked<'a> {
    pub indexed: Indexed<'a>,
    pub is_transactional: bool,
    pub has_delay: bool,
    has_replaced: bool,
}

impl<'a> Asked<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut asked = Self::default();
        for (name, value) in names::iter(text) {
            asked.indexed.take(name, value);
            match name {
                names::TRANSACTIONAL => asked.is_transactional = value.eq_ignore_ascii_case("true"),
                names::DELAY_LEVEL => asked.has_delay |= value != "0",
                names::DELAY_SECONDS | names::DELAY_MILLIS | names::DELIVER_AT => {
                    asked.has_delay = true
                }
                _ => asked.has_replaced |= REPLACED.contains(&name),
            }
        }
        asked
    }

    /// Whether the message was consumed from a broker, and is now sent again.
    pub fn was_stored_before(&self) -> bool {
        self.has_replaced
    }
}

pub struct PropertyWriter {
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
    pub fn write<'a>(&'a mut self, text: &str, asked: &Asked<'a>) -> (&'a str, Indexed<'a>) {
        self.text.clear();
        self.text.push_str(&self.added);
        let mut indexed = asked.indexed;
        if indexed.unique_key.is_none() {
            self.keys_made += 1;
            self.made_key.clear();
            write!(self.made_key, "{}{:012X}", self.key_prefix, self.keys_made)
                .expect("a string takes any text");
            names::push(&mut self.text, names::UNIQUE_KEY, &self.made_key);
            indexed.unique_key = Some(&self.made_key);
        }
        if asked.has_replaced {
            names::push_all_but(&mut self.text, text, &REPLACED);
        } else {
            self.text.push_str(text);
        }
        (&self.text, indexed)
    }
}
