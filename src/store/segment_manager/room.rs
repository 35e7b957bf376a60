//! Measures the room that is left, and decides what is refused as it runs out.
//!
//! The broker keeps a reserve, so that on a full disk it can still take acks, release timers, and
//! write the files that free space. A limit that the operator has set refuses nothing as long as
//! the cleaner can keep it: the log only waits for its next segment.

use super::{ManagerOutput, SPARE_SEGMENTS, SegmentManager};
use crate::model::Now;
use crate::store::cleaner::{Budget, Cause, CleanerInput};
use crate::store::{CommitInput, Origin, Retention, StoreResult};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Sends stop when less than this many segments are left. One is for retries, and the other two take
/// turns for acks: a segment of acks is dead as soon as it is sealed.
const RESERVE_SEGMENTS: i64 = 3;
/// A smaller limit would leave no room for messages beside the reserve.
const LEAST_LIMIT_SEGMENTS: u64 = 12;
/// More than any disk, and low enough that sums cannot overflow.
const MOST_BYTES: u64 = 1 << 61;
/// How long the log may wait for the cleaner before the disk counts as full.
const PATIENCE: Duration = Duration::from_secs(5);
/// For `Unreturned`. Another program's writes can look the same, so it is not believed for ever.
const LONGEST_CREDIT: Duration = Duration::from_secs(600);

/// What is refused for lack of space. Each step includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Room {
    #[default]
    Enough,
    /// New timers and transactions, each of which will need its size again. Small senders go on.
    NoWaits,
    NoSends,
    /// Copies of failed messages.
    NoRetries,
    /// Due timers and commits wait. What is left is for acks and administration.
    NoReleases,
}

impl Room {
    #[inline]
    pub(in crate::store) fn admits(self, origin: Origin) -> bool {
        match origin {
            Origin::Producer => self < Self::NoSends,
            Origin::Retry => self < Self::NoRetries,
            Origin::Broker | Origin::Optimistic => true,
        }
    }
}

/// How many more bytes may be written. Each is below zero if its limit is passed.
struct FreeSpace {
    on_disk: i64,
    /// Under the tighter of `--retention-size` and `--retention-disk`.
    under_limit: Option<(i64, Cause)>,
    under_finished_share: Option<i64>,
}

/// Deleted files whose space has not come back, because the file system frees it later or a snapshot
/// holds it. The cleaner is not asked to make up for that, or it would delete ever more.
#[derive(Clone, Copy)]
pub(super) struct Unreturned {
    others_before: i64,
    bytes: i64,
    until: Duration,
}

impl SegmentManager {
    fn segment_bytes(&self) -> i64 {
        self.spares.size().into()
    }

    /// For index files, for a rewritten file, and for replacing a checkpoint.
    fn working_bytes(&self) -> i64 {
        self.segment_bytes() + 2 * self.checkpoints.bytes as i64
    }

    /// Of the sealed files, and of those that are about to be deleted.
    fn file_bytes(&self) -> i64 {
        let files = self.view.files.iter().chain(&self.retired);
        (files.map(|file| file.disk_bytes()).sum::<u64>() - self.freed_bytes()) as i64
    }

    /// What is in use on the disk, and not by the files of the log.
    pub(super) fn others_bytes(&self) -> StoreResult<i64> {
        let segments = self.view.recent.iter().map(|it| i64::from(it.size)).sum::<i64>()
            + self.spares.count() as i64 * self.segment_bytes();
        Ok(self.disk.space(self.layout.root())?.used as i64 - self.file_bytes() - segments)
    }

    /// Takes the outcome of `others_bytes` from before a file of this size was deleted.
    pub(super) fn note_deletion(
        &mut self,
        others_before: i64,
        bytes: i64,
        now: Now,
    ) -> StoreResult<()> {
        if self.others_bytes()? - others_before > bytes / 2 {
            let until = now.uptime + LONGEST_CREDIT;
            self.unreturned.get_or_insert(Unreturned { others_before, bytes: 0, until }).bytes +=
                bytes;
        }
        Ok(())
    }

    fn unreturned_bytes(&mut self, now: Now) -> StoreResult<i64> {
        let Some(Unreturned { others_before, bytes, until }) = self.unreturned else {
            return Ok(0);
        };
        let left = (self.others_bytes()? - others_before).clamp(0, bytes);
        self.unreturned.take_if(|_| left == 0 || until <= now.uptime);
        Ok(left)
    }

    fn free_space(&self) -> StoreResult<FreeSpace> {
        let Retention { bytes, disk_share, finished_disk_share, .. } = self.settings.retention;
        let (space, segment) = (self.disk.space(self.layout.root())?, self.segment_bytes());
        // A segment from before the limit is about to be sealed, and then counts for what it holds.
        let oversize: i64 =
            self.view.recent.iter().map(|it| (i64::from(it.size) - segment).max(0)).sum();
        let under_share = |share: f64| {
            (share * (space.used + space.available) as f64) as i64 - space.used as i64 + oversize
        };
        let under_size = |limit: u64| {
            let limit = limit.max(LEAST_LIMIT_SEGMENTS * segment as u64).min(MOST_BYTES);
            let segments = (self.view.recent.len() + self.spares.count()) as i64 * segment;
            limit as i64 - self.file_bytes() - segments - 2 * self.checkpoints.bytes as i64
        };
        let limits = [
            bytes.map(|limit| (under_size(limit), Cause::Size)),
            disk_share.map(|share| (under_share(share), Cause::DiskShare)),
        ];
        Ok(FreeSpace {
            on_disk: space.available.min(MOST_BYTES) as i64,
            // The segments that are allocated already will need room for their indexes.
            under_limit: limits.into_iter().flatten().min().map(|it| (it.0 - segment, it.1)),
            under_finished_share: finished_disk_share.map(under_share),
        })
    }

    pub(super) fn has_working_room(&self) -> StoreResult<bool> {
        let FreeSpace { on_disk, under_limit, .. } = self.free_space()?;
        Ok(under_limit.map_or(on_disk, |it| it.0.min(on_disk)) >= self.working_bytes())
    }

    pub(super) fn has_room_for_a_spare(&self, now: Now) -> StoreResult<bool> {
        let FreeSpace { on_disk, under_limit, .. } = self.free_space()?;
        // Timers that fill the disk leave nothing to rewrite until some are released. So once the
        // cleaner has had its chance, the room for a rewritten file becomes a spare.
        let is_stalled = self.stalled_since.is_some_and(|since| now.uptime >= since + PATIENCE);
        let needed = self.working_bytes() + if is_stalled { 0 } else { self.segment_bytes() };
        // No limit may stop acks and releases, or the checkpoint that a deletion waits for.
        let is_exempt = self.view.room >= Room::NoSends
            || (self.checkpoints.is_asked_for && self.spare_count() == 0);
        Ok(on_disk >= needed && (is_exempt || under_limit.is_none_or(|it| it.0 >= needed)))
    }

    /// Tells the other roles what is refused, and the cleaner how much it must free.
    pub(super) fn update_room(&mut self, now: Now) -> StoreResult<()> {
        let (free, spares) = (self.free_space()?, self.spare_count());
        let reserve =
            (RESERVE_SEGMENTS - spares as i64) * self.segment_bytes() + self.working_bytes();
        let waiting = self.usage.waiting_bytes as i64;
        // Each timer and half message is written once more, so that room is set aside.
        // Half a segment more is for indexes. A segment that the log has asked for counts as used
        // already, so the refusal reaches a fast log before it enters that one.
        let is_next_taken = self.is_segment_wanted || spares > self.spares.count();
        let margin = self.segment_bytes() / 2 + i64::from(is_next_taken) * self.segment_bytes();
        let for_sends = free.on_disk - reserve - waiting - margin;
        // With a share of the disk, the cleaner keeps the reserve free too.
        let deletes_for_room = self.settings.retention.disk_share.is_some();
        let on_disk = deletes_for_room.then_some((for_sends, Cause::DiskShare));
        let under_limit = free.under_limit.map(|(free, cause)| (free - reserve, cause));
        let (files, unreturned) = (self.file_bytes(), self.unreturned_bytes(now)?);
        let credit = |cause| if cause == Cause::DiskShare { unreturned } else { 0 };
        let limit = under_limit
            .into_iter()
            .chain(on_disk)
            .min()
            .map(|it| (files + it.0 + credit(it.1), it.1));

        let has_waited = self.wanted_since.is_some_and(|since| now.uptime >= since + PATIENCE);
        let is_stuck = self.usage.is_stuck || (has_waited && self.settings.has_limit());
        let is_full = is_stuck
            || self.is_short
            || self.is_write_waiting
            || (!deletes_for_room && for_sends < 0);
        // Timers leave room for plain sends: a third of the disk, and half of a limit.
        let has_many_waits = (!deletes_for_room && for_sends < waiting)
            || limit.is_some_and(|limit| waiting > limit.0.max(0) / 2);
        // Retries are timers too, and must leave the room that is set aside for the others.
        let is_past_retries = for_sends < -2 * self.segment_bytes();
        self.set_room(match is_full {
            true if spares == 0 => Room::NoReleases,
            true if spares < SPARE_SEGMENTS || is_stuck || is_past_retries => Room::NoRetries,
            true => Room::NoSends,
            false if has_many_waits => Room::NoWaits,
            false => Room::Enough,
        });

        let is_stalled = self.view.room == Room::NoReleases && waiting > self.segment_bytes();
        self.stalled_since = is_stalled.then(|| self.stalled_since.unwrap_or(now.uptime));

        let extra_spares = spares.saturating_sub(SPARE_SEGMENTS) as i64 * self.segment_bytes();
        let budget = Budget {
            limit,
            limit_on_finished: free
                .under_finished_share
                .map(|free| files + free + extra_spares + unreturned),
            for_sends: (!deletes_for_room).then_some(for_sends),
            checkpoints: self.checkpoints.positions,
            checkpoint_bytes: self.checkpoints.bytes,
        };
        if self.budget.replace(budget) != Some(budget) {
            self.outputs.push(ManagerOutput::Cleaner(CleanerInput::Budget(budget)));
        }
        Ok(())
    }

    fn set_room(&mut self, room: Room) {
        let before = std::mem::replace(&mut self.view.room, room);
        if before == room {
            return;
        }
        match (before.min(Room::NoSends), room.min(Room::NoSends)) {
            (Room::NoSends, Room::NoSends) | (Room::NoWaits, Room::Enough) => {}
            (_, Room::NoSends) if self.usage.is_stuck => tracing::warn!(
                "retention cannot keep the store within its limit, so sends are refused: timers, open \
                 transactions or other programs' files take the room"
            ),
            (_, Room::NoSends) => {
                tracing::warn!("the disk is full: sends are refused until there is room")
            }
            (Room::NoSends, _) => tracing::info!("the disk has room again: sends are accepted"),
            _ => tracing::warn!("space is short: new timed and transactional messages are refused"),
        }
        self.view.waiting_bytes = self.usage.waiting_bytes;
        self.outputs.push(ManagerOutput::Commit(CommitInput::Room(room)));
        self.publish_view();
    }

    pub(super) fn update_log_full(&mut self) {
        let is_full = self.is_log_at_end || self.is_write_waiting;
        if is_full == self.view.is_log_full {
            return;
        }
        if is_full {
            tracing::error!(
                "the disk's reserve is used up: acks and administration are refused too, until \
                 there is room"
            );
        }
        self.view.is_log_full = is_full;
        self.publish_view();
    }
}
