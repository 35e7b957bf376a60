//! Sends that only the topic's own shard can decide on. They cost a copy and a trip between cores.

use super::{SendRequest, Ticket};
use crate::broker::catalog::Topic;
use crate::broker::{BrokerResult, Context, Services};
use std::sync::Arc;

/// A send that can travel and wait.
pub(in crate::broker) struct OwnedSend {
    pub topic: Arc<Topic>,
    pub ticket: Ticket,
    numbers: SendRequest<'static>,
    properties: String,
    body: Vec<u8>,
}

impl OwnedSend {
    pub fn new(topic: Arc<Topic>, request: &SendRequest<'_>, ticket: Ticket) -> Self {
        let numbers = SendRequest { topic: "", properties: "", body: &[], ..*request };
        let (properties, body) = (request.properties.into(), request.body.into());
        Self { topic, ticket, numbers, properties, body }
    }

    pub fn request(&self) -> SendRequest<'_> {
        SendRequest {
            topic: &self.topic.name,
            properties: &self.properties,
            body: &self.body,
            ..self.numbers
        }
    }

    /// Carries on with the send on its topic's shard. If `then` succeeds, it sees to the outcome.
    pub fn forward(
        self,
        cx: &mut Context<'_>,
        then: impl FnOnce(&mut Services, &mut Context<'_>, Self) -> BrokerResult<()> + Send + 'static,
    ) {
        cx.tell(cx.layout.owner_of(self.topic.id), move |services, cx| {
            let (ticket, topic) = (self.ticket, self.topic.id);
            if let Err(error) = then(services, cx, self) {
                cx.fail_send(ticket, Some(topic), error);
            }
        });
    }
}
