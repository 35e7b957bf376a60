//! A segment's `.queues` file: a sorted table of runs, then their slots.

use super::memory::{Run, SealedQueues};
use super::{QueueEnds, QueueKey, Slot};
use crate::disk::{Disk, DiskResult, NewFile};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId};
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::table::{Row, TableReader, TableWriter, blame_index, pages_for, partition_point};
use crate::store::{Layout, StoreResult};
use crate::wire::Cursor;
use bytes::BufMut;

/// This is far beyond any real queue, and low enough that sums of offsets cannot overflow.
const HIGHEST_OFFSET: u64 = 1 << 62;

impl Row for Run {
    const BYTES: usize = 24;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.key.topic.0);
        out.put_u32(self.key.queue.0);
        out.put_u64(self.first.0);
        out.put_u32(self.start);
        out.put_u32(self.count);
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        let key = QueueKey { topic: TopicId(input.u32()?), queue: QueueId(input.u32()?) };
        let first = QueueOffset(input.u64()?);
        let is_possible = key.queue.is_possible() && first.0 <= HIGHEST_OFFSET;
        is_possible.then_some(Self { key, first, start: input.u32()?, count: input.u32()? })
    }
}

impl Row for Slot {
    const BYTES: usize = 24;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u64(self.position.0);
        out.put_u32(self.size);
        out.put_i32(self.tag_hash);
        out.put_i64(self.store_time);
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        let (position, size) = (LogPosition(input.u64()?), input.u32()?);
        Some(Self { position, size, tag_hash: input.i32()?, store_time: input.i64()? })
    }
}

pub fn write(
    disk: &dyn Disk,
    layout: &Layout,
    segment: &Segment,
    seal: FrameLink,
    parts: &[&SealedQueues],
) -> DiskResult<()> {
    let (mut runs, mut slots) = (Vec::new(), 0);
    for part in parts {
        runs.extend(part.runs.iter().map(|run| Run { start: run.start + slots as u32, ..*run }));
        slots += part.slots.len();
    }
    // Each part is sorted already, which the stable sort exploits.
    runs.sort_by_key(|run| run.key);
    let pages = pages_for::<Run>(runs.len()) + pages_for::<Slot>(slots);
    let file = NewFile::create(disk, layout.queue_index(segment.base))?;
    let mut writer = TableWriter::create(file, segment, seal, runs.len(), pages)?;
    writer.write_table(runs)?;
    writer.write_table(parts.iter().flat_map(|part| &part.slots).copied())?;
    writer.publish()
}

pub struct QueueFile<'a>(pub TableReader<'a>);

impl QueueFile<'_> {
    /// `None` if the queue had never held a message when the segment was sealed.
    pub fn run(&mut self, key: QueueKey) -> StoreResult<Option<Run>> {
        Ok(self.run_from(key)?.filter(|run| run.key == key))
    }

    /// The run of this queue, or else of the next one that has a run.
    pub fn run_from(&mut self, key: QueueKey) -> StoreResult<Option<Run>> {
        let rows = self.0.header.rows;
        let at = partition_point(rows, |at| Ok(self.0.row::<Run>(0, at)?.key < key))?;
        (at < rows).then(|| self.0.row::<Run>(0, at)).transpose()
    }

    pub fn slot(&mut self, run: &Run, index: usize) -> StoreResult<Slot> {
        let pages_before = pages_for::<Run>(self.0.header.rows);
        let slot: Slot = self.0.row(pages_before, run.start as usize + index)?;
        if self.0.header.covers(slot.position, slot.size) {
            Ok(slot)
        } else {
            Err(self.0.damaged())
        }
    }
}

fn read_runs(disk: &dyn Disk, layout: &Layout, segment: &Segment) -> StoreResult<Vec<Run>> {
    let path = layout.queue_index(segment.base);
    let mut mapping = disk.map(&path).map_err(blame_index)?;
    let mut table = TableReader::open(mapping.as_mut(), path, segment)?;
    (0..table.header.rows).map(|at| table.row(0, at)).collect()
}

/// Every queue's end at the end of a segment.
pub fn read_ends(disk: &dyn Disk, layout: &Layout, segment: &Segment) -> StoreResult<QueueEnds> {
    Ok(read_runs(disk, layout, segment)?.into_iter().map(|run| (run.key, run.end())).collect())
}

/// Every queue's end at the start of a segment.
pub fn read_starts(disk: &dyn Disk, layout: &Layout, segment: &Segment) -> StoreResult<QueueEnds> {
    let runs = read_runs(disk, layout, segment)?.into_iter();
    Ok(runs.filter(|run| run.first.0 > 0).map(|run| (run.key, run.first)).collect())
}
