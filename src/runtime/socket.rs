//! A TCP connection that one task reads while another writes.

use super::reactor;
use super::readiness::SocketState;
use super::socket_memory::{self, TrackedSocket};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use std::cell::{Cell, RefMut};
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{Context, Poll};

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct Socket {
    // These two refer to the descriptor, so they come first and are dropped before it is closed.
    tracked: Option<TrackedSocket>,
    registration: Registration,
    stream: TcpStream,
}

/// A socket's entry in this thread's reactor, which is removed when this is dropped.
struct Registration {
    descriptor: RawFd,
    /// Set by the first read or write.
    slot: Cell<Option<usize>>,
    /// The slot means nothing on another thread.
    _is_local: PhantomData<*const ()>,
}

impl Socket {
    /// Must be called on the executor that will use the socket.
    pub fn adopt(stream: TcpStream) -> Self {
        let descriptor = stream.as_raw_fd();
        let registration =
            Registration { descriptor, slot: Cell::default(), _is_local: PhantomData };
        Self { tracked: Some(TrackedSocket::new(descriptor)), registration, stream }
    }

    /// Takes the socket out of this executor's reactor, so that another executor can adopt it.
    pub fn release(self) -> TcpStream {
        self.stream
    }

    pub(super) fn exempt_from_trimming(&mut self) {
        self.tracked = None;
    }

    fn state(&self) -> io::Result<RefMut<'static, SocketState>> {
        let sockets = &reactor::current().sockets;
        let slot =
            self.registration.slot.get().map_or_else(|| sockets.add(self.stream.as_fd()), Ok)?;
        self.registration.slot.set(Some(slot));
        Ok(sockets.state(slot))
    }

    /// The buffer is touched only during the call, so idle connections can share one.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state()?;
        if !state.is_drained {
            match rustix::net::recv(&self.stream, &mut *buffer, RecvFlags::DONTWAIT) {
                Ok((count, _)) => {
                    state.is_drained = (1..buffer.len()).contains(&count) && !state.is_unusual;
                    return Poll::Ready(Ok(count));
                }
                Err(Errno::AGAIN) => state.is_drained = true,
                Err(error) => return Poll::Ready(Err(error.into())),
            }
        }
        state.reader = Some(context.waker().clone());
        Poll::Pending
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.wait_if_full(context, rustix::net::send(&self.stream, bytes, SEND_FLAGS))
    }

    pub fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let parts = &parts[..parts.len().min(libc::UIO_MAXIOV as usize)];
        let sent = rustix::net::sendmsg(&self.stream, parts, &mut Default::default(), SEND_FLAGS);
        self.wait_if_full(context, sent)
    }

    fn wait_if_full(
        &self,
        context: &mut Context<'_>,
        sent: Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        match sent {
            Err(Errno::AGAIN) => {
                self.state()?.writer = Some(context.waker().clone());
                Poll::Pending
            }
            sent => Poll::Ready(sent.map_err(io::Error::from)),
        }
    }

    /// Ends a waiting read or write, so that its task can finish by itself.
    pub fn shut_down(&self) {
        // It fails only if the connection is gone already.
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    /// Like `shut_down`, but also discards what the kernel has not delivered.
    pub fn reset(&self) {
        socket_memory::reset(self.stream.as_fd());
    }

    /// The peer's address, for log lines.
    pub fn peer(&self) -> String {
        self.stream.peer_addr().map_or_else(|_| "gone".into(), |peer| peer.to_string())
    }

    pub fn unread_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(&self.stream).unwrap_or(0) as usize
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.get() {
            // SAFETY: a `Socket` drops its registration while its stream is still open.
            let descriptor = unsafe { BorrowedFd::borrow_raw(self.descriptor) };
            reactor::current().sockets.remove(descriptor, slot);
        }
    }
}
