//! Upgrades a store of format 1. Its segments stay as they are.
//!
//! That format kept the queues' first offsets in the file `log-start`, their ends in the indexes,
//! and the timers and half messages of deleted segments in "parked" files. All that can refuse the
//! store comes before the `format` file changes, and each later step can be done again after a crash.

use super::folder::Format;
use super::indexes::Progress;
use crate::disk::{self, BLOCK_BYTES, Disk};
use crate::model::{LogPosition, QueueOffset, UnixMillis};
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::compacted::{self, CompactedWriter};
use crate::store::consume_queue::QueueEnds;
use crate::store::consume_queue::bounds::{QueueBounds, write_bounds};
use crate::store::manifest::Manifest;
use crate::store::offline::salvage::DamagedFile;
use crate::store::{
    Entry, FileId, Layout, LogFile, Snapshot, StoreError, StoreResult, indexing, small_file,
};
use crate::wire::record::Stamp;
use bytes::Bytes;
use bytesize::ByteSize;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// About what one queue's bounds take in a checkpoint, or one parked entry in the indexes.
const ROW_BYTES: u64 = 32;
/// The headers and the last pages of a file's two indexes, and its footer.
const BYTES_PER_FILE: u64 = 5 * BLOCK_BYTES as u64;

#[derive(Default, Deserialize)]
struct LogStart {
    position: LogPosition,
    first_offsets: QueueEnds,
    parked: Vec<Parked>,
}

/// Its file begins with the entries, end to end.
#[derive(Deserialize)]
struct Parked {
    segment: Segment,
    entry_bytes: u32,
    rows: u32,
}

#[derive(Deserialize)]
struct CheckpointHeader {
    _magic: [u8; 4],
    version: u16,
    position: LogPosition,
    /// A `FrameLink` with no running time.
    link: (LogPosition, u64, u32, UnixMillis, bool),
}

fn log_start_path(layout: &Layout) -> PathBuf {
    layout.root().join("log-start")
}

fn parked_path(layout: &Layout, parked: &Parked) -> PathBuf {
    layout.root().join(format!("parked/{:020}.parked", parked.segment.base))
}

pub(super) fn run(disk: &dyn Disk, layout: &Layout, format: Format) -> StoreResult<()> {
    if format == Format::First || disk::read_if_present(disk, &layout.manifest())?.is_none() {
        let (start, checkpoint, bounds) =
            prepare(disk, layout, format).map_err(|error| match format {
                Format::First => StoreError::CannotUpgrade(Box::new(error)),
                _ => error,
            })?;
        if format == Format::First {
            check_room(disk, layout, &start, &checkpoint, &bounds)?;
            Format::Upgrading.write(disk, layout)?;
        }
        let bounds: Snapshot = Box::new(move |out| write_bounds(out, &bounds));
        for slot in (0..checkpoint::SLOTS).filter(|_| checkpoint.position.0 > 0) {
            checkpoint.write_with(disk, layout.checkpoint(slot), &bounds)?;
        }
        let files = start.parked.iter().map(|parked| convert(disk, layout, parked));
        let files = files.collect::<StoreResult<_>>()?;
        Manifest { unbroken_from: start.position, files }.write(disk, layout)?;
    }
    let parked_dir = layout.root().join("parked");
    if let Some(names) = disk::unless_damaged(disk.list(&parked_dir))? {
        names.iter().try_for_each(|name| disk.remove(&parked_dir.join(name)))?;
        disk.sync_dir(&parked_dir)?;
    }
    disk::remove_if_present(disk, &log_start_path(layout))?;
    disk.sync_dir(layout.root())?;
    Format::Current.write(disk, layout)
}

/// Changes only the indexes, which either version rebuilds when it meets the other's. Returns the
/// queues' bounds at the checkpoint, unless it holds them already.
fn prepare(
    disk: &dyn Disk,
    layout: &Layout,
    format: Format,
) -> StoreResult<(LogStart, Checkpoint, QueueBounds)> {
    let path = log_start_path(layout);
    let start: LogStart = match disk::read_if_present(disk, &path)? {
        Some(bytes) => small_file::decode(&bytes).ok_or(StoreError::Missing(path))?,
        None => LogStart::default(),
    };
    for parked in start.parked.iter().filter(|_| format == Format::First) {
        read_parked(disk, layout, parked, |_, _| Ok(()))?;
    }
    let mut newest = Checkpoint::default();
    for slot in 0..checkpoint::SLOTS {
        let file = DamagedFile::open(disk, &layout.checkpoint(slot))?.read_all()?;
        if let Some(upgraded) = checkpoint::decode(&file) {
            return Ok((start, upgraded, QueueBounds::new()));
        }
        let found = decode_checkpoint(&file);
        newest = found.filter(|found| found.position > newest.position).unwrap_or(newest);
    }
    if newest.position < start.position {
        return Err(StoreError::Missing(layout.checkpoint(0)));
    }

    let manifest = Manifest { unbroken_from: start.position, files: Vec::new() };
    let (segments, _) = super::files_before(disk, layout, &manifest, newest.position)?;
    let mut bounds: BTreeMap<_, _> =
        start.first_offsets.iter().map(|&(key, at)| (key, at..at)).collect();
    let mut progress = Progress::start("upgrading the store to format 2", segments.len());
    for segment in segments.iter().filter_map(LogFile::segment) {
        let (file, index) = indexing::scan_segment(disk, layout, segment)?;
        for (key, end) in index.ends() {
            let range = bounds.entry(key).or_insert(QueueOffset(0)..end);
            range.end = range.end.max(end);
        }
        // On a full disk, the new indexes need the room of the old ones.
        for old in [layout.queue_index(file.id), layout.key_index(file.id)] {
            disk::remove_if_present(disk, &old)?;
        }
        index.write(disk, layout, file)?;
        progress.step();
    }
    Ok((start, newest, bounds.into_iter().collect()))
}

/// Neither version can serve a store whose upgrade has stopped halfway for lack of space.
fn check_room(
    disk: &dyn Disk,
    layout: &Layout,
    start: &LogStart,
    checkpoint: &Checkpoint,
    bounds: &QueueBounds,
) -> StoreResult<()> {
    let checkpoint_bytes = checkpoint.entries.len() as u64 + bounds.len() as u64 * ROW_BYTES;
    let index_bytes = start.parked.iter().map(|it| BYTES_PER_FILE + u64::from(it.rows) * ROW_BYTES);
    let largest_copy = start.parked.iter().map(|it| u64::from(it.entry_bytes)).max().unwrap_or(0);
    // Each step has the room that the one before it has given back.
    let largest_step = checkpoint_bytes.max(largest_copy).max(index_bytes.sum());
    let needed = checkpoint_bytes + largest_step + BYTES_PER_FILE;
    match needed.saturating_sub(disk.space(layout.root())?.available) {
        0 => Ok(()),
        lacking => Err(StoreError::NoRoomToUpgrade(ByteSize(lacking))),
    }
}

fn decode_checkpoint(file: &Bytes) -> Option<Checkpoint> {
    let content = small_file::checked(file)?;
    let (header, entries) = postcard::take_from_bytes::<CheckpointHeader>(content).ok()?;
    let (position, sequence, checksum, time, is_rewritten) = header.link;
    let link = FrameLink { position, sequence, checksum, time, running: time, is_rewritten };
    let entries = file.slice_ref(entries);
    (header.version == 1).then_some(Checkpoint { position: header.position, link, entries })
}

/// Calls `visit` with each entry of a parked file. Fails if any is damaged.
fn read_parked(
    disk: &dyn Disk,
    layout: &Layout,
    parked: &Parked,
    mut visit: impl FnMut(LogPosition, &Entry<'_>) -> StoreResult<()>,
) -> StoreResult<()> {
    let path = parked_path(layout, parked);
    let id = FileId { generation: 1, ..parked.segment.id() };
    let file = LogFile { id, ..LogFile::unread(parked.segment) };
    let bytes = DamagedFile::open(disk, &path)?.read(0, parked.entry_bytes as usize)?;
    let mut read = 0;
    for (_, entry) in Entry::all(&bytes, LogPosition(0)) {
        let position = Some(&entry)
            .filter(|it| it.is_plausible())
            .and_then(|it| compacted::position_of(it, &file));
        let Some(position) = position else { break };
        visit(position, &entry)?;
        read += entry.size();
    }
    if read == parked.entry_bytes as usize { Ok(()) } else { Err(StoreError::Missing(path)) }
}

/// Each parked file is deleted as soon as it is copied, and the indexes come after the last copy.
/// So the room of one spare segment is enough.
fn convert(disk: &dyn Disk, layout: &Layout, parked: &Parked) -> StoreResult<LogFile> {
    let (id, path) = (FileId { generation: 1, ..parked.segment.id() }, parked_path(layout, parked));
    let old = DamagedFile::open(disk, &path)?;
    if !old.exists() {
        let converted = DamagedFile::open(disk, &layout.file(id))?.footer()?;
        return converted.ok_or(StoreError::Missing(path));
    }
    let mut file = LogFile { id, ..LogFile::unread(parked.segment) };
    let mut time = 0;
    read_parked(disk, layout, parked, |_, entry| {
        time = Stamp::of(entry.payload()).store_time;
        Ok(())
    })?;
    (file.sealed_at, file.sealed_running, file.first_running) = (time, time, time);
    let mut writer = CompactedWriter::create(disk, layout, file)?;
    read_parked(disk, layout, parked, |position, entry| Ok(writer.add(position, entry)?))?;
    let written = writer.publish_without_indexes()?;
    disk.remove(&path)?;
    Ok(written)
}
