//! The open segment, written with direct I/O through io_uring.

use glommio::GlommioError;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::FlockOperation;
use rustix::io::DupFlags;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

const SHORT_WRITE_TRIES: usize = 8;

pub struct LogFile {
    file: DmaFile,
    syncs_each_write: bool,
}

/// glommio's own conversion loses the error's number.
fn os_error(error: GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

/// A `DmaFile` whose descriptor is yet to be pointed at a file.
///
/// When glommio opens one, it reads sysfs about the device with the file's major number and the
/// minor number 0. It panics if that is a partition, as it may be among NVMe disks. A pipe is on
/// no device, and gets what the log needs: registered buffers, and no polling.
async fn blank_dma_file() -> io::Result<DmaFile> {
    let (_reader, writer) = io::pipe()?;
    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
    let opened = OpenOptions::new().write(true).dma_open(path).await;
    opened.map_err(|error| match error.raw_os_error() {
        Some(libc::ENOENT) => io::Error::other("/proc must be mounted"),
        _ => os_error(error),
    })
}

impl LogFile {
    pub async fn open(path: &Path, syncs_each_write: bool) -> io::Result<Self> {
        let file = blank_dma_file().await?;
        // `O_DSYNC` saves the trip to the executor between a write and its sync.
        let flags = libc::O_DIRECT | if syncs_each_write { libc::O_DSYNC } else { 0 };
        let segment = OpenOptions::new().write(true).custom_flags(flags).buffered_open(path).await;
        let segment = segment.map_err(os_error)?;
        // SAFETY: `segment` keeps the descriptor open for as long as it is borrowed.
        let source = unsafe { BorrowedFd::borrow_raw(segment.as_raw_fd()) };
        // The lock lasts as long as any write through this open file, even past a `kill -9`.
        rustix::fs::flock(source, FlockOperation::NonBlockingLockExclusive)?;
        // SAFETY: the descriptor is open and idle, and `file` alone will close it.
        let mut target = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(file.as_raw_fd()) });
        rustix::io::dup3(source, &mut target, DupFlags::CLOEXEC)?;
        Ok(Self { file, syncs_each_write })
    }

    /// While the disk has no room, the write is repeated after each `wait_for_room`.
    pub async fn write(
        &self,
        offset: u64,
        length: usize,
        sync: bool,
        fill: impl FnOnce(&mut [u8]),
        mut wait_for_room: impl AsyncFnMut(),
    ) -> io::Result<()> {
        let mut buffer = self.file.alloc_dma_buffer(length);
        fill(buffer.as_bytes_mut());
        let buffer = Rc::new(buffer);
        let mut short_writes = 0;
        // The whole write is repeated, since a short one may end off a block boundary. That is
        // safe where a second sync is not, because it brings all its bytes again.
        loop {
            match self.file.write_rc_at(buffer.clone(), offset).await.map_err(os_error) {
                Ok(written) if written == length => break,
                Ok(_) if short_writes < SHORT_WRITE_TRIES => short_writes += 1,
                // A disk that is nearly full takes what fits, and reports no error.
                Ok(_) => wait_for_room().await,
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT)) => {
                    wait_for_room().await;
                }
                Err(error) => return Err(error),
            }
        }
        if sync && !self.syncs_each_write { self.sync().await } else { Ok(()) }
    }

    pub async fn sync(&self) -> io::Result<()> {
        self.file.fdatasync().await.map_err(os_error)
    }
}
