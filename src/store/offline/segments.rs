//! Reads a segment to its end, through any damage.

use super::inventory::{FileState, Inventory};
use super::offset_tracker::OffsetTracker;
use super::salvage::{find_entries, undo_bit_flip, widen};
use super::{Problem, Visit};
use crate::model::{LogPosition, RunningMillis, UnixMillis};
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::store::commit_log::frame::{FrameLink, HEADER_BYTES};
use crate::store::commit_log::scan::Scanner;
use crate::store::commit_log::segment::Segment;
use crate::store::{Entry, StoreError, StoreResult, table};
use crate::wire::record::Stamp;
use std::ops::Range;
use std::path::PathBuf;

/// A range of the log that should hold whole frames and does not. It starts where a frame header
/// belongs.
pub(super) struct DamagedRange {
    pub range: Range<LogPosition>,
    /// What lies between its sound entries, each with the store time of the entry before.
    pub holes: Vec<(Range<LogPosition>, UnixMillis)>,
    pub time: UnixMillis,
    pub running: RunningMillis,
    pub seals: bool,
}

pub(super) struct SegmentReport {
    pub segment: Segment,
    pub state: FileState,
    pub damaged_ranges: Vec<DamagedRange>,
    pub problems: Vec<Problem>,
    /// The link of its last frame, if it is sealed.
    pub seal: Option<FrameLink>,
    pub frames_end: LogPosition,
}

impl SegmentReport {
    pub fn is_damaged(&self) -> bool {
        self.state != FileState::Sound || !self.damaged_ranges.is_empty()
    }
}

struct SegmentReader<'a, 'v> {
    path: PathBuf,
    scanner: Scanner<'a>,
    tracker: &'a mut OffsetTracker,
    visit: Visit<'v>,
    report: SegmentReport,
    /// For damage with no frame before it. Messages are rather kept too long than too short.
    checkpoint_running: RunningMillis,
}

/// `previous` is the report on the last segment that was read, if any was.
pub(super) fn read(
    inventory: &Inventory<'_>,
    base: LogPosition,
    previous: Option<&SegmentReport>,
    tracker: &mut OffsetTracker,
    visit: Visit<'_>,
) -> StoreResult<SegmentReport> {
    let previous = previous.filter(|previous| previous.segment.end() == base);
    let (segment, file, state) = inventory.segment(base, previous.map(|it| it.segment))?;
    let problems = match state {
        FileState::Sound => vec![],
        FileState::Damaged => vec![Problem::SegmentHeader],
        FileState::Missing => vec![Problem::MissingSegment(base..segment.end())],
    };
    let read = Box::new(|offset, length| file.read(offset, length));
    let mut reader = SegmentReader {
        path: inventory.layout.segment(base),
        scanner: Scanner::over(read, segment, previous.and_then(|it| it.seal)),
        tracker,
        visit,
        checkpoint_running: inventory.newest_checkpoint.as_ref().map_or(0, |it| it.link.running),
        report: SegmentReport {
            segment,
            state,
            damaged_ranges: Vec::new(),
            problems,
            seal: None,
            frames_end: base,
        },
    };
    reader.read_frames()?;
    if !reader.scanner.is_sealed {
        let index = table::read_header(
            inventory.disk,
            &inventory.layout.queue_index(segment.id()),
            segment.id(),
        )?;
        let mut remainder = reader.scanner.remainder()?;
        let by_frames = remainder.last_header.map(|last| last.synced);
        let vouched = index.map(|_| segment.end()).max(by_frames).unwrap_or_default();
        let synced = inventory.synced.max(vouched);
        let is_damaged = reader.scanner.position < synced;
        reader.read_through_damage(synced)?;
        if !reader.scanner.is_sealed {
            if is_damaged {
                // The scan has moved on, so the remainder starts elsewhere now.
                remainder = reader.scanner.remainder()?;
            }
            if remainder.is_torn {
                reader.report.problems.push(Problem::TornTail(reader.scanner.position));
            }
        }
    }
    let Scanner { link, is_sealed, position: frames_end, .. } = reader.scanner;
    Ok(SegmentReport { seal: link.filter(|_| is_sealed), frames_end, ..reader.report })
}

impl SegmentReader<'_, '_> {
    fn read_frames(&mut self) -> StoreResult<()> {
        while let Some(frame) = self.scanner.next_frame()? {
            for (position, entry) in Entry::all(&frame.entries, frame.entries_position()) {
                self.tracker.note_entry(position, &entry);
                (self.visit)(&self.path, Some(position), &entry);
            }
        }
        Ok(())
    }

    /// Salvages all that is broken before `synced`. Anything broken after it is a torn write, not
    /// damage.
    fn read_through_damage(&mut self, synced: LogPosition) -> StoreResult<()> {
        while !self.scanner.is_sealed && self.scanner.position < synced {
            let damaged = self.salvage(synced)?;
            let DamagedRange { time, running, .. } = damaged;
            let link = FrameLink { time, running, is_rewritten: true, ..FrameLink::default() };
            (self.scanner.position, self.scanner.link) = (damaged.range.end, Some(link));
            self.scanner.is_sealed = damaged.seals;
            self.report.damaged_ranges.push(damaged);
            self.read_frames()?;
        }
        Ok(())
    }

    /// Takes the sound entries from where the scan has stopped to where it can go on.
    fn salvage(&mut self, synced: LogPosition) -> StoreResult<DamagedRange> {
        let (segment, start) = (self.report.segment, self.scanner.position);
        let first = start.plus(HEADER_BYTES);
        if first > segment.end() {
            let cause = "the file has lost both its header and its end";
            return Err(StoreError::DamagedLog { path: self.path.clone(), position: start, cause });
        }
        let header = self.scanner.header_at(start)?.map(|found| found.0);
        let (mut end, seals) = match header.filter(|header| header.end() <= segment.end()) {
            Some(header) => (header.end(), header.seals),
            None => match self.scanner.header_from(first)? {
                Some(next) => (next.position, false),
                None => (synced.clamp(first, segment.end()), synced >= segment.end()),
            },
        };
        // Store time may step back at the start of a segment.
        let earlier = self.scanner.link.filter(|_| start > segment.first_frame());
        let before = earlier.map_or(0, |link| link.time);
        let running = header.map(|it| it.running).or(self.scanner.link.map(|it| it.running));
        let running = running.unwrap_or(self.checkpoint_running);
        let bytes = self.scanner.bytes_at(first, (end.0 - first.0) as usize)?;
        let mut times = vec![(0, header.map_or(before, |header| header.time))];
        self.tracker.note_damage(start);
        let mut holes = find_entries(&bytes, |at, entry| {
            let position = first.plus(at);
            let stamp = entry.holds_record().then(|| Stamp::of(entry.payload()));
            if stamp.is_some_and(|stamp| stamp.position != position || stamp.store_time < before) {
                return false;
            }
            if !entry.verify(position, segment.salt) || !self.tracker.admits(entry) {
                self.tracker.note_damaged_entry(entry);
                return false;
            }
            times.extend(stamp.map(|stamp| (at, stamp.store_time)));
            self.tracker.note_entry(position, entry);
            self.tracker.note_damage(position);
            (self.visit)(&self.path, Some(position), entry);
            true
        });
        if let Some(sliver) = holes.pop_if(|last| last.len() < ENVELOPE_BYTES) {
            end = first.plus(sliver.start);
        }
        for hole in &holes {
            let was = undo_bit_flip(&bytes[hole.clone()], first.plus(hole.start), segment.salt);
            was.as_deref().and_then(Entry::first).inspect(|was| self.tracker.note_lost_entry(was));
        }
        if self.report.state != FileState::Missing {
            let problems = &mut self.report.problems;
            problems.extend(
                (header.is_none() || holes.is_empty()).then_some(Problem::FrameHeader(start)),
            );
            let lost =
                |hole| Problem::Lost(widen(hole, segment.offset_of(first)), Some(segment.base));
            problems.extend(holes.iter().map(lost));
        }
        let time_at = |at| times[times.partition_point(|time| time.0 <= at) - 1].1;
        let place = |hole: Range<usize>| {
            (first.plus(hole.start)..first.plus(hole.end), time_at(hole.start))
        };
        let holes = holes.into_iter().map(place).collect();
        Ok(DamagedRange { range: start..end, holes, time: time_at(usize::MAX), running, seals })
    }
}
