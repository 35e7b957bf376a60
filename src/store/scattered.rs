//! Reads entries that lie far apart, as timers do that fall due in another order than they were set.
//!
//! A mapping would load and map a whole window for each of them, and soon drop it again. A plain read
//! costs a tenth of that.

use super::view::LogView;
use super::{Entry, FileId, Reader};
use crate::disk::File;
use crate::model::LogPosition;
use bytes::Bytes;

/// Entries that lie closer than this on average are left to the mapping.
const LEAST_GAP: u64 = 4096;
/// Most entries are whole after one read of this size.
const FIRST_READ_BYTES: usize = 1536;

/// `None` if it is longer than `most`, or anything is wrong with it.
fn read_entry(file: &dyn File, offset: u64, end: u64, most: usize) -> Option<Bytes> {
    let room = end.checked_sub(offset)? as usize;
    let start = file.read_at(offset, FIRST_READ_BYTES.min(room)).ok()?;
    match Entry::claimed_len(&start)? {
        length if length <= start.len() => Some(Bytes::copy_from_slice(&start[..length])),
        length if length <= most.min(room) => file.read_at(offset, length).ok().map(Bytes::from),
        _ => None,
    }
}

impl Reader {
    /// Fills in what it can of the entries that are `None`. The caller reads the rest in the usual way,
    /// which also reports any failure.
    pub(super) fn read_scattered(
        &mut self,
        view: &LogView,
        positions: &[LogPosition],
        entries: &mut [Option<Bytes>],
        mut bytes_left: usize,
    ) {
        let missing = positions.iter().enumerate().filter(|(at, _)| entries[*at].is_none());
        let located = missing.filter_map(|(at, &it)| Some((it, view.locate(it)?.0, at)));
        let mut wanted: Vec<(LogPosition, FileId, usize)> = located.collect();
        wanted.sort_unstable();
        let [first, .., last] = wanted[..] else { return };
        if last.0.0 - first.0.0 < LEAST_GAP * wanted.len() as u64 {
            return;
        }
        for in_file in wanted.chunk_by(|one, next| one.1 == next.1) {
            let (position, id, _) = in_file[0];
            let Ok(file) = self.disk.open_to_read(&self.layout.file(id)) else { continue };
            let used = view.file_at(position).map_or(u64::MAX, |file| file.used_bytes.into());
            let end = file.size().unwrap_or(0).min(used);
            let offset_of =
                |it: &(_, _, usize)| Some((self.offset_of(view, id, it.0).ok()??, it.2));
            let offsets: Vec<_> = in_file.iter().filter_map(offset_of).collect();
            offsets.iter().for_each(|&(offset, _)| file.announce(offset.into(), FIRST_READ_BYTES));
            for (offset, at) in offsets {
                let is_sound = |it: &Bytes| {
                    Entry::first(it).is_some_and(|it| it.verify(positions[at], id.salt))
                };
                entries[at] = read_entry(&*file, offset.into(), end, bytes_left).filter(is_sound);
                bytes_left = bytes_left.saturating_sub(entries[at].as_ref().map_or(0, Bytes::len));
            }
        }
    }
}
