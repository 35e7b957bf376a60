//! Sends that only the topic's own shard can decide on. They cost a copy and a trip between cores.

use super::{SendRequest, Sent, Ticket};
use crate::broker::catalog::Topic;
use crate::broker::{BrokerResult, Output, Shard};
use std::sync::Arc;

/// A send that can travel and wait.
pub struct OwnedSend {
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
}

impl Shard {
    /// Gives a send its outcome, from any shard.
    pub(in crate::broker) fn finish_send(&mut self, ticket: Ticket, outcome: BrokerResult<Sent>) {
        self.traffic.sends_answered += 1;
        self.tell(ticket.connection.shard, move |home| {
            home.outputs.push(Output::Sent(ticket, outcome))
        });
    }

    /// Carries on with a send on its topic's shard. If `then` succeeds, it sees to the outcome.
    pub(in crate::broker) fn forward_send(
        &mut self,
        send: OwnedSend,
        then: impl FnOnce(&mut Self, OwnedSend) -> BrokerResult<()> + Send + 'static,
    ) {
        self.tell(self.owner_of(send.topic.id), move |owner| {
            let ticket = send.ticket;
            if let Err(error) = then(owner, send) {
                owner.finish_send(ticket, Err(error));
            }
        });
    }
}
