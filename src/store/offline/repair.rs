//! Repairs a damaged store, so that a broker can open it again.
//!
//! Copies of the damaged files are on disk before any is touched, and each is then replaced whole.
//! So a repair that was interrupted can be run again.

use super::inventory::Inventory;
use super::salvage::DamagedFile;
use super::{Verification, parked, rewrite};
use crate::disk::{self, NewFile};
use crate::model::{LogPosition, TopicId};
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::mix;
use crate::store::log_bounds::{self, LogStart};
use crate::store::parked::Parked;
use crate::store::recovery::folder;
use crate::store::{Entry, EntryKind, Envelope, Layout, Snapshot, StoreResult};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

impl Verification<'_> {
    /// Returns the folder that holds the original files and `report`. `salt_seed` must be random.
    pub fn repair(mut self, report: &str, salt_seed: u64) -> StoreResult<PathBuf> {
        let Inventory { disk, layout, .. } = self.inventory;
        let kept_in = self.keep_originals(report)?;
        for folder in [layout.log_dir(), layout.index_dir(), layout.parked_dir()] {
            disk.create_dir(&folder)?;
        }
        self.delete_indexes()?;
        let mut tails = std::mem::take(&mut self.tails).into();
        for report in self.segments.iter().filter(|report| report.is_damaged()) {
            let (base, path) = (report.segment.base, layout.segment(report.segment.base));
            let (old, new) = (DamagedFile::open(disk, &path)?, NewFile::create(disk, path)?);
            rewrite::rewrite(report, &old, new, &mut tails, mix(salt_seed, base.0))?;
        }
        self.repair_checkpoints()?;
        self.repair_log_start()?;
        if self.is_damaged(&layout.synced()) {
            disk.remove(&layout.synced())?;
        }
        disk::replace(disk, layout.format(), folder::format_line().as_bytes())?;
        Ok(kept_in)
    }

    fn is_damaged(&self, path: &Path) -> bool {
        self.findings.iter().any(|finding| finding.path == path && finding.problem.is_damage())
    }

    fn keep_originals(&self, report: &str) -> StoreResult<PathBuf> {
        let Inventory { disk, layout, .. } = self.inventory;
        disk.create_dir(&layout.damaged_dir())?;
        let names = disk.list(&layout.damaged_dir())?;
        let last = names.iter().filter_map(|name| name.parse::<u32>().ok()).max();
        let kept_in = layout.damaged_dir().join((u64::from(last.unwrap_or(0)) + 1).to_string());
        disk.create_dir(&kept_in)?;
        disk.sync_dir(&layout.damaged_dir())?;
        disk.sync_dir(layout.root())?;
        disk::replace(disk, kept_in.join("report.txt"), report.as_bytes())?;

        let damaged = self.findings.iter().filter(|finding| finding.problem.is_damage());
        let mut paths: BTreeSet<_> = damaged.map(|finding| finding.path.clone()).collect();
        if paths.remove(layout.root()) {
            paths.extend((0..checkpoint::SLOTS).map(|slot| layout.checkpoint(slot)));
        }
        for path in paths {
            let old = DamagedFile::open(disk, &path)?;
            if let Some(name) = path.file_name().filter(|_| old.exists()) {
                let mut copy = NewFile::create(disk, kept_in.join(name))?;
                rewrite::copy(&old, 0..old.size, &mut copy)?;
                copy.publish()?;
            }
        }
        Ok(kept_in)
    }

    /// Also deletes the indexes of the segments after a loss, since a gap in a queue is indexed
    /// with the message that follows it.
    fn delete_indexes(&self) -> StoreResult<()> {
        let Inventory { disk, layout, .. } = self.inventory;
        let first_rewritten = self.segments.iter().find(|report| report.is_damaged());
        let stale_from = match self.is_damaged(&layout.log_start()) {
            true => Some(LogPosition(0)),
            false => first_rewritten.map(|report| report.segment.base),
        };
        for name in disk.list(&layout.index_dir())? {
            let path = layout.index_dir().join(&name);
            if self.is_damaged(&path)
                || (stale_from.is_some() && Layout::base_of(&name) >= stale_from)
            {
                disk.remove(&path)?;
            }
        }
        Ok(disk.sync_dir(&layout.index_dir())?)
    }

    fn repair_checkpoints(&self) -> StoreResult<()> {
        let Inventory { disk, layout, start, .. } = self.inventory;
        let best = self.salvaged.as_ref().or(self.inventory.newest_checkpoint.as_ref());
        for (slot, file) in self.inventory.checkpoint_files.iter().enumerate() {
            let path = layout.checkpoint(slot);
            let position = file.as_ref().and_then(checkpoint::decode).map(|found| found.position);
            if position.unwrap_or_default() >= start && !self.is_damaged(&path) {
                continue;
            }
            let Some(Checkpoint { position, link, entries }) = best.cloned() else {
                // The log is complete, so it can be replayed in place of the checkpoint.
                disk.remove(&path)?;
                continue;
            };
            let has_loss = self.salvaged.is_some();
            let snapshot: Snapshot = Box::new(move |out| {
                if has_loss {
                    out.put(Envelope::new(EntryKind::LOST, TopicId::EVERY_SHARD), &[])?;
                }
                Entry::all(&entries, LogPosition(0)).try_for_each(|(_, entry)| {
                    let (kind, topic, settles) = (entry.kind(), entry.topic(), entry.settles());
                    out.put(Envelope { kind, topic, settles }, entry.payload())
                })
            });
            checkpoint::write(disk, path, position, link, [&snapshot].into_iter())?;
        }
        Ok(())
    }

    fn repair_log_start(&self) -> StoreResult<()> {
        let Inventory { disk, layout, start: position, ref noted_start, .. } = self.inventory;
        let mut files = self.parked.clone();
        for file in files.iter_mut().filter(|it| self.is_damaged(&layout.parked(it.segment.base))) {
            let entries = parked::read(&self.inventory, file)?.0;
            *file = Parked::write(disk, layout, file.segment, entries.into_iter().map(Ok))?;
        }
        let noted = noted_start.as_ref().filter(|noted| noted.position == position);
        let min_offsets = noted.map_or(&self.min_offsets, |noted| &noted.min_offsets).clone();
        Ok(log_bounds::write_log_start(
            disk,
            layout,
            &LogStart { position, min_offsets, parked: files },
        )?)
    }
}
