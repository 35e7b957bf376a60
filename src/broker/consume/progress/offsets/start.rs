//! Where a group starts in a queue for which it has no offset, or an impossible one.

use crate::broker::catalog::{Group, Topic};
use crate::broker::consume::progress::Progress;
use crate::broker::membership::Requester;
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::model::{QueueOffset, UnixMillis, names};
use crate::store::{Plan, QueueKey, STEP_BACK_MILLIS, StampedAhead, TimeBound};
use std::sync::Arc;

/// What a consumer asks for where its group has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Oldest,
    Newest,
    /// The client looks that offset up itself, if it is told that there is none.
    Time,
    /// It has sent no heartbeat.
    Unknown,
}

/// For a consumer that asks to start at the newest message. It still gets all of a queue that
/// is whole or holds failed messages, and else all that was sent since its group was made.
pub(in crate::broker) fn first_offset(
    cx: &Context<'_>,
    group: &Group,
    key: QueueKey,
) -> Plan<QueueOffset> {
    let oldest = cx.store.range(key).start;
    let topic = cx.catalog.topic_by_id(key.topic);
    let has_failures = topic.is_some_and(|topic| names::takes_failed_messages(&topic.name));
    let created_at = group.created_at.filter(|_| oldest.0 > 0 && !has_failures);
    match (created_at, cx.catalog.group_position(&group.group_name)) {
        (Some(_), Some(position)) => cx.store.offset_from(key, position),
        (Some(time), None) if !is_still_to_come(time, cx.now.wall) => {
            cx.store.offset_at(key, TimeBound::AtOrAfter(time))
        }
        _ => Plan::Ready(oldest),
    }
}

/// Such a time is from a clock that was ahead, and a search for it would pass over every message.
fn is_still_to_come(time: UnixMillis, now: UnixMillis) -> bool {
    time.saturating_sub(now) > STEP_BACK_MILLIS
}

/// The earliest true time that an earlier reading of the clock can stand for, if that is known.
fn earliest_true_time(
    time: UnixMillis,
    now: UnixMillis,
    files: &[StampedAhead],
) -> Option<UnixMillis> {
    let has_shown = |file: &&StampedAhead| time <= file.sealed_at.saturating_add(file.ahead_by);
    let ahead_by = files.iter().filter(has_shown).map(|file| file.ahead_by).max();
    (!is_still_to_come(time, now)).then(|| time.saturating_sub(ahead_by.unwrap_or(0)))
}

impl Progress {
    /// Where a consumer goes on that asks for an offset past the end. It has that offset from before
    /// the folder was restored or the topic was made again, so it has seen nothing stored since.
    pub(in crate::broker) fn first_unseen(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        then: impl FnOnce(&mut Services, &mut Context<'_>, BrokerResult<QueueOffset>) + Send + 'static,
    ) {
        let range = cx.store.range(key);
        let committed = self.offsets.get(group, key).filter(|&offset| offset <= range.end);
        let true_time = |time| earliest_true_time(time, cx.now.wall, &cx.store.stamped_ahead());
        let plan = match cx.startup.folder_made_at.and_then(true_time) {
            Some(time) => cx.store.offset_at(key, TimeBound::AtOrAfter(time)),
            None => Plan::Ready(range.start),
        };
        cx.read(plan, move |services, cx, first| {
            then(services, cx, first.map(|first| first.max(committed.unwrap_or_default())))
        });
    }
}

impl Broker {
    pub async fn requested_start(&self, group: &str, requester: Requester) -> BrokerResult<Start> {
        Ok(match self.starting_point(group, requester).await? {
            None => Start::Unknown,
            Some("CONSUME_FROM_FIRST_OFFSET") => Start::Oldest,
            Some("CONSUME_FROM_TIMESTAMP") => Start::Time,
            Some(_) => Start::Newest,
        })
    }

    /// Where a pulling consumer starts. `None` leaves that to the client.
    pub async fn first_offset(
        &self,
        group: &str,
        key: QueueKey,
        requester: Requester,
    ) -> BrokerResult<Option<QueueOffset>> {
        let (asked, range) =
            (self.requested_start(group, requester).await?, self.queue_range(key).await?);
        let is_retry = |topic: &Arc<Topic>| topic.name.starts_with(names::RETRY_PREFIX);
        if asked == Start::Oldest || self.catalog().topic_by_id(key.topic).is_some_and(is_retry) {
            return Ok(Some(range.start));
        } else if asked == Start::Time {
            return Ok(None);
        }
        let known = self.catalog().find_group(group).cloned();
        let unmade = || Arc::new(Group { created_at: Some(self.now().wall), ..Group::default() });
        let group = known.unwrap_or_else(unmade);
        let first = self
            .read_on(self.owner_of(key.topic), move |_, cx| first_offset(cx, &group, key))
            .await?;
        Ok(match asked {
            // Wherever the client chooses to start, the group misses nothing.
            Start::Unknown if first == range.end && first > range.start => None,
            // It may want everything.
            Start::Unknown => Some(range.start),
            _ => Some(first),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_time_that_a_wrong_clock_may_have_given_is_taken_at_its_earliest() {
        let positions = Default::default();
        let files = [StampedAhead { positions, sealed_at: 10 * HOUR, ahead_by: 2 * HOUR }];
        let meant = [11, 13, 21].map(|hour| earliest_true_time(hour * HOUR, 20 * HOUR, &files));
        assert_eq!(meant, [Some(9 * HOUR), Some(13 * HOUR), None]);
    }
}
