//! Routes and assignments. Clients send, receive and acknowledge at the endpoint that a queue
//! names, so in a cluster each broker's queues name that broker.

use super::call::Call;
use super::endpoints::{NAME_BYTES, as_list, endpoints_at};
use super::static_topics::leaders_in;
use super::status::{self, Answer};
use crate::broker::catalog::Topic;
use crate::cluster::listing::Listed;
use crate::cluster::{host_of, own_broker_data, with_own_part};
use crate::model;
use crate::wire::bodies::{BrokerData, PERM_READ, PERM_WRITE, QueueData, Route};
use crate::wire::grpc::{
    Address, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType, Permission,
    QueryAssignmentRequest, QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse,
    Resource, Status,
};
use crate::wire::sharing::KnownMember;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The broker picks the queue of a send or a receive, so a client needs no more than some of
/// each broker's.
pub(super) const LISTED_QUEUES: u32 = 1024;
/// The most queues in an assignment, since a push consumer keeps a poll waiting for each.
const ASSIGNED_QUEUES: u32 = 64;
const ALL_QUEUES: i32 = -1;

/// One broker's queues of a topic.
struct BrokerQueues {
    queues: QueueData,
    /// The fields that all of these queues have in common.
    queue: MessageQueue,
}

impl Call {
    /// The topic, created first if `--auto-create` allows it.
    pub(super) async fn topic(&self, name: &str) -> Answer<Arc<Topic>> {
        let broker = self.broker();
        if let Ok(topic) = broker.catalog().topic(name) {
            return Ok(topic);
        }
        Box::pin(broker.auto_create_topic(name, None)).await?;
        Ok(broker.catalog().topic(name)?)
    }

    /// The topic is created here only if no broker has it.
    async fn route_of(&self, name: &str) -> Answer<Route> {
        let (broker, settings) = (self.broker(), self.broker().settings());
        if let Some(cluster) = &self.grpc.cluster {
            if cluster.is_name_taken() {
                let cause = "another broker of the cluster has this one's name";
                return Err(Status::new(Code::InternalServerError, cause));
            }
            let route = cluster.route(broker, name, "").await?;
            if !route.queue_datas.is_empty() {
                return Ok(route);
            }
        }
        self.topic(name).await?;
        // Otherwise the next broker that is asked would create it too.
        if let Some(cluster) = &self.grpc.cluster {
            cluster.publish(name).await;
        }
        let listed = Listed::find(name, &broker.catalog(), &settings);
        Ok(with_own_part(Route::default(), listed, own_broker_data(broker, "")))
    }

    /// The registered members of another replica set, so that a client moves on by itself when one fails.
    fn members_of(&self, broker: &BrokerData) -> Option<Endpoints> {
        let known = self.broker().catalog().known_broker(&broker.broker_name)?;
        let is_registered =
            |it: &&KnownMember| broker.broker_addrs.values().any(|at| *at == it.address);
        let address = |it: &KnownMember| {
            Some(Address { host: host_of(&it.address).into(), port: it.grpc_port?.into() })
        };
        let addresses =
            known.members.iter().filter(is_registered).map(address).collect::<Option<_>>()?;
        as_list(addresses).filter(|_| self.can_dial_lists())
    }

    /// Leaves out RocketMQ's brokers, which have no gRPC port.
    async fn served_over_grpc(
        &self,
        name: &str,
        route: &Route,
        own: Endpoints,
    ) -> Answer<Vec<(QueueData, Endpoints)>> {
        let own_name = &self.broker().settings().broker_name;
        let (mut endpoints, mut to_ask) = (BTreeMap::from([(own_name, own)]), Vec::new());
        for other in route.broker_datas.iter().filter(|data| data.broker_name != *own_name) {
            match self.members_of(other) {
                Some(members) => drop(endpoints.insert(&other.broker_name, members)),
                None => to_ask.extend(other.master().map(|address| (&other.broker_name, address))),
            }
        }
        let (names, addresses): (Vec<_>, Vec<_>) = to_ask.into_iter().unzip();
        if let Some(cluster) = &self.grpc.cluster {
            for (index, ports) in cluster.ports(&addresses).await.into_iter().enumerate() {
                let host = host_of(addresses[index]);
                endpoints.extend(ports.map(|ports| (names[index], endpoints_at(host, ports.grpc))));
            }
        }
        let served = route.queue_datas.iter();
        let served: Vec<_> = served
            .filter_map(|it| Some((it.clone(), endpoints.remove(&it.broker_name)?)))
            .collect();
        if served.is_empty() {
            let cause = format!("topic {name:?} is on no broker that is known to serve gRPC");
            return Err(Status::new(Code::TopicNotFound, cause));
        }
        Ok(served)
    }

    /// Lists the brokers in the order of their names, so that every client hashes a message group
    /// alike.
    async fn queues_of_brokers(
        &self,
        resource: Option<Resource>,
        endpoints: Option<Endpoints>,
    ) -> Answer<(Vec<BrokerQueues>, Route)> {
        let (name, own) = (status::topic_name(&resource)?, self.own_endpoints(endpoints)?);
        let mut as_asked = resource.clone();
        as_asked.iter_mut().for_each(|topic| self.client_names.borrow().restore(topic));
        if as_asked.as_ref().is_some_and(|topic| topic.namespace.len() > NAME_BYTES) {
            let cause = format!("the topic's resource_namespace is over {NAME_BYTES} bytes long");
            return Err(Status::new(Code::IllegalTopic, cause));
        }
        let route = self.route_of(name).await?;
        let brokers = self.served_over_grpc(name, &route, own).await?;
        // Name servers do not carry a topic's type. The broker that takes a send checks it anyway.
        let local = self.broker().catalog().find_topic(name).cloned();
        let types = model::MessageType::ALL.into_iter();
        let types =
            types.filter(|&it| local.iter().all(|topic| self.check_type(topic, it).is_ok()));
        let types: Vec<i32> = types.map(|it| MessageType::from(it).into()).collect();
        let broker_queues = |(queues, endpoints): (QueueData, Endpoints)| {
            let name = queues.broker_name.clone();
            let queue = MessageQueue {
                topic: as_asked.clone(),
                broker: Some(Broker { name, id: 0, endpoints: Some(endpoints) }),
                accept_message_types: types.clone(),
                ..MessageQueue::default()
            };
            BrokerQueues { queues, queue }
        };
        Ok((brokers.into_iter().map(broker_queues).collect(), route))
    }
}

/// Each logic queue at its leader, or if that is unknown at any broker, which passes sends on. A broker
/// that leads none may still hold old links, so consumers get a queue that leads them there.
fn logic_queues(brokers: &[BrokerQueues], route: &Route) -> Vec<MessageQueue> {
    let leaders = leaders_in(route);
    let find = |name: &str| brokers.iter().find(|it| it.queues.broker_name == name);
    let writable =
        || brokers.iter().find(|it| it.queues.perm & PERM_WRITE != 0).or(brokers.first());
    let at_leader = |(id, leader): (i32, &Option<&str>)| {
        Some(MessageQueue { id, ..leader.and_then(find).or_else(writable)?.numbered(0) })
    };
    let leads_none = |it: &&BrokerQueues| !leaders.contains(&Some(&it.queues.broker_name));
    let former = brokers.iter().filter(leads_none).filter(|it| it.queues.perm & PERM_READ != 0);
    let read_only =
        |it: &BrokerQueues| MessageQueue { permission: Permission::Read.into(), ..it.numbered(0) };
    (0..).zip(&leaders).filter_map(at_leader).chain(former.map(read_only)).collect()
}

impl BrokerQueues {
    fn all(&self) -> impl Iterator<Item = MessageQueue> {
        let count = self.queues.read_queue_nums.max(self.queues.write_queue_nums);
        (0..count.min(LISTED_QUEUES) as i32).map(|id| self.numbered(id))
    }

    fn numbered(&self, id: i32) -> MessageQueue {
        let queues = &self.queues;
        let permits = |perm, count| queues.perm & perm != 0 && id.max(0).cast_unsigned() < count;
        let may_read = permits(PERM_READ, queues.read_queue_nums);
        let permission = match (may_read, permits(PERM_WRITE, queues.write_queue_nums)) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        };
        MessageQueue { id, permission: permission.into(), ..self.queue.clone() }
    }
}

pub(super) async fn route(call: &Call, request: QueryRouteRequest) -> Answer<QueryRouteResponse> {
    let (brokers, route) = call.queues_of_brokers(request.topic, request.endpoints).await?;
    let message_queues = match route.topic_queue_mapping_by_broker.is_empty() {
        true => brokers.iter().flat_map(BrokerQueues::all).collect(),
        false => logic_queues(&brokers, &route),
    };
    Ok(QueryRouteResponse { status: Some(Status::ok()), message_queues })
}

/// Every member gets the same list. Each broker shares out its messages, poll by poll.
pub(super) async fn assignment(
    call: &Call,
    request: QueryAssignmentRequest,
) -> Answer<QueryAssignmentResponse> {
    let group = status::group_name(&request.group)?;
    let name = status::topic_name(&request.topic)?.to_owned();
    let (mut queues_of_brokers, _) =
        call.queues_of_brokers(request.topic, request.endpoints).await?;
    call.check_all_queues_are_served(&name).await?;
    let forbidden = |cause| Err(Status::new(Code::Forbidden, format!("topic {name:?} {cause}")));
    queues_of_brokers.retain(|broker_queues| broker_queues.queues.perm & PERM_READ != 0);
    if queues_of_brokers.is_empty() {
        return forbidden("does not permit reading");
    }
    queues_of_brokers.retain(|broker_queues| broker_queues.queues.read_queue_nums > 0);
    if queues_of_brokers.is_empty() {
        return forbidden("has no queue to read");
    }
    let is_ordered = call.broker().group(group).await?.consume_message_orderly;
    let mut assignments = Vec::new();
    for broker_queues in queues_of_brokers {
        let count = broker_queues.queues.read_queue_nums.min(ASSIGNED_QUEUES) as i32;
        let ids = if is_ordered { 0..count } else { ALL_QUEUES..0 };
        assignments
            .extend(ids.map(|id| Assignment { message_queue: Some(broker_queues.numbered(id)) }));
    }
    Ok(QueryAssignmentResponse { status: Some(Status::ok()), assignments })
}
