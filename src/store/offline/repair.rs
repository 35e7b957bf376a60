//! Repairs a damaged store, so that a broker can open it again.
//!
//! Copies of the damaged files are on disk before any is touched, and each is then replaced whole.
//! So a repair that was interrupted can be run again.

use super::inventory::Inventory;
use super::salvage::DamagedFile;
use super::{Verification, compacted, rewrite};
use crate::disk::{self, NewFile};
use crate::model::TopicId;
use crate::store::commit_log::mix;
use crate::store::compacted::CompactedWriter;
use crate::store::consume_queue::bounds::write_bounds;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder::Format;
use crate::store::{EntryKind, Envelope, Layout, LogFile, Snapshot, StoreResult, checkpoint};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

impl Verification<'_> {
    /// Returns the folder that holds the original files and `report`. `salt_seed` must be random.
    pub fn repair(mut self, report: &str, salt_seed: u64) -> StoreResult<PathBuf> {
        let Inventory { disk, layout, .. } = self.inventory;
        // A repaired backup is no longer a copy of its broker.
        disk::remove_if_present(disk, &layout.backup_note())?;
        let kept_in = self.keep_originals(report)?;
        for folder in [layout.log_dir(), layout.index_dir(), layout.compacted_dir()] {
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
        self.repair_manifest()?;
        let notes = [layout.synced(), layout.clock()];
        notes.iter().filter(|path| self.is_damaged(path)).try_for_each(|path| disk.remove(path))?;
        Format::Current.write(disk, layout)?;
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

    /// Those that are damaged, and those of damaged files.
    fn delete_indexes(&self) -> StoreResult<()> {
        let Inventory { disk, layout, .. } = self.inventory;
        let damaged = self.findings.iter().filter(|finding| finding.problem.is_damage());
        let base_of = |path: &Path| Layout::base_of(path.file_name()?.to_str()?);
        let bases: BTreeSet<_> = damaged.filter_map(|finding| base_of(&finding.path)).collect();
        for name in disk.list(&layout.index_dir())? {
            if Layout::base_of(&name).is_some_and(|base| bases.contains(&base)) {
                disk.remove(&layout.index_dir().join(name))?;
            }
        }
        Ok(disk.sync_dir(&layout.index_dir())?)
    }

    /// What a salvaged checkpoint gets in the place of its lost entries: a mark, the queues' bounds,
    /// and a record of each topic, from which the broker makes a topic that has no definition.
    fn stand_ins(&self) -> Snapshot {
        if self.salvaged.is_none() {
            return Box::new(|_| Ok(()));
        }
        let (bounds, samples) = (self.bounds.clone(), self.samples.clone());
        Box::new(move |out| {
            out.put(Envelope::new(EntryKind::LOST, TopicId::EVERY_SHARD), &[])?;
            // Of two topics with one name, the later is the one that exists.
            for (&topic, (_, record)) in samples.iter().rev() {
                out.put(Envelope::new(EntryKind::LOST, topic), record)?;
            }
            write_bounds(out, &bounds)
        })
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
            let Some(best) = best else {
                // The log is complete, so it can be replayed in place of the checkpoint.
                disk.remove(&path)?;
                continue;
            };
            best.write_with(disk, path, &self.stand_ins())?;
        }
        Ok(())
    }

    /// Writes the file again with its sound entries.
    fn repair_compacted(&self, file: &LogFile) -> StoreResult<LogFile> {
        let mut writer =
            CompactedWriter::create(self.inventory.disk, self.inventory.layout, *file)?;
        let mut written = Ok(());
        compacted::read(&self.inventory, file, |position, entry, _| {
            if written.is_ok() {
                written = writer.add(position, entry);
            }
        })?;
        written?;
        Ok(writer.publish()?.file)
    }

    fn repair_manifest(&self) -> StoreResult<()> {
        let Inventory { disk, layout, start, ref manifest, .. } = self.inventory;
        let repair = |file: &LogFile| match file.id.is_compacted()
            && self.is_damaged(&layout.file(file.id))
        {
            true => self.repair_compacted(file),
            false => Ok(*file),
        };
        let files = manifest.files.iter().map(repair).collect::<StoreResult<_>>()?;
        Ok(Manifest { unbroken_from: start, files }.write(disk, layout)?)
    }
}
