//! Finds messages in the sealed files: by queue offset, by time and by key.

use super::commit_log::entry::ENVELOPE_BYTES;
use super::consume_queue::{SCAN_SLOTS, Slot};
use super::key_index::memory::KeyBlock;
use super::key_index::{self, key_hash};
use super::reader::FileKind;
use super::table::partition_point;
use super::view::{IndexedFile, LogView, TimedFile};
use super::{
    Entry, EntryKind, FileId, Found, KeyQuery, QueueKey, QueueRead, Reader, StoreClock,
    StoreResult, TimeBound,
};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId, UnixMillis};
use crate::wire::record::Stamp;
use bytes::Bytes;
use std::ops::Range;

/// Records that have the key and are not wanted, such as timers, must not keep a helper busy for long.
const KEY_CANDIDATES: usize = 100_000;
/// Reading one record costs about as much as reading this many slots.
const SLOTS_PER_RECORD: usize = 32;

/// A query by key, with what only its shard knows.
pub(super) struct KeySearch {
    pub query: KeyQuery,
    pub before: Option<LogPosition>,
    pub recent: Vec<KeyBlock>,
    /// Of the queues of the query's topic.
    pub firsts: Vec<QueueOffset>,
    pub clock: StoreClock,
}

impl KeySearch {
    fn may_have_topic(&self, file: &IndexedFile) -> bool {
        let topic = self.query.topic;
        let mut queues = (0..self.firsts.len() as u32).map(QueueId);
        topic == TopicId::EVERY_SHARD
            || queues.any(|queue| file.queues.may_hold(QueueKey { topic, queue }))
    }

    fn takes(&self, entry: &Entry<'_>, id: FileId, latest: UnixMillis) -> bool {
        let Some(stamp) = entry.holds_record().then(|| Stamp::of(entry.payload())) else {
            return false;
        };
        let is_deleted = entry.kind() == EntryKind::MESSAGE
            && self.firsts.get(entry.queue().0 as usize) > Some(&stamp.queue_offset);
        // An earlier page has the newer ones.
        self.before.is_none_or(|end| stamp.position < end)
            && !is_deleted
            && entry.verify(stamp.position, id.salt)
            && self.query.matches(entry, latest)
    }
}

impl Reader {
    /// The first of these files that has messages of the queue, and the offsets that those span.
    fn next_file_with(
        &mut self,
        view: &LogView,
        key: QueueKey,
        files: Range<usize>,
    ) -> StoreResult<Option<(usize, Range<QueueOffset>)>> {
        for at in files.filter(|&at| view.files[at].queues.may_hold(key)) {
            let mut file = self.queue_file(view.files[at].file.id)?;
            let runs = file.runs_of(key)?;
            if !runs.is_empty() {
                return Ok(Some((at, file.run(runs.start)?.first..file.run(runs.end - 1)?.end())));
            }
        }
        Ok(None)
    }

    /// Up to `limit` slots from `from` on, all of one file. None if the files have no such message.
    pub(super) fn slots(
        &mut self,
        view: &LogView,
        key: QueueKey,
        from: QueueOffset,
        limit: usize,
    ) -> StoreResult<Vec<(QueueOffset, Slot)>> {
        self.with_indexes(view, |reader| {
            // A binary search, in which a file that lacks the queue stands for the next that has it.
            let (mut low, mut high, mut found) = (0, view.files.len(), None);
            while low < high {
                let middle = low.midpoint(high);
                match reader.next_file_with(view, key, middle..high)? {
                    Some((at, offsets)) if offsets.end <= from => low = at + 1,
                    Some((at, offsets)) => {
                        (found, high) = (Some(at), if offsets.start <= from { low } else { middle })
                    }
                    None => high = middle,
                }
            }
            let Some(at) = found else { return Ok(Vec::new()) };
            let mut file = reader.queue_file(view.files[at].file.id)?;
            let runs = file.runs_of(key)?;
            file.slots_from(runs, from, limit)
        })
    }

    /// `in_memory` is the offset from which the shard has the slots itself.
    pub(super) fn read_queue(
        &mut self,
        view: &LogView,
        read: &QueueRead,
        in_memory: QueueOffset,
    ) -> StoreResult<Found> {
        let limit = if read.filter.is_some() { SCAN_SLOTS } else { read.max_messages };
        let slots = self.slots(view, read.key, read.from, limit)?;
        if slots.is_empty() {
            return Ok(Found { records: Vec::new(), next: in_memory });
        }
        let (slots, next) = read.select(slots.into_iter());
        Ok(Found { records: self.records(view, &slots)?, next })
    }

    /// `None` if no message of the sealed files meets the bound.
    pub(super) fn offset_at(
        &mut self,
        view: &LogView,
        clock: &StoreClock,
        key: QueueKey,
        bound: TimeBound,
    ) -> StoreResult<Option<QueueOffset>> {
        for (known, timed) in view.files.iter().zip(view.timed_files(clock)) {
            if bound.is_after(timed.latest) || !known.queues.may_hold(key) {
                continue;
            }
            let is_earlier = |slot: &Slot| bound.is_after(slot.store_time);
            let found = self.first_in_file(view, timed.file.id, key, is_earlier)?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// `None` if the sealed files have no message of the queue at or after the position.
    pub(super) fn offset_from(
        &mut self,
        view: &LogView,
        key: QueueKey,
        position: LogPosition,
    ) -> StoreResult<Option<QueueOffset>> {
        let files =
            view.files.iter().filter(|it| it.file.end > position && it.queues.may_hold(key));
        let is_earlier = |slot: &Slot| slot.position < position;
        let mut found = files.map(|it| self.first_in_file(view, it.file.id, key, is_earlier));
        found.find_map(Result::transpose).transpose()
    }

    fn first_in_file(
        &mut self,
        view: &LogView,
        id: FileId,
        key: QueueKey,
        is_earlier: impl Fn(&Slot) -> bool,
    ) -> StoreResult<Option<QueueOffset>> {
        self.with_queue_file(view, id, |file| {
            let Some((_, slots)) = file.queue_from(key)?.filter(|found| found.0 == key) else {
                return Ok(None);
            };
            let is_earlier = |at| Ok(is_earlier(&file.slot(slots.start + at)?));
            let first = slots.start + partition_point(slots.len(), is_earlier)?;
            (first < slots.end).then(|| file.offset_of(first)).transpose()
        })
    }

    /// Where in a sealed file the topic's records may start that have a key with this hash.
    fn key_offsets(&mut self, id: FileId, hash: u32, topic: TopicId) -> StoreResult<Vec<u32>> {
        let mut table = self.table(id, FileKind::Keys)?;
        let mut offsets = key_index::file::offsets(&mut table, hash, topic)?;
        if table.header.has_topics_of_keys() || topic == TopicId::EVERY_SHARD || offsets.is_empty()
        {
            return Ok(offsets);
        }
        // The topic's slots tell which are its own, unless reading the records is quicker.
        let mut file = self.queue_file(id)?;
        if offsets.len() * SLOTS_PER_RECORD > file.slot_count() {
            let runs = file.runs_of_topic(topic)?;
            let own = file.file_offsets_of(&runs)?;
            offsets.retain(|offset| own.binary_search(offset).is_ok());
        }
        Ok(offsets)
    }

    /// The newest matching records, oldest first.
    pub(super) fn find_by_key(
        &mut self,
        view: &LogView,
        search: &KeySearch,
    ) -> StoreResult<Vec<Bytes>> {
        let (query, hash) = (&search.query, key_hash(&search.query.key));
        let mut candidates = Vec::new();
        for block in &search.recent {
            let Some((id, _)) = view.locate(block.base) else { continue };
            let rows = block.rows_of(query.topic).iter().filter(|row| row.hash == hash);
            candidates.extend(rows.map(|row| (id, row.offset)));
        }
        candidates.sort_unstable_by_key(|&(id, offset)| (id.base, offset));
        let is_wanted = |it: &TimedFile| {
            it.overlaps(&query.stored) && search.before.is_none_or(|end| it.file.id.base < end)
        };
        let files = view.files.iter().zip(view.timed_files(&search.clock)).rev();
        let mut older = files.filter(|it| is_wanted(&it.1) && search.may_have_topic(it.0));
        let (mut found, mut bytes, mut tried, mut latest) = (Vec::new(), 0, 0, UnixMillis::MAX);
        while found.len() < query.max_messages && bytes < query.max_bytes && tried < KEY_CANDIDATES
        {
            let Some((id, offset)) = candidates.pop() else {
                let Some((_, timed)) = older.next() else { break };
                let offsets =
                    self.with_indexes(view, |it| it.key_offsets(timed.file.id, hash, query.topic))?;
                candidates.extend(offsets.into_iter().map(|offset| (timed.file.id, offset)));
                latest = timed.latest;
                continue;
            };
            // A record that names a key twice has two rows. In a segment, an entry's offset shows
            // whether an earlier page has had it.
            let is_had = |end| !id.is_compacted() && id.base.plus(offset as usize) >= end;
            if candidates.last() == Some(&(id, offset)) || search.before.is_some_and(is_had) {
                continue;
            }
            tried += 1;
            let entry = self.unverified_entry(id, offset)?.unwrap_or_default();
            if Entry::first(&entry).is_some_and(|entry| search.takes(&entry, id, latest)) {
                bytes += entry.len();
                found.push(entry.slice(ENVELOPE_BYTES..));
            }
        }
        found.reverse();
        Ok(found)
    }
}
