//! Grants, renews and ends the leases of queue locks.

use super::state::{LOCKS, LockKey, LocksEntry, first_key_of};
use crate::broker::state::encode_payload;
use crate::broker::usage::{Cause, Held};
use crate::broker::{BrokerResult, Context, Event, NewEntry, Reply, Service};
use crate::model::{QueueId, TopicId, UserId};
use crate::store::{Envelope, Origin, QueueKey};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Clients renew every 20 s, and trust a lock for 30 s.
pub const LEASE: Duration = Duration::from_secs(60);
const EXPIRIES_PER_TICK: usize = 256;

struct Lease {
    holder: Arc<str>,
    ends: Duration,
}

/// One client's request for some queues of one topic.
pub(super) struct LockRequest {
    pub topic: TopicId,
    pub group: Arc<str>,
    pub client: Arc<str>,
    pub queues: Vec<QueueId>,
}

/// What has been decided, which the log may not hold yet.
#[derive(Default)]
pub(in crate::broker) struct Locks {
    leases: BTreeMap<LockKey, Lease>,
    by_end: BTreeSet<(Duration, LockKey)>,
    /// How many locks each group holds.
    counts: BTreeMap<Arc<str>, usize>,
}

impl Service for Locks {
    fn start(cx: &mut Context<'_>) -> Self {
        let mut locks = Self::default();
        for (key, holder) in &cx.state.locks.holders {
            locks.grant(key.clone(), holder.clone(), cx.now.uptime);
        }
        locks
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        cx.usage.set(Held::Locks, self.leases.len(), self.leases.len() * Held::Locks.bytes());
    }

    fn on_event(&mut self, _: &mut Context<'_>, event: &Event) {
        if let &Event::TopicDeleted(topic) = event {
            for key in self.keys_in(topic).cloned().collect::<Vec<_>>() {
                self.free(&key);
            }
        }
    }

    fn next_deadline(&self, _: &Context<'_>) -> Option<Duration> {
        self.by_end.first().map(|first| first.0)
    }

    /// The end of a lease is logged, or each restart would give a holder that is long gone another.
    fn tick(&mut self, cx: &mut Context<'_>) {
        for _ in 0..EXPIRIES_PER_TICK {
            let ended = self.by_end.first().filter(|first| first.0 <= cx.now.uptime);
            let Some((_, key)) = ended.cloned() else { break };
            self.free(&key);
            let entry = LocksEntry { group: &key.1, holder: None, queues: vec![key.2] };
            cx.log_decision(Envelope::new(LOCKS, key.0), &encode_payload(&entry));
        }
    }
}

impl Locks {
    fn grant(&mut self, key: LockKey, holder: Arc<str>, now: Duration) {
        match self.leases.insert(key.clone(), Lease { holder, ends: now + LEASE }) {
            Some(old) => drop(self.by_end.remove(&(old.ends, key.clone()))),
            None => *self.counts.entry(key.1.clone()).or_default() += 1,
        }
        self.by_end.insert((now + LEASE, key));
    }

    fn free(&mut self, key: &LockKey) {
        if let Some(lease) = self.leases.remove(key) {
            self.by_end.remove(&(lease.ends, key.clone()));
            if let Some((group, count @ 2..)) = self.counts.remove_entry(&key.1) {
                self.counts.insert(group, count - 1);
            }
        }
    }

    fn check_room(&self, cx: &Context<'_>, group: &str) -> BrokerResult<()> {
        self.publish_usage(cx);
        let held = self.counts.get(group).copied().unwrap_or(0);
        let refusal = || {
            cx.usage
                .shared()
                .refusal(Cause::Limit, format!("group {group:?} has {held} queue locks"))
        };
        cx.usage
            .shared()
            .has_memory_for(held * Held::Locks.bytes())
            .then_some(())
            .ok_or_else(refusal)
    }

    fn keys_in(&self, topic: TopicId) -> impl Iterator<Item = &LockKey> {
        let keys = self.leases.range(first_key_of(topic)..).map(|lease| lease.0);
        keys.take_while(move |key| key.0 == topic)
    }

    pub fn has_any(&self, topic: TopicId, group: Arc<str>) -> bool {
        let queues = (topic, group.clone(), QueueId(0))..=(topic, group, QueueId(u32::MAX));
        self.leases.range(queues).next().is_some()
    }

    pub fn has_any_in(&self, topic: TopicId) -> bool {
        self.keys_in(topic).next().is_some()
    }

    pub(super) fn lock(
        &mut self,
        cx: &mut Context<'_>,
        request: LockRequest,
        reply: Reply<Vec<QueueKey>>,
    ) {
        let LockRequest { topic, group, client, queues } = request;
        if cx.check_topic_exists(topic).is_err() {
            return reply.send(cx, Ok(Vec::new()));
        }
        if let Err(error) = cx.check_log_has_room() {
            return reply.send(cx, Err(error));
        }
        let (mut held, mut gained) = (Vec::new(), Vec::new());
        let mut refusal = None;
        for queue in queues {
            let key = (topic, group.clone(), queue);
            match self.leases.get(&key) {
                Some(lease) if lease.holder == client => {}
                Some(lease) if lease.ends > cx.now.uptime => continue,
                Some(_) => gained.push(queue),
                None => {
                    refusal = refusal.or_else(|| self.check_room(cx, &group).err());
                    if refusal.is_some() {
                        continue;
                    }
                    gained.push(queue);
                }
            }
            self.grant(key, client.clone(), cx.now.uptime);
            held.push(QueueKey { topic, queue });
        }
        let answer = match refusal {
            Some(refusal) if held.is_empty() => Err(refusal),
            // An error would hide the renewals that did succeed.
            Some(refusal) => {
                cx.note_refusal(&refusal, Some(topic), UserId::NONE);
                Ok(held)
            }
            None => Ok(held),
        };
        let entry = LocksEntry { group: &group, holder: Some(&client), queues: gained };
        log_and_reply(cx, topic, &entry, reply, answer);
    }

    pub(super) fn unlock(
        &mut self,
        cx: &mut Context<'_>,
        request: LockRequest,
        reply: Reply<Vec<QueueKey>>,
    ) {
        let LockRequest { topic, group, client, mut queues } = request;
        queues.retain(|&queue| {
            let key = (topic, group.clone(), queue);
            let is_holder = self.leases.get(&key).is_some_and(|lease| lease.holder == client);
            if is_holder {
                self.free(&key);
            }
            is_holder
        });
        let freed = queues.iter().map(|&queue| QueueKey { topic, queue }).collect();
        let entry = LocksEntry { group: &group, holder: None, queues };
        log_and_reply(cx, topic, &entry, reply, Ok(freed));
    }
}

/// A renewal logs nothing, but waits too: the grant that it renews may be on its way to the log.
fn log_and_reply(
    cx: &mut Context<'_>,
    topic: TopicId,
    entry: &LocksEntry<'_>,
    reply: Reply<Vec<QueueKey>>,
    answer: BrokerResult<Vec<QueueKey>>,
) {
    let payload = (!entry.queues.is_empty()).then(|| encode_payload(entry));
    let entry = payload.as_deref().map(|it| NewEntry::Payload(Envelope::new(LOCKS, topic), it));
    cx.append(Origin::Optimistic, entry.as_slice(), |_, cx, stored| {
        reply.send(cx, stored.map_err(Into::into).and(answer))
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;
    use std::pin::pin;

    fn is_granted(shard: &TestShard, client: &str) -> bool {
        !shard
            .finish(shard.broker.lock_queues("billing", client, vec![shard.queue()]))
            .unwrap()
            .is_empty()
    }

    #[test]
    fn a_grant_is_answered_and_checkpointed_only_once_it_is_committed() {
        let shard = TestShard::new(&[]);
        let mut lock = pin!(shard.broker.lock_queues("billing", "a", vec![shard.queue()]));
        assert!(shard.poll(lock.as_mut()).is_pending());
        assert_eq!(shard.checkpointed(LOCKS), 0);

        assert_eq!(shard.finish(lock), Ok(vec![shard.queue()]));
        assert_eq!(shard.checkpointed(LOCKS), 1);
    }

    #[test]
    fn near_the_limit_only_the_group_with_many_locks_is_refused() {
        let (shard, near) = (TestShard::new(&[]), 10_000);
        // The group has one lock too many for what the others leave.
        let limit = shard.broker.settings().usage.memory_bytes();
        let held = (near as usize - 1) * Held::Locks.bytes();
        let _others =
            crate::broker::usage::Usage::leaving(&shard.broker, held + (held * limit).isqrt() / 8);
        let topic = shard.topic().id;
        let key = |queue| QueueKey { topic, queue: QueueId(queue) };
        let fill = shard.broker.with_home(|services, cx| {
            for queue in (0..near).map(QueueId) {
                services.locks.grant((topic, "large".into(), queue), "a".into(), cx.now.uptime);
            }
        });
        fill.unwrap();
        let lock = |group, queues| shard.finish(shard.broker.lock_queues(group, "a", queues));

        let refusal = lock("large", vec![key(near)]).unwrap_err().to_string();
        assert!(refusal.contains("\"large\"") && refusal.contains("queue locks"), "{refusal}");
        assert_eq!(lock("large", vec![key(0), key(near)]), Ok(vec![key(0)]));
        assert_eq!(lock("small", vec![key(0)]), Ok(vec![key(0)]));

        shard.finish(shard.broker.unlock_queues("large", "a", vec![key(0), key(1)])).unwrap();
        assert_eq!(lock("large", vec![key(near)]), Ok(vec![key(near)]));
    }

    #[test]
    fn a_restart_gives_the_holder_a_whole_lease_and_an_ended_one_stays_ended() {
        let shard = TestShard::new(&[]);
        assert!(is_granted(&shard, "a"));
        shard.advance(LEASE / 2);
        shard.restart();
        shard.advance(LEASE * 3 / 4);
        assert!(!is_granted(&shard, "b"));

        shard.advance(LEASE / 4);
        shard.restart();
        assert!(is_granted(&shard, "b"));
    }
}
