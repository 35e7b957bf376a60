//! Pulls: reads of one queue from an offset, held while there is nothing to return.

mod held;
mod service;
mod stops;

pub(in crate::broker) use service::Pulls;
pub use stops::{StopCause, StoppedQueues};

use crate::broker::admin::stats::{Delivery, Puller, count_pull};
use crate::broker::consume::filter::{Filter, SCAN_MESSAGES};
use crate::broker::membership::TopicView;
use crate::broker::{Broker, BrokerResult, ConnectionId, Services};
use crate::model::QueueOffset;
use crate::store::{QueueKey, QueueRead};
use crate::wire::record::Stamp;
use bytes::Bytes;
use held::HeldPull;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub const MAX_MESSAGES: usize = 1024;
pub const MAX_BYTES: usize = 1 << 20;
const MAX_HOLD: Duration = Duration::from_secs(60);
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
    /// It comes from Java's lite pull consumer.
    pub is_lite: bool,
    /// It comes from a push consumer, which never chooses its own offsets.
    pub is_push: bool,
}

struct Pull {
    connection: ConnectionId,
    group: Arc<str>,
    read: QueueRead,
    /// The connection's core will filter what is found, and report what it has kept.
    is_filtered: bool,
    /// What the group's members wanted when the read was planned.
    view: Option<Arc<TopicView>>,
    /// Another member wants the next message, so the pull waits for the members to change.
    is_waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    NothingNew,
    /// Nothing matched, but there may be more.
    NoMatch,
    /// The offset is outside the queue, or the group has been reset. It is to go on at `next`.
    OffsetMoved,
}

#[derive(Debug)]
pub struct Pulled {
    pub status: PullStatus,
    pub records: Vec<Bytes>,
    pub next: QueueOffset,
    pub range: Range<QueueOffset>,
}

impl Broker {
    /// The filters of the group's other members. The pull may pass no message that one takes.
    pub fn conflicting_filters(&self, request: &PullRequest) -> Vec<Filter> {
        let PullRequest { connection, group, key, filter, is_lite, .. } = request;
        let shard = self.shard();
        let view = shard.views().topic_view(shard.catalog(), key.topic, group);
        let conflicting = view.map(|view| view.conflicting_with(filter, *is_lite));
        let is_broadcast =
            || shard.views().consumer(*connection, group).is_some_and(|it| it.is_broadcast());
        conflicting.filter(|all| !all.is_empty() && !is_broadcast()).unwrap_or_default()
    }

    pub async fn pull(&self, request: PullRequest) -> BrokerResult<Pulled> {
        let pulled = self.pull_matching(&request).await?;
        let PullRequest { connection, group, key, from, filter, .. } = request;
        if !matches!(filter, Filter::All) && pulled.next != from {
            let (next, delivery) = (pulled.next, Delivery::of(pulled.records.iter()));
            let puller = Puller { connection, group, filter };
            self.tell(self.owner_of(key.topic), move |_, cx| {
                count_pull(cx, &puller, key, next, delivery)
            });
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
        let view = self.shard().views().topic_view(&self.catalog(), key.topic, group).cloned();
        let (conflicting, mut is_waiting) = (self.conflicting_filters(request), false);
        // The index would skip what the others want.
        read.filter.take_if(|_| !conflicting.is_empty());
        loop {
            let (group, view) = (group.clone(), view.clone());
            let pull =
                Pull { connection, group, read: read.clone(), is_filtered, view, is_waiting };
            let (commit, is_push) = (commit.take(), request.is_push);
            let answer = self.ask(self.owner_of(key.topic), move |services, cx, reply| {
                let Services { pulls, progress, .. } = services;
                pulls.begin(cx, progress, HeldPull { pull, deadline, reply }, commit, is_push)
            });
            let mut pulled = answer.await?;
            if pulled.status != PullStatus::Found {
                return Ok(pulled);
            }
            // Here, on the connection's core, so that the topic's shard reads no message.
            is_waiting = pulled.keep_matching(filter, &conflicting, wanted);
            reads += 1;
            let is_at_end = pulled.next == pulled.range.end && self.now().uptime >= deadline;
            // What has been passed is answered first, so that the consumer's offset reaches the wait.
            let has_passed_some = is_waiting && pulled.next > from;
            if pulled.status == PullStatus::Found
                || is_at_end
                || has_passed_some
                || reads == READS_PER_PULL
            {
                return Ok(pulled);
            }
            (read.from, read.max_messages) = (pulled.next, wanted.max(SCAN_MESSAGES));
            self.next_turn().await;
        }
    }
}

impl Pulled {
    /// Returns whether it ends at a message that `filter` refuses and one of `conflicting` takes.
    pub fn keep_matching(
        &mut self,
        filter: &Filter,
        conflicting: &[Filter],
        wanted: usize,
    ) -> bool {
        let is_theirs =
            |record: &Bytes| conflicting.iter().any(|it| it.takes(record)) && !filter.takes(record);
        let first_of_theirs = self.records.iter().position(is_theirs);
        self.end_before(first_of_theirs.unwrap_or(usize::MAX));
        self.records.retain(|record| filter.takes(record));
        self.end_before(wanted);
        if self.records.is_empty() {
            self.status = PullStatus::NoMatch;
        }
        first_of_theirs.is_some()
    }

    fn end_before(&mut self, index: usize) {
        if let Some(first_left_out) = self.records.get(index) {
            self.next = Stamp::of(first_left_out).queue_offset;
            self.records.truncate(index);
        }
    }
}
