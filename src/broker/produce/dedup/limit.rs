//! The memory of the keys. None is forgotten early: a topic that has too many is warned, and then
//! refused.

use super::service::Dedup;
use super::state::{DedupState, SEEN_KEYS};
use crate::broker::catalog::Topic;
use crate::broker::usage::{Cause, Held};
use crate::broker::{BrokerError, BrokerResult, Context, NewEntry};
use crate::model::fairness;
use crate::store::{Envelope, Origin};
use std::time::Duration;

const KEY_BYTES: usize = Held::DedupKeys.bytes();
/// Its index and its newest keys, which are not packed yet.
const TOPIC_BYTES: usize = 4096;
/// A topic's window is examined once in this many keys.
const EXAMINE_EVERY: usize = 64;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);
/// How long the log may be without a record before an entry is appended just to expire keys.
const IDLE: Duration = Duration::from_secs(1);
const SWEEP_PAUSE: Duration = Duration::from_millis(2);

impl DedupState {
    /// The longest window that the memory allows at the topic's rate so far. `None` if its own fits, or
    /// if it has under half of the keys that it may have, and so may only have had a burst.
    pub fn window_that_fits(&self, cx: &Context<'_>, topic: &Topic) -> Option<Duration> {
        let (window, held) = (topic.config.dedup_window()?, self.count_in(topic.id) * KEY_BYTES);
        let (used, limit) = (cx.usage.shared().memory_used(), cx.usage.shared().memory_bytes());
        if held == 0 || fairness::has_room(2 * held, used + held, limit) {
            return None;
        }
        let most = fairness::most_for_one(used.saturating_sub(held), limit);
        let age = cx.store.clock().running(cx.now).saturating_sub(self.keys.oldest_time(topic.id)?);
        let fits = age.max(1) as u128 * most as u128 / held as u128;
        (fits < window.as_millis()).then(|| Duration::from_secs((fits / 1000).max(1) as u64))
    }
}

impl Dedup {
    pub(super) fn publish(&self, cx: &Context<'_>) {
        let keys = &cx.state.dedup.keys;
        let count = keys.count() + self.in_flight.len();
        cx.usage.set(Held::DedupKeys, count, count * KEY_BYTES + keys.topic_count() * TOPIC_BYTES);
    }

    /// For a send that repeats none.
    pub(super) fn check_room(&mut self, cx: &Context<'_>, topic: &Topic) -> BrokerResult<()> {
        self.publish(cx);
        let (count, name) = (cx.state.dedup.count_in(topic.id), &topic.name);
        let advice = || match cx.state.dedup.window_that_fits(cx, topic) {
            Some(fits) => {
                format!("; a dedup.window of {} would fit", humantime::format_duration(fits))
            }
            None => String::new(),
        };
        if !cx.usage.shared().has_memory_for(count * KEY_BYTES) {
            let holds = format_args!("topic {name:?} has {count} de-duplication keys");
            let reason =
                format!("{}{}", cx.usage.shared().refusal(Cause::DedupKeys, holds), advice());
            return Err(BrokerError::OverLimit { cause: Cause::DedupKeys, reason });
        }
        let examined = self.examined.entry(topic.id).or_default();
        if examined.count.abs_diff(count) >= EXAMINE_EVERY && examined.quiet_until <= cx.now.uptime
        {
            examined.count = count;
            if let advice = advice()
                && !advice.is_empty()
            {
                examined.quiet_until = cx.now.uptime + WARNING_INTERVAL;
                tracing::warn!(
                    "topic {name:?} has half of the de-duplication keys that the memory allows it, and \
                     at this rate its sends will be refused{advice}"
                );
            }
        }
        Ok(())
    }

    /// Keys expire as records are applied. But a topic that is refused has none, so once the keys
    /// take much memory, an empty entry stands in for them.
    pub(super) fn expiry_due(&self, cx: &Context<'_>) -> Option<Duration> {
        let state = &cx.state.dedup;
        let (bytes, shared) = (state.keys.count() * KEY_BYTES, cx.usage.shared());
        let takes_much =
            bytes > shared.memory_bytes() / 1024 || (bytes > 0 && !shared.has_memory_for(bytes));
        (takes_much && !self.is_expiring && !cx.is_stopping).then(|| {
            let wait = if state.is_sweep_done { IDLE } else { SWEEP_PAUSE };
            (cx.store.clock().uptime_at(state.sweep_due) + wait).max(self.no_expiry_before)
        })
    }

    pub(super) fn expire(&mut self, cx: &mut Context<'_>) {
        let is_due = self.expiry_due(cx).is_some_and(|due| due <= cx.now.uptime);
        let Some(topic) = cx.state.dedup.keys.any_topic().filter(|_| is_due) else { return };
        self.is_expiring = true;
        let entry = NewEntry::Payload(Envelope::new(SEEN_KEYS, topic), &[]);
        cx.append(Origin::Broker, &[entry], |services, cx, stored| {
            let pause = if stored.is_ok() { SWEEP_PAUSE } else { IDLE };
            (services.dedup.is_expiring, services.dedup.no_expiry_before) =
                (false, cx.now.uptime + pause);
        });
    }
}

/// When a topic's window was last examined.
#[derive(Default)]
pub(super) struct Examined {
    /// Its keys then.
    count: usize,
    quiet_until: Duration,
}
