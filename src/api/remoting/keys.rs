//! The name server's key-value table. Tools use it only to record how many queues of an ordered
//! topic each broker has. A broker without a cluster derives that from its topics, and stores
//! nothing. A name server keeps them with the cluster's definitions.

use super::request::Request;
use super::response::{Answer, Response};
use super::routes::forwarded_response;
use crate::broker::BrokerError;
use crate::cluster::Cluster;
use crate::wire::codes::response as code;

const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";
const FIELDS: [&str; 3] = ["namespace", "key", "value"];

/// The cluster to forward the request to. Access rules cover only topics, so requests for the name
/// servers' other namespaces are never forwarded.
fn cluster_for(request: &Request) -> Result<Option<&Cluster>, Response> {
    let is_known = request.text("namespace")? == ORDERED_TOPICS;
    Ok(request.cluster.as_ref().filter(|_| is_known))
}

fn value(request: &Request) -> Result<Option<String>, Response> {
    let is_known = request.text("namespace")? == ORDERED_TOPICS;
    let (catalog, broker) = (request.broker.catalog(), &request.broker.settings().broker_name);
    let topic =
        catalog.find_topic(request.text("key")?).filter(|it| is_known && it.config.is_ordered);
    Ok(topic.map(|topic| format!("{broker}:{}", topic.config.write_queues)))
}

/// Without a cluster nothing can be stored, so this succeeds only if the key has this value
/// already.
async fn change_to(request: &Request, new: Option<&str>) -> Answer {
    if let Some(cluster) = cluster_for(request)? {
        if cluster.registry().is_some() {
            return request
                .share(request.broker.put_ordered_topic_key(request.text("key")?, new))
                .await;
        }
        cluster.tell_name_servers(&request.to_forward(&FIELDS)).await?;
        return Ok(Response::success());
    }
    match value(request)?.as_deref() == new {
        true => Ok(Response::success()),
        false => Err(BrokerError::NotSupported("a key that differs from its topic".into()).into()),
    }
}

pub(super) async fn get(request: Request) -> Answer {
    let value = match cluster_for(&request)? {
        Some(cluster) if cluster.registry().is_none() => {
            let answer = cluster.ask_name_server(&request.to_forward(&FIELDS)).await?;
            return Ok(forwarded_response(&answer, &["value"]));
        }
        Some(_) => request.broker.catalog().ordered_topic_key(request.text("key")?),
        None => value(&request)?,
    };
    let value = value.ok_or_else(|| Response::new(code::NOT_FOUND, "no such key"))?;
    Ok(Response::success().text("value", value))
}

pub(super) async fn put(request: Request) -> Answer {
    change_to(&request, Some(request.text("value")?.trim_end_matches(';'))).await
}

pub(super) async fn delete(request: Request) -> Answer {
    change_to(&request, None).await
}
