//! Reads the messages that a topic holds now, merging its queues in order of store time.

use super::{Queue, Step, Subscription, steps};
use crate::cli::cluster::Cluster;
use crate::cli::failure::Outcome;
use crate::cli::static_topic::on_leader;
use crate::client::Pulled;
use crate::wire::codes::response::FLOW_CONTROL;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

/// The limit for all queues together, although each queue buffers at least one message.
const BUFFERED_MESSAGES: usize = 1024;

struct Cursor {
    queue: Queue,
    next: u64,
    /// Its end at the first pull, so that a busy producer cannot keep the reader going.
    end: Option<u64>,
    steps: VecDeque<Step>,
}

pub struct MergedReader<'a> {
    subscription: &'a Subscription,
    cursors: Vec<Cursor>,
    /// The cursors that must be looked at before the oldest message is known.
    unranked: Vec<usize>,
    /// The others, by the age of their next message.
    ranked: BinaryHeap<Reverse<((i64, u64), usize)>>,
}

impl<'a> MergedReader<'a> {
    pub fn new(subscription: &'a Subscription, from: Vec<(Queue, u64)>) -> Self {
        let cursor = |(queue, next)| Cursor { queue, next, end: None, steps: VecDeque::new() };
        let cursors: Vec<_> = from.into_iter().map(cursor).collect();
        let unranked = (0..cursors.len()).collect();
        Self { subscription, cursors, unranked, ranked: BinaryHeap::new() }
    }

    pub fn next(&mut self, cluster: &mut Cluster) -> Outcome<Option<Step>> {
        let batch = (BUFFERED_MESSAGES / self.cursors.len().max(1)).max(1);
        while let Some(&index) = self.unranked.last() {
            let cursor = &mut self.cursors[index];
            match cursor.steps.front().map(|step| &step.message) {
                Some(None) => return Ok(cursor.steps.pop_front()),
                Some(Some(message)) => self.ranked.push(Reverse((message.age_rank(), index))),
                None if cursor.end.is_some_and(|end| cursor.next >= end) => {}
                None => {
                    let Cursor { queue, next, end, .. } = cursor;
                    let pull = self.subscription.pull(queue.id, *next, batch, Duration::ZERO);
                    let pulled = on_leader(cluster, &self.subscription.topic, queue, |broker| {
                        loop {
                            match broker.call(&pull)? {
                                // The broker has made it wait before it said so.
                                answer if answer.code() == FLOW_CONTROL => continue,
                                answer => return Pulled::from_response(answer),
                            }
                        }
                    })?;
                    let last = pulled.max_offset.min(end.unwrap_or(u64::MAX));
                    (*next, *end) = (pulled.next_offset.min(last), Some(last));
                    cursor.steps = steps(queue, &pulled, last)?.into();
                    continue;
                }
            }
            self.unranked.pop();
        }
        let Some(Reverse((_, oldest))) = self.ranked.pop() else { return Ok(None) };
        self.unranked.push(oldest);
        Ok(self.cursors[oldest].steps.pop_front())
    }

    /// Returns each queue's next offset. Call it once `next` has returned `None`.
    pub fn into_ends(self) -> Vec<(Queue, u64)> {
        self.cursors.into_iter().map(|cursor| (cursor.queue, cursor.next)).collect()
    }
}
