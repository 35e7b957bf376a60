//! Checks every file of a store.

use super::inventory::Inventory;
use super::offset_tracker::{LostMessages, LostTail, OffsetTracker};
use super::salvage::{DamagedFile, find_entries, widen};
use super::segments::{self, SegmentReport};
use super::walk::visit_checkpoint;
use super::{Finding, Problem, Visit, compacted};
use crate::disk::Disk;
use crate::model::{LogPosition, QueueId, TopicId};
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::frame::FrameLink;
use crate::store::consume_queue::QueueEnds;
use crate::store::consume_queue::bounds::QueueBounds;
use crate::store::consume_queue::file::QueueFile;
use crate::store::table::TableReader;
use crate::store::{Entry, FileId, Layout, LogFile, StoreResult, small_file, table};
use crate::wire::record::Record;
use std::collections::BTreeMap;
use std::path::Path;

pub struct Verification<'a> {
    pub findings: Vec<Finding>,
    pub lost_messages: Vec<LostMessages>,
    pub(super) inventory: Inventory<'a>,
    pub(super) segments: Vec<SegmentReport>,
    pub(super) bounds: QueueBounds,
    /// For each topic, a record of its highest queue, without its body. It names the topic.
    pub(super) samples: BTreeMap<TopicId, (QueueId, Vec<u8>)>,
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
            bounds: Vec::new(),
            samples: BTreeMap::new(),
            tails: Vec::new(),
            salvaged: None,
        };
        visit_checkpoint(&verification.inventory, visit);
        verification.check_small_files()?;
        let mut samples = BTreeMap::new();
        let visit: Visit<'_> = &mut |path, position, entry| {
            let is_new =
                || samples.get(&entry.topic()).is_none_or(|it: &(_, _)| it.0 < entry.queue());
            if let Some(record) =
                (entry.holds_record() && is_new()).then(|| entry.record()).flatten()
            {
                let sample = Record { body: &[], properties: "", ..record }.to_vec();
                samples.insert(entry.topic(), (record.queue, sample));
            }
            visit(path, position, entry)
        };
        verification.check_log(visit, progress)?;
        verification.samples = samples;
        verification.check_checkpoints();
        Ok(verification)
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn compacted_count(&self) -> usize {
        self.inventory.manifest.files.iter().filter(|file| file.id.is_compacted()).count()
    }

    pub fn has_damage(&self) -> bool {
        self.findings.iter().any(|finding| finding.problem.is_damage())
    }

    fn note(&mut self, path: &Path, problems: impl IntoIterator<Item = Problem>) {
        self.findings.extend(Finding::all(path, problems));
    }

    fn check_small_files(&mut self) -> StoreResult<()> {
        let Inventory { disk, layout, has_format, has_manifest, start, .. } = self.inventory;
        self.note(&layout.format(), (!has_format).then_some(Problem::Missing));
        for path in [layout.synced(), layout.clock()] {
            let file = DamagedFile::open(disk, &path)?;
            if file.exists() && small_file::checked(&file.read_all()?).is_none() {
                self.note(&path, [Problem::Replaceable]);
            }
        }
        let noted = self.inventory.manifest.unbroken_from;
        let missing_start = (noted < start).then_some(Problem::MissingStart(noted..start));
        self.note(
            &layout.manifest(),
            if has_manifest { missing_start } else { Some(Problem::Manifest) },
        );
        Ok(())
    }

    fn check_log(&mut self, visit: Visit<'_>, progress: &mut dyn FnMut(u64)) -> StoreResult<()> {
        let Inventory { layout, start, .. } = self.inventory;
        let checkpoint = self.inventory.newest_checkpoint.as_ref();
        let tracker = &mut OffsetTracker::with_bounds(checkpoint.map_or(&[], |it| &it.entries));
        let listed = self.inventory.manifest.files.clone();
        let first = listed.first().map_or(start, |first| first.id.base);
        let length = self.inventory.last_base().0.saturating_sub(first.0).max(1);
        let mut tell =
            |base: LogPosition| progress(((base.0 - first.0) / length.div_ceil(100)).min(99));
        let mut has_indexes = true;
        for file in listed {
            tell(file.id.base);
            has_indexes &= match file.id.is_compacted() {
                true => self.check_compacted(&file, tracker, visit)?,
                false => self.check_segment(file.id.base, tracker, visit)?,
            };
        }
        if self.inventory.manifest.unbroken_from < start {
            tracker.note_damage(start);
        }
        let mut next = Some(start);
        while let Some(base) = next {
            tell(base);
            has_indexes &= self.check_segment(base, tracker, visit)?;
            next = self.segments.last().and_then(|last| last.seal.map(|_| last.segment.end()));
        }
        self.note(&layout.index_dir(), (!has_indexes).then_some(Problem::MissingIndex));
        self.bounds = tracker.bounds();
        (self.lost_messages, self.tails) = std::mem::take(tracker).finish();
        Ok(())
    }

    /// Returns whether it has the indexes that it should have.
    fn check_segment(
        &mut self,
        base: LogPosition,
        tracker: &mut OffsetTracker,
        visit: Visit<'_>,
    ) -> StoreResult<bool> {
        let mut report =
            segments::read(&self.inventory, base, self.segments.last(), tracker, visit)?;
        self.note(&self.inventory.layout.segment(base), report.problems.drain(..));
        let file =
            report.seal.map(|seal| LogFile::of_segment(report.segment, seal, report.frames_end));
        let has_indexes = file.map(|file| self.check_indexes(&file, report.is_damaged(), tracker));
        self.segments.push(report);
        has_indexes.unwrap_or(Ok(true))
    }

    /// Like `check_segment`.
    fn check_compacted(
        &mut self,
        file: &LogFile,
        tracker: &mut OffsetTracker,
        visit: Visit<'_>,
    ) -> StoreResult<bool> {
        let path = self.inventory.layout.file(file.id);
        let visit_sound = |position, entry: &Entry<'_>, follows_damage| {
            if follows_damage {
                tracker.note_damage(position);
            }
            tracker.note_entry(position, entry);
            visit(&path, Some(position), entry);
        };
        let problems = compacted::read(&self.inventory, file, visit_sound)?;
        if problems.iter().any(|problem| *problem != Problem::Replaceable) {
            tracker.note_damage(file.end);
        }
        let is_damaged = !problems.is_empty();
        self.note(&path, problems);
        self.check_indexes(file, is_damaged, tracker)
    }

    /// The offsets that a file's index shows its queues to have reached.
    fn ends_in_index(&self, id: FileId) -> StoreResult<QueueEnds> {
        let path = self.inventory.layout.queue_index(id);
        let mut mapping = self.inventory.disk.map(&path)?;
        let mut index = QueueFile(TableReader::open(mapping.as_mut(), path, id)?);
        (0..index.run_count()).map(|at| index.run(at).map(|run| (run.key, run.end()))).collect()
    }

    /// Returns whether both files are there.
    fn check_indexes(
        &mut self,
        file: &LogFile,
        is_damaged: bool,
        tracker: &mut OffsetTracker,
    ) -> StoreResult<bool> {
        let Inventory { disk, layout, .. } = self.inventory;
        let mut are_there = true;
        if is_damaged {
            tracker.note_index(self.ends_in_index(file.id).unwrap_or_default());
        }
        for path in [layout.queue_index(file.id), layout.key_index(file.id)] {
            if !DamagedFile::open(disk, &path)?.exists() {
                are_there = false;
            } else if !is_damaged
                && table::verify(disk, &path, file.id)?.map(|it| it.file) != Some(*file)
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
