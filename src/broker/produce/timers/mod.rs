//! Timed messages.
//!
//! A timer is a record on its real topic that takes no queue offset. When it is due, the same
//! record is appended as a message that settles it, so one entry both delivers and ends it. Each
//! carries the due time as a property, which is why applying them reads nothing from the disk.

mod due;
mod figures;
mod recall;
mod release;
mod set;

pub(in crate::broker) use due::{asked_delay, spent_on_timer, timer_properties};

use crate::broker::apply::kinds;
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::metrics::Meter;
use crate::model::{DelayLevels, LogPosition, ShardId, TopicId, UnixMillis};
use crate::store::{Entry, Envelope, LivePositions, Snapshot};
use crate::wire::properties;
use release::Releases;
use set::{Timer, TimerSet, Walk};
use std::ops::Range;
use std::time::Duration;

/// A shard tells the others its count when that has moved by this share of the limit.
const COUNT_STEPS: usize = 1024;

#[derive(Clone, Debug)]
pub struct TimerSettings {
    pub levels: DelayLevels,
    pub max_delay: Duration,
    /// For the whole broker.
    pub max_waiting: usize,
    pub check_backs: CheckBacks,
}

/// When a producer is asked for the outcome of an open transaction.
#[derive(Clone, Copy, Debug)]
pub struct CheckBacks {
    /// Until the first, unless the message names a time of its own.
    pub first_after: Duration,
    pub interval: Duration,
    pub most: u32,
}

impl Default for CheckBacks {
    fn default() -> Self {
        Self { first_after: Duration::from_secs(6), interval: Duration::from_secs(30), most: 15 }
    }
}

impl Default for TimerSettings {
    fn default() -> Self {
        Self {
            levels: DelayLevels::default(),
            max_delay: Duration::from_secs(365 * 24 * 3600),
            max_waiting: 20_000_000,
            check_backs: CheckBacks::default(),
        }
    }
}

pub(in crate::broker) struct Timers {
    waiting: TimerSet,
    releases: Releases,
    /// What each shard last said that it holds. A send is judged on its connection's core.
    counts: Vec<usize>,
    added: Meter,
    released: Meter,
}

impl Timers {
    pub(in crate::broker) fn new(shards: usize) -> Self {
        Self {
            waiting: TimerSet::default(),
            releases: Releases::default(),
            counts: vec![0; shards],
            added: Meter::default(),
            released: Meter::default(),
        }
    }

    /// `live` is the uptime, unless the log is being replayed. Only the figures use it.
    pub(in crate::broker) fn apply_timer(
        &mut self,
        position: LogPosition,
        entry: &Entry<'_>,
        live: Option<Duration>,
    ) -> Option<()> {
        let timer = Timer { due: due_of(entry)?, position };
        self.waiting.insert(entry.topic(), timer);
        live.into_iter().for_each(|now| self.added.add(1, 0, now));
        self.releases.look_at(entry.topic(), timer);
        Some(())
    }

    /// What a message settles, if anything, need not be a timer.
    pub(in crate::broker) fn apply_message(
        &mut self,
        entry: &Entry<'_>,
        live: Option<Duration>,
    ) -> Option<()> {
        if let Some(position) = entry.settles()
            && let Some(due) = due_of(entry)
            && self.waiting.remove(entry.topic(), Timer { due, position })
            && let Some(now) = live
        {
            self.released.add(1, 0, now);
        }
        Some(())
    }

    pub(in crate::broker) fn apply_recall(&mut self, entry: &Entry<'_>) -> Option<()> {
        let due = UnixMillis::from_be_bytes(entry.payload().try_into().ok()?);
        self.waiting.remove(entry.topic(), Timer { due, position: entry.settles()? });
        Some(())
    }

    pub(in crate::broker) fn apply_block(&mut self, entry: &Entry<'_>) -> Option<()> {
        let first = self.waiting.restore_block(entry.topic(), entry.payload())?;
        self.releases.look_at(entry.topic(), first);
        Some(())
    }

    pub(in crate::broker) fn is_waiting(
        &self,
        topic: TopicId,
        due: UnixMillis,
        position: LogPosition,
    ) -> bool {
        self.waiting.contains(topic, Timer { due, position })
    }

    pub(in crate::broker) fn count_in(&self, topic: TopicId) -> usize {
        self.waiting.count_in(topic)
    }

    pub(in crate::broker) fn last_due(&self, topic: TopicId) -> Option<UnixMillis> {
        self.waiting.last(topic).map(|timer| timer.due)
    }

    pub(in crate::broker) fn remove_topic(&mut self, topic: TopicId) {
        self.waiting.remove_topic(topic);
        self.releases.remove_topic(topic);
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let blocks = self.waiting.share_blocks();
        Box::new(move |out| {
            blocks.iter().try_for_each(|(topic, block)| {
                out.put(Envelope::new(kinds::TIMER_BLOCK, *topic), block)
            })
        })
    }

    pub(in crate::broker) fn waiting_in(&self, range: Range<LogPosition>) -> LivePositions {
        let timers = self.waiting.share_blocks().into_iter().flat_map(|block| Walk::new(block.1));
        Box::new(timers.map(|timer| timer.position).filter(move |at| range.contains(at)))
    }
}

fn due_of(entry: &Entry<'_>) -> Option<UnixMillis> {
    entry.record()?.property(properties::DUE_AT)?.parse().ok()
}

impl Shard {
    fn waiting_timers(&self) -> usize {
        self.timers.waiting.count()
    }

    pub(in crate::broker) fn check_room_for_timer(&self) -> BrokerResult<()> {
        let counts = &self.timers.counts;
        let elsewhere = counts.iter().sum::<usize>() - counts[self.id.0];
        match self.settings.timers.max_waiting {
            limit if elsewhere + self.waiting_timers() < limit => Ok(()),
            limit => Err(BrokerError::Limit { what: "waiting timers (--max-timers)", limit }),
        }
    }

    fn has_count_to_tell(&self) -> bool {
        let step = self.settings.timers.max_waiting / COUNT_STEPS;
        self.waiting_timers().abs_diff(self.timers.counts[self.id.0]) > step
    }

    pub(in crate::broker) fn next_timer_deadline(&self) -> Option<Duration> {
        if self.has_count_to_tell() { Some(self.now.uptime) } else { self.next_release_deadline() }
    }

    pub(in crate::broker) fn tick_timers(&mut self) {
        if self.has_count_to_tell() {
            let (from, count) = (self.id, self.waiting_timers());
            for shard in (0..self.shard_count).map(ShardId) {
                self.tell(shard, move |shard| shard.timers.counts[from.0] = count);
            }
        }
        self.release_timers();
    }
}

impl Broker {
    /// Retries that wait are among them.
    pub async fn waiting_timers(&self) -> BrokerResult<usize> {
        Ok(self.query_all(|shard| shard.waiting_timers()).await?.into_iter().sum())
    }
}
