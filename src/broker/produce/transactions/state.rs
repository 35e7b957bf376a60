//! The transactions that await their outcome, as the log has them.

use super::sender::Sender;
use crate::broker::catalog::Catalog;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope, decode_payload,
    encode_payload,
};
use crate::broker::usage::{Holder, Holdings};
use crate::broker::{BrokerError, BrokerResult, Event};
use crate::model::{KeyDigest, LogPosition, RunningMillis, TopicId, UnixMillis, UserId};
use crate::store::{Entry, EntryKind, Envelope, LivePositions, Snapshot};
use crate::wire::properties::{self, IMMUNITY_SECONDS};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

pub(in crate::broker) const HALF: EntryKind = EntryKind { number: 8, version: 1 };
pub(in crate::broker) const ROLLBACK: EntryKind = EntryKind { number: 9, version: 1 };
const OPEN_TRANSACTION: EntryKind = EntryKind { number: 10, version: 1 };
pub(super) const SET_ASIDE: EntryKind = EntryKind { number: 20, version: 1 };

/// Stands for the broker's own setting. A message names whole seconds, so it cannot ask for this.
const NO_IMMUNITY_NAMED: Duration = Duration::from_nanos(1);

/// What is known of a transaction without reading its half message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Half {
    pub topic: TopicId,
    pub group: Arc<str>,
    pub unique_key: KeyDigest,
    pub bytes: u32,
    pub stored_at: UnixMillis,
    immunity: Duration,
    /// Only of one that is open. A checkpoint holds it behind the rest, unless there is none.
    #[serde(skip)]
    user: UserId,
}

impl Half {
    fn of(entry: &Entry<'_>) -> Option<Self> {
        let record = entry.record()?;
        Some(Self {
            topic: entry.topic(),
            group: record.property(properties::PRODUCER_GROUP)?.into(),
            unique_key: KeyDigest::of(record.property(properties::UNIQUE_KEY)?),
            bytes: entry.size() as u32,
            stored_at: record.stamp.store_time,
            immunity: immunity_of(record.properties).ok()?.unwrap_or(NO_IMMUNITY_NAMED),
            user: UserId::of(Sender::of(&record).user),
        })
    }

    fn holder(&self) -> Holder {
        holder_of(self.topic, self.user, &self.group)
    }

    /// How long the message has asked to be spared check-backs, if it has.
    pub fn immunity(&self) -> Option<Duration> {
        Some(self.immunity).filter(|&immunity| immunity != NO_IMMUNITY_NAMED)
    }
}

pub(super) fn holder_of(topic: TopicId, user: UserId, group: &str) -> Holder {
    Holder { topic, user, group: crc32fast::hash(group.as_bytes()) }
}

pub(super) fn immunity_of(text: &str) -> BrokerResult<Option<Duration>> {
    // RocketMQ reads -1 as "not set".
    let Some(asked) = properties::get(text, IMMUNITY_SECONDS).filter(|&asked| asked != "-1") else {
        return Ok(None);
    };
    let seconds = asked.parse::<u32>().map_err(|_| {
        BrokerError::BadMessage(format!(
            "{IMMUNITY_SECONDS} is {asked:.32}, not a count of seconds"
        ))
    })?;
    Ok(Some(Duration::from_secs(seconds.into())))
}

#[derive(Clone, Debug)]
pub(super) struct SetAside {
    pub half: Half,
    /// Of the entry that set it aside, which lies beside the message's copy.
    pub at: LogPosition,
}

/// The last part is `None` in the log, where the entry's own position tells.
pub(super) type SetAsideEntry = (LogPosition, Half, Option<LogPosition>);

/// Both maps are by the half message's position. A checkpoint shares them instead of copying them.
#[derive(Default)]
pub(in crate::broker) struct TransactionState {
    pub(super) open: OrdMap<LogPosition, Half>,
    /// Of those that are open.
    pub(super) holdings: Holdings,
    pub(super) set_aside: OrdMap<LogPosition, SetAside>,
}

impl TransactionState {
    /// One that is open or set aside.
    pub(super) fn unsettled(&self, position: LogPosition) -> Option<&Half> {
        self.open.get(&position).or_else(|| Some(&self.set_aside.get(&position)?.half))
    }

    fn add_open(&mut self, position: LogPosition, mut half: Half, events: &mut Events) {
        // Most follow one of the same group, and can share its name.
        if let Some((_, last)) = self.open.get_max().filter(|last| last.1.group == half.group) {
            half.group = last.group.clone();
        }
        self.holdings.add(half.holder(), 1);
        if let Some(old) = self.open.insert(position, half) {
            self.holdings.remove(old.holder(), 1);
        }
        events.push(Event::TransactionOpened(position));
    }

    /// Returns whether it was open.
    fn remove_open(&mut self, position: LogPosition, events: &mut Events) -> bool {
        let Some(half) = self.open.remove(&position) else { return false };
        self.holdings.remove(half.holder(), 1);
        events.extend(Event::user_holds_less(half.user));
        true
    }

    /// Does nothing if no transaction awaits its outcome at the position.
    fn end(&mut self, position: LogPosition, events: &mut Events) {
        if self.remove_open(position, events) || self.set_aside.remove(&position).is_some() {
            events.push(Event::TransactionEnded(position));
        }
    }
}

impl Replicated for TransactionState {
    const KINDS: &'static [KindInfo] = &[
        KindInfo::plain(HALF, "half"),
        KindInfo::plain(ROLLBACK, "rollback"),
        KindInfo::plain(OPEN_TRANSACTION, "open_transaction"),
        KindInfo::plain(SET_ASIDE, "set_aside"),
    ];

    #[inline]
    fn apply(&mut self, committed: &Committed<'_>, events: &mut Events) -> Applied {
        let entry = &committed.entry;
        if let Some(position) = entry.settles() {
            self.end(position, events);
        }
        match entry.kind() {
            HALF => self.add_open(committed.position, Half::of(entry).ok_or(Malformed)?, events),
            OPEN_TRANSACTION => {
                let ((position, half), rest) =
                    postcard::take_from_bytes(entry.payload()).map_err(|_| Malformed)?;
                let user = if rest.is_empty() { UserId::NONE } else { decode_payload(rest)? };
                self.add_open(position, Half { user, ..half }, events);
            }
            SET_ASIDE => {
                let (position, half, at): SetAsideEntry = decode_payload(entry.payload())?;
                self.remove_open(position, events);
                self.set_aside
                    .insert(position, SetAside { half, at: at.unwrap_or(committed.position) });
                events.push(Event::TransactionSetAside(position));
            }
            _ => {}
        }
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let (open, set_aside) = (self.open.clone(), self.set_aside.clone());
        Box::new(move |out| {
            for (position, SetAside { half, at }) in &set_aside {
                let entry: SetAsideEntry = (*position, half.clone(), Some(*at));
                out.put(Envelope::new(SET_ASIDE, half.topic), &encode_payload(&entry))?;
            }
            open.iter().try_for_each(|(position, half)| {
                let payload = match half.user {
                    UserId::NONE => encode_payload(&(position, half)),
                    user => encode_payload(&(position, half, user)),
                };
                out.put(Envelope::new(OPEN_TRANSACTION, half.topic), &payload)
            })
        })
    }

    fn remove(&mut self, scope: Scope<'_>, events: &mut Events) {
        let Scope::Topic(topic) = scope else { return };
        let set_aside = self.set_aside.iter().map(|(position, it)| (position, &it.half));
        let open =
            self.open.iter().take(if self.holdings.of_topic(topic) > 0 { usize::MAX } else { 0 });
        let theirs = open.chain(set_aside).filter(|it| it.1.topic == topic);
        for position in theirs.map(|it| *it.0).collect::<Vec<_>>() {
            self.end(position, events);
        }
    }

    fn live_positions(&self) -> LivePositions {
        let (open, set_aside) = (self.open.clone(), self.set_aside.clone());
        Box::new(move |visit| open.keys().chain(set_aside.keys()).copied().for_each(visit))
    }
}
