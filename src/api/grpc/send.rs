//! Sends and recalls.

use super::budget::ChargeKind;
use super::call::Call;
use super::inbound::Inbound;
use super::status::{self, Answer};
use crate::broker::BrokerResult;
use crate::broker::catalog::Topic;
use crate::broker::produce::send::{Protocol, SendRequest, Sent, Ticket};
use crate::client;
use crate::model::MessageType;
use crate::wire::codes::request::RECALL;
use crate::wire::grpc::request::SEND_BYTES;
use crate::wire::grpc::{
    Code, Message, RecallMessageRequest, RecallMessageResponse, SendMessageRequest,
    SendMessageResponse, SendResultEntry, Status,
};
use crate::wire::offset_id;
use smallvec::SmallVec;
use std::time::Duration;

const RECALL_TIME: Duration = Duration::from_secs(2);

impl Call {
    pub(super) fn check_type(&self, topic: &Topic, kind: MessageType) -> Answer<()> {
        let checked = self.broker().settings().check_type(topic, Protocol::Grpc, || kind);
        checked.map_err(|error| Status::new(Code::TypeConflict, error.to_string()))
    }

    pub(super) fn start_send(
        &self,
        topic: &Topic,
        message: &Inbound,
        queue: u32,
        follows_admitted: bool,
    ) -> BrokerResult<impl Future<Output = BrokerResult<Sent>> + use<>> {
        let request = SendRequest {
            topic: &topic.name,
            queue: queue.into(),
            user_flag: 0,
            sys_flag: 0,
            born_time: message.born_time,
            born_host: self.connection.peer,
            store_host: self.connection.store_host,
            reconsume_count: 0,
            properties: &message.properties,
            body: &message.body,
            is_batch: false,
        };
        let ticket =
            Ticket { user: self.user_id(), follows_admitted, ..Ticket::new(self.connection.id, 0) };
        self.grpc.sends.start(&request, ticket)
    }

    /// Checks all the messages of a request. If one is bad, all are refused.
    fn read_messages(&self, topic: &str, all: Vec<Message>) -> Answer<SmallVec<[Inbound; 1]>> {
        let (now, max_delay) =
            (self.broker().now().wall, self.broker().settings().timers.max_delay);
        let (mut messages, mut bytes) = (SmallVec::new(), 0);
        for message in all {
            if message.topic.as_ref().is_none_or(|own| own.name != topic) {
                let cause = "the messages of one request must have the same topic";
                return Err(Status::new(Code::MessageCorrupted, cause));
            }
            let message = Inbound::of(message, topic, now, max_delay)?;
            bytes += message.body.len();
            if bytes > SEND_BYTES {
                let cause = format!("decompressed, the bodies take more than {SEND_BYTES} bytes");
                return Err(Status::new(Code::PayloadTooLarge, cause));
            }
            messages.push(message);
        }
        Ok(messages)
    }

    fn describe_sent(
        &self,
        id: String,
        kind: MessageType,
        sent: BrokerResult<Sent>,
    ) -> SendResultEntry {
        let mut entry = SendResultEntry { message_id: id, ..SendResultEntry::default() };
        if let Ok(sent) = &sent {
            entry.offset = (sent.link_start.0 + sent.stamp.queue_offset.0) as i64;
            entry.recall_handle = self.broker().recall_handle(sent).unwrap_or_default();
            if kind == MessageType::Transaction {
                entry.transaction_id =
                    offset_id::text(self.connection.store_host, sent.stamp.position);
            }
        }
        SendResultEntry { status: Some(sent.map_or_else(Into::into, |_| Status::ok())), ..entry }
    }
}

/// Each message is a send of its own. Those without a group go to one queue, in their order.
pub(super) async fn send(call: &Call, request: SendMessageRequest) -> Answer<SendMessageResponse> {
    let first = request.messages.first();
    let first = first.ok_or_else(|| Status::new(Code::MessageCorrupted, "messages is empty"))?;
    let name = status::topic_name(&first.topic)?.to_owned();
    let arrived: usize = request.messages.iter().map(|message| message.body.len()).sum();
    let mut messages = call.read_messages(&name, request.messages)?;
    // The request is charged as it arrived, and decompression may have added to it.
    let mut held = call.connection.budget.charge(ChargeKind::Request, 0);
    let plain: usize = messages.iter().map(|message| message.body.len()).sum();
    held.grow(plain.saturating_sub(arrived))?;
    call.seat(Some(&name))?;
    let topic = call.topic(&name).await?;
    messages.iter().try_for_each(|message| call.check_type(&topic, message.kind))?;
    if topic.mapping.is_some() {
        return Ok(Box::pin(send_one_by_one(call, &name, messages.into_vec())).await);
    }
    for half in messages.iter_mut().filter(|message| message.kind == MessageType::Transaction) {
        half.properties = call.with_sender(&half.properties)?;
    }

    let queues = call.broker().choose_queues(&topic)?;
    let mut is_admitted = false;
    let start = |message: Inbound| {
        let queue = queues.queue_of(message.group.as_deref());
        let outcome = call.start_send(&topic, &message, queue.0, is_admitted);
        is_admitted |= outcome.is_ok();
        (outcome, message.id, message.kind)
    };
    let started: SmallVec<[_; 1]> = messages.into_iter().map(start).collect();
    if started.iter().any(|started| started.2 == MessageType::Transaction) {
        // The message is on its way whatever happens here, and the next heartbeat tries again.
        let _ = Box::pin(call.declare_topic(&name)).await;
    }
    let mut entries = Vec::with_capacity(started.len());
    for (outcome, id, kind) in started {
        let sent = async { outcome?.await };
        entries.push(call.describe_sent(id, kind, sent.await));
    }
    Ok(response_of(entries))
}

/// A static topic's queue may move between two messages, which must still keep their order.
async fn send_one_by_one(call: &Call, topic: &str, messages: Vec<Inbound>) -> SendMessageResponse {
    let (mut entries, mut failure) = (Vec::new(), None);
    for message in messages {
        let sent = match failure.clone() {
            Some(earlier) => Err(earlier),
            None => call.send_to_logic_queue(topic, &message, !entries.is_empty()).await,
        };
        failure = sent.as_ref().err().cloned();
        entries.push(call.describe_sent(message.id, message.kind, sent));
    }
    response_of(entries)
}

fn response_of(entries: Vec<SendResultEntry>) -> SendMessageResponse {
    let status = status::overall(entries.iter().filter_map(|entry| entry.status.as_ref()));
    SendMessageResponse { status: Some(status), entries }
}

pub(super) async fn recall(
    call: &Call,
    request: RecallMessageRequest,
) -> Answer<RecallMessageResponse> {
    let (name, handle) = (status::topic_name(&request.topic)?, &request.recall_handle);
    // Clients recall at the endpoint that they were configured with, whichever broker took the send.
    if let Some(cluster) = &call.grpc.cluster
        && let Some(owner) = call.broker().other_broker_of_handle(handle)
    {
        let recall =
            client::Request::new(RECALL).field("topic", name).field("recallHandle", handle);
        let answer = cluster.call_broker(&owner, recall, RECALL_TIME).await?;
        let Some(message_id) = answer.field("msgId").map(String::from) else {
            return Err(Status::new(Code::InternalServerError, answer.remark().to_owned()));
        };
        return Ok(RecallMessageResponse { status: Some(Status::ok()), message_id });
    }
    let topic = call.broker().catalog().topic(name)?;
    call.check_type(&topic, MessageType::Delay)?;
    let message_id = call.broker().recall(&topic.name, handle).await?;
    Ok(RecallMessageResponse { status: Some(Status::ok()), message_id })
}
