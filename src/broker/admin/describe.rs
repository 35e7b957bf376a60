//! Says what a log entry holds, for `ringmq store`.
//!
//! A payload is shown only if it is decoded here, so a new kind of entry cannot leak a secret.

use crate::broker::access::User;
use crate::broker::apply::kinds;
use crate::broker::catalog::CatalogEntry;
use crate::broker::consume::pop::describe_pops;
use crate::model::TopicId;
use crate::store::{Entry, EntryKind};
use crate::wire::properties;
use crate::wire::record::Record;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

const NAMES: [(EntryKind, &str); 21] = [
    (EntryKind::LOST, "lost"),
    (EntryKind::MESSAGE, "message"),
    (EntryKind::PADDING, "padding"),
    (kinds::CATALOG, "catalog"),
    (kinds::OFFSETS, "offsets"),
    (kinds::TIMER, "timer"),
    (kinds::RECALL, "recall"),
    (kinds::TIMER_BLOCK, "timer_block"),
    (kinds::HALF, "half"),
    (kinds::ROLLBACK, "rollback"),
    (kinds::OPEN_TRANSACTION, "open_transaction"),
    (kinds::SEEN_KEYS, "seen_keys"),
    (kinds::LOCKS, "locks"),
    (kinds::POPS, "pops"),
    (kinds::MODE, "mode"),
    (kinds::PROGRESS_DELETED, "progress_deleted"),
    (kinds::USER, "user"),
    (kinds::EARLIER_OFFSET, "earlier_offset"),
    (kinds::RESET, "reset"),
    (kinds::RETRY_OFFSETS, "retry_offsets"),
    (kinds::SET_ASIDE, "set_aside"),
];

/// Every kind that this version writes.
pub fn kind_names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().map(|known| known.1)
}

/// The topic that an entry defines or belongs to, if it holds that topic's name.
pub fn named_topic(
    entry: &Entry<'_>,
    is_new: impl Fn(TopicId) -> bool,
) -> Option<(TopicId, String)> {
    if entry.kind() != kinds::CATALOG {
        let record = is_new(entry.topic()).then(|| entry.record())??;
        return Some((entry.topic(), record.topic.into()));
    }
    match serde_json::from_slice(entry.payload()).ok()? {
        CatalogEntry::Topic(topic) => Some((topic.id, topic.name.to_string())),
        _ => None,
    }
}

pub fn describe(entry: &Entry<'_>, shows_bodies: bool) -> Map<String, Value> {
    let (kind, mut fields) = (entry.kind(), Map::new());
    let current = if kind == kinds::SEEN_KEYS_V1 { kinds::SEEN_KEYS } else { kind };
    let name = NAMES.iter().find(|known| known.0 == current).map(|known| known.1.to_owned());
    let name = name.unwrap_or_else(|| format!("unknown_{}_v{}", kind.number, kind.version));
    fields.extend([("kind".into(), name.into()), ("bytes".into(), entry.size().into())]);
    if entry.topic() != TopicId::EVERY_SHARD {
        fields.insert("topic_id".into(), entry.topic().0.into());
    }
    fields.extend(entry.settles().map(|position| ("settles".into(), position.0.into())));
    let details = match entry.record() {
        Some(record) => Some(describe_record(&record, kind, shows_bodies)),
        None => describe_payload(kind, entry.payload()),
    };
    if let Some(Value::Object(details)) = details {
        fields.extend(details);
    }
    fields
}

fn describe_record(record: &Record<'_>, kind: EntryKind, shows_body: bool) -> Value {
    let properties: Map<_, _> = properties::iter(record.properties)
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let mut fields = json!({
        "topic": record.topic,
        "queue": record.queue,
        "store_time": record.stamp.store_time,
        "properties": properties,
        "body_bytes": record.body.len(),
    });
    if kind == EntryKind::MESSAGE {
        fields["offset"] = record.stamp.queue_offset.0.into();
    }
    match shows_body.then(|| str::from_utf8(record.body)) {
        Some(Ok(text)) => fields["body"] = text.into(),
        Some(Err(_)) => fields["body_base64"] = STANDARD.encode(record.body).into(),
        None => {}
    }
    fields
}

fn describe_payload(kind: EntryKind, payload: &[u8]) -> Option<Value> {
    Some(match kind {
        kinds::CATALOG | kinds::USER => {
            let change = match serde_json::from_slice(payload).ok()? {
                CatalogEntry::User(user) => {
                    let User { name, is_super, is_enabled, rules, .. } = &*user;
                    json!({ "user": {
                        "name": name, "is_super": is_super, "is_enabled": is_enabled, "rules": rules,
                    } })
                }
                other => json!(other),
            };
            json!({ "change": change })
        }
        kinds::OFFSETS => {
            let (group, offsets): (&str, Vec<(u32, u64)>) = postcard::from_bytes(payload).ok()?;
            json!({ "group": group, "offsets": offsets })
        }
        kinds::EARLIER_OFFSET => {
            let (group, queue, offset): (&str, u32, Option<u64>) =
                postcard::from_bytes(payload).ok()?;
            json!({ "group": group, "queue": queue, "offset": offset })
        }
        kinds::RESET => {
            let (group, queue, holds): (&str, u32, Option<()>) =
                postcard::from_bytes(payload).ok()?;
            json!({ "group": group, "queue": queue, "holds": holds.is_some() })
        }
        kinds::RETRY_OFFSETS => {
            let (group, queue, offsets): (&str, u32, Option<Vec<(&str, u64)>>) =
                postcard::from_bytes(payload).ok()?;
            json!({ "group": group, "queue": queue, "offsets": offsets })
        }
        kinds::LOCKS => {
            let (group, holder, queues): (&str, Option<&str>, Vec<u32>) =
                postcard::from_bytes(payload).ok()?;
            json!({ "group": group, "holder": holder, "queues": queues })
        }
        kinds::POPS => describe_pops(payload)?,
        kinds::MODE => json!({ "group": postcard::from_bytes::<&str>(payload).ok()? }),
        kinds::PROGRESS_DELETED => json!({ "group": str::from_utf8(payload).ok()? }),
        _ => return None,
    })
}
