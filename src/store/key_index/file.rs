//! A `.keys` file: one table, sorted by hash and then by place.

use super::KeyRow;
use super::memory::KeyBlock;
use crate::disk::{Disk, DiskResult, NewFile};
use crate::store::table::{Row, TableReader, TableWriter, pages_for, partition_point};
use crate::store::{Layout, LogFile, StoreResult};
use crate::wire::Cursor;
use bytes::BufMut;

impl Row for KeyRow {
    const BYTES: usize = 8;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.hash);
        out.put_u32(self.offset);
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        Some(Self { hash: input.u32()?, offset: input.u32()? })
    }
}

/// Returns the index's size.
pub fn write<'a>(
    disk: &dyn Disk,
    layout: &Layout,
    file: LogFile,
    blocks: impl Iterator<Item = &'a KeyBlock>,
) -> DiskResult<u64> {
    let mut rows: Vec<KeyRow> = blocks.flat_map(|block| block.rows.iter()).copied().collect();
    rows.sort_unstable_by_key(|row| u64::from(row.hash) << 32 | u64::from(row.offset));
    let output = NewFile::create(disk, layout.key_index(file.id))?;
    let pages = pages_for::<KeyRow>(rows.len());
    let mut writer = TableWriter::create(output, file, [rows.len(), 0, 0], pages, &[])?;
    writer.write_table(rows)?;
    writer.publish()
}

/// Where in the indexed file the records start that have a key with this hash, oldest first.
pub fn offsets(table: &mut TableReader<'_>, hash: u32) -> StoreResult<Vec<u32>> {
    let rows = table.header.rows[0];
    let first = partition_point(rows, |at| Ok(table.row::<KeyRow>(0, at)?.hash < hash))?;
    let end = partition_point(rows, |at| Ok(table.row::<KeyRow>(0, at)?.hash <= hash))?;
    (first..end).map(|at| Ok(table.row::<KeyRow>(0, at)?.offset)).collect()
}
