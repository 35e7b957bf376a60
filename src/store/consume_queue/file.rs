//! A `.queues` file, which has three tables: the runs, sorted by queue and offset; their slots, in
//! the same order; and the places, sorted by position.
//!
//! It lists only the queues that have a message in the indexed file.

use super::bounds::HIGHEST_OFFSET;
use super::filter::QueueFilter;
use super::memory::{Run, SealedQueues};
use super::{Place, QueueKey, Slot};
use crate::disk::{Disk, DiskResult, NewFile};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId};
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::store::table::{Row, TableReader, TableWriter, pages_for, partition_point};
use crate::store::{Layout, LogFile, StoreResult};
use crate::wire::Cursor;
use bytes::BufMut;
use std::ops::Range;

/// The bit of a place's size that marks a timer or a half message.
const IS_WAITING: u32 = 1 << 31;

impl Row for Run {
    const BYTES: usize = 28;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.key.topic.0);
        out.put_u32(self.key.queue.0);
        out.put_u64(self.first.0);
        out.put_u32(self.start);
        out.put_u32(self.count);
        out.put_u32(self.bytes);
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        let key = QueueKey { topic: TopicId(input.u32()?), queue: QueueId(input.u32()?) };
        let first = QueueOffset(input.u64()?);
        let (start, count, bytes) = (input.u32()?, input.u32()?, input.u32()?);
        let is_possible = key.queue.is_possible() && first <= HIGHEST_OFFSET && count > 0;
        is_possible.then_some(Self { key, first, start, count, bytes })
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
        let slot = Self { position, size, tag_hash: input.i32()?, store_time: input.i64()? };
        (size as usize > ENVELOPE_BYTES).then_some(slot)
    }
}

impl Row for Place {
    const BYTES: usize = 16;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u64(self.position.0);
        out.put_u32(self.offset);
        out.put_u32(self.size | if self.is_waiting { IS_WAITING } else { 0 });
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        let (position, offset, size) = (LogPosition(input.u64()?), input.u32()?, input.u32()?);
        Some(Self { position, offset, size: size & !IS_WAITING, is_waiting: size >= IS_WAITING })
    }
}

/// Returns the index's size. The bytes do not depend on how the parts divide the queues.
pub fn write(
    disk: &dyn Disk,
    layout: &Layout,
    file: LogFile,
    parts: &[&SealedQueues],
) -> DiskResult<(u64, QueueFilter)> {
    let of_parts = parts.iter().flat_map(|&part| part.runs.iter().map(move |run| (*run, part)));
    let mut runs: Vec<_> = of_parts.collect();
    let mut places: Vec<_> = parts.iter().flat_map(|part| &part.places).copied().collect();
    // Each part is sorted already, which the stable sort exploits.
    runs.sort_by_key(|run| run.0.key);
    places.sort_by_key(|place| place.position);
    let mut keys: Vec<_> = runs.iter().map(|run| run.0.key).collect();
    keys.dedup();

    let (slots, filter) = (parts.iter().map(|part| part.slots.len()).sum(), QueueFilter::of(&keys));
    let pages =
        pages_for::<Run>(runs.len()) + pages_for::<Slot>(slots) + pages_for::<Place>(places.len());
    let output = NewFile::create(disk, layout.queue_index(file.id))?;
    let rows = [runs.len(), slots, places.len()];
    let mut writer = TableWriter::create(output, file, rows, pages, &filter.0)?;
    writer.write_table(runs.iter().scan(0, |start, (run, _)| {
        Some(Run { start: std::mem::replace(start, *start + run.count), ..*run })
    }))?;
    writer.write_table(runs.iter().flat_map(|(run, part)| &part.slots[run.slots()]).copied())?;
    writer.write_table(places)?;
    Ok((writer.publish()?, filter))
}

pub struct QueueFile<'a>(pub TableReader<'a>);

impl QueueFile<'_> {
    pub fn run_count(&self) -> usize {
        self.0.header.rows[0]
    }

    pub fn run(&mut self, index: usize) -> StoreResult<Run> {
        let run: Run = self.0.row(0, index)?;
        if run.slots().end <= self.0.header.rows[1] { Ok(run) } else { Err(self.0.damaged()) }
    }

    fn count_runs(&mut self, is_before: impl Fn(Run) -> bool) -> StoreResult<usize> {
        partition_point(self.run_count(), |at| self.run(at).map(&is_before))
    }

    pub fn runs_of_topic(&mut self, topic: TopicId) -> StoreResult<Vec<Run>> {
        let first = self.count_runs(|run| run.key.topic < topic)?;
        (first..self.count_runs(|run| run.key.topic <= topic)?).map(|at| self.run(at)).collect()
    }

    /// The indexes of the queue's runs. It has several only where messages between are gone.
    pub fn runs_of(&mut self, key: QueueKey) -> StoreResult<Range<usize>> {
        Ok(self.count_runs(|run| run.key < key)?..self.count_runs(|run| run.key <= key)?)
    }

    /// The indexes of the slots of this queue, or else of the next one that has any.
    pub fn queue_from(&mut self, key: QueueKey) -> StoreResult<Option<(QueueKey, Range<usize>)>> {
        let first = self.count_runs(|run| run.key < key)?;
        if first == self.run_count() {
            return Ok(None);
        }
        let first = self.run(first)?;
        let last = self.count_runs(|run| run.key <= first.key)?.saturating_sub(1);
        Ok(Some((first.key, first.slots().start..self.run(last)?.slots().end)))
    }

    /// Up to `limit` slots of these runs of one queue, from `from` on.
    pub fn slots_from(
        &mut self,
        runs: Range<usize>,
        from: QueueOffset,
        limit: usize,
    ) -> StoreResult<Vec<(QueueOffset, Slot)>> {
        let passed =
            partition_point(runs.len(), |at| Ok(self.run(runs.start + at)?.end() <= from))?;
        let mut found = Vec::new();
        for index in runs.skip(passed) {
            let run = self.run(index)?;
            for (offset, slot) in run.between(from..run.end()) {
                found.push((offset, self.slot(slot)?));
                if found.len() >= limit {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    pub fn slot(&mut self, index: usize) -> StoreResult<Slot> {
        let slot: Slot = self.0.row(pages_for::<Run>(self.run_count()), index)?;
        if self.0.header.covers(slot.position, slot.size) {
            Ok(slot)
        } else {
            Err(self.0.damaged())
        }
    }

    /// The queue offset of the slot with this index.
    pub fn offset_of(&mut self, slot: usize) -> StoreResult<QueueOffset> {
        let run = self.count_runs(|run| run.slots().end <= slot)?;
        let run = self.run(run)?;
        let index = slot.checked_sub(run.slots().start).ok_or_else(|| self.0.damaged())?;
        Ok(run.first.plus(index))
    }

    pub fn slot_count(&self) -> usize {
        self.0.header.rows[1]
    }

    fn place(&mut self, index: usize) -> StoreResult<Place> {
        let pages_before =
            pages_for::<Run>(self.run_count()) + pages_for::<Slot>(self.slot_count());
        let place: Place = self.0.row(pages_before, index)?;
        if self.0.header.covers(place.position, place.size) {
            Ok(place)
        } else {
            Err(self.0.damaged())
        }
    }

    /// Of the timers and half messages, whether or not they still wait.
    pub fn waiting_places(&mut self) -> StoreResult<Vec<Place>> {
        let rows = self.0.header.rows[2];
        let has_only_messages = self.0.header.file.id.is_compacted() && rows == self.slot_count();
        let places = (0..if has_only_messages { 0 } else { rows }).map(|at| self.place(at));
        places.filter(|place| !place.as_ref().is_ok_and(|place| !place.is_waiting)).collect()
    }

    /// Where in the indexed file the messages of these runs start, in order.
    pub fn file_offsets_of(&mut self, runs: &[Run]) -> StoreResult<Vec<u32>> {
        let positions = runs.iter().flat_map(Run::slots).map(|at| Ok(self.slot(at)?.position));
        let mut positions = positions.collect::<StoreResult<Vec<_>>>()?;
        positions.sort_unstable();
        let id = self.0.header.file.id;
        if !id.is_compacted() {
            return Ok(positions.iter().map(|it| (it.0 - id.base.0) as u32).collect());
        }
        let mut offsets = Vec::with_capacity(positions.len());
        for at in 0..self.0.header.rows[2] {
            let place = self.place(at)?;
            offsets.extend(positions.binary_search(&place.position).ok().map(|_| place.offset));
        }
        Ok(offsets)
    }

    pub fn find_place(&mut self, position: LogPosition) -> StoreResult<Option<Place>> {
        let rows = self.0.header.rows[2];
        let at = partition_point(rows, |at| Ok(self.place(at)?.position < position))?;
        let place = (at < rows).then(|| self.place(at)).transpose()?;
        Ok(place.filter(|place| place.position == position))
    }
}
