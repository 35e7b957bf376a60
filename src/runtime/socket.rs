//! A TCP connection that one task reads while another writes.

use super::socket_memory::{self, Counted};
use futures_lite::{AsyncRead, AsyncWrite};
use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

pub struct Socket {
    /// First, so that it is dropped first.
    _counted: Counted,
    stream: RefCell<glommio::net::TcpStream>,
}

impl Socket {
    /// Must be called on the executor that will use the socket.
    pub fn adopt(stream: std::net::TcpStream) -> Self {
        let _counted = Counted::new(stream.as_raw_fd());
        // SAFETY: `into_raw_fd` gives up an open TCP socket that nothing else owns.
        let stream = unsafe { glommio::net::TcpStream::from_raw_fd(stream.into_raw_fd()) };
        Self { _counted, stream: RefCell::new(stream) }
    }

    /// For another executor to adopt.
    pub fn release(self) -> io::Result<std::net::TcpStream> {
        // glommio closes its own descriptor, and has no way to give it up.
        Ok(self.descriptor().try_clone_to_owned()?.into())
    }

    /// The buffer is touched only during the call, so idle connections can share one.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.borrow_mut()).poll_read(context, buffer)
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.borrow_mut()).poll_write(context, bytes)
    }

    /// Ends a waiting read or write, so that its task can finish by itself: glommio leaks a task
    /// that is cancelled.
    pub fn shut_down(&self) {
        // It fails only if the connection is gone already.
        let _ = rustix::net::shutdown(self.descriptor(), rustix::net::Shutdown::Both);
    }

    /// The same, and drops what the kernel has not delivered.
    pub fn reset(&self) {
        socket_memory::reset(self.descriptor());
    }

    /// For the log.
    pub fn peer(&self) -> String {
        self.stream.borrow().peer_addr().map_or_else(|_| "gone".into(), |peer| peer.to_string())
    }

    pub fn unread_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(self.descriptor()).unwrap_or(0) as usize
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: `self` keeps the descriptor open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.stream.borrow().as_raw_fd()) }
    }
}
