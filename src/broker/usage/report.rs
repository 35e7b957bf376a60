//! Gathers who uses what from all cores.

use super::Held;
use super::refusals::RefusalKey;
use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::metrics::Reading;
use crate::model::UserId;
use crate::wire::usage::{Flow, LimitUsage, RefusalCount, TenantUsage, UsageReport};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const TOPICS_PER_TURN: usize = 256;

fn add(flow: &mut Flow, reading: Reading) {
    flow.messages += reading.messages;
    flow.bytes += reading.bytes;
    flow.messages_per_second += reading.recent.per_second;
    flow.bytes_per_second += reading.byte_spans[0].per_second;
}

fn with_memory(usage: TenantUsage) -> TenantUsage {
    let TenantUsage { timers, transactions, unacknowledged, dedup_keys, .. } = usage;
    let parts = [
        (timers, Held::Timers),
        (transactions, Held::Transactions),
        (unacknowledged, Held::Unacknowledged),
        (dedup_keys, Held::DedupKeys),
    ];
    let memory = parts.iter().map(|&(count, kind)| count * kind.bytes() as u64).sum();
    TenantUsage { memory, ..usage }
}

/// Without its name, so that one that uses nothing equals the default.
fn usage_of_topic(services: &Services, cx: &Context<'_>, topic: &Topic) -> TenantUsage {
    let (id, now) = (topic.id, cx.now.uptime);
    let account = cx.usage.topics.get(&topic.name);
    let mut usage = TenantUsage {
        connections: account.map_or(0, |it| it.connections.load(Relaxed) as u64),
        timers: cx.state.timers.count_in(id) as u64,
        transactions: services.transactions.open_count_in(cx, id) as u64,
        unacknowledged: services.progress.unsettled_in(id) as u64,
        dedup_keys: cx.state.dedup.count_in(id) as u64,
        window_that_fits: cx.state.dedup.window_that_fits(cx, topic).map(|it| it.as_secs()),
        ..TenantUsage::default()
    };
    add(&mut usage.sent, cx.traffic.incoming(id, now));
    for (_, reader) in cx.traffic.readers_of(id) {
        add(&mut usage.read, reader.outgoing(now));
    }
    with_memory(usage)
}

/// The counts are those of all cores, and the flows are this core's.
fn usage_of_users(cx: &Context<'_>) -> Vec<(UserId, TenantUsage, [Reading; 2])> {
    let users = cx.usage.users.iter().map(|(&id, user)| {
        let usage = TenantUsage {
            connections: user.account.connections.load(Relaxed) as u64,
            timers: user.account.count(Held::Timers) as u64,
            transactions: user.account.count(Held::Transactions) as u64,
            ..TenantUsage::default()
        };
        (id, with_memory(usage), [&user.sent, &user.read].map(|meter| meter.read(cx.now.uptime)))
    });
    users.collect()
}

fn heaviest_first(mut all: Vec<TenantUsage>) -> Vec<TenantUsage> {
    let weight = |it: &TenantUsage| {
        let bytes_per_second = it.sent.bytes_per_second + it.read.bytes_per_second;
        // A minute of traffic is set against the memory that is held.
        it.memory + (60.0 * bytes_per_second) as u64
    };
    all.sort_by_cached_key(|it| std::cmp::Reverse((weight(it), it.refused)));
    all
}

impl Broker {
    pub async fn usage(&self) -> BrokerResult<UsageReport> {
        let mut refusals = BTreeMap::<RefusalKey, u64>::new();
        let counts = self.query_all(|_, cx| Vec::from_iter(cx.usage.refusals.counts())).await?;
        for (key, count) in counts.concat() {
            *refusals.entry(key).or_default() += count;
        }
        let shared = &self.settings().usage;
        Ok(UsageReport {
            memory_bytes: shared.memory_bytes() as u64,
            memory_used: shared.memory_used() as u64,
            limits: Held::ALL.map(|kind| self.limit_usage(kind)).into(),
            topics: heaviest_first(self.topic_usage(&refusals).await?),
            users: heaviest_first(self.user_usage(&refusals).await?),
            refusals: self.named_refusals(refusals),
        })
    }

    fn limit_usage(&self, kind: Held) -> LimitUsage {
        let (shared, max_timers) = (&self.settings().usage, self.settings().timers.max_waiting);
        let free = shared.memory_bytes().saturating_sub(shared.memory_used());
        let size = shared.count(kind) + free / kind.bytes();
        let size = max_timers.filter(|_| kind == Held::Timers).map_or(size, |most| most.min(size));
        LimitUsage { name: kind.name().into(), used: shared.count(kind) as u64, size: size as u64 }
    }

    async fn topic_usage(
        &self,
        refusals: &BTreeMap<RefusalKey, u64>,
    ) -> BrokerResult<Vec<TenantUsage>> {
        let mut refused = BTreeMap::<_, u64>::new();
        refusals.iter().for_each(|(key, count)| *refused.entry(key.1).or_default() += count);
        let (mut all, mut by_shard) = (Vec::new(), vec![Vec::new(); self.layout().shards]);
        for topic in self.all_topics().await {
            by_shard[self.owner_of(topic.id).0].push(topic);
        }
        for page in by_shard.iter().flat_map(|topics| topics.chunks(TOPICS_PER_TURN)) {
            let topics: Vec<Arc<Topic>> = page.into();
            let found = self.query(self.owner_of(page[0].id), move |services, cx| {
                Ok(Vec::from_iter(topics.iter().map(|topic| usage_of_topic(services, cx, topic))))
            });
            for (topic, usage) in page.iter().zip(found.await?) {
                let refused = refused.get(&Some(topic.id)).copied().unwrap_or(0);
                if refused > 0 || usage != TenantUsage::default() {
                    all.push(TenantUsage { name: topic.name.to_string(), refused, ..usage });
                }
            }
            self.next_turn().await;
        }
        Ok(all)
    }

    async fn user_usage(
        &self,
        refusals: &BTreeMap<RefusalKey, u64>,
    ) -> BrokerResult<Vec<TenantUsage>> {
        let mut users = BTreeMap::new();
        for (id, usage, [sent, read]) in self.query_all(|_, cx| usage_of_users(cx)).await?.concat()
        {
            let user: &mut TenantUsage = users.entry(id).or_insert(usage);
            add(&mut user.sent, sent);
            add(&mut user.read, read);
        }
        for (key, count) in refusals.iter().filter(|it| it.0.2 != UserId::NONE) {
            users.entry(key.2).or_default().refused += count;
        }
        let named = |(id, usage)| TenantUsage { name: self.name_of_user(id), ..usage };
        Ok(users.into_iter().map(named).collect())
    }

    fn name_of_user(&self, id: UserId) -> String {
        match self.settings().access.user_by_id(&self.catalog(), id) {
            Some(name) => name.to_string(),
            None if id == UserId::NONE => String::new(),
            None => format!("(deleted {id})"),
        }
    }

    /// The refusals of deleted topics are summed under no topic.
    fn named_refusals(&self, refusals: BTreeMap<RefusalKey, u64>) -> Vec<RefusalCount> {
        let mut named = BTreeMap::<_, u64>::new();
        for ((cause, topic, user), count) in refusals {
            let topic = topic.and_then(|id| Some(self.catalog().topic_by_id(id)?.name.to_string()));
            *named
                .entry((cause, topic.unwrap_or_default(), self.name_of_user(user)))
                .or_default() += count;
        }
        let row = |((cause, topic, user), count): ((super::Cause, _, _), _)| RefusalCount {
            cause: cause.name().into(),
            topic,
            user,
            count,
        };
        named.into_iter().map(row).collect()
    }
}
