//! Checks at start-up that the machine gives the process what it needs. Otherwise glommio would
//! panic, or fail without a message.

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::io_uring::{
    IoringEnterFlags, IoringRegisterOp, io_uring_enter, io_uring_params, io_uring_register,
    io_uring_setup,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::{Path, PathBuf};
use std::{io, ptr};

/// glommio refuses to start with less.
const LOCKED_BYTES_NEEDED: u64 = 512 << 10;
/// Connections may not take the descriptors that a segment roll needs.
const RESERVED_DESCRIPTORS: u64 = 64;
const DESCRIPTORS_PER_CORE: u64 = 10;
const FEWEST_CONNECTIONS: u64 = 8;

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(
        "the kernel refused io_uring: {0}; run on Linux 5.14 or later, check the sysctl \
         kernel.io_uring_disabled, and in a container use a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register"
    )]
    IoUring(io::Error),
    #[error(
        "the limit on locked memory is {} KiB, and io_uring needs {} KiB or more; raise it with \
         `ulimit -l 8192`, systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608",
        .0 >> 10, LOCKED_BYTES_NEEDED >> 10
    )]
    LockedMemory(u64),
    #[error(
        "the limit on open files is {limit}, and {needed} or more are needed; raise it with \
         `ulimit -n` or systemd's LimitNOFILE, or lower --cores"
    )]
    OpenFiles { limit: u64, needed: u64 },
    #[error(
        "the file system under {} refused direct I/O: {source}; choose a --data-dir on one that \
         supports O_DIRECT, such as XFS or ext4", path.display()
    )]
    DirectIo { path: PathBuf, source: io::Error },
    #[error("cannot write in {}: {source}; check its permissions, or choose another --data-dir", path.display())]
    Unwritable { path: PathBuf, source: io::Error },
    #[error(
        "cannot start an executor: {0}; raise the limits on locked memory and open files, or lower --cores"
    )]
    Executor(String),
}

/// Raises a soft limit as far as it may go, and returns it.
fn raise_limit(resource: Resource) -> u64 {
    let limit = getrlimit(resource);
    // If this is refused, the old limit is judged instead.
    let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

/// Returns how many descriptors are left for connections.
pub fn prepare_process(cores: usize) -> Result<u64, RuntimeError> {
    raise_locked_memory()?;
    let descriptors = raise_open_files(cores)?;
    check_io_uring()?;
    keep_freed_buffers();
    Ok(descriptors)
}

/// Returns the limit in bytes.
pub fn raise_locked_memory() -> Result<u64, RuntimeError> {
    match raise_limit(Resource::Memlock) {
        bytes if bytes < LOCKED_BYTES_NEEDED => Err(RuntimeError::LockedMemory(bytes)),
        bytes => Ok(bytes),
    }
}

/// Returns how many descriptors are left for connections.
pub fn raise_open_files(cores: usize) -> Result<u64, RuntimeError> {
    let descriptors = raise_limit(Resource::Nofile);
    let needed = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_CORE * cores as u64;
    if descriptors < needed + FEWEST_CONNECTIONS {
        let needed = needed + FEWEST_CONNECTIONS;
        return Err(RuntimeError::OpenFiles { limit: descriptors, needed });
    }
    Ok(descriptors - needed)
}

pub fn check_io_uring() -> Result<(), RuntimeError> {
    try_io_uring().map_err(|error| RuntimeError::IoUring(error.into()))
}

/// A seccomp profile may deny any one of the three calls.
fn try_io_uring() -> Result<(), Errno> {
    // SAFETY: the parameters are all zero, so they name no descriptor and no memory.
    let ring = unsafe { io_uring_setup(2, &mut io_uring_params::default()) }?;
    // SAFETY: nothing is submitted, and nothing is awaited.
    unsafe { io_uring_enter(&ring, 0, 0, IoringEnterFlags::empty()) }?;
    // SAFETY: this operation takes no argument.
    match unsafe { io_uring_register(&ring, IoringRegisterOp::UnregisterBuffers, ptr::null(), 0) } {
        // This is the kernel's answer when no buffers are registered, so the call itself is
        // allowed.
        Err(Errno::NXIO) => Ok(()),
        other => other.map(drop),
    }
}

/// Tells glibc to keep large freed buffers. Large messages and cold reads allocate and free one
/// each time. By default it would go back to the kernel, and the next would cost a page fault per 4
/// KiB.
fn keep_freed_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes two integers and only changes the allocator's thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

pub fn check_direct_io(folder: &Path) -> Result<(), RuntimeError> {
    let path = folder.to_owned();
    let probe = match tempfile::tempfile_in(folder) {
        Ok(probe) => probe,
        Err(source) => return Err(RuntimeError::Unwritable { path, source }),
    };
    if let Err(error) = rustix::fs::fcntl_setfl(&probe, OFlags::DIRECT) {
        return Err(RuntimeError::DirectIo { path, source: error.into() });
    }
    Ok(())
}

/// The CPUs that this process may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None);
    let is_allowed = |cpu: &usize| allowed.as_ref().map_or(*cpu == 0, |set| set.is_set(*cpu));
    (0..rustix::thread::CpuSet::MAX_CPU).filter(is_allowed).collect()
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
