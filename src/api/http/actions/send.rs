//! Sends one message to a queue of this broker.

use super::say;
use crate::api::awaited_sends::FIRST_CONNECTION;
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::{Query, Request};
use crate::broker::ConnectionId;
use crate::broker::access::Action::Pub;
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::produce::send::{SendRequest, Ticket};
use crate::config;
use crate::model::{UserId, names};
use crate::wire::properties;
use std::net::SocketAddr;

/// The parameters are `tag`, `keys`, `delay`, and `properties` with a `NAME=VALUE` on each line.
fn properties_of(query: &Query, id: &str) -> Result<String, Failure> {
    let delay =
        query.get("delay").map(config::duration).transpose().map_err(Failure::bad_request)?;
    let delay = delay.map(|time| time.as_millis().to_string());
    let ours = [
        (properties::UNIQUE_KEY, Some(id)),
        (properties::TAGS, query.get("tag")),
        (properties::KEYS, query.get("keys")),
        (properties::DELAY_MILLIS, delay.as_deref()),
    ];
    let mut all = Vec::from_iter(ours.into_iter().filter_map(|(name, it)| Some((name, it?))));
    let lines = query.get("properties").unwrap_or("").lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty()) {
        let (name, value) = line.split_once('=').unwrap_or_default();
        let (name, value) = (name.trim_end(), value.trim_start());
        if name.is_empty() || value.is_empty() {
            return Err(Failure::bad_request(format!("write NAME=VALUE, not {line:.32}")));
        }
        if properties::is_reserved(name) {
            return Err(Failure::bad_request(format!(
                "the property {name:.64} is the broker's own"
            )));
        }
        all.push((name, value));
    }
    let mut text = String::new();
    for (name, value) in all {
        if ![name, value].into_iter().all(properties::can_hold) {
            return Err(Failure::bad_request("a property cannot hold U+0001 or U+0002"));
        }
        properties::push(&mut text, name, value);
    }
    Ok(text)
}

/// The request's body is the message's. Without the parameter `queue`, the broker picks one.
pub(in crate::api::http) async fn send(request: Request) -> Answer {
    let Request { broker, caller, query, .. } = &request;
    request.check(&[Pub], Resource::Topic(query.required("topic")?))?;
    request.refuse_preview()?;
    let topic = request.topic()?;
    if topic.mapping.is_some() || topic.name.starts_with(names::RETRY_PREFIX) {
        return Err(Failure::bad_request("this is a static or a retry topic; use `ringmq send`"));
    }
    if request.body.is_empty() {
        return Err(Failure::bad_request("the message has no body"));
    }
    let id = format!("{:032X}", fastrand::u128(..));
    let message = SendRequest {
        topic: &topic.name,
        queue: query.number::<u32>("queue")?.map_or(-1, i64::from),
        user_flag: 0,
        sys_flag: 0,
        born_time: broker.now().wall,
        born_host: SocketAddr::new(request.peer.to_canonical(), 0),
        store_host: request.store_host,
        reconsume_count: 0,
        properties: &properties_of(query, &id)?,
        body: &request.body,
        is_batch: false,
    };
    let connection = ConnectionId { shard: broker.home(), number: FIRST_CONNECTION };
    let user = UserId::of(caller.name().map(|name| &**name));
    let ticket = Ticket { user, ..Ticket::new(connection, 0) };
    let send = async { Ok(request.sends.start(&message, ticket)?.await?) };
    let change = Change::new(Action::Send, format_args!("Topic:{}", topic.name)).with(&id);
    let sent = request.audited(change, send).await?;
    say([format!("Sent message {id} to queue {}.", sent.queue)])
}
