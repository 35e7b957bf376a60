//! Keeps the timers' deadlines, and the limits on their number.

use super::release::Releases;
use super::set_ahead::SetAhead;
use crate::broker::catalog::Topic;
use crate::broker::usage::{Admissions, Held, Holder};
use crate::broker::{BrokerResult, Context, Event, Service};
use crate::metrics::Meter;
use crate::model::UserId;
use std::time::Duration;

pub(in crate::broker) struct Timers {
    pub(super) releases: Releases,
    pub(super) set_ahead: SetAhead,
    admissions: Admissions,
    pub(super) added: Meter,
    pub(super) released: Meter,
}

impl Timers {
    /// On the topic's shard, before a timer of this size is appended. `arrived` must follow.
    pub fn admit(
        &mut self,
        cx: &mut Context<'_>,
        topic: &Topic,
        user: UserId,
        bytes: usize,
    ) -> BrokerResult<Holder> {
        let (holder, stored) =
            (Holder { topic: topic.id, user, group: 0 }, cx.state.timers.holdings());
        self.admissions.admit(cx, stored, topic, holder, bytes).map(|()| holder)
    }

    pub fn arrived(&mut self, cx: &mut Context<'_>, holder: Holder) {
        self.admissions.arrived(cx, cx.state.timers.holdings(), holder);
    }
}

impl Service for Timers {
    fn start(cx: &mut Context<'_>) -> Self {
        let admissions = Admissions::start(cx, Held::Timers, cx.state.timers.holdings());
        let (releases, set_ahead, added, released) = Default::default();
        let mut timers = Self { releases, set_ahead, admissions, added, released };
        for (topic, first) in cx.state.timers.waiting.firsts() {
            timers.releases.schedule_from(topic, first);
        }
        timers
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match *event {
            Event::TimerAdded(topic, timer) => {
                self.added.add(1, 0, cx.now.uptime);
                self.releases.schedule_from(topic, timer);
            }
            Event::TimerSetAhead(running_due, position) => {
                self.set_ahead.read_at(running_due, position)
            }
            Event::FilesChanged => self.set_ahead.files_changed(),
            Event::TimerReleased => self.released.add(1, 0, cx.now.uptime),
            Event::UserHoldsLess(user) => {
                self.admissions.publish_user(cx, cx.state.timers.holdings(), user)
            }
            Event::TopicDeleted(topic) => self.releases.remove_topic(topic),
            _ => {}
        }
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        self.admissions.publish(cx, cx.state.timers.holdings());
    }

    fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
        let set_ahead = self.set_ahead.next_deadline(cx, &self.releases);
        self.releases.next_deadline(cx).into_iter().chain(set_ahead).min()
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.releases.release_due(cx);
        self.set_ahead.tick(cx, &self.releases);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;
    use crate::wire::properties::DELAY_SECONDS;

    #[test]
    fn a_timer_outlives_a_restart_and_fires_once_at_its_time() {
        let shard = TestShard::new(&[]);
        shard.send(&[(DELAY_SECONDS, "10")]).unwrap();
        let length_after = |millis| {
            shard.restart();
            shard.advance(Duration::from_millis(millis));
            shard.queue_length()
        };
        assert_eq!([9_999, 1, 60_000].map(length_after), [0, 1, 1]);
    }
}
