//! Works out which segments the store should have, from its small files and the names in `log/`.

use super::listing;
use super::salvage::DamagedFile;
use crate::disk::{BLOCK_BYTES, Disk};
use crate::model::LogPosition;
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::frame::{self, FrameHeader};
use crate::store::commit_log::scan::Scanner;
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder::{self, Format};
use crate::store::{Layout, StoreError, StoreResult, backup, small_file, table};
use bytes::Bytes;

/// Missing segments are replaced by files of about this size.
const BLANK_BYTES: u32 = 64 << 20;
const SMALLEST_SEGMENT: u64 = 3 * BLOCK_BYTES as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileState {
    Sound,
    Damaged,
    Missing,
}

pub(super) struct Inventory<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub has_format: bool,
    /// Without it, `manifest` is made from the files that are there.
    pub has_manifest: bool,
    pub manifest: Manifest,
    /// Where the unbroken log starts now, which is later than noted if its first segments are gone.
    pub start: LogPosition,
    /// Each slot's bytes, if the file is there.
    pub checkpoint_files: Vec<Option<Bytes>>,
    pub newest_checkpoint: Option<Checkpoint>,
    /// The known starts of segments, in order.
    bases: Vec<LogPosition>,
    /// All before this position is known to have been synced.
    pub synced: LogPosition,
}

impl<'a> Inventory<'a> {
    pub fn take(disk: &'a dyn Disk, layout: &'a Layout) -> StoreResult<Self> {
        backup::check_not_switching(disk, layout)?;
        let has_format = match Format::read(disk, layout)? {
            Some(Format::First | Format::Upgrading) => {
                return Err(StoreError::NotUpgraded(layout.root().into()));
            }
            format => format.is_some(),
        };
        let mut bases = match folder::segment_bases(disk, layout) {
            Err(StoreError::Disk(error)) if error.is_not_found() => Vec::new(),
            other => other?,
        };
        if !has_format && bases.is_empty() {
            return Err(StoreError::NoStore(layout.root().into()));
        }
        let noted = Manifest::decode(&DamagedFile::open(disk, &layout.manifest())?.read_all()?);
        let mut checkpoint_files = Vec::new();
        for slot in 0..checkpoint::SLOTS {
            let file = DamagedFile::open(disk, &layout.checkpoint(slot))?;
            checkpoint_files.push(file.exists().then(|| file.read_all()).transpose()?);
        }
        let checkpoints: Vec<_> =
            checkpoint_files.iter().flatten().filter_map(checkpoint::decode).collect();
        let newest_checkpoint = checkpoints.iter().max_by_key(|found| found.position).cloned();
        let replay_from =
            newest_checkpoint.as_ref().map(|found| found.position).unwrap_or_default();

        let (has_manifest, checkpoint) =
            (noted.is_some(), newest_checkpoint.as_ref().map(|it| it.position));
        let manifest =
            noted.map_or_else(|| listing::list_files(disk, layout, &bases, checkpoint), Ok)?;
        bases.retain(|&base| base >= manifest.unbroken_from);
        let first = bases.first().copied().unwrap_or(replay_from);
        // Segments that recovery must replay cannot be left out. They can only be replaced by blank
        // ones.
        let start = first.min(replay_from).max(manifest.unbroken_from);
        let mut synced = small_file::read_synced(disk, layout)?.max(replay_from).max(start);
        for &base in bases.iter().rev() {
            let file = DamagedFile::open(disk, &layout.segment(base))?;
            file.wait_for_writer()?;
            if file.read(BLOCK_BYTES as u64, frame::HEADER_BYTES)?.iter().any(|&byte| byte != 0) {
                synced = synced.max(base);
                break;
            }
        }
        bases.extend(checkpoints.iter().map(|found| found.position));
        bases.sort_unstable();
        Ok(Self {
            disk,
            layout,
            has_format,
            has_manifest,
            manifest,
            start,
            checkpoint_files,
            newest_checkpoint,
            bases,
            synced,
        })
    }

    /// The start of the segment that holds a position, or of the nearest one.
    pub fn base_of(&self, position: LogPosition) -> LogPosition {
        let base = self.bases.iter().copied().rfind(|&base| base <= position);
        base.unwrap_or_default().max(self.start)
    }

    /// About where the log ends.
    pub fn last_base(&self) -> LogPosition {
        self.bases.last().copied().unwrap_or_default()
    }

    /// The segment at `base`, as far as it can be made out. One with no salt left has salt zero.
    pub fn segment(
        &self,
        base: LogPosition,
        previous: Option<Segment>,
    ) -> StoreResult<(Segment, DamagedFile, FileState)> {
        let file = DamagedFile::open(self.disk, &self.layout.segment(base))?;
        let head = file.read(0, BLOCK_BYTES)?;
        let claimed = Segment::claimed_by(&head, base).expect("a block holds a header");
        if head.starts_with(&claimed.header()) && u64::from(claimed.size) >= SMALLEST_SEGMENT {
            let is_whole = file.size == u64::from(claimed.size);
            return Ok((
                claimed,
                file,
                if is_whole { FileState::Sound } else { FileState::Damaged },
            ));
        }
        let state = if file.exists() { FileState::Damaged } else { FileState::Missing };
        let index = DamagedFile::open(self.disk, &self.layout.queue_index(claimed.id()))?;
        let listed = self.manifest.files.iter().find(|it| it.id.base == base && self.has_manifest);
        let indexed = table::file_of(&index.read(0, table::PAGE_BYTES)?).or(listed.copied());
        let indexed = indexed.and_then(|file| file.segment());
        if let Some(segment) = indexed.filter(|segment| segment.base == base) {
            return Ok((segment, file, state));
        }
        let next = self.bases.iter().find(|next| next.0 >= base.0 + SMALLEST_SEGMENT);
        let room = next.map(|next| next.0 - base.0);
        let fits =
            (SMALLEST_SEGMENT..=room.unwrap_or(u64::MAX).min(u32::MAX.into())).contains(&file.size);
        let size = match room {
            _ if fits && file.size.is_multiple_of(BLOCK_BYTES as u64) => file.size as u32,
            Some(room) if room <= 2 * u64::from(BLANK_BYTES) => room as u32,
            Some(_) => BLANK_BYTES,
            None => previous.map_or(BLANK_BYTES, |previous| previous.size),
        };
        let mut segment = Segment { size, ..claimed };
        segment.salt = find_salt(&file, segment)?.unwrap_or(segment.salt);
        Ok((segment, file, state))
    }
}

/// Finds the salt of the last sound frame. A message body that imitates a frame lies inside a real
/// frame, so it is either skipped with that frame or overruled by the next.
fn find_salt(file: &DamagedFile, segment: Segment) -> StoreResult<Option<u64>> {
    let bytes = file.read(0, segment.size as usize)?;
    let (mut from, mut salt) = (0, None);
    for at in memchr::memmem::find_iter(&bytes, &frame::MAGIC) {
        let Some(claimed) = FrameHeader::claimed_salt(&bytes[at..]).filter(|_| at >= from) else {
            continue;
        };
        let position = segment.base.plus(at);
        if FrameHeader::decode(&bytes[at..], position, claimed).is_none() {
            continue;
        }
        let read = |offset, length| Ok(bytes[offset as usize..][..length].to_vec());
        let mut scanner = Scanner::over(Box::new(read), Segment { salt: claimed, ..segment }, None);
        scanner.position = position;
        while scanner.next_frame()?.is_some() {
            (from, salt) = (segment.offset_of(scanner.position), Some(claimed));
        }
    }
    Ok(salt)
}
