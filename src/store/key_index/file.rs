//! A `.keys` file: one table, sorted by hash, then by topic and then by place.

use super::KeyRow;
use super::memory::KeyBlock;
use crate::disk::{Disk, DiskResult, NewFile};
use crate::model::TopicId;
use crate::store::table::{Row, TableReader, TableWriter, pages_for, partition_point};
use crate::store::{Layout, LogFile, StoreResult};
use crate::wire::Cursor;
use bytes::BufMut;

impl Row for KeyRow {
    const BYTES: usize = 12;

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.hash);
        out.put_u32(self.topic.0);
        out.put_u32(self.offset);
    }

    fn read(mut input: Cursor<'_>) -> Option<Self> {
        Some(Self { hash: input.u32()?, topic: TopicId(input.u32()?), offset: input.u32()? })
    }
}

/// A row of index version 2, which is still read, so that an upgrade rebuilds nothing.
struct RowWithoutTopic {
    hash: u32,
    offset: u32,
}

impl Row for RowWithoutTopic {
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
    rows.sort_unstable_by_key(|row| {
        u128::from(row.hash) << 64 | u128::from(row.topic.0) << 32 | u128::from(row.offset)
    });
    let output = NewFile::create(disk, layout.key_index(file.id))?;
    let pages = pages_for::<KeyRow>(rows.len());
    let mut writer = TableWriter::create(output, file, [rows.len(), 0, 0], pages, &[])?;
    writer.write_table(rows)?;
    writer.publish()
}

/// The rows that `sort_key` maps to `wanted`.
fn rows_with<R: Row, K: Ord>(
    table: &mut TableReader<'_>,
    sort_key: impl Fn(R) -> K,
    wanted: K,
) -> StoreResult<Vec<R>> {
    let rows = table.header.rows[0];
    let first = partition_point(rows, |at| Ok(sort_key(table.row(0, at)?) < wanted))?;
    // Most files lack the key, which the next row shows.
    if first == rows || sort_key(table.row(0, first)?) != wanted {
        return Ok(Vec::new());
    }
    let end = partition_point(rows, |at| Ok(sort_key(table.row(0, at)?) <= wanted))?;
    (first..end).map(|at| table.row(0, at)).collect()
}

/// Where in the indexed file the topic's records start that have a key with this hash, oldest first.
/// With `EVERY_SHARD`, or from an index without topics, they are those of all topics.
pub fn offsets(table: &mut TableReader<'_>, hash: u32, topic: TopicId) -> StoreResult<Vec<u32>> {
    if !table.header.has_topics_of_keys() {
        let rows = rows_with(table, |row: RowWithoutTopic| row.hash, hash)?;
        return Ok(rows.into_iter().map(|row| row.offset).collect());
    }
    let rows = match topic {
        TopicId::EVERY_SHARD => rows_with(table, |row: KeyRow| row.hash, hash)?,
        _ => rows_with(table, |row: KeyRow| (row.hash, row.topic), (hash, topic))?,
    };
    let mut offsets: Vec<_> = rows.into_iter().map(|row| row.offset).collect();
    offsets.sort_unstable();
    Ok(offsets)
}
