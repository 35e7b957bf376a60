//! What has become of a stored message in each group.

use super::search::Trace;
use crate::broker::consume::filter::Filter;
use crate::broker::consume::pop::Unacknowledged;
use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerResult, Shard};
use crate::model::{QueueOffset, names};
use crate::store::{EntryKind, QueueKey};
use crate::wire::inspection::{DeliveryState, DeliveryStatus};
use crate::wire::offset_id;
use crate::wire::properties::{ORIGIN_MESSAGE_ID, RETRY_TOPIC};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Where a group stands, seen from one message.
enum Place {
    /// Behind this many others that the group has not been given.
    Ahead(u64),
    /// The group has no offset in the queue, and pulls nothing from it.
    NotStarted,
    Pulled,
    Popped(Unacknowledged),
    /// Pops have passed it, and not delivered it yet.
    HeldBack,
    Acknowledged,
    Committed,
}

impl Shard {
    fn place(&self, group: &Arc<str>, key: QueueKey, offset: QueueOffset) -> Place {
        let start = self.store.range(key).start;
        let ahead_of = |next: QueueOffset| Place::Ahead(offset.0.saturating_sub(next.max(start).0));
        if let Some(popped) = self.pops.queue(group, key) {
            return match popped.unacknowledged(offset, self.now.uptime) {
                Some(flight) => Place::Popped(flight),
                None if popped.is_held_back(offset) => Place::HeldBack,
                None if offset < popped.next() => Place::Acknowledged,
                None => ahead_of(popped.next()),
            };
        }
        match (self.offsets.get(group, key), self.pulled(group, key)) {
            (Some(committed), _) if offset < committed => Place::Committed,
            (_, Some(pulled)) if offset < pulled => Place::Pulled,
            (committed, pulled) => committed.max(pulled).map_or(Place::NotStarted, ahead_of),
        }
    }
}

fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Whether `copy` is a retry or a dead letter of `subject`, and not of another of `traces`.
fn is_copy_of(copy: &Trace, subject: &Trace, traces: &[Trace]) -> bool {
    let record = copy.record();
    let is_origin = |trace: &Trace| {
        let id = offset_id::text(trace.record().store_host, trace.position);
        record.property(ORIGIN_MESSAGE_ID) == Some(&id)
    };
    let is_of_its_topic =
        record.property(RETRY_TOPIC).is_none_or(|name| *name == *subject.topic.name);
    copy.group().is_some()
        && copy.position >= subject.position
        && (subject.is_copy()
            || is_origin(subject)
            || (is_of_its_topic && !traces.iter().any(is_origin)))
}

impl Broker {
    pub(super) async fn fates(
        &self,
        subject: &Trace,
        traces: &[Trace],
    ) -> BrokerResult<Vec<DeliveryStatus>> {
        let copies: Vec<_> = traces.iter().filter(|it| is_copy_of(it, subject, traces)).collect();
        let mut groups = self.groups_reading(subject).await?;
        groups.extend(copies.iter().filter_map(|copy| copy.group().map(Arc::from)));
        let mut fates = Vec::new();
        for group in groups {
            // A timer that has ended is followed by its release.
            let is_theirs = |copy: &&&Trace| {
                copy.group() == Some(&group) && (copy.kind == EntryKind::MESSAGE || copy.is_open)
            };
            fates.push(match copies.iter().rfind(is_theirs) {
                Some(latest) => self.fate_of_copy(&group, latest).await?,
                None => self.first_fate(&group, subject).await?,
            });
            self.next_turn().await;
        }
        Ok(fates)
    }

    async fn groups_reading(&self, message: &Trace) -> BrokerResult<BTreeSet<Arc<str>>> {
        let topic = message.topic.id;
        let question = move |shard: &mut Shard| -> BrokerResult<BTreeSet<_>> {
            let readers = shard.traffic.readers_of(topic).map(|reader| reader.0);
            Ok(shard.offsets.groups_of(topic).chain(readers).cloned().collect())
        };
        let mut groups = self.query(self.owner_of(topic), question).await?;
        let catalog = self.catalog();
        groups.extend(catalog.subscribers(&message.topic.name).cloned());
        // The tools only look.
        groups.retain(|group| !names::TOOL_GROUPS.contains(&&**group));
        groups.retain(|group| catalog.find_group(group).is_some());
        Ok(groups)
    }

    /// Also gives the filter of the group's latest read.
    async fn place(&self, group: &Arc<str>, message: &Trace) -> BrokerResult<(Place, Filter)> {
        let (record, group) = (message.record(), group.clone());
        let key = QueueKey { topic: message.topic.id, queue: record.queue };
        let offset = record.stamp.queue_offset;
        self.query(self.owner_of(key.topic), move |shard| {
            let filter = shard.traffic.reader(key.topic, &group).map(|it| it.filter.clone());
            Ok((shard.place(&group, key, offset), filter.unwrap_or_default()))
        })
        .await
    }

    /// For a group that has sent back no copy.
    async fn first_fate(&self, group: &Arc<str>, message: &Trace) -> BrokerResult<DeliveryStatus> {
        let (place, last_filter) = self.place(group, message).await?;
        let subscription = self
            .catalog()
            .subscriptions(group)
            .and_then(|all| all.get(&*message.topic.name).cloned());
        let (filter, named) = match subscription {
            Some(known) => (
                self.filter(&known.kind, &known.expression)?,
                format!(" `{:.200}`", known.expression),
            ),
            None => (last_filter, String::new()),
        };
        let members = self.members(Role::Consumer, group).await?;
        let is_broadcast = members.iter().any(|it| it.consuming.message_model == "BROADCASTING");
        let mut fate = describe(group, &place, 0);
        if !matches!(place, Place::Popped(_) | Place::HeldBack) && !filter.takes(&message.bytes) {
            fate.state = DeliveryState::FilteredOut;
            fate.detail = format!("the group's filter{named} does not take it");
        } else if is_broadcast {
            fate.state = DeliveryState::Broadcast;
            fate.detail = "each member gets it, and keeps its own offsets".into();
        } else if fate.state == DeliveryState::Waiting {
            if self.catalog().find_group(group).is_some_and(|group| !group.consume_enable) {
                fate.detail.push_str("; consuming is disabled for the group");
            } else if members.is_empty() {
                fate.detail.push_str("; the group has no members");
            }
        }
        Ok(fate)
    }

    async fn fate_of_copy(&self, group: &Arc<str>, copy: &Trace) -> BrokerResult<DeliveryStatus> {
        let record = copy.record();
        let retries = record.reconsume_count.try_into().unwrap_or(0u32);
        let fate = |state, retries, at, detail| DeliveryStatus {
            group: group.to_string(),
            state,
            retries,
            at,
            detail,
        };
        if copy.topic.name.starts_with(names::DEAD_LETTER_PREFIX) {
            let detail =
                format!("it is at offset {} of {}", record.stamp.queue_offset, record.topic);
            let at = Some(record.stamp.store_time);
            // The count of a dead letter includes the retry that was not made.
            return Ok(fate(DeliveryState::DeadLettered, retries.saturating_sub(1), at, detail));
        }
        if copy.is_open {
            let detail = "a consumer has failed it, and its retry is not due yet".into();
            return Ok(fate(DeliveryState::Retrying, retries, copy.due, detail));
        }
        let mut fate = describe(group, &self.place(group, copy).await?.0, retries);
        if fate.state == DeliveryState::Waiting {
            fate.state = DeliveryState::Retrying;
            fate.detail = format!("it waits in {}; {}", record.topic, fate.detail);
        }
        Ok(fate)
    }
}

fn describe(group: &str, place: &Place, mut retries: u32) -> DeliveryStatus {
    use DeliveryState::{Consumed, InFlight, Retrying, Waiting};
    let mut at = None;
    let (state, detail) = match *place {
        Place::Ahead(0) => (Waiting, "it is next in its queue".into()),
        Place::Ahead(others) => {
            (Waiting, count(others, "message is", "messages are") + " ahead of it in its queue")
        }
        Place::NotStarted => (Waiting, "the group has no offset in its queue yet".into()),
        Place::Pulled => (InFlight, "a member has pulled it, and not committed past it".into()),
        Place::Popped(Unacknowledged { redeliveries, hidden_until }) => {
            (retries, at) = (retries.saturating_add(redeliveries), hidden_until);
            if hidden_until.is_some() {
                (InFlight, "a member has popped it, and not acknowledged it".into())
            } else {
                retries = retries.saturating_add(1);
                (Retrying, "its invisibility ended with no ack, so a pop will get it again".into())
            }
        }
        Place::HeldBack => {
            let cause = "it waits for an earlier message of its message group, \
                         or for a member whose filter takes it";
            (Waiting, cause.into())
        }
        Place::Acknowledged => {
            (Consumed, "the group has acknowledged it, or started after it".into())
        }
        Place::Committed => (Consumed, "the group's offset has passed it".into()),
    };
    DeliveryStatus { group: group.into(), state, retries, at, detail }
}
