//! Replies, and the codes of the broker's errors.

use super::caller::Caller;
use super::guard;
use super::misreading::Misreading;
use super::session::Session;
use crate::api::budget::TOO_MANY_REPLIES;
use crate::broker::usage::Cause;
use crate::broker::{Broker, BrokerError};
use crate::cluster::PeerError;
use crate::model::names::retry_topic;
use crate::runtime::warn_rarely;
use crate::store::Refusal;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::{request, response as code};
use crate::wire::frame::{self, FrameWriter, Head};
use crate::wire::header::Header;
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Value, json};

const LARGE_BODY_BYTES: usize = 16 << 10;
const REMARK_CHARS: usize = 1024;
/// Leaves room for the header in the largest frame that a client takes.
const BODY_BYTES: usize = frame::MAX_BYTES - (1 << 20);
/// The C++ client's own value for an offset that it has failed to read.
const OFFSET_UNKNOWN: i64 = -2;

/// `Ok` and `Err` are sent in the same way. The error side lets a handler return early with `?`.
pub(super) type Answer = Result<Response, Response>;

/// `{"offsetTable":{QUEUE:value,…},"rate":0}`. Objects as keys are not JSON, but Java's tools
/// expect them.
pub(super) fn offset_table(
    rows: impl IntoIterator<Item = (MessageQueue, Value)>,
    rate: Option<(&str, f64)>,
) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|(queue, value)| format!("{}:{value}", json!(queue))).collect();
    let rate = rate.map(|(name, rate)| format!(",\"{name}\":{}", json!(rate))).unwrap_or_default();
    format!("{{\"offsetTable\":{{{}}}{rate}}}", rows.join(","))
}

enum Field {
    Number(i64),
    Text(String),
}

#[derive(Default)]
pub(super) struct Response {
    code: i32,
    remark: String,
    fields: Vec<(&'static str, Field)>,
    body: Vec<Bytes>,
    is_from_deposed_leader: bool,
    refusal: Option<Cause>,
}

impl Response {
    pub fn success() -> Self {
        Self::default()
    }

    pub fn new(code: i32, remark: impl AsRef<str>) -> Self {
        Self {
            code,
            remark: remark.as_ref().chars().take(REMARK_CHARS).collect(),
            ..Self::default()
        }
    }

    pub fn too_many_polls() -> Self {
        let refusal = Some(Cause::Busy);
        Self { refusal, ..Self::new(code::BUSY, "too many polls are waiting for messages") }
    }

    /// The same refusal, for a request whose clients expect another code.
    pub fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    pub fn count_if_refusal(&self, broker: &Broker, header: &Header) {
        if let Some(cause) = self.refusal {
            // A message that is sent back would have been stored in its group's retry topic.
            let sent_back = header.field("group").filter(|_| header.code == request::SEND_BACK);
            let retries = sent_back.map(retry_topic);
            let topic = retries.as_deref().or(header.field("topic")).or(header.field("b"));
            broker.note_refusal(cause, topic, guard::claimed_user(broker, header), &self.remark);
        }
    }

    pub fn is_success(&self) -> bool {
        self.code == code::SUCCESS
    }

    /// If so, what the request was to change may still be stored.
    pub fn is_from_deposed_leader(&self) -> bool {
        self.is_from_deposed_leader
    }

    /// The JSON has no white space, which the Go client's parser relies on.
    pub fn json(body: &impl Serialize) -> Self {
        Self::success().body(vec![serde_json::to_vec(body).expect("all keys are strings").into()])
    }

    pub fn text_body(text: String) -> Self {
        Self::success().body(vec![text.into()])
    }

    /// Clients read every number as a Java `long`, so larger ones are capped.
    pub fn number(mut self, name: &'static str, value: impl TryInto<i64>) -> Self {
        self.fields.push((name, Field::Number(value.try_into().unwrap_or(i64::MAX))));
        self
    }

    pub fn text(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.fields.push((name, Field::Text(value.into())));
        self
    }

    /// The parts are sent end to end.
    pub fn body(self, body: Vec<Bytes>) -> Self {
        Self { body, ..self }
    }

    /// The cause, if this refuses a request for lack of permission.
    pub fn denial(&self) -> Option<&str> {
        (self.code == code::NO_PERMISSION).then_some(&self.remark)
    }

    /// A reply that this client does read as a failure. `None` lets its request time out.
    fn substitute_for(misreading: Misreading) -> Option<Self> {
        use Misreading::*;
        match misreading {
            ErrorAsNoOffset | AsSuccess | AsEmptyGroup => None,
            AnyFailureAsNoOffset => Some(Self::success().number("offset", OFFSET_UNKNOWN)),
            AsNoAssignments => Some(Self::json(&json!({ "messageQueueAssignments": null }))),
        }
    }

    pub fn send(self, session: &Session, caller: Caller) {
        let body_bytes: usize = self.body.iter().map(Bytes::len).sum();
        if body_bytes > BODY_BYTES {
            let remark = format!("the answer takes {body_bytes} bytes, more than a frame holds");
            return Self::new(code::ERROR, remark).send(session, caller);
        }
        if body_bytes > LARGE_BODY_BYTES && !session.has_room_for_large_reply() {
            let refusal = BrokerError::busy(TOO_MANY_REPLIES);
            session.broker.note_refusal(Cause::Busy, None, None, &refusal);
            return Self::from(refusal).send(session, caller);
        }
        if let Some(misreading) = caller.misreading.filter(|it| it.applies_to(self.code)) {
            warn_rarely!(
                peer = %session.peer, code = self.code, error = ?self.remark,
                "withholding an error that this client would take for an answer"
            );
            match Self::substitute_for(misreading) {
                Some(substitute) => substitute.send(session, caller),
                None => session.note_no_reply(caller),
            }
        } else if !caller.wants_reply {
            session.note_no_reply(caller);
        } else {
            session.queue(|out| {
                let head = Head {
                    remark: &self.remark,
                    ..Head::response(caller.encoding, self.code, caller.opaque)
                };
                let frame =
                    self.fields.iter().fold(
                        FrameWriter::new(out, head),
                        |frame, field| match field {
                            (name, Field::Number(number)) => frame.number(name, *number),
                            (name, Field::Text(text)) => frame.field(name, text),
                        },
                    );
                frame.finish_with(|out| {
                    out.reserve(body_bytes);
                    self.body.iter().for_each(|part| out.extend_from_slice(part));
                });
            });
        }
    }
}

impl std::fmt::Display for Response {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.remark)
    }
}

impl From<PeerError> for Response {
    fn from(error: PeerError) -> Self {
        let code = if matches!(error, PeerError::Busy(_)) { code::BUSY } else { code::ERROR };
        Self::new(code, error.to_string())
    }
}

impl From<BrokerError> for Response {
    fn from(error: BrokerError) -> Self {
        use BrokerError as E;
        let code = match &error {
            E::BadName(_) | E::BadParameter(_) | E::Refused(Refusal::NoQueue(_)) => {
                code::INVALID_PARAMETER
            }
            E::BadMessage(_) | E::Refused(Refusal::TooLarge { .. }) => code::ILLEGAL_MESSAGE,
            E::BadFilter(_) => code::BAD_FILTER,
            E::NoTopic(_) | E::Refused(Refusal::NoTopic) => code::NO_TOPIC,
            E::NoGroup(_) => code::NO_GROUP,
            E::NoPermission(_) | E::Refused(Refusal::NotWritable) => code::NO_PERMISSION,
            E::NoSubscription { .. } => code::NO_SUBSCRIPTION,
            E::StaleSubscription(_) => code::STALE_SUBSCRIPTION,
            E::StaleReceipt { .. } => code::NO_MESSAGE,
            E::NotSupported(_) | E::Refused(Refusal::NotOnAllMembers) => code::NOT_SUPPORTED,
            E::NotLeader(_) | E::Refused(Refusal::Fenced) => code::NOT_LEADER,
            E::CannotRecall(_) => code::ILLEGAL_OPERATION,
            // Only for a read do clients know this code, and they ask again sooner after it.
            E::OverLimit { cause: Cause::ReadRate, .. } => code::FLOW_CONTROL,
            E::Limit { .. } | E::OverLimit { .. } | E::Busy(_) => code::BUSY,
            E::Refused(Refusal::DiskFull) | E::NoRoom(_) | E::Stopping | E::NotLeading => {
                code::UNAVAILABLE
            }
            E::NotFound(_) | E::ReadFailed(_) => code::ERROR,
        };
        Self {
            refusal: Cause::of(&error),
            is_from_deposed_leader: error == E::NotLeading,
            ..Self::new(code, error.to_string())
        }
    }
}
