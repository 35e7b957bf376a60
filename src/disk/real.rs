//! Implements `Disk` and `File` with the operating system's files.

use super::mapping::{LoadMode, RealMapping};
use super::{BLOCK_BYTES, Disk, DiskError, DiskResult, File, Mapping, Space, file_system};
use crate::model::UnixMillis;
use rustix::fs::{Advice, FallocateFlags};
use rustix::io::Errno;
use std::cell::Cell;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

pub struct RealDisk;

struct RealFile {
    file: fs::File,
    /// The same file with `O_DIRECT`, once zeros have been written.
    direct: Cell<Option<fs::File>>,
    path: PathBuf,
}

fn open_with(path: &Path, options: &mut OpenOptions) -> DiskResult<Box<dyn File>> {
    let file = options.read(true).mode(0o600).open(path);
    let file = file.map_err(DiskError::at("open", path))?;
    Ok(Box::new(RealFile { file, direct: Cell::default(), path: path.into() }))
}

impl Disk for RealDisk {
    fn create_dir(&self, path: &Path) -> DiskResult<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.map_err(DiskError::at("create the folder", path))
    }

    fn list(&self, path: &Path) -> DiskResult<Vec<String>> {
        let names = fs::read_dir(path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        let mut names: Vec<_> = names.map_err(DiskError::at("list", path))?;
        names.sort_unstable();
        Ok(names)
    }

    fn create(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        open_with(path, OpenOptions::new().write(true).create(true).truncate(true))
    }

    fn open(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        open_with(path, OpenOptions::new().write(true))
    }

    fn open_to_read(&self, path: &Path) -> DiskResult<Box<dyn File>> {
        open_with(path, &mut OpenOptions::new())
    }

    fn map(&self, path: &Path) -> DiskResult<Box<dyn Mapping>> {
        Ok(Box::new(RealMapping::open(path, LoadMode::Fine).map_err(DiskError::at("map", path))?))
    }

    fn map_in_bulk(&self, path: &Path) -> DiskResult<Box<dyn Mapping>> {
        Ok(Box::new(RealMapping::open(path, LoadMode::Bulk).map_err(DiskError::at("map", path))?))
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        fs::rename(from, to).map_err(DiskError::at("rename", from))
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        fs::remove_file(path).map_err(DiskError::at("delete", path))
    }

    fn sync_dir(&self, path: &Path) -> DiskResult<()> {
        fs::File::open(path).and_then(|dir| dir.sync_all()).map_err(DiskError::at("sync", path))
    }

    fn space(&self, path: &Path) -> DiskResult<Space> {
        let stats = rustix::fs::statvfs(path).map_err(DiskError::at("measure", path))?;
        Ok(Space {
            used: stats.f_blocks.saturating_sub(stats.f_bfree) * stats.f_frsize,
            available: stats.f_bavail * stats.f_frsize,
        })
    }

    fn created_at(&self, path: &Path) -> Option<UnixMillis> {
        let created = fs::metadata(path).and_then(|file| file.created()).ok()?;
        created.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
    }

    fn is_copied_on_write(&self, path: &Path) -> bool {
        fs::File::open(path).is_ok_and(|file| file_system::is_copied_on_write(&file))
    }
}

impl File for RealFile {
    fn size(&self) -> DiskResult<u64> {
        Ok(self.file.metadata().map_err(DiskError::at("measure", &self.path))?.len())
    }

    fn read_at(&self, offset: u64, length: usize) -> DiskResult<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(DiskError::at("read", &self.path))?;
        Ok(bytes)
    }

    fn announce(&self, offset: u64, length: usize) {
        // A failure shows again, and is reported, in the read.
        let length = std::num::NonZeroU64::new(length as u64);
        let _ = rustix::fs::fadvise(&self.file, offset, length, Advice::WillNeed);
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> DiskResult<()> {
        self.file.write_all_at(bytes, offset).map_err(DiskError::at("write", &self.path))
    }

    fn write_zeros(&self, offset: u64, length: usize) -> DiskResult<()> {
        let zeros = vec![0u8; length + BLOCK_BYTES];
        let aligned = &zeros[zeros.as_ptr().align_offset(BLOCK_BYTES)..][..length];
        let open = || OpenOptions::new().write(true).custom_flags(libc::O_DIRECT).open(&self.path);
        let written = self.direct.take().map_or_else(open, Ok).and_then(|file| {
            file.write_all_at(aligned, offset).map(|()| self.direct.set(Some(file)))
        });
        written.map_err(DiskError::at("write directly to", &self.path))
    }

    fn allocate(&self, size: u64) -> DiskResult<()> {
        file_system::overwrite_in_place(&self.file);
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => rustix::fs::ftruncate(&self.file, size),
            other => other,
        }
        .map_err(DiskError::at("allocate", &self.path))
    }

    fn free_from(&self, offset: u64) -> DiskResult<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, flags, offset, self.size()?.saturating_sub(offset))
        {
            // Such a file system reserves no blocks in advance either.
            Err(Errno::OPNOTSUPP) => Ok(()),
            other => other.map_err(DiskError::at("free the end of", &self.path)),
        }
    }

    fn sync(&self) -> DiskResult<()> {
        self.file.sync_data().map_err(DiskError::at("sync", &self.path))
    }

    fn write_back(&self) -> DiskResult<()> {
        let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // SAFETY: the call takes no pointer, and `self.file` keeps the descriptor open.
        match unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, flags) } {
            0 => Ok(()),
            _ => Err(DiskError::at("write", &self.path)(io::Error::last_os_error())),
        }
    }

    fn wait_for_writer(&self) -> DiskResult<()> {
        let waited = self.file.lock().and_then(|()| self.file.unlock());
        waited.map_err(DiskError::at("lock", &self.path))
    }

    fn drop_cache(&self) {
        // This is only advice to the kernel, so a failure does not matter.
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }
}
