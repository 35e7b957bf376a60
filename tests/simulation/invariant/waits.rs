//! Timed and transactional messages: each is delivered once or cancelled, and never both.

use super::Run;
use super::model::{Life, MessageStatus, Model};
use super::sends::unique_key;
use super::traffic::{QUEUES, TOPICS};
use crate::harness::{Pending, Stored};
use ringmq::broker::produce::send::Sent;
use ringmq::broker::produce::transactions::{EndTransaction, Outcome};
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::UnixMillis;
use std::time::Duration;

pub const PRODUCERS: &str = "checkout";

/// A timer's recall counts as a rollback.
#[derive(Default)]
pub struct Wait {
    /// `None` for a half message.
    pub due: Option<UnixMillis>,
    /// The clock was stepped at or after `due`, so a release may be stamped with an earlier time.
    pub was_due_at_step: bool,
    pub accepted: Option<(Sent, Duration)>,
    pub asked: Vec<Outcome>,
    /// The outcome that was acknowledged.
    pub verdict: Option<(Outcome, Duration)>,
}

impl Wait {
    pub fn doubt_after(&mut self, time: Duration) {
        self.accepted.take_if(|accepted| accepted.1 > time);
        self.verdict.take_if(|verdict| verdict.1 > time);
    }

    pub fn take_as_synced(&mut self) {
        self.accepted.iter_mut().for_each(|accepted| accepted.1 = Duration::ZERO);
        self.verdict.iter_mut().for_each(|verdict| verdict.1 = Duration::ZERO);
    }

    pub fn check_delivery(&self, stored: &Stored) {
        assert!(!matches!(self.verdict, Some((Outcome::Rollback, _))), "{stored:?} was cancelled");
        match self.due {
            Some(due) => {
                let is_in_time = stored.record().stamp.store_time >= due || self.was_due_at_step;
                assert!(is_in_time, "{stored:?} is early")
            }
            None => assert!(self.asked.contains(&Outcome::Commit), "{stored:?} is not committed"),
        }
    }

    /// Once every timer is due and every transaction has been told to commit.
    fn must_be_delivered(&self) -> bool {
        let is_committed = matches!(self.verdict, Some((Outcome::Commit, _)));
        is_committed || (self.accepted.is_some() && !self.asked.contains(&Outcome::Rollback))
    }
}

impl Model {
    fn note_end(
        &mut self,
        number: usize,
        outcome: Outcome,
        answer: BrokerResult<()>,
        now: Duration,
    ) {
        let tracked = &mut self.messages[number];
        let wait = tracked.wait.as_mut().unwrap();
        match answer {
            Ok(()) => {
                assert_eq!(wait.verdict.replace((outcome, now)), None, "{number} has ended twice");
                let is_delivered = matches!(tracked.status, MessageStatus::Stored(..));
                assert!(outcome == Outcome::Commit || !is_delivered, "{number} was delivered");
                let names =
                    if wait.due.is_some() { ["", "recalls"] } else { ["commits", "rollbacks"] };
                self.count(names[usize::from(outcome == Outcome::Rollback)]);
            }
            Err(BrokerError::NotFound(_) | BrokerError::CannotRecall(_)) => {}
            Err(error) => self.excuse(&error),
        }
    }

    fn accepted_waits(&self) -> Vec<usize> {
        let is_accepted = |&at: &usize| {
            self.messages[at].wait.as_ref().is_some_and(|wait| wait.accepted.is_some())
        };
        (0..self.messages.len()).filter(is_accepted).collect()
    }
}

impl Run {
    fn start_end(&mut self, number: usize, outcome: Outcome) -> Pending<BrokerResult<()>> {
        let tracked = &mut self.model.messages[number];
        let (topic, wait) = (tracked.message.topic.clone(), tracked.wait.as_mut().unwrap());
        let sent = wait.accepted.clone().unwrap().0;
        wait.asked.push(outcome);
        self.world.spawn(async move |broker| {
            if sent.due.is_some() {
                let handle = broker.recall_handle(&sent).unwrap_or_default();
                return broker.recall(&topic, &handle).await.map(drop);
            }
            let (position, unique_key) = (sent.stamp.position, &unique_key(number));
            let end =
                EndTransaction { position, group: PRODUCERS, unique_key, topic: None, outcome };
            broker.end_transaction(end).await
        })
    }

    /// Sometimes two requests race.
    pub(super) fn end_a_wait(&mut self) {
        let waits = self.model.accepted_waits();
        let Some(&number) = self.world.rng.choice(&waits[waits.len().saturating_sub(12)..]) else {
            return;
        };
        let is_timer = self.model.messages[number].wait.as_ref().unwrap().due.is_some();
        for _ in 0..self.world.rng.u8(1..=2) {
            let is_cancelled = is_timer || self.world.rng.u8(..4) == 0;
            let outcome = if is_cancelled { Outcome::Rollback } else { Outcome::Commit };
            let end = self.start_end(number, outcome);
            self.on_answer(end, move |model, answer, now| {
                model.note_end(number, outcome, answer, now)
            });
        }
    }

    fn lives(&mut self) -> Vec<Life> {
        let life = |name| {
            self.world.run(async |broker| Some(broker.catalog().find_topic(name)?.config.sys_flag))
        };
        TOPICS.into_iter().filter_map(life).collect()
    }

    /// Commits every transaction, and lets every timer fall due.
    pub(super) fn end_all_waits(&mut self) {
        let (lives, mut last_due) = (self.lives(), 0);
        for number in self.model.accepted_waits() {
            let tracked = &self.model.messages[number];
            let wait = tracked.wait.as_ref().unwrap();
            last_due = last_due.max(wait.due.unwrap_or(0));
            if wait.due.is_some() || !lives.contains(&tracked.life) {
                continue;
            }
            let must_be_open = wait.asked.is_empty();
            let end = self.start_end(number, Outcome::Commit);
            let answer = self.world.wait(&end);
            assert!(
                answer.is_ok() || !must_be_open,
                "half message {number} was acknowledged, and is lost"
            );
            self.model.note_end(number, Outcome::Commit, answer, self.world.now().uptime);
        }
        let left = (last_due - self.world.now().wall).max(0).cast_unsigned();
        self.world.advance(Duration::from_millis(left + 1_500));
    }

    /// After `end_all_waits` and an audit. Retention may have deleted a delivery before any client
    /// saw it, but then it has left an offset that nobody saw either.
    pub(super) fn audit_waits(&mut self) {
        for name in TOPICS {
            let Ok(topic) = self.world.run(async |broker| broker.catalog().topic(name)) else {
                continue;
            };
            for queue in 0..QUEUES {
                let key = topic.queue(queue).unwrap();
                let end = self.world.run(async |broker| broker.queue_range(key).await).unwrap().end;
                let ours = self.model.messages.iter().filter(|tracked| {
                    (tracked.life, tracked.message.queue) == (topic.config.sys_flag, queue)
                });
                let (seen, unseen): (Vec<_>, Vec<_>) =
                    ours.partition(|it| matches!(it.status, MessageStatus::Stored(..)));
                let expected = unseen
                    .iter()
                    .filter_map(|it| it.wait.as_ref())
                    .filter(|it| it.must_be_delivered());
                assert!(
                    seen.len() + expected.count() <= end.0 as usize,
                    "a timed or committed message of {name} was acknowledged, and is lost"
                );
                let timers = seen
                    .iter()
                    .filter(|it| it.wait.as_ref().is_some_and(|wait| wait.due.is_some()))
                    .count();
                (0..timers).for_each(|_| self.model.count("timers delivered"));
            }
        }
    }
}
