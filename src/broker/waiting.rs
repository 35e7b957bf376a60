//! Lets an operator see and settle the messages that wait: timers, and transactions with no outcome.

use super::admin::lookup::StoredRecord;
use super::audit::{self, Action, Actor, Change};
use super::catalog::Topic;
use super::produce::timers::TIMER;
use super::produce::transactions::{EndTransaction, HALF, Outcome};
use super::{Broker, BrokerError, BrokerResult, Context, Services};
use crate::model::{LogPosition, TopicId, UnixMillis};
use crate::store::KeyQuery;
use crate::wire::offset_id;
use crate::wire::properties::{DUE_AT, Indexed, PRODUCER_GROUP};
use crate::wire::record::{Record, Stamp};
use crate::wire::waiting::{Cursor, MOST_SETTLED, WaitingMessage, WaitingPage, WaitingQuery};
use bytes::Bytes;
use std::sync::Arc;

/// The most records that are read for one page.
const PAGE: usize = 256;
/// A page ends once its records have this many bytes.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    Timer,
    Transaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    CancelTimer,
    EndTransaction(Outcome),
}

fn summary(bytes: &[u8]) -> Option<WaitingMessage> {
    let record = Record::decode(bytes)?;
    let (indexed, position) = (Indexed::of(record.properties), record.stamp.position);
    Some(WaitingMessage {
        position: position.0,
        id: indexed.unique_key.unwrap_or_default().into(),
        offset_id: offset_id::text(record.store_host, position),
        tag: indexed.tag.map(String::from),
        keys: indexed.keys().map(String::from).collect(),
        stored_at: record.stamp.store_time,
        due_at: record.property(DUE_AT).and_then(|due| due.parse().ok()),
        producer_group: record.property(PRODUCER_GROUP).map(String::from),
        is_set_aside: false,
    })
}

fn is_wanted(query: &WaitingQuery, message: &WaitingMessage, now: UnixMillis) -> bool {
    let has_id = |id: &String| message.id == *id || message.offset_id.eq_ignore_ascii_case(id);
    query.id.as_ref().is_none_or(has_id)
        && query.key.as_ref().is_none_or(|key| message.keys.contains(key))
        && now.saturating_sub(message.stored_at).max(0) >= query.least_age_millis
}

impl Broker {
    /// In the order of their names.
    pub async fn topics_that_wait(&self, kind: WaitKind) -> BrokerResult<Vec<Arc<str>>> {
        let ids = self.query_all(move |_, cx| match kind {
            WaitKind::Timer => Vec::from_iter(cx.state.timers.holdings().topics()),
            WaitKind::Transaction => cx.state.transactions.topics(),
        });
        let (ids, catalog) = (ids.await?.concat(), self.catalog());
        let topics = ids.into_iter().filter_map(|id| catalog.topic_by_id(id));
        let mut names: Vec<_> = topics.map(|topic| topic.name.clone()).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Timers come in the order in which they are due, and transactions oldest first. A search by key
    /// or id gives the newest first.
    pub async fn waiting_messages(
        &self,
        topic: &Topic,
        kind: WaitKind,
        query: &WaitingQuery,
    ) -> BrokerResult<WaitingPage> {
        let WaitingPage { mut messages, next } = match query.id.as_ref().or(query.key.as_ref()) {
            Some(key) => self.search_waiting(topic, kind, key, query.after).await?,
            None => self.scan_waiting(topic.id, kind, query.after).await?,
        };
        let (topic, now) = (topic.id, self.now().wall);
        messages.retain(|message| is_wanted(query, message, now));
        let keep_waiting = move |_: &mut Services, cx: &mut Context<'_>| {
            messages.retain_mut(|message| {
                let (position, transactions) =
                    (LogPosition(message.position), &cx.state.transactions);
                message.is_set_aside = transactions.is_set_aside(position);
                match kind {
                    WaitKind::Timer => message
                        .due_at
                        .is_some_and(|due| cx.state.timers.is_waiting(topic, due, position)),
                    WaitKind::Transaction => transactions.is_unsettled(position),
                }
            });
            Ok(WaitingPage { messages, next })
        };
        self.query(self.owner_of(topic), keep_waiting).await
    }

    /// `None` unless a timer or a half message of this topic, as `kind` says, starts there.
    async fn stored_wait(
        &self,
        topic: TopicId,
        kind: WaitKind,
        position: LogPosition,
    ) -> BrokerResult<Option<StoredRecord>> {
        let wanted = if kind == WaitKind::Timer { TIMER } else { HALF };
        match self.record_at(position).await {
            Err(BrokerError::NotFound(_)) => Ok(None),
            found => Ok(Some(found?).filter(|it| it.topic == topic && it.kind == wanted)),
        }
    }

    async fn search_waiting(
        &self,
        topic: &Topic,
        kind: WaitKind,
        key: &str,
        after: Option<Cursor>,
    ) -> BrokerResult<WaitingPage> {
        if let Some(position) = offset_id::position_of(key).filter(|_| after.is_none())
            && let Some(stored) = self.stored_wait(topic.id, kind, position).await?
            && let Some(message) = summary(&stored.record)
            && message.offset_id.eq_ignore_ascii_case(key)
        {
            return Ok(WaitingPage { messages: vec![message], next: None });
        }
        let query = KeyQuery {
            // Only a search in any topic finds timers and half messages.
            topic: TopicId::EVERY_SHARD,
            key: key.into(),
            stored: 0..=UnixMillis::MAX,
            max_messages: PAGE,
            max_bytes: PAGE_BYTES,
        };
        let before = after.map(|it| LogPosition(it.1));
        let found = self.read(topic.id, move |store| store.find_by_key(query, before)).await?;
        let is_ours =
            |stored: &&Bytes| Record::decode(stored).is_some_and(|it| *it.topic == *topic.name);
        let messages = found.iter().rev().filter(is_ours).filter_map(|it| summary(it)).collect();
        Ok(WaitingPage {
            messages,
            next: found.first().map(|oldest| (0, Stamp::of(oldest).position.0)),
        })
    }

    async fn scan_waiting(
        &self,
        topic: TopicId,
        kind: WaitKind,
        after: Option<Cursor>,
    ) -> BrokerResult<WaitingPage> {
        let scan = self.query(self.owner_of(topic), move |_, cx| {
            Ok(match kind {
                WaitKind::Timer => cx.state.timers.page_after(topic, after, PAGE),
                WaitKind::Transaction => cx.state.transactions.page_after(topic, after, PAGE),
            })
        });
        let ((places, next), mut bytes) = (scan.await?, 0);
        let mut page = WaitingPage { messages: Vec::new(), next };
        for place in places {
            let entry = self.read(topic, move |store| store.entry_at(LogPosition(place.1))).await?;
            let stored = entry.as_ref().and_then(StoredRecord::of);
            bytes += stored.as_ref().map_or(0, |it| it.record.len());
            page.messages.extend(stored.and_then(|it| summary(&it.record)));
            if bytes >= PAGE_BYTES {
                return Ok(WaitingPage { next: Some(place), ..page });
            }
        }
        Ok(page)
    }

    /// Returns the ids of those that it has settled. It passes over one that does not wait any more.
    pub async fn settle_waiting(
        &self,
        actor: &Actor,
        topic: &Topic,
        settlement: Settlement,
        positions: &[LogPosition],
    ) -> BrokerResult<Vec<String>> {
        if positions.len() > MOST_SETTLED {
            let cause = format!("a request settles at most {MOST_SETTLED} messages");
            return Err(BrokerError::BadParameter(cause));
        }
        let mut ids = Vec::new();
        let settle_all = async {
            for &position in positions {
                ids.extend(self.settle_one(topic, settlement, position).await?);
            }
            BrokerResult::Ok(())
        };
        let result = settle_all.await;

        let action = match settlement {
            Settlement::CancelTimer => Action::CancelTimers,
            Settlement::EndTransaction(Outcome::Commit) => Action::CommitTransactions,
            Settlement::EndTransaction(Outcome::Rollback) => Action::RollBackTransactions,
        };
        let change = Change::new(action, format_args!("Topic:{}", topic.name)).with(ids.join(" "));
        self.audit(actor, change, audit::Outcome::of(&result)).await;
        result.map(|()| ids)
    }

    async fn settle_one(
        &self,
        topic: &Topic,
        settlement: Settlement,
        position: LogPosition,
    ) -> BrokerResult<Option<String>> {
        let kind = match settlement {
            Settlement::CancelTimer => WaitKind::Timer,
            Settlement::EndTransaction(_) => WaitKind::Transaction,
        };
        let stored = self.stored_wait(topic.id, kind, position).await?;
        let Some(message) = stored.and_then(|it| summary(&it.record)) else { return Ok(None) };
        let settled = match settlement {
            Settlement::CancelTimer => {
                self.cancel_timer(topic.id, message.due_at.unwrap_or_default(), position).await
            }
            Settlement::EndTransaction(outcome) => {
                let group = message.producer_group.as_deref().unwrap_or_default();
                let (unique_key, topic) = (&*message.id, Some(&*topic.name));
                let end = EndTransaction { position, group, unique_key, topic, outcome };
                self.end_transaction(end).await
            }
        };
        match settled {
            Err(BrokerError::NotFound(_) | BrokerError::CannotRecall(_)) => Ok(None),
            settled => settled.map(|()| Some(message.id)),
        }
    }
}
