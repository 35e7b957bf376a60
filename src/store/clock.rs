//! The running time, and what it shows about the wall clock.
//!
//! Every frame holds the running time. An idle log gets no frames, so the file `clock` holds the
//! latest reading.

use super::commit_log::frame::FrameLink;
use super::{Layout, small_file};
use crate::disk::{self, Disk, DiskResult};
use crate::model::{Now, RunningMillis, UnixMillis};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::time::Duration;

/// Store time waits for a clock that has gone back by less than this, and otherwise follows it.
pub const STEP_BACK_MILLIS: i64 = 60_000;
/// A clock that goes forward by more than this at once may be wrong.
const STEP_FORWARD_MILLIS: i64 = 24 * 3_600_000;
/// How long the operator has to set it right.
const DOUBT_MILLIS: i64 = 5 * 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ForwardStep {
    earlier_offset: i64,
    /// What the clock showed after the step.
    reached: UnixMillis,
    doubted_until: RunningMillis,
}

#[derive(Serialize, Deserialize)]
struct ClockNote {
    running: RunningMillis,
    offset: i64,
    step: Option<ForwardStep>,
}

/// Each role has its own copy, and shows it the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoreClock {
    /// The running time at an uptime of zero.
    origin: RunningMillis,
    /// The wall clock less the running time, when it was last observed.
    offset: i64,
    step: Option<ForwardStep>,
    stopped_at: UnixMillis,
}

impl StoreClock {
    /// Goes on from an earlier reading of both clocks.
    pub fn new(running: RunningMillis, wall: UnixMillis, now: Now) -> Self {
        let origin = running.saturating_sub(now.uptime.as_millis() as i64);
        Self { origin, offset: wall.saturating_sub(running), step: None, stopped_at: wall }
    }

    /// Goes on from the log's last frame or from the note, whichever is later.
    pub(super) fn resume(
        disk: &dyn Disk,
        layout: &Layout,
        last: FrameLink,
        now: Now,
    ) -> DiskResult<Self> {
        let bytes = disk::unless_damaged(disk::read_if_present(disk, &layout.clock()))?.flatten();
        let noted = bytes.and_then(|bytes| small_file::decode::<ClockNote>(&bytes));
        let wall = if last == FrameLink::default() { now.wall } else { last.time };
        let logged = Self::new(last.running, wall, now);
        Ok(match noted {
            Some(ClockNote { running, offset, step }) if running >= last.running => {
                Self { step, ..Self::new(running, running.saturating_add(offset), now) }
            }
            // A crash may have come between a step's first frame and its note. The step is then
            // seen again, from the earlier clock.
            Some(ClockNote { offset, step, .. }) => {
                Self { offset: offset.min(logged.offset), step, ..logged }
            }
            None => logged,
        })
    }

    pub(super) fn write_note(&self, disk: &dyn Disk, layout: &Layout, now: Now) -> DiskResult<()> {
        let note = ClockNote { running: self.running(now), offset: self.offset, step: self.step };
        disk::replace(disk, layout.clock(), &small_file::encode(&note))
    }

    /// The running time at an uptime of zero.
    pub fn origin(&self) -> RunningMillis {
        self.origin
    }

    /// A member's running time follows its leader's, since the log counts ages in that.
    pub fn set_origin(&mut self, origin: RunningMillis) {
        self.origin = origin;
    }

    /// For a new leader, with the store time of the earlier leader's last frame.
    pub fn set_stopped_at(&mut self, time: UnixMillis) {
        self.stopped_at = time;
    }

    #[inline]
    pub fn running(&self, now: Now) -> RunningMillis {
        self.origin.saturating_add(now.uptime.as_millis() as i64)
    }

    /// Zero for a time before the start.
    pub fn uptime_at(&self, running: RunningMillis) -> Duration {
        Duration::from_millis(running.saturating_sub(self.origin).max(0).cast_unsigned())
    }

    /// The last reading of the wall clock that is known from before the start.
    pub fn stopped_at(&self) -> UnixMillis {
        self.stopped_at
    }

    pub(super) fn offset(&self) -> i64 {
        self.offset
    }

    /// Returns how far the wall clock has stepped since the last call, downtime included.
    #[inline]
    pub fn observe(&mut self, now: Now) -> i64 {
        let running = self.running(now);
        let before = std::mem::replace(&mut self.offset, now.wall.saturating_sub(running));
        let stepped = self.offset.saturating_sub(before);
        self.step.take_if(|step| {
            let is_undone = self.offset.saturating_sub(step.earlier_offset) <= STEP_FORWARD_MILLIS;
            is_undone || step.doubted_until <= running
        });
        if stepped > STEP_FORWARD_MILLIS {
            self.step = Some(ForwardStep {
                earlier_offset: self.step.map_or(before, |step| step.earlier_offset),
                reached: now.wall,
                doubted_until: running.saturating_add(DOUBT_MILLIS),
            });
        }
        stepped
    }

    /// The times that have come only because of a large step forward, while that is in doubt.
    pub fn skipped_times(&self, now: Now) -> Option<RangeInclusive<UnixMillis>> {
        let step = self.step?;
        Some(self.running(now).saturating_add(step.earlier_offset).saturating_add(1)..=step.reached)
    }

    /// The wall clock, as a wait that ends at `end` is to see it. If a step that is in doubt has
    /// skipped that end, the wait goes on by the earlier clock, until the doubt is over at most.
    pub fn wall_for(&self, end: UnixMillis, now: Now) -> UnixMillis {
        let Some((step, skipped)) = self.step.zip(self.skipped_times(now)) else { return now.wall };
        let doubt_left = step.doubted_until.saturating_sub(self.running(now));
        match skipped.contains(&end) {
            true => skipped.start().saturating_sub(1).max(end.saturating_sub(doubt_left)),
            false => now.wall,
        }
    }
}
