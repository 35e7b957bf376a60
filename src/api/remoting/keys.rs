//! The name server's table of keys. Tools use it for one thing: to repeat, for an ordered topic,
//! how many queues each broker has. A broker alone reads it off the topics, and stores nothing.

use super::request::Request;
use super::response::{Answer, Response};
use super::routes::forwarded_response;
use crate::broker::BrokerError;
use crate::cluster::Cluster;
use crate::wire::codes::response as code;

const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";
const FIELDS: [&str; 3] = ["namespace", "key", "value"];

/// Rights are to topics, so no other namespace of the name servers is within reach.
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

/// Succeeds if the key has this value already.
async fn change_to(request: &Request, new: Option<&str>) -> Answer {
    if let Some(cluster) = cluster_for(request)? {
        cluster.tell_name_servers(&request.to_forward(&FIELDS)).await?;
        return Ok(Response::success());
    }
    match value(request)?.as_deref() == new {
        true => Ok(Response::success()),
        false => Err(BrokerError::NotSupported("a key that differs from its topic".into()).into()),
    }
}

pub(super) async fn get(request: Request) -> Answer {
    if let Some(cluster) = cluster_for(&request)? {
        let answer = cluster.ask_name_server(&request.to_forward(&FIELDS)).await?;
        return Ok(forwarded_response(&answer, &["value"]));
    }
    let value = value(&request)?.ok_or_else(|| Response::new(code::NOT_FOUND, "no such key"))?;
    Ok(Response::success().text("value", value))
}

pub(super) async fn put(request: Request) -> Answer {
    change_to(&request, Some(request.text("value")?.trim_end_matches(';'))).await
}

pub(super) async fn delete(request: Request) -> Answer {
    change_to(&request, None).await
}
