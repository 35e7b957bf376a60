//! The two ends of a transaction: commit and rollback.

use super::Half;
use super::sender::without_sender;
use crate::broker::apply::kinds;
use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult, NewEntry, Reply, Shard};
use crate::model::{KeyDigest, LogPosition, ShardId, TopicId};
use crate::store::{Entry, EntryKind, Envelope, Origin, Refusal};
use crate::wire::record::{Record, sys_flag};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Commit,
    Rollback,
}

#[derive(Clone, Copy, Debug)]
pub struct EndTransaction<'a> {
    /// Of the half message.
    pub position: LogPosition,
    pub group: &'a str,
    pub unique_key: &'a str,
    /// Only says which shard to ask first: clients leave it out, or leave out its namespace.
    pub topic: Option<&'a str>,
    pub outcome: Outcome,
}

#[derive(Clone)]
struct Claim {
    position: LogPosition,
    group: Arc<str>,
    unique_key: KeyDigest,
    outcome: Outcome,
}

fn settling(kind: EntryKind, topic: TopicId, half: LogPosition) -> Envelope {
    Envelope { kind, topic, settles: Some(half) }
}

fn already_ended(position: LogPosition) -> BrokerError {
    BrokerError::NotFound(format!("no transaction is open at position {position}"))
}

impl Shard {
    /// Answers whether the transaction is this shard's.
    fn end_transaction(&mut self, claim: Claim, reply: Reply<bool>) {
        let position = claim.position;
        let Some(&Half { topic, ref group, unique_key, .. }) =
            self.transactions.undecided(position)
        else {
            return reply.send(self, Ok(false));
        };
        if *group != claim.group || unique_key != claim.unique_key {
            let what = if unique_key == claim.unique_key { "producer group" } else { "unique key" };
            let cause = format!("the half message at position {position} has another {what}");
            return reply.send(self, Err(BrokerError::BadParameter(cause)));
        }
        // A commit copies the message, which the space kept for the broker's own changes is not for.
        if claim.outcome == Outcome::Commit && self.store.is_disk_full() {
            self.reopen_if_set_aside(position);
            return reply.send(self, Err(Refusal::DiskFull.into()));
        }
        self.transactions.deciding.insert(position);
        if claim.outcome == Outcome::Rollback {
            let entry = NewEntry::Payload(settling(kinds::ROLLBACK, topic, position), &[]);
            return self.log_outcome(position, entry, reply);
        }
        self.read_half(position, move |shard, half| {
            match half.and_then(|half| Ok((half, shard.topic_of_half(position)?))) {
                Ok((half, topic)) => shard.commit(&topic, position, &half, reply),
                Err(error) => {
                    shard.transactions.deciding.remove(&position);
                    reply.send(shard, Err(error));
                }
            }
        });
    }

    fn topic_of_half(&self, position: LogPosition) -> BrokerResult<Arc<Topic>> {
        let half = self.transactions.unsettled(position);
        let topic = half.and_then(|half| self.catalog.topic_by_id(half.topic));
        topic.cloned().ok_or_else(|| already_ended(position))
    }

    pub(super) fn read_half(
        &mut self,
        position: LogPosition,
        then: impl FnOnce(&mut Self, BrokerResult<Record<'_>>) + Send + 'static,
    ) {
        self.read(self.store.entry_at(position), move |shard, entry| match entry {
            Ok(entry) => {
                let record = entry.as_deref().and_then(Entry::first).and_then(|it| it.record());
                let lost = || format!("the half message at position {position} cannot be read");
                then(shard, record.ok_or_else(|| BrokerError::ReadFailed(lost())));
            }
            Err(error) => then(shard, Err(error)),
        });
    }

    fn commit(
        &mut self,
        topic: &Topic,
        position: LogPosition,
        half: &Record<'_>,
        reply: Reply<bool>,
    ) {
        let properties = without_sender(half.properties);
        let message = Record {
            properties: &properties,
            // The topic may have lost queues since the half message came.
            queue: topic.readable_queue(half.queue),
            sys_flag: half.sys_flag & !sys_flag::TRANSACTION_MASK | sys_flag::COMMIT,
            half_position: position,
            ..*half
        };
        let entry = NewEntry::Record(settling(EntryKind::MESSAGE, topic.id, position), message);
        self.log_outcome(position, entry, reply);
    }

    /// If the append is refused, the transaction is open and a later check settles it.
    fn log_outcome(&mut self, position: LogPosition, entry: NewEntry<'_>, reply: Reply<bool>) {
        self.append(Origin::Broker, None, &[entry], move |shard, stored| {
            shard.transactions.deciding.remove(&position);
            if stored.is_err() {
                shard.reopen_if_set_aside(position);
            }
            reply.send(shard, stored.map(|_| true).map_err(Into::into));
        });
    }
}

impl Broker {
    pub async fn topic_of_transaction(&self, position: LogPosition) -> BrokerResult<TopicId> {
        let find = move |shard: &mut Shard| Some(shard.transactions.unsettled(position)?.topic);
        let found = self.query_all(find).await?.into_iter().flatten().next();
        found.ok_or_else(|| already_ended(position))
    }

    /// Returns once the outcome is stored. Any later outcome for it gets `NotFound`.
    pub async fn end_transaction(&self, request: EndTransaction<'_>) -> BrokerResult<()> {
        let EndTransaction { position, outcome, .. } = request;
        let (group, unique_key) = (request.group.into(), KeyDigest::of(request.unique_key));
        let claim = Claim { position, group, unique_key, outcome };
        let ask = |shard| {
            let claim = claim.clone();
            self.ask(shard, |shard, reply| shard.end_transaction(claim, reply))
        };
        let topic = request.topic.and_then(|name| Some(self.catalog().find_topic(name)?.id));
        let likely = topic.map(|topic| self.owner_of(topic));
        if let Some(shard) = likely
            && ask(shard).await?
        {
            return Ok(());
        }
        let others = (0..self.shard_count()).map(ShardId).filter(|&shard| Some(shard) != likely);
        for answer in others.map(ask).collect::<Vec<_>>() {
            if answer.await? {
                return Ok(());
            }
        }
        Err(already_ended(position))
    }
}
