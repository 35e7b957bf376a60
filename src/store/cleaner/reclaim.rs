//! Chooses the files to delete, to rewrite and to merge.

use super::accounts::{FileAccount, PAUSE_AFTER_SHORTAGE};
use super::trims::{Fit, LAST_RESORT_PARTS, TIGHT_PARTS, USUAL_PARTS};
use super::{Cleaner, CleanerOutput, Pause};
use crate::model::{LogPosition, Now, RunningMillis};
use crate::store::segment_manager::Replacement;
use crate::store::settings::SEALS_PER_AGE;
use crate::store::view::IndexedFile;
use crate::store::{LogFile, ManagerInput, Room, STEP_BACK_MILLIS};
use std::sync::Arc;
use std::time::Duration;

/// A file that is half dead often loses the rest soon after, which saves the copy.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A large checkpoint is asked for less often.
const CHECKPOINT_BYTES_PER_SECOND: u64 = 1 << 20;
/// Merging this many at a time copies each byte only a few times.
const FILES_PER_MERGE: usize = 8;
const MOST_FILES_PER_MERGE: usize = 64;
/// Below this, the indexes' last pages take more than the entries do, so two files are merged too.
const TINY_BYTES: u64 = 64 << 10;
const MOST_MERGED_BYTES: u64 = 32 << 20;
/// With more files than this, small segments are merged too.
const MANY_FILES: usize = 256;

impl Cleaner {
    fn is_worth_reclaiming(&self, file: &FileAccount) -> bool {
        let shrinks = file.rewritten_bytes(file.live_bytes()) < file.disk_bytes;
        let parts = match self.view.room {
            _ if file.has_lost && shrinks => LAST_RESORT_PARTS,
            // Releasing timers leaves a little dead in many files.
            Room::NoRetries | Room::NoReleases if file.has_ended_waits && shrinks => {
                LAST_RESORT_PARTS
            }
            room if room >= Room::NoSends || self.fit != Fit::Within => TIGHT_PARTS,
            _ => USUAL_PARTS,
        };
        file.is_sparse(file.live_bytes(), parts)
    }

    /// Does at most one deletion, rewrite or merge. Returns the uptime at which to look again.
    pub(super) fn reclaim(&mut self, now: Now, pause: Pause<'_>) -> Duration {
        let [older, newer] = [Ord::min, Ord::max]
            .map(|pick| pick(self.budget.checkpoints[0], self.budget.checkpoints[1]));
        let for_checkpoint =
            Duration::from_secs(self.budget.checkpoint_bytes / CHECKPOINT_BYTES_PER_SECOND);
        let delay = match self.is_urgent() {
            true => Duration::ZERO,
            false => self.settings.seal_age().min(LONGEST_DELAY) + for_checkpoint,
        };
        let worth: Vec<_> =
            self.accounts.files.values().map(|it| self.is_worth_reclaiming(it)).collect();
        let (mut dead, mut sparse, mut due, mut needs_checkpoint) =
            (Vec::new(), Vec::new(), Duration::MAX, false);
        for (account, is_worth_it) in self.accounts.files.values_mut().zip(worth) {
            account.sparse_since = is_worth_it.then(|| account.sparse_since.unwrap_or(now.uptime));
            let (Some(since), live) = (account.sparse_since, account.live_bytes()) else {
                continue;
            };
            let ready_at = match live {
                0 if account.file.end <= older => since,
                0 => since + delay,
                _ => (since + delay).max(account.paused_until).max(account.emptied_by),
            };
            if ready_at > now.uptime {
                due = due.min(ready_at);
            } else if account.file.end > newer {
                needs_checkpoint = true;
            } else if live == 0 {
                dead.push(account.file);
            } else {
                sparse.push(((live << 16) / account.body_bytes().max(1), account.file.id.base));
            }
        }
        if !dead.is_empty() {
            self.replace(dead, None);
            return Duration::MAX;
        }
        if let Some(&(_, base)) = sparse.iter().min() {
            return self.rewrite_if_possible(&[base], now, pause);
        }
        if needs_checkpoint && self.checkpoint_asked_at.replace(newer) != Some(newer) {
            self.outputs.push(CleanerOutput::Manager(ManagerInput::CheckpointWanted));
        }
        match self.choose_merge(older, now) {
            // A merge gains too little to be worth a spare segment.
            Some(bases) if self.view.room < Room::NoSends || self.fit == Fit::Over => {
                self.rewrite_if_possible(&bases, now, pause)
            }
            _ => {
                // The shards' sets may have changed much by now, and this would keep the old ones.
                self.waits = None;
                due
            }
        }
    }

    pub(super) fn replace(&mut self, old: Vec<LogFile>, new: Option<Arc<IndexedFile>>) {
        self.replacing = old.first().copied();
        self.outputs.push(CleanerOutput::Manager(ManagerInput::Replace(Replacement { old, new })));
    }

    fn rewrite_if_possible(
        &mut self,
        bases: &[LogPosition],
        now: Now,
        pause: Pause<'_>,
    ) -> Duration {
        let files = || bases.iter().map(|base| &self.accounts.files[base]);
        let known_until = self.waits.as_ref().map(|waits| waits.before);
        if files().any(|it| it.waits > 0 && known_until < Some(it.file.end)) {
            self.are_waits_wanted = true;
            return Duration::MAX;
        }
        let needed: u64 = files().map(|it| it.rewritten_bytes(it.live_bytes())).sum();
        let space = self.reader.disk.space(self.reader.layout.root());
        if space.is_ok_and(|space| space.available < needed) {
            self.outputs.push(CleanerOutput::Manager(ManagerInput::RoomWanted));
            bases.iter().for_each(|&it| {
                self.accounts.file_mut(it).paused_until = now.uptime + PAUSE_AFTER_SHORTAGE
            });
        } else if let Err(error) = self.rewrite(bases, now, pause) {
            bases.iter().for_each(|&base| self.accounts.file_mut(base).pause(&error, now.uptime));
        }
        now.uptime
    }

    /// A merged file is as young as its youngest part, so its parts must be of nearly one age.
    fn may_merge(
        &self,
        first: &LogFile,
        [before, last]: [&LogFile; 2],
        now: RunningMillis,
    ) -> bool {
        let age = now.saturating_sub(last.sealed_running);
        last.sealed_running.saturating_sub(first.first_running) <= age / i64::from(SEALS_PER_AGE)
            // Store time must not step back within a file, nor be of two clocks.
            && before.sealed_at <= last.sealed_at
            && before.clock_offset().saturating_sub(last.clock_offset()) <= STEP_BACK_MILLIS
            && last.clock_offset().saturating_sub(before.clock_offset()) <= age
    }

    /// Small files that lie side by side, before `end`.
    fn choose_merge(&self, end: LogPosition, now: Now) -> Option<Vec<LogPosition>> {
        let files: Vec<_> =
            self.accounts.files.values().take_while(|it| it.file.end <= end).collect();
        let most = (u64::from(self.settings.segment_bytes) / 2).min(MOST_MERGED_BYTES);
        let is_small = |it: &FileAccount| {
            (it.file.id.is_compacted() || files.len() > MANY_FILES)
                && it.is_counted
                && it.paused_until <= now.uptime
                && it.body_bytes() <= (most / FILES_PER_MERGE as u64).max(TINY_BYTES / 2)
        };
        let running = self.clock.running(now);
        (0..files.len()).filter(|&start| is_small(files[start])).find_map(|start| {
            let (mut total, mut largest, mut chosen) =
                (files[start].live_bytes(), files[start].live_bytes(), None);
            for (pair, count) in files[start..].windows(2).zip(2..=MOST_FILES_PER_MERGE) {
                (total, largest) =
                    (total + pair[1].live_bytes(), largest.max(pair[1].live_bytes()));
                let is_near =
                    self.may_merge(&files[start].file, [&pair[0].file, &pair[1].file], running);
                if !is_small(pair[1]) || total > most || !is_near {
                    break;
                } else if total <= TINY_BYTES || (count >= FILES_PER_MERGE && 4 * largest <= total)
                {
                    chosen = Some(count);
                }
            }
            Some(files[start..][..chosen?].iter().map(|it| it.file.id.base).collect())
        })
    }
}
