//! The name server's table of keys. Tools use it for one thing: to repeat, for an ordered topic,
//! how many queues each broker has. So it is read off the topics, and nothing is stored.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::wire::codes::response as code;

const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

fn value(request: &Request) -> Result<Option<String>, Response> {
    let is_known = request.text("namespace")? == ORDERED_TOPICS;
    let (catalog, broker) = (request.broker.catalog(), &request.broker.settings().broker_name);
    let topic =
        catalog.find_topic(request.text("key")?).filter(|it| is_known && it.config.is_ordered);
    Ok(topic.map(|topic| format!("{broker}:{}", topic.config.write_queues)))
}

/// Succeeds if the key has this value already.
fn change_to(request: &Request, new: Option<&str>) -> Answer {
    match value(request)?.as_deref() == new {
        true => Ok(Response::success()),
        false => Err(BrokerError::NotSupported("a key that differs from its topic".into()).into()),
    }
}

pub(super) async fn get(request: Request) -> Answer {
    let value = value(&request)?.ok_or_else(|| Response::new(code::NOT_FOUND, "no such key"))?;
    Ok(Response::success().text("value", value))
}

pub(super) async fn put(request: Request) -> Answer {
    change_to(&request, Some(request.text("value")?.trim_end_matches(';')))
}

pub(super) async fn delete(request: Request) -> Answer {
    change_to(&request, None)
}
