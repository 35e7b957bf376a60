//! The clients on a connection, and their membership of groups.
//!
//! No call needs a client's settings: some clients never send them again after a restart.

use super::Grpc;
use super::attempts::GRACE_AFTER_LOSS;
use super::call::Call;
use super::client::{Client, DeclaredRole};
use super::connection::Connection;
use super::status::{self, Answer};
use crate::broker::BrokerError;
use crate::broker::consume::pop::CancelledPops;
use crate::broker::membership::{self, Consuming};
use crate::wire::grpc::{ClientType, Code, HeartbeatRequest, Status, metadata};
use crate::wire::header::LANGUAGES;
use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const CLIENTS_PER_CONNECTION: usize = 1024;
const CLIENTS_PER_CORE: usize = 100_000;
/// A client that has announced its termination may still have acks on their way.
const GRACE_AFTER_TERMINATION: Duration = Duration::from_secs(1);
/// `V5_0_0` among Remoting's version numbers, which is what tools show.
const VERSION: i32 = 413;

impl Grpc {
    pub(super) fn forget_clients(
        &self,
        connection: &Connection,
        is_gone: impl Fn(&Client) -> bool,
    ) {
        let mut clients = connection.clients.borrow_mut();
        for (_, client) in clients.extract_if(|_, client| is_gone(client)) {
            self.forget(&client, GRACE_AFTER_LOSS);
        }
    }

    /// Gives back the messages of the polls that push consumers have cancelled. They will not be
    /// settled, even if their reply was written. All are handled together, since the shards have to
    /// go through every lease for it.
    pub(super) fn give_back_cancelled(&self) {
        let mut polls = CancelledPops::new();
        for connection in self.connections.borrow().values() {
            let streams = connection.cancelled.take();
            if !streams.is_empty() {
                let numbers = Arc::new(streams.into_iter().map(u64::from).collect());
                let clients = connection.clients.borrow();
                let holders = clients.values().filter(|client| client.has_leases.get());
                polls.extend(holders.map(|client| (client.id, Arc::clone(&numbers))));
            }
        }
        if !polls.is_empty() {
            self.broker.give_back_leases(polls);
        }
    }

    fn forget(&self, client: &Client, grace: Duration) {
        self.clients.borrow_mut().remove(&client.id.number);
        client.mark_gone();
        self.broker.disconnect(client.id);
        if client.has_leases.get() {
            self.broker.end_leases(client.id, grace);
        }
    }
}

impl Call {
    /// The key includes the user: a client id is no secret, and must not lead to another user's
    /// client. No header holds a line break, so that separator is safe.
    fn client_key(&self) -> Answer<Cow<'_, str>> {
        let id = self.client_id()?;
        Ok(self.user().map_or(id.into(), |user| format!("{user}\n{id}").into()))
    }

    /// The calling client, if it has used this connection before.
    pub(super) fn known_client(&self) -> Option<Rc<Client>> {
        self.connection.clients.borrow().get(&*self.client_key().ok()?).cloned()
    }

    pub(super) fn client(&self) -> Answer<Rc<Client>> {
        let client = self.known_client().map_or_else(|| self.add_client(), Ok)?;
        client.last_heard.set(self.broker().now().uptime);
        Ok(client)
    }

    fn add_client(&self) -> Answer<Rc<Client>> {
        let mut on_connection = self.connection.clients.borrow_mut();
        let mut on_core = self.grpc.clients.borrow_mut();
        let full = |what, limit| Err(BrokerError::Limit { what, limit }.into());
        if self.connection.is_closed() {
            return Err(Status::new(Code::BadRequest, "the connection has closed"));
        } else if on_connection.len() >= CLIENTS_PER_CONNECTION {
            return full("client ids on one connection", CLIENTS_PER_CONNECTION);
        } else if on_core.len() >= CLIENTS_PER_CORE {
            return full("client ids on one core", CLIENTS_PER_CORE);
        }
        let client = Rc::new(Client::new(self.grpc.new_id(), self.client_id()?.into()));
        on_connection.insert(self.client_key()?.into(), client.clone());
        on_core.insert(client.id.number, client.clone());
        Ok(client)
    }

    /// The client's language, under the name that Remoting uses for it.
    pub(super) fn language(&self) -> &'static str {
        match self.header(metadata::LANGUAGE).unwrap_or_default() {
            // This is what the Node.js client calls itself.
            "HTTP" => "NODE_JS",
            "GOLANG" => "GO",
            "DOT_NET" => "DOTNET",
            other => LANGUAGES.into_iter().find(|&known| known == other).unwrap_or("OTHER"),
        }
    }

    fn member(&self, client: &Client) -> membership::Client {
        membership::Client {
            id: client.name.clone(),
            connection: client.id,
            address: self.connection.peer,
            language: self.language(),
            version: VERSION,
            user: self.user().map(Into::into),
        }
    }

    /// The client may have gone while it was joining.
    fn leave_if_gone(&self, client: &Client) {
        if client.is_gone() {
            self.broker().disconnect(client.id);
        }
    }

    /// A gRPC producer has no group. As in RocketMQ, it joins one for each topic, of that name.
    pub(super) async fn join_as_producer(&self, client: &Client, topic: &str) -> Answer<()> {
        let digests = client.topic_digests.get().unwrap_or_default();
        self.broker().join_as_grpc_producer(topic, self.member(client), digests).await?;
        self.leave_if_gone(client);
        Ok(())
    }

    async fn join_as_consumer(&self, client: &Client, group: &str, is_push: bool) -> Answer<()> {
        let subscriptions = match client.declared().as_deref() {
            Some(DeclaredRole::Consumer { subscriptions, .. }) => Some(subscriptions.clone()),
            _ => self.broker().catalog().subscriptions(group).cloned(),
        };
        let consuming = Consuming {
            consume_type: if is_push { "CONSUME_PASSIVELY" } else { "CONSUME_ACTIVELY" },
            message_model: "CLUSTERING",
            from_where: "CONSUME_FROM_LAST_OFFSET",
            subscriptions: subscriptions.unwrap_or_default(),
        };
        self.broker().join_as_consumer(group, self.member(client), consuming).await?;
        self.leave_if_gone(client);
        Ok(())
    }

    /// Joins, or stays in, the groups that the client's settings name.
    pub(super) async fn join_as_declared(&self, client: &Client) -> Answer<()> {
        match client.declared().as_deref() {
            Some(DeclaredRole::Producer { topics }) => {
                for topic in topics {
                    self.join_as_producer(client, topic).await?;
                }
                Ok(())
            }
            Some(DeclaredRole::Consumer { group, is_push, .. }) => {
                self.join_as_consumer(client, group, *is_push).await
            }
            None => Ok(()),
        }
    }
}

pub(super) fn client_type(number: i32) -> Answer<ClientType> {
    match ClientType::try_from(number) {
        Ok(ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer) => {
            Err(status::no_lite_topics())
        }
        Ok(known) => Ok(known),
        Err(_) => {
            let cause = format!("client_type {number} is not known");
            Err(Status::new(Code::UnrecognizedClientType, cause))
        }
    }
}

pub(super) async fn heartbeat(call: &Call, request: HeartbeatRequest) -> Answer<()> {
    let (client_type, client) = (client_type(request.client_type)?, call.client()?);
    client.has_sent_heartbeat.set(true);
    match client_type {
        // The Go client tests a connection with an empty heartbeat.
        ClientType::Producer | ClientType::Unspecified => call.join_as_declared(&client).await,
        consumer => {
            let is_push = consumer == ClientType::PushConsumer;
            call.join_as_consumer(&client, status::group_name(&request.group)?, is_push).await
        }
    }
}

pub(super) fn terminate(call: &Call) -> Answer<()> {
    let client = call.connection.clients.borrow_mut().remove(&*call.client_key()?);
    client.into_iter().for_each(|client| call.grpc.forget(&client, GRACE_AFTER_TERMINATION));
    Ok(())
}
