//! Waits for new messages: a thread for each broker holds a pull on each of its queues.

use super::{Queue, Step, Subscription, steps};
use crate::cli::cluster::Node;
use crate::cli::failure::Outcome;
use crate::cli::remote::Dialer;
use crate::client::{ClientError, Pulled};
use crate::wire::codes::response::{
    BUSY, FLOW_CONTROL, INVALID_PARAMETER, NOT_LEADER, UNAVAILABLE,
};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const HOLD: Duration = Duration::from_secs(15);
const BATCH: usize = 256;
/// This is few enough that a broker reads all the pulls before it has answered any.
const PULLS_PER_CONNECTION: usize = 1024;

/// Identifies a queue by its broker's name and its id, since a broker may return at another
/// address. A logic queue may move, so its broker's name is left empty.
type QueueKey = (String, u32);

enum Event {
    Steps(Outcome<Vec<Step>>),
    /// A thread has ended, and left these queues.
    Lost(Vec<QueueKey>, Arc<Node>, ClientError),
}

pub struct Follower {
    dialer: Dialer,
    subscription: Subscription,
    /// The next offset of each queue that has ever been followed.
    next: BTreeMap<QueueKey, u64>,
    followed: BTreeSet<QueueKey>,
    /// The brokers whose loss the user has been told of.
    lost: BTreeSet<String>,
    sender: SyncSender<Event>,
    events: Receiver<Event>,
}

fn queue_key(queue: &Queue) -> QueueKey {
    (if queue.is_logic { String::new() } else { queue.node.name.clone() }, queue.id)
}

/// Whether to try again: the broker may be back soon, or the route may have lost one of the queues.
fn is_transient(error: &ClientError) -> bool {
    match error {
        ClientError::Refused { code, .. } => {
            [BUSY, FLOW_CONTROL, UNAVAILABLE, INVALID_PARAMETER, NOT_LEADER].contains(code)
        }
        other => !matches!(other, ClientError::BadAnswer(_)),
    }
}

impl Follower {
    pub fn new(dialer: Dialer, subscription: Subscription) -> Self {
        // Without a buffer, a slow reader of the output slows the pulls.
        let (sender, events) = mpsc::sync_channel(0);
        let (next, followed, lost) = Default::default();
        Self { dialer, subscription, next, followed, lost, sender, events }
    }

    /// `None` for a queue that it has never followed.
    pub fn next_offset(&self, queue: &Queue) -> Option<u64> {
        self.next.get(&queue_key(queue)).copied()
    }

    /// Leaves out the queues that it follows already.
    pub fn add(&mut self, mut from: Vec<(Queue, u64)>) -> Outcome {
        from.retain(|(queue, _)| self.followed.insert(queue_key(queue)));
        self.next.extend(from.iter().map(|(queue, offset)| (queue_key(queue), *offset)));
        let brokers = from.chunk_by(|a, b| a.0.node == b.0.node);
        for queues in brokers.flat_map(|queues| queues.chunks(PULLS_PER_CONNECTION)) {
            let (dialer, subscription) = (self.dialer.clone(), self.subscription.clone());
            let (queues, sender) = (queues.to_vec(), self.sender.clone());
            std::thread::Builder::new().spawn(move || {
                let queue_keys = queues.iter().map(|(queue, _)| queue_key(queue)).collect();
                let node = queues[0].0.node.clone();
                if let Err(error) = poll(&dialer, &subscription, queues, &sender) {
                    let _ = sender.send(Event::Lost(queue_keys, node, error));
                }
            })?;
        }
        Ok(())
    }

    /// Empty if nothing came in time. Queues that it has lost must be added again.
    pub fn wait(&mut self, max_wait: Duration) -> Outcome<Vec<Step>> {
        match self.events.recv_timeout(max_wait) {
            Ok(Event::Steps(steps)) => {
                let steps = steps?;
                if let Some(Step { queue, next, .. }) = steps.last() {
                    self.next.insert(queue_key(queue), *next);
                    self.lost.remove(&queue.node.name);
                }
                return Ok(steps);
            }
            Ok(Event::Lost(queue_keys, node, error)) if is_transient(&error) => {
                queue_keys.iter().for_each(|queue_key| drop(self.followed.take(queue_key)));
                if error.code() != Some(NOT_LEADER) && self.lost.insert(node.name.clone()) {
                    node.explain(error).at("waiting to read on").note();
                }
            }
            Ok(Event::Lost(_, node, error)) => return Err(node.explain(error)),
            Err(_) => {}
        }
        Ok(Vec::new())
    }
}

fn poll(
    dialer: &Dialer,
    subscription: &Subscription,
    mut idle: Vec<(Queue, u64)>,
    sender: &SyncSender<Event>,
) -> Result<(), ClientError> {
    let mut broker = dialer.connect(&idle[0].0.node.address)?;
    broker.set_timeout(HOLD + dialer.timeout);
    let mut held = HashMap::new();
    loop {
        for (queue, offset) in idle.drain(..) {
            let pull = subscription.pull(queue.id, offset, BATCH, HOLD);
            held.insert(broker.start(&pull)?, queue);
        }
        let answer = broker.next_response()?;
        let Some(queue) = held.remove(&answer.header.opaque) else { continue };
        let pulled = Pulled::from_response(answer)?;
        if sender.send(Event::Steps(steps(&queue, &pulled, u64::MAX))).is_err() {
            return Ok(());
        }
        idle.push((queue, pulled.next_offset));
    }
}
