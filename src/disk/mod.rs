//! The traits through which the store uses files, so that tests can substitute a faulty disk.
//!
//! Every call here may block, so executors make none of them. Their only file I/O is the append to
//! the log, which is in `runtime`.

mod file_system;
mod mapping;
mod real;

pub use file_system::memory_kind;
pub use real::RealDisk;

use crate::model::UnixMillis;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Direct writes start and end on multiples of this.
pub const BLOCK_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {}: {source}", path.display())]
pub struct DiskError {
    pub operation: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl DiskError {
    pub fn at<E: Into<io::Error>>(operation: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self { operation, path: path.to_owned(), source: source.into() }
    }

    /// The call is not allowed or not offered there, as opposed to having failed.
    pub fn is_not_possible(&self) -> bool {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        [PermissionDenied, InvalidInput, ReadOnlyFilesystem, Unsupported]
            .contains(&self.source.kind())
    }

    pub fn is_not_found(&self) -> bool {
        self.source.kind() == io::ErrorKind::NotFound
    }

    pub fn is_out_of_space(&self) -> bool {
        matches!(self.source.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT))
    }

    /// Whether the call ran out of space or of descriptors, so that it may succeed later.
    pub fn is_shortage(&self) -> bool {
        self.is_out_of_space()
            || matches!(self.source.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }

    /// The file is gone, cut short or unreadable, so that only another copy can help.
    pub fn is_damage(&self) -> bool {
        // Populating a mapping reports an unreadable page as `EFAULT`.
        let codes = [libc::EIO, libc::EFAULT, libc::EBADMSG, libc::EUCLEAN, libc::ENODATA];
        matches!(self.source.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
            || self.source.raw_os_error().is_some_and(|code| codes.contains(&code))
    }
}

pub type DiskResult<T> = Result<T, DiskError>;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub used: u64,
    pub available: u64,
}

/// A new, renamed or removed name survives a power cut only after `sync_dir`.
pub trait Disk: Send + Sync {
    /// Succeeds if the folder exists.
    fn create_dir(&self, path: &Path) -> DiskResult<()>;
    /// The names in a folder, sorted.
    fn list(&self, path: &Path) -> DiskResult<Vec<String>>;
    /// Makes an empty file that only its owner can read.
    fn create(&self, path: &Path) -> DiskResult<Box<dyn File>>;
    fn open(&self, path: &Path) -> DiskResult<Box<dyn File>>;
    /// Works on a file system that is mounted read-only.
    fn open_to_read(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        self.open(path)
    }
    fn map(&self, path: &Path) -> DiskResult<Box<dyn Mapping>>;
    /// A mapping for a reader that will want much of what lies around and behind each range.
    fn map_in_bulk(&self, path: &Path) -> DiskResult<Box<dyn Mapping>> {
        self.map(path)
    }
    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()>;
    fn remove(&self, path: &Path) -> DiskResult<()>;
    fn sync_dir(&self, path: &Path) -> DiskResult<()>;
    fn space(&self, path: &Path) -> DiskResult<Space>;
    /// When the file was made; for a copy, when it was copied. `None` if that is not known.
    fn created_at(&self, _path: &Path) -> Option<UnixMillis> {
        None
    }
    /// Whether overwriting this file takes new blocks, where a newly allocated one would not.
    fn is_copied_on_write(&self, _path: &Path) -> bool {
        false
    }
}

pub trait File: Send {
    fn size(&self) -> DiskResult<u64>;
    fn read_at(&self, offset: u64, length: usize) -> DiskResult<Vec<u8>>;
    /// Starts loading a range that is about to be read, so that many load at once.
    fn announce(&self, _offset: u64, _length: usize) {}
    fn write_at(&self, offset: u64, bytes: &[u8]) -> DiskResult<()>;
    /// Writes whole blocks of zeros, bypassing the page cache.
    fn write_zeros(&self, offset: u64, length: usize) -> DiskResult<()>;
    /// Gives an empty file this size, and reserves its blocks.
    fn allocate(&self, size: u64) -> DiskResult<()>;
    /// Frees the blocks from this one to the end, which then read as zeros. The size stays.
    fn free_from(&self, offset: u64) -> DiskResult<()>;
    fn sync(&self) -> DiskResult<()>;
    /// Hands the written pages to the disk, so that a later sync has little to do. Unlike a sync it promises
    /// nothing, and so needs neither the file system's journal nor a flush of the disk's cache.
    fn write_back(&self) -> DiskResult<()> {
        Ok(())
    }
    /// Waits until no descriptor of an earlier process can still write to the file.
    fn wait_for_writer(&self) -> DiskResult<()>;
    /// Drops cached pages, which a direct write would otherwise have to evict first.
    fn drop_cache(&self);
}

pub trait Mapping: Send {
    fn size(&self) -> usize;
    /// Starts reading a range that is about to be copied.
    fn announce(&mut self, range: Range<usize>);
    /// Appends a range to `out`. An I/O failure is an error, not a signal.
    fn copy_to(&mut self, range: Range<usize>, out: &mut Vec<u8>) -> DiskResult<()>;
    /// How much this mapping has added to the process's resident memory.
    fn resident_bytes(&self) -> usize;
}

pub const TEMPORARY_SUFFIX: &str = ".tmp";

/// Fills a new file from start to end. It appears under its name whole and synced, or not at all.
pub struct NewFile<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    temporary: PathBuf,
    file: Box<dyn File>,
    written: u64,
    buffer: Vec<u8>,
    is_published: bool,
}

impl<'a> NewFile<'a> {
    /// The file is synced in pieces of this size, so that the log's next sync never waits behind
    /// much of it.
    const PIECE_BYTES: usize = 256 << 10;

    pub fn create(disk: &'a dyn Disk, path: PathBuf) -> DiskResult<Self> {
        let mut temporary = path.clone().into_os_string();
        temporary.push(TEMPORARY_SUFFIX);
        let temporary = PathBuf::from(temporary);
        let file = disk.create(&temporary)?;
        Ok(Self {
            disk,
            path,
            temporary,
            file,
            written: 0,
            buffer: Vec::new(),
            is_published: false,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, bytes: &[u8]) -> DiskResult<()> {
        for piece in bytes.chunks(Self::PIECE_BYTES) {
            if self.buffer.len() >= Self::PIECE_BYTES {
                self.flush()?;
            }
            self.buffer.extend_from_slice(piece);
        }
        Ok(())
    }

    fn flush(&mut self) -> DiskResult<()> {
        self.file.write_at(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        self.file.sync()
    }

    /// Returns the file's size.
    pub fn publish(mut self) -> DiskResult<u64> {
        self.flush()?;
        self.disk.rename(&self.temporary, &self.path)?;
        self.is_published = true;
        self.disk.sync_dir(self.path.parent().unwrap_or(Path::new(".")))?;
        Ok(self.written)
    }
}

impl Drop for NewFile<'_> {
    /// On a full disk, an unfinished file would hold the last free bytes.
    fn drop(&mut self) {
        if !self.is_published {
            // If this fails too, the next start deletes it.
            let _ = self.disk.remove(&self.temporary);
        }
    }
}

pub fn replace(disk: &dyn Disk, path: PathBuf, bytes: &[u8]) -> DiskResult<()> {
    let mut file = NewFile::create(disk, path)?;
    file.append(bytes)?;
    file.publish().map(drop)
}

/// The whole of a file, or `None` if there is no such file.
pub fn read_if_present(disk: &dyn Disk, path: &Path) -> DiskResult<Option<Vec<u8>>> {
    match disk.open_to_read(path) {
        Ok(file) => file.read_at(0, file.size()? as usize).map(Some),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn remove_if_present(disk: &dyn Disk, path: &Path) -> DiskResult<()> {
    disk.remove(path).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// Turns an error that means damage into `None`, for a file that has a fallback.
pub fn unless_damaged<T>(read: DiskResult<T>) -> DiskResult<Option<T>> {
    read.map(Some).or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}
