//! Checks every file of a store.

use super::inventory::Inventory;
use super::offset_tracker::{LostMessages, LostTail, OffsetTracker};
use super::salvage::{DamagedFile, find_entries, widen};
use super::segments::{self, SegmentReport};
use super::walk::visit_checkpoint;
use super::{Finding, Problem, Visit, parked};
use crate::disk::Disk;
use crate::model::{LogPosition, TopicId};
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::frame::FrameLink;
use crate::store::consume_queue::QueueEnds;
use crate::store::consume_queue::file::read_ends;
use crate::store::parked::Parked;
use crate::store::{Layout, StoreResult, log_bounds, table};
use std::path::Path;

pub struct Verification<'a> {
    pub findings: Vec<Finding>,
    pub lost_messages: Vec<LostMessages>,
    pub(super) inventory: Inventory<'a>,
    pub(super) segments: Vec<SegmentReport>,
    pub(super) parked: Vec<Parked>,
    pub(super) min_offsets: QueueEnds,
    pub(super) tails: Vec<LostTail>,
    /// What is left of the checkpoints, if none is sound and the log cannot stand in for them.
    pub(super) salvaged: Option<Checkpoint>,
}

impl<'a> Verification<'a> {
    /// `progress` is told the share of the log that is read, in per cent.
    pub fn run(
        disk: &'a dyn Disk,
        layout: &'a Layout,
        visit: Visit<'_>,
        progress: &mut dyn FnMut(u64),
    ) -> StoreResult<Self> {
        let mut verification = Self {
            inventory: Inventory::take(disk, layout)?,
            findings: Vec::new(),
            lost_messages: Vec::new(),
            segments: Vec::new(),
            parked: Vec::new(),
            min_offsets: Vec::new(),
            tails: Vec::new(),
            salvaged: None,
        };
        visit_checkpoint(&verification.inventory, visit);
        verification.check_log_bounds()?;
        verification.check_parked()?;
        verification.check_log(visit, progress)?;
        verification.check_checkpoints();
        Ok(verification)
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn has_damage(&self) -> bool {
        self.findings.iter().any(|finding| finding.problem.is_damage())
    }

    fn note(&mut self, path: &Path, problems: impl IntoIterator<Item = Problem>) {
        self.findings.extend(Finding::all(path, problems));
    }

    fn check_log_bounds(&mut self) -> StoreResult<()> {
        let Inventory { disk, layout, has_format, start, .. } = self.inventory;
        self.note(&layout.format(), (!has_format).then_some(Problem::Missing));
        let synced = DamagedFile::open(disk, &layout.synced())?;
        if synced.exists() && log_bounds::decode::<LogPosition>(&synced.read_all()?).is_none() {
            self.note(&layout.synced(), [Problem::Replaceable]);
        }
        let problem = match &self.inventory.noted_start {
            None => Some(Problem::LogStart),
            Some(noted) => {
                (noted.position < start).then_some(Problem::MissingStart(noted.position..start))
            }
        };
        self.note(&layout.log_start(), problem);
        Ok(())
    }

    fn check_parked(&mut self) -> StoreResult<()> {
        for (base, file) in parked::list(&self.inventory)? {
            let problems = match &file {
                Some(file) => parked::read(&self.inventory, file)?.1,
                None => vec![Problem::Missing],
            };
            self.note(&self.inventory.layout.parked(base), problems);
            self.parked.extend(file);
        }
        Ok(())
    }

    fn check_log(&mut self, visit: Visit<'_>, progress: &mut dyn FnMut(u64)) -> StoreResult<()> {
        let Inventory { disk, layout, start, .. } = self.inventory;
        let noted = self.inventory.noted_start.as_ref();
        let mut tracker =
            noted.map(|noted| OffsetTracker::starting_at(&noted.min_offsets)).unwrap_or_default();
        if noted.is_some_and(|noted| noted.position < start) {
            tracker.note_damage(start);
        }
        let length = self.inventory.last_base().0.saturating_sub(start.0).max(1);
        let (mut next, mut lacks_indexes) = (Some(start), false);
        while let Some(base) = next {
            progress(((base.0 - start.0) / length.div_ceil(100)).min(99));
            let previous = self.segments.last();
            let mut report = segments::read(&self.inventory, base, previous, &mut tracker, visit)?;
            self.note(&layout.segment(base), report.problems.drain(..));
            next = report.seal.map(|_| report.segment.end());
            if next.is_some() {
                lacks_indexes |= !self.check_indexes(&report)?;
            }
            self.segments.push(report);
        }
        self.note(&layout.index_dir(), lacks_indexes.then_some(Problem::MissingIndex));
        // An index lists every queue, so only the newest readable one is needed.
        let mut newest_first = self.segments.iter().rev();
        let ends = newest_first.find_map(|report| read_ends(disk, layout, &report.segment).ok());
        tracker.note_index(ends.unwrap_or_default());
        self.min_offsets = tracker.min_offsets();
        (self.lost_messages, self.tails) = tracker.finish();
        Ok(())
    }

    /// Returns whether both files are there.
    fn check_indexes(&mut self, report: &SegmentReport) -> StoreResult<bool> {
        let (Inventory { disk, layout, .. }, segment) = (&self.inventory, report.segment);
        let (disk, mut are_there) = (*disk, true);
        for path in [layout.queue_index(segment.base), layout.key_index(segment.base)] {
            if !DamagedFile::open(disk, &path)?.exists() {
                are_there = false;
            } else if !report.is_damaged()
                && table::verify(disk, &path, &segment)?.map(|header| header.seal) != report.seal
            {
                self.note(&path, [Problem::Replaceable]);
            }
        }
        Ok(are_there)
    }

    fn check_checkpoints(&mut self) {
        let Inventory { layout, start, .. } = self.inventory;
        let files = self.inventory.checkpoint_files.clone();
        let newest = self.inventory.newest_checkpoint.as_ref().map(|newest| newest.position);
        let damaged = files.iter().enumerate().filter_map(|(slot, file)| {
            file.as_ref().filter(|file| checkpoint::decode(file).is_none()).map(|file| (slot, file))
        });
        if newest.unwrap_or_default() >= start {
            for (slot, _) in damaged {
                self.note(&layout.checkpoint(slot), [Problem::Replaceable]);
            }
            return;
        }
        self.note(layout.root(), [Problem::NoCheckpoint]);
        let place = |file| checkpoint::claimed_by(file).filter(|claim| self.is_believable(claim));
        let placed = damaged.map(|(slot, file)| (slot, file, place(file)));
        let best = placed
            .max_by_key(|(_, file, claim)| (claim.as_ref().map(|it| it.position), file.len()));
        let link = FrameLink { is_rewritten: true, ..FrameLink::default() };
        let mut salvaged = Checkpoint { position: start, link, ..Checkpoint::default() };
        if let Some((slot, file, claim)) = best {
            let (bytes, mut entries) =
                (claim.as_ref().map_or(file, |claim| &claim.entries), Vec::new());
            let holes = find_entries(bytes, |at, entry| {
                let is_sound = entry.verify_unplaced();
                // If the header is not trusted, only definitions are salvaged, since they stay
                // right whichever part of the log is replayed over them.
                if is_sound && (claim.is_some() || entry.topic() == TopicId::EVERY_SHARD) {
                    entries.extend_from_slice(&bytes[at..at + entry.size()]);
                }
                is_sound
            });
            let header_bytes = (file.len() - bytes.len()).saturating_sub(checkpoint::CRC_BYTES);
            let lost = |hole| Problem::Lost(widen(hole, header_bytes), None);
            self.note(&layout.checkpoint(slot), holes.iter().map(lost));
            salvaged.position = claim.map_or(start, |claim| claim.position);
            salvaged.entries = entries.into();
        }
        self.salvaged = Some(salvaged);
    }

    /// Whether the log agrees with the header of a damaged checkpoint.
    fn is_believable(&self, claim: &Checkpoint) -> bool {
        let follows = |report: &SegmentReport| {
            report.segment.end() == claim.position && report.seal == Some(claim.link)
        };
        claim.position == self.inventory.start || self.segments.iter().any(follows)
    }
}
