//! Serves this member's files to another, and reads another's.
//!
//! The server reads only the disk, so it also works while its own store is closed or damaged, and it
//! holds up no deletion. A file may thus change or go under a reader, which verifies all that it gets.

use crate::disk::{Disk, File};
use crate::model::LogPosition;
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder;
use crate::store::{
    FileId, Layout, LogFile, StoreError, StoreResult, checkpoint, indexing, small_file,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io;
use std::path::Path;
use std::sync::Arc;

pub(super) const MOST_READ_BYTES: u32 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileRequest {
    /// Opens the newest checkpoint. The answer is a `Listing`.
    List,
    /// Opens a segment or a compacted file; the salt does not count. The answer is an `OpenFile`.
    Open(FileId),
    /// The answer is these bytes of the open file.
    Read { offset: u64, length: u32 },
}

/// What a store consists of, up to its newest checkpoint.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub manifest: Manifest,
    /// Those after the manifest's.
    pub segments: Vec<LogFile>,
    /// The one that starts at the checkpoint.
    pub open_segment: Segment,
    pub checkpoint_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct OpenFile {
    pub bytes: u64,
    /// The server's log is committed up to here at least.
    pub committed: LogPosition,
}

/// A connection to another member's `FileServer`.
pub trait FilePeer {
    fn ask(&mut self, request: FileRequest) -> io::Result<Vec<u8>>;
}

pub(super) fn ask_for<T: DeserializeOwned>(
    peer: &mut dyn FilePeer,
    request: FileRequest,
) -> io::Result<T> {
    postcard::from_bytes(&peer.ask(request)?).map_err(io::Error::other)
}

pub(super) fn read_from(
    peer: &mut dyn FilePeer,
    offset: u64,
    length: usize,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let wanted = (length - bytes.len()).min(MOST_READ_BYTES as usize);
        let piece = peer.ask(FileRequest::Read {
            offset: offset + bytes.len() as u64,
            length: wanted as u32,
        })?;
        if piece.len() != wanted {
            return Err(io::Error::other("the member has sent a piece of the wrong length"));
        }
        if bytes.is_empty() { bytes = piece } else { bytes.extend(piece) }
    }
    Ok(bytes)
}

pub struct FileServer {
    disk: Arc<dyn Disk>,
    layout: Layout,
    open: Option<Box<dyn File>>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("numbers always encode")
}

impl FileServer {
    pub fn new(disk: Arc<dyn Disk>, layout: Layout) -> Self {
        Self { disk, layout, open: None }
    }

    /// The error is for the other member's log output.
    pub fn answer(&mut self, request: FileRequest) -> Result<Vec<u8>, String> {
        let answer = match (request, &self.open) {
            (FileRequest::List, _) => self.list().map(|listing| encode(&listing)),
            (FileRequest::Open(id), _) => self.open(id).map(|file| encode(&file)),
            (FileRequest::Read { offset, length: length @ ..=MOST_READ_BYTES }, Some(file)) => {
                file.read_at(offset, length as usize).map_err(Into::into)
            }
            (FileRequest::Read { .. }, _) => {
                return Err("no file is open, or the piece is too long".into());
            }
        };
        // The store's own advice is for a lone broker.
        answer.map_err(|error| match error.damaged_file().and_then(Path::file_name) {
            Some(_) if request == FileRequest::List => {
                "it has no whole store with a checkpoint".into()
            }
            Some(name) => format!("its file {} is not there, or is damaged", name.display()),
            None => error.to_string(),
        })
    }

    fn replace_open(&mut self, file: Box<dyn File>) {
        // A copy of a whole store would push the backlogs that consumers read out of the cache.
        self.open.replace(file).into_iter().for_each(|done| done.drop_cache());
    }

    fn open(&mut self, id: FileId) -> StoreResult<OpenFile> {
        // Read first, so that it is not newer than the bytes that it vouches for.
        let committed = small_file::read_synced(&*self.disk, &self.layout)?;
        let file = self.disk.open_to_read(&self.layout.file(id))?;
        let bytes = file.size()?;
        self.replace_open(file);
        Ok(OpenFile { bytes, committed })
    }

    fn list(&mut self) -> StoreResult<Listing> {
        let (disk, layout) = (&*self.disk, &self.layout);
        // In this order, since checkpoints pass a file before the manifest drops it.
        let manifest = Manifest::read(disk, layout)?;
        let slots = (0..checkpoint::SLOTS).map(|slot| checkpoint::open_sound(disk, layout, slot));
        let newest =
            slots.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().max_by_key(|it| it.0);
        let newest = newest.filter(|newest| newest.0 >= manifest.unbroken_from);
        let (end, checkpoint) = newest.ok_or_else(|| StoreError::Missing(layout.checkpoint(0)))?;
        let mut segments = Vec::new();
        let mut segment = folder::read_segment(disk, layout, manifest.unbroken_from)?;
        while segment.base < end {
            let indexed = indexing::open_indexes(disk, layout, segment.id())?;
            segments.push(
                indexed.ok_or_else(|| StoreError::Missing(layout.queue_index(segment.id())))?.file,
            );
            segment = folder::read_segment(disk, layout, segment.end())?;
        }
        let checkpoint_bytes = checkpoint.size()?;
        self.replace_open(checkpoint);
        Ok(Listing { manifest, segments, open_segment: segment, checkpoint_bytes })
    }
}
