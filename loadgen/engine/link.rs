//! A non-blocking connection to the broker, which is dialled again when it breaks.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use ringmq::client::{Channel, Inbox, Tls};
use ringmq::wire::WireError;
use ringmq::wire::frame::Frame;
use rustix::event::{PollFd, PollFlags};

use crate::measure::Nanos;

/// Large enough to spread a system call over hundreds of messages, small enough to stay cached.
const BUFFER_BYTES: usize = 256 << 10;
/// The thread waits for a dial, so a second one gets little time.
const REDIAL_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Link {
    address: SocketAddr,
    tls: Option<Tls>,
    stream: Option<Channel>,
    inbox: Inbox,
    /// Frames to be written.
    pub out: Vec<u8>,
    written: usize,
    /// Why it broke, until the owner has been told.
    failure: Option<String>,
    down_since: Option<Nanos>,
}

impl Link {
    pub fn connect(address: SocketAddr, tls: Option<Tls>, timeout: Duration) -> Result<Self> {
        let stream = dial(address, tls.as_ref(), timeout)
            .with_context(|| format!("cannot connect to the broker at {address}"))?;
        Ok(Self {
            address,
            tls,
            stream: Some(stream),
            inbox: Inbox::with_capacity(BUFFER_BYTES),
            out: Vec::new(),
            written: 0,
            failure: None,
            down_since: None,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_room(&self) -> bool {
        self.stream.is_some() && self.out.len() - self.written < BUFFER_BYTES
    }

    pub fn flush(&mut self) {
        let has_unsent = self.has_unsent();
        let Some(stream) = self.stream.as_mut().filter(|_| has_unsent) else { return };
        match stream.write(&self.out[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) => return self.fail_unless_transient(&error),
        }
        if self.written >= self.out.len() - self.written {
            self.out.drain(..self.written);
            self.written = 0;
        }
    }

    fn has_unsent(&self) -> bool {
        !self.out.is_empty() || self.stream.as_ref().is_some_and(Channel::has_unsent)
    }

    /// Whether there is something to read that a poll does not show.
    pub fn has_unread(&self) -> bool {
        self.stream.as_ref().is_some_and(Channel::has_unread)
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let to_write = if self.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
        Some(PollFd::new(self.stream.as_ref()?.socket(), PollFlags::IN | to_write))
    }

    pub fn is_up(&self) -> bool {
        self.stream.is_some()
    }

    /// Reads once. Returns whether more is probably waiting.
    pub fn fill(&mut self) -> bool {
        match self.stream.as_mut().map(|stream| self.inbox.fill(stream)) {
            Some(Ok(0)) => self.fail("the broker closed it".to_owned()),
            Some(Ok(_)) => return self.inbox.was_filled(),
            Some(Err(error)) => self.fail_unless_transient(&error),
            None => {}
        }
        false
    }

    /// Hands each frame that has arrived to `handle`, with the buffer for what follows from it.
    pub fn each_frame(
        &mut self,
        mut handle: impl FnMut(Frame<'_>, &mut Vec<u8>) -> Result<(), WireError>,
    ) {
        let mut handle_all = || {
            while let Some(frame) = self.inbox.next_frame()? {
                handle(frame, &mut self.out)?;
            }
            Ok::<(), WireError>(())
        };
        if let Err(error) = handle_all() {
            self.fail(error.to_string());
        }
    }

    /// Like `each_frame`, for any protocol: `handle` returns how many bytes it has used.
    pub fn take_bytes(&mut self, handle: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<usize>) {
        if let Err(error) = self.inbox.take(|bytes| handle(bytes, &mut self.out)) {
            self.fail(format!("{error:#}"));
        }
    }

    /// Why the connection broke, once for each break.
    pub fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }

    /// Dials again if the connection is broken. Returns whether it has just come back.
    pub fn redial(&mut self, now: Nanos) -> bool {
        if self.is_up() {
            return false;
        }
        self.stream = dial(self.address, self.tls.as_ref(), REDIAL_TIMEOUT).ok();
        self.down_since = self.down_since.or(Some(now)).filter(|_| self.stream.is_none());
        self.out.clear();
        self.is_up()
    }

    pub fn down_for(&self, now: Nanos) -> Nanos {
        self.down_since.map_or(0, |since| now - since)
    }

    fn fail_unless_transient(&mut self, error: &io::Error) {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
            self.fail(error.to_string());
        }
    }

    pub fn fail(&mut self, cause: String) {
        (self.stream, self.failure, self.written) = (None, Some(cause), 0);
        self.out.clear();
        self.inbox.clear();
    }
}

fn dial(address: SocketAddr, tls: Option<&Tls>, timeout: Duration) -> io::Result<Channel> {
    let stream = TcpStream::connect_timeout(&address, timeout)?;
    // Dialling a closed local port for long enough connects a socket to itself.
    if stream.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    let channel = Channel::open(stream, &address.to_string(), tls, timeout)?;
    channel.socket().set_nonblocking(true)?;
    Ok(channel)
}
