//! Transactions that have run out of check-backs. A copy of the message goes where operators can
//! find it, and the half message is kept for a late commit for as long as that copy is.

use super::sender::without_sender;
use super::{Half, Transactions};
use crate::broker::apply::kinds;
use crate::broker::catalog::Topic;
use crate::broker::{NewEntry, Shard};
use crate::model::{LogPosition, QueueId, limits};
use crate::store::{EntryKind, Envelope, Origin};
use crate::wire::properties;
use crate::wire::record::{Record, sys_flag};

#[derive(Clone, Debug)]
pub(super) struct SetAside {
    pub half: Half,
    /// Of the entry that set it aside, which lies beside the copy.
    pub at: LogPosition,
}

/// `at` is `None` in the log, where the entry's own position tells.
pub(super) fn encode(position: LogPosition, half: &Half, at: Option<LogPosition>) -> Vec<u8> {
    postcard::to_stdvec(&(position, half, at)).expect("text and numbers always encode")
}

impl Transactions {
    pub(super) fn apply_set_aside(&mut self, entry: LogPosition, payload: &[u8]) -> Option<()> {
        let (position, half, at): (LogPosition, Half, Option<_>) =
            postcard::from_bytes(payload).ok()?;
        // An outcome may be on its way to the log, so `deciding` stays as it is.
        self.remove_open(position);
        self.set_aside.insert(position, SetAside { half, at: at.unwrap_or(entry) });
        Some(())
    }

    /// Without room a transaction stays open, and its checks go on.
    pub(super) fn has_room_aside(&self) -> bool {
        self.set_aside.len() < limits::OPEN_TRANSACTIONS_PER_CORE
    }

    /// For when retention deletes the log up to `end`. This is not logged: if a restart brings one
    /// back, the next census of waiting entries drops it again.
    pub(in crate::broker) fn forget_set_aside_before(&mut self, end: LogPosition) {
        let expired = self.set_aside.range(..end).filter(|it| it.1.at < end).map(|it| *it.0);
        let expired: Vec<_> = expired.filter(|it| !self.deciding.contains(it)).collect();
        expired.into_iter().for_each(|position| self.close(position));
    }
}

impl Shard {
    /// Takes an open and undecided transaction, and copies its message to the topic `aside`.
    pub(super) fn set_aside(&mut self, position: LogPosition, record: &Record<'_>, aside: &Topic) {
        let Some(half) = self.transactions.undecided(position) else { return };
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
        let payload = encode(position, half, None);
        let entries = [
            NewEntry::Record(Envelope::new(EntryKind::MESSAGE, aside.id), message),
            NewEntry::Payload(Envelope::new(kinds::SET_ASIDE, half.topic), &payload),
        ];
        // This decides nothing: an outcome that comes meanwhile is logged behind it, and counts.
        self.transactions.checks.pause(position, true);
        self.append(Origin::Broker, None, &entries, move |shard, stored| {
            if stored.is_err() {
                shard.transactions.checks.pause(position, false);
            }
        });
    }

    /// For a late outcome that cannot be stored. A Remoting producer never hears of that, so it
    /// must be asked again.
    pub(super) fn reopen_if_set_aside(&mut self, position: LogPosition) {
        if let Some(SetAside { half, .. }) = self.transactions.set_aside.remove(&position) {
            self.open_transaction(position, half);
        }
    }
}
