//! The open segment, written with direct I/O through io_uring.

use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::FlockOperation;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

const SHORT_WRITE_TRIES: usize = 8;

pub struct LogFile {
    file: DmaFile,
    syncs_each_write: bool,
}

impl LogFile {
    pub async fn open(path: &Path, syncs_each_write: bool) -> io::Result<Self> {
        // `O_DSYNC` saves the trip to the executor between a write and its sync.
        let flags = if syncs_each_write { libc::O_DSYNC } else { 0 };
        // Write-only, or glommio may take the device for pollable and fail later writes.
        let file = OpenOptions::new().write(true).custom_flags(flags).dma_open(path).await;
        // glommio's own conversion loses the error's number.
        let file = file.map_err(|error| match error.raw_os_error() {
            Some(number) => io::Error::from_raw_os_error(number),
            None => error.into(),
        })?;
        // SAFETY: `file` keeps the descriptor open for as long as it is borrowed.
        let descriptor = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) };
        // The lock lasts as long as any write through this descriptor, even past a `kill -9`.
        rustix::fs::flock(descriptor, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self { file, syncs_each_write })
    }

    pub async fn write(
        &self,
        offset: u64,
        length: usize,
        sync: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        let mut buffer = self.file.alloc_dma_buffer(length);
        fill(buffer.as_bytes_mut());
        let buffer = Rc::new(buffer);
        // A short write may end off a block boundary, so the whole is repeated.
        for _ in 0..SHORT_WRITE_TRIES {
            if self.file.write_rc_at(buffer.clone(), offset).await? == length {
                return if sync && !self.syncs_each_write { self.sync().await } else { Ok(()) };
            }
        }
        Err(io::Error::new(io::ErrorKind::WriteZero, "the disk keeps taking only part of a write"))
    }

    pub async fn sync(&self) -> io::Result<()> {
        Ok(self.file.fdatasync().await?)
    }
}
