//! The two ends of a transaction: commit and rollback.

use super::sender::without_sender;
use super::service::Transactions;
use super::state::{Half, ROLLBACK};
use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, NewEntry, Reply, Services};
use crate::model::{KeyDigest, LogPosition, TopicId};
use crate::store::{Entry, EntryKind, Envelope, Origin, Refusal, Room};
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
struct EndRequest {
    position: LogPosition,
    group: Arc<str>,
    unique_key: KeyDigest,
    outcome: Outcome,
}

pub(super) fn settling(kind: EntryKind, topic: TopicId, half: LogPosition) -> Envelope {
    Envelope { kind, topic, settles: Some(half) }
}

fn already_ended(position: LogPosition) -> BrokerError {
    BrokerError::NotFound(format!("no transaction is open at position {position}"))
}

impl Transactions {
    /// Answers whether the transaction is this shard's.
    fn end_transaction(&mut self, cx: &mut Context<'_>, asked: EndRequest, reply: Reply<bool>) {
        let position = asked.position;
        let Some(&Half { topic, ref group, unique_key, .. }) = self.undecided(cx, position) else {
            return reply.send(cx, Ok(false));
        };
        if *group != asked.group || unique_key != asked.unique_key {
            let what = if unique_key == asked.unique_key { "producer group" } else { "unique key" };
            let cause = format!("the half message at position {position} has another {what}");
            return reply.send(cx, Err(BrokerError::BadParameter(cause)));
        }
        // A commit copies the message, and the last of the reserve is not for that.
        if asked.outcome == Outcome::Commit && cx.store.room() == Room::NoReleases {
            self.reopen_if_set_aside(cx, position);
            return reply.send(cx, Err(Refusal::DiskFull.into()));
        }
        self.deciding.insert(position);
        if asked.outcome == Outcome::Rollback {
            let entry = NewEntry::Payload(settling(ROLLBACK, topic, position), &[]);
            return self.log_outcome(cx, position, entry, reply);
        }
        self.read_half(cx, position, move |services, cx, half| {
            match half
                .and_then(|half| Ok((half, services.transactions.topic_of_half(cx, position)?)))
            {
                Ok((half, topic)) => {
                    services.transactions.commit(cx, &topic, position, &half, reply)
                }
                Err(error) => {
                    services.transactions.deciding.remove(&position);
                    reply.send(cx, Err(error));
                }
            }
        });
    }

    fn topic_of_half(&self, cx: &Context<'_>, position: LogPosition) -> BrokerResult<Arc<Topic>> {
        let half = cx.state.transactions.unsettled(position);
        let topic = half.and_then(|half| cx.catalog.topic_by_id(half.topic));
        topic.cloned().ok_or_else(|| already_ended(position))
    }

    pub(super) fn read_half(
        &mut self,
        cx: &mut Context<'_>,
        position: LogPosition,
        then: impl FnOnce(&mut Services, &mut Context<'_>, BrokerResult<Record<'_>>) + Send + 'static,
    ) {
        cx.read(cx.store.entry_at(position), move |services, cx, entry| match entry {
            Ok(entry) => {
                let record = entry.as_deref().and_then(Entry::first).and_then(|it| it.record());
                let lost = || format!("the half message at position {position} cannot be read");
                then(services, cx, record.ok_or_else(|| BrokerError::ReadFailed(lost())));
            }
            Err(error) => then(services, cx, Err(error)),
        });
    }

    fn commit(
        &mut self,
        cx: &mut Context<'_>,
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
        self.log_outcome(cx, position, entry, reply);
    }

    /// If the append is refused, the transaction is open and a later check settles it.
    fn log_outcome(
        &mut self,
        cx: &mut Context<'_>,
        position: LogPosition,
        entry: NewEntry<'_>,
        reply: Reply<bool>,
    ) {
        cx.append(Origin::Broker, &[entry], move |services, cx, stored| {
            services.transactions.deciding.remove(&position);
            if stored.is_err() {
                services.transactions.reopen_if_set_aside(cx, position);
            }
            reply.send(cx, stored.map(|_| true).map_err(Into::into));
        });
    }
}

impl Broker {
    pub async fn topic_of_transaction(&self, position: LogPosition) -> BrokerResult<TopicId> {
        let find = move |_: &mut Services, cx: &mut Context<'_>| {
            Some(cx.state.transactions.unsettled(position)?.topic)
        };
        let found = self.query_all(find).await?.into_iter().flatten().next();
        found.ok_or_else(|| already_ended(position))
    }

    /// Returns once the outcome is stored. Any later outcome for it gets `NotFound`.
    pub async fn end_transaction(&self, request: EndTransaction<'_>) -> BrokerResult<()> {
        let EndTransaction { position, outcome, .. } = request;
        let (group, unique_key) = (request.group.into(), KeyDigest::of(request.unique_key));
        let asked = EndRequest { position, group, unique_key, outcome };
        let ask = |to| {
            let asked = asked.clone();
            self.ask(to, |services, cx, reply| {
                services.transactions.end_transaction(cx, asked, reply)
            })
        };
        let topic = request.topic.and_then(|name| Some(self.catalog().find_topic(name)?.id));
        let likely = topic.map(|topic| self.owner_of(topic));
        if let Some(shard) = likely
            && ask(shard).await?
        {
            return Ok(());
        }
        let others = self.layout().all().filter(|&shard| Some(shard) != likely);
        for answer in others.map(ask).collect::<Vec<_>>() {
            if answer.await? {
                return Ok(());
            }
        }
        Err(already_ended(position))
    }
}
