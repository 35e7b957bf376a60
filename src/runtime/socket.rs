//! A TCP connection that one task reads while another writes.

use futures_lite::{AsyncRead, AsyncWrite};
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

pub struct Socket(RefCell<glommio::net::TcpStream>);

impl Socket {
    /// Must be called on the executor that will use the socket.
    pub fn adopt(stream: std::net::TcpStream) -> Self {
        // SAFETY: `into_raw_fd` gives up an open TCP socket that nothing else owns.
        Self(RefCell::new(unsafe { glommio::net::TcpStream::from_raw_fd(stream.into_raw_fd()) }))
    }

    /// The buffer is touched only during the call, so idle connections can share one.
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(context, buffer)
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_write(context, bytes)
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|context| self.poll_write(context, bytes)).await
    }

    /// Ends a waiting read or write, so that its task can finish by itself: glommio leaks a task
    /// that is cancelled.
    pub fn shut_down(&self) {
        let stream = self.0.borrow();
        // SAFETY: `stream` keeps the descriptor open for as long as it is borrowed.
        let descriptor = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) };
        // It fails only if the connection is gone already.
        let _ = rustix::net::shutdown(descriptor, rustix::net::Shutdown::Both);
    }
}
