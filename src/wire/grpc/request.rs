//! Decodes the request of any gRPC call, with bounds on the memory that it takes.
//!
//! Two bytes of protobuf can stand for a struct of hundreds, so a limit on the length alone would
//! not bound the memory.

use super::*;
use crate::model::limits;
use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The limit on the size of any request, not counting the bodies of its messages.
const STRUCTURE_BYTES: usize = 512 << 10;
/// Well over the largest body, so that a body which is too large is told so by name.
pub const SEND_BYTES: usize = 2 * limits::BODY_BYTES;
pub const MESSAGES_PER_SEND: usize = 1024;
const BODY_FIELD: u32 = 4;

pub enum Request {
    Send(SendMessageRequest),
    Receive(Box<ReceiveMessageRequest>),
    Ack(AckMessageRequest),
    ChangeInvisibility(Box<ChangeInvisibleDurationRequest>),
    DeadLetter(Box<DeadLetterRequest>),
    EndTransaction(EndTransactionRequest),
    Recall(RecallMessageRequest),
    Route(QueryRouteRequest),
    Assignment(QueryAssignmentRequest),
    Heartbeat(HeartbeatRequest),
    Telemetry(TelemetryCommand),
    Termination(TerminationRequest),
    LiteSubscription,
}

/// What a `Resource` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    Topic,
    Group,
}

impl Method {
    /// The limit on the length of a request.
    pub fn most_bytes(self) -> usize {
        if self == Self::SendMessage { SEND_BYTES } else { STRUCTURE_BYTES }
    }
}

/// The fields that have a length. It ends early at a fault, which decoding then reports.
fn nested_fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (tag, kind) = decode_key(&mut rest).ok()?;
            if kind == WireType::LengthDelimited {
                let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
                return Some((tag, rest.split_off(..length)?));
            }
            skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()?;
        }
        None
    })
}

fn check_send_shape(request: &[u8]) -> Result<(), Status> {
    let too_large = |cause| Err(Status::new(Code::PayloadTooLarge, cause));
    let mut structure_bytes = request.len();
    for (index, (_, message)) in nested_fields(request).enumerate() {
        if index == MESSAGES_PER_SEND {
            return too_large(format!("messages holds more than {MESSAGES_PER_SEND} entries"));
        }
        let bodies = nested_fields(message).filter(|field| field.0 == BODY_FIELD);
        structure_bytes -= bodies.map(|field| field.1.len()).sum::<usize>();
    }
    if structure_bytes > STRUCTURE_BYTES {
        let cause = format!(
            "besides their bodies, messages take {structure_bytes} bytes; the limit is {STRUCTURE_BYTES}"
        );
        return Err(Status::new(Code::PropertiesTooLarge, cause));
    }
    Ok(())
}

impl Settings {
    pub fn visit_names(&mut self, mut visit: impl FnMut(Named, &mut Resource)) {
        match &mut self.role {
            Some(Role::Publishing(publishing)) => {
                publishing.topics.iter_mut().for_each(|topic| visit(Named::Topic, topic))
            }
            Some(Role::Subscription(Subscription { group, subscriptions, .. })) => {
                group.iter_mut().for_each(|group| visit(Named::Group, group));
                let topics = subscriptions.iter_mut().filter_map(|entry| entry.topic.as_mut());
                topics.for_each(|topic| visit(Named::Topic, topic));
            }
            None => {}
        }
    }
}

impl Request {
    /// Visits every topic and group that it names. The match has no catch-all, so a new request
    /// cannot be overlooked.
    pub fn visit_names(&mut self, mut visit: impl FnMut(Named, &mut Resource)) {
        let (topic, group) = match self {
            Self::Send(send) => {
                let topics = send.messages.iter_mut().filter_map(|it| it.topic.as_mut());
                return topics.for_each(|topic| visit(Named::Topic, topic));
            }
            Self::Telemetry(telemetry) => match &mut telemetry.command {
                Some(Command::Settings(settings)) => return settings.visit_names(visit),
                Some(Command::RecoverTransaction(_)) | None => return,
            },
            Self::Receive(it) => {
                let queue = it.message_queue.as_mut();
                (queue.and_then(|queue| queue.topic.as_mut()), it.group.as_mut())
            }
            Self::Ack(it) => (it.topic.as_mut(), it.group.as_mut()),
            Self::ChangeInvisibility(it) => (it.topic.as_mut(), it.group.as_mut()),
            Self::DeadLetter(it) => (it.topic.as_mut(), it.group.as_mut()),
            Self::Assignment(it) => (it.topic.as_mut(), it.group.as_mut()),
            Self::EndTransaction(it) => (it.topic.as_mut(), None),
            Self::Recall(it) => (it.topic.as_mut(), None),
            Self::Route(it) => (it.topic.as_mut(), None),
            Self::Heartbeat(it) => (None, it.group.as_mut()),
            Self::Termination(it) => (None, it.group.as_mut()),
            Self::LiteSubscription => return,
        };
        topic.into_iter().for_each(|topic| visit(Named::Topic, topic));
        group.into_iter().for_each(|group| visit(Named::Group, group));
    }

    /// `bytes` are no longer than the method allows.
    pub fn decode(method: Method, bytes: Bytes) -> Result<Self, Status> {
        fn read<T: prost::Message + Default>(bytes: Bytes) -> Result<T, Status> {
            T::decode(bytes).map_err(|error| Status::new(Code::BadRequest, error.to_string()))
        }
        Ok(match method {
            Method::SendMessage => {
                check_send_shape(&bytes)?;
                Self::Send(read(bytes)?)
            }
            Method::ReceiveMessage => Self::Receive(read(bytes)?),
            Method::AckMessage => Self::Ack(read(bytes)?),
            Method::ChangeInvisibleDuration => Self::ChangeInvisibility(read(bytes)?),
            Method::ForwardMessageToDeadLetterQueue => Self::DeadLetter(read(bytes)?),
            Method::EndTransaction => Self::EndTransaction(read(bytes)?),
            Method::RecallMessage => Self::Recall(read(bytes)?),
            Method::QueryRoute => Self::Route(read(bytes)?),
            Method::QueryAssignment => Self::Assignment(read(bytes)?),
            Method::Heartbeat => Self::Heartbeat(read(bytes)?),
            Method::Telemetry => Self::Telemetry(read(bytes)?),
            Method::NotifyClientTermination => Self::Termination(read(bytes)?),
            Method::SyncLiteSubscription => Self::LiteSubscription,
        })
    }
}
