//! Sends messages to a topic's queues in turn, and prints where each is stored.
//!
//! One request is in flight at a time. A batch is stored whole or not at all, so after any refusal
//! all earlier messages are stored and no later one is, and a batch that a quota refuses can be sent
//! again without losing its place.

use super::Send;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::reading::Queue;
use crate::cli::static_topic::on_leader;
use crate::client::{ClientError, Message, Request, Sent};
use crate::wire::codes::response;
use crate::wire::properties::{self, UNIQUE_KEY};
use indicatif::ProgressBar;
use serde_json::json;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

const ROUTE_TIMEOUT: Duration = Duration::from_secs(2);
const ROUTE_PAUSE: Duration = Duration::from_millis(10);
const QUOTA_PAUSE: Duration = Duration::from_millis(100);
/// These go one by one, so that a short input is spread evenly over the queues.
const FIRST_SINGLES: usize = 256;
const BATCH_MESSAGES: usize = 512;
/// Batches shrink while an answer takes longer than this, as it does under a quota.
const SLOW_ANSWER: Duration = Duration::from_millis(100);

pub(super) struct Sender<'a> {
    command: &'a Send,
    cluster: Cluster,
    queues: Vec<Queue>,
    turn: usize,
    /// The brokers on which a send is yet to create the topic.
    unrouted: BTreeSet<Arc<Node>>,
    sent: usize,
    batch_size: usize,
    uses_batches: bool,
    pub progress: ProgressBar,
}

/// The code is that of every kind of overload, of which only this one is sure to pass.
fn is_over_send_quota(error: &ClientError) -> bool {
    matches!(error, ClientError::Refused { code: response::BUSY, remark } if remark.ends_with("sent a second"))
}

impl<'a> Sender<'a> {
    pub fn new(command: &'a Send, cluster: Cluster, queues: Vec<Queue>, is_new: bool) -> Self {
        Self {
            command,
            cluster,
            turn: fastrand::usize(..queues.len()),
            unrouted: queues.iter().filter(|_| is_new).map(|queue| queue.node.clone()).collect(),
            queues,
            sent: 0,
            batch_size: 1,
            uses_batches: command.allows_batches(),
            progress: ProgressBar::hidden(),
        }
    }

    /// How many messages the next request should hold.
    pub fn batch_size(&self) -> usize {
        if self.uses_batches && self.sent >= FIRST_SINGLES { self.batch_size } else { 1 }
    }

    pub fn message(&self, body: &[u8]) -> Outcome<Message> {
        self.command.message(body)
    }

    pub fn send(&mut self, body: &[u8]) -> Outcome {
        self.send_together(&[self.message(body)?]).map(drop)
    }

    /// Returns false if the broker takes them only one by one. None is stored then.
    pub fn send_together(&mut self, messages: &[Message]) -> Outcome<bool> {
        self.turn = (self.turn + 1) % self.queues.len();
        let (topic, started) = (&self.command.topic, Instant::now());
        let queue = &mut self.queues[self.turn];
        let request = match messages {
            [one] => Request::send(topic, queue.id, one),
            _ => Request::send_batch(topic, queue.id, messages),
        };
        let is_batch_refused = |error: &ClientError| {
            let codes = [response::ILLEGAL_MESSAGE, response::NOT_SUPPORTED];
            messages.len() > 1 && error.code().is_some_and(|code| codes.contains(&code))
        };
        let sent = on_leader(&mut self.cluster, topic, queue, |broker| {
            loop {
                match Sent::from_response(broker.call(&request)?) {
                    Err(error) if is_over_send_quota(&error) => std::thread::sleep(QUOTA_PAUSE),
                    Err(error) if is_batch_refused(&error) => return Ok(None),
                    sent => return sent.map(Some),
                }
            }
        })?;
        let Some(sent) = sent else {
            self.uses_batches = false;
            return Ok(false);
        };
        self.sent += messages.len();
        self.batch_size = match started.elapsed() < SLOW_ANSWER {
            true => (2 * messages.len()).min(BATCH_MESSAGES),
            false => messages.len().div_ceil(2),
        };

        let print = || self.print(messages, &sent);
        if io::stdout().is_terminal() { self.progress.suspend(print) } else { print() }?;
        if let Some(node) = self.unrouted.take(&self.queues[self.turn].node) {
            self.wait_for_route(&node);
        }
        Ok(true)
    }

    fn print(&self, messages: &[Message], sent: &Sent) -> Outcome {
        let (Send { topic, delay, at, remote, .. }, queue) = (self.command, sent.queue);
        let (broker, mut offset_ids) =
            (&self.queues[self.turn].node.name, sent.offset_id.split(','));
        for (message, offset) in messages.iter().zip(sent.offset..) {
            let id = properties::get(&message.properties, UNIQUE_KEY).unwrap_or_default();
            // A timed message gets its offset when it is due.
            let offset = Some(offset).filter(|_| delay.is_none() && at.is_none());
            let result = json!({
                "id": id,
                "offset_id": offset_ids.next(),
                "topic": topic,
                "broker": broker,
                "queue": queue,
                "offset": offset,
            });
            let location = offset.map_or(" when due".into(), |offset| format!("@{offset}"));
            remote
                .format
                .done(&result, format_args!("{id}  {topic}  {broker}:{queue}{location}"))?;
        }
        Ok(())
    }

    /// A broker registers a topic a moment after a send has created it, and the user's next command
    /// should find it. The message is stored, so nothing here is a failure.
    fn wait_for_route(&mut self, node: &Node) {
        let (topic, deadline) = (&self.command.topic, Instant::now() + ROUTE_TIMEOUT);
        while Instant::now() < deadline
            && self
                .cluster
                .find_route(topic)
                .is_ok_and(|route| route.iter().all(|(on, _)| on != node))
        {
            std::thread::sleep(ROUTE_PAUSE);
        }
    }
}
