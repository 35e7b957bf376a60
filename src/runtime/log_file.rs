//! The open segment, written with direct I/O through io_uring.

use super::reactor;
use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};
use memmap2::{Advice, MmapMut};
use rustix::fs::FlockOperation;
use std::ffi::CString;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

const SHORT_WRITE_TRIES: usize = 8;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Memory for direct writes.
pub struct WriteBuffer {
    memory: MmapMut,
    aligned: Range<usize>,
}

impl WriteBuffer {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let memory = MmapMut::map_anon(bytes + HUGE_PAGE_BYTES)?;
        // Only advice. The kernel pins a huge page in one step, and gives it to the disk in one piece.
        let _ = memory.advise(Advice::HugePage);
        let start = memory.as_ptr().align_offset(HUGE_PAGE_BYTES);
        Ok(Self { memory, aligned: start..start + bytes })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.aligned.clone()]
    }
}

#[derive(Clone)]
pub struct LogFile {
    file: Rc<OwnedFd>,
    syncs_each_write: bool,
}

impl LogFile {
    pub async fn open(path: &Path, syncs_each_write: bool) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // `O_DSYNC` saves the trip to the executor between a write and its sync.
        let sync = if syncs_each_write { libc::O_DSYNC } else { 0 };
        let flags = libc::O_WRONLY | libc::O_CLOEXEC | libc::O_DIRECT | sync;
        let open = opcode::OpenAt::new(Fd(libc::AT_FDCWD), path.as_ptr()).flags(flags).build();
        // SAFETY: the path's bytes are on the heap, and `path` owns them.
        let opened = unsafe { reactor::current().ring.run(open, path) }.await.0?;
        // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
        let file = unsafe { OwnedFd::from_raw_fd(opened as RawFd) };
        // The lock lasts as long as any write through this open file, even past a `kill -9`.
        rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self { file: Rc::new(file), syncs_each_write })
    }

    /// Writes the start of the buffer. While the disk has no room, the write is repeated after each
    /// `wait_for_room`.
    pub async fn write(
        &self,
        offset: u64,
        mut buffer: WriteBuffer,
        length: usize,
        sync: bool,
        mut wait_for_room: impl AsyncFnMut(),
    ) -> io::Result<WriteBuffer> {
        let mut short_writes = 0;
        // The whole write is repeated, since a short one may end off a block boundary. That is
        // safe where a second sync is not, because it brings all its bytes again.
        loop {
            let (file, bytes) = (Fd(self.file.as_raw_fd()), &buffer.bytes()[..length]);
            let write = opcode::Write::new(file, bytes.as_ptr(), bytes.len() as u32).offset(offset);
            let held = (buffer, self.file.clone());
            let written;
            // SAFETY: `held` owns the mapping, which does not move with it, and the descriptor.
            (written, (buffer, _)) =
                unsafe { reactor::current().ring.run(write.build(), held) }.await;
            match written {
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
        if sync && !self.syncs_each_write {
            self.sync().await?;
        }
        Ok(buffer)
    }

    pub async fn sync(&self) -> io::Result<()> {
        let sync =
            opcode::Fsync::new(Fd(self.file.as_raw_fd())).flags(FsyncFlags::DATASYNC).build();
        // SAFETY: the entry names only the descriptor, which is held.
        unsafe { reactor::current().ring.run(sync, self.file.clone()) }.await.0.map(drop)
    }
}
