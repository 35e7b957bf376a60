//! What happens to a message that a consumer has failed: it waits as a timer on the group's retry
//! topic, or, past the limit, goes to the group's dead-letter topic.

mod back_off;
mod claim;
mod failed;
mod replay;

pub use back_off::{all_delays, back_off};
pub use failed::FailedMessage;
pub use replay::{Marking, REPLAY_POLL_INTERVAL};

use crate::broker::catalog::{Group, Topic};
use crate::broker::produce::send::{SendRequest, Ticket};
use crate::broker::produce::timers::{TIMER, timer_properties, with_running_due};
use crate::broker::{Broker, BrokerError, BrokerResult, NewEntry};
use crate::model::{LogPosition, UserId, names};
use crate::store::{EntryKind, Envelope, Origin};
use crate::wire::properties;
use crate::wire::record::Record;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

/// A consumer's report that it has failed the message at a position.
#[derive(Clone, Copy, Debug)]
pub struct SendBack<'a> {
    pub group: &'a str,
    pub position: LogPosition,
    /// Zero leaves the delay to the group's policy, and below zero gives up.
    pub delay_level: i32,
    /// The consumer's own limit, which replaces the group's.
    pub max_retries: Option<i32>,
    pub user: UserId,
}

/// Clients write "not set" as -1.
fn retry_limit(group: &Group, consumers_own: Option<i32>) -> i32 {
    consumers_own.filter(|&limit| limit >= 0).unwrap_or(group.retry_max_times)
}

impl Broker {
    /// Returns once the retry or the dead letter is stored.
    pub async fn send_back(&self, request: SendBack<'_>) -> BrokerResult<()> {
        let SendBack { position, delay_level, .. } = request;
        let group = self.group(request.group).await?;
        let stored = self.record_at(position).await?;
        // A timer or a half message has reached no consumer.
        let record = Record::decode(&stored.record).filter(|_| stored.kind == EntryKind::MESSAGE);
        let record = record.ok_or_else(|| {
            BrokerError::NotFound(format!("no delivered message starts at position {position}"))
        })?;
        if delay_level < 0 || record.reconsume_count >= retry_limit(&group, request.max_retries) {
            self.dead_letter(request.group, record).await?;
        } else {
            let levels = &self.settings().timers.levels;
            let delay = match delay_level {
                0 => back_off(&group, record.reconsume_count.try_into().unwrap_or(0), levels),
                level => levels.delay(level.unsigned_abs().into()),
            };
            self.retry_after(delay, &group, record, request.user).await?;
        }
        self.count_send_back(&group.group_name, &record);
        Ok(())
    }

    async fn retry_after(
        &self,
        delay: Duration,
        group: &Group,
        record: Record<'_>,
        user: UserId,
    ) -> BrokerResult<()> {
        self.ensure_retry_topic(group).await?;
        let topic = self.catalog().topic(&names::retry_topic(&group.group_name))?;
        let (clock, now) = self.with_context(|cx| (*cx.store.clock(), cx.now));
        let due = self.settings().timers.time_after(delay, now.wall);
        let failed = FailedMessage::new(record)?;
        let copy = failed.record_for(&topic);
        let properties = &timer_properties(copy.properties, due, user)?;
        let timer = with_running_due(Record { properties, ..copy }, due, &clock, now).to_vec();
        self.ask(self.owner_of(topic.id), move |services, cx, reply| {
            let holder = match services.timers.admit(cx, &topic, user, timer.len()) {
                Ok(holder) => holder,
                Err(error) => return reply.send(cx, Err(error)),
            };
            let timer = Record::decode(&timer).expect("the broker has encoded it");
            let entry = NewEntry::Record(Envelope::new(TIMER, topic.id), timer);
            cx.append(Origin::Retry, &[entry], move |services, cx, stored| {
                services.timers.arrived(cx, holder);
                reply.send(cx, stored.map(drop).map_err(Into::into));
            });
        })
        .await
    }

    /// `send`, for a retry topic. A client sends there itself when its send-back has failed, and
    /// when an orderly consumer gives up; the record's count is then already one higher. An
    /// error too comes with the ticket.
    pub async fn send_retry(
        &self,
        request: &SendRequest<'_>,
        max_retries: Option<i32>,
        ticket: Ticket,
    ) {
        if let Err(error) = self.route_retry(request, max_retries, ticket).await {
            // A member that has stepped down has closed the connection.
            let _ = self.with_home(|_, cx| cx.finish_send(ticket, Err(error)));
        }
    }

    async fn route_retry(
        &self,
        request: &SendRequest<'_>,
        max_retries: Option<i32>,
        ticket: Ticket,
    ) -> BrokerResult<()> {
        let name = request.topic.strip_prefix(names::RETRY_PREFIX).filter(|_| !request.is_batch);
        let Some(name) = name else { return self.send(request, ticket) };
        let group = self.group(name).await?;
        let is_dead = match request.reconsume_count.cmp(&retry_limit(&group, max_retries)) {
            // The orderly consumers of Java 4 and Go give up without raising the count.
            Ordering::Equal => self.consumes_in_order(&group, request).await?,
            order => order.is_gt(),
        };
        if !is_dead {
            self.ensure_retry_topic(&group).await?;
            return self.send(request, ticket);
        }
        let (topic, mut properties) = (self.dead_letter_topic(name).await?, String::new());
        properties::push_all_but(&mut properties, request.properties, &failed::SPENT);
        let (topic, properties) = (&*topic.name, &*properties);
        self.send(&SendRequest { topic, queue: -1, properties, ..*request }, ticket)
    }

    /// Whether the group holds a queue lock on the topic that a retry first came from.
    async fn consumes_in_order(
        &self,
        group: &Group,
        retry: &SendRequest<'_>,
    ) -> BrokerResult<bool> {
        let name = properties::get(retry.properties, properties::RETRY_TOPIC);
        let topic = name.and_then(|name| self.catalog().find_topic(name).map(|topic| topic.id));
        let (Some(topic), group) = (topic, group.group_name.clone()) else { return Ok(false) };
        self.query(self.owner_of(topic), move |services, _| {
            Ok(services.locks.has_any(topic, group))
        })
        .await
    }

    /// Created at its first use, readable, whatever `--auto-create` says.
    pub async fn dead_letter_topic(&self, group: &str) -> BrokerResult<Arc<Topic>> {
        self.ensure_topic(&names::dead_letter_topic(group), 1).await
    }

    /// Returns once a copy of the record is stored in the group's dead-letter topic.
    pub async fn dead_letter(&self, group: &str, record: Record<'_>) -> BrokerResult<()> {
        let topic = self.dead_letter_topic(group).await?;
        let envelope = Envelope::new(EntryKind::MESSAGE, topic.id);
        let failed = FailedMessage::new(record)?;
        let (sender, outcome) = futures_channel::oneshot::channel();
        self.with_home(|_, cx| {
            let entry = NewEntry::Record(envelope, failed.record_for(&topic));
            cx.append(Origin::Retry, &[entry], |_, _, stored| {
                let _ = sender.send(stored);
            });
        })?;
        outcome.await.map_err(|_| BrokerError::NotLeading)??;
        Ok(())
    }
}
