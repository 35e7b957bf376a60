//! What has become of a stored message in each group.

use super::search::FoundRecord;
use crate::broker::consume::filter::Filter;
use crate::broker::consume::pop::Unacknowledged;
use crate::broker::consume::progress::Progress;
use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::model::{QueueOffset, names};
use crate::store::{EntryKind, QueueKey};
use crate::wire::inspection::{DeliveryState, DeliveryStatus};
use crate::wire::offset_id;
use crate::wire::properties::{ORIGIN_MESSAGE_ID, RETRY_TOPIC};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Where a group stands, seen from one message.
enum GroupPosition {
    /// This many messages that the group has not been given are ahead of it.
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

impl GroupPosition {
    fn of(
        cx: &Context<'_>,
        progress: &Progress,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> GroupPosition {
        let start = cx.store.range(key).start;
        let ahead_of =
            |next: QueueOffset| GroupPosition::Ahead(offset.0.saturating_sub(next.max(start).0));
        if let Some(popped) = progress.popped_queue(group, key) {
            return match popped.unacknowledged(offset, cx.now.uptime) {
                Some(flight) => GroupPosition::Popped(flight),
                None if popped.is_held_back(offset) => GroupPosition::HeldBack,
                None if offset < popped.next() => GroupPosition::Acknowledged,
                None => ahead_of(popped.next()),
            };
        }
        match (progress.offset(group, key), cx.traffic.pulled(group, key)) {
            (Some(committed), _) if offset < committed => GroupPosition::Committed,
            (_, Some(pulled)) if offset < pulled => GroupPosition::Pulled,
            (committed, pulled) => {
                committed.max(pulled).map_or(GroupPosition::NotStarted, ahead_of)
            }
        }
    }
}

fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Whether `copy` is a retry or a dead letter of `subject`, and not of another of `records`.
fn is_copy_of(copy: &FoundRecord, subject: &FoundRecord, records: &[FoundRecord]) -> bool {
    let record = copy.record();
    let is_origin = |stored: &FoundRecord| {
        let id = offset_id::text(stored.record().store_host, stored.position);
        record.property(ORIGIN_MESSAGE_ID) == Some(&id)
    };
    let is_of_its_topic =
        record.property(RETRY_TOPIC).is_none_or(|name| *name == *subject.topic.name);
    copy.group().is_some()
        && copy.position >= subject.position
        && (subject.is_copy()
            || is_origin(subject)
            || (is_of_its_topic && !records.iter().any(is_origin)))
}

impl Broker {
    pub(super) async fn statuses(
        &self,
        subject: &FoundRecord,
        records: &[FoundRecord],
    ) -> BrokerResult<Vec<DeliveryStatus>> {
        let copies: Vec<_> = records.iter().filter(|it| is_copy_of(it, subject, records)).collect();
        let mut groups = self.groups_reading(subject).await?;
        groups.extend(copies.iter().filter_map(|copy| copy.group().map(Arc::from)));
        let mut statuses = Vec::new();
        for group in groups {
            // A timer that has ended is followed by its release.
            let is_theirs = |copy: &&&FoundRecord| {
                copy.group() == Some(&group) && (copy.kind == EntryKind::MESSAGE || copy.is_open)
            };
            statuses.push(match copies.iter().rfind(is_theirs) {
                Some(latest) => self.status_of_copy(&group, latest).await?,
                None => self.status_of_original(&group, subject).await?,
            });
            self.next_turn().await;
        }
        Ok(statuses)
    }

    async fn groups_reading(&self, message: &FoundRecord) -> BrokerResult<BTreeSet<Arc<str>>> {
        let topic = message.topic.id;
        let query =
            move |services: &mut Services, cx: &mut Context<'_>| -> BrokerResult<BTreeSet<_>> {
                let readers = cx.traffic.readers_of(topic).map(|reader| reader.0);
                Ok(services.progress.groups_of(topic).chain(readers).cloned().collect())
            };
        let mut groups = self.query(self.owner_of(topic), query).await?;
        let catalog = self.catalog();
        groups.extend(catalog.subscribers(&message.topic.name).cloned());
        // The tools only look.
        groups.retain(|group| !names::TOOL_GROUPS.contains(&&**group));
        groups.retain(|group| catalog.find_group(group).is_some());
        Ok(groups)
    }

    /// Also gives the filter of the group's latest read.
    async fn position_of(
        &self,
        group: &Arc<str>,
        message: &FoundRecord,
    ) -> BrokerResult<(GroupPosition, Filter)> {
        let (record, group) = (message.record(), group.clone());
        let key = QueueKey { topic: message.topic.id, queue: record.queue };
        let offset = record.stamp.queue_offset;
        self.query(self.owner_of(key.topic), move |services, cx| {
            let position = GroupPosition::of(cx, &services.progress, &group, key, offset);
            Ok((position, cx.traffic.last_filter(key.topic, &group)))
        })
        .await
    }

    /// For a group that has sent back no copy.
    async fn status_of_original(
        &self,
        group: &Arc<str>,
        message: &FoundRecord,
    ) -> BrokerResult<DeliveryStatus> {
        let (position, last_filter) = self.position_of(group, message).await?;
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
        let mut status = describe(group, &position, 0);
        if !matches!(position, GroupPosition::Popped(_) | GroupPosition::HeldBack)
            && !filter.takes(&message.bytes)
        {
            status.state = DeliveryState::FilteredOut;
            status.detail = format!("the group's filter{named} does not take it");
        } else if is_broadcast {
            status.state = DeliveryState::Broadcast;
            status.detail = "each member gets it, and keeps its own offsets".into();
        } else if status.state == DeliveryState::Waiting {
            if self.catalog().find_group(group).is_some_and(|group| !group.consume_enable) {
                status.detail.push_str("; consuming is disabled for the group");
            } else if members.is_empty() {
                status.detail.push_str("; the group has no members");
            }
        }
        Ok(status)
    }

    async fn status_of_copy(
        &self,
        group: &Arc<str>,
        copy: &FoundRecord,
    ) -> BrokerResult<DeliveryStatus> {
        let record = copy.record();
        let retries = record.reconsume_count.try_into().unwrap_or(0u32);
        let status = |state, retries, at, detail| DeliveryStatus {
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
            return Ok(status(DeliveryState::DeadLettered, retries.saturating_sub(1), at, detail));
        }
        if copy.is_open {
            let detail = "a consumer has failed it, and its retry is not due yet".into();
            return Ok(status(DeliveryState::Retrying, retries, copy.due, detail));
        }
        let mut status = describe(group, &self.position_of(group, copy).await?.0, retries);
        if status.state == DeliveryState::Waiting {
            status.state = DeliveryState::Retrying;
            status.detail = format!("it waits in {}; {}", record.topic, status.detail);
        }
        Ok(status)
    }
}

fn describe(group: &str, position: &GroupPosition, mut retries: u32) -> DeliveryStatus {
    use DeliveryState::{Consumed, InFlight, Retrying, Waiting};
    let mut at = None;
    let (state, detail) = match *position {
        GroupPosition::Ahead(0) => (Waiting, "it is next in its queue".into()),
        GroupPosition::Ahead(others) => {
            (Waiting, count(others, "message is", "messages are") + " ahead of it in its queue")
        }
        GroupPosition::NotStarted => (Waiting, "the group has no offset in its queue yet".into()),
        GroupPosition::Pulled => {
            (InFlight, "a member has pulled it, and not committed past it".into())
        }
        GroupPosition::Popped(Unacknowledged { redeliveries, hidden_until }) => {
            (retries, at) = (retries.saturating_add(redeliveries), hidden_until);
            if hidden_until.is_some() {
                (InFlight, "a member has popped it, and not acknowledged it".into())
            } else {
                retries = retries.saturating_add(1);
                (Retrying, "its invisibility ended with no ack, so a pop will get it again".into())
            }
        }
        GroupPosition::HeldBack => {
            let cause = "it waits for an earlier message of its message group, \
                         or for a member whose filter takes it";
            (Waiting, cause.into())
        }
        GroupPosition::Acknowledged => {
            (Consumed, "the group has acknowledged it, or started after it".into())
        }
        GroupPosition::Committed => (Consumed, "the group's offset has passed it".into()),
    };
    DeliveryStatus { group: group.into(), state, retries, at, detail }
}
