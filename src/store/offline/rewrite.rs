//! Rewrites a damaged segment. Sound bytes stay where they are, and `LOST` entries fill the holes.

use super::offset_tracker::LostTail;
use super::salvage::DamagedFile;
use super::segments::{DamagedRange, SegmentReport};
use crate::disk::{BLOCK_BYTES, DiskResult, NewFile};
use crate::model::{LogPosition, RunningMillis, TopicId, UnixMillis};
use crate::store::commit_log::entry::{self, ENVELOPE_BYTES};
use crate::store::commit_log::frame::{FrameHeader, HEADER_BYTES, LONE_EPOCH};
use crate::store::commit_log::mix;
use crate::store::commit_log::segment::Segment;
use crate::store::consume_queue::LostEnds;
use crate::store::{Entry, EntryKind, Envelope};
use crate::wire::record::Stamp;
use bytes::BytesMut;
use std::collections::VecDeque;
use std::ops::Range;

/// A long hole is cut into frames of this size, since a scan holds a frame in memory.
const PIECE_BYTES: usize = 1 << 20;
/// The most that `LostEnds` takes, when empty and for each queue. A lost message is larger than
/// both together, so the holes always have room for the queues that lost one.
const ENDS_BYTES: usize = 13;
const END_BYTES: usize = 20;

pub(super) fn copy(old: &DamagedFile, range: Range<u64>, new: &mut NewFile<'_>) -> DiskResult<()> {
    let length = |offset: u64| (range.end - offset).min(PIECE_BYTES as u64) as usize;
    range
        .clone()
        .step_by(PIECE_BYTES)
        .try_for_each(|offset| new.append(&old.read(offset, length(offset))?))
}

struct Rewriter<'a, 'f> {
    segment: Segment,
    old: &'a DamagedFile,
    new: NewFile<'f>,
    tails: &'a mut VecDeque<LostTail>,
    /// The new file is written up to here. The frame being built starts here.
    position: LogPosition,
    entries: BytesMut,
}

/// `salt` is for a segment that has lost its own. Takes from `tails` all that its holes can hold.
pub(super) fn rewrite(
    report: &SegmentReport,
    old: &DamagedFile,
    mut new: NewFile<'_>,
    tails: &mut VecDeque<LostTail>,
    salt: u64,
) -> DiskResult<()> {
    let salt = if report.segment.salt == 0 { salt } else { report.segment.salt };
    let segment = Segment { salt, ..report.segment };
    let mut header = segment.header();
    header.resize(BLOCK_BYTES, 0);
    new.append(&header)?;
    let (position, entries) = (segment.first_frame(), BytesMut::new());
    let mut rewriter = Rewriter { segment, old, new, tails, position, entries };
    for damaged in &report.damaged_ranges {
        rewriter.copy_until(damaged.range.start)?;
        rewriter.replace(damaged)?;
    }
    rewriter.copy_until(segment.end())?;
    rewriter.new.publish().map(drop)
}

impl Rewriter<'_, '_> {
    fn copy_until(&mut self, end: LogPosition) -> DiskResult<()> {
        let start = std::mem::replace(&mut self.position, end);
        copy(self.old, start.0 - self.segment.base.0..end.0 - self.segment.base.0, &mut self.new)
    }

    fn next_entry(&self) -> LogPosition {
        self.position.plus(HEADER_BYTES + self.entries.len())
    }

    fn replace(&mut self, damaged: &DamagedRange) -> DiskResult<()> {
        for (hole, time) in &damaged.holes {
            self.keep_entries_until(hole.start)?;
            while hole.end.0 - self.next_entry().0 > 2 * PIECE_BYTES as u64 {
                self.put_lost(PIECE_BYTES, *time);
                self.end_frame(*time, damaged.running, false)?;
            }
            self.put_lost((hole.end.0 - self.next_entry().0) as usize, *time);
        }
        self.keep_entries_until(damaged.range.end)?;
        self.end_frame(damaged.time, damaged.running, damaged.seals)
    }

    fn keep_entries_until(&mut self, end: LogPosition) -> DiskResult<()> {
        let start = self.next_entry();
        let kept = self.old.read(start.0 - self.segment.base.0, (end.0 - start.0) as usize)?;
        self.entries.extend_from_slice(&kept);
        Ok(())
    }

    fn put_lost(&mut self, bytes: usize, time: UnixMillis) {
        let (position, start) = (self.next_entry(), self.entries.len());
        let room = (bytes - ENVELOPE_BYTES).saturating_sub(ENDS_BYTES) / END_BYTES;
        let count = self.tails.partition_point(|tail| tail.after < position).min(room);
        let ends = self.tails.drain(..count).map(|tail| (tail.key, tail.end)).collect();
        let mut payload =
            postcard::to_stdvec(&LostEnds { time, ends }).expect("numbers always encode");
        payload.resize(bytes - ENVELOPE_BYTES, 0);
        Envelope::new(EntryKind::LOST, TopicId::EVERY_SHARD)
            .write_payload(&mut self.entries, &payload);
        entry::stamp(
            &mut self.entries[start..],
            &Stamp { position, ..Stamp::default() },
            self.segment.salt,
        );
    }

    fn end_frame(
        &mut self,
        time: UnixMillis,
        running: RunningMillis,
        seals: bool,
    ) -> DiskResult<()> {
        let entries = self.entries.split();
        let checksums = Entry::all(&entries, LogPosition(0)).map(|found| found.1.checksum());
        let header = FrameHeader {
            epoch: LONE_EPOCH,
            seals,
            is_rewritten: true,
            salt: self.segment.salt,
            entry_bytes: entries.len() as u32,
            sequence: 0,
            position: self.position,
            synced: self.position,
            time,
            running,
            previous_checksum: 0,
            entries_checksum: checksums.fold(0, mix) as u32,
        };
        self.position = header.end();
        self.new.append(&header.encode().0)?;
        self.new.append(&entries)
    }
}
