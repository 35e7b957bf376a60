//! Request and reply. A request is an ordinary message that names its sender's client id; the
//! reply goes straight to that client's connection, and is stored too.
//!
//! Under access control the broker adds the sender's user to that id. The replier copies it, so any
//! broker can tell the requester from another user's client with the same id.

use super::send::{SendRequest, Ticket};
use crate::broker::membership::{ClientKey, Member};
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Notice};
use crate::wire::properties;
use crate::wire::record::{Record, Stamp};

const REQUESTER: &str = "REPLY_TO_CLIENT";
const PUSHED_AT: &str = "PUSH_REPLY_TIME";

/// The properties to store, if these are a request's. One that is sent on keeps its first user.
pub fn with_requester(text: &str, user: &str) -> Option<String> {
    let key = ClientKey::from_text(properties::get(text, REQUESTER)?);
    let key = key.user.is_none().then(|| ClientKey { user: Some(user.into()), ..key })?;
    let mut stored = String::new();
    properties::push_all_but(&mut stored, text, &[REQUESTER]);
    properties::push(&mut stored, REQUESTER, &key.to_text());
    Some(stored)
}

impl Broker {
    /// Like `send`, and fails if the requester is not connected. The requester gets the reply at
    /// once, without waiting for the disk.
    pub async fn send_reply(&self, request: &SendRequest<'_>, ticket: Ticket) -> BrokerResult<()> {
        if request.is_batch {
            return Err(BrokerError::BadMessage("a reply cannot be a batch".into()));
        }
        let key = properties::get(request.properties, REQUESTER).map(ClientKey::from_text);
        let key = key.filter(|key| key.check().is_ok()).ok_or_else(|| {
            BrokerError::BadMessage(format!(
                "a reply needs a client id in the property {REQUESTER}"
            ))
        })?;
        let requester = self.find_requester(key).await?;
        let topic = self.catalog().topic(request.topic)?;
        let reply =
            self.with_home(|services, _| services.sends.record_of(&topic, request, ticket))??;
        self.send_plain(
            &SendRequest { queue: reply.queue.0.into(), ..*request },
            ticket,
            "a reply",
        )?;
        // `record_of` has left more room than this takes.
        let (mut properties, now) = (String::from(request.properties), self.now().wall);
        properties::push(&mut properties, PUSHED_AT, &now.to_string());
        let stamp = Stamp { store_time: now, ..Stamp::default() };
        let record = Record { stamp, properties: &properties, ..reply }.to_vec();
        self.with_home(|_, cx| cx.notify(requester, Notice::Reply { record }))
    }

    async fn find_requester(&self, key: ClientKey) -> BrokerResult<ConnectionId> {
        let id = key.id.clone();
        let mut found = self
            .query_all(move |services, _| services.membership.producers_named(&id))
            .await?
            .concat();
        // A request that RocketMQ has stored names no user, but only one who may send has made it.
        let may_be_it = |Member { client, .. }: &Member| match (&client.user, &key.user) {
            (None, _) => true,
            (Some(user), Some(named)) => user == named,
            (Some(user), None) => self.find_user(user).is_some_and(|user| user.may_send_anywhere()),
        };
        found.retain(may_be_it);
        let failure = |what| BrokerError::NotFound(format!("the requester {:?} {what}", key.id));
        let latest = found.iter().max_by_key(|it| (it.last_heard, it.client.connection));
        let latest = &latest.ok_or_else(|| failure("is not connected"))?.client;
        match found.iter().all(|other| other.client.user == latest.user) {
            true => Ok(latest.connection),
            false => Err(failure("is the id of several users' clients")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_sent_on_keeps_its_first_user() {
        let mut text = String::new();
        properties::push(&mut text, REQUESTER, "client-1");

        let stored = with_requester(&text, "orders-app").unwrap();

        let key = ClientKey::from_text(properties::get(&stored, REQUESTER).unwrap());
        assert_eq!(key.user.as_deref(), Some("orders-app"));
        assert_eq!(with_requester(&stored, "relay-app"), None);
    }
}
