//! Reads a group's dead letters, and keeps track of which were replayed or discarded.
//!
//! A whole run moves the offsets of the replay's group. A single dead letter gets a mark of its own.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reading::{MergedReader, Queue, Received, Step, Subscription};
use crate::cli::{group, topic};
use crate::client::Request;
use crate::model::names::{self, REPLAY_GROUP};
use crate::wire::codes::{request, response};
use crate::wire::retention::Marks;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// The dead letters of one queue that were replayed or discarded.
struct Marked {
    before: u64,
    singles: BTreeSet<u64>,
}

pub(super) struct Letter {
    pub queue: Queue,
    pub message: Received,
    pub is_marked: bool,
}

impl Letter {
    pub fn offset(&self) -> u64 {
        self.message.stamp.queue_offset.0
    }

    fn has_id(&self, id: &str) -> bool {
        let own = self.message.id();
        own == id || own == id.to_ascii_uppercase() || self.has_offset_id(id)
    }

    fn has_offset_id(&self, id: &str) -> bool {
        self.message.offset_id.eq_ignore_ascii_case(id)
    }
}

/// A queue of a dead-letter topic, as it is now.
pub(super) struct Count {
    pub queue: Queue,
    pub offsets: Range<u64>,
    /// How many were neither replayed nor discarded.
    pub left: u64,
    pub last_stored_at: i64,
}

pub(super) struct Letters {
    group: String,
    topic: String,
    queues: BTreeMap<Queue, Marked>,
}

fn marks_request(topic: &str) -> Request {
    Request::new(request::MARKED_DEAD_LETTERS).field("topic", topic)
}

impl Letters {
    /// A group that has no dead-letter topic has no queues here.
    pub fn of(cluster: &mut Cluster, group: &str) -> Outcome<Self> {
        let holders = topic::holders(cluster, &names::dead_letter_topic(group))?;
        if holders.is_empty() {
            group::settings_of(cluster, group)?;
        }
        Self::on(cluster, group, holders)
    }

    /// `holders` are the brokers that have the topic, with their counts of queues.
    pub fn on(cluster: &mut Cluster, group: &str, holders: Vec<(Node, u32)>) -> Outcome<Self> {
        let (topic, mut queues) = (names::dead_letter_topic(group), BTreeMap::new());
        let request = marks_request(&topic);
        for (node, count) in holders {
            // Apache RocketMQ keeps no marks.
            let answer = cluster.find(&node, &request, response::NOT_SUPPORTED)?;
            let marks: Marks = answer.map(|answer| answer.json()).transpose()?.unwrap_or_default();
            for queue in Queue::all_of(node, count) {
                let before = queue.committed(cluster, REPLAY_GROUP, &topic)?.unwrap_or(0);
                let singles = marks.letters.iter().filter(|it| it.0 == queue.id).map(|it| it.1);
                let singles = singles.collect();
                queues.insert(queue, Marked { before, singles });
            }
        }
        Ok(Self { group: group.into(), topic, queues })
    }

    pub fn may_read(cluster: &mut Cluster, group: &str, node: &Node) -> Outcome<bool> {
        let request = marks_request(&names::dead_letter_topic(group));
        Ok(cluster.with(node, |broker| broker.call(&request))?.code() != response::NO_PERMISSION)
    }

    pub fn holders(&self) -> BTreeSet<&Arc<Node>> {
        self.queues.keys().map(|queue| &queue.node).collect()
    }

    pub fn counts(&self, cluster: &mut Cluster) -> Outcome<Vec<Count>> {
        let mut counts = Vec::new();
        for node in self.holders() {
            for (id, stats) in topic::queue_stats(cluster, node, &self.topic)? {
                let queue = Queue { node: node.clone(), id: id.cast_unsigned(), is_logic: false };
                let Some(marked) = self.queues.get(&queue) else { continue };
                let offsets = stats.min_offset.min(stats.max_offset)..stats.max_offset;
                let rest = marked.before.clamp(offsets.start, offsets.end)..offsets.end;
                let left = rest.end - rest.start - marked.singles.range(rest).count() as u64;
                counts.push(Count {
                    queue,
                    offsets,
                    left,
                    last_stored_at: stats.last_update_timestamp,
                });
            }
        }
        Ok(counts)
    }

    /// Visits all dead letters, or those past the replay's offsets. It visits only those that exist
    /// now, so a replay ends even if its messages fail again.
    pub fn each(
        &self,
        cluster: &mut Cluster,
        all: bool,
        mut visit: impl FnMut(&mut Cluster, Letter) -> Outcome,
    ) -> Outcome {
        let subscription = Subscription::to_all(&self.topic);
        let starts =
            self.queues.iter().map(|(queue, it)| (queue.clone(), if all { 0 } else { it.before }));
        let mut reader = MergedReader::new(&subscription, starts.collect());
        while let Some(Step { queue, message, .. }) = reader.next(cluster)? {
            let Some(message) = message else { continue };
            let (marked, offset) = (self.queues.get(&queue), message.stamp.queue_offset.0);
            let is_marked =
                marked.is_some_and(|it| offset < it.before || it.singles.contains(&offset));
            visit(cluster, Letter { queue, message, is_marked })?;
        }
        Ok(())
    }

    /// A message that fails again after a replay is there twice under one id. So an id stands for
    /// its dead letters that are not marked, or if there is none, for its newest.
    pub fn with_ids(&self, cluster: &mut Cluster, ids: &[String]) -> Outcome<Vec<Letter>> {
        let mut found: Vec<Letter> = Vec::new();
        self.each(cluster, true, |_, letter| {
            for id in ids.iter().filter(|id| letter.has_id(id)) {
                found.retain(|old| {
                    !(old.is_marked && old.has_id(id)) || ids.iter().any(|id| old.has_offset_id(id))
                });
            }
            let is_new = |id: &String| !letter.is_marked || !found.iter().any(|old| old.has_id(id));
            if ids.iter().any(|id| letter.has_id(id) && is_new(id)) {
                found.push(letter);
            }
            Ok(())
        })?;
        Ok(found)
    }

    pub fn check_all_found(&self, ids: &[String], found: &[Letter]) -> Outcome {
        let (missing, group) =
            (ids.iter().find(|id| !found.iter().any(|it| it.has_id(id))), &self.group);
        missing.map_or(Ok(()), |id| {
            Err(Failure::not_found(format!("no dead letter of group {group:?} has the id {id}")))
        })
    }

    /// Returns whether it is marked now, which Apache RocketMQ cannot do.
    pub fn mark(&self, cluster: &mut Cluster, letter: &Letter) -> Outcome<bool> {
        let marks = Marks { letters: vec![(letter.queue.id, letter.offset())] };
        let request =
            Request::new(request::MARK_DEAD_LETTERS).field("topic", &self.topic).json(&marks);
        Ok(letter.is_marked
            || cluster.find(&letter.queue.node, &request, response::NOT_SUPPORTED)?.is_some())
    }

    /// Checks that the replay's offsets can be committed, before anything is sent.
    pub fn prepare_offsets(&self, cluster: &mut Cluster, except: &[Arc<Node>]) -> Outcome {
        for (queue, marked) in self.queues.iter().filter(|it| !except.contains(&it.0.node)) {
            let commit = Request::commit_offset(REPLAY_GROUP, &self.topic, queue.id, marked.before);
            if cluster.find(&queue.node, &commit, response::NO_GROUP)?.is_none() {
                cluster.call(&queue.node, &Request::create_group(REPLAY_GROUP))?;
            }
        }
        Ok(())
    }

    /// The offset never moves back, since an interrupted `--all` would then undo marks.
    pub fn mark_before(&self, cluster: &mut Cluster, queue: &Queue, end: u64) -> Outcome {
        match self.queues.get(queue).is_some_and(|marked| end <= marked.before) {
            true => Ok(()),
            false => queue.commit(cluster, REPLAY_GROUP, &self.topic, end),
        }
    }
}
