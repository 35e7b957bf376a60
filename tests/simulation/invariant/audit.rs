//! Reads everything back, in every way, and compares it with the model. No request is in flight,
//! but timers may fall due meanwhile.

use super::Run;
use super::model::{Life, MessageStatus};
use super::traffic::{GROUPS, QUEUES, TOPICS, WORDS, key_query};
use crate::harness::{Stored, World};
use ringmq::broker::catalog::Topic;
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pull::{PullRequest, PullStatus};
use ringmq::disk::Disk;
use ringmq::model::{LogPosition, QueueOffset};
use ringmq::store::{QueueKey, TimeBound};
use ringmq::wire::properties::{KEYS, TAGS};
use std::collections::BTreeSet;

impl Run {
    pub(super) fn audit(&mut self) {
        let undelivered = self.model.undelivered_timers();
        // Retention has then done what is due, so the reads below agree with one another.
        self.world.settle();
        for name in TOPICS {
            let topic = self.world.run(async |broker| broker.catalog().find_topic(name).cloned());
            let life = topic.as_ref().map(|topic| topic.config.sys_flag);
            self.model.topics.entry(name).or_default().observe(life, name);
            if let Some(topic) = topic {
                let queues = (0..QUEUES).flat_map(|queue| self.audit_queue(&topic, queue));
                let all = queues.collect();
                self.audit_keys(&topic, all);
            }
        }
        if self.model.synced_until.take().is_some() {
            self.model.take_as_synced(&undelivered);
        }
    }

    fn audit_queue(&mut self, topic: &Topic, queue: i64) -> Vec<Stored> {
        let (life, key) = (topic.config.sys_flag, topic.queue(queue).unwrap());
        let range_of = |world: &mut World| world.run(async |it| it.queue_range(key).await).unwrap();
        let (all, range) = loop {
            let end = range_of(&mut self.world).end;
            let read = (self.world.read_queue(&topic.name, queue), range_of(&mut self.world));
            if read.1.end == end {
                break read;
            }
        };
        self.audited_ends.insert(key, range.end);
        let first = range.end.0 - all.len() as u64;
        assert!(first <= range.start.0, "{range:?} holds only {all:?}");
        assert!(all.iter().map(|stored| stored.offset().0).eq(first..range.end.0));
        assert!(all.is_sorted_by_key(|stored| stored.record().stamp.store_time));

        let now = self.world.now().uptime;
        let found: Vec<_> =
            all.iter().map(|stored| self.model.observe(stored, life, now)).collect();
        self.audit_absent(life, queue, &found.iter().copied().collect(), QueueOffset(first));
        self.audit_progress(key, first, &found);
        if first > 0 {
            self.model.count("audits behind retention");
        }
        for group in GROUPS {
            let read =
                self.world.run(async |broker| broker.committed_offset(group.into(), key).await);
            let id = (life, queue, group);
            self.model.offsets.entry(id).or_default().observe(read.unwrap().0, id);
        }
        self.audit_tags(key, &all);
        self.audit_times_and_positions(key, &all);
        all
    }

    fn audit_absent(&self, life: Life, queue: i64, found: &BTreeSet<usize>, first: QueueOffset) {
        let messages = &self.model.messages;
        let batches_found: BTreeSet<_> = found.iter().map(|&at| messages[at].batch).collect();
        for (number, tracked) in messages.iter().enumerate() {
            if (tracked.life, tracked.message.queue) != (life, queue) || found.contains(&number) {
                continue;
            }
            // A group may hold the later part of a batch.
            let is_trimmed = first.0 > 0
                && found.iter().all(|&at| messages[at].batch != tracked.batch || at > number);
            assert!(
                is_trimmed || !batches_found.contains(&tracked.batch),
                "message {number} left its batch"
            );
            if let MessageStatus::Stored(offset, position, _) = tracked.status {
                assert!(
                    offset < first && self.may_have_expired(number, position),
                    "message {number} at offset {offset} was acknowledged, and is lost"
                );
            }
        }
    }

    fn may_have_expired(&self, number: usize, position: LogPosition) -> bool {
        const SEGMENT_BYTES: u64 = 64 << 10;
        let retention = self.world.config.store.retention;
        let age = self.world.now().wall - self.model.messages[number].sent_at;
        let is_far_behind = |limit| {
            let names = self.world.disk.list(&self.world.layout.log_dir()).unwrap();
            let bases = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok());
            let last_base: u64 = bases.max().unwrap();
            last_base + 2 * SEGMENT_BYTES - position.0 > limit
        };
        age >= retention.age.as_millis() as i64 || retention.bytes.is_some_and(is_far_behind)
    }

    /// Drops what retention has deleted by now, and what has come since the queue was read.
    fn still_kept(&mut self, key: QueueKey, lists: [&mut Vec<Stored>; 2]) {
        let range = self.world.run(async |broker| broker.queue_range(key).await).unwrap();
        let kept = range.start..self.audited_ends[&key];
        for list in lists {
            list.retain(|it| it.record().queue != key.queue || kept.contains(&it.offset()));
        }
    }

    fn audit_tags(&mut self, key: QueueKey, all: &[Stored]) {
        let (tag, mut found) = (self.world.rng.choice(WORDS).unwrap(), Vec::new());
        let mut request = PullRequest {
            filter: Filter::parse("", tag).unwrap(),
            max_bytes: 4000,
            ..self.world.pull_request(key, QueueOffset(0))
        };
        loop {
            let shard = request.connection.shard;
            let pulled =
                self.world.run_on(shard, async |broker| broker.pull(request.clone()).await);
            let pulled = pulled.unwrap();
            found.extend(pulled.records.into_iter().map(Stored));
            request.from = pulled.next;
            if pulled.status == PullStatus::NothingNew {
                break;
            }
        }
        let mut tagged = all.to_vec();
        tagged.retain(|stored| stored.property(TAGS) == Some(tag));
        self.still_kept(key, [&mut tagged, &mut found]);
        assert_eq!(found, tagged);
    }

    fn audit_times_and_positions(&mut self, key: QueueKey, all: &[Stored]) {
        let Some(picked) = self.world.rng.choice(all) else { return };
        let time = picked.record().stamp.store_time;
        let (lower, upper, its_time, by_position, range) = self.world.run(async |broker| {
            (
                broker.offset_at(key, TimeBound::AtOrAfter(time)).await.unwrap(),
                broker.offset_at(key, TimeBound::After(time)).await.unwrap(),
                broker.store_time(key, picked.offset()).await.unwrap(),
                broker.record_at(picked.position()).await,
                broker.queue_range(key).await.unwrap(),
            )
        });
        if range == (all[0].offset()..self.audited_ends[&key]) {
            let first_from = |time| {
                range.start.plus(all.partition_point(|old| old.record().stamp.store_time < time))
            };
            assert_eq!((lower, upper), (first_from(time), first_from(time + 1)));
            assert_eq!(its_time, Some(time));
            assert_eq!(Stored(by_position.unwrap().record), *picked);
        }
    }

    fn audit_keys(&mut self, topic: &Topic, mut keyed: Vec<Stored>) {
        let word = self.world.rng.choice(WORDS).unwrap();
        let mut query = key_query(topic, word);
        let times = [(); 2].map(|()| self.world.rng.choice(&keyed).map(|at| at.record().stamp));
        if let [Some(from), Some(to)] = times
            && from.store_time <= to.store_time
        {
            query.stored = from.store_time..=to.store_time;
        }
        keyed.retain(|stored| {
            query.stored.contains(&stored.record().stamp.store_time)
                && stored.property(KEYS).is_some_and(|keys| keys.contains(word))
        });
        keyed.sort_by_key(Stored::position);
        let found = self.world.run(async |broker| broker.find_by_key(query).await).unwrap();
        let mut found: Vec<_> = found.into_iter().map(Stored).collect();
        for key in (0..QUEUES).map(|queue| topic.queue(queue).unwrap()) {
            self.still_kept(key, [&mut keyed, &mut found]);
        }
        assert_eq!(found, keyed);
    }
}
