//! Refuses a message that is not of the type that its topic is declared for.

use super::properties::SendOptions;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult, BrokerSettings};
use crate::config::TypeCheck;
use crate::model::{MessageType, names};
use crate::wire::properties;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Remoting,
    Grpc,
}

impl BrokerSettings {
    /// `found` gives the message's type, and is called only if `--type-check` covers the protocol.
    #[inline]
    pub fn check_type(
        &self,
        topic: &Topic,
        protocol: Protocol,
        found: impl FnOnce() -> MessageType,
    ) -> BrokerResult<()> {
        let is_checked = match self.type_check {
            TypeCheck::All => true,
            TypeCheck::Grpc => protocol == Protocol::Grpc,
            TypeCheck::Off => false,
        };
        if !is_checked || names::takes_failed_messages(&topic.name) {
            return Ok(());
        }
        match (topic.config.message_type(), found()) {
            (Some(declared), found) if declared != found => Err(BrokerError::BadMessage(format!(
                "topic {:?} takes {} messages, and this one is {}",
                topic.name,
                declared.name(),
                found.name()
            ))),
            _ => Ok(()),
        }
    }
}

/// The check that every send gets. gRPC has asked for its own by then, since one wrong message
/// refuses its whole request.
#[inline]
pub(super) fn check_sent_type(
    settings: &BrokerSettings,
    topic: &Topic,
    text: &str,
    options: &SendOptions<'_>,
) -> BrokerResult<()> {
    settings.check_type(topic, Protocol::Remoting, || {
        let has_group = properties::get(text, properties::SHARDING_KEY).is_some();
        MessageType::of(options.is_transactional, options.has_delay, has_group)
    })
}
