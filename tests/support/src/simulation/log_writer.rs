//! Does the writes and syncs that the committer asks for, each in two steps, so that other roles
//! run, and crashes fall, while one is in flight. Writes that are in flight together end in any order.

use super::content::SECTOR_BYTES;
use super::disk::MemoryFile;
use super::{MemoryDisk, Planted};
use fastrand::Rng;
use ringmq::disk::{BLOCK_BYTES, Disk, DiskResult, File};
use ringmq::model::Now;
use ringmq::store::{Committer, Layout, WRITES_IN_FLIGHT, Write};
use std::collections::VecDeque;

struct InFlight {
    write: Write,
    file: Box<MemoryFile>,
    bytes: Vec<u8>,
    written: usize,
}

pub(super) struct LogWriter {
    disk: MemoryDisk,
    layout: Layout,
    planted: Option<Planted>,
    /// Under `Planted::AckBeforeSync`, the file of the last write.
    deferred_sync: Option<Box<MemoryFile>>,
    /// Oldest first. `None` has ended, and waits for one before it.
    in_flight: VecDeque<Option<InFlight>>,
    /// Under `Planted::AckOutOfOrder`, the oldest write has been reported already.
    acked_early: bool,
    pub(super) is_syncing: bool,
}

impl LogWriter {
    pub(super) fn new(disk: MemoryDisk, layout: Layout, planted: Option<Planted>) -> Self {
        let in_flight = VecDeque::new();
        Self {
            disk,
            layout,
            planted,
            deferred_sync: None,
            in_flight,
            acked_early: false,
            is_syncing: false,
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn start(
        &mut self,
        committer: &mut Committer,
        now: Now,
        rng: &mut Rng,
    ) -> DiskResult<()> {
        if committer.poll_sync(now) {
            // A sync vouches for nothing that is written after it starts.
            self.sync(committer)?;
            self.is_syncing = true;
        }
        while let Some(write) = committer.poll_write(now) {
            self.start_write(committer, write, rng)?;
        }
        Ok(())
    }

    pub(super) fn start_write(
        &mut self,
        committer: &mut Committer,
        write: Write,
        rng: &mut Rng,
    ) -> DiskResult<()> {
        assert!(self.in_flight.len() - usize::from(self.acked_early) < WRITES_IN_FLIGHT);
        for InFlight { write: earlier, .. } in self.in_flight.iter().flatten() {
            assert_eq!(earlier.segment, write.segment);
            assert!(earlier.offset + earlier.length as u64 <= write.offset, "no block is shared");
        }
        assert_eq!((write.offset as usize % BLOCK_BYTES, write.length % BLOCK_BYTES), (0, 0));
        // A real buffer comes with old bytes in it.
        let mut bytes = vec![0xA5; write.length];
        committer.fill(&mut bytes);
        self.deferred_sync.take().map_or(Ok(()), |file| file.sync())?;
        let file = self.disk.file(&self.layout.segment(write.segment))?;
        assert!(write.offset + write.length as u64 <= file.size()?, "a segment never grows");
        // A short write, which ends anywhere.
        let written = rng.usize(..=write.length / SECTOR_BYTES) * SECTOR_BYTES;
        file.write_directly(write.offset, &bytes[..written])?;
        self.in_flight.push_back(Some(InFlight { write, file, bytes, written }));
        Ok(())
    }

    pub(super) fn finish_write(
        &mut self,
        committer: &mut Committer,
        now: Now,
        rng: &mut Rng,
    ) -> DiskResult<()> {
        let is_second = matches!(self.in_flight.get(1), Some(Some(_))) && rng.bool();
        let ended = self.in_flight[usize::from(is_second)].take();
        let InFlight { write, file, bytes, written } = ended.expect("a write");
        file.write_directly(write.offset + written as u64, &bytes[written..])?;
        match self.planted {
            _ if !write.sync => {}
            Some(Planted::AckBeforeSync) => self.deferred_sync = Some(file),
            Some(Planted::FailedSyncIsRetried) => file.sync().or_else(|_| file.sync())?,
            _ => file.sync()?,
        }
        if self.planted == Some(Planted::AckOutOfOrder) && is_second {
            self.acked_early = true;
            committer.write_done(now);
        }
        while matches!(self.in_flight.front(), Some(None)) {
            self.in_flight.pop_front();
            if !std::mem::take(&mut self.acked_early) {
                committer.write_done(now);
            }
        }
        Ok(())
    }

    pub(super) fn sync(&self, committer: &Committer) -> DiskResult<()> {
        self.disk.open(&self.layout.segment(committer.open_segment()))?.sync()
    }
}
