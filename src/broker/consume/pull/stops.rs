//! The queues that a group does not read although it has members, and why.

use super::PullRequest;
use crate::broker::catalog::{Catalog, Topic};
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::model::{QueueId, QueueOffset, TopicId, names};
use crate::store::QueueKey;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

const QUEUES_PER_SHARD: usize = 1_000_000;
/// A consumer pulls again within this time of an answer, even after an error.
const PAUSE_BETWEEN_PULLS: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// Its reader's filter refuses the message at this offset, and another member's takes it.
    Filters(QueueOffset),
    /// It is in the share of a member that does not subscribe to the topic.
    Topics,
    /// It holds retries of this topic, which no member reads.
    Retries(String),
}

impl StopCause {
    pub fn label(&self) -> &'static str {
        if matches!(self, Self::Filters(_)) { "filters" } else { "topics" }
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Filters(offset) => write!(
                out,
                "the members' filters differ, and another member wants offset {offset}; make them \
                 agree, or run `ringmq group update GROUP --filter-conflict newest`"
            ),
            Self::Topics => out.write_str(
                "the members' topics differ, and it is left to a member that does not read its \
                 topic; give all members the same topics",
            ),
            Self::Retries(topic) => {
                write!(out, "retries of topic {topic} wait for a member that reads that topic")
            }
        }
    }
}

/// How many queues of one topic a group does not read, for one kind of cause.
#[derive(Clone, Debug)]
pub struct StoppedQueues {
    pub group: Arc<str>,
    pub topic: Arc<str>,
    /// `filters` or `topics`.
    pub cause: &'static str,
    pub count: usize,
}

#[derive(Default)]
struct Watched {
    waiting_at: BTreeMap<QueueId, QueueOffset>,
    /// Until when each queue counts as read.
    read_until: BTreeMap<QueueId, Duration>,
}

/// Holds only groups whose members differ, and forgets a group's topic when they change.
#[derive(Default)]
pub(super) struct StopTracker {
    watched: BTreeMap<(TopicId, Arc<str>), Watched>,
    rows: usize,
}

impl StopTracker {
    pub fn forget(&mut self, topic: TopicId, group: &Arc<str>) {
        if let Some(old) = self.watched.remove(&(topic, group.clone())) {
            self.rows -= old.waiting_at.len() + old.read_until.len();
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        let theirs = self.watched.range((topic, Arc::from(""))..).map(|found| found.0.clone());
        for (_, group) in theirs.take_while(|key| key.0 == topic).collect::<Vec<_>>() {
            self.forget(topic, &group);
        }
    }

    /// Returns whether the queue is the first in its table.
    fn put<T>(
        &mut self,
        (group, key): (&Arc<str>, QueueKey),
        table: impl FnOnce(&mut Watched) -> &mut BTreeMap<QueueId, T>,
        value: T,
    ) -> bool {
        let table = table(self.watched.entry((key.topic, group.clone())).or_default());
        let has_room = self.rows < QUEUES_PER_SHARD || table.contains_key(&key.queue);
        let is_new = has_room && table.insert(key.queue, value).is_none();
        self.rows += usize::from(is_new);
        is_new && table.len() == 1
    }

    /// `until` is when the pull is answered at the latest.
    pub(super) fn note_pull(&mut self, group: &Arc<str>, key: QueueKey, until: Duration) {
        self.put((group, key), |it| &mut it.read_until, until + PAUSE_BETWEEN_PULLS);
    }

    /// Another member may have taken the queue over.
    pub(super) fn note_progress(&mut self, group: &Arc<str>, key: QueueKey, from: QueueOffset) {
        if !self.watched.is_empty()
            && let Some(watched) = self.watched.get_mut(&(key.topic, group.clone()))
            && watched.waiting_at.get(&key.queue).is_some_and(|&at| at < from)
        {
            watched.waiting_at.remove(&key.queue);
            self.rows -= 1;
        }
    }

    pub(super) fn note_wait(
        &mut self,
        catalog: &Catalog,
        group: &Arc<str>,
        key: QueueKey,
        at: QueueOffset,
    ) {
        if self.put((group, key), |it| &mut it.waiting_at, at)
            && let Some(Topic { name: topic, .. }) = catalog.topic_by_id(key.topic).map(Arc::as_ref)
        {
            tracing::warn!(?group, ?topic, "queue {} waits: {}", key.queue, StopCause::Filters(at));
        }
    }

    fn stopped_queues(
        &self,
        cx: &Context<'_>,
        progress: &Progress,
        topic: &Topic,
        group: &Arc<str>,
    ) -> BTreeMap<QueueId, StopCause> {
        let keys = (0..topic.config.read_queues)
            .map(|id| QueueKey { topic: topic.id, queue: QueueId(id) });
        let watched = self.watched.get(&(topic.id, group.clone()));
        // Members that pop are not tied to queues.
        let has_idle_members =
            cx.views.topic_view(cx.catalog, topic.id, group).is_some_and(|it| it.has_idle_members)
                && keys.clone().all(|key| progress.popped_queue(group, key).is_none());
        let cause = |key: QueueKey| {
            if let Some(&offset) = watched.and_then(|it| it.waiting_at.get(&key.queue)) {
                return Some(StopCause::Filters(offset));
            }
            let until = watched.and_then(|it| it.read_until.get(&key.queue));
            let is_unread = until.is_none_or(|&until| until < cx.now.uptime);
            if has_idle_members && is_unread && !cx.catalog.is_fenced(key) {
                return Some(StopCause::Topics);
            }
            progress.unread_retries(cx, group, key).map(|topic| StopCause::Retries(topic.into()))
        };
        keys.filter_map(|key| Some((key.queue, cause(key)?))).collect()
    }

    fn all_stopped_queues(&self, cx: &Context<'_>, progress: &Progress) -> Vec<StoppedQueues> {
        let mut all = Vec::new();
        for (group, view) in cx.views.group_views() {
            let retry_topic = names::retry_topic(group);
            let topics = view.topics.keys().chain([&retry_topic]);
            let topics = topics.filter_map(|name| cx.catalog.find_topic(name));
            for topic in topics.filter(|topic| cx.layout.owns(topic.id)) {
                let may_stop = view.topics.get(&*topic.name).is_none_or(|it| it.has_idle_members)
                    || self.watched.contains_key(&(topic.id, group.clone()));
                if !may_stop {
                    continue;
                }
                let mut counts = BTreeMap::new();
                for cause in self.stopped_queues(cx, progress, topic, group).values() {
                    *counts.entry(cause.label()).or_default() += 1;
                }
                all.extend(counts.into_iter().map(|(cause, count)| StoppedQueues {
                    group: group.clone(),
                    topic: topic.name.clone(),
                    cause,
                    count,
                }));
            }
        }
        all
    }
}

impl Broker {
    /// For a pull that waits at an offset which another broker holds.
    pub fn note_wait(&self, pull: &PullRequest, at: QueueOffset) {
        let (group, key) = (pull.group.clone(), pull.key);
        self.tell(self.owner_of(key.topic), move |services, cx| {
            services.pulls.stops.note_wait(cx.catalog, &group, key, at)
        });
    }

    pub async fn stopped_queues(
        &self,
        topic: Arc<Topic>,
        group: Arc<str>,
    ) -> BrokerResult<BTreeMap<QueueId, StopCause>> {
        self.query(self.owner_of(topic.id), move |Services { pulls, progress, .. }, cx| {
            Ok(pulls.stops.stopped_queues(cx, progress, &topic, &group))
        })
        .await
    }

    pub async fn all_stopped_queues(&self) -> BrokerResult<Vec<StoppedQueues>> {
        let all = self.query_all(|services, cx| {
            services.pulls.stops.all_stopped_queues(cx, &services.progress)
        });
        Ok(all.await?.concat())
    }
}
