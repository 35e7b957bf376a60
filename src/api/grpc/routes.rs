//! Routes and assignments.

use super::call::Call;
use super::status::{self, Answer};
use crate::broker::catalog::Topic;
use crate::model::{self, limits, names};
use crate::wire::bodies::{PERM_READ, PERM_WRITE};
use crate::wire::grpc::{
    Address, AddressScheme, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType,
    Permission, QueryAssignmentRequest, QueryAssignmentResponse, QueryRouteRequest,
    QueryRouteResponse, Resource, Status,
};
use std::net::IpAddr;
use std::sync::Arc;

/// The broker picks the queue of a send or a receive, so a client needs no more than some.
const LISTED_QUEUES: u32 = 1024;
/// A push consumer keeps a poll waiting for each.
const ASSIGNED_QUEUES: u32 = 64;
const ALL_QUEUES: i32 = -1;
const ADDRESSES: usize = 8;
const NAME_BYTES: usize = 255;

impl Call {
    /// The topic, created first if `--auto-create` allows it.
    pub(super) async fn topic(&self, name: &str) -> Answer<Arc<Topic>> {
        let (broker, settings) = (self.broker(), self.broker().settings());
        let found = broker.catalog().topic(name);
        let is_provided = || settings.provides_topic(name);
        if found.is_ok() || !(settings.auto_create || is_provided()) {
            return Ok(found?);
        }
        let is_single = is_provided() || names::takes_failed_messages(name);
        let queues = if is_single { 1 } else { limits::AUTO_CREATE_QUEUES };
        Ok(Box::pin(broker.ensure_topic(name, queues)).await?)
    }

    /// The client's own way here works, through any proxy or port mapping.
    fn endpoints(&self, asked: Option<Endpoints>) -> Answer<Endpoints> {
        let Some(asked) = asked.filter(|asked| !asked.addresses.is_empty()) else {
            let (local, advertised) = (self.connection.local, self.grpc.addresses.host.clone());
            let host = advertised.unwrap_or_else(|| local.ip().to_string());
            let scheme = match host.parse() {
                Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
                Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
                Err(_) => AddressScheme::DomainName,
            };
            let addresses = vec![Address { host, port: local.port().into() }];
            return Ok(Endpoints { scheme: scheme.into(), addresses });
        };
        let is_legal = |address: &Address| (1..=NAME_BYTES).contains(&address.host.len());
        if asked.addresses.len() > ADDRESSES || !asked.addresses.iter().all(is_legal) {
            let cause =
                format!("endpoints holds at most {ADDRESSES} hosts, of 1 to {NAME_BYTES} bytes");
            return Err(Status::new(Code::IllegalAccessPoint, cause));
        }
        Ok(asked)
    }

    /// The topic, and what all of its queues have in common.
    async fn describe(
        &self,
        resource: Option<Resource>,
        endpoints: Option<Endpoints>,
    ) -> Answer<(Arc<Topic>, MessageQueue)> {
        let (name, endpoints) = (status::topic_name(&resource)?, self.endpoints(endpoints)?);
        if resource.as_ref().is_some_and(|topic| topic.namespace.len() > NAME_BYTES) {
            let cause = format!("the topic's resource_namespace is over {NAME_BYTES} bytes long");
            return Err(Status::new(Code::IllegalTopic, cause));
        }
        let topic = self.topic(name).await?;
        let types = model::MessageType::ALL.into_iter();
        let types = types.filter(|&it| self.check_type(&topic, it).is_ok());
        let name = self.broker().settings().broker_name.clone();
        let queue = MessageQueue {
            topic: resource,
            broker: Some(Broker { name, id: 0, endpoints: Some(endpoints) }),
            accept_message_types: types.map(|it| MessageType::from(it).into()).collect(),
            ..MessageQueue::default()
        };
        Ok((topic, queue))
    }
}

fn numbered(queue: &MessageQueue, topic: &Topic, id: i32) -> MessageQueue {
    let config = &topic.config;
    let permits = |perm, count| config.perm & perm != 0 && id.max(0).cast_unsigned() < count;
    let may_read = permits(PERM_READ, config.read_queues);
    let permission = match (may_read, permits(PERM_WRITE, config.write_queues)) {
        (true, true) => Permission::ReadWrite,
        (true, false) => Permission::Read,
        (false, true) => Permission::Write,
        (false, false) => Permission::None,
    };
    MessageQueue { id, permission: permission.into(), ..queue.clone() }
}

pub(super) async fn route(call: &Call, request: QueryRouteRequest) -> Answer<QueryRouteResponse> {
    let (topic, queue) = call.describe(request.topic, request.endpoints).await?;
    let ids = 0..topic.config.queues().min(LISTED_QUEUES) as i32;
    let message_queues = ids.map(|id| numbered(&queue, &topic, id)).collect();
    Ok(QueryRouteResponse { status: Some(Status::ok()), message_queues })
}

/// Every member gets the same list. The broker shares out the messages, poll by poll.
pub(super) async fn assignment(
    call: &Call,
    request: QueryAssignmentRequest,
) -> Answer<QueryAssignmentResponse> {
    let group = status::group_name(&request.group)?;
    let (topic, queue) = call.describe(request.topic, request.endpoints).await?;
    topic.check_readable()?;
    let count = topic.config.read_queues.min(ASSIGNED_QUEUES) as i32;
    if count == 0 {
        let cause = format!("topic {:?} has no queue to read", topic.name);
        return Err(Status::new(Code::Forbidden, cause));
    }
    let is_ordered = call.broker().group(group).await?.consume_message_orderly;
    let ids = if is_ordered { 0..count } else { ALL_QUEUES..0 };
    let assign = |id| Assignment { message_queue: Some(numbered(&queue, &topic, id)) };
    Ok(QueryAssignmentResponse {
        status: Some(Status::ok()),
        assignments: ids.map(assign).collect(),
    })
}
