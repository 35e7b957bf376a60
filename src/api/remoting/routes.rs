//! The requests that clients make of a name server, chiefly for a topic's route. A broker in a
//! cluster asks its name servers, unless it is one.

use super::request::Request;
use super::response::{Answer, Response};
use super::{name_server, topics};
use crate::broker::BrokerError;
use crate::client::{self, Incoming};
use crate::cluster::listing::Listed;
use crate::cluster::{own_broker_data, with_own_part};
use crate::wire::bodies::{BrokerData, ClusterInfo, MessageQueue, Route};
use crate::wire::codes::IS_RINGMQ;

impl Request {
    fn broker_data(&self) -> BrokerData {
        let own = own_broker_data(&self.broker, &self.session.broker_address);
        match self.session.set.as_ref().and_then(|set| set.broker_addresses()) {
            Some(broker_addrs) => BrokerData { broker_addrs, ..own },
            None => own,
        }
    }

    pub fn message_queue(&self, topic: &str, queue_id: i32) -> MessageQueue {
        MessageQueue {
            broker_name: self.broker.settings().broker_name.clone(),
            queue_id,
            topic: topic.into(),
        }
    }

    /// Returns when a client that asks a name server finds the topic as it is now.
    pub async fn publish(&self, topic: &str) {
        if let Some(cluster) = &self.cluster {
            cluster.publish(topic).await;
        }
    }

    /// The topic's route, with the queues of all brokers if there is a cluster.
    pub async fn route(&self, topic: &str) -> Result<Route, Response> {
        let Self { broker, session, .. } = self;
        let route = match &self.cluster {
            Some(cluster) => {
                let mut route = cluster.route(broker, topic, &session.broker_address).await?;
                let own = self.broker_data();
                let is_own = |it: &&mut BrokerData| it.broker_name == own.broker_name;
                let listed = route.broker_datas.iter_mut().find(is_own);
                if let Some(listed) = listed.filter(|_| !cluster.is_name_taken()) {
                    *listed = own;
                }
                route
            }
            None => {
                let own = Listed::find(topic, &broker.catalog(), &broker.settings());
                with_own_part(Route::default(), own, self.broker_data())
            }
        };
        match route.queue_datas.is_empty() {
            true => Err(BrokerError::NoTopic(topic.into()).into()),
            false => Ok(route),
        }
    }

    /// A copy of this request for a name server, with only these fields.
    pub fn to_forward(&self, fields: &[&str]) -> client::Request {
        let fields = fields.iter().filter_map(|name| Some((name, self.header.field(name)?)));
        let request = client::Request::new(self.header.code);
        fields.fold(request, |request, (name, value)| request.field(name, value))
    }
}

/// Turns a name server's answer into a response, with only these fields.
pub(super) fn forwarded_response(answer: &Incoming, fields: &[&'static str]) -> Response {
    let fields = fields.iter().filter_map(|&name| Some((name, answer.field(name)?)));
    let response =
        Response::new(answer.code(), answer.remark()).body(vec![answer.body.clone().into()]);
    fields.fold(response, |response, (name, value)| response.text(name, value))
}

pub(super) async fn route(request: Request) -> Answer {
    let name = request.text("topic")?;
    // Such a topic has its route before it exists, so a member that does not lead can give it too.
    if request.session.set.as_ref().is_none_or(|set| set.is_served_by_leader()) {
        let created = request.broker.auto_create_provided_topic(name).await;
        created
            .or_else(|error| if error == BrokerError::NotLeading { Ok(()) } else { Err(error) })?;
    }
    Ok(request.answer_route(name, request.route(name).await?))
}

pub(super) async fn cluster(request: Request) -> Answer {
    // A broker asks before it registers, so it would wait for itself.
    if let Some(registry) = request.registry().filter(|_| request.header.field(IS_RINGMQ).is_none())
    {
        registry.wait_until_settled(&request.broker).await;
    }
    let mut brokers = match &request.cluster {
        Some(cluster) => ClusterInfo::clone(&*cluster.brokers().await),
        None => ClusterInfo::default(),
    };
    if !request.cluster.as_ref().is_some_and(|cluster| cluster.is_name_taken()) {
        brokers.add(request.broker_data());
    }
    Ok(Response::json(&brokers))
}

/// Forwards a request for a list to a name server. Returns `None` without a cluster.
async fn list_of_cluster(request: &Request) -> Option<Answer> {
    let (cluster, forwarded) = (request.cluster.as_ref()?, request.to_forward(&["cluster"]));
    let answer =
        cluster.ask_name_server_cached(&forwarded, request.header.field("cluster").unwrap_or(""));
    Some(answer.await.map(|answer| forwarded_response(&answer, &[])).map_err(Into::into))
}

pub(super) async fn topic_names(request: Request) -> Answer {
    if let Some(registry) = request.registry() {
        return name_server::topic_names(&request, registry).await;
    }
    match list_of_cluster(&request).await {
        Some(answer) => answer,
        None => topics::names(request).await,
    }
}

pub(super) async fn cluster_and_broker_names(request: Request) -> Answer {
    if request.registry().is_some() {
        return topics::cluster_and_broker_names(request).await;
    }
    match list_of_cluster(&request).await {
        Some(answer) => answer,
        None => topics::cluster_and_broker_names(request).await,
    }
}

/// In a cluster this deletes only the route, as a name server does. Tools delete the topic on each
/// broker themselves.
pub(super) async fn delete(request: Request) -> Answer {
    let Some(cluster) = &request.cluster else { return topics::delete(request).await };
    if let Some(registry) = cluster.registry() {
        return name_server::change_routes(&request, registry).await;
    }
    cluster.tell_name_servers(&request.to_forward(&["topic", "clusterName"])).await?;
    Ok(Response::success())
}

pub(super) async fn change_write_permission(request: Request) -> Answer {
    let alone = || {
        BrokerError::NotSupported(
            "a broker's write permission without --namesrv or --accept-brokers".into(),
        )
    };
    let cluster = request.cluster.as_ref().ok_or_else(alone)?;
    if let Some(registry) = cluster.registry() {
        return name_server::change_routes(&request, registry).await;
    }
    request.text("brokerName")?;
    let answer = cluster.tell_name_servers(&request.to_forward(&["brokerName"])).await?;
    Ok(forwarded_response(&answer, &["wipeTopicCount", "addTopicCount"]))
}
