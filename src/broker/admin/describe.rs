//! Says what a log entry holds, for `ringmq store`.
//!
//! A payload is shown only if its feature decodes it, so a new kind of entry cannot leak a secret.

use crate::broker::catalog::{CATALOG, CatalogEntry};
use crate::broker::state::{all_kinds, kind_info};
use crate::model::TopicId;
use crate::store::{Entry, EntryKind};
use crate::wire::properties;
use crate::wire::record::Record;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// Every kind that this version reads.
pub fn known_kinds() -> Vec<EntryKind> {
    all_kinds().map(|known| known.kind).collect()
}

/// Every kind that this version writes.
pub fn kind_names() -> impl Iterator<Item = &'static str> {
    BTreeSet::from_iter(all_kinds().map(|known| known.name)).into_iter()
}

/// The topic that an entry defines or belongs to, if it holds that topic's name.
pub fn named_topic(
    entry: &Entry<'_>,
    is_new: impl Fn(TopicId) -> bool,
) -> Option<(TopicId, String)> {
    if entry.kind() != CATALOG {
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
    let name = kind_info(kind).map(|known| known.name.to_owned());
    let name = name.unwrap_or_else(|| format!("unknown_{}_v{}", kind.number, kind.version));
    fields.extend([("kind".into(), name.into()), ("bytes".into(), entry.size().into())]);
    if entry.topic() != TopicId::EVERY_SHARD {
        fields.insert("topic_id".into(), entry.topic().0.into());
    }
    fields.extend(entry.settles().map(|position| ("settles".into(), position.0.into())));
    let details = match entry.record() {
        Some(record) => Some(describe_record(&record, kind, shows_bodies)),
        None => kind_info(kind).and_then(|known| (known.describe)(entry.payload())),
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
