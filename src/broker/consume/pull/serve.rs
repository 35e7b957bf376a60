//! A pull on its topic's shard: it is sent elsewhere, held, or given what the queue holds.

use super::held::Held;
use super::{Pull, PullStatus, Pulled};
use crate::broker::admin::stats::{Delivery, Puller};
use crate::broker::consume::filter::Filter;
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Reply, Shard};
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::{Found, QueueKey};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

const HELD_PER_SHARD: usize = 200_000;
const EXPIRIES_PER_TICK: usize = 256;

impl Shard {
    pub(super) fn start_pull(&mut self, held: Held, commit: Option<QueueOffset>, is_push: bool) {
        let Pull { connection, ref group, ref read, ref view, is_waiting, .. } = held.pull;
        let (key, from, end) = (read.key, read.from, self.store.range(read.key).end);
        self.traffic.add_puller(connection);
        if is_push && let Some(furthest) = self.check_place(group, key, from, commit.is_some()) {
            return self.take_back(group.clone(), key, furthest, move |shard, next| {
                shard.answer_moved(held.reply, key, next)
            });
        }
        // A consumer that is past the end counts in a queue that no longer exists.
        if let Some(offset) = commit.filter(|&offset| offset.max(from) <= end)
            && let Err(error) = self.report_offset(connection, group, key, offset)
        {
            return held.reply.send(self, Err(error));
        }
        self.stops.note_progress(group, key, from);
        if self.has_current_view(&held.pull) {
            if view.as_ref().is_some_and(|view| view.has_idle_members) {
                self.stops.note_pull(group, key, held.deadline);
            }
            if is_waiting {
                self.note_wait(group, key, from);
            }
        }
        self.serve_pull(held);
    }

    /// Whether the pull was planned for what the group's members want now.
    fn has_current_view(&self, pull: &Pull) -> bool {
        let current = self.topic_view(pull.read.key.topic, &pull.group);
        current.map(Arc::as_ptr) == pull.view.as_ref().map(Arc::as_ptr)
    }

    fn answer_empty(
        &mut self,
        reply: Reply<Pulled>,
        key: QueueKey,
        status: PullStatus,
        next: QueueOffset,
    ) {
        let range = self.store.range(key);
        reply.send(self, Ok(Pulled { status, records: Vec::new(), next, range }));
    }

    fn answer_moved(
        &mut self,
        reply: Reply<Pulled>,
        key: QueueKey,
        next: BrokerResult<QueueOffset>,
    ) {
        match next {
            Ok(next) => self.answer_empty(reply, key, PullStatus::OffsetMoved, next),
            Err(error) => reply.send(self, Err(error)),
        }
    }

    /// Where the pull must go on instead, after a reset or in a retry queue with several readers.
    fn redirection(&mut self, pull: &Pull) -> BrokerResult<Option<QueueOffset>> {
        let (Pull { connection, group, .. }, key, from) = (pull, pull.read.key, pull.read.from);
        let is_static = self.catalog.topic_by_id(key.topic).is_some_and(|it| it.mapping.is_some());
        let stored = self.offsets.get(group, key).unwrap_or_default();
        let must_move = match is_static {
            // Its leader has checked the logic offset, unless the reset came while it was held.
            true => self.offsets.is_reset_unheard(group, key) && !self.catalog.is_fenced(key),
            false => self.must_move(*connection, group, key, from, stored),
        };
        if must_move {
            return Ok(Some(stored));
        }
        let Some(reader) = self.retry_reader(*connection, group, key)? else { return Ok(None) };
        let owed = self.first_retry_owed(&reader).filter(|&owed| owed < from);
        self.claim_retries(&reader)?;
        Ok(owed)
    }

    fn serve_pull(&mut self, held: Held) {
        let (key, from) = (held.pull.read.key, held.pull.read.from);
        match self.check_topic_exists(key.topic).and_then(|()| self.redirection(&held.pull)) {
            Ok(None) => {}
            Ok(Some(next)) => {
                return self.answer_empty(held.reply, key, PullStatus::OffsetMoved, next);
            }
            Err(error) => return held.reply.send(self, Err(error)),
        }
        let range = self.store.range(key);
        if from > range.end {
            return self.first_unseen(&held.pull.group, key, move |shard, first| {
                shard.answer_moved(held.reply, key, first)
            });
        } else if from < range.start {
            self.offsets.note_pulled(&held.pull.group, key, range.start);
            return self.answer_empty(held.reply, key, PullStatus::OffsetMoved, range.start);
        }
        let is_watched =
            self.topic_view(key.topic, &held.pull.group).is_some_and(|it| it.has_idle_members);
        if (held.pull.is_filtered || is_watched) && !self.has_current_view(&held.pull) {
            return self.answer_empty(held.reply, key, PullStatus::NoMatch, from);
        }
        if from < range.end && !held.pull.is_waiting {
            return self.read_for_pull(held);
        }
        if held.deadline <= self.now.uptime || self.is_stopping || self.catalog.is_fenced(key) {
            self.traffic.count_empty_read(self.now.uptime);
            self.answer_empty(held.reply, key, PullStatus::NothingNew, from);
        } else if self.pulls.count() >= HELD_PER_SHARD {
            let limit =
                BrokerError::Limit { what: "waiting pulls on one core", limit: HELD_PER_SHARD };
            held.reply.send(self, Err(limit));
        } else {
            self.pulls.hold(held);
        }
    }

    fn read_for_pull(&mut self, mut held: Held) {
        let (key, from) = (held.pull.read.key, held.pull.read.from);
        self.read(self.store.read(held.pull.read.clone()), move |shard, found| {
            let range = shard.store.range(key);
            let found = match found {
                // The next pull learns the new minimum.
                Err(BrokerError::Expired) if from >= range.start => {
                    Ok(Found { records: Vec::new(), next: from })
                }
                Err(BrokerError::Expired) => return shard.serve_pull(held),
                found => found,
            };
            let Found { records, next } = match found.and_then(|it| shard.own_part(&held.pull, it))
            {
                Ok(found) => found,
                Err(error) => return held.reply.send(shard, Err(error)),
            };
            shard.offsets.note_pulled(&held.pull.group, key, next);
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

    /// All of it, unless this is a retry queue with several readers.
    fn own_part(&mut self, pull: &Pull, mut found: Found) -> BrokerResult<Found> {
        if let Some(reader) = self.retry_reader(pull.connection, &pull.group, pull.read.key)? {
            self.keep_own_retries(&reader, pull.read.from, &mut found)?;
        }
        Ok(found)
    }

    fn wake_pulls_in(&mut self, mut queues: RangeInclusive<QueueKey>) {
        let mark = self.pulls.mark();
        while let Some(held) = self.pulls.take_one_of(&mut queues, mark) {
            self.serve_pull(held);
        }
    }

    pub(in crate::broker) fn wake_pulls(&mut self, queue: QueueKey) {
        self.wake_pulls_in(queue..=queue);
    }

    pub(in crate::broker) fn wake_pulls_of_topic(&mut self, topic: TopicId) {
        let key = |queue| QueueKey { topic, queue: QueueId(queue) };
        self.wake_pulls_in(key(0)..=key(u32::MAX));
    }

    pub(in crate::broker) fn expire_pulls(&mut self) {
        for _ in 0..EXPIRIES_PER_TICK {
            let Some(held) = self.pulls.take_expired(self.now.uptime) else { break };
            self.serve_pull(held);
        }
    }

    /// Answers one connection's pulls, or all, without further waiting.
    pub(in crate::broker) fn release_pulls(&mut self, connection: Option<ConnectionId>) {
        for held in self.pulls.take_all_of(connection) {
            self.serve_pull(Held { deadline: Duration::ZERO, ..held });
        }
    }
}
