//! The requests about the definitions that belong to the whole cluster.

use super::name_server;
use super::request::Request;
use super::response::{Answer, Response};
use super::topics;
use crate::broker::catalog::TopicConfig;
use crate::broker::sharing::{Key, Kind};
use crate::broker::{BrokerError, BrokerResult};
use crate::cluster::Cluster;
use crate::wire::codes::request as code;
use crate::wire::sharing::Disagreement;
use std::time::Duration;

const CATCH_UP_PAUSE: Duration = Duration::from_millis(10);

/// How long a request must wait because the broker is still catching up. Ask again after that. What
/// brokers need in order to start never waits.
#[inline]
pub(super) fn catch_up_delay(cluster: Option<&Cluster>, request_code: i32) -> Option<Duration> {
    use code::{CHANGE_SET, CLUSTER, EXCHANGE_DEFINITIONS, ROUTE, SET_STATUS};
    let is_exempt = || {
        matches!(request_code, ROUTE | CLUSTER | SET_STATUS | CHANGE_SET | EXCHANGE_DEFINITIONS)
            || name_server::is_from_broker(request_code)
    };
    (cluster?.is_catching_up() && !is_exempt()).then_some(CATCH_UP_PAUSE)
}

impl Request {
    fn joined_cluster(&self) -> Result<&Cluster, Response> {
        let alone = || BrokerError::NotSupported("this request without a cluster".into());
        Ok(self.cluster.as_ref().ok_or_else(alone)?)
    }

    /// Makes a change, and returns when the other brokers that are up have it too.
    pub async fn share(&self, change: impl Future<Output = BrokerResult<()>>) -> Answer {
        let outcome = Cluster::share(self.cluster.as_ref(), &self.broker, change).await;
        outcome.map(|()| Response::success()).map_err(Into::into)
    }
}

pub(super) async fn exchange(request: Request) -> Answer {
    if request.registry().is_some() {
        request.registry_for_broker()?;
    }
    let (cluster, field) = (request.joined_cluster()?, |name: &str| request.header.field(name));
    let reply = cluster.answer_exchange(&request.broker, field, &request.body).await?;
    Ok(Response::success().body(vec![reply.into()]))
}

pub(super) async fn state(request: Request) -> Answer {
    Ok(Response::json(&request.joined_cluster()?.state(&request.broker)))
}

pub(super) async fn disagreements(request: Request) -> Answer {
    Ok(Response::json(&request.joined_cluster()?.disagreements(&request.broker)))
}

pub(super) async fn impose(request: Request) -> Answer {
    request.joined_cluster()?;
    let chosen: Vec<Disagreement> = request.json()?;
    let impose_all = async {
        for Disagreement { is_user, name, .. } in chosen {
            request
                .broker
                .impose(Key::new(if is_user { Kind::User } else { Kind::Group }, &name))
                .await?;
        }
        Ok(())
    };
    request.share(impose_all).await
}

async fn defer(request: &Request, config: Option<TopicConfig>) -> Answer {
    request.joined_cluster()?;
    let (broker, topic) = (request.text("brokerName")?, request.text("topic")?);
    request.share(request.broker.defer_topic_change(broker, topic, config)).await
}

/// It has the fields of a request that creates a topic, and the name of the broker that is to do so.
pub(super) async fn defer_creation(request: Request) -> Answer {
    defer(&request, Some(topics::configure(&request)?(None)?)).await
}

pub(super) async fn defer_deletion(request: Request) -> Answer {
    defer(&request, None).await
}

pub(super) async fn forget_broker(request: Request) -> Answer {
    request.joined_cluster()?;
    let name = request.text("brokerName")?;
    crate::config::name(name).map_err(BrokerError::BadParameter)?;
    request.share(request.broker.forget_broker(name)).await
}
