//! Transactional messages. A half message is a record on its real topic that takes no queue
//! offset. The entry that settles it is the committed message itself, or a rollback.
//!
//! The topic's shard decides, and takes only the first outcome. A transaction that runs out of
//! check-backs is set aside: it is not open any more, but its outcome still counts if it comes.

mod checks;
mod outcome;
mod repeats;
mod sender;
mod set_aside;

pub use outcome::{EndTransaction, Outcome};
pub use sender::{GrpcSender, Sender};

use crate::broker::apply::kinds;
use crate::broker::produce::send::{OwnedSend, SendOptions, Sent};
use crate::broker::shard::Completion;
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::model::{KeyDigest, LogPosition, TopicId, UnixMillis, limits, names};
use crate::store::{Entry, Envelope, LivePositions, Snapshot};
use crate::wire::properties::{self, IMMUNITY_SECONDS};
use crate::wire::record::{Record, sys_flag};
use checks::Checks;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use set_aside::SetAside;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// What is known of an open transaction without reading its half message.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Half {
    topic: TopicId,
    group: Arc<str>,
    unique_key: KeyDigest,
    bytes: u32,
    stored_at: UnixMillis,
    immunity: Duration,
}

impl Half {
    fn of(entry: &Entry<'_>, default_immunity: Duration) -> Option<Self> {
        let record = entry.record()?;
        Some(Self {
            topic: entry.topic(),
            group: record.property(properties::PRODUCER_GROUP)?.into(),
            unique_key: KeyDigest::of(record.property(properties::UNIQUE_KEY)?),
            bytes: entry.size() as u32,
            stored_at: record.stamp.store_time,
            immunity: immunity_of(record.properties).ok()?.unwrap_or(default_immunity),
        })
    }
}

fn immunity_of(text: &str) -> BrokerResult<Option<Duration>> {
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

#[derive(Default)]
pub(in crate::broker) struct Transactions {
    /// By the half message's position. A checkpoint shares the map instead of copying it.
    open: OrdMap<LogPosition, Half>,
    /// How many of them each topic has.
    open_by_topic: BTreeMap<TopicId, usize>,
    /// By the half message's position too.
    set_aside: OrdMap<LogPosition, SetAside>,
    /// Half messages on their way to the log.
    arriving: usize,
    /// Transactions whose outcome is decided, and not logged yet.
    deciding: BTreeSet<LogPosition>,
    checks: Checks,
}

impl Transactions {
    /// Does nothing if no transaction awaits its outcome at the position.
    pub(in crate::broker) fn close(&mut self, position: LogPosition) {
        if self.remove_open(position) || self.set_aside.remove(&position).is_some() {
            self.deciding.remove(&position);
        }
    }

    /// Returns whether it was open.
    fn remove_open(&mut self, position: LogPosition) -> bool {
        let Some(half) = self.open.remove(&position) else { return false };
        self.checks.forget(position, &half.group);
        if let Some(count @ 2..) = self.open_by_topic.remove(&half.topic) {
            self.open_by_topic.insert(half.topic, count - 1);
        }
        true
    }

    pub(in crate::broker) fn is_open(&self, position: LogPosition) -> bool {
        self.open.contains_key(&position)
    }

    /// One that is open or set aside.
    fn unsettled(&self, position: LogPosition) -> Option<&Half> {
        self.open.get(&position).or_else(|| Some(&self.set_aside.get(&position)?.half))
    }

    fn undecided(&self, position: LogPosition) -> Option<&Half> {
        self.unsettled(position).filter(|_| !self.deciding.contains(&position))
    }

    pub(in crate::broker) fn remove_topic(&mut self, topic: TopicId) {
        let set_aside = self.set_aside.iter().map(|(position, it)| (position, &it.half));
        let theirs = self.open.iter().chain(set_aside).filter(|it| it.1.topic == topic);
        let theirs: Vec<_> = theirs.map(|it| *it.0).collect();
        theirs.into_iter().for_each(|position| self.close(position));
    }

    pub(in crate::broker) fn next_deadline(&self) -> Option<Duration> {
        self.checks.next_deadline()
    }

    pub(in crate::broker) fn waiting_in(&self, range: Range<LogPosition>) -> LivePositions {
        let is_in_range = move |position: &LogPosition| *position < range.end;
        let open = self.open.clone().into_iter().map(|it| it.0).take_while(is_in_range);
        let set_aside = self.set_aside.clone().into_iter().map(|it| it.0).take_while(is_in_range);
        Box::new(open.chain(set_aside))
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let (open, set_aside) = (self.open.clone(), self.set_aside.clone());
        Box::new(move |out| {
            for (position, SetAside { half, at }) in &set_aside {
                let payload = set_aside::encode(*position, half, Some(*at));
                out.put(Envelope::new(kinds::SET_ASIDE, half.topic), &payload)?;
            }
            open.iter().try_for_each(|(position, half)| {
                let payload = postcard::to_stdvec(&(position, half));
                let payload = payload.expect("text and numbers always encode");
                out.put(Envelope::new(kinds::OPEN_TRANSACTION, half.topic), &payload)
            })
        })
    }
}

impl Shard {
    pub(in crate::broker) fn send_half(&mut self, send: OwnedSend) -> BrokerResult<()> {
        let text = send.request().properties;
        if SendOptions::of(text).has_delay {
            return Err(BrokerError::BadMessage("a transactional message cannot be timed".into()));
        }
        let group = properties::get(text, properties::PRODUCER_GROUP).ok_or_else(|| {
            BrokerError::BadMessage(format!(
                "a transactional message needs its producer group in the property {}",
                properties::PRODUCER_GROUP
            ))
        })?;
        names::check_group(group)?;
        immunity_of(text)?;
        self.forward_send(send, Self::store_half);
        Ok(())
    }

    fn store_half(&mut self, send: OwnedSend) -> BrokerResult<()> {
        // A drain may have begun while the send was on its way here.
        self.catalog.check_takes_messages(&send.topic.name)?;
        let limit = limits::OPEN_TRANSACTIONS_PER_CORE;
        if self.transactions.open.len() + self.transactions.arriving >= limit {
            return Err(BrokerError::Limit { what: "open transactions on one core", limit });
        }
        let record = self.intake.record_of(&send.topic, &send.request())?;
        let record = Record { sys_flag: record.sys_flag | sys_flag::PREPARED, ..record };
        let envelope = Envelope::new(kinds::HALF, send.topic.id);
        let sent = self.put_sent(envelope, &record, &SendOptions::of(record.properties));
        self.transactions.arriving += 1;
        let ticket = send.ticket;
        self.completions.push_back(Completion::Then(Box::new(move |shard, outcome| {
            shard.transactions.arriving -= 1;
            let sent = outcome.map(|stamp| Sent { stamp, ..sent });
            shard.finish_send(ticket, sent.map_err(Into::into));
        })));
        Ok(())
    }

    /// For a half message, and for the entry that sets one aside.
    pub(in crate::broker) fn apply_half(
        &mut self,
        position: LogPosition,
        entry: &Entry<'_>,
    ) -> Option<()> {
        if entry.kind() == kinds::SET_ASIDE {
            return self.transactions.apply_set_aside(position, entry.payload());
        }
        Half::of(entry, self.settings.timers.check_backs.first_after)
            .map(|half| self.open_transaction(position, half))
    }

    pub(in crate::broker) fn restore_transaction(&mut self, payload: &[u8]) -> Option<()> {
        let (position, half) = postcard::from_bytes(payload).ok()?;
        self.open_transaction(position, half);
        Some(())
    }

    fn open_transaction(&mut self, position: LogPosition, half: Half) {
        let age = self.now.wall.saturating_sub(half.stored_at).max(0).cast_unsigned();
        let immune_for = half.immunity.saturating_sub(Duration::from_millis(age));
        self.transactions.checks.schedule(position, self.now.uptime + immune_for);
        let topic = half.topic;
        if self.transactions.open.insert(position, half).is_none() {
            *self.transactions.open_by_topic.entry(topic).or_default() += 1;
        }
    }

    pub fn open_transactions_in(&self, topic: TopicId) -> usize {
        self.transactions.open_by_topic.get(&topic).copied().unwrap_or(0)
    }
}

impl Broker {
    pub async fn open_transactions(&self) -> BrokerResult<usize> {
        Ok(self.query_all(|shard| shard.transactions.open.len()).await?.into_iter().sum())
    }
}
