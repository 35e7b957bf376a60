//! Requests that a tool makes of a consumer, through the broker.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::admin::client_request::ClientRequest;
use crate::runtime;
use crate::wire::codes::response as code;
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_secs(10);

/// Only the named fields are forwarded, so that the consumer never sees the tool's signature.
async fn relay(
    request: &Request,
    mut fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
) -> Answer {
    let (group, client) = (request.text("consumerGroup")?, request.text("clientId")?);
    fields.extend([("consumerGroup", group.into()), ("clientId", client.into())]);
    let relayed = ClientRequest { code: request.header.code, fields, body };
    let answer = runtime::within(ANSWER_TIME, request.broker.ask_consumer(group, client, relayed));
    let answer = answer.await.ok_or_else(|| {
        let remark = format!("the consumer {client:?} did not answer within {ANSWER_TIME:?}");
        Response::new(code::CONSUMER_TIMEOUT, remark)
    })??;
    Ok(Response::new(answer.code, answer.remark).body(vec![answer.body.into()]))
}

pub(super) async fn consumer_status(request: Request) -> Answer {
    let with_stacks = request.optional("jstackEnable")?.unwrap_or(false);
    relay(&request, vec![("jstackEnable", with_stacks.to_string())], Vec::new()).await
}

/// Has a consumer process one stored message, without any change to its offsets.
pub(super) async fn consume_directly(request: Request) -> Answer {
    let position = request.position_of_message()?;
    let found = request.broker.record_at(position).await?;
    let topic = request.broker.catalog().topic_by_id(found.topic).cloned();
    topic.as_ref().map(|topic| topic.check_readable()).transpose()?;
    let mut fields = vec![
        ("msgId", request.text("msgId")?.chars().take(64).collect()),
        ("brokerName", request.broker.settings().broker_name.clone()),
    ];
    fields.extend(topic.map(|topic| ("topic", topic.name.to_string())));
    relay(&request, fields, found.record.into()).await
}
