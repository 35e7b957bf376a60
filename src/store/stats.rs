//! Figures about the store as a whole, for tools.

use super::commit_log::scan::Scanner;
use super::view::LogView;
use super::{Entry, Plan, Reader, ShardStore, StoreResult};
use crate::disk::Space;
use crate::model::{LogPosition, UnixMillis};
use std::ops::Range;

/// The search for the oldest message gives up after this many bytes of other entries.
const SCAN_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct StoreStats {
    pub log: Range<LogPosition>,
    pub space: Space,
    pub oldest_store_time: Option<UnixMillis>,
}

impl Reader {
    fn oldest_store_time(
        &self,
        view: &LogView,
        until: LogPosition,
    ) -> StoreResult<Option<UnixMillis>> {
        let segments = view.indexed.iter().map(|known| &known.segment).chain(&view.recent);
        for &segment in segments.take_while(|segment| segment.base < until) {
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
            let until = end.min(view.start().plus(SCAN_BYTES));
            Ok(StoreStats {
                log: view.start()..end,
                space: reader.disk.space(reader.layout.root())?,
                oldest_store_time: reader.oldest_store_time(view, until)?,
            })
        })
    }
}
