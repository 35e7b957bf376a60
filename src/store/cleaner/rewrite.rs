//! Copies the live entries of one or more neighbouring files to a compacted file.

use super::accounts::{ALL, Accounts, FileAccount, Source};
use super::waits::places_among;
use super::{Cleaner, Pause};
use crate::metrics::counters::COMPACTED_BYTES;
use crate::model::{LogPosition, Now, TopicId};
use crate::store::commit_log::mix;
use crate::store::compacted::CompactedWriter;
use crate::store::consume_queue::{Place, Slot};
use crate::store::reader::{ENTRIES_AT_ONCE, lie_close};
use crate::store::{Entry, FileId, LogFile, StoreResult};
use std::sync::Arc;
use std::time::Duration;

/// About 100 MB a second, in reads so short that a sync of the log hardly waits for one.
const BYTES_PER_PAUSE: usize = 128 << 10;
const PAUSE: Duration = Duration::from_millis(1);
/// With more files than this to rewrite, pauses would let the dead bytes grow without bound.
const MOST_SPARSE_FILES: usize = 32;

/// The slots of a topic's live messages in one file, each with its index.
pub(super) fn live_slots(
    source: &mut Source<'_>,
    accounts: &Accounts,
    topic: TopicId,
    base: LogPosition,
) -> StoreResult<Vec<(usize, Slot)>> {
    let live = accounts.liveness(topic, base);
    source.read(&accounts.files[&base].file, |index| {
        let indexes = index.runs_of_topic(topic)?.into_iter().flat_map(|run| live.of(run, ALL));
        indexes.map(|(_, at)| Ok((at, index.slot(at)?))).collect()
    })
}

/// Calls `visit` with each of these entries, verified. Without `pause`, it reads as fast as it can.
pub(super) fn read_paced(
    source: &mut Source<'_>,
    id: FileId,
    places: &[Place],
    pause: Option<Pause<'_>>,
    mut visit: impl FnMut(LogPosition, &Entry<'_>) -> StoreResult<()>,
) -> StoreResult<()> {
    let (mut bytes, mut rest) = (Vec::new(), places);
    while !rest.is_empty() {
        // The disk also reads what lies between entries that are close.
        let span_to =
            |last: &Place| (last.offset.saturating_sub(rest[0].offset) + last.size) as usize;
        let mut size = 0;
        let fits = |place: &&Place| {
            size += place.size as usize;
            if pause.is_some() {
                span_to(place) <= BYTES_PER_PAUSE
            } else {
                size <= 2 * BYTES_PER_PAUSE
            }
        };
        let (step, later) =
            rest.split_at(rest.iter().take(ENTRIES_AT_ONCE).take_while(fits).count().max(1));
        bytes.clear();
        let in_bulk = pause.is_none() && lie_close(step);
        let copied = source.reader.copy_entries(id, step, in_bulk, &mut bytes);
        copied.map_err(|error| error.blame_log_at(step[0].position))?;
        for (place, (_, entry)) in step.iter().zip(Entry::all(&bytes, LogPosition(0))) {
            visit(place.position, &entry)?;
        }
        if let Some(pause) = pause {
            pause(PAUSE * span_to(&step[step.len() - 1]).div_ceil(BYTES_PER_PAUSE) as u32);
        }
        rest = later;
    }
    Ok(())
}

impl Cleaner {
    pub(super) fn rewrite(
        &mut self,
        bases: &[LogPosition],
        now: Now,
        pause: Pause<'_>,
    ) -> StoreResult<()> {
        let has_copy = |it: &&FileAccount| it.sparse_since.is_some() && it.live_bytes() > 0;
        let is_behind = self.accounts.files.values().filter(has_copy).count() > MOST_SPARSE_FILES;
        let pause = Some(pause).filter(|_| !self.is_urgent() && !is_behind);
        let old: Vec<_> = bases.iter().map(|base| self.accounts.files[base].file).collect();
        let (first, last) = (old[0], old[old.len() - 1]);
        let generation =
            old.iter().map(|file| file.id.generation).fold(0, Ord::max).saturating_add(1);
        let salt = mix(mix(self.salt_seed, first.id.base.0), generation.into());
        let id = FileId { base: first.id.base, generation, salt };
        let has_waits = bases.iter().any(|base| self.accounts.files[base].waits > 0);
        let waits = self.waits.as_ref().filter(|_| has_waits);
        let waiting = waits
            .map(|it| it.within(std::slice::from_ref(&(id.base..last.end))))
            .unwrap_or_default();

        let (disk, layout) = (self.reader.disk.clone(), self.reader.layout.clone());
        let file = LogFile { id, first_running: first.first_running, ..last };
        let mut writer = CompactedWriter::create(&*disk, &layout, file)?;
        let mut source = Source { reader: &mut self.reader, view: &self.view, now: now.uptime };
        for file in &old {
            let (base, mut slots) = (file.id.base, Vec::new());
            let account = &self.accounts.files[&base];
            for &topic in account.topics.iter().filter(|&&it| self.accounts.has_live(it, base)) {
                slots.extend(
                    live_slots(&mut source, &self.accounts, topic, base)?.iter().map(|it| it.1),
                );
            }
            let mut places = source.reader.places_of(source.view, file.id, &slots)?;
            if account.waits > 0 {
                places.extend(places_among(&mut source, file, &waiting)?);
            }
            places.sort_unstable_by_key(|place| place.position);
            read_paced(&mut source, file.id, &places, pause, |at, entry| {
                Ok(writer.add(at, entry)?)
            })?;
        }
        let new = writer.publish().inspect_err(|_| {
            // On a full disk it would hold the room that the next try needs.
            layout.file_and_indexes(id).iter().for_each(|path| drop(disk.remove(path)));
        })?;
        COMPACTED_BYTES.add(new.disk_bytes());
        self.replace(old, Some(Arc::new(new)));
        Ok(())
    }
}
