//! Requests that a tool makes of a consumer, through the broker.

use super::request::Request;
use super::response::{Answer, Response};
use super::session::Session;
use crate::broker::admin::client_request::{ClientRequest, ClientResponse};
use crate::model::LogPosition;
use crate::runtime;
use crate::wire::codes::response as code;
use crate::wire::frame::{FrameWriter, Head};
use crate::wire::header::Header;
use crate::wire::offset_id;
use futures_channel::oneshot::Sender;
use std::cell::{Cell, RefCell};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);
const OPEN_PER_CONNECTION: usize = 64;

/// What one connection has been asked, and has not answered.
#[derive(Default)]
pub(super) struct Questions {
    open: RefCell<Vec<(i32, Sender<ClientResponse>)>>,
    last_opaque: Cell<i32>,
}

impl Questions {
    /// After a handover: the answers to the earlier questions are still to come.
    pub fn resume(&self, earlier: Self) {
        self.open.swap(&earlier.open);
        self.last_opaque.swap(&earlier.last_opaque);
    }
}

impl Session {
    pub fn ask(&self, question: &ClientRequest, answer_to: Sender<ClientResponse>) {
        let Questions { open, last_opaque } = &self.questions;
        let mut open = open.borrow_mut();
        open.retain(|(_, asker)| !asker.is_canceled());
        if open.len() < OPEN_PER_CONNECTION && !self.is_backlogged() {
            // Never 0, which notices have; some clients answer those too.
            last_opaque.update(|last| last % i32::MAX + 1);
            open.push((last_opaque.get(), answer_to));
            self.queue(|out| {
                let head = Head::request(self.encoding.get(), question.code, last_opaque.get());
                let (frame, fields) = (FrameWriter::new(out, head), question.fields.iter());
                fields
                    .fold(frame, |frame, (name, value)| frame.field(name, value))
                    .finish(&question.body);
            });
        }
    }

    /// A response that nobody waits for is dropped.
    pub fn take_answer(&self, header: &Header, body: &[u8]) {
        let mut open = self.questions.open.borrow_mut();
        if let Some(at) = open.iter().position(|(opaque, _)| *opaque == header.opaque) {
            let (code, remark) = (header.code, header.remark().into());
            drop(open.swap_remove(at).1.send(ClientResponse { code, remark, body: body.into() }));
        }
    }
}

/// Only the named fields go on, so that the consumer never sees the tool's signature.
async fn relay(
    request: &Request,
    mut fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
) -> Answer {
    let (group, client) = (request.text("consumerGroup")?, request.text("clientId")?);
    fields.extend([("consumerGroup", group.into()), ("clientId", client.into())]);
    let question = ClientRequest { code: request.header.code, fields, body };
    let answer = runtime::within(PATIENCE, request.broker.ask_consumer(group, client, question));
    let answer = answer.await.ok_or_else(|| {
        let remark = format!("the consumer {client:?} did not answer within {PATIENCE:?}");
        Response::new(code::CONSUMER_TIMEOUT, remark)
    })??;
    Ok(Response::new(answer.code, answer.remark).body(vec![answer.body.into()]))
}

pub(super) async fn consumer_status(request: Request) -> Answer {
    let with_stacks = request.optional("jstackEnable")?.unwrap_or(false);
    relay(&request, vec![("jstackEnable", with_stacks.to_string())], Vec::new()).await
}

pub(super) fn position_of_message(request: &Request) -> Result<LogPosition, Response> {
    offset_id::position_of(request.text("msgId")?)
        .ok_or_else(|| Response::new(code::INVALID_PARAMETER, "msgId is not an offset id"))
}

/// Has a consumer handle one stored message, apart from its queues.
pub(super) async fn consume_directly(request: Request) -> Answer {
    let position = position_of_message(&request)?;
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
