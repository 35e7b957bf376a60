//! Waits for new messages: a thread for each broker holds a pull on each of its queues.

use super::{Queue, Step, Subscription, steps};
use crate::cli::failure::Outcome;
use crate::cli::remote::Dialler;
use crate::client::Pulled;
use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const HOLD: Duration = Duration::from_secs(15);
const BATCH: usize = 256;
/// So few that a broker reads them all, although it answers none yet.
const PULLS_PER_CONNECTION: usize = 1024;

type Found = Outcome<Vec<Step>>;

pub struct Follower {
    dialler: Dialler,
    subscription: Subscription,
    followed: BTreeSet<Queue>,
    sender: SyncSender<Found>,
    found: Receiver<Found>,
}

impl Follower {
    pub fn new(dialler: Dialler, subscription: Subscription) -> Self {
        // Without a buffer, a slow reader of the output slows the pulls.
        let (sender, found) = mpsc::sync_channel(0);
        Self { dialler, subscription, followed: BTreeSet::new(), sender, found }
    }

    /// Leaves out the queues that it follows already.
    pub fn add(&mut self, mut from: Vec<(Queue, u64)>) -> Outcome {
        from.retain(|(queue, _)| self.followed.insert(queue.clone()));
        let brokers = from.chunk_by(|a, b| a.0.node == b.0.node);
        for queues in brokers.flat_map(|queues| queues.chunks(PULLS_PER_CONNECTION)) {
            let (dialler, subscription) = (self.dialler.clone(), self.subscription.clone());
            let (queues, sender) = (queues.to_vec(), self.sender.clone());
            std::thread::Builder::new().spawn(move || {
                if let Err(failure) = poll(&dialler, &subscription, queues, &sender) {
                    let _ = sender.send(Err(failure));
                }
            })?;
        }
        Ok(())
    }

    /// Empty if nothing came in time.
    pub fn wait(&self, patience: Duration) -> Found {
        self.found.recv_timeout(patience).unwrap_or(Ok(Vec::new()))
    }
}

fn poll(
    dialler: &Dialler,
    subscription: &Subscription,
    mut idle: Vec<(Queue, u64)>,
    sender: &SyncSender<Found>,
) -> Outcome {
    let node = idle[0].0.node.clone();
    let explain = |error| node.explain(error);
    let mut broker = dialler.connect(&node.address).map_err(explain)?;
    broker.set_timeout(HOLD + dialler.timeout);
    let mut held = HashMap::new();
    loop {
        for (queue, offset) in idle.drain(..) {
            let pull = subscription.pull(queue.id, offset, BATCH, HOLD);
            held.insert(broker.start(&pull).map_err(explain)?, queue);
        }
        let answer = broker.next_response().map_err(explain)?;
        let Some(queue) = held.remove(&answer.header.opaque) else { continue };
        let pulled = Pulled::from_response(answer).map_err(explain)?;
        if sender.send(steps(&queue, &pulled, u64::MAX)).is_err() {
            return Ok(());
        }
        idle.push((queue, pulled.next_offset));
    }
}
