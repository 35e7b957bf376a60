//! Checks a producer's message, and puts it in the form that the store and Remoting know.

use super::status::{self, Answer};
use crate::model::{self, UnixMillis, limits};
use crate::wire::compression::{self, InflateError};
use crate::wire::grpc::{Code, Encoding, Message, MessageType, Property, Status, SystemProperties};
use crate::wire::properties::{self as names, push};
use bytes::Bytes;
use std::time::Duration;

const USER_PROPERTIES: usize = 128;
/// This limit includes the tag and the keys.
const USER_PROPERTIES_BYTES: usize = 16 << 10;
const MESSAGE_GROUP_BYTES: usize = 63;
const MESSAGE_ID_BYTES: usize = 255;
const MOST_RECOVERY_DELAY: Duration = Duration::from_secs(3600);

pub struct Inbound {
    pub id: String,
    pub kind: model::MessageType,
    pub group: Option<String>,
    pub born_time: UnixMillis,
    pub properties: String,
    pub body: Bytes,
}

/// A control character would end a stored property.
fn check_text(text: &str, field: &str, code: Code) -> Answer<()> {
    match text.bytes().find(u8::is_ascii_control) {
        Some(found) => {
            Err(Status::new(code, format!("{field} holds the control character {found:#04x}")))
        }
        None => Ok(()),
    }
}

fn check_word(text: &str, field: &str, code: Code, most_bytes: usize) -> Answer<()> {
    if text.trim().is_empty() {
        return Err(Status::new(code, format!("{field} is blank")));
    }
    if text.len() > most_bytes {
        let cause = format!("{field} takes {} bytes; the limit is {most_bytes}", text.len());
        return Err(Status::new(code, cause));
    }
    check_text(text, field, code)
}

/// Some clients write a field that is not set as an empty one.
fn present(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Adds the user properties, the tag and the keys, by which users filter and search.
fn push_labels(text: &mut String, user: &[Property], system: &SystemProperties) -> Answer<()> {
    let tag = present(&system.tag);
    let bytes = user.iter().map(|property| property.name.len() + property.value.len());
    let bytes: usize =
        bytes.chain(system.keys.iter().map(String::len)).chain(tag.map(str::len)).sum();
    if user.len() > USER_PROPERTIES || bytes > USER_PROPERTIES_BYTES {
        let cause = format!(
            "user_properties has {} entries, and {bytes} bytes with the tag and keys; the limits \
             are {USER_PROPERTIES} and {USER_PROPERTIES_BYTES}",
            user.len()
        );
        return Err(Status::new(Code::PropertiesTooLarge, cause));
    }
    for Property { name, value } in user {
        check_word(name, "a name in user_properties", Code::IllegalProperty, usize::MAX)?;
        check_text(value, "a value in user_properties", Code::IllegalProperty)?;
        if names::is_reserved(name) {
            let cause = format!("the name {name:?} in user_properties is reserved");
            return Err(Status::new(Code::IllegalProperty, cause));
        }
        push(text, name, value);
    }
    if let Some(tag) = tag {
        check_word(tag, "tag", Code::IllegalTag, usize::MAX)?;
        if tag.contains('|') {
            return Err(Status::new(
                Code::IllegalTag,
                "tag holds |, which filters use to list tags",
            ));
        }
        push(text, names::TAGS, tag);
    }
    for key in system.keys.iter().filter(|key| !key.is_empty()) {
        check_word(key, "an entry of keys", Code::IllegalKey, usize::MAX)?;
    }
    if !system.keys.is_empty() {
        push(text, names::KEYS, &system.keys.join(" "));
    }
    Ok(())
}

fn push_transaction(text: &mut String, topic: &str, system: &SystemProperties) -> Answer<()> {
    if system.delivery_timestamp.is_some() {
        let cause = "a transactional message cannot have a delivery_timestamp";
        return Err(Status::new(Code::TypeConflict, cause));
    }
    push(text, names::TRANSACTIONAL, "true");
    push(text, names::PRODUCER_GROUP, topic);
    if let Some(asked) = system.orphaned_transaction_recovery_duration {
        let delay =
            asked.duration().filter(|&delay| delay <= MOST_RECOVERY_DELAY).ok_or_else(|| {
                let limit = MOST_RECOVERY_DELAY.as_secs();
                let cause =
                    format!("orphaned_transaction_recovery_duration must be 0 to {limit} s");
                Status::new(Code::BadRequest, cause)
            })?;
        if !delay.is_zero() {
            push(text, names::IMMUNITY_SECONDS, &delay.as_millis().div_ceil(1000).to_string());
        }
    }
    Ok(())
}

/// Remoting's clients cannot read gzip, so a body is stored plain.
fn plain_body(body: Bytes, encoding: i32) -> Answer<Bytes> {
    let (bytes, limit) = (body.len(), limits::BODY_BYTES);
    if bytes > limit {
        let cause = format!("body takes {bytes} bytes; the limit is {limit}");
        return Err(Status::new(Code::BodyTooLarge, cause));
    }
    let body = match Encoding::try_from(encoding) {
        Ok(Encoding::Gzip) if bytes > 0 => compression::inflate(&body)?.into(),
        Ok(_) => body,
        Err(_) => {
            let cause = format!("body_encoding {encoding} is not known");
            return Err(Status::new(Code::MessageCorrupted, cause));
        }
    };
    if body.is_empty() { Err(Status::new(Code::BodyEmpty, "body is empty")) } else { Ok(body) }
}

impl From<InflateError> for Status {
    fn from(error: InflateError) -> Self {
        let code = match error {
            InflateError::TooLarge => Code::BodyTooLarge,
            InflateError::Corrupt => Code::MessageCorrupted,
        };
        Self::new(code, error.to_string())
    }
}

fn check_served(system: &SystemProperties) -> Answer<()> {
    status::check_not_lite(&system.lite_topic)?;
    match system.message_type() {
        MessageType::Lite => Err(status::no_lite_topics()),
        kind if kind == MessageType::Priority || system.priority.is_some() => {
            Err(Status::new(Code::NotImplemented, "priority messages are not implemented"))
        }
        _ => Ok(()),
    }
}

impl Inbound {
    pub fn of(message: Message, topic: &str, now: UnixMillis, max_delay: Duration) -> Answer<Self> {
        let system = message.system_properties.unwrap_or_default();
        check_served(&system)?;
        check_word(&system.message_id, "message_id", Code::IllegalMessageId, MESSAGE_ID_BYTES)?;
        let (mut text, mut kind) = (String::with_capacity(256), model::MessageType::Normal);
        push(&mut text, names::UNIQUE_KEY, &system.message_id);
        push_labels(&mut text, &message.user_properties, &system)?;
        let born_host = Some(&*system.born_host).filter(|host| !host.is_empty());
        for (name, field, value) in [
            (names::BORN_HOST, "born_host", born_host),
            (names::TRACE_CONTEXT, "trace_context", present(&system.trace_context)),
        ] {
            if let Some(value) = value {
                check_text(value, field, Code::BadRequest)?;
                push(&mut text, name, value);
            }
        }
        if let Some(group) = present(&system.message_group) {
            check_word(group, "message_group", Code::IllegalMessageGroup, MESSAGE_GROUP_BYTES)?;
            push(&mut text, names::SHARDING_KEY, group);
            kind = model::MessageType::Fifo;
        }
        if let Some(due) = system.delivery_timestamp.map(|time| time.millis()) {
            if i128::from(due) - i128::from(now) > max_delay.as_millis() as i128 {
                let limit = humantime::format_duration(max_delay);
                let cause = format!("delivery_timestamp is more than {limit} ahead (--max-delay)");
                return Err(Status::new(Code::IllegalDeliveryTime, cause));
            }
            push(&mut text, names::DELIVER_AT, itoa::Buffer::new().format(due));
            kind = model::MessageType::Delay;
        }
        if system.message_type() == MessageType::Transaction {
            push_transaction(&mut text, topic, &system)?;
            kind = model::MessageType::Transaction;
        }
        Ok(Self {
            body: plain_body(message.body, system.body_encoding)?,
            id: system.message_id,
            kind,
            group: system.message_group.filter(|group| !group.is_empty()),
            born_time: system.born_timestamp.map_or(now, |time| time.millis()),
            properties: text,
        })
    }
}
