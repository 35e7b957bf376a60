//! A segment's `.keys` file: one table, sorted by hash and then by position.

use super::KeyRow;
use super::memory::KeyBlock;
use crate::disk::{Disk, DiskResult, NewFile};
use crate::model::LogPosition;
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::table::{Row, TableReader, TableWriter, pages_for, partition_point};
use crate::store::{Layout, StoreResult};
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

pub fn write<'a>(
    disk: &dyn Disk,
    layout: &Layout,
    segment: &Segment,
    seal: FrameLink,
    blocks: impl Iterator<Item = &'a KeyBlock>,
) -> DiskResult<()> {
    let mut rows: Vec<KeyRow> = blocks.flat_map(|block| block.rows.iter()).copied().collect();
    rows.sort_unstable_by_key(|row| u64::from(row.hash) << 32 | u64::from(row.offset));
    let file = NewFile::create(disk, layout.key_index(segment.base))?;
    let pages = pages_for::<KeyRow>(rows.len());
    let mut writer = TableWriter::create(file, segment, seal, rows.len(), pages)?;
    writer.write_table(rows)?;
    writer.publish()
}

/// The positions of the records that have a key with this hash, oldest first.
pub fn positions(
    table: &mut TableReader<'_>,
    segment: &Segment,
    hash: u32,
) -> StoreResult<Vec<LogPosition>> {
    let rows = table.header.rows;
    let first = partition_point(rows, |at| Ok(table.row::<KeyRow>(0, at)?.hash < hash))?;
    let end = partition_point(rows, |at| Ok(table.row::<KeyRow>(0, at)?.hash <= hash))?;
    (first..end)
        .map(|at| Ok(segment.base.plus(table.row::<KeyRow>(0, at)?.offset as usize)))
        .collect()
}
