//! Releases the timers whose delay was counted from a clock that was ahead, and has been set right.
//!
//! Their due times are too late. But a timer with a relative delay also holds the running time at
//! which that is over. Running time never gains on true time, so a release by it is never early,
//! whichever of the two clocks is the wrong one.
//!
//! Nothing here is logged. The timers are found again after a restart, by the files that hold them.

use super::block::Timer;
use super::release::Releases;
use super::set::TimerSet;
use super::state::{due_of, running_due_of};
use crate::broker::{BrokerResult, Context};
use crate::model::{LogPosition, RunningMillis, TopicId, UserId};
use crate::store::{Entry, STEP_BACK_MILLIS, StampedAhead};
use bytes::Bytes;
use std::ops::Range;
use std::time::Duration;

const SEARCHED_PER_TICK: usize = 512;
const READ_TIMERS: usize = 128;
const READ_BYTES: usize = 128 << 10;
/// The clock's readings differ by less than this unless it has been stepped.
const JITTER_MILLIS: u64 = 1_000;
/// The store takes two clocks that are this close for one, both in a file and between files.
const ESTIMATE_SLACK_MILLIS: i64 = 3 * STEP_BACK_MILLIS;
const TRY_AGAIN_MILLIS: i64 = 5_000;
/// A record names its topic, so the candidates of all topics share one order.
const ANY_TOPIC: TopicId = TopicId(0);

/// A walk through the waiting timers, for those that lie in some files.
struct Search {
    /// Oldest first.
    files: Vec<StampedAhead>,
    /// The wall clock less the running time, when those files were judged.
    clock_offset: i64,
    next: (TopicId, Timer),
}

#[derive(Default)]
pub(super) struct SetAhead {
    /// In place of its due time, each has the running time at which to read its record. A position
    /// is searched only once, so this is no larger than the set of waiting timers has been.
    candidates: TimerSet,
    first: Option<Timer>,
    /// Sorted, with gaps between them.
    searched: Vec<Range<LogPosition>>,
    search: Option<Search>,
    /// The clock's offset when the files were last judged. `None` once they have changed.
    judged_at_offset: Option<i64>,
    is_reading: bool,
}

fn clock_offset(cx: &Context<'_>) -> i64 {
    cx.now.wall.saturating_sub(cx.store.clock().running(cx.now))
}

impl SetAhead {
    pub(super) fn files_changed(&mut self) {
        self.judged_at_offset = None;
    }

    pub(super) fn read_at(&mut self, running: RunningMillis, position: LogPosition) {
        let candidate = Timer { due: running, position };
        self.candidates.insert(ANY_TOPIC, candidate, UserId::NONE);
        self.first = Some(self.first.map_or(candidate, |first| first.min(candidate)));
    }

    pub(super) fn try_again(&mut self, cx: &Context<'_>, position: LogPosition) {
        self.read_at(cx.store.clock().running(cx.now).saturating_add(TRY_AGAIN_MILLIS), position);
    }

    fn must_judge(&self, cx: &Context<'_>) -> bool {
        let is_stale = |offset: i64| offset.abs_diff(clock_offset(cx)) > JITTER_MILLIS;
        cx.state.timers.count() > 0 && self.judged_at_offset.is_none_or(is_stale)
    }

    fn next_read(&self, cx: &Context<'_>, releases: &Releases) -> Option<Duration> {
        let first = self.first.filter(|_| !self.is_reading && releases.may_append(cx))?;
        Some(cx.store.clock().uptime_at(first.due))
    }

    pub(super) fn next_deadline(&self, cx: &Context<'_>, releases: &Releases) -> Option<Duration> {
        match self.search.is_some() || self.must_judge(cx) {
            true => Some(cx.now.uptime),
            false => self.next_read(cx, releases),
        }
    }

    pub(super) fn tick(&mut self, cx: &mut Context<'_>, releases: &Releases) {
        if self.search.is_none() && self.must_judge(cx) {
            self.judge_files(cx);
        }
        if let Some(search) = self.search.take() {
            self.search_further(cx, search);
        } else if self.next_read(cx, releases).is_some_and(|at| at <= cx.now.uptime) {
            self.read_candidates(cx);
        }
    }

    fn searched_range_at(&self, position: LogPosition) -> Option<&Range<LogPosition>> {
        let at = self.searched.partition_point(|range| range.end <= position);
        self.searched.get(at).filter(|range| range.start <= position)
    }

    fn judge_files(&mut self, cx: &Context<'_>) {
        let (mut files, clock_offset) = (cx.store.stamped_ahead(), clock_offset(cx));
        self.judged_at_offset = Some(clock_offset);
        files.retain(|StampedAhead { positions, .. }| {
            self.searched_range_at(positions.start).is_none_or(|range| range.end < positions.end)
        });
        files.reverse();
        let next = (TopicId(0), Timer::MIN);
        self.search = (!files.is_empty()).then_some(Search { files, clock_offset, next });
    }

    /// Reads no record yet. It works out how soon each timer's delay can be over.
    fn search_further(&mut self, cx: &Context<'_>, search: Search) {
        let mut timers = cx.state.timers.waiting.all_from(search.next);
        for (_, Timer { due, position }) in timers.by_ref().take(SEARCHED_PER_TICK) {
            let at = search.files.partition_point(|file| file.positions.end <= position);
            if let Some(file) = search.files.get(at).filter(|it| it.positions.start <= position)
                && self.searched_range_at(position).is_none()
            {
                let offset = search.clock_offset.saturating_add(file.ahead_by);
                let soonest = due.saturating_sub(offset).saturating_sub(ESTIMATE_SLACK_MILLIS);
                self.read_at(soonest, position);
            }
        }
        if let Some(next) = timers.next() {
            self.search = Some(Search { next, ..search });
            return;
        }
        self.searched.extend(search.files.into_iter().map(|file| file.positions));
        self.searched.sort_unstable_by_key(|range| range.start);
        self.searched.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }

    fn read_candidates(&mut self, cx: &mut Context<'_>) {
        let running = cx.store.clock().running(cx.now);
        let ready = self.candidates.from(ANY_TOPIC, Timer::MIN).take_while(|it| it.due <= running);
        let batch: Vec<_> = ready.take(READ_TIMERS).collect();
        let plan = cx.store.entries_at(batch.iter().map(|it| it.position).collect(), READ_BYTES);
        self.is_reading = true;
        cx.read(plan, |services, cx, entries| {
            let timers = &mut services.timers;
            timers.set_ahead.take_records(cx, &mut timers.releases, batch, entries);
        });
    }

    fn take_records(
        &mut self,
        cx: &mut Context<'_>,
        releases: &mut Releases,
        batch: Vec<Timer>,
        entries: BrokerResult<Vec<Option<Bytes>>>,
    ) {
        self.is_reading = false;
        match entries {
            // Those that the read has left out stay as they are.
            Ok(entries) => batch.into_iter().zip(entries).for_each(|(candidate, entry)| {
                self.candidates.remove(ANY_TOPIC, candidate);
                self.examine(cx, releases, candidate, &entry.unwrap_or_default());
            }),
            // A read fails only at its first record, which must not hold back the others.
            Err(_) => batch.into_iter().take(1).for_each(|candidate| {
                self.candidates.remove(ANY_TOPIC, candidate);
                self.try_again(cx, candidate.position);
            }),
        }
        self.first = self.candidates.from(ANY_TOPIC, Timer::MIN).next();
    }

    /// Passes over a timer that has an absolute time, or that waits no longer.
    fn examine(
        &mut self,
        cx: &mut Context<'_>,
        releases: &mut Releases,
        Timer { due: read_at, position }: Timer,
        bytes: &Bytes,
    ) {
        let Some(entry) = Entry::first(bytes) else { return };
        let Some(record) = entry.record() else { return };
        let Some((due, running_due)) = due_of(&record).zip(running_due_of(&record)) else { return };
        let (topic, timer) = (entry.topic(), Timer { due, position });
        if !cx.state.timers.waiting.contains(topic, timer) {
            return;
        }
        if running_due > read_at {
            // Even if that time has come, so that the timers leave in its order.
            self.read_at(running_due, position);
        } else if releases.is_settling(timer) {
            // The log may yet refuse that recall or release.
            self.try_again(cx, position);
        } else {
            releases.append_release(cx, topic, timer, bytes);
        }
    }
}
