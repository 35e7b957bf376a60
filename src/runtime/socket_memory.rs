//! Bounds what the kernel holds for our sockets, which counts against a cgroup's limit.
//!
//! If buffers were so small that all could be full at once, every connection would be slow. So they
//! only shrink as the number of connections grows, and if too many do fill up, the fullest
//! connections are reset.

use rustix::net::sockopt;
use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What Linux starts a connection with. Less would take back a window that is already offered.
const SMALLEST_BUFFER: usize = 128 << 10;
const ENOUGH_FOR_ANY_BUFFER: usize = 4 << 20;

/// Locked when a connection opens or closes, and never for long.
static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

fn open_sockets() -> MutexGuard<'static, BTreeSet<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps a socket in the set whose memory is measured. It must be dropped before the socket is
/// closed.
pub(super) struct TrackedSocket(RawFd);

impl TrackedSocket {
    pub fn new(socket: RawFd) -> Self {
        open_sockets().insert(socket);
        Self(socket)
    }
}

impl Drop for TrackedSocket {
    fn drop(&mut self) {
        open_sockets().remove(&self.0);
    }
}

/// Sizes the buffers of a new socket, given that `open` sockets have `share` bytes between them.
pub fn size_socket_buffers(socket: BorrowedFd<'_>, open: usize, share: usize) {
    let bytes = (share / 4 / open.max(16)).max(SMALLEST_BUFFER);
    if bytes < ENOUGH_FOR_ANY_BUFFER {
        // The kernel doubles the size that it is given. If it refuses, `trim_socket_memory` still
        // enforces the bound.
        let _ = sockopt::set_socket_recv_buffer_size(socket, bytes / 2);
        let _ = sockopt::set_socket_send_buffer_size(socket, bytes / 2);
    }
}

/// Ends a connection and frees its buffers now. A close would keep what the peer has not read.
pub(super) fn reset(socket: BorrowedFd<'_>) {
    // These fail only if the connection is gone already.
    let _ = rustix::net::connect_unspec(socket);
    let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
}

/// Zero if the descriptor is no longer a socket.
fn held_bytes(socket: RawFd) -> usize {
    let mut counts = [0u32; 9];
    let mut length = size_of_val(&counts) as libc::socklen_t;
    let (level, name) = (libc::SOL_SOCKET, libc::SO_MEMINFO);
    // SAFETY: the kernel writes at most `length` bytes, and the call changes nothing, whatever
    // the descriptor has come to mean.
    unsafe { libc::getsockopt(socket, level, name, counts.as_mut_ptr().cast(), &mut length) };
    let queues = [libc::SK_MEMINFO_RMEM_ALLOC, libc::SK_MEMINFO_WMEM_QUEUED];
    queues.iter().map(|&queue| counts[queue as usize] as usize).sum()
}

/// The memory of all TCP sockets on the machine, which is a cheap upper bound for ours.
fn machine_held_bytes() -> Option<usize> {
    let table = std::fs::read_to_string("/proc/net/sockstat").ok()?;
    let (_, pages) = table.lines().find(|line| line.starts_with("TCP:"))?.rsplit_once(" mem ")?;
    Some(pages.trim().parse::<usize>().ok()? * rustix::param::page_size())
}

/// If the sockets hold more than `share`, resets the fullest until a quarter of it is free, and
/// returns how many. It may take milliseconds, so it is not for an executor.
pub fn trim_socket_memory(share: usize) -> usize {
    if open_sockets().is_empty() || machine_held_bytes().is_some_and(|bytes| bytes <= share) {
        return 0;
    }
    trim_fullest(share)
}

fn trim_fullest(share: usize) -> usize {
    let sockets: Vec<_> = open_sockets().iter().copied().collect();
    let mut sockets: Vec<_> = sockets.into_iter().map(|one| (held_bytes(one), one)).collect();
    let mut total: usize = sockets.iter().map(|socket| socket.0).sum();
    if total <= share {
        return 0;
    }
    sockets.sort_unstable();
    let mut count = 0;
    while total > share / 4 * 3
        && let Some((bytes, socket)) = sockets.pop()
    {
        total -= bytes;
        let open = open_sockets();
        // It may have drained since, or its number may have gone to a new connection.
        if open.contains(&socket) && held_bytes(socket) > bytes / 2 {
            // SAFETY: a socket leaves `OPEN` before it is closed, and the lock is held.
            reset(unsafe { BorrowedFd::borrow_raw(socket) });
            count += 1;
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::{AsFd, AsRawFd};

    #[test]
    fn only_the_fullest_sockets_are_reset_and_only_above_the_share() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let [(mut deaf, mut stuck), (mut quiet, mut idle)] = [(); 2].map(|()| {
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (client, listener.accept().unwrap().0)
        });
        let _tracked = [&stuck, &idle].map(|socket| TrackedSocket::new(socket.as_raw_fd()));
        size_socket_buffers(stuck.as_fd(), 10_000, 64 << 20);
        stuck.set_nonblocking(true).unwrap();
        while stuck.write(&[0; 4096]).is_ok() {}
        assert!(
            (SMALLEST_BUFFER / 4..2 * SMALLEST_BUFFER).contains(&held_bytes(stuck.as_raw_fd()))
        );
        assert_eq!(trim_fullest(2 * SMALLEST_BUFFER), 0);

        assert_eq!(trim_fullest(SMALLEST_BUFFER / 8), 1);

        assert_eq!(held_bytes(stuck.as_raw_fd()), 0);
        let ended = deaf.read_to_end(&mut Vec::new());
        assert_eq!(ended.unwrap_err().kind(), ErrorKind::ConnectionReset);
        idle.write_all(b"!").unwrap();
        assert_eq!(quiet.read(&mut [0]).unwrap(), 1);
    }
}
