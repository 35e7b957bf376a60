//! Queue locks, which give an orderly consumer a queue to itself within its group.
//!
//! A change of holder is logged before it is answered; a renewal is not. So a restart cannot know
//! how much of a lease is left, and gives each holder a whole one.

use crate::broker::apply::kinds;
use crate::broker::membership::ClientKey;
use crate::broker::shard::NewEntry;
use crate::broker::{Broker, BrokerError, BrokerResult, Reply, Shard};
use crate::model::{QueueId, TopicId, names};
use crate::store::{Envelope, Origin, QueueKey, Snapshot};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Clients renew every 20 s, and trust a lock for 30 s.
pub const LEASE: Duration = Duration::from_secs(60);
const LOCKS_PER_SHARD: usize = 200_000;
const QUEUES_PER_STEP: usize = 1024;
const EXPIRIES_PER_TICK: usize = 256;

type LockKey = (TopicId, Arc<str>, QueueId);

#[derive(Serialize, Deserialize)]
struct LocksEntry<'a> {
    group: &'a str,
    /// `None` frees the queues.
    holder: Option<&'a str>,
    queues: Vec<QueueId>,
}

fn encode(group: &str, holder: Option<&str>, queues: &[QueueId]) -> Vec<u8> {
    postcard::to_stdvec(&LocksEntry { group, holder, queues: queues.to_vec() })
        .expect("text and numbers always encode")
}

struct Lease {
    holder: Arc<str>,
    ends: Duration,
}

#[derive(Default)]
pub(in crate::broker) struct Locks {
    /// A checkpoint takes a copy, which shares its nodes.
    logged: OrdMap<LockKey, Arc<str>>,
    /// What has been decided, which the log may not hold yet.
    leases: BTreeMap<LockKey, Lease>,
    by_end: BTreeSet<(Duration, LockKey)>,
}

impl Locks {
    fn grant(&mut self, key: LockKey, holder: Arc<str>, now: Duration) {
        self.free(&key);
        self.by_end.insert((now + LEASE, key.clone()));
        self.leases.insert(key, Lease { holder, ends: now + LEASE });
    }

    fn free(&mut self, key: &LockKey) {
        if let Some(lease) = self.leases.remove(key) {
            self.by_end.remove(&(lease.ends, key.clone()));
        }
    }

    pub(in crate::broker) fn has_any(&self, topic: TopicId, group: Arc<str>) -> bool {
        let queues = (topic, group.clone(), QueueId(0))..=(topic, group, QueueId(u32::MAX));
        self.leases.range(queues).next().is_some()
    }

    pub(in crate::broker) fn has_any_in(&self, topic: TopicId) -> bool {
        let first = self.leases.range((topic, Arc::<str>::default(), QueueId(0))..).next();
        first.is_some_and(|(key, _)| key.0 == topic)
    }

    pub(in crate::broker) fn remove_topic(&mut self, topic: TopicId) {
        let first = (topic, Arc::<str>::default(), QueueId(0));
        let logged = self.logged.range(first.clone()..).map(|lock| lock.0);
        let leased = self.leases.range(first..).map(|lock| lock.0);
        let is_ours = |key: &&LockKey| key.0 == topic;
        let keys = logged.take_while(is_ours).chain(leased.take_while(is_ours));
        for key in keys.cloned().collect::<Vec<_>>() {
            self.logged.remove(&key);
            self.free(&key);
        }
    }

    pub(in crate::broker) fn next_deadline(&self) -> Option<Duration> {
        self.by_end.first().map(|first| first.0)
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let all = self.logged.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|((topic, group, queue), holder)| {
                let payload = encode(group, Some(holder), &[*queue]);
                out.put(Envelope::new(kinds::LOCKS, *topic), &payload)
            })
        })
    }
}

/// One client's wish for some queues of one topic.
struct Claim {
    topic: TopicId,
    group: Arc<str>,
    client: Arc<str>,
    queues: Vec<QueueId>,
}

impl Shard {
    pub(in crate::broker) fn apply_locks(&mut self, topic: TopicId, payload: &[u8]) -> Option<()> {
        let entry: LocksEntry<'_> = postcard::from_bytes(payload).ok()?;
        let (group, holder) = (Arc::<str>::from(entry.group), entry.holder.map(Arc::<str>::from));
        for queue in entry.queues {
            let key = (topic, group.clone(), queue);
            match &holder {
                Some(holder) if self.is_replaying => {
                    self.locks.grant(key.clone(), holder.clone(), self.now.uptime)
                }
                None if self.is_replaying => self.locks.free(&key),
                _ => {}
            }
            match &holder {
                Some(holder) => self.locks.logged.insert(key, holder.clone()),
                None => self.locks.logged.remove(&key),
            };
        }
        Some(())
    }

    fn lock(&mut self, claim: Claim, reply: Reply<Vec<QueueKey>>) {
        let Claim { topic, group, client, queues } = claim;
        if self.check_topic_exists(topic).is_err() {
            return reply.send(self, Ok(Vec::new()));
        }
        if let Err(error) = self.check_log_has_room() {
            return reply.send(self, Err(error));
        }
        let (mut held, mut gained) = (Vec::new(), Vec::new());
        let mut refusal = None;
        for queue in queues {
            let key = (topic, group.clone(), queue);
            match self.locks.leases.get(&key) {
                Some(lease) if lease.holder == client => {}
                Some(lease) if lease.ends > self.now.uptime => continue,
                None if self.locks.leases.len() >= LOCKS_PER_SHARD => {
                    let what = "queue locks on one core";
                    refusal = Some(BrokerError::Limit { what, limit: LOCKS_PER_SHARD });
                    continue;
                }
                _ => gained.push(queue),
            }
            self.locks.grant(key, client.clone(), self.now.uptime);
            held.push(QueueKey { topic, queue });
        }
        // An error would hide the renewals that did succeed.
        let answer = refusal.filter(|_| held.is_empty()).map_or(Ok(held), Err);
        // A renewal waits too: the grant that it renews may still be on its way to the log.
        self.log_holder(topic, &group, Some(&client), &gained, |shard, stored| {
            reply.send(shard, stored.and(answer))
        });
    }

    fn unlock(&mut self, claim: Claim, reply: Reply<Vec<QueueKey>>) {
        let Claim { topic, group, client, mut queues } = claim;
        queues.retain(|&queue| {
            let key = (topic, group.clone(), queue);
            let is_holder = self.locks.leases.get(&key).is_some_and(|lease| lease.holder == client);
            if is_holder {
                self.locks.free(&key);
            }
            is_holder
        });
        let freed = queues.iter().map(|&queue| QueueKey { topic, queue }).collect();
        self.log_holder(topic, &group, None, &queues, |shard, stored| {
            reply.send(shard, stored.and(Ok(freed)))
        });
    }

    fn log_holder(
        &mut self,
        topic: TopicId,
        group: &str,
        holder: Option<&str>,
        queues: &[QueueId],
        then: impl FnOnce(&mut Self, BrokerResult<()>) + Send + 'static,
    ) {
        let payload = encode(group, holder, queues);
        let entry = [NewEntry::Payload(Envelope::new(kinds::LOCKS, topic), &payload)];
        let entries = if queues.is_empty() { &[][..] } else { &entry };
        self.append(Origin::Optimistic, None, entries, |shard, outcome| {
            then(shard, outcome.map(drop).map_err(Into::into))
        });
    }

    /// Logged, or each restart would give a holder that is long gone another lease.
    pub(in crate::broker) fn expire_locks(&mut self) {
        for _ in 0..EXPIRIES_PER_TICK {
            let ended = self.locks.by_end.first().filter(|first| first.0 <= self.now.uptime);
            let Some((_, key)) = ended.cloned() else { break };
            self.locks.free(&key);
            self.log_holder(key.0, &key.1, None, &[key.2], |_, _| {});
        }
    }
}

impl Broker {
    /// Takes or renews the locks, and returns those of them that the client now holds.
    pub async fn lock_queues(
        &self,
        group: &str,
        client_id: &str,
        queues: Vec<QueueKey>,
    ) -> BrokerResult<Vec<QueueKey>> {
        self.claim(group, client_id, queues, Shard::lock).await
    }

    /// Frees those of the queues that the client holds, and returns them.
    pub async fn unlock_queues(
        &self,
        group: &str,
        client_id: &str,
        queues: Vec<QueueKey>,
    ) -> BrokerResult<Vec<QueueKey>> {
        self.claim(group, client_id, queues, Shard::unlock).await
    }

    async fn claim(
        &self,
        group: &str,
        client_id: &str,
        mut queues: Vec<QueueKey>,
        act: fn(&mut Shard, Claim, Reply<Vec<QueueKey>>),
    ) -> BrokerResult<Vec<QueueKey>> {
        names::check_group(group)?;
        ClientKey::from_text(client_id).check()?;
        queues.sort_unstable();
        queues.dedup();
        let (group, client) = (Arc::<str>::from(group), Arc::<str>::from(client_id));
        let mut done = Vec::new();
        for step in queues.chunks(QUEUES_PER_STEP) {
            let ask = |keys: &[QueueKey]| {
                let (topic, queues) = (keys[0].topic, keys.iter().map(|key| key.queue).collect());
                let claim = Claim { topic, group: group.clone(), client: client.clone(), queues };
                self.ask(self.owner_of(topic), move |shard, reply| act(shard, claim, reply))
            };
            for answer in step.chunk_by(|a, b| a.topic == b.topic).map(ask).collect::<Vec<_>>() {
                done.extend(answer.await?);
            }
        }
        Ok(done)
    }
}
