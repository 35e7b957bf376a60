//! Parked files: the entries of a deleted segment that still wait, such as timers. They lie
//! outside retention, and an entry keeps its first position as its id.
//!
//! A file holds the entries as the log had them, so their checksums still hold. A table follows,
//! with a row for each: its offset in the segment and its offset in the file, both `u32`.
//! Last comes a copy of what `log-start` says of the file, from which a repair can restore that.

use super::commit_log::segment::Segment;
use super::table::partition_point;
use super::{Layout, StoreError, StoreResult, log_bounds};
use crate::disk::{Disk, Mapping, NewFile};
use crate::model::LogPosition;
use crate::wire::Cursor;
use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

const ROW_BYTES: usize = 8;

/// The positions of the entries that one feature still needs. The segment manager iterates over
/// them on its own thread.
pub type LivePositions = Box<dyn Iterator<Item = LogPosition> + Send>;

/// The `log-start` file lists these, so a parked file that goes missing is noticed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub segment: Segment,
    pub entry_bytes: u32,
    rows: u32,
}

impl Parked {
    /// Takes entries in the order of their positions.
    pub fn write(
        disk: &dyn Disk,
        layout: &Layout,
        segment: Segment,
        entries: impl Iterator<Item = StoreResult<(LogPosition, Bytes)>>,
    ) -> StoreResult<Self> {
        let mut file = NewFile::create(disk, layout.parked(segment.base))?;
        let (mut rows, mut entry_bytes) = (Vec::new(), 0);
        for entry in entries {
            let (position, entry) = entry?;
            rows.push((position, entry.len()));
            file.append(&entry)?;
            entry_bytes += entry.len() as u32;
        }
        let parked = Self { segment, entry_bytes, rows: rows.len() as u32 };
        file.append(&parked.ending(rows.into_iter()))?;
        file.publish()?;
        Ok(parked)
    }

    /// Encodes the footer, whose last byte is the length of the rest.
    fn footer(&self) -> Vec<u8> {
        let mut bytes = log_bounds::encode(self);
        bytes.push(bytes.len() as u8);
        bytes
    }

    pub fn from_footer(file: &[u8]) -> Option<Self> {
        let (&length, rest) = file.split_last()?;
        log_bounds::decode(&rest[rest.len().checked_sub(length.into())?..])
    }

    /// All that follows the entries, if they have these positions and sizes.
    pub fn ending(&self, entries: impl Iterator<Item = (LogPosition, usize)>) -> Vec<u8> {
        let (mut bytes, mut in_file) = (Vec::new(), 0);
        for (position, size) in entries {
            bytes.put_u32(self.segment.offset_of(position) as u32);
            bytes.put_u32(in_file);
            in_file += size as u32;
        }
        [bytes, self.footer()].concat()
    }

    fn row_start(&self, row: usize) -> usize {
        self.entry_bytes as usize + row * ROW_BYTES
    }

    pub fn check_present(&self, disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
        let path = layout.parked(self.segment.base);
        let whole = self.row_start(self.rows as usize) + self.footer().len();
        match disk.open(&path).and_then(|file| file.size()) {
            Ok(size) if size == whole as u64 => Ok(()),
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Err(StoreError::Missing(path)),
        }
    }

    /// Where in the file the entry of this position starts, if it was parked.
    pub fn find(
        &self,
        file: &mut dyn Mapping,
        position: LogPosition,
    ) -> StoreResult<Option<usize>> {
        let (wanted, mut bytes) = (self.segment.offset_of(position), Vec::new());
        let mut row = |row: usize| -> StoreResult<[usize; 2]> {
            bytes.clear();
            file.copy_to(self.row_start(row)..self.row_start(row + 1), &mut bytes)?;
            let mut fields = Cursor(&bytes);
            Ok([(); 2].map(|()| fields.u32().expect("a row has two fields") as usize))
        };
        let at = partition_point(self.rows as usize, |at| Ok(row(at)?[0] < wanted))?;
        if at == self.rows as usize {
            return Ok(None);
        }
        let [in_segment, in_file] = row(at)?;
        Ok((in_segment == wanted).then_some(in_file))
    }
}
