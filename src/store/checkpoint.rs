//! The features' state at the start of a segment, so that a restart replays only what follows.
//!
//! A checkpoint is a list of entries that state results. Restoring one is the same code as
//! replaying the log, and nothing in it depends on the number of shards.

use super::commit_log::FORMAT_VERSION;
use super::commit_log::frame::Link;
use super::{Envelope, Layout, marks};
use crate::disk::{self, Disk, DiskResult, NewFile};
use crate::model::LogPosition;
use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

/// Two files are kept, so that a damaged one has a fallback.
pub const SLOTS: usize = 2;
const MAGIC: [u8; 4] = *b"RMQC";

/// State that a shard has captured cheaply. Encoding it is left to a helper thread.
pub type Snapshot = Box<dyn Fn(&mut SnapshotWriter<'_>) -> DiskResult<()> + Send>;

pub struct SnapshotWriter<'a> {
    file: NewFile<'a>,
    crc: crc32fast::Hasher,
    entry: BytesMut,
}

impl SnapshotWriter<'_> {
    pub fn put(&mut self, envelope: Envelope, payload: &[u8]) -> DiskResult<()> {
        self.entry.clear();
        envelope.write_payload(&mut self.entry, payload);
        self.crc.update(&self.entry);
        self.file.append(&self.entry)
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    magic: [u8; 4],
    version: u16,
    position: LogPosition,
    link: Link,
}

/// The default is the state of an empty log.
#[derive(Default)]
pub struct Checkpoint {
    /// The base of the first segment to replay.
    pub position: LogPosition,
    /// The frame that sealed the segment before.
    pub link: Link,
    pub entries: Bytes,
}

/// Returns the file's size.
pub fn write<'a>(
    disk: &dyn Disk,
    path: std::path::PathBuf,
    position: LogPosition,
    link: Link,
    mut snapshots: impl Iterator<Item = &'a Snapshot>,
) -> DiskResult<u64> {
    let header = Header { magic: MAGIC, version: FORMAT_VERSION, position, link };
    let header = postcard::to_stdvec(&header).expect("a header of numbers always encodes");
    let file = NewFile::create(disk, path)?;
    let mut writer = SnapshotWriter { file, crc: crc32fast::Hasher::new(), entry: BytesMut::new() };
    writer.crc.update(&header);
    writer.file.append(&header)?;
    snapshots.try_for_each(|snapshot| snapshot(&mut writer))?;
    writer.file.append(&writer.crc.finalize().to_be_bytes())?;
    writer.file.publish()
}

/// `None` if the slot is empty or damaged.
pub fn read(disk: &dyn Disk, layout: &Layout, slot: usize) -> DiskResult<Option<Checkpoint>> {
    let path = layout.checkpoint(slot);
    let Some(bytes) = disk::read_if_present(disk, &path)?.map(Bytes::from) else { return Ok(None) };
    let decoded =
        marks::checked(&bytes).and_then(|all| postcard::take_from_bytes::<Header>(all).ok());
    match decoded {
        Some((Header { magic: MAGIC, version: FORMAT_VERSION, position, link }, entries)) => {
            Ok(Some(Checkpoint { position, link, entries: bytes.slice_ref(entries) }))
        }
        _ => {
            tracing::warn!(?path, "ignoring a damaged checkpoint");
            Ok(None)
        }
    }
}

/// Copies one slot over the other, a piece at a time.
pub fn copy(disk: &dyn Disk, layout: &Layout, from: usize, to: usize) -> DiskResult<()> {
    const PIECE_BYTES: u64 = 1 << 20;
    let source = disk.open(&layout.checkpoint(from))?;
    let mut target = NewFile::create(disk, layout.checkpoint(to))?;
    let size = source.size()?;
    for offset in (0..size).step_by(PIECE_BYTES as usize) {
        target.append(&source.read_at(offset, PIECE_BYTES.min(size - offset) as usize)?)?;
    }
    target.publish().map(drop)
}
