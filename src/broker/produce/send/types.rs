//! Refuses a message that is not of the type that its topic is declared for.

use super::SendOptions;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult, Shard};
use crate::config::TypeCheck;
use crate::model::{MessageType, names};
use crate::wire::properties;

impl Topic {
    pub fn check_type(&self, found: MessageType) -> BrokerResult<()> {
        match self.config.message_type() {
            Some(declared) if declared != found && !names::takes_failed_messages(&self.name) => {
                Err(BrokerError::BadMessage(format!(
                    "topic {:?} takes {} messages, and this one is {}",
                    self.name,
                    declared.name(),
                    found.name()
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Shard {
    /// With `TypeCheck::Grpc`, that adapter alone checks.
    pub(super) fn check_type(
        &self,
        topic: &Topic,
        text: &str,
        asked: &SendOptions,
    ) -> BrokerResult<()> {
        if self.settings.type_check != TypeCheck::All {
            return Ok(());
        }
        let has_group = properties::get(text, properties::SHARDING_KEY).is_some();
        topic.check_type(MessageType::of(asked.is_transactional, asked.has_delay, has_group))
    }
}
