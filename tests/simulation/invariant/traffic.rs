//! What the clients do. Nothing here waits for an answer, so all of it overlaps.

use super::Run;
use super::model::{Fate, Life, Model, Tracked};
use crate::harness::{Message, Pending, Stored};
use ringmq::broker::catalog::{Topic, TopicConfig};
use ringmq::broker::filter::Filter;
use ringmq::broker::pull::PullRequest;
use ringmq::broker::{BrokerError, ConnectionId};
use ringmq::model::QueueOffset;
use ringmq::store::{KeyQuery, Refusal, TimeBound};
use ringmq::wire::properties::{KEYS, TAGS};
use std::sync::Arc;
use std::time::Duration;

pub const TOPICS: [&str; 4] = ["orders", "payments", "stock", "mail"];
pub const GROUPS: [&str; 2] = ["billing", "shipping"];
pub const QUEUES: i64 = 2;
/// The first two have one hash as tags, and the last two as keys.
pub const WORDS: [&str; 4] = ["Aa", "BB", "plumless", "buckeroo"];

const TOPIC_GONE: BrokerError = BrokerError::Refused(Refusal::NoTopic);

pub type Answer = Box<dyn FnMut(&mut Model, Duration) -> bool>;

pub fn key_query(topic: &Topic, key: &str) -> KeyQuery {
    let (key, stored) = (key.into(), 0..=i64::MAX);
    KeyQuery { topic: topic.id, key, stored, max_messages: usize::MAX, max_bytes: usize::MAX }
}

impl Run {
    fn on_answer<T: 'static>(
        &mut self,
        pending: Pending<T>,
        mut settle: impl FnMut(&mut Model, T, Duration) + 'static,
    ) {
        self.in_flight.push(Box::new(move |model, now| {
            pending.take().map(|answer| settle(model, answer, now)).is_some()
        }));
    }

    pub(super) fn act(&mut self) {
        let (connection, name) = (self.world.connect(), self.world.rng.choice(TOPICS).unwrap());
        let Some(topic) = self.world.broker(connection.shard).catalog().find_topic(name).cloned()
        else {
            self.model.last_life += 1;
            return self.change_topic(name, Some(self.model.last_life));
        };
        let queue = self.world.rng.i64(..).rem_euclid(QUEUES);
        match self.world.rng.u8(..200) {
            0 => self.change_topic(name, None),
            1..=5 => self.wait_a_little(),
            6..=7 => self.step_wall_clock(),
            8..=30 => self.commit_offset(&topic, queue),
            31..=50 => self.pull(&topic, queue),
            51..=60 => self.look_up(topic, queue),
            61..=85 => self.send(connection, &topic, queue, 5),
            _ => self.send(connection, &topic, queue, 1),
        }
    }

    fn wait_a_little(&mut self) {
        let limit = Duration::from_millis(self.world.rng.choice([30, 90, 300, 4000]).unwrap());
        self.world.run_within(limit, |world| {
            self.in_flight.retain_mut(|answer| !answer(&mut self.model, world.now().uptime));
            false
        });
    }

    fn step_wall_clock(&mut self) {
        // The audit measures a message's age by that clock.
        if self.world.config.store.retention.age > Duration::from_secs(3600) {
            let millis = self.world.rng.i64(-60_000..60_000);
            self.world.step_wall_clock(millis);
        }
    }

    fn change_topic(&mut self, name: &'static str, life: Option<Life>) {
        if !self.model.topics.entry(name).or_default().begin(life) {
            return;
        }
        let change = self.world.spawn(async move |broker| match life {
            Some(sys_flag) => {
                let config = TopicConfig { sys_flag, ..TopicConfig::with_queues(QUEUES as u32) };
                broker.put_topic(name, |_| Ok(config)).await
            }
            None => broker.delete_topic(name).await,
        });
        self.on_answer(change, move |model, outcome, now| {
            outcome.unwrap();
            model.topics.get_mut(name).unwrap().acknowledge(now);
        });
    }

    fn send(&mut self, connection: ConnectionId, topic: &Topic, queue: i64, most: usize) {
        let (rng, first) = (&mut self.world.rng, self.model.messages.len());
        let count = rng.usize(1..=most);
        let new_message = |number: usize| {
            let padding = match rng.u8(..100) {
                0 => 70_000,
                1..=10 => rng.usize(..6000),
                _ => rng.usize(..800),
            };
            let body = format!("{number}:{}", rng.alphanumeric().to_string().repeat(padding));
            let mut message = Message::new(&topic.name, queue, body);
            if rng.bool() {
                message = message.with(TAGS, rng.choice(WORDS).unwrap());
            }
            if rng.u8(..4) == 0 {
                message =
                    message.with(KEYS, [(); 2].map(|()| rng.choice(WORDS).unwrap()).join(" "));
            }
            message
        };
        let messages: Vec<_> = (first..first + count).map(new_message).collect();
        let whole = if most > 1 { Message::batch(&messages) } else { messages[0].clone() };
        let (life, sent_at) = (topic.config.sys_flag, self.world.now().wall);
        let track = |message| Tracked { message, life, sent_at, batch: first, fate: Fate::Open };
        self.model.messages.extend(messages.into_iter().map(track));
        let send = self.world.start_send_on(connection, &whole);
        self.on_answer(send, move |model, outcome, now| match outcome {
            Ok(sent) => {
                assert_eq!(sent.positions().count(), count);
                for (index, position) in sent.positions().enumerate() {
                    model.place(first + index, sent.stamp.queue_offset.plus(index), position, now);
                }
            }
            Err(error) => {
                let is_too_large = matches!(error, BrokerError::Refused(Refusal::TooLarge { .. }));
                assert!(error == TOPIC_GONE || is_too_large, "a send failed: {error}");
                for tracked in &mut model.messages[first..][..count] {
                    assert_eq!(std::mem::replace(&mut tracked.fate, Fate::Absent), Fate::Open);
                }
            }
        });
    }

    fn commit_offset(&mut self, topic: &Topic, queue: i64) {
        let (group, key) = (self.world.rng.choice(GROUPS).unwrap(), topic.queue(queue).unwrap());
        let (id, offset) =
            ((topic.config.sys_flag, queue, group), QueueOffset(self.world.rng.u64(..20)));
        if !self.model.offsets.entry(id).or_default().begin(Some(offset)) {
            return;
        }
        let commit = self
            .world
            .spawn(async move |broker| broker.commit_offset(group.into(), key, offset).await);
        self.on_answer(commit, move |model, outcome, now| {
            let register = model.offsets.get_mut(&id).unwrap();
            match outcome {
                Ok(()) => register.acknowledge(now),
                Err(TOPIC_GONE) => register.refuse(),
                Err(error) => panic!("a commit failed: {error}"),
            }
        });
    }

    /// A consumer that is shown a message may rely on it as much as its producer.
    fn pull(&mut self, topic: &Topic, queue: i64) {
        let (key, life, rng) =
            (topic.queue(queue).unwrap(), topic.config.sys_flag, &mut self.world.rng);
        let (behind, max_messages) = (rng.choice([0, 0, 3, 30, 1000]).unwrap(), rng.usize(1..20));
        let (tag, hold) = (rng.choice(["*", "*", "Aa"]).unwrap(), rng.u64(..2000));
        let request = PullRequest {
            max_messages,
            filter: Filter::parse("", tag).unwrap(),
            hold: Duration::from_millis(hold),
            ..self.world.pull_request(key, QueueOffset(0))
        };
        let pull = self.world.spawn_on(request.connection.shard, async move |broker| {
            let range = broker.queue_range(key).await?;
            let from = QueueOffset(range.end.0.saturating_sub(behind)).max(range.start);
            broker.pull(PullRequest { from, ..request }).await.map(|pulled| (from, pulled))
        });
        self.on_answer(pull, move |model, outcome, now| match outcome {
            Ok((from, pulled)) => {
                assert!(pulled.records.len() <= max_messages);
                for (index, stored) in pulled.records.into_iter().map(Stored).enumerate() {
                    model.observe(&stored, life, now);
                    match tag {
                        "*" => assert_eq!(stored.offset(), from.plus(index)),
                        _ => assert_eq!(stored.property(TAGS), Some(tag)),
                    }
                }
            }
            Err(error) => assert_eq!(error, TOPIC_GONE),
        });
    }

    fn look_up(&mut self, topic: Arc<Topic>, queue: i64) {
        let (life, key) = (topic.config.sys_flag, self.world.rng.choice(WORDS).unwrap());
        let time = self.world.now().wall - self.world.rng.i64(0..30_000);
        let lookups = self.world.spawn(async move |broker| {
            broker.offset_at(topic.queue(queue)?, TimeBound::AtOrAfter(time)).await?;
            broker.find_by_key(KeyQuery { max_messages: 8, ..key_query(&topic, key) }).await
        });
        self.on_answer(lookups, move |model, found, now| {
            for stored in found.unwrap().into_iter().map(Stored) {
                model.observe(&stored, life, now);
                assert!(stored.property(KEYS).unwrap().contains(key));
            }
        });
    }
}
