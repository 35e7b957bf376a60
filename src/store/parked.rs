//! Parked files: the entries of a deleted segment that still wait, such as timers. They lie
//! outside retention, and an entry keeps its first position as its id.
//!
//! A file holds the entries as the log had them, so their checksums still hold. A table follows,
//! with a row for each: its offset in the segment and its offset in the file, both `u32`.

use super::commit_log::segment::Segment;
use super::table::partition_point;
use super::{Layout, StoreError, StoreResult};
use crate::disk::{Disk, Mapping, NewFile};
use crate::model::LogPosition;
use crate::wire::Cursor;
use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

const ROW_BYTES: usize = 8;

/// The positions at which one feature's entries wait. The keeper walks it on its own thread.
pub type Waiting = Box<dyn Iterator<Item = LogPosition> + Send>;

/// The `log-start` file lists these, so a parked file that goes missing is noticed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub segment: Segment,
    entry_bytes: u32,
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
        let (mut table, mut entry_bytes) = (Vec::new(), 0);
        for entry in entries {
            let (position, entry) = entry?;
            table.put_u32(segment.offset_of(position) as u32);
            table.put_u32(entry_bytes);
            file.append(&entry)?;
            entry_bytes += entry.len() as u32;
        }
        file.append(&table)?;
        file.publish()?;
        Ok(Self { segment, entry_bytes, rows: (table.len() / ROW_BYTES) as u32 })
    }

    fn row_start(&self, row: usize) -> usize {
        self.entry_bytes as usize + row * ROW_BYTES
    }

    pub fn check_present(&self, disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
        let path = layout.parked(self.segment.base);
        match disk.open(&path).and_then(|file| file.size()) {
            Ok(size) if size == self.row_start(self.rows as usize) as u64 => Ok(()),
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
