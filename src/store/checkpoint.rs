//! The features' state at the start of a segment, so that a restart replays only what follows.
//!
//! A checkpoint is a list of entries that state results. Restoring one is the same code as
//! replaying the log, and nothing in it depends on the number of shards.

use super::commit_log::FORMAT_VERSION;
use super::commit_log::frame::FrameLink;
use super::{Entry, Envelope, Layout, small_file};
use crate::disk::{self, Disk, DiskResult, File, NewFile};
use crate::model::LogPosition;
use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

/// Two files are kept, so that a damaged one has a fallback.
pub const SLOTS: usize = 2;
const MAGIC: [u8; 4] = *b"RMQC";
pub const CRC_BYTES: usize = 4;

/// State that a shard has captured cheaply. Encoding it is left to a helper thread.
pub type Snapshot = Box<dyn Fn(&mut SnapshotWriter<'_>) -> DiskResult<()> + Send>;

pub struct SnapshotWriter<'a> {
    write: &'a mut dyn FnMut(&[u8]) -> DiskResult<()>,
    entry: BytesMut,
}

impl SnapshotWriter<'_> {
    pub fn put(&mut self, envelope: Envelope, payload: &[u8]) -> DiskResult<()> {
        self.entry.clear();
        envelope.write_payload(&mut self.entry, payload);
        (self.write)(&self.entry)
    }
}

/// The entries that a checkpoint of these snapshots would hold.
pub fn encode_snapshots(snapshots: &[Snapshot]) -> DiskResult<Vec<u8>> {
    let mut entries = Vec::new();
    let write = &mut |bytes: &[u8]| {
        entries.extend_from_slice(bytes);
        Ok(())
    };
    let mut writer = SnapshotWriter { write, entry: BytesMut::new() };
    snapshots.iter().try_for_each(|snapshot| snapshot(&mut writer))?;
    Ok(entries)
}

#[derive(Serialize, Deserialize)]
struct Header {
    magic: [u8; 4],
    version: u16,
    position: LogPosition,
    link: FrameLink,
}

/// The default is the state of an empty log.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// The base of the first segment to replay.
    pub position: LogPosition,
    /// The frame that sealed the segment before.
    pub link: FrameLink,
    pub entries: Bytes,
}

impl Checkpoint {
    /// Writes it again, with more entries behind its own.
    pub fn write_with(
        &self,
        disk: &dyn Disk,
        path: std::path::PathBuf,
        more: &Snapshot,
    ) -> DiskResult<()> {
        let entries = self.entries.clone();
        let own: Snapshot = Box::new(move |out| {
            Entry::all(&entries, LogPosition(0))
                .try_for_each(|(_, entry)| (out.write)(entry.bytes()))
        });
        write(disk, path, self.position, self.link, [&own, more].into_iter()).map(drop)
    }
}

/// Returns the file's size.
pub fn write<'a>(
    disk: &dyn Disk,
    path: std::path::PathBuf,
    position: LogPosition,
    link: FrameLink,
    mut snapshots: impl Iterator<Item = &'a Snapshot>,
) -> DiskResult<u64> {
    let header = Header { magic: MAGIC, version: FORMAT_VERSION, position, link };
    let header = postcard::to_stdvec(&header).expect("a header of numbers always encodes");
    let (mut file, mut crc) = (NewFile::create(disk, path)?, crc32fast::Hasher::new());
    let write = &mut |bytes: &[u8]| {
        crc.update(bytes);
        file.append(bytes)
    };
    write(&header)?;
    let mut writer = SnapshotWriter { write, entry: BytesMut::new() };
    snapshots.try_for_each(|snapshot| snapshot(&mut writer))?;
    file.append(&crc.finalize().to_be_bytes())?;
    file.publish()
}

/// `None` if the slot is empty or damaged.
pub fn read(disk: &dyn Disk, layout: &Layout, slot: usize) -> DiskResult<Option<Checkpoint>> {
    let path = layout.checkpoint(slot);
    let bytes = match disk::unless_damaged(disk::read_if_present(disk, &path))? {
        Some(None) => return Ok(None),
        read => Bytes::from(read.flatten().unwrap_or_default()),
    };
    let found = decode(&bytes);
    if found.is_none() {
        tracing::warn!(?path, "ignoring a damaged checkpoint");
    }
    Ok(found)
}

pub fn decode(file: &Bytes) -> Option<Checkpoint> {
    small_file::checked(file)?;
    claimed_by(file)
}

/// What a file says, whether or not it is sound.
pub fn claimed_by(file: &Bytes) -> Option<Checkpoint> {
    let content = &file[..file.len().checked_sub(CRC_BYTES)?];
    match postcard::take_from_bytes(content).ok()? {
        (Header { magic: MAGIC, version: FORMAT_VERSION, position, link }, entries) => {
            Some(Checkpoint { position, link, entries: file.slice_ref(entries) })
        }
        _ => None,
    }
}

/// Copies one slot over the other, a piece at a time. Returns false, and leaves the other as it
/// is, if the first is missing or damaged.
pub fn copy(disk: &dyn Disk, layout: &Layout, from: usize, to: usize) -> DiskResult<bool> {
    const PIECE_BYTES: u64 = 1 << 20;
    let path = layout.checkpoint(from);
    let Some(source) = disk::unless_damaged(disk.open(&path))? else { return Ok(false) };
    let mut target = NewFile::create(disk, layout.checkpoint(to))?;
    let (end, mut crc) =
        (source.size()?.saturating_sub(CRC_BYTES as u64), crc32fast::Hasher::new());
    for offset in (0..end).step_by(PIECE_BYTES as usize) {
        let piece = source.read_at(offset, PIECE_BYTES.min(end - offset) as usize);
        let Some(piece) = disk::unless_damaged(piece)? else { break };
        crc.update(&piece);
        target.append(&piece)?;
    }
    let crc = crc.finalize().to_be_bytes();
    if disk::unless_damaged(source.read_at(end, CRC_BYTES))?.is_none_or(|found| found != crc) {
        tracing::warn!(?path, "replacing a damaged checkpoint");
        return Ok(false);
    }
    target.append(&crc)?;
    target.publish().map(|_| true)
}

/// A slot's position and its open file, which stays the same if the slot is replaced. `None` if the
/// slot is empty or damaged.
pub fn open_sound(
    disk: &dyn Disk,
    layout: &Layout,
    slot: usize,
) -> DiskResult<Option<(LogPosition, Box<dyn File>)>> {
    let Some(file) = disk::unless_damaged(disk.open_to_read(&layout.checkpoint(slot)))? else {
        return Ok(None);
    };
    let bytes = disk::unless_damaged(file.read_at(0, file.size()? as usize))?;
    Ok(bytes.and_then(|bytes| decode(&bytes.into())).map(|found| (found.position, file)))
}
