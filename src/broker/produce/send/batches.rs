//! Sends of several messages, which are stored together or not at all.

use super::{SendOptions, Sent, Ticket, check_body};
use crate::broker::catalog::Topic;
use crate::broker::shard::Completion;
use crate::broker::{BrokerError, BrokerResult, Shard};
use crate::model::{limits, names};
use crate::store::{AppendBuffer, EntryKind, Envelope, Origin};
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

impl Shard {
    /// `whole` has the batch as its body. Its own properties are dropped: each item has its own.
    pub(super) fn send_batch<'a>(
        &mut self,
        topic: &Topic,
        whole: &Record<'a>,
        ticket: Ticket,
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
            let asked = SendOptions::of(item.properties);
            if asked.without_spent(item.properties, 0).is_some() {
                let body = &batch_without_spent(whole.body).map_err(malformed)?;
                return self.send_batch(topic, &Record { body, ..*whole }, ticket);
            }
            self.intake.properties.check(item.properties)?;
            asked.check_is_served(&topic.name)?;
            if asked.is_transactional
                || asked.has_delay
                || topic.name.starts_with(names::RETRY_PREFIX)
            {
                return Err(BrokerError::BadMessage(
                    "a batch cannot hold a timed, transactional or retried message".into(),
                ));
            }
            self.check_type(topic, item.properties, &asked)?;
            if items.len() == limits::BATCH_MESSAGES {
                return Err(BrokerError::BadMessage(format!(
                    "a batch holds at most {} messages",
                    items.len()
                )));
            }
            let record = record_of(&item);
            bytes += AppendBuffer::entry_bytes(
                record.encoded_len() + self.intake.properties.most_added(),
            );
            items.push((record, asked));
        }
        self.appends.begin(Origin::Producer, None, bytes);
        let (mut later, mut distance) = (Vec::with_capacity(items.len()), 0);
        for (record, asked) in &items {
            let (properties, indexed) = self.intake.properties.write(record.properties, asked);
            let record = Record { properties, ..*record };
            self.appends.put_record(Envelope::new(EntryKind::MESSAGE, topic.id), &record, &indexed);
            distance += AppendBuffer::entry_bytes(record.encoded_len()) as u32;
            later.push(distance);
        }
        later.pop();
        self.completions.push_back(Completion::Send(
            ticket,
            Sent { queue: whole.queue, later, ..Sent::default() },
        ));
        Ok(())
    }
}
