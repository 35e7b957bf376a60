//! A link for a helper thread.

use crate::runtime::DetachedStream;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

const TIME_OUT: Duration = Duration::from_secs(10);

/// A read or write that makes no progress for ten seconds fails with `TimedOut`. Writes are not
/// buffered. After a failed write, the link is of no more use.
pub struct BlockingLink {
    pub(super) stream: DetachedStream,
}

/// Runs work on a blocking socket, which is pending only once its time-out has passed.
pub(super) fn finish_now<T>(work: impl Future<Output = T>) -> Option<T> {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

impl BlockingLink {
    pub fn new(stream: DetachedStream) -> io::Result<Self> {
        stream.socket().set_nonblocking(false)?;
        let link = Self { stream };
        link.set_time_out(TIME_OUT)?;
        Ok(link)
    }

    pub fn set_time_out(&self, time: Duration) -> io::Result<()> {
        self.stream.socket().set_read_timeout(Some(time))?;
        self.stream.socket().set_write_timeout(Some(time))
    }
}

impl Read for BlockingLink {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = poll_fn(|context| self.stream.poll_read(context, buffer));
        finish_now(read).ok_or(ErrorKind::TimedOut)?
    }
}

impl Write for BlockingLink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        finish_now(self.stream.write(bytes)).ok_or(ErrorKind::TimedOut)?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
