//! Refuses a message that is not of the type that its topic is declared for.

use super::Asked;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult, Shard};
use crate::model::{MessageType, names};
use crate::wire::properties;

fn type_of(text: &str, asked: &Asked<'_>) -> MessageType {
    if asked.is_transactional {
        MessageType::Transaction
    } else if asked.has_delay {
        MessageType::Delay
    } else if properties::get(text, properties::SHARDING_KEY).is_some() {
        MessageType::Fifo
    } else {
        MessageType::Normal
    }
}

impl Shard {
    pub(super) fn check_type(&self, topic: &Topic, text: &str, asked: &Asked) -> BrokerResult<()> {
        let declared = self.settings.checks_types.then(|| topic.config.message_type()).flatten();
        let Some(declared) = declared else { return Ok(()) };
        let found = type_of(text, asked);
        // These take a group's failed messages from topics of every type.
        let prefixes = [names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX];
        if found == declared || prefixes.iter().any(|prefix| topic.name.starts_with(prefix)) {
            return Ok(());
        }
        Err(BrokerError::BadMessage(format!(
            "topic {:?} takes {} messages, and this one is {}",
            topic.name,
            declared.name(),
            found.name()
        )))
    }
}
