//! Figures about the store as a whole, for tools.

use super::commit_log::scan::Scanner;
use super::view::LogView;
use super::{Entry, Plan, Reader, ShardStore, StoreResult};
use crate::disk::Space;
use crate::model::{LogPosition, UnixMillis};
use std::ops::Range;

/// The search for the oldest message gives up after this many bytes of other entries.
const SCAN_BYTES: usize = 16 << 20;
/// In an index, it looks at the first messages of this many queues.
const RUNS_TO_DATE: usize = 4096;

#[derive(Clone, Debug)]
pub struct StoreStats {
    pub log: Range<LogPosition>,
    /// What the sealed files and their indexes take on the disk.
    pub sealed_bytes: u64,
    pub unsealed_bytes: u64,
    pub space: Space,
    pub oldest_store_time: Option<UnixMillis>,
}

impl Reader {
    /// Of the oldest file that has a message, whether or not that is deleted already.
    fn oldest_store_time(
        &mut self,
        view: &LogView,
        end: LogPosition,
    ) -> StoreResult<Option<UnixMillis>> {
        if let Some(oldest) = view.files.iter().find(|known| !known.queues.0.is_empty()) {
            return self.with_queue_file(view, oldest.file.id, |file| {
                (0..file.run_count().min(RUNS_TO_DATE)).try_fold(None, |oldest: Option<_>, at| {
                    let first = file.run(at)?.slots().start;
                    Ok(oldest.into_iter().chain([file.slot(first)?.store_time]).min())
                })
            });
        }
        let until = end.min(view.indexed_until().plus(SCAN_BYTES));
        for &segment in view.recent.iter().take_while(|segment| segment.base < until) {
            let file = self.disk.open(&self.layout.segment(segment.base))?;
            let mut scanner = Scanner::new(&*file, segment, None);
            while scanner.position < until
                && let Some(frame) = scanner.next_frame()?
            {
                let mut entries = Entry::all(&frame.entries, frame.entries_position());
                if let Some(record) = entries.find_map(|(_, entry)| entry.record()) {
                    return Ok(Some(record.stamp.store_time));
                }
            }
        }
        Ok(None)
    }
}

impl ShardStore {
    /// `end` is how far the log is acknowledged.
    pub fn stats(&self, end: LogPosition) -> Plan<StoreStats> {
        self.on_disk(move |reader, view| {
            Ok(StoreStats {
                log: view.start()..end,
                sealed_bytes: view.files.iter().map(|file| file.disk_bytes()).sum(),
                unsealed_bytes: end.0.saturating_sub(view.indexed_until().0),
                space: reader.disk.space(reader.layout.root())?,
                oldest_store_time: reader.oldest_store_time(view, end)?,
            })
        })
    }
}
