//! Transactions that have run out of check-backs. A copy of the message goes where operators can
//! find it, and the half message is kept for a late commit for as long as that copy is.

use super::outcome::settling;
use super::sender::without_sender;
use super::service::Transactions;
use super::state::{ROLLBACK, SET_ASIDE, SetAside, SetAsideEntry};
use crate::broker::catalog::Topic;
use crate::broker::state::encode_payload;
use crate::broker::{Context, NewEntry};
use crate::model::{LogPosition, QueueId, TopicId, limits, names};
use crate::store::{EntryKind, Envelope, Origin, QueueKey, QueueRead};
use crate::wire::properties;
use crate::wire::record::{Record, Stamp, sys_flag};
use std::time::Duration;

/// Small enough for the smallest segment.
const ROLLBACKS_PER_APPEND: usize = 512;

/// A trim of the copies prompts a look too, so this is only for a refusal or a deleted topic.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

pub(super) fn is_for_set_aside(cx: &Context<'_>, topic: TopicId) -> bool {
    cx.catalog.topic_by_id(topic).is_some_and(|topic| &*topic.name == names::UNSETTLED_TOPIC)
}

impl Transactions {
    /// Takes an open and undecided transaction, and copies its message to the topic `aside`.
    pub(super) fn set_aside(
        &mut self,
        cx: &mut Context<'_>,
        position: LogPosition,
        record: &Record<'_>,
        aside: &Topic,
    ) {
        let Some(half) = self.undecided(cx, position) else { return };
        let key = record.property(properties::UNIQUE_KEY);
        tracing::warn!(
            topic = ?record.topic, group = ?half.group, ?key,
            "no check-back settled this transaction; its message waits in {} for a late commit",
            aside.name
        );
        let plain = without_sender(record.properties);
        let mut text = String::from(&*plain);
        properties::push(&mut text, "REAL_TOPIC", record.topic);
        properties::push(&mut text, "REAL_QID", &record.queue.to_string());
        let message = Record {
            queue: QueueId(0),
            sys_flag: record.sys_flag & !sys_flag::TRANSACTION_MASK,
            half_position: position,
            topic: &aside.name,
            properties: if text.len() > limits::PROPERTIES_BYTES { &plain } else { &text },
            ..*record
        };
        let entry: SetAsideEntry = (position, half.clone(), None);
        let payload = encode_payload(&entry);
        let entries = [
            NewEntry::Record(Envelope::new(EntryKind::MESSAGE, aside.id), message),
            NewEntry::Payload(Envelope::new(SET_ASIDE, half.topic), &payload),
        ];
        // This decides nothing: an outcome that comes meanwhile is logged behind it, and counts.
        self.checks.pause(position, true);
        cx.append(Origin::Broker, &entries, move |services, _, stored| {
            if stored.is_err() {
                services.transactions.checks.pause(position, false);
            }
        });
    }

    /// For a late outcome that cannot be stored. A Remoting producer never hears of that, so it
    /// must be asked again.
    pub(super) fn reopen_if_set_aside(&mut self, cx: &Context<'_>, position: LogPosition) {
        if let Some(SetAside { half, .. }) = cx.state.transactions.set_aside.get(&position)
            && self.reopened.insert(position)
        {
            self.schedule_first_check(cx, position, half);
        }
    }

    /// Asks the shard of the copies where the oldest of them lies.
    pub(super) fn expire_set_aside(&mut self, cx: &mut Context<'_>) {
        if cx.state.transactions.set_aside.is_empty() || self.expiry_due > cx.now.uptime {
            return;
        }
        self.expiry_due = cx.now.uptime + EXPIRY_INTERVAL;
        let Some(aside) = cx.catalog.find_topic(names::UNSETTLED_TOPIC) else {
            return self.roll_back_set_aside(cx, cx.store.applied());
        };
        let (home, key) = (cx.layout.id, QueueKey { topic: aside.id, queue: QueueId(0) });
        cx.tell(cx.layout.owner_of(key.topic), move |_, cx| {
            let (from, applied) = (cx.store.range(key).start, cx.store.applied());
            if from.0 > 0 {
                let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
                cx.read(cx.store.read(read), move |_, cx, found| {
                    let Ok(found) = found else { return };
                    let end = found.records.first().map_or(applied, |it| Stamp::of(it).position);
                    cx.tell(home, move |services, cx| {
                        services.transactions.roll_back_set_aside(cx, end)
                    });
                });
            }
        });
    }

    /// Rolls back those that were set aside before `end`.
    fn roll_back_set_aside(&mut self, cx: &mut Context<'_>, end: LogPosition) {
        let expired = cx.state.transactions.set_aside.range(..end).filter(|(position, it)| {
            it.at < end && !self.deciding.contains(position) && !self.reopened.contains(position)
        });
        let expired: Vec<_> = expired.map(|(&position, it)| (position, it.half.topic)).collect();
        for part in expired.chunks(ROLLBACKS_PER_APPEND).map(Vec::from) {
            let rollback = |&(at, topic)| NewEntry::Payload(settling(ROLLBACK, topic, at), &[]);
            let entries: Vec<_> = part.iter().map(rollback).collect();
            self.deciding.extend(part.iter().map(|it| it.0));
            cx.append(Origin::Broker, &entries, move |services, _, _| {
                for (position, _) in &part {
                    services.transactions.deciding.remove(position);
                }
            });
        }
    }
}
