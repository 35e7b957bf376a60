//! One run of a backup. It makes *passes*, each of which lists the broker's store and fetches what the
//! folder lacks, until one has got every file.

use super::BackupError;
use super::folder::{self, Note};
use super::listing::{ListedCheckpoint, Listing};
use crate::disk::{self, Disk, DiskError};
use crate::model::LogPosition;
use crate::store::commit_log::frame::{FrameHeader, FrameLink, HEADER_BYTES};
use crate::store::commit_log::scan::Scanner;
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder::{Format, delete_stray_files, delete_unlisted_compacted};
use crate::store::replication::{Download, verified};
use crate::store::{Layout, LogFile, StoreError, StoreResult, checkpoint, compacted, small_file};
use crate::wire::backup::{FileName, Piece};
use bytes::Bytes;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Each pass is shorter than the one before, unless the broker writes faster than it is copied.
const MOST_PASSES: usize = 20;

/// The broker that is being backed up.
pub trait Source {
    type Error: From<BackupError> + From<StoreError> + From<DiskError>;

    /// Returns an encoded `Listing`.
    fn list(&mut self) -> Result<Vec<u8>, Self::Error>;
    /// Says how much a pass is about to read.
    fn announce(&mut self, bytes: u64);
    /// The most that one read may ask for.
    fn piece_bytes(&self) -> u32;
    /// `None` if the broker does not have these bytes.
    fn read(&mut self, piece: Piece) -> Result<Option<Vec<u8>>, Self::Error>;
}

pub struct Summary {
    /// Of the log and the checkpoint, whichever run has copied them.
    pub bytes: u64,
    pub end: LogPosition,
}

struct Run<'a, S> {
    disk: &'a dyn Disk,
    layout: &'a Layout,
    incoming: Layout,
    source: &'a mut S,
    /// Of the backup that the folder holds.
    earlier: Option<Note>,
    /// Whether that backup's open segment is whole, so that only the rest of it need be fetched.
    has_sound_tail: bool,
    checkpoint: Option<(LogPosition, Bytes)>,
    /// The files that have failed once, each with its salt or, for a checkpoint, its position.
    failed: BTreeSet<(PathBuf, u64)>,
}

/// The frames at the start of a segment that verify.
struct SoundFrames {
    end: LogPosition,
    last: Option<FrameLink>,
    is_sealed: bool,
}

/// The caller has made the folder, and locked it.
pub fn back_up<S: Source>(
    disk: &dyn Disk,
    layout: &Layout,
    source: &mut S,
) -> Result<Summary, S::Error> {
    folder::switch(disk, layout)?;
    let earlier = Note::read(disk, layout)?;
    let mut has_sound_tail = false;
    if let Some(note) = &earlier {
        let tail = scan(disk, layout, note.open)?;
        // An older version of the broker leaves the note in place.
        if tail.as_ref().is_some_and(|tail| tail.end > note.end) {
            return Err(BackupError::NoBackup(layout.root().into()).into());
        }
        has_sound_tail = tail.is_some_and(|tail| tail.end == note.end);
        folder::subfolders(layout).iter().try_for_each(|it| disk.create_dir(it))?;
    } else if let Some(objection) = folder::objection_to(disk, layout)? {
        return Err(objection.into());
    }
    let (incoming, checkpoint, failed) = (layout.backup_incoming(), None, BTreeSet::new());
    let mut run =
        Run { disk, layout, incoming, source, earlier, has_sound_tail, checkpoint, failed };
    for _ in 0..MOST_PASSES {
        let mut listing = Listing::decode(&run.source.list()?).ok_or(BackupError::BadListing)?;
        if let Some(note) = run.pass(&mut listing)? {
            return Ok(run.finish(&listing, &note)?);
        }
    }
    Err(BackupError::TooSlow.into())
}

/// `None` if the file is gone, or is not this segment.
fn scan(disk: &dyn Disk, layout: &Layout, segment: Segment) -> StoreResult<Option<SoundFrames>> {
    let read = || {
        let file = disk.open_to_read(&layout.segment(segment.base))?;
        if Segment::read_header(&*file, segment.base)? != Some(segment) {
            return Ok(None);
        }
        let mut scanner = Scanner::new(&*file, segment, None);
        while scanner.next_frame()?.is_some() {}
        let (end, last, is_sealed) = (scanner.position, scanner.link, scanner.is_sealed);
        Ok(Some(SoundFrames { end, last, is_sealed }))
    };
    Ok(disk::unless_damaged(read())?.flatten())
}

fn is_unread(file: &LogFile) -> bool {
    file.segment().is_some_and(|segment| *file == LogFile::unread(segment))
}

/// Verifies and indexes a sealed file, unless that has been done.
fn holds(disk: &dyn Disk, layout: &Layout, file: &LogFile) -> StoreResult<bool> {
    Ok(verified(disk, layout, file)?.is_some_and(|found| found == *file || is_unread(file)))
}

/// How much of the file is copied.
fn bytes_of(file: &LogFile) -> u64 {
    let footer = if file.id.is_compacted() { compacted::footer(file).len() } else { 0 };
    u64::from(file.used_bytes) + footer as u64
}

impl<S: Source> Run<'_, S> {
    /// Returns the new backup's note, or `None` if the store must be listed again.
    fn pass(&mut self, listing: &mut Listing) -> Result<Option<Note>, S::Error> {
        if !self.check_is_same_store(listing)? {
            return Ok(None);
        }
        let missing = self.prepare_incoming(listing)?;
        let open = listing.open_file();
        let files = missing.iter().chain([&open]);
        let file_bytes: u64 = files.map(|file| bytes_of(file) - self.own_bytes(file)).sum();
        self.keep_checkpoint(listing)?;
        let newest = listing.checkpoints.first().filter(|_| self.checkpoint.is_none());
        self.source.announce(file_bytes.saturating_add(newest.map_or(0, |it| it.bytes)));

        // The checkpoint is the first to be replaced, and then the oldest files are.
        let mut is_whole = self.fetch_checkpoint(listing)?;
        for file in &missing {
            if self.fetch(file)? && holds(self.disk, &self.incoming, file)? {
                self.disk.open_to_read(&self.incoming.file(file.id))?.drop_cache();
            } else {
                self.note_failure(self.layout.file(file.id), file.id.salt)?;
                is_whole = false;
            }
        }
        if is_whole { self.fetch_open_segment(listing) } else { Ok(None) }
    }

    /// A file that the broker has dropped is not listed again, so a second failure means damage.
    fn note_failure(&mut self, path: PathBuf, version: u64) -> Result<(), BackupError> {
        let name = path.strip_prefix(self.layout.root()).unwrap_or(&path).to_owned();
        match self.failed.insert((name.clone(), version)) {
            true => Ok(()),
            false => Err(BackupError::Damaged(name)),
        }
    }

    /// Fails unless the broker's log goes on from the earlier backup. Returns false if that cannot be
    /// told from this listing.
    fn check_is_same_store(&mut self, listing: &mut Listing) -> Result<bool, S::Error> {
        let Some(Note { origin, open, end, last_frame }) = self.earlier.clone() else {
            return Ok(true);
        };
        let other_store = BackupError::OtherStore(self.layout.root().into());
        // The earlier run has seen a seal that the broker has still not indexed.
        if listing.next == Some(open) {
            listing.enter_next();
        }
        let is_same = match listing.segment_at(open.base) {
            Some(listed) => listed == open && end <= listing.end,
            None if open.end() <= listing.unbroken_from && origin == listing.origin => {
                return Ok(true);
            }
            None => false,
        };
        if !is_same {
            return Err(other_store.into());
        }
        // A broker that was restored from an older backup has the segment, with other frames in it.
        let Some(last) = last_frame else { return Ok(true) };
        let header = self.source.read(Piece {
            file: FileName::Log { base: open.base, generation: 0 },
            offset: open.offset_of(last.position) as u64,
            length: HEADER_BYTES as u32,
            is_last: false,
        })?;
        let found = header.and_then(|it| FrameHeader::decode(&it, last.position, open.salt));
        if found.is_some_and(|found| found.1 == last) {
            return Ok(true);
        }
        self.note_failure(self.layout.segment(open.base), open.salt).map_err(|_| other_store)?;
        Ok(false)
    }

    /// Deletes the incoming files that are not wanted, and returns the sealed ones to fetch.
    fn prepare_incoming(&self, listing: &Listing) -> StoreResult<Vec<LogFile>> {
        let (disk, incoming) = (self.disk, &self.incoming);
        folder::subfolders(incoming).iter().try_for_each(|it| disk.create_dir(it))?;
        disk.sync_dir(self.layout.root())?;
        let (mut wanted, mut missing) = (Manifest::default(), Vec::new());
        for file in &listing.sealed {
            if !holds(disk, self.layout, file)? {
                wanted.files.push(*file);
                // Without a description, a segment from an interrupted run could be another log's.
                if is_unread(file) || !holds(disk, incoming, file)? {
                    missing.push(*file);
                }
            }
        }
        folder::small_files(incoming).try_for_each(|it| disk::remove_if_present(disk, &it))?;
        delete_stray_files(disk, incoming, wanted.files.iter().map(|file| file.id))?;
        delete_unlisted_compacted(disk, incoming, &wanted)?;
        Ok(missing)
    }

    /// Takes the newest listed checkpoint from the last pass or from the folder, if either has it.
    fn keep_checkpoint(&mut self, listing: &Listing) -> StoreResult<()> {
        let newest = listing.checkpoints.first().map(|it| it.position);
        self.checkpoint.take_if(|kept| Some(kept.0) != newest);
        if self.checkpoint.is_none() && self.earlier.is_some() {
            let own = disk::read_if_present(self.disk, &self.layout.checkpoint(0));
            let own = Bytes::from(disk::unless_damaged(own)?.flatten().unwrap_or_default());
            let position = checkpoint::decode(&own).map(|it| it.position);
            self.checkpoint = position.filter(|&it| Some(it) == newest).map(|it| (it, own));
        }
        Ok(())
    }

    /// Returns whether the backup has a checkpoint, or needs none.
    fn fetch_checkpoint(&mut self, listing: &Listing) -> Result<bool, S::Error> {
        for listed in &listing.checkpoints {
            if self.checkpoint.is_none() {
                self.checkpoint = self.read_checkpoint(listed)?.map(|it| (listed.position, it));
            }
        }
        let needs_none = listing.checkpoints.is_empty() && listing.unbroken_from == LogPosition(0);
        if self.checkpoint.is_some() || needs_none {
            return Ok(true);
        }
        let (slot, position) =
            listing.checkpoints.first().map_or((0, 0), |it| (it.slot, it.position.0));
        self.note_failure(self.layout.checkpoint(slot.into()), position)?;
        Ok(false)
    }

    fn read_checkpoint(&mut self, listed: &ListedCheckpoint) -> Result<Option<Bytes>, S::Error> {
        let (file, mut bytes) = (FileName::Checkpoint { slot: listed.slot }, Vec::new());
        while (bytes.len() as u64) < listed.bytes {
            let piece = self.next_piece(file, bytes.len() as u64, listed.bytes);
            let Some(piece) = self.read(piece)? else { return Ok(None) };
            bytes.extend(piece);
        }
        let is_sound = |bytes: &Bytes| {
            checkpoint::decode(bytes).is_some_and(|found| found.position == listed.position)
        };
        Ok(Some(bytes.into()).filter(is_sound))
    }

    fn next_piece(&self, file: FileName, offset: u64, end: u64) -> Piece {
        let length = (end - offset).min(self.source.piece_bytes().into());
        Piece { file, offset, length: length as u32, is_last: offset + length == end }
    }

    fn read(&mut self, piece: Piece) -> Result<Option<Vec<u8>>, S::Error> {
        Ok(self.source.read(piece)?.filter(|bytes| bytes.len() == piece.length as usize))
    }

    /// How much of the file's start the earlier backup has, as its open segment.
    fn own_bytes(&self, file: &LogFile) -> u64 {
        let earlier = self.earlier.as_ref().filter(|_| self.has_sound_tail);
        let earlier = earlier.filter(|note| file.segment() == Some(note.open));
        earlier.map_or(0, |note| bytes_of(file).min(note.open.offset_of(note.end) as u64))
    }

    /// Puts the file among the incoming ones, unverified. Returns false if the broker lacks it.
    fn fetch(&mut self, file: &LogFile) -> Result<bool, S::Error> {
        let name = FileName::Log { base: file.id.base, generation: file.id.generation };
        let (own_bytes, end) = (self.own_bytes(file), bytes_of(file));
        let download = Download::start(self.disk, &self.incoming, file, end)?;
        let own = (own_bytes > 0).then(|| self.disk.open_to_read(&self.layout.file(file.id)));
        let (own, mut offset) = (own.transpose()?, 0);
        while offset < end {
            let bytes = match own.as_ref().filter(|_| offset < own_bytes) {
                Some(own) => {
                    own.read_at(offset, self.next_piece(name, offset, own_bytes).length as usize)?
                }
                None => match self.read(self.next_piece(name, offset, end))? {
                    Some(bytes) => bytes,
                    None => return Ok(false),
                },
            };
            download.write(offset, &bytes)?;
            offset += bytes.len() as u64;
        }
        download.publish()?;
        Ok(true)
    }

    fn fetch_open_segment(&mut self, listing: &mut Listing) -> Result<Option<Note>, S::Error> {
        let (open, end) = (listing.open, listing.end);
        let is_fetched = self.fetch(&listing.open_file())?;
        let frames = is_fetched.then(|| scan(self.disk, &self.incoming, open)).transpose()?;
        let Some(frames) = frames.flatten().filter(|frames| frames.end == end) else {
            self.note_failure(self.layout.segment(open.base), open.salt)?;
            return Ok(None);
        };
        if !frames.is_sealed {
            return Ok(Some(Note {
                origin: listing.origin.clone(),
                open,
                end,
                last_frame: frames.last,
            }));
        }
        match holds(self.disk, &self.incoming, &LogFile::unread(open))? && listing.enter_next() {
            true => self.fetch_open_segment(listing),
            false => Ok(None),
        }
    }

    fn finish(self, listing: &Listing, note: &Note) -> StoreResult<Summary> {
        let (disk, layout, incoming) = (self.disk, self.layout, &self.incoming);
        let (manifest, checkpoint) = (listing.manifest(), self.checkpoint.as_ref().map(|it| &it.1));
        if let Some(bytes) = checkpoint {
            (0..checkpoint::SLOTS)
                .try_for_each(|slot| disk::replace(disk, incoming.checkpoint(slot), bytes))?;
        }
        if let Some(bytes) = &listing.clock {
            disk::replace(disk, incoming.clock(), bytes)?;
        }
        if let Some(bytes) = &listing.changed_settings {
            disk::replace(disk, incoming.changed_settings(), bytes)?;
        }
        small_file::write_synced(disk, incoming, note.end)?;
        manifest.write(disk, incoming)?;
        Format::Current.write(disk, incoming)?;
        folder::subfolders(incoming).iter().try_for_each(|it| disk.sync_dir(it))?;
        note.write(disk, incoming)?;

        folder::switch(disk, layout)?;
        folder::delete_incoming(layout)?;
        let files = Vec::from_iter(listing.sealed.iter().copied().chain([listing.open_file()]));
        delete_stray_files(disk, layout, files.iter().map(|file| file.id))?;
        delete_unlisted_compacted(disk, layout, &manifest)?;
        let bytes = files.iter().map(bytes_of).sum::<u64>();
        Ok(Summary { bytes: bytes + checkpoint.map_or(0, |it| it.len() as u64), end: note.end })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{BLOCK_BYTES, RealDisk};
    use crate::store::backup::listing::Origin;
    use crate::store::offline::Verification;

    const FIRST: Segment = Segment { base: LogPosition(0), size: 64 << 10, salt: 1 };
    const SECOND: Segment = Segment { base: LogPosition(64 << 10), size: 64 << 10, salt: 2 };

    /// A broker whose only frame is a seal, and which has not indexed that segment yet.
    struct JustSealed;

    impl Source for JustSealed {
        type Error = Box<dyn std::error::Error>;

        fn list(&mut self) -> Result<Vec<u8>, Self::Error> {
            let listing = Listing {
                origin: Origin::Set { id: 1 },
                unbroken_from: LogPosition(0),
                sealed: Vec::new(),
                checkpoints: Vec::new(),
                open: FIRST,
                end: FIRST.first_frame().plus(HEADER_BYTES),
                next: Some(SECOND),
                clock: None,
                changed_settings: None,
            };
            Ok(listing.encode())
        }

        fn announce(&mut self, _: u64) {}

        fn piece_bytes(&self) -> u32 {
            1000
        }

        fn read(&mut self, piece: Piece) -> Result<Option<Vec<u8>>, Self::Error> {
            let is_first = piece.file == FileName::Log { base: FIRST.base, generation: 0 };
            let mut file = if is_first { FIRST } else { SECOND }.header();
            file.resize(BLOCK_BYTES, 0);
            let seal = FrameHeader {
                seals: true,
                is_rewritten: false,
                salt: FIRST.salt,
                epoch: 1,
                entry_bytes: 0,
                sequence: 1,
                position: FIRST.first_frame(),
                synced: FIRST.first_frame(),
                time: 0,
                running: 0,
                previous_checksum: 0,
                entries_checksum: 0,
            };
            file.extend(seal.encode().0.into_iter().filter(|_| is_first));
            Ok(Some(file[piece.offset as usize..][..piece.length as usize].to_vec()))
        }
    }

    #[test]
    fn a_log_that_ends_in_a_seal_is_copied_with_its_next_segment() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::new(folder.path());
        for _ in 0..2 {
            let summary = back_up(&RealDisk, &layout, &mut JustSealed).unwrap();

            assert_eq!(summary.end, SECOND.first_frame());
            let checked = Verification::run(&RealDisk, &layout, &mut |_, _, _| {}, &mut drop);
            let checked = checked.unwrap();
            assert_eq!((checked.segment_count(), checked.findings), (2, Vec::new()));
        }
    }
}
