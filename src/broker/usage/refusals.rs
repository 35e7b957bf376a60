//! Counts and logs the requests that are refused for a quota, a limit or load.

use crate::broker::{Broker, BrokerError, Context};
use crate::model::{TopicId, UserId};
use crate::store::Refusal;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

/// Further combinations are counted by their cause alone.
const MOST_ROWS: usize = 4096;
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const LINES_PER_SECOND: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    SendRate,
    ReadRate,
    Connections,
    Timers,
    Transactions,
    Unacknowledged,
    DedupKeys,
    /// Any other limit.
    Limit,
    Busy,
    Disk,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::SendRate => "send_rate",
            Self::ReadRate => "read_rate",
            Self::Connections => "connections",
            Self::Timers => "timers",
            Self::Transactions => "transactions",
            Self::Unacknowledged => "unacknowledged",
            Self::DedupKeys => "dedup_keys",
            Self::Limit => "limit",
            Self::Busy => "busy",
            Self::Disk => "disk",
        }
    }

    /// `None` if the fault lies in the request itself.
    pub fn of(error: &BrokerError) -> Option<Self> {
        match error {
            BrokerError::OverLimit { cause, .. } => Some(*cause),
            BrokerError::Limit { .. } => Some(Self::Limit),
            BrokerError::Busy(_) => Some(Self::Busy),
            BrokerError::NoRoom(_) | BrokerError::Refused(Refusal::DiskFull) => Some(Self::Disk),
            _ => None,
        }
    }
}

pub(super) type RefusalKey = (Cause, Option<TopicId>, UserId);

#[derive(Default)]
struct Row {
    count: u64,
    next_line: Duration,
}

#[derive(Default)]
pub(super) struct Refusals {
    rows: BTreeMap<RefusalKey, Row>,
    /// A second of uptime, and the lines that it has had.
    lines: (u64, u32),
}

impl Refusals {
    /// Returns the key's count, if it is time for a line in the log.
    fn count(&mut self, key: RefusalKey, now: Duration) -> Option<u64> {
        let has_row = self.rows.len() < MOST_ROWS || self.rows.contains_key(&key);
        let row = self.rows.entry(if has_row { key } else { (key.0, None, UserId::NONE) });
        let row = row.or_default();
        row.count += 1;
        if self.lines.0 != now.as_secs() {
            self.lines = (now.as_secs(), 0);
        }
        (row.next_line <= now && self.lines.1 < LINES_PER_SECOND).then(|| {
            self.lines.1 += 1;
            row.next_line = now + LOG_INTERVAL;
            row.count
        })
    }

    pub fn counts(&self) -> impl Iterator<Item = (RefusalKey, u64)> {
        self.rows.iter().map(|(key, row)| (*key, row.count))
    }
}

impl Context<'_> {
    fn count_refusal(&mut self, key: RefusalKey, reason: &dyn Display) {
        if let Some(so_far) = self.usage.refusals.count(key, self.now.uptime) {
            let topic = key.1.and_then(|id| self.catalog.topic_by_id(id)).map(|it| &*it.name);
            let user = self.settings.access.user_by_id(self.catalog, key.2).map(|it| &**it);
            tracing::warn!(
                cause = key.0.name(),
                topic,
                user,
                so_far,
                "refused a request: {reason}"
            );
        }
    }

    /// Does nothing unless the error is a refusal.
    #[cold]
    pub fn note_refusal(&mut self, error: &BrokerError, topic: Option<TopicId>, user: UserId) {
        if let Some(cause) = Cause::of(error) {
            self.count_refusal((cause, topic, user), error);
        }
    }
}

impl Broker {
    /// For all but the sends that the broker has been given, which it counts itself. A name that it
    /// does not know is left out, so that no client can make up rows.
    pub fn note_refusal(
        &self,
        cause: Cause,
        topic: Option<&str>,
        user: Option<&str>,
        reason: &dyn Display,
    ) {
        self.with_context(|cx| {
            let topic = topic.and_then(|name| cx.catalog.find_topic(name)).map(|topic| topic.id);
            let access = &cx.settings.access;
            let user =
                user.filter(|name| access.is_on && access.find_user(cx.catalog, name).is_some());
            cx.count_refusal((cause, topic, UserId::of(user)), reason);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_is_counted_and_few_are_logged() {
        let mut refusals = Refusals::default();
        let mut refuse = |topic, second| {
            let key = (Cause::Timers, Some(TopicId(topic)), UserId::NONE);
            refusals.count(key, Duration::from_secs(second))
        };
        assert_eq!([0, 1, 9, 10].map(|second| refuse(1, second)), [Some(1), None, None, Some(4)]);
        assert_eq!((2..9_998).filter_map(|topic| refuse(topic, 11)).count(), 10);

        assert_eq!(refusals.counts().map(|it| it.1).sum::<u64>(), 10_000);
        assert_eq!(refusals.counts().count(), MOST_ROWS + 1);
    }
}
