//! Takes half messages, and keeps what is being decided about their transactions.

use super::checks::Checks;
use super::set_aside::is_for_set_aside;
use super::state::{HALF, Half, holder_of, immunity_of};
use crate::broker::produce::send::{OwnedSend, SendOptions};
use crate::broker::shard::Completion;
use crate::broker::usage::{Admissions, Held};
use crate::broker::{BrokerError, BrokerResult, Context, Event, Service, Services};
use crate::model::{LogPosition, TopicId, names};
use crate::store::Envelope;
use crate::wire::properties;
use crate::wire::record::{Record, sys_flag};
use std::collections::BTreeSet;
use std::time::Duration;

pub(in crate::broker) struct Transactions {
    admissions: Admissions,
    /// Transactions whose outcome is decided, and not committed yet.
    pub(super) deciding: BTreeSet<LogPosition>,
    /// Those that are set aside, and count as open again since their outcome could not be stored.
    pub(super) reopened: BTreeSet<LogPosition>,
    pub(super) checks: Checks,
    /// When to look whether the copies of those that are set aside are still there.
    pub(super) expiry_due: Duration,
}

impl Service for Transactions {
    fn start(cx: &mut Context<'_>) -> Self {
        let admissions = Admissions::start(cx, Held::Transactions, &cx.state.transactions.holdings);
        let (deciding, reopened, checks, expiry_due) = Default::default();
        let mut transactions = Self { admissions, deciding, reopened, checks, expiry_due };
        for (&position, half) in &cx.state.transactions.open {
            transactions.schedule_first_check(cx, position, half);
        }
        transactions
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match *event {
            Event::TransactionOpened(position) => {
                if let Some(half) = cx.state.transactions.open.get(&position) {
                    self.schedule_first_check(cx, position, half);
                }
            }
            // An outcome may be on its way to the log, so `deciding` stays as it is.
            Event::TransactionSetAside(position) => self.stop_checking(position),
            Event::TransactionEnded(position) => {
                self.stop_checking(position);
                self.deciding.remove(&position);
            }
            Event::UserHoldsLess(user) => {
                self.admissions.publish_user(cx, &cx.state.transactions.holdings, user)
            }
            Event::ProducerJoined(ref group) => self.checks.enqueue(group),
            Event::Trimmed(topic) if is_for_set_aside(cx, topic) => {
                for shard in cx.layout.all() {
                    cx.tell(shard, |services, _| services.transactions.expiry_due = Duration::ZERO);
                }
            }
            _ => {}
        }
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        let state = &cx.state.transactions;
        self.admissions.publish(cx, &state.holdings);
        cx.usage.set(
            Held::SetAside,
            state.set_aside.len(),
            state.set_aside.len() * Held::SetAside.bytes(),
        );
    }

    fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
        let expiry = (!cx.state.transactions.set_aside.is_empty()).then_some(self.expiry_due);
        self.checks.next_deadline().into_iter().chain(expiry).min()
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.check_due(cx);
        self.expire_set_aside(cx);
    }
}

impl Transactions {
    pub(super) fn schedule_first_check(
        &mut self,
        cx: &Context<'_>,
        position: LogPosition,
        half: &Half,
    ) {
        let immunity = half.immunity().unwrap_or(cx.settings.timers.check_backs.first_after);
        let millis = immunity.as_millis().try_into().unwrap_or(i64::MAX);
        let wall = cx.store.clock().wall_for(half.stored_at.saturating_add(millis), cx.now);
        let age = wall.saturating_sub(half.stored_at).max(0).cast_unsigned();
        let due = cx.now.uptime + immunity.saturating_sub(Duration::from_millis(age));
        self.checks.add(position, half.group.clone(), due);
    }

    fn stop_checking(&mut self, position: LogPosition) {
        self.checks.forget(position);
        self.reopened.remove(&position);
    }

    pub(super) fn undecided<'a>(
        &self,
        cx: &Context<'a>,
        position: LogPosition,
    ) -> Option<&'a Half> {
        cx.state.transactions.unsettled(position).filter(|_| !self.deciding.contains(&position))
    }

    pub fn is_open(&self, cx: &Context<'_>, position: LogPosition) -> bool {
        cx.state.transactions.open.contains_key(&position) || self.reopened.contains(&position)
    }

    pub(super) fn open_count(&self, cx: &Context<'_>) -> usize {
        cx.state.transactions.open.len() + self.reopened.len()
    }

    pub fn open_count_in(&self, cx: &Context<'_>, topic: TopicId) -> usize {
        let state = &cx.state.transactions;
        let reopened = self.reopened.iter().filter_map(|&position| state.unsettled(position));
        state.holdings.of_topic(topic) + reopened.filter(|it| it.topic == topic).count()
    }
}

/// On the connection's shard.
pub(in crate::broker) fn send_half(cx: &mut Context<'_>, send: OwnedSend) -> BrokerResult<()> {
    let text = send.request().properties;
    if SendOptions::of(text).has_delay {
        return Err(BrokerError::BadMessage("a transactional message cannot be timed".into()));
    }
    let group = properties::get(text, properties::PRODUCER_GROUP).ok_or_else(|| {
        BrokerError::BadMessage(format!(
            "a transactional message needs its producer group in the property {}",
            properties::PRODUCER_GROUP
        ))
    })?;
    names::check_group(group)?;
    immunity_of(text)?;
    send.forward(cx, store_half);
    Ok(())
}

fn store_half(services: &mut Services, cx: &mut Context<'_>, send: OwnedSend) -> BrokerResult<()> {
    let Services { transactions, sends, .. } = services;
    // A drain may have begun while the send was on its way here.
    cx.catalog.check_takes_messages(&send.topic.name)?;
    let (ticket, envelope) = (send.ticket, Envelope::new(HALF, send.topic.id));
    let record = sends.record_of(&send.topic, &send.request(), ticket)?;
    let record = Record { sys_flag: record.sys_flag | sys_flag::PREPARED, ..record };
    let group = record.property(properties::PRODUCER_GROUP).unwrap_or_default();
    let (holder, stored) =
        (holder_of(send.topic.id, ticket.user, group), &cx.state.transactions.holdings);
    transactions.admissions.admit(cx, stored, &send.topic, holder, record.encoded_len())?;
    sends.append(cx, envelope, &record, &SendOptions::of(record.properties), |sent| {
        Completion::Then(Box::new(move |services, cx, outcome| {
            services.transactions.admissions.arrived(cx, &cx.state.transactions.holdings, holder);
            cx.answer_send(ticket, sent, outcome);
        }))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;

    fn first_check_after(immunity: &str) -> Option<Duration> {
        let shard = TestShard::new(&[]);
        let pairs = [
            (properties::TRANSACTIONAL, "true"),
            (properties::PRODUCER_GROUP, "shop"),
            (properties::IMMUNITY_SECONDS, immunity),
        ];
        shard.send(&pairs).unwrap();
        shard.restart();
        assert_eq!(shard.queue_length(), 0);
        shard.broker.with_home(|services, cx| services.transactions.next_deadline(cx)).unwrap()
    }

    #[test]
    fn after_a_restart_the_first_check_comes_when_the_message_asks_or_else_by_the_setting() {
        let due = ["0", "20", "-1"].map(first_check_after);
        assert_eq!(due, [0, 20, 6].map(|seconds| Some(Duration::from_secs(seconds))));
    }
}
