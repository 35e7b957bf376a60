//! A group that pops: an ack is never undone, and the group passes no message without one.

use super::Run;
use super::model::{Life, Model};
use super::traffic::TOPICS;
use crate::harness::{Pending, Stored};
use crate::pop::{GROUP, request};
use ringmq::broker::catalog::Topic;
use ringmq::broker::consume::pop::{PopRequest, Popped};
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::TopicId;
use ringmq::store::QueueKey;
use std::sync::Arc;
use std::time::Duration;

impl Model {
    /// `acks` had been answered when the pop began.
    fn note_pop(
        &mut self,
        (topic, life): (TopicId, Life),
        popped: Popped,
        acks: u64,
        now: Duration,
    ) {
        for message in popped.messages {
            let number = self.observe(&Stored(message.record), life, now);
            let is_acked = self.messages[number].acked.is_some_and(|acked| acked.1 < acks);
            assert!(!is_acked, "the ack of message {number} was acknowledged, and is lost");
            self.receipts.push((number, topic, message.receipt));
        }
    }
}

impl Run {
    fn start_pop(
        &mut self,
        topic: Arc<Topic>,
        count: usize,
        invisible: Duration,
    ) -> Pending<BrokerResult<Popped>> {
        let request = PopRequest { invisible, ..request(&mut self.world, count) };
        self.world.spawn(async move |broker| broker.pop(&topic, request).await)
    }

    pub(super) fn pop(&mut self, topic: Arc<Topic>) {
        // Such a leader may serve committed messages, so a pop can come twice.
        let acks = if self.model.is_leader_deposed { 0 } else { self.model.acks };
        let of = (topic.id, topic.config.sys_flag);
        let (count, invisible) = (self.world.rng.usize(1..5), self.world.rng.u64(..1_000));
        let pop = self.start_pop(topic, count, Duration::from_millis(invisible));
        self.on_answer(pop, move |model, outcome, now| match outcome {
            Ok(popped) => model.note_pop(of, popped, acks, now),
            Err(error) => model.excuse(&error),
        });
    }

    pub(super) fn ack(&mut self) {
        self.world.rng.shuffle(&mut self.model.receipts);
        let Some((number, topic, receipt)) = self.model.receipts.pop() else { return };
        self.model.messages[number].is_ack_asked = true;
        let ack = self.world.spawn(async move |broker| {
            broker.ack(topic, GROUP.into(), vec![receipt]).await?.remove(0)
        });
        self.on_answer(ack, move |model, outcome, now| match outcome {
            Ok(()) => {
                model.messages[number].acked.get_or_insert((now, model.acks));
                model.acks += 1;
                model.count("acks");
            }
            Err(BrokerError::StaleReceipt { .. }) => {}
            Err(error) => model.excuse(&error),
        });
    }

    /// `kept` has the numbers of the queue's messages, from the offset `first` on.
    pub(super) fn audit_progress(&mut self, key: QueueKey, first: u64, kept: &[usize]) {
        let read = self.world.run(async |broker| broker.committed_offset(GROUP.into(), key).await);
        let (progress, min) = read.unwrap();
        for (offset, &number) in (first..progress.unwrap_or_default().0).zip(kept) {
            let is_done = offset < min.0 || self.model.messages[number].is_ack_asked;
            assert!(is_done, "the group has passed message {number} without an ack");
        }
    }

    /// Pops all that is left, among which no acknowledged message may be.
    pub(super) fn drain(&mut self) {
        for name in TOPICS {
            let Ok(topic) = self.world.run(async |broker| broker.catalog().topic(name)) else {
                continue;
            };
            loop {
                let pop = self.start_pop(topic.clone(), 32, Duration::from_secs(600));
                let popped = self.world.wait(&pop).unwrap();
                if popped.messages.is_empty() {
                    break;
                }
                let (of, now) = ((topic.id, topic.config.sys_flag), self.world.now().uptime);
                self.model.note_pop(of, popped, self.model.acks, now);
            }
        }
    }
}
