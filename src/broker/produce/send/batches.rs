//! Sends of several messages, which are stored together or not at all.

use super::Sent;
use super::properties::SendOptions;
use super::service::{Sends, check_body};
use super::types::check_sent_type;
use crate::broker::catalog::Topic;
use crate::broker::shard::Completion;
use crate::broker::{BrokerError, BrokerResult, Context};
use crate::model::{limits, names};
use crate::store::{AppendBuffer, EntryKind, Envelope};
use crate::wire::WireError;
use crate::wire::batch::{self, BatchItem};
use crate::wire::record::Record;

fn malformed(error: WireError) -> BrokerError {
    BrokerError::BadMessage(error.to_string())
}

/// The batch with `SendOptions::without_spent` applied to each item.
fn batch_without_spent(body: &[u8]) -> Result<Vec<u8>, WireError> {
    let mut out = Vec::with_capacity(body.len());
    for item in batch::items(body) {
        let item = item?;
        let rest = SendOptions::of(item.properties).without_spent(item.properties, 0);
        BatchItem { properties: rest.as_deref().unwrap_or(item.properties), ..item }
            .encode(&mut out);
    }
    Ok(out)
}

impl Sends {
    /// `whole` has the batch as its body.
    pub(super) fn append_batch<'a>(
        &mut self,
        cx: &mut Context<'_>,
        topic: &Topic,
        whole: &Record<'a>,
        complete: impl FnOnce(Sent) -> Completion,
    ) -> BrokerResult<()> {
        let record_of = |item: &BatchItem<'a>| Record {
            user_flag: item.user_flag,
            body: item.body,
            properties: item.properties,
            ..*whole
        };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for item in batch::items(whole.body) {
            let item = item.map_err(malformed)?;
            check_body(item.body)?;
            let options = SendOptions::of(item.properties);
            if options.without_spent(item.properties, 0).is_some() {
                let body = &batch_without_spent(whole.body).map_err(malformed)?;
                return self.append_batch(cx, topic, &Record { body, ..*whole }, complete);
            }
            self.properties.check(item.properties)?;
            options.check_is_served(&topic.name)?;
            if options.is_transactional
                || options.has_delay
                || topic.name.starts_with(names::RETRY_PREFIX)
            {
                return Err(BrokerError::BadMessage(
                    "a batch cannot hold a timed, transactional or retried message".into(),
                ));
            }
            check_sent_type(cx.settings, topic, item.properties, &options)?;
            if items.len() == limits::BATCH_MESSAGES {
                return Err(BrokerError::BadMessage(format!(
                    "a batch holds at most {} messages",
                    items.len()
                )));
            }
            let record = record_of(&item);
            bytes += AppendBuffer::entry_bytes(record.encoded_len() + self.properties.most_added());
            items.push((record, options));
        }
        cx.append_sent(bytes, |appends| {
            let (mut later, mut distance) = (Vec::with_capacity(items.len()), 0);
            for (record, options) in &items {
                let (properties, indexed) = self.properties.write(record.properties, options);
                let record = Record { properties, ..*record };
                appends.put_record(Envelope::new(EntryKind::MESSAGE, topic.id), &record, &indexed);
                distance += AppendBuffer::entry_bytes(record.encoded_len()) as u32;
                later.push(distance);
            }
            later.pop();
            complete(Sent { topic: topic.id, queue: whole.queue, later, ..Sent::default() })
        });
        Ok(())
    }
}
