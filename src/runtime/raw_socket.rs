//! The two kinds of socket that a stream can run over: an executor's, and a helper thread's.

use super::Socket;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::task::{Context, Poll};

type Polled = Poll<io::Result<usize>>;

pub trait RawSocket {
    fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled;
    fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled;
    fn poll_write_vectored(&self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Polled;
}

impl RawSocket for Socket {
    fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled {
        Socket::poll_read(self, context, buffer)
    }

    fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled {
        Socket::poll_write(self, context, bytes)
    }

    fn poll_write_vectored(&self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Polled {
        Socket::poll_write_vectored(self, context, parts)
    }
}

/// This wakes no task. `Pending` means that a blocking socket's time-out has passed, or that the
/// caller has to watch a non-blocking one itself.
impl RawSocket for TcpStream {
    fn poll_read(&self, _: &mut Context<'_>, buffer: &mut [u8]) -> Polled {
        attempt(|| Read::read(&mut &*self, buffer))
    }

    fn poll_write(&self, _: &mut Context<'_>, bytes: &[u8]) -> Polled {
        attempt(|| Write::write(&mut &*self, bytes))
    }

    fn poll_write_vectored(&self, _: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Polled {
        attempt(|| Write::write_vectored(&mut &*self, parts))
    }
}

fn attempt(mut call: impl FnMut() -> io::Result<usize>) -> Polled {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
            result => return Poll::Ready(result),
        }
    }
}
