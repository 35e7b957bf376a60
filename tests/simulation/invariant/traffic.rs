//! What the clients do. Nothing here waits for an answer, so all of it overlaps.

use super::Run;
use super::model::{Life, Model};
use crate::harness::{Pending, Stored, World};
use ringmq::broker::BrokerError;
use ringmq::broker::catalog::{Group, Topic, TopicConfig};
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pull::PullRequest;
use ringmq::disk::Disk;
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

pub const DEDUPLICATED: &str = TOPICS[2];

pub const TOPIC_GONE: BrokerError = BrokerError::Refused(Refusal::NoTopic);
pub const DISK_FULL: BrokerError = BrokerError::Refused(Refusal::DiskFull);

pub type Answer = Box<dyn FnMut(&mut Model, Duration) -> bool>;

pub fn key_query(topic: &Topic, key: &str) -> KeyQuery {
    let (key, stored) = (key.into(), 0..=i64::MAX);
    KeyQuery { topic: topic.id, key, stored, max_messages: usize::MAX, max_bytes: usize::MAX }
}

impl Model {
    /// Only a topic's deletion or a troubled disk may make a request fail.
    pub fn excuse(&self, error: &BrokerError) {
        let is_of_disk =
            matches!(error, &DISK_FULL | BrokerError::NoRoom(_) | BrokerError::ReadFailed(_));
        let is_gone = matches!(error, &TOPIC_GONE | BrokerError::NoTopic(_));
        // Timers and open transactions can fill a limit this small.
        let is_of_limit = self.has_limit && matches!(error, &DISK_FULL | BrokerError::NoRoom(_));
        assert!(
            is_gone || is_of_limit || (is_of_disk && self.is_disk_troubled),
            "a request failed: {error}"
        );
    }
}

impl Run {
    pub(super) fn on_answer<T: 'static>(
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
            8 => self.damage_an_index(),
            9..=24 => self.commit_offset(&topic, queue),
            25..=38 => self.pull(&topic, queue),
            39..=44 => self.look_up(topic, queue),
            45..=54 => self.pop(topic),
            55..=68 => self.ack(),
            69..=80 => self.end_a_wait(),
            81..=90 => self.send_timed(connection, &topic, queue),
            91..=100 => self.send_half(connection, &topic, queue),
            101..=105 => self.repeat_a_send(connection),
            // These eat into the reserve, which sends cannot.
            106..=170 if self.is_disk_full => self.put_large_group(),
            106..=130 => self.send_batch(connection, &topic, queue),
            _ => self.send_one(connection, &topic, queue),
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
            // Never so far back that store times would follow.
            let millis = self.world.rng.i64(-25_000..25_000) - self.model.clock_error;
            self.model.clock_error += millis;
            let members = self.world.set.iter().flat_map(|set| &set.machines);
            let ahead = members.map(|member| member.clock_skew_millis).fold(0, i64::max);
            let now = self.world.now().wall + ahead;
            for wait in self.model.messages.iter_mut().filter_map(|it| it.wait.as_mut()) {
                wait.was_due_at_step |= wait.due.is_some_and(|due| due <= now);
            }
            self.world.step_wall_clock(millis);
            self.model.count("stepped clocks");
        }
    }

    fn damage_an_index(&mut self) {
        let (World { disk, rng, layout, .. }, model) = (&mut self.world, &mut self.model);
        let Some(name) = rng.choice(disk.list(&layout.index_dir()).unwrap()) else { return };
        disk.edit(layout.index_dir().join(name), |bytes| {
            rng.choice(bytes).into_iter().for_each(|byte| *byte ^= 4)
        });
        model.count("damaged indexes");
    }

    fn put_large_group(&mut self) {
        let value = self.world.rng.u64(..).to_string().repeat(100);
        let group = Group { group_retry_policy: value.into(), ..Group::default() };
        let put = self.world.spawn(async |broker| broker.put_group("large", |_| Ok(group)).await);
        self.on_answer(put, |model, outcome, _| {
            if let Err(error) = outcome {
                model.excuse(&error);
                model.count("changes refused with the reserve used up");
            }
        });
    }

    fn change_topic(&mut self, name: &'static str, life: Option<Life>) {
        if !self.model.topics.entry(name).or_default().begin(life) {
            return;
        }
        let change = self.world.spawn(async move |broker| match life {
            Some(sys_flag) => {
                let mut config =
                    TopicConfig { sys_flag, ..TopicConfig::with_queues(QUEUES as u32) };
                if name == DEDUPLICATED {
                    config.attributes.insert("dedup.window".into(), "3600s".into());
                }
                broker.put_topic(name, |_| Ok(config)).await
            }
            None => broker.delete_topic(name).await,
        });
        self.on_answer(change, move |model, outcome, now| {
            outcome.iter().for_each(|()| model.topics.get_mut(name).unwrap().acknowledge(now));
            if let Err(error) = outcome {
                model.excuse(&error);
                model.topics.get_mut(name).unwrap().refuse();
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
                Err(error) => {
                    register.leave_open();
                    model.excuse(&error);
                }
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
            Err(error) => {
                assert_ne!(error, DISK_FULL, "pulls go on");
                model.excuse(&error);
            }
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
            let found = found.inspect_err(|error| model.excuse(error));
            for stored in found.unwrap_or_default().into_iter().map(Stored) {
                model.observe(&stored, life, now);
                assert!(stored.property(KEYS).unwrap().contains(key));
            }
        });
    }
}
