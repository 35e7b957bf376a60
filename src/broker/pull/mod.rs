//! Pulls: reads of one queue from an offset, held while there is nothing to return.

mod held;

pub(super) use held::HeldPulls;

use super::filter::{Filter, SCAN_MESSAGES};
use super::traffic::{Delivery, Puller};
use super::{Broker, BrokerError, BrokerResult, ConnectionId, Shard};
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::{Found, QueueKey, QueueRead};
use crate::wire::record::Stamp;
use bytes::Bytes;
use held::Held;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

pub const MAX_MESSAGES: usize = 1024;
pub const MAX_BYTES: usize = 1 << 20;
const MAX_HOLD: Duration = Duration::from_secs(60);
const HELD_PER_SHARD: usize = 200_000;
const EXPIRIES_PER_TICK: usize = 256;
/// After this many reads with no match the consumer is told, so that its offset keeps up.
const READS_PER_PULL: usize = 64;

#[derive(Clone, Debug)]
pub struct PullRequest {
    pub connection: ConnectionId,
    pub group: Arc<str>,
    pub key: QueueKey,
    pub from: QueueOffset,
    pub max_messages: usize,
    pub max_bytes: usize,
    pub filter: Filter,
    /// An offset to commit on arrival.
    pub commit: Option<QueueOffset>,
    pub hold: Duration,
}

struct Pull {
    connection: ConnectionId,
    group: Arc<str>,
    read: QueueRead,
    /// The connection's core will filter what is found, and report what it has kept.
    is_filtered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    NothingNew,
    /// Nothing matched, but there may be more.
    NoMatch,
    /// The offset is outside the queue; `next` is the nearest one inside. Or the group has been
    /// reset to `next`.
    OffsetMoved,
}

#[derive(Debug)]
pub struct Pulled {
    pub status: PullStatus,
    pub records: Vec<Bytes>,
    pub next: QueueOffset,
    pub range: Range<QueueOffset>,
}

impl Shard {
    fn serve_pull(&mut self, mut held: Held) {
        let (key, from) = (held.pull.read.key, held.pull.read.from);
        if let Err(error) = self.check_topic_exists(key.topic) {
            return held.reply.send(self, Err(error));
        }
        let (range, is_fenced) = (self.store.range(key), self.catalog.is_fenced(key));
        if !is_fenced
            && let Some(next) = self.offsets.take_reset(&held.pull.group, key)
            && (next != from || self.offsets.earlier.get(&held.pull.group, key).is_some())
        {
            let status = PullStatus::OffsetMoved;
            return held.reply.send(self, Ok(Pulled { status, records: Vec::new(), next, range }));
        }
        let may_grow = !self.is_stopping && !is_fenced;
        if from == range.end && held.deadline > self.now.uptime && may_grow {
            if self.pulls.count() >= HELD_PER_SHARD {
                let limit =
                    BrokerError::Limit { what: "waiting pulls on one core", limit: HELD_PER_SHARD };
                return held.reply.send(self, Err(limit));
            }
            return self.pulls.hold(held);
        }
        if !range.contains(&from) {
            let status =
                if from == range.end { PullStatus::NothingNew } else { PullStatus::OffsetMoved };
            let next = from.clamp(range.start, range.end);
            return held.reply.send(self, Ok(Pulled { status, records: Vec::new(), next, range }));
        }
        self.read(self.store.read(held.pull.read.clone()), move |shard, found| {
            let range = shard.store.range(key);
            let Found { records, next } = match found {
                // The next pull learns the new minimum.
                Err(BrokerError::Expired) if from >= range.start => {
                    Found { records: Vec::new(), next: from }
                }
                Err(BrokerError::Expired) => return shard.serve_pull(held),
                Err(error) => return held.reply.send(shard, Err(error)),
                Ok(found) => found,
            };
            if records.is_empty() && next == range.end && held.deadline > shard.now.uptime {
                held.pull.read.from = next;
                return shard.serve_pull(held);
            }
            let status = if records.is_empty() { PullStatus::NoMatch } else { PullStatus::Found };
            if let Pull { connection, group, is_filtered: false, .. } = held.pull {
                let puller = Puller { connection, group, filter: Filter::All };
                shard.count_pull(&puller, key, next, Delivery::of(records.iter()));
            }
            held.reply.send(shard, Ok(Pulled { status, records, next, range }));
        });
    }

    fn wake_pulls_in(&mut self, mut queues: RangeInclusive<QueueKey>) {
        let mark = self.pulls.mark();
        while let Some(held) = self.pulls.take_one_of(&mut queues, mark) {
            self.serve_pull(held);
        }
    }

    pub(super) fn wake_pulls(&mut self, queue: QueueKey) {
        self.wake_pulls_in(queue..=queue);
    }

    pub(super) fn wake_pulls_of_topic(&mut self, topic: TopicId) {
        let key = |queue| QueueKey { topic, queue: QueueId(queue) };
        self.wake_pulls_in(key(0)..=key(u32::MAX));
    }

    pub(super) fn expire_pulls(&mut self) {
        for _ in 0..EXPIRIES_PER_TICK {
            let Some(held) = self.pulls.take_expired(self.now.uptime) else { break };
            self.serve_pull(held);
        }
    }

    /// Answers one connection's pulls, or all, without further waiting.
    pub(super) fn release_pulls(&mut self, connection: Option<ConnectionId>) {
        for held in self.pulls.take_all_of(connection) {
            self.serve_pull(Held { deadline: Duration::ZERO, ..held });
        }
    }
}

impl Broker {
    /// The filter that a group's heartbeats have registered. An unknown one is an error, never
    /// "everything": the consumer would be sent what it has filtered out.
    pub fn registered_filter(
        &self,
        group: &str,
        topic: &str,
        version: i64,
    ) -> BrokerResult<Filter> {
        match self.catalog().subscriptions(group).and_then(|topics| topics.get(topic)) {
            None => Err(BrokerError::NoSubscription { group: group.into(), topic: topic.into() }),
            Some(known) if known.version < version => {
                Err(BrokerError::StaleSubscription(group.into()))
            }
            Some(known) => self.filter(&known.kind, &known.expression),
        }
    }

    pub async fn pull(&self, request: PullRequest) -> BrokerResult<Pulled> {
        let pulled = self.pull_matching(&request).await?;
        let PullRequest { connection, group, key, from, filter, .. } = request;
        if !matches!(filter, Filter::All) && pulled.next != from {
            let (next, delivery) = (pulled.next, Delivery::of(pulled.records.iter()));
            let puller = Puller { connection, group, filter };
            let count = move |owner: &mut Shard| owner.count_pull(&puller, key, next, delivery);
            self.with_home(|home| home.tell(self.owner_of(key.topic), count));
        }
        Ok(pulled)
    }

    async fn pull_matching(&self, request: &PullRequest) -> BrokerResult<Pulled> {
        let PullRequest { connection, ref group, key, from, ref filter, mut commit, hold, .. } =
            *request;
        let wanted = request.max_messages.clamp(1, MAX_MESSAGES);
        let mut read = QueueRead {
            key,
            from,
            max_messages: wanted,
            max_bytes: request.max_bytes.min(MAX_BYTES),
            filter: filter.tag_hashes(),
        };
        let deadline = self.now().uptime + hold.min(MAX_HOLD);
        let (is_filtered, mut reads) = (!matches!(filter, Filter::All), 0);
        loop {
            let pull = Pull { connection, group: group.clone(), read: read.clone(), is_filtered };
            let commit = commit.take();
            let answer = self.ask(self.owner_of(key.topic), move |shard, reply| {
                shard.traffic.add_puller(connection);
                match commit.map(|offset| shard.report_offset(&pull.group, key, offset)) {
                    Some(Err(error)) => reply.send(shard, Err(error)),
                    _ => shard.serve_pull(Held { pull, deadline, reply }),
                }
            });
            let mut pulled = answer.await?;
            if pulled.status != PullStatus::Found {
                return Ok(pulled);
            }
            // Here, on the connection's core, so that the topic's shard reads no message.
            pulled.keep_matching(filter, wanted);
            reads += 1;
            let is_at_end = pulled.next == pulled.range.end && self.now().uptime >= deadline;
            if pulled.status == PullStatus::Found || is_at_end || reads == READS_PER_PULL {
                return Ok(pulled);
            }
            (read.from, read.max_messages) = (pulled.next, wanted.max(SCAN_MESSAGES));
            self.next_turn().await;
        }
    }
}

impl Pulled {
    pub fn keep_matching(&mut self, filter: &Filter, wanted: usize) {
        self.records.retain(|record| filter.takes(record));
        if let Some(first_left_out) = self.records.get(wanted) {
            self.next = Stamp::of(first_left_out).queue_offset;
            self.records.truncate(wanted);
        }
        if self.records.is_empty() {
            self.status = PullStatus::NoMatch;
        }
    }
}
