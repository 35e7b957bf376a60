//! Mends a damaged segment, frame by frame, from another member's copy of it.
//!
//! The other copy may be damaged too, in other places. It may also end in frames that were never
//! committed, so a frame is taken from it only if it is known to be the one that belongs here.

use super::copy::CopyError;
use super::files::{FilePeer, FileRequest, OpenFile, ask_for, read_from};
use crate::disk::{self, BLOCK_BYTES, Disk, DiskError, File};
use crate::model::LogPosition;
use crate::store::commit_log::frame::HEADER_BYTES;
use crate::store::commit_log::scan::Scanner;
use crate::store::commit_log::segment::Segment;
use crate::store::recovery::folder;
use crate::store::{FileId, Layout, StoreResult, small_file, table};
use std::cell::RefCell;
use std::io;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default)]
pub struct Mending {
    pub has_changed: bool,
    /// No damage is left in the file.
    pub is_whole: bool,
}

/// It leaves any file but a segment as it is, since those differ between members.
pub fn mend_file(
    disk: &dyn Disk,
    layout: &Layout,
    path: &Path,
    committed: LogPosition,
    peer: &mut dyn FilePeer,
) -> Result<Mending, CopyError> {
    let base = path.file_name().and_then(|name| Layout::segment_base(name.to_str()?));
    let Some(base) = base else { return Ok(Mending::default()) };
    let (open, header) = open_at_peer(peer, base)?;
    let is_sound = |it: &Segment| it.is_possible() && header.starts_with(&it.header());
    let Some(segment) = Segment::claimed_by(&header, base).filter(is_sound) else {
        return Ok(Mending::default());
    };

    let peer = RefCell::new(peer);
    let read = |offset, length| {
        read_from(*peer.borrow_mut(), offset, length).map_err(DiskError::at("fetch", path))
    };
    let mut theirs = Scanner::over(Box::new(read), segment, None);
    let before_seal = || drop_stale_successor(disk, layout, segment, *peer.borrow_mut());
    let own = disk::unless_damaged(disk.open(path))?;
    let own = own.filter(|own| own.size().is_ok_and(|size| size == u64::from(segment.size)));
    let Some(own) = own else {
        return restore_whole(disk, path, segment, &mut theirs, open.committed, &before_seal);
    };
    own.wait_for_writer()?;
    let has_mended_header = match Segment::read_header(&*own, base)? {
        Some(found) if found == segment => false,
        None if is_of(&*own, segment)? => own.write_at(0, &segment.header()).map(|()| true)?,
        _ => return Ok(Mending::default()),
    };
    let whole_until = match is_known_to_be_sealed(disk, layout, segment)? {
        true => segment.end(),
        false => committed.max(small_file::read_synced(disk, layout)?),
    };
    let patched = patch(&*own, segment, whole_until, &mut theirs, open.committed, &before_seal);
    own.sync()?;
    own.drop_cache();
    patched.map(|it| Mending { has_changed: it.has_changed || has_mended_header, ..it })
}

/// Returns the segment's first block too.
fn open_at_peer(peer: &mut dyn FilePeer, base: LogPosition) -> io::Result<(OpenFile, Vec<u8>)> {
    let open = ask_for(peer, FileRequest::Open(FileId { base, generation: 0, salt: 0 }))?;
    Ok((open, read_from(peer, 0, BLOCK_BYTES)?))
}

/// A seal does not name the salt of the next segment, so recovery takes the file that it finds. One
/// that this member has only prepared may not be the one that the leader chose.
fn drop_stale_successor(
    disk: &dyn Disk,
    layout: &Layout,
    sealed: Segment,
    peer: &mut dyn FilePeer,
) -> Result<(), CopyError> {
    let Ok(own) = folder::read_segment(disk, layout, sealed.end()) else { return Ok(()) };
    if !folder::has_frames(disk, layout, &own)?
        && !open_at_peer(peer, own.base)?.1.starts_with(&own.header())
    {
        disk.remove(&layout.segment(own.base))?;
        disk.sync_dir(&layout.log_dir())?;
    }
    Ok(())
}

/// For a file whose header is damaged: whether it holds this segment's salt anywhere.
fn is_of(own: &dyn File, segment: Segment) -> StoreResult<bool> {
    let claimed = Segment::claimed_by(&own.read_at(0, BLOCK_BYTES)?, segment.base);
    let mut scanner = Scanner::new(own, segment, None);
    Ok(claimed.is_some_and(|it| it.salt == segment.salt)
        || scanner.header_from(segment.first_frame())?.is_some())
}

fn is_known_to_be_sealed(disk: &dyn Disk, layout: &Layout, segment: Segment) -> StoreResult<bool> {
    let has_index =
        table::read_header(disk, &layout.queue_index(segment.id()), segment.id())?.is_some();
    let next = folder::read_segment(disk, layout, segment.end());
    Ok(has_index || next.and_then(|next| folder::has_frames(disk, layout, &next)).unwrap_or(false))
}

/// Overwrites the frames that are not whole. The file had frames up to `whole_until` at least.
fn patch(
    file: &dyn File,
    segment: Segment,
    whole_until: LogPosition,
    theirs: &mut Scanner<'_>,
    their_commit: LogPosition,
    before_seal: &dyn Fn() -> Result<(), CopyError>,
) -> Result<Mending, CopyError> {
    // A block that cannot be read counts as damaged bytes.
    let read = |offset, length| {
        Ok(disk::unless_damaged(file.read_at(offset, length))?.unwrap_or_else(|| vec![0; length]))
    };
    let (mut own, mut has_changed) = (Scanner::over(Box::new(read), segment, None), false);
    loop {
        while own.next_frame()?.is_some() {}
        let position = own.position;
        if own.is_sealed || (position >= whole_until && own.header_from(position)?.is_none()) {
            return Ok(Mending { has_changed, is_whole: true });
        }
        (theirs.position, theirs.link) = (position, own.link);
        let Ok(Some(frame)) = theirs.next_frame() else {
            return Ok(Mending { has_changed, is_whole: false });
        };
        let end = frame.header.end();
        let is_right = end <= their_commit
            || own.header_at(position)?.is_some_and(|found| found.1 == frame.link)
            || own.header_at(end)?.is_some_and(|next| next.0.follows(&frame.link));
        if !is_right {
            return Ok(Mending { has_changed, is_whole: false });
        }
        let bytes = theirs.bytes_at(position, HEADER_BYTES + frame.entries.len())?;
        if frame.header.seals {
            before_seal()?;
        }
        file.write_at(segment.offset_of(position) as u64, &bytes)?;
        (own.position, own.link, own.is_sealed) = (end, Some(frame.link), frame.header.seals);
        has_changed = true;
    }
}

/// For a file that is gone or has the wrong length. Nobody knows how far its frames went, so only a
/// committed seal shows that none is missing afterwards.
fn restore_whole(
    disk: &dyn Disk,
    path: &Path,
    segment: Segment,
    theirs: &mut Scanner<'_>,
    their_commit: LogPosition,
    before_seal: &dyn Fn() -> Result<(), CopyError>,
) -> Result<Mending, CopyError> {
    let temporary = path.with_extension(&disk::TEMPORARY_SUFFIX[1..]);
    let file = disk.create(&temporary)?;
    file.allocate(segment.size.into())?;
    file.write_at(0, &segment.header())?;
    while let Ok(Some(frame)) = theirs.next_frame() {
        let position = frame.header.position;
        let bytes = theirs.bytes_at(position, HEADER_BYTES + frame.entries.len())?;
        file.write_at(segment.offset_of(position) as u64, &bytes)?;
    }
    if !theirs.is_sealed || theirs.position > their_commit {
        disk.remove(&temporary)?;
        return Ok(Mending::default());
    }
    before_seal()?;
    file.sync()?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(path.parent().unwrap_or(path))?;
    Ok(Mending { has_changed: true, is_whole: true })
}
