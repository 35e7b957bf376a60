//! Sends of every type.

use super::Run;
use super::model::{MessageStatus, Model, Tracked};
use super::traffic::{DEDUPLICATED, DISK_FULL, WORDS};
use super::waits::{PRODUCERS, Wait};
use crate::harness::Message;
use ringmq::broker::catalog::Topic;
use ringmq::broker::produce::send::Sent;
use ringmq::broker::{BrokerError, ConnectionId};
use ringmq::store::Refusal;
use ringmq::wire::properties::{KEYS, TAGS, UNIQUE_KEY};
use std::ops::Range;
use std::time::Duration;

pub fn unique_key(number: usize) -> String {
    format!("key-{number}")
}

impl Model {
    fn note_ack(&mut self, numbers: Range<usize>, sent: Sent, now: Duration) {
        assert_eq!(sent.positions().count(), numbers.len());
        match &mut self.messages[numbers.start].wait {
            // A timer that is due on arrival is an ordinary message.
            Some(wait) if wait.due.is_none() || sent.due.is_some() => {
                wait.accepted = Some((sent, now))
            }
            _ => {
                for (index, position) in sent.positions().enumerate() {
                    let offset = sent.stamp.queue_offset.plus(index);
                    self.place(numbers.start + index, offset, position, now);
                }
            }
        }
    }

    fn note_refusal(&mut self, numbers: Range<usize>, error: &BrokerError) {
        if *error == DISK_FULL {
            self.count("sends refused on a full disk");
        }
        if !matches!(error, BrokerError::Refused(Refusal::TooLarge { .. })) {
            self.excuse(error);
        }
        for tracked in self.messages[numbers].iter_mut().filter(|tracked| !tracked.is_repeated) {
            assert_eq!(
                std::mem::replace(&mut tracked.status, MessageStatus::Absent),
                MessageStatus::Open
            );
        }
    }
}

impl Run {
    /// Adds a new message to the model.
    fn track(
        &mut self,
        topic: &Topic,
        queue: i64,
        batch: usize,
        wait: Option<Wait>,
    ) -> &mut Message {
        let (rng, number) = (&mut self.world.rng, self.model.messages.len());
        let padding = match rng.u8(..100) {
            0 if wait.is_none() => 70_000,
            1..=20 => rng.usize(..6000),
            _ => rng.usize(..800),
        };
        let body = format!("{number}:{}", rng.alphanumeric().to_string().repeat(padding));
        let mut message =
            Message::new(&topic.name, queue, body).with(UNIQUE_KEY, unique_key(number));
        if rng.bool() {
            message = message.with(TAGS, rng.choice(WORDS).unwrap());
        }
        if rng.u8(..4) == 0 {
            message = message.with(KEYS, [(); 2].map(|()| rng.choice(WORDS).unwrap()).join(" "));
        }
        self.model.messages.push(Tracked {
            message,
            life: topic.config.sys_flag,
            sent_at: self.world.now().wall,
            batch,
            status: MessageStatus::Open,
            wait,
            is_repeated: false,
            is_ack_asked: false,
            acked: None,
        });
        &mut self.model.messages[number].message
    }

    fn send(&mut self, connection: ConnectionId, message: &Message, numbers: Range<usize>) {
        let send = self.world.start_send_on(connection, message);
        self.on_answer(send, move |model, outcome, now| match outcome {
            Ok(sent) => model.note_ack(numbers.clone(), sent, now),
            Err(error) => model.note_refusal(numbers.clone(), &error),
        });
    }

    fn send_new(
        &mut self,
        (connection, topic, queue): (ConnectionId, &Topic, i64),
        wait: Option<Wait>,
        properties: &[(&str, &str)],
    ) {
        let number = self.model.messages.len();
        let message = self.track(topic, queue, number, wait);
        *message =
            properties.iter().fold(message.clone(), |it, (name, value)| it.with(name, value));
        let message = message.clone();
        self.send(connection, &message, number..number + 1);
    }

    /// Plain or FIFO.
    pub(super) fn send_one(&mut self, connection: ConnectionId, topic: &Topic, queue: i64) {
        let fifo = (self.world.rng.u8(..4) == 0).then_some(("__SHARDINGKEY", "customer-7"));
        self.send_new((connection, topic, queue), None, fifo.as_slice());
    }

    pub(super) fn send_timed(&mut self, connection: ConnectionId, topic: &Topic, queue: i64) {
        let delay = self.world.rng.choice([2, 50, 2_000, 30_000]).unwrap();
        let due = self.world.now().wall + self.world.rng.i64(0..delay);
        let wait = Wait { due: Some(due), ..Wait::default() };
        self.send_new(
            (connection, topic, queue),
            Some(wait),
            &[("TIMER_DELIVER_MS", &due.to_string())],
        );
    }

    pub(super) fn send_half(&mut self, connection: ConnectionId, topic: &Topic, queue: i64) {
        let properties = [("TRAN_MSG", "true"), ("PGROUP", PRODUCERS)];
        self.send_new((connection, topic, queue), Some(Wait::default()), &properties);
    }

    pub(super) fn send_batch(&mut self, connection: ConnectionId, topic: &Topic, queue: i64) {
        let first = self.model.messages.len();
        let numbers = first..first + self.world.rng.usize(1..=5);
        let items: Vec<_> =
            numbers.clone().map(|_| self.track(topic, queue, first, None).clone()).collect();
        self.send(connection, &Message::batch(&items), numbers);
    }

    /// The model allows a message one place, so the answer must name the first copy.
    pub(super) fn repeat_a_send(&mut self, connection: ConnectionId) {
        let messages = &mut self.model.messages;
        let topic = self.world.broker(connection.shard).catalog().find_topic(DEDUPLICATED).cloned();
        let life = topic.map(|topic| topic.config.sys_flag);
        let is_alone = |at: usize| {
            messages[at].batch == at && messages.get(at + 1).is_none_or(|next| next.batch != at)
        };
        let fits = |&at: &usize| {
            let Tracked { wait, status, .. } = &messages[at];
            Some(messages[at].life) == life
                && wait.is_none()
                && *status != MessageStatus::Absent
                && is_alone(at)
        };
        let Some(number) = self.world.rng.choice(Vec::from_iter((0..messages.len()).filter(fits)))
        else {
            return;
        };
        messages[number].is_repeated = true;
        let message = messages[number].message.clone();
        self.model.count("repeated sends");
        self.send(connection, &message, number..number + 1);
    }
}
