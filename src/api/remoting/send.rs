//! Sends. To keep them cheap they have no task of their own: each carries a ticket, which leads
//! back to its connection when the outcome is known.

use super::caller::Caller;
use super::request::{missing, parse};
use super::response::Response;
use super::session::Session;
use super::timers::start_retry_send;
use super::{Remoting, guard, transactions};
use crate::api::budget::RequestClass;
use crate::api::quotas::{delay_answer, seat};
use crate::broker::produce::send::{SendRequest, Sent, Ticket};
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId};
use crate::model::UserId;
use crate::model::names::RETRY_PREFIX;
use crate::runtime;
use crate::wire::codes::{request, response};
use crate::wire::frame::{FrameWriter, Head};
use crate::wire::header::Header;
use crate::wire::offset_id;
use crate::wire::properties::{self, PRODUCER_GROUP};
use crate::wire::record::sys_flag;
use std::rc::Rc;

/// The credit that a send takes for its bookkeeping, so that tiny sends cannot pile up without
/// bound.
const SEND_CREDIT: usize = 256;

pub(super) fn is_send(code: i32) -> bool {
    matches!(code, request::SEND | request::SEND_SHORT | request::SEND_BATCH)
}

/// Request code 10 has long field names, and codes 310 and 320 have single letters. One pass over
/// the header reads either.
#[derive(Default)]
pub(super) struct SendFields<'a> {
    group: Option<&'a str>,
    pub topic: Option<&'a str>,
    default_queues: Option<&'a str>,
    queue: Option<&'a str>,
    sys_flag: Option<&'a str>,
    born_time: Option<&'a str>,
    user_flag: Option<&'a str>,
    properties: Option<&'a str>,
    reconsume_count: Option<&'a str>,
    is_batch: Option<&'a str>,
}

impl<'a> SendFields<'a> {
    pub fn of(header: &'a Header) -> Self {
        let mut fields = Self::default();
        for (name, value) in header.fields() {
            *match name {
                "a" | "producerGroup" => &mut fields.group,
                "b" | "topic" => &mut fields.topic,
                "d" | "defaultTopicQueueNums" => &mut fields.default_queues,
                "e" | "queueId" => &mut fields.queue,
                "f" | "sysFlag" => &mut fields.sys_flag,
                "g" | "bornTimestamp" => &mut fields.born_time,
                "h" | "flag" => &mut fields.user_flag,
                "i" | "properties" => &mut fields.properties,
                "j" | "reconsumeTimes" => &mut fields.reconsume_count,
                "m" | "batch" => &mut fields.is_batch,
                _ => continue,
            } = Some(value);
        }
        fields
    }

    /// Clients flag every message that has `TRAN_MSG` as prepared, also a committed one that they
    /// only send on. A producer that begins a transaction names its own group in the message.
    fn sys_flag(&self) -> Result<i32, Response> {
        let flags = parse("sysFlag", self.sys_flag)?.unwrap_or(0);
        let is_of_another_group = flags & sys_flag::PREPARED != 0
            && properties::get(self.properties.unwrap_or(""), PRODUCER_GROUP) != self.group;
        Ok(if is_of_another_group { flags & !sys_flag::PREPARED } else { flags })
    }

    /// Every kind of send comes this way, so this is where its sender's rights are checked and
    /// its connection is counted.
    pub fn request(
        &self,
        broker: &Broker,
        session: &Rc<Session>,
        header: &Header,
        body: &'a [u8],
        user: UserId,
    ) -> Result<SendRequest<'a>, Response> {
        if broker.has_access_control() {
            guard::check_send(broker, session, header, body, self.topic.unwrap_or(""))?;
        }
        seat(broker, session, self.topic, user)
            .map_err(Response::from)
            .inspect_err(|refusal| refusal.count_if_refusal(broker, header))?;
        Ok(SendRequest {
            topic: self.topic.ok_or_else(|| missing("topic"))?,
            queue: parse("queueId", self.queue)?.unwrap_or(-1),
            user_flag: parse("flag", self.user_flag)?.unwrap_or(0),
            sys_flag: self.sys_flag()?,
            born_time: parse("bornTimestamp", self.born_time)?.unwrap_or(0),
            born_host: session.peer,
            store_host: session.store_host,
            reconsume_count: parse("reconsumeTimes", self.reconsume_count)?.unwrap_or(0),
            properties: self.properties.unwrap_or(""),
            body,
            // The C++ client sends its batches as code 310.
            is_batch: header.code == request::SEND_BATCH
                || matches!(self.is_batch, Some("true" | "1")),
        })
    }
}

/// A topic to create before a send is tried again.
pub(super) struct MissingTopic {
    name: String,
    asked_queues: Option<u32>,
    caller: Caller,
    frame_bytes: usize,
}

impl MissingTopic {
    /// Creates the topic. If that fails, it answers the send and returns the length of its frame,
    /// which the caller then skips.
    pub async fn create(self, broker: &Broker, session: &Session) -> usize {
        // The send itself has not been taken yet, so it is not lost if this member steps down.
        session.take_credit(RequestClass::Others, 0);
        let created = broker.auto_create_topic(&self.name, self.asked_queues).await;
        let skipped =
            created.err().filter(|it| *it != BrokerError::NotLeading).map_or(0, |error| {
                Response::from(error).send(session, self.caller);
                session.count_frame();
                self.frame_bytes
            });
        session.return_credit(RequestClass::Others, 0);
        skipped
    }
}

pub(super) fn ticket(
    session: &Session,
    header: &Header,
    caller: Caller,
    is_one_way: bool,
    frame_bytes: usize,
) -> Ticket {
    let credit = (frame_bytes + SEND_CREDIT) as u32;
    let connection = ConnectionId { shard: session.home, ..session.id };
    let user = UserId::of(guard::claimed_user(&session.broker, header));
    Ticket { credit, is_one_way, user, ..Ticket::new(connection, caller.pack()) }
}

pub(super) fn start(
    broker: &Broker,
    session: &Rc<Session>,
    header: &Header,
    body: &[u8],
    frame_bytes: usize,
    is_one_way: bool,
) -> Option<MissingTopic> {
    let (caller, fields) = (Caller::of(header), SendFields::of(header));
    let ticket = ticket(session, header, caller, is_one_way, frame_bytes);
    let started = fields.request(broker, session, header, body, ticket.user).and_then(|request| {
        let stored = guard::with_requester(broker, header, request.properties);
        let properties = stored.as_deref().unwrap_or(request.properties);
        let marked = transactions::with_sender(broker, header, properties);
        let properties = marked.as_deref().unwrap_or(properties);
        let request = SendRequest { properties, ..request };
        match request.topic.starts_with(RETRY_PREFIX) {
            true => start_retry_send(broker, header, &request, ticket).map(Ok),
            false => Ok(broker.send(&request, ticket)),
        }
    });
    match started {
        Ok(Ok(())) => session.take_credit(RequestClass::Sends, ticket.credit as usize),
        Ok(Err(BrokerError::NoTopic(name))) if broker.may_auto_create(&name) => {
            let asked_queues = fields.default_queues.and_then(|count| count.parse().ok());
            return Some(MissingTopic { name, asked_queues, caller, frame_bytes });
        }
        Ok(Err(error)) => fail(session, caller, error),
        Err(failure) => failure.send(session, caller),
    }
    None
}

impl Remoting {
    pub fn answer_send(&self, ticket: Ticket, outcome: BrokerResult<Sent>) {
        let session = self.session(ticket.connection);
        let Some(session) = session.filter(|session| !session.has_lost_sends()) else { return };
        let caller = Caller::unpack(ticket.request);
        match outcome {
            Ok(sent) if ticket.delay_millis > 0 => answer_later(&session, ticket, sent),
            Ok(sent) if caller.wants_reply => {
                session.queue(|out| write_sent(out, &self.broker, &session, caller, &sent))
            }
            Ok(_) => session.note_no_reply(caller),
            Err(error) => fail(&session, caller, error),
        }
        session.return_credit(RequestClass::Sends, ticket.credit as usize);
    }
}

fn fail(session: &Session, caller: Caller, error: BrokerError) {
    let is_over_limit = matches!(error, BrokerError::OverLimit { .. });
    session.refused_sends.update(|count| count.saturating_add(is_over_limit.into()));
    Response::from(error).send(session, caller);
}

/// The send is stored, so it gives its credit back, and no loss of the lead can undo it. It only keeps
/// its connection open.
fn answer_later(session: &Rc<Session>, ticket: Ticket, sent: Sent) {
    let (session, caller) = (session.clone(), Caller::unpack(ticket.request));
    session.take_credit(RequestClass::Others, 0);
    runtime::spawn(async move {
        delay_answer(&session.broker, ticket.delay_millis).await;
        session.queue(|out| write_sent(out, &session.broker, &session, caller, &sent));
        session.return_credit(RequestClass::Others, 0);
    });
}

fn write_sent(out: &mut Vec<u8>, broker: &Broker, session: &Session, caller: Caller, sent: &Sent) {
    let write_ids = |out: &mut Vec<u8>| {
        for position in sent.positions() {
            offset_id::write(out, session.store_host, position);
            out.push(b',');
        }
        out.pop();
    };
    let mut frame =
        FrameWriter::new(out, Head::response(caller.encoding, response::SUCCESS, caller.opaque))
            .plain_field("msgId", write_ids)
            .number("queueId", sent.queue.0)
            .number("queueOffset", sent.link_start.0 + sent.stamp.queue_offset.0)
            .field("MSG_REGION", "DefaultRegion")
            .field("TRACE_ON", "true");
    if let Some(key) = str::from_utf8(&sent.unique_key).ok().filter(|key| !key.is_empty()) {
        frame = frame.field("transactionId", key);
    }
    if let Some(handle) = broker.recall_handle(sent) {
        frame = frame.field("recallHandle", &handle);
    }
    frame.finish(&[]);
}
