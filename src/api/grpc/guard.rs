//! Checks a call's signature, and the rights that its request takes.

use super::call::Call;
use super::status::Answer;
use crate::broker::BrokerError;
use crate::broker::access::Action::{Get, Pub, Sub};
use crate::broker::access::{Denied, Principal, Resource::Group, Resource::Topic};
use crate::metrics::counters;
use crate::model::LogPosition;
use crate::runtime::{self, warn_rarely};
use crate::wire::grpc::request::Request;
use crate::wire::grpc::{ClientType, Code, Command, Resource, Role, Status, metadata};
use crate::wire::signature::GrpcAuthorization;

fn name(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

/// The match has no catch-all, so a new request does not compile without a rule.
fn check_rights(caller: &Principal, request: &Request) -> Result<(), Denied> {
    let publish = |topic| caller.check(&[Pub], Topic(topic));
    let consume = |group, topic| caller.check_consume(name(group), name(topic));
    match request {
        Request::Send(send) => send.messages.iter().try_for_each(|it| publish(name(&it.topic))),
        Request::EndTransaction(end) => publish(name(&end.topic)),
        Request::Recall(recall) => publish(name(&recall.topic)),
        Request::Receive(receive) => {
            consume(&receive.group, receive.message_queue.as_ref().map_or(&None, |it| &it.topic))
        }
        Request::Ack(ack) => consume(&ack.group, &ack.topic),
        Request::ChangeInvisibility(change) => consume(&change.group, &change.topic),
        Request::DeadLetter(request) => consume(&request.group, &request.topic),
        Request::Assignment(query) => consume(&query.group, &query.topic),
        // Unlike Remoting's, this route may create its topic.
        Request::Route(query) => caller.check(&[Pub, Sub, Get], Topic(name(&query.topic))),
        Request::Heartbeat(heartbeat) => match ClientType::try_from(heartbeat.client_type) {
            Ok(ClientType::Producer | ClientType::Unspecified) => Ok(()),
            _ => caller.check(&[Sub], Group(name(&heartbeat.group))),
        },
        Request::Telemetry(telemetry) => match &telemetry.command {
            Some(Command::Settings(settings)) => check_role(caller, &settings.role),
            Some(Command::RecoverTransaction(_)) | None => Ok(()),
        },
        // A termination affects only its own connection, and lite topics are not implemented.
        Request::Termination(_) | Request::LiteSubscription => Ok(()),
    }
}

fn check_role(caller: &Principal, role: &Option<Role>) -> Result<(), Denied> {
    match role {
        Some(Role::Publishing(publishing)) => {
            publishing.topics.iter().try_for_each(|topic| caller.check(&[Pub], Topic(&topic.name)))
        }
        Some(Role::Subscription(subscription)) => {
            caller.check(&[Sub], Group(name(&subscription.group)))?;
            let mut entries = subscription.subscriptions.iter();
            entries.try_for_each(|entry| caller.check(&[Sub], Topic(name(&entry.topic))))
        }
        None => Ok(()),
    }
}

impl Call {
    fn authorization(&self) -> Option<GrpcAuthorization<'_>> {
        GrpcAuthorization::parse(self.header(metadata::AUTHORIZATION)?)
    }

    /// The user that the call names, if access control is on. `check_access` proves it.
    pub(super) fn user(&self) -> Option<&str> {
        self.authorization().filter(|_| self.broker().has_access_control()).map(|claim| claim.user)
    }

    /// RocketMQ has one code for a bad signature and for a missing right.
    fn refuse(&self, denied: Denied) -> Status {
        counters::ACCESS_DENIED.add(1);
        // A failed sign-in has its record already.
        if let Denied::Forbidden(cause) = &denied {
            self.broker().audit_denial(self.user(), self.connection.peer.ip(), cause);
        }
        warn_rarely!(peer = %self.connection.peer, method = ?self.method, "refused a call: {denied}");
        Status::new(Code::Unauthorized, denied.to_string())
    }

    fn is_signed_with(&self, secret: &str) -> bool {
        let signed = self.authorization().zip(self.header(metadata::DATE_TIME));
        signed.is_some_and(|(claim, time)| claim.is_signed(secret, time.as_bytes()))
    }

    fn principal(&self) -> Answer<Principal> {
        let (user, from) = (self.user(), self.connection.peer.ip());
        let caller = self.broker().authenticate(user, from, |secret| self.is_signed_with(secret));
        caller.map_err(|denied| self.refuse(denied))
    }

    /// Comes before a signature is checked, and waits while the broker catches up with its cluster's
    /// users, or if the address has often failed to sign in.
    pub(super) async fn wait_to_sign_in(&self) -> Answer<()> {
        let (broker, connection) = (self.broker(), &self.connection);
        if let Some(cluster) = self.grpc.cluster.as_ref().filter(|it| it.is_catching_up()) {
            Box::pin(cluster.wait_until_caught_up(broker)).await;
        }
        let is_proved = |secret: &str| self.is_signed_with(secret);
        while let Some(pause) =
            connection.sign_ins.delay(broker, self.user(), connection.peer.ip(), is_proved)
        {
            Box::pin(runtime::sleep(pause)).await;
            broker.catch_up();
            if connection.is_closed() || connection.is_draining() || self.grpc.shutdown.has_begun()
            {
                return Err(BrokerError::Stopping.into());
            }
        }
        Ok(())
    }

    /// Checks only the signature, for work that has to be done before a request's rights are known.
    pub(super) async fn check_signature(&self) -> Answer<()> {
        self.broker().catch_up();
        self.wait_to_sign_in().await?;
        self.principal().map(drop)
    }

    pub(super) fn check_access(&self, request: &Request) -> Answer<()> {
        match self.broker().has_access_control() {
            true => check_rights(&self.principal()?, request).map_err(|denied| self.refuse(denied)),
            false => Ok(()),
        }
    }

    /// A transaction is found by its position, so its topic may be another than the one named.
    pub(super) async fn check_transaction(&self, position: LogPosition) -> Answer<()> {
        let broker = self.broker();
        // The catalog must not stay borrowed while a refusal is recorded.
        let find_topic = |id| broker.catalog().topic_by_id(id).cloned();
        if broker.has_access_control()
            && let Ok(id) = broker.topic_of_transaction(position).await
            && let Some(topic) = find_topic(id)
        {
            let allowed = self.principal()?.check(&[Pub], Topic(&topic.name));
            allowed.map_err(|denied| self.refuse(denied))?;
        }
        Ok(())
    }
}
