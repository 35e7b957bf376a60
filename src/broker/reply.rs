//! Request and reply. A request is an ordinary message that names its sender's client id; the
//! reply goes straight to that client's connection, and is stored too.

use super::send::{SendRequest, Ticket};
use super::{Broker, BrokerError, BrokerResult, ConnectionId, Notice, Shard};
use crate::model::limits;
use crate::wire::properties;
use crate::wire::record::{Record, Stamp};
use std::sync::Arc;

const REQUESTER: &str = "REPLY_TO_CLIENT";
const PUSHED_AT: &str = "PUSH_REPLY_TIME";

impl Shard {
    fn send_reply(
        &mut self,
        request: &SendRequest<'_>,
        ticket: Ticket,
        requester: ConnectionId,
    ) -> BrokerResult<()> {
        let topic = self.catalog.topic(request.topic)?;
        let reply = self.intake.record_of(&topic, request)?;
        self.send(
            &SendRequest { queue: reply.queue.0.into(), ..*request },
            ticket,
            Some("a reply"),
        )?;
        // `record_of` has left more room than this takes.
        let mut properties = String::from(request.properties);
        properties::push(&mut properties, PUSHED_AT, &self.now.wall.to_string());
        let stamp = Stamp { store_time: self.now.wall, ..Stamp::default() };
        let record = Record { stamp, properties: &properties, ..reply }.to_vec();
        self.notify(requester, Notice::Reply { record });
        Ok(())
    }
}

impl Broker {
    /// Like `send`, and fails if the requester is not connected. The requester gets the reply at
    /// once, without waiting for the disk.
    pub async fn send_reply(&self, request: &SendRequest<'_>, ticket: Ticket) -> BrokerResult<()> {
        self.check_log_moves()?;
        if request.is_batch {
            return Err(BrokerError::BadMessage("a reply cannot be a batch".into()));
        }
        let client = properties::get(request.properties, REQUESTER);
        let client = client.filter(|id| id.len() <= limits::CLIENT_ID_BYTES).ok_or_else(|| {
            BrokerError::BadMessage(format!(
                "a reply needs a client id in the property {REQUESTER}"
            ))
        })?;
        let id = Arc::<str>::from(client);
        let found = self.query_all(move |shard| shard.membership.find_producer(&id)).await?;
        let (_, requester) = found.into_iter().flatten().max().ok_or_else(|| {
            BrokerError::NotFound(format!("the requester {client:?} is not connected"))
        })?;
        self.with_home(|shard| shard.send_reply(request, ticket, requester))
    }
}
