//! A record as people read it.

use crate::wire::compression::inflate;
use crate::wire::inspection::MessageView;
use crate::wire::offset_id;
use crate::wire::properties::{self, Indexed};
use crate::wire::record::{Record, sys_flag};
use std::borrow::Cow;

const BODY_BYTES_SHOWN: usize = 4096;

pub(super) fn is_compressed(record: &Record<'_>) -> bool {
    record.sys_flag & sys_flag::COMPRESSED != 0
}

/// The body as its producer wrote it, or as it is stored if it cannot be decompressed. Of a
/// compressed record, this takes too long for an executor.
pub fn plain_body<'a>(record: &Record<'a>) -> Cow<'a, [u8]> {
    let inflated = is_compressed(record).then(|| inflate(record.body).ok()).flatten();
    inflated.map_or(record.body.into(), Cow::from)
}

/// The text of the body's start, and whether more follows.
fn preview(record: &Record<'_>) -> (Option<String>, bool) {
    let inflated = is_compressed(record).then(|| inflate(record.body)).transpose();
    let Ok(inflated) = inflated else { return (None, false) };
    let body = inflated.as_deref().unwrap_or(record.body);
    let shown = &body[..body.len().min(BODY_BYTES_SHOWN)];
    let is_cut = shown.len() < body.len();
    let text = match str::from_utf8(shown) {
        Ok(text) => Some(text),
        // The cut has split a character.
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&shown[..error.valid_up_to()]).ok()
        }
        Err(_) => None,
    };
    (text.filter(|text| !text.contains('\0')).map(String::from), is_cut)
}

/// Of a compressed record, this takes too long for an executor.
pub fn view_of(record: &Record<'_>) -> MessageView {
    let (indexed, (body, is_body_cut)) = (Indexed::of(record.properties), preview(record));
    let pairs = properties::iter(record.properties);
    MessageView {
        id: indexed.unique_key.map(String::from),
        offset_id: offset_id::text(record.store_host, record.stamp.position),
        topic: record.topic.into(),
        queue: record.queue.0,
        offset: Some(record.stamp.queue_offset.0),
        tag: indexed.tag.map(String::from),
        keys: indexed.keys().map(String::from).collect(),
        sent_at: record.born_time,
        sent_from: record.born_host.to_string(),
        stored_at: record.stamp.store_time,
        retries: record.reconsume_count,
        properties: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        body_bytes: record.body.len(),
        body,
        is_body_cut,
    }
}
