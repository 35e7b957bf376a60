//! Keeps the timers' deadlines, and the limit on their number.

use super::release::Releases;
use super::set_ahead::SetAhead;
use crate::broker::{BrokerError, BrokerResult, Context, Event, Service};
use crate::metrics::Meter;
use std::time::Duration;

/// A shard tells the others its count when that has moved by this share of the limit.
const COUNT_STEPS: usize = 1024;

#[derive(Default)]
pub(in crate::broker) struct Timers {
    pub(super) releases: Releases,
    pub(super) set_ahead: SetAhead,
    /// What each shard last said that it holds. A send is judged on its connection's core.
    counts: Vec<usize>,
    pub(super) added: Meter,
    pub(super) released: Meter,
}

impl Timers {
    pub fn check_room(&self, cx: &Context<'_>) -> BrokerResult<()> {
        let elsewhere = self.counts.iter().sum::<usize>() - self.counts[cx.layout.id.0];
        match cx.settings.timers.max_waiting {
            limit if elsewhere + cx.state.timers.count() < limit => Ok(()),
            limit => Err(BrokerError::Limit { what: "waiting timers (--max-timers)", limit }),
        }
    }

    fn has_count_to_tell(&self, cx: &Context<'_>) -> bool {
        let step = cx.settings.timers.max_waiting / COUNT_STEPS;
        cx.state.timers.count().abs_diff(self.counts[cx.layout.id.0]) > step
    }
}

impl Service for Timers {
    fn start(cx: &mut Context<'_>) -> Self {
        let mut timers = Self { counts: vec![0; cx.layout.shards], ..Self::default() };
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
            Event::TopicDeleted(topic) => self.releases.remove_topic(topic),
            _ => {}
        }
    }

    fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
        if self.has_count_to_tell(cx) {
            Some(cx.now.uptime)
        } else {
            let set_ahead = self.set_ahead.next_deadline(cx, &self.releases);
            self.releases.next_deadline(cx).into_iter().chain(set_ahead).min()
        }
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        if self.has_count_to_tell(cx) {
            let (from, count) = (cx.layout.id, cx.state.timers.count());
            for shard in cx.layout.all() {
                cx.tell(shard, move |services, _| services.timers.counts[from.0] = count);
            }
        }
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
