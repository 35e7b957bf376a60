//! Spare files, which are prepared ahead of time to become the next segments.
//!
//! A synced write to blocks that were written before needs no commit of the file system's journal,
//! which makes it a third faster and keeps it clear of other files' syncs. So a deleted segment
//! is reused, and a new file is filled with zeros, slowly, while it waits.

use crate::disk::{Disk, DiskResult, File};
use crate::model::LogPosition;
use crate::store::Layout;
use crate::store::commit_log::segment::Segment;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// The size of a piece of zeros, and the pause after it.
type FillPace = (u32, Duration);
/// The pace until the log first asks for a segment, since a broker that has just started has little
/// traffic.
const FAST_FILL: FillPace = (256 << 10, Duration::from_millis(2));
/// The pace from then on. The log's next sync waits for the zeros too, and the fast pace showed in
/// the p99.
const SLOW_FILL: FillPace = (32 << 10, Duration::from_millis(4));

struct Spare {
    path: PathBuf,
    filled: u32,
    /// Open while it is being filled.
    file: Option<Box<dyn File>>,
}

pub struct Spares {
    disk: Arc<dyn Disk>,
    layout: Layout,
    size: u32,
    files: VecDeque<Spare>,
    named: u64,
    fill_pace: FillPace,
}

impl Spares {
    pub fn new(disk: Arc<dyn Disk>, layout: Layout, size: u32) -> Self {
        Self { disk, layout, size, files: VecDeque::new(), named: 0, fill_pace: FAST_FILL }
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    /// A follower's segments have the size that its leader has chosen.
    pub(super) fn set_size(&mut self, size: u32) -> DiskResult<()> {
        while self.size != size && self.count() > 0 {
            self.delete_newest()?;
        }
        self.size = size;
        Ok(())
    }

    fn next_path(&mut self) -> PathBuf {
        self.named += 1;
        self.layout.spare(self.named)
    }

    pub fn add_new(&mut self) -> DiskResult<()> {
        let path = self.next_path();
        if let Err(error) = self.disk.create(&path)?.allocate(self.size.into()) {
            self.disk.remove(&path)?;
            return Err(error);
        }
        self.files.push_back(Spare { path, filled: 0, file: None });
        Ok(())
    }

    /// Takes over the file of a deleted segment of the right size.
    pub fn add_used(&mut self, segment: &Path) -> DiskResult<()> {
        let path = self.next_path();
        self.disk.rename(segment, &path)?;
        self.files.push_back(Spare { path, filled: self.size, file: None });
        Ok(())
    }

    pub(super) fn delete_newest(&mut self) -> DiskResult<()> {
        self.files.pop_back().map_or(Ok(()), |spare| self.disk.remove(&spare.path))
    }

    pub(super) fn fill_slowly(&mut self) {
        self.fill_pace = SLOW_FILL;
    }

    pub(super) fn fill_pause(&self) -> Duration {
        self.fill_pace.1
    }

    pub(super) fn time_to_fill(&self) -> Duration {
        self.fill_pause() * self.size.div_ceil(self.fill_pace.0)
    }

    /// Writes one more piece of zeros to the spare that is next in line. Returns whether there was one to write.
    pub fn fill_piece(&mut self) -> DiskResult<bool> {
        let Some(spare) = self.files.front_mut().filter(|spare| spare.filled < self.size) else {
            return Ok(false);
        };
        let length = self.fill_pace.0.min(self.size - spare.filled);
        let file = spare.file.take().map_or_else(|| self.disk.open(&spare.path), Ok)?;
        file.write_zeros(spare.filled.into(), length as usize)?;
        spare.filled += length;
        spare.file = (spare.filled < self.size).then_some(file);
        Ok(true)
    }

    /// Turns the oldest spare, filled or not, into an empty segment that survives a power cut.
    pub fn make_segment(&mut self, base: LogPosition, salt: u64) -> DiskResult<Option<Segment>> {
        let Some(spare) = self.files.front_mut() else { return Ok(None) };
        let (segment, path) = (Segment { base, size: self.size, salt }, self.layout.segment(base));
        spare.file = None;
        let file = self.disk.open(&spare.path)?;
        spare.filled = self.size;
        segment.write_header(&*file)?;
        file.sync()?;
        file.drop_cache();
        self.disk.rename(&spare.path, &path)?;
        spare.path = path;
        self.disk.sync_dir(&self.layout.log_dir())?;
        self.files.pop_front();
        Ok(Some(segment))
    }
}
