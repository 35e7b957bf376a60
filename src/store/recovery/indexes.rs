//! Checks the index files of sealed segments, and rebuilds those that are missing.

use crate::disk::Disk;
use crate::store::commit_log::frame::Link;
use crate::store::commit_log::scan::Scanner;
use crate::store::commit_log::segment::Segment;
use crate::store::consume_queue::QueueEnds;
use crate::store::consume_queue::file::read_ends;
use crate::store::keeper::write_indexes;
use crate::store::view::Indexed;
use crate::store::{Entry, Layout, Sealed, ShardStore, StoreError, StoreResult, table};

pub(super) struct Indexes<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub min_offsets: &'a QueueEnds,
    /// The segments so far, from the start of the log.
    pub indexed: Vec<Indexed>,
}

impl Indexes<'_> {
    /// Takes the sealed segment that follows those added before.
    pub(super) fn add(&mut self, segment: Segment) -> StoreResult<()> {
        let queues =
            table::read_header(self.disk, &self.layout.queue_index(segment.base), &segment)?;
        let keys = table::read_header(self.disk, &self.layout.key_index(segment.base), &segment)?;
        let seal = match queues.zip(keys) {
            Some((header, _)) => header.seal,
            None => self.rebuild(self.indexed.len(), segment)?,
        };
        self.indexed.push(Indexed { segment, sealed_at: seal.time, seal: seal.position });
        Ok(())
    }

    /// Every queue's end after the first `segments` segments.
    pub(super) fn ends_after(&self, segments: usize) -> StoreResult<QueueEnds> {
        let Some(last) = segments.checked_sub(1) else { return Ok(self.min_offsets.clone()) };
        let segment = self.indexed[last].segment;
        match read_ends(self.disk, self.layout, &segment) {
            Err(StoreError::DamagedIndex(_)) => {
                self.rebuild(last, segment)?;
                read_ends(self.disk, self.layout, &segment)
            }
            other => other,
        }
    }

    fn rebuild(&self, segments_before: usize, segment: Segment) -> StoreResult<Link> {
        let path = self.layout.segment(segment.base);
        tracing::info!(?path, "rebuilding the indexes of a segment");
        let mut store = ShardStore::new(0);
        store.start_at(segment.base, self.ends_after(segments_before)?.into_iter());
        let file = self.disk.open(&path)?;
        let mut scanner = Scanner::new(&*file, segment, None);
        while let Some(frame) = scanner.next_frame()? {
            for (position, entry) in Entry::all(&frame.entries, frame.entries_position()) {
                store.index(position, &entry);
            }
        }
        let Some(link) = scanner.link.filter(|_| scanner.is_sealed) else {
            let cause = "a frame of a sealed segment is not whole";
            return Err(StoreError::DamagedLog { path, position: scanner.position, cause });
        };
        let part = store.seal(Sealed { segment, link, wants_checkpoint: false }, Vec::new());
        write_indexes(self.disk, self.layout, &[part])?;
        Ok(link)
    }
}
