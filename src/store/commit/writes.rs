//! Turns frames into direct writes, and follows those to their end.

use super::group::WriteGroup;
use super::{CommitOutput, Committer, IDLE_BEFORE_NOTE, SYNC_DELAY, Sealed, Write};
use crate::disk::BLOCK_BYTES;
use crate::model::Now;
use crate::store::commit_log::frame::{FrameHeader, HEADER_BYTES};
use crate::store::{AckMode, ManagerInput, STEP_BACK_MILLIS};
use std::time::Duration;

pub(super) struct InFlight {
    /// A leader's write holds one frame, and a follower's all that had arrived.
    frames: usize,
    pub is_padded: bool,
    sync: bool,
    pub started_at: Duration,
}

impl Committer {
    /// Makes a frame of the group that has been formed.
    pub(super) fn write_group(&mut self) -> Write {
        let (segment, usable_end, epoch) = (self.log.segment, self.usable_end(), self.epoch());
        let mut group =
            std::mem::replace(&mut self.group, self.used_groups.pop().unwrap_or_default());
        // With `--ack written`, a sync would have to wait for the write before it.
        let may_be_overlapped = self.settings.ack == AckMode::Durable && !group.seals;
        if may_be_overlapped && group.entry_bytes() >= self.settings.large_frame_bytes {
            group.pad(&segment, usable_end);
        }
        let header = FrameHeader {
            seals: group.seals,
            is_rewritten: false,
            salt: segment.salt,
            epoch,
            entry_bytes: group.entry_bytes() as u32,
            sequence: self.log.link.sequence + 1,
            position: group.start,
            synced: self.synced,
            time: group.time,
            running: group.running,
            previous_checksum: self.log.link.checksum,
            entries_checksum: group.entries_checksum as u32,
        };
        if self.log.link.time.saturating_sub(group.time) > STEP_BACK_MILLIS {
            let seconds = self.log.link.time.saturating_sub(group.time) / 1000;
            tracing::warn!("the clock has gone back by {seconds} s, and store times now follow it");
        }
        let (bytes, link) = header.encode();
        group.header.extend(bytes);
        (group.link, group.epoch) = (link, epoch);
        self.share_formed(header, &group);
        self.start_write([group])
    }

    /// Takes frames of the open segment, which go on from the end of the log.
    pub(super) fn start_write(&mut self, groups: impl IntoIterator<Item = WriteGroup>) -> Write {
        let (segment, before) = (self.log.segment, self.pending.len());
        let start = segment.offset_of(self.log.position) - self.log.partial_block.len();
        self.pending.extend(groups);
        let last = self.pending.back().expect("a write has a frame");
        (self.log.position, self.log.link) = (last.end, last.link);
        let sync = last.seals || last.must_sync || self.settings.ack == AckMode::Durable;
        let (frames, is_padded) = (self.pending.len() - before, last.is_padded());
        self.in_flight.push_back(InFlight { frames, is_padded, sync, started_at: last.formed_at });
        // Zeros where the next header would be tell recovery that the log ends cleanly.
        let zeros = if is_padded { 0 } else { HEADER_BYTES };
        let end = (segment.offset_of(last.end) + zeros).next_multiple_of(BLOCK_BYTES);
        let length = end.min(segment.size as usize) - start;
        Write { segment: segment.base, offset: start as u64, length, sync }
    }

    /// Copies the newest write into a buffer of its length. Frames lie end to end, so it begins by
    /// repeating the start of the block that holds the log's end.
    pub fn fill(&mut self, buffer: &mut [u8]) {
        let write = self.in_flight.back().expect("`poll_write` has given a write");
        let groups = self.pending.range(self.pending.len() - write.frames..);
        let mut filled = 0;
        for part in
            [&self.log.partial_block[..]].into_iter().chain(groups.flat_map(WriteGroup::parts))
        {
            buffer[filled..filled + part.len()].copy_from_slice(part);
            filled += part.len();
        }
        buffer[filled..].fill(0);
        self.log.partial_block.clear();
        self.log.partial_block.extend_from_slice(&buffer[filled - filled % BLOCK_BYTES..filled]);
    }

    /// Only for the metrics: the newest write has been filled, and goes to the disk.
    pub fn write_started(&mut self, uptime: Duration) {
        if let Some((write, group)) = self.in_flight.back().zip(self.pending.back_mut()) {
            group.sync_started = write.sync.then_some(uptime);
        }
    }

    /// Reports that the oldest write in flight has finished.
    pub fn write_done(&mut self, now: Now) {
        let write = self.in_flight.pop_front().expect("a write is in flight");
        let is_unwritten = |group: &WriteGroup| group.written_at.is_none() && group.round.is_none();
        let mut at = self.pending.iter().rposition(|it| it.written_at.is_some()).unwrap_or(0);
        for _ in 0..write.frames {
            at += self.pending.range(at..).position(is_unwritten).expect("its frames are pending");
            let group = &mut self.pending[at];
            (self.written, group.written_at) = (group.end, Some(now.uptime));
            self.log.opened.get_or_insert(group.running);
            self.member.iter_mut().for_each(|member| member.written = group.link.sequence);
        }
        if self.pending[at].seals {
            self.pending[at].sealed = Some(self.roll());
        }
        if self.member.is_some() {
            return;
        }
        self.note_due = Some(now.uptime + IDLE_BEFORE_NOTE);
        if write.sync {
            (self.synced, self.sync_due) = (self.pending[at].end, None);
        } else {
            self.sync_due.get_or_insert(now.uptime + SYNC_DELAY);
        }
        self.release_oldest(now);
    }

    fn roll(&mut self) -> Sealed {
        let next = self.next_segment.take().expect("a frame seals only with a successor at hand");
        let segment = std::mem::replace(&mut self.log.segment, next);
        // Checkpoints then take at most a third of the bytes written.
        let distance = (2 * self.checkpoint_bytes).min(self.settings.longest_replay());
        let is_worth_it = next.base.0 - self.log.last_checkpoint.0 >= distance;
        let frames_end = self.written;
        // Some member has asked for an early seal. Were the others to ask next, and so on in turn,
        // an idle set would never stop sealing.
        let is_early =
            self.member.is_some() && segment.offset_of(frames_end) < segment.size as usize / 2;
        let wants_checkpoint = std::mem::take(&mut self.must_checkpoint) || is_worth_it || is_early;
        if wants_checkpoint {
            self.log.last_checkpoint = next.base;
        }
        (self.log.position, self.log.index_rows) = (next.first_frame(), 0);
        self.written = self.log.position;
        self.log.partial_block.clear();
        (self.log.opened, self.topics.seal_age, self.has_asked_for_segment) = (None, None, false);
        Sealed { segment, link: self.log.link, frames_end, wants_checkpoint }
    }

    /// Whether to start a sync of the open segment now; it may run beside writes. Only
    /// `--ack written` needs these.
    pub fn poll_sync(&mut self, now: Now) -> bool {
        let is_due =
            self.syncing_to.is_none() && self.sync_due.take_if(|due| *due <= now.uptime).is_some();
        if is_due {
            self.syncing_to = Some(self.written);
        }
        is_due
    }

    pub fn sync_done(&mut self, now: Now) {
        self.synced = self.synced.max(self.syncing_to.take().unwrap_or_default());
        self.note_due = Some(now.uptime + IDLE_BEFORE_NOTE);
    }

    /// Ends a clean stop. The driver must have synced the open segment, with no write in flight.
    pub fn finish(&mut self) {
        let end = if self.member.is_some() { self.synced } else { self.written };
        self.outputs.push(CommitOutput::Manager(ManagerInput::Synced(end)));
    }
}
