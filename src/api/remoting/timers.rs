//! Recalls of timed messages, and the two ways in which a consumer asks for a retry.

use super::request::{Request, parse};
use super::response::{Answer, Response};
use super::static_topics::check_sent_back_is_ours;
use crate::broker::Broker;
use crate::broker::consume::retry::SendBack;
use crate::broker::produce::send::{SendRequest, Ticket};
use crate::model::LogPosition;
use crate::runtime;
use crate::wire::header::Header;

pub(super) async fn recall(request: Request) -> Answer {
    let (topic, handle) = (request.text("topic")?, request.text("recallHandle")?);
    let unique_key = request.broker.recall(topic, handle).await?;
    Ok(Response::success().text("msgId", unique_key).text("MSG_REGION", "DefaultRegion"))
}

pub(super) async fn send_back(request: Request) -> Answer {
    let failure = SendBack {
        group: request.text("group")?,
        position: LogPosition(request.required("offset")?),
        delay_level: request.optional("delayLevel")?.unwrap_or(0),
        max_retries: request.optional("maxReconsumeTimes")?,
        user: request.user_id(),
    };
    check_sent_back_is_ours(&request).await?;
    request.broker.send_back(failure).await?;
    Ok(Response::success())
}

/// A send to a retry topic may have to create a topic first, so it gets a task. After `Ok`, its
/// outcome comes with the ticket, as that of any send does.
pub(super) fn start_retry_send(
    broker: &Broker,
    header: &Header,
    request: &SendRequest<'_>,
    ticket: Ticket,
) -> Result<(), Response> {
    let max_retries =
        parse("maxReconsumeTimes", header.field("l").or(header.field("maxReconsumeTimes")))?;
    let numbers = SendRequest { topic: "", properties: "", body: &[], ..*request };
    let (topic, properties) = (request.topic.to_owned(), request.properties.to_owned());
    let (broker, body) = (broker.clone(), request.body.to_vec());
    runtime::spawn(async move {
        let request =
            SendRequest { topic: &topic, properties: &properties, body: &body, ..numbers };
        broker.send_retry(&request, max_retries, ticket).await;
    });
    Ok(())
}
